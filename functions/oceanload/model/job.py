"""A row of `job_parameters`. This class is the one list of its columns, their meaning and their defaults."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from datetime import timedelta
from functools import partial
from typing import Any, Final, Literal

from oceanload.model import cells, names
from oceanload.model.rows import Parsed, Row, read_row, values_or_raise
from oceanload.model.types import DataType
from oceanload.model.via import Via, parse_via
from oceanload.runtime.errors import ParameterError
from oceanload.runtime.frozen import frozen

DriftPolicy = Literal["ignore", "replicate", "stop_job", "stop_object"]
REQUIRED = ("job_name", "connection", "source_table")
AUTO: Final = "auto"
"""The `reconcile` of a job that gets the time that its table needs."""
WHOLE = timedelta.max
"""The `reconcile` of a job that always compares its whole table."""


def _job_name(text: str) -> str:
    if not re.fullmatch(r"[^\x00-\x1f]{1,128}", text):
        raise ValueError("a job's name is one line of at most 128 characters")
    return text


def _load_type(text: str) -> str:
    if text.lower() != "incremental":
        raise ValueError(f"{text!r} is neither blank (a full refresh) nor incremental; a SQL condition goes in filter")
    return "incremental"


def _delta(text: str) -> tuple[tuple[str, ...], ...]:
    terms = tuple(tuple(cells.unquoted(name) for name in term.split("+")) for term in text.split("|"))
    if any(len(term) > 2 or not all(term) for term in terms):
        raise ValueError(f"{text!r} is not written like CHANGED_AT, CPUDT+CPUTM or ERSDA|LAEDA")
    return terms


def _via(text: str) -> str:
    parse_via(text)
    return text


def _lookback(text: str) -> timedelta | int:
    return cells.count(0, 2**62)(text) if text[-1].isdigit() else cells.duration(text)


def _budget(text: str) -> timedelta | Literal["auto"]:
    if text.lower() == AUTO:
        return AUTO
    named = {"off": timedelta(), "whole": WHOLE}
    try:
        return named[text.lower()] if text.lower() in named else cells.duration(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a duration such as 10m, nor auto, whole or off") from None


def _retention(text: str) -> timedelta:
    named = {"off": timedelta(), "forever": timedelta.max}
    try:
        return named[text.lower()] if text.lower() in named else cells.duration(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a duration such as 400d, nor forever or off") from None


def _age(text: str) -> tuple[str, timedelta]:
    name, _, age = text.rpartition(":")
    if not name.strip() or not age.strip():
        raise ValueError(f"{text!r} is not written like AEDAT:365d")
    return cells.unquoted(name), cells.duration(age.strip())


def _masks(text: str) -> dict[str, str]:
    return {name: cells.keyword("drop", "hash")(how) for name, how in cells.pairs(text, "USNAM:hash").items()}


def _partitioning(text: str) -> tuple[str, str]:
    name, _, unit = text.rpartition(":") if ":" in text else (text, "", "month")
    return cells.unquoted(name), cells.keyword("day", "month", "year")(unit.strip())


def _flag(text: str) -> tuple[str, tuple[str, ...]]:
    name, _, values = text.partition(":")
    return cells.unquoted(name), cells.names(values)


_policy = cells.keyword("ignore", "replicate", "stop_job", "stop_object")


def _column(read: Callable[[str], Any], meaning: str, default: Any = None, shown: str = "", group: bool = False) -> Any:
    """Declares a column of `job_parameters`.

    `shown` is the default in words. With `group`, a blank cell takes the value of the job's group.
    """
    metadata = {"read": read, "meaning": meaning, "default": shown or str(default or "").lower(), "group": group}
    return dataclasses.field(default_factory=lambda: default.copy() if default == {} else default, metadata=metadata)


@frozen
class Job:
    job_name: str = _column(_job_name, "The job's name.", shown="required")
    connection: tuple[str, ...] = _column(
        cells.names, "A row of `connections`, or several to try in order.", shown="required", group=True
    )
    source_table: str = _column(
        str, "The table, view or entity set to read; for files, a glob.", "", "required, unless there is a query"
    )
    source_query: str | None = _column(str, "One SELECT in the source's dialect, in place of `source_table`.")
    additional_filter: str | None = _column(_load_type, "Blank is a full refresh, `incremental` a delta load.")
    filter: str | None = _column(str, "One SQL condition on the source's rows.", shown="all rows")
    columns: tuple[str, ...] = _column(cells.names, "The columns to load, as a comma list.", (), "all")
    key_columns: tuple[str, ...] = _column(cells.names, "What identifies a row.", (), "the source's primary key")
    delta_columns: tuple[tuple[str, ...], ...] = _column(
        _delta, "What shows that a row changed: `CHANGED_AT`, `CPUDT+CPUTM`, `ERSDA|LAEDA` or an integer column.", ()
    )
    delta_via: str | None = _column(
        _via,
        "Where changes show, if not in the table: a header, `MKPF(MBLNR, MJAHR)`; change documents, "
        "`CDHDR:EINKBELEG(EBELN)`; or `odp`.",
    )
    reconcile: timedelta | Literal["auto"] = _column(
        _budget,
        "How long a week the job may spend comparing its source with ODS: a duration, `whole`, `off`, or `auto` for "
        "what covers the table weekly where the server sums and every eight weeks elsewhere, from 10m to 4h.",
        AUTO,
        "auto",
        group=True,
    )
    lookback: timedelta | int | None = _column(
        _lookback, "How far before the watermark to read again.", shown="2h; 1000 for an integer", group=True
    )
    watermark_mode: str = _column(
        cells.keyword("source", "clock"),
        "`source` moves the watermark to the highest delta value read, `clock` to the run's `to_date`.",
        "source",
        group=True,
    )
    watermark_key: str = _column(str, "The job's `SOURCE_TABLE` in `STG.incremental_loading`.", shown="the job's name")
    source_timezone: str | None = _column(
        cells.zone, "The zone of dates and times that carry none.", shown="the source's own", group=True
    )
    reread_empty_delta: bool = _column(
        cells.boolean, "Read rows whose delta value is empty on every run.", True, group=True
    )
    bucket: str | None = _column(str, "Where extracts go.", shown="`OCEANLOAD_BUCKET`", group=True)
    stg_table: str = _column(partial(names.table_name, dataset="STG"), "The staging table.", shown="`STG.<job>`")
    ods_table: str = _column(partial(names.table_name, dataset="ODS"), "The target table.", shown="`ODS.<job>`")
    rows_per_file: int = _column(cells.count(1, 100_000_000), "The most rows in one Parquet file.", 100_000, group=True)
    key_ranges: int = _column(
        cells.count(1, 64),
        "Split a whole-table read into this many parallel ranges. Left blank, a large table splits itself.",
        1,
    )
    column_types: dict[str, DataType] = _column(
        cells.column_types, "Types to read columns as: `DMBTR:decimal(13,2); BUDAT:dats`.", {}, "the source's"
    )
    masks: dict[str, str] = _column(_masks, "Columns to `drop` or `hash` on extraction: `USNAM:hash; IBAN:drop`.", {})
    allow_empty: bool = _column(cells.boolean, "A full refresh may empty a filled ODS table.", False, "false")
    max_reject_share: float | None = _column(
        cells.share,
        "Fail when more than this share of the rows is newly unreadable.",
        shown="10%; for a database, never 10 rows or fewer",
        group=True,
    )
    wait_for_file: timedelta | None = _column(
        cells.minutes_or_duration, "How long to wait for a file to arrive and stop growing.", group=True
    )
    on_duplicate_key: str = _column(
        cells.keyword("fail", "latest"),
        "When different rows share a key: `fail`, or keep the `latest`.",
        "fail",
        group=True,
    )
    on_file_change: str | None = _column(
        cells.keyword("replace", "append"),
        "When a file comes again without rows that it had, or repeats another file: `replace` the rows, or `append`.",
        shown="fail and ask",
        group=True,
    )
    ods_mode: str = _column(
        cells.keyword("current", "history"), "`history` keeps every version of a row.", "current", group=True
    )
    partition_by: tuple[str, str] | None = _column(
        _partitioning, "A date column to partition ODS by, with `day`, `month` or `year`: `BUDAT:month`."
    )
    on_add_field: DriftPolicy | None = _column(
        _policy, "When the source gains a column.", shown="replicate", group=True
    )
    on_modify_field: DriftPolicy | None = _column(_policy, "When a column changes type.", shown="replicate", group=True)
    on_drop_field: DriftPolicy | None = _column(_policy, "When the source loses a column.", shown="ignore", group=True)
    on_rename_field: DriftPolicy | None = _column(_policy, "When a column is renamed.", shown="ignore", group=True)
    renamed_columns: dict[str, str] = _column(
        partial(cells.pairs, example="OLD:NEW"), "Renames that the source cannot report: `OLD:NEW`.", {}
    )
    transaction_control: str | None = _column(str, "An expression that commits or rolls back, row by row.")
    order_by: str | None = _column(str, "The row order that `transaction_control` sees.", shown="the key")
    commit_on_end: bool = _column(cells.boolean, "Commit the transaction that is open at the end of input.", True)
    commit_interval: int | None = _column(cells.count(1, 2**62), "With no expression, commit after this many rows.")
    tracing_level: str = _column(
        cells.keyword("terse", "normal", "verbose"), "How much is recorded of the commit points.", "normal", group=True
    )
    on_source_delete: str | None = _column(
        cells.keyword("move", "soft", "delete", "keep"),
        "What happens to a row that is gone from the source: `move` it to `<ods_table>_deleted`; `soft` stamps "
        "`meta_deleted_date`; `delete`; `keep`.",
        shown="move; a delta from SAP asks",
        group=True,
    )
    keep_older_than: tuple[str, timedelta] | None = _column(
        _age, "A vanished row older than this was archived, and stays in ODS: `AEDAT:365d`.", group=True
    )
    delete_flag: tuple[str, tuple[str, ...]] | None = _column(
        _flag, "A column that marks a row as deleted: `LOEKZ` when it is set at all, `LOEKZ:L` for certain values."
    )
    max_delete_share: float | None = _column(
        cells.share,
        "When more than this share of the rows is gone, a delta holds the removals and a full refresh fails.",
        shown="10%, or 50% for a full refresh; never 10 rows or fewer",
        group=True,
    )
    keep_changes: timedelta = _column(
        _retention,
        "How long `<ods_table>_changes` keeps rows: a duration, `forever` or `off`. Undo works either way.",
        timedelta(days=400),
        "400d",
        group=True,
    )
    max_bytes_billed: int | None = _column(
        cells.count(1, 2**62), "BigQuery's cap on the bytes billed for each statement.", shown="none", group=True
    )
    verify_every: int | None = _column(cells.count(1, 10_000), "Verify after every Nth load.", group=True)
    verify_action: str = _column(
        cells.keyword("verify", "repair"), "Whether `verify_every` also repairs.", "verify", group=True
    )
    enabled: bool = _column(cells.boolean, "A disabled job does not run.", True, group=True)
    schedule: str = _column(str, "A row of `schedules`, or `manual`.", "weekly", group=True)
    parent_group: str | None = _column(str, "A row of `job_groups`, which fills this row's blanks.")
    owner: str | None = _column(str, "Who to ask about this job.", group=True)
    job_class: str | None = _column(str, "A row of `job_classes`, which limits how many run at once.", group=True)
    credentials: str | None = _column(
        str, "A row of `connections` whose user and password replace those of `connection`.", group=True
    )
    follow_up: str | None = _column(str, "A job, group or flow to start when this job succeeds.")
    estimated_duration: timedelta | None = _column(
        cells.minutes_or_duration, "How long a run should take.", shown="learnt from history"
    )
    min_duration: timedelta | None = _column(cells.minutes_or_duration, "A shorter run raises an event.", group=True)
    max_duration: timedelta | None = _column(cells.minutes_or_duration, "A longer run raises an event.", group=True)
    exclude_abnormal: bool = _column(
        cells.boolean, "Leave failed runs out of the learnt duration.", False, "false", group=True
    )
    custom_properties: dict[str, Any] = _column(
        cells.json_object, "A JSON object with what one kind of source needs.", {}, group=True
    )

    @property
    def incremental(self) -> bool:
        return self.additional_filter is not None

    @property
    def delete_policy(self) -> str:
        return self.on_source_delete or "move"

    @property
    def deleted_table(self) -> str:
        return f"{self.ods_table}_deleted"

    @property
    def changes_table(self) -> str:
        return f"{self.ods_table}_changes"

    @property
    def via(self) -> Via | None:
        return parse_via(self.delta_via) if self.delta_via and self.incremental else None

    @property
    def rejects_table(self) -> str:
        return f"{self.ods_table}_rejects"


COLUMNS: dict[str, Mapping[str, Any]] = {field.name: field.metadata for field in dataclasses.fields(Job)}
GROUP_COLUMNS = tuple(name for name, column in COLUMNS.items() if column["group"])


def read_cells(row: Row, required: tuple[str, ...] = ()) -> Parsed:
    return read_row(row, {name: column["read"] for name, column in COLUMNS.items()}, required)


def job_problems(row: Row) -> list[ParameterError]:
    """Everything that is wrong with a row, as far as can be told without the source."""
    return _read(row)[1]


def parse_job(row: Row) -> Job:
    values = values_or_raise(_read(row))
    return Job(**target_defaults(values["job_name"]) | values)


def _read(row: Row) -> Parsed:
    by_query = bool((row.get("source_query") or "").strip())
    values, problems = read_cells(row, tuple(name for name in REQUIRED if not (by_query and name == "source_table")))
    if by_query and "source_table" in values:
        problems.append(ParameterError("a job reads a table or a query.", "Blank one.", parameter="source_query"))
    return values, problems


def target_defaults(job_name: str) -> dict[str, Any]:
    table = names.legal_name(job_name)
    return {"watermark_key": job_name, "stg_table": f"STG.{table}", "ods_table": f"ODS.{table}"}

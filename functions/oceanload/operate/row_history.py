"""Answers questions from a job's feed: a row's history, which rows are marked, and what changed in each column."""

from collections import deque
from collections.abc import Mapping
from datetime import datetime
from itertools import groupby

import pyarrow as pa

from oceanload.load import expressions, registry
from oceanload.model import names
from oceanload.model.drift import Shape
from oceanload.model.job import Job
from oceanload.model.plan import from_json
from oceanload.model.tables import Column, Table
from oceanload.operate.change_report import Change, Report, Row, shown_columns
from oceanload.runtime.errors import ParameterError
from oceanload.runtime.frozen import frozen
from oceanload.services import Services
from oceanload.values.convert import convert
from oceanload.values.formats import Formats
from oceanload.warehouse.dialect import Dialect

MOST_CHANGES = 100


@frozen
class PastChange:
    run_id: str
    at: datetime
    change: Change


def key_of(services: Services, job: Job) -> tuple[str, ...]:
    """The names of the key columns in ODS. There are none for a keyless job, or before a job's first load."""
    accepted = services.runs.state(job.job_name).get("accepted_schema")
    return from_json(Shape, accepted).key if accepted else ()


def current_rows(services: Services, job: Job, key: Mapping[str, str]) -> list[Row]:
    """The rows of ODS with this key, marked or not. Under history, only the current version."""
    stored = services.warehouse.describe(job.ods_table)
    if stored is None:
        return []
    sql, is_current = services.warehouse.sql, f" AND {names.VALID_TO} IS NULL" if stored.find(names.VALID_TO) else ""
    source = f"FROM {sql.table(stored.name)} WHERE {_has_key(sql, stored, key)}{is_current}"
    return _rows(services, f"SELECT {_listed(sql, stored)} {source} LIMIT {MOST_CHANGES}")


def past(services: Services, job: Job, key: Mapping[str, str]) -> list[PastChange] | None:
    """The logged changes of one key, newest first. None if the job has no feed."""
    stored, sql = services.warehouse.describe(job.changes_table), services.warehouse.sql
    if stored is None or not registry.is_feed(stored):
        return None
    rows = _rows(
        services,
        f"SELECT {_listed(sql, stored)}, {names.CHANGE}, {names.CHANGE_RUN_ID}, {names.CHANGED_AT} "
        f"FROM {sql.table(stored.name)} WHERE {_has_key(sql, stored, key)} "
        f"ORDER BY {names.CHANGED_AT} DESC, {names.SIGN} LIMIT {2 * MOST_CHANGES + 2}",
    )
    found = []
    for (run_id, at), own in groupby(rows, lambda row: (row.pop(names.CHANGE_RUN_ID), row.pop(names.CHANGED_AT))):
        before = deque[Row]()
        for row in own:
            kind = row.pop(names.CHANGE)
            if kind == "update_before":
                before.append(row)
            elif kind == "delete":
                found.append(PastChange(run_id, at, Change(row, None)))
            else:
                old = before.popleft() if before and kind == "update_after" else None
                found.append(PastChange(run_id, at, Change(old, row)))
    return found[:MOST_CHANGES]


def marked_rows(sql: Dialect, feed: Table, key: tuple[str, ...], mark: str) -> str:
    """A SELECT of the rows that a logged run gave this mark, and that still have it."""
    values = [column for column in feed.columns if not column.name.startswith("meta_")]
    identity = expressions.identity(sql, [feed.column(name) for name in key] or values)
    latest = f"ROW_NUMBER() OVER (PARTITION BY {identity} ORDER BY {names.CHANGED_AT} DESC, {names.SIGN} DESC)"
    marked = f"SELECT *, {latest} AS meta_place FROM {sql.table(feed.name)} WHERE {mark} IS NOT NULL"
    return f"SELECT * FROM ({marked}) WHERE meta_place = 1 AND {names.SIGN} = 1"


def changes_by_column(found: Report) -> dict[str, int]:
    """Counts for each column the updated rows in which it changed, highest first. Unchanged columns are left out."""
    if found.rows is None or found.table is None or not found.key:
        return {}
    sql, table = found.services.warehouse.sql, found.table
    columns = [table.column(name) for name in found.columns if name not in found.key]
    if not columns:
        return {}

    def side(column: Column, sign: int) -> str:
        return f"MAX(IF({names.SIGN} = {sign}, {sql.text(sql.quote(column.name), column.type)}, NULL))"

    differs = (f"({side(c, -1)} IS DISTINCT FROM {side(c, 1)}) AS c{place}" for place, c in enumerate(columns))
    updates = f"FROM ({found.rows}) WHERE {names.CHANGE} IN ('update_before', 'update_after')"
    by_key = f"SELECT {', '.join(differs)} {updates} GROUP BY {expressions.identity(sql, map(table.column, found.key))}"
    counts = ", ".join(f"COUNT(CASE WHEN c{place} THEN 1 END) AS n{place}" for place in range(len(columns)))
    (row,) = _rows(found.services, f"SELECT {counts} FROM ({by_key})")
    counted = zip((column.name for column in columns), row.values(), strict=True)
    return {name: count for name, count in sorted(counted, key=lambda pair: -pair[1]) if count}


def _has_key(sql: Dialect, table: Table, key: Mapping[str, str]) -> str:
    """A SQL condition that finds the key. A blank text also finds NULL.

    Each text is converted to its column's type, so that BigQuery can use the condition to skip blocks.
    """
    tests = []
    for name, text in key.items():
        column, quoted = table.column(name), sql.quote(name)
        if not text:
            tests.append(f"({quoted} IS NULL OR {quoted} = '')" if column.type.kind == "text" else f"{quoted} IS NULL")
        else:
            read = convert(pa.array([text]), column.type, Formats())
            if read.problems or (value := read.values[0].as_py()) is None:
                raise ParameterError(f"{text[:100]!r} cannot be read as {column.type}.", parameter=name)
            tests.append(f"{quoted} = {sql.literal(value)}")
    return " AND ".join(tests)


def _listed(sql: Dialect, table: Table) -> str:
    return ", ".join(map(sql.quote, shown_columns(table)))


def _rows(services: Services, query: str) -> list[Row]:
    return [row for batch in services.warehouse.query(query) for row in batch.to_pylist()]

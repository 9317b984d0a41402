"""What headers and change documents share: a window on another table names documents, which are then read whole."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from copy import copy
from dataclasses import field, replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any

import pyarrow as pa

from oceanload.changes.base import Finder
from oceanload.changes.delta_columns import DeltaColumns
from oceanload.changes.planning import Planning
from oceanload.changes.reading import Reading
from oceanload.extract import reads
from oceanload.extract.reads import Stream
from oceanload.model import documents, sizing, types
from oceanload.model.conditions import Key, all_of
from oceanload.model.fields import Field
from oceanload.model.plan import Plan, from_json, next_watermark, to_json
from oceanload.model.position import Findings
from oceanload.model.tables import Column, Table
from oceanload.model.window import Window
from oceanload.runtime.errors import ParameterError
from oceanload.runtime.frozen import frozen
from oceanload.sources.abilities import Tracked
from oceanload.sources.base import Batch, FileSource, Read, Source
from oceanload.sources.sap import lookups
from oceanload.sources.sap.catalog import CLIENT
from oceanload.values.arrow import as_text
from oceanload.values.convert import convert
from oceanload.values.formats import Formats
from oceanload.values.window_filter import highest, matches

MOST_DOCUMENTS = 200_000
"""A run that finds more changed documents than this reads the whole table."""
_RECENT = timedelta(days=7)


@frozen
class Log:
    """A table whose rows in a window name the documents that changed."""

    table: Table
    naming: tuple[str, ...]
    delta: tuple[Field, ...]
    window: Window
    filter: str | None = None
    variables: dict[str, str] = field(default_factory=dict)


@frozen
class Changed:
    documents: list[tuple[str, ...]] | None
    """The keys of the changed documents, or None if the whole table is read."""
    watermark: str | None


class ByDocuments(Finder):
    """A finder that reads changed documents whole. Its position is the watermark, which applies to its logs."""

    def logs(self, planning: Planning, plan: Plan) -> list[tuple[Log, Plan]]:
        """Returns the logs to search, each with its plan, as `plan_log` makes them."""
        raise NotImplementedError

    def document_keys(self, log: Log, naming: list[pa.Array], columns: Sequence[Column]) -> list[pa.Array]:
        """Returns the values of the document's key columns, given the values of the log's naming columns."""
        return naming

    def describe(self, planning: Planning) -> Table:
        if isinstance(planning.source, FileSource | Tracked):
            raise ParameterError(
                "a header or change documents need a SQL source or sap-rfc.", "Blank delta_via.", parameter="delta_via"
            )
        table, via = super().describe(planning), planning.job.via
        named = via.columns if via else ()
        return replace(table, document=tuple(table.column(name, "delta_via").name for name in named))

    def plan(self, planning: Planning, plan: Plan) -> Plan:
        if not plan.shape.key:
            raise ParameterError(
                f"a document's rows are replaced by key, and {plan.table.name} has none.",
                "Fill in key_columns.",
                parameter="key_columns",
            )
        logs, plans = zip(*self.logs(planning, plan), strict=True)
        whole = any(log.window.lower is None and not (plan.partial and log.window.upper) for log in logs)
        plan = replace(plan, whole=whole, to_date=plans[0].to_date, reload_reason=plans[0].reload_reason)
        return self.with_decision(plan, to_json(logs))

    def stream(self, reading: Reading, stream: Stream | None) -> Stream | None:
        rows, texts = reads.window(reading.plan, reading.job), self._changed(reading).documents
        if texts is None:
            return rows
        table = reading.plan.table
        keys = _typed([pa.array(part, pa.string()) for part in zip(*texts, strict=True)], _columns(table))
        # With a client set, that part of the key is the same in every row.
        key = tuple(name for name in table.key if not (table.archives and name.upper() == CLIENT))
        in_order = key[: len(table.document)] == table.document and documents.sorts_plainly(keys)
        return replace(rows, batches=partial(_read_documents, keys), resumable=in_order) if keys else None

    def complete(self, reading: Reading, findings: Findings) -> Findings:
        plan, changed = reading.plan, self._changed(reading)
        findings = replace(findings, watermark=changed.watermark)
        if plan.whole:
            return super().complete(reading, findings)
        if plan.partial or plan.leaves_rows_out or changed.documents == []:
            return findings
        if changed.documents is None:
            return replace(findings, share=1, present="extract")
        names = [field.name for field in plan.shape.fields if field.source.name in plan.table.document]
        parts = [pa.array(part, pa.string()) for part in zip(*changed.documents, strict=True)]
        listed = Batch(
            pa.record_batch(parts, list(plan.table.document)), formats=dict.fromkeys(plan.table.document, Formats())
        )
        stream = reads.columns(plan, reading.job, names)
        return reading.with_listing(
            findings, "documents", replace(stream, batches=lambda *_: (one for one in [listed]), resumable=False)
        )

    def _changed(self, reading: Reading) -> Changed:
        """Returns the changed documents.

        They are found once, before any row is read, and saved for later calls, because the extracted rows and the list
        of their documents must agree.
        """
        return reading.once(self.name, Changed, lambda: self._search(reading))

    def _search(self, reading: Reading) -> Changed:
        plan, columns = reading.plan, _columns(reading.plan.table)
        logs = from_json(list[Log], plan.ways[self.name])
        found: set[tuple[str, ...]] = set()
        marks: list[Any] = []
        for log in logs:
            if plan.whole and not isinstance(log.window.ceiling, datetime):
                marks.append(log.window.ceiling)
                continue
            if plan.whole and isinstance(ceiling := log.window.ceiling, datetime):
                # Only the latest change is wanted. If there was none lately, the next run looks back that far.
                log = replace(log, window=replace(log.window, lower=ceiling - _RECENT, with_empty=False))
                marks.append(log.window.lower)
            for rows, naming in _in_window(reading.source, log, plan) if log.window.terms else ():
                marks.append(highest(rows, log.window))
                if not plan.whole and len(found) <= MOST_DOCUMENTS:
                    parts = zip(self.document_keys(log, naming, columns), columns, strict=True)
                    texts = (as_text(convert(part, of.type, Formats()).values).to_pylist() for part, of in parts)
                    found.update(each for each in zip(*texts, strict=True) if None not in each)
        reached = max((mark for mark in marks if mark is not None), default=None)
        mark = next_watermark(reading.job, replace(plan, window=logs[0].window), reached)
        listed = None if plan.whole or len(found) > MOST_DOCUMENTS else sorted(found)
        return Changed(listed, None if mark is None else str(mark))


def describe_related(planning: Planning, name: str) -> Table:
    """Describes a table that `delta_via` names. A name with no schema is looked up in the schema of the job's table."""
    try:
        return planning.source.describe(name if "." in name else lookups.beside(planning.job.source_table, name))
    except ParameterError as error:
        if error.parameter != "source_table":
            raise
        raise ParameterError(error.cause, parameter="delta_via") from None


def plan_log(
    planning: Planning, plan: Plan, table: Table, naming: Iterable[str], delta: tuple[tuple[str, ...], ...]
) -> tuple[Log, Plan]:
    """Plans a window on `table` as if the job loaded it by the columns in `delta`. Returns the log and that plan."""
    columns = dict.fromkeys(table.column(name, "delta_columns") for term in delta for name in term)
    fields = tuple(
        Field(column, read_as, name=column.name, type=read_as)
        for column in columns
        for read_as in [_delta_type(column, table, plan)]
    )
    other = copy(planning)
    other.job = replace(planning.job, delta_columns=delta)
    found = DeltaColumns(None).plan(other, replace(plan, table=table, shape=replace(plan.shape, fields=fields)))
    names = tuple(table.column(name, "delta_via").name for name in naming)
    return Log(table, names, fields, found.window or Window((), None)), found


def _delta_type(column: Column, table: Table, plan: Plan) -> types.DataType:
    """Returns the type to read a log's delta column as.

    `column_types` covers only the job's own table, so a packed number in SAP's database is recognised as a time stamp
    by its size.
    """
    if table.name == plan.table.name and (own := plan.shape.fed_by(column.name)):
        return own.read_as
    if column.type.unsized:
        return sizing.COUNTER
    packed = column.type.kind == "decimal" and (column.type.precision, column.type.scale) in ((15, 0), (21, 7))
    return types.DEC15 if packed and table.archives else column.type


def _in_window(source: Source, log: Log, plan: Plan) -> Generator[tuple[pa.RecordBatch, list[pa.Array]], None, None]:
    """Yields the log's rows in the window, as converted delta columns and unconverted naming columns."""
    names = dict.fromkeys([*log.naming, *(field.name for field in log.delta)])
    variables = plan.variables | log.variables
    read = Read(log.table, tuple(map(log.table.column, names)), log.filter, variables, log.window.in_source())
    inside = log.window.in_warehouse()
    with closing(source.read(read)) as batches:
        for batch in batches:
            arrays = [convert(batch.rows[f.name], f.target, batch.formats.get(f.name, Formats())) for f in log.delta]
            rows = pa.record_batch([array.values for array in arrays], [field.name for field in log.delta])
            kept = matches(rows, inside).fill_null(True) if inside else pa.repeat(True, rows.num_rows)
            yield rows.filter(kept), [batch.rows[name].filter(kept) for name in log.naming]


def _read_documents(keys: list[Key], source: Source, read: Read) -> Generator[Batch, None, None]:
    """Yields the rows of these documents, a batch of keys at a time.

    Each result is filtered, because a source may return more rows than a condition asks for, and those rows could then
    come twice.
    """
    columns = _columns(read.table)
    for condition, some in documents.in_batches(read.table.document, keys):
        wanted = set(some)
        with closing(source.read(replace(read, where=all_of(read.where, condition)))) as batches:
            for batch in batches:
                found = _typed([batch.rows[column.name] for column in columns], columns)
                kept = [at for at, document in enumerate(found) if document in wanted]
                reasons = {new: batch.reasons[old] for new, old in enumerate(kept) if old in batch.reasons}
                yield replace(batch, rows=batch.rows.take(pa.array(kept, pa.int64())), reasons=reasons)


def _columns(table: Table) -> list[Column]:
    return [table.column(name) for name in table.document]


def _typed(parts: Sequence[pa.Array], columns: Sequence[Column]) -> list[Key]:
    values = (convert(part, of.type, Formats()).values.to_pylist() for part, of in zip(parts, columns, strict=False))
    return list(zip(*values, strict=True))

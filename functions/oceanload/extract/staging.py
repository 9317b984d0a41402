"""Turns a source's rows into STG rows: converted, masked, inside the window, and marked if they cannot be loaded."""

import json
from dataclasses import replace
from functools import cached_property

import pyarrow as pa

from oceanload.extract.decimal_overflow import raise_on_overflow, widened_for_batch
from oceanload.extract.masks import hashes
from oceanload.model import names
from oceanload.model.fields import Field
from oceanload.model.job import Job
from oceanload.model.layout import stg_columns
from oceanload.model.plan import Plan
from oceanload.runtime.frozen import frozen
from oceanload.sources.base import Batch
from oceanload.values.arrow import arrow_type, pc
from oceanload.values.convert import Converted, Problem, convert, without_codes
from oceanload.values.formats import Formats
from oceanload.values.window_filter import matches

_QUOTED = 100


@frozen
class Stager:
    job: Job
    plan: Plan
    run_id: str
    mask_key: bytes
    resizes: bool = False
    """Whether a value that needs a wider decimal raises `DecimalOverflow`, instead of rejecting its row."""

    @cached_property
    def formats(self) -> Formats:
        return Formats.of(self.job)

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema([(column.name, arrow_type(column.type)) for column in stg_columns(self.plan)])

    def widened_for(self, batch: Batch) -> "Stager":
        """A stager for previews. Numbers of no declared size get the types that a run would give this batch."""
        fields = tuple(widened_for_batch(field, batch, self.formats) for field in self.plan.shape.fields)
        return replace(self, plan=replace(self.plan, shape=replace(self.plan.shape, fields=fields)))

    def stage(self, batch: Batch) -> pa.RecordBatch:
        return self.stage_and_count(batch)[0]

    def stage_and_count(self, batch: Batch) -> tuple[pa.RecordBatch, int]:
        """Returns the STG rows, and how many of the loadable rows hold a value that was approximated."""
        approximated: set[int] = set()
        count, schema = batch.rows.num_rows, self.schema
        columns: dict[str, pa.Array] = {}
        problems: dict[int, dict[Field, Problem]] = {}
        for field in self.plan.shape.fields:
            columns[field.name], found = self._column(batch, field, approximated)
            for row, problem in found.items():
                problems.setdefault(row, {})[field] = problem
        if problems and self.resizes:
            raise_on_overflow(batch, {field for found in problems.values() for field in found}, self.formats)
        if batch.reasons and self.job.masks:
            # In a row that its source could not parse, a masked value may sit in any column.
            unparsed = pa.array([row in batch.reasons for row in range(count)])
            columns = {name: pc.if_else(unparsed, pa.nulls(count, a.type), a) for name, a in columns.items()}
            problems = {row: found for row, found in problems.items() if row not in batch.reasons}

        reasons = {row: _reason(found) for row, found in problems.items()} | dict(batch.reasons)
        columns[names.REASON] = _sparse(reasons, count)
        columns[names.RAW] = _sparse({row: _originals(found) for row, found in problems.items()}, count)
        constants: dict[str, object] = {names.RUN_ID: self.run_id, names.STG_INSERT_DATE: self.plan.to_date}
        if batch.file:
            constants |= {names.FILE: batch.file.name, names.FILE_DATE: batch.file.modified}
            columns[names.LINE] = pa.nulls(count, pa.int64()) if batch.lines is None else batch.lines.cast(pa.int64())
        columns |= {name: pa.repeat(pa.scalar(v, schema.field(name).type), count) for name, v in constants.items()}
        rows = pa.RecordBatch.from_arrays([columns[name] for name in schema.names], schema=schema)
        nearest = sorted(approximated.difference(reasons))
        return self._in_window(rows), self._in_window(rows.take(nearest)).num_rows if nearest else 0

    def _column(self, batch: Batch, field: Field, approximated: set[int]) -> Converted:
        given = batch.rows[field.source.name]
        converted = convert(given, field.target, batch.formats.get(field.source.name, self.formats), approximated)
        if field.holds_text_as_number:
            converted = without_codes(given, converted)
        return Converted(hashes(given, converted, self.mask_key), {}) if field.mask else converted

    def _in_window(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Returns the rows in the window, and every rejected row whose delta value could not be read."""
        window = self.plan.window
        condition = window.in_warehouse() if window else None
        if window is None or condition is None:
            return rows
        inside = matches(rows, condition)
        if rows[names.REASON].null_count < rows.num_rows:
            inside = pc.coalesce(inside, rows[names.REASON].is_valid())
        return rows if inside.true_count == rows.num_rows else rows.filter(inside)


def _reason(problems: dict[Field, Problem]) -> str:
    return "; ".join(
        f"{field.source.name} {found.value[:_QUOTED]!r} {found.cause}" for field, found in problems.items()
    )


def _originals(problems: dict[Field, Problem]) -> str:
    return json.dumps({field.name: found.value for field, found in problems.items()}, ensure_ascii=False)


def _sparse(texts: dict[int, str], count: int) -> pa.Array:
    return pa.array([texts.get(row) for row in range(count)], pa.string()) if texts else pa.nulls(count, pa.string())

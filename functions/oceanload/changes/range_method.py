"""Decides how a table is cut into ranges and who sums them, and how long a run may compare."""

import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime

from oceanload.changes.planning import Planning
from oceanload.control import positions
from oceanload.extract import reads
from oceanload.model import allowance, ranges
from oceanload.model.allowance import Pace
from oceanload.model.conditions import IsNull, any_of
from oceanload.model.job import AUTO, WHOLE, Job
from oceanload.model.plan import Plan
from oceanload.model.ranges import Range
from oceanload.model.tables import Column
from oceanload.runtime.frozen import frozen
from oceanload.sources.base import Buckets, Read

SUMMED_ROWS, READ_ROWS = 256, 5000
"""The fewest rows in a summed range and in a read range. Each read range costs requests, so it holds about a page."""
REMAINDERS = 4096
MOST_SCANNED_RANGES = 4096
"""The most ranges where one query sums them all, because the text of that query names every bound."""
_SECONDS_PER_SUMMED_VALUE, _SECONDS_PER_READ_VALUE = 2e-7, 1e-6
_MOST_NESTED_CASES = {"tsql": 512}


@frozen
class Method:
    by_server: bool = False
    key: tuple[str, ...] = ()
    """The source's columns whose values bound the ranges."""
    in_parts: bool = False
    """Whether an index serves `key`, so that a range can be compared without a scan of the others."""
    hashed_key: tuple[str, ...] = ()
    """If `key` is empty, the columns whose hash puts a row in one of `REMAINDERS` ranges.

    If both are empty, the whole table is one range.
    """
    most_ranges: int = ranges.MOST_RANGES
    is_signed: bool = True
    """Whether signatures are computed. They are not needed where each range is listed only once."""

    @property
    def buckets(self) -> Buckets | None:
        return Buckets(self.hashed_key, REMAINDERS) if self.hashed_key else None

    def initial_ranges(self, rows: int) -> list[Range]:
        """The ranges of a table that has not been compared."""
        return [Range(rows=rows), *[Range()] * (REMAINDERS - 1 if self.hashed_key else 0)]

    def size(self, table_rows: int) -> int:
        return ranges.rows_per_range(table_rows, SUMMED_ROWS if self.by_server else READ_ROWS, self.most_ranges)

    def first_pace(self, plan: Plan) -> Pace:
        """Returns a guess at the cost of comparing, for use until a comparison has been timed."""
        each = _SECONDS_PER_SUMMED_VALUE if self.by_server else _SECONDS_PER_READ_VALUE
        return Pace(self.by_server, self.in_parts, each * len(plan.shape.fields))

    def in_order(self, read: Read) -> Read:
        if not self.key:
            return read
        return reads.in_key_order(replace(read, table=replace(read.table, key=self.key)))


def whole_table(plan: Plan, job: Job) -> Read:
    """Returns the read that signatures are computed from: every row of the job, with no window."""
    return replace(reads.planned_read(plan, job), where=None)


def indexed_method(plan: Plan, job: Job, by_server: bool) -> Method | None:
    """Returns the method that cuts by the table's own key, or None if that key cannot identify the job's rows."""
    suits = plan.shape.key and not plan.shape.key_may_repeat and reads.can_resume(job, plan)
    return Method(by_server, plan.table.key, in_parts=True) if suits else None


def choose_method(planning: Planning, plan: Plan, by_server: bool) -> Method:
    shape = plan.shape
    if indexed := indexed_method(plan, planning.job, by_server):
        return indexed
    if not (by_server and shape.key):
        return Method(by_server)
    key = tuple(field.source.name for field in shape.key_fields)
    is_ordered = all(_is_ordered(field.source) and not field.mask for field in shape.key_fields)
    # A read with checkpoints is sorted by the table's own key, and cannot be sorted by another key too.
    if is_ordered and not reads.can_resume(planning.job, plan) and not _has_null(planning, plan):
        most = _MOST_NESTED_CASES.get(getattr(planning.source, "dialect", ""), MOST_SCANNED_RANGES)
        return Method(by_server, key, most_ranges=most)
    return Method(by_server, hashed_key=key)


def allowed_seconds(
    planning: Planning, plan: Plan, table: Sequence[Range], pace: Pace, since_last_run: float
) -> float | None:
    """Returns how many seconds this run may spend comparing, or None for no limit."""
    reconcile, now = planning.job.reconcile, datetime.now(UTC).timestamp()
    if reconcile == WHOLE or (reconcile == AUTO and not plan.whole and pace.cost(table) < allowance.QUICK):
        return None
    weekly = weekly_seconds(planning.job, table, pace, since_last_run)
    spending = positions.spending(planning.services.control, planning.job.job_name) if plan.ods_exists else []
    return allowance.available(weekly, spending, now)


def weekly_seconds(job: Job, table: Sequence[Range], pace: Pace, since_last_run: float) -> float:
    if job.reconcile == AUTO:
        return allowance.weekly(table, pace, datetime.now(UTC).timestamp(), since_last_run)
    return job.reconcile.total_seconds()


def _is_ordered(column: Column) -> bool:
    """Whether values of the column come back as they were delivered, and compare as they sort."""
    is_characters = column.type.kind == "text" and re.search("char|^text$", column.native, re.I)
    return bool(is_characters) or column.type.kind in ("integer", "decimal", "date")


def _has_null(planning: Planning, plan: Plan) -> bool:
    """Whether any row has a NULL in its key, and so lies in no range. A view cannot declare that it has no NULLs."""
    nullable = tuple(field.source for field in plan.shape.key_fields if field.source.nullable)
    if not nullable:
        return False
    where = any_of(*(IsNull(column.name) for column in nullable))
    read = replace(whole_table(plan, planning.job), columns=nullable, where=where, limit=1)
    with closing(planning.source.read(read)) as batches:
        return any(batch.rows.num_rows for batch in batches)

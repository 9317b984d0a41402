"""Builds the reads that a plan asks of its source."""

from collections.abc import Callable, Collection, Generator
from dataclasses import replace

from oceanload.model.job import Job
from oceanload.model.plan import Plan
from oceanload.runtime.frozen import frozen
from oceanload.sources.base import Batch, Read, Source


def _read(source: Source, read: Read) -> Generator[Batch, None, None]:
    return source.read(read)


@frozen
class Stream:
    """Rows on their way to Parquet files."""

    plan: Plan
    """The plan's fields are the columns that are written, and rows outside its window are left out."""
    read: Read
    batches: Callable[[Source, Read], Generator[Batch, None, None]] = _read
    resumable: bool = True
    """Whether `batches` honours `in_key_order` and the key bounds that a resumed read gains."""


def can_resume(job: Job, plan: Plan) -> bool:
    """Whether the read can have checkpoints. A checkpoint stores a key, so the key must not be masked."""
    masked = {name.lower() for name in job.masks}
    return plan.table.resumable and not any(name.lower() in masked for name in plan.table.key)


def planned_read(plan: Plan, job: Job, ordered: bool = False) -> Read:
    read = Read(
        plan.table,
        tuple(plan.table.column(field.source.name) for field in plan.shape.fields),
        job.filter,
        plan.variables,
        plan.window.in_source() if plan.window else None,
        types={field.source.name: field.target for field in plan.shape.fields},
        files=plan.files,
    )
    return in_key_order(read) if ordered else read


def in_key_order(read: Read) -> Read:
    lacking = (column for name in read.table.key if (column := read.table.column(name)) not in read.columns)
    return replace(read, columns=(*read.columns, *lacking), in_key_order=True)


def window(plan: Plan, job: Job) -> Stream:
    return Stream(plan, planned_read(plan, job))


def all_rows(plan: Plan, job: Job) -> Stream:
    """Every row of the job, up to the window's upper bound."""
    return window(replace(plan, window=plan.bounded), job)


def columns(plan: Plan, job: Job, names: Collection[str]) -> Stream:
    """Some columns of every row of the job, by their ODS names."""
    fields = tuple(field for field in plan.shape.fields if field.name in names)
    return window(replace(plan, window=None, shape=replace(plan.shape, fields=fields)), job)

"""Queries about a job's earlier runs."""

from collections.abc import Collection, Iterator
from datetime import datetime
from typing import NamedTuple

from oceanload.control.connection import Record, page
from oceanload.control.database import Database
from oceanload.control.tables.runs import job_control
from oceanload.model.runs import Run, Status

_BATCH = 200


class Move(NamedTuple):
    at: datetime
    run_id: str
    kind: str
    before: str | None
    after: str


def watermark_moves(database: Database, job: str, limit: int) -> list[Move]:
    """Returns the runs that moved the job's watermark, newest first."""
    moves = (
        "SELECT finished_at, run_id, kind, watermark_before, watermark_after FROM job_control "
        "WHERE watermark_after IS NOT NULL AND (watermark_before IS NULL OR watermark_before <> watermark_after)"
    )
    return [Move._make(row.values()) for row in _newest(database, job, moves, limit)]


def completed_kinds(database: Database, job: str, kinds: Collection[str], limit: int) -> list[str]:
    query, ends = (
        "SELECT kind FROM job_control WHERE status IN :ends AND kind IN :kinds",
        (Status.COMPLETED, Status.WARNING),
    )
    return [row["kind"] for row in _newest(database, job, query, limit, ends=ends, kinds=kinds)]


def last_of_kind(database: Database, job: str, kind: str, since: datetime) -> Run | None:
    query = f"{job_control.select} WHERE kind = :kind AND started_at > :since"
    return next((Run(**row) for row in _newest(database, job, query, 1, kind=kind, since=since)), None)


def last_change(database: Database, job: str) -> Run | None:
    """The last run that changed the rows of ODS."""
    query = f"{job_control.select} WHERE changed_at IS NOT NULL"
    return next((Run(**row) for row in _newest(database, job, query, 1)), None)


def in_batches(database: Database, where: str, **parameters: object) -> Iterator[list[Run]]:
    """Yields the runs that meet the condition, a few hundred at a time. No transaction is open between batches."""
    query, after = f"{job_control.select} WHERE {where} AND run_id > :after ORDER BY run_id LIMIT {_BATCH}", ""
    while True:
        with database.reading() as connection:
            found = [Run(**row) for row in connection.rows(query, after=after, **parameters)]
        if not found:
            return
        yield found
        after = found[-1].run_id


def _newest(database: Database, job: str, query: str, limit: int, **parameters: object) -> list[Record]:
    with database.reading() as connection:
        return connection.rows(
            f"{query} AND job_name = :job ORDER BY started_at DESC{page(limit)}", job=job, **parameters
        )

"""Group runs: the job runs that are published together, which share a `group_run_id`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from oceanload.control.connection import Connection
from oceanload.control.database import Database
from oceanload.control.runs import Runs
from oceanload.control.tables.runs import job_control
from oceanload.model.runs import Run


def members(database: Database, group_run_id: str) -> list[Run]:
    """Returns the runs of a group run, ordered by job name."""
    with database.reading() as connection:
        rows = connection.rows(f"{job_control.select} WHERE group_run_id = :id", id=group_run_id)
    return sorted((Run(**row) for row in rows), key=lambda run: run.job_name)


@contextmanager
def fenced(runs: Runs, holders: Sequence[Run]) -> Iterator[Connection]:
    """A transaction that commits only while all the runs hold their leases.

    The leases are always locked in the order of the job names.
    """
    first, *others = sorted(holders, key=lambda run: run.job_name)
    with runs.fenced(first) as connection:
        for run in others:
            runs.renew(connection, run)
        yield connection


def begin_reading(database: Database, group_run_id: str, in_one_snapshot: bool) -> None:
    """Records that a call reads from the source. Only the first such call can leave `one_snapshot` true."""
    update = "UPDATE job_control SET one_snapshot = (one_snapshot IS NULL AND :in_one) WHERE group_run_id = :id"
    with database.exclusive() as connection:
        connection.execute(update, in_one=in_one_snapshot, id=group_run_id)

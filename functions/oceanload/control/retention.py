"""Finds and deletes the records that are past their retention."""

import time
from collections.abc import Iterator
from datetime import datetime

from oceanload.control import past_runs
from oceanload.control.connection import Connection
from oceanload.control.database import Database
from oceanload.control.tables import TABLES
from oceanload.control.tables.events import chores, cleared_extracts
from oceanload.model.runs import Run, Status

_CHORE = "retention"
_NOT_PER_RUN = ("file_ledger", "flow_runs", "flow_tasks")
"""Every other table with a `run_id` loses its rows with the run."""


def last_done(database: Database) -> datetime | None:
    with database.reading() as connection:
        moment: datetime | None = connection.value("SELECT done_at FROM chores WHERE name = :name", name=_CHORE)
    return moment


def mark_done(database: Database, moment: datetime) -> None:
    with database.exclusive() as connection:
        connection.execute("DELETE FROM chores WHERE name = :name", name=_CHORE)
        connection.insert(chores, {"name": _CHORE, "done_at": moment})


def runs_with_old_files(database: Database, before: datetime, deadline: float) -> Iterator[Run]:
    """Yields the runs whose extracts can be deleted. A job's last run keeps its files if it failed, to be resumed."""
    resumable = f"status = '{Status.FAILED}' AND {_is_in('job_state.last_run_id')}"
    old = f"NOT ({resumable}) AND NOT {_is_in('cleared_extracts.run_id')}"
    return (run for runs in _batches(database, old, before, deadline) for run in runs)


def mark_cleared(database: Database, run: Run) -> None:
    with database.exclusive() as connection:
        connection.execute("DELETE FROM cleared_extracts WHERE run_id = :run", run=run.run_id)
        connection.insert(cleared_extracts, {"run_id": run.run_id})


def forget_runs(database: Database, before: datetime, deadline: float) -> bool:
    """Deletes the records of old runs, and returns whether any job run was deleted.

    A run's record is kept until its files are deleted, because nothing else says where they are.
    """
    with database.writing() as connection:
        forget_flow_runs(connection, before)
        connection.execute("DELETE FROM workflow_executions WHERE seen_at < :before", before=before)
        connection.execute("DELETE FROM event_outbox WHERE raised_at < :before", before=before)
    old = f"{_is_in('cleared_extracts.run_id')} AND NOT ({_is_needed()})"
    tables = [name for name, table in TABLES.items() if "run_id" in table.columns and name not in _NOT_PER_RUN]
    deleted = False
    for runs in _batches(database, old, before, deadline):
        deleted = True
        with database.writing() as connection:
            for table in tables:
                connection.execute(f"DELETE FROM {table} WHERE run_id IN :ids", ids=[run.run_id for run in runs])
    return deleted


def forget_flow_runs(connection: Connection, moment: datetime) -> None:
    """Deletes old flow runs, except the newest run of each flow and of each schedule. Run ids sort by time."""
    newest = connection.values(
        "SELECT MAX(run_id) FROM flow_tasks WHERE action = 'flow' GROUP BY target "
        "UNION SELECT MAX(run_id) FROM flow_runs WHERE schedule IS NOT NULL GROUP BY schedule"
    )
    old = "FROM flow_runs WHERE finished_at < :moment AND run_id NOT IN :newest"
    for statement in (f"DELETE FROM flow_tasks WHERE run_id IN (SELECT run_id {old})", f"DELETE {old}"):
        connection.execute(statement, moment=moment, newest=newest)


def unsettled_since(database: Database) -> list[datetime]:
    """Returns the start times of the oldest run and the oldest SQL step that may still look up a warehouse job."""
    runs = f"job_control WHERE finished_at IS NULL OR {_has_unsettled_job()}"
    steps = "flow_tasks WHERE action = 'sql' AND (finished_at IS NULL OR stopped)"
    with database.reading() as connection:
        oldest = (connection.value(f"SELECT MIN(started_at) AS started_at FROM {each}") for each in (runs, steps))
        return list(filter(None, oldest))


def _is_needed() -> str:
    """A condition for the runs that must be kept.

    These are the runs that another record refers to, and each job's newest run of every kind and status.
    """
    same = " AND ".join(f"newer.{column} = job_control.{column}" for column in ("job_name", "kind", "status"))
    successor = (
        f"SELECT 1 FROM job_control newer WHERE {same} AND newer.started_at > job_control.started_at "
        "AND (job_control.watermark_after IS NULL OR newer.watermark_after IS NOT NULL)"
    )
    reasons = (
        f"NOT EXISTS ({successor})",
        _is_in("job_state.last_run_id"),
        _is_in("flow_tasks.job_run_id"),
        _is_in("event_outbox.run_id", "due_at IS NOT NULL"),
        _has_unsettled_job(),
    )
    return " OR ".join(reasons)


def _has_unsettled_job() -> str:
    return _is_in("warehouse_jobs.run_id", "state = 'submitted'")


def _is_in(column: str, where: str = "TRUE") -> str:
    """A condition for the runs whose id is in `column`, which is written as `table.column`."""
    return f"EXISTS (SELECT 1 FROM {column.partition('.')[0]} WHERE {column} = job_control.run_id AND {where})"


def _batches(database: Database, where: str, before: datetime, deadline: float) -> Iterator[list[Run]]:
    """Yields the runs that ended before a moment and meet the condition, until the deadline."""
    batches = past_runs.in_batches(database, f"finished_at < :before AND {where}", before=before)
    while time.monotonic() < deadline and (runs := next(batches, None)):
        yield runs

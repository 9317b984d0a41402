"""How far the open runs are, and what has been asked for but has not begun."""

from datetime import datetime
from typing import NamedTuple

from oceanload.control import flows, overview, processes
from oceanload.control.database import Database, now
from oceanload.control.runs import LEASE, lease_is_live
from oceanload.model.flow import JOB_ACTIONS
from oceanload.model.runs import TASKS
from oceanload.model.tasks import RUNNING, WAITING
from oceanload.runtime.errors import AlreadyRunning


class Progress(NamedTuple):
    """A run that holds its job's lease."""

    job: str
    run_id: str
    task: str
    rows: int
    kind: str
    started_at: datetime
    alive: bool
    """False once the run's lease has expired or its process is gone."""
    pid: int | None
    """The id of the process that does the whole run, if a single process does."""
    job_class: str | None
    connection: str | None
    """The connection from which the run still has rows to read."""
    reading: bool


class Queued(NamedTuple):
    """A job that a running start has yet to begin."""

    job: str
    job_class: str | None


class Started(NamedTuple):
    finished_at: datetime | None
    error: str | None
    """Why nothing was done: a task could not open a run, or an undo was refused."""
    overlapped: bool = False
    """The start was refused because of another run, which may have ended since."""


def running(database: Database, ours: bool = False) -> list[Progress]:
    """Returns the progress of the open runs.

    With `ours`, only the runs that this process performs from start to end.
    """
    parts = "FROM run_parts WHERE run_parts.run_id = job_control.run_id"
    query = f"""
        SELECT job_control.job_name, run_id, phase, kind, started_at, {LEASE}, lease_class,
            (SELECT SUM(rows_read) {parts}) AS rows_read,
            (SELECT MAX("connection") {parts} AND NOT done) AS unread,
            (SELECT COUNT(*) {parts} AND reading_until > :now) AS readers
        FROM job_control JOIN job_state ON lease_run_id = run_id {"WHERE lease_process = :process" * ours}"""
    with database.reading() as connection:
        found = connection.rows(query, now=now(), process=processes.this_process())
    return [
        Progress(
            job=row["job_name"],
            run_id=row["run_id"],
            task=TASKS[row["phase"]],
            rows=int(row["rows_read"] or 0),
            kind=row["kind"],
            started_at=row["started_at"],
            alive=lease_is_live(row),
            pid=int(row["lease_process"].partition("@")[0]) if row["lease_process"] else None,
            job_class=row["lease_class"],
            connection=row["unread"],
            reading=bool(row["readers"]),
        )
        for row in found
    ]


def queued(database: Database) -> list[Queued]:
    query = (
        "SELECT task.run_id, target, job_class FROM flow_tasks task JOIN flow_runs ON flow_runs.run_id = task.run_id "
        f"WHERE flow_runs.status IN :running AND action IN :actions AND task.status = '{WAITING}'"
    )
    with database.reading() as connection:
        found = connection.rows(query, running=RUNNING, actions=JOB_ACTIONS)
    silent = silent_flow_runs(database) if found else set()
    return [Queued(row["target"], row["job_class"]) for row in found if row["run_id"] not in silent]


def silent_flow_runs(database: Database) -> set[str]:
    """The ids of the open flow runs that nothing drives any more."""
    with database.reading() as connection:
        return {run.run_id for run in flows.find_runs(connection, status=RUNNING) if flows.is_dead(connection, run)}


def start_of(database: Database, request_id: str) -> Started | None:
    """Returns what became of a request to start, or None until the workflow has picked the request up."""
    refused_undo = f"EXISTS (SELECT 1 FROM job_control WHERE run_id = job_run_id AND {overview.UNDO_REFUSED})"
    refusals = (
        "SELECT error, exit_code, job_run_id FROM flow_tasks WHERE run_id = :run AND error IS NOT NULL "
        f"AND action NOT IN ('flow', 'group') AND (job_run_id IS NULL OR {refused_undo})"
    )
    with database.reading() as connection:
        for run in flows.find_runs(connection, request_id=request_id):
            if (task := connection.first(refusals, run=run.run_id)) is None:
                return Started(run.finished_at, None)
            error = task["error"]
            if task["exit_code"] == AlreadyRunning.exit_code:
                return Started(run.finished_at, error, overlapped=True)
            return Started(run.finished_at, f"Nothing was undone. {error}" if task["job_run_id"] else error)
    return None

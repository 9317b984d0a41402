"""Runs and flows that have ended: how long they took, and whether their events have been raised."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from oceanload.control.connection import Connection, page
from oceanload.control.tables.runs import job_control
from oceanload.model.runs import Run, Status
from oceanload.model.tasks import Task

HISTORY = 10
_NEW = "announced = FALSE AND finished_at IS NOT NULL"


def unannounced(connection: Connection, limit: int) -> list[Run]:
    return [Run(**row) for row in connection.rows(f"{job_control.select} WHERE {_NEW}{page(limit)}")]


def mark_announced(connection: Connection, runs: Sequence[Run], flows: Sequence[Task]) -> None:
    """Records that the events of these runs and flows were raised.

    A run that was resumed meanwhile is not marked, so it is announced when it ends again.
    """
    same = "UPDATE job_control SET announced = TRUE WHERE run_id = :run AND finished_at = :end"
    connection.execute_many(same, [{"run": run.run_id, "end": run.finished_at} for run in runs])
    ids = [flow.task_id for flow in flows]
    connection.execute("UPDATE flow_tasks SET announced = TRUE WHERE task_id IN :ids", ids=ids)


def mark_all_announced(connection: Connection) -> None:
    connection.execute(f"UPDATE job_control SET announced = TRUE WHERE {_NEW}")
    connection.execute(f"UPDATE flow_tasks SET announced = TRUE WHERE {_NEW} AND action = 'flow'")


def drifts(connection: Connection, run: Run) -> Sequence[str]:
    query = "SELECT description FROM schema_drift WHERE job_name = :job AND run_id = :run"
    return connection.values(query, job=run.job_name, run=run.run_id)


def ended_since(connection: Connection, job: str, moment: datetime) -> bool:
    query = "SELECT run_id FROM job_control WHERE job_name = :job AND finished_at >= :moment LIMIT 1"
    return bool(connection.rows(query, job=job, moment=moment))


def last_effort(connection: Connection, job: str) -> tuple[int, float]:
    """The rows that the job's last load read, and the seconds that its steps took."""
    last = connection.first(
        "SELECT rows_extracted, rows_compared, timings FROM job_control "
        f"WHERE job_name = :job AND kind = 'load' AND status <> '{Status.SKIPPED}' ORDER BY started_at DESC LIMIT 1",
        job=job,
    )
    return (last["rows_extracted"] + last["rows_compared"], sum(last["timings"].values())) if last else (0, 0)


def usual_load(connection: Connection, job: str, before: datetime, statuses: Sequence[Status]) -> timedelta | None:
    loads = "job_control WHERE job_name = :job AND started_at < :before AND kind = 'load' AND status IN :statuses"
    return _median(connection, loads, job=job, before=before, statuses=statuses)


def usual_flow(connection: Connection, flow: str) -> timedelta | None:
    succeeded = "flow_tasks WHERE action = 'flow' AND target = :flow AND status IN :statuses"
    return _median(connection, succeeded, flow=flow, statuses=(Status.COMPLETED, Status.WARNING))


def _median(connection: Connection, origin: str, **parameters: object) -> timedelta | None:
    """Returns the median duration of the latest rows, which a single run that hung does not distort."""
    from statistics import median

    query = f"SELECT started_at, finished_at FROM {origin} ORDER BY started_at DESC LIMIT {HISTORY}"
    spans = [(row["finished_at"] - row["started_at"]).total_seconds() for row in connection.rows(query, **parameters)]
    return timedelta(seconds=median(spans)) if spans else None

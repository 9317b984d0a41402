"""Reads and writes flow runs and their tasks.

Functions that take `**match` select rows by column: a list or tuple matches any of its values, None an empty cell, and
`FILLED` any other.
"""

from datetime import datetime
from typing import Any

from oceanload.control import processes
from oceanload.control.connection import Connection, page
from oceanload.control.database import now
from oceanload.control.runs import LEASE, lease_is_live
from oceanload.control.tables.flows import flow_runs, flow_tasks, workflow_executions
from oceanload.control.tables.runs import job_control
from oceanload.model.runs import Phase, Run, Status
from oceanload.model.tasks import RUNNING, WAITING, FlowRun, Spec, Task
from oceanload.runtime import log
from oceanload.runtime.errors import AlreadyRunning, NotFound

FILLED = object()
# While a job may yet meet drift that stops its batch, the jobs after it do not begin.
_UNDECIDED = f"""
SELECT batch_id FROM flow_tasks other WHERE other.run_id = :run AND status = '{Status.RUNNING}' AND may_stop_batch
AND NOT EXISTS (SELECT 1 FROM job_control WHERE job_control.run_id = other.job_run_id AND phase > {Phase.CLAIMED:d})"""
_DUE = f"run_id = :run AND status = '{WAITING}' AND (not_before IS NULL OR not_before <= :moment)"


def _matching(match: dict[str, Any]) -> str:
    """The condition for `match`, whose values are its parameters."""

    def holds(column: str, value: Any) -> str:
        if value is None or value is FILLED:
            return f"{column} IS {'NOT ' * (value is FILLED)}NULL"
        return f"{column} {'IN' if isinstance(value, list | tuple) else '='} :{column}"

    return " AND ".join(holds(*each) for each in match.items()) or "TRUE"


def add_run(connection: Connection, **columns: Any) -> None:
    connection.insert(flow_runs, columns)


def get_run(connection: Connection, run_id: str) -> FlowRun:
    if row := connection.first(f"{flow_runs.select} WHERE run_id = :run", run=run_id):
        return FlowRun(**row)
    raise NotFound(f"there is no flow run {run_id}.")


def find_runs(connection: Connection, limit: int | None = None, **match: Any) -> list[FlowRun]:
    """Returns the matching flow runs, newest first."""
    query = f"{flow_runs.select} WHERE {_matching(match)} ORDER BY started_at DESC{page(limit)}"
    return [FlowRun(**row) for row in connection.rows(query, **match)]


def set_run(connection: Connection, run_id: str, only_if: str | None = None, **values: Any) -> bool:
    """With `only_if`, changes nothing and returns False unless the run has that status."""
    match = {"run_id": run_id} | ({"status": only_if} if only_if else {})
    return bool(connection.update(flow_runs, values, _matching(match), **match))


def add_tasks(connection: Connection, rows: list[dict[str, Any]]) -> None:
    connection.insert(flow_tasks, *rows)


def get_task(connection: Connection, task_id: int) -> Task:
    return _tasks(connection, "task_id = :id", id=task_id)[0]


def find_tasks(connection: Connection, **match: Any) -> list[Task]:
    """Returns the matching tasks in the order in which they were added."""
    return _tasks(connection, f"{_matching(match)} ORDER BY task_id", **match)


def newest_task(connection: Connection, **match: Any) -> Task | None:
    return next(iter(_tasks(connection, f"{_matching(match)} ORDER BY task_id DESC LIMIT 1", **match)), None)


def attempts(connection: Connection, limit: int, **match: Any) -> list[Task]:
    """Returns the matching tasks, newest first.

    Tasks that were refused or skipped because their job or flow was running are left out.
    """
    overlapped = f"exit_code = {AlreadyRunning.exit_code} OR (status = '{Status.SKIPPED}' AND NOT stopped)"
    return _tasks(connection, f"NOT ({overlapped}) AND {_matching(match)} ORDER BY task_id DESC{page(limit)}", **match)


def count_tasks(connection: Connection, **match: Any) -> int:
    return int(connection.value(f"SELECT COUNT(*) FROM flow_tasks WHERE {_matching(match)}", **match))


def next_due(connection: Connection, run_id: str, moment: datetime, containers_only: bool = False) -> Task | None:
    """Returns the flow run's next task that is due. Groups and flows come before other tasks."""

    def first(wanted: str) -> list[Task]:
        return _tasks(connection, f"{_DUE} AND {wanted} ORDER BY task_id LIMIT 1", run=run_id, moment=moment)

    found = first("action IN ('group', 'flow')")
    if not found and not containers_only:
        found = first(f"batch_id NOT IN ({_UNDECIDED})")
    return next(iter(found), None)


def stopped_before(connection: Connection, task_ids: list[int], moment: datetime) -> list[Task]:
    """Returns those of the given tasks that ended before `moment`, or whose job run failed before it."""
    failed = (
        "EXISTS (SELECT 1 FROM job_control run WHERE run.run_id = job_run_id "
        f"AND run.status = '{Status.FAILED}' AND run.finished_at < :moment)"
    )
    return _tasks(connection, f"task_id IN :ids AND (finished_at < :moment OR {failed})", ids=task_ids, moment=moment)


def set_task(connection: Connection, task: Task, **values: Any) -> bool:
    """Updates a task. Returns False and changes nothing if the task has ended."""
    return bool(connection.update(flow_tasks, values, "task_id = :id AND finished_at IS NULL", id=task.task_id))


def set_tasks(connection: Connection, values: dict[str, Any], **match: Any) -> None:
    """Updates the matching tasks that have not ended."""
    connection.update(flow_tasks, values, f"finished_at IS NULL AND {_matching(match)}", **match)


def job_runs(connection: Connection, run_id: str) -> dict[str, Run]:
    """The runs of a flow run's jobs, by id."""
    query = f"{job_control.select} WHERE run_id IN (SELECT job_run_id FROM flow_tasks WHERE run_id = :run)"
    return {row["run_id"]: Run(**row) for row in connection.rows(query, run=run_id)}


def stop_tasks(connection: Connection, error: str, **match: Any) -> None:
    """Ends tasks without starting whatever would follow them."""
    ended = {"finished_at": now(), "stopped": True}
    set_tasks(connection, ended | {"status": Status.SKIPPED, "output": f"skipped: {error}"}, status=WAITING, **match)
    set_tasks(connection, ended | {"status": Status.FAILED, "error": error, "exit_code": 1}, **match)


def halt(connection: Connection, run_id: str, error: str) -> None:
    stop_tasks(connection, error, run_id=run_id)
    set_run(connection, run_id, status=Status.FAILED, finished_at=now(), error=error)


def wake(connection: Connection, run_id: str) -> None:
    """Queues a run that was waiting for a status from outside."""
    set_run(connection, run_id, Status.EXTERNAL, status=WAITING)


def close_dead(connection: Connection) -> list[FlowRun]:
    """Fails and returns the runs whose driver has died. Their job runs stay open, for a resumed run to continue."""
    dead = [run for run in find_runs(connection, status=RUNNING) if is_dead(connection, run)]
    for run in dead:
        error = f"{run.name}: the run stopped without finishing. Resume it."
        halt(connection, run.run_id, error)
        log.event("run_failed", error, "ERROR", run_id=run.run_id)
    return dead


def is_dead(connection: Connection, run: FlowRun) -> bool:
    if run.expires_at and run.expires_at > now():
        return processes.is_gone(run.process)
    # A workflow execution sends no heartbeat while it calls the steps of a long load, so the jobs' leases decide.
    leases = f"SELECT {LEASE} FROM job_state JOIN flow_tasks ON job_run_id = lease_run_id WHERE run_id = :run"
    return not any(map(lease_is_live, connection.rows(leases, run=run.run_id)))


def add_steps(connection: Connection, execution: str, steps: int) -> int:
    """Adds to an execution's count of workflow steps, and returns the total. Call this within `Database.exclusive`."""
    before = connection.value("SELECT steps FROM workflow_executions WHERE execution = :id", id=execution)
    total: int = (before or 0) + steps
    if before is None:
        connection.insert(workflow_executions, {"execution": execution, "steps": total, "seen_at": now()})
    else:
        connection.update(workflow_executions, {"steps": total, "seen_at": now()}, "execution = :id", id=execution)
    return total


def _tasks(connection: Connection, where: str, /, **parameters: Any) -> list[Task]:
    rows = connection.rows(f"{flow_tasks.select} WHERE {where}", **parameters)
    for row in rows:
        row["spec"] = Spec(**row["spec"])
    return [Task(**row) for row in rows]

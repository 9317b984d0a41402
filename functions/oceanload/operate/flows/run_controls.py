"""Cancels a run that is under way, or sets the status of its external step."""

from contextlib import suppress

from oceanload.control import flows as store
from oceanload.control.connection import Connection
from oceanload.model import cells
from oceanload.model.catalog import Catalog
from oceanload.model.membership import Item, resolve
from oceanload.model.runs import Status
from oceanload.model.tasks import RUNNING, Task
from oceanload.operate.flows.results import Result
from oceanload.operate.flows.tree import Tree
from oceanload.runtime.errors import NotFound, OceanloadError, ParameterError, Refused
from oceanload.services import Services
from oceanload.steps import calls

CANCELLED = "it was cancelled"
_final_status = cells.keyword(Status.COMPLETED, Status.WARNING, Status.FAILED)


def cancel(services: Services, what: str, reason: str = CANCELLED, task_id: int | None = None) -> list[str]:
    """Cancels a run by its id, or a job, group or flow by its name. Returns the ids of the runs that it stopped.

    With `task_id`, only that run of the flow is cancelled, so an old form cannot cancel a later one.
    """
    reason = f"{reason.rstrip('.')}."
    flow_run_ids, job_run_ids = _stop(services, services.catalog(), what, reason, task_id)
    open_runs = [run for run in map(services.runs.get, dict.fromkeys(job_run_ids)) if not run.finished]
    for run in open_runs:
        calls.fail(services, run, OceanloadError(reason), "cancel")
    if not flow_run_ids and not open_runs:
        raise Refused(f"{what} is not running." if task_id is None else f"that run of {what} has ended already.")
    return [*flow_run_ids, *(run.run_id for run in open_runs)]


def _stop(
    services: Services, catalog: Catalog, what: str, reason: str, task_id: int | None
) -> tuple[list[str], list[str]]:
    """Returns the ids of the flow runs that it stopped, and of the job runs that the caller has to stop."""
    with suppress(NotFound):
        return [], [services.runs.get(what).run_id]
    with services.control.exclusive() as connection:
        for run in store.find_runs(connection, run_id=what):
            if run.finished_at:
                return [], []
            tasks = store.find_tasks(connection, run_id=what, finished_at=None)
            store.halt(connection, what, f"{run.name}: {reason}")
            return [what], [task.job_run_id for task in tasks if task.job_run_id]
        item = resolve(catalog, what) if task_id is None else Item("flow", what)
        if item.action != "job":
            which = {"action": item.action} if task_id is None else {"task_id": task_id}
            tasks = [
                task
                for task in store.find_tasks(connection, finished_at=None, **which)
                if task.target.lower() == item.name.strip().lower()
            ]
            stopped = [each for task in tasks for each in _cancel_task(connection, catalog, task, reason)]
            return list({task.run_id: None for task in stopped}), [t.job_run_id for t in stopped if t.job_run_id]
    return [], list(filter(None, [services.runs.state(item.name).get("lease_run_id")]))


def _below(connection: Connection, task: Task) -> list[Task]:
    unfinished = store.find_tasks(connection, parent_id=task.task_id, finished_at=None)
    return [each for child in unfinished for each in (child, *_below(connection, child))]


def _cancel_task(connection: Connection, catalog: Catalog, task: Task, reason: str) -> list[Task]:
    """Fails one flow or group. The other tasks of its flow run go on."""
    below, error = _below(connection, task), f"{task.target}: {reason}"
    store.stop_tasks(connection, error, task_id=[each.task_id for each in below])
    Tree(connection, catalog, task.run_id).end(task, Result(Status.FAILED, error=error))
    _end_or_wake(connection, task.run_id, error)
    return [task, *below]


def _end_or_wake(connection: Connection, run_id: str, error: str) -> None:
    if store.newest_task(connection, run_id=run_id, finished_at=None):
        store.wake(connection, run_id)
    elif store.get_run(connection, run_id).status not in RUNNING:
        store.halt(connection, run_id, error)


def set_status(
    services: Services, what: str, status: str, task_id: int | None = None, step_no: int | None = None
) -> str:
    """Ends the `externally_defined` step of a flow, given by name or by its run's id. Returns that id.

    `task_id` or `step_no` says which step the caller saw, so that a repeated request cannot sign off the next one.
    """
    try:
        status = _final_status(status.strip())
    except ValueError as problem:
        raise ParameterError(f"{problem}.", "Correct the status.") from None
    catalog = services.catalog()
    with services.control.exclusive() as connection:
        waiting = store.find_tasks(connection, status=Status.EXTERNAL)
        found = [task for task in waiting if what.strip().lower() in (task.run_id, *map(str.lower, task.spec.within))]
        found = [task for task in found if task_id in (None, task.task_id) and step_no in (None, task.step_no)]
        if not found and (task_id, step_no) != (None, None):
            raise Refused(f"that step of {what} is not waiting for a status, so nothing was changed.")
        if not found:
            raise Refused(f"{what} has no step that waits for a status.", "`oceanload flows status` lists the flows.")
        if len(found) > 1:
            flows = ", ".join(task.spec.within[-1] for task in found)
            raise ParameterError(f"several steps of {what} wait for a status.", f"Name one of the flows {flows}.")
        task, error = found[0], "its status was set from outside." if status == Status.FAILED else None
        Tree(connection, catalog, task.run_id).end(task, Result(status, task.output or "", error))
        store.wake(connection, task.run_id)
    return task.run_id

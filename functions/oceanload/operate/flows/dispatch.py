"""Hands out a flow run's tasks, and ends the run when none is left.

A driver is the process, or the workflow execution, that works through a flow run.
"""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta

from oceanload.control import flows as store
from oceanload.control.connection import Connection
from oceanload.control.database import now
from oceanload.model.catalog import Catalog
from oceanload.model.membership import followed_groups
from oceanload.model.publishing import is_published_together
from oceanload.model.runs import VERIFYING, Status
from oceanload.model.tasks import RUNNING, WAITING, FlowRun, Task
from oceanload.operate.flows.results import Result
from oceanload.operate.flows.tree import Tree, combined_result, editing_tree
from oceanload.services import Services

TURN_SECONDS = 0.25


def open_containers(services: Services, catalog: Catalog, run_id: str) -> bool:
    """Begins the groups and flows that are due. Returns whether there was a group among them."""
    moment, found = now(), False
    with editing_tree(services, catalog, run_id) as tree:
        while (task := store.next_due(tree.connection, run_id, moment, True)) and not _is_work(catalog, task):
            _open(tree, task)
            found |= task.action == "group"
    return found


def take(
    services: Services,
    catalog: Catalog,
    run_id: str,
    moment: datetime,
    lane: int | None = None,
    only: Callable[[Connection, Catalog, Task], bool] | None = None,
) -> Task | None:
    """Marks the next task that was due at `moment` as running, and returns it. `only` may refuse that task."""
    with editing_tree(services, catalog, run_id) as tree:
        while task := store.next_due(tree.connection, run_id, moment):
            if not _is_work(catalog, task):
                _open(tree, task)
            elif only and not only(tree.connection, catalog, task):
                break
            else:
                taken = replace(task, status=Status.RUNNING, lane=lane, started_at=task.started_at or now())
                store.set_task(tree.connection, task, status=taken.status, lane=lane, started_at=taken.started_at)
                return taken
    return None


def catalog_for(services: Services, catalog: Catalog, task: Task) -> Catalog:
    """The catalog, read again if the task's job is not in it: a group with `tables` adds jobs as it starts."""
    return services.catalog() if task.action == "job" and not catalog.find("job_parameters", task.target) else catalog


def is_together(catalog: Catalog, task: Task) -> bool:
    """Whether the task is a group whose jobs run as one piece of work. A verification publishes nothing."""
    if task.action != "group" or task.spec.kind in VERIFYING:
        return False
    return task.spec.together or task.spec.kind == "undo" or is_published_together(catalog, task.target)


def _is_work(catalog: Catalog, task: Task) -> bool:
    """Whether a driver has to perform the task. Other tasks are containers, which only add the tasks below them.

    A group is work if it looks for new tables first, or is published together.
    """
    if is_together(catalog, task):
        return True
    if task.action == "group":
        return task.spec.kind == "load" and task.target.lower() in map(str.lower, followed_groups(catalog))
    return task.action != "flow"


def _open(tree: Tree, task: Task) -> None:
    if not tree.open(task):
        store.set_task(tree.connection, task, not_before=now() + timedelta(seconds=TURN_SECONDS))


def put_back(services: Services, task: Task, seconds: float = TURN_SECONDS, with_its_class: bool = False) -> None:
    """Makes a task that cannot start yet wait for `seconds`, so that other tasks can run."""
    later = now() + timedelta(seconds=seconds)
    with services.control.exclusive() as connection:
        store.set_task(connection, task, status=WAITING, lane=None, not_before=later)
        if with_its_class and task.job_class:
            same_class = {"run_id": task.run_id, "status": WAITING, "job_class": task.job_class}
            store.set_tasks(connection, {"not_before": later}, **same_class)


def finish(services: Services, catalog: Catalog, task: Task, result: Result) -> None:
    with editing_tree(services, catalog, task.run_id) as tree:
        tree.settle(task, result)


def end_if_done(services: Services, run_id: str) -> FlowRun:
    """Ends the run once all its tasks have ended. If only external steps are left, it becomes `externally_defined`."""
    with services.control.exclusive() as connection:
        run = store.get_run(connection, run_id)
        left = store.find_tasks(connection, run_id=run_id, finished_at=None)
        parents = {task.parent_id for task in left}
        if run.status not in RUNNING or any(t.status != Status.EXTERNAL and t.task_id not in parents for t in left):
            return run
        if left:
            store.set_run(connection, run_id, status=Status.EXTERNAL)
        else:
            result = combined_result(store.find_tasks(connection, run_id=run_id, parent_id=None))
            store.set_run(connection, run_id, status=result.status, error=result.error, finished_at=now())
        return store.get_run(connection, run_id)

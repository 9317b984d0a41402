"""Turns a request into a flow run with its first tasks."""

import secrets
from dataclasses import replace
from itertools import takewhile

from oceanload.control import flows as store
from oceanload.control.connection import Connection
from oceanload.control.database import now
from oceanload.model.catalog import Catalog
from oceanload.model.flow import task_name
from oceanload.model.membership import Item, Membership, groups_of, resolve, scheduled_flows
from oceanload.model.publishing import is_published_together
from oceanload.model.runs import Run, Status
from oceanload.model.tasks import WAITING, FlowRun, Spec, Task
from oceanload.operate.flows.overrides import checked_params, require_valid
from oceanload.operate.flows.results import SUCCEEDED
from oceanload.operate.flows.resume import left_to_resume, linked_to, point_of_failure
from oceanload.operate.flows.start import Start
from oceanload.operate.flows.tree import Tree
from oceanload.runtime.errors import AlreadyRunning, ParameterError
from oceanload.services import Services

Wanted = list[tuple[Item, Spec]]
_MAX_RESUMES = 100
_DELIVERED_AGAIN = ("schedule/", "execution/")
"""Prefixes of oceanload's own request ids. A repeat of one is a duplicate delivery, so it never retries a failure."""


def begin(services: Services, catalog: Catalog, start: Start, driver: dict[str, object] | None) -> tuple[str, bool]:
    """Returns the flow run's id, and whether the run is new. With no driver, the run is queued."""
    start = _checked(catalog, start)
    wanted = _on_schedule(catalog, start) if start.schedule else _named(catalog, start)
    with services.control.exclusive() as connection:
        store.close_dead(connection)
        if start.request_id and (same := store.find_runs(connection, request_id=start.request_id)):
            if same[0].status != Status.FAILED or start.request_id.startswith(_DELIVERED_AGAIN):
                return same[0].run_id, False
            store.set_run(connection, same[0].run_id, request_id=None)
        if start.resume:
            start, wanted = _resumed(connection, start, wanted)
        tree = _new_tree(connection, catalog, start, driver)
        tree.add(None, wanted)
    return tree.run_id, True


def queue(services: Services, start: Start) -> str:
    return begin(services, services.catalog(), start, None)[0]


def start_for_event(services: Services, name: str, after: str | None, request_id: str) -> str | None:
    """Starts something because of an event of the job run or flow run `after`, within that run if it is still going.

    Returns the flow run's id, or None if the events form a loop: they have started this name before.
    """
    catalog = services.catalog()
    name = resolve(catalog, name).name
    with services.control.exclusive() as connection:
        for task in store.find_tasks(connection, request_id=request_id):
            return task.run_id
        cause = store.newest_task(connection, job_run_id=after) if after else None
        cause = cause or store.newest_task(connection, run_id=after, action="flow")
        if cause and name in cause.spec.after:
            return None
        if cause and store.get_run(connection, cause.run_id).finished_at is None:
            tree = Tree(connection, catalog, cause.run_id)
            store.wake(connection, cause.run_id)
        else:
            tree = _new_tree(connection, catalog, Start((name,)), None)
        tree.add_follow_up(name, [*(cause.spec.after if cause else ()), name], request_id)
    return tree.run_id


def queue_follow_up(services: Services, run: Run) -> None:
    """Queues the follow-up, and any verification that is due, of a load whose HTTP functions were called directly."""
    start, catalog = Start((run.job_name,), request_id=f"after/{run.run_id}"), services.catalog()
    with services.control.exclusive() as connection:
        if not store.find_runs(connection, request_id=start.request_id):
            _new_tree(connection, catalog, start, None).add(
                None, [(Item("job", run.job_name), Spec(continues=run.run_id))]
            )


def _new_tree(connection: Connection, catalog: Catalog, start: Start, driver: dict[str, object] | None) -> Tree:
    started = now()
    run_id = f"{started:%Y%m%d-%H%M%S}-{started:%f}{secrets.token_hex(3)}"
    name = start.schedule or ", ".join(start.names[:3]) + ", ..." * (len(start.names) > 3)
    row = {"run_id": run_id, "name": name, "schedule": start.schedule, "request_id": start.request_id}
    state = {"start": start.argument(), "status": WAITING, "started_at": started}
    store.add_run(connection, **row | state | (driver or {}))
    return Tree(connection, catalog, run_id)


def _checked(catalog: Catalog, start: Start) -> Start:
    start.require_consistent()
    for section in start.sections:
        require_valid(catalog, section.values)
    try:
        from_task, task = (task_name(name) if name is not None else None for name in (start.from_task, start.task))
    except ValueError as error:
        raise ParameterError(f"{error}.", "Correct the task.") from None
    schedule = start.schedule and catalog.row("schedules", start.schedule, "the schedule's name").get("name")
    return replace(
        start, params=checked_params(catalog, start.params), from_task=from_task, task=task, schedule=schedule
    )


def _on_schedule(catalog: Catalog, start: Start) -> Wanted:
    flows = scheduled_flows(catalog, start.schedule or "") if start.kind == "load" else []
    spec = Spec(start.kind, overlap="skip", schedule=start.schedule)
    return [(item, spec) for item in flows + Membership(catalog, start.schedule).members(None)]


def _named(catalog: Catalog, start: Start) -> Wanted:
    """The items that the start names. An item that is named twice, or is also in a named group, runs once."""
    items = dict.fromkeys(resolve(catalog, name) for name in start.names)
    for action, name in items:
        if (
            start.kind == "undo"
            and action != "job"
            and not (action == "group" and is_published_together(catalog, name))
        ):
            raise ParameterError(
                f"{name} is a {action}, and an undo is of one job, or of a group that is published together.",
                "Undo its jobs one by one.",
            )
        if action == "flow" and start.kind != "load":
            raise ParameterError(f"{name} is a flow, and a {start.kind} is of jobs or groups.")
        if action != "flow" and start.from_step is not None:
            raise ParameterError(f"{name} is a {action}, and only a flow has steps.")
        if action != "job" and (start.from_task or start.task):
            raise ParameterError(f"{name} is a {action}, and only a job has tasks.")
    overlap = "wait" if start.from_step is not None or start.from_task or start.task else "fail"
    spec = Spec(start.kind, overlap=overlap, from_step=start.from_step, from_task=start.from_task, only_task=start.task)
    return [(item, spec) for item in items if not any(Item("group", g) in items for g in groups_of(catalog, item))]


def _resumed(connection: Connection, start: Start, wanted: Wanted) -> tuple[Start, Wanted]:
    """Narrows a start to what the last run left undone. That run's overrides apply again, unless new ones are given."""
    if start.schedule:
        history = store.find_runs(connection, schedule=start.schedule, limit=_MAX_RESUMES)
        attempts = history[: 1 + len(list(takewhile(lambda run: run.start.get("resume"), history)))]
        runs = attempts[:1]
        earlier = [
            task
            for run in reversed(attempts)
            for task in store.find_tasks(connection, run_id=run.run_id, parent_id=None)
        ]
        wanted = left_to_resume(wanted, earlier) if runs else []
    else:
        earlier = [task for item, _ in wanted if (task := _last_task(connection, item))]
        runs = [store.get_run(connection, run_id) for run_id in dict.fromkeys(task.run_id for task in earlier)]
        begun = {Item(task.action, task.target) for task in earlier}
        wanted = left_to_resume([(item, spec) for item, spec in wanted if item in begun], earlier)
        earlier = [task for task in earlier if task.status not in SUCCEEDED]
    for task in earlier:
        _require_resumable(connection, task)
    wanted += [
        (Item(t.action, t.target), linked_to(t.spec, t))
        for run in runs
        for t in _interrupted_follow_ups(connection, run)
    ]
    if not wanted:
        raise ParameterError(
            "there is nothing to resume: the last run succeeded, or there is none.", "Start a new run."
        )
    if not start.params and not start.sections:
        before = Start.of_argument(runs[0].start)
        start = replace(start, params=before.params, sections=before.sections)
    return start, wanted


def _last_task(connection: Connection, item: Item) -> Task | None:
    """The item's last task that began, or whose flow run was stopped before the task could begin."""
    begun = store.attempts(connection, 1, action=item.action, target=item.name, started_at=store.FILLED)
    stopped = store.attempts(connection, 1, action=item.action, target=item.name, stopped=True)
    return max(begun + stopped, key=lambda task: task.task_id, default=None)


def _require_resumable(connection: Connection, task: Task) -> None:
    if task.finished_at is None:
        raise AlreadyRunning(f"{task.target}: flow run {task.run_id} is still going.", "Wait for it, or cancel it.")
    path = store.find_tasks(connection, parent_id=task.task_id) if task.action == "flow" else []
    if task.status == Status.FAILED and path and not point_of_failure(path):
        raise ParameterError(f"{task.target}: no step of its last run failed.", "Start it from a step instead.")


def _interrupted_follow_ups(connection: Connection, run: FlowRun) -> list[Task]:
    return [
        task
        for task in store.find_tasks(connection, run_id=run.run_id, parent_id=None)
        if task.spec.after and task.stopped
    ]

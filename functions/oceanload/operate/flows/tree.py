"""Changes a flow run's tasks, in one transaction, as pieces of work begin and end."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import Any

from oceanload.control import flows as store
from oceanload.control.connection import Connection
from oceanload.control.database import now
from oceanload.model.catalog import Catalog
from oceanload.model.flow import OWN_KINDS, Step, flow_name, flow_rows, parse_flow, parse_step
from oceanload.model.membership import Item, Membership, groups_of, items_named
from oceanload.model.runs import Run, Status
from oceanload.model.tasks import RUNNING, WAITING, Spec, Task
from oceanload.operate.flows.results import SUCCEEDED, EndedStep, Result, apply_tracking, next_move, worst_status
from oceanload.operate.flows.resume import left_to_resume, point_of_failure
from oceanload.runtime import log
from oceanload.runtime.errors import AlreadyRunning, ParameterError, explain
from oceanload.services import Services

MAX_NESTING = 20
KEPT_OUTPUT = 4000
_POLICIES = ("on_add_field", "on_modify_field", "on_drop_field", "on_rename_field")


@contextmanager
def editing_tree(services: Services, catalog: Catalog, run_id: str) -> Iterator["Tree"]:
    with services.control.exclusive() as connection:
        yield Tree(connection, catalog, run_id)


@dataclass
class Tree:
    connection: Connection
    catalog: Catalog
    run_id: str

    def add(self, parent: Task | None, items: Sequence[tuple[Item, Spec]], **columns: Any) -> None:
        batch = 0 if parent is None else parent.task_id if parent.step_no is not None else parent.batch_id
        shared = {"run_id": self.run_id, "parent_id": parent and parent.task_id, "batch_id": batch, "status": WAITING}
        rows = [
            {"action": item.action, "target": item.name, "spec": spec.stored(), **self._queue_columns(item, spec)}
            for item, spec in items
        ]
        store.add_tasks(self.connection, [row | shared | columns for row in rows])

    def _queue_columns(self, item: Item, spec: Spec) -> dict[str, Any]:
        known = item.action == "job" and self.catalog.find("job_parameters", item.name)
        columns = ("job_class", "wait_for_file", *_POLICIES)
        values = self.catalog.valid_values(self.catalog.job_name(item.name), *columns) if known else {}
        stops = "stop_job" in map(values.get, _POLICIES) and "wait_for_file" not in values and spec.step is None
        return {"job_class": str(values.get("job_class", "")).lower()[:128] or None, "may_stop_batch": stops}

    def open(self, task: Task) -> bool:
        """Begins a group or a flow. Returns False while another run of the flow keeps it waiting."""
        try:
            if task.action == "group":
                self._open_group(task)
                return True
            return self._open_flow(task)
        except (ParameterError, AlreadyRunning) as error:
            self.settle(task, Result.of_error(error, task.target))
            return True

    def _open_group(self, task: Task) -> None:
        name = self.catalog.row("job_groups", task.target, "target").get("name") or ""
        self.catalog.ancestors({"parent_group": name})
        own = task.spec
        spec = Spec(own.kind, within=[*own.within, name], after=own.after, overlap=own.overlap, schedule=own.schedule)
        members = [(item, spec) for item in self._membership(own.schedule).members(name)]
        begun = {"status": Status.RUNNING, "started_at": now(), "lane": None, "target": name, "spec": own.stored()}
        # A repeated call may find the group open already, and a cancelled one finds it ended.
        if not self._tasks(parent_id=task.task_id) and store.set_task(self.connection, task, **begun):
            self.add(task, left_to_resume(members, self._earlier_members(task)))
            self._advance(task.task_id)

    def open_together(self, task: Task, runs: Sequence[Run]) -> None:
        """Begins a group that is published together. The tasks below it run at once, and are never dispatched."""
        name = self.catalog.row("job_groups", task.target, "target").get("name") or ""
        task = replace(task, target=name, spec=replace(task.spec, together=True))
        if not self._tasks(parent_id=task.task_id) and store.set_task(
            self.connection, task, target=name, spec=task.spec.stored()
        ):
            self._add_running(task, runs)
            self._advance(task.task_id)

    def _add_running(self, group: Task, runs: Sequence[Run]) -> None:
        own, running = group.spec, {"status": Status.RUNNING, "started_at": now()}
        spec = Spec(own.kind, within=[*own.within, group.target], after=own.after)
        inner: dict[str, list[Run]] = {}
        for run in runs:
            if between := list(takewhile(group.target.__ne__, groups_of(self.catalog, Item("job", run.job_name)))):
                inner.setdefault(between[-1], []).append(run)
            else:
                self.add(group, [(Item("job", run.job_name), spec)], job_run_id=run.run_id, **running)
        self.add(group, [(Item("group", name), spec) for name in inner], **running)
        for task in self._tasks(parent_id=group.task_id, action="group"):
            self._add_running(task, inner[task.target])

    def _open_flow(self, task: Task) -> bool:
        name, rows = flow_name(self.catalog, task.target), flow_rows(self.catalog, task.target)
        flow, first = parse_flow(name, rows), task.spec.from_step
        if name in task.spec.within or len(task.spec.within) > MAX_NESTING:
            raise ParameterError(f"the flow runs itself, or lies over {MAX_NESTING} deep.", "Fix its flow steps.")
        if failed := point_of_failure(self._earlier_children(task)):
            first = failed.step_no
        if first is not None and first not in flow.steps:
            raise ParameterError(f"it has no step {first}.", f"Start it from one of {', '.join(map(str, flow.steps))}.")
        store.close_dead(self.connection)
        running = store.find_tasks(self.connection, action="flow", status=RUNNING)
        if rival := next((other for other in running if other.target.lower() == name.lower()), None):
            message = f"flow run {rival.run_id} is still going"
            if task.spec.overlap == "fail":
                raise AlreadyRunning(f"{message}.", "Wait for it, or cancel it.")
            if task.spec.overlap == "skip":
                self.settle(task, Result(Status.SKIPPED, f"skipped: {message}."))
            return task.spec.overlap == "skip"
        spec = replace(task.spec, steps=rows, from_step=first).stored()
        # If this driver's claim had expired, `close_dead` has just ended its run and this task.
        if store.set_task(self.connection, task, status=Status.RUNNING, started_at=now(), target=name, spec=spec):
            self._advance(task.task_id)
        return True

    def settle(self, task: Task, result: Result) -> None:
        """Ends a task whose work is over, or makes it wait for an external status, as its step's tracking says."""
        result = apply_tracking(task.step, result) if task.step else result
        if result.status == Status.EXTERNAL:
            store.set_task(self.connection, task, status=result.status, lane=None, output=_storable_tail(result.output))
        else:
            self.end(task, result)

    def end(self, task: Task, result: Result) -> None:
        """Gives the task its last status, and starts its follow-up or its flow's next step."""
        error = result.error and _storable_tail(explain(ParameterError(result.error)))
        code = result.exit_code if result.status == Status.FAILED else 0
        ending = {"status": result.status, "finished_at": now(), "error": error, "exit_code": code}
        refused = code == AlreadyRunning.exit_code
        if not store.set_task(self.connection, task, output=_storable_tail(result.output), announced=refused, **ending):
            return
        if task.action == "flow" and error and not refused:
            log.event("run_failed", error, "ERROR", job=task.target, run_id=self.run_id)
        if task.job_class:
            same_class = {"run_id": self.run_id, "status": WAITING, "job_class": task.job_class}
            store.set_tasks(self.connection, {"not_before": None}, **same_class)
        if result.status == Status.WARNING:
            store.set_run(self.connection, self.run_id, Status.RUNNING, status=Status.RUNNING_WITH_WARNING)
            warned = {"status": Status.RUNNING_WITH_WARNING}
            store.set_tasks(self.connection, warned, task_id=task.parent_id, status=Status.RUNNING)
        if result.status in SUCCEEDED and not task.spec.incomplete and (name := self._follow_up(task)):
            self.add_follow_up(name, [*task.spec.after, *task.spec.within, task.target])
        if task.parent_id is not None:
            self._advance(task.parent_id)

    def _follow_up(self, task: Task) -> str | None:
        if task.spec.kind != "load" or task.action not in ("job", "task", "group"):
            return None
        table = "job_groups" if task.action == "group" else "job_parameters"
        name = (self.catalog.find(table, task.target) or {}).get("follow_up")
        schedule = None if task.spec.together else task.spec.schedule
        partly = name and task.action == "group" and not self._membership(schedule).is_whole(task.target)
        return None if partly else name

    def add_follow_up(self, name: str, after: list[str], request_id: str | None = None) -> None:
        """Adds a follow-up of what `after` lists, unless that would make a loop or the same task is already waiting."""
        item = next(iter(items_named(self.catalog, name)), Item("job", name))
        same = self._tasks(action=item.action, target=item.name, status=WAITING)
        coming = [task for task in same if task.spec.kind == "load"]
        if request_id or not (coming or item.name.lower() in map(str.lower, after)):
            self.add(None, [(item, Spec(after=after, overlap="wait"))], request_id=request_id)

    def verify_then_settle(self, task: Task, result: Result, kind: str) -> None:
        """Adds a verification below a load's task, which stays open until the verification has ended."""
        status = Status.RUNNING_WITH_WARNING if result.status == Status.WARNING else Status.RUNNING
        if store.set_task(self.connection, task, status=status, lane=None, output=_storable_tail(result.output)):
            spec = Spec(kind, after=[*task.spec.after, task.target], overlap="wait")
            self.add(task, [(Item(kind, task.target), spec)], batch_id=task.task_id)

    def mark_incomplete(self, task: Task) -> Task:
        """Marks a task that did not do all its work: its follow-up does not start, and a resumed run repeats it."""
        spec = replace(task.spec, incomplete=True)
        store.set_task(self.connection, task, spec=spec.stored())
        return replace(task, spec=spec)

    def stop_batch(self, task: Task) -> None:
        """Skips the jobs of the task's batch that have not begun, after schema drift under `stop_job`."""
        for other in self._tasks(batch_id=task.batch_id, status=WAITING, step_no=None) if task.step_no is None else ():
            self.end(other, Result(Status.SKIPPED, f"skipped: schema drift in {task.target} stopped the run."))

    def _advance(self, task_id: int) -> None:
        """Moves a flow, a group or a verified load on, once all its children have ended."""
        if store.newest_task(self.connection, parent_id=task_id, finished_at=None):
            return
        task, ended = store.get_task(self.connection, task_id), self._tasks(parent_id=task_id)
        if task.action == "flow":
            path = [EndedStep(each.step_no or 0, each.status, each.error) for each in ended]
            move = next_move(parse_flow(task.target, task.spec.steps), path, task.spec.from_step)
            if isinstance(move, Step):
                self._add_step(task, move, is_first=not ended)
            else:
                self.settle(task, replace(move, output=combined_result(ended).output))
        elif task.action == "group":
            short = any(each.status == Status.SKIPPED or each.spec.incomplete for each in ended)
            result = combined_result(ended)
            if task.spec.warnings:
                result = replace(result, status=worst_status({result.status, Status.WARNING}))
            self.settle(self.mark_incomplete(task) if short else task, result)
        else:
            clean = task.status == RUNNING[0] and ended[-1].status == Status.COMPLETED
            self.settle(task, Result(Status.COMPLETED if clean else Status.WARNING, task.output or ""))

    def _add_step(self, flow: Task, step: Step, is_first: bool) -> None:
        spec = Spec(
            kind=step.action if step.action in OWN_KINDS else "load",
            step=next(row for row in flow.spec.steps if parse_step(row).step_no == step.step_no),
            within=[*flow.spec.within, flow.target],
            after=flow.spec.after,
            overlap="wait",
            from_task=step.argument or None if step.action == "job" else None,
            only_task=step.argument if step.action == "task" else None,
        )
        failed = point_of_failure(self._earlier_children(flow)) if is_first else None
        items = [(Item(step.action, step.target), spec)]
        self.add(flow, left_to_resume(items, [failed] if failed else []), step_no=step.step_no, name=step.name)

    def _tasks(self, **match: Any) -> list[Task]:
        return store.find_tasks(self.connection, run_id=self.run_id, **match)

    def _earlier_children(self, task: Task) -> list[Task]:
        return store.find_tasks(self.connection, parent_id=task.spec.resumes) if task.spec.resumes else []

    def _earlier_members(self, group: Task) -> list[Task]:
        """The group's member tasks in all the runs that this one resumes, oldest first."""
        members: list[Task] = []
        while group.spec.resumes and (found := store.find_tasks(self.connection, task_id=group.spec.resumes)):
            members, group = self._earlier_children(group) + members, found[0]
        return members

    def _membership(self, schedule: str | None) -> Membership:
        return self._memberships.setdefault(schedule, Membership(self.catalog, schedule))

    @cached_property
    def _memberships(self) -> dict[str | None, Membership]:
        return {}


def combined_result(tasks: Sequence[Task]) -> Result:
    """The result of tasks that ran side by side."""
    failed = [task for task in tasks if task.status == Status.FAILED]
    errors = [(task.error or "")[:300] for task in failed[:5]] + ([f"And {len(failed) - 5} more."] * (len(failed) > 5))
    error = f"{len(failed)} of {len(tasks)} failed. {' '.join(errors)}" if len(tasks) > 1 else "".join(errors)
    # The exit code for bad parameters promises that nothing was loaded, so it needs every task to have that code.
    codes = {
        task.exit_code for task in (failed if failed and failed[0].exit_code != ParameterError.exit_code else tasks)
    }
    output = "\n".join(filter(None, (text for task in tasks for text in (task.output, task.error))))
    status = worst_status(task.status for task in tasks)
    return Result(status, output, error if failed else None, codes.pop() if len(codes) == 1 else 1)


def _storable_tail(text: str) -> str:
    """The last characters of the text, without the NULs and lone surrogates that some databases refuse."""
    return text[-KEPT_OUTPUT:].replace("\0", "\\0").encode(errors="backslashreplace").decode()

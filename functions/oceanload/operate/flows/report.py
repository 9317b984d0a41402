"""Reports what a flow run has done so far."""

from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Any

from oceanload.control import flows as store
from oceanload.model.flow import JOB_ACTIONS
from oceanload.model.runs import Run, Status
from oceanload.model.tasks import FlowRun, Task
from oceanload.operate.flows.tree import combined_result
from oceanload.runtime.frozen import frozen
from oceanload.services import Services


@frozen
class Report:
    run: FlowRun
    tasks: list[Task]
    """The tasks in tree order: each task is followed by the tasks below it."""
    runs: dict[str, Run]

    @property
    def steps(self) -> list[Task]:
        """The steps that the top-level flows have taken, without the steps of flows nested inside them."""
        return [task for task in self.tasks if task.step_no is not None and task.depth == 1]

    @property
    def jobs(self) -> list[Task]:
        """One task for each job run, and the tasks of jobs that were refused or stopped before they had a run."""
        found = (task for task in self.tasks if task.action in JOB_ACTIONS)
        return list({task.job_run_id or task.task_id: task for task in found}.values())

    @property
    def exit_code(self) -> int:
        return combined_result([task for task in self.tasks if not task.depth]).exit_code * (
            self.run.status == Status.FAILED
        )

    @property
    def warnings(self) -> list[str]:
        """The warnings of groups. A job's warnings are in its run."""
        return [f"{task.target}: {warning}" for task in self.tasks for warning in task.spec.warnings]

    def summary(self, task: Task) -> dict[str, Any]:
        if run := self.runs.get(task.job_run_id or ""):
            return run.summary()
        ending = {"status": task.status, "warnings": [task.output] if task.output else [], "error": task.error}
        nothing = Run(**dict.fromkeys((field.name for field in fields(Run)), 0))  # type: ignore[arg-type]
        return nothing.summary() | ending | {"job": task.target, "run_id": None, "in_step": None}

    def as_json(self) -> dict[str, Any]:
        steps = [{"step_no": task.step_no, "status": task.status} for task in self.steps]
        jobs = [self.summary(task) for task in self.jobs]
        return {"status": self.run.status, "jobs": jobs, "steps": steps, "warnings": self.warnings}


def report(services: Services, run_id: str) -> Report:
    with services.control.reading() as connection:
        run, tasks = store.get_run(connection, run_id), store.find_tasks(connection, run_id=run_id)
        runs = store.job_runs(connection, run_id)
    below: dict[int | None, list[Task]] = {}
    for task in tasks:
        below.setdefault(task.parent_id, []).append(task)

    def walk(parent: int | None, depth: int) -> Iterator[Task]:
        for task in below.get(parent, ()):
            yield replace(task, depth=depth)
            yield from walk(task.task_id, depth + 1)

    return Report(run, list(walk(None, 0)), runs)


def flow_history(services: Services, flow: str | None = None, limit: int = 50) -> list[Task]:
    """The runs of flows, newest first. A flow with a step that waits for a status has that step's status."""
    named = {"target": flow} if flow else {}
    with services.control.reading() as connection:
        found = store.attempts(connection, limit, action="flow", **named)
        waiting = store.find_tasks(connection, status=Status.EXTERNAL)
    held = {(step.run_id, name) for step in waiting for name in step.spec.within}
    return [
        replace(task, status=Status.EXTERNAL) if (task.run_id, task.target) in held and not task.finished_at else task
        for task in found
    ]

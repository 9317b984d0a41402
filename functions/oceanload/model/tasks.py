"""Flow runs and their tasks, as the control database holds them.

A flow run is one start. Its tasks form a tree: a flow's children are the steps that it has run, a group's are its
members, and a job's is the verification that was due after it.
"""

from dataclasses import field
from datetime import datetime
from functools import cached_property
from typing import Any

from oceanload.model.flow import Step, parse_step
from oceanload.model.rows import Row
from oceanload.model.runs import Status
from oceanload.runtime.frozen import frozen

WAITING = "waiting"
"""The status of a task that has not begun, and of a flow run that is queued."""
RUNNING = (Status.RUNNING.value, Status.RUNNING_WITH_WARNING.value)


@frozen
class FlowRun:
    run_id: str
    name: str
    schedule: str | None
    request_id: str | None
    start: dict[str, Any]
    """The request, as `Start.argument` gives it."""
    status: str
    started_at: datetime
    finished_at: datetime | None
    error: str | None
    process: str | None
    execution: str | None
    """A flow run is driven either by one `process` or by one `execution` of the workflow."""
    expires_at: datetime | None


@frozen
class Spec:
    """What a task is to do, besides its action and target."""

    kind: str = "load"
    step: Row | None = None
    """The task's row of `flow_steps`, if the task is a step of a flow."""
    steps: list[Row] = field(default_factory=list)
    """For a flow, its rows of `flow_steps` as they were when the flow began."""
    within: list[str] = field(default_factory=list)
    """The flows and groups that contain the task."""
    after: list[str] = field(default_factory=list)
    """The jobs, groups and flows that led to this task through a follow-up or an event."""
    overlap: str = "fail"
    """What the task does if its job or flow is already running: `fail`, `skip` or `wait`."""
    schedule: str | None = None
    """For a group, the schedule that limits which of its jobs run."""
    from_step: int | None = None
    from_task: str | None = None
    only_task: str | None = None
    resumes: int | None = None
    """The id of the task in an earlier flow run that this task resumes."""
    continues: str | None = None
    """The id of the job run that this task resumes."""
    sql_id: str | None = None
    """The id of a warehouse job that an interrupted step may have finished."""
    incomplete: bool | None = None
    """The load, or one of the group's loads, did not finish: it failed, was stopped or skipped, or ran one step."""
    warnings: list[str] = field(default_factory=list)
    """For a group with `tables`, the warnings from searching its source for new tables."""
    together: bool | None = None
    """The group has begun to publish its tables together, and continues so even if `publish` is edited meanwhile."""

    def stored(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value not in (None, [])}


@frozen
class Task:
    task_id: int
    run_id: str
    parent_id: int | None
    batch_id: int
    """The id of the set of jobs that `stop_job` stops together: those of one start, or of one step of a flow."""
    step_no: int | None
    name: str | None
    action: str
    target: str
    spec: Spec
    request_id: str | None
    job_class: str | None
    may_stop_batch: bool
    status: str
    lane: int | None
    not_before: datetime | None
    job_run_id: str | None
    started_at: datetime | None
    finished_at: datetime | None
    output: str | None
    error: str | None
    exit_code: int
    stopped: bool
    """The task was cancelled, or the process or execution that drove its flow run died."""
    announced: bool
    depth: int = 0

    @cached_property
    def step(self) -> Step | None:
        return parse_step(self.spec.step) if self.spec.step else None

    @property
    def group_run_id(self) -> str:
        """The id that the runs of a group's jobs share, if the group is published together."""
        return f"{self.run_id}_{self.task_id}"

    @property
    def sql_id(self) -> str:
        return self.spec.sql_id or f"{self.run_id}_{self.task_id}"

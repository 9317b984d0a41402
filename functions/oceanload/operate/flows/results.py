"""The result of a task, and the step that a flow takes after it. These functions are pure."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from oceanload.model.flow import Flow, Step
from oceanload.model.runs import Status
from oceanload.runtime.errors import OceanloadError, explain
from oceanload.runtime.frozen import frozen

MAX_STEPS_RUN = 1000
SUCCEEDED = (Status.COMPLETED, Status.WARNING)


@frozen
class Result:
    """How a piece of work ended."""

    status: str
    output: str = ""
    error: str | None = None
    exit_code: int = 1
    """The command's exit code. It is used only if the status is a failure."""
    can_be_overruled: bool = False
    """The failure is an exit code or an HTTP status, which a step's tracking may overrule."""

    @classmethod
    def of_error(cls, error: Exception, name: str | None = None) -> "Result":
        code = error.exit_code if isinstance(error, OceanloadError) else 1
        return cls(Status.FAILED, error=explain(error, name), exit_code=code)


class EndedStep(NamedTuple):
    step_no: int
    status: str
    error: str | None = None


def next_move(flow: Flow, path: Sequence[EndedStep], first: int | None = None) -> Step | Result:
    """The step to run after those of `path`, or how the flow ends."""
    if not path:
        return flow.steps[min(flow.steps) if first is None else first]
    last = path[-1]
    step, failed = flow.steps[last.step_no], last.status == Status.FAILED
    transition = step.on_failure if failed else step.on_success
    number = flow.leads_to(step, transition)
    if number is None:
        if transition == "quit_failure" or (failed and transition == "next"):
            return _failure(flow, f"step {last.step_no} ended the flow as failed.", path)
        return Result(Status.WARNING if any(ran.status == Status.WARNING for ran in path) else Status.COMPLETED)
    following = flow.steps[number]
    if following.max_runs and sum(ran.step_no == number for ran in path) >= following.max_runs:
        return _failure(flow, f"step {number} has reached its max_runs of {following.max_runs}.", path)
    if len(path) >= MAX_STEPS_RUN:
        return _failure(flow, f"it has run {MAX_STEPS_RUN:,} steps. Give its loop a lower max_runs.", path)
    return following


def _failure(flow: Flow, reason: str, path: Sequence[EndedStep]) -> Result:
    cause = next((f" Step {ran.step_no} failed: {ran.error}" for ran in reversed(path) if ran.error), "")
    return Result(Status.FAILED, error=f"{flow.name}: {reason}{cause}")


def apply_tracking(step: Step, result: Result) -> Result:
    """The result as the step's tracking judges it. Work that did not finish has failed under every kind of tracking."""
    if step.tracking == "exit_code" or (result.status == Status.FAILED and not result.can_be_overruled):
        return result
    if step.scan_for is None:
        return replace(result, status=Status.EXTERNAL, error=None)
    found = step.scan_for.found_in(result.output)
    if found == (step.tracking == "normal_string"):
        return replace(result, status=worst_status({result.status, Status.COMPLETED} - {Status.FAILED}), error=None)
    error = "its output has the abnormal string." if found else "its output lacks the normal string."
    return replace(result, status=Status.FAILED, error=error)


def worst_status(statuses: Iterable[str]) -> Status:
    """The status of things that ran side by side."""
    seen = set(statuses)
    worst = (Status.FAILED, Status.WARNING, Status.COMPLETED, Status.SKIPPED)
    return next((status for status in worst if status in seen), Status.COMPLETED)

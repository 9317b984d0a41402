"""A request to run something."""

from dataclasses import asdict, field, replace
from datetime import datetime
from typing import Any

from oceanload.model.tasks import Task
from oceanload.operate.flows.overrides import Section, values_for
from oceanload.runtime.errors import ParameterError
from oceanload.runtime.frozen import frozen

KINDS = ("load", "resync", "backfill", "verify", "repair", "undo")


@frozen
class Start:
    names: tuple[str, ...] = ()
    """The names of the jobs, groups and flows to run."""
    schedule: str | None = None
    kind: str = "load"
    params: dict[str, Any] = field(default_factory=dict)
    from_step: int | None = None
    from_task: str | None = None
    task: str | None = None
    resume: bool = False
    allow_deletes: bool = False
    """Lifts `max_delete_share` for what is named, and not for its follow-ups."""
    held_digest: str | None = None
    """Names the held rows that a person saw. `allow_deletes` and `keep_held` then apply to no others."""
    keep_held: bool = False
    """The held rows stay in ODS, marked as archived."""
    undo_run: str | None = None
    """For an undo, the run that the person means. The undo is refused if another run changed ODS last."""
    request_id: str | None = None
    """A second start with the same id does nothing, unless the first one's run failed."""
    sections: tuple[Section, ...] = ()
    """The sections of a parameter file."""

    def argument(self) -> dict[str, Any]:
        """The start as JSON: the argument of a workflow execution, and the body of `orchestrate`."""
        default = asdict(Start())
        given = {name: value for name, value in asdict(self).items() if value != default[name]}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in given.items()}

    @classmethod
    def of_argument(cls, fields: dict[str, Any]) -> "Start":
        sections = tuple(Section(**section) for section in fields.get("sections", ()))
        return replace(cls(**fields), names=tuple(fields.get("names", ())), sections=sections)

    def values_for(self, task: Task) -> dict[str, str]:
        """The overrides that reach a task. A follow-up gets the run's variables, but not its other overrides."""
        own = [task.target, *filter(None, [task.name])]
        values = values_for([Section(self.params, narrowness=1000), *self.sections], task.spec.within, own)
        return {name: value for name, value in values.items() if name.startswith("$$") or not task.spec.after}

    def require_consistent(self) -> None:
        partway = [name for name in ("from_step", "from_task", "task") if getattr(self, name) is not None]
        if bool(self.names) == bool(self.schedule):
            raise ParameterError("give the names of jobs, groups or flows, or else a schedule.")
        if self.kind not in KINDS:
            raise ParameterError(f"kind is not one of {', '.join(KINDS)}.", "Correct it.")
        if self.kind == "undo" and (len(self.names) != 1 or self.params or self.sections or self.resume):
            raise ParameterError("an undo is of one job or group, with no overrides.", "Name it and nothing else.")
        if self.undo_run and self.kind != "undo":
            raise ParameterError("undo_run goes with the kind undo.", "Correct the request.")
        if (self.held_digest or self.keep_held) and (len(self.names) != 1 or self.allow_deletes == self.keep_held):
            raise ParameterError(
                "held rows are those of one job, and are either removed or kept.", "Correct the request."
            )
        if len(partway) + self.resume > 1:
            raise ParameterError("choose one of from-step, from-task, task and resume.")
        if partway and (len(self.names) != 1 or self.kind != "load"):
            raise ParameterError(f"{partway[0].replace('_', '-')} goes with one name, and with an ordinary load.")


def trigger_id(schedule: str, due: datetime) -> str:
    """A request id that is the same for every delivery of one firing of a schedule."""
    return f"schedule/{schedule.lower()}/{due:%Y-%m-%dT%H:%M}"

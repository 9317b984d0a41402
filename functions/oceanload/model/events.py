"""Events, and the rows of `event_actions` that say what to do about them."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from oceanload.model import cells
from oceanload.model.catalog import Catalog
from oceanload.model.names import DOCTOR
from oceanload.model.rows import Parsed, Row, read_row, values_or_raise
from oceanload.runtime.errors import MAX_MESSAGE, ParameterError
from oceanload.runtime.frozen import frozen
from oceanload.runtime.secrets import redact

EVENTS = (
    "failure",
    "warning",
    "success",
    "drift",
    "over_estimate",
    "over_max",
    "under_min",
    "stalled",
    "missed_run",
    "not_in_step",
    "unscheduled",
)
OF_VERDICTS = frozenset(("not_in_step", "unscheduled"))
"""The events that a job's verdict raises. The other events come from one run or one firing of a schedule."""
WHILE_RUNNING = frozenset(("over_estimate", "over_max", "stalled"))
WEBHOOKS = ("webhook", "slack", "teams")
TO_PEOPLE = ("slack", "teams", "email")
"""These actions send one message for each cause. The others act once for each job."""
ACTIONS = ("log", *WEBHOOKS, "email", "run", "stop")
MAX_RECIPIENTS = 50
_ADDRESS = re.compile(r"[\w.!#$%&'*+/=?^`{|}~-]{1,64}@[\w.-]{1,253}", re.ASCII)


@frozen
class Event:
    name: str
    occurrence: str
    """Identifies this occurrence among events of the same name. Each is acted on once, however often it is noticed."""
    cause: str
    """A sentence that follows the job's name."""
    job: str | None = None
    run_id: str | None = None
    status: str | None = None
    owner: str | None = None
    schedule: str | None = None
    concerns: tuple[str, ...] = ()
    """The jobs and flows that the event is about."""
    verdict: str | None = None
    """The job's verdict at the time when the alert is sent."""
    may_start: bool = True
    """Whether the event may trigger a `run` action. False where that action would undo a cancellation."""

    @property
    def subject(self) -> str:
        return self.job or f"schedule {self.schedule}"

    @property
    def message(self) -> str:
        return redact(f"{self.subject}: {self.cause}")[:MAX_MESSAGE]

    def fields(self) -> dict[str, Any]:
        """The fields that are sent to a webhook and written to the log."""
        told = ("message", "job", "run_id", "status", "verdict", "owner", "schedule")
        return {"event": self.name} | {name: getattr(self, name) for name in told}


@frozen
class Rule:
    name: str
    events: frozenset[str]
    action: str
    target: str = ""
    applies_to: tuple[str, ...] = ()
    recipients: tuple[str, ...] = ()
    enabled: bool = True


BUILT_IN = Rule("", frozenset(("missed_run", "stalled", "over_max")), "log")
"""The events that the watch always logs, because no step does. Cloud Monitoring's alerts match these log entries."""


def abbreviate_names(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")


def is_address(text: str) -> bool:
    return _ADDRESS.fullmatch(text) is not None


def _events(text: str) -> frozenset[str]:
    return frozenset(map(cells.keyword(*EVENTS), cells.items(text)))


def _recipients(text: str) -> tuple[str, ...]:
    found = tuple(re.findall(r"[^,;\s]+", text))
    if len(found) > MAX_RECIPIENTS:
        raise ValueError(f"there are more than {MAX_RECIPIENTS} addresses; use a mailing list")
    for wrong in (address for address in found if not is_address(address)):
        raise ValueError(f"{wrong[:100]!r} is not an address such as data-team@example.com")
    return found


_READERS: dict[str, Callable[[str], Any]] = {
    "name": str,
    "events": _events,
    "action": cells.keyword(*ACTIONS),
    "target": str,
    "applies_to": cells.names,
    "recipients": _recipients,
    "enabled": cells.boolean,
}


def _read(row: Row) -> Parsed:
    action = read_row(row, _READERS)[0].get("action")
    required = ("name", "events", "action", *(() if action in (None, "log", "stop") else ("target",)))
    values, problems = read_row(row, _READERS, required)
    if action == "stop" and (late := values.get("events", frozenset()) - WHILE_RUNNING):
        cause = f"{min(late)} leaves no run to stop; {', '.join(sorted(WHILE_RUNNING))} do."
        problems.append(ParameterError(cause, "Fix events or action.", parameter="events"))
    return values, problems


def row_problems(row: Row) -> list[ParameterError]:
    return _read(row)[1]


def parse_rule(row: Row) -> Rule:
    return Rule(**values_or_raise(_read(row)))


def live_rules(catalog: Catalog) -> list[Rule]:
    """Returns the rules that are enabled and valid."""
    found = []
    for row in catalog.tables["event_actions"]:
        with suppress(ParameterError):
            found.append(parse_rule(row))
    return [rule for rule in found if rule.enabled]


def matching_rules(catalog: Catalog, rules: Iterable[Rule], event: Event) -> list[Rule]:
    wanted = [rule for rule in rules if event.name in rule.events and (event.may_start or rule.action != "run")]
    if (event.job or "").startswith(DOCTOR):
        # The doctor's jobs never start other work, and only their failures are reported.
        wanted = [rule for rule in wanted if event.name == "failure" and rule.action != "run"]
    scope = _scope(catalog, event) if any(rule.applies_to for rule in wanted) else set()
    return [rule for rule in wanted if not rule.applies_to or scope & {name.lower() for name in rule.applies_to}]


def _scope(catalog: Catalog, event: Event) -> set[str]:
    """Returns every name in `applies_to` that would match the event."""
    names = [event.schedule, *event.concerns]
    for name in event.concerns:
        with suppress(ParameterError):
            row = catalog.find("job_parameters", name) or catalog.find("job_groups", name) or {}
            names += [group.get("name") for group in catalog.ancestors(row)]
    return {name.lower() for name in names if name}

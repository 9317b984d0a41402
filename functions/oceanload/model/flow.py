"""The rows of `flow_steps`, and the flow that they make."""

import re
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

from oceanload.model import cells
from oceanload.model.catalog import Catalog
from oceanload.model.rows import Parsed, Row, read_row, values_or_raise
from oceanload.model.runs import TASKS
from oceanload.runtime.errors import NotFound, ParameterError, did_you_mean
from oceanload.runtime.frozen import frozen

OWN_KINDS = ("verify", "repair", "undo")
"""The actions that start a run whose `kind` is the action's name."""
JOB_ACTIONS = ("job", "task", *OWN_KINDS)
"""The actions whose target is a job, and which run that job."""
ACTIONS = (*JOB_ACTIONS, "group", "flow", "sql", "http", "file_wait", "command")
Transition = str | int
"""`next`, `quit_success`, `quit_failure`, or the number of the step to go to."""
step_number = cells.count(0, 1_000_000)
task_name = cells.keyword(*TASKS)
_SCAN_TOKEN = re.compile(r'["“”]([^"“”]+)["“”]|([,+])|([^\s,+"“”]+)|(\S)')


@frozen
class Scan:
    """The strings that a step's output is scanned for."""

    strings: tuple[str, ...]
    needs_all: bool

    def found_in(self, output: str) -> bool:
        return (all if self.needs_all else any)(string in output for string in self.strings)


def parse_scan(text: str) -> Scan:
    """Parses a `scan_for` cell.

    Quotes make a phrase. If strings are separated by spaces or commas, any of them must occur in the output; if by plus
    signs, all must.
    """
    tokens = _SCAN_TOKEN.findall(text)
    if any(stray for *_, stray in tokens):
        raise ValueError(f"{text!r} has a quotation mark that is not closed, or an empty phrase")
    separators = {separator for _, separator, _, _ in tokens if separator}
    if len(separators) > 1:
        raise ValueError(f"{text!r} mixes commas (any) and plus signs (all); quote those that belong to a phrase")
    strings = tuple(phrase or word for phrase, _, word, _ in tokens if phrase or word)
    if not strings:
        raise ValueError(f"{text!r} has nothing to look for")
    return Scan(strings, separators == {"+"})


def _transition(text: str) -> Transition:
    jump = re.fullmatch(r"go[\s_]*to[\s_]*(?:step)?[\s_#]*(\d+)", text.lower())
    return step_number(jump[1]) if jump else cells.keyword("next", "quit_success", "quit_failure", "goto N")(text)


_READERS: dict[str, Callable[[str], Any]] = {
    "flow_name": str,
    "step_no": step_number,
    "name": str,
    "action": cells.keyword(*ACTIONS),
    "target": str,
    "argument": str,
    "on_success": _transition,
    "on_failure": _transition,
    "max_runs": cells.count(1, 1_000_000),
    "tracking": cells.keyword("exit_code", "external", "normal_string", "abnormal_string"),
    "scan_for": parse_scan,
    "timeout": cells.minutes_or_duration,
}


@frozen
class Step:
    step_no: int
    action: str
    target: str
    name: str | None = None
    argument: str = ""
    on_success: Transition = "next"
    on_failure: Transition = "quit_failure"
    max_runs: int | None = None
    tracking: str = "exit_code"
    scan_for: Scan | None = None
    timeout: timedelta = timedelta(minutes=20)


@frozen
class Flow:
    name: str
    steps: dict[int, Step]
    """The steps by number, in ascending order."""

    def leads_to(self, step: Step, transition: Transition) -> int | None:
        """Returns the number of the step that the transition leads to, or None if the flow ends."""
        if transition == "next":
            return next((number for number in self.steps if number > step.step_no), None)
        return transition if isinstance(transition, int) else None


def _read(row: Row) -> Parsed:
    values, problems = read_row(row, _READERS, ("flow_name", "step_no", "action", "target"))
    values.pop("flow_name", None)
    try:
        return values if problems else _check_cells_agree(values), problems
    except ParameterError as error:
        return values, [error]


def _check_cells_agree(values: dict[str, Any]) -> dict[str, Any]:
    """Checks the cells of a row against each other, and puts a task's name in its standard form."""
    action, argument = values["action"], values.get("argument")
    if values.get("tracking", "").endswith("_string") != ("scan_for" in values):
        cause = "scan_for goes with the tracking normal_string or abnormal_string."
        raise ParameterError(cause, "Fill in both, or neither.", parameter="scan_for")
    if "timeout" in values and action not in ("http", "file_wait", "command"):
        cause = "only http, file_wait and command steps have a timeout; a job has max_duration."
        raise ParameterError(cause, "Blank timeout.", parameter="timeout")
    if not argument and (needed := {"task": "the task's name", "file_wait": "a glob such as prices_*.csv"}.get(action)):
        raise ParameterError(f"a {action} step needs {needed}.", "Fill in argument.", parameter="argument")
    if argument and action in (*OWN_KINDS, "group", "flow", "sql"):
        raise ParameterError(f"a {action} step takes no argument.", "Blank it.", parameter="argument")
    return values | values_or_raise(
        read_row({"argument": argument}, {"argument": task_name} if action in JOB_ACTIONS else {})
    )


def step_problems(row: Row) -> list[ParameterError]:
    return _read(row)[1]


def parse_step(row: Row) -> Step:
    return Step(**values_or_raise(_read(row), f"step {row.get('step_no')}: "))


def parse_flow(name: str, rows: Sequence[Row]) -> Flow:
    steps: dict[int, Step] = {}
    for step in sorted(map(parse_step, rows), key=lambda step: step.step_no):
        if steps.setdefault(step.step_no, step) is not step:
            raise ParameterError(f"two rows are step {step.step_no}.", parameter="step_no")
    for step in steps.values():
        for column, jump in (("on_success", step.on_success), ("on_failure", step.on_failure)):
            if isinstance(jump, int) and jump not in steps:
                raise ParameterError(f"step {step.step_no}: there is no step {jump} to go to.", parameter=column)
    return Flow(name, steps)


def flow_names(catalog: Catalog) -> list[str]:
    """Returns the names of the flows. Letter case is ignored, and a flow is spelt as in its first row."""
    names: dict[str, str] = {}
    for row in catalog.tables["flow_steps"]:
        names.setdefault((row.get("flow_name") or "").lower(), row.get("flow_name") or "")
    return list(names.values())


def flow_rows(catalog: Catalog, name: str) -> list[Row]:
    return [row for row in catalog.tables["flow_steps"] if (row.get("flow_name") or "").lower() == name.strip().lower()]


def flow_name(catalog: Catalog, name: str) -> str:
    rows = flow_rows(catalog, name)
    if not rows:
        raise NotFound(f"there is no flow {name}{did_you_mean(name, flow_names(catalog))}. See flow_steps.")
    return rows[0].get("flow_name") or ""


def flow_of(catalog: Catalog, name: str) -> Flow:
    return parse_flow(flow_name(catalog, name), flow_rows(catalog, name))

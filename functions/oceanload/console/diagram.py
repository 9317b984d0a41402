"""The geometry of a flow's drawing: steps down the middle, jumps on the left and exits on the right."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from oceanload.console.formatting import Badge, badge
from oceanload.model.flow import Flow, Step
from oceanload.model.runs import Status
from oceanload.runtime.frozen import frozen

WIDTH, HEIGHT, PITCH, LANE, EXIT = 380, 58, 94, 22, 250
_SUCCEEDED = (Status.COMPLETED, Status.WARNING)


@frozen
class Box:
    y: int
    title: str
    detail: str
    badge: Badge | None
    times: int


@frozen
class Arrow:
    path: str
    outcome: str
    taken: bool
    label: str = ""
    x: int = 0
    y: int = 0


@frozen
class Drawing:
    boxes: list[Box]
    arrows: list[Arrow]
    view: tuple[int, int, int, int]


def draw(flow: Flow, path: Sequence[tuple[int, str]]) -> Drawing:
    """Lay out a flow. `path` has the number and status of each step that a run took, in order."""
    tops = {number: place * PITCH for place, number in enumerate(flow.steps)}
    last, times = dict(path), Counter(number for number, _ in path)
    taken = {
        (number, _outcome(status), following) for (number, status), (following, _) in pairwise([*path, (None, "")])
    }
    boxes, arrows, lanes = [], [], 0
    for number, step in flow.steps.items():
        top, status = tops[number], last.get(number)
        boxes.append(Box(top, *_labels(step), badge(status) if status else None, times[number]))
        for outcome, transition, drop in (("success", step.on_success, 19), ("failure", step.on_failure, 41)):
            target = flow.leads_to(step, transition)
            went, y = (number, outcome, target) in taken, top + drop
            if target is None:
                label = "the flow fails" if transition == "quit_failure" else "the flow succeeds"
                arrows.append(Arrow(f"M{WIDTH} {y}h40", outcome, went, f"on {outcome}, {label}", WIDTH + 50, y + 4))
            elif tops[target] == top + PITCH:
                x = 60 if outcome == "success" else 240
                line = f"M{x} {top + HEIGHT}V{tops[target] - 3}"
                arrows.append(Arrow(line, outcome, went, f"on {outcome}", x + 10, top + HEIGHT + 21))
            else:
                lanes += 1
                arrows.append(Arrow(f"M0 {y}H{-LANE * (lanes + 1)}V{tops[target] + 8}H-3", outcome, went))
    left = LANE * (lanes + 1) + 4 if lanes else 4
    return Drawing(boxes, arrows, (-left, -4, left + WIDTH + EXIT, (len(boxes) - 1) * PITCH + HEIGHT + 8))


def _outcome(status: str) -> str | None:
    return "success" if status in _SUCCEEDED else "failure" if status == Status.FAILED else None


def _labels(step: Step) -> tuple[str, str]:
    target = "" if step.action == "sql" else step.target
    return _cut(f"{step.step_no}. {step.name or target or step.action}", 32), _cut(f"{step.action} {target}", 44)


def _cut(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[: longest - 1]}…"

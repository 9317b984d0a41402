"""The geometry of a bar chart of runs."""

import math
from collections.abc import Callable, Sequence

from oceanload.console.formatting import badge, moment
from oceanload.control.overview import RunBrief
from oceanload.operate.health import run_state
from oceanload.runtime.frozen import frozen

BARS = 30
LEFT, RIGHT, TOP, BOTTOM = 46, 520, 10, 130


@frozen
class Bar:
    run_id: str
    x: float
    y: float
    width: float
    height: float
    tone: str
    title: str


@frozen
class Chart:
    bars: list[Bar]
    ticks: list[tuple[float, str]]
    first: str
    last: str


def bar_chart(runs: Sequence[RunBrief], values: Sequence[float], show: Callable[[float], str]) -> Chart:
    """Lay out a bar for each run. `runs` is oldest first and not empty, and the newest bar is at the right edge."""
    ceiling, step = _round_up(max(values)), (RIGHT - LEFT) / max(len(runs), 12)
    bars = []
    for place, (run, value) in enumerate(zip(runs, values, strict=True), -len(runs)):
        height, status = max((BOTTOM - TOP) * value / ceiling, 2), badge(run_state(run, alive=False))
        title = f"{moment(run.started_at)}: {show(value)}, {status.label.lower()}"
        bars.append(
            Bar(run.run_id, RIGHT + step * (place + 0.15), BOTTOM - height, step * 0.7, height, status.tone, title)
        )
    ticks = [(BOTTOM - (BOTTOM - TOP) * share, _short(ceiling * share)) for share in (0, 0.5, 1)]
    return Chart(bars, ticks, f"{runs[0].started_at:%d %b}", f"{runs[-1].started_at:%d %b}")


def _round_up(value: float) -> float:
    """Round up to a round number whose half is also round, because the axis has a tick at both."""
    unit = 10.0 ** math.floor(math.log10(max(value, 1)))
    return next(factor * unit for factor in (2, 4, 6, 8, 10) if factor * unit >= value)


def _short(value: float) -> str:
    size, suffix = next(((s, u) for s, u in ((1e9, "G"), (1e6, "M"), (1e3, "k")) if value >= s), (1, ""))
    return f"{value / size:g}{suffix}"

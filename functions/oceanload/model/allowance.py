"""How long a job may spend comparing, and which ranges it spends that time on. Times are in seconds."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from oceanload.model.ranges import Range, RangeState, adjacent
from oceanload.runtime.frozen import frozen

HOUR, DAY, WEEK = 3600, 24 * 3600, 7 * 24 * 3600
LEAST_WEEKLY, MOST_WEEKLY = 600, 4 * HOUR
QUICK = 5
"""Under `auto`, every run compares all of a table that takes less than this."""
REFILL = WEEK - 6 * HOUR
"""The time in which a spent allowance refills. It is under a week, so a weekly run always finds its whole allowance."""
RECENT = 40 * DAY
"""A range that changed within this time is compared first. The time covers a month plus the wait for a weekly run."""
RANGES_PER_SUM, RANGES_PER_BLOCK, ROWS_PER_COUNT = 120, 20, 250_000
_MARGIN, _LEAST_MARGIN = 1.2, 1.1
_COUNTING_SHARE, _MOST_RESERVED = 0.1, 0.85


@frozen
class Pace:
    """What comparing a table costs."""

    by_server: bool
    """The source sums the rows' hashes itself. If False, the rows have to be read."""
    in_parts: bool
    """A part of the table can be compared without a scan of the rest."""
    seconds_per_row: float
    rereading: float = 0
    """How long the last comparison took to read the ranges whose sums had changed."""

    @property
    def promise(self) -> int:
        """The time within which `auto` compares every row."""
        return WEEK if self.by_server else 8 * WEEK

    def cost(self, ranges: Iterable[Range]) -> float:
        return self.seconds_per_row * sum(each.rows for each in ranges)


class Task(NamedTuple):
    start: int
    stop: int
    only_count: bool = False


def weekly(ranges: Sequence[Range], pace: Pace, now: float, since_last_run: float) -> float:
    """Returns the weekly allowance under `auto`.

    It covers one week's share of the table, and the recently changed ranges for up to one run a day.
    """
    whole = pace.cost(ranges)
    if pace.in_parts:
        each_run = pace.cost(each for each in ranges if _is_recent(each, now)) + pace.rereading
        runs = WEEK / min(max(since_last_run, DAY), WEEK)
        wanted = (whole * WEEK / pace.promise + each_run * runs) * _MARGIN / (1 - _COUNTING_SHARE)
    else:
        wanted = (whole + pace.rereading) * _MARGIN
    return min(max(wanted, LEAST_WEEKLY), MOST_WEEKLY)


def available(allowance: float, spending: Iterable[tuple[float, float]], now: float) -> float:
    """Returns what is left of an allowance that starts full and refills steadily.

    `spending` has the time and the seconds of each use, oldest first.
    """
    used, last = 0.0, 0.0
    for at, seconds in [*spending, (now, 0)]:
        used, last = max(used - allowance * max(at - last, 0) / REFILL, 0) + seconds, at
    return allowance - used


def checked_since(ranges: Iterable[Range]) -> float | None:
    """Returns the time since which every row has been compared, or None if some range never was."""
    return min(each.checked_at for each in ranges) or None


def schedule(
    ranges: Sequence[Range],
    pace: Pace,
    seconds: float,
    spent: Callable[[], float],
    now: float,
    since_last_run: float,
    can_count: bool = False,
) -> Iterator[Task]:
    """Yields the ranges to compare until `spent` reaches `seconds`.

    Recently changed ranges come first, then row counts, and then the ranges that have waited longest. That last group
    gets the time that it needs to cover the table within `Pace.promise`, and at least a quarter of `seconds`. If the
    promise cannot be kept, the group gets half.
    """
    waiting = [number for number, each in enumerate(ranges) if each.mark == RangeState.WAITING]
    if not pace.in_parts:
        if waiting and pace.cost(ranges) < seconds - spent():
            yield Task(0, len(ranges))
        return
    left = dict.fromkeys(sorted(waiting, key=lambda number: ranges[number].checked_at))

    def compare(numbers: list[int], until: float, at_least_one: bool = False) -> Iterator[Task]:
        for start, end in adjacent(numbers, RANGES_PER_SUM if pace.by_server else 1):
            while start < end:
                if (room := until - spent()) <= 0 and not at_least_one:
                    return
                stop, at_least_one = end, False
                while stop - start > 1 and pace.cost(ranges[start:stop]) > room:
                    stop = (start + stop) // 2
                for number in range(start, stop):
                    del left[number]
                yield Task(start, stop)
                start = stop

    due = _LEAST_MARGIN * pace.cost(ranges) * min(since_last_run, WEEK) / pace.promise
    recent = [number for number in left if _is_recent(ranges[number], now) or number == len(ranges) - 1]
    reserved = max(due, seconds / 4) if due <= seconds * _MOST_RESERVED else seconds / 2
    had_time = spent() < seconds
    if seconds != float("inf"):
        yield from compare(recent, seconds - reserved)
    # The cost is only an estimate, so counting is skipped only if all remaining ranges will easily fit the time.
    if can_count and 2 * pace.cost(ranges[number] for number in left) > seconds - spent():
        until = min(spent() + seconds * _COUNTING_SHARE, seconds - reserved)
        for task in _counts(ranges, [number for number in left if ranges[number].total is not None]):
            if spent() >= until:
                break
            yield task
    # A frequent job may have time for only one range, and a recent range must not take that turn every time.
    yield from compare(list(left), seconds, at_least_one=had_time)


def _counts(ranges: Sequence[Range], numbers: list[int]) -> Iterator[Task]:
    numbers.sort(key=lambda number: (ranges[number].counted_at, number))
    size = max((ranges[number].rows for number in numbers), default=0)
    return (Task(*run, only_count=True) for run in adjacent(numbers, ROWS_PER_COUNT // (size + 1) or 1))


def _is_recent(each: Range, now: float) -> bool:
    return now - each.changed_at < RECENT

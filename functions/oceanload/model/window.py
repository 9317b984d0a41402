"""The rows that a delta load reads, as one condition that source and warehouse both understand."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta, tzinfo

from oceanload.model.conditions import And, Compare, Condition, IsNull, Or, all_of, any_of
from oceanload.model.delta import Mark, Spelling, Term, shifted
from oceanload.runtime.errors import ParameterError
from oceanload.runtime.frozen import frozen

DEFAULT_LOOKBACK = timedelta(hours=2)
DEFAULT_COUNT_LOOKBACK = 1000


@frozen
class Window:
    terms: tuple[Term, ...]
    ceiling: Mark | None
    """The highest value that the watermark may take in this run."""
    start: Mark | None = None
    """The watermark that this window continues from. `lower` is `start` minus the lookback."""
    lower: Mark | None = None
    upper: Mark | None = None
    with_empty: bool = True
    """Rows with no delta value belong to the window."""

    @property
    def counts(self) -> bool:
        return is_counter(self.terms)

    def in_source(self) -> Condition | None:
        sides = [[column.source for column in term if column.source] for term in self.terms]
        comparable = all(len(side) == len(term) for side, term in zip(sides, self.terms, strict=True))
        return self._condition(sides) if comparable else None

    def in_warehouse(self) -> Condition | None:
        """The window as a condition on loaded columns.

        Extracted rows are filtered by the same condition, so the rows read are exactly the rows replaced.
        """
        return self._condition([[column.loaded for column in term] for term in self.terms])

    def _condition(self, terms: list[list[Spelling]]) -> Condition | None:
        if not terms or (self.lower is None and self.upper is None):
            return None
        empty = all_of(*(_empty_condition(term[0]) for term in terms))
        recent = None if self.lower is None else any_of(*(reaches(term, self.lower) for term in terms))
        if recent and empty and self.with_empty:
            recent = Or((recent, empty))
        if self.upper is None:
            return recent
        return all_of(
            recent, *(Or((reaches(term, self.upper, upper=True), _empty_condition(term[0]))) for term in terms)
        )


def is_counter(terms: Sequence[Term]) -> bool:
    return bool(terms) and terms[0][0].loaded.meaning == "counter"


def reaches(term: Sequence[Spelling], mark: Mark, upper: bool = False) -> Condition:
    """Returns a condition that the term is at or after the mark, or with `upper`, at or before the mark."""
    first = replace(term[0], meaning="date") if len(term) == 2 else term[0]
    reached = Compare(first.column, "<=" if upper else ">=", first.of(mark, upper))
    if len(term) == 1:
        return reached
    other_day = Compare(first.column, "<" if upper else ">", reached.value)
    return And((reached, Or((other_day, reaches(term[1:], mark, upper), _empty_condition(term[1])))))


def _empty_condition(spelling: Spelling) -> Condition:
    null = IsNull(spelling.column)
    if spelling.kind == "text":
        is_date = spelling.meaning in ("date", "datetime")
        return Or((null, Compare(spelling.column, "<", "0001" if is_date else "0")))
    if spelling.form and spelling.meaning != "time":
        return Or((null, Compare(spelling.column, "<=", 0)))
    return null


def lookback_for(terms: Sequence[Term], lookback: timedelta | int | None) -> timedelta | int:
    if lookback is None:
        return DEFAULT_COUNT_LOOKBACK if is_counter(terms) else DEFAULT_LOOKBACK
    if not lookback:
        return 0 if is_counter(terms) else timedelta()
    if terms and isinstance(lookback, int) != is_counter(terms):
        example = "a count such as 1000" if is_counter(terms) else "a duration such as 2h or 3d"
        raise ParameterError(f"these delta_columns need {example}.", parameter="lookback")
    return lookback


def wall_clock(instant: datetime, zone: tzinfo) -> datetime:
    return instant.astimezone(zone).replace(tzinfo=None, fold=0)


def earliest_instant(wall: datetime, zone: tzinfo) -> datetime:
    """Returns the earliest instant that a wall-clock time can mean.

    A time in the repeated autumn hour, or in the skipped spring hour, could mean two instants.
    """
    return min(wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))


def lower_bound(watermark: datetime, lookback: timedelta, zone: tzinfo) -> datetime:
    """The lowest reading that the zone's clocks have shown since `lookback` before the watermark."""
    if shifted(watermark, -lookback).year < 2:
        return datetime.min
    start = wall_clock(earliest_instant(watermark, zone) - lookback, zone)
    first, second = (start.replace(tzinfo=zone, fold=fold).utcoffset() or timedelta() for fold in (0, 1))
    return (start - (first - second)).replace(microsecond=0)

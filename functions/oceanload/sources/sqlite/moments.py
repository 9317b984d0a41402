"""Reads the numbers in a column of dates. SQLite counts in Julian days or Unix seconds, and JDBC in milliseconds.

One number cannot show its unit: 31,536,000,000 is 1971 in milliseconds and 2969 in seconds. The unit comes from the
job's `time_unit`, or else from the whole column, and a number that is still in doubt rejects its row.
"""

from contextlib import suppress
from datetime import date, datetime, timedelta

from oceanload.model.job import Job
from oceanload.runtime.errors import ParameterError
from oceanload.runtime.frozen import frozen

EPOCH = datetime(1970, 1, 1)
_MICROSECONDS = {"seconds": 1_000_000, "milliseconds": 1000, "microseconds": 1}
_UNITS = (*_MICROSECONDS, "julian")
_FIRST_JULIAN_DAY, _JULIAN_EPOCH, _LAST_JULIAN_DAY = 1_721_425.5, 2_440_587.5, 5_373_484.4
# Read as seconds, these numbers are 1973 to 2106. As milliseconds, they are the first seven weeks of 1970.
_USUAL_SECONDS = range(10**8, 2**32)
# Read as seconds, these numbers would be after the year 9999.
_ONLY_MILLISECONDS = range(253_402_300_800, 10**13)
_RANGES = (_USUAL_SECONDS, range(_USUAL_SECONDS.stop, _ONLY_MILLISECONDS.start), _ONLY_MILLISECONDS)


class UnitInDoubt(ValueError):
    pass


@frozen
class Unit:
    name: str | None
    stated: bool = False


def stated_unit(job: Job, column: str) -> Unit | None:
    given = job.custom_properties.get("time_unit")
    if isinstance(given, dict):
        given = {name.lower(): unit for name, unit in given.items()}.get(column.lower())
    if given is not None and given not in _UNITS:
        raise ParameterError(
            f"time_unit is {given!r}.",
            f'Make it one of {", ".join(_UNITS)}, or an object like {{"{column}": "seconds"}}.',
            parameter="custom_properties",
        )
    return given and Unit(given, stated=True)


def survey(column: str) -> str:
    """Returns a SELECT list that tests which ranges the column's numbers fall in. `evident_unit` takes the results."""
    size = f"CASE WHEN {column} < '' THEN abs({column} + 0.0) END"
    return ", ".join(f"max({size} >= {each.start} AND {size} < {each.stop})" for each in _RANGES)


def evident_unit(has_seconds: bool, has_either: bool, has_milliseconds: bool) -> Unit:
    if has_seconds:
        return Unit("mixed" if has_either or has_milliseconds else "seconds")
    return Unit("milliseconds" if has_milliseconds else "mixed" if has_either else None)


def format_moment(number: float, unit: Unit, zone: str) -> str:
    """Converts a number to text for `values.text.parse`.

    The number may also be a compact date, because SQLite stores the text `20240131` or `20240131120000` as a number.
    """
    if unit.stated:
        return _format_since_epoch(number, unit.name, zone)
    whole = isinstance(number, int)
    if number == 0 or abs(number) >= _ONLY_MILLISECONDS.stop:
        return str(number)
    if _FIRST_JULIAN_DAY <= number < _LAST_JULIAN_DAY:
        if unit.name is None or not whole:
            return _format_since_epoch(number, "julian", zone)
    elif unit.name is None and whole and 10**7 <= number < 10**8:
        return str(number)
    elif abs(number) >= _ONLY_MILLISECONDS.start:
        return _format_since_epoch(number, "milliseconds", zone)
    elif unit.name in _MICROSECONDS and not _is_compact_date(number):
        return _format_since_epoch(number, unit.name, zone)
    raise UnitInDoubt


def _is_compact_date(number: float) -> bool:
    with suppress(ValueError):
        return len(str(number)) == len("20240131") and bool(date.fromisoformat(str(number)))
    return False


def _format_since_epoch(number: float, unit: str | None, zone: str) -> str:
    try:
        if unit in _MICROSECONDS:
            elapsed = timedelta(microseconds=round(number * _MICROSECONDS[unit]))
        else:
            elapsed = timedelta(milliseconds=round((number - _JULIAN_EPOCH) * 86_400_000))
        return (EPOCH + elapsed).isoformat(" ") + zone
    except OverflowError:
        return f"{number} {unit}"

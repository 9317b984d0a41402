"""A row of `schedules`, and when it fires. Moments are UTC with no zone, as in the control database."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import TypeVar
from zoneinfo import ZoneInfo

from oceanload.model import cells
from oceanload.model.catalog import Catalog
from oceanload.model.rows import Row
from oceanload.runtime.errors import ParameterError
from oceanload.runtime.frozen import frozen

MANUAL = "manual"
_SPANS = (("minutes", 0, 59), ("hours", 0, 23), ("days", 1, 31), ("months", 1, 12), ("weekdays", 0, 6))
T = TypeVar("T")


def cron(text: str) -> str:
    """Validates a cron expression, and returns it in a form that Cloud Scheduler and the local clock read alike."""
    from cronsim import CronSim, CronSimError

    fields = text.upper().split()
    try:
        if len(fields) != 5:
            raise CronSimError("it needs five fields")
        if any(item.endswith(("L", "LW")) and not item.endswith("JUL") for item in re.split(r"[\s,]", text.upper())):
            raise CronSimError("Cloud Scheduler has no L")
        if "#" in text:
            raise CronSimError("Cloud Scheduler has no #")
        # Cloud Scheduler fires on either day field unless one is a bare `*`. Cronsim takes `*/2` for a bare `*` too.
        both_days = "*" not in (fields[2], fields[4])
        fields = [
            ",".join(_normalise_item(item, *_SPANS[place], both_days and place in (2, 4)) for item in field.split(","))
            for place, field in enumerate(fields)
        ]
        CronSim(" ".join(fields), datetime(2000, 1, 1))
    except CronSimError as error:
        raise ValueError(f"{text!r} is not a schedule such as '0 5 * * 1': {error}") from None
    return " ".join(fields)


def _normalise_item(item: str, unit: str, first: int, last: int, spell_out: bool) -> str:
    from cronsim import CronSimError

    span, slash, step = item.partition("/")
    size = last - first + 1
    if re.fullmatch("[0-9]{1,9}", step) and int(step) > size:
        raise CronSimError(f"a step of {step} cannot work, since the count starts again after {size} {unit}")
    if step == str(size) and "-" not in span:
        return str(first) if span == "*" else span
    if span == "*" and spell_out:
        span = f"{first}-{last}"
    elif slash and span != "*" and "-" not in span:
        span = f"{span}-{7 if unit == 'weekdays' else last}"
    return span + slash + step


@frozen
class Schedule:
    name: str
    cron: str
    timezone: str = "UTC"
    enabled: bool = True

    def firings(self, after: datetime) -> Iterator[datetime]:
        """Yields the firings in order. A time in the repeated autumn hour fires once, unless hour or minute is `*`."""
        return (moment for moment in self._moments(after, reverse=False) if moment > after)

    def latest(self, moment: datetime) -> datetime | None:
        """The last firing that is not after `moment`."""
        # From inside the hour that the autumn change repeats, cronsim would not see that hour's first pass.
        earlier = self._moments(moment + timedelta(hours=2), reverse=True)
        return next((firing for firing in earlier if firing <= moment), None)

    def _moments(self, start: datetime, reverse: bool) -> Iterator[datetime]:
        from cronsim import CronSim

        local = start.replace(tzinfo=UTC).astimezone(ZoneInfo(self.timezone))
        return (moment.astimezone(UTC).replace(tzinfo=None) for moment in CronSim(self.cron, local, reverse))


def parse_schedule(row: Row) -> Schedule:
    name = row.get("name") or ""
    if name.lower() in ("", MANUAL):
        raise ParameterError(
            f"a schedule's name cannot be blank or {MANUAL}, which means no schedule.", parameter="name"
        )
    return Schedule(
        name,
        _cell(row, "cron", cron, ""),
        _cell(row, "timezone", cells.zone, "UTC"),
        is_enabled(row),
    )


def is_enabled(row: Row) -> bool:
    return _cell(row, "enabled", cells.boolean, "true")


def _cell(row: Row, column: str, read: Callable[[str], T], default: str) -> T:
    try:
        return read(row.get(column) or default)
    except ValueError as error:
        raise ParameterError(f"{error}.", parameter=column) from None


def live_schedules(catalog: Catalog) -> list[Schedule]:
    """Returns the schedules that are enabled and valid."""
    found = []
    for row in catalog.tables["schedules"]:
        with suppress(ParameterError):
            found.append(parse_schedule(row))
    return [schedule for schedule in found if schedule.enabled]

"""Detects missed schedule firings, by comparing the firings that were due with those that came."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from oceanload.control.database import Database
from oceanload.control.schedules import has_fired, seen_since
from oceanload.model.catalog import Catalog
from oceanload.model.events import Event, abbreviate_names
from oceanload.model.membership import scheduled
from oceanload.model.schedule import Schedule, live_schedules
from oceanload.runtime.frozen import frozen

GRACE = timedelta(minutes=15)
"""How late a firing may come, and also how long an edited schedule may take to reach Cloud Scheduler."""
_CLOCK_SKEW = timedelta(seconds=30)


@frozen
class ActiveSchedule:
    schedule: Schedule
    seen_at: datetime
    """When the schedule was first seen enabled, with its current timing and something to run.

    Earlier firings are not expected.
    """


def active_schedules(database: Database, catalog: Catalog, now: datetime) -> list[ActiveSchedule]:
    """The schedules that should be firing."""
    live = {each.name: each for each in live_schedules(catalog) if scheduled(catalog, each.name)}
    wanted = {name: f"{each.cron} {each.timezone}" for name, each in live.items()}
    return [ActiveSchedule(live[name], since) for name, since in seen_since(database, wanted, now).items()]


def missed_firings(database: Database, catalog: Catalog, now: datetime) -> Iterator[Event]:
    """Yields a `missed_run` event for each schedule whose latest firing is overdue."""
    for each in active_schedules(database, catalog, now):
        schedule = each.schedule
        firing = schedule.latest(now - GRACE)
        if firing and firing > each.seen_at + GRACE and not has_fired(database, schedule.name, firing - _CLOCK_SKEW):
            names = tuple(name for _, name in scheduled(catalog, schedule.name))
            yield Event(
                "missed_run",
                # A schedule that fires every few minutes is reported once an hour.
                f"{schedule.name} {firing:%Y-%m-%d %H}",
                f"the run that was due at {firing:%Y-%m-%d %H:%M} UTC never started, "
                f"so {abbreviate_names(names)} did not run. "
                "Check Cloud Scheduler, or that `oceanload serve` is up.",
                schedule=schedule.name,
                concerns=names,
            )

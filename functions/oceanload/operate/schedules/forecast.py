"""Lists the runs that are going or scheduled, and when they should end."""

import heapq
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import islice, takewhile

from oceanload.control.database import Database
from oceanload.control.endings import usual_flow
from oceanload.control.runs import open_runs
from oceanload.model.catalog import Catalog
from oceanload.model.membership import scheduled
from oceanload.model.schedule import Schedule, live_schedules
from oceanload.operate.events.durations import estimates
from oceanload.runtime.frozen import frozen

MAX_RUNS = 5000


@frozen
class Coming:
    name: str
    schedule: str | None
    starts_at: datetime
    ends_at: datetime | None
    """When the run should end if it starts on time. None if there is neither an estimate nor a history."""
    running: bool = False


def forecast(database: Database, catalog: Catalog, start: datetime, end: datetime) -> list[Coming]:
    """The open runs, then the first `MAX_RUNS` that are due, in order of time."""
    lengths = {job: estimate.duration for job, estimate in estimates(database, catalog).items()}
    covered = {schedule: scheduled(catalog, schedule.name) for schedule in live_schedules(catalog)}
    with database.reading() as connection:
        going = [
            _coming(run.job_name, None, run.started_at, lengths.get(run.job_name) if run.kind == "load" else None, True)
            for run, _ in open_runs(connection)
        ]
        flows = {name for names in covered.values() for action, name in names if action == "flow"}
        lengths |= {flow: length for flow in flows if (length := usual_flow(connection, flow))}

    def due(schedule: Schedule) -> Iterator[Coming]:
        for firing in takewhile(lambda moment: moment <= end, schedule.firings(start)):
            yield from (_coming(name, schedule.name, firing, lengths.get(name)) for _, name in covered[schedule])

    merged = heapq.merge(*(due(each) for each in covered if covered[each]), key=lambda coming: coming.starts_at)
    return going + list(islice(merged, MAX_RUNS))


def _coming(
    name: str, schedule: str | None, start: datetime, length: timedelta | None, running: bool = False
) -> Coming:
    return Coming(name, schedule, start, None if length is None else start + length, running)

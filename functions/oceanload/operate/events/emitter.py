"""Raises the events of the runs in the control database, by putting the actions that they trigger in the outbox."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta

from oceanload.control import endings, outbox
from oceanload.control import flows as store
from oceanload.control.connection import Connection
from oceanload.control.database import Database, now
from oceanload.control.runs import open_runs
from oceanload.model.catalog import Catalog
from oceanload.model.events import Event, Rule
from oceanload.model.runs import Run
from oceanload.model.tasks import Task
from oceanload.operate.events import detection
from oceanload.operate.events.durations import Estimate, estimate

_BATCH = 200
_MAX_EVENT_AGE = timedelta(days=7)
"""A run or flow that ended longer ago than this raises no event."""


def raise_ended(database: Database, catalog: Catalog, rules: Sequence[Rule]) -> None:
    """Raises the events of the runs and flows that have ended and are not yet announced.

    Each run or flow is marked as announced in the same transaction that stores its actions.
    """
    while True:
        with database.reading() as connection:
            runs = endings.unannounced(connection, _BATCH if rules else 1)
            flows = store.find_tasks(connection, action="flow", announced=False, finished_at=store.FILLED)
            events = list(_ended_events(connection, catalog, rules, runs, flows)) if rules else []
        if not runs and not flows:
            return None
        with database.exclusive() as connection:
            if not rules:
                return endings.mark_all_announced(connection)
            outbox.add(connection, outbox.entries(catalog, rules, events))
            endings.mark_announced(connection, runs, flows)


def _ended_events(
    connection: Connection, catalog: Catalog, rules: Sequence[Rule], runs: Sequence[Run], flows: Sequence[Task]
) -> Iterator[Event]:
    since = now() - _MAX_EVENT_AGE
    for run in runs:
        if run.finished_at and run.finished_at > since:
            yield from detection.ended_run_events(
                run, _estimate(connection, run, rules), endings.drifts(connection, run)
            )
    for flow in flows:
        if flow.finished_at and flow.finished_at > since:
            yield from detection.flow_events(flow, catalog.find("flows", flow.target) or {})


def raise_open(database: Database, catalog: Catalog, rules: Sequence[Rule]) -> int:
    """Raises the events of open runs that are slow or stalled. Returns the number of open runs."""
    events: list[Event] = []
    with database.reading() as connection:
        runs = open_runs(connection)
        for run, alive in runs:
            events += detection.open_run_events(run, now(), _estimate(connection, run, rules), alive)
    raise_events(database, catalog, rules, events)
    return len(runs)


def raise_events(database: Database, catalog: Catalog, rules: Sequence[Rule], events: Iterable[Event]) -> None:
    with database.reading() as connection:
        new = outbox.unknown(connection, outbox.entries(catalog, rules, events))
    if new:
        with database.exclusive() as connection:
            outbox.add(connection, new)


def _estimate(connection: Connection, run: Run, rules: Sequence[Rule]) -> Estimate | None:
    if run.kind != "load" or not any("over_estimate" in rule.events for rule in rules):
        return None
    return estimate(connection, run.job_name, detection.limits_of(run), run.started_at)

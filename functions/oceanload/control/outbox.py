"""The outbox of actions. An action is stored with its event, and is due until it is done or has failed too often."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from datetime import datetime, timedelta
from typing import Any

from oceanload.control.connection import Connection
from oceanload.control.database import Database, now
from oceanload.control.tables.events import event_outbox
from oceanload.model.catalog import Catalog
from oceanload.model.events import Event, Rule, matching_rules
from oceanload.runtime.frozen import frozen

RETRY_SECONDS = (1, 2, 30, 60, 300, 900, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600)
_CLAIM = timedelta(minutes=5)
"""How long other processes leave an action alone after one process has claimed it."""
_BATCH = 500
_MOST_DUE = 20_000
"""The most entries that `due` returns.

It is high because entries that wait to share a message are due too, and must not crowd out the others.
"""


@frozen
class Entry:
    """A row of `event_outbox`."""

    id: str
    rule: str
    event: str
    job_name: str | None
    run_id: str | None
    details: dict[str, Any]
    raised_at: datetime
    attempts: int
    due_at: datetime | None
    error: str | None


def entries(catalog: Catalog, rules: Sequence[Rule], events: Iterable[Event]) -> list[dict[str, Any]]:
    """Builds an outbox entry for each event and matching rule.

    An entry's id is derived from its event and its rule, so noticing the event again adds nothing.
    """
    return [
        {
            "id": hashlib.sha256(f"{event.name}\0{event.occurrence}\0{rule.name}".encode()).hexdigest()[:32],
            "rule": rule.name,
            "event": event.name,
            "job_name": event.job,
            "run_id": event.run_id,
            "details": asdict(event),
        }
        for event in events
        for rule in matching_rules(catalog, rules, event)
    ]


def unknown(connection: Connection, candidates: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    query = "SELECT 1 FROM event_outbox WHERE id = :id"
    return [each for each in candidates if not connection.rows(query, id=each["id"])]


def add(connection: Connection, candidates: Sequence[dict[str, Any]]) -> None:
    """Stores the entries that are not in the outbox yet. Call this within `Database.exclusive`."""
    for entry in unknown(connection, candidates):
        connection.insert(event_outbox, entry | {"raised_at": now(), "due_at": now()})


def due(database: Database, within: timedelta = timedelta()) -> Sequence[Entry]:
    """Returns the due entries, those with the fewest attempts first, so that an undeliverable entry blocks no other."""
    return _entries(database, f"due_at <= :until ORDER BY attempts, raised_at LIMIT {_MOST_DUE}", until=now() + within)


def begun_for(database: Database, start_id: str, rule: str, event: str) -> Sequence[Entry]:
    """The entries about the jobs of one flow run that have been sent, or tried."""
    runs = "SELECT job_run_id FROM flow_tasks WHERE run_id = :start"
    tried = f"run_id IN ({runs}) AND rule = :rule AND event = :event AND attempts > 0"
    return _entries(database, tried, start=start_id, rule=rule, event=event)


def claim(database: Database, together: Sequence[Entry]) -> bool:
    """Claims all the entries of one message, or none. Of several callers that found them due, only one gets True."""
    ids, attempts = [entry.id for entry in together], together[0].attempts
    untouched = "id IN :ids AND attempts = :attempts AND due_at IS NOT NULL"
    with database.exclusive() as connection:
        if connection.value(f"SELECT COUNT(*) FROM event_outbox WHERE {untouched}", ids=ids, attempts=attempts) != len(
            ids
        ):
            return False
        claimed = {"attempts": attempts + 1, "due_at": now() + _CLAIM}
        connection.update(event_outbox, claimed, untouched, ids=ids, attempts=attempts)
    return True


def settle(database: Database, together: Sequence[Entry], error: str | None) -> bool:
    """Records the result of a claimed attempt. Returns True if the action will be tried again."""
    ids, attempts = [entry.id for entry in together], together[0].attempts
    again = error is not None and attempts < len(RETRY_SECONDS)
    due_at = now() + timedelta(seconds=RETRY_SECONDS[attempts]) if again else None
    with database.writing() as connection:
        connection.update(
            event_outbox, {"due_at": due_at, "error": error}, "id IN :ids AND due_at IS NOT NULL", ids=ids
        )
    return again


def undelivered(database: Database) -> Sequence[Entry]:
    """Returns the entries whose last attempt failed, newest first, if they are still retried or under a week old."""
    failed = "error IS NOT NULL AND (due_at IS NOT NULL OR raised_at > :since)"
    return _entries(database, f"{failed} ORDER BY raised_at DESC LIMIT {_BATCH}", since=now() - timedelta(days=7))


def of_rule(database: Database, rule: str) -> Sequence[Entry]:
    return _entries(database, "rule = :rule", rule=rule)


def _entries(database: Database, where: str, **parameters: object) -> list[Entry]:
    with database.reading() as connection:
        return [Entry(**row) for row in connection.rows(f"{event_outbox.select} WHERE {where}", **parameters)]

"""Since when each schedule has had its present definition, and whether it has fired."""

from collections.abc import Mapping
from datetime import datetime

from oceanload.control.database import Database
from oceanload.control.tables.events import schedule_state


def seen_since(database: Database, definitions: Mapping[str, str], now: datetime) -> dict[str, datetime]:
    """Stores each schedule's definition, and returns when each schedule was first seen with its present definition."""
    with database.reading() as connection:
        states = connection.rows(schedule_state.select)
    if {state["name"]: state["definition"] for state in states} != definitions:
        with database.exclusive() as connection:
            stored = {state["name"]: state["definition"] for state in connection.rows(schedule_state.select)}
            for name, _ in stored.items() - definitions.items():
                connection.execute("DELETE FROM schedule_state WHERE name = :name", name=name)
            for name, definition in definitions.items() - stored.items():
                connection.insert(schedule_state, {"name": name, "definition": definition, "seen_at": now})
            states = connection.rows(schedule_state.select)
    return {state["name"]: state["seen_at"] for state in states}


def has_fired(database: Database, schedule: str, since: datetime) -> bool:
    query = "SELECT 1 FROM flow_runs WHERE LOWER(schedule) = LOWER(:name) AND started_at >= :since LIMIT 1"
    with database.reading() as connection:
        return bool(connection.rows(query, name=schedule, since=since))

"""A job's position between runs, and the notes that the calls of one run leave for each other."""

from datetime import UTC, timedelta

from oceanload.control.connection import Connection
from oceanload.control.database import Database, now
from oceanload.control.tables.runs import job_positions, run_notes
from oceanload.model.plan import from_json, to_json
from oceanload.model.position import Position
from oceanload.model.runs import Run

_REMEMBERED = timedelta(days=14)
"""Comparison time that was spent longer ago than this is ignored, however far it overdrew the allowance."""


def read(database: Database, job: str) -> Position:
    with database.reading() as connection:
        text = connection.value('SELECT "position" FROM job_positions WHERE job_name = :job', job=job)
    return from_json(Position, text) if text else Position()


def store(connection: Connection, job: str, position: Position) -> None:
    cells = {"position": to_json(position)}
    if not connection.update(job_positions, cells, "job_name = :job", job=job):
        connection.insert(job_positions, cells | {"job_name": job})


def note(connection: Connection, run: Run, name: str) -> str | None:
    query = "SELECT note FROM run_notes WHERE run_id = :run AND name = :name"
    text: str | None = connection.value(query, run=run.run_id, name=name)
    return text


def add_note(connection: Connection, run: Run, name: str, text: str) -> None:
    connection.insert(run_notes, {"run_id": run.run_id, "name": name, "note": text})


def drop_notes(connection: Connection, run: Run) -> None:
    connection.execute("DELETE FROM run_notes WHERE run_id = :run", run=run.run_id)


def spending(database: Database, job: str) -> list[tuple[float, float]]:
    """When each recent run began, in seconds since 1970, and how long it compared. Failed runs count too."""
    query = (
        "SELECT started_at, compare_seconds FROM job_control "
        "WHERE job_name = :job AND started_at > :since AND compare_seconds > 0"
    )
    with database.reading() as connection:
        found = connection.rows(query, job=job, since=now() - _REMEMBERED)
    return sorted((at.replace(tzinfo=UTC).timestamp(), seconds) for at, seconds in map(dict.values, found))


def charge(database: Database, run: Run, seconds: float) -> None:
    update = "UPDATE job_control SET compare_seconds = compare_seconds + :seconds WHERE run_id = :run"
    with database.writing() as connection:
        connection.execute(update, seconds=seconds, run=run.run_id)

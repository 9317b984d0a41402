"""The progress of an open verification, stored as text with a version number."""

from oceanload.control.connection import Connection
from oceanload.control.database import Database
from oceanload.control.tables.runs import verify_state
from oceanload.model.runs import Run


def create(connection: Connection, run: Run, state: str) -> None:
    connection.insert(verify_state, {"run_id": run.run_id, "version": 0, "state": state})


def read(database: Database, run: Run) -> str:
    with database.reading() as connection:
        (state,) = connection.values("SELECT state FROM verify_state WHERE run_id = :run", run=run.run_id)
    return str(state)


def follow(connection: Connection, run: Run, version: int, state: str) -> bool:
    """Replaces the stored state if it is still at `version`. Returns whether it was replaced."""
    cells, unchanged = {"version": version + 1, "state": state}, "run_id = :run AND version = :version"
    return bool(connection.update(verify_state, cells, unchanged, run=run.run_id, version=version))


def forget(connection: Connection, run: Run) -> None:
    connection.execute("DELETE FROM verify_state WHERE run_id = :run", run=run.run_id)

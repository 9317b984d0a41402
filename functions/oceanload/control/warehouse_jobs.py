"""The record of a run's warehouse jobs, one row for each attempt, and the run's total of bytes billed."""

from typing import Any

from oceanload.control.connection import Connection
from oceanload.control.database import Database
from oceanload.control.runs import UNDER_ANY_NAME
from oceanload.control.tables.runs import warehouse_jobs
from oceanload.model.runs import Run
from oceanload.runtime.frozen import frozen

_OF_ATTEMPT = "run_id = :run AND name = :name AND attempt = :attempt"
_LATEST = f"{warehouse_jobs.select} WHERE run_id = :run AND name = :name ORDER BY attempt DESC LIMIT 1"
_BILL = "UPDATE job_control SET bytes_billed = bytes_billed + :billed WHERE run_id = :run"


@frozen
class Attempt:
    run_id: str
    name: str
    attempt: int
    job_name: str
    state: str
    """`submitted`, `done`, `failed` or `abandoned`."""
    outcome: Any


def latest(database: Database, run: Run, name: str) -> Attempt | None:
    with database.reading() as connection:
        row = connection.first(_LATEST, run=run.run_id, name=name)
    return Attempt(**row) if row else None


def of_run(database: Database, run_id: str) -> list[Attempt]:
    with database.reading() as connection:
        return [Attempt(**row) for row in connection.rows(f"{warehouse_jobs.select} WHERE run_id = :run", run=run_id)]


def any_began(database: Database, run: Run, names: tuple[str, ...]) -> bool:
    query = "SELECT 1 FROM warehouse_jobs WHERE run_id = :run AND name IN :names"
    with database.reading() as connection:
        return bool(connection.rows(query, run=run.run_id, names=names))


def submit(connection: Connection, run: Run, name: str, attempt: int) -> None:
    if not connection.rows(
        f"SELECT 1 FROM warehouse_jobs WHERE {_OF_ATTEMPT}", run=run.run_id, name=name, attempt=attempt
    ):
        connection.insert(warehouse_jobs, vars(Attempt(run.run_id, name, attempt, run.job_name, "submitted", None)))


def add_done(connection: Connection, run: Run, name: str, outcome: dict[str, Any]) -> None:
    """Records that a shared warehouse job did the work of the job `name`, unless the run has already begun that job."""
    if not connection.rows(_LATEST, run=run.run_id, name=name):
        connection.insert(warehouse_jobs, vars(Attempt(run.run_id, name, 1, run.job_name, "done", outcome)))


def settle(database: Database, run_id: str, name: str, attempt: int, billed: int = 0, **values: object) -> None:
    with database.writing() as connection:
        settle_in(connection, run_id, name, attempt, billed, **values)


def settle_in(connection: Connection, run_id: str, name: str, attempt: int, billed: int, **values: object) -> None:
    """Records how an attempt ended. A done attempt stays done, so its bytes are added to the run's total only once."""
    not_done = f"{_OF_ATTEMPT} AND state <> 'done'"
    if connection.update(warehouse_jobs, values, not_done, run=run_id, name=name, attempt=attempt) and billed:
        connection.execute(_BILL, run=run_id, billed=billed)


def unsettled(database: Database, job: str) -> list[Attempt]:
    """Returns the job's attempts that were submitted and not seen to end, including those under its former names."""
    query = f"{warehouse_jobs.select} WHERE state = 'submitted' AND {UNDER_ANY_NAME}"
    with database.reading() as connection:
        return [Attempt(**row) for row in connection.rows(query, job=job)]


def add_bytes_billed(database: Database, run_id: str, billed: int) -> None:
    if billed:
        with database.writing() as connection:
            connection.execute(_BILL, run=run_id, billed=billed)

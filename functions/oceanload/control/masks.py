"""Records which masks have been applied to a job's stored data, and erases what earlier runs recorded unmasked."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from oceanload.control import past_runs, positions, table_runs
from oceanload.control.connection import Connection
from oceanload.control.database import Database
from oceanload.control.runs import UNDER_ANY_NAME, set_run
from oceanload.control.tables.runs import (
    job_masks,
)
from oceanload.model.position import Position
from oceanload.model.runs import Run


class Masks(NamedTuple):
    """The masks that have been applied to a job's stored data, and those begun on it, by lower-case source column."""

    applied: dict[str, str]
    begun: list[str]


def read(database: Database, job: str) -> Masks:
    with database.reading() as connection:
        row = connection.first("SELECT applied, begun FROM job_masks WHERE job_name = :job", job=job)
    return Masks(**row) if row else Masks({}, [])


def store(connection: Connection, job: str, applied: Mapping[str, str], begun: Sequence[str] = ()) -> None:
    connection.execute("DELETE FROM job_masks WHERE job_name = :job", job=job)
    connection.insert(job_masks, {"job_name": job, "applied": dict(applied), "begun": list(begun)})


def earlier_runs(database: Database, run: Run) -> Iterator[list[Run]]:
    """The job's other runs that have ended, also under its former names, in batches."""
    return past_runs.in_batches(database, f"{UNDER_ANY_NAME} AND finished_at IS NOT NULL", job=run.job_name)


def applied_masks(database: Database) -> dict[str, dict[str, str]]:
    """For each job, the masks that have been applied to all of its stored data, by lower-case column name."""
    with database.reading() as connection:
        return {row["job_name"]: row["applied"] for row in connection.rows(job_masks.select)}


def masks_by_run(database: Database, job: str, ods_table: str) -> dict[str, str | None]:
    """The `masks` cell of each run of the job, also under the former names that loaded the same table."""
    with database.reading() as connection:
        names = table_runs.job_names(connection, job, ods_table)
    batches = past_runs.in_batches(database, "job_name IN :names", names=names)
    return {run.run_id: run.snapshot.get("cells", {}).get("masks") for batch in batches for run in batch}


def erase(database: Database, runs: Sequence[Run], occasion: str = "a mask was added") -> None:
    """Erases the texts, samples and keys of these runs, wherever they were copied. Their counts and times stay."""
    ids = [run.run_id for run in runs]
    erased = f"its text was erased when {occasion}, since it may have quoted a value."
    with database.writing() as connection:
        for run in runs:
            texts = {
                "error": run.error and f"{run.job_name}: the run failed, and {erased}",
                "warnings": run.warnings and [f"the run gave a warning, and {erased}"],
                "result": run.result and run.result | ({"samples": []} if "samples" in run.result else {}),
            }
            set_run(connection, run, plan=None, **texts)
        flows = connection.values("SELECT run_id FROM flow_tasks WHERE job_run_id IN :ids", ids=ids)
        for change in (
            *(f"DELETE FROM {table} WHERE run_id IN :ids" for table in ("run_parts", "run_notes", "verify_state")),
            "UPDATE warehouse_jobs SET outcome = NULL WHERE run_id IN :ids",
            "UPDATE commit_points SET last_key = '' WHERE run_id IN :ids",
            "UPDATE flow_tasks SET output = NULL WHERE job_run_id IN :ids",
            "UPDATE flow_tasks SET error = :error WHERE run_id IN :flows AND error IS NOT NULL",
            "UPDATE flow_runs SET error = :error WHERE run_id IN :flows AND error IS NOT NULL",
            "DELETE FROM event_outbox WHERE run_id IN :ids OR run_id IN :flows",
        ):
            connection.execute(change, ids=ids, flows=flows, error=f"it failed, and {erased}")


def forget_keys(connection: Connection, job: str, position: Position) -> None:
    """Stores the position without its `ways`, because a comparison that spans several runs keeps a row's key there."""
    positions.store(connection, job, replace(position, ways={}))


def wipe_free_space(database: Database) -> bool:
    """Wipes overwritten data from SQLite's free pages and log. Returns False if a reader still needs the log."""
    if not database.is_sqlite:
        return True
    with database.reading() as connection:
        connection.execute("VACUUM")
        return not connection.rows("PRAGMA wal_checkpoint(TRUNCATE)")[0]["busy"]

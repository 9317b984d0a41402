"""Stores undo points, and reads and puts back the control state that they hold."""

from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any

from oceanload.control import ledger
from oceanload.control.connection import Connection, page
from oceanload.control.database import Database
from oceanload.control.runs import set_run, set_state, target_of
from oceanload.control.tables.files import file_layouts, file_ledger
from oceanload.control.tables.runs import job_positions, undo_points
from oceanload.model.plan import from_json, to_json
from oceanload.model.runs import Run
from oceanload.model.undo import Point, Stage

_STORED = """
SELECT accepted_schema, reload_reason, open_rejects, held_removals, held_digest, ods_rows, "position" FROM job_state
LEFT JOIN job_positions ON job_positions.job_name = job_state.job_name WHERE job_state.job_name = :job"""


def points(database: Database, ods_table: str, *stages: Stage) -> list[Point]:
    """Returns the table's undo points that are in the given stages, newest first."""
    query = "SELECT point FROM undo_points WHERE target = :target AND stage IN :stages ORDER BY opened_at DESC"
    with database.reading() as connection:
        return [from_json(Point, text) for text in connection.values(query, target=target_of(ods_table), stages=stages)]


def of_run(connection: Connection, run_id: str) -> Point | None:
    text = connection.value("SELECT point FROM undo_points WHERE run_id = :run", run=run_id)
    return from_json(Point, text) if text else None


def expired(database: Database, before: datetime, limit: int) -> list[Point]:
    """Returns the undo points that can be dropped, oldest first.

    A point that is not spent is kept while its job is running or its undo is unfinished.
    """
    busy = "EXISTS (SELECT 1 FROM job_state WHERE lease_target = target AND lease_run_id IS NOT NULL)"
    old = f"stage = 'spent' OR (opened_at < :before AND stage <> 'undoing' AND NOT {busy})"
    query = f"SELECT point FROM undo_points WHERE {old} ORDER BY opened_at{page(limit)}"
    with database.reading() as connection:
        return [from_json(Point, text) for text in connection.values(query, before=before)]


def save(connection: Connection, point: Point, new: bool = False) -> None:
    values = {"stage": point.stage, "point": to_json(point)}
    if new:
        opened_at = point.opened_at.astimezone(UTC).replace(tzinfo=None)
        fixed = {"run_id": point.run_id, "target": target_of(point.ods_table), "opened_at": opened_at}
        connection.insert(undo_points, values | fixed)
    else:
        connection.update(undo_points, values, "run_id = :run", run=point.run_id)


def forget(database: Database, run_ids: Collection[str]) -> None:
    with database.writing() as connection:
        connection.execute("DELETE FROM undo_points WHERE run_id IN :ids", ids=run_ids)


def is_known(database: Database, run_id: str) -> bool:
    with database.reading() as connection:
        return bool(connection.rows("SELECT 1 FROM job_control WHERE run_id = :run", run=run_id))


def stored_state(connection: Connection, job: str, files: Collection[str] | None) -> dict[str, Any]:
    """The fields of a `Point` that come from the control database. `files` narrows the ledger to those names."""
    (state,) = connection.rows(_STORED, job=job)
    position = state.pop("position")
    of_files = files is None or bool(files)
    entries = connection.rows(f"{file_ledger.select} WHERE job_name = :job", job=job) if of_files else []
    saved = [entry for entry in entries if files is None or entry["file"] in files]
    layout = connection.first(f"{file_layouts.select} WHERE job_name = :job", job=job) if of_files else None
    return {"state": state, "position": position, "ledger": saved, "layout": layout}


def put_back(connection: Connection, run: Run, point: Point) -> None:
    job = run.job_name
    set_state(connection, run, in_step=None, checked_since=None, **point.state)
    connection.execute("DELETE FROM job_positions WHERE job_name = :job", job=job)
    if point.position:
        connection.insert(job_positions, {"job_name": job, "position": point.position})
    began = "SELECT started_at FROM job_control WHERE run_id = :run"
    since = f"SELECT run_id FROM job_control WHERE started_at >= ({began})"
    connection.execute(
        f"DELETE FROM file_ledger WHERE job_name = :job AND run_id IN ({since})", job=job, run=point.run_id
    )
    connection.execute("DELETE FROM file_layouts WHERE job_name = :job", job=job)
    if point.layout:
        connection.insert(file_layouts, point.layout | {"job_name": job})
    ledger.put_back(connection, job, point.ledger)


def correct_record(connection: Connection, run: Run, counts: dict[str, int], note: str) -> bool:
    """Adds to a failed run's record what the run changed. Returns False if the record already has the note."""
    query = "SELECT error, rows_inserted, rows_updated, rows_deleted FROM job_control WHERE run_id = :run"
    error, *counted = connection.rows(query + connection.for_update, run=run.run_id)[0].values()
    if not error or note in error:
        return False
    set_run(connection, run, error=f"{error} {note}", **({} if any(counted) else counts))
    return True

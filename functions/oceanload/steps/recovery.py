"""Finds out what a run that failed, was cancelled or was killed did to ODS, and puts that in its record."""

from dataclasses import replace

from oceanload.control import undo as store
from oceanload.load import images, load_log, undo
from oceanload.load.expressions import any_holds
from oceanload.load.jobs import CHANGE, Jobs
from oceanload.model import names
from oceanload.model.layout import MARKS
from oceanload.model.runs import Run, Status
from oceanload.model.undo import Point
from oceanload.services import Services


def close_undo_points(services: Services, ods_table: str) -> Point | None:
    """Closes the undo points of ended runs, and returns the point of an interrupted undo, if there is one.

    Call this only after every warehouse job of those runs has ended.
    """
    points = store.points(services.control, ods_table, "open", "undoing", "spent")
    # The test spares most calls of step 1 the import of `undo`.
    if spent := [point for point in points if point.stage == "spent"]:
        undo.discard(services, spent)
    for point in points:
        if point.stage == "open" and (run := services.runs.get(point.run_id)).finished:
            _close(services, run, point)
    return next((point for point in points if point.stage == "undoing"), None)


def _close(services: Services, run: Run, point: Point) -> None:
    if run.status == Status.FAILED:
        if not record_failed_run(services, run):
            return undo.discard(services, [point])
        point = _drop_unfinished_backups(services, run, point)
    with services.control.writing() as connection:
        return store.save(connection, replace(point, stage="kept"))


def _drop_unfinished_backups(services: Services, run: Run, point: Point) -> Point:
    """Drops an unapplied change set and unfinished backups: the writes that they protect never started."""
    warehouse, unapplied = services.warehouse, point.changes and not _changed_rows(services, run, point)
    made = {name: image for name, image in point.images.items() if not image.copy or warehouse.describe(image.copy)}
    kept = replace(point, images=made)
    if unapplied:
        kept = replace(kept, changes=None, images={name: image for name, image in made.items() if not image.replaced})
    warehouse.drop([table for table in point.tables if table not in kept.tables])
    return kept


def record_failed_run(services: Services, run: Run) -> bool:
    """Records what a failed run did to ODS, and returns whether it changed anything.

    The run's undo point stays open, because the run may be resumed.
    """
    with services.control.reading() as connection:
        point = store.of_run(connection, run.run_id)
    if point is None or point.ods_image is None or point.stage != "open" or run.status != Status.FAILED:
        return False
    stored, changed = services.warehouse.describe(point.ods_table), _changed_rows(services, run, point)
    reshaped = (images.columns_of(stored) if stored else None) != point.ods_image.columns
    if changed or reshaped:
        what = "rows" if changed else "columns"
        note = f"The {what} of ODS had already changed; `oceanload undo {run.group or run.job_name}` takes that back."
        # A table that is made anew holds only what was inserted.
        counts = {"rows_inserted": stored.rows if stored else 0} | point.expected if changed and point.expected else {}
        with services.control.writing() as connection:
            is_news = store.correct_record(connection, run, counts, note)
        if is_news:
            load_log.record(services.warehouse, replace(run, ods_rows=stored.rows if stored else 0), "failed")
    return changed or reshaped


def _changed_rows(services: Services, run: Run, point: Point) -> bool:
    """Whether the run changed rows of ODS.

    If its write began and is not recorded as finished, ODS itself is queried, because a warehouse job that was stopped
    may still have committed.
    """
    warehouse, sql, jobs = services.warehouse, services.warehouse.sql, Jobs(services, run)
    if jobs.finished(CHANGE) or not jobs.began(CHANGE):
        return jobs.finished(CHANGE)
    stored = warehouse.describe(point.ods_table)
    if stored is None or point.ods_image is None or stored.rows != point.ods_image.rows:
        return stored is not None
    tests = [f"{mark.name} = {sql.literal(point.opened_at)}" for mark in MARKS if stored.find(mark.name)]
    tests += [f"{names.RUN_ID} = {sql.string(point.run_id)}"] if stored.find(names.RUN_ID) else []
    found = warehouse.query(f"SELECT 1 FROM {sql.table(point.ods_table)} WHERE {any_holds(tests)} LIMIT 1")
    return sum(batch.num_rows for batch in found) > 0

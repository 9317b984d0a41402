"""Takes back the last run that changed a job's ODS table. An undo is a run that does all its work in step 1."""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from oceanload.control import undo as store
from oceanload.control.connection import Connection
from oceanload.control.runs import end_run, record_difference, set_run, set_state
from oceanload.load import feed, images, integrity, inverse, last_change, load_log, undo, watermarks
from oceanload.load.context import Load
from oceanload.load.jobs import Jobs
from oceanload.model.job import Job
from oceanload.model.names import WATERMARKS
from oceanload.model.plan import Plan, Watermark, from_json, to_json
from oceanload.model.position import FeedRecord, OdsRecord
from oceanload.model.publishing import group_published_together
from oceanload.model.runs import Phase, Run, Status
from oceanload.model.undo import Point
from oceanload.runtime import log
from oceanload.runtime.errors import OceanloadError, Refused, Unavailable, explain
from oceanload.runtime.frozen import frozen
from oceanload.services import Call, Services
from oceanload.steps import loading
from oceanload.warehouse.base import JobResult, Work

NOTHING = (
    "there is nothing to undo: no run has changed ODS within the time that extracts are kept, or since a new mask."
)


@frozen
class Undoable:
    run: Run
    drops_table: bool
    """The run was the table's first load, so the undo drops the table."""
    unfinished: bool
    """An undo of the run was interrupted. The job's next run finishes that undo first."""


class UndoJobs(Jobs):
    """Prefixes the names of an undo's warehouse jobs.

    A load may have to finish an undo first, and a run may use each name only once.
    """

    def perform(self, name: str, build: Callable[[], Work | None]) -> JobResult:
        return super().perform(f"undo_{name}", build)


def preview(services: Services, job: Job) -> Undoable | None:
    """Returns what an undo would take back. Only the control database is read."""
    point = newest_point(services, job)
    if point is None:
        return None
    drops = point.ods_image is not None and point.ods_image.columns is None
    return Undoable(services.runs.get(point.run_id), drops, point.stage == "undoing")


def take_back(call: Call) -> None:
    services, run = call.services, call.run
    point, asked = newest_point(services, run.job), run.request.options.get("run_id")
    if run.group_run_id and (point is None or point.stage != "undoing"):
        # The run that its group takes back did not change this job's table.
        with services.runs.fenced(run) as connection:
            end_run(connection, run.job_name, run.run_id, Status.COMPLETED, phase=Phase.CLOSED.value)
        return
    if point is None:
        raise Refused(NOTHING)
    if asked not in (None, point.run_id) and not run.group_run_id:
        raise Refused(f"the last run that changed ODS is {point.run_id}, not {asked}.", "Look at it before undoing it.")
    if point.stage != "undoing":
        if services.runs.get(point.run_id).group_run_id and (group := _group_of(services, run)):
            raise Refused(
                f"run {point.run_id} was published together with its group.",
                f"Undo all of it: `oceanload undo {group}`.",
            )
        require_undoable(services, run, point)
    undone, before = services.runs.get(point.run_id), _watermark(call, point)
    point, of_run, of_job, warnings = _restore(call, point)
    warnings += load_log.record(services.warehouse, replace(run, **of_run))
    counts = {"rows_inserted": undone.rows_deleted, "rows_updated": undone.rows_updated}
    counts["rows_deleted"] = undone.rows_inserted
    marks = {"watermark_before": _watermark_text(before), "watermark_after": _watermark_text(point.watermark)}
    result = {"undone": undone.run_id, "kind": undone.kind}
    closed = {"phase": Phase.CLOSED.value, "warnings": warnings, "result": result, **marks, **counts}
    with services.runs.fenced(run) as connection:
        _put_back(connection, run, point, of_job)
        set_run(connection, run, **of_run)
        end_run(connection, run.job_name, run.run_id, Status.WARNING if warnings else Status.COMPLETED, **closed)
    log.event("run_undone", f"{run.job_name}: run {undone.run_id} was undone", job=run.job_name, run_id=run.run_id)
    undo.discard(services, [point])


def require_undoable(services: Services, run: Run, point: Point) -> None:
    """Raises if the run cannot be undone. Call this before anything is restored."""
    if lost := last_change.lost_run(services, run):
        raise Refused(f"run {lost} changed ODS last, and the control database does not know of it, as after a restore.")
    images.require_restorable(services.warehouse, point)


def _group_of(services: Services, run: Run) -> str | None:
    """Returns the job's group, if the current parameters say that the group is published together."""
    catalog = services.catalog()
    return group_published_together(catalog, catalog.find("job_parameters", run.job_name) or {})


def finish(call: Call, point: Point) -> list[str]:
    """Finishes an interrupted undo, since ODS and the watermark may disagree until then. Returns the warnings."""
    if call.run.kind == "resync":
        # A resync relies on neither ODS nor the watermark, so it is the way out of an undo that cannot be finished.
        undo.discard(call.services, store.points(call.services.control, point.ods_table, "open", "kept", "undoing"))
        return [f"the undo of run {point.run_id} had been cut short, and is given up, with that of earlier runs."]
    point, of_run, of_job, warnings = _restore(call, point)
    begun_by = point.undone_by[0] if point.undone_by else call.run.run_id
    warnings += load_log.record(call.services.warehouse, replace(call.run, run_id=begun_by, **of_run), "undo")
    with call.services.runs.fenced(call.run) as connection:
        _put_back(connection, call.run, point, of_job)
    undo.discard(call.services, [point])
    return [f"the undo of run {point.run_id} had been cut short, and this run finished it first.", *warnings]


def newest_point(services: Services, job: Job) -> Point | None:
    return next(iter(store.points(services.control, job.ods_table, "open", "kept", "undoing")), None)


def _restore(call: Call, point: Point) -> tuple[Point, dict[str, Any], dict[str, Any], list[str]]:
    """Restores ODS and the watermark. Every statement can be repeated, so any later run can start over.

    Returns the point as it is now, the cells of `job_control` and of `job_state` that describe ODS, and warnings.
    """
    services, run, warehouse = call.services, call.run, call.services.warehouse
    if point.waits_for_group and (group := _group_of(services, run)):
        raise Refused(f"the undo of its group {group} was cut short.", f"Finish it with `oceanload undo {group}`.")
    state = services.runs.state(run.job_name)
    record, was_changed = integrity.inspect(warehouse, warehouse.describe(point.ods_table), state["ods_record"])
    if run.group_run_id and point.undone_by and point.undone_by[0] == run.run_id:
        record, was_changed = point.ods_record, point.ods_was_changed
    feed_record = from_json(FeedRecord, state["feed_record"] or "{}")
    undone_by = point.undone_by or (run.run_id, feed.next_time(feed_record, datetime.now(UTC)))
    point, intact = replace(point, stage="undoing", undone_by=undone_by), record is not None and not was_changed
    with services.runs.fenced(run) as connection:
        store.save(connection, point)
        set_state(connection, run, ods_rows=None, ods_record=None, in_step=None)
        if was_changed:
            record_difference(connection, run)
    jobs = UndoJobs(services, run, call.deadline)
    logged = inverse.undo_run(jobs, point, *undone_by)
    _put_watermark(jobs, _watermark(call, point), point.watermark)

    explained = intact and logged and not point.loses_columns and feed_record.complete_since is not None
    of_job: dict[str, Any] = {"feed_record": to_json(feed.after_run(run.job, feed_record, undone_by[1], explained))}
    of_job |= {"ods_rows": None} if was_changed else {}
    if stored := warehouse.describe(point.ods_table):
        known = (
            record.checksum - point.changes.checksum
            if record and intact and point.changes and not point.snapshot
            else None
        )
        checksum = integrity.measure(jobs) if known is None else known
        # With no version, the next run checks the checksum, and so notices an edit that was made during the undo.
        of_job["ods_record"] = to_json(OdsRecord(stored.name, stored.rows, checksum, None))
    of_run = {
        "ods_rows": stored.rows if stored else 0,
        "changes_logged": explained,
        "changed_at": undone_by[1].replace(tzinfo=None),
    }
    return point, of_run, of_job, _rebuild_targets(jobs, point)


def _put_back(connection: Connection, run: Run, point: Point, of_job: dict[str, Any]) -> None:
    store.put_back(connection, run, point)
    set_state(connection, run, **of_job)
    store.save(connection, replace(point, stage="spent"))


def _watermark(call: Call, point: Point) -> Watermark | None:
    return watermarks.read(call.services.warehouse, call.run.job.watermark_key) if point.incremental else None


def _watermark_text(watermark: Watermark | None) -> str | None:
    mark = watermark and watermark.mark(counts=watermark.value is not None)
    return None if mark is None else str(mark)


def _put_watermark(jobs: Jobs, now: Watermark | None, then: Watermark | None) -> None:
    sql, key = jobs.services.warehouse.sql, jobs.run.job.watermark_key
    if then is None and now:
        own = f"LOWER(TRIM({watermarks.KEY})) = {sql.string(key.lower())}"
        jobs.sql("watermark_row", f"DELETE FROM {sql.table(WATERMARKS)} WHERE {own}")
    elif then and then != now:
        mark = then.mark(counts=then.value is not None)
        if not watermarks.move(jobs, key, now, mark, then.fingerprint, then.date or jobs.run.started_at):
            raise Refused("somebody changed the watermark just now.", "Undo again.")


def _rebuild_targets(jobs: Jobs, point: Point) -> list[str]:
    """Rebuilds the mapping's targets with the parameters of the undone run, and returns the warnings.

    If the mapping fails, ODS stays undone.
    """
    if point.plan is None:
        return []
    then = jobs.services.runs.get(point.run_id).snapshot
    run = replace(jobs.run, snapshot=then | {"request": jobs.run.snapshot["request"]})
    try:
        return loading.build_targets(Load.of(replace(jobs, run=run), from_json(Plan, point.plan), 0, 0))
    except (Unavailable, Refused):
        raise
    except OceanloadError as error:
        return [f"the mapping's targets are not rebuilt until the next load: {explain(error)}"]

"""Removes an erasure's rows from one job, as a run that holds the job's lease. Each step can be repeated."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from oceanload.control import erasure as records
from oceanload.control import masks, positions, table_runs
from oceanload.control import undo as undo_points
from oceanload.control.runs import set_run, set_state
from oceanload.load import expressions, integrity, last_change, load_log, registry, rejects, undo
from oceanload.load.context import Load
from oceanload.load.erase_sql import KeyTest
from oceanload.load.jobs import Jobs
from oceanload.model import names
from oceanload.model.drift import Change
from oceanload.model.erasure import Wanted
from oceanload.model.plan import Plan, to_json
from oceanload.model.position import OdsRecord
from oceanload.operate.erase import bounds
from oceanload.operate.erase.survey import Holdings
from oceanload.steps import loading
from oceanload.values.formats import Formats
from oceanload.warehouse.base import Script

KEYS = "erasing"
"""The scratch table that holds the digests of the keys while their rows are deleted."""


def begin(jobs: Jobs) -> dict[str, Any]:
    """Marks the erasure as begun, so that a repeat finishes it, and makes the table's earlier runs impossible to undo.

    Returns the result that an earlier, unfinished erasure stored.
    """
    services, run = jobs.services, jobs.run
    earlier = table_runs.unfinished_erasure(services.control, run.job)
    noted = earlier.result if earlier and earlier.result else {}
    last_change.claim(services, run, datetime.now(UTC))
    points = undo_points.points(services.control, run.job.ods_table, "open", "kept")
    with services.runs.fenced(run) as connection:
        set_run(connection, run, result={"ods_after": noted.get("ods_after")})
        for point in points:
            undo_points.save(connection, replace(point, stage="spent"))
    return noted


def delete_rows(jobs: Jobs, found: Holdings, noted: dict[str, Any]) -> list[str]:
    """Deletes from all the lasting tables in one transaction, and updates the job's state. Returns warnings."""
    services, run, job, sql = jobs.services, jobs.run, found.job, jobs.services.warehouse.sql
    keys_table, keys = f"{job.stg_table}__{KEYS}", None
    found.scratch = [stored for stored in found.scratch if stored.name != keys_table]
    search, state = found.search(services), services.runs.state(run.job_name)
    if select := search.keys():
        services.warehouse.ensure_dataset(keys_table)
        jobs.sql("keys", f"CREATE OR REPLACE TABLE {(keys := sql.table(keys_table))} AS {select}")
    counted = jobs.sql("counts", search.counting(keys)).rows if found.lasting or found.scratch else []
    found.rows, live = {name: rows for name, rows, _ in counted if rows}, {name: rows for name, _, rows in counted}

    ods, after = search.table(job.ods_table), None
    record, was_changed = integrity.inspect(services.warehouse, ods, state["ods_record"])
    # An interrupted erasure may have changed ODS without updating `ods_record`. It stored the row count and checksum
    # that it would leave, so its change can be told from an outside one.
    if ods and record and (not was_changed or noted.get("ods_after") == [record.rows, record.checksum]):
        rows = found.rows.get(ods.name, 0)
        lost = jobs.sql("checksum_lost", search.checksum_lost(ods, keys)).rows[0][0] if rows else "0"
        after = [record.rows - rows, record.checksum - expressions.parse_checksum(lost)]
    # The source may have another version of such a row by now, so the next run compares every row.
    is_in_doubt = any(live.get(table) for table in (job.ods_table, job.rejects_table, registry.held_table(job)))
    with services.runs.fenced(run) as connection:
        set_run(connection, run, result={"ods_after": after}, rows_deleted=found.rows.get(job.ods_table, 0))
        if is_in_doubt:
            set_state(connection, run, ods_rows=None, in_step=None)

    _remove_bounds(jobs, found, search.key_test(keys))
    statements = search.deleting(found.rows, keys)
    jobs.perform("erase_rows", lambda: Script(statements) if statements else None)

    stored, cells = services.warehouse.describe(job.ods_table), _counts_left(jobs, state)
    if stored and after:
        cells["ods_record"] = to_json(OdsRecord(stored.name, after[0], after[1], None))
        cells |= {"ods_rows": after[0]} if record and state["ods_rows"] == record.rows and not is_in_doubt else {}
    of_run = {"ods_rows": stored.rows if stored else 0, "changes_logged": False}
    with services.runs.fenced(run) as connection:
        set_run(connection, run, **of_run)
        set_state(connection, run, **cells)
    return (
        load_log.record(services.warehouse, replace(run, ods_rows=stored.rows, changes_logged=False)) if stored else []
    )


def rebuild_targets(jobs: Jobs, found: Holdings) -> list[str]:
    """Rebuilds the mapping's targets, because their rows cannot be traced to rows of ODS. Returns warnings."""
    ods, shape, now = jobs.services.warehouse.describe(found.job.ods_table), found.shape, datetime.now(UTC)
    if not found.targets:
        return []
    if ods is None or shape is None:
        jobs.sql("targets", *(f"DROP TABLE IF EXISTS {jobs.services.warehouse.sql.table(t)}" for t in found.targets))
        return [f"{found.job.ods_table} is not loaded, so the mapping's targets are dropped until the next run."]
    plan = Plan(
        connection="",
        table=shape.as_source(),
        shape=shape,
        change=Change(),
        opened_at=now,
        to_date=now.replace(tzinfo=None),
        fingerprint="",
        replaces=False,
        whole=False,
        ods_exists=True,
        files=() if ods.find(names.FILE) else None,
    )
    return loading.build_targets(Load.of(jobs, plan, 0, 0))


def delete_copies(jobs: Jobs, found: Holdings, conditions: Sequence[Wanted]) -> None:
    """Deletes undo's copies, scratch tables and extracts whole, and clears texts and keys from the run records."""
    services, run, job = jobs.services, jobs.run, found.job
    undo.discard(services, undo_points.points(services.control, job.ods_table, "spent"))
    tables = dict.fromkeys([*(stored.name for stored in found.scratch), f"{job.stg_table}__{KEYS}"])
    jobs.sql("scratch", *(f"DROP TABLE IF EXISTS {services.warehouse.sql.table(table)}" for table in tables))
    for extract in found.extracts:
        extract.bucket.delete_folder(extract.folder)
    for runs in masks.earlier_runs(services.control, run):
        services.warehouse.forget_results([f"oceanload_{each.run_id}_" for each in runs])
        records.redact_filters(services.control, runs, conditions)
        masks.erase(services.control, runs, "rows were erased")


def _remove_bounds(jobs: Jobs, found: Holdings, is_erased: KeyTest | None) -> None:
    """Removes the erased keys from the stored range bounds.

    This must happen before the rows are deleted, because afterwards a repeated erasure could not find their keys.
    """
    services, formats = jobs.services, Formats.of(found.job)
    for name, position in records.stored_positions(services.control, found.job).items():
        ways = bounds.without_keys(position.ways, found.shape, found.criteria, formats, is_erased)
        with services.runs.fenced(jobs.run) as connection:
            positions.store(connection, name, replace(position, ways=ways))


def _counts_left(jobs: Jobs, state: dict[str, Any]) -> dict[str, Any]:
    """Returns the cells of `job_state` that count open rejects and held rows.

    It also stores the new count of unloadable rejects in the job's position.
    """
    services, job = jobs.services, jobs.run.job
    held, cells = services.warehouse.describe(registry.held_table(job)), {"open_rejects": 0}
    if services.warehouse.describe(job.rejects_table):
        counted = jobs.sql("rejects_left", rejects.count_open(services.warehouse.sql.table(job.rejects_table)))
        still, position = rejects.Open(*counted.rows[0]), positions.read(services.control, job.job_name)
        cells["open_rejects"] = still.rows
        if still.unloadable != position.unloadable:
            with services.runs.fenced(jobs.run) as connection:
                positions.store(connection, job.job_name, replace(position, unloadable=still.unloadable))
    return cells | ({"held_removals": held.rows} if held and state["held_removals"] else {})

"""Checks that every row read is accounted for, and records what the run did and what is known of ODS."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from oceanload import changes
from oceanload.control import positions
from oceanload.control.runs import advance, record_verdict, set_run, set_state
from oceanload.load import feed, integrity
from oceanload.load.context import Load
from oceanload.load.jobs import CHANGE
from oceanload.model.outcome import Outcome, Written
from oceanload.model.plan import next_watermark, stored_mark, to_json
from oceanload.model.position import NOT_ALL, OdsRecord, Position
from oceanload.model.runs import Phase, Status
from oceanload.runtime.errors import OceanloadError
from oceanload.steps.loading import Loaded, mapping_digest
from oceanload.storage.manifest import Manifest


def commit(load: Load, loaded: Loaded, manifest: Manifest) -> None:
    """Stores the run's counts, its verdict and the job's next position in one transaction.

    If the run fails here, its counts are still recorded, but the position stays where it was.
    """
    run, plan, written, outcome = load.run, load.plan, loaded.written, _with_coverage(load, loaded.written.outcome)
    of_run, of_job = ods_after(load, written)
    accounted = outcome.rejected + outcome.duplicates + outcome.inserted + outcome.updated + outcome.flagged
    failure = loaded.failure or _discrepancy(load, written, of_run["ods_rows"])
    of_run |= counts(outcome) | {"rows_extracted": written.staged}
    of_run["rows_unchanged"] = 0 if failure else max(written.staged - accounted, 0)
    warnings = [*run.warnings, *load.findings.warnings, *outcome.warnings]
    status = Status.RUNNING_WITH_WARNING if warnings else Status.RUNNING
    finder = changes.finder_of(plan, load.before)
    with load.jobs.services.runs.fenced(run) as connection:
        of_job["open_rejects"] = loaded.open_rejects.rows
        if failure:
            set_run(connection, run, **of_run)
            set_state(connection, run, in_step=None, **of_job)
        elif advance(connection, run, Phase.LOADED, warnings=warnings, status=status.value, **of_run):
            of_job["accepted_schema"] = to_json(plan.shape)
            positions.drop_notes(connection, run)
            if plan.partial or plan.source_may_lag:
                return record_verdict(connection, run, Outcome(), **of_job, ods_rows=None)
            # Clearing the recorded row count makes the next run compare every row, and so find what still differs.
            # Freed rows need that too, because they have not changed in the source.
            of_job["ods_rows"] = None if outcome.differences or loaded.open_rejects.freed else of_run["ods_rows"]
            record_verdict(
                connection, run, outcome, **of_job, held_removals=outcome.held, held_digest=written.held_digest
            )
            positions.store(connection, run.job_name, _next_position(load, outcome, manifest))
            if finder:
                finder.acknowledge(connection, run, plan)
    if failure:
        raise failure
    if finder:
        finder.back_up(load.jobs.services, load.job)
    return None


def counts(outcome: Outcome) -> dict[str, int]:
    """Returns the cells of `job_control` that count the run's rows by what happened to them."""
    kinds = ("inserted", "updated", "deleted", "rejected", "kept", "held")
    return {f"rows_{kind}": getattr(outcome, kind) for kind in kinds} | {"rows_duplicate": outcome.duplicates}


def ods_after(load: Load, written: Written) -> tuple[dict[str, Any], dict[str, Any]]:
    """The cells of `job_control` and of `job_state` that describe ODS and its feed after the write."""
    plan, jobs, warehouse = load.plan, load.jobs, load.warehouse
    reshaped, changed = load.was_reshaped(), jobs.began(CHANGE)
    stored = warehouse.describe(load.job.ods_table) if reshaped or changed else load.stored
    if stored is None:
        return {"ods_rows": 0}, {}
    before, version = plan.ods_record, warehouse.version(stored)
    if (checksum := written.table_checksum) is None:
        checksum = integrity.baseline(jobs, before) + written.checksum
        checksum += integrity.added_by_altering(jobs) if reshaped else 0
    # If anybody else may have written meanwhile, no version is recorded, and the next run checks the checksum.
    expected = written.version if changed else before and before.version
    record = OdsRecord(stored.name, stored.rows, checksum, version if version == expected else None)
    restarted = load.feed.complete_since is None or jobs.began("retype_ods", feed.CREATION)
    explained = bool(before and load.job.keep_changes and written.logged and not (plan.ods_was_changed or restarted))
    trimmed = feed.trim(jobs, feed.after_run(load.job, load.feed, written.changed_at, explained))
    changed_at = written.changed_at and written.changed_at.replace(tzinfo=None)
    of_run = {"ods_rows": stored.rows, "changes_logged": explained, "changed_at": changed_at}
    return of_run, {"ods_record": to_json(record), "feed_record": to_json(trimmed)}


def _with_coverage(load: Load, outcome: Outcome) -> Outcome:
    """Adds to the outcome how much of the table was compared.

    A resumed run may hold rows that it read before it stopped, so it cannot claim that ODS equals the source.
    """
    findings, resumed = load.findings, load.run.snapshot.get("resumed_at")
    if findings.share == 1 and resumed and datetime.fromisoformat(resumed).replace(tzinfo=UTC) > load.plan.opened_at:
        return replace(outcome, share=NOT_ALL, checked_since=load.run.started_at)
    return replace(outcome, share=findings.share, checked_since=findings.checked_since)


def _discrepancy(load: Load, written: Written, ods_rows: int) -> OceanloadError | None:
    """Returns an error if ODS did not grow or shrink by as many rows as the change set says."""
    before = load.plan.ods_rows
    if before is None or written.growth is None or ods_rows == before + written.growth:
        return None
    return OceanloadError(
        f"the counts do not add up: {load.job.ods_table} should hold {before + written.growth:,} rows and holds "
        f"{ods_rows:,}, so something else wrote to it during the run. The watermark has not moved.",
        "Run the job again.",
    )


def _next_position(load: Load, outcome: Outcome, manifest: Manifest) -> Position:
    before, position, highest = load.before, load.plan.position, stored_mark(manifest.highest_delta)
    mark = stored_mark(load.findings.watermark) or next_watermark(load.job, load.plan, highest)
    if load.plan.removal.takes_over:
        before = replace(before, judged="", judging_since=None)
    # If the window was read, its highest value replaces the stored one, whose row may have been deleted.
    shown = manifest.highest_delta if load.findings.window_read else before.highest
    judging_since = (before.rules == position.rules and before.judging_since) or load.run.started_at
    covered = outcome.share == 1 or (outcome.checked_since is not None and outcome.checked_since >= judging_since)
    judged = before.judged == position.judged or (covered and not outcome.held)
    return replace(
        position,
        mapping=mapping_digest(load),
        log=load.findings.log or position.log,
        highest=shown,
        watermark=None if mark is None else str(mark),
        judged=position.judged if judged else before.judged,
        judging_since=None if judged else judging_since,
        unloadable=outcome.unloadable,
        ways=load.findings.positions,
    )

"""Lets a run continue a read of the whole table that the job's last run began and did not finish.

The new run adopts the dead run's plan. The watermark's ceiling and the row version therefore date from before the first
row was read, so any change made in between is found: by the new run if it can, or else by the next.
"""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

from oceanload.changes.planning import Planning
from oceanload.changes.reading import Reading
from oceanload.changes.row_versions import planned_version
from oceanload.control import parts, positions
from oceanload.control.connection import Connection
from oceanload.control.database import now
from oceanload.extract import inherited, reads
from oceanload.extract.inherited import Inherited
from oceanload.model.allowance import LEAST_WEEKLY
from oceanload.model.job import AUTO, WHOLE
from oceanload.model.plan import Plan, plan_of, to_json
from oceanload.model.position import FINDINGS, NOT_ALL, Findings
from oceanload.model.runs import Run
from oceanload.runtime.errors import NotYet, Refused, Unavailable
from oceanload.runtime.frozen import frozen
from oceanload.services import Call
from oceanload.sources.abilities import Census, Versioned
from oceanload.steps import masking
from oceanload.storage.manifest import folder

LONGEST_PAUSE = timedelta(days=3)
LONGEST_PAUSE_OF_A_REFRESH = timedelta(hours=6)
"""A nightly full refresh must not deliver last night's rows."""
OLDEST_ROWS = timedelta(days=7)
_OUTAGES = (Refused.http_status, Unavailable.http_status)
_CATCH_UP_NOTE = "catching_up"


@frozen
class Resumption:
    dead: Run
    plan: Plan
    inherited: Inherited

    def record(self, connection: Connection, run: Run) -> None:
        own_notes = FINDINGS, inherited.NOTE, _CATCH_UP_NOTE, masking.BEGUN_NOTE
        parts.hand_over(connection, self.dead, run, own_notes)
        positions.add_note(connection, run, inherited.NOTE, to_json(self.inherited))


def find(planning: Planning, run: Run, plan: Plan) -> Resumption | None:
    """Returns the unfinished extraction that this run can continue, or None.

    `plan` is the plan that the run would follow if it started from the first row.
    """
    services, job = planning.services, run.job
    if not (plan.whole and reads.can_resume(job, plan)) or plan.partial or plan.source_may_lag:
        return None
    dead = parts.dead_extraction_before(services.control, run)
    if dead is None or dead.stopped_by or not (files := parts.written_files(services.runs, dead)):
        return None
    old = plan_of(dead)
    if (
        _parameters(dead) != _parameters(run)
        or _comparable_json(old, old) != _comparable_json(plan, old)
        or _filter_has_moved(planning, old, plan)
    ):
        return None
    rows, earlier = sum(file.row_count for file in files), inherited.of(services.control, dead)
    if earlier and earlier.rows == rows and dead.error_status not in _OUTAGES:
        # The dead run continued an extraction too, and added no row. The checkpoint itself may be why it failed.
        return None
    folders, since = (earlier.folders, earlier.since) if earlier else ((), dead.started_at)
    folders = (folder(dead), *folders)
    found = inherited.list_files(services.bucket(job.bucket), folders)
    if any(file.name not in found for file in files) or now() - since > OLDEST_ROWS:
        return None
    last = max(found[file.name].modified for file in files)
    seconds = (last - dead.started_at.replace(tzinfo=UTC)).total_seconds() + (earlier.seconds if earlier else 0)
    taken, pause = Inherited(dead.run_id, folders, rows, since, max(seconds, 0)), datetime.now(UTC) - last
    if pause > (LONGEST_PAUSE if job.incremental else LONGEST_PAUSE_OF_A_REFRESH):
        return None
    own = replace(old, opened_at=plan.opened_at, position=plan.position, compare_seconds=plan.compare_seconds)
    own = replace(own, ods_record=plan.ods_record, ods_was_changed=plan.ods_was_changed)
    return Resumption(
        dead, replace(own, position_is_valid=old.position_is_valid and plan.position_is_valid, restarted=False), taken
    )


def copy_inherited_files(call: Call, taken: Inherited) -> None:
    try:
        inherited.copy_files(call, taken)
    except inherited.FileLost:
        warning = f"a file of run {taken.run_id} is missing or damaged, so the table is read from its first row."
        parts.restart_extraction(call.services.runs, call.run, to_json(replace(call.plan, restarted=True)), [warning])
        raise NotYet(0) from None


def catch_up(reading: Reading, seconds_to_read: float) -> Findings | None:
    """Brings the rows that the run inherited up to date, before they are published.

    Returns findings with any listings that correct the extract, or None if the table is too large to compare.
    """
    plan, job, source = reading.plan, reading.job, reading.source
    rows, since = reads.all_rows(plan, job), planned_version(plan)
    if since and isinstance(source, Versioned):
        table = replace(rows.read, where=None)

        def count() -> Census:
            present = source.version(table)
            return source.census(table, since) if present and source.follows(present, since) else Census(-1, 0)

        census = reading.once(_CATCH_UP_NOTE, Census, count)
        if census == Census(reading.count_extracted(), 0):
            return Findings()
        if census.rows >= 0:
            changed = replace(rows, read=replace(table, changed_since=since))
            return reading.with_keys(reading.with_listing(Findings(corrects=True), "suspects", changed))
    of_refresh = (
        None if job.reconcile == WHOLE else LEAST_WEEKLY if job.reconcile == AUTO else job.reconcile.total_seconds()
    )
    seconds = plan.compare_seconds if job.incremental else of_refresh
    if seconds is not None and seconds <= seconds_to_read:
        return None
    with reading.charge_time():
        listing = reading.write_listing("compared", rows, seconds)
    return Findings(listings=(listing,), corrects=True) if listing.complete else None


def discount_inherited_rows(findings: Findings, taken: Inherited, rows: int) -> Findings:
    """Adjusts the findings of a run whose inherited rows could not be brought up to date.

    Only the rows that this run read itself count as compared.
    """
    warning = (
        f"{taken.rows:,} of {rows:,} rows were taken up from run {taken.run_id}, which did not finish. Changes to that "
        f"part of the table since {taken.since:%Y-%m-%d %H:%M} UTC come with the next run."
    )
    share = min(findings.share, 1 - taken.rows / max(rows, 1), NOT_ALL)
    return replace(findings, share=share, warnings=(*findings.warnings, warning))


def _parameters(run: Run) -> tuple[object, ...]:
    return run.kind, run.snapshot["cells"] | run.request.cells, run.request.variables


def _comparable_json(plan: Plan, old: Plan) -> str:
    """Returns the plan as JSON, for comparison with the dead run's plan `old`.

    The JSON leaves out whatever depends on when the plan was made, or on the digits that the dead run met while
    reading.
    """
    fields = tuple(replace(f, type=f.read_as) if f.name in old.digits else f for f in plan.shape.fields)
    plan = replace(plan, shape=replace(plan.shape, fields=fields), digits={}, restarted=False, position_is_valid=False)
    plan = replace(plan, expected_rows=0, ods_record=None, ods_was_changed=False)
    plan = replace(plan, opened_at=old.opened_at, to_date=old.to_date, variables={}, ways={}, compare_seconds=0)
    window = plan.window and replace(plan.window, ceiling=None, upper=None)
    return to_json(replace(plan, window=window, position=replace(plan.position, opened_at=None, log=None)))


def _filter_has_moved(planning: Planning, old: Plan, plan: Plan) -> bool:
    """Whether the filter may select other rows by now, just because time has passed."""
    text = planning.job.filter
    if not text:
        return False
    from oceanload.model.filters import settled_part

    if settled_part(text, getattr(planning.source, "dialect", None))[1]:
        return True
    return any(name in text.lower() for name, value in plan.variables.items() if old.variables.get(name) != value)

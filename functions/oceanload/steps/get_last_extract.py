"""Step 1: take the job's lease, snapshot its parameters, read the watermark and record the window."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from datetime import datetime
from typing import TYPE_CHECKING, Any

from oceanload.control import parts
from oceanload.control.connection import Connection
from oceanload.control.runs import (
    advance,
    end_run,
    phase_of,
    record_difference,
    record_drift,
    record_verdict,
    set_run,
    set_state,
)
from oceanload.extract import connect, sizes
from oceanload.load import feed, load_log, protection, renaming
from oceanload.load.integrity import Inspection
from oceanload.load.jobs import Jobs, abandon_others
from oceanload.model.catalog import Catalog
from oceanload.model.drift import resync_advice
from oceanload.model.outcome import Outcome
from oceanload.model.plan import Plan, from_json, to_json
from oceanload.model.position import FeedRecord
from oceanload.model.runs import Phase, Run, RunRequest, Status
from oceanload.runtime import log
from oceanload.runtime.errors import OceanloadError, Refused, Unavailable
from oceanload.runtime.lazy import start_imports
from oceanload.services import Call, Services
from oceanload.steps import calls, masking, planning, recovery, resume, table_settings, undo, unmasking
from oceanload.steps.calls import Answer, Reply
from oceanload.steps.opening import open_run
from oceanload.warehouse.base import Stored

if TYPE_CHECKING:
    from oceanload.steps.planning import Planner

_NEEDED_LATER = ("pyarrow", "oceanload.steps.source_to_gcs", "oceanload.steps.accounting")
_CHANGED = (
    "ODS is not as the last run left it: somebody has written to it, or the warehouse or the control database was "
    "restored. So it is compared with the source again."
)


def get_last_extract(
    services: Services,
    job: str,
    request: RunRequest | None = None,
    run_id: str | None = None,
    deadline: float | None = None,
) -> Reply:
    """Opens a run and plans it. With `run_id`, continues a run that is waiting for a file or applying a new mask."""
    request, catalog = request or RunRequest(), services.catalog()
    run = services.runs.get(run_id, job) if run_id else open_run(services, catalog, job, request)
    try:
        answer = plan_run(services, run, catalog, deadline)
    except Unavailable as error:
        if not run_id and request.request_id is None:
            # The caller has no id with which to retry this run, and the open run would hold the job's lease.
            calls.fail(services, run, error)
        raise
    run = answer.run
    window = {name: getattr(run, name) for name in ("from_date", "to_date", "from_value", "to_value")}
    shown = {name: value.isoformat() if isinstance(value, datetime) else value for name, value in window.items()}
    incremental = run.phase > Phase.CLAIMED and run.job.incremental and run.kind != "undo"
    shown = shown if incremental else dict.fromkeys(shown)
    return answer.reply | shown | {"parts": len(parts.parts_done(services.runs, run))}


def plan_run(services: Services, run: Run, catalog: Catalog, deadline: float | None = None) -> Answer:
    return calls.perform(services, run, Phase.CLAIMED, lambda call: _plan(call, catalog), deadline)


def _plan(call: Call, catalog: Catalog) -> None:
    run, job = call.run, call.run.job
    abandon_others(call.services, run.job_name)
    call.services.bucket(job.bucket)
    renaming.finish_interrupted(Jobs(call.services, run))
    cut_short = recovery.close_undo_points(call.services, job.ods_table)

    def protect(ods: Stored | None) -> list[str]:
        return protection.protect_existing_tables(Jobs(call.services, run), ods, catalog)

    if run.kind == "undo":
        protect(call.services.warehouse.describe(job.ods_table))
        return undo.take_back(call)
    finished = undo.finish(call, cut_short) if cut_short else []

    def attempt(name: str, warnings: list[str]) -> None:
        with connect.open_run_source(call.services, run, name) as source:
            call.services.warehouse.connect_early()
            planner = planning.Planner(call.services, catalog, job, run.request, name, source)
            if call.deadline is None:
                # With no time limit this process does the other steps too, and now has to wait for the warehouse.
                start_imports(*_NEEDED_LATER)
            closed = protect(planner.ods)
            unmasking.lift_masks(planner, run)
            planner.inspect()
            _plan_with(call, planner, finished + warnings + closed)

    return connect.first_available(job, attempt)


def _plan_with(call: Call, planner: "Planner", warnings: list[str], masked: Sequence[str] = ()) -> None:
    """Makes the plan and stores it. `masked` names the new masks that this call has already applied to stored data."""
    run = call.run
    if not planner.finder.has_work(planner, run.started_at):
        return _end_idle(call, planner, warnings)
    plan = planner.plan()
    if not (plan.change.stop or plan.change.refusal or run.kind == "verify"):
        table_settings.require_fit_tables(planner, plan)
    if not (masked or plan.change.stop or plan.change.refusal) and (late := masking.due_masks(planner, plan)):
        warnings += masking.apply(call, planner, plan, late)
        return _plan_with(call, replace(planner, inspection=Inspection()), warnings, list(late))
    if planner.ods:
        plan = replace(plan, change=replace(plan.change, masks=list(masked)))
    if plan.source_may_lag:
        warnings.append(f"{plan.connection} may lag, so only newer rows are taken from it, and nothing is compared.")
    if plan.reload_reason:
        warnings.append(f"everything is read again, because {plan.reload_reason}.")
    if plan.ods_was_changed and not plan.discards:
        warnings.append(_CHANGED)
    resumption = resume.find(planner, run, plan)
    plan, cuts = (resumption.plan, []) if resumption else (plan, sizes.cuts(run, plan, planner.source))

    with _planning_transaction(call) as connection:
        _record_drift(connection, run, plan, planner.state.get("drift") or [])
        if plan.ods_was_changed:
            record_difference(connection, run)
        if plan.change.stop:
            return _stop(connection, run, plan, warnings)
        if not plan.change.refusal:
            warnings += plan.change.warnings
            status = Status.RUNNING_WITH_WARNING if warnings else Status.RUNNING
            values = _window(plan) | {"plan": to_json(plan), "warnings": warnings, "status": status.value}
            advance(connection, run, Phase.PLANNED, **values)
            if resumption:
                return resumption.record(connection, run)
            return parts.create_parts(connection, run, plan.connection.lower(), cuts)
    raise OceanloadError(plan.change.refusal)


def _end_idle(call: Call, planner: "Planner", warnings: list[str]) -> None:
    """Ends a run that found nothing new to load. The last run's verdict stands if ODS is as that run left it."""
    run, state, (record, was_changed) = call.run, planner.state, planner.inspection
    rows = planner.ods.rows if planner.ods else None
    as_left = rows is not None and rows == state.get("ods_rows") and not planner.ods_differs
    share = int(as_left and state.get("in_step") is not None)
    outcome = Outcome(held=state["held_removals"], unloadable=planner.position.unloadable, share=share)
    jobs, logged = Jobs(call.services, run), from_json(FeedRecord, state["feed_record"] or "{}")
    if planner.ods and not run.job.keep_changes:
        feed.prepare(jobs, planner.ods, run.started_at)
        logged = FeedRecord(newest=logged.newest)
    cells = {"feed_record": to_json(feed.trim(jobs, logged))}
    if record and not was_changed:
        cells["ods_record"] = to_json(record)
    explained = "ods_record" in cells and logged.complete_since
    with _planning_transaction(call) as connection:
        if was_changed:
            record_difference(connection, run)
        record_verdict(connection, run, outcome, **cells)
        set_run(connection, run, ods_rows=rows, changes_logged=bool(explained))
    warnings = warnings + load_log.record(call.services.warehouse, call.services.runs.get(run.run_id))
    with _planning_transaction(call) as connection:
        end_run(
            connection, run.job_name, run.run_id, Status.WARNING if warnings else Status.COMPLETED, warnings=warnings
        )


@contextmanager
def _planning_transaction(call: Call) -> Iterator[Connection]:
    """Opens the transaction that stores the outcome of planning. If calls overlap, only the first may store one."""
    with call.services.runs.fenced(call.run) as connection:
        if phase_of(connection, call.run) != Phase.CLAIMED:
            raise Refused("another call has planned this run.")
        yield connection


def _window(plan: Plan) -> dict[str, Any]:
    window = plan.window
    start, counts = (window.start, window.counts) if window else (None, False)
    before = plan.watermark.mark(counts) if plan.watermark else None
    values: dict[str, Any] = {"to_date": plan.to_date, "watermark_before": None if before is None else str(before)}
    if window and counts:
        # The run's record has 64 bits for each bound. `watermark_before` and `watermark_after` hold any counter.
        bounds = {"from_value": start, "to_value": window.ceiling if window.upper is None else window.upper}
        return values | {name: at for name, at in bounds.items() if isinstance(at, int) and -(2**63) <= at < 2**63}
    return values | {"from_date": start} | ({"to_date": window.upper} if window and window.upper else {})


def _record_drift(connection: Connection, run: Run, plan: Plan, known: list[dict[str, str]]) -> None:
    current = [asdict(drift) for drift in plan.shape.drifts]
    for drift in current:
        if drift not in known:
            record_drift(connection, run, drift)
            log.event("schema_drift", drift["description"], "WARNING", job=run.job_name, run_id=run.run_id, **drift)
    if current != known:
        set_state(connection, run, drift=current)


def _stop(connection: Connection, run: Run, plan: Plan, warnings: list[str]) -> None:
    drift = plan.change.stop
    assert drift
    message = (
        f"stopped, because {drift.description} and on_{drift.kind}_field is {drift.policy}. ODS and the watermark are "
        f"untouched. Change the policy, or rebuild the table with {resync_advice(run.job)}."
    )
    if drift.policy == "stop_object":
        end_run(
            connection, run.job_name, run.run_id, Status.WARNING, warnings=[*warnings, message], stopped_by=drift.policy
        )
        return
    error = f"{run.job_name}: {message}"
    end_run(connection, run.job_name, run.run_id, Status.FAILED, error=error, error_status=500, stopped_by=drift.policy)
    log.event("run_failed", error, "ERROR", job=run.job_name, run_id=run.run_id)

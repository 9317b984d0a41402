"""Gives each job one verdict, which the console, `status`, alerts and the Python API all share."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any, NamedTuple

from oceanload.control.database import now
from oceanload.control.overview import JobOverview, RunBrief, job_overviews
from oceanload.control.progress import Progress, Queued, queued, running
from oceanload.load import watermarks
from oceanload.model.catalog import Catalog
from oceanload.model.events import abbreviate_names
from oceanload.model.job import job_problems
from oceanload.model.membership import Item, groups_of, resolve
from oceanload.model.runs import TASKS, VERIFYING, Phase, Status
from oceanload.model.schedule import MANUAL, live_schedules, parse_schedule
from oceanload.operate.redaction import Redactions, find_redactions
from oceanload.runtime.errors import NotFound, ParameterError, Refused
from oceanload.runtime.frozen import frozen
from oceanload.services import Services
from oceanload.verification.report import describe

GRACE = timedelta(hours=2)
"""How long after its schedule fired a job may still be waiting for its turn."""
_PATIENCE = timedelta(seconds=10)
"""How long a source may take to send its first rows before the run is shown as waiting."""


class Verdict(StrEnum):
    """The states that a job can be in, with the most urgent first."""

    FAILED = "failed"
    STALLED = "stalled"
    NOT_IN_STEP = "not_in_step"
    UNSCHEDULED = "unscheduled"
    OVERDUE = "overdue"
    IN_DOUBT = "in_doubt"
    WARNING = "warning"
    RUNNING = "running"
    WAITING = "waiting"
    NEVER_RUN = "never_run"
    PARTLY_COMPARED = "partly_compared"
    UP_TO_DATE = "up_to_date"
    DISABLED = "disabled"

    @property
    def rank(self) -> int:
        return list(Verdict).index(self)

    @property
    def needs_attention(self) -> bool:
        return self.rank < Verdict.RUNNING.rank


class Concern(NamedTuple):
    verdict: Verdict
    text: str
    run_id: str | None = None
    may_quote_values: bool = False
    """The text holds a run's error or warning."""


@frozen
class JobHealth:
    record: JobOverview
    concerns: list[Concern]
    """Everything that is wrong with the job. The cause of the verdict comes first, then the rest by urgency."""
    progress: Progress | None
    """The progress of the job's open run, of any kind."""
    waits_for: str | None
    next_run: datetime | None

    @property
    def job(self) -> str:
        return self.record.job

    @property
    def verdict(self) -> Verdict:
        if self.progress and not self.progress.alive:
            return Verdict.STALLED
        if self.waits_for:
            return Verdict.WAITING
        if self.progress:
            return Verdict.RUNNING
        if not self.record.enabled:
            return Verdict.DISABLED
        if self.concerns:
            return self.concerns[0].verdict
        if self.record.last_run is None:
            return Verdict.NEVER_RUN
        return Verdict.UP_TO_DATE if self.in_step else Verdict.PARTLY_COMPARED

    @property
    def needs_attention(self) -> bool:
        return self.verdict.needs_attention

    @property
    def reasons(self) -> list[str]:
        return [*filter(None, [self.waits_for]), *(concern.text for concern in self.concerns)]

    @property
    def in_step(self) -> bool | None:
        """True only if the newest run that changed or compared ODS showed all of ODS to equal the source."""
        return _in_step(self.record)

    @property
    def checked_share(self) -> float | None:
        """The share of the table that the newest finished run compared. A failed run has compared nothing."""
        look = _last_checking_run(self.record)
        return look.checked_share if look else None

    def state_of(self, run: RunBrief) -> str:
        """The status of one of the job's runs, as people are shown it."""
        alive = bool(self.progress and self.progress.alive and self.progress.run_id == run.run_id)
        return Verdict.WAITING.value if alive and self.waits_for else run_state(run, alive)

    def as_dict(self) -> dict[str, Any]:
        """A job of `status --json`."""
        job, run, loaded = self.record, self.record.last_run, self.record.last_success
        stalled = run and not run.finished_at and self.verdict == Verdict.STALLED
        return {
            "job": job.job,
            "enabled": job.enabled,
            "verdict": self.verdict.value,
            "reasons": self.reasons,
            "status": Verdict.STALLED.value if stalled else run and run.status,
            "run_id": run and run.run_id,
            "started_at": run and f"{run.started_at.isoformat()}Z",
            "age_seconds": loaded and round((now() - loaded.started_at).total_seconds()),
            "watermark": job.watermark,
            "in_step": self.in_step,
            "checked_share": self.checked_share,
            "in_step_at": job.in_step_at and f"{job.in_step_at.isoformat()}Z",
            "checked_since": job.checked_since and f"{job.checked_since.isoformat()}Z",
            "open_rejects": job.open_rejects,
            "held_removals": job.held_removals,
            "drift": job.drift,
            "warnings": _standing_warnings(job),
            "error": run.error if run and not run.undone_by else None,
        }


def run_state(run: RunBrief, alive: bool) -> str:
    """A run's status, or else `stalled`, `undone` or `cancelled`. `alive` says that something is working on it."""
    if not run.finished_at:
        return run.status if alive else Verdict.STALLED.value
    if run.undone_by:
        return "undone"
    return "cancelled" if run.stopped_by == "cancel" else run.status


def job_health(services: Services, names: Sequence[str] = (), catalog: Catalog | None = None) -> list[JobHealth]:
    """The health of the named jobs and groups, or of all jobs, with the most urgent first."""
    catalog, moment = catalog or services.catalog(), now()
    going = running(services.control)
    open_runs, tasks = {run.job: run for run in going}, {task.job.lower(): task for task in queued(services.control)}
    records = job_overviews(services.control, catalog, jobs_named(catalog, names) if names else None)
    hidden = find_redactions(services.control, catalog)
    firings = {
        s.name.lower(): (next(s.firings(moment), None), s.latest(moment - GRACE)) for s in live_schedules(catalog)
    }

    def health(job: JobOverview) -> JobHealth:
        run, task = open_runs.get(job.job), tasks.get(job.job.lower())
        coming, due = firings.get(job.schedule.lower(), (None, None)) if job.enabled else (None, None)
        concerns = [*_run_concerns(job, run), *_data_concerns(job)]
        if job.enabled:
            concerns += _parameter_concerns(catalog, job, due, scheduled=job.schedule.lower() in (MANUAL, *firings))
        if run and run.alive:
            waits_for = _run_wait_reason(services, catalog, run, going)
        else:
            waits_for = _queue_wait_reason(catalog, task, going) if task else None
        ranked = sorted(dict.fromkeys(concerns), key=lambda each: (each.verdict != Verdict.STALLED, each.verdict.rank))
        return JobHealth(job, ranked, run, waits_for, coming)

    found = (health(_withheld(record, hidden)) for record in records)
    return sorted(found, key=lambda each: (each.verdict.rank, each.job.lower()))


def _withheld(job: JobOverview, hidden: Redactions) -> JobOverview:
    runs: dict[str, Any] = {name: hidden.run(run) for name, run in vars(job).items() if isinstance(run, RunBrief)}
    return replace(job, **runs)


def status_report(services: Services, names: Sequence[str] = ()) -> dict[str, Any]:
    """What `status --json` prints."""
    return {"jobs": [each.as_dict() for each in job_status(services, names)]}


def job_status(services: Services, names: Sequence[str] = ()) -> list[JobHealth]:
    """`job_health` with the watermarks that the warehouse holds, since a person may have set one by hand."""
    catalog = services.catalog()
    found = job_health(services, names, catalog)
    # While a run holds DuckDB's file, show the control database's copy of the watermarks.
    if not found or (any(run.alive for run in running(services.control)) and services.warehouse.sql.is_local):
        return found
    stored = watermarks.read_all(services.warehouse)

    def mark(job: str) -> str | None:
        cells = catalog.valid_values(job, "watermark_key", "additional_filter")
        row = stored.get(str(cells.get("watermark_key", job)).lower()) if "additional_filter" in cells else None
        value = row and row.mark(row.value is not None)
        return None if value is None else str(value)

    return [replace(each, record=replace(each.record, watermark=mark(each.job))) for each in found]


def jobs_named(catalog: Catalog, names: Sequence[str]) -> list[str]:
    """The names of the jobs, with each group expanded to all the jobs below it."""
    jobs: list[str] = []
    for action, name in (resolve(catalog, name) for name in names):
        if action == "flow":
            raise NotFound(f"{name} is a flow.", "See `oceanload flows status`.")
        members = (job for job in catalog.names("job_parameters") if name in groups_of(catalog, Item("job", job)))
        jobs += [name] if action == "job" else members
    return list(dict.fromkeys(jobs))


def _last_checking_run(job: JobOverview) -> RunBrief | None:
    """The newest run that ended, of the kinds that change ODS or compare it."""
    runs = job.last_run, job.last_success, job.last_verify, job.last_correction
    return max((run for run in runs if run and run.finished_at), key=lambda run: run.started_at, default=None)


def _in_step(job: JobOverview) -> bool | None:
    if job.in_step is False or job.held_removals or _verify_concern(job):
        return False
    look = _last_checking_run(job)
    return True if job.in_step and look and look.in_step else None


def _verify_concern(job: JobOverview) -> Concern | None:
    """A concern about the differences that the last verification found, unless they have been mended since."""
    verify = job.last_verify
    if verify is None or not verify.result or verify.result["clean"] or _is_settled(job, verify):
        return None
    text = f"{_run_label(verify.kind, verify.started_at)}: {describe(verify.result)}"
    return Concern(Verdict.NOT_IN_STEP, text, verify.run_id)


def _is_settled(job: JobOverview, run: RunBrief) -> bool:
    """Whether a run after `run` has shown ODS to be in step, or has rebuilt it."""
    rebuilt = job.last_resync if job.last_resync and job.last_resync.status != Status.FAILED else None
    shown = (each for each in (job.last_success, job.last_verify) if each and each.in_step)
    return any(later and later.started_at > run.started_at for later in (rebuilt, *shown))


def _run_concerns(job: JobOverview, progress: Progress | None) -> Iterator[Concern]:
    if progress and not progress.alive:
        again = "Run the job again, which takes over safely" if progress.kind == "load" else "Start it again"
        text = f"{_run_label(progress.kind, progress.started_at)} never finished: nothing is working on it. {again}."
        yield Concern(Verdict.STALLED, text, progress.run_id)
    if (last := job.last_run) and last.status == Status.FAILED and not last.undone_by:
        yield Concern(Verdict.FAILED, _error(last), last.run_id, may_quote_values=True)
    look = _last_checking_run(job)
    if look and look.kind == "undo" and look.status != Status.FAILED:
        undo = _run_label(look.kind, look.started_at)
        text = f"{undo} put ODS back to an earlier state. The next run loads the source again."
        yield Concern(Verdict.WARNING, text, look.run_id)
    for run in (job.last_resync, job.last_correction, job.last_verify):
        if run is None or run.status != Status.FAILED or run == last:
            continue
        if run.kind == "undo" and run.error_status == Refused.http_status:
            # Say nothing once a load has followed, because another undo would then undo that load.
            if not (last and last.started_at > run.started_at):
                text = f"{_run_label(run.kind, run.started_at)} was cut short. The job's next run finishes it first."
                yield Concern(Verdict.IN_DOUBT, text, run.run_id)
        elif run.stopped_by == "cancel":
            if not _is_settled(job, run):
                changed = f"{run.rows_changed:,} row{'s' * (run.rows_changed != 1)}"
                text = f"{_run_label(run.kind, run.started_at)} was cancelled after it had changed {changed} of ODS."
                yield Concern(Verdict.IN_DOUBT, f"{text} Start it again, or undo it.", run.run_id)
        elif run.error_status == Refused.http_status and run != job.last_verify:
            # The load that took over did not do this run's work, so only a verification can vouch for ODS.
            if not _is_settled(replace(job, last_success=None), run):
                text = f"{_run_label(run.kind, run.started_at)} never finished. Start it again, or verify the job."
                yield Concern(Verdict.IN_DOUBT, text, run.run_id)
        elif not _is_settled(job, run):
            text = f"{_run_label(run.kind, run.started_at)} failed: {_error(run)}"
            yield Concern(Verdict.IN_DOUBT, text, run.run_id, may_quote_values=True)


def _data_concerns(job: JobOverview) -> list[Concern]:
    """The concerns about a job's rows.

    Held and rejected rows get their own sentence only if the last load's warnings do not mention them.
    """
    run, in_step, warnings = job.last_run, _in_step(job), _standing_warnings(job)
    verdict = Verdict.NOT_IN_STEP if in_step is False else Verdict.WARNING
    found = list(filter(None, [_verify_concern(job)]))
    if job.held_removals and not (run and run.rows_held and warnings):
        held = f"{_rows(job.held_removals)} gone from the source, and held in ODS until someone allows the deletes."
        found.append(Concern(verdict, held))
    if job.open_rejects and not in_step and not (run and _met_rejects(run) and warnings):
        found.append(Concern(verdict, f"{_rows(job.open_rejects)} rejected, and not in ODS."))
    found += [Concern(verdict, warning, run.run_id, may_quote_values=True) for warning in warnings if run]
    if in_step is False and not found and not (run and run.error):
        found.append(Concern(verdict, "A known difference from the source is left. Verify the job to see it."))
    return found


def _standing_warnings(job: JobOverview) -> list[str]:
    """The last load's warnings, unless all were about rejected or held rows that have since been dealt with."""
    run = job.last_run
    if run is None or run.undone_by:
        return []
    rejects_gone = _met_rejects(run) and not job.open_rejects and job.in_step is not False
    mended = rejects_gone + bool(run.rows_held and not job.held_removals)
    return [] if mended >= len(run.warnings) else run.warnings


def _met_rejects(run: RunBrief) -> bool:
    """Whether the run rejected rows, or found rejects that earlier runs had left open."""
    return bool(run.rows_rejected) or (run.in_step is False and not run.rows_held)


def _parameter_concerns(catalog: Catalog, job: JobOverview, due: datetime | None, scheduled: bool) -> Iterator[Concern]:
    run = job.last_run
    if not scheduled:
        try:
            parse_schedule(catalog.row("schedules", job.schedule, "schedule"))
            cause = f"its schedule {job.schedule} is disabled. Enable it, or set schedule to manual."
        except ParameterError as error:
            cause = str(error) if error.parameter == "schedule" else f"its schedule {job.schedule} is wrong: {error}"
        yield Concern(Verdict.UNSCHEDULED, f"Nothing starts this job: {cause}")
    if due and run and run.finished_at and run.finished_at < due:
        yield Concern(Verdict.OVERDUE, f"It was due at {due:%Y-%m-%d %H:%M}, and has not run since.")
    try:
        problems = job_problems(catalog.effective(job.job).cells)
    except ParameterError as error:
        problems = [error]
    if problems and not (run and run.status == Status.FAILED):
        yield Concern(Verdict.WARNING, f"The next run will fail: {problems[0]}")


def _run_label(kind: str, started_at: datetime) -> str:
    return f"The {kind} of {started_at:%Y-%m-%d %H:%M}"


def _error(run: RunBrief) -> str:
    return (run.error or "").removeprefix(f"{run.job_name}: ")


def _rows(count: int) -> str:
    return "1 row is" if count == 1 else f"{count:,} rows are"


def _queue_wait_reason(catalog: Catalog, task: Queued, going: Sequence[Progress]) -> str:
    job_class = (task.job_class or "").lower()
    rivals = [run.job for run in going if run.alive and job_class and run.job_class == job_class]
    most = catalog.find("job_classes", job_class) or {}
    if rivals and (limit := most.get("max_running") or "").isdigit() and len(rivals) >= int(limit):
        return (
            f"It waits for its class {most['name']}, which runs {limit} at a time "
            f"and is running {abbreviate_names(rivals)}."
        )
    return "It waits for its turn behind the jobs that were started with it."


def _run_wait_reason(services: Services, catalog: Catalog, run: Progress, going: Sequence[Progress]) -> str | None:
    """Says what an open run is waiting for, or returns None if the run is working."""
    if run.pid and run.pid in services.warehouse.waiting_processes():
        return "It waits for another program to close the DuckDB file. Only one at a time can have it open."
    cells = catalog.valid_values(run.job, "source_table", "wait_for_file")
    if run.task == TASKS[Phase.CLAIMED] and run.kind not in VERIFYING and "wait_for_file" in cells:
        glob, longest = cells.get("source_table"), cells["wait_for_file"]
        return f"It waits for a complete file that matches {glob}, for up to {longest}."
    if run.connection and not run.reading:
        readers = [other.job for other in going if other.alive and other.reading and other.connection == run.connection]
        if readers:
            return (
                f"It waits for its turn to read {run.connection}, which is being read by {abbreviate_names(readers)}."
            )
    if run.reading and not run.rows and now() - run.started_at > _PATIENCE:
        return f"It waits for the first rows from {run.connection}. The query is slow, or the table is locked."
    return None

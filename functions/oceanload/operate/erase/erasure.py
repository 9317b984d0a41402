"""An erasure from start to end: survey, refuse or take the leases, remove, wipe the free space, and give a receipt."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial

from oceanload.control import erasure as records
from oceanload.control import masks, table_runs
from oceanload.control import undo as undo_points
from oceanload.control.heartbeat import keep_alive
from oceanload.control.runs import Claim, end_run
from oceanload.load.jobs import Jobs, abandon_others, charged_to
from oceanload.model.catalog import Catalog
from oceanload.model.erasure import Wanted, parse_conditions
from oceanload.model.membership import Item, groups_of, resolve
from oceanload.model.runs import Run, RunRequest, Status
from oceanload.operate.erase import removal, survey
from oceanload.operate.erase.sources import why_rows_would_return
from oceanload.operate.erase.survey import Holdings
from oceanload.runtime import log
from oceanload.runtime.errors import AlreadyRunning, OceanloadError, ParameterError, Refused, Unavailable, did_you_mean
from oceanload.runtime.frozen import frozen
from oceanload.services import Services
from oceanload.steps import calls

_BIGQUERY = (
    "BigQuery's time travel keeps the rows for two to seven days, and its fail-safe for seven more.",
    "BigQuery keeps the results of earlier queries for a day.",
)
_CLOUD_STORAGE = (
    "Cloud Storage keeps deleted extracts for the bucket's soft-delete period, and under object versioning."
)
_SERVER = "The control database's server keeps overwritten rows in its logs and unused space for a time."
_ALWAYS = (
    "Backups, logs, alerts that were sent, and a disk's unused space.",
    "Tables that others derived, such as dbt's models, and tables that a job no longer names.",
)


@frozen
class JobReceipt:
    job: str
    run_id: str | None
    rows: dict[str, int]
    """The number of erased rows in each table.

    Undo's copies and scratch tables are dropped whole, but only their matching rows are counted.
    """
    rows_staying: int
    """The number of rows that matched once and have other values now. Their current versions stay."""
    targets_rebuilt: list[str]
    undo_points: int
    extracts: int
    run_records: int
    warnings: list[str]


@dataclass
class Receipt:
    """What an erasure removed or would remove. The erased values appear nowhere in it except in `refusals`."""

    columns: list[str]
    erased: bool = False
    """False if the rows were only counted, and nothing was changed."""
    jobs: list[JobReceipt] = field(default_factory=list)
    nothing_found: list[str] = field(default_factory=list)
    lacking: dict[str, list[str]] = field(default_factory=dict)
    """By job, the columns that it has not stored. Such a job is not searched."""
    refusals: list[str] = field(default_factory=list)
    out_of_reach: list[str] = field(default_factory=list)


def erase(services: Services, names: Sequence[str], where: Sequence[str], agreed: bool = False) -> Receipt:
    """Erases the matching rows from the named jobs and groups, or only counts them if `agreed` is false.

    If any job blocks the erasure, this raises before anything is changed.
    """
    conditions, catalog = parse_conditions(where), services.catalog()
    with services.warehouse.session():
        named = {}
        for name in _job_names(catalog, names):
            with _annotating_errors(name):
                named[name] = survey.list_holdings(services, catalog, name, conditions)
        searched = [found for found in named.values() if found.criteria]
        if not searched:
            raise _no_such_column(list(named.values()), conditions)
        receipt = Receipt([each.column for each in conditions])
        for found in searched:
            with _annotating_errors(found.job.job_name):
                survey.count_rows(services, found)
            receipt.refusals += _refusals(services, catalog, found)
        concerned = _with_readers(services, catalog, named, receipt)
        receipt.lacking = {name: found.lacking for name, found in named.items() if found.lacking}
        receipt.nothing_found = [found.job.job_name for found in searched if found.job.job_name not in concerned]
        receipt.out_of_reach = _out_of_reach(services, searched, conditions)
        if not agreed:
            receipt.jobs = [_job_receipt(found) for found in concerned.values()]
            return receipt
        if receipt.refusals:
            raise Refused("nothing was erased.\n" + "\n".join(receipt.refusals))
        for found in (*searched, *concerned.values()):
            if run_id := records.running(services.control, found.job):
                error = AlreadyRunning(
                    f"run {run_id} is still going, so nothing was erased.", "Wait for it, or cancel it."
                )
                raise error.annotate(found.job.job_name)
        receipt.jobs, receipt.erased = _remove(services, catalog, list(concerned.values()), conditions), True
    return receipt


def _job_names(catalog: Catalog, names: Sequence[str]) -> list[str]:
    """Expands each group to all its jobs. Disabled jobs are included, because they still have their data."""
    found: list[str] = []
    for item in (resolve(catalog, name) for name in names):
        if item.action == "flow":
            raise ParameterError(f"{item.name} is a flow.", "Name the jobs or groups to erase from.")
        members = (job for job in catalog.names("job_parameters") if item.name in groups_of(catalog, Item("job", job)))
        found += [item.name] if item.action == "job" else members
    return list(dict.fromkeys(found))


def _no_such_column(named: Sequence[Holdings], conditions: Sequence[Wanted]) -> ParameterError:
    who = f"{named[0].job.job_name} has not" if len(named) == 1 else f"none of the {len(named)} jobs has"
    nowhere = [each.column for each in conditions if all(each.column in found.lacking for found in named)]
    if not nowhere:
        return ParameterError(f"{who} stored all of {', '.join(each.column for each in conditions)}.", "Fix --where.")
    hint = did_you_mean(nowhere[0], [name for found in named for name in found.column_names])
    return ParameterError(f"{who} stored a column {nowhere[0]}{hint}.", "Fix --where.")


def _refusals(services: Services, catalog: Catalog, found: Holdings) -> list[str]:
    job, reasons = found.job, []
    if found.criteria and job.enabled:
        reasons.append(why_rows_would_return(services, catalog, found))
    if undo_points.points(services.control, job.ods_table, "undoing"):
        reasons.append(f"an undo was cut short. Finish it with `oceanload undo {job.job_name}`.")
    return [f"{job.job_name}: {reason}" for reason in reasons if reason]


def _with_readers(
    services: Services, catalog: Catalog, named: dict[str, Holdings], receipt: Receipt
) -> dict[str, Holdings]:
    """The jobs that have something to erase, and every job, named or not, whose mapping has copied from them."""
    concerned = {}
    for name in survey.in_mapping_order(catalog, [found.job for found in named.values() if found.is_concerned]):
        found = named.get(name)
        if found is None or not found.criteria:
            with _annotating_errors(name):
                found = survey.list_holdings(services, catalog, name, ())
                survey.list_records(services, found)
            receipt.refusals += _refusals(services, catalog, found)
        concerned[name] = found
    return concerned


def _remove(
    services: Services, catalog: Catalog, surveyed: Sequence[Holdings], conditions: Sequence[Wanted]
) -> list[JobReceipt]:
    """Takes every job's lease, removes the rows and wipes the free space.

    No run ends before the free space is wiped, so an interrupted erasure always stays marked as unfinished.
    """
    runs: list[Run] = []
    try:
        with ExitStack() as heartbeats:
            for found in surveyed:
                with _annotating_errors(found.job.job_name):
                    runs.append(_claim(services, catalog, found))
                heartbeats.enter_context(keep_alive(partial(services.runs.renew_lease, runs[-1]), services.runs.lease))
            receipts = _remove_under_leases(services, catalog, list(zip(runs, surveyed, strict=True)), conditions)
            services.warehouse.wipe_free_space()
            if not masks.wipe_free_space(services.control):
                raise Unavailable(
                    "another program is reading the control database, so its log is not wiped.", "Close it."
                )
        with services.control.writing() as connection:
            for run, receipt in zip(runs, receipts, strict=True):
                services.runs.renew(connection, run)
                status = Status.WARNING if receipt.warnings else Status.COMPLETED
                end_run(connection, run.job_name, run.run_id, status, warnings=receipt.warnings, announced=True)
    except (Exception, KeyboardInterrupt) as error:
        # Store a fixed message: the warehouse's error may quote a row, and this run's record outlives the erasure.
        for run in runs:
            calls.fail(services, run, OceanloadError("the erasure did not finish.", "Repeat it."))
        if isinstance(error, OceanloadError) and len(runs) == len(surveyed):
            error.remedy = f"{error.remedy} The erasure is not complete: repeat it.".strip()
        raise
    for run in runs:
        log.event("rows_erased", f"{run.job_name}: rows were erased", job=run.job_name, run_id=run.run_id)
    return receipts


def _remove_under_leases(
    services: Services, catalog: Catalog, claimed: Sequence[tuple[Run, Holdings]], conditions: Sequence[Wanted]
) -> list[JobReceipt]:
    """Deletes the rows of all jobs before it rebuilds any mapping, because a mapping may read several jobs' tables."""
    work: list[tuple[Jobs, Holdings, list[str]]] = []
    for run, surveyed in claimed:
        with _working(services, run):
            abandon_others(services, run.job_name)
            # A run may have come and gone since the survey.
            found = survey.list_holdings(services, catalog, run.job_name, conditions if surveyed.criteria else ())
            survey.list_records(services, found)
            jobs, found.staying = Jobs(services, run), surveyed.staying
            noted = removal.begin(jobs)
            work.append((jobs, found, removal.delete_rows(jobs, found, noted) if found.criteria else []))
    for jobs, found, warnings in work:
        with _working(services, jobs.run):
            removal.delete_copies(jobs, found, conditions)
            warnings += removal.rebuild_targets(jobs, found)
    return [_job_receipt(found, jobs.run.run_id, warnings) for jobs, found, warnings in work]


def _claim(services: Services, catalog: Catalog, found: Holdings) -> Run:
    name = found.job.job_name
    snapshot = {"cells": catalog.effective(name).cells, "origins": {}, "rows": catalog.rows_of(name)}
    request = RunRequest(kind=table_runs.ERASE)
    return services.runs.claim(Claim(name, request, snapshot, in_process=True, target=found.job.ods_table))


def _job_receipt(found: Holdings, run_id: str | None = None, warnings: Sequence[str] = ()) -> JobReceipt:
    order = [stored.name for stored in (*found.lasting, *found.scratch)]
    rows = {name: found.rows[name] for name in order if name in found.rows}
    counts = found.undo_points, len(found.extracts), found.runs
    return JobReceipt(found.job.job_name, run_id, rows, found.staying, found.targets, *counts, list(warnings))


def _out_of_reach(services: Services, searched: Sequence[Holdings], conditions: Sequence[Wanted]) -> list[str]:
    jobs, places = [found.job for found in searched], []
    for job in jobs:
        if not job.enabled:
            places.append(f"{job.job_name} is not enabled, so its source was not asked. It may still have the rows.")
        if records.parameters_name_a_value(services.control, job, conditions):
            places.append(
                f"The filter of {job.job_name} names a value, or once did. Its parameters, their audit trail and the "
                "records of later runs keep it."
            )
    places += [] if services.warehouse.sql.is_local else _BIGQUERY
    places += [_CLOUD_STORAGE] if any(services.bucket(job.bucket).uri("").startswith("gs://") for job in jobs) else []
    places += [] if services.control.is_sqlite else [_SERVER]
    return [*places, *_ALWAYS]


@contextmanager
def _working(services: Services, run: Run) -> Iterator[None]:
    with _annotating_errors(run.job_name), charged_to(services, run):
        yield


@contextmanager
def _annotating_errors(job: str) -> Iterator[None]:
    try:
        yield
    except OceanloadError as error:
        error.annotate(job)
        raise

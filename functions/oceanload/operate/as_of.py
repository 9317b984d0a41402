"""Answers a query from the ODS tables as they stood at an earlier time, and names the run behind each table."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time
from itertools import chain
from typing import TYPE_CHECKING

from oceanload.control import table_runs
from oceanload.load import as_of, integrity, registry
from oceanload.model.catalog import Catalog
from oceanload.model.drift import Shape
from oceanload.model.job import Job, parse_job, target_defaults
from oceanload.model.plan import from_json
from oceanload.model.position import FeedRecord
from oceanload.model.runs import Run
from oceanload.model.table_references import Reference, references, replace_tables
from oceanload.runtime.errors import OceanloadError, ParameterError, Refused, did_you_mean
from oceanload.runtime.frozen import frozen
from oceanload.services import Services
from oceanload.warehouse.base import Stored
from oceanload.warehouse.dialect import Dialect

if TYPE_CHECKING:
    import pyarrow as pa


@frozen
class Origin:
    """Where a table's rows at the time came from."""

    table: str
    run_id: str | None
    """The last run that had changed the table by then. None if neither the feed nor a run's record names that run."""
    changed_at: datetime | None
    run: Run | None
    """The record of the run `run_id`, unless the record has expired."""
    checked_by: Run | None
    """A later run that changed nothing, and was the last by then to say whether the table was in step."""
    erased_by: Run | None
    """The last erasure, if it came after the time asked for. The erased rows are missing from the past too."""


@frozen
class Answer:
    batches: Iterator["pa.RecordBatch"]
    origins: list[Origin]
    read_as_now: list[str]
    """The other things that the query reads, such as views or tables that no job loads.

    They are read as they are now.
    """


@frozen
class _Past:
    job: Job
    ods: Stored
    feed: Stored
    key: tuple[str, ...]
    complete_since: datetime


def parse_moment(text: str) -> datetime:
    """A time with no zone is in UTC, and a bare date is the end of that day."""
    try:
        is_date = len(text.strip()) <= len("2026-01-31")
        moment = (
            datetime.combine(date.fromisoformat(text.strip()), time.max)
            if is_date
            else datetime.fromisoformat(text.strip())
        )
        moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise ParameterError(
            f"--as-of {text[:100]!r} is not a time.", "Write it like 2026-01-31 or '2026-01-31 18:00+01:00'."
        ) from None
    if moment > (now := datetime.now(UTC)):
        raise ParameterError(
            f"--as-of {moment_text(moment)} lies in the future: it is now {moment_text(now)}.", "Give an earlier time."
        )
    return moment


def moment_text(moment: datetime) -> str:
    """Formats a time as `--as-of` accepts it. A time without a zone, as the control database stores it, is in UTC."""
    return str(moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC))


def query(services: Services, text: str, moment: datetime) -> Answer:
    warehouse, sql, jobs = services.warehouse, services.warehouse.sql, _jobs_by_table(services.catalog())
    found = {reference: jobs.get(_table_name(sql, reference)) for reference in references(text, sql.name)}
    tables = {reference: job for reference, job in found.items() if not reference.qualifies_column}
    others = list(dict.fromkeys(".".join(reference.parts) for reference, job in tables.items() if job is None))
    read = {job.job_name: job for job in tables.values() if job}
    if not read:
        hint = did_you_mean(others[0], [job.ods_table for job in jobs.values()]) if others else ""
        raise ParameterError(
            f"the query names no job's ODS table{hint}, and only those can be read as they stood.",
            "Name the ODS tables themselves, not views of them.",
        )
    with warehouse.session():
        pasts = {name: _past(services, job, moment) for name, job in read.items()}
        selects = {name: as_of.table_as_of(sql, p.ods, p.feed, p.key, moment) for name, p in pasts.items()}
        subqueries = {ref: selects[job.job_name] for ref, job in found.items() if job and job.job_name in read}
        origins = [_origin(services, past, moment) for past in pasts.values()]
        batches = _explain_errors(warehouse.query(replace_tables(text, subqueries, sql.quote)))
        first = next(batches)
    for past in pasts.values():
        # A run that committed meanwhile may have changed the table without writing to the feed.
        _require_feed_covers(past.job, table_runs.state(services.control, past.job), moment)
    return Answer(chain([first], batches), origins, others)


def _jobs_by_table(catalog: Catalog) -> dict[str, Job]:
    """Returns the jobs by the lower-case name of their ODS table.

    Only the cells that matter here are parsed, so a mistake in another cell does not block the query.
    """
    jobs = {}
    for name in sorted(
        catalog.names("job_parameters"), key=lambda n: catalog.valid_values(n, "enabled") != {"enabled": False}
    ):
        table = str((target_defaults(name) | catalog.valid_values(name, "ods_table"))["ods_table"])
        cells = {"job_name": name, "connection": "any", "source_table": "any", "ods_table": table}
        with suppress(ParameterError):
            jobs[table.lower()] = parse_job(cells)
    return jobs


def _table_name(sql: Dialect, reference: Reference) -> str:
    """Returns `dataset.table` in lower case, or "" for a table of another BigQuery project. DuckDB has one catalog."""
    name = ".".join(reference.parts[-2:])
    is_ours = len(reference.parts) < 3 or sql.is_local or sql.table(name) == ".".join(map(sql.quote, reference.parts))
    return name.lower() if is_ours else ""


def _past(services: Services, job: Job, moment: datetime) -> _Past:
    warehouse, state = services.warehouse, table_runs.state(services.control, job)
    ods, feed = warehouse.describe(job.ods_table), warehouse.describe(job.changes_table)
    if ods is None:
        raise ParameterError(f"{job.ods_table} does not exist.", "Run the job first.").annotate(job.job_name)
    if feed is None or not registry.is_feed(feed):
        raise ParameterError(
            f"{job.ods_table} has no table of changes, so its past is not known.",
            "Unless keep_changes is off, the job's next run begins one.",
        ).annotate(job.job_name)
    complete_since = _require_feed_covers(job, state, moment)
    for table in (ods, feed):
        integrity.require_visible(warehouse, table)
    record, was_changed = integrity.inspect(warehouse, ods, state["ods_record"])
    if record is None or was_changed:
        now = table_runs.state(services.control, job)
        if now["ods_record"] != state["ods_record"]:
            raise _being_written(job)
        raise Refused(
            f"{job.ods_table} is not as the last run left it, so {job.changes_table} does not explain its past.",
            "Take the outside change back, or run the job, after which the past begins with that run.",
        ).annotate(job.job_name)
    key = from_json(Shape, state["accepted_schema"]).key if state["accepted_schema"] else ()
    return _Past(job, ods, feed, key, complete_since)


def _require_feed_covers(job: Job, state: dict[str, str | None], moment: datetime) -> datetime:
    """Returns the earliest time that the feed covers. Raises if `moment` is earlier, or if a run is writing ODS."""
    since = from_json(FeedRecord, state.get("feed_record") or "{}").complete_since
    if since is None:
        raise ParameterError(
            f"{job.changes_table} reaches no earlier time yet.", "It does from the job's next run on."
        ).annotate(job.job_name)
    if moment < since:
        raise ParameterError(
            f"{job.changes_table} does not reach {moment_text(moment)}: it goes back to {moment_text(since)}.",
            "Give that time or a later one.",
        ).annotate(job.job_name)
    if not state["ods_record"]:
        raise _being_written(job)
    return since


def _being_written(job: Job) -> OceanloadError:
    return Refused(
        f"a run is writing {job.ods_table}, or stopped while it did.",
        "Try again when the job has run to its end.",
    ).annotate(job.job_name)


def _origin(services: Services, past: _Past, moment: datetime) -> Origin:
    """Finds the run that had last changed the table at `moment`, from both the run records and the feed.

    Neither is enough alone: a run's record may expire before its rows in the feed, and a first load has a record but no
    rows in the feed.
    """
    control, job = services.control, past.job
    run = table_runs.last_change(control, job, moment)
    run_id, changed_at = (run.run_id, run.changed_at.replace(tzinfo=UTC)) if run and run.changed_at else (None, None)
    newest = as_of.last_logged(services.warehouse.sql, past.feed, changed_at or past.complete_since, moment)
    for row in (row for batch in services.warehouse.query(newest) for row in batch.to_pylist()):
        logged_id, logged_at = row.values()
        if logged_at != changed_at:
            run, run_id, changed_at = None, logged_id, logged_at
    checked, erasure = table_runs.last_verdict(control, job, moment), table_runs.last_erasure(control, job)
    if checked and changed_at and checked.started_at.replace(tzinfo=UTC) < changed_at:
        checked = None
    if erasure and erasure.finished_at and erasure.finished_at.replace(tzinfo=UTC) <= moment:
        erasure = None
    return Origin(job.ods_table, run_id, changed_at, run, checked, erasure)


def _explain_errors(batches: Iterator["pa.RecordBatch"]) -> Iterator["pa.RecordBatch"]:
    """Yields the batches, and explains the error that the generated SQL raises when the feed does not match ODS."""
    try:
        yield from batches
    except OceanloadError as error:
        if found := re.search(rf"(?<!'){as_of.UNEXPLAINED} (\w+\.\w+)", error.cause):
            raise Refused(
                f"{found[1]}_changes does not explain {found[1]} back to that time, as when rows of it were edited.",
                "Give a later time.",
            ) from error
        raise

"""What the control database remembers of each job, in a few queries however many runs there are."""

from collections.abc import Collection, Sequence
from dataclasses import fields, replace
from datetime import datetime
from typing import Any, NamedTuple

from oceanload.control.connection import Connection, page
from oceanload.control.database import Database
from oceanload.model.catalog import Catalog
from oceanload.model.job import COLUMNS
from oceanload.model.runs import VERIFYING, Status
from oceanload.runtime.errors import Refused
from oceanload.runtime.frozen import frozen

_LOADS = ("load", "resync")
_TRIED = f"status <> '{Status.SKIPPED}'"
_SUCCEEDED = f"status IN ('{Status.COMPLETED}', '{Status.WARNING}') AND stopped_by IS NULL"
_CHANGED_ROWS = "rows_inserted + rows_updated + rows_deleted + rows_kept > 0"
_NOT_CANCELLED = "stopped_by IS NULL OR stopped_by <> 'cancel'"
UNDO_REFUSED = (
    f"(kind = 'undo' AND COALESCE(error_status, 0) = {Refused.http_status} "
    "AND NOT EXISTS (SELECT 1 FROM warehouse_jobs WHERE warehouse_jobs.run_id = job_control.run_id))"
)
"""A condition for an undo that was refused before it changed anything."""
_ENDED = f"{_TRIED} AND finished_at IS NOT NULL AND ({_NOT_CANCELLED} OR {_CHANGED_ROWS}) AND NOT {UNDO_REFUSED}"
_DRIFTS = 20


@frozen
class RunBrief:
    """A run without its snapshot and plan."""

    run_id: str
    job_name: str
    kind: str
    status: str
    started_at: datetime
    finished_at: datetime | None
    watermark_after: str | None
    rows_extracted: int
    rows_inserted: int
    rows_updated: int
    rows_deleted: int
    rows_rejected: int
    rows_kept: int
    rows_held: int
    bytes_billed: int
    in_step: bool | None
    checked_share: float
    warnings: list[str]
    error: str | None
    error_status: int | None
    stopped_by: str | None
    result: dict[str, Any] | None
    undone_by: str | None = None
    """The id of the undo that took this run back."""

    @property
    def rows_changed(self) -> int:
        return self.rows_inserted + self.rows_updated + self.rows_deleted + self.rows_kept


_STORED = ", ".join(field.name for field in fields(RunBrief) if field.name != "undone_by")


@frozen
class JobOverview:
    job: str
    enabled: bool
    schedule: str
    owner: str | None
    last_run: RunBrief | None
    """The last load or resync that was not skipped."""
    last_success: RunBrief | None
    """The last load or resync that succeeded and has not been undone."""
    last_verify: RunBrief | None
    """The last verify or repair that ended.

    This field and the next two skip a run that was cancelled before it changed a row.
    """
    last_correction: RunBrief | None
    """The last backfill or undo that ended."""
    last_resync: RunBrief | None
    watermark: str | None
    """The watermark as the last run that moved it left it. That run may be an undo."""
    drift: list[str]
    open_rejects: int = 0
    held_removals: int = 0
    in_step: bool | None = None
    """The verdict of the last run that gave one."""
    in_step_at: datetime | None = None
    checked_since: datetime | None = None
    """Every row has been compared at least once since this time."""
    held_digest: str | None = None
    """A digest of the held rows, which changes whenever a different set of rows is held."""


class SeenDrift(NamedTuple):
    run_id: str
    seen_at: datetime
    policy: str
    description: str


def job_overviews(database: Database, catalog: Catalog, names: Sequence[str] | None = None) -> list[JobOverview]:
    """Returns an overview of the named jobs, or of all jobs. Names must be spelt exactly as in `job_parameters`."""
    names = catalog.names("job_parameters") if names is None else names
    only = names[0] if len(names) == 1 else None
    counted = "open_rejects", "held_removals", "held_digest", "in_step", "in_step_at", "checked_since"
    with database.reading() as connection:
        rows = connection.rows(f"SELECT job_name, drift, {', '.join(counted)} FROM job_state")
        states = {row["job_name"]: row for row in rows}
        undos = _undos(connection, only)
        last = _latest(connection, only, _LOADS, _TRIED)
        last = {name: replace(run, undone_by=undos.get(run.run_id)) for name, run in last.items()}
        succeeded = _latest(connection, only, _LOADS, _SUCCEEDED, undos)
        others = [
            _latest(connection, only, kinds, _ENDED, undos) for kinds in (VERIFYING, ("backfill", "undo"), ("resync",))
        ]
        marks = {name: run.watermark_after for name, run in succeeded.items()}
        # A run with another filter or window succeeds without moving the watermark, and an undo moves it back.
        for name, run in succeeded.items():
            unsure = run.watermark_after is None or name in others[1]
            if unsure and "additional_filter" in (catalog.find("job_parameters", name) or {}):
                marks[name] = _last_mark(connection, name)

    def overview(name: str) -> JobOverview:
        cells: dict[str, Any] = catalog.valid_values(name, "enabled", "schedule", "owner")
        state = states.get(name)
        verify, correction, resync = (runs.get(name) for runs in others)
        return JobOverview(
            job=name,
            enabled=cells.get("enabled", True),
            schedule=cells.get("schedule", COLUMNS["schedule"]["default"]),
            owner=cells.get("owner"),
            last_run=last.get(name),
            last_success=succeeded.get(name),
            last_verify=verify,
            last_correction=correction,
            last_resync=resync,
            watermark=marks.get(name),
            drift=[drift["description"] for drift in (state["drift"] if state else None) or ()],
            **({column: state[column] for column in counted} if state else {}),
        )

    return list(map(overview, names))


def runs_of(database: Database, job: str, limit: int, offset: int = 0, loads_only: bool = False) -> list[RunBrief]:
    """Returns the job's runs, newest first."""
    where = f"job_name = :job AND kind IN :loads AND {_TRIED}" if loads_only else "job_name = :job"
    return _briefs(database, where, job, page(limit, offset), loads=_LOADS)


def runs_with_ids(database: Database, run_ids: Sequence[str]) -> list[RunBrief]:
    """Returns the runs with these ids, newest first."""
    return _briefs(database, "run_id IN :ids", ids=run_ids)


def _briefs(
    database: Database, where: str, job: str | None = None, limit: str = "", **parameters: object
) -> list[RunBrief]:
    """Fetches runs, newest first. A run that stopped while reading has no row count, so its parts' counts are used."""
    query = f"SELECT {_STORED} FROM job_control WHERE {where} ORDER BY started_at DESC{limit}"
    parts = "SELECT run_id, SUM(rows_read) AS rows_read FROM run_parts WHERE run_id IN :ids GROUP BY run_id"
    with database.reading() as connection:
        runs, undos = (
            [RunBrief(**row) for row in connection.rows(query, job=job, **parameters)],
            _undos(connection, job),
        )
        uncounted = [run.run_id for run in runs if run.error and not run.rows_extracted]
        read = {row["run_id"]: int(row["rows_read"]) for row in connection.rows(parts, ids=uncounted)}
    return [
        replace(run, undone_by=undos.get(run.run_id), rows_extracted=read.get(run.run_id, run.rows_extracted))
        for run in runs
    ]


def _undos(connection: Connection, job: str | None) -> dict[str, str]:
    """Returns the id of the undo of each run that was undone, for one job or, with None, for all jobs."""
    query = f"SELECT run_id, result FROM job_control WHERE kind = 'undo' AND {_SUCCEEDED}"
    found = map(dict.values, connection.rows(f"{query} AND job_name = :job" if job else query, job=job))
    return {result["undone"]: run_id for run_id, result in found if result and "undone" in result}


def drift_of(database: Database, job: str, run_id: str | None = None) -> list[SeenDrift]:
    """Returns the latest drifts of a job, or of one of its runs, newest first."""
    own = "job_name = :job AND run_id = :run" if run_id else "job_name = :job"
    query = f"SELECT {', '.join(SeenDrift._fields)} FROM schema_drift WHERE {own} ORDER BY id DESC LIMIT {_DRIFTS}"
    with database.reading() as connection:
        return [SeenDrift(**row) for row in connection.rows(query, job=job, run=run_id)]


def _last_mark(connection: Connection, job: str) -> str | None:
    moved = "SELECT watermark_after FROM job_control WHERE watermark_after IS NOT NULL AND job_name = :job"
    mark: str | None = connection.value(f"{moved} ORDER BY started_at DESC LIMIT 1", job=job)
    return mark


def _latest(
    connection: Connection, only: str | None, kinds: tuple[str, ...], condition: str, without: Collection[str] = ()
) -> dict[str, RunBrief]:
    """Returns each job's newest run that has one of the kinds and meets the condition.

    `only` names a single job, and `without` has the ids of runs to pass over.
    """
    newest = (
        "SELECT run_id FROM job_control WHERE job_control.job_name = TRIM(job_parameters.job_name) "
        f"AND kind IN :kinds AND {condition} AND run_id NOT IN :without ORDER BY started_at DESC LIMIT 1"
    )
    ids = f"SELECT ({newest}) AS id FROM job_parameters" + (" WHERE TRIM(job_name) = :only" if only else "")
    query = f"SELECT {_STORED} FROM job_control JOIN ({ids}) ids ON id = run_id"
    return {row["job_name"]: RunBrief(**row) for row in connection.rows(query, only=only, kinds=kinds, without=without)}

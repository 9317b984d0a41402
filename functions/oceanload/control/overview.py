"""What the control database remembers of each job, in a few queries however many runs there are."""

from collections.abc import Sequence
from dataclasses import fields, replace
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from oceanload.control.database import Database
from oceanload.control.tables.parameters import job_parameters
from oceanload.control.tables.runs import job_control, job_state, run_parts, schema_drift, warehouse_jobs
from oceanload.model.catalog import Catalog
from oceanload.model.job import COLUMNS
from oceanload.model.runs import VERIFYING, Status
from oceanload.runtime.errors import Refused
from oceanload.runtime.frozen import frozen

_RUN = job_control.c
_LOADS = ("load", "resync")
_TRIED = _RUN.status != Status.SKIPPED.value
_SUCCEEDED = _RUN.status.in_((Status.COMPLETED.value, Status.WARNING.value)) & _RUN.stopped_by.is_(None)
_CHANGED_ROWS = _RUN.rows_inserted + _RUN.rows_updated + _RUN.rows_deleted + _RUN.rows_kept > 0
_NOT_CANCELLED = sa.or_(_RUN.stopped_by.is_(None), _RUN.stopped_by != "cancel")
UNDO_REFUSED = sa.and_(
    _RUN.kind == "undo",
    sa.func.coalesce(_RUN.error_status, 0) == Refused.http_status,
    ~sa.exists().where(warehouse_jobs.c.run_id == _RUN.run_id).correlate(job_control),
)
"""A condition for an undo that was refused before it changed anything."""
_ENDED = _TRIED & _RUN.finished_at.is_not(None) & (_NOT_CANCELLED | _CHANGED_ROWS) & ~UNDO_REFUSED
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


_STORED = tuple(field.name for field in fields(RunBrief) if field.name != "undone_by")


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
        rows = connection.execute(sa.select(*job_state.c["job_name", "drift", *counted])).mappings()
        states = {row["job_name"]: row for row in rows}
        undos = _undos(connection, only)
        stands = _RUN.run_id.not_in(undos)
        last = _latest(connection, only, _LOADS, _TRIED)
        last = {name: replace(run, undone_by=undos.get(run.run_id)) for name, run in last.items()}
        succeeded = _latest(connection, only, _LOADS, _SUCCEEDED & stands)
        others = [
            _latest(connection, only, kinds, _ENDED & stands)
            for kinds in (VERIFYING, ("backfill", "undo"), ("resync",))
        ]
        marks = {name: run.watermark_after for name, run in succeeded.items()}
        # A run with another filter or window succeeds without moving the watermark, and an undo moves it back.
        for name, run in succeeded.items():
            unsure = run.watermark_after is None or name in others[1]
            if unsure and "additional_filter" in (catalog.find("job_parameters", name) or {}):
                marks[name] = connection.scalar(_last_mark(name))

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
    condition = (_RUN.job_name == job) & (_RUN.kind.in_(_LOADS) & _TRIED if loads_only else sa.true())
    return _briefs(database, sa.select(*_RUN[_STORED]).where(condition), job, limit, offset)


def runs_with_ids(database: Database, run_ids: Sequence[str]) -> list[RunBrief]:
    """Returns the runs with these ids, newest first."""
    return _briefs(database, sa.select(*_RUN[_STORED]).where(_RUN.run_id.in_(run_ids)))


def _briefs(
    database: Database, query: sa.Select[Any], job: str | None = None, limit: int | None = None, offset: int = 0
) -> list[RunBrief]:
    """Fetches the query's runs. A run that stopped while reading has no row count, so its parts' counts are used."""
    with database.reading() as connection:
        found = connection.execute(query.order_by(_RUN.started_at.desc()).limit(limit).offset(offset))
        runs, undos = [RunBrief(**row) for row in found.mappings()], _undos(connection, job)
        uncounted = [run.run_id for run in runs if run.error and not run.rows_extracted]
        parts = sa.select(run_parts.c.run_id, sa.func.sum(run_parts.c.rows_read)).group_by(run_parts.c.run_id)
        read = {
            run_id: int(rows) for run_id, rows in connection.execute(parts.where(run_parts.c.run_id.in_(uncounted)))
        }
    return [
        replace(run, undone_by=undos.get(run.run_id), rows_extracted=read.get(run.run_id, run.rows_extracted))
        for run in runs
    ]


def _undos(connection: sa.Connection, job: str | None) -> dict[str, str]:
    """Returns the id of the undo of each run that was undone, for one job or, with None, for all jobs."""
    query = sa.select(_RUN.run_id, _RUN.result).where(_RUN.kind == "undo", _SUCCEEDED)
    found = connection.execute(query.where(_RUN.job_name == job) if job else query)
    return {result["undone"]: run_id for run_id, result in found if result and "undone" in result}


def drift_of(database: Database, job: str, run_id: str | None = None) -> list[SeenDrift]:
    """Returns the latest drifts of a job, or of one of its runs, newest first."""
    query = sa.select(*schema_drift.c[SeenDrift._fields]).where(schema_drift.c.job_name == job)
    if run_id:
        query = query.where(schema_drift.c.run_id == run_id)
    with database.reading() as connection:
        return [SeenDrift(*row) for row in connection.execute(query.order_by(schema_drift.c.id.desc()).limit(_DRIFTS))]


def _last_mark(job: str) -> sa.Select[Any]:
    moved = sa.select(_RUN.watermark_after).where(_RUN.watermark_after.is_not(None))
    return moved.where(_RUN.job_name == job).order_by(_RUN.started_at.desc()).limit(1)


def _latest(
    connection: sa.Connection, only: str | None, kinds: tuple[str, ...], condition: sa.ColumnElement[bool]
) -> dict[str, RunBrief]:
    """Returns each job's newest run that has one of the kinds and meets the condition. `only` names a single job."""
    job = sa.func.trim(job_parameters.c.job_name)
    own = sa.select(_RUN.run_id).where(_RUN.job_name == job, _RUN.kind.in_(kinds), condition)
    newest = own.order_by(_RUN.started_at.desc()).limit(1).correlate(job_parameters).scalar_subquery()
    each = sa.select(newest.label("id")).select_from(job_parameters)
    ids, runs = (each.where(job == only) if only else each).subquery(), job_control.alias()
    query = sa.select(*runs.c[_STORED]).join(ids, ids.c.id == runs.c.run_id)
    return {row.job_name: RunBrief(*row) for row in connection.execute(query)}

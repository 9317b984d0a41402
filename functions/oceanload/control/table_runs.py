"""The state and the runs of a job's ODS table, whatever names the job has had."""

from datetime import UTC, datetime
from typing import Any

from oceanload.control.connection import Connection
from oceanload.control.database import Database
from oceanload.control.runs import target_of
from oceanload.control.tables.runs import job_control, job_state
from oceanload.model.job import Job
from oceanload.model.runs import Run, Status

ERASE = "erase"
"""The `kind` of an erasure's run."""


def job_names(connection: Connection, job: str, ods_table: str) -> list[str]:
    """The job's name, and the others under which its ODS table has been loaded."""
    query = "SELECT job_name FROM job_state WHERE lease_target = :target"
    return [job, *connection.values(query, target=target_of(ods_table))]


def state(database: Database, job: Job) -> dict[str, Any]:
    """The job's row of `job_state`. A job that has not run since it was renamed gets that of its former name."""
    last = f"{job_state.select} WHERE lease_target = :target AND last_run_id IS NOT NULL"
    own = f"{job_state.select} WHERE job_name = :job"
    with database.reading() as connection:
        return connection.first(last, target=target_of(job.ods_table)) or connection.first(own, job=job.job_name) or {}


def last_change(database: Database, job: Job, until: datetime) -> Run | None:
    return _latest(database, job, "changed_at <= :until ORDER BY changed_at", until=_naive(until))


def last_verdict(database: Database, job: Job, until: datetime) -> Run | None:
    """Returns the last run that ended by `until` and said whether the table was in step."""
    judged = "finished_at <= :until AND in_step IS NOT NULL ORDER BY finished_at"
    return _latest(database, job, judged, until=_naive(until))


def last_erasure(database: Database, job: Job) -> Run | None:
    """Returns the last erasure that began to change anything, whether or not it finished."""
    return _latest(database, job, f"kind = '{ERASE}' AND result IS NOT NULL ORDER BY started_at")


def unfinished_erasure(database: Database, job: Job) -> Run | None:
    last = last_erasure(database, job)
    return last if last and last.status not in (Status.COMPLETED, Status.WARNING) else None


def last_planned(database: Database, job: Job) -> Run | None:
    """Returns the last run whose plan is still stored. A failed run keeps its plan."""
    return _latest(database, job, '"plan" IS NOT NULL ORDER BY started_at')


def _latest(database: Database, job: Job, where_and_order: str, **parameters: object) -> Run | None:
    query = f"{job_control.select} WHERE job_name IN :names AND {where_and_order} DESC LIMIT 1"
    with database.reading() as connection:
        row = connection.first(query, names=job_names(connection, job.job_name, job.ods_table), **parameters)
    return Run(**row) if row else None


def _naive(moment: datetime) -> datetime:
    return moment.astimezone(UTC).replace(tzinfo=None)

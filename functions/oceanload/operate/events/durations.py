"""Estimates how long a job's load should take, from its `estimated_duration` or else from its history."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any

from oceanload.control.connection import Connection
from oceanload.control.database import Database, now
from oceanload.control.endings import usual_load
from oceanload.model.catalog import Catalog
from oceanload.model.runs import Status
from oceanload.runtime.frozen import frozen


@frozen
class Estimate:
    duration: timedelta
    learnt: bool


def estimate(connection: Connection, job: str, values: Mapping[str, Any], before: datetime) -> Estimate | None:
    if given := values.get("estimated_duration"):
        return Estimate(given, learnt=False)
    statuses = [Status.COMPLETED, Status.WARNING] + ([] if values.get("exclude_abnormal") else [Status.FAILED])
    usual = usual_load(connection, job, before, statuses)
    return None if usual is None else Estimate(usual, learnt=True)


def estimates(database: Database, catalog: Catalog, jobs: Iterable[str] | None = None) -> dict[str, Estimate]:
    """The estimate for each job. A job with neither an `estimated_duration` nor a history is left out."""
    with database.reading() as connection:
        return {
            job: found
            for job in (catalog.names("job_parameters") if jobs is None else jobs)
            if (
                found := estimate(
                    connection, job, catalog.valid_values(job, "estimated_duration", "exclude_abnormal"), now()
                )
            )
        }


def format_duration(length: timedelta) -> str:
    """Formats a duration like `0.4s`, `12m 5s` or `2h 30m`."""
    if length < timedelta(seconds=10):
        return f"{round(length.total_seconds(), 1):g}s"
    minutes, seconds = divmod(round(length.total_seconds()), 60)
    parts = zip((*divmod(minutes, 60), seconds), "hms", strict=True)
    return " ".join(f"{number}{unit}" for number, unit in parts if number)

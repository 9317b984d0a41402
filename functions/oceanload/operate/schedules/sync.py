"""Makes Cloud Scheduler match the `schedules` table."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from google.api_core import exceptions
from google.cloud.scheduler_v1 import CloudSchedulerClient, Job

from oceanload.control.database import Database
from oceanload.control.parameters import read_rows
from oceanload.model.rows import Row
from oceanload.model.schedule import is_enabled, parse_schedule
from oceanload.operate.schedules.cloud import Deployment
from oceanload.runtime.errors import OceanloadError, ParameterError
from oceanload.runtime.frozen import frozen
from oceanload.runtime.google_clients import client_arguments, google_errors

_SERVICE = "Cloud Scheduler"
_TIMEOUT_SECONDS = 60
_UPDATED = ["description", "schedule", "time_zone", "retry_config", "http_target"]


@frozen
class Change:
    schedule: str
    action: str
    """`create`, `update`, `pause`, `resume` or `delete`."""
    job: Job


@dataclass
class Outcome:
    changes: list[Change] = field(default_factory=list)
    problems: list[OceanloadError] = field(default_factory=list)
    """An error for each schedule that could not be synchronised. That schedule's Scheduler job stays as it was."""

    def raise_problems(self) -> None:
        if self.problems:
            kinds = {type(problem) for problem in self.problems}
            raise (kinds.pop() if len(kinds) == 1 else OceanloadError)(" ".join(map(str, self.problems)))

    def failed(self, schedule: str, error: OceanloadError) -> None:
        self.problems.append(error.annotate(f"schedule {schedule}"))


def sync(database: Database, deployment: Deployment, dry_run: bool = False) -> Outcome:
    with database.reading() as connection:
        rows = read_rows(connection, "schedules")
    with google_errors(_SERVICE):
        client = CloudSchedulerClient(transport="rest", **client_arguments("SCHEDULER"))
        jobs = list(client.list_jobs(parent=deployment.location, retry=None, timeout=_TIMEOUT_SECONDS))
    planned = plan(rows, jobs, deployment)
    if dry_run:
        return planned
    outcome = Outcome(problems=planned.problems)
    for change in planned.changes:
        try:
            _apply(client, deployment, change)
            outcome.changes.append(change)
        except OceanloadError as error:
            outcome.failed(change.schedule, error)
    return outcome


def plan(rows: Sequence[Row], jobs: Sequence[Job], deployment: Deployment) -> Outcome:
    outcome = Outcome()
    # A listing may name the project by its number instead of its id, so jobs are matched by label.
    own = {label: job for job in jobs if (label := deployment.label(job.name)) is not None}
    for row in rows:
        name = row.get("name") or ""
        job = own.pop(deployment.label(deployment.job_name(name)) or "", None)
        try:
            if is_enabled(row):
                wanted = deployment.job(parse_schedule(row))
                outcome.changes += [Change(name, action, wanted) for action in _actions_needed(wanted, job)]
            elif job is not None and job.state != Job.State.PAUSED:
                # Only an enabled job can be paused. A job whose update failed may still fire, so it is deleted.
                outcome.changes.append(Change(name, "pause" if job.state == Job.State.ENABLED else "delete", job))
        except ParameterError as error:
            outcome.failed(name, error)
    outcome.changes += [Change(label, "delete", job) for label, job in own.items()]
    return outcome


def _actions_needed(wanted: Job, job: Job | None) -> list[str]:
    if job is None:
        return ["create"]
    if job.state == Job.State.DISABLED:
        return ["delete", "create"]
    differs = job.state == Job.State.UPDATE_FAILED or _compared_settings(job) != _compared_settings(wanted)
    # Resume first: Scheduler has been known to refuse the update of a paused job.
    return ["resume"] * (job.state == Job.State.PAUSED) + ["update"] * differs


def _compared_settings(job: Job) -> tuple[object, ...]:
    """The settings of a job that are compared. Scheduler adds headers and retry settings of its own, which are not."""
    target = job.http_target
    request = target.uri, target.http_method, target.body, target.oauth_token.service_account_email
    return job.schedule, job.time_zone, job.retry_config.retry_count, request


def _apply(client: CloudSchedulerClient, deployment: Deployment, change: Change) -> None:
    job = change.job
    with google_errors(_SERVICE):
        if change.action == "create":
            # An overlapping sync may have created the job already.
            with suppress(exceptions.Conflict):
                client.create_job(parent=deployment.location, job=job, timeout=_TIMEOUT_SECONDS)
        elif change.action == "update":
            client.update_job({"job": job, "update_mask": {"paths": _UPDATED}}, timeout=_TIMEOUT_SECONDS)
        elif change.action == "delete":
            with suppress(exceptions.NotFound):
                client.delete_job(name=job.name, retry=None, timeout=_TIMEOUT_SECONDS)
        else:
            switch = client.pause_job if change.action == "pause" else client.resume_job
            switch(name=job.name, timeout=_TIMEOUT_SECONDS)

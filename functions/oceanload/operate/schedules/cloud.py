"""Defines the Cloud Scheduler job for a schedule, and tells a deployment's own Scheduler jobs from others."""

import hashlib
import json
import os
import re
from typing import TYPE_CHECKING

from oceanload.model.schedule import Schedule
from oceanload.runtime.errors import ParameterError
from oceanload.runtime.frozen import frozen

if TYPE_CHECKING:
    from google.cloud.scheduler_v1 import Job

_RETRIES = 5
_SCOPE = "https://www.googleapis.com/auth/cloud-platform"


@frozen
class Deployment:
    location: str
    """`projects/P/locations/L`."""
    workflow: str
    account: str

    @classmethod
    def from_env(cls) -> "Deployment":
        workflow, account = (
            os.environ.get(f"OCEANLOAD_{name}", "").strip() for name in ("WORKFLOW", "SCHEDULER_ACCOUNT")
        )
        parts = re.fullmatch(r"(projects/[\w.:-]+/locations/[\w-]+)/workflows/([\w-]+)", workflow, re.ASCII)
        if parts is None:
            raise ParameterError(
                "OCEANLOAD_WORKFLOW is not like projects/PROJECT/locations/REGION/workflows/NAME.",
                "Set it as Terraform "
                "does for the functions. Without Google Cloud, `oceanload serve` fires the schedules.",
            )
        if "@" not in account:
            raise ParameterError(
                "OCEANLOAD_SCHEDULER_ACCOUNT is not a service account's address.",
                "Set it to the account that may start the workflow.",
            )
        return cls(parts[1], parts[2], account)

    def job_name(self, schedule: str) -> str:
        return f"{self.location}/jobs/{job_id(self.workflow, schedule)}"

    def label(self, job_name: str) -> str | None:
        """The part of a Scheduler job's name that names the schedule, or None if the job is not this deployment's."""
        found = job_name.rpartition("/")[2]
        label = found.removeprefix(f"{self.workflow}-").rpartition("-")[0]
        return label if found == job_id(self.workflow, label) else None

    def job(self, schedule: Schedule) -> "Job":
        from google.cloud.scheduler_v1 import HttpMethod, HttpTarget, Job, OAuthToken, RetryConfig

        return Job(
            name=self.job_name(schedule.name),
            description="Follows the schedules table of oceanload. Edit it there: a change made here is undone.",
            schedule=schedule.cron,
            time_zone=schedule.timezone,
            retry_config=RetryConfig(retry_count=_RETRIES),
            http_target=HttpTarget(
                uri=f"https://workflowexecutions.googleapis.com/v1/{self.location}/workflows/{self.workflow}/executions",
                http_method=HttpMethod.POST,
                headers={"Content-Type": "application/json"},
                body=json.dumps({"argument": json.dumps({"schedule": schedule.name})}).encode(),
                oauth_token=OAuthToken(service_account_email=self.account, scope=_SCOPE),
            ),
        )


def job_id(workflow: str, schedule: str) -> str:
    """The id of a schedule's Scheduler job. Its final checksum identifies the deployment, even after edits by hand.

    A prefix would not do: the deployment `erp` would take the jobs of `erp-test` for its own.
    """
    label = re.sub(r"[^A-Za-z0-9_-]", "_", schedule)
    if label != schedule:
        label += f"_{_digest(schedule)}"
    return f"{workflow}-{label}-{_digest(f'{workflow}/{label}')}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]

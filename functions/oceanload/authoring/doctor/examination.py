"""Runs the doctor's checks in order. After a failure, the checks that do not depend on the failed one still run."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

from oceanload.authoring.doctor import probes
from oceanload.authoring.doctor.trial import trial_load
from oceanload.model.catalog import Catalog
from oceanload.model.job import Job, parse_job
from oceanload.model.mapping import target_tables
from oceanload.runtime.errors import ParameterError, explain
from oceanload.runtime.frozen import frozen
from oceanload.services import Services
from oceanload.warehouse.billing import Account, billed_to

_BUCKET_NEEDS = "The bucket must exist, and the account needs roles/storage.objectUser and legacyBucketReader on it."
_DATASET_NEEDS = "The account needs roles/bigquery.jobUser on the project, and WRITER on the dataset."


@frozen
class Finding:
    check: str
    status: str
    """One of `ok`, `failed`, `skipped` (a check that this one needs failed) and `not needed` (does not apply)."""
    detail: str


@dataclass
class Findings:
    listed: list[Finding] = field(default_factory=list)

    def attempt(self, check: str, probe: Callable[[], str], needs: str = "") -> bool:
        """Run `probe`, record its result, and return whether it succeeded.

        `probe` returns a description of what it saw. If it raises, `needs` is appended to the error to name the
        required permission.
        """
        try:
            self.listed.append(Finding(check, "ok", probe()))
        except Exception as error:
            self.listed.append(Finding(check, "failed", f"{explain(error).rstrip('.')}. {needs}".strip()))
        return self.listed[-1].status == "ok"

    def skip(self, check: str, because: str) -> None:
        self.listed.append(Finding(check, "skipped", because))

    @property
    def healthy(self) -> bool:
        return all(finding.status in ("ok", "not needed") for finding in self.listed)

    def as_json(self) -> dict[str, Any]:
        return {"healthy": self.healthy, "checks": [asdict(finding) for finding in self.listed]}


def examine(services: Services) -> Findings:
    with billed_to(Account("oceanload_doctor", probes.scratch_name())):
        return _examine(services)


def _examine(services: Services) -> Findings:
    found, cloud = Findings(), probes.is_bigquery(services)
    has_control = found.attempt("control database", partial(probes.control, services))
    catalog = services.catalog() if has_control else Catalog({})
    jobs = enabled_jobs(catalog) if has_control else []

    ready = {}
    for bucket in dict.fromkeys([services.settings.bucket, *(job.bucket for job in jobs if job.bucket)]):
        needs = _BUCKET_NEEDS if cloud or bucket.lower().startswith("gs://") else ""
        ready[bucket] = found.attempt(f"bucket {bucket}", partial(probes.bucket, services, bucket), needs)
    tables = [table for job in jobs for table in _tables(catalog, job)]
    for dataset in dict.fromkeys(["STG", "ODS", *(table.partition(".")[0] for table in tables)]):
        probe = partial(probes.dataset, services, dataset)
        ready[dataset] = found.attempt(f"dataset {dataset}", probe, _DATASET_NEEDS if cloud else "")
    if all(ready[name] for name in (services.settings.bucket, "STG", "ODS")):
        found.attempt("trial load", partial(trial_load, services.settings))
    else:
        found.skip("trial load", "it needs the bucket and the datasets STG and ODS.")

    for row in catalog.tables.get("connections", ()):
        name = row.get("name") or ""
        users = [job for job in jobs if name.lower() in map(str.lower, job.connection)]
        found.attempt(f"connection {name}", partial(probes.connection, catalog, name, users))
    if services.settings.mask_key:
        found.attempt("mask key", partial(probes.secret, services.settings.mask_key))
    if os.environ.get("OCEANLOAD_WORKFLOW"):
        found.attempt("workflow", probes.workflow, "It must be deployed, and the account needs roles/workflows.viewer.")
        if has_control:
            found.attempt("schedules", partial(probes.schedules, services))
    return found


def _tables(catalog: Catalog, job: Job) -> list[str]:
    return [job.stg_table, job.ods_table, *target_tables(catalog.rows_of(job.job_name).get("mappings", ()))]


def enabled_jobs(catalog: Catalog) -> list[Job]:
    """Return the enabled jobs. Invalid rows are skipped, because `oceanload check` reports those."""
    jobs = []
    for row in catalog.tables["job_parameters"]:
        with suppress(ParameterError):
            jobs.append(parse_job(catalog.effective(row.get("job_name") or "").cells))
    return [job for job in jobs if job.enabled]

"""Verifies several jobs, one after the other, so that their source serves one comparison at a time."""

from collections.abc import Iterator, Sequence
from typing import Any

from oceanload.model.catalog import Catalog
from oceanload.model.membership import Membership, groups_of, resolve
from oceanload.model.runs import Status
from oceanload.runtime.errors import OceanloadError, ParameterError, explain
from oceanload.runtime.frozen import frozen
from oceanload.services import Services
from oceanload.verification.report import describe, report
from oceanload.verification.run import verify_job

_MOST_TOLD = 5


@frozen
class VerifyResult:
    report: dict[str, Any]
    """What `--json` prints for the job."""
    exit_code: int

    @property
    def trouble(self) -> str:
        """Describes what is wrong with the first few jobs that are not clean."""
        left = [report for report in self.report.get("jobs", [self.report]) if not report["clean"]]
        told = [report["error"] or f"{report['job']}: {describe(report)}" for report in left[:_MOST_TOLD]]
        return " ".join(told + [f"And {len(left) - _MOST_TOLD} more."] * (len(left) > _MOST_TOLD))


@frozen
class Verification:
    catalog: Catalog
    names: Sequence[str]
    """The names of the jobs and groups to verify."""
    schedule: str | None = None
    repair: bool = False
    allow_deletes: bool = False

    @property
    def of_one_job(self) -> bool:
        """Whether exactly one job was named.

        This decides the result's shape, so a group of one job still gives a list.
        """
        return len(self.names) == 1 and resolve(self.catalog, self.names[0]).action == "job"

    def jobs(self) -> list[str]:
        if self.allow_deletes and not self.repair:
            raise ParameterError("--allow-deletes only applies to a repair.", "Add --repair.")
        if bool(self.names) == bool(self.schedule):
            raise ParameterError("give the names of jobs or groups, or else a schedule.")
        schedule = self.schedule and self.catalog.row("schedules", self.schedule, "the schedule's name").get("name")
        enabled = Membership(self.catalog, schedule).jobs()
        found = [job.name for job in enabled] if schedule else []
        for action, name in (resolve(self.catalog, name) for name in self.names):
            if action == "flow":
                raise ParameterError(f"{name} is a flow.", "Name its jobs or groups.")
            found += [name] if action == "job" else [j.name for j in enabled if name in groups_of(self.catalog, j)]
        if not found:
            raise ParameterError(f"there is no enabled job to verify in {schedule or ', '.join(self.names)}.")
        return list(dict.fromkeys(found))

    def perform(self, services: Services) -> Iterator[VerifyResult]:
        """Verifies each job in turn. If one job cannot be verified, the others still are."""
        for job in self.jobs():
            try:
                run = verify_job(services, job, self.repair, self.allow_deletes)
            except OceanloadError as error:
                if self.of_one_job:
                    raise
                refused: dict[str, Any] = {"job": job, "run_id": None, "status": Status.FAILED, "warnings": []}
                yield VerifyResult(refused | {"error": explain(error, job), "clean": False}, error.exit_code)
            else:
                clean = run.status != Status.FAILED and bool(run.result and run.result["clean"])
                yield VerifyResult(
                    report(run) | {"clean": clean}, 0 if clean else 2 if run.error_status in (400, 404) else 1
                )

    def summed_up(self, verdicts: Sequence[VerifyResult]) -> VerifyResult:
        if self.of_one_job:
            return verdicts[0]
        codes = {verdict.exit_code for verdict in verdicts}
        whole = {"clean": codes == {0}, "jobs": [verdict.report for verdict in verdicts]}
        return VerifyResult(whole, codes.pop() if len(codes) == 1 else 1)

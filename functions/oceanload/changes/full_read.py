"""A full refresh reads every row. So does the first run of an incremental job that has no delta columns."""

from dataclasses import replace

from oceanload.changes.base import Finder
from oceanload.changes.planning import Planning
from oceanload.changes.reading import Reading
from oceanload.extract import reads, sizes
from oceanload.extract.reads import Stream
from oceanload.model.plan import Plan
from oceanload.model.position import Findings
from oceanload.runtime.errors import ParameterError
from oceanload.sources.abilities import Versioned


class Everything(Finder):
    name = "everything"

    def plan(self, planning: Planning, plan: Plan) -> Plan:
        if planning.job.incremental and not planning.job.reconcile:
            raise ParameterError(
                "with reconcile off, an incremental load needs delta_columns.",
                "Fill it in, or blank reconcile.",
                parameter="delta_columns",
            )
        return replace(plan, whole=True) if plan.partial else plan

    def finish_plan(self, planning: Planning, plan: Plan) -> Plan:
        """Notes the row version, which a run that resumes this extraction needs to find what changed in between."""
        job, source = planning.job, planning.source
        if job.incremental or job.filter or sizes.is_short(job, plan) or not reads.can_resume(job, plan):
            return plan
        version = source.version(reads.planned_read(plan, job)) if isinstance(source, Versioned) else None
        return self.with_decision(plan, version or "")

    def stream(self, reading: Reading, stream: Stream | None) -> Stream | None:
        return super().stream(reading, stream) if reading.plan.whole else None

    def complete(self, reading: Reading, findings: Findings) -> Findings:
        return super().complete(reading, replace(findings, window_read=reading.plan.whole))

"""The protocol for finding changes.

In step 1, a way of finding changes plans from its stored position. In step 2 the way says which rows to extract, lists
what else it knows, such as keys that are gone, and returns its next position. Step 3 stores that position after ODS has
changed.
"""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import TYPE_CHECKING, ClassVar

from oceanload.changes.planning import Planning
from oceanload.changes.reading import Reading
from oceanload.extract import reads
from oceanload.extract.reads import Stream
from oceanload.model.job import Job
from oceanload.model.plan import Plan
from oceanload.model.position import Findings
from oceanload.model.runs import Run
from oceanload.model.tables import Table
from oceanload.services import Services

if TYPE_CHECKING:
    from oceanload.control.connection import Connection


@dataclass
class Way:
    """A way of finding changes.

    Each call of a step makes a new instance, so anything that a later call needs must be saved in the plan or through
    `Reading`.
    """

    name: ClassVar[str]
    snapshot: ClassVar[bool] = False
    """Whether this way's reads should all see the source as of one moment, where the source can do that."""

    position: str | None
    """The position that this way saved on the job's last ordinary run, or None if that run did not use this way."""

    def stream(self, reading: Reading, stream: Stream | None) -> Stream | None:
        """Returns the rows to extract, or None for no rows. `stream` is what the previous way asked for."""
        return stream

    def complete(self, reading: Reading, findings: Findings) -> Findings:
        """Adds this way's findings after the rows are extracted. The call may be repeated after `NotYet` or a crash."""
        return findings

    def with_decision(self, plan: Plan, note: str) -> Plan:
        """Returns the plan with `note` in `plan.ways[name]`, where this way reads it in later steps."""
        return replace(plan, ways=plan.ways | {self.name: note})

    def with_position(self, findings: Findings, position: str) -> Findings:
        """Returns the findings with this way's next position added."""
        return replace(findings, positions=findings.positions | {self.name: position})


class Finder(Way):
    """Selects the rows that a run loads."""

    needs_reconciler: ClassVar[bool] = True
    """Whether this finder can miss changes, so that a reconciler has to run after it."""

    def has_work(self, planning: Planning, waiting_since: datetime) -> bool:
        """Whether there is anything to load. False ends the run before it is planned, and `NotYet` makes it wait."""
        return True

    def describe(self, planning: Planning) -> Table:
        return planning.source.describe(planning.job.source_table)

    def plan(self, planning: Planning, plan: Plan) -> Plan:
        return plan

    def finish_plan(self, planning: Planning, plan: Plan) -> Plan:
        """Adjusts the plan after all other planning is done, except for the reconciler's."""
        return plan

    def stream(self, reading: Reading, stream: Stream | None) -> Stream | None:
        return reads.window(reading.plan, reading.job)

    def complete(self, reading: Reading, findings: Findings) -> Findings:
        """Records that a read of the whole table also shows which rows are gone."""
        plan = reading.plan
        if not plan.whole or plan.partial or plan.source_may_lag:
            return findings
        if not plan.leaves_rows_out or plan.rebuilds:
            return replace(findings, share=1, present="extract")
        return reading.with_keys(replace(findings, share=1)) if plan.shape.key else findings

    def acknowledge(self, transaction: "Connection", run: Run, plan: Plan) -> None:
        """Saves whatever else this finder keeps.

        This is called once, in the transaction that records the change to ODS.
        """

    def back_up(self, services: Services, job: Job) -> None:
        """Copies what `acknowledge` saved to a place outside the control database, once that transaction is over."""


class Reconciler(Way):
    """Finds what the finder cannot see: deletes, silent updates and late rows."""

    def plan(self, planning: Planning, plan: Plan) -> Plan | None:
        """Returns the plan with this reconciler's decisions, or None if it cannot serve this source or job."""
        raise NotImplementedError

    def report(self, planning: Planning, plan: Plan) -> str:
        """Returns a sentence for `check` on how the table is compared, and how long covering all of it takes."""
        raise NotImplementedError

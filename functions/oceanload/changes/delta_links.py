"""`delta_via` as `odp`: an OData service reports its own changes. The position is the link to the next changes.

The link is stored with the commit, so a run that fails asks for the same changes again. Applying changes a second time
does no harm, as each is a row's whole new value or its deletion.
"""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

from oceanload.changes.base import Finder
from oceanload.changes.planning import Planning
from oceanload.changes.reading import Reading
from oceanload.extract import reads
from oceanload.extract.reads import Stream
from oceanload.model.plan import Plan, digest, from_json, to_json
from oceanload.model.position import Findings
from oceanload.model.tables import Table
from oceanload.runtime.errors import OceanloadError, ParameterError
from oceanload.runtime.frozen import frozen
from oceanload.sources.abilities import Feed, Tracked
from oceanload.sources.base import Batch, Read, Source

_EXPIRED = "the service no longer had the changes since the last run, so every row was read again."


@frozen
class Subscription:
    link: str
    selection: str
    """A digest of what the subscription was opened for: the service, the filter, the columns and their types."""


@frozen
class Outcome:
    link: str
    has_gone: bool = False


@dataclass
class ThroughDeltaLinks(Finder):
    name = "delta_links"
    needs_reconciler = False

    feed: Feed | None = None
    """The changes, if this call has collected them."""

    def describe(self, planning: Planning) -> Table:
        if not isinstance(planning.source, Tracked):
            raise ParameterError("only an OData connection has delta links.", "Blank delta_via.", parameter="delta_via")
        if planning.job.delta_columns:
            raise ParameterError(
                "with delta_via odp, the service says what changed.", "Blank delta_columns.", parameter="delta_columns"
            )
        return planning.source.describe_tracked(planning.job.source_table)

    def plan(self, planning: Planning, plan: Plan) -> Plan:
        if not plan.shape.key:
            raise ParameterError(
                f"the key that {plan.table.name} declares holds measures, so it does not identify a row that changes.",
                "Fill in key_columns.",
                parameter="key_columns",
            )
        if planning.request.from_value or planning.request.to_value:
            raise ParameterError("a job with delta links has no window.", "Narrow it with a filter.")
        return replace(plan, whole=True) if plan.partial else plan

    def stream(self, reading: Reading, stream: Stream | None) -> Stream | None:
        """Reads through the subscription.

        A run with another filter reads directly, and leaves the subscription alone.
        """
        rows = reads.window(reading.plan, reading.job)
        if reading.plan.partial:
            return rows
        return replace(rows, batches=partial(self._rows, reading), resumable=False)

    def complete(self, reading: Reading, findings: Findings) -> Findings:
        plan = reading.plan
        if plan.partial:
            return findings
        if outcome := reading.recall("subscribed", Outcome):
            findings = reading.with_keys(findings) if plan.leaves_rows_out else replace(findings, present="extract")
            findings = replace(
                findings, warnings=findings.warnings + (_EXPIRED,) * bool(reading.recall("expired", bool))
            )
        elif (outcome := reading.recall("followed", Outcome)) is None:
            raise OceanloadError("the service's next delta link was not recorded.", "Run the job again.")
        elif outcome.has_gone:
            keys = reads.columns(plan, reading.job, plan.shape.key)
            gone = replace(keys, batches=partial(self._gone, reading), resumable=False)
            findings = reading.with_listing(findings, "gone", gone)
        return self.with_position(replace(findings, share=1), to_json(Subscription(outcome.link, _selection(reading))))

    def _rows(self, reading: Reading, source: Source, read: Read) -> Generator[Batch, None, None]:
        """Yields the changed rows, or every row under a new subscription.

        If the read takes several attempts, the link from the first is kept, because the earliest link skips no change.
        """
        names = [column.name for column in read.columns]
        link = self._link(reading)
        if link and not reading.recall("expired", bool):
            if feed := self._follow(reading, link):
                reading.once("followed", Outcome, partial(Outcome, feed.link, feed.has_gone()))
                yield from feed.changed(names)
                return
            reading.once("expired", bool, lambda: True)
        with closing(_feed(reading)) as feed:
            yield from feed.subscribe(names)
            reading.once("subscribed", Outcome, partial(Outcome, feed.link))

    def _gone(self, reading: Reading, source: Source, read: Read) -> Generator[Batch, None, None]:
        """Returns the deleted keys. If an earlier call read the rows, this call asks for the same changes again."""
        feed = self.feed or self._follow(reading, self._link(reading) or "")
        if feed is None:
            raise OceanloadError("the delta link expired during the run.", "Run the job again.")
        return feed.gone([column.name for column in read.columns])

    def _follow(self, reading: Reading, link: str) -> Feed | None:
        feed = reading.opened.enter_context(closing(_feed(reading)))
        self.feed = feed if feed.follow(link) else None
        return self.feed

    def _link(self, reading: Reading) -> str | None:
        """Returns the delta link to follow, or None if every row has to be read.

        An invalid position needs a full read, because nothing else would bring back a row that was rejected under other
        rules.
        """
        if self.position is None or reading.plan.whole or not reading.plan.position_is_valid:
            return None
        before = from_json(Subscription, self.position)
        return before.link if before.selection == _selection(reading) else None


def _feed(reading: Reading) -> Feed:
    plan = reading.plan
    key = [plan.shape.field(name).source.name for name in plan.shape.key]
    return cast(Tracked, reading.source).feed(reads.planned_read(plan, reading.job), key)


def _selection(reading: Reading) -> str:
    read = reads.planned_read(reading.plan, reading.job)
    return digest([cast(Tracked, reading.source).selection(read), {name: str(of) for name, of in read.types.items()}])

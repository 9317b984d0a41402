"""What a way of finding changes can do in one call of step 2."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeVar, cast

from oceanload.control import parts, positions
from oceanload.extract import connect, extraction, reads, slots
from oceanload.extract.reads import Stream
from oceanload.load import listings, stg
from oceanload.load.context import Load
from oceanload.load.jobs import Jobs
from oceanload.model.job import Job
from oceanload.model.plan import Plan, from_json, to_json
from oceanload.model.position import Findings, Listing, Role
from oceanload.runtime.errors import NotYet
from oceanload.runtime.lazy import lazy
from oceanload.services import Call
from oceanload.sources.abilities import Snapshots
from oceanload.sources.base import Source
from oceanload.storage.manifest import folder

if TYPE_CHECKING:
    from oceanload.changes.base import Way

T = TypeVar("T")


@dataclass
class Reading:
    call: Call
    opened: ExitStack
    snapshot: bool
    alone: bool
    """Whether the extract has only one range, so that this call is its only reader."""
    finder: "Way | None" = None
    part: parts.Part | None = None
    """The part of the extract that this call is reading."""

    def __post_init__(self) -> None:
        self.spent = self.call.run.compare_seconds
        self._notes: dict[str, object] = {}

    @property
    def plan(self) -> Plan:
        return self.call.plan

    @property
    def job(self) -> Job:
        return self.call.run.job

    @lazy
    def source(self) -> Source:
        source = self.opened.enter_context(
            connect.open_run_source(self.call.services, self.call.run, self.plan.connection)
        )
        if self.snapshot and isinstance(source, Snapshots):
            self.opened.enter_context(source.snapshot())
        return source

    def window(self) -> Stream | None:
        """The rows that the finder selects."""
        return self.finder.stream(self, None) if self.finder else None

    def recall(self, name: str, kind: type[T]) -> T | None:
        if name not in self._notes:
            with self.call.services.control.reading() as connection:
                if (text := positions.note(connection, self.call.run, name)) is None:
                    return None
            self._notes[name] = from_json(kind, text)
        return cast(T, self._notes[name])

    def once(self, name: str, kind: type[T], find: Callable[[], T]) -> T:
        """Calls `find` once in the run, and saves the result as JSON. Later calls get the saved result."""
        if (known := self.recall(name, kind)) is not None:
            return known
        found = find()
        with self.call.services.runs.fenced(self.call.run) as connection:
            if positions.note(connection, self.call.run, name) is not None:
                raise parts.Overtaken("another call has got further with the comparison.")
            positions.add_note(connection, self.call.run, name, to_json(found))
        self._notes[name] = found
        return found

    @contextmanager
    def charge_time(self) -> Iterator[None]:
        """Counts the time spent in the block against the job's `reconcile` allowance."""
        started = time.monotonic()
        try:
            yield
        finally:
            self.spent += (seconds := time.monotonic() - started)
            positions.charge(self.call.services.control, self.call.run, seconds)

    def write_listing(self, role: Role, stream: Stream, seconds: float | None = None) -> Listing:
        """Copies a stream to the bucket. The listing is left incomplete once the run has compared for `seconds`."""
        runs, run, connection = self.call.services.runs, self.call.run, self.plan.connection.lower()
        stand = parts.extra_part(runs, run, parts.LISTINGS[role], connection)
        if not stand.done:
            with slots.take_slot(self.call, parts.LISTINGS[role]) as slot:
                if slot and seconds is not None and self.spent >= seconds:
                    slot.part.save([], slot.part.after or extraction.CUT_SHORT, done=True)
                elif slot:
                    slot.copy(self.source, stream, None if seconds is None else time.monotonic() + seconds - self.spent)
            stand = parts.extra_part(runs, run, parts.LISTINGS[role], connection)
            if not stand.done:
                raise NotYet(0 if slot else slots.pause_for_slot(self.call))
        return self.describe_listing(role, stream, complete=stand.after is None)

    def describe_listing(self, role: Role, stream: Stream, complete: bool) -> Listing:
        """Describes the files that were copied from the stream."""
        files = parts.written_files(self.call.services.runs, self.call.run, role)
        rows, rejected = sum(file.row_count for file in files), sum(file.rejected for file in files)
        return Listing(role, tuple(field.name for field in stream.plan.shape.fields), rows, complete, rejected)

    def with_listing(self, findings: Findings, role: Role, stream: Stream, complete: bool = True) -> Findings:
        """Adds a listing of the stream, unless the role has one. `complete` says that it covers the whole table."""
        if findings.listing(role):
            return findings
        return replace(
            findings, listings=(*findings.listings, replace(self.write_listing(role, stream), complete=complete))
        )

    def with_keys(self, findings: Findings) -> Findings:
        """Lists every key of the source, however long that takes."""
        keys = reads.columns(self.plan, self.job, self.plan.shape.key)
        return replace(self.with_listing(findings, "keys", keys), present="keys")

    def count_extracted(self) -> int:
        return sum(file.row_count for file in parts.written_files(self.call.services.runs, self.call.run))

    def fill_stg(self, findings: Findings) -> Load:
        """Fills STG and the listings' tables ahead of step 3, for a way that has to ask the warehouse about them."""
        services, run = self.call.services, self.call.run

        def names(role: Role | None) -> list[str]:
            return [f"{folder(run)}/{file.name}" for file in parts.written_files(services.runs, run, role)]

        load = Load.of(Jobs(services, run, self.call.deadline), self.plan, self.count_extracted(), 0, findings)
        stg.fill(load, names(None))
        listings.fill(load, {each.role: names(each.role) for each in findings.listings})
        return load

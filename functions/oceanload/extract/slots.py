"""Reserves a part of an extraction for one call, within the connection's `max_reads`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from oceanload.control import parts
from oceanload.control.database import now
from oceanload.control.heartbeat import keep_alive
from oceanload.control.parts import Part
from oceanload.extract import extraction, reads, sizes
from oceanload.extract.reads import Stream
from oceanload.runtime.frozen import frozen
from oceanload.services import Call
from oceanload.sources.base import Source

if TYPE_CHECKING:
    from oceanload.extract.extraction import Extraction

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.2, 300


@dataclass
class Slot:
    """A part that this call has taken, and with it one of the connection's `max_reads`."""

    call: Call
    part: Part
    extraction: "Extraction | None" = None

    @property
    def rows_read(self) -> int:
        return self.extraction.rows_read if self.extraction else 0

    def copy(self, source: Source, stream: Stream | None, until: float | None = None) -> None:
        """Copies the stream to the part's files. With no stream, the part is saved as done and empty."""
        if stream is None:
            return self.part.save([], None, done=True)
        ordered = self._needs_checkpoints(stream, until)
        self.extraction = extraction.Extraction(self.call, stream, self.part, ordered, until)
        return self.extraction.run(source)

    def _needs_checkpoints(self, stream: Stream, until: float | None) -> bool:
        """Whether the read may be long or be stopped.

        Only such a read gets checkpoints, which need a slower sorted read.
        """
        call, job = self.call, self.call.run.job
        if not (stream.resumable and reads.can_resume(job, stream.plan)):
            return False
        if call.deadline is not None or until is not None or self.part.after:
            return True
        whole = call.plan.whole and self.part.number >= 0 and call.run.kind != "verify"
        return whole and not sizes.is_short(job, call.plan)


@frozen
class WatchedCall(Call):
    """Lets another thread see the parts that the call has taken."""

    slots: list[Slot] = field(default_factory=list)

    @classmethod
    def of(cls, call: Call) -> "WatchedCall":
        return call if isinstance(call, WatchedCall) else cls(call.services, call.run, call.deadline)

    def abandon(self) -> None:
        for slot in list(self.slots):
            slot.part.abandon()


def max_reads(call: Call) -> int:
    return int(call.run.snapshot["connections"][call.plan.connection]["max_reads"])


@contextmanager
def take_slot(call: Call, number: int) -> Iterator[Slot | None]:
    """Holds the part for this call. Yields None if another call has it, or if `max_reads` is reached."""
    part = parts.take_part(call.services.runs, call.run, number, max_reads(call))
    if part is None:
        yield None
        return
    slot = Slot(call, part)
    if isinstance(call, WatchedCall):
        call.slots.append(slot)
    try:
        with keep_alive(lambda: part.keep_reading(slot.rows_read), parts.silence(part.runs)):
            yield slot
    finally:
        part.release(slot.rows_read)


def pause_for_slot(call: Call) -> float:
    """The seconds to wait for a slot. The pause grows, to save workflow steps, but stays well within the lease."""
    waited = (now() - call.run.started_at).total_seconds()
    return round(max(min(waited / 10, _LONGEST_PAUSE, call.services.settings.lease_seconds / 4), _SHORTEST_PAUSE), 2)

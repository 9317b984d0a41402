"""Cuts rows into ranges as they are read, and adds up the hashes of each range."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import pyarrow as pa
from msgspec.structs import replace

from oceanload.model import ranges
from oceanload.model.conditions import Key
from oceanload.model.ranges import MODULUS, Range, Signature
from oceanload.sources.abilities import HASH, RANGE
from oceanload.sources.base import Batch
from oceanload.values.row_hashes import row_hashes


class Cutter:
    """Cuts rows, which must come in key order, into ranges of about `size` rows. With no key, they make one range."""

    def __init__(self, key: Sequence[str], size: int, now: float) -> None:
        self._key, self._size, self._now = key, size, now
        self.closed: list[Range] = []
        self.rows = 0
        self._open, self._total, self._is_recent = 0, 0, False
        self.last: Key | None = None

    def add(self, rows: pa.RecordBatch, hashes: Sequence[int], recent: Sequence[bool | None] = ()) -> None:
        """Adds rows with their hashes. `recent` says of each row whether it was written lately."""
        start = 0
        while start < len(hashes):
            stop = min(start + max(self._size - self._open, 0), len(hashes)) if self._key else len(hashes)
            if stop == start:
                # Rows that share a key stay in one range, and a key that holds a NULL cannot be a range's bound.
                if self.last and None not in self.last and self._key_at(rows, start) != self.last:
                    self._close(self.last)
                    continue
                stop += 1
            self._open, self.rows = self._open + stop - start, self.rows + stop - start
            self._total += sum(hashes[start:stop])
            self._is_recent |= any(recent[start:stop])
            self.last, start = self._key_at(rows, stop - 1), stop

    @property
    def signature(self) -> Signature:
        """The signature of all the rows added so far."""
        return self.rows, (self._total + ranges.signature_of(self.closed)[1]) % MODULUS

    def ending_at(self, through: Key | None) -> list[Range]:
        """Returns the ranges, the last of which ends at `through`. Every row up to that key must have been added."""
        return [*self.closed, self._range(through)]

    def _close(self, through: Key) -> None:
        self.closed.append(self._range(through))
        self._open, self._total, self._is_recent = 0, 0, False
        if len(self.closed) > ranges.MOST_RANGES:
            self._size *= 2
            self.closed = ranges.joined(self.closed, self._size + self._size // 2)

    def _range(self, through: Key | None) -> Range:
        found = Range(through, self._open, self._total % MODULUS, checked_at=self._now, counted_at=self._now)
        return replace(found, changed_at=self._now) if self._is_recent else found

    def _key_at(self, rows: pa.RecordBatch, row: int) -> Key:
        return tuple(rows[name][row].as_py() for name in self._key)


def by_range(batch: Batch, is_signed: bool = True) -> Iterator[tuple[int, slice, list[int]]]:
    """Yields each run of rows that share a range, as the range's number, the rows' slice and their hashes.

    A source that sums sends the range and hash with each row. Other rows are hashed here, and belong to range 0.
    """
    if HASH not in batch.rows.schema.names:
        yield 0, slice(0, batch.rows.num_rows), row_hashes(batch.rows) if is_signed else [0] * batch.rows.num_rows
        return
    hashes, start = batch.rows[HASH].to_pylist(), 0
    for number, run in groupby(batch.rows[RANGE].to_pylist()):
        stop = start + len(list(run))
        yield number, slice(start, stop), hashes[start:stop]
        start = stop

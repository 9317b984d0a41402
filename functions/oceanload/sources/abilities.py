"""What some sources can do besides reading rows. Ways of finding changes ask for these with `isinstance`."""

from collections.abc import Generator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol, runtime_checkable

from oceanload.model.conditions import Key
from oceanload.model.plan import Watermark
from oceanload.model.ranges import Signature
from oceanload.model.tables import Column, Table
from oceanload.sources.base import Batch, Buckets, Read

RANGE, HASH = "oceanload range", "oceanload hash"


class Cuts(NamedTuple):
    """Keys that divide a table into ranges.

    Range `n` holds the rows after key `n - 1` and up to key `n`, in the source's order. A final range holds the rows
    after the last key.
    """

    columns: tuple[str, ...] = ()
    keys: tuple[Key, ...] = ()


class Census(NamedTuple):
    rows: int
    changed: int
    outside: int = 0
    """An upper bound on the changed rows that fail the read's `where`. It is exact if an index covers `where`."""


@runtime_checkable
class Snapshots(Protocol):
    def snapshot(self) -> AbstractContextManager[object]:
        """Every read inside the block sees the database as of one moment."""


@runtime_checkable
class SharedSnapshots(Protocol):
    """A database in which the sources of several jobs, opened with one url and login, can read as of one moment."""

    def export_snapshot(self) -> AbstractContextManager[object | None]:
        """Takes a snapshot that lasts for the `with` block. Yields None if this kind of database has no snapshots."""

    def import_snapshot(self, snapshot: Any) -> None:
        """Makes all later reads use a snapshot that another source exported. These reads run one at a time."""


@runtime_checkable
class Versioned(Snapshots, Protocol):
    """A database that knows which rows were written since an earlier moment. A version is opaque text."""

    def version(self, read: Read) -> str | None:
        """Returns the current version, without a scan.

        The version is None if the read's result can change although no row is written.
        """

    def follows(self, present: str, earlier: str) -> bool:
        """Whether the two versions differ only by the rows written since `earlier`.

        This is false after a restore, and when the source cannot tell.
        """

    def census(self, read: Read, since: str | None) -> Census:
        """How many rows pass the read's filter, and how many of them were written since a version."""

    def every_nth_key(self, read: Read, step: int) -> list[Key]:
        """Returns the key of every `step`th row, in key order. The list is empty if a scan of the table is quicker."""


@runtime_checkable
class Summed(Protocol):
    """A database that adds up hashes of its rows, so that only the ranges that changed have to be read."""

    def can_sum(self, read: Read) -> bool:
        """Tests the row hash on this server, and returns whether it told all of the test rows apart."""

    def sums(self, read: Read, ranges: Cuts | Buckets) -> dict[int, Signature]:
        """Returns the signature of each range that has rows. If the read has no columns, rows are only counted."""

    def read_hashed(self, read: Read, ranges: Cuts | Buckets) -> Generator[Batch, None, None]:
        """The read's rows, with two more columns: `RANGE`, and the `HASH` that `sums` adds up."""


@runtime_checkable
class Counted(Protocol):
    """A source that can check the number of its rows for much less than it costs to read them."""

    def has_rows(self, read: Read, count: int) -> bool | None:
        """Whether the read would return exactly `count` rows, or None if the source cannot tell."""


@runtime_checkable
class Collated(Protocol):
    def sorts_by_code(self, table: Table) -> bool:
        """Whether the source sorts text by code point, as the warehouses do."""


@runtime_checkable
class Replicated(Protocol):
    """A database that may be a standby, which replays the log of a primary."""

    def is_standby(self) -> bool: ...

    def log_position(self) -> str | None:
        """Returns how far the log has been written or replayed, as opaque text, or None if the login cannot tell."""

    def has_reached(self, position: str) -> bool | None:
        """Whether this server has replayed a log position that came from itself or from its primary.

        The result is None if the positions cannot be compared.
        """


@runtime_checkable
class Limited(Protocol):
    """A source that cannot deliver some of a table's columns."""

    def undeliverable(self, table: Table) -> list[str]:
        """Returns the columns that a job has to leave out.

        A `drop` of such a column in `masks` is a technical necessity, and does not mean that its values are secret.
        """


@runtime_checkable
class Sampled(Protocol):
    """A source that declares no columns, and finds them in its first rows."""

    def recall(self, columns: Sequence[Column], watermark: Watermark | None) -> None:
        """Makes `describe` start from the columns of the last load, and sample the rows since the watermark."""


@runtime_checkable
class Sized(Protocol):
    """A source that can estimate a table's size, and cut it into ranges, without reading it."""

    def estimate(self, table: Table) -> int:
        """Returns the catalogue's estimate of the table's row count, or 0 if there is no estimate."""

    def quick_cuts(self, read: Read, parts: int) -> list[Key]:
        """Returns keys as `split` does, but without a scan. The keys cut the whole table, ignoring the filter."""


@runtime_checkable
class Blocks(Versioned, Protocol):
    """A source that can read a table by where its rows are stored. A row stays in its block until it is written."""

    def blocks(self, table: Table) -> int:
        """Returns the table's number of blocks, or 0 if reading a range of blocks would scan the whole table."""

    def only_grows(self, table: Table) -> bool:
        """Whether the table's statistics record no update and no delete."""

    def read_blocks(self, read: Read, start: int, end: int | None, version: str) -> Generator[Batch, None, None]:
        """Yields the rows from block `start` up to, but not including, block `end`.

        Rows that `census` counts as written since `version` are left out.
        """


class Feed(Protocol):
    """One request for rows or changes, which is made by either `subscribe` or `follow`."""

    link: str
    """The link to the next changes. It is set once the request has been read to its end."""

    def subscribe(self, columns: Sequence[str]) -> Generator[Batch, None, None]:
        """Yields every row, and makes the source record changes from then on."""

    def follow(self, link: str) -> bool:
        """Collects the latest state of each changed key. Returns False if the source no longer has the changes."""

    def changed(self, columns: Sequence[str]) -> Generator[Batch, None, None]: ...

    def gone(self, columns: Sequence[str]) -> Generator[Batch, None, None]:
        """The keys that were deleted, or that left the filter."""

    def has_gone(self) -> bool: ...

    def close(self) -> None: ...


@runtime_checkable
class Tracked(Protocol):
    """A source that records its changes for a subscriber, and hands out a link to each next set of changes."""

    def describe_tracked(self, table: str) -> Table:
        """Describes the table of current rows that the feed's changes apply to."""

    def feed(self, read: Read, key: Sequence[str]) -> Feed: ...

    def selection(self, read: Read) -> str:
        """Returns text that changes whenever a subscription for this read would select different rows."""

    def unsubscribe(self, table: str) -> bool:
        """Ends the subscription, so that the source drops its recorded changes. Returns False if there was none."""

"""The interface that every source implements. oceanload never writes to a source."""

from collections.abc import Generator, Mapping
from dataclasses import field
from datetime import datetime
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from oceanload.model.conditions import Condition, Key
from oceanload.model.file_layout import FileContent, FileLayout, LineCounts
from oceanload.model.tables import Column, Table
from oceanload.model.tables import FileVersion as FileVersion
from oceanload.model.types import DataType
from oceanload.runtime.frozen import frozen

if TYPE_CHECKING:
    import pyarrow as pa

    from oceanload.model.deliveries import Inspector
    from oceanload.values.formats import Formats

BATCH_BYTES = 8 << 20
"""About how much a source should hand over at a time, whatever the width of its rows."""


@frozen
class Buckets:
    """Rows fall into `count` buckets, a power of two, by a hash of the named columns."""

    by: tuple[str, ...]
    count: int
    numbers: tuple[int, ...] = ()


@frozen
class Read:
    table: Table
    columns: tuple[Column, ...]
    filter: str | None = None
    """The analyst's condition, for `model.filters.parse_condition`.

    A source must apply it exactly or raise a `ParameterError`, because no later step applies it.
    """
    variables: Mapping[str, str] = field(default_factory=dict)
    where: Condition | None = None
    """A condition whose values have their columns' types.

    A source must apply a `KeyBound` exactly. For other conditions it may return extra rows.
    """
    in_key_order: bool = False
    """Callers set this only for a resumable table, and `columns` then includes the table's key."""
    limit: int | None = None
    types: Mapping[str, DataType] = field(default_factory=dict)
    """The type that each column will be converted to. Sources that detect number and date formats need it."""
    files: tuple[FileVersion, ...] | None = None
    """The files that a `FileSource` should read. None means all files that match."""
    changed_since: str | None = None
    """Asks a `Versioned` source for the rows written since this version, plus the rows that `where` selects."""
    buckets: Buckets | None = None
    """Asks a `Summed` source for only the rows in these buckets."""


@frozen
class Batch:
    """Rows with the columns of the `Read`, in its order.

    A column is of its own Arrow type or text. Text is converted afterwards, and what does not convert is rejected
    with its reason, so a source never drops or repairs a value: it passes it on as text.
    """

    rows: "pa.RecordBatch"
    reasons: Mapping[int, str] = field(default_factory=dict)
    """The reason for each row that the source already knows to be bad, by the row's position."""
    formats: "Mapping[str, Formats]" = field(default_factory=dict)
    """The number and date formats of columns, where the source knows better than the job's `custom_properties`."""
    file: FileVersion | None = None
    lines: "pa.Array | None" = None
    counts: LineCounts | None = None
    """The file's line counts. Only the empty batch that ends each file has them."""
    content: FileContent | None = None
    """The digests of the file's rows. Only the empty batch that ends each file has them."""


class Source(Protocol):
    """A source is constructed from a URL and a `Job`.

    Its methods raise `Unavailable` if a retry may succeed, and another `OceanloadError` otherwise.
    """

    def tables(self) -> list[str]:
        """Returns table names that `describe` accepts. They are used in suggestions and in lists to choose from."""

    def describe(self, table: str) -> Table:
        """Finds the table whatever its letter case, or raises `model.tables.missing_table`."""

    def clock(self) -> datetime | None:
        """Returns the source's current time in the zone of its naive values, or None if the source has no clock."""

    def maximum(self, read: Read) -> int | None:
        """Returns the highest value of the read's one integer column, or None if that column has no value."""

    def split(self, read: Read, parts: int) -> list[Key]:
        """Returns up to `parts - 1` ascending keys that cut a resumable table into ranges of similar size.

        The list is empty if the source cannot find such keys.
        """

    def read(self, read: Read) -> Generator[Batch, None, None]:
        """Yields the rows in batches. The caller may close the generator before the last batch."""

    def close(self) -> None: ...


@runtime_checkable
class FileSource(Source, Protocol):
    """A source whose delta is the file versions that have not been loaded yet."""

    def files(self, glob: str) -> list[FileVersion]:
        """Returns the files that match the glob, oldest first."""

    def arrived(self, glob: str) -> list[FileVersion]:
        """Returns the matching files that are complete: they have stopped growing, or their marker file exists."""

    def expect(self, layout: FileLayout | None) -> None:
        """Makes `describe` start from the layout that earlier runs recorded."""

    def open_line(self, file: FileVersion, size: int | None = None) -> str | None:
        """Returns a fingerprint of the file's last bytes if they end in the middle of a line, and otherwise None.

        With `size`, only the file's first `size` bytes count.
        """

    def stored_checksum(self, file: FileVersion) -> str | None:
        """The checksum of the file's bytes, if its store can give one without reading them."""

    def inspector(self, layout: FileLayout | None) -> "Inspector":
        """Returns an `Inspector` that reads files as a load with this layout would."""

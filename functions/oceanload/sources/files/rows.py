"""What the reader of each file format delivers."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import field
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from oceanload.model.file_layout import LineCounts
from oceanload.model.names import legal_name
from oceanload.model.tables import Column
from oceanload.model.types import TEXT
from oceanload.runtime.frozen import frozen
from oceanload.sources.base import BATCH_BYTES

# Cells are Python objects until their batch is full, at about this cost each.
_CELL_BYTES = 40
FIRST_ROWS = 1000


class Unreadable(Exception):
    """A file cannot be read. The code that opened the file puts the file's name in front of the message."""

    def __init__(self, cause: str, remedy: str = "", parameter: str = "custom_properties") -> None:
        """Pass `remedy` separately from `cause` if changing the job's `parameter` can solve the problem."""
        super().__init__(f"{cause} {remedy}".strip())
        self.cause, self.remedy, self.parameter = cause, remedy, parameter if remedy else None


class Native(str):
    """A number that its file stores as a number, so its point is a decimal point whatever the text around it uses."""


class Record(NamedTuple):
    line: int
    cells: Sequence[str | None]
    reason: str | None = None
    look: int = 0
    """In a workbook, a number that stands for the row's fill and bold type. 0 is a plain row."""


@frozen
class Rows:
    values: pa.RecordBatch
    lines: pa.Array
    reasons: pa.Array
    """The reason why each row is rejected, or NULL for a good row."""
    native: pa.RecordBatch | None = None
    """Which of the values are `Native`."""
    looks: pa.Array | None = None
    """Each row's `Record.look`, if any row is not plain."""

    def __len__(self) -> int:
        return len(self.lines)

    def head(self, count: int) -> "Rows":
        return self.where(pc.less(pa.arange(0, len(self)), count))

    def where(self, keep: pa.Array) -> "Rows":
        native, looks = (None if part is None else part.filter(keep) for part in (self.native, self.looks))
        return Rows(self.values.filter(keep), self.lines.filter(keep), self.reasons.filter(keep), native, looks)


@frozen
class Content:
    columns: tuple[Column, ...]
    """An empty file has no columns."""
    rows: Iterator[Rows]
    header_line: int = 0
    format: str = ""
    delimiter: str | None = None
    counts: LineCounts = field(default_factory=LineCounts)
    """Counts of the lines that are not in `rows`. The counts are complete once `rows` has been read."""


def description(name: str) -> str:
    """A name that the warehouse cannot spell is kept as the column's description."""
    return "" if legal_name(name) == name else name


def text_columns(names: Iterable[str]) -> tuple[Column, ...]:
    return tuple(Column(name, TEXT, description=description(name)) for name in names)


def in_batches(names: Sequence[str], records: Iterable[Record]) -> Iterator[Rows]:
    """Groups records into batches. The first batch is small, because a survey of the file needs no more."""
    batch: list[Record] = []
    size = 0
    for count, record in enumerate(records, 1):
        batch.append(record)
        size += sum(map(len, filter(None, record.cells))) + _CELL_BYTES * len(names)
        if size >= BATCH_BYTES or count == FIRST_ROWS:
            yield _rows(names, batch)
            batch, size = [], 0
    if batch:
        yield _rows(names, batch)


def _rows(names: Sequence[str], records: list[Record]) -> Rows:
    lines, cells, reasons, looks = zip(*records, strict=True)
    columns = list(zip(*cells, strict=True))
    return Rows(
        pa.record_batch([pa.array(column, pa.string()) for column in columns], names),
        pa.array(lines, pa.int64()),
        pa.array(reasons, pa.string()),
        pa.record_batch([pa.array([type(cell) is Native for cell in column]) for column in columns], names),
        pa.array(looks, pa.int64()) if any(looks) else None,
    )

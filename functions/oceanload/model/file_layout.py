"""What a job knows about the shape of its files, each file's content, and what became of each file's lines."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec

from oceanload.runtime.errors import ParameterError
from oceanload.runtime.frozen import frozen

START_ROWS = 1000


@frozen
class FileLayout:
    """The shape of a job's files, worked out once by `add` or the first run. Later files are checked against it."""

    columns: tuple[str, ...]
    format: str | None = None
    delimiter: str | None = None
    header_row: int | None = None
    """The number of the header line, or 0 if the format has none."""
    decimal_mark: str | None = None
    date_formats: dict[str, str] = field(default_factory=dict)
    """The date format of each column.

    These formats and `decimal_mark` are used only where a file's own values are ambiguous. A format or the mark becomes
    empty text once two files have proved to use different ones.
    """

    def facts(self) -> list[tuple[str, str]]:
        """Labels and values to show to a person."""
        facts = {
            "Format": self.format,
            "Separator": "tab" if self.delimiter == "\t" else self.delimiter,
            "Header": self.header_row and f"line {self.header_row}",
            "Columns": ", ".join(self.columns),
            "Decimal mark": self.decimal_mark,
            "Dates": ", ".join(sorted(set(self.date_formats.values()) - {""})),
        }
        return [(label, text) for label, text in facts.items() if text]


def given_layout(properties: Mapping[str, object]) -> FileLayout | None:
    """Returns the layout that `add` or a person put in a job's `custom_properties`, if there is one."""
    try:
        layout: FileLayout | None = msgspec.convert(properties.get("layout"), FileLayout | None)
    except msgspec.ValidationError as error:
        raise ParameterError(
            f'layout is not like {{"columns": ["id", "name"]}}: {error}.', parameter="custom_properties"
        ) from None
    return layout


@frozen
class FileContent:
    """What a file holds, as digests of its unpacked rows and its folder values."""

    rows: int
    """How many rows could be split into values. `digest` covers those rows."""
    digest: str
    rejected: str
    """A digest of the other rows."""
    first_row: str
    """A short digest of the first row. It serves only to rule out that one file begins with the rows of another."""
    first_rows: str
    """A digest of the first `START_ROWS` rows."""

    def may_overlap(self, other: "FileContent") -> bool:
        """False if the starts of two files show that neither begins with all the rows of the other."""
        short = min(self.rows, other.rows) < START_ROWS
        return self.first_row == other.first_row and (short or self.first_rows == other.first_rows)


@dataclass
class LineCounts:
    """The lines of one file, by what they are. A row that spans several lines counts once."""

    data: int = 0
    header: int = 0
    blank: int = 0
    decoration: int = 0
    """Titles, rules, totals and footers."""
    rejected: int = 0

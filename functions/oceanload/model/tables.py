"""The shape of a table, in a source or in the warehouse."""

from collections.abc import Iterable
from datetime import datetime

from oceanload.model.file_layout import FileLayout
from oceanload.model.types import DataType
from oceanload.runtime.errors import ParameterError, did_you_mean
from oceanload.runtime.frozen import frozen


@frozen
class Column:
    name: str
    type: DataType
    nullable: bool = True
    description: str = ""
    native: str = ""
    """The type's name in the source or warehouse that has the column."""
    identity: str | None = None
    """`table:number`, where the source numbers its columns. The number survives a rename, and is never reused."""


@frozen
class Table:
    name: str
    columns: tuple[Column, ...]
    key: tuple[str, ...] = ()
    """The primary key."""
    resumable: bool = False
    """The key is unique and never NULL, and the source can read in its order, from any key on."""
    notes: tuple[str, ...] = ()
    """What `check` should tell the analyst about this table."""
    document: tuple[str, ...] = ()
    """Where the rows are items of a business document, the columns that name it. SAP archives only whole documents."""
    archives: bool = False
    """The source is SAP, where a row may vanish because it was archived."""
    policies: tuple[str, ...] = ()
    """The row-level security policies that limit which rows this login sees."""
    file_layout: FileLayout | None = None
    """For a file source, the layout that each file is checked against when it is read."""

    def find(self, name: str) -> Column | None:
        for column in self.columns:
            if column.name == name:
                return column
        found = match_name(name, (column.name for column in self.columns))
        return next((column for column in self.columns if column.name == found), None)

    def column(self, name: str, parameter: str = "columns") -> Column:
        """Returns the column that a parameter names, or raises an error that points at the parameter."""
        column = self.find(name)
        if column is None:
            role = {"delta_columns": "delta column", "key_columns": "key column"}.get(parameter, "column")
            hint = did_you_mean(name, (column.name for column in self.columns))
            raise ParameterError(f"{role} {name} is not in {self.name}{hint}.", parameter=parameter)
        return column


@frozen
class FileVersion:
    name: str
    """The path below the connection's folder."""
    version: str
    """A text that changes whenever the file's content does."""
    modified: datetime
    """The time of the last modification, with a time zone."""
    size: int


def match_name(wanted: str, names: Iterable[str]) -> str | None:
    """Returns the name that equals `wanted`, or else the only name that differs from it just in letter case."""
    alike = [name for name in names if name.lower() == wanted.lower()]
    if wanted in alike:
        return wanted
    if len(alike) > 1:
        raise ParameterError(f"{wanted} could be {' or '.join(alike)}.", "Write it in its exact letter case.")
    return alike[0] if alike else None


def missing_table(wanted: str, names: Iterable[str]) -> ParameterError:
    return ParameterError(
        f"table {wanted} is not in the source{did_you_mean(wanted, names)}.", parameter="source_table"
    )

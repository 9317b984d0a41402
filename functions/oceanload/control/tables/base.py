"""The building blocks of the control database's tables, as queries see them. Only the migrations create tables."""

from collections.abc import Callable, Mapping
from typing import Literal

from oceanload.model.rows import Row, read_row
from oceanload.runtime.errors import ParameterError
from oceanload.runtime.frozen import frozen

Kind = Literal["plain", "time", "json", "flag"]
"""How a column's values are stored. Text and numbers are plain. A time is in UTC, unless its column says otherwise."""


@frozen
class Table:
    name: str
    key: tuple[str, ...]
    columns: Mapping[str, Kind]
    defaults: Mapping[str, object]
    """The values for cells that an insert leaves out, where the database has no default of its own."""
    select: str
    """A SELECT of all the columns, up to and including its FROM clause."""


TABLES: dict[str, Table] = {}


def table(name: str, key: str, columns: str, **defaults: object) -> Table:
    """Declares a table. `columns` lists all of its columns, each as `name` or as `name:kind`."""
    named: Mapping[str, Kind] = {"": "plain", "time": "time", "json": "json", "flag": "flag"}
    kinds = {column: named[kind] for column, _, kind in (word.partition(":") for word in columns.split())}
    listed = ", ".join(f'{name}."{column}"' for column in kinds)
    TABLES[name] = Table(name, tuple(key.split()), kinds, defaults, f"SELECT {listed} FROM {name}")
    return TABLES[name]


@frozen
class ParameterTable:
    """A table that people edit. Every cell is text, so any SQL client can write it, and blank means the default."""

    table: Table
    meanings: Mapping[str, str]
    problems: Callable[[Row], list[ParameterError]]
    analysts_may_edit: bool

    @property
    def name(self) -> str:
        return self.table.name

    @property
    def key(self) -> tuple[str, ...]:
        return self.table.key


PARAMETER_TABLES: dict[str, ParameterTable] = {}


def parameter_table(
    name: str,
    key: tuple[str, ...],
    meanings: Mapping[str, str],
    problems: Callable[[Row], list[ParameterError]],
    analysts_may_edit: bool = True,
) -> Table:
    declared = table(name, " ".join(key), " ".join(meanings))
    PARAMETER_TABLES[name] = ParameterTable(declared, meanings, problems, analysts_may_edit)
    return declared


def cell_problems(*required: str, **readers: Callable[[str], object]) -> Callable[[Row], list[ParameterError]]:
    """Returns a function that checks a row with readers like those of `model.cells`."""

    return lambda row: read_row(row, dict.fromkeys(required, str) | readers, required)[1]

"""The building blocks of the control database's tables, as queries see them. Only the migrations create tables."""

from collections.abc import Callable, Mapping
from typing import Any

import sqlalchemy as sa

from oceanload.model.rows import Row, read_row
from oceanload.runtime.errors import ParameterError
from oceanload.runtime.frozen import frozen

metadata = sa.MetaData()

Name = sa.String(128)
Moment = sa.DateTime()
"""The type of a time column. Its values are in UTC, unless the column says otherwise."""
LongText = sa.Text()
Json = sa.JSON(none_as_null=True)


def table(name: str, *parts: Any) -> sa.Table:
    return sa.Table(name, metadata, *parts)


@frozen
class ParameterTable:
    """A table that people edit. Every cell is text, so any SQL client can write it, and blank means the default."""

    table: sa.Table
    key: tuple[str, ...]
    meanings: Mapping[str, str]
    problems: Callable[[Row], list[ParameterError]]
    analysts_may_edit: bool

    @property
    def name(self) -> str:
        return self.table.name


PARAMETER_TABLES: dict[str, ParameterTable] = {}


def parameter_table(
    name: str,
    key: tuple[str, ...],
    meanings: Mapping[str, str],
    problems: Callable[[Row], list[ParameterError]],
    analysts_may_edit: bool = True,
) -> sa.Table:
    columns = [sa.Column(c, Name, primary_key=True) if c in key else sa.Column(c, LongText) for c in meanings]
    PARAMETER_TABLES[name] = ParameterTable(table(name, *columns), key, meanings, problems, analysts_may_edit)
    return PARAMETER_TABLES[name].table


def cell_problems(*required: str, **readers: Callable[[str], object]) -> Callable[[Row], list[ParameterError]]:
    """Returns a function that checks a row with readers like those of `model.cells`."""

    return lambda row: read_row(row, dict.fromkeys(required, str) | readers, required)[1]

"""Reads small look-up tables in the same schema as a job's table."""

from collections.abc import Sequence

from oceanload.model.conditions import Compare, any_of
from oceanload.model.tables import Table
from oceanload.runtime.errors import ParameterError
from oceanload.sources.base import Read, Source

_VALUES_PER_READ = 500


def beside(table: str, name: str) -> str:
    """Qualifies `name` with the schema of `table`."""
    schema, dot, _ = table.rpartition(".")
    return schema + dot + name


def find(source: Source, table: str) -> Table | None:
    """Describes the table, or returns None if it does not exist or the login may not see it."""
    try:
        return source.describe(table)
    except ParameterError:
        return None


def rows(source: Source, read: Read) -> list[dict[str, str]]:
    """Returns each row as a dictionary of trimmed text, keyed by column name in upper case."""
    from oceanload.values.arrow import as_text

    names = [column.name.upper() for column in read.columns]
    return [
        {name: (value or "").strip() for name, value in zip(names, row, strict=True)}
        for batch in source.read(read)
        for row in zip(*(as_text(column).to_pylist() for column in batch.rows.columns), strict=True)
    ]


def rows_with(source: Source, table: Table, columns: str, values: Sequence[str]) -> list[dict[str, str]]:
    """Returns the rows in which the first of `columns` has one of `values`. The other columns are optional."""
    first, *others = columns.split()
    wanted = (table.column(first), *filter(None, map(table.find, others)))
    found = []
    for start in range(0, len(values), _VALUES_PER_READ):
        batch = values[start : start + _VALUES_PER_READ]
        where = any_of(*(Compare(wanted[0].name, "=", value) for value in batch))
        found += [row for row in rows(source, Read(table, wanted, where=where)) if row[first] in batch]
    return found

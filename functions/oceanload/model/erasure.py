"""Which rows an erasure removes: the `COLUMN=VALUE` conditions, and how each job has stored those columns."""

import json
import re
from collections.abc import Iterable, Sequence
from functools import cached_property

from oceanload.model.fields import Field
from oceanload.model.masks import bare_name
from oceanload.model.tables import Column, Table
from oceanload.runtime.errors import ParameterError
from oceanload.runtime.frozen import frozen

MOST_VALUES, LONGEST_VALUE = 500, 1000


@frozen
class Wanted:
    """A condition of an erasure: a row matches if the column has one of the values."""

    column: str
    values: tuple[str, ...]

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        """Matches any of the values, also in the escaped forms in which SQL, Python or JSON quote it in a message."""
        quoted = {
            text
            for value in self.values
            for text in (value, value.replace("'", "''"), repr(value)[1:-1], json.dumps(value)[1:-1])
        }
        return re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, sorted(quoted, key=len, reverse=True)))})(?!\w)")

    def is_mentioned(self, text: str) -> bool:
        """Whether the text contains one of the values, other than as part of a longer word or number."""
        return self._pattern.search(text) is not None

    def redact(self, text: str) -> str:
        return self._pattern.sub("(erased)", text)


@frozen
class Criterion:
    """An erasure's condition, with the column's name and the values' spellings as one job has stored them."""

    wanted: Wanted
    field: Field | None
    """The field that feeds the column. None for a column that only a former loader's table or the feed has."""
    name: str
    """The column's name in ODS."""
    spellings: frozenset[str]
    """The values as text: as they were given, as the column's type writes them, and hashed."""
    other_names: frozenset[str] = frozenset()
    """The job's other columns, in lower case."""

    def reaches(self, column: str) -> bool:
        return is_data(column) and column.lower() not in self.other_names and bare_name(column) == bare_name(self.name)


def parse_conditions(texts: Sequence[str]) -> tuple[Wanted, ...]:
    """Parses `COLUMN=VALUE` conditions.

    A row must meet the condition on every column. A column that is named several times may have any of its values.
    """
    if not 0 < len(texts) <= MOST_VALUES:
        raise ParameterError(f"an erasure takes 1 to {MOST_VALUES} conditions.", "Give each as --where COLUMN=VALUE.")
    found: dict[str, Wanted] = {}
    for text in texts:
        column, _, value = text.partition("=")
        if not (column := column.strip()) or not value.strip():
            raise ParameterError("--where needs both a column and a value.", "Write it like --where LIFNR=0000100007.")
        if len(value) > LONGEST_VALUE or re.search(r"[\0\ud800-\udfff]", text):
            raise ParameterError(f"a value is valid text of up to {LONGEST_VALUE:,} characters.", "Erase by the key.")
        earlier = found.get(column.lower(), Wanted(column, ()))
        found[column.lower()] = Wanted(earlier.column, (*earlier.values, value))
    return tuple(found.values())


def mentions_all(conditions: Iterable[Wanted], cells: Iterable[object]) -> bool:
    """Whether the cells mention a value of every condition. Use this for a row whose values may be in wrong columns."""
    text = "\n".join(str(cell) for cell in cells if cell is not None)
    return all(wanted.is_mentioned(text) for wanted in conditions)


def is_unsplit(reason: str | None, source_names: Iterable[str], on_purpose: tuple[str, ...]) -> bool:
    """Whether a rejected line of a file could not be split into values.

    That is so if its reason blames neither a column, nor a check or a rollback.
    """
    blames = (f"{name} {quote}" for name in source_names for quote in "'\"")
    return reason is not None and not any(sign in reason for sign in (*on_purpose, *blames))


def excluding_filter(conditions: Iterable[tuple[str, Sequence[str]]]) -> str:
    """A `filter` that leaves out the rows with these values in these columns, and keeps those with NULL."""
    tests = []
    for column, values in conditions:
        name = column if re.fullmatch(r"[A-Za-z_]\w*", column, re.ASCII) else '"' + column.replace('"', '""') + '"'
        listed = ", ".join("'" + value.replace("'", "''") + "'" for value in values)
        tests += [f"{name} IS NULL", f"{name} NOT IN ({listed})"]
    return f"({' OR '.join(tests)})"


def key_columns(table: Table, key: Sequence[str]) -> list[Column]:
    """Returns the key's columns in one of the job's tables, or an empty list if the table lacks any of them."""
    named = [
        table.find(name) or next((c for c in table.columns if c.name.lower().strip("_") == bare_name(name)), None)
        for name in key
    ]
    return [column for column in named if column] if all(named) else []


def is_data(column: str) -> bool:
    return not column.lower().startswith("meta_")

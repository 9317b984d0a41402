"""Runs the control database's statements, which are written once for SQLite, PostgreSQL and MySQL.

A statement names its parameters as `:name`, and quotes identifiers in double quotes. `IN :name` and `NOT IN :name` take
a collection, which may be empty. A result's column is converted like the column of that name in the statement's tables.
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from enum import Enum
from functools import lru_cache
from typing import Any, Literal

from oceanload.control.tables import TABLES, Table
from oceanload.control.tables.base import Kind

Dialect = Literal["sqlite", "postgresql", "mysql"]
Record = dict[str, Any]
_Converter = Callable[[Any], Any]
_PARAMETER = re.compile(r"(NOT IN |IN |)(?<!\w):(\w+)")
_CONVERTERS: Mapping[Dialect, Mapping[Kind, _Converter]] = {
    "sqlite": {"time": datetime.fromisoformat, "json": json.loads, "flag": bool},
    "mysql": {"json": json.loads, "flag": bool},
    "postgresql": {},
}


class Connection:
    def __init__(self, driver: Any, dialect: Dialect, memory: dict[str, Any]) -> None:
        self.driver, self.dialect = driver, dialect
        self.memory = memory
        """Facts that are kept for as long as the driver's connection stays open."""
        self.for_update = "" if dialect == "sqlite" else " FOR UPDATE"
        """The ending of a SELECT that locks its rows. A writer to SQLite has locked the whole database."""

    def execute(self, sql: str, /, **parameters: object) -> int:
        """Returns how many rows the statement matched."""
        return int(self._run(sql, parameters).rowcount)

    def execute_many(self, sql: str, parameters: Sequence[Mapping[str, object]]) -> None:
        if bound := [self._bind(sql, each) for each in parameters]:
            self.driver.cursor().executemany(bound[0][0], [values for _, values in bound])

    def rows(self, sql: str, /, **parameters: object) -> list[Record]:
        cursor = self._run(sql, parameters)
        if not (found := cursor.fetchall()):
            return []
        names = [column[0] for column in cursor.description]
        records = [dict(zip(names, row, strict=True)) for row in found]
        for name, convert in _converters(sql, self.dialect).items():
            for record in records if name in records[0] else ():
                if record[name] is not None:
                    record[name] = convert(record[name])
        return records

    def first(self, sql: str, /, **parameters: object) -> Record | None:
        return next(iter(self.rows(sql, **parameters)), None)

    def values(self, sql: str, /, **parameters: object) -> list[Any]:
        """Returns the values of the query's one column."""
        return [value for record in self.rows(sql, **parameters) for value in record.values()]

    def value(self, sql: str, /, **parameters: object) -> Any:
        """Returns the first value of the query's one column, or None if there is no row."""
        return next(iter(self.values(sql, **parameters)), None)

    def insert(self, table: Table, *rows: Mapping[str, Any]) -> None:
        """Adds rows, which must all name the same columns."""
        if stored := [_stored(table, {**table.defaults, **row}) for row in rows]:
            columns, places = '", "'.join(stored[0]), ", :".join(stored[0])
            self.execute_many(f'INSERT INTO {table.name} ("{columns}") VALUES (:{places})', stored)

    def update(self, table: Table, cells: Mapping[str, Any], where: str, /, **parameters: object) -> int:
        """Sets the cells of the rows that meet the condition, and returns how many rows met it."""
        settings = ", ".join([f'"{column}" = :new_{column}' for column in cells])
        parameters |= {f"new_{column}": value for column, value in _stored(table, cells).items()}
        return self.execute(f"UPDATE {table.name} SET {settings} WHERE {where}", **parameters)

    def _run(self, sql: str, parameters: Mapping[str, Any]) -> Any:
        cursor = self.driver.cursor()
        cursor.execute(*self._bind(sql, parameters))
        return cursor

    def _bind(self, sql: str, parameters: Mapping[str, Any]) -> tuple[str, list[object]]:
        """Returns the statement and its values as the driver takes them."""
        is_sqlite = self.dialect == "sqlite"
        text, places = _parse(sql, self.dialect)
        mark, values = "?" if is_sqlite else "%s", []
        for operator, name, following in places:
            if not operator:
                values.append(parameters[name])
                text += mark + following
            elif members := list(parameters[name]):
                values += members
                text += f"{operator}({', '.join([mark] * len(members))}){following}"
            else:
                text += ("IN (NULL)" if operator == "IN " else "IS NOT NULL") + following
        for at, value in enumerate(values):
            if isinstance(value, Enum):
                values[at] = value.value
            elif is_sqlite and isinstance(value, datetime):
                values[at] = value.replace(tzinfo=None).isoformat(" ", "microseconds")
        return text, values


def page(limit: int | None, offset: int = 0) -> str:
    """The ending of a SELECT that returns up to `limit` rows from `offset` on. With no limit, it returns all rows."""
    return "" if limit is None else f" LIMIT {limit:d} OFFSET {offset:d}"


def like_literal(text: str) -> str:
    """The pattern that matches just this text, in a LIKE with `ESCAPE '!'`."""
    return re.sub("[!%_]", r"!\g<0>", text)


def _stored(table: Table, cells: Mapping[str, Any]) -> Record:
    """Returns the cells as they are stored. It raises for a name that is not a column's, which is thus never SQL."""
    return {
        column: json.dumps(value) if table.columns[column] == "json" and value is not None else value
        for column, value in cells.items()
    }


@lru_cache(maxsize=1024)
def _parse(sql: str, dialect: Dialect) -> tuple[str, list[tuple[str, str, str]]]:
    """Returns the text before the first parameter, and each parameter's operator, name and following text."""
    if dialect != "sqlite":
        sql = sql.replace("%", "%%").replace('"', "`" if dialect == "mysql" else '"')
    start, *rest = _PARAMETER.split(sql)
    return start, list(zip(rest[::3], rest[1::3], rest[2::3], strict=True))


@lru_cache(maxsize=1024)
def _converters(sql: str, dialect: Dialect) -> dict[str, _Converter]:
    tables = [TABLES[name] for name in re.findall(r"(?:FROM|JOIN) (\w+)", sql) if name in TABLES]
    by_kind = _CONVERTERS[dialect]
    return {name: by_kind[kind] for table in tables for name, kind in table.columns.items() if kind in by_kind}

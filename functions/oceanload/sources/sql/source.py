"""Writes a `Read` as SQL. Each database says how it spells names and values, and how its rows are fetched."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Generator, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal, InvalidOperation
from typing import TYPE_CHECKING, Any

from oceanload.model.conditions import And, Compare, Condition, IsNull, Key, KeyBound, Or, Value, all_of
from oceanload.model.job import Job
from oceanload.model.tables import Column, Table
from oceanload.model.types import INTEGER
from oceanload.runtime.errors import ParameterError
from oceanload.runtime.frozen import frozen
from oceanload.sources.base import Batch, Read
from oceanload.sources.sql.names import split_name

if TYPE_CHECKING:
    from sqlglot import exp

QUERY_TABLE = "source_query"
"""The table name under which a job's `source_query` is described and read."""
ALWAYS = "1 = 1"


@frozen
class Computed(Column):
    """A column whose values the database computes from the expression `sql`."""

    sql: str = ""


class SqlSource(ABC):
    dialect: str | None
    """The database's name in sqlglot."""
    job: Job
    harmless: Collection[str] = ()
    """The database's own functions, in lower case, that only read and that sqlglot does not know."""

    @abstractmethod
    def literal(self, value: Value, column: Column) -> str:
        """Writes `value` as a SQL literal that can be compared with `column`."""

    @abstractmethod
    def batches(self, sql: str, read: Read) -> Generator[Batch, None, None]:
        """The rows of a query that returns the read's columns."""

    def query_columns(self, sql: str) -> tuple[Column, ...]:
        """The columns of a query that returns no rows."""
        raise ParameterError(
            "this kind of database cannot describe a query.", "Read a table or a view.", parameter="source_query"
        )

    def describe_query(self) -> Table:
        """Describes the job's `source_query` as a table without a key."""
        from oceanload.model.queries import require_distinct

        columns = self.query_columns(self.query_without_rows())
        require_distinct(column.name for column in columns)
        return Table(QUERY_TABLE, columns)

    def query_without_rows(self) -> str:
        return f"SELECT * FROM {self.subquery({}, lenient=True)} WHERE 1 = 0"

    def subquery(self, variables: Mapping[str, str], lenient: bool = False) -> str:
        from oceanload.model.queries import checked_query

        known = default_variables(self.job) | dict(variables)
        sql = checked_query(self.job.source_query or "", self.dialect, known, self.harmless, lenient)
        return f"({sql}) {self.quote(QUERY_TABLE)}"

    def quote(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def output(self, column: Column) -> str:
        """The expression that fetches a column unchanged."""
        return self.quote(column.name)

    def compare(self, condition: Compare, table: Table) -> str:
        value = self.literal(condition.value, table.column(condition.column))
        return f"{self.quote(condition.column)} {condition.operator} {value}"

    def is_null(self, column: Column) -> str:
        return f"{self.quote(column.name)} IS NULL"

    def key_bound(self, bound: KeyBound, table: Table) -> str:
        values = (self.literal(value, table.column(name)) for name, value in zip(bound.columns, bound.key, strict=True))
        return f"({', '.join(map(self.quote, bound.columns))}) {bound.operator} ({', '.join(values)})"

    def limited(self, sql: str, limit: int, offset: int = 0) -> str:
        return f"{sql} LIMIT {limit}" + (f" OFFSET {offset}" if offset else "")

    def table_sql(self, table: Table) -> str:
        return ".".join(map(self.quote, split_name(table.name)))

    def condition(self, condition: Condition, table: Table) -> str:
        match condition:
            case Compare():
                return self.compare(condition, table)
            case IsNull(name):
                return self.is_null(table.column(name))
            case KeyBound():
                return self.key_bound(condition, table)
            case And(parts):
                return f"({' AND '.join(self.condition(part, table) for part in parts)})"
            case Or(parts):
                return f"({' OR '.join(self.condition(part, table) for part in parts)})"

    def parsed_filter(self, text: str, read: Read) -> "exp.Expr":
        from oceanload.model.filters import parse_condition

        return parse_condition(text, read.table, self.dialect, read.variables, harmless=self.harmless)

    def conditions(self, read: Read) -> list[str]:
        """Returns the SQL conditions of the WHERE clause. A row must meet all of them."""
        parts = [self.parsed_filter(read.filter, read).sql(self.dialect)] if read.filter else []
        if read.where is not None:
            parts.append(self.condition(read.where, read.table))
        return parts

    def from_where(self, read: Read) -> str:
        parts = self.conditions(read)
        is_query = read.table.name == QUERY_TABLE and self.job.source_query
        origin = self.subquery(read.variables) if is_query else self.table_sql(read.table)
        return f"FROM {origin}" + (f" WHERE {' AND '.join(parts)}" if parts else "")

    def order_by(self, table: Table) -> str:
        """Orders by the key.

        The names are qualified because a bare name would mean the output column, which may have been cast to text.
        """
        return "ORDER BY " + ", ".join(f"{self.table_sql(table)}.{self.quote(name)}" for name in table.key)

    def select_list(self, read: Read) -> str:
        return ", ".join(column.sql if isinstance(column, Computed) else self.output(column) for column in read.columns)

    def statement(self, read: Read) -> str:
        sql = f"SELECT {self.select_list(read)} {self.from_where(read)}"
        if read.in_key_order:
            sql += f" {self.order_by(read.table)}"
        return sql if read.limit is None else self.limited(sql, read.limit)

    def read(self, read: Read) -> Generator[Batch, None, None]:
        yield from self.batches(self.statement(read), read)

    def values(self, sql: str, read: Read) -> list[tuple[Any, ...]]:
        """Returns all rows of a small query, with values of the types that `read` delivers."""
        columns = ([column.to_pylist() for column in batch.rows.columns] for batch in self.batches(sql, read))
        return [row for batch in columns for row in zip(*batch, strict=True)]

    def highest(self, read: Read) -> str:
        return f"SELECT MAX({self.quote(read.columns[0].name)}) {self.from_where(read)}"

    def maximum(self, read: Read) -> int | None:
        ((value,),) = self.values(self.highest(read), read)
        try:
            return None if value is None or not str(value).strip() else int(Decimal(value))
        except (InvalidOperation, TypeError, ValueError, OverflowError):
            raise ParameterError(
                f"the highest {read.columns[0].name} is not a number.", parameter="delta_columns"
            ) from None

    def split(self, read: Read, parts: int) -> list[Key]:
        """Counts the rows, then steps through the key's index."""
        table = read.table
        if not table.resumable or parts < 2:
            return []
        keys = replace(read, columns=tuple(map(table.column, table.key)), in_key_order=True, limit=None)
        counted = replace(read, columns=(Column("rows", INTEGER),))
        step = int(self.values(f"SELECT COUNT(*) {self.from_where(read)}", counted)[0][0]) // parts
        cuts: list[Key] = []
        for _ in range(parts - 1 if step else 0):
            after = replace(keys, where=all_of(read.where, KeyBound(table.key, ">", cuts[-1]) if cuts else None))
            cuts += self.values(self.limited(self.statement(after), 1, step - 1), keys)
        return cuts


def default_variables(job: Job) -> dict[str, str]:
    """Returns the variables that the job's first run would have if it started now."""
    now, given = datetime.now(UTC).replace(tzinfo=None), job.custom_properties.get("variables")
    known = {
        "job_name": job.job_name,
        "run_date": now.date(),
        "run_date_dats": f"{now:%Y%m%d}",
        "from_date": datetime(1900, 1, 1),
        "to_date": now,
    }
    merged = known | (given if isinstance(given, dict) else {})
    return {name.lower().lstrip("$"): str(value) for name, value in merged.items()}

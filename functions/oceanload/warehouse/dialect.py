"""The pieces of SQL that statements are built from. Names and values enter SQL only through here."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, datetime, time
from decimal import Decimal

from oceanload.model import types
from oceanload.model.conditions import And, Compare, Condition, IsNull, KeyBound, Value
from oceanload.model.tables import Column
from oceanload.model.types import DataType, Kind
from oceanload.runtime.frozen import frozen


@frozen
class Layout:
    clustering: tuple[str, ...] = ()
    partitioning: tuple[str, str] | None = None
    """A column, and `day`, `month` or `year`."""
    description: str = ""


class Dialect(ABC):
    name: str
    """The dialect's name in sqlglot."""
    has_layout: bool
    """Tables can be clustered and partitioned."""
    has_policies: bool = False
    """Rows and columns can have access policies."""
    atomic_scripts: bool
    """A script's statements commit together or not at all."""
    is_local: bool
    """The warehouse is a file that one process holds at a time."""
    try_cast: str
    star_except: str
    """The keyword that leaves columns out of `SELECT *`."""
    _texts: Mapping[Kind, str]
    """Templates for the kinds of value where a plain cast does not give the form that `text` promises."""

    @abstractmethod
    def quote(self, name: str) -> str: ...

    @abstractmethod
    def table(self, name: str) -> str: ...

    @abstractmethod
    def type(self, of: DataType) -> str: ...

    @abstractmethod
    def string(self, text: str) -> str: ...

    @abstractmethod
    def md5(self, text: str) -> str:
        """SQL for the MD5 of a text, in lower-case hexadecimal."""

    @abstractmethod
    def sha256(self, text: str) -> str:
        """SQL for the SHA-256 of a text, in lower-case hexadecimal."""

    @abstractmethod
    def json_field(self, document: str, name: str) -> str: ...

    @abstractmethod
    def same(self, left: str, right: str, of: DataType, never_null: bool) -> str:
        """An equality that a join can use, and under which NULL equals NULL."""

    @abstractmethod
    def create(
        self, table: str, columns: Sequence[Column], layout: Layout, select: str = "", replace: bool = False
    ) -> list[str]:
        """Statements that create a table, which appears to readers already filled with the rows of `select`."""

    @abstractmethod
    def copy(self, copy: str, table: str, where: str | None = None) -> str:
        """A statement that copies the rows `t`, unless the copy exists. With no condition, BigQuery makes a clone."""

    @abstractmethod
    def create_like(self, table: str, like: str, more: Sequence[Column], by_month: str | None = None) -> str:
        """A statement that creates an empty table with the columns of `like`, and `more`.

        The table is partitioned by the month of the column `by_month`, if the warehouse has partitions.
        """

    @abstractmethod
    def row_hash(self, values: Sequence[str]) -> str:
        """SQL for an integer hash of these values that is never NULL. It need only be stable within one warehouse."""

    @abstractmethod
    def replace_with_copy(self, table: str, copy: str, described: Sequence[Column]) -> list[str]:
        """Statements that replace a table with its copy.

        `described` has the column descriptions that a copy may lack.
        """

    @abstractmethod
    def add_columns(self, table: str, columns: Sequence[Column]) -> list[str]: ...

    @abstractmethod
    def fits(self, stored: Column, wanted: DataType) -> bool:
        """Whether the stored column, without being altered, can hold every value of the wanted type."""

    def transaction(self, *statements: str) -> tuple[str, ...]:
        """Wraps statements so that they commit together. They may only insert, update and delete."""
        return (
            statements
            if self.atomic_scripts or len(statements) < 2
            else ("BEGIN TRANSACTION", *statements, "COMMIT TRANSACTION")
        )

    def delete_all_rows(self, table: str) -> str:
        """A statement that removes every row, and may be part of a transaction."""
        return f"DELETE FROM {self.table(table)} WHERE TRUE"

    def truncate(self, table: str, columns: Sequence[Column]) -> list[str]:
        """Statements that quickly empty one of oceanload's own tables, which has these columns."""
        return [f"TRUNCATE TABLE {self.table(table)}"]

    def rename(self, table: str, to: str) -> str:
        """A repeatable statement that renames a table. Both names must be in the same dataset."""
        return f"ALTER TABLE IF EXISTS {self.table(table)} RENAME TO {self.quote(to.partition('.')[2])}"

    def assignment_target(self, alias: str, name: str) -> str:
        """A column of the table being updated, as the left side of an assignment."""
        return self.quote(name)

    def cast(self, expression: str, to: DataType) -> str:
        return f"CAST({expression} AS {self.type(to)})"

    def literal(self, value: Value | None) -> str:
        if value is None or isinstance(value, int):
            return "NULL" if value is None else str(value).upper()
        if isinstance(value, str):
            return self.string(value)
        if isinstance(value, bytes):
            return f"FROM_HEX('{value.hex()}')"
        if isinstance(value, Decimal):
            return self.cast(f"'{value:f}'", DataType("decimal", 38, len(f"{value:f}".partition(".")[2])))
        if isinstance(value, datetime):
            return f"{self.type(types.TIMESTAMP if value.tzinfo else types.DATETIME)} '{value}'"
        if isinstance(value, date | time):
            return f"{'DATE' if isinstance(value, date) else 'TIME'} '{value}'"
        return self.cast(f"'{value!r}'", types.FLOAT)

    def text(self, expression: str, of: DataType) -> str:
        """A value as text, such that equal values give equal text.

        Decimals have no trailing zeros, times have six decimal places, instants are in UTC and bytes are in
        hexadecimal.
        """
        if of.kind == "text":
            return expression
        plain = self.cast(expression, types.TEXT)
        if of.kind == "decimal":
            return f"CASE WHEN STRPOS({plain}, '.') > 0 THEN RTRIM(RTRIM({plain}, '0'), '.') ELSE {plain} END"
        return self._texts[of.kind].format(expression) if of.kind in self._texts else plain

    def listed(self, texts: Iterable[str]) -> str:
        """SQL that joins texts, which must not be NULL, with commas. A chain of `||` would nest one level for each."""
        return "CONCAT(" + ", ', ', ".join(texts) + ")"

    def identity(self, texts: Iterable[str]) -> str:
        """SQL that encodes several texts as one. The result is never NULL, and is equal only if all the texts are."""
        parts = [f"COALESCE({self.cast(f'LENGTH({text})', types.TEXT)} || ':' || {text}, 'N')" for text in texts]
        return f"CONCAT({', '.join(parts)})" if len(parts) > 1 else parts[0]

    def is_digits(self, text: str, length: int) -> str:
        """A condition that a text consists of exactly `length` ASCII digits."""
        return f"LENGTH({text}) = {length} AND LTRIM({text}, '0123456789') = ''"

    def condition(self, condition: Condition | None, column: Callable[[str], str]) -> str:
        """Renders a condition as SQL. `column` gives the SQL for a column's name."""
        if condition is None:
            return "TRUE"
        if isinstance(condition, KeyBound):
            return self.condition(condition.spelt_out(), column)
        if isinstance(condition, IsNull):
            return f"{column(condition.column)} IS NULL"
        if isinstance(condition, Compare):
            return f"{column(condition.column)} {condition.operator} {self.literal(condition.value)}"
        joint = " AND " if isinstance(condition, And) else " OR "
        return f"({joint.join(self.condition(part, column) for part in condition.parts)})"

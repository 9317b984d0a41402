"""Row conditions as a small tree, which each source and warehouse writes in its own language."""

from collections.abc import Iterable, Iterator
from datetime import date, datetime, time
from decimal import Decimal
from typing import Literal

from oceanload.runtime.frozen import frozen

Value = str | int | float | Decimal | date | time | datetime | bytes
Key = tuple[Value, ...]
Operator = Literal["=", "<", "<=", ">", ">="]
MOST_CHOICES, MOST_CONSTANTS = 500, 1000
"""The most alternatives and constants in one query. These are half of what SQLite and SAP's databases accept."""


@frozen
class Compare:
    column: str
    operator: Operator
    value: Value


@frozen
class IsNull:
    column: str


@frozen
class And:
    parts: tuple["Condition", ...]


@frozen
class Or:
    parts: tuple["Condition", ...]


@frozen
class KeyBound:
    """`(a, b) > (x, y)` in the source's own sort order. The values are as that source delivered them."""

    columns: tuple[str, ...]
    operator: Literal[">", "<="]
    key: Key

    def spelt_out(self) -> "Condition":
        """Returns the same condition without row values, in a form that can still use an index on the key."""
        first = Compare(self.columns[0], self.operator, self.key[0])
        if len(self.columns) == 1:
            return first
        rest = KeyBound(self.columns[1:], self.operator, self.key[1:]).spelt_out()
        after = self.operator == ">"
        reached = Compare(first.column, ">=" if after else "<=", first.value)
        passed = Compare(first.column, ">" if after else "<", first.value)
        return And((reached, Or((passed, rest))))


Condition = Compare | IsNull | And | Or | KeyBound


def all_of(*parts: Condition | None) -> Condition | None:
    """Joins conditions with AND. None stands for no condition, both in `parts` and in the result."""
    given = tuple(part for part in parts if part is not None)
    return And(given) if len(given) > 1 else next(iter(given), None)


def conjuncts(condition: Condition | None) -> list[Condition]:
    """The reverse of `all_of`."""
    if isinstance(condition, And):
        return [conjunct for part in condition.parts for conjunct in conjuncts(part)]
    return [] if condition is None else [condition]


def any_of(*parts: Condition) -> Condition:
    return Or(parts) if len(parts) > 1 else parts[0]


def columns_of(condition: Condition) -> set[str]:
    if isinstance(condition, And | Or):
        return {column for part in condition.parts for column in columns_of(part)}
    return set(condition.columns) if isinstance(condition, KeyBound) else {condition.column}


def constants(condition: Condition) -> int:
    return sum(map(constants, condition.parts)) if isinstance(condition, And | Or) else 1


def batched(choices: Iterable[Condition]) -> Iterator[list[Condition]]:
    """Splits alternatives into lists that each fit one query."""
    batch: list[Condition] = []
    size = 0
    for choice in choices:
        if batch and (len(batch) == MOST_CHOICES or size + constants(choice) > MOST_CONSTANTS):
            yield batch
            batch, size = [], 0
        batch.append(choice)
        size += constants(choice)
    if batch:
        yield batch

"""`filter` and `Read.where` for sources that speak no SQL: tests of one column each, joined by AND and OR."""

from collections.abc import Callable, Iterable
from typing import Literal

from sqlglot import exp

from oceanload.model.conditions import And, Compare, Condition, IsNull, KeyBound, Value
from oceanload.model.filters import parse_condition
from oceanload.runtime.errors import ParameterError
from oceanload.runtime.frozen import frozen
from oceanload.sources.base import Read


@frozen
class Check:
    column: str
    operator: str
    """A comparison such as `<>`, or one of `LIKE`, `NOT LIKE`, `IS NULL` and `IS NOT NULL`."""
    value: Value = ""
    """The value is always text if the check comes from a `filter`."""


@frozen
class Junction:
    word: Literal["AND", "OR"]
    parts: tuple["Check | Junction", ...]


Predicate = Check | Junction
ALWAYS = Junction("AND", ())

_COMPARISONS: dict[type, str] = {exp.EQ: "=", exp.NEQ: "<>", exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">="}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_OPPOSITES = [("=", "<>"), ("<", ">="), (">", "<="), ("LIKE", "NOT LIKE"), ("IS NULL", "IS NOT NULL")]
_NEGATED = {**dict(_OPPOSITES), **{second: first for first, second in _OPPOSITES}}


def joined(word: Literal["AND", "OR"], parts: Iterable[Predicate]) -> Predicate:
    flat: list[Predicate] = []
    for part in parts:
        if part == ALWAYS and word == "OR":
            return ALWAYS
        flat.extend(part.parts if isinstance(part, Junction) and part.word == word else [part])
    return flat[0] if len(flat) == 1 else Junction(word, tuple(flat))


def from_condition(condition: Condition | None, adapt: Callable[[Check], Predicate], most_choices: int) -> Predicate:
    """Returns a predicate that selects the condition's rows, and possibly more.

    `adapt` may widen a check. An OR with more than `most_choices` parts is too long to send, and is left out.
    """
    if condition is None:
        return ALWAYS
    if isinstance(condition, KeyBound):
        return from_condition(condition.spelt_out(), adapt, most_choices)
    if isinstance(condition, Compare):
        return adapt(Check(condition.column, condition.operator, condition.value))
    if isinstance(condition, IsNull):
        return adapt(Check(condition.column, "IS NULL"))
    parts = (from_condition(part, adapt, most_choices) for part in condition.parts)
    if isinstance(condition, And):
        return joined("AND", parts)
    return joined("OR", parts) if len(condition.parts) <= most_choices else ALWAYS


def from_filter(read: Read) -> Predicate:
    """Returns a predicate that selects exactly the rows of the read's filter."""
    return _reduce(parse_condition(read.filter, read.table, None, read.variables), False) if read.filter else ALWAYS


def _reduce(node: exp.Expr, negated: bool) -> Predicate:
    """NOT is pushed down into the checks, so a language whose NULL is simply unequal can still agree with SQL."""
    node = node.unnest()
    negated ^= bool(node.args.get("negate"))

    def check(column: exp.Expr, operator: str, value: exp.Expr | None = None) -> Check:
        column = column.unnest()
        if not isinstance(column, exp.Column):
            raise _unsupported(node)
        return Check(column.name, _NEGATED[operator] if negated else operator, _constant(value) if value else "")

    def every(parts: Iterable[Predicate], wanted: bool = True) -> Predicate:
        return joined("AND" if wanted != negated else "OR", parts)

    if isinstance(node, exp.Not):
        return _reduce(node.this, not negated)
    if isinstance(node, exp.And | exp.Or):
        return every((_reduce(part, negated) for part in node.flatten()), isinstance(node, exp.And))
    if isinstance(node, exp.In) and node.expressions:
        return every((check(node.this, "=", value) for value in node.expressions), False)
    if isinstance(node, exp.Between) and not node.args.get("symmetric"):
        return every([check(node.this, ">=", node.args["low"]), check(node.this, "<=", node.args["high"])])
    if isinstance(node, exp.Is) and isinstance(node.expression, exp.Null):
        return check(node.this, "IS NULL")
    if isinstance(node, exp.Like):
        return check(node.this, "LIKE", node.expression)
    if isinstance(node, exp.Column):
        return check(node, "=", exp.true())
    if isinstance(node, exp.EQ) and isinstance(node.this, exp.Literal) and node.this == node.expression and not negated:
        return ALWAYS
    if operator := _COMPARISONS.get(type(node)):
        if isinstance(node.this.unnest(), exp.Column):
            return check(node.this, operator, node.expression)
        return check(node.expression, _MIRRORED.get(operator, operator), node.this)
    raise _unsupported(node)


def _constant(node: exp.Expr) -> str:
    node = node.unnest()
    if isinstance(node, exp.Cast) and node.to.is_type(*exp.DataType.TEMPORAL_TYPES):
        node = node.this
    if isinstance(node, exp.Neg) and isinstance(node.this, exp.Literal) and node.this.is_number:
        return f"-{node.this.name}"
    if isinstance(node, exp.Boolean):
        return "true" if node.this else "false"
    if not isinstance(node, exp.Literal):
        raise _unsupported(node)
    return node.name


def _unsupported(node: exp.Expr) -> ParameterError:
    return ParameterError(
        f"this source cannot evaluate {node.sql()[:200]}. It compares a column with constants, by =, <>, <, <=, >, >=, "
        "IN, BETWEEN, LIKE and IS NULL, joined by AND, OR and NOT.",
        parameter="filter",
    )

"""The rows that leave one step of a mapping, and what the next step does with their transaction boundaries."""

from collections.abc import Mapping, Sequence

from sqlglot import exp

from oceanload.model.mapping import Step
from oceanload.runtime.errors import ParameterError
from oceanload.runtime.frozen import frozen
from oceanload.transform.transactions.boundaries import TRANSACTION
from oceanload.transform.transactions.language import Columns
from oceanload.transform.transactions.rule import Rule

_ROW_WISE = ("filter", "expression", "target")


@frozen
class Stream:
    name: str
    """The name by which steps refer to the stream."""
    relation: str
    """The name of the stream's common table expression."""
    select: str
    columns: Columns
    """A stream with a `control` also has `meta_transaction`, which is not listed here."""
    order: tuple[str, ...] = ()
    """The columns by which the rows are ordered."""
    control: str | None = None
    """The transaction control step whose boundaries reach this far."""
    dropped: str | None = None
    """Says which earlier step dropped the boundaries, if one did."""
    rule: Rule | None = None
    """The rule, if this is the stream of a transaction control step."""

    @property
    def alias(self) -> str:
        return self.name.rpartition(".")[2]


def boundaries_after(step: Step, inputs: Sequence[Stream]) -> tuple[str | None, str | None]:
    """Returns the transaction control step whose boundaries pass through `step`, or else why they were dropped."""
    controls = sorted({stream.control for stream in inputs if stream.control})
    if not controls:
        return None, next((stream.dropped for stream in inputs if stream.dropped), None)
    if len(controls) > 1:
        return None, f"{step.name} brings together the boundaries of {' and '.join(controls)}"
    if step.kind in _ROW_WISE or step.scope == "transaction":
        return controls[0], None
    return None, f"the scope of {step.name} is all_input, which drops the boundaries of {controls[0]}"


def limit_to_transactions(query: exp.Query, step: Step, inputs: Mapping[str, Stream]) -> None:
    """Changes a query so that it treats each transaction as if it were the whole input. `inputs` are by alias."""
    if (
        not isinstance(query, exp.Select)
        or len(list(query.find_all(exp.Select))) > 1
        or not _can_run_per_transaction(query)
    ):
        raise ParameterError(
            "with scope transaction the SQL is one SELECT, with no subquery, UNION, LIMIT, ROLLUP or CUBE.",
            f"Split it into steps, or fix {step.cell('scope')}.",
        )
    sides: list[exp.Expr] = []

    def number() -> exp.Expr:
        return sides[0].copy() if len(sides) == 1 else exp.Coalesce(this=sides[0], expressions=sides[1:]).copy()

    for clause in (query.args["from_"], *query.args.get("joins", ())):
        alias = clause.this.alias_or_name
        if alias in inputs and inputs[alias].control:
            own = exp.column(TRANSACTION, alias, quoted=True)
            if sides:
                clause.on(exp.EQ(this=number(), expression=own.copy()), copy=False)
                clause.set("kind", None if clause.kind == "CROSS" else clause.args.get("kind"))
            sides.append(own)
    for window in query.find_all(exp.Window):
        if step.kind == "sorter":
            window.args["order"].set("expressions", [number(), *window.args["order"].expressions])
        elif not window.args.get("alias"):
            window.set("partition_by", [number(), *(window.args.get("partition_by") or ())])
    if step.kind == "aggregator" or query.args.get("group") or any(map(_is_aggregate, query.find_all(exp.AggFunc))):
        query.group_by(number(), copy=False)
    query.select(exp.alias_(number(), TRANSACTION), copy=False)


def _can_run_per_transaction(query: exp.Select) -> bool:
    distinct, group = query.args.get("distinct"), query.args.get("group")
    special = (distinct and distinct.args.get("on")) or (group and group.args.get("all"))
    return not special and not query.find(exp.Limit, exp.Fetch, exp.Offset, exp.Rollup, exp.Cube, exp.GroupingSets)


def _is_aggregate(function: exp.Expr) -> bool:
    """Whether the function aggregates rows, as opposed to running over a window."""
    node = function
    while isinstance(node.parent, exp.Filter | exp.IgnoreNulls | exp.RespectNulls):
        node = node.parent
    return not (isinstance(node.parent, exp.Window) and node.arg_key == "this")

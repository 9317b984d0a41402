"""The rule that decides where transactions end, as SQL for one warehouse."""

from collections.abc import Iterator, Mapping, Sequence

from sqlglot import exp

from oceanload.model import provenance, types
from oceanload.model.job import Job
from oceanload.model.plan import Plan
from oceanload.runtime.errors import ParameterError, did_you_mean
from oceanload.runtime.frozen import frozen
from oceanload.transform.transactions import language
from oceanload.transform.transactions.language import Columns
from oceanload.warehouse.dialect import Dialect

CONTINUE = "TC_CONTINUE_TRANSACTION"
COMMIT_BEFORE, COMMIT_AFTER = "TC_COMMIT_BEFORE", "TC_COMMIT_AFTER"
ROLLBACK_BEFORE, ROLLBACK_AFTER = "TC_ROLLBACK_BEFORE", "TC_ROLLBACK_AFTER"
RESULTS = (CONTINUE, COMMIT_BEFORE, COMMIT_AFTER, ROLLBACK_BEFORE, ROLLBACK_AFTER)
POSITION = "meta_position"
_LABEL_COLUMNS = 3


@frozen
class Rule:
    result: str
    """SQL for a row's result as text, which may use `POSITION`."""
    order: str
    label: str
    """SQL for a text that tells a person which row this is."""
    commit_on_end: bool
    parameter: str


def job_rule(job: Job, plan: Plan, sql: Dialect) -> Rule:
    """The rule of a job with `transaction_control` or `commit_interval`."""
    shape, parameter = plan.shape, "transaction_control"
    columns = {field.name: field.type for field in shape.fields}
    place = {name: provenance.TYPES[name] for name in plan.provenance.place}
    aliases = {field.source.name: field.name for field in shape.fields}
    ties = [*shape.key, *(place or (() if shape.key_is_unique else columns))]
    columns |= place
    if job.transaction_control:
        result = result_sql(job.transaction_control, columns, sql, parameter, aliases)
    else:
        result = f"CASE WHEN MOD({POSITION}, {job.commit_interval}) = 0 THEN '{COMMIT_AFTER}' ELSE '{CONTINUE}' END"
    order = order_sql(job.order_by or "", ties, columns, sql, "order_by", aliases)
    return Rule(result, order, label_sql([*shape.key, *place], columns, sql), job.commit_on_end, parameter)


def result_sql(
    text: str, columns: Columns, sql: Dialect, parameter: str, aliases: Mapping[str, str] | None = None
) -> str:
    tree = exp.Paren(this=language.value(text, parameter))
    previous = [lag for lag in tree.find_all(exp.Lag) if not isinstance(lag.parent, exp.Window)]
    for lag in previous:
        language.require_one_row(lag.this, parameter)
    language.require_one_row(tree.transform(lambda node: exp.null() if node in previous else node), parameter)
    for column in list(tree.find_all(exp.Column)):
        _name_result(column, [*columns, *(aliases or ())], parameter)
    for outcome in list(_outcomes(tree)):
        # As text, a wrong result reaches the row that gives it, whatever the types of the other branches.
        if not outcome.is_string:
            cast = exp.Cast(to=exp.DataType.build("TEXT"))
            outcome.replace(cast)
            cast.set("this", outcome)
    found = language.bind_columns(tree, columns, parameter, aliases)
    for lag in list(found.find_all(exp.Lag)):
        lag.replace(exp.Window(this=lag.copy(), order=exp.Order(expressions=[exp.column(POSITION)]), over="OVER"))
    return language.render(found, sql, parameter)


def order_sql(
    text: str,
    ties: Sequence[str],
    columns: Columns,
    sql: Dialect,
    parameter: str,
    aliases: Mapping[str, str] | None = None,
) -> str:
    """SQL for an ORDER BY list.

    The columns `ties` break the ties that `text` leaves, so every run has the same order.
    """
    terms = language.ordering(text, parameter) if text else []
    for term in terms:
        language.require_one_row(term, parameter)
    given = [language.bind_columns(term, columns, parameter, aliases) for term in terms]
    rest = [exp.Ordered(this=exp.column(name, quoted=True), nulls_first=True) for name in dict.fromkeys(ties)]
    return ", ".join(language.render(term, sql, parameter) for term in (*given, *rest))


def label_sql(key: Sequence[str], columns: Columns, sql: Dialect) -> str:
    """SQL for a label such as `EMPNO=7369`. With no key, the first few columns stand in for it."""
    parts = []
    for name in key or list(columns)[:_LABEL_COLUMNS]:
        of = columns[name]
        text = sql.text(sql.quote(name), of) if of else sql.cast(sql.quote(name), types.TEXT)
        parts.append(f"{sql.string(f'{name}=')} || COALESCE(SUBSTR({text}, 1, 60), 'NULL')")
    return sql.listed(parts)


def _name_result(column: exp.Column, columns: list[str], parameter: str) -> None:
    name = column.name.upper()
    if name in RESULTS:
        column.replace(exp.Literal.string(name))
    elif name.startswith("TC_") and name not in map(str.upper, columns):
        raise ParameterError(f"{column.name} is not a result{did_you_mean(name, RESULTS)}.", parameter=parameter)


def _outcomes(node: exp.Expr) -> Iterator[exp.Expr]:
    """Yields the branches that can give the expression's value. An IIF with no else branch gets `CONTINUE` as one."""
    if isinstance(node, exp.Paren):
        yield from _outcomes(node.this)
    elif isinstance(node, exp.If):
        node.set("false", node.args.get("false") or exp.Literal.string(CONTINUE))
        yield from _outcomes(node.args["true"])
        yield from _outcomes(node.args["false"])
    elif isinstance(node, exp.Case):
        for branch in filter(None, (*(each.args["true"] for each in node.args["ifs"]), node.args.get("default"))):
            yield from _outcomes(branch)
    else:
        yield node

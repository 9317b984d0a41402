"""Finds the tables that a user's query reads, and puts subqueries in their place. The rest of its text is untouched."""

from collections.abc import Callable, Mapping

import sqlglot
from sqlglot import exp
from sqlglot.optimizer.scope import traverse_scope

from oceanload.model.dialects import load_dialect
from oceanload.runtime.errors import ParameterError
from oceanload.runtime.frozen import frozen


@frozen
class Reference:
    """A place where the query names a table."""

    parts: tuple[str, ...]
    """The parts of the name, such as project, dataset and table. A file or a table function has one part."""
    start: int = 0
    stop: int = 0
    has_alias: bool = False
    qualifies_column: bool = False
    """The name stands before a column, as in `ODS.EKKO.EBELN`."""


def references(query: str, dialect: str) -> list[Reference]:
    """Returns the query's references in text order. Names that the query defines with WITH are left out."""
    tree = _parse(query, dialect)
    defined = {
        id(table)
        for scope in traverse_scope(tree)
        for table in scope.tables
        if not table.db and table.name.lower() in map(str.lower, scope.cte_sources)
    }
    found = []
    for table in tree.find_all(exp.Table):
        if not isinstance(table.this, exp.Identifier):
            found.append(Reference((table.this.sql(dialect) if table.this else table.sql(dialect),)))
        elif id(table) not in defined:
            found.append(_reference(table.parts, has_alias=bool(table.alias)))
    qualified = (column for column in tree.find_all(exp.Column) if column.db)
    found += [_reference(column.parts[:-1], qualifies_column=True) for column in qualified]
    return sorted(found, key=lambda reference: reference.start)


def replace_tables(query: str, subqueries: Mapping[Reference, str], quote: Callable[[str], str]) -> str:
    """Replaces table references with subqueries. Each subquery is aliased to the name that the query uses for it."""
    for reference in sorted(subqueries, key=lambda each: each.start, reverse=True):
        name, subquery = quote(reference.parts[-1]), f"({subqueries[reference]})"
        text = name if reference.qualifies_column else subquery if reference.has_alias else f"{subquery} AS {name}"
        query = f"{query[: reference.start]} {text} {query[reference.stop :]}"
    return query


def _parse(query: str, dialect: str) -> exp.Query:
    try:
        statements = [statement for statement in sqlglot.parse(query, read=load_dialect(dialect)) if statement]
    except sqlglot.errors.SqlglotError as error:
        raise ParameterError(f"the query cannot be parsed: {str(error).splitlines()[0]}", "Correct it.") from error
    if len(statements) != 1 or not isinstance(statements[0], exp.Query):
        raise ParameterError("a query is one SELECT statement.", "Change tables from a flow's sql step.")
    return statements[0]


def _reference(parts: list[exp.Expr] | list[exp.Identifier], **role: bool) -> Reference:
    start, stop = parts[0].meta.get("start", 0), parts[-1].meta.get("end", -1) + 1
    return Reference(tuple(part.name for part in parts), start, stop, **role)

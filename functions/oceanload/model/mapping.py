"""A row of `mappings`: one step on the way from a job's rows to its further targets."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from oceanload.model import cells, names
from oceanload.model.rows import Parsed, Row, blank, read_row, values_or_raise
from oceanload.runtime.errors import ParameterError
from oceanload.runtime.frozen import frozen

SOURCE = "source"
"""The input that stands for the job's own rows."""

# For each kind, the cells that it needs and those that it may have.
_KINDS = {
    "filter": ({"expression"}, {"inputs"}),
    "expression": ({"expression"}, {"inputs"}),
    "sorter": ({"order_by"}, {"inputs", "scope"}),
    "aggregator": ({"expression"}, {"inputs", "group_by", "scope"}),
    "rank": ({"order_by"}, {"inputs", "group_by", "top", "scope"}),
    "joiner": ({"inputs", "expression"}, {"join_type", "scope"}),
    "sql": ({"expression"}, {"scope"}),
    "transaction_control": ({"expression"}, {"inputs", "order_by"}),
    "target": ({"target_table"}, {"inputs", "expression"}),
}


@frozen
class Step:
    name: str
    kind: str
    inputs: tuple[str, ...] = (SOURCE,)
    expression: str = ""
    group_by: str = ""
    order_by: str = ""
    top: int = 1
    join_type: str = "inner"
    scope: str = "all_input"
    target_table: str = ""

    def cell(self, column: str) -> str:
        """How a message names one of the step's cells."""
        return f"{column} of {self.name} in mappings"


def _step_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w{0,59}", text, re.ASCII) or text.lower() == SOURCE:
        raise ValueError(f"a step's name is up to 60 letters, digits and underscores, and not {SOURCE}")
    return text


_target_table = partial(names.table_name, dataset="ODS")
_READERS: dict[str, Callable[[str], Any]] = {
    "name": _step_name,
    "kind": cells.keyword(*_KINDS),
    "inputs": cells.names,
    "expression": str,
    "group_by": str,
    "order_by": str,
    "top": cells.count(1, 2**62),
    "join_type": cells.keyword("inner", "left", "right", "full"),
    "scope": cells.keyword("transaction", "all_input"),
    "target_table": _target_table,
}


def _read(row: Row) -> Parsed:
    values, problems = read_row(row, _READERS, ("kind", "name"))
    kind, filled = values.get("kind", ""), {*values, *(problem.parameter or "" for problem in problems)}
    needed, optional = _KINDS.get(kind, (set(), filled))
    problems += map(blank, sorted(needed - filled))
    for name in sorted(filled - needed - optional - {"name", "kind"}):
        problems.append(ParameterError(f"{name} means nothing to kind {kind}.", "Blank it.", parameter=name))
    if kind and "inputs" in values and len(values["inputs"]) != (2 if kind == "joiner" else 1):
        problems.append(ParameterError("a joiner has two inputs, and any other step one.", parameter="inputs"))
    return values, problems


def step_problems(row: Row) -> list[ParameterError]:
    return read_row(row, {"job_name": str}, ("job_name",))[1] + _read(row)[1]


def parse_step(row: Row) -> Step:
    return Step(**values_or_raise(_read(row), f"step {row.get('name')} in mappings: "))


def target_tables(rows: Iterable[Row]) -> list[str]:
    """The tables that a mapping writes, whatever else is wrong with its rows."""
    tables: list[str] = []
    for row in rows:
        with suppress(ValueError):
            table = _target_table((row.get("target_table") or "").strip())
            tables += [table, f"{table}_rejects"]
    return tables

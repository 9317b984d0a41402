"""A row of `job_checks`."""

from collections.abc import Callable

from oceanload.model import cells
from oceanload.model.rows import Parsed, Readers, Row, read_row, values_or_raise
from oceanload.runtime.errors import ParameterError
from oceanload.runtime.frozen import frozen

_READERS: Readers = {
    "name": str,
    "kind": cells.keyword("not_null", "unique", "accepted_values", "condition", "max_shrink"),
    "on_failure": cells.keyword("warn", "reject", "fail"),
    "columns": cells.names,
}
_NEEDS = {
    "not_null": ("columns",),
    "unique": ("columns",),
    "accepted_values": ("columns", "argument"),
    "condition": ("argument",),
    "max_shrink": ("argument",),
}
_ARGUMENTS: dict[str, tuple[str, Callable[[str], object]]] = {
    "accepted_values": ("values", lambda text: tuple(map(_value, cells.items(text)))),
    "condition": ("condition", str),
    "max_shrink": ("share", cells.share),
}
"""For each kind of check, the field of `Check` that `argument` fills, and the reader of that cell."""


@frozen
class Check:
    name: str
    kind: str
    on_failure: str = "fail"
    columns: tuple[str, ...] = ()
    values: tuple[str, ...] = ()
    condition: str = ""
    share: float = 0


def _read(row: Row) -> Parsed:
    kind = read_row(row, _READERS)[0].get("kind", "")
    field, read = _ARGUMENTS.get(kind, ("condition", lambda _: ""))
    values, problems = read_row(row, {**_READERS, "argument": read}, ("kind", *_NEEDS.get(kind, ())))
    if "argument" in values:
        values[field] = values.pop("argument")
    if kind == "max_shrink" and values.get("on_failure") == "reject":
        cause = "max_shrink concerns no row, so it can only warn or fail."
        problems.append(ParameterError(cause, parameter="on_failure"))
    return {"name": ""} | values, problems


def parse_check(row: Row) -> Check:
    return Check(**values_or_raise(_read(row), f"check {row.get('name')} in job_checks: "))


def check_problems(row: Row) -> list[ParameterError]:
    return _read(row)[1]


def _value(item: str) -> str:
    return item[1:-1] if len(item) > 1 and item[0] == item[-1] and item[0] in "'\"" else item

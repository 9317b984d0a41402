"""Lays out changes for a page: each row before and after, with the changed cells marked."""

from collections.abc import Sequence
from dataclasses import field
from itertools import islice, takewhile

from oceanload.console.grids import LONGEST_VALUE
from oceanload.model import names
from oceanload.model.job import Job
from oceanload.model.runs import Run
from oceanload.operate import row_history
from oceanload.operate.change_report import Change, Row, report
from oceanload.runtime.frozen import frozen
from oceanload.services import Services
from oceanload.values.arrow import value_text

_KINDS = {"insert": "inserted", "update": "changed", "delete": "removed"}


@frozen
class Cell:
    value: str | None
    changed: bool = False
    before: str | None = None


@frozen
class Line:
    kind: str
    """`inserted`, `changed`, `removed` or `archived`."""
    cells: dict[str, Cell]
    key: dict[str, str]


@frozen
class Differences:
    columns: list[str]
    """The key, then the columns that changed, then the others."""
    lines: list[Line]
    by_column: dict[str, int] = field(default_factory=dict)
    has_more: bool = False


def of_run(services: Services, job: Job, run: Run, limit: int, undoing: bool = False) -> Differences:
    """Lay out the changes that a run made, or with `undoing`, the changes that an undo of the run would make."""
    found = report(services, job, run)
    changes = list(islice(found.changes(limit + 1), limit + 1))
    shown = [Change(change.after, change.before) if undoing else change for change in changes[:limit]]
    by_column = row_history.changes_by_column(found) if run.rows_updated and changes else {}
    return lay_out(shown, found.key, by_column, len(changes) > limit)


def lay_out(
    changes: Sequence[Change], key: Sequence[str], by_column: dict[str, int] | None = None, has_more: bool = False
) -> Differences:
    rows = [row for change in changes for row in (change.before, change.after) if row]
    used = [
        name
        for name in (rows[0] if rows else ())
        if not name.startswith("meta_") or any(row[name] is not None for row in rows)
    ]
    changed = {name for change in changes for name in change.changed}
    columns = sorted(used, key=lambda name: (name not in key, name not in changed, -(by_column or {}).get(name, 0)))
    return Differences(columns, [_line(change, key) for change in changes], by_column or {}, has_more)


def _line(change: Change, key: Sequence[str]) -> Line:
    row, before, changed = change.after or change.before or {}, change.before or {}, change.changed
    cells = {name: Cell(*_texts(value, before.get(name), name in changed)) for name, value in row.items()}
    return Line(_kind(change), cells, {name: value_text(row[name]) or "" for name in key})


def _texts(value: object, before: object, changed: bool) -> tuple[str | None, bool, str | None]:
    """Return the fields of a `Cell`. Long values are cut, and a changed value is cut around its first difference."""
    new, old = value_text(value), value_text(before) if changed else None
    same = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(new or "", old or "", strict=False)))
    start = same - 20 if same > LONGEST_VALUE - 20 else 0

    def cut(text: str | None) -> str | None:
        end = start + LONGEST_VALUE
        return text and f"{'…' * bool(start)}{text[start:end]}{'…' * (len(text) > end)}"

    return cut(new), changed, cut(old)


def _kind(change: Change) -> str:
    """Return the kind of a change. A row that gains a deleted or archived mark is shown as removed or archived."""
    before: Row = change.before or {}
    for mark, kind in ((names.DELETED_DATE, "removed"), (names.ARCHIVED_DATE, "archived")):
        if change.after and change.after.get(mark) and not before.get(mark):
            return kind
    return _KINDS[change.kind]

"""Works out what an upload would change in the parameter tables, and applies those changes in one transaction."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from oceanload.authoring.params.cells import is_masked, masked
from oceanload.authoring.params.reading import Entry, Upload
from oceanload.authoring.params.references import broken_references, dangling_references
from oceanload.authoring.remarks import Remark
from oceanload.control.database import Database
from oceanload.control.parameters import PARAMETER_TABLES, ParameterTable, read_rows, replace_row, write_rows
from oceanload.model.catalog import Catalog
from oceanload.model.cells import items
from oceanload.model.membership import Item, groups_of
from oceanload.model.rows import MAX_CELL, Row
from oceanload.operate.onboarding import patterns
from oceanload.runtime.errors import ParameterError, Refused
from oceanload.runtime.frozen import frozen
from oceanload.sources import require_supported

MAX_NAME = 128


@frozen
class Change:
    table: str
    key: Mapping[str, str]
    new: bool
    cells: Mapping[str, tuple[str, str]] = field(repr=False)
    """The old and new text of each changed cell. Use `shown`, which masks passwords, for any output."""
    deleted: bool = False

    @property
    def name(self) -> str:
        return " / ".join(self.key.values())

    @property
    def shown(self) -> dict[str, tuple[str, str]]:
        return {column: (masked(old), masked(new)) for column, (old, new) in self.cells.items()}

    @property
    def written(self) -> dict[str, str]:
        return {**self.key, **{column: new for column, (_, new) in self.cells.items()}}


@dataclass
class Differences:
    changes: list[Change] = field(default_factory=list)
    unchanged: int = 0
    problems: list[Remark] = field(default_factory=list)
    """The changes must not be applied if there is any problem."""
    warnings: list[Remark] = field(default_factory=list)


def differences(upload: Upload, catalog: Catalog, prune: Collection[str] = ()) -> Differences:
    """Compare an upload with the stored rows. In the tables named in `prune`, rows missing from it are deleted."""
    found = Differences(problems=list(map(Remark, upload.problems)), warnings=list(map(Remark, upload.skipped)))
    stored = {identity(name, row): row for name, rows in catalog.tables.items() for row in rows}
    seen: dict[tuple[str, ...], Entry] = {}
    changed = []
    for entry in upload.entries:
        table, known_as = PARAMETER_TABLES[entry.table], identity(entry.table, entry.cells)
        before = stored.get(known_as)
        change = _change(table, entry, before)
        problems = _problems(table, change, before)
        if all(known_as) and seen.setdefault(known_as, entry) is not entry:
            problems.append(Remark(f"{change.name} is also on {seen[known_as].place}. Keep one of them."))
        found.problems += [problem.at(entry.place) for problem in problems]
        if change.new or change.cells:
            found.changes.append(change)
            changed.append((entry.place, change))
        else:
            found.unchanged += 1
    if found.problems:
        return found
    pruned = (name for name in catalog.tables if name in prune)
    found.changes += [deletion(t, row) for t in pruned for row in catalog.tables[t] if identity(t, row) not in seen]
    after = catalog_after(catalog, found.changes)
    found.problems += broken_references(catalog, after)
    # A reference to a missing row is only a warning, because that row may come with the next file.
    for place, change in changed:
        found.warnings += [
            w.at(place) for name, (_, new) in change.cells.items() for w in dangling_references(after, name, new)
        ]
    return found


def deletion(table: str, row: Row) -> Change:
    key = {column: row.get(column) or "" for column in PARAMETER_TABLES[table].key}
    return Change(table, key, False, {c: (text, "") for c, text in row.items() if text and c not in key}, deleted=True)


def job_deletion_side_effects(catalog: Catalog, job: str) -> list[Change]:
    """Return the other changes that a job's deletion needs.

    The job's checks are deleted, and each group whose patterns match the job's table excludes that table.
    """
    changes = [deletion("job_checks", check) for check in catalog.rows_of(job).get("job_checks", ())]
    table = catalog.row("job_parameters", job, "job_name").get("source_table") or ""
    for name in groups_of(catalog, Item("job", job)) if table else ():
        group = catalog.row("job_groups", name, "parent_group")
        excluded = group.get("exclude_tables") or ""
        follows = any(patterns.fits(table, pattern) for pattern in items(group.get("tables") or ""))
        if follows and table not in items(excluded):
            cell = excluded, ", ".join(filter(None, (excluded, table)))
            changes.append(Change("job_groups", {"name": name}, False, {"exclude_tables": cell}))
    return changes


def catalog_after(catalog: Catalog, changes: Iterable[Change]) -> Catalog:
    """Return a copy of the catalog with the changes applied. Nothing is written."""
    tables = {name: {_key(name, row): row for row in rows} for name, rows in catalog.tables.items()}
    for change in changes:
        rows, key = tables[change.table], _key(change.table, change.key)
        if change.deleted:
            del rows[key]
        else:
            rows[key] = {column: text for column, text in {**rows.get(key, {}), **change.written}.items() if text}
    return Catalog({name: list(rows.values()) for name, rows in tables.items()})


def apply(database: Database, changes: Sequence[Change]) -> None:
    """Write the changes, or refuse them all if someone has edited one of the same cells since the comparison.

    A change that is already made is not a conflict, so the same changes can be applied twice.
    """
    with database.exclusive() as connection:
        before = Catalog({name: read_rows(connection, name) for name in PARAMETER_TABLES})
        for name in dict.fromkeys(change.table for change in changes):
            own = [change for change in changes if change.table == name]
            stored = {identity(name, row): row for row in before.tables[name]}
            keys = {_key(name, row) for row in before.tables[name]}
            for change in own:
                if not change.deleted:
                    _require_unedited(change, stored.get(identity(name, change.key)))
                elif _key(name, change.key) in keys:
                    row = {**change.key, **{column: old for column, (old, _) in change.cells.items()}}
                    replace_row(connection, name, row, None)
            write_rows(connection, name, (change.written for change in own if not change.deleted))
        after = Catalog({name: read_rows(connection, name) for name in PARAMETER_TABLES})
        if problems := broken_references(before, after):
            raise Refused(problems[0])


def identity(table: str, row: Row) -> tuple[str, ...]:
    """Return the value that matches an uploaded row to a stored row: its table and its key in lower case."""
    return (table, *(text.lower() for text in _key(table, row)))


def _key(table: str, row: Row) -> tuple[str, ...]:
    return tuple(row.get(column) or "" for column in PARAMETER_TABLES[table].key)


def _require_unedited(change: Change, row: Row | None) -> None:
    if row is None:
        untouched = change.new
    elif change.new:
        untouched = row == {column: text for column, text in change.written.items() if text}
    else:
        untouched = all((row.get(column) or "") in pair for column, pair in change.cells.items())
    if not untouched:
        raise Refused(f"{change.name} in {change.table} was edited meanwhile, so nothing was changed.", "Try again.")


def _change(table: ParameterTable, entry: Entry, before: Row | None) -> Change:
    key = {column: (before or entry.cells).get(column) or "" for column in table.key}
    pairs = {
        column: ((before or {}).get(column) or "", new) for column, new in entry.cells.items() if column not in key
    }
    changed = {column: (old, new) for column, (old, new) in pairs.items() if new not in (old, masked(old))}
    return Change(table.name, key, before is None, changed)


def _problems(table: ParameterTable, change: Change, before: Row | None) -> list[Remark]:
    """Return the problems that the change introduces. Problems that the row already had are left to `check`."""
    after = {**(before or {}), **change.written}
    known = list(map(str, table.problems(before))) if before else []
    problems = [Remark.of(problem) for problem in table.problems(after) if str(problem) not in known]
    wrong = {problem.parameter for problem in problems}
    for column, text in change.written.items():
        if column not in wrong and (cause := _storage_problem(change, column, text)):
            problems.append(Remark(cause, column))
    return problems


def _storage_problem(change: Change, column: str, text: str) -> str | None:
    """Return the reason why this cell cannot be stored in the control database, or None."""
    if column in change.key and not text:
        return f"{column} is blank. Fill it in."
    if len(text) > (longest := MAX_NAME if column in change.key else MAX_CELL):
        return f"the cell is longer than {longest:,} characters. Fix {column}."
    if "\0" in text:
        return f"the cell holds a NUL character. Fix {column}."
    if is_masked(text):
        return (
            f"the password of {change.name} is masked, and no such URL is stored to take it from. "
            f"Write {column} in full, or as a secret reference such as env:NAME."
        )
    if (change.table, column) == ("connections", "url") and text:
        try:
            require_supported(text)
        except ParameterError as error:
            return f"{error.cause} Fix url."
    return None

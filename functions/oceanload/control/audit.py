"""Reads the audit of the parameter tables, and names the person behind a change."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from oceanload.control.database import Database
from oceanload.control.tables import PARAMETER_TABLES
from oceanload.control.tables.parameters import parameter_audit
from oceanload.runtime.errors import NotFound
from oceanload.runtime.frozen import frozen

_person: ContextVar[str] = ContextVar("person", default="command line")
_FROM_A_WORKBOOK = re.compile(r"(.*) \(workbook ([0-9a-f]+)\)", re.S)


@frozen
class AuditEntry:
    id: int
    changed_at: datetime
    account: str | None
    person: str | None
    """The person who made the change. None for a change made in a SQL client."""
    table: str
    before: dict[str, str] | None
    after: dict[str, str] | None
    workbook: str | None = None
    """The id of the downloaded workbook whose upload made the change."""

    @property
    def key(self) -> list[str]:
        row = self.after or self.before or {}
        return [row.get(column, "") for column in PARAMETER_TABLES[self.table].key]

    @property
    def signature(self) -> str:
        """Who made the change and when, as a phrase for a sentence."""
        return f"{f'by {self.person}' if self.person else 'in SQL'} on {self.changed_at:%Y-%m-%d %H:%M}"

    @property
    def cells(self) -> dict[str, tuple[str, str]]:
        """Each cell that changed, before and after."""
        before, after = self.before or {}, self.after or {}
        pairs = {name: (before.get(name, ""), after.get(name, "")) for name in PARAMETER_TABLES[self.table].meanings}
        return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


@contextmanager
def acting_as(person: str, workbook: str | None = None) -> Iterator[None]:
    """Makes the audit name this person for the parameters that are written in the block."""
    token = _person.set(f"{person[:220]} (workbook {workbook})" if workbook else person[:255])
    try:
        yield
    finally:
        _person.reset(token)


@contextmanager
def naming_author(connection: sa.Connection) -> Iterator[None]:
    """Tells the audit triggers who is writing.

    SQLite's triggers cannot be told, so there the new audit rows are updated afterwards, which is safe because SQLite
    has one writer at a time.
    """
    person = {"person": _person.get()}
    if connection.dialect.name == "sqlite":
        last = connection.scalar(sa.select(sa.func.max(parameter_audit.c.id))) or 0
        yield
        connection.execute(parameter_audit.update().where(parameter_audit.c.id > last), person)
    elif connection.dialect.name == "postgresql":
        connection.execute(sa.text("SELECT set_config('oceanload.person', :person, true)"), person)
        yield
    else:
        connection.execute(sa.text("SET @oceanload_person = :person"), person)
        yield


def entries(database: Database, search: str, limit: int, offset: int = 0) -> list[AuditEntry]:
    """Returns audit entries, newest first. `search` matches part of the name of a table, a row or a person."""
    query = parameter_audit.select().where(parameter_audit.c.table_name.in_(PARAMETER_TABLES))
    if search:
        named = parameter_audit.c["table_name", "row_name", "person", "account"]
        query = query.where(sa.or_(*(column.icontains(search, autoescape=True) for column in named)))
    with database.reading() as connection:
        found = connection.execute(query.order_by(parameter_audit.c.id.desc()).limit(limit).offset(offset))
        return [_entry(row) for row in found]


def entry(database: Database, number: int) -> AuditEntry:
    with database.reading() as connection:
        row = connection.execute(parameter_audit.select().where(parameter_audit.c.id == number)).first()
    if row is None or row.table_name not in PARAMETER_TABLES:
        raise NotFound(f"there is no change {number} in the audit.")
    return _entry(row)


def newest(database: Database) -> AuditEntry | None:
    return next(iter(entries(database, "", 1)), None)


def entries_after(database: Database, number: int, until: datetime | None = None) -> list[AuditEntry]:
    """Returns the audit entries whose id is above `number`, oldest first."""
    later = [parameter_audit.c.id > number, parameter_audit.c.table_name.in_(PARAMETER_TABLES)]
    later += [parameter_audit.c.changed_at <= until] if until else []
    with database.reading() as connection:
        return list(
            map(_entry, connection.execute(parameter_audit.select().where(*later).order_by(parameter_audit.c.id)))
        )


def last_change(database: Database, table: str, key: Sequence[str], column: str | None = None) -> AuditEntry | None:
    """The newest change to a row, or to one of its cells."""
    own = parameter_audit.c.table_name == table, sa.func.trim(parameter_audit.c.row_name) == key[0]
    with database.reading() as connection:
        found = connection.execute(
            parameter_audit.select().where(*own).order_by(parameter_audit.c.id.desc()).limit(500)
        )
        changes = [change for change in map(_entry, found) if [text.strip() for text in change.key] == list(key)]
    return next((change for change in changes if column is None or column in change.cells), None)


def job_edits(database: Database, job: str) -> list[AuditEntry]:
    """The changes to a job's row since it was added, newest first, also under its former names."""
    audit = parameter_audit.c
    edits: list[AuditEntry] = []
    with database.reading() as connection:
        while True:
            own = [audit.table_name == "job_parameters", sa.func.trim(audit.row_name) == job]
            own += [audit.id < edits[-1].id] if edits else []
            rows = connection.execute(parameter_audit.select().where(*own).order_by(audit.id.desc())).all()
            for edit in map(_entry, rows):
                edits.append(edit)
                if not edit.before:
                    return edits
                if (former := edit.before["job_name"].strip()) != job:
                    job = former
                    break
            else:
                return edits


def _entry(row: sa.Row[Any]) -> AuditEntry:
    before, after = (text and json.loads(text) for text in (row.old_row, row.new_row))
    signed_as = _FROM_A_WORKBOOK.fullmatch(row.person or "")
    person, workbook = signed_as.groups() if signed_as else (row.person, None)
    return AuditEntry(row.id, row.changed_at, row.account, person, row.table_name, before, after, workbook)

"""Reads the audit of the parameter tables, and names the person behind a change."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime

from oceanload.control.connection import Connection, Record, like_literal, page
from oceanload.control.database import Database
from oceanload.control.tables import PARAMETER_TABLES
from oceanload.control.tables.parameters import parameter_audit
from oceanload.runtime.errors import NotFound
from oceanload.runtime.frozen import frozen

_person: ContextVar[str] = ContextVar("person", default="command line")
_FROM_A_WORKBOOK = re.compile(r"(.*) \(workbook ([0-9a-f]+)\)", re.S)
_OF_ROW = "table_name = :table AND TRIM(row_name) = :name"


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
def naming_author(connection: Connection) -> Iterator[None]:
    """Tells the audit triggers who is writing.

    SQLite's triggers cannot be told, so there the new audit rows are updated afterwards, which is safe because SQLite
    has one writer at a time.
    """
    person = _person.get()
    if connection.dialect == "sqlite":
        last = connection.value("SELECT MAX(id) FROM parameter_audit") or 0
        yield
        connection.update(parameter_audit, {"person": person}, "id > :last", last=last)
    elif connection.dialect == "postgresql":
        connection.execute("SELECT set_config('oceanload.person', :person, true)", person=person)
        yield
    else:
        connection.execute("SET @oceanload_person = :person", person=person)
        yield


def entries(database: Database, search: str, limit: int, offset: int = 0) -> list[AuditEntry]:
    """Returns audit entries, newest first. `search` matches part of the name of a table, a row or a person."""
    named = ("table_name", "row_name", "person", "account")
    found = " OR ".join(f"LOWER({column}) LIKE LOWER(:part) ESCAPE '!'" for column in named) if search else "TRUE"
    return _entries(database, f"({found}) ORDER BY id DESC{page(limit, offset)}", part=f"%{like_literal(search)}%")


def entry(database: Database, number: int) -> AuditEntry:
    for found in _entries(database, "id = :number", number=number):
        return found
    raise NotFound(f"there is no change {number} in the audit.")


def newest(database: Database) -> AuditEntry | None:
    return next(iter(entries(database, "", 1)), None)


def entries_after(database: Database, number: int, until: datetime | None = None) -> list[AuditEntry]:
    """Returns the audit entries whose id is above `number`, oldest first."""
    later = "id > :number AND changed_at <= :until" if until else "id > :number"
    return _entries(database, f"{later} ORDER BY id", number=number, until=until)


def last_change(database: Database, table: str, key: Sequence[str], column: str | None = None) -> AuditEntry | None:
    """The newest change to a row, or to one of its cells."""
    found = _entries(database, f"{_OF_ROW} ORDER BY id DESC LIMIT 500", table=table, name=key[0])
    changes = [change for change in found if [text.strip() for text in change.key] == list(key)]
    return next((change for change in changes if column is None or column in change.cells), None)


def job_edits(database: Database, job: str) -> list[AuditEntry]:
    """The changes to a job's row since it was added, newest first, also under its former names."""
    edits: list[AuditEntry] = []
    while True:
        earlier = f"{_OF_ROW} AND id < {edits[-1].id}" if edits else _OF_ROW
        for edit in _entries(database, f"{earlier} ORDER BY id DESC", table="job_parameters", name=job):
            edits.append(edit)
            if not edit.before:
                return edits
            if (former := edit.before["job_name"].strip()) != job:
                job = former
                break
        else:
            return edits


def _entries(database: Database, where: str, **parameters: object) -> list[AuditEntry]:
    query = f"{parameter_audit.select} WHERE table_name IN :known AND {where}"
    with database.reading() as connection:
        return list(map(_entry, connection.rows(query, known=PARAMETER_TABLES, **parameters)))


def _entry(row: Record) -> AuditEntry:
    before, after = (text and json.loads(text) for text in (row["old_row"], row["new_row"]))
    signed_as = _FROM_A_WORKBOOK.fullmatch(row["person"] or "")
    person, workbook = signed_as.groups() if signed_as else (row["person"], None)
    return AuditEntry(row["id"], row["changed_at"], row["account"], person, row["table_name"], before, after, workbook)

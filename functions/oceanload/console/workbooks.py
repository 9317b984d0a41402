"""Finds what an uploader changed in a workbook, apart from what others have changed since its download.

A download is stamped with the audit's newest entry. Undoing the later entries gives the rows that the workbook had.
The stamp also has an id, which the audit keeps with the changes that the workbook's own uploads made. Those count as
what the workbook had, so it can be edited and uploaded again.
"""

import io
import re
import secrets
import zipfile
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace

from oceanload.authoring.params.cells import masked
from oceanload.authoring.params.changes import identity
from oceanload.authoring.params.reading import Entry, Upload
from oceanload.console.edits import digest, key_of, normalise_text
from oceanload.control import audit
from oceanload.control.audit import AuditEntry
from oceanload.control.database import Database
from oceanload.control.parameters import PARAMETER_TABLES
from oceanload.model.catalog import Catalog
from oceanload.model.rows import Row
from oceanload.runtime.errors import NotFound
from oceanload.runtime.frozen import frozen

_STAMP = re.compile(rb"(oceanload-audit-(\d{1,9})-\d{14})(?:-([0-9a-f]{8}))?")
_PROPERTIES_BYTES = 1 << 16


@frozen
class Clash:
    """A cell that someone has changed since the download. If `column` is None, they have deleted the whole row."""

    table: str
    name: str
    column: str | None
    stored: str
    in_file: str
    edited: bool
    """True if the uploader has also changed the cell or row."""
    signature: str

    @property
    def id(self) -> str:
        return digest([self.table, self.name, self.column, self.stored, self.in_file])[:16]


@dataclass
class Merge:
    upload: Upload
    clashes: list[Clash] = field(default_factory=list)


@frozen
class Download:
    id: str | None
    since: list[AuditEntry]
    """The audit entries that were written after the download, oldest first."""


def stamp(database: Database) -> str:
    """Return a stamp for a download. Call this before reading the rows, so an edit in between counts as later."""
    return f"{_stamp_of(audit.newest(database))}-{secrets.token_hex(4)}"


def download_of(database: Database, content: bytes) -> Download | None:
    """Return the download that a file came from, or None if it has no stamp of this control database."""
    with suppress(zipfile.BadZipFile, KeyError, NotFound), zipfile.ZipFile(io.BytesIO(content)) as book:
        with book.open("docProps/core.xml") as properties:
            found = _STAMP.search(properties.read(_PROPERTIES_BYTES))
        number = int(found[2]) if found else 0
        if found and found[1].decode() == _stamp_of(audit.entry(database, number) if number else None):
            return Download(found[3].decode() if found[3] else None, audit.entries_after(database, number))
    return None


def _stamp_of(entry: AuditEntry | None) -> str:
    return f"oceanload-audit-{entry.id}-{entry.changed_at:%Y%m%d%H%M%S}" if entry else f"oceanload-audit-0-{0:014}"


def merge(upload: Upload, catalog: Catalog, download: Download | None, taken: Collection[str] = ()) -> Merge:
    """Find the upload's clashes with later edits, and leave those cells out unless their ids are in `taken`."""
    stored: dict[tuple[str, ...], Row] = {identity(t, row): row for t, rows in catalog.tables.items() for row in rows}
    downloaded, history = dict(stored), dict[tuple[str, ...], list[AuditEntry]]()
    since = download.since if download else []
    for change in reversed(since):
        before, after = (
            {c: text.strip() for c, text in (row or {}).items() if text} for row in (change.before, change.after)
        )
        for row in filter(None, (before, after)):
            history.setdefault(identity(change.table, row), []).append(change)
        downloaded.pop(identity(change.table, after), None)
        if before:
            downloaded[identity(change.table, before)] = before
    for change in since:
        if download and download.id and change.workbook == download.id and change.after:
            known_as = identity(change.table, change.after)
            own = {**downloaded.get(known_as, {}), **{column: new for column, (_, new) in change.cells.items()}}
            downloaded[known_as] = {column: text for column, text in own.items() if text}

    merged = Merge(replace(upload, entries=[]))
    for entry in upload.entries:
        known_as = identity(entry.table, entry.cells)
        changed = known_as in history and PARAMETER_TABLES[entry.table].analysts_may_edit
        clashes = _clashes(entry, downloaded.get(known_as), stored.get(known_as), history[known_as]) if changed else []
        merged.clashes += clashes
        left_out = {clash.column for clash in clashes if clash.id not in taken}
        if None not in left_out:
            cells = {column: text for column, text in entry.cells.items() if column not in left_out}
            merged.upload.entries.append(replace(entry, cells=cells))
    return merged


def _clashes(entry: Entry, downloaded: Row | None, stored: Row | None, history: list[AuditEntry]) -> list[Clash]:
    """Return the clashes in one uploaded row. `history` has the row's audit entries, newest first."""
    table, old = PARAMETER_TABLES[entry.table], downloaded or {}
    name = " / ".join(key_of(table, entry.cells))
    cells = {column: text for column, text in entry.cells.items() if column not in table.key}
    if stored is None:
        edited = any(not _same(text, old.get(column)) for column, text in cells.items())
        return [Clash(table.name, name, None, "", "", edited, history[0].signature)] if downloaded else []
    return [
        Clash(
            table.name,
            name,
            column,
            masked(stored.get(column) or ""),
            masked(text),
            not _same(text, old.get(column)),
            next((change for change in history if column in change.cells), history[0]).signature,
        )
        for column, text in cells.items()
        if stored.get(column) != old.get(column) and not _same(text, stored.get(column))
    ]


def _same(in_file: str, stored: str | None) -> bool:
    return normalise_text(in_file) in (normalise_text(stored or ""), normalise_text(masked(stored or "")))

"""Tells whether a table of a DuckDB file may have been written, and how often, without reading the table."""

import secrets
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec


class Wear(msgspec.Struct):
    """How much has been written since the file's space was last reclaimed."""

    writes: dict[str, int] = {}
    """The writes to each ODS table, which leave replaced rows behind."""
    openings: int = 0
    """The openings of the file that wrote anything. Each leaves a small row group in every table that it added to."""


class _Note(msgspec.Struct):
    file: str
    """The file's size and date when oceanload last closed it."""
    epoch: str
    """A token that stays the same for as long as only oceanload's own statements write to the file."""
    tables: dict[str, str]
    """For each table that was written in this epoch, a token that changes with every write."""
    wear: Wear = msgspec.field(default_factory=Wear)


class Versions:
    """The tables' versions. While the file is closed, they are in a note beside it.

    If the note is missing or describes another state of the file, as after a crash, every table gets a new version.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._note_path = path, Path(f"{path}.closed")
        self._note, self._saved, self.wear = _new_epoch(), b"", Wear()

    @property
    def epoch(self) -> str:
        return self._note.epoch

    def of(self, table: str) -> str:
        note = self._note
        return f"{note.epoch} {note.tables.get(table.lower(), '')}"

    def advance(self, tables: Iterable[str] | None) -> None:
        """Gives the tables new versions, after a write. None stands for all tables."""
        if tables is None:
            self._note = _new_epoch()
        for table in map(str.lower, tables or ()):
            self._note.tables[table] = secrets.token_hex(8)
            self.wear.writes[table] = self.wear.writes.get(table, 0) + 1

    def load(self) -> None:
        """Reads the note. Call this once the file is locked."""
        self._note, self._saved, self.wear = _new_epoch(), b"", Wear()
        with suppress(OSError, msgspec.DecodeError):
            self._saved = self._note_path.read_bytes()
            note = msgspec.json.decode(self._saved, type=_Note)
            self.wear = note.wear
            if note.file == self._file_state():
                self._note = note

    def save(self) -> None:
        """Writes the note. Call this after the last write, while the file is still locked."""
        state = self._file_state()
        self.wear.openings += state != self._note.file
        self._note.file, self._note.wear = state, self.wear
        if (text := msgspec.json.encode(self._note)) != self._saved:
            self._note_path.write_bytes(text)

    def _file_state(self) -> str:
        found, log = self._path.stat(), Path(f"{self._path}.wal")
        return f"{found.st_size}-{found.st_mtime_ns}-{log.stat().st_size if log.exists() else 0}"


def _new_epoch() -> _Note:
    return _Note("", secrets.token_hex(8), {})

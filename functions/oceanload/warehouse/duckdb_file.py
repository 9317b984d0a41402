"""Shares a DuckDB file, which only one process can have open at a time."""

from __future__ import annotations

import glob
import os
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from oceanload.runtime.errors import OceanloadError, Unavailable
from oceanload.runtime.libraries import duckdb
from oceanload.warehouse.duckdb_catalog import CatalogCache
from oceanload.warehouse.duckdb_sql import DuckDBSql
from oceanload.warehouse.duckdb_upgrade import linked_files, replace_linked_views
from oceanload.warehouse.duckdb_versions import Versions, Wear

MEMORY_LIMIT = "360MB"
"""With the rest of the process, a load then stays under 700 MB. DuckDB spills to disk past it."""
PATIENCE_SECONDS = 900
_LINGER_SECONDS = 0.5
_NOTE_SECONDS = 5
_CURSORS_PER_OPENING = 800
"""The file is reopened after this many cursors. Until it is closed, DuckDB holds memory for every table written."""
VACUUM_WRITES, VACUUM_OPENINGS = 8, 32
"""Space is reclaimed after this many writes to one ODS table, or this many openings of the file that wrote anything.

By default DuckDB does that at every checkpoint, and rewrites up to four full row groups to be rid of one small one.
"""
_CONFIG: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    # Otherwise each lookup of a missing table compares its name with that of every other table.
    "catalog_error_max_schemas": 0,
    # Each Parquet file is read once.
    "enable_external_file_cache": False,
    # The file is vacuumed as it closes, when that is due.
    "max_vacuum_tasks": 0,
    "memory_limit": MEMORY_LIMIT,
    "preserve_insertion_order": False,
    # Otherwise a missing table is looked for among our Python variables.
    "python_enable_replacements": False,
}


class DuckDBFile:
    """Keeps the file open only while it is in use, so that other processes get their turn.

    During a session, the file stays open for a moment after each use.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.Condition()
        self._connection: duckdb.DuckDBPyConnection | None = None
        self._users = self._served = 0
        self._sessions: set[object] = set()
        self._last_used = 0.0
        self._timer: threading.Timer | None = None
        self.writing = threading.Lock()
        self.versions, self.catalog = Versions(path), CatalogCache()

    @contextmanager
    def cursor(self) -> Iterator[duckdb.DuckDBPyConnection]:
        with self._lock:
            # Threads that keep overlapping would never let the file close. A long query is not waited for.
            if not self._lock.wait_for(lambda: self._served < _CURSORS_PER_OPENING, _LINGER_SECONDS):
                self._served = _CURSORS_PER_OPENING // 2
            self._connection = self._connection or self._connect()
            cursor = self._connection.cursor()
            self._users += 1
            self._served += 1
        try:
            yield cursor
        finally:
            with self._lock:
                cursor.close()
                self._users -= 1
                self._last_used = time.monotonic()
                self._close_if_idle()

    @contextmanager
    def session(self) -> Iterator[None]:
        # A session begins without the lock, which is held while the file opens.
        self._sessions.add(session := object())
        try:
            yield
        finally:
            self._sessions.discard(session)
            if not self._sessions:
                with self._lock:
                    self._close_if_idle()

    def open_early(self) -> None:
        """Begins to open the file in another thread, during a session.

        An error is ignored: the first cursor meets it again, and waits if another process has the file.
        """
        # This line imports DuckDB in the caller's thread, so that the other thread only waits for the file.
        errors = duckdb.Error, OSError

        def attempt() -> None:
            with self._lock, suppress(*errors):
                if self._sessions and self._connection is None:
                    self._connection, self._last_used = self._prepare(_lock_current_file(self.path)), time.monotonic()
                    self._close_if_idle()

        if self._connection is None:
            threading.Thread(target=attempt).start()

    def rewrite(self) -> None:
        """Replaces the file with a copy of its contents. The copy has no trace of rows or values that were deleted."""
        with self._lock:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while self._users:
                if time.monotonic() > deadline:
                    raise Unavailable(f"{self.path} stays in use, so its free space is not wiped.", "Try again.")
                # This holds back new cursors for a moment, and closes the file when the last one is done.
                self._served = _CURSORS_PER_OPENING
                self._lock.wait(_LINGER_SECONDS)
            connection = self._connection or self._connect()
            try:
                _replace_with_copy(connection, self.path.resolve())
            except (duckdb.Error, OSError) as error:
                raise OceanloadError(
                    f"{self.path} could not be rewritten without its free space: {error}.",
                    "Make room for a copy beside it, and try again.",
                ) from error
            finally:
                self._close(connection)

    def waiting(self) -> set[int]:
        """The ids of the processes that wait for the file.

        Each process keeps touching a note file, so the note of a killed process goes stale.
        """
        found = set()
        for note in self.path.parent.glob(f"{glob.escape(self.path.name)}.waiting-*"):
            with suppress(FileNotFoundError, ValueError):
                if time.time() - note.stat().st_mtime < _NOTE_SECONDS:
                    found.add(int(note.name.rpartition("-")[2]))
        return found

    def _close_if_idle(self) -> None:
        if self._users or self._connection is None:
            return
        unused = not self._sessions or time.monotonic() - self._last_used >= _LINGER_SECONDS
        if unused or self._served >= _CURSORS_PER_OPENING:
            self._close(self._connection)
        elif self._timer is None:
            self._timer = threading.Timer(_LINGER_SECONDS, self._check_again)
            self._timer.daemon = True
            self._timer.start()

    def _close(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection, self._served = None, 0
        self.catalog.clear()
        with suppress(duckdb.Error, OSError):
            if self._vacuum_is_due():
                connection.execute("RESET max_vacuum_tasks")
                self.versions.wear = Wear()
            connection.execute("CHECKPOINT")
            self.versions.save()
        connection.close()
        self._lock.notify_all()

    def _vacuum_is_due(self) -> bool:
        """A checkpoint does nothing while the log is empty, so a vacuum then waits for a later closing."""
        wear = self.versions.wear
        is_worn = max(wear.writes.values(), default=0) >= VACUUM_WRITES or wear.openings >= VACUUM_OPENINGS
        return is_worn and Path(f"{self.path}.wal").exists()

    def _check_again(self) -> None:
        with self._lock:
            self._timer = None
            self._close_if_idle()

    def _connect(self) -> duckdb.DuckDBPyConnection:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            connection = self._open_when_free()
        except duckdb.Error as error:
            raise OceanloadError(f"{self.path} cannot be opened: {error}.", "Check OCEANLOAD_WAREHOUSE.") from error
        return self._prepare(connection)

    def _prepare(self, connection: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyConnection:
        self.versions.load()
        connection.execute("SET GLOBAL TimeZone = 'UTC'")
        if linked_files(self.path).is_dir():
            replace_linked_views(connection, self.path)
        return connection

    def _open_when_free(self) -> duckdb.DuckDBPyConnection:
        """Opens the file, and waits if another process has it.

        tenacity is slow to import, so it is imported only when there is a wait.
        """
        with suppress(duckdb.Error):
            return _lock_current_file(self.path)
        import tenacity

        note = Path(f"{self.path}.waiting-{os.getpid()}")
        patiently = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_locked),
            stop=tenacity.stop_after_delay(PATIENCE_SECONDS),
            wait=tenacity.wait_fixed(0.05),
            before_sleep=lambda _: note.touch(),
        )
        try:
            return patiently(_lock_current_file, self.path)
        except tenacity.RetryError as error:
            holder = error.last_attempt.exception()
            raise Unavailable(f"another program keeps {self.path} open.", f"Close it. {holder}") from holder
        finally:
            note.unlink(missing_ok=True)


def _lock_current_file(path: Path) -> duckdb.DuckDBPyConnection:
    """Connects to the file, and connects again if a rewrite replaced the file meanwhile.

    DuckDB opens a file and then locks it, so after a rewrite in between it would hold the lock on the old file.
    """
    while True:
        inode = path.stat().st_ino if path.exists() else None
        connection = duckdb.connect(path, config=_CONFIG)
        if inode in (None, path.stat().st_ino):
            return connection
        connection.close()


def _replace_with_copy(connection: duckdb.DuckDBPyConnection, path: Path) -> None:
    """Copies the database to a new file, and moves that over the old file.

    The connection keeps both files locked until it is closed. A crash leaves one whole file or the other.
    """
    sql, draft = DuckDBSql(), Path(f"{path}.rewriting")
    leftovers = draft, Path(f"{draft}.wal")
    own = (
        "SELECT database_name, tags['storage_version'] FROM duckdb_databases() WHERE database_name = current_database()"
    )
    ((name, version),) = connection.execute(own).fetchall()
    try:
        for leftover in leftovers:
            leftover.unlink(missing_ok=True)
        connection.execute("CHECKPOINT")
        # The same format keeps the file readable by the older tools that read it now.
        options = f"TYPE duckdb, STORAGE_VERSION {sql.string(version.rstrip('+'))}"
        connection.execute(f"ATTACH {sql.string(str(draft))} AS oceanload_copy ({options})")
        shutil.copymode(path, draft)
        with suppress(PermissionError):
            os.chown(draft, path.stat().st_uid, path.stat().st_gid)
        connection.execute(f"COPY FROM DATABASE {sql.quote(name)} TO oceanload_copy; CHECKPOINT oceanload_copy")
        draft.replace(path)
    finally:
        for leftover in leftovers:
            leftover.unlink(missing_ok=True)


def _is_locked(error: BaseException) -> bool:
    """Whether the error is about a held lock. DuckDB raises the same exception class for a damaged file."""
    return any(sign in str(error) for sign in ("Conflicting lock", "set lock", "already open in"))


@cache
def shared_file(path: Path) -> DuckDBFile:
    return DuckDBFile(path)

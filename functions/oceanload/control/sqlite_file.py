"""A control database in a SQLite file."""

import atexit
import sqlite3
import threading
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from oceanload.control.connection import Connection, Dialect
from oceanload.runtime.errors import ParameterError

if TYPE_CHECKING:
    import sqlalchemy as sa

_CHECKPOINT_SECONDS = 1
_IDLE_CONNECTIONS = 5


class SqliteFile:
    dialect: Dialect = "sqlite"
    driver = sqlite3

    def __init__(self, path: Path) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ParameterError(f"the control database cannot be created: {error}.", "Fix OCEANLOAD_HOME.") from error
        self._path, self._writer, self._checkpointing = path.absolute(), threading.Lock(), threading.Lock()
        self._checkpoint_timer: threading.Timer | None = None
        self._idle: list[Connection] = []
        # Closing the last connection also folds in the log that a killed process left.
        weakref.finalize(self, _close_all, self._idle)

    def connect(self) -> Connection:
        with suppress(IndexError):
            return self._idle.pop()
        return Connection(self._open(), self.dialect, {})

    def release(self, connection: Connection, is_sound: bool) -> None:
        connection.driver.rollback()
        if len(self._idle) < _IDLE_CONNECTIONS:
            self._idle.append(connection)
        else:
            connection.driver.close()

    @contextmanager
    def transaction(self, connection: Connection) -> Iterator[None]:
        """Queues this process's writers, which would otherwise wait for SQLite's lock by sleeping.

        After a second a writer stops queueing, and SQLite's own timeout applies.
        """
        queued = self._writer.acquire(timeout=1)
        try:
            with connection.driver:
                connection.driver.execute("BEGIN IMMEDIATE")
                yield
            self._checkpoint_soon()
        finally:
            if queued:
                self._writer.release()

    def has_table(self, connection: Connection, name: str) -> bool:
        return bool(connection.rows("SELECT 1 FROM sqlite_master WHERE name = :name", name=name))

    @contextmanager
    def administering(self) -> Iterator["sa.Connection"]:
        import sqlalchemy as sa

        with sa.create_engine("sqlite://", creator=self._open, poolclass=sa.NullPool).begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
        self._checkpoint_soon()

    def close(self) -> None:
        self._checkpoint()
        _close_all(self._idle)

    def _open(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._path, timeout=60, isolation_level=None, check_same_thread=False)
        # Changing the journal mode does not wait for a lock. Whoever holds it is making the same change.
        with suppress(sqlite3.OperationalError):
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = NORMAL")
        return connection

    def _checkpoint_soon(self) -> None:
        if self._checkpoint_timer is None:
            self._checkpoint_timer = due = threading.Timer(_CHECKPOINT_SECONDS, self._checkpoint)
            due.daemon = True
            atexit.register(self._checkpoint)
            due.start()

    def _checkpoint(self) -> None:
        """Moves the recent commits from the log into the file, so that a copy of the file alone is whole.

        It runs a second after a write, and at exit. Doing it in every commit would cost two disk flushes each.
        """
        # The lock makes `close` wait for a checkpoint that the timer has begun, which has the file open.
        with self._checkpointing:
            atexit.unregister(self._checkpoint)
            due, self._checkpoint_timer = self._checkpoint_timer, None
            if due:
                due.cancel()
                # If it fails, the commits are still safe in the log.
                with suppress(sqlite3.Error), closing(self._open()) as connection:
                    connection.execute("PRAGMA wal_checkpoint(PASSIVE)")


def _close_all(idle: list[Connection]) -> None:
    with suppress(IndexError):
        while True:
            idle.pop().driver.close()

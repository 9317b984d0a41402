"""Runs several queries in one transaction, so that all of them see the database as of one moment."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Generic

from oceanload.runtime.errors import Unavailable
from oceanload.runtime.libraries import pa
from oceanload.sources.sql.pool import C, Pool

Batches = Generator["pa.RecordBatch", None, None]


class _Transaction(Generic[C]):
    """A transaction that runs one query at a time.

    The rest of an abandoned result is fetched only if another query follows.
    """

    def __init__(self, connection: C) -> None:
        self.connection = connection
        self.unread: Batches | None = None
        self.failed = False
        self._busy = threading.Lock()
        self._reader: int | None = None

    @property
    def is_read_elsewhere(self) -> bool:
        return self._reader not in (None, threading.get_ident())

    def run(self, query: Batches) -> Batches:
        """Yields the query's batches, after waiting for any other thread's query to end."""
        if self._reader == threading.get_ident():
            raise RuntimeError("two reads overlap in one snapshot")
        self._busy.acquire()
        self._reader = threading.get_ident()
        try:
            if self.failed:
                raise Unavailable("the source's snapshot was lost when an earlier query failed.")
            deque(self.unread or (), maxlen=0)
            self.unread = query
            for batch in query:  # noqa: UP028 - `yield from` would close the query along with this generator
                yield batch
            self.unread = None
        except Exception:
            self.failed = True
            raise
        finally:
            self._reader = None
            self._busy.release()


class SnapshotDriver(ABC, Generic[C]):
    def __init__(self, pool: Pool[C]) -> None:
        self._pool = pool
        self._transaction: _Transaction[C] | None = None

    @abstractmethod
    def _translate_errors(self) -> AbstractContextManager[None]:
        """Translates the driver's exceptions into oceanload's errors."""

    @abstractmethod
    def _begin(self, connection: C) -> None:
        """Starts a read-only transaction with one snapshot."""

    @abstractmethod
    def _end(self, connection: C) -> None: ...

    @abstractmethod
    def _select_alone(self, connection: C, sql: str) -> Batches: ...

    @abstractmethod
    def _select_in_snapshot(self, connection: C, sql: str) -> Batches: ...

    def select(self, sql: str) -> Batches:
        with self._translate_errors():
            if transaction := self._transaction:
                yield from transaction.run(self._select_in_snapshot(transaction.connection, sql))
            else:
                with self._pool.borrow() as connection:
                    yield from self._select_alone(connection, sql)

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        if self._transaction:
            yield
            return
        with self._translate_errors(), self._pool.borrow(keep=True) as connection:
            self._begin(connection)
        transaction = self._transaction = _Transaction(connection)
        try:
            yield
        finally:
            self._transaction = None
            self._finish(transaction)

    @contextmanager
    def export_snapshot(self) -> Iterator[object]:
        with self.snapshot():
            yield self._transaction

    def import_snapshot(self, snapshot: Any) -> None:
        self._transaction = snapshot

    def close(self) -> None:
        self._pool.close()

    def _finish(self, transaction: _Transaction[C]) -> None:
        """Ends the transaction. If that fails, the connection is dropped, which is safe because nothing was written."""
        transaction.failed = True
        if transaction.is_read_elsewhere:
            # A thread that outlived its call is waiting for the server. The connection closes when that thread ends.
            return
        if transaction.unread:
            transaction.unread.close()
            self._pool.discard(transaction.connection)
            return
        try:
            with self._translate_errors():
                self._end(transaction.connection)
        except Unavailable:
            self._pool.discard(transaction.connection)
        else:
            self._pool.give_back(transaction.connection)

"""Connects to PostgreSQL, runs queries, and translates the driver's errors."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from functools import lru_cache
from typing import Any
from urllib.parse import urlencode

import adbc_driver_postgresql  # type: ignore[import-untyped]
from adbc_driver_manager import AdbcConnection, AdbcDatabase, AdbcStatement, Error

from oceanload.runtime.errors import OceanloadError, Unavailable
from oceanload.runtime.lazy import LazyModule
from oceanload.runtime.libraries import pa
from oceanload.sources.base import BATCH_BYTES
from oceanload.sources.sql import failures
from oceanload.sources.sql.pool import Pool
from oceanload.sources.sql.snapshots import Batches, SnapshotDriver
from oceanload.sources.sql.urls import after_scheme

# This module imports Arrow.
_reader = LazyModule("adbc_driver_manager._reader")
_EXAMPLE = "postgresql://user:password@host:5432/database?sslmode=require"
_DEFAULTS = {
    "application_name": "oceanload",
    "connect_timeout": failures.CONNECT_SECONDS,
    "keepalives_idle": "60",
    "keepalives_interval": "10",
    "keepalives_count": "6",
}
# Several ranges may be read side by side, and conversion holds a batch more than once.
_IN_BATCHES = {"adbc.postgresql.batch_size_hint_bytes": str(BATCH_BYTES // 2)}
# A SQL_ASCII database holds any bytes. Asked for UTF-8, it fails the whole query on one value that is not.
FETCHED_ENCODING = "CASE current_setting('server_encoding') WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END"
# The settings last only for the transaction. Behind a pooler, a session's settings would pass to its next user.
_SETTINGS = f"""
SELECT set_config(name, value, true) FROM (VALUES
    ('standard_conforming_strings', 'on'), ('DateStyle', 'ISO'), ('IntervalStyle', 'postgres'),
    ('extra_float_digits', '3'), ('bytea_output', 'hex'), ('jit', 'off'), ('statement_timeout', '0'),
    ('idle_in_transaction_session_timeout', '0'), ('transaction_timeout', '0'),
    ('client_encoding', {FETCHED_ENCODING})
) wanted(name, value) WHERE current_setting(name, true) IS NOT NULL"""
# TRUNCATE and ALTER TABLE ignore snapshots: a table that is rewritten after ours was taken, and before our query locks
# it, looks empty. Then the catalogue in the snapshot names another file than the one that was read.
_REWRITTEN = """
SELECT relation::regclass::text AS name FROM pg_locks l LEFT JOIN pg_class c ON c.oid = relation
WHERE pid = pg_backend_pid() AND locktype = 'relation'
    AND (c.oid IS NULL OR relfilenode NOT IN (0, pg_relation_filenode(c.oid)))"""
# SQLSTATE classes: connection, rollback, resources, locks, operator intervention, system error, snapshot too old.
_TRANSIENT = ("08", "40", "53", "55P03", "57", "58", "72")
# These messages do not mean a refused login, although a ping may succeed: the server is full, dropped the connection,
# or came back just after the attempt.
_NOT_THE_LOGIN = (
    "too many|connection slots|Connection refused|the database system is|timeout expired|closed the connection"
    "|connection has been closed|terminating connection|could not (send|receive)|SSL SYSCALL|unexpected eof"
)


class Driver(SnapshotDriver[AdbcConnection]):
    def __init__(self, url: str) -> None:
        address, _, query = after_scheme(url, _EXAMPLE).partition("?")
        # libpq lets the last of two settings win.
        self._uri = f"postgresql://{address}?" + "&".join(
            filter(None, (urlencode(_DEFAULTS), query, "client_encoding=UTF8"))
        )
        super().__init__(Pool(self._connect, self._uri))
        self._early: Future[AdbcDatabase] | None = _database(self._uri).creation()
        """The first attempt to reach the server, which goes on while the caller gets ready."""

    def look_up(self, sql: str) -> list[dict[str, Any]]:
        """Runs a small internal query, outside any transaction or snapshot."""
        with self._translate_errors(), self._pool.borrow() as connection:
            return _small_result(connection, sql)

    def result_types(self, sql: str, follow_up: str) -> list[dict[str, Any]]:
        """Runs `follow_up` in the query's transaction, with the arrays `names`, `types` and `modifiers` of its columns.

        ADBC does not pass on what the server says of a result's types, so this takes a connection of its own.
        """
        import psycopg
        from psycopg.rows import dict_row

        try:
            with psycopg.connect(self._uri, row_factory=dict_row, prepare_threshold=None) as connection:
                connection.read_only = True
                connection.execute(_SETTINGS.replace(FETCHED_ENCODING, "'UTF8'").encode())
                # Asking for a binary result makes the server refuse a second statement.
                result = connection.execute(sql.encode(), binary=True).pgresult
                assert result
                places = range(result.nfields)
                arrays = {
                    "names": [(result.fname(at) or b"").decode() for at in places],
                    "types": [result.ftype(at) for at in places],
                    "modifiers": [result.fmod(at) for at in places],
                }
                return connection.execute(follow_up.encode(), arrays).fetchall()
        except psycopg.Error as error:
            if isinstance(error, psycopg.ProgrammingError) and not error.sqlstate:
                raise failures.malformed_url(_EXAMPLE) from None
            if error.pgconn:
                raise _connection_failure(error, self._uri) from None
            raise _query_failure(error, failures.own_query_refused) from error

    @contextmanager
    def in_parallel(self) -> Iterator[None]:
        """Encourages parallel scans during the `with` block.

        By default the planner thinks that a hash costs less than passing its result between processes, and leaves its
        workers idle.
        """
        with self.snapshot():
            list(self.select("SELECT set_config('parallel_tuple_cost', '0.005', true)"))
            yield
            list(self.select("SELECT set_config('parallel_tuple_cost', NULL, true)"))

    def _begin(self, connection: AdbcConnection, isolation: str = "REPEATABLE READ") -> None:
        _execute(connection, f"BEGIN ISOLATION LEVEL {isolation} READ ONLY")
        _execute(connection, _SETTINGS)

    def _end(self, connection: AdbcConnection) -> None:
        _execute(connection, "ROLLBACK")

    def _select_alone(self, connection: AdbcConnection, sql: str) -> Batches:
        self._begin(connection, "READ COMMITTED")
        yield from _stream(connection, sql)
        self._end(connection)

    def _select_in_snapshot(self, connection: AdbcConnection, sql: str) -> Batches:
        yield from _stream(connection, sql)
        if rewritten := _small_result(connection, _REWRITTEN):
            raise Unavailable(f"{rewritten[0]['name']} was truncated or rewritten just as the read began.")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (Error, OSError, pa.ArrowException) as error:
            raise _query_failure(error) from error

    def _connect(self) -> AdbcConnection:
        early, self._early = self._early, None
        try:
            return AdbcConnection((early or _database(self._uri).creation()).result())
        except Error as error:
            raise _connection_failure(error, self._uri) from None


class _Database:
    """An `AdbcDatabase` holds no connection, so jobs share one. Creating it reads the server's catalogue of types."""

    def __init__(self, uri: str) -> None:
        self._uri, self._lock = uri, threading.Lock()
        self._latest: Future[AdbcDatabase] | None = None

    def creation(self) -> Future[AdbcDatabase]:
        """Begins to create the database in another thread, unless an attempt has succeeded or is under way."""
        with self._lock:
            if self._latest is None or (self._latest.done() and self._latest.exception()):
                future = Future[AdbcDatabase]()
                threading.Thread(target=self._create, args=(future,), daemon=True).start()
                self._latest = future
            return self._latest

    def _create(self, future: Future[AdbcDatabase]) -> None:
        try:
            future.set_result(adbc_driver_postgresql.connect(self._uri))
        except Exception as error:
            future.set_exception(error)


_database = lru_cache(maxsize=16)(_Database)


def _execute(connection: AdbcConnection, sql: str) -> None:
    with AdbcStatement(connection) as statement:
        statement.set_sql_query(sql)
        statement.execute_update()


def _small_result(connection: AdbcConnection, sql: str) -> list[dict[str, Any]]:
    """Fetches the whole result at once. A COPY would stream it, but takes one more round trip."""
    batches = _stream(connection, sql, {"adbc.postgresql.use_copy": "false"})
    return [row for batch in batches for row in batch.to_pylist()]


def _stream(connection: AdbcConnection, sql: str, options: Mapping[str, str] = _IN_BATCHES) -> Batches:
    with AdbcStatement(connection) as statement:
        statement.set_options(**options)
        statement.set_sql_query(sql)
        handle, _ = statement.execute_query()
        with _reader.AdbcRecordBatchReader._import_from_c(handle.address) as reader:
            yield from (batch for batch in reader if batch.num_rows)


def _cause(error: Exception) -> str:
    """Returns the server's message, without the driver's preamble and its copy of the query."""
    text = re.split(r"\n(?:LINE \d+|Query was)|\. SQLSTATE:", str(error))[0]
    return re.sub(r"(?s)^.*?(?:ERROR:|Failed to connect:)", "", text)


def _query_failure(
    error: Exception, refused: Callable[[str, object], OceanloadError] = failures.query_refused
) -> OceanloadError:
    state = getattr(error, "sqlstate", None)
    failure = failures.interrupted if not state or state.startswith(_TRANSIENT) else refused
    return failure("PostgreSQL", _cause(error))


def _connection_failure(error: Exception, uri: str) -> OceanloadError:
    """Classifies a failed connection.

    libpq gives no SQLSTATE for it, but a ping shows whether the server accepts connections.
    """
    from psycopg import pq

    logged_in = not re.search("Failed to connect|connection (is bad|failed)", str(error))
    answer = pq.Ping.NO_RESPONSE if logged_in or re.search(_NOT_THE_LOGIN, str(error)) else pq.PGconn.ping(uri.encode())
    if answer == pq.Ping.NO_ATTEMPT:
        return failures.malformed_url(_EXAMPLE)
    return (failures.login_refused if answer == pq.Ping.OK else failures.unreachable)("PostgreSQL", _cause(error))

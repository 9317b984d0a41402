"""Connects to the control database and keeps its schema current."""

import atexit
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from oceanload.control.tables.runs import control_lock
from oceanload.runtime import references
from oceanload.runtime.errors import OceanloadError, ParameterError, Unavailable
from oceanload.runtime.settings import number

HEAD = "0003"
"""The newest migration. The constant lets a current database be opened without importing Alembic."""
STALL_SECONDS = 60
"""A server ends a transaction that is silent for this long, so a frozen process cannot keep others from a lock."""
_CHECKPOINT_SECONDS = 1
_IDLE_CONNECTIONS = 5
_TAKE_LOCK = control_lock.update()
_DRIVERS = {
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "mysql": "mysql+pymysql",
    "mariadb": "mysql+pymysql",
}


def now() -> datetime:
    """The time as the control database stores it: UTC, with no zone."""
    return datetime.now(UTC).replace(tzinfo=None)


class Database:
    def __init__(self, url: str) -> None:
        self._writer = threading.Lock()
        self._setting, self._url = url, references.resolve(url)
        self.engine = _open(self._url)
        self._network_seconds = number("NETWORK_SECONDS", 0)
        self._checkpoint_timer: threading.Timer | None = None
        self._idle: list[sa.Connection] = []
        """Open connections to SQLite. Taking one from SQLAlchemy's pool costs as much as a query."""
        if self.engine.dialect.name == "sqlite":
            # Closing the last connection also folds in the log that a killed process left.
            weakref.finalize(self, _dispose, self.engine, self._idle)

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        try:
            connection = self._connect()
            try:
                yield connection
            except BaseException:
                connection.close()
                raise
            self._release(connection)
        except (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.InternalError, sa.exc.TimeoutError) as error:
            raise Unavailable(f"the control database is not answering: {getattr(error, 'orig', error)}") from error
        except sa.exc.ProgrammingError as error:
            raise OceanloadError(f"the control database refused: {error.orig}") from error

    def _connect(self) -> sa.Connection:
        """Connects. On failure the URL is resolved again, in case the password was rotated since this process began."""
        with suppress(IndexError):
            return self._idle.pop()
        try:
            return self._first_connection() if self._network_seconds else self.engine.connect()
        except sa.exc.OperationalError:
            url = references.resolve(self._setting)
            if url == self._url:
                raise
        self.engine.dispose()
        self.engine, self._url = _open(url), url
        return self.engine.connect()

    def _release(self, connection: sa.Connection) -> None:
        if self.engine.dialect.name == "sqlite" and len(self._idle) < _IDLE_CONNECTIONS:
            connection.rollback()
            self._idle.append(connection)
        else:
            connection.close()

    def _first_connection(self) -> sa.Connection:
        """Connects with retries, because a new function instance can take over a minute to get its route into a VPC."""
        import tenacity

        connection: sa.Connection = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(sa.exc.OperationalError),
            stop=tenacity.stop_after_delay(self._network_seconds),
            wait=tenacity.wait_exponential(0.25, max=5),
            reraise=True,
        )(self.engine.connect)
        self._network_seconds = 0
        return connection

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        with self._queue_for_sqlite(), self.reading() as connection:
            if self.engine.dialect.name == "sqlite":
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            elif self.engine.dialect.name == "postgresql":
                connection.exec_driver_sql(f"SET LOCAL idle_in_transaction_session_timeout = '{STALL_SECONDS}s'")
            yield connection
            connection.commit()
            if self.engine.dialect.name == "sqlite" and self._checkpoint_timer is None:
                self._checkpoint_timer = due = threading.Timer(_CHECKPOINT_SECONDS, self._checkpoint)
                due.daemon = True
                atexit.register(self._checkpoint)
                due.start()

    def _checkpoint(self) -> None:
        """Moves SQLite's recent commits from its log into the file, so that a copy of the file alone is whole.

        It runs a second after a write, and at exit. Doing it in every commit would cost two disk flushes each.
        """
        atexit.unregister(self._checkpoint)
        due, self._checkpoint_timer = self._checkpoint_timer, None
        if due:
            due.cancel()
            # If it fails, the commits are still safe in the log.
            with suppress(sa.exc.SQLAlchemyError), self.engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)")

    @contextmanager
    def _queue_for_sqlite(self) -> Iterator[None]:
        """Queues this process's writers to SQLite, which would otherwise wait for its lock by sleeping.

        After a second a writer stops queueing, and SQLite's own timeout applies.
        """
        queued = self.engine.dialect.name == "sqlite" and self._writer.acquire(timeout=1)
        try:
            yield
        finally:
            if queued:
                self._writer.release()

    @contextmanager
    def exclusive(self) -> Iterator[sa.Connection]:
        """A transaction that no other `exclusive` overlaps, for deciding who gets a job or a slot. Keep it short."""
        with self.writing() as connection:
            # SQLite has only one writer at a time anyway.
            if self.engine.dialect.name != "sqlite":
                connection.execute(_TAKE_LOCK, {"taken_at": now()})
            yield connection

    def version(self) -> str | None:
        with self.reading() as connection:
            if not sa.inspect(connection).has_table("alembic_version"):
                return None
            return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()

    def require_current(self) -> None:
        """Migrates a SQLite database on first use, and raises if a database server is not current.

        A server is migrated only by `oceanload init`, whose user may create tables.
        """
        if self.version() == HEAD:
            return
        if self.engine.dialect.name != "sqlite":
            raise OceanloadError("the control database is not set up for this version.", "Run `oceanload init`.")
        self.migrate()

    def migrate(self) -> None:
        from alembic import command
        from alembic.config import Config
        from alembic.util import CommandError

        config = Config()
        config.set_main_option("script_location", "oceanload.control:migrations")
        with self.writing() as connection:
            config.attributes["connection"] = connection
            try:
                command.upgrade(config, "head")
            except CommandError as error:
                raise OceanloadError(
                    f"the control database is from a newer oceanload ({error}).", "Upgrade."
                ) from error

    def close(self) -> None:
        self._checkpoint()
        _dispose(self.engine, self._idle)


def _dispose(engine: sa.Engine, idle: list[sa.Connection]) -> None:
    with suppress(IndexError):
        while True:
            idle.pop().close()
    engine.dispose()


def _open(url: str) -> sa.Engine:
    try:
        parsed = sa.make_url(url)
        if "@" in (parsed.host or ""):
            raise ValueError("the rest of a password would be shown as the name of a host")
        return _engine(parsed.set(drivername=_DRIVERS.get(parsed.drivername, parsed.drivername)))
    except (sa.exc.ArgumentError, ValueError):
        raise ParameterError(
            "OCEANLOAD_CONTROL_URL is not a database URL such as postgresql://user:password@host/db, with special "
            "characters percent-encoded, or a reference to one."
        ) from None
    except ImportError as error:
        raise ParameterError(f"the control database needs {error.name}.", "Install the mysql extra.") from error
    except OSError as error:
        raise ParameterError(f"the control database cannot be created: {error}.", "Fix OCEANLOAD_HOME.") from error


def _timeout_options(url: sa.URL) -> dict[str, Any]:
    """Returns timeouts that keep both client and server from waiting for ever on a peer that has vanished."""
    if url.get_backend_name() == "postgresql":
        return {"keepalives_idle": 30, "keepalives_interval": 10, "tcp_user_timeout": 120_000}
    return {"init_command": f"SET SESSION wait_timeout = {STALL_SECONDS}", "read_timeout": 600}


def _engine(url: sa.URL) -> sa.Engine:
    if url.get_backend_name() != "sqlite":
        # Many function instances share the server's connections, so each keeps only one open when idle.
        return sa.create_engine(
            url,
            isolation_level="READ COMMITTED",
            pool_pre_ping=True,
            pool_size=1,
            max_overflow=30,
            hide_parameters=True,
            connect_args={"connect_timeout": 20} | _timeout_options(url),
        )
    Path(url.database or "").parent.mkdir(parents=True, exist_ok=True)
    engine = sa.create_engine(
        url, max_overflow=60, hide_parameters=True, connect_args={"timeout": 60, "isolation_level": None}
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        # Changing the journal mode does not wait for a lock. Whoever holds it is making the same change.
        try:
            connection.execute("PRAGMA journal_mode = WAL")
        except connection.OperationalError:
            return
        connection.execute("PRAGMA synchronous = NORMAL")

    return engine

"""A control database on a PostgreSQL or MySQL server. SQLAlchemy reads its URL and pools its connections."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from oceanload.control.connection import Connection, Dialect
from oceanload.runtime import references
from oceanload.runtime.errors import ParameterError, Unavailable
from oceanload.runtime.settings import number

STALL_SECONDS = 60
"""A server ends a transaction that is silent for this long, so a frozen process cannot keep others from a lock."""
_DRIVERS = {
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "mysql": "mysql+pymysql",
    "mariadb": "mysql+pymysql",
}


class Server:
    def __init__(self, setting: str, url: str) -> None:
        """`setting` is the URL, or the secret reference from which it was resolved."""
        self._setting, self._url = setting, url
        self.engine = _engine(url)
        self.dialect: Dialect = "postgresql" if self.engine.dialect.name == "postgresql" else "mysql"
        self.driver: Any = self.engine.dialect.loaded_dbapi
        self._network_seconds = number("NETWORK_SECONDS", 0)

    def connect(self) -> Connection:
        pooled = self._check_out()
        return Connection(pooled, self.dialect, pooled.info)

    def release(self, connection: Connection, is_sound: bool) -> None:
        """Ends any transaction and returns the connection to the pool.

        One that may be in the middle of a reply is closed instead.
        """
        try:
            if is_sound:
                connection.driver.rollback()
        except self.driver.Error:
            is_sound = False
        if is_sound:
            connection.driver.close()
        else:
            connection.driver.invalidate()

    @contextmanager
    def transaction(self, connection: Connection) -> Iterator[None]:
        if self.dialect == "postgresql":
            connection.execute(_end_if_stalled())
        yield
        connection.driver.commit()

    def has_table(self, connection: Connection, name: str) -> bool:
        if self.dialect == "postgresql":
            return connection.value("SELECT to_regclass(:name)", name=name) is not None
        tables = "SELECT 1 FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = :name"
        return bool(connection.rows(tables, name=name))

    @contextmanager
    def administering(self) -> Iterator[sa.Connection]:
        # The check-out waits for the network and picks up a rotated password, which the engine alone does not.
        self._check_out().close()
        with self.engine.begin() as connection:
            if self.dialect == "postgresql":
                connection.exec_driver_sql(_end_if_stalled())
            yield connection

    def close(self) -> None:
        self.engine.dispose()

    def _check_out(self) -> sa.PoolProxiedConnection:
        """Connects. On failure the URL is resolved again, in case the password was rotated since this process began."""
        try:
            return self._first_connection() if self._network_seconds else self.engine.raw_connection()
        except sa.exc.TimeoutError as error:
            raise Unavailable(f"the control database is not answering: {error}") from error
        except self.driver.OperationalError:
            url = references.resolve(self._setting)
            if url == self._url:
                raise
        self.engine.dispose()
        self.engine, self._url = _engine(url), url
        return self.engine.raw_connection()

    def _first_connection(self) -> sa.PoolProxiedConnection:
        """Connects with retries, because a new function instance can take over a minute to get its route into a VPC."""
        import tenacity

        connection: sa.PoolProxiedConnection = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(self.driver.OperationalError),
            stop=tenacity.stop_after_delay(self._network_seconds),
            wait=tenacity.wait_exponential(0.25, max=5),
            reraise=True,
        )(self.engine.raw_connection)
        self._network_seconds = 0
        return connection


def _end_if_stalled() -> str:
    return f"SET LOCAL idle_in_transaction_session_timeout = '{STALL_SECONDS}s'"


def _engine(url: str) -> sa.Engine:
    try:
        parsed = sa.make_url(url)
        if "@" in (parsed.host or ""):
            raise ValueError("the rest of a password would be shown as the name of a host")
        parsed = parsed.set(drivername=_DRIVERS.get(parsed.drivername, parsed.drivername))
        if parsed.get_backend_name() not in _DRIVERS:
            raise ValueError("the statements are written for other servers")
        # Many function instances share the server's connections, so each keeps only one open when idle.
        return sa.create_engine(
            parsed,
            isolation_level="READ COMMITTED",
            pool_pre_ping=True,
            pool_reset_on_return=None,
            pool_size=1,
            max_overflow=30,
            hide_parameters=True,
            connect_args={"connect_timeout": 20} | _timeout_options(parsed),
        )
    except (sa.exc.ArgumentError, ValueError):
        raise ParameterError(
            "OCEANLOAD_CONTROL_URL is not a database URL such as postgresql://user:password@host/db, with special "
            "characters percent-encoded, or a reference to one."
        ) from None
    except ImportError as error:
        raise ParameterError(f"the control database needs {error.name}.", "Install the mysql extra.") from error


def _timeout_options(url: sa.URL) -> dict[str, Any]:
    """Returns timeouts that keep both client and server from waiting for ever on a peer that has vanished."""
    if url.get_backend_name() == "postgresql":
        return {"keepalives_idle": 30, "keepalives_interval": 10, "tcp_user_timeout": 120_000}
    return {"init_command": f"SET SESSION wait_timeout = {STALL_SECONDS}", "read_timeout": 600}

"""The control database's transactions, and the version of its schema."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from oceanload.control.connection import Connection
from oceanload.runtime import references
from oceanload.runtime.errors import OceanloadError, Unavailable

if TYPE_CHECKING:
    import sqlalchemy as sa

    from oceanload.control.server import Server
    from oceanload.control.sqlite_file import SqliteFile

HEAD = "0003"
"""The newest migration. The constant lets a current database be opened without importing Alembic."""
_SQLITE_URL = re.compile(r"sqlite(?:\+pysqlite)?:///([^?]+)")


def now() -> datetime:
    """The time as the control database stores it: UTC, with no zone."""
    return datetime.now(UTC).replace(tzinfo=None)


class Database:
    def __init__(self, setting: str) -> None:
        self.backend = _backend(setting)
        self.is_sqlite = self.backend.dialect == "sqlite"

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._translating():
            connection, is_sound = self.backend.connect(), False
            try:
                yield connection
                is_sound = True
            except OceanloadError:
                is_sound = True
                raise
            finally:
                self.backend.release(connection, is_sound)

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        with self.reading() as connection, self.backend.transaction(connection):
            yield connection

    @contextmanager
    def exclusive(self) -> Iterator[Connection]:
        """A transaction that no other `exclusive` overlaps, for deciding who gets a job or a slot. Keep it short."""
        with self.writing() as connection:
            # SQLite has only one writer at a time anyway.
            if not self.is_sqlite:
                connection.execute("UPDATE control_lock SET taken_at = :now", now=now())
            yield connection

    @contextmanager
    def administering(self) -> Iterator["sa.Connection"]:
        """A transaction of SQLAlchemy's, for migrations and grants."""
        import sqlalchemy as sa

        with self._translating():
            try:
                with self.backend.administering() as connection:
                    yield connection
            except sa.exc.DBAPIError as error:
                raise error.orig or error from None

    def version(self) -> str | None:
        with self.reading() as connection:
            if not self.backend.has_table(connection, "alembic_version"):
                return None
            version: str | None = connection.value("SELECT version_num FROM alembic_version")
            return version

    def require_current(self) -> None:
        """Migrates a SQLite database on first use, and raises if a database server is not current.

        A server is migrated only by `oceanload init`, whose user may create tables.
        """
        if self.version() == HEAD:
            return
        if not self.is_sqlite:
            raise OceanloadError("the control database is not set up for this version.", "Run `oceanload init`.")
        self.migrate()

    def migrate(self) -> None:
        from alembic import command
        from alembic.config import Config
        from alembic.util import CommandError

        config = Config()
        config.set_main_option("script_location", "oceanload.control:migrations")
        with self.administering() as connection:
            config.attributes["connection"] = connection
            try:
                command.upgrade(config, "head")
            except CommandError as error:
                raise OceanloadError(
                    f"the control database is from a newer oceanload ({error}).", "Upgrade."
                ) from error

    def close(self) -> None:
        self.backend.close()

    @contextmanager
    def _translating(self) -> Iterator[None]:
        driver = self.backend.driver
        try:
            yield
        except (driver.OperationalError, driver.InterfaceError, driver.InternalError) as error:
            raise Unavailable(f"the control database is not answering: {error}") from error
        except driver.ProgrammingError as error:
            raise OceanloadError(f"the control database refused: {error}") from error


def _backend(setting: str) -> "SqliteFile | Server":
    """Opens the database. Only a server needs SQLAlchemy, which is slow to import."""
    url = references.resolve(setting)
    if file := _SQLITE_URL.match(url):
        from oceanload.control.sqlite_file import SqliteFile

        return SqliteFile(Path(unquote(file[1])))
    from oceanload.control.server import Server

    return Server(setting, url)

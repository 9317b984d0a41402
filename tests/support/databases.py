"""Puts tables in the SQL sources, and reads them back as a job would."""

import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from urllib.parse import urlsplit

import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from oceanload.model.tables import Table
from oceanload.model.types import DataType
from oceanload.sources import open_source
from oceanload.sources.base import Read, Source
from support.processes import HOST
from support.source_contract import Row, job_for

DRIVERS = {"postgresql": "postgresql+psycopg", "mysql": "mysql+pymysql"}
TYPES = {
    "integer": sa.BigInteger(),
    "float": sa.Double(),
    "boolean": sa.Boolean().with_variant(mysql.BIT(1), "mysql"),
    "date": sa.Date(),
    "time": sa.Time(),
    "datetime": sa.DateTime().with_variant(mysql.DATETIME(fsp=6), "mysql"),
    "timestamp": sa.DateTime(timezone=True).with_variant(mysql.TIMESTAMP(fsp=6), "mysql"),
    "bytes": sa.LargeBinary(),
}


def with_driver(url: str) -> str:
    scheme, _, rest = url.partition("://")
    return f"{DRIVERS.get(scheme, scheme)}://{rest}"


@contextmanager
def connected(url: str) -> Iterator[sa.Connection]:
    # Otherwise PyMySQL reads the machine's certificates for each connection, which takes longer than most statements.
    options = {"ssl_disabled": True} if url.startswith("mysql") else {}
    engine = sa.create_engine(
        with_driver(url), poolclass=sa.NullPool, isolation_level="AUTOCOMMIT", connect_args=options
    )
    with engine.connect() as connection:
        if engine.name == "mysql":
            connection.exec_driver_sql("SET time_zone = '+00:00', sql_mode = 'ALLOW_INVALID_DATES'")
        yield connection


def execute(url: str, *statements: str) -> list[Row]:
    """The rows of the last statement, if it has any."""
    with connected(url) as connection:
        for statement in statements:
            result = connection.exec_driver_sql(statement, execution_options={"no_parameters": True})
        return [tuple(row) for row in result] if result.returns_rows else []


def moved(url: str, port: int | None = None, login: str = "") -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=f"{login or parts.username}@{HOST}:{port or parts.port}").geturl()


@contextmanager
def cut_after(url: str, limit: int, only_first: bool = False):
    """The URL of a relay that hangs up, with no word of warning, once it has passed on so many bytes."""

    def pump(source, target, limit):
        passed = 0
        with suppress(OSError), source:
            while passed < limit and (data := source.recv(min(65536, limit - passed))):
                target.sendall(data)
                passed += len(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def accept():
        allowed = limit
        with suppress(OSError):
            while client := listener.accept()[0]:
                server = socket.create_connection((HOST, urlsplit(url).port))
                for pair in ((client, server), (server, client)):
                    threading.Thread(target=pump, args=(*pair, allowed), daemon=True).start()
                allowed = 1 << 30 if only_first else limit

    with socket.create_server((HOST, 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield moved(url, listener.getsockname()[1])


def sql_type(of: DataType) -> sa.types.TypeEngine:
    return {"text": sa.String(of.length), "decimal": sa.Numeric(of.precision, of.scale)}.get(of.kind) or TYPES[of.kind]


def create_table(url: str, table: Table, rows: Sequence[Row]) -> str:
    columns = [sa.Column(c.name, sql_type(c.type), nullable=c.nullable, autoincrement=False) for c in table.columns]
    created = sa.Table(table.name, sa.MetaData(), *columns, sa.PrimaryKeyConstraint(*table.key))
    with connected(url) as connection:
        created.create(connection)
        if rows:
            connection.execute(created.insert().values(list(rows)))
    return url


@contextmanager
def reading(url: str, table: str = "t", kind=open_source, **cells: str) -> Iterator[tuple[Source, Read]]:
    """A source, and a read of the whole table with the job's `column_types`."""
    job = job_for(table, **cells)
    with closing(kind(url, job)) as source:
        found = source.describe(table)
        yield source, Read(found, found.columns, job.filter, in_key_order=found.resumable, types=job.column_types)

"""A throwaway PostgreSQL server."""

import os
import signal
import subprocess
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psycopg
import pytest

from support.processes import HOST, free_port, prepare, serve, unprivileged_folder
from support.tools import program

SETTINGS = {
    "listen_addresses": HOST,
    "unix_socket_directories": "",
    "fsync": "off",
    "synchronous_commit": "off",
    "full_page_writes": "off",
    "timezone": "UTC",
}


@dataclass(frozen=True)
class Postgres:
    port: int

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://postgres@{HOST}:{self.port}/{database}"

    def execute(self, sql: str) -> None:
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(sql)

    def is_ready(self) -> bool:
        try:
            self.execute("SELECT 1")
        except psycopg.OperationalError:
            return False
        return True

    @contextmanager
    def database(self) -> Iterator[str]:
        """The URL of a new, empty database."""
        name = f"test_{uuid.uuid4().hex[:12]}"
        self.execute(f"CREATE DATABASE {name}")
        try:
            yield self.url(name)
        finally:
            self.execute(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")


@contextmanager
def start_postgres(standby_of: Postgres | None = None, next_xid: int | None = None) -> Iterator[Postgres]:
    """Also works outside pytest. Every role is trusted, so a password in a URL is not checked."""
    initdb = program("initdb", *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)).resolve()
    with unprivileged_folder("postgres") as (folder, popen):
        data, server = folder / "data", Postgres(free_port())
        if standby_of:
            prepare([initdb.with_name("pg_basebackup"), "-D", data, "-d", standby_of.url(), "-RNc", "fast"], **popen)
        else:
            prepare([initdb, "-D", data, "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "-N"], **popen)
        if next_xid:
            _skip_to_transaction(initdb.parent, data, next_xid, popen)
        settings = [f"--{name}={value}" for name, value in SETTINGS.items()]
        command = [initdb.with_name("postgres"), "-D", data, "-p", server.port, *settings]
        with serve(command, server.port, stop_signal=signal.SIGQUIT, **popen) as process:
            process.wait(server.is_ready)
            yield server


def _skip_to_transaction(programs: Path, data: Path, xid: int, popen: dict) -> None:
    """Freezes the new cluster's rows, so that they stay visible, and moves its transaction counter."""
    for database in ("template1", "postgres"):
        single_user = [programs / "postgres", "--single", "-F", "-D", data, database]
        subprocess.run(single_user, input=b"VACUUM FREEZE\n", capture_output=True, check=True, **popen)
    prepare([programs / "pg_resetwal", "-x", xid, "-u", xid, data], **popen)
    segment = data / "pg_xact" / f"{xid >> 20:04X}"
    segment.write_bytes(bytes(1 << 18))
    os.chown(segment, data.stat().st_uid, data.stat().st_gid)


@pytest.fixture(scope="session")
def postgres() -> Iterator[Postgres]:
    with start_postgres() as server:
        yield server


@pytest.fixture
def pg_url(postgres: Postgres) -> Iterator[str]:
    with postgres.database() as url:
        yield url

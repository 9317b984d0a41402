"""Throwaway MariaDB and MySQL servers. Under OCEANLOAD_TEST_MYSQL, which `make mysql` sets, all are MySQL."""

import os
import signal
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import pymysql
import pytest

from support.processes import HOST, free_port, prepare, serve, unprivileged_folder
from support.tools import program, tool

IS_MYSQL = bool(os.environ.get("OCEANLOAD_TEST_MYSQL"))
ONLY_MARIADB = pytest.mark.skipif(IS_MYSQL, reason="MySQL lacks what this test sets up")
SETTINGS = (
    "--innodb-flush-log-at-trx-commit=0",
    "--innodb-flush-method=nosync",
    "--innodb-doublewrite=0",
    "--character-set-server=utf8mb4",
    "--skip-name-resolve",
)


@dataclass(frozen=True)
class MariaDB:
    port: int

    def url(self, database: str) -> str:
        return f"mysql://root@{HOST}:{self.port}/{database}"

    def execute(self, sql: str) -> list[tuple]:
        with pymysql.connect(host=HOST, port=self.port, user="root", autocommit=True, ssl_disabled=True) as connection:
            cursor = connection.cursor()
            cursor.execute(sql)
            return list(cursor.fetchall())

    @contextmanager
    def database(self) -> Iterator[str]:
        """The URL of a new, empty database."""
        name = f"test_{uuid.uuid4().hex[:12]}"
        self.execute(f"CREATE DATABASE {name}")
        try:
            yield self.url(name)
        finally:
            # A transaction that a test left open would block the DROP.
            for (client,) in self.execute(f"SELECT id FROM information_schema.processlist WHERE db = '{name}'"):
                with suppress(pymysql.MySQLError):
                    self.execute(f"KILL {client}")
            self.execute(f"DROP DATABASE IF EXISTS {name}")


@contextmanager
def start_mariadb(*settings: str, mysql: bool = IS_MYSQL) -> Iterator[MariaDB]:
    """Also works outside pytest. `root` has no password."""
    with unprivileged_folder("mariadb") as (folder, popen):
        options = ["--no-defaults", f"--datadir={folder / 'data'}", f"--tmpdir={folder}", *SETTINGS]
        if mysql:
            daemon = tool("mysql") / "bin" / "mysqld"
            # `nobody` cannot enter root's home, where the tools are. Other users' servers ignore --user.
            popen = {"cwd": folder}
            options += ["--user=root", "--mysqlx=OFF", "--skip-log-bin"]
            # MySQL's root is known only as `localhost`, a name that the server is told not to look up.
            (folder / "root.sql").write_text(f"RENAME USER root@localhost TO root@'{HOST}';")
            prepare([daemon, *options, "--initialize-insecure", f"--init-file={folder / 'root.sql'}"], **popen)
        else:
            install, daemon = program("mariadb-install-db"), program("mariadbd", "/usr/sbin")
            options += ["--innodb-log-file-size=16M", "--debug-no-sync"]
            prepare([install, *options, "--auth-root-authentication-method=normal", "--skip-test-db"], **popen)
        port = free_port()
        address = [f"--bind-address={HOST}", f"--port={port}", f"--socket={folder / 'socket'}"]
        with serve([daemon, *options, *address, *settings], port, stop_signal=signal.SIGKILL, **popen):
            yield MariaDB(port)


@pytest.fixture(scope="session")
def mariadb() -> Iterator[MariaDB]:
    with start_mariadb() as server:
        yield server


@pytest.fixture
def mysql_url(mariadb: MariaDB) -> Iterator[str]:
    with mariadb.database() as url:
        yield url


@pytest.fixture(scope="session")
def mysql_itself() -> Iterator[MariaDB]:
    with start_mariadb("--gtid-mode=ON", "--enforce-gtid-consistency", mysql=True) as server:
        yield server


@pytest.fixture
def mysql_itself_url(mysql_itself: MariaDB) -> Iterator[str]:
    with mysql_itself.database() as url:
        yield url

"""Once a SQLite control database is closed, its one file holds everything and can be copied or removed."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait

from oceanload.control import sqlite_file
from oceanload.control.database import Database


def test_closing_waits_for_a_checkpoint_that_is_under_way(tmp_path, monkeypatch):
    database, opened, may_go_on = Database(f"sqlite:///{tmp_path}/control.db"), threading.Event(), threading.Event()
    connect = database.backend._open

    def slowly():
        connection = connect()
        opened.set()
        may_go_on.wait()
        return connection

    monkeypatch.setattr(sqlite_file, "_CHECKPOINT_SECONDS", 0)
    with database.writing() as connection:
        connection.execute("CREATE TABLE t (a)")
        monkeypatch.setattr(database.backend, "_open", slowly)
    assert opened.wait(60)
    with ThreadPoolExecutor(1) as pool:
        closing = pool.submit(database.close)
        closed_early = wait([closing], 0.2).done
        may_go_on.set()
    assert not closed_early and [path.name for path in tmp_path.iterdir()] == ["control.db"]

"""Closing the file now and then is what bounds the memory of many small jobs, and the space of replaced rows."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from oceanload.warehouse import duckdb_file
from oceanload.warehouse.base import Script
from oceanload.warehouse.duckdb import DuckDB

pytestmark = pytest.mark.warehouse_file


def marked(cursor):
    """An attached in-memory database lasts until the file is closed."""
    return ("mark",) in cursor.execute("SELECT database_name FROM duckdb_databases()").fetchall()


def is_marked(file):
    with file.cursor() as cursor:
        return marked(cursor)


def test_a_new_user_lets_a_busy_file_close_first(tmp_path, monkeypatch):
    monkeypatch.setattr(duckdb_file, "_CURSORS_PER_OPENING", 1)
    monkeypatch.setattr(duckdb_file, "_LINGER_SECONDS", 120)
    file = duckdb_file.DuckDBFile(tmp_path / "w.duckdb")
    with file.session(), ThreadPoolExecutor() as pool:
        with file.cursor() as cursor:
            cursor.execute("ATTACH ':memory:' AS mark")
            overlapping = pool.submit(is_marked, file)
            assert marked(cursor)
        assert overlapping.result() is False


def test_a_cursor_inside_another_is_not_kept_waiting(tmp_path, monkeypatch):
    monkeypatch.setattr(duckdb_file, "_CURSORS_PER_OPENING", 1)
    file = duckdb_file.DuckDBFile(tmp_path / "w.duckdb")
    with file.cursor() as cursor:
        cursor.execute("ATTACH ':memory:' AS mark")
        assert is_marked(file)


def test_the_space_of_replaced_rows_is_reclaimed_after_some_writes(tmp_path):
    warehouse, stored = DuckDB(tmp_path / "w.duckdb"), []
    warehouse.perform("create", Script(("CREATE SCHEMA ODS", "CREATE TABLE ODS.t AS FROM range(2000) t(a)")))
    for number in range(2 * duckdb_file.VACUUM_WRITES):
        some = f"a % 16 = {number}"
        replacing = f"DELETE FROM ODS.t WHERE {some}", f"INSERT INTO ODS.t FROM range(2000) t(a) WHERE {some}"
        warehouse.perform(f"write{number}", Script(replacing, writes=("ODS.t",)))
        (found,) = warehouse.query("SELECT estimated_size FROM duckdb_tables() WHERE table_name = 't'")
        stored.append(found.column(0)[0].as_py())
    assert warehouse.describe("ODS.t").rows == 2000 < max(stored)
    assert stored[duckdb_file.VACUUM_WRITES - 1] == stored[-1] == 2000


def test_a_log_that_gets_a_row_at_each_opening_stays_in_few_row_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(duckdb_file, "VACUUM_OPENINGS", 5)
    warehouse = DuckDB(tmp_path / "w.duckdb")
    warehouse.perform("create", Script(("CREATE SCHEMA STG", "CREATE TABLE STG.log (a INT, b TEXT)")))
    for number in range(22):
        assert warehouse.append("STG.log", {"a": number})
    (found,) = warehouse.query("SELECT COUNT(DISTINCT row_group_id) FROM pragma_storage_info('STG.log')")
    assert warehouse.describe("STG.log").rows == 22 and found.column(0)[0].as_py() <= 6

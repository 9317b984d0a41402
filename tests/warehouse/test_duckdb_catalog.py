"""What the DuckDB warehouse remembers of its tables is never out of date."""

import duckdb
import pytest

from oceanload.warehouse.base import JobFailed, Script, Stored
from oceanload.warehouse.duckdb import DuckDB
from oceanload.warehouse.duckdb_catalog import MISSES_BEFORE_LISTING, CatalogCache


@pytest.fixture
def warehouse(tmp_path):
    warehouse = DuckDB(tmp_path / "w.duckdb")
    tables = "CREATE SCHEMA ODS", "CREATE TABLE ODS.t (a INT)", "CREATE TABLE ODS.u (a INT)"
    warehouse.perform("create", Script((*tables, "CREATE VIEW ODS.v AS FROM ODS.t")))
    return warehouse


def shapes(warehouse):
    found = {name: warehouse.describe(f"ODS.{name}") for name in "tvx"}
    return {name: (len(stored.columns), stored.rows) for name, stored in found.items() if stored}


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ('INSERT INTO "ods"."T" VALUES (1)', {"t": (1, 1), "v": (1, 0)}),
        ("CREATE TABLE ODS.x AS SELECT 1, 2", {"t": (1, 0), "v": (1, 0), "x": (2, 1)}),
        ("ALTER TABLE ODS.u RENAME TO x", {"t": (1, 0), "v": (1, 0), "x": (1, 0)}),
        ("DROP SCHEMA ODS CASCADE", {}),
    ],
)
@pytest.mark.parametrize("misses", [0, MISSES_BEFORE_LISTING])
def test_a_description_follows_a_write(warehouse, statement, expected, misses):
    with warehouse.session():
        assert not any(warehouse.describe(f"ODS.absent{number}") for number in range(misses))
        assert shapes(warehouse) == {"t": (1, 0), "v": (1, 0)}
        warehouse.perform("write", Script((statement,), writes=()))
        assert shapes(warehouse) == expected


def test_a_description_follows_an_append_a_drop_and_a_failed_script(warehouse):
    with warehouse.session():
        assert warehouse.describe("ODS.t").rows == 0
        warehouse.append("ODS.t", {"a": 1})
        with pytest.raises(JobFailed):
            warehouse.perform("fails", Script(("DELETE FROM ODS.t", "SELECT nothing"), writes=()))
        assert warehouse.describe("ODS.t").rows == 1
        warehouse.drop(["ODS.t"])
        assert warehouse.describe("ODS.t") is None


def test_a_look_up_that_a_write_overtakes_is_not_kept():
    cache, newer = CatalogCache(), Stored("ODS.t", (), rows=1)
    assert cache.describe("ODS.t", lambda: (cache.forget(["CREATE TABLE ODS.t"]), False), list) is None
    assert cache.describe("ODS.t", lambda: (newer, False), list) is newer


def test_a_listing_that_a_write_overtakes_hides_no_table():
    cache, made = CatalogCache(), Stored("ODS.t", ())
    for number in range(MISSES_BEFORE_LISTING):
        cache.describe(f"ODS.a{number}", lambda: (None, False), lambda: cache.forget(["CREATE TABLE ODS.t"]) or ["U"])
    found = [cache.describe(f"ODS.{name}", lambda: (made, False), list) for name in "tuv"]
    assert found == [made, made, None]


def test_a_job_runs_once_whatever_its_id_and_whenever_it_ran(warehouse):
    ids = ["oceanload_20240202_a", "oceanload_20240101_b", "oceanload_20240303_c", "a", "z"]
    for order in (ids, ids[::-1], ids[2:] + ids[:2]):
        with warehouse.session():
            for job_id in order * 2:
                assert warehouse.perform(job_id, Script(("INSERT INTO ODS.t VALUES (1)",), writes=())).inserted == 1
    assert warehouse.describe("ODS.t").rows == len(ids)


def test_a_query_in_the_middle_of_a_script_runs_to_its_end(warehouse):
    guard = "SELECT IF(range = 999999, error('stop'), 1) FROM range(1000000) -- and a comment"
    with pytest.raises(JobFailed, match="stop"):
        warehouse.perform("guarded", Script(("DROP TABLE ODS.u;", guard, "INSERT INTO ODS.t VALUES (1)"), writes=()))
    assert [warehouse.describe(f"ODS.{name}").rows for name in "tu"] == [0, 0]


def test_a_version_outlasts_the_closing_of_the_file_and_no_write(warehouse, tmp_path):
    seen = set()

    def new_versions():
        found = {name: (name, warehouse.version(warehouse.describe(f"ODS.{name}"))) for name in "tu"}
        new = "".join(name for name, version in found.items() if version not in seen)
        seen.update(found.values())
        return new

    assert (new_versions(), new_versions()) == ("tu", "")
    warehouse.perform("own", Script(("INSERT INTO ODS.t VALUES (1)",), writes=("ODS.t",)))
    assert new_versions() == "t"
    warehouse.perform("by hand", Script(("UPDATE ODS.t SET a = 2",)))
    assert new_versions() == "tu"
    with duckdb.connect(tmp_path / "w.duckdb") as other:
        other.execute("INSERT INTO ODS.t VALUES (3)")
    assert (new_versions(), warehouse.describe("ODS.t").rows) == ("tu", 2)
    (tmp_path / "w.duckdb.closed").write_text("damaged")
    assert (new_versions(), new_versions()) == ("tu", "")

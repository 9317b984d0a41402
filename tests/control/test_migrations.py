"""The migrations make exactly the tables that the code uses, and each kind of database returns what it was given."""

from contextlib import closing
from datetime import datetime

import pytest
import sqlalchemy as sa

from oceanload.control.database import HEAD, Database
from oceanload.control.parameters import read_catalog
from oceanload.control.tables import TABLES
from oceanload.model.runs import Phase, Status

AWKWARD = 'it\'s 100% "ok" :name ? %s \\ 🐟'


@pytest.fixture(params=[None, "pg_url", pytest.param("mysql_url", marks=pytest.mark.slow)])
def database(request, tmp_path):
    url = request.getfixturevalue(request.param) if request.param else f"sqlite:///{tmp_path / 'control.db'}"
    with closing(Database(url)) as database:
        database.migrate()
        yield database


def test_a_migrated_database_matches_the_tables(database):
    database.migrate()
    assert database.version() == HEAD
    assert read_catalog(database).names("schedules") == ["weekly"]
    with database.administering() as connection:
        (found := sa.MetaData()).reflect(connection)
    assert found.tables.keys() - {"alembic_version"} == TABLES.keys()
    # MySQL's flags are integers, and MariaDB reports its JSON columns as text.
    types = {"time": sa.DateTime} | (
        {} if database.backend.dialect == "mysql" else {"json": sa.JSON, "flag": sa.Boolean}
    )
    for name, table in TABLES.items():
        columns = found.tables[name].columns
        assert set(columns.keys()) == table.columns.keys(), name
        assert {column.name for column in columns if column.primary_key} == set(table.key), name
        for kind, of in types.items():
            declared = {column for column in table.columns if table.columns[column] == kind}
            assert {column.name for column in columns if isinstance(column.type, of)} == declared, name


def test_every_kind_of_value_comes_back_as_it_was(database):
    moment = datetime(1, 2, 3, 4, 5, 6, 7) if database.backend.dialect != "mysql" else datetime(1000, 2, 3, 4, 5, 6, 7)
    row = {"run_id": "a", "job_name": AWKWARD, "kind": "load", "status": Status.FAILED, "phase": Phase.LOADED}
    row |= {"started_at": moment, "finished_at": datetime(2024, 1, 1), "in_step": False, "changes_logged": True}
    row |= {"from_value": -(2**63), "checked_share": 0.1, "warnings": [AWKWARD], "timings": {}, "result": None}
    runs = TABLES["job_control"]
    with database.writing() as connection:
        connection.insert(runs, row, row | {"run_id": "b"})
        assert connection.update(runs, {"error": AWKWARD}, "job_name = :job AND run_id LIKE 'a%'", job=AWKWARD) == 1
        assert connection.update(runs, {"error": AWKWARD}, "started_at = :at AND run_id = 'a'", at=moment) == 1
    with database.reading() as connection:
        found = connection.first(f"{runs.select} WHERE result IS NULL ORDER BY run_id")
    assert {name: found[name] for name in (*row, "error")} == row | {"error": AWKWARD}
    assert (found["in_step"], found["changes_logged"], found["announced"]) == (False, True, False)
    assert {type(found[name]) for name in ("in_step", "changes_logged", "announced")} == {bool}


@pytest.mark.parametrize("names", [[], ["weekly"], ["other", AWKWARD]])
def test_a_list_of_any_length_can_be_searched(database, names):
    with database.reading() as connection:
        inside, outside = (
            connection.values(
                f"SELECT name FROM schedules WHERE name {test} :names AND cron <> :no", names=names, no=""
            )
            for test in ("IN", "NOT IN")
        )
    assert (inside, outside) == ((["weekly"], []) if "weekly" in names else ([], ["weekly"]))


def test_a_transaction_that_raises_leaves_nothing(database):
    for error in (ValueError, KeyboardInterrupt):
        with pytest.raises(error), database.writing() as connection:
            connection.execute("DELETE FROM schedules")
            raise error
        assert read_catalog(database).names("schedules") == ["weekly"]

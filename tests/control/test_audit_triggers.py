"""The audit holds what is changed in a SQL client, on each kind of control database."""

import uuid
from datetime import timedelta

import pytest
import sqlalchemy as sa

from oceanload.control import audit, audit_triggers
from oceanload.control.database import Database, now
from oceanload.control.parameters import read_catalog, replace_row, write_rows
from oceanload.runtime.errors import Refused
from support.databases import with_driver

ADD = "INSERT INTO job_parameters (job_name, source_table, owner) VALUES ('EKKO', 'ekko', 'ana')"


@pytest.fixture(params=["sqlite", *(pytest.param(url, marks=pytest.mark.slow) for url in ("pg_url", "mysql_url"))])
def database(request, tmp_path):
    url = f"sqlite:///{tmp_path}/control.db" if request.param == "sqlite" else request.getfixturevalue(request.param)
    database = Database(url)
    database.migrate()
    database.url = with_driver(url)
    yield database
    database.close()


def in_sql(database, *statements, user=None):
    """On a connection of its own, as a SQL client has."""
    url = sa.make_url(database.url)
    engine = sa.create_engine(url.set(username=user) if user else url, poolclass=sa.NullPool)
    with engine.begin() as connection:
        for statement in statements:
            connection.execute(sa.text(statement))


def latest(database, count=1, search=""):
    return audit.entries(database, search, count)


def undo(database, entry):
    with database.exclusive() as connection:
        replace_row(connection, entry.table, entry.after, entry.before)


def jobs(database):
    return read_catalog(database).tables["job_parameters"]


def test_each_kind_of_edit_is_recorded_and_can_be_undone(database):
    states = []
    for statement in (
        ADD,
        "UPDATE job_parameters SET owner = 'Ana', custom_properties = '{\"a\": \"Größe 🙂\"}'",
        "UPDATE job_parameters SET job_name = 'EKPO', owner = NULL",
        "DELETE FROM job_parameters",
    ):
        states.append(jobs(database))
        in_sql(database, statement, "UPDATE job_parameters SET owner = owner")
    deleted, renamed, changed, added = found = latest(database, 9, "job_parameters")
    assert changed.cells == {"owner": ("ana", "Ana"), "custom_properties": ("", '{"a": "Größe 🙂"}')}
    assert renamed.cells == {"job_name": ("EKKO", "EKPO"), "owner": ("Ana", "")}
    assert (added.before, deleted.after, changed.person) == (None, None, None)
    assert abs(changed.changed_at - now()) < timedelta(minutes=20)
    for entry in found:
        undo(database, entry)
        assert jobs(database) == states.pop()


def test_undo_keeps_later_edits(database):
    with database.administering() as connection:
        audit_triggers.install(connection)
    in_sql(database, ADD, "UPDATE job_parameters SET owner = 'bo'", "UPDATE job_parameters SET lookback = '3d'")
    _, owner, added = latest(database, 3)
    with pytest.raises(Refused, match="edited or deleted since"):
        undo(database, added)
    undo(database, owner)
    assert jobs(database) == [{"job_name": "EKKO", "source_table": "ekko", "owner": "ana", "lookback": "3d"}]
    in_sql(database, "DELETE FROM job_parameters", ADD.replace("EKKO", "ekko"))
    with pytest.raises(Refused, match="another row of that name"):
        undo(database, latest(database, 2)[1])


def test_the_person_is_named_and_a_password_is_never_kept(database):
    with audit.acting_as("ana@example.com"), database.writing() as connection:
        write_rows(connection, "connections", [{"name": "erp", "url": "postgresql://u:first-word@h/d"}])
    with database.writing() as connection:
        write_rows(connection, "connections", [{"name": "erp", "url": "postgresql://u:second-word@h/d"}])
    changed, added = latest(database, 2)
    assert (added.person, changed.person) == ("ana@example.com", "command line")
    assert changed.cells == {"url": ("***", "*** (changed)")}
    with database.reading() as connection:
        assert "-word" not in str(connection.rows("SELECT * FROM parameter_audit"))


def test_what_is_particular_to_each_database(database):
    in_sql(database, ADD)
    kind, role = database.backend.dialect, f"analyst_{uuid.uuid4().hex[:8]}"
    if kind == "sqlite":
        in_sql(database, ADD.replace("INSERT", "INSERT OR REPLACE").replace("ana", "bo"))
        assert latest(database)[0].cells == {"owner": ("ana", "bo")}
        in_sql(database, "UPDATE job_parameters SET job_name = 'EKPO'", ADD)
        assert latest(database)[0].before is None
        return
    account = role if kind == "postgresql" else f"{role}@'127.0.0.1'"
    in_sql(database, f"CREATE USER {account}", f"GRANT SELECT, UPDATE ON job_parameters TO {account}")
    in_sql(database, "UPDATE job_parameters SET owner = 'bo'", user=role)
    (entry,) = latest(database)
    assert (entry.account.partition("@")[0], entry.cells) == (role, {"owner": ("ana", "bo")})
    with pytest.raises(sa.exc.DBAPIError, match="denied"):
        in_sql(database, "DELETE FROM parameter_audit", user=role)
    if kind == "postgresql":
        in_sql(database, "TRUNCATE job_parameters")
        assert latest(database)[0].before["owner"] == "bo"

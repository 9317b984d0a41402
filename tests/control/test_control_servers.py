"""The control database on PostgreSQL and MariaDB."""

import threading
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa

from oceanload.authoring.check.jobs import check_job
from oceanload.console import create_app
from oceanload.control import parts, server
from oceanload.control.database import Database
from oceanload.control.grants import analyst_grants, create_login
from oceanload.control.parameters import read_rows, write_rows
from oceanload.control.tables import PARAMETER_TABLES, TABLES
from oceanload.model.runs import RunRequest
from oceanload.runtime.errors import AlreadyRunning, OceanloadError, ParameterError, Unavailable
from oceanload.services import Services
from oceanload.sources import require_supported
from oceanload.steps import calls
from oceanload.steps.opening import open_run
from support import databases
from support.faults import fall_silent
from support.mariadb import IS_MYSQL
from support.processes import HOST, free_port
from support.steps import NO_TIME, Stepped
from support.traffic import KINDS, Traffic

pytestmark = pytest.mark.slow


@pytest.fixture(params=["pg_url", "mysql_url"])
def url(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def served(world, url):
    with closing(Database(url)) as control:
        control.migrate()
    world.configure(control_url=url)
    world.use_source(world.source_url)
    yield world
    world.services.close()


def at_once(world, count, act):
    """Each caller has connections of its own, as a function instance does."""
    start = threading.Barrier(count)

    def call(number):
        with closing(Services(world.services.settings)) as services:
            catalog = services.catalog()
            start.wait()
            try:
                return act(services, catalog, number)
            except OceanloadError as error:
                return error

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(call, range(count)))


def test_every_kind_of_job_loads(served):
    traffic = Traffic(served, 1)
    for job in KINDS:
        served.load(job)
    traffic.change()
    for job in KINDS:
        run = Stepped(served, job)
        while not run.extract(deadline=NO_TIME)["done"]:
            pass
        assert run.finish()["status"] == "completed_normally"
        traffic.assert_caught_up(job)
    assert served.load("dropped").rows_extracted == 0


def test_of_racing_claims_one_wins(served, delta_table):
    delta_table(served)
    for _ in ("a job's first run", "a takeover"):
        answers = at_once(served, 6, lambda services, catalog, _: open_run(services, catalog, "t", RunRequest()))
        assert sum(isinstance(answer, AlreadyRunning) for answer in answers) == 5, answers
        fall_silent(served)

    same = RunRequest(request_id="monday")
    (run_id,) = {run.run_id for run in at_once(served, 6, lambda s, catalog, _: open_run(s, catalog, "t", same))}
    assert Stepped(served, request_id="monday").finish()["run_id"] == run_id


def test_racing_readers_get_no_more_slots_than_there_are(served, delta_table):
    delta_table(served)
    for number in range(5):
        served.job(f"j{number}", source_table="t")
    runs = [Stepped(served, f"j{number}").run for number in range(5)]
    taken = at_once(served, 5, lambda services, _, number: parts.take_part(services.runs, runs[number], 0, 2))
    assert Counter(type(part) for part in taken) == {parts.Part: 2, type(None): 3}


def test_a_process_frozen_inside_a_transaction_does_not_block_others_for_ever(served, delta_table, url, monkeypatch):
    delta_table(served)
    with monkeypatch.context() as impatient, closing(Services(served.services.settings)) as frozen:
        impatient.setattr(server, "STALL_SECONDS", 1)
        with pytest.raises(Unavailable), frozen.control.exclusive():
            impatient.undo()
            assert served.load().rows_inserted == 1


def test_any_text_can_be_a_runs_error(served, delta_table):
    run = Stepped(delta_table(served)).run
    assert calls.fail(served.services, run, OceanloadError("a\0b \udc80 🐟")).error == "t: a\\0b \\udc80 🐟"


def test_a_server_is_set_up_only_by_init(world, url):
    world.configure(control_url=url)
    with pytest.raises(OceanloadError, match="Run `oceanload init`"):
        world.services.catalog()
    assert world.cli("init").returncode == 0
    world.services.control.migrate()
    assert [row["name"] for row in world.services.catalog().tables["schedules"]] == ["weekly"]


def test_a_rotated_password_is_picked_up(mariadb, mysql_url, monkeypatch):
    user = f"u{uuid.uuid4().hex[:8]}"
    mariadb.execute(f"CREATE USER {user}@'{HOST}' IDENTIFIED BY 'first-password'")
    mariadb.execute(f"GRANT ALL ON *.* TO {user}@'{HOST}'")
    monkeypatch.setenv("CONTROL", mysql_url.replace("root", f"{user}:first-password"))
    with closing(Database("env:CONTROL")) as control:
        mariadb.execute(f"ALTER USER {user}@'{HOST}' IDENTIFIED BY 'second-password'")
        with pytest.raises(Unavailable, match="Access denied"):
            control.version()
        monkeypatch.setenv("CONTROL", mysql_url.replace("root", f"{user}:second-password"))
        assert control.version() is None


@pytest.mark.parametrize("scheme", ["postgres", "mariadb"])
def test_a_server_that_is_down_or_misspelt_is_named_without_the_password(scheme):
    address = f"{HOST}:{free_port()}/control"
    with pytest.raises(Unavailable, match="control database is not answering"):
        Database(f"{scheme}://user:hunter2@{address}").version()
    with pytest.raises(ParameterError, match="percent-encoded") as refused:
        Database(f"{scheme}://user:hun@ter2@{address}")
    assert "ter2" not in str(refused.value)


def test_an_analyst_edits_jobs_and_schedules_and_nothing_else(served, delta_table, url):
    delta_table(served)
    role, person = (f"{what}_{uuid.uuid4().hex[:8]}" for what in ("analyst", "person"))
    printed = served.cli("grants", role, "--apply")
    assert printed.returncode == 0, printed.stderr
    with databases.connected(url) as connection:
        databases.execute(url, *analyst_grants(connection, role))
    if url.startswith("postgresql"):
        databases.execute(url, f"CREATE ROLE {person} LOGIN IN ROLE {role}")
    else:
        account = f"{person}@'{HOST}'"
        by_default = f"SET DEFAULT ROLE {role} {'TO' if IS_MYSQL else 'FOR'} {account}"
        databases.execute(url, f"CREATE USER {account}", f"GRANT {role} TO {account}", by_default)
    own_url = sa.make_url(url).set(username=person).render_as_string()

    def may(statement):
        try:
            with databases.connected(own_url) as connection:
                connection.execute(sa.text(statement))
        except sa.exc.DBAPIError as error:
            assert "denied" in str(error) or "must be owner" in str(error)
            return False
        return True

    assert may("INSERT INTO job_parameters (job_name, connection, source_table) VALUES ('mine', 'src', 't')")
    assert may("UPDATE schedules SET cron = '0 6 * * 2'")
    assert may("DELETE FROM job_parameters WHERE job_name = 't'")
    assert served.load("mine").rows_inserted == 1
    audited = databases.execute(own_url, "SELECT table_name, account FROM parameter_audit")
    assert Counter(table for table, by in audited if by.startswith(person)) == {"job_parameters": 2, "schedules": 1}

    editable = {name for name, spec in PARAMETER_TABLES.items() if spec.analysts_may_edit}
    assert not editable & {"connections", "flow_steps", "flows", "event_actions"}
    for name, table in TABLES.items():
        last = table.key[-1]
        changes = (
            f"DELETE FROM {name}",
            f"UPDATE {name} SET {last} = {last}",
            f"INSERT INTO {name} ({last}) SELECT {last} FROM {name}",
        )
        if name not in editable:
            assert not any(map(may, changes)), name
    assert may("SELECT status, error FROM job_control")
    assert may("SELECT name FROM connections")
    assert not any(map(may, ["SELECT url FROM connections", "DROP TABLE schedules", "TRUNCATE TABLE schedules"]))


@pytest.mark.parametrize("role", ["public", "a; DROP TABLE schedules", ""])
def test_a_role_that_is_everybody_or_no_name_is_refused(pg_url, role):
    with databases.connected(pg_url) as connection, pytest.raises(ParameterError, match="cannot be the role"):
        analyst_grants(connection, role)


def test_sqlite_has_no_roles(world):
    refused = world.cli("grants", "analyst")
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "SQLite has no roles" in refused.stderr


def test_init_creates_logins_that_cannot_add_a_sql_step(served, delta_table, url):
    delta_table(served).load()
    tag, password = uuid.uuid4().hex[:8], "a-password-of-some-length"
    urls = {
        login: sa.make_url(url).set(username=f"{login}_{tag}", password=password).render_as_string(False)
        for login in ("console", "sync", "reader")
    }
    served.configure(**{f"{login}_control_url": own for login, own in urls.items()})
    done = served.cli("init")
    assert (done.returncode, password in done.stdout) == (0, False), done.stderr
    with served.services.control.administering() as connection:
        create_login(connection, "OCEANLOAD_SYNC_CONTROL_URL", urls["sync"])
        for wrong, cause in {url: "password of 16", urls["sync"].replace(f"sync_{tag}", "A-b"): "be the role"}.items():
            with pytest.raises(ParameterError, match=cause):
                create_login(connection, "OCEANLOAD_SYNC_CONTROL_URL", wrong)

    def may(login, statement):
        try:
            databases.execute(urls[login], statement)
        except sa.exc.DBAPIError as error:
            assert "denied" in str(error)
            return False
        return True

    for table in ("flow_steps", "flow_tasks", "flow_runs", "job_control", "connections", "event_actions"):
        last = list(TABLES[table].columns)[-1]
        changes = f"UPDATE {table} SET {last} = NULL", f"INSERT INTO {table} ({last}) VALUES (NULL)"
        assert not any(may(login, change) for login in urls for change in changes), table
    assert [may(login, "DELETE FROM schedules WHERE name = 'none'") for login in urls] == [True, False, False]
    assert [may(login, "SELECT name FROM connections") for login in urls] == [True, False, True]

    served.configure(control_url=urls["sync"])
    with served.services.control.reading() as connection:
        assert [row["name"] for row in read_rows(connection, "schedules")] == ["weekly"]
    served.configure(control_url=urls["console"])
    with served.services.control.exclusive() as connection:
        write_rows(connection, "job_parameters", [{"job_name": "t", "owner": "Ana"}])
    browser = create_app(served.services).test_client()
    assert [browser.get(page).status_code for page in ("/", "/job?name=t")] == [200, 200]
    served.configure(control_url=urls["reader"])
    assert served.cli("status").returncode == 0


def test_the_first_connection_waits_for_the_network(pg_url, monkeypatch):
    monkeypatch.setenv("OCEANLOAD_NETWORK_SECONDS", "90")
    outages = [2]
    with closing(Database(pg_url)) as control:

        @sa.event.listens_for(control.backend.engine, "do_connect")
        def unreachable(dialect, record, arguments, options):
            if outages[0]:
                outages[0] -= 1
                options = options | {"port": free_port()}
            return dialect.connect(*arguments, **options)

        assert (control.version(), outages) == (None, [0])
        control.backend.engine.dispose()
        outages[0] = 1
        with pytest.raises(Unavailable):
            control.version()


SECRET_URLS = [
    "postgresql://me:hunter2@h/db",
    " MySQL://me:a/b\nhunter2@h/db",
    "odata://h/s?sap-client=100&Client_Secret=hunter2",
    "odata://me:env:PASSWORD@h/s?token=hunter2",
    "python://shop?size=1&access_key=hunter2",
    "https://hooks.example/hunter2",
    "me:hunter2@h/db",
]
PLAIN_URLS = [
    "env:ERP_URL",
    "gs://bucket/in",
    "postgresql://me@h:5432/db?sslmode=require",
    "odata://me:env:PASSWORD@h/s?client_secret=env:SECRET",
    "sftp://me@h/in?host_key=SHA256:abc&client_key=/keys/me",
]


def test_no_login_but_the_loaders_can_read_a_password(served, url, pg_url):
    tag = uuid.uuid4().hex[:8]
    urls = {
        f"OCEANLOAD_{login.upper()}_CONTROL_URL": sa.make_url(url).set(username=f"{login}_{tag}", password=tag * 2)
        for login in ("console", "reader")
    }
    urls = {setting: own.render_as_string(False) for setting, own in urls.items()}
    for number, text in enumerate((*SECRET_URLS, *PLAIN_URLS)):
        served.put("connections", name=f"c{number:02}", url=text)
    served.use_source(pg_url.replace("@", ":hunter2@"))
    served.source("CREATE TABLE secretless (id int); INSERT INTO secretless VALUES (1)")
    served.job("secretless")
    for setting, own in urls.items():
        for as_released in (True, False):
            with served.services.control.administering() as connection:
                user = create_login(connection, setting, own)
                if as_released:
                    connection.exec_driver_sql(f"GRANT SELECT ON connections TO {user}")
    served.load("secretless")

    for own in urls.values():
        with pytest.raises(sa.exc.DBAPIError, match="denied"):
            databases.execute(own, "SELECT url FROM connections")
        for table in {*TABLES, "connections_without_secrets"} - {"connections"}:
            assert "hunter2" not in str(databases.execute(own, f"SELECT * FROM {table}")), table
        served.configure(control_url=own)
        catalog = served.services.catalog()
        withheld = [f"withheld:c{number:02}" for number in range(len(SECRET_URLS))]
        assert [row["url"] for row in catalog.tables["connections"]] == [*withheld, *PLAIN_URLS, "withheld:src"]
        assert "only the loader's login may read" in check_job(served.services, catalog, "secretless").problems[0]
    assert "secretless" in served.cli("status").stdout
    with pytest.raises(ParameterError, match="exported by a login"):
        require_supported("withheld:src")

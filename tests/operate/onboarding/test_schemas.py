"""A whole schema by one command, and a group that follows it."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from oceanload.control.audit import entries
from oceanload.operate.onboarding.new_tables import add_new_jobs
from oceanload.operate.onboarding.patterns import fits
from oceanload.runtime.errors import ParameterError
from support.commands import command as command

SCHEMA = """
CREATE TYPE mood AS ENUM ('sad', 'glad');
CREATE TABLE people (id int PRIMARY KEY, mood mood, tags text[]);
INSERT INTO people VALUES (1, 'glad', '{a,"b c"}');
CREATE TABLE sales (id int, day date, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
CREATE TABLE sales_2023 PARTITION OF sales FOR VALUES FROM ('2023-01-01') TO ('2024-01-01');
CREATE TABLE sales_2024 PARTITION OF sales FOR VALUES FROM ('2024-01-01') TO ('2025-01-01');
INSERT INTO sales VALUES (1, '2023-05-01'), (2, '2024-05-01');
CREATE VIEW glad AS SELECT id FROM people WHERE mood = 'glad';
CREATE TABLE tmp_scratch (x int);
CREATE SCHEMA hr; CREATE TABLE hr.people (id int PRIMARY KEY); INSERT INTO hr.people VALUES (7);
"""


def jobs(world):
    return {row["job_name"]: row for row in world.services.catalog().tables["job_parameters"]}


def run(command, *arguments):
    return json.loads(command("run", *arguments, "--json").stdout)


def table(world, name):
    world.source(f"CREATE TABLE {name} (id INTEGER PRIMARY KEY, v TEXT); INSERT INTO {name} VALUES (1, '{name}')")


def test_a_schema_is_added_by_one_command_and_a_new_table_arrives(world, command, pg_url):
    world.use_source(pg_url)
    world.source(SCHEMA)
    shown = command("add", "src", "public.*", "--exclude", "tmp_*", "--follow", "erp").stdout
    assert "Added jobs for 3 of 3 tables." in shown
    assert list(jobs(world)) == ["src_glad", "src_people", "src_sales"]
    assert run(command, "erp")["status"] == "completed_normally"
    ((number, mood, tags),) = world.rows("ODS.src_people")
    assert (number, mood, json.loads(tags)) == (1, "glad", ["a", "b c"])
    assert (world.rows("ODS.src_sales", "id"), world.rows("ODS.src_glad")) == ([(1,), (2,)], [(1,)])

    assert [name for name, row in jobs(world).items() if "additional_filter" in row] == ["src_people", "src_sales"]

    table(world, "fresh")
    world.source("UPDATE people SET mood = 'sad'; INSERT INTO people VALUES (2, 'glad')")
    world.source("DELETE FROM sales WHERE id = 1")
    world.source("""CREATE TABLE tmp_more (x int);
        CREATE TABLE sales_2025 PARTITION OF sales FOR VALUES FROM ('2025-01-01') TO ('2026-01-01')""")
    assert run(command, "--schedule", "weekly")["status"] == "completed_normally"
    assert list(jobs(world)) == ["src_fresh", "src_glad", "src_people", "src_sales"]
    assert world.rows("ODS.src_fresh") == [(1, "fresh")]
    assert (world.rows("ODS.src_people", "mood"), world.rows("ODS.src_sales", "id")) == ([("glad",), ("sad",)], [(2,)])
    newest = entries(world.services.control, "", 1)[0]
    assert (newest.person, newest.key, newest.before) == ("group erp", ["src_fresh"], None)


def test_a_table_is_known_however_its_job_spells_it(world, command, pg_url):
    world.use_source(pg_url)
    world.source(SCHEMA + 'CREATE TABLE "People" (id int)')
    world.job("mine", source_table="public.people")
    command("add", "src", "PUBLIC.peop*", "hr.*")
    found = {name: row["source_table"] for name, row in jobs(world).items()}
    assert found == {"mine": "public.people", "src_People": "People", "src_hr_people": "hr.people"}


def test_an_unreadable_table_is_reported_and_the_rest_are_added(world, command, pg_url):
    role = f"reader_{uuid.uuid4().hex[:8]}"
    world.use_source(pg_url)
    for name in ("a", "b", "c"):
        table(world, name)
    world.source(f"CREATE ROLE {role} LOGIN; GRANT SELECT ON a, c TO {role}")
    world.put("connections", name="ERP", url=pg_url.replace("postgres@", f"{role}@"))
    shown = command("add", "ERP", "public.*", "--follow", "erp").stdout
    assert "warning: b cannot be read" in shown
    assert list(jobs(world)) == ["ERP_a", "ERP_c"]
    assert "b cannot be read" in run(command, "erp")["warnings"][0]
    world.source(f"GRANT SELECT ON b TO {role}")
    assert run(command, "erp")["status"] == "completed_normally"
    assert world.rows("ODS.ERP_b") == [(1, "b")]


@pytest.fixture
def followed(world, command):
    table(world, "a")
    table(world, "b")
    command("add", "src", "*", "--follow", "erp")
    return world


def test_a_vanished_table_is_reported_and_a_disabled_job_stays_so(followed, command):
    run(command, "erp")
    followed.source("DROP TABLE b")
    assert "the table b has vanished" in run(command, "erp")["warnings"][0]
    assert followed.rows("ODS.src_b") == [(1, "b")]
    followed.job("src_b", enabled="false")
    assert run(command, "erp")["status"] == "completed_normally"
    table(followed, "b")
    assert [job["job"] for job in run(command, "erp")["jobs"]] == ["src_a"]
    assert list(jobs(followed)) == ["src_a", "src_b"]


def test_a_group_with_masks_adds_new_jobs_disabled(followed, command):
    followed.job("src_a", masks="v:drop")
    table(followed, "salaries")
    result = run(command, "erp")
    assert result["status"] == "completed_with_warning"
    assert "src_salaries, and it is disabled" in result["warnings"][0]
    assert followed.services.warehouse.describe("ODS.src_salaries") is None
    assert run(command, "erp")["status"] == "completed_normally"
    assert jobs(followed)["src_salaries"]["enabled"] == "false"


def test_a_masked_job_that_was_deleted_does_not_come_back_unmasked(followed, command):
    followed.job("src_a", masks="v:drop")
    with followed.services.control.writing() as connection:
        connection.execute("DELETE FROM job_parameters")
    result = run(command, "erp")
    assert "an earlier job of this table had masks" in result["warnings"][0]
    assert [job["job"] for job in result["jobs"]] == ["src_b"]


def test_overlapping_runs_add_a_table_once(followed):
    table(followed, "c")
    catalog = followed.services.catalog()
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: add_new_jobs(followed.services, catalog, "erp"), range(3))) == [[], [], []]
    assert list(jobs(followed)) == ["src_a", "src_b", "src_c"]


def test_a_new_job_takes_no_table_of_another(world, command):
    for name in ("a", "a_deleted", "b"):
        table(world, name)
    world.job("old", source_table="gone", ods_table="ODS.src_b", enabled="false")
    command("add", "src", "*")
    assert list(jobs(world)) == ["old", "src_a", "src_a_deleted_2", "src_b_2"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["src", "x*"], "no table matches"),
        (["src", "*.*"], "does not name one schema"),
        (["src", "*", "--follow", "src_a"], "is the name of a job"),
        (["other", "*", "--follow", "erp"], "group erp reads from src"),
        (["files", "*.csv", "--follow", "new"], "holds files"),
    ],
)
def test_a_mistake_writes_nothing(followed, command, arguments, message):
    followed.put("connections", name="other", url=followed.source_url)
    followed.put("connections", name="files", url=followed.folder.as_uri())
    before = followed.services.catalog()
    with pytest.raises(ParameterError, match=message):
        command("add", *arguments)
    assert followed.services.catalog() == before


def test_a_query_gets_a_job(followed, command):
    query = "SELECT a.id, a.v AS first, b.v AS second FROM a JOIN b ON b.id = a.id"
    for _ in range(2):
        command("add", "src", "both", "--query", query)
    assert list(jobs(followed)) == ["src_a", "src_b", "src_both"]
    followed.load("src_both")
    assert followed.rows("ODS.src_both") == [(1, "a", "b")]


@pytest.mark.parametrize(
    ("pattern", "fitting"),
    [("*", "ab abab a[b] b"), ("A?", "ab"), ("a*b", "ab abab"), ("*a*a*", "abab"), ("a[b]", "a[b]"), ("b", "b")],
)
def test_wildcards(pattern, fitting):
    assert [name for name in ("ab", "abab", "a[b]", "b") if fits(name, pattern)] == fitting.split()

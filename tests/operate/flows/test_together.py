"""A group with `publish` `together`: its tables change in one transaction, and are undone in one."""

import json
from contextlib import closing, contextmanager
from dataclasses import replace
from unittest.mock import patch

import pymysql
import pytest

from oceanload.authoring.check.all_tables import check_all
from oceanload.load import transaction
from oceanload.model.job import parse_job
from oceanload.model.runs import RunRequest
from oceanload.operate.flows.run_controls import cancel
from oceanload.runtime.errors import Unavailable
from oceanload.sources.base import Read
from oceanload.sources.cursor import CursorSource
from oceanload.steps import group_run, group_undo
from oceanload.steps.opening import open_run
from support.flows import FAILED, OK, define, note, notes, run, tables
from support.marks import bigquery_in_soak
from support.processes import HOST
from support.purchasing import GROUP, NOTHING, TABLES, Purchasing


@contextmanager
def after_each_read(act):
    """Calls `act` with the job's name whenever the group has read from the source for one of its jobs."""
    original = group_run.extract_run

    def extract_run(services, job_run, deadline):
        answer = original(services, job_run, deadline)
        act(job_run.job_name)
        return answer

    with patch.object(group_run, "extract_run", extract_run):
        yield


def counts(reply):
    return reply["rows_inserted"], reply["rows_updated"], reply["rows_deleted"]


def test_a_group_is_loaded_changed_and_undone_as_one(any_world):
    world, po = any_world, Purchasing(any_world)
    replies, first = po.load(), po.source
    assert po.ods() == first
    assert [(counts(reply), reply["one_snapshot"]) for reply in replies.values()] == [
        ((rows, 0, 0), True) for rows in (3, 3, 6)
    ]

    po.change(add=[4], edit=[2], remove=[1])
    replies = po.load()
    assert po.ods() == po.source
    assert [counts(reply) for reply in replies.values()] == [(2, 0, 2), (1, 1, 1), (2, 2, 2)]
    assert [(reply["status"], reply["in_step"]) for reply in replies.values()] == [(OK, True)] * 3
    assert world.rows("ODS.ekpo_deleted", "ebeln, ebelp") == [(1, 10), (1, 20)]
    assert world.watermark("ekpo", "meta_last_process_value") == 2

    po.load(kind="undo")
    assert po.ods() == first
    assert world.watermark("ekpo", "meta_last_process_value") == 1
    assert world.rows("ODS.ekko", "ebeln") == [(1,), (2,), (3,)]
    moments = [world.rows(f"ODS.{table}_changes", "DISTINCT meta_changed_at") for table in TABLES]
    assert len(moments[0]) == 2 and moments[0] == moments[1] == moments[2]
    assert [world.rows(f"ODS.{table}_changes", "SUM(meta_sign)") for table in TABLES] == [[(0,)]] * 3


def test_a_group_keeps_what_is_known_of_its_tables_through_a_load_and_an_undo(world):
    po = Purchasing(world)
    po.load()
    po.change(add=[4], remove=[1])
    for kind in ("load", "undo", "load"):
        report = po.run(kind=kind)
        assert [(each.status, each.changes_logged) for each in report.runs.values()] == [(OK, True)] * 3
        for table in TABLES:
            version = json.loads(world.services.runs.state(table)["ods_record"])["version"]
            current = world.services.warehouse.version(world.services.warehouse.describe(f"ODS.{table}"))
            # An undo records no version, so that the next run checks the checksum.
            assert version == (None if kind == "undo" else current)
    assert po.ods() == po.source


@bigquery_in_soak
def test_a_job_that_fails_keeps_the_others_from_publishing(any_world):
    world, po = any_world, Purchasing(any_world)
    world.put("job_checks", job_name="ekpo", name="cheap", kind="condition", argument="price < 1")
    errors = po.errors()
    assert "cheap" in errors["ekpo"]
    assert errors["ekko"].startswith("ekko: its group PO is published together, and ekpo failed.")
    assert po.ods() == NOTHING

    world.put("job_checks", job_name="ekpo", name="cheap", argument="price < 2")
    po.load()
    before = po.source
    po.change(add=[4], remove=[1])
    assert all(po.errors().values())
    assert po.ods() == before
    assert world.watermark("ekko", "meta_last_process_value") == 1

    world.put("job_checks", job_name="ekpo", name="cheap", argument="price < 3")
    po.load(resume=True)
    assert po.ods() == po.source


@pytest.mark.parametrize(
    "cells, cause",
    [
        ({"lookback": "soon"}, "lookback"),
        ({"source_table": "absent"}, "absent is not in the source"),
        ({"transaction_control": "IIF(ebeln = 5, 99, TC_COMMIT_AFTER)"}, "ODS is untouched"),
        ({"on_add_field": "stop_object"}, None),
    ],
)
def test_nothing_is_published_whichever_step_stops_a_job(world, cells, cause):
    po = Purchasing(world)
    po.load()
    before = po.source
    po.change(add=[4, 5])
    world.source("ALTER TABLE ekpo ADD COLUMN plant TEXT")
    world.job("ekpo", **cells)
    errors = po.errors()
    assert cause in errors["ekpo"] if cause else "ekpo was stopped" in errors["ekko"]
    assert po.ods() == before


@bigquery_in_soak
def test_a_statement_that_fails_in_the_transaction_takes_the_others_back(any_world):
    world, po = any_world, Purchasing(any_world)
    po.load()
    before, original = po.source, transaction.perform_together
    po.change(add=[4], remove=[1])

    def failing_last(members, name, statements):
        original(members, name, lambda: [*statements(), "DELETE FROM ODS.ekpo WHERE ERROR('refused') IS NULL"])

    with patch.object(transaction, "perform_together", failing_last):
        assert all("refused" in error for error in po.errors().values())
    assert po.ods() == before
    assert world.rows("ODS.ekko_changes") == []
    po.load()
    assert po.ods() == po.source


@bigquery_in_soak
def test_new_columns_come_beforehand_and_go_with_the_undo(any_world):
    world, po = any_world, Purchasing(any_world)
    po.load()
    before = po.source
    world.source("ALTER TABLE ekpo ADD COLUMN plant TEXT DEFAULT 'P1'")
    po.change(add=[4], remove=[1])
    po.load()
    assert po.ods() == po.source
    assert world.rows("ODS.ekpo", "DISTINCT plant") == [("P1",)]
    po.load(kind="undo")
    assert po.ods() == before and "plant" not in world.columns("ODS.ekpo")
    po.load(kind="undo")
    assert [world.services.warehouse.describe(f"ODS.{table}") for table in TABLES] == [None] * 3
    assert all("nothing to undo" in error for error in po.errors(kind="undo").values())


def test_a_table_that_must_be_made_anew_is_resynced_alone(world):
    po = Purchasing(world)
    po.load()
    before = po.source
    po.change(add=[4])
    world.job("ekpo", columns="ebeln, ebelp, price, at", column_types="price:decimal(9,2)")
    assert "`oceanload resync ekpo` alone" in po.errors(kind="resync")["ekpo"]
    assert po.ods() == before
    world.load("ekpo", kind="resync")
    po.load(kind="resync")
    assert po.ods() == po.source


def test_the_command_undoes_a_group_and_refuses_to_undo_a_part(world):
    po = Purchasing(world)
    po.load()
    first = po.source
    po.change(add=[4])
    published = world.cli_json("run", GROUP)["jobs"]
    assert [job["one_snapshot"] for job in published] == [True] * 3
    assert "`oceanload undo PO`" in world.run("ekko", kind="undo").error
    assert "not other" in po.errors(kind="undo", undo_run="other")["ekko"]

    second = po.source
    po.change(add=[5])
    assert "one_snapshot" not in world.load("ekpo").summary()
    assert "`oceanload undo ekpo`" in po.errors(kind="undo")["ekko"]
    world.load("ekpo", kind="undo")
    assert po.ods() == second

    assert world.cli("undo", "po", "--run", published[1]["run_id"]).returncode == 0
    assert po.ods() == first


def test_an_undo_leaves_the_jobs_that_the_last_run_did_not_change(world):
    po = Purchasing(world)
    po.load()
    world.source("UPDATE ekpo SET price = 9, at = 2")
    run_id = po.load()["ekpo"]["run_id"]
    assert [each.run.run_id for each in group_undo.preview(world.services, world.services.catalog(), GROUP)] == [run_id]
    assert [counts(reply) for reply in po.load(kind="undo").values()] == [(0, 0, 0), (0, 0, 0), (0, 6, 0)]
    assert po.ods() == po.source


def test_an_undo_is_refused_whole_if_one_table_cannot_be_taken_back(world):
    po = Purchasing(world)
    po.load()
    po.change(add=[4])
    po.load()
    world.job("ekpo", parent_group=None)
    assert "of ekpo was published with the others" in po.errors(kind="undo")["ekko"]
    world.job("ekpo", parent_group=GROUP)
    world.execute(*(f"DROP TABLE {name}" for name in world.services.warehouse.tables("STG") if "ekpo__undo" in name))
    assert "has been dropped" in po.errors(kind="undo")["ekko"]
    assert po.ods() == po.source


@pytest.fixture(params=["sqlite", "postgres", "mysql"])
def live_world(request, world):
    """A source that can be written while it is read."""
    if request.param == "sqlite":
        world.source("PRAGMA journal_mode = WAL")
    elif request.param == "postgres":
        world.use_source(request.getfixturevalue("pg_url"))
    else:
        server, url = request.getfixturevalue("mariadb"), request.getfixturevalue("mysql_url")
        world.use_source(url)

        def source(script):
            with pymysql.connect(host=HOST, port=server.port, user="root", database=url.rpartition("/")[2]) as session:
                for statement in script.split(";"):
                    session.query(statement)

        world.source = source
    return world


@pytest.mark.parametrize("items", [{"key_ranges": 3}, {"delta_via": "ekko(ebeln)"}], ids=["ranges", "header"])
def test_the_jobs_read_one_moment_of_a_source_that_is_being_written(live_world, items):
    po = Purchasing(live_world, orders=12)
    live_world.job("ekpo", **items)

    def write(_):
        po.change(add=[100 + po.version], edit=[12], remove=[po.version])

    for _ in range(2):
        at_the_start = po.source
        with after_each_read(write):
            replies = po.load(allow_deletes=True)
        assert po.ods() == at_the_start != po.source
        assert [reply["one_snapshot"] for reply in replies.values()] == [True] * 3
    po.load(allow_deletes=True)
    assert po.ods() == po.source


def test_sources_on_the_cursor_path_share_a_snapshot_where_their_database_has_one(pg_world):
    """PostgreSQL stands in for HANA here, and is given HANA's statements."""
    from oceanload.sources.cursor.flavours import FLAVOURS

    po, url = Purchasing(pg_world), pg_world.source_url.replace("postgresql://", "postgresql+psycopg://")
    job = parse_job({"job_name": "ekko", "connection": "src", "source_table": "ekko"})

    def orders(source):
        table = source.describe("ekko")
        return sorted(n for batch in source.read(Read(table, table.columns[:1])) for n in batch.rows[0].to_pylist())

    with closing(CursorSource(url, job)) as first, closing(CursorSource(url, job)) as second:
        with first.export_snapshot() as snapshot:
            assert snapshot is None
        first._driver.flavour = replace(first._driver.flavour, snapshot=FLAVOURS["hana"].snapshot)
        with first.export_snapshot() as snapshot:
            second.import_snapshot(snapshot)
            assert orders(second) == [1, 2, 3]
            po.change(add=[4])
            assert (orders(second), orders(first)) == ([1, 2, 3], [1, 2, 3, 4])


def test_one_snapshot_is_false_after_a_lost_connection_and_with_two_sources(world):
    po, lost = Purchasing(world), []

    def lose_once(job):
        if not lost:
            lost.append(job)
            raise Unavailable("the connection was lost.")

    with after_each_read(lose_once):
        assert [reply["one_snapshot"] for reply in po.load().values()] == [False] * 3
    (world.folder / "drop").mkdir()
    (world.folder / "drop" / "rates.csv").write_text("code,rate\nEUR,1\n")
    world.put("connections", name="drop", url=(world.folder / "drop").as_uri())
    world.job("rates", connection="drop", source_table="*.csv", additional_filter="incremental", parent_group=GROUP)
    for order in (4, 5):
        po.change(add=[order])
        assert {reply["one_snapshot"] for reply in po.load().values()} == {False}
        assert po.ods() == po.source and world.rows("ODS.rates") == [("EUR", "1")]


def test_inner_groups_classes_schedules_follow_ups_and_verifications_keep_their_meaning(world):
    po = Purchasing(world, job_class="erp", follow_up="after_all")
    world.put("job_classes", name="erp", max_running=1)
    world.put("job_groups", name="items", parent_group=GROUP, follow_up="after_items", verify_every=1)
    world.job("ekpo", parent_group="items", schedule="manual")
    define(world, "after_all", note("all"))
    define(world, "after_items", note("items"))
    tables(world, "off", parent_group=GROUP, enabled="false")
    tables(world, "other", job_class="erp")

    report = run(world, schedule="weekly")
    assert report.run.status == OK and po.ods() == po.source
    assert notes(world) == ["all", "items"]
    together = [(each.job_name, each.kind) for each in report.runs.values() if each.group_run_id]
    alone = [(each.job_name, each.kind) for each in report.runs.values() if not each.group_run_id]
    assert sorted(together) == [(table, "load") for table in TABLES]
    assert sorted(alone) == [("ekpo", "verify"), ("other", "load")]


def test_a_group_that_follows_its_source_publishes_a_new_table_with_the_others(world):
    po = Purchasing(world, connection="src", tables="ek*")
    world.source("CREATE TABLE ekbe (id INTEGER PRIMARY KEY); INSERT INTO ekbe VALUES (7)")
    assert [reply["one_snapshot"] for reply in po.load().values()] == [True] * 4
    assert world.rows("ODS.src_ekbe") == [(7,)]


def test_a_group_takes_no_lease_while_one_of_its_jobs_is_running(world):
    po = Purchasing(world)
    holder = open_run(world.services, world.services.catalog(), "ekpo", RunRequest())
    refused = world.cli("run", GROUP)
    assert refused.returncode == 3 and f"ekpo: run {holder.run_id} is still going" in refused.stderr
    assert run(world, schedule="weekly").run.status == "skipped"
    assert world.services.runs.state("ekko") == {} and po.ods() == NOTHING


@pytest.mark.parametrize("what", [GROUP, "eket"])
def test_cancelling_a_group_or_one_of_its_jobs_publishes_nothing(world, what):
    po = Purchasing(world)
    with after_each_read(lambda job: job == "ekko" and cancel(world.services, what)):
        assert po.run().run.status == FAILED
    assert po.ods() == NOTHING
    po.load()
    assert po.ods() == po.source


def problems(world, *names):
    return {report.job: report.problems for report in check_all(world.services, names) if report.problems}


def test_a_misspelt_publish_is_refused(world):
    po = Purchasing(world)
    world.put("job_groups", name=GROUP, publish="togther")
    assert "togther" in str(problems(world, GROUP)[GROUP])
    assert "Fix publish of the group PO" in po.run().run.error and po.ods() == NOTHING


@pytest.mark.slow
def test_check_and_a_run_refuse_more_tables_than_a_bigquery_transaction_can_change(cloud_world):
    world = cloud_world
    world.put("job_groups", name="wide", publish="together")
    tables(world, *(f"t{n}" for n in range(34)), parent_group="wide")
    (error,) = problems(world, "t0")["wide"]
    assert "34 jobs may change 102 tables" in error and "at most 100" in error
    assert "102 tables" in run(world, "wide").run.error
    world.job("t1", keep_changes="off", on_source_delete="delete")
    assert problems(world, "t0") == {}


@pytest.mark.soak
def test_a_transaction_that_is_too_long_for_bigquery_is_not_sent(cloud_world, monkeypatch):
    po = Purchasing(cloud_world)
    monkeypatch.setattr(transaction, "MAX_CHARACTERS", 500)
    assert all("characters of SQL, and BigQuery takes 500" in error for error in po.errors().values())
    assert po.ods() == NOTHING


@pytest.mark.slow
def test_the_workflow_publishes_and_undoes_a_group(world, functions):
    po = Purchasing(world)
    assert functions.execute({"schedule": "weekly"}).error is None
    first = po.source
    assert po.ods() == first and last_runs(world, "one_snapshot") == [True] * 3

    # With no time in a call, each call does one piece, and the jobs are read at different moments.
    world.configure(call_seconds=0)
    po.change(add=[4], edit=[2], remove=[1])
    seen = []
    functions.intercept = lambda name, body, call: seen.append(po.ods()) or call()
    assert functions.execute({"names": [GROUP]}).error is None
    assert po.ods() == po.source and last_runs(world, "one_snapshot") == [False] * 3

    assert functions.execute({"names": [GROUP], "kind": "undo"}).error is None
    assert po.ods() == first
    assert all(state in (first, po.source) for state in seen) and po.source in seen


@pytest.mark.slow
def test_the_workflow_fails_the_whole_group_when_its_function_keeps_dying(world, functions):
    po = Purchasing(world)
    functions.intercept = lambda name, body, call: ("killed", 500) if name == "run_job" else call()
    assert "3 of 3 failed" in functions.execute({"names": [GROUP]}).error
    assert po.ods() == NOTHING and last_runs(world, "status") == [FAILED] * 3


def last_runs(world, field):
    runs = world.services.runs
    return [getattr(runs.get(runs.state(table)["last_run_id"]), field) for table in TABLES]

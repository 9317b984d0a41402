"""What was started together: the pages, `oceanload runs`, and starting a group or a schedule."""

import json
from contextlib import closing
from datetime import timedelta

import pytest

from oceanload.console import create_app
from oceanload.control.database import Database
from oceanload.control.warehouse_jobs import add_bytes_billed
from oceanload.operate.flows import liveness, local, new_run
from oceanload.operate.flows.start import Start
from oceanload.runtime.errors import ParameterError
from support.commands import command as command
from support.console import Visitor
from support.control import backdate


@pytest.fixture
def erp(orders):
    orders.source("CREATE TABLE items (id INTEGER PRIMARY KEY); CREATE TABLE vendors (id INTEGER PRIMARY KEY)")
    orders.source("INSERT INTO items VALUES (1), (2), (3); INSERT INTO vendors VALUES (1)")
    orders.put("job_groups", name="erp")
    for name in ("orders", "items", "vendors"):
        orders.job(f"erp_{name}", source_table=name, parent_group="erp")
    return orders


def two_mondays(world):
    first = local.run(world.services, Start(schedule="weekly"))
    for run_id in first.runs:
        add_bytes_billed(world.services.control, run_id, 10_000_000)
    backdate(world, "flow_runs", "started_at finished_at", timedelta(days=8))
    world.source("DROP TABLE items; DROP TABLE vendors; UPDATE orders SET amount = 0")
    world.job("typo", source_table="orders", key_columns="idd")
    return local.run(world.services, Start(schedule="weekly"))


def test_runs_lists_a_monday_as_one_entry_with_its_causes_and_the_weeks_before(erp, command, visitor):
    second = two_mondays(erp)
    alone = erp.load("erp_orders", kind="resync")
    newest, monday = json.loads(command("runs", "--json").stdout)["runs"]
    assert (newest["run_ids"], newest["kind"]) == ([alone.run_id], "resync")
    assert monday["run_ids"] == sorted(second.runs) and monday["status"] == "completed_abnormally"
    assert [sorted(each["jobs"]) for each in monday["failures"]] == [["erp_items", "erp_vendors"], ["typo"]]
    usual = monday["usual"]
    assert (monday["rows_changed"], usual["rows_changed"], usual["bytes_billed"]) == (2, 6, 30_000_000)
    assert len(json.loads(command("runs", "--since", "30d", "--json").stdout)["runs"]) == 3
    assert command("runs").stdout.count("is not in the source") == 1
    with pytest.raises(ParameterError, match="Fix --since"):
        command("runs", "--since", "monday")

    page = visitor.get("/runs").follow("weekly")
    assert page.verdict == "Failed" and "2 jobs: erp_items, erp_vendors" in page.text
    assert "Rows changed 2 usually 6" in page.text and "usually 30.0 MB" in page.text
    assert page.follow("erp_items").follow("weekly").address == page.address


@pytest.mark.slow
@pytest.mark.parametrize("server", ["pg_url", "mysql_url"])
def test_the_queries_run_on_a_database_server(world, request, server):
    url = request.getfixturevalue(server)
    with closing(Database(url)) as database:
        database.migrate()
    world.configure(control_url=url)
    world.use_source(world.source_url)
    world.source("CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER); INSERT INTO t VALUES (1, 'SECRET')")
    world.job(max_reject_share="0%")
    for _ in range(2):
        local.run(world.services, Start(schedule="weekly"))
    visitor = Visitor(create_app(world.services).test_client())
    assert "SECRET" in visitor.get("/runs").follow("weekly").text
    world.job(masks="n:drop")
    page = visitor.get("/runs").follow("weekly")
    assert "withheld" in page.text and "SECRET" not in page.text and "The times before" in page.text


def test_a_group_runs_only_with_the_jobs_that_were_shown_and_only_once(erp, visitor):
    stale = visitor.edit("erp", table="job_groups").follow("Run…")
    erp.job("erp_vendors", enabled="false")
    asked = stale.press("Run")
    assert asked.status == 409 and "starts 2 jobs" in asked.text and "No runs yet" in visitor.get("/runs").text
    first, second = asked.press("Run"), asked.press("Run")
    assert first.address == second.address and visitor.wait(first, "erp_items Completed").verdict == "Completed"
    assert (len(erp.rows("ODS.erp_orders")), erp.rows("ODS.erp_items")) == (2, [(1,), (2,), (3,)])
    assert visitor.get("/start", group="nothing").status == 400


def test_a_start_is_cancelled_and_one_whose_driver_died_is_stalled(erp, visitor):
    driver = liveness.driver(erp.services, None)
    run_id, _ = new_run.begin(erp.services, erp.services.catalog(), Start(("erp_items", "erp_orders")), driver)
    backdate(erp, "flow_runs", "expires_at", timedelta(days=1))
    page = visitor.get(f"/runs/{run_id}")
    assert page.verdict == "Stalled"
    asked = page.follow("Cancel the run")
    assert all("Never started: erp_items, erp_orders" in asked.press("Cancel the run").text for _ in range(2))


def test_a_group_that_is_published_together_is_undone_together_and_only_as_shown(erp, visitor):
    erp.put("job_groups", name="erp", publish="together")
    local.run(erp.services, Start(("erp",)))
    stale = visitor.get("/job", name="erp_items").follow("Undo…")
    assert stale.text.count("drops the ODS table") == 3
    erp.source("UPDATE orders SET amount = 0; DELETE FROM items WHERE id = 3")
    second = local.run(erp.services, Start(("erp",)))
    refused = stale.press("Undo")
    assert refused.status == 409 and "Nothing was undone" in refused.text and len(erp.rows("ODS.erp_items")) == 2
    asked = visitor.get(f"/runs/{second.run.run_id}").follow("Undo erp…")
    assert "0 → 120" in asked.text and "Inserted 3" in asked.text and "erp_vendors" not in asked.text
    undone = visitor.wait(asked.press("Undo"), "undo Completed")
    assert asked.press("Undo").address == undone.address
    assert (erp.rows("ODS.erp_orders", "amount"), erp.rows("ODS.erp_items")) == ([(80,), (120,)], [(1,), (2,), (3,)])
    assert "erp_items Undone" in visitor.get(f"/runs/{second.run.run_id}").text

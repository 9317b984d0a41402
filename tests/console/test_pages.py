"""What the pages say of jobs, runs and flows, and the actions on them."""

import re
from datetime import timedelta

from oceanload.console.diagram import draw
from oceanload.control import flows
from oceanload.control.database import now
from oceanload.control.tables import PARAMETER_TABLES
from oceanload.control.tables.runs import job_control
from oceanload.model.flow import Flow, Step
from oceanload.model.runs import Phase, RunRequest
from oceanload.operate.flows import dispatch, liveness, local, new_run
from oceanload.operate.flows.start import Start
from oceanload.operate.health import job_health
from oceanload.steps.opening import open_run
from oceanload.steps.run_job import continue_run


def listed(page):
    return re.findall(r'class="name" href="[^"]*">([^<]*)', page.html)


def test_every_page_opens_with_nothing_in_it(visitor):
    tables = [f"/parameters/{name}" for name in PARAMETER_TABLES]
    for address in (
        "/",
        "/runs",
        "/flows",
        "/schedules",
        "/parameters",
        "/audit",
        "/add",
        "/?page=-3",
        "/audit?page=9",
        *tables,
    ):
        assert visitor.get(address).status == 200, address
    for address in ("/job?name=x", "/flow?name=x", "/runs/x", "/parameters/x", "/audit/99/undo", "/actions/x", "/x"):
        assert visitor.get(address).status == 404, address


def test_the_overview_puts_problems_first_and_can_be_searched_and_paged(world, visitor):
    for number in range(60):
        world.job(f"a{number:02}", owner="ana" if number < 2 else None)
    world.job("orders", schedule="manual")
    world.job("x_late", source_table="orders")
    world.job("z_broken", source_table="order")
    late = world.load("x_late")
    world.load("orders"), world.run("z_broken")
    with world.services.control.writing() as connection:
        long_ago = dict.fromkeys(("started_at", "finished_at"), now() - timedelta(days=20))
        connection.update(job_control, long_ago, "run_id = :run", run=late.run_id)
    first = visitor.get("/")
    assert listed(first)[:3] == ["z_broken", "x_late", "a00"] and len(listed(first)) == 50
    assert "did you mean orders?" in first.text and "Overdue 20 days ago" in first.text
    assert listed(first.follow("Next"))[-1] == "orders"
    assert listed(visitor.get("/", q="ANA")) == ["a00", "a01"]
    assert listed(first.follow("1Failed")) == ["z_broken"]


def test_a_run_shows_its_steps_rejects_drift_commit_points_and_parameters(world, visitor):
    world.job("orders", commit_interval=1)
    world.load("orders")
    world.source("ALTER TABLE orders ADD plant TEXT; INSERT INTO orders (id, amount) VALUES (3, 'many')")
    run = world.load("orders")
    world.job("orders", commit_interval=5)
    page = visitor.get(f"/runs/{run.run_id}")
    for expected in ("Read 3", "Rejected 1", "gcs_to_stg_ods", "plant", "Committed 2 rows", "commit_interval 1 now 5"):
        assert expected in page.text
    assert "amount 'many'" in page.follow("Rejected rows").text
    assert visitor.get("/job", name="orders").html.count("<rect") == 4


def test_run_verify_repair_backfill_and_resync(world, visitor):
    world.delta_job("orders", delta_columns="changed_at")

    def job():
        return visitor.get("/job", name="orders")

    fresh = job()
    visitor.wait(fresh.press("Run now"), "Completed")
    assert visitor.wait(fresh.press("Run now"), "Completed").text.count(" load Completed") == 1
    world.execute("DELETE FROM ODS.orders WHERE id = 1")
    found = visitor.wait(job().press("Verify"), "1 missing")
    assert "id=1" in found.follow("ODS has 1 missing, 0 changed and 0 extra rows.").text
    asked = job().follow("Repair…")
    assert len(world.rows("ODS.orders")) == 1
    visitor.wait(asked.press("Repair"), "which are repaired")
    assert len(world.rows("ODS.orders")) == 2

    world.source("UPDATE orders SET amount = amount + 1")
    asked = job().follow("Backfill…")
    assert asked.press("Backfill", from_date="01/02/2026", to_date="2026-01-05").invalid == ["from_date"]
    assert asked.press("Backfill", from_date="2026-01-06", to_date="2026-01-05").invalid == ["to_date"]
    visitor.wait(asked.press("Backfill", from_date="2026-01-05", to_date="2026-01-05"), "backfill Completed")
    assert world.rows("ODS.orders", "id, amount") == [(1, 121), (2, 80)]

    world.source("DELETE FROM orders WHERE id = 1")
    visitor.wait(job().follow("Backfill…").press("Backfill"), "backfill Completed")
    assert world.rows("ODS.orders", "id, amount") == [(1, 121), (2, 81)]
    asked = job().follow("Resync…")
    assert "replaces ODS" in asked.press("Resync", confirmed="").text
    visitor.wait(asked.press("Resync"), "the resync discarded 1 of 2 rows")
    assert world.rows("ODS.orders", "id, amount") == [(2, 81)]


def test_a_running_job_is_followed_refuses_another_start_and_is_cancelled(world, visitor):
    world.job("orders")
    idle = visitor.get("/job", name="orders")
    run = open_run(world.services, world.services.catalog(), "orders", RunRequest())
    assert "Running" in visitor.get("/").text and 'data-refresh="1"' in visitor.get(f"/runs/{run.run_id}").html
    refused = idle.press("Run now")
    visitor.wait(refused, "is still going", settled=False)
    asked = refused.follow("Cancel the run")
    assert "cancelled it" in asked.press("Cancel the run").text
    assert world.services.runs.get(run.run_id).stopped_by == "cancel"
    ended = visitor.get(refused.address)
    assert "still going" not in ended.text and "load Cancelled" in ended.text
    later = open_run(world.services, world.services.catalog(), "orders", RunRequest())
    asked.press("Cancel the run")
    assert not world.services.runs.get(later.run_id).finished


def test_a_run_that_went_silent_is_shown_as_stalled_and_taken_over(world, visitor):
    world.job("orders")
    run = open_run(world.services, world.services.catalog(), "orders", RunRequest(kind="resync"))
    with world.services.control.writing() as connection:
        connection.execute("UPDATE job_state SET lease_expires_at = :past", past=now() - timedelta(hours=1))
    overview = visitor.get("/", show="needs_a_look")
    assert "Stalled" in overview.text
    for page in (overview.follow("orders"), visitor.get(f"/runs/{run.run_id}")):
        assert page.verdict == "Stalled" and "never finished" in page.text
        assert "Running" not in page.text and "going for" not in page.text
    assert "never finished" in visitor.wait(overview.follow("orders").press("Run now"), "load Completed").text
    assert len(world.rows("ODS.orders")) == 2


def test_a_flow_is_run_given_its_status_and_drawn(world, visitor):
    world.job("orders")
    world.put(
        "flow_steps", flow_name="f", step_no=1, action="job", target="orders", tracking="external", on_failure="goto 3"
    )
    world.put("flow_steps", flow_name="f", step_no=2, action="sql", target="SELECT 1")
    world.put("flow_steps", flow_name="f", step_no=3, action="sql", target="SELECT 2", name="tidy up")
    started = visitor.get("/flows").follow("f").press("Run now")
    asked = visitor.wait(started, "Set the status…", settled=False).follow("Set the status…")
    ended = visitor.wait(asked.press("Set the status", status="completed_abnormally"), "tidy up Completed")
    assert re.findall(r'class="box (\w+)"', ended.html) == ["bad", "idle", "good"]
    assert re.findall(r'class="arrow (\w+) taken"', ended.html) == ["failure", "success"]


def test_a_flows_forms_reach_only_the_step_and_the_run_that_they_were_opened_for(world, visitor):
    for number in (1, 2):
        world.put("flow_steps", flow_name="f", step_no=number, action="sql", target="SELECT 1", tracking="external")
    waiting = visitor.wait(visitor.get("/flow", name="f").press("Run now"), "Set the status…", settled=False)
    first, second, cancel = (waiting.follow(label) for label in (*["Set the status…"] * 2, "Cancel the run"))
    visitor.wait(first.press("Set the status", status="completed_normally"), "2. sql Awaits", settled=False)
    assert second.press("Set the status", status="completed_abnormally").status == 409
    assert "2. sql Awaits" in second.press("Set the status", status="completed_normally").text
    assert ["Cancelled." in cancel.press("Cancel the run").text for _ in range(2)] == [True, True]
    visitor.wait(visitor.get("/flow", name="f").press("Resume"), "2. sql Awaits", settled=False)
    cancel.press("Cancel the run")
    assert visitor.get("/flow", name="f").verdict == "Awaits a status"


def test_a_flow_whose_driver_died_is_stalled_and_can_be_resumed(world, visitor):
    world.job("orders")
    world.put("flow_steps", flow_name="f", step_no=1, action="job", target="orders")
    catalog = world.services.catalog()
    run_id, _ = new_run.begin(world.services, catalog, Start(("f",)), liveness.driver(world.services, None))
    dispatch.open_containers(world.services, catalog, run_id)
    with world.services.control.writing() as connection:
        flows.set_run(connection, run_id, expires_at=now() - timedelta(hours=1))
    page = visitor.get("/flows").follow("f")
    assert page.verdict == "Stalled" and "Stalled" in visitor.get("/flows").text
    visitor.wait(page.press("Resume"), "1. orders Completed")
    assert len(world.rows("ODS.orders")) == 2


def test_a_loop_is_drawn_with_how_often_each_step_ran():
    flow = Flow("f", {1: Step(1, "job", "a"), 5: Step(5, "job", "b", on_failure=1)})
    good, bad = "completed_normally", "completed_abnormally"
    drawing = draw(flow, [(1, good), (5, bad), (1, good), (5, "running")])
    assert [(box.badge.label, box.times) for box in drawing.boxes] == [("Completed", 2), ("Running", 2)]
    assert [arrow.taken for arrow in drawing.arrows] == [True, False, False, True]


def test_after_an_undo_a_job_shows_its_present_state_and_the_two_runs_link_to_each_other(world, visitor):
    world.delta_job("orders", delta_columns="changed_at")
    world.load("orders")
    world.source("INSERT INTO orders (id, amount, changed_at) VALUES (3, 5, '2026-03-01'), (4, 'many', '2026-03-01')")
    delta = world.load("orders")
    world.job("orders", enabled="false")
    asked = visitor.get("/job", name="orders").follow("Undo…")
    job = visitor.wait(asked.press("Undo"), "undo Completed")
    assert world.rows("ODS.orders", "id") == [(1,), (2,)]
    assert "watermark 2026-01-06 11:00:00" in job.text and "Inserted 2" in job.text and "load Undone" in job.text
    assert "cannot be" not in job.text and "Nothing was undone" not in asked.press("Undo").text
    assert job_health(world.services, ["orders"])[0].record.watermark == "2026-01-06 11:00:00"
    undone = visitor.get(f"/runs/{delta.run_id}")
    assert undone.verdict == "Undone"
    assert undone.follow("See the undo").follow("See the run that it undid").address == undone.address


def test_an_undo_that_loses_a_race_says_so_and_leaves_the_job_in_no_doubt(world, visitor):
    world.job("orders")
    first = world.load("orders")
    world.source("UPDATE orders SET amount = 0")
    world.load("orders")
    local.run(world.services, Start(("orders",), kind="undo", undo_run=first.run_id, request_id="console/1"))
    page = visitor.get("/job", name="orders", started="console/1")
    assert page.verdict == "Up to date" and "Nothing was undone." in page.text and "never finished" not in page.text


def test_a_cancelled_backfill_shows_what_it_read_and_changed_and_can_be_undone(world, visitor):
    world.delta_job("orders", delta_columns="changed_at")
    world.load("orders")
    world.source("UPDATE orders SET amount = 0")
    catalog = world.services.catalog()
    run = open_run(world.services, catalog, "orders", RunRequest(kind="backfill"))
    continue_run(world.services, run, catalog=catalog, until=Phase.LOADED)
    job = visitor.get("/job", name="orders").follow("Cancel the run").press("Cancel the run")
    assert job.verdict == "In doubt" and "cancelled after it had changed 2 rows" in job.text
    page = job.follow("See the run")
    assert page.verdict == "Cancelled" and "Read 2 Inserted 0 Changed 2" in page.text
    visitor.wait(page.follow("Undo…").press("Undo"), "backfill Undone")
    assert world.rows("ODS.orders", "amount") == [(80,), (120,)]


def test_a_stalled_job_gives_that_as_its_cause_and_not_an_older_failure(world, visitor):
    world.job("broken")
    world.run("broken")
    open_run(world.services, world.services.catalog(), "broken", RunRequest(kind="backfill"))
    with world.services.control.writing() as connection:
        connection.execute("UPDATE job_state SET lease_expires_at = :past", past=now() - timedelta(hours=1))
    overview = visitor.get("/")
    assert "never finished" in overview.text and "not in the source" not in overview.text


def test_a_confirmation_starts_nothing_once_the_job_has_been_edited(world, visitor):
    world.job("orders")
    world.load("orders")
    asked = visitor.get("/job", name="orders").follow("Resync…")
    world.job("orders", filter="id = 1")
    refused = asked.press("Resync")
    assert refused.status == 409 and "the job was edited" in refused.text and len(world.rows("ODS.orders")) == 2


def test_an_undo_that_stopped_half_way_is_not_said_to_have_done_nothing(world, visitor, monkeypatch):
    world.delta_job("orders", delta_columns="changed_at")
    world.load("orders")
    world.source("UPDATE orders SET amount = 0, changed_at = '2026-02-01'")
    world.load("orders")
    with monkeypatch.context() as patch:
        patch.setattr("oceanload.load.watermarks.move", lambda *_: False)
        page = visitor.wait(visitor.get("/actions/undo", job="orders").press("Undo"), "undo Failed")
    assert page.verdict == "In doubt" and "cut short" in page.text and "Nothing was undone" not in page.text
    world.load("orders")
    assert "Start it again" not in visitor.get("/job", name="orders").text

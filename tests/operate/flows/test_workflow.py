"""terraform/workflow.yaml in the Workflows stand-in, against the real functions."""

import itertools
import re
import threading
from collections import Counter
from datetime import timedelta

import flask
import pytest
import yaml

from oceanload.control.database import now
from oceanload.control.parameters import write_rows
from oceanload.operate.flows import batch, liveness
from oceanload.operate.flows.report import flow_history, report
from oceanload.operate.flows.run_controls import cancel
from oceanload.runtime.errors import Unavailable
from oceanload.steps import source_to_gcs
from support.control import stored
from support.flows import FAILED, OK, define, note, notes, path, python, tables, until_exists
from support.functions import function_servers
from support.processes import eventually
from support.workflow import CALLED, WORKFLOW, execute, start_execution

pytestmark = [pytest.mark.slow, pytest.mark.warehouse_file]


def job_runs(world):
    return [(run.job_name, run.status) for run in stored(world, "job_control", "TRUE ORDER BY job_name, started_at")]


def big_table(world, name, rows, **cells):
    world.source(
        f"CREATE TABLE {name} (id INTEGER PRIMARY KEY NOT NULL); WITH RECURSIVE n(i) AS "
        f"(SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {rows}) INSERT INTO {name} SELECT i FROM n"
    )
    world.job(name, **cells)


def test_a_schedule_loads_bigquery_with_one_job_failing_and_one_needing_several_calls(cloud_world):
    world = cloud_world
    world.configure(call_seconds=0)
    world.source(
        "CREATE TABLE d (id INTEGER PRIMARY KEY, at TIMESTAMP); INSERT INTO d VALUES (1, '2020-01-02 03:04:05')"
    )
    world.delta_job("d")
    world.job("absent")
    big_table(world, "big", 30, rows_per_file=10)
    tables(world, "by_hand", schedule="manual")

    with function_servers(CALLED[:5], world.env) as servers:
        execution = execute({name: server.url for name, server in servers.items()}, {"schedule": "weekly"})
        extraction_log = servers["source_to_gcs"].output()

    assert re.fullmatch(r"weekly \(\S+\): 1 of 3 failed. absent: table absent is not in the source.*", execution.error)
    assert job_runs(world) == [("absent", FAILED), ("big", OK), ("d", OK)]
    assert extraction_log.count("big: source_to_gcs goes on") >= 2
    assert world.rows("ODS.big") == [(n,) for n in range(1, 31)]
    assert world.rows("ODS.d", "id") == [(1,)]
    assert str(world.watermark("d")).startswith("2020-01-02 03:04:05")
    assert execution.retries == 0


def test_a_retry_loop_and_a_failure_branch_take_the_same_path_as_in_the_cli(world, functions):
    tables(world, "t")
    world.job("absent")
    define(
        world,
        "f",
        ("sql", "CREATE OR REPLACE TABLE ODS.tries (n INT)"),
        ("sql", "INSERT INTO ODS.tries VALUES (1)", {"max_runs": 5}),
        (
            "sql",
            "SELECT count(*) FROM ODS.tries",
            {"tracking": "normal_string", "scan_for": "3", "on_failure": "goto 2"},
        ),
        ("job", "t"),
        ("job", "absent", {"on_success": "quit_success", "on_failure": "goto 7"}),
        note("never"),
        note("reported", on_success="quit_failure"),
    )
    expected = [(1, OK), (2, OK), (3, FAILED), (2, OK), (3, FAILED), (2, OK), (3, OK), (4, OK), (5, FAILED), (7, OK)]

    execution = functions.execute({"names": ["f"]})
    in_workflow = report(world.services, flow_history(world.services)[0].run_id)
    in_cli = world.cli_json("run", "f")

    assert path(in_workflow) == expected
    assert in_cli["steps"] == [{"step_no": number, "status": status} for number, status in expected]
    assert (in_workflow.run.status, in_cli["status"]) == (FAILED, FAILED)
    assert "step 7 ended the flow as failed. Step 5 failed: absent:" in execution.error
    assert notes(world) == ["reported", "reported"]


def test_killed_instances_and_lost_replies_repeat_nothing(world, functions, tmp_path):
    tables(world, "t")
    define(world, "f", ("job", "t"), python(f"open('{tmp_path}/ran', 'a').write('x')"), note("once"))
    counts = Counter()

    def unreliable(name, body, call):
        counts[name] += 1
        if counts[name] % 3 == 1:
            return flask.Response("The container was killed.", 500, mimetype="text/plain")
        answer = call()
        return flask.Response("The reply was lost.", 504) if counts[name] % 3 == 2 else answer

    functions.intercept = unreliable
    execution = functions.execute({"names": ["f"]}, max_parallel=1)

    assert execution.result["status"] == OK
    assert (job_runs(world), notes(world), (tmp_path / "ran").read_text()) == ([("t", OK)], ["once"], "x")
    assert world.rows() == [(1, "a"), (2, "b")]


def test_a_job_whose_function_never_answers_is_closed_as_failed_and_the_rest_go_on(world, functions, monkeypatch):
    tables(world, "a", "b", "c")
    extract = source_to_gcs.extract

    def b_is_down(call, *arguments):
        if call.run.job_name == "b":
            raise Unavailable("the ERP is down.")
        extract(call, *arguments)

    monkeypatch.setattr(source_to_gcs, "extract", b_is_down)
    functions.intercept = lambda name, body, call: (
        flask.Response("Out of memory", 500) if (name, body.get("job")) == ("gcs_to_stg_ods", "a") else call()
    )
    execution = functions.execute({"schedule": "weekly"}, max_parallel=1)

    assert job_runs(world) == [("a", FAILED), ("b", FAILED), ("c", OK)]
    assert "2 of 3 failed. a: the workflow gave up: 500" in execution.error
    assert "b: the workflow gave up: b: the ERP is down." in execution.error
    assert world.services.runs.state("a")["lease_run_id"] is None


def test_a_job_waits_for_as_long_as_every_instance_is_busy(world, functions):
    tables(world, "t")
    refusals = iter([flask.Response("No instance is available.", 429)] * 20)
    functions.intercept = lambda name, _, call: (name == "source_to_gcs" and next(refusals, None)) or call()
    assert functions.execute({"names": ["t"]}).result["status"] == OK


def test_key_ranges_and_jobs_run_side_by_side_within_the_bound(world, functions):
    big_table(world, "big", 3000, key_ranges=3, schedule="manual")
    world.put("job_groups", name="g")
    tables(world, "a", "b", "c", "d", parent_group="g")
    define(world, "f", ("job", "big"), ("group", "g"))
    ranges, pairs, open_runs, most = threading.Barrier(3), threading.Barrier(2), set(), []

    def together(name, body, call):
        if "part" in body:
            ranges.wait(120)
        elif name == "get_last_extract" and body["job"] != "big":
            open_runs.add(body["job"])
            most.append(len(open_runs))
            pairs.wait(120)
        elif name == "update_last_extract":
            open_runs.discard(body["job"])
        return call()

    functions.intercept = together
    assert functions.execute({"names": ["f"]}, max_parallel=2).result["status"] == OK
    assert max(most) == 2
    assert world.query("SELECT count(*), count(DISTINCT id) FROM ODS.big") == [(3000, 3000)]


def test_a_trigger_delivered_twice_loads_nothing_twice(world, functions):
    tables(world, "t")
    world.put("schedules", name="weekly", cron=f"{now() - timedelta(minutes=1):%M %H} * * *")
    ends = [functions.execute({"schedule": "weekly"}).result["status"] for _ in range(2)]
    assert (ends, job_runs(world)) == ([OK, "skipped"], [("t", OK)])

    world.put("schedules", name="weekly", cron=f"{now() - timedelta(hours=2):%M %H} * * *")
    assert functions.execute({"schedule": "weekly"}).result["status"] == OK


def test_an_execution_runs_follow_ups_due_verifications_and_what_was_queued(world, functions):
    tables(world, "a", follow_up="b", verify_every=1)
    tables(world, "b", "queued", schedule="manual")
    queued = functions.post("orchestrate", names=["queued"]).json()
    assert (queued["status"], queued["done"]) == ("waiting", False)

    assert functions.execute({"names": ["a"]}).result["status"] == OK
    assert job_runs(world) == [("a", OK), ("a", OK), ("b", OK), ("queued", OK)]
    assert [name for name, _ in functions.calls].count("verify") == 1
    assert functions.post("orchestrate", run_id=queued["run_id"]).json()["done"]


def test_the_argument_can_ask_for_a_resync_a_backfill_a_verification_and_a_repair(world, functions):
    world.source(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, at TIMESTAMP);"
        "INSERT INTO t VALUES (1, '2020-01-01 00:00:00'), (2, '2020-02-01 00:00:00'), (3, '2020-03-01 00:00:00')"
    )
    world.delta_job()
    assert functions.execute({"names": ["t"], "kind": "resync"}).error is None
    world.execute("DELETE FROM ODS.t WHERE id < 3")
    window = {"from_date": "2020-01-15", "to_date": "2020-02-15"}
    assert functions.execute({"names": ["t"], "kind": "backfill", "params": window}).error is None
    assert world.rows(columns="id") == [(2,), (3,)]
    assert "1 missing" in functions.execute({"names": ["t"], "kind": "verify"}).error
    assert functions.execute({"names": ["t"], "kind": "repair"}).error is None
    assert world.rows(columns="id") == [(1,), (2,), (3,)]


def test_waits_are_the_workflows_own_and_an_external_status_is_picked_up_later(world, functions, tmp_path):
    tables(world, "t")
    (tmp_path / "drop").mkdir()
    world.put("connections", name="drop", url=f"file://{tmp_path}/drop")
    tasks = [("task", "t", {"argument": name}) for name in CALLED[2:5]]
    wait = ("file_wait", "drop", {"argument": "*.csv", "timeout": "1s", "on_failure": "next"})
    define(world, "f", wait, *tasks, note("asked", tracking="external"), note("done"))

    first = functions.execute({"names": ["f"]})
    assert (first.result["status"], bool(first.sleeps), notes(world)) == ("externally_defined", True, ["asked"])
    assert functions.post("orchestrate", set_status="f", status=OK).json()["status"] == "waiting"
    assert functions.execute({"queued": True}).result["status"] == OK
    assert (notes(world), job_runs(world)) == (["asked", "done"], [("t", OK)])


def test_a_flow_whose_execution_was_killed_is_cancelled_and_resumed(world, functions, gate):
    define(world, "f", note("first"), until_exists(gate), note("last"))
    with start_execution(functions.urls, {"names": ["f"]}) as execution:
        eventually(gate.with_suffix(".pid").exists)
        execution.kill()
    assert functions.post("orchestrate", cancel="f").status_code == 200
    gate.touch()
    assert functions.execute({"names": ["f"], "resume": True}).result["status"] == OK
    assert notes(world) == ["first", "last"]


def test_a_wrong_argument_fails_the_execution_at_once(functions):
    execution = functions.execute({"shedule": "weekly"})
    assert "did you mean schedule?" in execution.error["body"]["error"]
    assert len(functions.calls) == 1


def test_the_source_is_within_the_limits_of_workflows():
    text = WORKFLOW.read_text()
    assert len(text.encode()) < 128 << 10
    assert max(map(len, re.findall(r"\$\{.*\}", text))) < 400
    assert text.count("type: OIDC") == 1
    assert yaml.safe_load(text)["post"]["steps"][0]["send"]["try"]["args"]["timeout"] == 1800


def test_a_failed_key_range_gives_the_run_its_cause(world, functions):
    big_table(world, "big", 3000, key_ranges=3)
    down = flask.Response('{"error": "the ERP is down."}', 503, mimetype="application/json")
    functions.intercept = lambda name, body, call: down if body.get("part") == 1 else call()
    assert "big: the workflow gave up: the ERP is down." in functions.execute({"names": ["big"]}).error


@pytest.mark.parametrize(
    ("branches", "cause"),
    [
        ([{"id": "0", "error": None}, {"id": "1", "error": {"payload": {"message": "timed out"}}}], "timed out"),
        ([{"id": "0", "error": {"payload": {"code": 429}}}, {"id": "1", "error": {"payload": "raised"}}], "raised"),
        ([{"id": "0", "error": None}], "UnhandledBranchError"),
    ],
)
def test_the_errors_of_branches_are_unwrapped_in_each_documented_shape(world, functions, branches, cause):
    tables(world, "t")
    run_id = functions.post("get_last_extract", job="t").json()["run_id"]
    error = {"message": "UnhandledBranchError", "branches": branches}
    assert functions.post("orchestrate", gave_up=run_id, error=error).json() == {"status": FAILED}
    assert world.services.runs.get(run_id).error == f"t: the workflow gave up: {cause}"


def test_an_execution_near_its_quota_hands_over_and_the_next_ones_finish(world, functions, monkeypatch):
    monkeypatch.setattr(liveness, "STEP_BUDGET", 14 * liveness.STEPS_PER_CALL)
    world.configure(call_seconds=0)
    big_table(world, "big", 120, rows_per_file=10, key_ranges=2, parent_group="g")
    tables(world, "a", parent_group="g")
    world.put("job_groups", name="g")
    define(world, "f", note("before"), ("group", "g"), note("after"))

    executions = [functions.execute({"names": ["f"]})]
    while functions.asked_for and len(executions) < 20:
        executions.append(functions.execute(functions.asked_for.pop()))

    assert len(executions) > 1
    assert [each.result["status"] for each in executions] == ["waiting"] * (len(executions) - 1) + [OK]
    assert max(each.steps for each in executions) < 2 * liveness.STEP_BUDGET
    assert (job_runs(world), notes(world)) == ([("a", OK), ("big", OK)], ["after", "before"])
    assert world.rows("ODS.big") == [(n,) for n in range(1, 121)]


def test_a_run_whose_next_execution_cannot_be_started_stays_in_the_queue(world, functions, monkeypatch):
    tables(world, "t")
    with monkeypatch.context() as patched:
        patched.setattr(liveness, "STEP_BUDGET", 3 * liveness.STEPS_PER_CALL)
        first = execute(functions.urls | {"executions": functions.urls["verify"] + "/executions"}, {"names": ["t"]})
    assert (first.result["status"], job_runs(world)) == ("waiting", [("t", "running")])
    assert functions.execute({"queued": True}).result["status"] == OK
    assert (job_runs(world), world.rows()) == ([("t", OK)], [(1, "a"), (2, "b")])


def test_the_steps_of_one_job_and_of_a_further_call(world, functions):
    """The figures of the cost page."""
    idle = functions.execute({"queued": True}).steps
    tables(world, "a", "b")
    one, two = (functions.execute({"names": names}, max_parallel=1).steps for names in (["a"], ["a", "b"]))
    goes_on = iter([flask.Response('{"done": false}', mimetype="application/json")])
    functions.intercept = lambda name, _, call: (name == "source_to_gcs" and next(goes_on, None)) or call()
    functions.calls.clear()
    longer = functions.execute({"names": ["a"]}, max_parallel=1).steps

    assert (idle, one, two - one, longer - one) == (16, 119, 69, 12)
    assert longer <= len(functions.calls) * liveness.STEPS_PER_CALL


@pytest.mark.parametrize("jobs", [20, pytest.param(500, marks=pytest.mark.soak)])
def test_the_steps_of_small_jobs_grow_by_29_for_each_batch(world, functions, monkeypatch, jobs):
    """The manual's figures for 5,000 jobs follow from this."""
    tables(world, "t", schedule="manual")
    rows = [{"job_name": f"j{n}", "connection": "src", "source_table": "t"} for n in range(jobs)]
    with world.services.control.writing() as connection:
        write_rows(connection, "job_parameters", rows)
    # As many as a call has time for when BigQuery takes 18 seconds over each.
    monkeypatch.setattr(batch, "MAX_JOBS", 10)

    execution = functions.execute({"schedule": "weekly"}, max_parallel=1, timeout=7200)

    assert Counter(status for _, status in job_runs(world)) == {OK: jobs}
    assert [name for name, _ in functions.calls if name != "orchestrate"] == ["run_job"] * (jobs // 10)
    assert execution.steps == 50 + 29 * (jobs // 10)
    assert execution.largest_variables < 4000


def test_a_lane_sleeps_while_the_class_of_its_small_jobs_is_full(world, functions):
    world.put("job_classes", name="erp", max_running=1)
    tables(world, "holder", *(f"t{n}" for n in range(10)), job_class="erp")
    holder = functions.post("get_last_extract", job="holder").json()["run_id"]
    asks = itertools.count()

    def freeing(name, body, call):
        if name == "orchestrate" and next(asks) == 4:
            cancel(world.services, holder)
        return call()

    functions.intercept = freeing
    execution = functions.execute({"names": [f"t{n}" for n in range(10)]}, max_parallel=1)
    assert execution.result["status"] == OK and len(execution.sleeps) >= 3
    assert [name for name, _ in functions.calls].count("run_job") == 1


def test_what_a_killed_batch_left_open_goes_through_the_four_functions(world, functions, monkeypatch):
    names = [f"t{n}" for n in range(10)]
    for name in names:
        world.source(f"CREATE TABLE {name} (id INTEGER PRIMARY KEY, at TIMESTAMP)")
        world.source(f"INSERT INTO {name} VALUES (1, '2020-01-02 03:04:05')")
        world.delta_job(name)
    step = batch.next_step

    def dying(services, run, *more):
        if (run.job_name, run.phase) == ("t2", 2):
            raise MemoryError
        return step(services, run, *more)

    monkeypatch.setattr(batch, "next_step", dying)
    monkeypatch.setattr(batch.Batch, "_close", lambda _: None)
    assert functions.execute({"names": names}, max_parallel=1).result["status"] == OK
    assert job_runs(world) == [(name, OK) for name in names]
    assert [body["job"] for name, body in functions.calls if name == "update_last_extract"][:3] == names[:3]
    assert {str(world.watermark(name)) for name in names} == {"2020-01-02 03:04:05"}

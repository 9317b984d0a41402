"""Overlap, cancelling, resuming, and starting partway."""

import json
import os
import signal
import threading
from datetime import timedelta

import pytest

from oceanload.control.flows import halt
from oceanload.operate.flows import dispatch, liveness, local, new_run
from oceanload.operate.flows.report import flow_history
from oceanload.operate.flows.run_controls import cancel
from oceanload.operate.flows.start import Start
from oceanload.runtime.errors import AlreadyRunning, ParameterError, Refused, Unavailable
from oceanload.steps import gcs_to_stg_ods, run_job
from support.control import backdate
from support.flows import (
    FAILED,
    OK,
    define,
    in_another_process,
    note,
    notes,
    path,
    run,
    statuses,
    tables,
    until_exists,
)
from support.processes import eventually


@pytest.fixture
def held_load(monkeypatch):
    """Keeps the first load from changing ODS until `release` is set."""
    load, held = gcs_to_stg_ods._fill_stg, threading.Event()
    held.release = threading.Event()

    def slowly(*arguments):
        if not held.is_set():
            held.set()
            held.release.wait(120)
        return load(*arguments)

    monkeypatch.setattr(gcs_to_stg_ods, "_fill_stg", slowly)
    yield held
    held.release.set()


@pytest.fixture
def put_back(monkeypatch):
    """Set once a task has had to wait its turn."""
    happened, original = threading.Event(), dispatch.put_back
    monkeypatch.setattr(dispatch, "put_back", lambda *args, **options: (original(*args, **options), happened.set()))
    return happened


def test_a_running_job_refuses_a_start_by_hand_skips_a_schedule_and_makes_a_step_wait(
    world, meanwhile, held_load, put_back
):
    tables(world, "t")
    define(world, "f", ("job", "t"))
    first = meanwhile(run, world, "t")
    assert held_load.wait(120)

    by_hand = run(world, "t")
    assert (by_hand.exit_code, by_hand.as_json()["jobs"][0]["run_id"]) == (3, None)
    assert statuses(run(world, schedule="weekly")) == [("t", "skipped")]
    step = meanwhile(run, world, "f")
    assert put_back.wait(120)
    held_load.release.set()
    assert (first.result().run.status, statuses(step.result())) == (OK, [("t", OK)])


def test_a_running_flow_refuses_a_start_by_hand_skips_a_schedule_and_makes_a_start_from_a_step_wait(
    world, gate, meanwhile
):
    define(world, "f", until_exists(gate), note("end"))
    world.put("flows", name="f", schedule="weekly")
    first = meanwhile(run, world, "f")
    eventually(gate.with_suffix(".pid").exists)

    assert (run(world, "f").exit_code, run(world, schedule="weekly").run.status) == (3, "skipped")
    with pytest.raises(AlreadyRunning):
        run(world, "f", resume=True)
    later = meanwhile(run, world, "f", from_step=2)
    eventually(lambda: flow_history(world.services)[0].not_before)
    assert world.services.warehouse.describe("ODS.notes") is None
    gate.touch()
    assert (path(first.result()), path(later.result())) == ([(1, OK), (2, OK)], [(2, OK)])


@pytest.mark.parametrize("what", ["t", "f", "the flow run"])
def test_a_cancelled_load_leaves_ods_as_it_was(world, meanwhile, request, what):
    tables(world, "t")
    world.load()
    world.source("DELETE FROM t WHERE id = 1")
    define(world, "f", ("job", "t"), note("never"))
    held_load = request.getfixturevalue("held_load")
    running = meanwhile(run, world, "f")
    assert held_load.wait(120)

    cancel(world.services, flow_history(world.services)[0].run_id if " " in what else what)
    held_load.release.set()
    result = running.result()
    assert (path(result), [each.stopped_by for each in result.runs.values()]) == ([(1, FAILED)], ["cancel"])
    assert (result.exit_code, world.rows()) == (1, [(1, "a"), (2, "b")])
    with pytest.raises(Refused, match="not running"):
        cancel(world.services, "f")

    resumed = run(world, "f", resume=True)
    assert (resumed.runs.keys(), world.rows()) == (result.runs.keys(), [(2, "b")])


def test_a_job_that_hangs_is_left_behind_once_it_is_cancelled(world, meanwhile, held_load, monkeypatch):
    monkeypatch.setattr(local, "_GRACE", timedelta())
    tables(world, "t")
    define(world, "f", ("job", "t", {"on_failure": "next"}), note("reported"))
    running = meanwhile(run, world, "f")
    assert held_load.wait(120)
    cancel(world.services, "t")
    assert path(running.result(100)) == [(1, FAILED), (2, OK)]


def test_cancelling_a_flow_ends_its_command_takes_no_branch_and_spares_the_rest(world, gate, meanwhile):
    tables(world, "t")
    define(world, "f", until_exists(gate, on_failure="next"), note("branch"))
    running = meanwhile(run, world, "f", "t", parallel=1)
    pid = eventually(lambda: gate.with_suffix(".pid").exists() and gate.with_suffix(".pid").read_text())
    assert world.cli("cancel", "f").returncode == 0
    assert (path(running.result()), statuses(running.result())) == ([(1, FAILED)], [("t", OK)])
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid), 0)


def test_cancelling_a_flow_that_waits_for_a_status_frees_it(world):
    define(world, "f", note("asked", tracking="external"))
    run(world, "f")
    cancel(world.services, "f")
    assert run(world, "f").run.status == "externally_defined"


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_flow_killed_midway_resumes_without_repeating_finished_steps(world, gate, how):
    tables(world, "t")
    define(world, "inner", note("inner"), until_exists(gate), note("inner end"))
    define(
        world, "f", ("job", "t"), ("sql", "CREATE TABLE ODS.once AS SELECT 1"), ("flow", "inner"), ("sql", "SELECT :x")
    )
    with in_another_process(world, "run", "f", "--param", "x=kept") as process:
        eventually(gate.with_suffix(".pid").exists)
        process.send_signal(how)
        assert process.wait(120) != 0
    gate.touch()

    resumed = run(world, "f", resume=True)
    assert (path(resumed), statuses(resumed), resumed.steps[1].output) == ([(3, OK), (4, OK)], [], "kept\n")
    assert notes(world) == ["inner", "inner end"]
    with pytest.raises(ParameterError, match="nothing to resume"):
        run(world, "f", resume=True)


def test_sql_that_committed_just_before_the_end_came_is_not_repeated(world, monkeypatch):
    define(world, "f", note("once"))
    with monkeypatch.context() as patched, pytest.raises(Unavailable):
        patched.setattr(dispatch, "finish", lambda *_: (_ for _ in ()).throw(Unavailable("it is down")))
        run(world, "f")
    assert (path(run(world, "f", resume=True)), notes(world)) == ([(1, OK)], ["once"])


def test_resume_goes_back_to_the_step_that_failed_and_to_the_jobs_that_did(world):
    world.put("job_groups", name="g")
    tables(world, "a", parent_group="g")
    world.job("b", parent_group="g")
    load = ("group", "g", {"on_success": "quit_success", "on_failure": "next"})
    define(world, "f", note("first"), load, note("reported", on_success="quit_failure"))
    run(world, "f")
    assert statuses(run(world, "f", resume=True)) == [("b", FAILED)]
    tables(world, "b")
    resumed = run(world, "f", resume=True)
    assert (path(resumed), statuses(resumed)) == ([(2, OK)], [("b", OK)])
    assert notes(world) == ["first", "reported", "reported"]


def test_resume_takes_up_what_had_not_begun_although_it_succeeded_the_time_before(world):
    tables(world, "a", "b")
    define(world, "f", note("step"))
    run(world, "a", "b", "f")
    run_id = new_run.queue(world.services, Start(("a", "b", "f")))
    with world.services.control.writing() as connection:
        halt(connection, run_id, "its process died.")
    assert sorted(statuses(run(world, "a", "b", "f", resume=True))) == [("a", OK), ("b", OK)]
    assert notes(world) == ["step", "step"]


def test_resuming_a_schedule_twice_still_leaves_out_what_succeeded(world):
    tables(world, "a")
    world.job("b")
    run(world, schedule="weekly")
    assert [statuses(run(world, schedule="weekly", resume=True)) for _ in range(2)] == [[("b", FAILED)]] * 2


@pytest.mark.parametrize("start", [{"resume": True}, {"from_task": "gcs_to_stg_ods"}])
def test_a_job_goes_on_from_the_task_that_failed_without_reading_the_source_again(world, monkeypatch, start):
    tables(world, "t")
    with monkeypatch.context() as patched:
        patched.setattr(run_job, "RETRY_PAUSES", ())
        patched.setattr(gcs_to_stg_ods, "_fill_stg", lambda *_: (_ for _ in ()).throw(Unavailable("it is down")))
        failed = run(world, "t")
    world.source("DROP TABLE t")
    again = run(world, "t", **start)
    assert (failed.run.status, again.run.status, again.runs.keys()) == (FAILED, OK, failed.runs.keys())
    assert len(world.rows()) == 2


def test_tasks_run_alone_in_order_and_leave_the_job_free(world):
    tables(world, "t", follow_up="absent")
    assert "Run source_to_gcs first" in run(world, "t", task="gcs_to_stg_ods").run.error
    extracted = run(world, "t", task="source_to_gcs")
    assert (extracted.run.status, statuses(extracted)) == (OK, [("t", "running")])
    assert world.services.warehouse.describe("ODS.t") is None
    assert run(world, "t", task="gcs_to_stg_ods").runs.keys() == extracted.runs.keys()
    assert len(world.rows()) == 2
    assert statuses(run(world, "t"))[0] == ("t", OK)


@pytest.mark.parametrize(
    ("names", "start", "message"),
    [
        ([], {}, "or else a schedule"),
        (["tt"], {}, "no job, group or flow tt"),
        ([], {"schedule": "weakly"}, "did you mean weekly"),
        (["t"], {"from_step": 1}, "only a flow has steps"),
        (["f"], {"task": "source_to_gcs"}, "only a job has tasks"),
        (["t"], {"task": "extract"}, "is not one of"),
        (["f"], {"from_step": 1, "resume": True}, "choose one"),
        (["f"], {"kind": "resync"}, "is a flow"),
    ],
)
def test_a_start_that_makes_no_sense_is_refused(world, names, start, message):
    tables(world, "t")
    define(world, "f", note("x"))
    with pytest.raises(ParameterError, match=message):
        run(world, *names, **start)


@pytest.mark.slow
def test_the_commands_print_the_documented_json_and_exit_codes(world):
    tables(world, "t")
    define(world, "f", ("job", "t", {"tracking": "external"}), ("sql", "SELECT 1"))
    waiting = world.cli("run", "f", "--json")
    printed = json.loads(waiting.stdout)
    counts = {"rows_extracted": 2, "rows_inserted": 2, "rows_updated": 0, "rows_deleted": 0, "rows_rejected": 0}
    job = world.services.runs.get(printed["jobs"][0]["run_id"]).summary() | counts | {"job": "t", "status": OK}
    external = "externally_defined"
    assert printed == {"status": external, "jobs": [job], "steps": [{"step_no": 1, "status": external}], "warnings": []}
    assert (waiting.returncode, world.cli("run", "f").returncode) == (0, 3)
    assert external in world.cli("flows", "status").stdout
    assert world.cli("flows", "set-status", "f", FAILED).returncode == 1
    missing = world.cli("run", "f", "--from-step", 9)
    assert (missing.returncode, missing.stderr) == (2, "error: f: it has no step 9. Start it from one of 1, 2.\n")


def test_a_load_that_was_called_over_http_queues_its_follow_up(world, functions):
    tables(world, "a", follow_up="b")
    tables(world, "b")
    for _ in range(2):
        assert functions.post("run_job", job="a", request_id="once").json()["status"] == OK
    [queued] = liveness.queued(world.services)
    local.run_here(world.services, queued)
    assert [job["job"] for job in functions.post("orchestrate", run_id=queued).json()["jobs"]] == ["a", "b"]
    assert len(world.rows("ODS.b")) == 2


@pytest.mark.parametrize(
    ("body", "status"),
    [({}, 400), ({"names": [1]}, 400), ({"names": ["x"]}, 404), ({"run_id": "x"}, 404), ({"set_status": "f"}, 400)],
)
def test_orchestrate_refuses(functions, body, status):
    assert functions.post("orchestrate", **body).status_code == status


def test_a_driver_that_slept_past_its_claim_finds_its_run_stopped(world):
    define(world, "f", note("ran"))
    services, catalog = world.services, world.services.catalog()
    run_id, _ = new_run.begin(services, catalog, Start(("f",)), liveness.driver(services, "an-execution"))
    backdate(world, "flow_runs", "expires_at", timedelta(hours=1))
    dispatch.open_containers(services, catalog, run_id)
    assert "stopped without finishing" in dispatch.end_if_done(services, run_id).error
    assert (path(run(world, "f")), notes(world)) == ([(1, OK)], ["ran"])

"""Who holds a job, and what a run that has lost it can still do."""

import subprocess
import sys
from datetime import datetime

import pytest

from oceanload.control.database import now
from oceanload.extract import connect
from oceanload.load import publish as publishing
from oceanload.model.runs import RunRequest
from oceanload.runtime.errors import AlreadyRunning, OceanloadError, Refused
from oceanload.steps import calls
from oceanload.steps.opening import open_run
from oceanload.steps.run_job import continue_run
from support.control import stored
from support.faults import fall_silent
from support.processes import eventually
from support.steps import Stepped

pytestmark = pytest.mark.warehouse_file

SECOND = "UPDATE t SET v = 'second', at = '2024-02-01 00:00:00'"
HOLD_THE_JOB = """
import sys
from oceanload.model.runs import RunRequest
from oceanload.services import Services
from oceanload.steps.opening import open_run
services = Services()
print(open_run(services, services.catalog(), "t", RunRequest(), in_process=sys.argv[1] == "whole").run_id, flush=True)
sys.stdin.read()
"""


def holder(world, how):
    command = [sys.executable, "-c", HOLD_THE_JOB, how]
    return subprocess.Popen(command, env=world.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def test_an_expired_lease_is_still_its_runs_until_another_claims_it(w):
    run = Stepped(w)
    for step in (run.extract, run.load):
        fall_silent(w)
        assert step()["done"]
        with pytest.raises(AlreadyRunning):
            w.run()
    fall_silent(w)
    assert run.close()["status"] == "completed_normally"


@pytest.mark.parametrize("steps_done", [0, 1, 2])
def test_a_run_that_was_taken_over_changes_nothing(w, steps_done):
    late = Stepped(w)
    steps = [late.extract, late.load, late.close]
    for step in steps[:steps_done]:
        step()
    fall_silent(w)
    w.source(SECOND)
    newer = w.load()
    for step in steps:
        with pytest.raises(Refused, match=f"{newer.run_id} took over"):
            step()
    assert (w.rows(columns="v"), w.watermark()) == ([("second",)], datetime(2024, 2, 1))


def test_heartbeats_keep_the_job_while_the_source_says_nothing(w, monkeypatch):
    w.configure(lease_seconds=0.4)
    run, open_source = Stepped(w), connect.open_source

    def slow(*arguments):
        three_leases_on = now() + 3 * w.services.runs.lease
        eventually(lambda: w.services.runs.state("t")["lease_expires_at"] > three_leases_on)
        return open_source(*arguments)

    monkeypatch.setattr(connect, "open_source", slow)
    assert run.finish()["rows_inserted"] == 1


@pytest.mark.slow
def test_a_process_that_does_a_whole_run_holds_the_job_only_while_it_lives(w):
    with holder(w, "whole") as process:
        dead = process.stdout.readline().strip()
        refused = w.cli("run", "t")
        assert refused.returncode == 3
        assert dead in refused.stdout + refused.stderr
        process.kill()
    assert w.load().rows_inserted == 1
    assert w.services.runs.get(dead).status == "completed_abnormally"


@pytest.mark.slow
@pytest.mark.parametrize("how", ["one step", "whole"])
def test_a_run_that_is_carried_on_elsewhere_outlives_the_process_that_opened_it(w, how):
    with holder(w, how) as process:
        run = w.services.runs.get(process.stdout.readline().strip())
        if how == "whole":
            w.services.runs.renew_lease(run)
        process.kill()
    with pytest.raises(AlreadyRunning):
        w.run()
    assert continue_run(w.services, run).rows_inserted == 1


def test_a_job_that_is_renamed_does_not_overlap_its_former_self(w):
    late = Stepped(w)
    late.extract()
    with w.services.control.writing() as connection:
        connection.execute("UPDATE job_parameters SET job_name = 'renamed', ods_table = 'ODS.t'")
    with pytest.raises(AlreadyRunning):
        w.run("renamed")
    fall_silent(w)
    w.source(SECOND)
    w.load("renamed")
    for wake in (late.load, lambda: w.services.runs.reopen(late.run, False)):
        with pytest.raises(Refused):
            wake()
    assert w.rows(columns="v") == [("second",)]


def test_a_failed_run_can_be_reopened_only_while_it_is_the_last(w):
    first = Stepped(w)
    failed = calls.fail(w.services, first.run, OceanloadError("cancelled."))
    w.services.runs.reopen(failed, False)
    assert first.finish()["status"] == "completed_normally"
    with pytest.raises(Refused):
        w.services.runs.reopen(failed, False)

    failed = calls.fail(w.services, Stepped(w).run, OceanloadError("cancelled."))
    w.load()
    with pytest.raises(Refused):
        w.services.runs.reopen(failed, False)


def test_a_late_failure_does_not_free_the_job_of_the_run_that_took_over(w):
    late = open_run(w.services, w.services.catalog(), "t", RunRequest())
    fall_silent(w)
    newer = Stepped(w)
    calls.fail(w.services, late, OceanloadError("too late."))
    assert [state.lease_run_id for state in stored(w, "job_state")] == [newer.run_id]


def test_rows_that_vanish_from_stg_do_not_move_the_watermark(any_world, delta_table, monkeypatch):
    w, publish = delta_table(any_world), publishing.publish
    w.load()
    w.source(SECOND)

    def after_another_loader(*given):
        w.execute("UPDATE STG.t SET v = 'foreign', meta_run_id = 'another loader' WHERE TRUE")
        return publish(*given)

    with monkeypatch.context() as meddling:
        meddling.setattr(publishing, "publish", after_another_loader)
        assert "something else writes to it" in w.run().error
    assert (w.rows(columns="v"), w.watermark()) == ([("first",)], datetime(2024, 1, 1))
    w.load()
    assert w.rows(columns="v") == [("second",)]


def test_a_refresh_that_resumes_on_an_emptied_stg_leaves_ods_alone(w, monkeypatch):
    w.job(additional_filter=None)
    w.load()
    with monkeypatch.context() as failing:
        failing.setattr(publishing, "publish", lambda *_: 1 / 0)
        failed = w.run()
    w.execute("DELETE FROM STG.t")
    assert "holds 0 of this run's 1 rows" in continue_run(w.services, w.services.runs.reopen(failed, True)).error
    assert w.rows(columns="v") == [("first",)]


def test_a_whole_load_that_dies_after_changing_ods_is_not_forgotten(w, monkeypatch):
    """The filter is put back, so the fingerprint is again the watermark's, and ODS lacks a row from before it."""
    w.source("INSERT INTO t VALUES (2, 'later', '2024-02-01 00:00:00')")
    w.load()
    w.job(filter="id = 2")
    publish = publishing.publish
    with monkeypatch.context() as dying:
        dying.setattr(publishing, "publish", lambda *given: publish(*given) / 0)
        assert w.run(kind="resync").error
    assert w.rows(columns="id") == [(2,)]
    w.job(filter=None)
    assert "did not finish" in w.load().warnings[0]
    assert w.rows(columns="id") == [(1,), (2,)]

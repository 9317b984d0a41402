"""Each event is raised when it should be, and once."""

from datetime import timedelta

import pytest

from oceanload.model.events import EVENTS
from oceanload.operate.events.durations import estimates
from oceanload.operate.flows import liveness, local, new_run
from oceanload.operate.flows.start import Start
from oceanload.steps.get_last_extract import get_last_extract
from oceanload.steps.run_job import continue_run
from support.alerts import rule, watch
from support.control import backdate, stored

MINUTE = timedelta(minutes=1)


@pytest.fixture(autouse=True)
def every_event(w, hook):
    rule(w, ", ".join(name for name in EVENTS if name != "success"))


def lasted(w, run, minutes, days_ago=0):
    backdate(w, "job_control", "started_at", minutes * MINUTE, run_id=run.run_id)
    backdate(w, "job_control", "started_at finished_at", timedelta(days=days_ago), run_id=run.run_id)


def open_for(w, minutes):
    run = w.services.runs.get(get_last_extract(w.services, "t")["run_id"])
    lasted(w, run, minutes)
    return run


def test_failure(w, hook):
    w.load()
    run = w.run("broken")
    watch(w), watch(w)
    [sent] = hook.taken
    assert sent == {
        "id": hook.requests[0].headers["Idempotency-Key"],
        "event": "failure",
        "message": run.error,
        "job": "broken",
        "run_id": run.run_id,
        "status": "completed_abnormally",
        "verdict": "failed",
        "owner": None,
        "schedule": "weekly",
    }


def test_success_but_not_a_skip(w, hook):
    rule(w, "success")
    w.load()
    w.job(enabled="false")
    assert w.run().status == "skipped"
    watch(w)
    assert hook.events == ["success"]
    assert hook.taken[0]["message"].startswith("t: the load read 1 rows in ")


def test_warning(w, hook):
    w.job(column_types="v:integer")
    run = w.load()
    watch(w)
    assert hook.events == ["not_in_step", "warning"]
    assert run.warnings[0] in hook.taken[1]["message"]


def test_drift_is_told_once_though_it_stays(w, hook):
    rule(w, "drift")
    w.job(on_add_field="ignore")
    w.load()
    w.source("ALTER TABLE t ADD COLUMN extra TEXT")
    w.load(), w.load()
    watch(w)
    assert hook.events == ["drift"]
    assert "extra" in hook.taken[0]["message"]


def test_under_min_is_for_runs_that_succeed(w, hook):
    rule(w, "under_min")
    w.job(min_duration="30"), w.job("broken", min_duration="30")
    w.run("broken"), w.load()
    lasted(w, w.load(), 31)
    watch(w)
    assert [(body["event"], body["job"]) for body in hook.taken] == [("under_min", "t")]
    assert "min_duration is 30m" in hook.taken[0]["message"]


@pytest.mark.parametrize(("column", "event"), [("max_duration", "over_max"), ("estimated_duration", "over_estimate")])
def test_an_overrun_is_told_while_the_run_goes_and_not_again_at_its_end(w, hook, column, event):
    w.job(**{column: "1h"})
    run = open_for(w, 30)
    assert watch(w) == {"running": 1, "actions_done": 0, "actions_failed": 0}
    lasted(w, run, 31)
    watch(w), watch(w)
    assert [(body["event"], body["status"]) for body in hook.taken] == [(event, "running")]

    assert continue_run(w.services, run).status == "completed_normally"
    watch(w)
    assert hook.events == [event]


def test_an_overrun_between_two_watches_is_told_at_the_end(w, hook):
    w.job(max_duration="90s")
    lasted(w, w.load(), 2)
    watch(w)
    assert hook.events == ["over_max"]


def test_durations_do_not_bind_a_resync(w, hook):
    rule(w, "over_max, under_min")
    w.job(max_duration="1m", min_duration="10h")
    lasted(w, w.load(kind="resync"), 60)
    watch(w)
    assert hook.taken == []


def test_a_resumed_run_is_timed_from_its_resumption_and_can_fail_again(w, hook):
    w.job("broken", max_duration="1h")
    run = w.run("broken")
    watch(w)
    lasted(w, run, 0, days_ago=1)
    run = w.services.runs.reopen(run, in_process=True)
    watch(w)
    continue_run(w.services, run)
    watch(w)
    assert hook.events == ["failure", "failure"]


def test_an_estimate_is_learnt_and_only_a_clear_overrun_is_told(w, hook):
    rule(w, "over_estimate")
    for days_ago, minutes in ((5, 10), (4, 12), (3, 11), (2, 14), (1, 30)):
        lasted(w, w.load(), minutes, days_ago)
    watch(w)
    assert hook.events == ["over_estimate"]
    assert "the run took 30m" in hook.taken[0]["message"]
    assert "it usually takes 1" in hook.taken[0]["message"]


def test_exclude_abnormal(w):
    def minutes():
        found = estimates(w.services.control, w.services.catalog())
        assert list(found) == ["t"]
        return found["t"].duration // (10 * MINUTE) * 10, found["t"].learnt

    lasted(w, w.load(), 20)
    w.job(source_table="gone")
    lasted(w, w.run(), 60), lasted(w, w.run(), 60)
    assert minutes() == (60, True)
    w.job(exclude_abnormal="yes")
    assert minutes() == (20, True)
    w.job(estimated_duration="40.5")
    assert minutes() == (40, False)


def test_a_stalled_run_is_told_and_can_still_go_on(w, hook):
    run = open_for(w, 0)
    backdate(w, "job_state", "lease_expires_at", timedelta(hours=1))
    watch(w), watch(w)
    assert hook.events == ["stalled"]
    assert continue_run(w.services, run).status == "completed_normally"


def test_jobs_that_a_dead_execution_never_began(w, hook):
    driver = liveness.driver(w.services, "an-execution")
    new_run.begin(w.services, w.services.catalog(), Start(schedule="weekly"), driver)
    watch(w)
    assert hook.taken == []
    backdate(w, "flow_runs", "expires_at", timedelta(hours=1))
    watch(w), watch(w)
    assert hook.events == ["stalled"]
    assert hook.taken[0]["message"].startswith("schedule weekly: the run stopped without finishing, so broken, t did")


def test_a_flow_that_fails_outside_any_job(w, hook):
    w.put("flow_steps", flow_name="close", step_no=1, action="sql", target="DELETE FROM ODS.nowhere")
    rule(w, "failure", applies_to="CLOSE")
    local.run(w.services, Start(names=("close",)))
    watch(w), watch(w)
    assert [(body["event"], body["job"]) for body in hook.taken] == [("failure", "close")]
    assert "nowhere" in hook.taken[0]["message"]


@pytest.mark.parametrize(
    ("applies_to", "told"), [("BROKEN", 1), ("t", 0), ("t, all", 1), ("inner", 1), ("nightly", 1), ("weekly", 0)]
)
def test_applies_to(w, hook, applies_to, told):
    w.put("job_groups", name="all", schedule="nightly"), w.put("job_groups", name="inner", parent_group="all")
    w.job("broken", parent_group="inner")
    rule(w, "failure", applies_to=applies_to)
    w.run("broken")
    watch(w)
    assert len(hook.taken) == told


def test_a_new_rule_does_not_tell_old_news(w, hook):
    rule(w, "failure", enabled="false")
    w.run("broken")
    watch(w)
    lasted(w, w.run("broken"), 0, days_ago=30)
    rule(w, "failure", enabled="true")
    watch(w)
    assert hook.taken == []
    assert [run.announced for run in stored(w, "job_control")] == [True, True]

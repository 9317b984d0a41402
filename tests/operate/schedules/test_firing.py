"""When schedules fire, what a firing runs, which firings are missed, and the forecast."""

import json
from datetime import datetime, timedelta
from itertools import islice

import pytest
from flask import Request

from oceanload.control.database import now
from oceanload.http import handling
from oceanload.http.watch import watch as watch_function
from oceanload.model.schedule import Schedule, cron, live_schedules, parse_schedule
from oceanload.operate.schedules.background import LocalScheduler
from oceanload.operate.schedules.forecast import MAX_RUNS, forecast
from oceanload.steps.get_last_extract import get_last_extract
from support.alerts import TABLE, rule, watch, webhook
from support.control import backdate, stored

MONDAY = datetime(2024, 3, 4, 5)
SECOND, HOUR, DAY = timedelta(seconds=1), timedelta(hours=1), timedelta(days=1)


@pytest.fixture
def w(world):
    world.source(TABLE)
    world.job()
    return world


def tick(w, clock, moment):
    for thread in clock.fire_due(w.services.catalog(), moment):
        thread.join()
    return [run.job_name for run in stored(w, "job_control")]


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        (datetime(2024, 3, 30), ["30 01:30", "31 01:00", "01 00:30"]),
        (datetime(2024, 10, 26), ["26 00:30", "27 00:30", "28 01:30"]),
    ],
)
def test_a_daily_time_fires_once_a_day_when_the_clocks_change(start, expected):
    schedule = Schedule("nightly", "30 2 * * *", "Europe/Brussels")
    firings = list(islice(schedule.firings(start), 3))
    assert [f"{firing:%d %H:%M}" for firing in firings] == expected
    for minutes in range(0, 2 * 24 * 60, 5):
        moment = firings[0] + timedelta(minutes=minutes)
        assert schedule.latest(moment) == max(firing for firing in firings if firing <= moment), moment


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ("0 5 * jan mon-fri", "0 5 * JAN MON-FRI"),
        ("*/60 */24 * * *", "0 0 * * *"),
        ("5/15 */6 */2 * *", "5-59/15 */6 */2 * *"),
        ("0 5 */2 * 1", "0 5 1-31/2 * 1"),
    ],
)
def test_a_schedule_is_put_in_the_form_that_cloud_scheduler_documents(written, sent):
    assert cron(written) == sent


@pytest.mark.parametrize("written", ["*/90 * * * *", "0 */36 * * *", "0 22-2 * * *", "0 5 * * FRI-MON", "0 5 L,1 * *"])
def test_a_schedule_that_cannot_mean_what_it_says_is_refused(written):
    with pytest.raises(ValueError, match="is not a schedule"):
        cron(written)


def test_a_schedule_with_both_day_fields_fires_on_either():
    schedule = parse_schedule({"name": "s", "cron": "0 5 */2 * 1"})
    assert [firing.day for firing in islice(schedule.firings(datetime(2024, 3, 1)), 5)] == [1, 3, 4, 5, 7]


def test_only_enabled_and_valid_schedules_fire(w):
    w.put("schedules", name="off", cron="* * * * *", enabled="false"), w.put("schedules", name="bad", cron="x")
    live = {schedule.name: schedule for schedule in live_schedules(w.services.catalog())}
    assert not live.keys() & {"off", "bad", "manual"}
    assert next(live["weekly"].firings(MONDAY - SECOND)) == MONDAY
    assert next(live["weekly"].firings(MONDAY)) == MONDAY + 7 * DAY


def test_a_firing_runs_its_jobs_once_even_across_a_restart(w):
    w.job("by_hand", source_table="t", schedule="manual"), w.job("off", source_table="t", enabled="false")
    clock = LocalScheduler(w.services)
    assert tick(w, clock, MONDAY - SECOND) == []
    assert tick(w, clock, MONDAY) == ["t"]
    assert tick(w, clock, MONDAY + SECOND) == ["t"]
    assert tick(w, LocalScheduler(w.services), MONDAY + 60 * SECOND) == ["t"]
    assert w.rows(columns="id, v") == [(1, "a")]
    assert tick(w, LocalScheduler(w.services), MONDAY + 7 * DAY + 60 * SECOND) == ["t", "t"]


def test_no_firing_is_made_up_from_before_an_edit_or_from_long_ago(w):
    assert tick(w, LocalScheduler(w.services), MONDAY + SECOND) == []
    assert tick(w, LocalScheduler(w.services), MONDAY + 7 * DAY + HOUR) == []
    w.put("schedules", name="weekly", cron="59 5 * * *")
    assert tick(w, LocalScheduler(w.services), MONDAY + 7 * DAY + HOUR) == []


@pytest.fixture
def overdue(w):
    """The schedule was due two hours ago, and the watch has known it for longer."""
    due = now() - 2 * HOUR
    w.put("schedules", name="weekly", cron=f"{due.minute} {due.hour} * * *")
    with webhook(w) as hook:
        rule(w, "missed_run", applies_to="t")
        watch(w)
        assert hook.taken == []
        backdate(w, "schedule_state", "seen_at", DAY)
        yield hook, due


def test_a_run_that_never_came_is_told_once_and_logged_for_monitoring(w, overdue, monkeypatch, capsys):
    hook, due = overdue
    monkeypatch.setattr(handling, "shared_services", lambda: w.services)
    for _ in range(2):
        assert watch_function(Request.from_values(method="POST", data="{}")).status_code == 200
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [(line["event"], line["severity"]) for line in lines] == [("missed_run", "ERROR"), *[("watch", "INFO")] * 2]
    assert hook.events == ["missed_run"]
    assert f"schedule weekly: the run that was due at {due:%Y-%m-%d %H:%M} UTC" in hook.taken[0]["message"]


@pytest.mark.parametrize("excuse", ["it came", "disabled", "edited", "no jobs"])
def test_no_run_is_missed(w, overdue, excuse):
    hook, due = overdue
    if excuse == "it came":
        assert tick(w, LocalScheduler(w.services), due) == ["t"]
    elif excuse == "no jobs":
        w.job(schedule="manual")
    else:
        w.put("schedules", name="weekly", **{"enabled": "no"} if excuse == "disabled" else {"timezone": "Etc/UTC"})
    watch(w)
    assert hook.taken == []


def test_forecast(w):
    w.put("schedules", name="nightly", cron="30 2 * * *", timezone="Europe/Brussels")
    w.job("given", schedule="nightly", estimated_duration="90"), w.job("new"), w.job("by_hand", schedule="manual")
    backdate(w, "job_control", "started_at", 2 * HOUR, run_id=w.load().run_id)
    get_last_extract(w.services, "t")
    going, *coming = forecast(w.services.control, w.services.catalog(), MONDAY - 5 * HOUR, MONDAY + 21 * HOUR)
    assert (going.name, going.running, (going.ends_at - going.starts_at) // HOUR) == ("t", True, 2)
    assert [(run.name, f"{run.starts_at:%a %H:%M}", run.ends_at and f"{run.ends_at:%H}") for run in coming] == [
        ("given", "Mon 01:30", "03"),
        ("new", "Mon 05:00", None),
        ("t", "Mon 05:00", "07"),
        ("given", "Tue 01:30", "03"),
    ]


def test_the_forecast_command(w):
    w.job(estimated_duration="1h 30m")
    line = w.cli("forecast").stdout.splitlines()[-1].split()
    assert line[:3] + line[4:6] + line[7:] == ["t", "weekly", "Mon", "05:00", "Mon", "06:30", "1h", "30m"]
    w.put("schedules", name="weekly", cron="* * * * *")
    runs = w.cli_json("forecast", "--days", 366)["runs"]
    assert len(runs) == MAX_RUNS
    assert datetime.fromisoformat(runs[0]["ends_at"]) - datetime.fromisoformat(runs[0]["starts_at"]) == 1.5 * HOUR

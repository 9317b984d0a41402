"""`schedules sync`, through Google's client against a fake of Cloud Scheduler."""

import json

import pytest
from flask import Request
from google.cloud.scheduler_v1 import Job

from oceanload.http import handling
from oceanload.http.schedules import sync_schedules
from oceanload.operate.schedules.cloud import Deployment, job_id
from oceanload.operate.schedules.sync import sync
from oceanload.runtime.errors import Unavailable
from support.scheduler import ACCOUNT, LOCATION, fake_scheduler


@pytest.fixture
def scheduler(monkeypatch):
    with fake_scheduler() as fake:
        for name, value in fake.env.items():
            monkeypatch.setenv(name, value)
        yield fake


def synced(world):
    outcome = sync(world.services.control, Deployment.from_env())
    outcome.raise_problems()
    return [f"{change.action} {change.schedule}" for change in outcome.changes]


def job(scheduler, name="weekly"):
    return scheduler.jobs[job_id("erp", name)]


def test_the_default_schedule_starts_the_workflow_on_mondays(world, scheduler):
    assert synced(world) == ["create weekly"]
    made, target = job(scheduler), job(scheduler).http_target
    assert (made.schedule, made.time_zone) == ("0 5 * * 1", "UTC")
    assert target.uri == f"https://workflowexecutions.googleapis.com/v1/{LOCATION}/workflows/erp/executions"
    assert (target.http_method.name, target.oauth_token.service_account_email) == ("POST", ACCOUNT)
    assert json.loads(json.loads(target.body)["argument"]) == {"schedule": "weekly"}
    assert synced(world) == []
    assert len(scheduler.writes) == 1


def test_a_schedule_through_its_life(world, scheduler):
    synced(world)
    world.put("schedules", name="weekly", cron=" 30  2 * * SUN", timezone="europe/brussels")
    assert synced(world) == ["update weekly"]
    assert (job(scheduler).schedule, job(scheduler).time_zone) == ("30 2 * * SUN", "Europe/Brussels")

    world.put("schedules", name="weekly", enabled="No", cron="not yet decided")
    assert (synced(world), synced(world)) == (["pause weekly"], [])
    assert job(scheduler).state == Job.State.PAUSED

    world.put("schedules", name="weekly", enabled="", cron="0 1 * * *")
    assert synced(world) == ["resume weekly", "update weekly"]
    assert (job(scheduler).state, job(scheduler).schedule) == (Job.State.ENABLED, "0 1 * * *")

    with world.services.control.writing() as connection:
        connection.execute("DELETE FROM schedules")
    world.put("schedules", name="never_on", cron="* * * * *", enabled="false")
    assert synced(world) == ["delete weekly"]
    assert scheduler.jobs == {}


def test_jobs_of_others_are_left_alone(world, scheduler):
    ours = Deployment.from_env()
    others = ["housekeeping-erp-watch", "erp-weekly", "erp-by-hand-0123abcd", "erp", job_id("erp-test", "weekly")]
    for name in others:
        scheduler.jobs[name] = Job(name=f"{ours.location}/jobs/{name}", state=Job.State.ENABLED)
    world.put("schedules", name="test-weekly", cron="0 0 * * *")
    assert synced(world) == ["create test-weekly", "create weekly"]
    assert synced(world) == []
    assert len(scheduler.jobs) == len(others) + 2
    assert scheduler.writes == [f"POST /v1/{LOCATION}/jobs"] * 2


def test_any_name_gets_a_job_of_its_own(world, scheduler):
    names = ["month end", "month/end", "month_end", 'Größe "x"', "x" * 128]
    for name in names:
        world.put("schedules", name=name, cron="0 0 1 * *")
    synced(world)
    arguments = [json.loads(json.loads(each.http_target.body)["argument"]) for each in scheduler.jobs.values()]
    assert sorted(argument["schedule"] for argument in arguments) == sorted([*names, "weekly"])
    assert synced(world) == []


@pytest.mark.parametrize(
    ("damage", "repair"),
    [
        ({"http_target": {"uri": "https://example.com"}, "description": ""}, ["update weekly"]),
        ({"state": Job.State.UPDATE_FAILED}, ["update weekly"]),
        ({"state": Job.State.PAUSED}, ["resume weekly"]),
        ({"state": Job.State.DISABLED}, ["delete weekly", "create weekly"]),
    ],
)
def test_a_damaged_job_is_repaired(world, scheduler, damage, repair):
    synced(world)
    whole = Job(job(scheduler))
    for name, value in damage.items():
        setattr(job(scheduler), name, value)
    assert synced(world) == repair
    assert job(scheduler) == whole


def test_a_bad_row_keeps_its_job_and_stops_no_other(world, scheduler):
    synced(world)
    world.put("schedules", name="weekly", cron="every monday")
    world.put("schedules", name="Manual", cron="0 0 * * *")
    world.put("schedules", name="yearly", cron="0 0 1 1 *")
    result = world.cli("schedules", "sync")
    assert (result.returncode, result.stdout) == (2, "create yearly: 0 0 1 1 * (UTC)\n")
    assert "schedule weekly: 'every monday' is not a schedule" in result.stderr
    assert "schedule Manual: " in result.stderr
    assert [each.schedule for each in scheduler.jobs.values()] == ["0 5 * * 1", "0 0 1 1 *"]


def test_a_refusal_stops_no_other_and_the_next_sync_makes_it_up(world, scheduler):
    world.put("schedules", name="daily", cron="0 0 * * *")
    scheduler.refuse = {"erp-daily": 503}
    with pytest.raises(Unavailable, match="schedule daily: Cloud Scheduler is not answering"):
        synced(world)
    assert list(scheduler.jobs) == [job_id("erp", "weekly")]
    scheduler.refuse = {}
    assert synced(world) == ["create daily"]


def test_a_dry_run_changes_nothing(world, scheduler):
    result = world.cli("schedules", "sync", "--dry-run")
    assert result.stdout == "create weekly: 0 5 * * 1 (UTC)\nDry run, so nothing was changed.\n"
    assert (result.returncode, scheduler.writes) == (0, [])


def test_with_no_deployment_the_command_points_to_serve(world):
    result = world.cli("schedules", "sync")
    assert result.returncode == 2
    assert "OCEANLOAD_WORKFLOW" in result.stderr
    assert "oceanload serve" in result.stderr


def test_the_function_opens_neither_bucket_nor_warehouse(world, scheduler, monkeypatch):
    world.configure(warehouse="not://a warehouse", bucket="not a bucket")
    monkeypatch.setattr(handling, "shared_services", lambda: world.services)

    def call():
        reply = sync_schedules(Request.from_values(method="POST", data="{}"))
        return reply.status_code, reply.json

    assert call() == (200, {"changes": [{"schedule": "weekly", "action": "create"}]})
    world.put("schedules", name="weekly", timezone="Mars")
    status, body = call()
    assert (status, "Fix timezone" in body["error"]) == (400, True)
    scheduler.refuse = {"/jobs": 403}
    assert call()[1]["error"].startswith("Cloud Scheduler refused")

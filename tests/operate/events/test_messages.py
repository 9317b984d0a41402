"""People get one message for each cause, and programs one call for each job."""

from datetime import timedelta

import pytest

from oceanload.model.catalog import Catalog
from oceanload.model.causes import group_by_cause
from oceanload.operate.flows import dispatch, jobs, liveness, local, new_run
from oceanload.operate.flows.report import report
from oceanload.operate.flows.start import Start
from oceanload.steps.run_job import continue_run
from support.alerts import rule, watch
from support.control import backdate
from support.mail import mail_server

GONE = ("gone_a", "gone_b", "gone_c")


@pytest.fixture
def monday(w):
    w.configure(console_url="https://console.example/")
    w.job("broken", source_table="t", key_columns="idd")
    for name in GONE:
        w.job(name, source_table=f"{name}_table", owner="bo@example.com" if name == "gone_c" else "cy@example.com")
    return w


def start_slowly(w):
    """Starts the three jobs, and gives a function that runs the next of them."""
    services, catalog = w.services, w.services.catalog()
    run_id, _ = new_run.begin(services, catalog, Start(GONE), liveness.driver(services, None))
    flow_run = report(services, run_id).run

    def run_next():
        task = dispatch.take(services, catalog, run_id, flow_run.started_at)
        run = continue_run(services, jobs.begin(services, catalog, flow_run, task), catalog=catalog)
        jobs.finish(services, catalog, task, run)
        watch(w)

    return run_next


def titles(hook):
    return [body["text"].splitlines()[0].removeprefix("oceanload failure: ") for body in hook.taken if "text" in body]


def test_a_command_sends_one_message_for_each_cause_and_one_webhook_for_each_job(monday, hook):
    rule(monday, "failure", "slack", name="people"), rule(monday, "failure", name="program")
    monday.cli("run", "--schedule", "weekly", "--parallel", "1")
    assert sorted(titles(hook)) == ["3 jobs of weekly", "broken"]
    assert sorted(body["job"] for body in hook.taken if "job" in body) == ["broken", *GONE]
    (text,) = (body["text"] for body in hook.taken if "3 jobs" in body.get("text", ""))
    (start,) = monday.cli_json("runs")["runs"]
    assert "gone_a, gone_b, gone_c" in text and text.count("is not in the source") == 1
    assert text.endswith(f"Console: https://console.example/runs/{start['id']}")


def test_each_owner_is_mailed_about_their_own_jobs_and_a_card_has_the_link(monday, hook):
    with mail_server() as box:
        monday.put("connections", name="mail", url=f"smtp://{box.address}?from=etl@example.com")
        rule(monday, "failure", "email", target="mail"), rule(monday, "failure", "teams", name="card")
        started = local.run(monday.services, Start(GONE))
        watch(monday)
    mails = {recipient: mail.get_content() for (recipient,), mail in box.mails}
    assert len(box.mails) == 2 and "gone_a, gone_b" in mails["cy@example.com"]
    assert "gone_a" not in mails["bo@example.com"]
    (card,) = (body["attachments"][0]["content"] for body in hook.taken)
    assert card["actions"][0]["url"] == f"https://console.example/runs/{started.run.run_id}"


def test_a_hung_job_delays_a_message_by_minutes_and_a_repeat_waits_longer(monday, hook):
    rule(monday, "failure", "slack")
    run_next = start_slowly(monday)
    run_next()
    assert titles(hook) == []
    backdate(monday, "event_outbox", "raised_at", timedelta(minutes=6))
    run_next()
    assert titles(hook) == ["2 jobs of gone_a, gone_b, gone_c"]
    run_next()
    assert titles(hook)[1:] == ["gone_c"]


def test_a_cause_that_people_know_of_is_repeated_at_most_once_an_hour(monday, hook):
    rule(monday, "failure", "slack")
    run_next = start_slowly(monday)
    for _ in range(2):
        run_next()
        backdate(monday, "event_outbox", "raised_at", timedelta(minutes=6))
        watch(monday)
    assert titles(hook) == ["gone_a"]
    backdate(monday, "event_outbox", "raised_at", timedelta(hours=1))
    watch(monday)
    assert titles(hook) == ["gone_a", "gone_b"]


def test_a_message_outlives_a_dead_run_and_a_refusal(monday, hook):
    rule(monday, "failure", "slack")
    run_next = start_slowly(monday)
    run_next(), run_next()
    backdate(monday, "flow_runs", "expires_at", timedelta(days=1))
    hook.statuses = [503]
    watch(monday)
    backdate(monday, "event_outbox", "due_at", timedelta(days=1))
    watch(monday), watch(monday)
    assert titles(hook) == ["2 jobs of gone_a, gone_b, gone_c"]
    assert len(hook.requests) == 2 and len({request.headers["Idempotency-Key"] for request in hook.requests}) == 1


def test_messages_have_one_cause_if_only_their_own_names_and_numbers_differ():
    tables = {"A": "public.orders", "B": "items", "C": "source", "D": "d", "E": "e", "F": "f"}
    rows = [{"job_name": job, "source_table": table} for job, table in tables.items()]
    said = {
        "A": "permission denied for table orders.",
        "B": "permission denied for table items.",
        "C": "permission denied for table lookups.",
        "D": "110 of 1,200 rows of ODS.D are gone.",
        "E": "7 of 9 rows of ODS.E are gone.",
        "F": "permission denied for table lookups.",
    }
    causes = group_by_cause(Catalog({"job_parameters": rows}), said, lambda job: (job, said[job]))
    assert [("".join(c.members), "".join(c.examples)) for c in causes] == [("AB", "A"), ("CF", "C"), ("DE", "DE")]

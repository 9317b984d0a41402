"""Each action, against real HTTP and SMTP servers."""

import json
from datetime import timedelta

import pytest

from oceanload.control import outbox
from oceanload.operate.flows.run_controls import cancel
from oceanload.steps.get_last_extract import get_last_extract
from oceanload.steps.run_job import continue_run
from support.alerts import rule, watch
from support.control import backdate, stored
from support.mail import mail_server, self_signed

MARKUP = "<!channel> & [a](b) Größe"


def mail_rule(w, url, **cells):
    w.put("connections", name="mail", url=url)
    rule(w, "failure", "email", target="mail", **{"recipients": "a@example.com; b@example.com"} | cells)
    return w.run("broken")


def last_error(w):
    return outbox.undelivered(w.services.control)[0].error


def test_log_goes_to_standard_error_of_a_command(w):
    rule(w, "Success", " LOG ")
    result = w.cli("run", "t", "--json")
    assert json.loads(result.stdout)["status"] == "completed_normally"
    assert result.stderr.count("success: t: the load read 1 rows") == 1


def test_slack_gets_text_that_cannot_mention_anybody(w, hook):
    w.job("broken", source_table=MARKUP)
    rule(w, "failure", "slack")
    run = w.run("broken")
    watch(w)
    [body] = hook.taken
    assert body["text"].startswith("oceanload failure: broken\nbroken: ")
    assert "&lt;!channel&gt; &amp; [a](b) Größe" in body["text"]
    assert run.run_id in body["text"]
    assert hook.requests[0].headers["Content-Type"] == "application/json"


def test_teams_gets_an_adaptive_card(w, hook):
    w.job("broken", source_table=MARKUP)
    rule(w, "failure", "teams")
    run = w.run("broken")
    watch(w)
    [attachment] = hook.taken[0]["attachments"]
    assert (hook.taken[0]["type"], attachment["contentType"]) == ("message", "application/vnd.microsoft.card.adaptive")
    texts = [text for block in attachment["content"]["body"] for text in block["inlines"]]
    assert {text["type"] for text in texts} == {"TextRun"}
    assert [text["text"] for text in texts[:2]] == ["oceanload failure: broken", run.error]


def test_email(w):
    w.job("broken", source_table=MARKUP)
    with mail_server() as box:
        run = mail_rule(w, f"smtp://{box.address}?from=etl+alerts@example.com")
        watch(w), watch(w)
    [(recipients, mail)] = box.mails
    assert recipients == ["a@example.com", "b@example.com"]
    assert (mail["From"], mail["Subject"]) == ("etl+alerts@example.com", "oceanload failure: broken")
    assert mail.get_content().splitlines()[0] == run.error


def test_email_goes_to_the_owner_by_default(w):
    with mail_server() as box:
        mail_rule(w, f"smtp://{box.address}?from=etl@example.com", recipients=None, applies_to="t")
        w.job(source_table="gone")
        w.run()
        watch(w)
    assert [recipients for recipients, _ in box.mails] == [["anna@example.com"]]


def test_an_owner_cannot_add_headers_or_recipients(w):
    w.job("broken", owner="a@example.com\nBcc: b@example.com")
    with mail_server() as box:
        mail_rule(w, f"smtp://{box.address}?from=etl@example.com", recipients=None)
        watch(w)
    assert box.mails == []
    assert "recipients is blank" in last_error(w)


@pytest.mark.parametrize("scheme", ["smtp", "smtps"])
def test_a_password_goes_only_over_tls_to_a_server_that_is_trusted(w, scheme, monkeypatch):
    certificate = self_signed(w.folder)
    with mail_server(certificate, tls_at_once=scheme == "smtps") as box:
        monkeypatch.setenv("MAIL_URL", f"{scheme}://etl%40example.com:p%40ssw0rd@{box.address}")
        mail_rule(w, "env:MAIL_URL")
        watch(w)
        assert box.logins == []
        assert "CERTIFICATE_VERIFY_FAILED" in last_error(w)

        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        backdate(w, "event_outbox", "due_at", timedelta(hours=1))
        watch(w)
    assert box.logins == [("etl@example.com", "p@ssw0rd")]
    assert len(box.mails) == 1


def test_a_password_is_not_sent_in_the_clear_unasked(w):
    with mail_server() as box:
        mail_rule(w, f"smtp://etl:hunter22@{box.address}?from=etl@example.com")
        watch(w)
    assert (box.logins, box.mails) == ([], [])
    assert "offers no TLS" in last_error(w)


def test_mail_that_was_put_off_is_retried_but_mail_that_some_took_is_not(w):
    with mail_server() as box:
        box.replies = {"MAIL": "451 try later"}
        mail_rule(w, f"smtp://{box.address}?from=etl@example.com")
        watch(w)
        assert "try later" in last_error(w)
        box.replies = {"RCPT TO:<b@": "550 no such user", "QUIT": "421 going down"}
        for _ in range(2):
            backdate(w, "event_outbox", "due_at", timedelta(days=1))
            watch(w)
    assert [recipients for recipients, _ in box.mails] == [["a@example.com"]]


def test_stop_ends_a_hung_run_with_ods_as_it_was(w, hook):
    w.job(max_duration="1h")
    w.load()
    w.source("UPDATE t SET v = 'b'")
    rule(w, "over_max", "stop", name="stopper")
    rule(w, "failure")
    run = w.services.runs.get(get_last_extract(w.services, "t")["run_id"])
    backdate(w, "job_control", "started_at", timedelta(hours=2), run_id=run.run_id)
    watch(w)
    stopped = continue_run(w.services, run)
    assert (stopped.status, stopped.stopped_by) == ("completed_abnormally", "cancel")
    assert "rule stopper stopped it" in stopped.error
    assert hook.events == ["failure"]
    assert w.rows(columns="v") == [("a",)]
    w.load()
    assert w.rows(columns="v") == [("b",)]


def test_run_starts_another_job_before_the_command_ends(w):
    rule(w, "failure", "run", target="T", applies_to="broken")
    assert w.cli("run", "broken").returncode != 0
    assert w.rows(columns="id, v") == [(1, "a")]
    assert sorted(run.job_name for run in stored(w, "job_control")) == ["broken", "t"]


def test_run_cannot_go_round_for_ever(w):
    w.job("worse")
    rule(w, "failure", "run", name="there", target="worse", applies_to="broken")
    rule(w, "failure", "run", name="back", target="broken", applies_to="worse")
    w.cli("run", "broken")
    assert sorted(run.job_name for run in stored(w, "job_control")) in (
        ["broken", "worse"],
        ["broken", "broken", "worse"],
    )
    assert all(run.finished_at for run in stored(w, "flow_runs"))


def test_run_does_not_undo_a_cancellation(w):
    rule(w, "failure", "run", target="t")
    cancel(w.services, get_last_extract(w.services, "t")["run_id"])
    watch(w)
    assert stored(w, "flow_runs") == []

"""An alert that fails is retried, is sent once, and never fails a load."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from oceanload.control import outbox
from oceanload.model.events import live_rules
from oceanload.operate.events import emitter
from support.alerts import SECRET_PATH, rule, watch
from support.control import backdate, stored
from support.processes import HOST, free_port


def later(w):
    backdate(w, "event_outbox", "due_at", timedelta(days=1))
    return watch(w)


@pytest.mark.parametrize("status", [302, 404, 429, 503])
def test_a_refused_alert_is_sent_again_under_the_same_key(w, hook, status):
    rule(w, "failure")
    hook.statuses = [status]
    w.run("broken")
    assert watch(w)["actions_failed"] == 1
    assert [entry.error for entry in outbox.undelivered(w.services.control)] == [
        f"the webhook answered with status {status}."
    ]
    later(w), later(w)
    assert hook.events == ["failure"]
    assert [request.path for request in hook.requests] == [SECRET_PATH] * 2
    assert len({request.headers["Idempotency-Key"] for request in hook.requests}) == 1
    assert outbox.undelivered(w.services.control) == []


def test_an_alert_is_given_up_in_the_end(w, hook):
    rule(w, "failure")
    hook.statuses = [500] * 50
    w.run("broken")
    for _ in range(15):
        later(w)
    assert len(hook.requests) == 12
    assert [(entry.attempts, entry.due_at) for entry in outbox.undelivered(w.services.control)] == [(12, None)]


def test_a_dead_webhook_is_tried_once_a_round_and_holds_up_no_other_rule(w, hook):
    w.put("connections", name="dead", url=f"http://{HOST}:{free_port()}{SECRET_PATH}")
    rule(w, "failure", name="a", target="dead"), rule(w, "failure", name="b")
    for _ in range(3):
        w.run("broken")
    assert watch(w) == {"running": 0, "actions_done": 3, "actions_failed": 1}

    rule(w, "failure", name="a", target="hook")
    later(w)
    assert len({body["id"] for body in hook.taken}) == len(hook.taken) == 6


def test_an_alert_whose_sender_died_is_taken_up_later(w, hook):
    rule(w, "failure")
    w.run("broken")
    catalog = w.services.catalog()
    emitter.raise_ended(w.services.control, catalog, live_rules(catalog))
    assert outbox.claim(w.services.control, outbox.due(w.services.control))
    watch(w)
    assert hook.taken == []
    later(w)
    assert hook.events == ["failure"]


def test_a_command_retries_before_it_exits(w, hook):
    rule(w, "success")
    hook.statuses = [503]
    result = w.cli("run", "t")
    assert (result.returncode, hook.events) == (0, ["success"])


def test_no_fault_of_an_alert_fails_the_load_or_shows_the_url(w):
    w.put("connections", name="dead", url=f"http://{HOST}:{free_port()}{SECRET_PATH}")
    w.put("connections", name="unset", url="env:NO_SUCH_VARIABLE")
    for target in ("dead", "unset", "missing", "src"):
        rule(w, "success", name=target, target=target)
    rule(w, "sucess", name="typo")
    result = w.cli("run", "t", "--json")
    assert (result.returncode, json.loads(result.stdout)["status"]) == (0, "completed_normally")
    for cause in (
        "not answering",
        "NO_SUCH_VARIABLE",
        "missing is not in connections",
        "not like https",
        "mean success",
    ):
        assert cause in result.stderr
    assert "s3cr3t" not in result.stderr + str(stored(w, "event_outbox"))
    assert w.rows(columns="id") == [(1,)]


def test_watches_that_overlap_send_each_alert_once(w, hook):
    rule(w, "failure")
    runs = [w.run("broken").run_id for _ in range(8)]
    together = threading.Barrier(4)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: (together.wait(), watch(w)), range(4)))
    assert sorted(body["run_id"] for body in hook.taken) == sorted(runs)

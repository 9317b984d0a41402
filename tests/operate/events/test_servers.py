"""With PostgreSQL or MariaDB as the control database, and with a source that really hangs."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import psycopg
import pytest

from oceanload.control.database import Database, now
from oceanload.operate.retention import clear_old
from oceanload.operate.schedules.forecast import forecast
from support.alerts import TABLE, rule, watch, webhook
from support.control import backdate, stored

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("server", ["pg_url", "mysql_url"])
def test_alerts_forecast_and_retention(world, request, server):
    w, url = world, request.getfixturevalue(server)
    database = Database(url)
    database.migrate()
    database.close()
    w.configure(control_url=url)
    w.use_source(w.source_url)
    w.source(TABLE)
    w.job()
    with webhook(w) as hook:
        rule(w, "success, missed_run, over_estimate")
        runs = [w.load().run_id for _ in range(4)]
        watch(w)
        backdate(w, "schedule_state", "seen_at", timedelta(days=30))
        runs += [w.load().run_id for _ in range(2)]
        together = threading.Barrier(4)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: (together.wait(), watch(w)), range(4)))
    assert sorted(hook.events) == ["missed_run"] + ["success"] * 6

    [coming] = forecast(w.services.control, w.services.catalog(), now(), now() + timedelta(days=7))
    assert coming.ends_at > coming.starts_at

    backdate(w, "job_control", "started_at finished_at", timedelta(days=500))
    clear_old(w.services, 120)
    assert [run.run_id for run in stored(w, "job_control")] == runs[-1:]
    w.services.close()


def test_a_command_tells_of_a_hung_run_and_stops_it_while_it_hangs(world, pg_url):
    w = world
    w.use_source(pg_url)
    w.source("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a')")
    w.job()
    w.load()
    watch(w)
    w.job(max_duration="1s")
    with webhook(w) as hook, psycopg.connect(pg_url) as rival:
        rule(w, "over_max, failure"), rule(w, "over_max", "stop", name="stopper")
        rival.execute("LOCK TABLE t; UPDATE t SET v = 'b'")
        result = w.cli("run", "t")
    assert (result.returncode, hook.events) == (1, ["over_max", "failure"]), result.stderr
    assert "rule stopper stopped it" in result.stderr
    assert w.rows(columns="v") == [("a",)]
    w.job(max_duration=None)
    w.load()
    assert w.rows(columns="v") == [("b",)]

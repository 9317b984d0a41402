"""One verdict for each job."""

import subprocess
import sys
import time
from datetime import timedelta
from threading import Thread

import pytest

from oceanload.control.database import now
from oceanload.model.runs import RunRequest
from oceanload.operate.flows import liveness, new_run, run_controls
from oceanload.operate.flows.start import Start
from oceanload.operate.health import job_health, status_report
from oceanload.operate.runner import any_step
from oceanload.steps.opening import open_run
from oceanload.steps.run_job import run_job

pytestmark = pytest.mark.warehouse_file

TABLE = """
CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER, at DATETIME);
INSERT INTO t VALUES (1, 1, '2026-01-01 00:00:00'), (2, 2, '2026-01-02 00:00:00');
"""


@pytest.fixture
def loaded(world):
    world.source(TABLE)
    world.delta_job()
    world.load()
    return world


def health(world, name="t"):
    (found,) = job_health(world.services, [name])
    return found


def said(world, name="t"):
    return health(world, name).verdict, " ".join(health(world, name).reasons)


def run(world, kind):
    return run_job(world.services, "t", RunRequest(kind=kind), step=any_step)


def start(world, name="t", **request):
    return open_run(world.services, world.services.catalog(), name, RunRequest(**request))


def test_up_to_date_needs_all_of_the_table_compared(loaded):
    (job,) = status_report(loaded.services)["jobs"]
    assert (job["verdict"], job["in_step"], job["checked_share"], job["reasons"]) == ("up_to_date", True, 1, [])
    loaded.job(reconcile="off")
    loaded.load()
    (later,) = status_report(loaded.services)["jobs"]
    assert (later["verdict"], later["in_step"]) == ("partly_compared", None) and later["checked_share"] < 1
    assert later["in_step_at"] == job["in_step_at"] is not None


def test_a_job_that_nothing_will_start_or_that_will_fail_is_not_up_to_date(loaded):
    loaded.put("schedules", name="off", cron="0 2 * * *", enabled="false")
    loaded.put("schedules", name="broken", cron="monday")
    for schedule, cause in {"weeky": "did you mean weekly?", "off": "is disabled", "broken": "Fix cron"}.items():
        loaded.job(schedule=schedule)
        assert said(loaded)[0] == "unscheduled" and cause in said(loaded)[1]
    loaded.job(schedule="manual", lookback="soon")
    assert said(loaded)[0] == "warning" and "Fix lookback" in said(loaded)[1]
    loaded.job(enabled="false")
    assert said(loaded) == ("disabled", "")


def test_an_unreadable_row_counts_until_it_is_mended(loaded):
    loaded.source("INSERT INTO t VALUES (3, 'many', '2026-01-03 00:00:00'), (4, 4, '2026-03-01 00:00:00')")
    loaded.load(), loaded.load()
    assert (health(loaded).verdict, health(loaded).in_step) == ("not_in_step", False)
    loaded.source("UPDATE t SET n = 3 WHERE id = 3")
    run(loaded, "repair")
    assert said(loaded) == ("up_to_date", "")


def test_what_a_verify_found_counts_until_it_is_mended(loaded):
    loaded.execute("DELETE FROM ODS.t WHERE id = 1")
    run(loaded, "verify")
    assert said(loaded)[0] == "not_in_step" and "1 missing" in said(loaded)[1]
    loaded.load(kind="resync")
    assert said(loaded) == ("up_to_date", "")


@pytest.mark.parametrize("kind", ["backfill", "verify", "repair"])
def test_any_kind_of_run_shows_while_it_runs_and_when_it_fails(loaded, kind):
    start(loaded, kind=kind)
    assert health(loaded).verdict == "running"
    run_controls.cancel(loaded.services, "t")
    loaded.source("ALTER TABLE t RENAME TO away")
    run(loaded, kind)
    verdict, reason = said(loaded)
    assert verdict == "in_doubt" and f"The {kind} of" in reason and "table t is not in the source" in reason
    loaded.source("ALTER TABLE away RENAME TO t")
    run(loaded, kind)
    assert said(loaded) == ("partly_compared" if kind == "backfill" else "up_to_date", "")


def test_a_dead_resync_is_stalled_and_is_remembered_after_a_load_takes_over(loaded):
    start(loaded, kind="resync")
    with loaded.services.control.writing() as connection:
        connection.execute("UPDATE job_state SET lease_expires_at = :past", past=now() - timedelta(seconds=1))
    (job,) = status_report(loaded.services)["jobs"]
    assert (job["verdict"], job["status"]) == ("stalled", "stalled") and "The resync of" in job["reasons"][0]
    loaded.load()
    assert said(loaded)[0] == "in_doubt" and "never finished" in said(loaded)[1]
    loaded.load(kind="resync")
    assert said(loaded) == ("up_to_date", "")


def test_a_job_says_that_it_waits_for_its_class_or_its_file(loaded):
    loaded.put("job_classes", name="erp", max_running=1)
    for name in ("t", "u"):
        loaded.job(name, source_table="t", job_class="erp")
    start(loaded)
    new_run.begin(loaded.services, loaded.services.catalog(), Start(("u",)), liveness.driver(loaded.services, None))
    assert said(loaded, "u") == ("waiting", "It waits for its class erp, which runs 1 at a time and is running t.")
    loaded.job("f", source_table="prices_*.csv", wait_for_file="2h")
    start(loaded, "f")
    assert said(loaded, "f")[0] == "waiting" and "prices_*.csv" in said(loaded, "f")[1]


def test_a_run_says_that_it_waits_for_the_warehouse_file(loaded):
    (path,) = (loaded.folder / "home").glob("*.duckdb")
    holding = "import duckdb, sys; held = duckdb.connect(sys.argv[1]); print(flush=True); sys.stdin.read()"
    loading = Thread(target=loaded.load)
    with subprocess.Popen(
        [sys.executable, "-c", holding, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        loading.start()
        give_up = time.monotonic() + 120
        while "another program" not in said(loaded)[1]:
            assert time.monotonic() < give_up
            time.sleep(0.05)
        assert status_report(loaded.services)["jobs"][0]["verdict"] == "waiting"
    loading.join()
    assert said(loaded) == ("up_to_date", "")

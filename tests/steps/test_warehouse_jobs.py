"""Warehouse jobs that take long, contend, or belong to a run that has ended."""

import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from oceanload.load import jobs
from oceanload.runtime.errors import OceanloadError, Refused, Unavailable
from oceanload.steps import calls
from oceanload.warehouse import duckdb_file
from support.control import stored
from support.faults import fall_silent
from support.marks import bigquery_in_soak
from support.processes import eventually
from support.proxy import google_error, json_response, proxy
from support.steps import NO_TIME, Stepped

pytestmark = pytest.mark.warehouse_file

SECOND = "UPDATE t SET v = 'second', at = '2024-02-01 00:00:00'"


class Interposed:
    """The stand-in ends every job at once. This answers in its place for the jobs that `choose` gives a status."""

    def __init__(self):
        self.choose = lambda job_id: None
        self.held, self.submitted, self.cancelled = {}, [], []

    def __call__(self, request, forward):
        self.forward = forward
        if request.method == "POST" and request.path.endswith("/jobs"):
            job = json.loads(request.body)
            job_id = job["jobReference"]["jobId"]
            if job_id in self.held:
                return google_error(409, "duplicate")
            self.submitted.append(job_id)
            if status := self.choose(job_id):
                self.held[job_id] = request, job | {"status": status}
                return json_response(self.held[job_id][1])
        job_id, _, verb = request.path.rpartition("/jobs/")[2].partition("/")
        if job_id not in self.held:
            return forward(request)
        job = self.held[job_id][1]
        if verb != "cancel":
            return json_response(job)
        self.cancelled.append(job_id)
        answer = json_response({"job": job})
        job["status"] = failed("stopped", "Job execution was cancelled: User requested cancellation")
        return answer

    def let_finish(self):
        for job_id, (request, job) in list(self.held.items()):
            if job["status"]["state"] == "RUNNING":
                assert self.forward(request).status == 200
                del self.held[job_id]


def failed(reason, message):
    return {"state": "DONE", "errorResult": {"reason": reason, "message": message}}


def running(job_id):
    return lambda submitted: {"state": "RUNNING"} if submitted == job_id else None


@pytest.fixture
def bigquery(cloud_world, delta_table, monkeypatch):
    """`cloud_world` has loaded 'first', and its source now says 'second'."""
    interposed = Interposed()
    with proxy(cloud_world.env["OCEANLOAD_BIGQUERY_ENDPOINT"], interposed) as url:
        monkeypatch.setenv("OCEANLOAD_BIGQUERY_ENDPOINT", url)
        monkeypatch.setattr(jobs.random, "uniform", lambda *_: 0)
        delta_table(cloud_world).load()
        cloud_world.source(SECOND)
        yield interposed


def test_a_long_job_is_polled_across_calls_and_submitted_once(cloud_world, bigquery):
    run = Stepped(cloud_world)
    merge = f"oceanload_{run.run_id}_ods_1"
    bigquery.choose = running(merge)
    run.extract()
    assert [run.load(deadline=NO_TIME)["done"] for _ in range(3)] == [False] * 3
    assert bigquery.submitted.count(merge) == 1
    with pytest.raises(Refused):
        run.close()
    bigquery.choose = lambda _: None
    bigquery.let_finish()
    assert run.finish()["rows_updated"] == 1
    assert cloud_world.rows(columns="v") == [("second",)]


def test_a_run_that_takes_over_first_cancels_its_predecessors_job(cloud_world, bigquery):
    late = Stepped(cloud_world)
    merge = f"oceanload_{late.run_id}_ods_1"
    bigquery.choose = running(merge)
    late.extract()
    assert not late.load(deadline=NO_TIME)["done"]
    fall_silent(cloud_world)
    cloud_world.source("UPDATE t SET v = 'third', at = '2024-03-01 00:00:00'")
    newer = Stepped(cloud_world)
    assert bigquery.cancelled == [merge]
    newer.finish()
    bigquery.let_finish()
    assert cloud_world.rows(columns="v") == [("third",)]


def test_a_cancelled_run_stops_its_job_and_can_be_resumed(cloud_world, bigquery):
    run = Stepped(cloud_world)
    bigquery.choose = running(f"oceanload_{run.run_id}_ods_1")
    run.extract()
    run.load(deadline=NO_TIME)
    cancelled = calls.fail(cloud_world.services, run.run, OceanloadError("it was cancelled."), "cancel")
    assert len(bigquery.cancelled) == 1
    cloud_world.services.runs.reopen(cancelled, False)
    assert run.finish()["rows_updated"] == 1
    assert f"oceanload_{run.run_id}_ods_2" in bigquery.submitted


@pytest.mark.parametrize(("table", "job"), [("incremental_loading", "_watermark_table_"), ("load_log", "_log_")])
def test_a_run_that_loses_the_race_to_create_a_shared_table_goes_on(cloud_world, bigquery, table, job):
    cloud_world.execute(f"DROP TABLE STG.{table}")
    lost = [failed("duplicate", f"Already Exists: Table STG.{table}")]
    bigquery.choose = lambda job_id: lost.pop() if job in job_id and lost else None
    run = cloud_world.load()
    assert (lost, run.warnings) == ([], [])
    assert cloud_world.watermark() == datetime(2024, 2, 1)
    assert (run.run_id,) in cloud_world.query("SELECT run_id FROM STG.load_log")


def test_contention_for_the_watermark_table_is_retried_under_new_ids(cloud_world, bigquery):
    run = Stepped(cloud_world)
    run.extract()
    run.load()
    busy = failed("invalidQuery", "Could not serialize access to table STG.incremental_loading")
    bigquery.choose = lambda job_id: busy if "_watermark_" in job_id else None
    with pytest.raises(Unavailable, match="stays busy"):
        run.close()
    assert cloud_world.watermark() == datetime(2024, 1, 1)
    bigquery.choose = lambda job_id: busy if job_id.endswith(f"watermark_{jobs.RETRIES + 2}") else None
    assert run.close()["status"] == "completed_normally"
    assert cloud_world.watermark() == datetime(2024, 2, 1)


def test_a_job_that_is_wrong_or_never_succeeds_ends_its_run(cloud_world, bigquery, monkeypatch):
    monkeypatch.setattr(jobs, "MAX_ATTEMPTS", 3)
    for reason, attempts in (("accessDenied", 1), ("internalError", 3)):
        bigquery.choose = lambda job_id, reason=reason: failed(reason, "no") if "_ods_" in job_id else None
        run = cloud_world.run()
        assert run.error.endswith("BigQuery: no")
        assert sum(f"{run.run_id}_ods_" in job_id for job_id in bigquery.submitted) == attempts


@bigquery_in_soak
def test_a_job_is_on_record_before_it_is_submitted_and_can_then_be_forestalled(any_world, delta_table, monkeypatch):
    w = delta_table(any_world)
    w.load()
    w.source(SECOND)
    late, perform = Stepped(w), w.services.warehouse.perform
    late.extract()

    def stall_before_the_merge(job_id, work, deadline=None):
        if job_id == f"oceanload_{late.run_id}_ods_1":
            (recorded,) = stored(w, "warehouse_jobs", "state = 'submitted'")
            assert (recorded.run_id, recorded.name) == (late.run_id, "ods")
            fall_silent(w)
            w.source("UPDATE t SET v = 'third', at = '2024-03-01 00:00:00'")
            w.load()
            w.execute(f"UPDATE STG.t SET v = 'stale', meta_run_id = '{late.run_id}' WHERE TRUE")
        return perform(job_id, work, deadline)

    monkeypatch.setattr(w.services.warehouse, "perform", stall_before_the_merge)
    with pytest.raises(Refused):
        late.load()
    assert w.rows(columns="v") == [("third",)]


@pytest.mark.slow
def test_a_run_waits_for_duckdbs_file_lock(w, monkeypatch):
    hold = "import duckdb, sys; held = duckdb.connect(sys.argv[1]); print(flush=True); sys.stdin.read()"
    command = [sys.executable, "-c", hold, w.services.settings.warehouse]
    refused, connect = threading.Event(), duckdb_file.duckdb.connect

    def noting(*arguments, **options):
        try:
            return connect(*arguments, **options)
        except duckdb_file.duckdb.Error:
            refused.set()
            raise

    with ThreadPoolExecutor(1) as pool, subprocess.Popen(command, stdin=-1, stdout=-1) as other:
        other.stdout.readline()
        with monkeypatch.context() as impatient, pytest.raises(Unavailable, match="another program keeps"):
            impatient.setattr(duckdb_file, "PATIENCE_SECONDS", 0)
            Stepped(w)
        monkeypatch.setattr(duckdb_file.duckdb, "connect", noting)
        loading = pool.submit(w.load)
        eventually(refused.is_set)
    assert loading.result().rows_inserted == 1

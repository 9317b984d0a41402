"""Old extracts and records go; what a run or a job still needs stays."""

from datetime import timedelta

import pytest

from oceanload.control.tables import TABLES
from oceanload.operate.retention import clear_old
from oceanload.steps import calls
from oceanload.steps.get_last_extract import get_last_extract
from oceanload.steps.run_job import continue_run
from oceanload.steps.source_to_gcs import source_to_gcs
from support.alerts import TABLE, rule, watch
from support.control import backdate, stored
from support.google_cloud import storage_client


def age(w, days):
    for table in ("job_control", "flow_runs", "flow_tasks"):
        backdate(w, table, "started_at finished_at", timedelta(days=days))
    backdate(w, "chores", "done_at", timedelta(days=days))


def clear(w, days):
    age(w, days)
    clear_old(w.services, 120)


def with_files(w):
    return {path.parent.name for path in w.folder.glob("home/buckets/*/*/*/manifest.json")}


def recorded(w):
    return {run.run_id for run in stored(w, "job_control")}


def extracted(w):
    run_id = get_last_extract(w.services, "t")["run_id"]
    source_to_gcs(w.services, "t", run_id)
    return w.services.runs.get(run_id)


def test_files_go_first_and_records_later_but_never_the_last(w):
    w.delta_job(bucket="own")
    first, last = w.load().run_id, w.load().run_id
    clear(w, 13)
    assert with_files(w) == {first, last}
    clear(w, 2)
    assert (with_files(w), recorded(w)) == (set(), {first, last})
    clear(w, 400)
    assert recorded(w) == {last}
    for table in TABLES.values():
        if "run_id" in table.columns:
            assert first not in {row.run_id for row in stored(w, table.name)}, table.name
    assert (w.load().rows_inserted, w.rows(columns="id")) == (0, [(1,)])


def test_the_last_success_outlives_later_failures(w):
    success = w.load().run_id
    w.job(source_table="gone")
    _, failure = w.run(), w.run()
    clear(w, 500)
    assert recorded(w) == {success, failure.run_id}


@pytest.mark.parametrize("failed", [False, True])
def test_an_open_or_resumable_run_can_still_finish(w, failed):
    w.load(), w.load()
    w.source("UPDATE t SET v = 'b'")
    run = extracted(w)
    if failed:
        run = calls.fail(w.services, run, RuntimeError("the power went"))
    clear(w, 500)
    assert with_files(w) == {run.run_id}
    run = w.services.runs.reopen(run, in_process=True) if failed else run
    assert continue_run(w.services, run).status == "completed_normally"
    assert w.rows(columns="v") == [("b",)]


def test_files_that_were_loaded_stay_loaded(world):
    (world.folder / "drop").mkdir()
    world.put("connections", name="drop", url=(world.folder / "drop").as_uri())
    world.job(connection="drop", source_table="*.csv", additional_filter="incremental", key_columns="id")
    for number in (1, 2):
        (world.folder / "drop" / f"{number}.csv").write_text(f"id,v\n{number},a\n")
        world.load()
    clear(world, 500)
    assert (len(recorded(world)), len(stored(world, "file_ledger"))) == (1, 2)
    assert world.load().rows_extracted == 0


def test_an_alert_that_is_still_tried_keeps_its_run(w):
    rule(w, "failure", target="missing")
    runs = {w.run("broken").run_id for _ in range(2)}
    watch(w)
    clear(w, 500)
    assert recorded(w) == runs


def test_duckdbs_job_ids_go_with_the_runs(w):
    w.load()
    w.execute("UPDATE oceanload_meta.jobs SET ended_at = ended_at - INTERVAL 500 DAY")
    age(w, 500)
    last = w.load()
    clear(w, 0)
    ids = [job_id for (job_id,) in w.query("SELECT job_id FROM oceanload_meta.jobs") if job_id.startswith("oceanload")]
    assert ids
    assert all(last.run_id in job_id for job_id in ids)


def test_a_bucket_that_cannot_be_cleared_keeps_its_records_and_stops_nothing_else(w):
    w.job("other", source_table="t", bucket="own")
    stuck = {w.load("other").run_id for _ in range(2)}
    _, last = w.load(), w.load()
    own = w.folder / "home" / "buckets" / "own"
    own.rename(w.folder / "moved")
    own.write_text("not a folder")
    clear(w, 500)
    assert recorded(w) == stuck | {last.run_id}


def test_the_command_line_alone_clears_and_only_once_a_day(w):
    w.cli("run", "t")
    [old] = with_files(w)
    backdate(w, "job_control", "started_at finished_at", timedelta(days=500))
    w.cli("run", "t")
    assert old in with_files(w)
    age(w, 1)
    backdate(w, "flow_runs", "started_at finished_at", timedelta(days=500))
    w.cli("run", "t")
    assert (len(with_files(w)), len(recorded(w)), len(stored(w, "flow_runs"))) == (2, 2, 1)
    assert old not in with_files(w) | recorded(w)


def test_what_does_not_fit_the_time_is_done_next_time(w):
    w.configure(retain_files_days=0, retain_runs_days=0)
    runs = {w.load().run_id for _ in range(2)}
    clear_old(w.services, 0)
    assert with_files(w) == runs
    clear_old(w.services, 120)
    assert (with_files(w), recorded(w)) == (set(), runs)


def test_cloud_storage(cloud_world):
    w = cloud_world
    w.source(TABLE)
    w.job()
    calls.fail(w.services, extracted(w), RuntimeError("the power went"))
    kept = extracted(w)
    clear(w, 20)
    client = storage_client(w.env)
    assert {blob.name.split("/")[2] for blob in client.list_blobs(client.project)} == {kept.run_id}

"""What the first release stored still opens, and today's code carries on from it.

The release fills one control database, bucket and warehouse (support/with_release_1.py). Each test has jobs of its own.
"""

import os
from datetime import datetime

import pytest

from oceanload.steps.gcs_to_stg_ods import gcs_to_stg_ods
from oceanload.steps.source_to_gcs import source_to_gcs
from oceanload.steps.update_last_extract import update_last_extract
from support.files import LONG_AGO
from support.releases import stored_by

pytestmark = [pytest.mark.warehouse_file, pytest.mark.slow]

RELEASE = "87ab93b"
CHANGED = [(1, "a"), (2, "B"), (3, "c"), (4, "d")]
BOTH_FILES = [("1", "a"), ("2", "b"), ("2", "b"), ("3", "c")]


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory):
    with stored_by(RELEASE, "with_release_1.py", tmp_path_factory.mktemp("upgrade")) as world:
        yield world


def changes(run):
    return run.rows_inserted, run.rows_updated, run.rows_deleted


def current(world, job):
    return world.rows(f"ODS.{job}", "id, v", "meta_is_current" if job.startswith("history") else "TRUE")


def versions(world, job):
    return world.rows(f"ODS.{job}", "id, v, meta_is_current, meta_valid_to IS NULL", "id = 2")


def drop_a_file(world, job):
    path = world.folder / "drop" / job / "3.csv"
    path.write_text("id,v\n4,d\n")
    os.utime(path, (LONG_AGO + 1000,) * 2)


@pytest.mark.parametrize("job", ["delta_job", "history_job"])
def test_a_delta_goes_on_from_its_watermark(upgraded, job):
    written_by = upgraded.rows(f"ODS.{job}", "id, v, meta_run_id")
    quiet = upgraded.load(job)
    assert (changes(quiet), quiet.warnings, quiet.watermark_before) == ((0, 0, 0), [], "2020-02-02 00:00:00")
    assert quiet.rows_extracted <= 1
    assert upgraded.rows(f"ODS.{job}", "id, v, meta_run_id") == written_by

    upgraded.source(f"UPDATE {job} SET v = 'bb', at = '2020-03-01 00:00:00' WHERE id = 2")
    upgraded.load(job)
    assert current(upgraded, job) == [(1, "a"), (2, "bb"), (3, "c"), (4, "d")]
    assert upgraded.watermark(job) == datetime(2020, 3, 1)
    if job == "history_job":
        assert versions(upgraded, job) == [(2, "B", False, False), (2, "b", False, False), (2, "bb", True, True)]


def test_an_integer_delta_goes_on_from_its_watermark(upgraded):
    upgraded.source("INSERT INTO counter VALUES (4, 'd', NULL)")
    run = upgraded.load("counter")
    assert (changes(run), run.warnings, run.watermark_before, run.watermark_after) == ((1, 0, 0), [], "3", "4")
    assert current(upgraded, "counter") == [(1, "a"), (2, "b"), (3, "c"), (4, "d")]


def test_a_full_refresh_replaces_its_table(upgraded):
    upgraded.source("DELETE FROM full_job WHERE id = 1; UPDATE full_job SET v = 'C' WHERE id = 3")
    upgraded.load("full_job")
    assert current(upgraded, "full_job") == [(2, "B"), (3, "C"), (4, "d")]


@pytest.mark.parametrize(("job", "rows"), [("keyless_files", BOTH_FILES), ("keyed_files", sorted(set(BOTH_FILES)))])
def test_files_are_compared_once_and_no_row_is_loaded_again(upgraded, job, rows):
    compared = upgraded.load(job)
    assert (changes(compared), compared.warnings, compared.in_step) == ((0, 0, 0), [], True)
    assert (current(upgraded, job), upgraded.load(job).rows_extracted) == (rows, 0)
    drop_a_file(upgraded, job)
    assert upgraded.load(job).rows_extracted == 1
    assert current(upgraded, job) == [*rows, ("4", "d")]


def test_a_reject_stays_until_its_row_is_corrected(upgraded):
    upgraded.source("UPDATE rejecting SET v = '20', at = '2020-03-01 00:00:00' WHERE id = 2")
    upgraded.load("rejecting")
    assert current(upgraded, "rejecting") == [(1, 10), (2, 20)]
    assert upgraded.rows("ODS.rejecting_rejects", "id, v") == [("3", "few")]


@pytest.mark.parametrize("job", ["soft_by_default", "soft_by_choice"])
def test_a_soft_deleted_row_is_kept_with_its_date_and_can_come_back(upgraded, job):
    def holding(table):
        there = upgraded.services.warehouse.describe(table)
        return [(v, str(date)) for v, date in upgraded.rows(table, "v, meta_deleted_date", "id = 1")] if there else []

    upgraded.load(job)
    moved = holding(f"ODS.{job}_deleted") if job == "soft_by_default" else []
    assert holding(f"ODS.{job}") + moved == [("a", upgraded.stored["stamps"][job])]
    assert upgraded.rows(f"ODS.{job}", "id", "meta_deleted_date IS NULL") == [(2,), (3,)]

    upgraded.source(f"INSERT INTO {job} VALUES (1, 'back', '2020-03-01 00:00:00')")
    upgraded.load(job)
    assert holding(f"ODS.{job}") == [("back", "None")]


@pytest.mark.parametrize("sequel", ["continued", "replaced"])
@pytest.mark.parametrize("steps", [1, 2, 3])
@pytest.mark.parametrize("kind", ["delta", "full", "history", "files"])
def test_a_half_finished_run_is_continued_or_replaced(upgraded, kind, steps, sequel):
    job = f"{kind}_{steps}_{sequel}"
    if sequel == "continued":
        for step in (source_to_gcs, gcs_to_stg_ods, update_last_extract)[steps - 1 :]:
            reply = step(upgraded.services, job, upgraded.stored["open_runs"][job])
            assert reply["done"]
        assert reply["status"] == "completed_normally", reply
    else:
        with upgraded.services.control.writing() as connection:
            expire = "UPDATE job_state SET lease_expires_at = :past WHERE job_name = :job"
            connection.execute(expire, job=job, past=datetime(2020, 1, 1))
        upgraded.load(job)
    expected = BOTH_FILES if kind == "files" else CHANGED
    assert current(upgraded, job) == expected

    again = upgraded.load(job)
    assert current(upgraded, job) == expected
    if kind == "files":
        assert (changes(again), upgraded.load(job).rows_extracted) == ((0, 0, 0), 0)
    elif kind != "full":
        assert (changes(again), again.watermark_before) == ((0, 0, 0), "2020-02-02 00:00:00")
    if kind == "history":
        assert versions(upgraded, job) == [(2, "B", True, True), (2, "b", False, False)]

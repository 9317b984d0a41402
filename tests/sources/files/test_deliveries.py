"""Which file's row wins, and files that come again, are renamed or are half written."""

import os
import shutil
import time
from datetime import timedelta

import pytest

from oceanload.changes import files
from oceanload.operate.dismiss import dismiss_rejects
from support.files import LONG_AGO
from support.marks import bigquery_in_soak

DELTA = {"source_table": "*.csv", "additional_filter": "incremental"}
NO_WAIT = '{"settle_seconds": 0}'


@pytest.fixture
def keyed(any_world, drop):
    any_world.use_source(drop.url)
    any_world.job(**DELTA, key_columns="id", custom_properties=NO_WAIT)
    return any_world


@pytest.fixture
def keyless(any_world, drop):
    any_world.use_source(drop.url)
    any_world.job(**DELTA, custom_properties=NO_WAIT)
    return any_world


def ids(world) -> str:
    return "".join(row[0] for row in world.rows())


def as_the_first_release_left_it(world):
    with world.services.control.writing() as connection:
        connection.execute("UPDATE file_ledger SET arrived_at = NULL, checksum = NULL")
        connection.execute("DELETE FROM file_layouts")


def test_the_newer_version_by_delta_columns_wins_whichever_file_has_it(keyed, drop):
    keyed.job(delta_columns="n")
    drop.put("a.csv", "id,v,n\n1,new,10\n2,new,10\n3,first,5\n")
    drop.put("b.csv", "id,v,n\n1,old,9\n")
    keyed.load()
    drop.put("c.csv", "id,v,n\n2,old,9\n3,second,5\n")
    keyed.load()
    assert keyed.rows(columns="id, v") == [("1", "new"), ("2", "new"), ("3", "second")]


def test_a_delta_column_that_does_not_sort_as_text_needs_a_type(world, drop):
    world.use_source(drop.url)
    world.job(**DELTA, key_columns="id", delta_columns="day")
    drop.put("a.csv", "id,day\n1,01.02.2024\n")
    drop.put("b.csv", "id,day\n1,31.01.2024\n")
    assert "column_types" in world.run().error
    world.job(column_types="day:date")
    world.load()
    assert str(world.rows()[0][1]) == "2024-02-01"


@bigquery_in_soak
def test_a_file_that_is_put_back_with_its_old_date_wins(keyed, drop):
    drop.put("a.csv", "id,v\n1,first\n")
    keyed.load()
    drop.put("a.csv", "id,v\n1,second\n")
    drop.put("b.csv", "id,v\n1,third\n")
    keyed.load()
    os.utime(drop.put("a.csv", "id,v\n1,first\n"), (LONG_AGO + 1,) * 2)
    keyed.load()
    assert keyed.rows() == [("1", "first")]
    keyed.load(kind="resync")
    assert keyed.rows() == [("1", "first")]


@pytest.mark.parametrize("mode", ["incremental", None])
def test_a_file_dated_next_year_does_not_win_for_a_year(world, drop, mode):
    world.use_source(drop.url)
    world.job(source_table="*.csv", additional_filter=mode, key_columns="id", custom_properties=NO_WAIT)
    os.utime(drop.put("b.csv", "id,v\n1,early\n"), (time.time() + 365 * 86_400,) * 2)
    world.load()
    drop.put("a.csv", "id,v\n1,late\n")
    world.load()
    assert world.rows() == [("1", "late")]


def test_a_renamed_file_does_not_win_again(keyed, drop):
    first = drop.put("a.csv", "id,v\n1,old\n2,old\n")
    drop.put("b.csv", "id,v\n1,new\n")
    keyed.load()
    first.rename(first.with_name("c.csv"))
    keyed.load()
    assert keyed.rows(columns="v, meta_file") == [("new", "b.csv"), ("old", "c.csv")]


def test_a_half_written_file_is_waited_for(world, drop, monkeypatch):
    world.use_source(drop.url)
    world.job(**DELTA, key_columns="id")
    drop.put("a.csv", "name,id\nAnn,12\n")
    world.load()
    os.utime(drop.put("b.csv", "name,id\nBob,12"))
    monkeypatch.setattr(files, "poll_interval", lambda *_: drop.put("b.csv", "name,id\nBob,12345\n") and 0.01)
    assert world.load().status == "completed_normally"
    assert world.rows() == [("Ann", "12"), ("Bob", "12345")]


@bigquery_in_soak
@pytest.mark.parametrize("key", ["id", None])
def test_half_a_row_that_was_loaded_is_mended_when_its_file_goes_on(any_world, drop, key):
    any_world.use_source(drop.url)
    any_world.job(**DELTA, key_columns=key)
    drop.put("a.csv", "name,id\nAnn,12\n")
    for text in ("Bob,12", "Bob,12345\n"):
        drop.put("b.csv", f"name,id\n{text}")
        any_world.load()
    assert any_world.rows() == [("Ann", "12"), ("Bob", "12345")]


def test_a_file_that_goes_on_changing_is_left_for_the_next_run(world, drop, monkeypatch):
    monkeypatch.setattr(files, "PATIENCE", timedelta())
    world.use_source(drop.url)
    world.job(**DELTA, custom_properties='{"settle_seconds": 3600}')
    drop.put("a.csv", "id\n1\n")
    os.utime(drop.put("b.csv", "id\n2"))
    assert "b.csv is still being written" in world.load().warnings[0]
    assert ("b.csv is not complete" in world.run().error, ids(world)) == (True, "1")


@bigquery_in_soak
@pytest.mark.parametrize(("policy", "expected"), [("replace", "234"), ("append", "12234")])
def test_a_file_that_comes_again_without_its_rows(keyless, drop, policy, expected):
    drop.put("export.csv", "id\n1\n")
    keyless.load()
    drop.put("export.csv", "id\n1\n2\n")
    assert keyless.load().status == "completed_normally"
    drop.put("export.csv", "id\n2\n3\n")
    assert ("on_file_change" in keyless.run().error, ids(keyless)) == (True, "12")
    keyless.job(on_file_change=policy)
    keyless.load()
    drop.put("export.csv", "id\n2\n3\n4\n")
    keyless.load()
    assert ids(keyless) == expected


@bigquery_in_soak
def test_a_renamed_file_is_loaded_once(keyless, drop):
    first = drop.put("a.csv", "id\n1\n1\n")
    keyless.load()
    shutil.copy(first, drop.folder / "b.csv")
    first.unlink()
    assert "a.csv to b.csv" in keyless.load().warnings[0]
    drop.put("b.csv", "id\n1\n1\n2\n")
    assert (keyless.load().status, ids(keyless)) == ("completed_normally", "112")


def test_files_that_are_rotated(world, drop):
    world.use_source(drop.url)
    world.job(**DELTA)
    for day in "123":
        for old, new in (("log1.csv", "log2.csv"), ("log.csv", "log1.csv")):
            if (drop.folder / old).exists():
                (drop.folder / old).rename(drop.folder / new)
        drop.put("log.csv", f"id\n{day}\n")
        world.load()
    assert world.rows(columns="id, meta_file") == [("1", "log2.csv"), ("2", "log1.csv"), ("3", "log.csv")]


def test_held_removals_of_a_replaced_file_can_be_allowed(world, drop):
    world.use_source(drop.url)
    world.job(**DELTA, on_file_change="replace")
    drop.put("a.csv", "id\n" + "1\n" * 30)
    world.load()
    drop.put("a.csv", "id\n2\n")
    assert world.load().rows_held == 30
    world.load(allow_deletes=True)
    assert ids(world) == "2"


@bigquery_in_soak
def test_rejects_whose_key_was_unreadable_can_be_dismissed(keyed, drop):
    keyed.job(column_types="id:integer; n:integer", max_reject_share="90%")
    text = "id,n\n1,1\nx,2\n3,y\n4,4,4\n5,5\n"
    drop.put("a.csv", text)
    keyed.load()
    assert dismiss_rejects(keyed.services, "t", file="b.csv") == 0
    assert dismiss_rejects(keyed.services, "t") == 2
    assert keyed.rows("ODS.t_rejects", "meta_line", "meta_reason NOT LIKE 'dismissed%'") == [(4,)]
    assert dismiss_rejects(keyed.services, "t", file="a.csv", line=4) == 1
    drop.put("b.csv", "id,n\n6,6\n")
    run = keyed.load()
    assert (run.status, run.in_step) == ("completed_normally", True)
    drop.put("a.csv", text)
    keyed.load()
    assert (keyed.services.runs.state("t")["open_rejects"], len(keyed.rows("ODS.t_rejects"))) == (0, 3)


def test_a_ledger_of_the_first_release_carries_on(world, drop):
    world.use_source(drop.url)
    world.job(**DELTA)
    first = drop.put("a.csv", "id\n1\n")
    world.load()
    as_the_first_release_left_it(world)
    assert world.load().rows_extracted == 0
    first.rename(first.with_name("b.csv"))
    drop.put("c.csv", "id\n2\n")
    world.load()
    assert ids(world) == "12"


def test_a_future_date_that_the_first_release_stored_does_not_win(world, drop):
    world.use_source(drop.url)
    world.job(**DELTA, key_columns="id")
    drop.put("a.csv", "id,v\n1,early\n")
    world.load()
    as_the_first_release_left_it(world)
    world.execute("UPDATE ODS.t SET meta_file_date = TIMESTAMPTZ '2999-01-01'")
    drop.put("b.csv", "id,v\n1,late\n")
    world.load()
    assert world.rows() == [("1", "late")]


def test_logged_changes_expire_while_no_file_arrives(world, drop):
    world.use_source(drop.url)
    world.job(**DELTA, key_columns="id", custom_properties=NO_WAIT)
    for name in "ab":
        drop.put(f"{name}.csv", f"id\n{name}\n")
        world.load()
    assert world.rows("ODS.t_changes", "id") == [("b",)]
    time.sleep(1.1)
    world.job(keep_changes="1s")
    assert (world.load().in_step, world.rows("ODS.t_changes")) == (True, [])
    world.job(keep_changes="off")
    assert (world.load().in_step, world.services.warehouse.describe("ODS.t_changes")) == (True, None)

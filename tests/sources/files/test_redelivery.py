"""The same files give the same ODS, however they are sent again, copied, packed, renamed or split between runs."""

import gzip
import hashlib
import io
import json
import os
import shutil
import zipfile

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config

from oceanload.control.database import Database
from oceanload.sources.files import digests
from support.files import write_workbook
from support.marks import bigquery_in_soak
from support.redelivery import asks, file_job, load_each
from support.verifying import counts, verify

pytestmark = pytest.mark.warehouse_file

JANUARY, FEBRUARY = "id,v\n1,jan\n2,jan\n", "id,v\n1,feb\n"
AFTER_FEBRUARY = [("1", "feb"), ("2", "jan")]


def ids(world):
    return "".join(row[0] for row in world.rows(columns="id"))


def zipped(text):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("export.csv", text)
    return packed.getvalue()


def as_release_left_it(world, drop, release):
    """Those releases knew a local file by its size, date and ends. 0.2 also summed the bytes, in a job with no key."""
    with drop.source() as source, world.services.control.writing() as connection:
        for file in source.files("*"):
            listed = hashlib.sha256(f"{file.name}\0{file.version.partition('@')[0]}".encode()).hexdigest()
            summed = hashlib.sha256((drop.folder / file.name).read_bytes()).hexdigest() if release == "0.2" else None
            cleared = "content = NULL, last_seen = NULL, modified_at = NULL, missing = NULL, superseded = NULL"
            cleared += ", arrived_at = NULL" * (release == "0.1")
            change = f"UPDATE file_ledger SET digest = :listed, checksum = :summed, {cleared} WHERE file = :name"
            connection.execute(change, listed=listed, summed=summed, name=file.name)


@pytest.mark.parametrize("mode", ["incremental", None])
@bigquery_in_soak
def test_an_old_file_that_comes_again_unchanged_changes_nothing(any_world, drop, mode):
    world = file_job(any_world, drop, key_columns="id", additional_filter=mode)
    load_each(world, drop, jan=JANUARY, feb=FEBRUARY)
    drop.put("jan.csv", JANUARY)
    assert (world.load().in_step, world.rows()) == (True, AFTER_FEBRUARY)


@pytest.mark.parametrize(
    "again",
    [gzip.compress(JANUARY.encode(), mtime=0), zipped(JANUARY), "\ufeffv;id\r\njan;1\r\njan;2"],
    ids=["gzip", "zip", "saved by another program"],
)
def test_the_same_rows_in_other_bytes_are_no_delivery_and_are_read_once(world, drop, monkeypatch, again):
    load_each(file_job(world, drop, key_columns="id"), drop, jan=JANUARY, feb=FEBRUARY)
    drop.put("jan.csv", again)
    assert world.load().rows_extracted == 0
    monkeypatch.setattr(digests, "opened", None)
    assert (world.load().rows_extracted, world.rows()) == (0, AFTER_FEBRUARY)


def test_a_workbook_that_is_saved_again_is_no_delivery(world, drop):
    file_job(world, drop, key_columns="id")
    write_workbook(drop.folder / "jan.xlsx", {"s": [["id", "v"], [1, "jan"], [2, "jan"]]})
    world.load()
    load_each(world, drop, feb=FEBRUARY)
    write_workbook(drop.folder / "jan.xlsx", {"January": [["id", "v"], [1, "jan"], [2, "jan"]]})
    assert (world.load().rows_extracted, world.rows()) == (0, AFTER_FEBRUARY)


def test_a_digest_does_not_depend_on_where_batches_end(world, drop):
    file_job(world, drop)
    rows = [{"id": str(n), "v": "x" * 50} for n in range(5000)]
    load_each(world, drop, a="id,v\n" + "".join(f"{row['id']},{row['v']}\n" for row in rows))
    drop.put("a.csv", "\n".join(map(json.dumps, rows)))
    assert world.load().rows_extracted == 0


def test_a_correction_in_the_middle_with_the_same_size_and_date(any_world, drop):
    world = file_job(any_world, drop, key_columns="id")
    text = "id,v\n" + "".join(f"{n:05},old\n" for n in range(5400))
    before = drop.put("a.csv", text).stat()
    world.load()
    os.utime(drop.put("a.csv", text.replace("02700,old", "02700,new")), ns=(before.st_atime_ns, before.st_mtime_ns))
    world.load()
    assert world.rows(where="v = 'new'") == [("02700", "new")]


def test_a_file_from_which_only_a_bad_line_was_removed_is_a_delivery(world, drop):
    load_each(file_job(world, drop, key_columns="id", max_reject_share="50%"), drop, a=JANUARY + "3\n")
    load_each(world, drop, a=JANUARY)
    assert world.rows("ODS.t_rejects") == []


@bigquery_in_soak
@pytest.mark.parametrize("original", ["stays", "goes"])
def test_with_a_key_a_copy_that_kept_its_date_is_the_same_delivery(any_world, drop, original):
    world = file_job(any_world, drop, key_columns="id")
    load_each(world, drop, jan=JANUARY, feb=FEBRUARY)
    (packed := drop.folder / "jan.csv.gz").write_bytes(gzip.compress(JANUARY.encode()))
    shutil.copystat(drop.folder / "jan.csv", packed)
    if original == "goes":
        (drop.folder / "jan.csv").unlink()
    world.load()
    assert (world.rows(), counts(verify(world))) == (AFTER_FEBRUARY, (0, 0, 0))


@pytest.mark.parametrize(
    ("original", "policy", "value"), [("goes", "replace", "feb"), ("goes", "append", "jan"), ("stays", "append", "jan")]
)
def test_with_a_key_old_content_with_a_new_name_and_date_is_asked_about(world, drop, original, policy, value):
    load_each(file_job(world, drop, key_columns="id"), drop, jan=JANUARY, feb=FEBRUARY)
    drop.put("mar.csv", JANUARY)
    if original == "goes":
        (drop.folder / "jan.csv").unlink()
    assert asks(world)
    world.job(on_file_change=policy)
    world.load()
    assert world.rows() == [("1", value), ("2", "jan")]


def test_with_a_key_the_question_is_the_same_when_all_files_come_at_once(world, drop):
    file_job(world, drop, key_columns="id")
    for name, text in (("jan.csv", JANUARY), ("feb.csv", FEBRUARY), ("jan (1).csv", JANUARY)):
        drop.put(name, text)
    assert "jan (1).csv has the same rows as jan.csv" in world.run().error


def test_with_a_key_a_repeat_of_the_latest_file_needs_no_question(world, drop):
    load_each(file_job(world, drop, key_columns="id"), drop, jan=JANUARY, feb=FEBRUARY, mar=FEBRUARY, apr=FEBRUARY)
    assert world.rows() == AFTER_FEBRUARY


@pytest.mark.parametrize(("policy", "expected"), [("replace", "123"), ("append", "11223")])
@bigquery_in_soak
def test_with_no_key_a_copy_beside_its_original_is_asked_about(any_world, drop, policy, expected):
    world = file_job(any_world, drop)
    load_each(world, drop, s=JANUARY)
    drop.put("s (1).csv", JANUARY)
    assert asks(world)
    world.job(on_file_change=policy)
    world.load()
    load_each(world, drop, t="id,v\n3,x\n")
    assert (ids(world), counts(verify(world))) == (expected, (0, 0, 0))


@pytest.mark.parametrize("mode", ["incremental", None])
@pytest.mark.parametrize("order", [(1, 2, 3), (3, 2, 1), (2, 3, 1), (2, 2, 3)])
@pytest.mark.parametrize("runs", ["each", "once"])
def test_with_no_key_files_that_begin_with_each_other_load_once(world, drop, mode, order, runs):
    file_job(world, drop, additional_filter=mode, on_file_change="replace")
    for at, count in enumerate(order):
        drop.put(f"{at}.csv", "id,v\n" + "".join(f"{n},x\n" for n in range(count)))
        if runs == "each":
            world.load()
    assert (world.load().in_step, ids(world), counts(verify(world))) == (True, "012", (0, 0, 0))


def test_a_full_refresh_asks_about_a_copy_and_reads_it_once_its_original_is_gone(world, drop):
    load_each(file_job(world, drop, additional_filter=None), drop, s=JANUARY)
    drop.put("s (1).csv", JANUARY)
    assert asks(world)
    world.job(on_file_change="replace")
    world.load()
    (drop.folder / "s.csv").unlink()
    world.load()
    assert world.rows(columns="id, meta_file") == [("1", "s (1).csv"), ("2", "s (1).csv")]


@bigquery_in_soak
@pytest.mark.parametrize("begun_again", [True, False])
def test_with_no_key_a_file_that_grows_and_is_renamed(any_world, drop, begun_again):
    world = file_job(any_world, drop)
    load_each(world, drop, current=JANUARY)
    (drop.folder / "current.csv").unlink()
    drop.put("week1.csv.gz", gzip.compress(f"{JANUARY}3,x\n".encode()))
    if begun_again:
        drop.put("current.csv", "id,v\n4,x\n")
    assert asks(world)
    world.job(on_file_change="replace")
    world.load()
    assert (ids(world), counts(verify(world))) == ("123" + "4" * begun_again, (0, 0, 0))


def test_with_no_key_a_file_that_is_packed_is_renamed(world, drop):
    load_each(file_job(world, drop), drop, a=JANUARY)
    (drop.folder / "a.csv").unlink()
    drop.put("archive/a.zip", zipped(JANUARY))
    world.load()
    assert world.rows(columns="id, meta_file") == [("1", "archive/a.zip"), ("2", "archive/a.zip")]


def test_with_no_key_content_that_went_long_ago_is_no_rename(world, drop):
    load_each(file_job(world, drop), drop, a=JANUARY)
    (drop.folder / "a.csv").unlink()
    load_each(world, drop, b=FEBRUARY)
    drop.put("c.csv", JANUARY)
    assert asks(world)


def test_the_same_bytes_under_other_folder_values_are_other_rows(world, drop):
    file_job(world, drop)
    first = drop.put("plant=1/a.csv", JANUARY)
    world.load()
    first.unlink()
    drop.put("plant=2/a.csv", JANUARY)
    world.load()
    assert world.rows(columns="plant, id") == [("1", "1"), ("1", "2"), ("2", "1"), ("2", "2")]


@pytest.mark.parametrize(
    ("second", "expected"), [(JANUARY, "12"), (JANUARY + "3,x\n", "123"), ("id,v\n2,jan\n3,x\n", "23")]
)
@bigquery_in_soak
def test_a_file_that_came_again_is_renamed_after_an_undo(any_world, drop, second, expected):
    world = file_job(any_world, drop, on_file_change="replace")
    load_each(world, drop, first="id,v\n0,x\n", a=JANUARY)
    load_each(world, drop, a=second)
    world.load(kind="undo")
    (drop.folder / "a.csv").rename(drop.folder / "b.csv")
    world.load()
    assert ids(world) == "0" + expected


@pytest.mark.parametrize("release", ["0.1", "0.2"])
@pytest.mark.parametrize("key", ["id", None])
def test_the_ledger_of_an_earlier_release_learns_its_files_content(world, drop, release, key):
    load_each(file_job(world, drop, key_columns=key), drop, jan=JANUARY, feb=FEBRUARY)
    loaded = world.rows()
    as_release_left_it(world, drop, release)
    (drop.folder / "feb.csv").rename(drop.folder / "february.csv")
    world.load()
    drop.put("jan.csv", gzip.compress(JANUARY.encode()))
    assert (world.load().rows_extracted, world.rows()) == (0, loaded)


def test_the_checksums_of_release_0_2_still_tell_a_rename(world, drop):
    load_each(file_job(world, drop), drop, jan=JANUARY)
    as_release_left_it(world, drop, "0.2")
    (drop.folder / "jan.csv").unlink()
    load_each(world, drop, other=JANUARY)
    assert ids(world) == "12"


@pytest.mark.parametrize("blank", [",", '"",""', " , "])
@bigquery_in_soak
def test_rows_with_no_key_at_all_are_rejected(any_world, drop, blank):
    world = file_job(any_world, drop, key_columns="a, b", max_reject_share="50%")
    load_each(world, drop, one=f"a,b,v\n1,,kept\n{blank},first\n", two=f"a,b,v\n,2,kept\n{blank},second\n")
    assert world.rows(columns="v") == [("kept",), ("kept",)]
    assert world.rows("ODS.t_rejects", "v, meta_reason") == [(v, "has no value in a or b") for v in ("first", "second")]


@pytest.mark.parametrize("mask", ["customer:hash", "Customer:drop"])
@pytest.mark.parametrize("header", ["id", "customer"])
@bigquery_in_soak
def test_a_masked_value_in_a_folders_name_is_refused_and_not_stored(any_world, drop, monkeypatch, mask, header):
    monkeypatch.setenv("MASK", "a key for this test")
    any_world.configure(mask_key="env:MASK")
    world = file_job(any_world, drop, masks=mask)
    drop.put("customer=Mustermann/a.csv", f"{header},v\nx,y\n")
    assert "is in the name of a folder" in world.run().error
    world.services.close()
    kept = [path for path in (world.folder / "home").rglob("*") if path.is_file()]
    assert [path.name for path in kept if b"Mustermann" in path.read_bytes()] == []


def test_the_upgrade_lets_jobs_with_a_key_go_on_appending(tmp_path):
    database = Database(f"sqlite:///{tmp_path}/control.db")
    config = Config()
    config.set_main_option("script_location", "oceanload.control:migrations")
    with database.administering() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, "0002")
        for job, key in (("keyed_files", "id"), ("keyless_files", " "), ("table", "id")):
            cells = {"job": job, "key": key}
            connection.execute(sa.text("INSERT INTO job_parameters (job_name, key_columns) VALUES (:job, :key)"), cells)
            if job != "table":
                entry = "(job_name, digest, file, run_id, to_date) VALUES (:job, '', '', '', '2024-01-01')"
                connection.execute(sa.text(f"INSERT INTO file_ledger {entry}"), cells)
    database.migrate()
    with database.administering() as connection:
        found = connection.execute(sa.text("SELECT job_name, on_file_change FROM job_parameters ORDER BY 1")).all()
    database.close()
    assert found == [("keyed_files", "append"), ("keyless_files", None), ("table", None)]


def test_a_resync_mends_rows_that_a_copy_has_doubled(world, drop):
    load_each(file_job(world, drop, on_file_change="append"), drop, a=JANUARY, b=JANUARY)
    world.job(on_file_change="replace")
    assert ids(world) == "1122"
    world.load(kind="resync")
    assert (ids(world), world.load().rows_extracted) == ("12", 0)


def test_the_start_of_a_file_is_recognised_however_many_like_it_came_since(world, drop, monkeypatch):
    world.use_source(drop.url)
    world.job(source_table="*.csv", additional_filter="incremental")
    for name in "abcde":
        drop.put(f"{name}.csv", f"id\n0\n{name}1\n{name}2\n{name}3\n")
    world.load()
    before = world.rows()
    drop.put("f.csv", "id\n0\nother\nrows\n")
    drop.put("g.csv", "id\n0\na1\n")
    opened, beginnings = [], digests.FileInspector.beginnings

    def noting(inspector, file, counts):
        opened.append(file.name)
        return beginnings(inspector, file, counts)

    monkeypatch.setattr(digests.FileInspector, "beginnings", noting)
    assert "a.csv begins with all the rows of g.csv" in (world.run().error or "")
    assert world.rows() == before
    assert opened.count("a.csv") == 1


def test_with_a_key_a_copy_is_matched_with_the_earlier_copy_that_has_its_date(world, drop):
    def copy(name):
        shutil.copy2(drop.folder / "jan.csv", drop.folder / name)
        world.load()

    load_each(file_job(world, drop, key_columns="id", on_file_change="append"), drop, jan=JANUARY)
    copy("first.csv")
    load_each(world, drop, feb=FEBRUARY, jan=JANUARY)
    copy("second.csv")
    assert world.rows() == AFTER_FEBRUARY

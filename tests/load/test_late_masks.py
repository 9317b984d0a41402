"""A marked value is planted in a column, and looked for in everything that we wrote once the column is masked."""

import hmac
import json
import logging
import stat

import pyarrow.parquet as pq
import pytest

from oceanload.authoring.check.jobs import check_job
from oceanload.operate.dismiss import dismiss_rejects
from oceanload.verification.run import verify_job
from support.commands import command
from support.faults import before_effect, fall_silent
from support.files import Drop

pytestmark = pytest.mark.warehouse_file

__all__ = ["command"]
MARK = "DE89MARKED"


def places(world):
    """Where the mark is: tables by name, and files of the bucket and the control database by path."""
    warehouse, bucket = world.services.warehouse, world.services.bucket()
    datasets = ("STG", "ODS", "oceanload_meta")
    texts = {t: str(world.query(f"SELECT * FROM {t}")) for each in datasets for t in warehouse.tables(each)}
    with bucket.create("there"):
        folders = [""]
    for folder in folders:
        folders += [f"{folder}{name}/" for name in bucket.folders(folder)]
        for name in (file.name for file in bucket.files(folder, bool)):
            with bucket.local_paths([name]) as (path,):
                texts[name] = str(pq.read_table(path).to_pylist() if name.endswith("parquet") else bucket.read(name))
    texts |= {path.name: str(path.read_bytes()) for path in (world.folder / "home").glob("control.db*")}
    files = [path for path in (world.folder / "home").glob("*.duckdb*") if path.is_file()]
    texts |= {path.name: path.read_bytes().decode("latin-1") for path in files}
    return sorted(name for name, text in texts.items() if MARK in text)


def hashed(world, text):
    key = b"pepper" if world.services.settings.mask_key else (world.folder / "home/mask.key").read_bytes()
    return hmac.digest(key, text.encode(), "sha256").hex()


@pytest.mark.parametrize(
    ("fixture", "how"),
    [
        ("world", "hash"),
        ("world", "drop"),
        pytest.param("cloud_world", "hash", marks=[pytest.mark.slow, pytest.mark.soak]),
        pytest.param("cloud_world", "drop", marks=[pytest.mark.slow, pytest.mark.soak]),
    ],
)
def test_a_late_mask_leaves_no_clear_value_and_loses_no_row(request, monkeypatch, caplog, fixture, how):
    w = request.getfixturevalue(fixture)
    if fixture == "cloud_world":
        monkeypatch.setenv("MASK_KEY", "pepper")
        w.configure(mask_key="env:MASK_KEY")
    w.source(
        f"""CREATE TABLE t (id INTEGER PRIMARY KEY, iban TEXT, born TEXT, at DATE);
        INSERT INTO t VALUES (1, '{MARK}1', '1970-01-01', '2001-01-01'), (2, '{MARK}2', '1970-01-02', date()),
          (3, '{MARK}3', '1970-01-03', date()), (4, '{MARK}4', '{MARK}', date()), (5, NULL, NULL, date())"""
    )
    w.delta_job(column_types="born:date", keep_older_than="at:365d", max_reject_share="0%")
    w.put("mappings", job_name="t", name="out", kind="target", target_table="copy")
    assert MARK in w.run().error
    w.job(max_reject_share=None)
    w.load()
    w.source(f"DELETE FROM t WHERE id < 3; UPDATE t SET iban = '{MARK}33' WHERE id = 3")
    w.load()
    found = " ".join(places(w))
    assert all(place in found for place in ("ODS.t_deleted", "ODS.t_rejects", "__undo_", "parquet", "control.db"))

    w.job(masks=f"iban:{how}; born:{how}")
    caplog.set_level(logging.DEBUG, "oceanload")
    caplog.clear()
    report = check_job(w.services, w.services.catalog(), "t")
    assert not report.problems and "cannot be undone" in str(report.notes)
    assert "Run the job first" in verify_job(w.services, "t").error
    run = w.load()
    clear = {1: (f"{MARK}1", "1970-01-01"), 2: (f"{MARK}2", "1970-01-02"), 3: (f"{MARK}33", "1970-01-03")}
    clear |= {4: (f"{MARK}4", MARK), 5: (None, None)}
    masked = {n: (n, *(v and hashed(w, v) for v in row if how == "hash")) for n, row in clear.items()}
    assert [row[:-1] for row in w.rows()] == [masked[n] for n in (1, 3, 4, 5)]
    assert [row[:-1] for row in w.rows("ODS.t_deleted")] == [masked[2]]
    assert (run.rows_updated, run.rows_deleted) == (0, 0)
    assert verify_job(w.services, "t").result["clean"]
    assert "nothing to undo" in w.run(kind="undo").error
    assert places(w) == [] and MARK not in caplog.text


def test_a_late_mask_on_the_key_doubles_no_row_and_reaches_verify_samples(world):
    world.source(f"CREATE TABLE t (iban TEXT PRIMARY KEY, n INTEGER); INSERT INTO t VALUES ('{MARK}', 1), ('x', 2)")
    world.job(on_source_delete="keep", commit_interval=1)
    world.load()
    world.source("UPDATE t SET n = 3; DELETE FROM t WHERE iban = 'x'")
    assert MARK in json.dumps(verify_job(world.services, "t").result)
    world.job(masks="iban:hash")
    world.load()
    assert world.rows() == sorted([(hashed(world, MARK), 3), (hashed(world, "x"), 2)])
    assert places(world) == []
    assert stat.S_IMODE((world.folder / "home/mask.key").stat().st_mode) == 0o600


def test_a_take_over_masks_what_the_former_loader_left(world):
    world.source("CREATE TABLE t (id INTEGER PRIMARY KEY, iban TEXT); INSERT INTO t VALUES (2, 'b')")
    world.execute(*(f"CREATE TABLE {dataset}.t AS SELECT 1 AS id, '{MARK}' AS IBAN" for dataset in ("STG", "ODS")))
    world.job(masks="iban:hash")
    world.load()
    assert world.rows() == [(1, hashed(world, MARK)), (2, hashed(world, "b"))]
    assert places(world) == []


def test_stored_values_of_every_type_hash_as_the_sources_do(pg_world):
    """A stored hash that differed would show as an update, or in a key as a second row."""
    w = pg_world
    w.source(
        """CREATE TABLE t (id int PRIMARY KEY, a numeric(9,2), b float8, c bool, d date, e time, f timestamp,
          g timestamptz, h bytea);
        INSERT INTO t VALUES (1, 1.50, 0.1, true, '2024-01-31', '10:00', '2024-01-31 10:00:00.5',
          '2024-01-31 10:00+02', '\\x00ff')"""
    )
    w.job()
    w.load()
    w.job(masks="; ".join(f"{name}:hash" for name in ("id", *"abcdefgh")))
    run = w.load()
    assert (run.rows_inserted, run.rows_updated, run.rows_deleted) == (0, 0, 0)
    assert w.rows(columns="id, a") == [(hashed(w, "1"), hashed(w, "1.50"))]


class Killed(BaseException):
    pass


def kill():
    raise Killed


def test_a_late_mask_that_is_cut_short_again_and_again_hashes_nothing_twice(world):
    world.source(f"CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT); INSERT INTO t VALUES (1, '{MARK}'), (2, 'b')")
    world.job(on_source_delete="keep")
    world.load()
    world.source("DELETE FROM t WHERE id = 1")
    world.job(masks="v:hash")
    for number in range(4, 30, 3):
        with pytest.raises(Killed), before_effect(number, kill):
            world.run()
        fall_silent(world)
    world.load()
    assert world.rows() == [(1, hashed(world, MARK)), (2, hashed(world, "b"))]
    assert places(world) == []


@pytest.mark.parametrize("cells", [{"filter": "iban::bigint > 0"}, {"source_table": "failing"}])
def test_an_error_of_the_source_quotes_no_masked_value(pg_world, caplog, cells):
    w = pg_world
    w.source(
        f"""CREATE TABLE t (iban text); INSERT INTO t VALUES ('{MARK}');
        CREATE VIEW failing AS SELECT iban, iban::bigint AS n FROM t"""
    )
    w.job(masks="iban:hash", **cells)
    said = [w.run().error, *map(str, check_job(w.services, w.services.catalog(), "t").problems)]
    assert len(said) == 2 and all("withheld" in text for text in said)
    assert MARK not in f"{said} {caplog.text}" and places(w) == []


@pytest.mark.parametrize("how", ["hash", "drop"])
def test_dismissed_rejects_stay_dismissed_and_open_ones_stay_open(world, how):
    drop = Drop(world.folder / "drop")
    good = "".join(f"{n},1,a\n" for n in range(10, 70))
    drop.put("a.csv", f"id,n,iban\nx,2,{MARK}\n3,y,{MARK}\n4,4,{MARK},4\n{good}")
    world.use_source(drop.url)
    world.job(source_table="*.csv", additional_filter="incremental", key_columns="id")
    world.job(column_types="id:integer; n:integer")
    world.load()
    assert dismiss_rejects(world.services, "t") == 2
    world.job(masks=f"iban:{how}")
    for _ in range(2):
        world.load()
        rejects = world.rows("ODS.t_rejects", "meta_line, id, meta_reason LIKE 'dismissed: %'")
        assert rejects == [(2, "x", True), (3, "3", False), (4, None, True)]
        assert world.services.runs.state("t")["open_rejects"] == 1
    assert places(world) == []


def in_sql_client(world, *statements):
    with world.services.control.writing() as connection:
        for statement in statements:
            connection.execute(statement)


LIFT, DELETE = "UPDATE job_parameters SET masks = NULL", "DELETE FROM job_parameters"
INSERT = "INSERT INTO job_parameters (job_name, connection, source_table) VALUES ('{}', 'src', 't')"


@pytest.mark.parametrize(
    ("name", "statements"),
    [
        ("t", [LIFT]),
        ("t", [DELETE, INSERT.format("t")]),
        ("u", [DELETE, INSERT.format("u")]),
        ("u", [LIFT, "UPDATE job_parameters SET job_name = 'u'"]),
    ],
)
def test_a_mask_that_is_taken_off_in_sql_stops_the_job_until_a_person_confirms(world, command, name, statements):
    world.source(f"CREATE TABLE t (id INTEGER PRIMARY KEY, iban TEXT); INSERT INTO t VALUES (1, '{MARK}')")
    world.job(masks="iban:hash")
    world.load()
    in_sql_client(world, *statements)
    world.job(name, owner="ana")
    for kind in ("load", "resync"):
        assert "the mask on iban was taken off" in world.run(name, kind=kind).error
    assert places(world) == []

    in_sql_client(world, "UPDATE job_parameters SET masks = 'iban:hash'")
    (world.folder / "job_parameters.csv").write_text(f"job_name,masks\n{name},\n")
    assert command("params", "import", "job_parameters.csv", "--unmask").exit_code == 0
    world.load(name)
    assert world.rows(f"ODS.{name}") == [(1, MARK)]

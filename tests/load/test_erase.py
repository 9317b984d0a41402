"""A name is planted in a row, and looked for in every table and in the bytes of every file once that row is erased."""

import base64
import itertools
import json
import logging
import shutil
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime

import pyarrow.parquet as pq
import pytest

from oceanload.console import create_app
from oceanload.control import positions
from oceanload.control.database import Database
from oceanload.control.tables import TABLES
from oceanload.model import ranges
from oceanload.model.runs import Phase, RunRequest
from oceanload.operate import as_of
from oceanload.operate.erase.erasure import erase
from oceanload.runtime.errors import AlreadyRunning, OceanloadError, Refused
from oceanload.steps.opening import open_run
from oceanload.steps.run_job import continue_run
from oceanload.verification.run import verify_job
from support import manual
from support.commands import command
from support.control import stored
from support.faults import before_effect, fall_silent
from support.files import Drop
from support.marks import bigquery_in_soak
from support.small_ranges import use_small_ranges

pytestmark = pytest.mark.warehouse_file

__all__ = ["command"]
NAME = "Zyxwvut"
VENDORS = f"""CREATE TABLE t (id INTEGER PRIMARY KEY, name TEXT, born TEXT);
INSERT INTO t VALUES (1, 'Ann', '1970-01-01'), (7, '{NAME} Old', '1970-01-07'), (9, 'Cy', NULL)"""


def tables(world):
    warehouse = world.services.warehouse
    with warehouse.session():
        found = [table for dataset in ("STG", "ODS", "oceanload_meta") for table in warehouse.tables(dataset)]
        return {table: Counter(world.query(f"SELECT * FROM {table}")) for table in found}


def files(world):
    """The contents of each object in the bucket, and the bytes of each file in the home."""
    bucket, folders, texts = world.services.bucket(), [""], {}
    for folder in folders:
        folders += [f"{folder}{name}/" for name in bucket.folders(folder)]
        for name in (file.name for file in bucket.files(folder, bool)):
            with bucket.local_paths([name]) as (path,):
                texts[name] = str(pq.read_table(path).to_pylist() if name.endswith("parquet") else bucket.read(name))
    home = (path for path in (world.folder / "home").rglob("*") if path.is_file())
    return texts | {f"bytes of {path.name} {n}": path.read_bytes().decode("latin-1") for n, path in enumerate(home)}


def places(world, text=NAME):
    return sorted(name for name, held in (tables(world) | files(world)).items() if text in str(held))


def stood(world, moment, sql):
    return sorted(
        tuple(row.values()) for b in as_of.query(world.services, sql, moment).batches for row in b.to_pylist()
    )


def renamed_and_deleted(world, **cells):
    """Vendor 7 is renamed and then deleted, while vendor 1 changes too. Gives a time after each load."""
    world.source(VENDORS)
    world.job(**cells)
    moments = []
    for change in (
        "",
        f"UPDATE t SET name = '{NAME} New' WHERE id = 7; UPDATE t SET name = 'Anne' WHERE id = 1",
        "DELETE FROM t WHERE id = 7",
    ):
        world.source(change)
        world.load()
        moments.append(datetime.now(UTC))
    return moments


def test_a_planted_name_is_found_nowhere_and_other_rows_keep_their_past(any_world, caplog, request):
    w = any_world
    w.source(VENDORS + "; CREATE TABLE other (n INTEGER PRIMARY KEY); INSERT INTO other VALUES (1), (7)")
    w.put("job_groups", name="all")
    w.job(parent_group="all", column_types="born:date")
    w.job("other", parent_group="all")
    w.put("mappings", job_name="t", name="out", kind="target", expression="name AS who", target_table="copy")
    joined = "SELECT s.n, v.name FROM source AS s JOIN ODS.t AS v ON v.id = s.n"
    w.put("mappings", job_name="other", name="joined", kind="sql", expression=joined)
    w.put("mappings", job_name="other", name="out", kind="target", inputs="joined", target_table="named")
    w.load()
    first = datetime.now(UTC)
    w.source(f"UPDATE t SET name = '{NAME} New' WHERE id = 7; UPDATE t SET name = 'Anne' WHERE id = 1")
    w.load(), w.load("other")
    w.source(f"UPDATE t SET born = '{NAME}' WHERE id = 7")
    w.job(max_reject_share="0%")
    assert NAME in w.run().error
    w.source("DELETE FROM t WHERE id = 7")
    found, before = " ".join(places(w)), tables(w)
    planted = "ODS.t ODS.t_changes ODS.t_rejects ODS.copy ODS.named STG.t __undo_ .parquet control.db"
    assert all(place in found for place in planted.split() + ["warehouse.duckdb"] * w.services.warehouse.sql.is_local)

    counted = erase(w.services, ["all"], [f"name={NAME} Old"])
    assert not counted.erased and counted.jobs[0].rows_staying == 1 and tables(w) == before
    counted_new = erase(w.services, ["t"], [f"name={NAME} New"])
    caplog.set_level(logging.DEBUG, "oceanload")
    caplog.clear()
    receipt = erase(w.services, ["all"], [f"NAME={NAME} New"], agreed=True)

    assert places(w) == [] and NAME not in caplog.text + str(receipt)
    assert receipt.jobs[0].rows == counted_new.jobs[0].rows
    lasting = {table: rows for table, rows in receipt.jobs[0].rows.items() if "__" not in table}
    assert lasting == {"ODS.t": 1, "ODS.t_changes": 2, "ODS.t_rejects": 1, "STG.t": 1}
    assert receipt.lacking == {"other": ["NAME"]} and receipt.jobs[1].targets_rebuilt == ["ODS.named"]
    assert ("time travel" in str(receipt.out_of_reach)) != w.services.warehouse.sql.is_local
    assert w.rows(columns="id, name") == [(1, "Anne"), (9, "Cy")]
    assert w.rows("ODS.named") == [(1, "Anne")] and w.rows("ODS.copy", "who") == [("Anne",), ("Cy",)]
    assert stood(w, first, "SELECT id, name FROM ODS.t") == [(1, "Ann"), (9, "Cy")]
    logged = w.rows("STG.load_log", "run_id, ods_rows, changes_logged", "kind = 'erase'")
    assert logged == [(receipt.jobs[0].run_id, 2, False)]
    assert "nothing to undo" in w.run(kind="undo").error
    run = w.load()
    assert (run.warnings, run.in_step, run.changes_logged, run.rows_inserted) == ([], True, True, 0)
    if not w.services.warehouse.sql.is_local:
        assert NAME not in str(request.getfixturevalue("analyzed").statements)


@bigquery_in_soak
@pytest.mark.parametrize(
    ("cells", "left"),
    [
        ({"ods_mode": "history"}, ["Ann", "Anne", "Cy"]),
        ({"on_source_delete": "keep"}, ["Anne", "Cy"]),
        ({"on_source_delete": "move", "keep_changes": "off"}, ["Anne", "Cy"]),
    ],
    ids=["history", "archived", "no feed"],
)
def test_an_earlier_name_leads_to_every_version_of_its_key(any_world, cells, left):
    renamed_and_deleted(any_world, **cells)
    erase(any_world.services, ["t"], [f"name={NAME} Old"], agreed=True)
    assert places(any_world) == []
    assert [name for (name,) in any_world.rows(columns="name")] == left
    run = any_world.load()
    assert (run.warnings, run.in_step, run.rows_inserted, run.rows_deleted) == ([], True, 0, 0)


def test_a_row_that_has_other_values_now_keeps_only_its_current_version(world, command):
    renamed_and_deleted(world, ods_mode="history")
    world.source("INSERT INTO t VALUES (7, 'Blocked', NULL)")
    world.load()
    world.source("UPDATE t SET born = 'unknown' WHERE id = 7")
    last = world.load()
    receipt = erase(world.services, ["t"], [f"name={NAME} New"], agreed=True)
    assert places(world) == [] and receipt.jobs[0].rows_staying == 1
    assert (receipt.jobs[0].rows["ODS.t"], receipt.jobs[0].rows["ODS.t_changes"]) == (3, 5)
    assert world.rows(where="id = 7") == [(7, "Blocked", "unknown")]
    assert world.rows("ODS.t_changes", "born, meta_change", "id = 7") == [("unknown", "insert")]
    assert "unknown" in command("changes", "t", "--run", last.run_id).stdout
    assert verify_job(world.services, "t").result["clean"]


@bigquery_in_soak
def test_a_keyless_job_loses_the_copies_that_have_all_the_values(any_world):
    w = any_world
    w.source(
        f"""CREATE TABLE t (client INTEGER, day TEXT, amount TEXT, name TEXT);
        INSERT INTO t VALUES (1, '20260131', '1.50', '{NAME}'), (1, '20260131', '1.50', '{NAME}'),
          (1, '20260130', '1.50', '{NAME}'), (2, '20260131', '1.50', 'Ann'), (1, '20260131', '15', 'Bo')"""
    )
    w.job(column_types="day:dats; amount:decimal(9,2)", on_source_delete="soft", max_delete_share="100%")
    w.load()
    w.source(f"DELETE FROM t WHERE name = '{NAME}'")
    w.load()
    erase(w.services, ["t"], ["client=01", "day=20260131", "amount=1.5", "day=2026-01-30"], agreed=True)
    assert places(w) == [] and w.rows(columns="name") == [("Ann",), ("Bo",)]


def test_a_hashed_key_is_matched_by_its_clear_value_but_not_under_another_mask_key(world, monkeypatch):
    renamed_and_deleted(world, masks="id:hash")
    (hashed,) = world.rows("ODS.t_deleted", "id")[0]
    monkeypatch.setenv("OTHER_KEY", "pepper")
    world.configure(mask_key="env:OTHER_KEY")
    with pytest.raises(OceanloadError, match="t: id was hashed with another key"):
        erase(world.services, ["t"], ["id=7"], agreed=True)
    world.configure(mask_key="")
    with pytest.raises(Refused, match="still has such a row"):
        erase(world.services, ["t"], ["id=9"], agreed=True)
    erase(world.services, ["t"], ["id=7"], agreed=True)
    assert places(world) == places(world, hashed) == [] and world.rows(columns="name") == [("Anne",), ("Cy",)]


def test_it_is_refused_while_the_source_has_the_row_and_the_filter_that_it_names_works(pg_world):
    w, value = pg_world, f"{NAME} O'Hara\\\" OR 1=1 --"
    w.source(VENDORS.replace(f"{NAME} Old", value.replace("'", "''")) + ", (10, NULL, NULL)")
    w.job(additional_filter="incremental")
    w.load()
    before = tables(w)
    with pytest.raises(Refused, match=r"nothing was erased.\nt: .*t still has such a row") as caught:
        erase(w.services, ["t"], [f"name={value}"], agreed=True)
    assert tables(w) == before
    w.job(filter=str(caught.value).partition("set filter to ")[2])
    receipt = erase(w.services, ["t"], [f"name={value}"], agreed=True)
    assert "The filter of t names a value" in receipt.out_of_reach[0]
    assert w.load().in_step and w.rows(columns="id") == [(1,), (9,), (10,)]
    assert all("control.db" in place for place in places(w))


def test_files_are_named_until_they_are_gone_and_a_line_that_was_not_split_goes_too(world):
    drop = Drop(world.folder / "drop")
    good = "".join(f"{n},Ann,Bonn\n" for n in range(10, 30))
    older = drop.put("0.csv", "id,name,city\n6,Al,Ulm\n7,Maiden,Ulm\n")
    gone = [
        drop.put("a.csv", f"id,name,city\n{good}7,{NAME},Ulm\n8,Bo,Ulm,extra\n"),
        drop.put("b.csv", f"id,name,city\n40,Di,Bonn\n41,Ed,Bonn\n42,Fay,Bonn\n9,Dr,{NAME},Ulm\n"),
    ]
    drop.put("c.csv", "id,name,city\n50,Gil,Bonn\n")
    world.use_source(drop.url)
    world.job(source_table="*.csv", additional_filter="incremental", key_columns="id", on_file_change="append")
    assert world.load().rows_rejected == 2
    with pytest.raises(Refused, match=r"such rows are in 0.csv \(line 3\), a.csv \(line 22\), b.csv \(line 5\), so"):
        erase(world.services, ["t"], [f"name={NAME}"], agreed=True)
    for path in (older, *gone):
        path.unlink()
    erase(world.services, ["t"], [f"name={NAME}"], agreed=True)
    assert places(world) == places(world, "Maiden") == [] and len(world.rows()) == 25
    assert world.rows("ODS.t_rejects", "name") == [("Bo",)] and world.services.runs.state("t")["open_rejects"] == 1
    assert world.load().rows_deleted == 0 and len(world.rows()) == 25


def test_a_row_that_the_filter_left_out_goes_from_the_tombstones(world):
    drop = Drop(world.folder / "drop")
    gone = drop.put("a.csv", f"name,city\n{NAME},Ulm\n")
    drop.put("b.csv", "name,city\nAnn,Bonn\nBo,Ulm\n")
    world.use_source(drop.url)
    world.job(source_table="*.csv", additional_filter="incremental", key_columns="name", filter="city = 'Bonn'")
    world.load()
    assert "STG.t__tombstones" in places(world)
    gone.unlink()
    erase(world.services, ["t"], [f"name={NAME}"], agreed=True)
    assert places(world) == [] and world.rows("STG.t__tombstones", "name") == [("Bo",)]
    world.load()
    assert places(world) == [] and world.rows() == [("Ann", "Bonn")]


def test_held_rows_a_former_loaders_table_and_the_filter_of_a_backfill_are_reached(world):
    world.source(VENDORS)
    world.execute(*(f"CREATE TABLE {dataset}.t AS SELECT 7 AS ID, '{NAME}' AS NAME" for dataset in ("STG", "ODS")))
    world.job(additional_filter="incremental")
    world.load()
    world.load(kind="backfill", cells={"filter": f"name = '{NAME} Old'"})
    world.source("DELETE FROM t")
    assert world.run().rows_held == 3
    assert {"STG.t_before_oceanload", "STG.t__held"} < set(places(world))
    erase(world.services, ["t"], [f"name={NAME} Old"], agreed=True)
    assert places(world) == [] and world.services.runs.state("t")["held_removals"] == 2
    assert world.load(allow_deletes=True).rows_deleted == 2


def test_a_row_that_only_an_extract_or_a_verification_saw_is_erased_from_a_renamed_job(world):
    world.source(VENDORS.replace(NAME, "Bo"))
    world.job(key_columns="name")
    world.load()
    world.source(f"INSERT INTO t VALUES (20, '{NAME}', NULL)")
    assert NAME in json.dumps(verify_job(world.services, "t").result)
    world.source("UPDATE t SET name = 'Qponmlk' WHERE id = 20")
    erase(world.services, ["t"], [f"name={NAME}"], agreed=True)
    assert places(world) == []

    continue_run(
        world.services, open_run(world.services, world.services.catalog(), "t", RunRequest()), until=Phase.EXTRACTED
    )
    world.source("DELETE FROM t WHERE id = 20")
    with pytest.raises(AlreadyRunning, match=r"t: run .* is still going"):
        erase(world.services, ["t"], ["name=Qponmlk"], agreed=True)
    fall_silent(world)
    world.job(enabled="false", stg_table="STG.unused", ods_table="ODS.unused")
    world.job("new", source_table="t", key_columns="name", stg_table="STG.t", ods_table="ODS.t")
    assert [place.endswith("parquet") for place in places(world, "Qponmlk")].count(True) == 1
    erase(world.services, ["new"], ["name=Qponmlk"], agreed=True)
    assert places(world, "Qponmlk") == [] and len(world.rows()) == 3


@bigquery_in_soak
def test_a_key_that_bounds_a_range_is_erased_and_the_other_ranges_keep_their_signatures(any_world, monkeypatch):
    def bounds():
        state = json.loads(positions.read(w.services.control, "t").ways["signatures"])
        return {
            each.through and each.through[1]: each.total for each in ranges.unpack(base64.b64decode(state["packed"]))
        }

    w = any_world
    use_small_ranges(monkeypatch)
    rows = ", ".join(f"(1, 'ü{n:02}@{NAME if n == 11 else 'other'}', 'N{n}')" for n in range(40))
    w.source(
        f"""CREATE TABLE t (n INTEGER NOT NULL, mail TEXT NOT NULL, name TEXT, PRIMARY KEY (n, mail));
        INSERT INTO t VALUES {rows}"""
    )
    w.job(additional_filter="incremental")
    w.load()
    w.source("DELETE FROM t WHERE name = 'N11'")
    w.load()
    before = bounds()
    del before[f"ü11@{NAME}"]
    erase(w.services, ["t"], ["name=N11"], agreed=True)
    assert bounds() == before | {"ü15@other": None} and places(w) == []
    run = w.load()
    assert (run.in_step, run.rows_deleted, len(w.rows()), w.load().rows_compared) == (True, 0, 39, 0)


class Killed(BaseException):
    pass


def kill():
    raise Killed


@pytest.mark.parametrize("afresh", [False, pytest.param(True, marks=pytest.mark.soak)])
def test_an_erasure_that_is_cut_short_is_finished_by_repeating_it(world, afresh):
    """Either each attempt gets a little further than the last, or each is cut short once from the same start."""

    def attempt():
        erase(world.services, ["t"], [f"name={NAME} Back"], agreed=True)

    def check():
        assert places(world) == []
        assert stood(world, first, "SELECT id, name FROM ODS.t") == [(1, "Ann"), (9, "Cy")]
        assert world.load().warnings == [] and world.rows("ODS.copy", "name") == [("Anne",), ("Di",)]

    first, *_ = renamed_and_deleted(world, ods_mode="history")
    world.put("mappings", job_name="t", name="out", kind="target", target_table="copy")
    world.source(f"INSERT INTO t VALUES (7, '{NAME} Back', NULL)")
    world.load()
    world.source("DELETE FROM t WHERE id = 7; UPDATE t SET name = 'Di' WHERE id = 9")
    world.configure()
    home, start = world.folder / "home", shutil.copytree(world.folder / "home", world.folder / "start")
    for number in itertools.count(0, 1 if afresh else 4):
        try:
            with before_effect(number, kill):
                attempt()
            break
        except Killed:
            fall_silent(world)
        assert len(world.rows(where="id = 7")) in (3, 0)
        if afresh:
            attempt()
            check()
            world.configure()
            shutil.rmtree(home)
            shutil.copytree(start, home)
    assert number > 20
    check()


@pytest.mark.slow
@pytest.mark.parametrize("server", ["pg_url", pytest.param("mysql_url", marks=pytest.mark.soak)])
def test_a_control_database_on_a_server_forgets_a_group_that_is_published_together(world, request, server):
    with closing(Database(url := request.getfixturevalue(server))) as control:
        control.migrate()
    world.configure(control_url=url)
    world.use_source(world.source_url)
    world.source(f"{VENDORS}; CREATE TABLE u (id INTEGER PRIMARY KEY); INSERT INTO u VALUES (1)")
    world.put("job_groups", name="both", publish="together")
    world.job(parent_group="both"), world.job("u", parent_group="both")
    assert world.cli("run", "both").returncode == 0
    assert world.cli("run", "t", "--param", f"filter=name = '{NAME} Old'").returncode == 0
    world.source("DELETE FROM t WHERE id = 7; INSERT INTO u VALUES (2)")
    assert world.cli("run", "both").returncode == 0

    def recorded():
        return [name for name in TABLES if NAME in str(stored(world, name))]

    assert recorded()
    receipt = erase(world.services, ["both"], [f"name={NAME} Old"], agreed=True)
    assert recorded() == places(world) == [] and "control database's server" in str(receipt.out_of_reach)
    assert world.cli("undo", "both").returncode != 0
    assert (world.rows(columns="id"), world.rows("ODS.u")) == ([(1,), (9,)], [(1,), (2,)])
    pages = create_app(world.services).test_client()
    assert [pages.get(path).status_code for path in ("/", "/job?name=t", f"/runs/{receipt.jobs[0].run_id}")] == [
        200
    ] * 3


def test_an_outside_edit_is_still_reported_after_an_erasure(world):
    renamed_and_deleted(world, additional_filter="incremental", on_source_delete="soft")
    world.execute("UPDATE ODS.t SET name = 'edited' WHERE id = 1")
    erase(world.services, ["t"], ["id=7"], agreed=True)
    assert "not as the last run left it" in world.load().warnings[0]
    assert world.rows(columns="name") == [("Anne",), ("Cy",)]


def test_bad_input_changes_nothing_and_the_manuals_commands_erase(world):
    world.source(
        f"""CREATE TABLE LFA1 (LIFNR TEXT PRIMARY KEY, NAME1 TEXT, SCORE REAL); CREATE TABLE T001 (BUKRS TEXT);
        INSERT INTO LFA1 VALUES ('0000100007', '{NAME}', 0.5), ('0000100008', 'Ann', 1)"""
    )
    world.put("job_groups", name="PURCHASING")
    for job in ("LFA1", "T001"):
        world.job(job, parent_group="PURCHASING")
        world.load(job)
    world.source("DELETE FROM LFA1 WHERE LIFNR = '0000100007'")
    world.load("LFA1")
    before, extracts = tables(world), {name for name in files(world) if name.endswith("parquet")}
    for name, where, message in (
        ("PURCHASING", ["LIFNT=1"], r"none of the 2 jobs has stored a column LIFNT \(did you mean LIFNR"),
        ("PURCHASING", ["LIFNR=1", "BUKRS=1"], "stored all of LIFNR, BUKRS"),
        ("LFA1", ["meta_run_id=1"], "LFA1 has not stored a column meta_run_id"),
        ("LFA1", ["LIFNR"], "needs both a column and a value"),
        ("LFA1", ["LIFNR= "], "needs both a column and a value"),
        ("LFA1", ["SCORE=0.5"], "floating-point"),
        ("LFA1", ["NAME1=\udcff"], "valid text"),
        ("LFA1", ["NAME1=x"] * 501, "1 to 500 conditions"),
        ("LFA2", ["LIFNR=1"], "no job, group or flow LFA2"),
    ):
        with pytest.raises(OceanloadError, match=message):
            erase(world.services, [name], where, agreed=True)
    receipt = erase(world.services, ["LFA1"], ["NAME1=' OR ''='", "NAME1=%", f"NAME1={NAME.lower()}"], agreed=True)
    assert (receipt.jobs, receipt.nothing_found) == ([], ["LFA1"])
    world.put("connections", name="src", url=f"sqlite:///{world.folder}/gone.db")
    with pytest.raises(Refused, match="its source cannot be asked"):
        erase(world.services, ["LFA1"], ["LIFNR=0000100007"], agreed=True)
    assert tables(world) == before and extracts < files(world).keys()

    world.use_source(world.source_url)
    counted, erased = manual.follow(world, manual.blocks("masks.md", "sh")[0], {}).split("Add --yes to erase.\n")
    assert counted.startswith("Would erase, by LIFNR:\nLFA1\n  ODS.LFA1_deleted: 1 row\n  ODS.LFA1_changes: 1 row\n")
    assert "ODS.LFA1_deleted: 1 row" in erased and "for lack of the column: T001 (LIFNR)." in erased
    assert places(world) == places(world, "0000100007") == [] and world.rows("ODS.LFA1", "NAME1") == [("Ann",)]

"""A column of ODS holds what its name says, through any series of renames, drops and adds in the source."""

import json
import random
import sqlite3
from contextlib import closing, contextmanager
from unittest.mock import patch

import psycopg
import pytest

from oceanload.control.tables.runs import job_state
from oceanload.steps.gcs_to_stg_ods import gcs_to_stg_ods
from oceanload.steps.get_last_extract import get_last_extract
from oceanload.steps.source_to_gcs import source_to_gcs
from oceanload.verification.run import verify_job
from oceanload.warehouse.base import Script
from support import flows
from support.faults import before_effect, fall_silent
from support.marks import bigquery_in_soak

LIVE = "meta_archived_date IS NULL AND meta_deleted_date IS NULL"
COPY_AND_RENAME = (
    "ALTER TABLE t ADD v_new text",
    "UPDATE t SET v_new = v || '!'",
    "ALTER TABLE t DROP v",
    "ALTER TABLE t RENAME v_new TO v",
)
RENAME_AND_REUSE = ("ALTER TABLE t RENAME v TO v_old", "ALTER TABLE t ADD v text", "UPDATE t SET v = 'new' || id")
SWAP = "ALTER TABLE t RENAME v TO x; ALTER TABLE t RENAME w TO v; ALTER TABLE t RENAME x TO w"


class Killed(BaseException):
    pass


def kill():
    raise Killed


@pytest.fixture(params=["postgresql", "sqlite"])
def either(request, any_world):
    """PostgreSQL's columns have identities, and SQLite's have none."""
    if request.param == "postgresql":
        any_world.use_source(request.getfixturevalue("pg_url"))
    return any_world


def loaded(world, **cells):
    """Row 1 lies before every later window. Row 3 is among the deleted rows, and row 4 is archived."""
    world.source(
        """CREATE TABLE t (id int PRIMARY KEY, at timestamp, v text, w text);
        INSERT INTO t VALUES (1, '2024-01-01', 'v1', 'w1'), (2, '2099-02-01', 'v2', 'w2'),
          (3, '2099-01-01', 'v3', 'w3'), (4, '2024-01-01', 'v4', 'w4')"""
    )
    world.delta_job(keep_older_than="at:365d", **cells)
    world.load()
    world.source("DELETE FROM t WHERE id > 2")
    world.load()
    return world


def source_rows(world):
    """The source's column names and its rows, without the delta column."""
    connect = sqlite3.connect if world.source_url.startswith("sqlite") else psycopg.connect
    with closing(connect(world.source_url.removeprefix("sqlite:///"))) as connection:
        cursor = connection.execute("SELECT * FROM t ORDER BY id")
        names = [column[0] for column in cursor.description]
        rows = [tuple(value for name, value in zip(names, row, strict=True) if name != "at") for row in cursor]
    return [name for name in names if name != "at"], rows


def assert_equal_by_name(world):
    names, rows = source_rows(world)
    assert world.rows(columns=", ".join(names), where=LIVE) == rows


def aside(world, name, table="ODS.t"):
    (found,) = (column for column in world.columns(table) if column.startswith(f"{name}_until_"))
    return found


def everything(world):
    return {table: (world.columns(table), world.rows(table)) for table in ("ODS.t", "ODS.t_deleted")}


def assert_swapped(world):
    assert world.rows(columns="id, v, w") == [(1, "w1", "v1"), (2, "w2", "v2"), (4, "w4", "v4")]
    assert world.rows("ODS.t_deleted", "v, w") == [("w3", "v3")]
    assert world.rows("ODS.t_changes", "v, w", "id = 3") == [("w3", "v3")]


@bigquery_in_soak
@pytest.mark.parametrize("runs_between", [True, False])
@pytest.mark.parametrize("steps", [COPY_AND_RENAME, RENAME_AND_REUSE], ids=["copy_and_rename", "rename_and_reuse"])
def test_a_name_that_passes_to_another_column_holds_that_column(either, steps, runs_between):
    w = loaded(either)
    for step in steps:
        w.source(step)
        if runs_between or step == steps[-1]:
            run = w.load()
    assert run.in_step is True
    assert_equal_by_name(w)
    assert [value for row in w.rows(where="id = 4") for value in row].count("v4") == 1
    assert w.load().status == "completed_normally"


@bigquery_in_soak
def test_the_displaced_values_get_another_name_everywhere_and_undo_gives_it_back(any_pg_world):
    w = loaded(any_pg_world)
    w.source("; ".join(COPY_AND_RENAME[:2]))
    w.load()
    before = everything(w)
    w.source("; ".join(COPY_AND_RENAME[2:]))
    run = w.load()
    old = aside(w, "v")
    assert old in " ".join(run.warnings) and run.rows_updated == 0
    assert w.rows(columns=f"v, {old}") == [(None, "v4"), ("v1!", "v1"), ("v2!", "v2")]
    assert w.rows("ODS.t_deleted", old) == [("v3",)]
    assert w.rows("ODS.t_changes", f"v, {old}", "id = 1") == [(None, "v1"), ("v1!", "v1")]
    w.load(kind="undo")
    assert everything(w) == before
    assert w.rows("ODS.t_changes", "v_new, v", "id = 1") == [(None, "v1"), ("v1!", "v1")]


def test_undo_of_a_reused_name_logs_the_old_column_under_it(pg_world):
    w = loaded(pg_world)
    before = everything(w)
    w.source("; ".join(RENAME_AND_REUSE))
    w.load()
    undo = w.load(kind="undo")
    assert everything(w) == before
    assert w.rows("ODS.t_changes", "v", f"id = 1 AND meta_change_run_id = '{undo.run_id}'") == [("v1",), ("v1",)]


@pytest.mark.parametrize("cells", [{}, {"on_rename_field": "replicate"}, {"ods_mode": "history"}])
def test_a_swap_moves_the_columns_and_rewrites_no_row(pg_world, cells):
    w = loaded(pg_world, **cells)
    w.source(SWAP)
    assert "Run the job first" in verify_job(w.services, "t").error
    run = w.load()
    assert (run.in_step, run.rows_updated) == (True, 0)
    assert w.rows(columns="id, v, w", where="id != 3") == [(1, "w1", "v1"), (2, "w2", "v2"), (4, "w4", "v4")]
    assert verify_job(w.services, "t").result["clean"]


@bigquery_in_soak
def test_a_swap_in_a_table_with_no_key_is_followed(either):
    """Without column identities, every row seems to be gone and another to have come."""
    w = either
    w.source("CREATE TABLE t (id int, at timestamp, v text, w text)")
    w.source("INSERT INTO t VALUES " + ", ".join(f"({n}, '2024-01-01', 'v{n}', 'w{n}')" for n in range(30)))
    w.delta_job()
    w.load()
    w.source(SWAP)
    assert w.load().in_step is True
    assert_equal_by_name(w)


def test_renames_that_an_index_is_in_the_way_of_wait_for_it_to_go(pg_world):
    w = loaded(pg_world)
    w.execute("CREATE INDEX mine ON ODS.t (id)")
    w.source(SWAP)
    for _ in range(2):
        assert "such as an index of your own" in w.run().error
    w.execute("DROP INDEX ODS.mine")
    assert w.load().in_step is True
    assert_swapped(w)


def test_the_rejects_follow_a_swap(pg_world):
    w = loaded(pg_world, column_types="id:decimal(1,0)", max_reject_share="100%")
    w.source("INSERT INTO t VALUES (10, '2024-01-01', 'v10', 'w10')")
    w.load()
    w.source(SWAP)
    w.load()
    assert w.rows("ODS.t_rejects", "v, w") == [("w10", "v10")]


def test_a_swap_beside_a_type_that_needs_a_new_table_reaches_the_deleted_rows(pg_world):
    w = pg_world
    w.source("CREATE TABLE t (id int PRIMARY KEY, v text, w text, n text); INSERT INTO t VALUES (1, 'v1', 'w1', 'x')")
    w.source("INSERT INTO t VALUES (2, 'v2', 'w2', 'x'), (3, 'v3', 'w3', 'x')")
    w.job()
    w.load()
    w.source("DELETE FROM t WHERE id = 3")
    w.load()
    w.source(f"DELETE FROM t WHERE id = 2; {SWAP}; ALTER TABLE t ALTER n TYPE int USING 7")
    w.load()
    assert w.rows(columns="v, w, n") == [("w1", "v1", 7)]
    assert w.rows("ODS.t_deleted", "v, w") == [("w2", "v2"), ("w3", "v3")]


def test_an_ignored_rename_stays_ignored_until_another_column_takes_the_old_name(pg_world):
    w = loaded(pg_world, on_add_field="ignore")
    w.source(RENAME_AND_REUSE[0])
    w.load()
    assert w.columns() == ["id", "at", "v", "w"]
    w.source(RENAME_AND_REUSE[1])
    w.load()
    assert w.columns() == ["id", "at", "v_old", "w"]


def test_a_dropped_column_keeps_its_values_when_its_name_returns_with_another_type(either):
    w = loaded(either)
    w.source("ALTER TABLE t DROP v")
    w.load()
    w.source("ALTER TABLE t ADD v int DEFAULT 7")
    w.load()
    assert w.rows(columns=f"v, {aside(w, 'v')}") == [(None, "v4"), (7, "v1"), (7, "v2")]


def test_a_declared_rename_is_made_once_though_the_old_name_returns(world):
    w = loaded(world, renamed_columns="v:v_old")
    w.source("; ".join(RENAME_AND_REUSE))
    for _ in range(2):
        w.load()
        assert w.rows(columns="v, v_old") == [(None, "v4"), ("new1", "v1"), ("new2", "v2")]


def test_a_column_that_an_earlier_release_gave_a_suffix_gets_its_own_name(pg_world):
    """That release loaded a new `v` into `v_4c9448` while the renamed column went on loading into `v`."""
    w = loaded(pg_world)
    w.source("; ".join(RENAME_AND_REUSE))
    w.load()
    w.execute("ALTER TABLE ODS.t RENAME v TO v_4c9448", "ALTER TABLE ODS.t RENAME v_old TO v")
    accepted = json.loads(w.services.runs.state("t")["accepted_schema"])
    for field in accepted["fields"]:
        field |= {"v": {"name": "v_4c9448"}, "v_old": {"name": "v", "ignored_name": "v"}}.get(field["name"], {})
    with w.services.control.writing() as connection:
        connection.update(job_state, {"accepted_schema": json.dumps(accepted), "ods_record": None}, "TRUE")
    assert w.load().rows_updated == 0
    assert w.columns() == ["id", "at", "v_old", "w", "v"]
    assert_equal_by_name(w)


@contextmanager
def dying_in_a_rename(world, number):
    """As on BigQuery, where each statement commits by itself."""
    warehouse, done = world.services.warehouse, []
    perform = warehouse.perform

    def one_by_one(job_id, work, deadline=None):
        if not (isinstance(work, Script) and "RENAME COLUMN" in work.statements[0]):
            return perform(job_id, work, deadline)
        for statement in work.statements:
            done.append(statement)
            result = perform(f"{job_id}_part_{len(done)}", Script((statement,)))
            if len(done) == number:
                kill()
        return result

    with patch.object(warehouse, "perform", one_by_one), pytest.raises(Killed):
        yield
    fall_silent(world)


@bigquery_in_soak
@pytest.mark.parametrize("number", [1, 2, 5, 8, 12])
def test_a_run_that_dies_between_two_renames_is_finished_or_undone(any_pg_world, number):
    """A swap takes four statements for each of ODS, its deleted rows and its feed."""
    w = loaded(any_pg_world)
    before = everything(w)
    w.source(SWAP)
    with dying_in_a_rename(w, number):
        w.run()
    assert "Run the job first" in verify_job(w.services, "t").error
    w.load(kind="undo")
    assert everything(w) == before
    assert w.rows("ODS.t_changes", "v, w", "id = 3") == [("v3", "w3")]
    with dying_in_a_rename(w, number):
        w.run()
    assert w.load().in_step is True
    assert_swapped(w)


@pytest.mark.parametrize("number", [1, 3, 4])
def test_an_undo_that_dies_between_two_renames_is_finished(pg_world, number):
    w = loaded(pg_world)
    before = everything(w)
    w.source(SWAP)
    w.load()
    with dying_in_a_rename(w, number):
        w.run(kind="undo")
    w.load(kind="undo")
    assert everything(w) == before
    assert w.rows("ODS.t_changes", "v, w", "id = 3") == [("v3", "w3")]


def test_a_step_that_is_called_again_and_again_swaps_once(pg_world):
    w = loaded(pg_world)
    w.source(f"{SWAP}; INSERT INTO t VALUES (5, '2099-03-01', 'v5', 'w5')")
    run_id = get_last_extract(w.services, "t")["run_id"]
    source_to_gcs(w.services, "t", run_id)
    for number in range(4, 100):
        try:
            with before_effect(number // 2, kill):
                reply = gcs_to_stg_ods(w.services, "t", run_id)
            break
        except Killed:
            continue
    assert (reply["rows_inserted"], reply["rows_updated"], number > 6) == (1, 0, True)
    assert w.rows(columns="v, w", where="id = 4") == [("w4", "v4")]
    assert_equal_by_name(w)


def test_a_group_that_is_published_together_swaps_once_and_is_undone(pg_world):
    w = loaded(pg_world)
    before = everything(w)
    w.put("job_groups", name="both", publish="together")
    w.job(parent_group="both")
    w.source(f"{SWAP}; UPDATE t SET at = '2099-03-01' WHERE id = 2")
    assert flows.run(w, "both").run.status == flows.WARNED
    assert_swapped(w)
    assert flows.run(w, "both", kind="undo").run.status == flows.OK
    assert everything(w) == before


class Migrations:
    """Random DDL over a few names. Every column that is added gets values that no other has."""

    NAMES = ("v", "w", "x", "y")

    def __init__(self, world, seed):
        self.world, self.random, self.columns, self.count, self.log = world, random.Random(seed), ["v", "w"], 0, []

    def step(self):
        self.count += 1
        free = [name for name in self.NAMES if name not in self.columns]
        kinds = ["rename", "rename", "add"] * bool(free) + ["drop", "swap"] * (len(self.columns) > 1)
        kind, old, new = self.random.choice(kinds), self.random.choice(self.columns), self.random.choice(free or [""])
        if kind == "swap":
            other = self.random.choice([name for name in self.columns if name != old])
            sql = "; ".join(f"ALTER TABLE t RENAME {a} TO {b}" for a, b in ((old, "z"), (other, old), ("z", other)))
        else:
            sql = {
                "add": f"ALTER TABLE t ADD {new} text; UPDATE t SET {new} = 'c{self.count}_' || id",
                "drop": f"ALTER TABLE t DROP {old}",
                "rename": f"ALTER TABLE t RENAME {old} TO {new}",
            }[kind]
            self.columns = [name for name in self.columns if kind == "add" or name != old] + [new] * (kind != "drop")
        self.log.append(sql)
        self.world.source(sql)


def assert_no_name_lies(world, log):
    """A source column is under its own name, or else under a name that the source does not use."""
    names, rows = source_rows(world)
    held = {name: world.rows(columns=f"id, {name}", where=LIVE) for name in world.columns() if name != "at"}
    for position, name in enumerate(names):
        values = [(row[0], row[position]) for row in rows]
        ignored_rename = name not in held and values in [held[other] for other in held if other not in names]
        assert held.get(name) == values or ignored_rename, (name, held, log)


@pytest.mark.parametrize(
    ("seed", "cells"),
    [
        (1, {}),
        (2, {}),
        (3, {"on_rename_field": "replicate", "on_drop_field": "replicate"}),
        *(pytest.param(seed, {}, marks=pytest.mark.soak) for seed in range(4, 30)),
    ],
)
@pytest.mark.parametrize("source", ["postgresql", "sqlite"])
def test_any_series_of_migrations(request, world, source, seed, cells):
    """Between two steps there may be a run, a run that dies, a run that is undone, or nothing."""
    if source == "postgresql":
        world.use_source(request.getfixturevalue("pg_url"))
    migrations = Migrations(loaded(world, **cells), seed)
    for _ in range(14):
        migrations.step()
        between = migrations.random.choice(["run", "run", "nothing", "nothing", "death", "undo"])
        migrations.log.append(between)
        if between == "death":
            try:
                with before_effect(migrations.random.randrange(8, 45), kill):
                    world.run()
            except Killed:
                fall_silent(world)
        elif between != "nothing":
            if between == "undo":
                world.load()
                world.load(kind="undo")
            assert world.load().in_step is True, migrations.log
            assert_no_name_lies(world, migrations.log)
    world.job(on_rename_field="replicate")
    assert world.load().in_step is True
    assert_equal_by_name(world)
    assert verify_job(world.services, "t").result["clean"]
    if source == "postgresql" and not cells:
        assert {"v4", "w4"} <= set(world.rows(where="id = 4")[0]), migrations.log

"""`query --as-of` gives what the table held then. The oracle is a copy of the table, taken after each run."""

import json
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from oceanload.operate import as_of
from oceanload.runtime.errors import OceanloadError
from support import manual
from support.commands import command
from support.marks import bigquery_in_soak

__all__ = ["command"]
CHANGES = (
    "UPDATE t SET v = 'b2', f = NULL WHERE id = 2; INSERT INTO t VALUES (5, 'e', 0.5)",
    "DELETE FROM t WHERE id = 1; UPDATE t SET v = 'b' WHERE id = 2",
    "INSERT INTO t VALUES (1, 'a', 0.1); DELETE FROM t WHERE rowid = (SELECT max(rowid) FROM t WHERE id = 3)",
)


def now():
    return datetime.now(UTC)


def stood(world, moment, sql="SELECT * FROM ODS.t"):
    batches = as_of.query(world.services, sql, moment).batches
    return Counter(tuple(row.values()) for batch in batches for row in batch.to_pylist())


def copy(world, sql="SELECT * FROM ODS.t"):
    return now(), Counter(world.query(sql))


def start(world, key="PRIMARY KEY", **cells):
    world.source(
        f"""CREATE TABLE t (id INTEGER {key}, v TEXT, f REAL);
        INSERT INTO t VALUES (1, 'a', 0.1), (2, 'b', 0.2), (3, NULL, NULL), (4, 'd', 0.4);
        INSERT OR IGNORE INTO t VALUES (3, NULL, NULL), (3, NULL, NULL)"""
    )
    world.job(**cells)
    return world.load()


@bigquery_in_soak
@pytest.mark.parametrize(
    ("key", "cells"),
    [
        ("PRIMARY KEY", {"on_source_delete": "soft"}),
        ("PRIMARY KEY", {"ods_mode": "history"}),
        ("", {}),
        ("", {"key_columns": "id", "on_source_delete": "keep"}),
    ],
    ids=["soft", "history", "keyless", "copies"],
)
def test_every_earlier_state_comes_back_with_all_its_columns(any_world, key, cells):
    start(any_world, key, **cells)
    copies = [copy(any_world)]
    for change in CHANGES:
        any_world.source(change)
        any_world.load()
        copies.append(copy(any_world))
    assert len({frozenset(rows.items()) for _, rows in copies}) == len(copies)
    for moment, rows in copies:
        assert stood(any_world, moment) == rows


@pytest.mark.parametrize("mode", ["merge", "history"])
def test_a_run_counts_from_its_change_until_its_undo(world, mode):
    start(world, ods_mode=mode if mode == "history" else None)
    current = "SELECT * FROM ODS.t" + " WHERE meta_is_current" * (mode == "history")
    first = copy(world)
    world.source(CHANGES[1] + ";" + CHANGES[0])
    run = world.load()
    second, changed_at = copy(world, current), run.changed_at.replace(tzinfo=UTC)
    assert stood(world, changed_at - timedelta.resolution) == first[1]
    assert stood(world, changed_at, current) == second[1]
    undo = world.load(kind="undo")
    third = copy(world)
    world.load()
    assert stood(world, first[0]) == stood(world, third[0]) == first[1] == third[1]
    assert stood(world, second[0], current) == second[1]
    origins = [as_of.query(world.services, current, moment).origins[0] for moment in (second[0], third[0])]
    assert [(each.run_id, each.run.in_step) for each in origins] == [(run.run_id, True), (undo.run_id, None)]


def test_the_past_has_todays_columns(pg_world):
    w = pg_world
    w.source("CREATE TABLE t (id int PRIMARY KEY, v text, n numeric(5,2), x text)")
    w.source("INSERT INTO t VALUES (1, 'a', 1.5, 'x'), (2, 'b', 2, 'x'), (3, 'c', 3, 'x')")
    w.job(on_drop_field="replicate", on_rename_field="replicate")
    w.load()
    moments = [now()]
    for change in (
        "UPDATE t SET v = 'a2' WHERE id = 1",
        "ALTER TABLE t RENAME v TO w; ALTER TABLE t ALTER n TYPE numeric(9,3); ALTER TABLE t DROP x; "
        "ALTER TABLE t ADD more int DEFAULT 7; DELETE FROM t WHERE id = 2",
        "ALTER TABLE t ADD x text DEFAULT 'back'",
    ):
        w.source(change)
        w.load()
        moments.append(now())
    w.job(ods_mode="history")
    w.source("UPDATE t SET more = 8 WHERE id = 3")
    w.load()
    found = [stood(w, each, "SELECT id, w, n::float, more, x FROM ODS.t WHERE meta_is_current") for each in moments]
    assert [sorted(rows.elements()) for rows in found] == [
        [(1, "a", 1.5, None, None), (2, "b", 2, None, None), (3, "c", 3, None, None)],
        [(1, "a2", 1.5, None, None), (2, "b", 2, None, None), (3, "c", 3, None, None)],
        [(1, "a2", 1.5, 7, None), (3, "c", 3, 7, None)],
        [(1, "a2", 1.5, 7, "back"), (3, "c", 3, 7, "back")],
    ]


@bigquery_in_soak
def test_the_manuals_join_and_its_plain_sql_give_month_end(any_world):
    w = any_world
    w.source(
        """CREATE TABLE EKKO (EBELN TEXT PRIMARY KEY, LIFNR TEXT);
        CREATE TABLE EKPO (EBELN TEXT, EBELP INTEGER, NETWR INTEGER, PRIMARY KEY (EBELN, EBELP));
        INSERT INTO EKKO VALUES ('4500000012', '7');
        INSERT INTO EKPO VALUES ('4500000012', 10, 100), ('4500000012', 20, 250)"""
    )
    runs = []
    for job in ("EKKO", "EKPO"):
        w.job(job)
        runs.append(w.load(job))
    month_end = str(now())
    w.source(
        """UPDATE EKKO SET LIFNR = '8'; UPDATE EKPO SET NETWR = 1 WHERE EBELP = 10;
        UPDATE EKPO SET EBELP = 30 WHERE EBELP = 20"""
    )
    w.load("EKKO"), w.load("EKPO")

    (script,), (plain,) = (manual.blocks("changes.md", kind, "Read a table as it stood") for kind in ("sh", "sql"))
    printed = manual.follow(w, script, {"2026-01-31": f"'{month_end}'"}).splitlines()
    assert printed[2].split() == ["4500000012", "7", "350"]
    assert printed[-2:] == [
        f"ODS.{run.job_name}: from load {run.run_id} at {run.changed_at}+00:00, in step." for run in runs
    ]
    plain = plain.replace("2026-01-31 23:59:59.999999+00:00", month_end)
    plain = plain.replace("TIMESTAMP", "TIMESTAMPTZ") if w.services.warehouse.sql.is_local else plain
    assert sorted(w.query(plain)) == [("4500000012", 10, 100, 1), ("4500000012", 20, 250, 1)]


def test_only_the_names_of_ods_tables_are_replaced(world, command):
    first = start(world)
    checked = world.load()
    moment = now()
    world.source("UPDATE t SET v = 'new'")
    world.load()
    for sql, rows in {
        "SELECT ods.t.v, 'ü ODS.t ''' FROM ods.T WHERE id = 1 -- ODS.t": [("a", "ü ODS.t '")],
        'WITH t AS (SELECT v FROM "ODS"."t" WHERE id = 2) SELECT t.v FROM t;': [("b",)],
        "FROM warehouse.ODS.t x JOIN ODS.t ON x.id = t.id + 1 SELECT x.v AS x, t.v WHERE t.id = 1": [("b", "a")],
        "SELECT (SELECT max(v) FROM ODS.t) UNION ALL SELECT ODS.t.v FROM ODS.t WHERE id = 1": [("a",), ("d",)],
    }.items():
        assert sorted(stood(world, moment, sql)) == rows
        assert as_of.query(world.services, sql, moment).read_as_now == []

    world.execute("CREATE VIEW ODS.v AS FROM ODS.t")
    sql = "SELECT t.v AS was, v.v AS is FROM ODS.t JOIN ODS.v USING (id) WHERE id = 1"
    done = command("query", "--as-of", moment.isoformat(), "--json", sql)
    assert json.loads(done.stdout) == [{"was": "a", "is": "new"}]
    assert f"from load {first.run_id}" in done.stderr and f"load {checked.run_id} found it in step" in done.stderr
    assert "ODS.v: read as it is now" in done.stderr


def test_the_feed_names_a_run_whose_record_has_expired_and_the_load_log_is_not_needed(world):
    start(world)
    world.source(CHANGES[0])
    run = world.load()
    moment, rows = copy(world)
    world.source(CHANGES[1])
    world.load()
    world.execute("DROP TABLE STG.load_log")
    with world.services.control.writing() as connection:
        connection.execute("DELETE FROM job_control WHERE run_id = :run", run=run.run_id)
    (origin,) = as_of.query(world.services, "SELECT * FROM ODS.t", moment).origins
    assert (origin.run_id, origin.run, stood(world, moment)) == (run.run_id, None, rows)


@pytest.mark.usefixtures("deep_recursion")
def test_what_cannot_be_answered_is_refused_with_the_cause(world):
    def refusal(moment, sql="SELECT * FROM ODS.t"):
        with pytest.raises(OceanloadError) as caught:
            stood(world, as_of.parse_moment(str(moment)), sql)
        return str(caught.value)

    before = now()
    first = start(world)
    moment, rows = copy(world)
    assert f"t: ODS.t_changes does not reach {before}: it goes back to {first.changed_at}+00:00" in refusal(before)
    assert stood(world, as_of.parse_moment(f"{first.changed_at}+00:00")) == rows
    assert "lies in the future" in refusal(now() + timedelta(minutes=1))
    assert all("is not a time" in refusal(text) for text in ("month end", "", "2026-02-30", "0001-01-01 00:00+05:00"))
    assert "one SELECT" in refusal(moment, "DELETE FROM ODS.t") and "one SELECT" in refusal(
        moment, "FROM ODS.t; FROM x"
    )
    assert "cannot be parsed" in refusal(moment, "SELECT 'a FROM ODS.t")
    assert "cannot be parsed" in refusal(moment, f"SELECT {'(' * 5000}1{')' * 5000} FROM ODS.t")
    assert "no job's ODS table (did you mean ODS.t?)" in refusal(moment, "SELECT * FROM ODS.tt")
    assert "nope" in refusal(moment, "SELECT nope FROM ODS.t")

    for change in CHANGES[:2]:
        world.source(change)
        world.load()
    world.execute("DELETE FROM ODS.t_changes WHERE v = 'b2' AND meta_sign = -1")
    assert "ODS.t_changes does not explain ODS.t" in refusal(moment)
    world.execute("UPDATE ODS.t SET v = 'edited'")
    assert "is not as the last run left it" in refusal(moment)
    mended = world.load()
    assert f"it goes back to {mended.changed_at}" in refusal(moment)
    world.job(keep_changes="off")
    world.load()
    assert "has no table of changes" in refusal(now())

"""A run that goes on where a dead one stopped, a table that splits itself, and a source that outlasts a call."""

import os
import threading
import time
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from unittest.mock import patch

import psycopg
import pytest

from oceanload.extract import sizes, time_limit
from oceanload.runtime.errors import OceanloadError
from oceanload.sources.base import Batch
from oceanload.sources.postgres.source import PostgresSource
from oceanload.sources.sql.source import SqlSource
from support import databases
from support.faults import fall_silent, killed_before_effect
from support.processes import PATIENCE_SECONDS
from support.steps import NO_TIME, Stepped

ROWS = 100


class Died(BaseException):
    """Nothing catches it, so the run is left as a killed process leaves it."""


@contextmanager
def watching(at=None, act=None):
    """Gives the reads of the block and the rows that they delivered. `act` is called once that many have come."""
    seen, reads = {"rows": 0, "reads": []}, {kind: kind.read for kind in (SqlSource, PostgresSource)}

    def counted(source, wanted):
        seen["reads"].append(wanted)
        with closing(reads.get(type(source), reads[SqlSource])(source, wanted)) as batches:
            for batch in batches:
                for start in range(0, batch.rows.num_rows, 5):
                    if seen["rows"] == at:
                        act()
                    piece = batch.rows.slice(start, 5)
                    # A read with a limit only probes the source.
                    seen["rows"] += 0 if wanted.limit else piece.num_rows
                    yield Batch(piece)

    with patch.object(SqlSource, "read", counted), patch.object(PostgresSource, "read", counted):
        yield seen


def die_after(world, rows, **request):
    def die():
        raise Died

    with watching(rows, die), pytest.raises(Died):
        world.run(**request)
    fall_silent(world)


class Table:
    """A source table, and what it should hold."""

    def __init__(self, world, key="PRIMARY KEY", url=None):
        self.execute = (lambda sql: databases.execute(url, sql)) if url else world.source
        self.rows = dict.fromkeys(range(2, 2 * ROWS + 1, 2), "v")
        self.execute(f"CREATE TABLE t (id INTEGER {key}, v TEXT, at TIMESTAMP NULL)")
        values = ", ".join(f"({n}, 'v', '2024-01-01')" for n in reversed(self.rows))
        self.execute(f"INSERT INTO t VALUES {values}")

    def change(self):
        """Behind the checkpoint and ahead of it, with a new delta value and without."""
        at = f"'{datetime.now(UTC):%F %T.%f}'"
        self.execute(f"UPDATE t SET v = 'dated', at = {at} WHERE id IN (10, 190)")
        self.execute("UPDATE t SET v = 'silent' WHERE id IN (12, 192)")
        self.execute("DELETE FROM t WHERE id IN (14, 194)")
        self.execute("INSERT INTO t VALUES (15, 'late', '2020-01-01'), (195, 'late', '2020-01-01')")
        self.rows |= {10: "dated", 190: "dated", 12: "silent", 192: "silent", 15: "late", 195: "late"}
        del self.rows[14], self.rows[194]

    def is_in(self, world):
        return world.rows(columns="id, v") == sorted(self.rows.items())


def extracts(world):
    return sorted((world.folder / "home" / "buckets").rglob("*.parquet"))


@pytest.mark.parametrize(
    ("server", "cells"),
    [
        ("sqlite", {}),
        ("sqlite", {"additional_filter": None, "delta_columns": None}),
        ("pg_url", {"additional_filter": None, "delta_columns": None}),
        ("pg_url", {}),
        ("pg_url", {"delta_columns": None}),
        pytest.param("mysql_url", {}, marks=pytest.mark.slow),
    ],
)
def test_a_load_that_died_at_nine_tenths_reads_the_last_tenth_and_catches_up(world, request, server, cells):
    url = None if server == "sqlite" else request.getfixturevalue(server)
    if url:
        world.use_source(url)
    table = Table(world, url=url)
    world.delta_job(rows_per_file=10, **cells)
    die_after(world, 90)
    table.change()
    with watching() as seen:
        run = world.load()
    assert seen["rows"] == 10 + run.rows_compared
    assert (run.in_step, run.warnings) == (True, [])
    assert set(world.rows(columns="meta_run_id")) == {(run.run_id,)}
    assert table.is_in(world)

    table.execute("DELETE FROM t WHERE id = 16")
    del table.rows[16]
    following = world.load()
    assert (table.is_in(world), following.in_step, following.warnings) == (True, True, [])


@pytest.mark.parametrize("load_type", [None, "incremental"])
def test_an_unchanged_postgres_table_is_not_read_again(pg_world, pg_url, load_type):
    table = Table(pg_world, url=pg_url)
    pg_world.delta_job(rows_per_file=10, additional_filter=load_type)
    die_after(pg_world, 90)
    with watching() as seen:
        run = pg_world.load()
    assert (seen["rows"], run.in_step, table.is_in(pg_world)) == (10, True, True)


def test_rows_past_the_dead_runs_clock_window_wait_for_the_next_run(world):
    table = Table(world)
    world.delta_job(rows_per_file=10, watermark_mode="clock")
    die_after(world, 90)
    table.change()
    world.load()
    assert world.rows(columns="id, v") == sorted(row for row in table.rows.items() if row[1] != "dated")
    world.load()
    assert table.is_in(world)


def test_a_table_too_large_to_compare_says_that_its_first_part_is_older(world):
    table = Table(world)
    world.delta_job(rows_per_file=10, reconcile="0.000001s")
    die_after(world, 90)
    table.change()
    run = world.load()
    assert (run.in_step, round(run.checked_share, 1), run.rows_compared) == (None, 0.1, 0)
    assert f"90 of {run.rows_extracted} rows were taken up" in run.warnings[-1]
    world.job(reconcile=None)
    assert (world.load().in_step, table.is_in(world)) == (True, True)


def test_the_watermark_stays_below_changes_made_after_the_dead_run_began(world):
    table = Table(world)
    world.delta_job(rows_per_file=10, lookback=0, reconcile="off", delta_columns="n")
    world.source("ALTER TABLE t ADD COLUMN n INTEGER; UPDATE t SET n = id")
    die_after(world, 90)
    world.source("UPDATE t SET v = 'new', n = 300 WHERE id = 2; UPDATE t SET v = 'new', n = 400 WHERE id = 200")
    table.rows |= {2: "new", 200: "new"}
    assert "taken up" in world.load().warnings[-1]
    world.load()
    assert table.is_in(world)


def test_a_killed_process_is_taken_up(world):
    table = Table(world)
    world.job(rows_per_file=10, reconcile="off")
    assert killed_before_effect(world, "t", 20)
    with watching() as seen:
        world.load()
    assert 0 < seen["rows"] <= ROWS / 2
    assert table.is_in(world)


def test_a_chain_of_deaths_and_an_outage_lose_no_checkpoint(world):
    table = Table(world)
    world.job(rows_per_file=10, reconcile="off")
    die_after(world, 30)
    Stepped(world)
    fall_silent(world)
    die_after(world, 40)
    with patch("oceanload.extract.connect.open_source", side_effect=OSError("down")):
        assert world.run().error
    with watching() as seen:
        world.load()
    assert (seen["rows"], table.is_in(world)) == (30, True)


def test_key_ranges_are_taken_up_over_several_calls(any_world):
    table = Table(any_world)
    any_world.job(rows_per_file=25, key_ranges=2, reconcile="off")
    dead = Stepped(any_world)
    dead.extract(part=1)
    fall_silent(any_world)
    run = Stepped(any_world)
    with watching() as seen:
        assert run.extract(part=1)["manifest"] is None
        assert not run.extract(part=0, deadline=NO_TIME)["done"]
        run.finish()
    assert (seen["rows"], table.is_in(any_world)) == (50, True)


def test_a_number_that_was_resized_is_taken_up_with_its_size(pg_world):
    pg_world.source(
        "CREATE TABLE t (id INT PRIMARY KEY, n NUMERIC); INSERT INTO t SELECT g, g FROM generate_series(1, 100) g"
    )
    pg_world.source("UPDATE t SET n = 1e-15 WHERE id = 1")
    pg_world.job(rows_per_file=10, reconcile="off")
    die_after(pg_world, 95)
    with watching() as seen:
        pg_world.load()
    assert seen["rows"] == 10
    assert [float(n) for (n,) in pg_world.rows(columns="n")] == [1e-15, *range(2, 101)]


def _age(world):
    for path in extracts(world):
        os.utime(path, (time.time() - 7 * 3600,) * 2)


REASONS = {
    "a parameter": lambda world: world.job(filter="id > 0"),
    "a column": lambda world: world.source("ALTER TABLE t ADD COLUMN more TEXT"),
    "a file that is gone": lambda world: extracts(world)[0].unlink(),
    "a damaged file": lambda world: extracts(world)[0].write_bytes(b"PAR1"),
    "age": _age,
}


@pytest.mark.parametrize("reason", REASONS)
def test_the_table_is_read_from_its_first_row_after(world, reason):
    table = Table(world)
    world.job(rows_per_file=10, reconcile="off")
    die_after(world, 90)
    table.change()
    REASONS[reason](world)
    assert (world.load().in_step, table.is_in(world)) == (True, True)


@pytest.mark.parametrize(
    ("cells", "asked"),
    [({"filter": "at < CURRENT_DATE"}, {}), ({"masks": "id:hash"}, {}), ({}, {"kind": "resync"})],
    ids=["a filter that moves", "a masked key", "a resync"],
)
def test_nothing_is_taken_up_with(world, monkeypatch, cells, asked):
    Table(world)
    monkeypatch.setenv("MASK_KEY", "0123456789abcdef" * 4)
    world.configure(mask_key="env:MASK_KEY")
    world.job(rows_per_file=10, **cells)
    die_after(world, 90)
    with watching() as seen:
        assert world.load(**asked).in_step
    assert seen["rows"] == ROWS


def test_small_tables_and_deltas_are_not_read_in_key_order(pg_world):
    table = Table(pg_world)
    pg_world.delta_job()
    with watching() as seen:
        pg_world.load()
        table.change()
        pg_world.job(rows_per_file=2)
        pg_world.load()
    assert seen["rows"] > ROWS
    assert not any(read.in_key_order for read in seen["reads"])


@pytest.mark.parametrize("server", ["pg_url", pytest.param("mysql_url", marks=pytest.mark.slow)])
def test_a_large_table_splits_itself_without_a_scan(world, request, monkeypatch, server):
    url = request.getfixturevalue(server)
    world.use_source(url)
    databases.execute(
        url,
        "CREATE TABLE t (client CHAR(3), doc VARCHAR(10), item INTEGER, PRIMARY KEY (client, doc, item))",
        "INSERT INTO t VALUES " + ", ".join(f"('100', '{n // 2 + 4900:010}', {n % 2})" for n in range(1000)),
        "ANALYZE t" if server == "pg_url" else "ANALYZE TABLE t",
    )
    monkeypatch.setattr(SqlSource, "split", None)
    for name, cells in {"t": {}, "unsplit": {"key_ranges": 1}, "filtered": {"filter": "item = 0"}, "small": {}}.items():
        world.job(name, source_table="t", **cells)
    assert Stepped(world, "small").opened["parts"] == 1
    monkeypatch.setattr(sizes, "ROWS_A_RANGE", 100)
    assert [Stepped(world, name).opened["parts"] for name in ("unsplit", "filtered")] == [1, 1]
    run = Stepped(world)
    assert run.opened["parts"] == 4
    for part in range(4):
        with watching() as seen:
            run.extract(part=part)
        assert 240 < seen["rows"] < 260
    run.finish()
    assert world.rows() == [("100", f"{n // 2 + 4900:010}", n % 2) for n in range(1000)]


@pytest.fixture
def short_calls(world, monkeypatch):
    """Gives a function that makes a call which the platform would cut off after two seconds."""
    world.configure(call_seconds=1.9)
    monkeypatch.setattr(time_limit, "LONGEST_CALL", 2)
    monkeypatch.setattr(time_limit, "LEAST_GRACE", 0.1)
    return lambda run: run.extract(deadline=time.monotonic() + 1.9)


def test_a_read_that_waits_past_its_call_fails_once_with_the_cause(pg_world, short_calls):
    Table(pg_world)
    pg_world.job()
    run = Stepped(pg_world)
    with psycopg.connect(pg_world.source_url) as holder:
        holder.execute("LOCK TABLE t")
        for _ in range(2):
            with pytest.raises(OceanloadError, match=r"did not finish within a call.*sent 0 rows of t.*a lock"):
                short_calls(run)
    assert run.run.status == "completed_abnormally"


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_a_source_that_stalls_is_left_and_read_again_only_from_a_checkpoint(world, short_calls, key):
    table, release = Table(world, key), threading.Event()
    world.job(rows_per_file=10, reconcile="off")
    run = Stepped(world)
    try:
        with watching(50, lambda: release.wait(PATIENCE_SECONDS)):
            if not key:
                with pytest.raises(OceanloadError, match="had sent 50 rows, and cannot be checkpointed"):
                    short_calls(run)
                return
            assert short_calls(run)["done"] is False
        with watching() as seen:
            assert run.extract()["done"]
    finally:
        release.set()
    run.finish()
    assert (seen["rows"], table.is_in(world)) == (50, True)

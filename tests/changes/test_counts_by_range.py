"""On PostgreSQL, counts by range tell where rows are gone, so that only the keys of those ranges are listed."""

import random

import pytest

from oceanload.sources.postgres import sampling
from support.databases import execute
from support.small_ranges import use_small_ranges

KEYS = {
    "integer": ("id integer", "id", "n"),
    "numeric, which is fetched as text": ("id numeric(9, 1)", "id", "n / 2.0"),
    "digits": ("mandt char(3), id char(6)", "mandt, id", "100 + n % 2 * 100, lpad(n::text, 6, '0')"),
}


@pytest.mark.parametrize("vacuumed", [True, False], ids=["along the index", "by a scan"])
@pytest.mark.parametrize(("kind", "client"), [*((kind, None) for kind in KEYS), ("digits", "200")])
def test_only_the_ranges_that_lost_rows_are_listed(world, pg_url, monkeypatch, vacuumed, kind, client):
    use_small_ranges(monkeypatch)
    walks, walk = [], sampling.every_nth_key
    monkeypatch.setattr(sampling, "every_nth_key", lambda *given: walks.append(1) or walk(*given))
    columns, key, values = KEYS[kind]
    insert = f"INSERT INTO t SELECT {values}, n FROM generate_series({{}}, {{}}) n"
    create = f"CREATE TABLE t ({columns}, n integer, PRIMARY KEY ({key})) WITH (autovacuum_enabled = false)"
    execute(pg_url, create, insert.format(1, 403))
    world.use_source(f"{pg_url}?sap-client={client}" if client else pg_url)
    world.delta_job(delta_columns=None, on_source_delete="delete")
    world.load()
    own, chosen = f"WHERE mandt = '{client}'" if client else "", random.Random(kind)
    for week, place in enumerate((0, -1, chosen.randrange(150))):
        (gone,) = execute(pg_url, f"SELECT n FROM t {own} ORDER BY {key}")[place]
        execute(pg_url, f"DELETE FROM t WHERE n = {gone}", insert.format(500 + 2 * week, 501 + 2 * week))
        # A real VACUUM marks no block as visible while some other transaction is open.
        execute(pg_url, f"UPDATE pg_class SET relallvisible = {99 * vacuumed} WHERE relname = 't'")
        run, expected = world.load(), execute(pg_url, f"SELECT n FROM t {own} ORDER BY n")
        assert (run.in_step, run.rows_deleted, world.rows(columns="n")) == (True, 1, expected)
        assert 0 < run.rows_compared < len(expected) / 3
    assert len(walks) == 3 * vacuumed

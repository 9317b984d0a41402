"""Each kind of drift under each policy, on real DDL in PostgreSQL."""

from datetime import datetime
from decimal import Decimal

import pytest

from support.control import stored
from support.marks import bigquery_in_soak

TABLE = """CREATE TABLE t (id int PRIMARY KEY, at timestamp, v numeric(5, 2));
INSERT INTO t VALUES (1, '2024-01-01', 1.5), (2, '2024-02-01', 2.5)"""
ONE, TWO, FINE = Decimal("1.5"), Decimal("2.5"), Decimal("1234.000001")
DDL = {
    "add": "ALTER TABLE t ADD w text NOT NULL DEFAULT 'x'; INSERT INTO t VALUES (3, '2024-03-01', 3, 'y')",
    "modify": f"ALTER TABLE t ALTER v TYPE numeric(12, 6); INSERT INTO t VALUES (3, '2024-03-01', {FINE})",
    "drop": "ALTER TABLE t DROP v; INSERT INTO t VALUES (3, '2024-03-01')",
    "rename": "ALTER TABLE t RENAME v TO w; INSERT INTO t VALUES (3, '2024-03-01', 3)",
}
BEFORE = (["id", "v"], [(1, ONE), (2, TWO)])
IGNORED = {
    "add": (["id", "v"], [(1, ONE), (2, TWO), (3, 3)]),
    "modify": BEFORE,
    "drop": (["id", "v"], [(1, ONE), (2, TWO), (3, None)]),
    "rename": (["id", "v"], [(1, ONE), (2, TWO), (3, 3)]),
}
REPLICATED = {
    "add": (["id", "v", "w"], [(1, ONE, "x"), (2, TWO, "x"), (3, 3, "y")]),
    "modify": (["id", "v"], [(1, ONE), (2, TWO), (3, FINE)]),
    "drop": (["id"], [(1,), (2,), (3,)]),
    "rename": (["id", "w"], [(1, ONE), (2, TWO), (3, 3)]),
}


def held(world):
    columns = [name for name in world.columns() if name != "at"]
    return columns, world.rows(columns=", ".join(columns))


def recorded(world):
    return [(row.kind, row.policy) for row in stored(world, "schema_drift", "TRUE ORDER BY id")]


@pytest.fixture(params=DDL)
def kind(request, any_pg_world):
    any_pg_world.source(TABLE)
    any_pg_world.delta_job()
    any_pg_world.load()
    any_pg_world.source(DDL[request.param])
    return request.param


@bigquery_in_soak
def test_a_stopped_table_loses_nothing_and_replicate_resumes_it(any_pg_world, kind):
    w, parameter = any_pg_world, f"on_{kind}_field"
    w.job(**{parameter: "Stop Object"})
    for _ in range(2):
        run = w.run()
        assert (run.status, run.stopped_by) == ("completed_with_warning", "stop_object")
        assert parameter in run.warnings[0]
    w.job(**{parameter: "stop_job"})
    run = w.run()
    assert (run.status, run.stopped_by) == ("completed_abnormally", "stop_job")
    assert "oceanload resync t" in run.error
    assert (held(w), w.watermark()) == (BEFORE, datetime(2024, 2, 1))

    w.job(**{parameter: "replicate"})
    assert w.load().in_step is True
    assert (held(w), w.watermark()) == (REPLICATED[kind], datetime(2024, 3, 1))
    assert recorded(w) == [(kind, "stop_object"), (kind, "stop_job"), (kind, "replicate")]


@bigquery_in_soak
def test_ignore_keeps_the_shape(any_pg_world, kind):
    w = any_pg_world
    w.job(**{f"on_{kind}_field": "ignore"})
    assert w.load().status == "completed_with_warning"
    assert held(w) == IGNORED[kind]
    assert recorded(w) == [(kind, "ignore")]
    if kind == "modify":
        assert w.rows("ODS.t_rejects", "id, v") == [("3", str(FINE))]


@pytest.mark.parametrize("kind", DDL)
def test_an_ignored_change_can_be_replicated_later(pg_world, kind):
    w = pg_world
    w.source(TABLE)
    w.delta_job(**{f"on_{kind}_field": "ignore"})
    w.load()
    w.source(DDL[kind])
    w.load()
    w.load()
    assert (held(w), recorded(w)) == (IGNORED[kind], [(kind, "ignore")])
    w.job(**{f"on_{kind}_field": "replicate"}, lookback="40d")
    w.load()
    assert held(w) == REPLICATED[kind]
    assert w.load().status == "completed_normally"


@pytest.mark.parametrize("kind", DDL)
def test_the_defaults(pg_world, kind):
    pg_world.source(TABLE)
    pg_world.delta_job()
    pg_world.load()
    pg_world.source(DDL[kind])
    pg_world.load()
    assert held(pg_world) == (REPLICATED if kind in ("add", "modify") else IGNORED)[kind]

"""A delta column whose numbers do not fit in 64 signed bits."""

import pytest

from oceanload.operate import watermark
from support.databases import execute
from support.marks import bigquery_in_soak


@bigquery_in_soak
@pytest.mark.parametrize(
    ("server", "declared", "first", "key"),
    [
        pytest.param("mysql_url", "BIGINT UNSIGNED", 2**63 - 4, "n", marks=pytest.mark.slow),
        ("pg_url", "NUMERIC(20)", 10**19, None),
        ("pg_url", "NUMERIC", -(10**20), "n"),
    ],
)
def test_it_loads_only_the_new_rows_and_its_watermark_can_go_back(any_world, request, server, declared, first, key):
    world, url = any_world, request.getfixturevalue(server)
    world.use_source(url)
    world.delta_job(delta_columns="n", key_columns=key, lookback=1, reconcile="off")
    execute(url, f"CREATE TABLE t (n {declared})")
    for count in (3, 6, 9):
        execute(url, "INSERT INTO t VALUES " + ", ".join(f"({first + n})" for n in range(count - 3, count)))
        assert world.load().rows_extracted == min(count, 5)
        assert world.rows() == [(first + n,) for n in range(count)]
    job = world.services.catalog().job("t")
    assert watermark.current(world.services, job) == first + 8
    world.load(kind="undo")
    assert watermark.current(world.services, job) == first + 5
    watermark.set_back(world.services, "t", str(first + 2))
    assert world.load().rows_extracted == 8
    assert world.rows() == [(first + n,) for n in range(9)]

"""BigQuery queues DML behind a transaction, so it runs after the commit, while the run's script goes on."""

from unittest import mock

import pytest

from oceanload.load import integrity, transaction
from oceanload.warehouse.bigquery import BigQuery
from support.databases import execute
from support.ledger_table import Ledger


@pytest.mark.parametrize("is_first", [True, False], ids=["first load", "delta"])
def test_an_edit_that_bigquery_queued_behind_the_transaction_is_found(cloud_world, is_first):
    source, original = Ledger(cloud_world, cloud_world.source_url).create(20), transaction.commit
    if not is_first:
        cloud_world.load()
        source.sql("DELETE FROM t WHERE id = 10")

    def edited(load, changed_at, build, after):
        return original(load, changed_at, build, ["UPDATE ODS.t SET v = 'by hand' WHERE id = 5", *after])

    with mock.patch.object(transaction, "commit", edited):
        cloud_world.load()
    assert source.ids(where="v = 'by hand'") == [5]
    run = cloud_world.load()
    assert "not as the last run left it" in " ".join(run.warnings)
    assert (run.in_step, source.ods()) == (True, source.expected())


def test_a_write_that_nobody_follows_spares_the_next_run_a_scan(cloud_world):
    source = Ledger(cloud_world, cloud_world.source_url).create(20)
    with mock.patch.object(integrity, "_checksum", side_effect=AssertionError("ODS was scanned")):
        for gone in (10, 11, 12):
            source.sql(f"DELETE FROM t WHERE id = {gone}")
            assert (cloud_world.load().in_step, source.ods()) == (True, source.expected())


def test_the_checksum_of_the_staged_rows_is_the_one_that_ods_then_has(cloud_world):
    execute(
        cloud_world.source_url,
        "CREATE TABLE t (id INTEGER PRIMARY KEY, raw BLOB, share REAL, amount NUMERIC(9, 2), day DATE, at TIMESTAMP)",
        "INSERT INTO t VALUES (1, x'00ff41', 0.1, 12.5, '2024-02-29', '2024-03-01 10:00:00')",
        "INSERT INTO t (id, at) VALUES (2, '2024-03-02 10:00:00')",
    )
    cloud_world.delta_job()
    cloud_world.load()
    with mock.patch.object(BigQuery, "version", return_value="touched"):
        run = cloud_world.load()
    assert (run.in_step, list(run.warnings)) == (True, [])
    assert cloud_world.rows("ODS.t", "id, raw") == [(1, b"\x00\xffA"), (2, None)]

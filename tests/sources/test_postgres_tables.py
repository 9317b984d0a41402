"""Finding and describing PostgreSQL's tables."""

import subprocess
import sys
from dataclasses import replace
from datetime import datetime

import pytest

from oceanload.model.conditions import Compare, KeyBound
from oceanload.runtime.errors import ParameterError
from support.databases import execute, reading
from support.postgres import start_postgres
from support.source_contract import loaded


def test_schemas_views_and_letter_case(pg_url):
    execute(
        pg_url,
        """CREATE SCHEMA "Sap"; CREATE TABLE "Sap"."Mseg" AS SELECT 1 AS n; CREATE TABLE "a.b" AS SELECT 2 AS n;
        CREATE VIEW v AS SELECT 3 AS n; CREATE MATERIALIZED VIEW m AS SELECT 4 AS n;
        CREATE TABLE twin AS SELECT 5 AS n; CREATE TABLE "TWIN" AS SELECT 6 AS n""",
    )
    named = {"sap.mseg": 1, '"Sap"."Mseg"': 1, "a.b": 2, 'public."a.b"': 2, "V": 3, "public.m": 4, "twin": 5, "TWIN": 6}
    for name, value in named.items():
        with reading(pg_url, name) as (source, read):
            assert loaded(source, read) == [(value,)], name
    with reading(pg_url, "v") as (source, _):
        assert sorted(source.tables()) == ['"a.b"', "Sap.Mseg", "TWIN", "m", "twin", "v"]
        with pytest.raises(ParameterError, match="could be twin or TWIN"):
            source.describe("Twin")
        with pytest.raises(ParameterError, match=r"did you mean Sap\.Mseg"):
            source.describe("mseg")


def test_comments_and_an_identity_that_survives_a_rename(pg_url):
    execute(pg_url, "CREATE TABLE t (a int NOT NULL, b int); COMMENT ON COLUMN t.a IS 'Größe'")
    with reading(pg_url) as (source, read):
        a, b = read.columns
        assert (a.description, a.nullable, b.description, b.nullable) == ("Größe", False, "", True)
        execute(pg_url, "ALTER TABLE t RENAME a TO c; ALTER TABLE t DROP b; ALTER TABLE t ADD b int")
        c, new_b = source.describe("t").columns
        assert c.identity == a.identity
        assert new_b.identity not in (a.identity, b.identity)


def test_the_key_is_in_its_own_order_and_only_where_it_is_unique(pg_url):
    execute(
        pg_url,
        """CREATE TABLE t (a int, b int, c int, PRIMARY KEY (b, a) INCLUDE (c)) PARTITION BY HASH (a);
        CREATE TABLE part PARTITION OF t FOR VALUES WITH (MODULUS 1, REMAINDER 0);
        CREATE TABLE parent (a int PRIMARY KEY); CREATE TABLE child () INHERITS (parent)""",
    )
    with reading(pg_url) as (source, read):
        assert (read.table.key, read.table.resumable) == (("b", "a"), True)
        parent = source.describe("parent")
        assert (parent.key, parent.resumable) == ((), False)
        assert "may repeat" in parent.notes[0]


def test_windows_and_key_bounds_use_the_indexes(pg_url):
    execute(
        pg_url,
        """CREATE TABLE t AS SELECT lpad(n::text, 5, '0')::char(5) AS a, n::numeric(9) AS b, n::text::varchar AS d,
            timestamp '2024-01-01' + n * interval '1 minute' AS at FROM generate_series(1, 5000) n;
        ALTER TABLE t ADD PRIMARY KEY (a, b); CREATE INDEX ON t (at); CREATE INDEX ON t (d); ANALYZE t""",
    )
    with reading(pg_url) as (source, read):
        for where in (
            Compare("at", ">=", datetime(2024, 1, 4, 11)),
            Compare("a", ">=", "04990"),
            Compare("d", ">=", "998"),
            KeyBound(("a", "b"), ">", ("04990", "4990")),
        ):
            assert "Index Cond" in str(execute(pg_url, f"EXPLAIN {source.statement(replace(read, where=where))}"))


def test_a_read_imports_neither_sqlalchemy_nor_sqlglot(pg_url):
    execute(pg_url, "CREATE TABLE t AS SELECT 1 AS n")
    script = f"""
import sys
from oceanload.model.job import parse_job
from oceanload.sources import open_source
from oceanload.sources.base import Read
source = open_source({pg_url!r}, parse_job(dict(job_name="j", connection="c", source_table="t")))
table = source.describe("t")
print(len(list(source.read(Read(table, table.columns)))), {{"sqlalchemy", "sqlglot", "psycopg"}} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1 set()\n"


@pytest.mark.slow
def test_row_versions_follow_transaction_ids_round_their_32_bits():
    with start_postgres(next_xid=2**32 - 12) as server:
        server.execute("CREATE TABLE t AS SELECT 0 AS id")
        with reading(server.url()) as (source, read):
            versions = []
            for number in range(1, 25):
                versions.append(source.version(read))
                server.execute(f"INSERT INTO t VALUES ({number})")
                assert source.census(read, versions[-1])[:2] == (number + 1, 1)
                assert source.census(read, versions[0])[:2] == (number + 1, number)
            assert execute(server.url(), "SELECT txid_current()")[0][0] > 2**32 + 10
            for known, version in enumerate(versions):
                written = loaded(source, replace(read, changed_since=version))
                assert written == [(number,) for number in range(known + 1, 25)]

"""Short text columns that are fetched as one value arrive as they do one by one."""

import random
from dataclasses import replace

import psycopg
import pytest

from oceanload.runtime.errors import Unavailable
from oceanload.sources.postgres import packing
from support.databases import execute, reading

CONTROLS = bytes(range(1, 13))
SEPARATOR, MARK = CONTROLS[:6].decode(), CONTROLS[6:].decode()
TEXTS = [None, "", " ", "a ", "NULL", "\\N", '"x",\n\t\\', "Größe 日本 🐟", SEPARATOR[:5], SEPARATOR[1:], MARK + "x"]
NUMBERS = [None, "0", "-1.50", "NaN", "99999999999.99"]
KINDS = ["varchar(12)", "char(12)", "numeric(13,2)", "code", "text", "varchar(300)", 'varchar(12) COLLATE "POSIX"']


@pytest.fixture(autouse=True)
def known_controls(monkeypatch):
    monkeypatch.setattr(packing, "_draw_control_bytes", lambda: CONTROLS)


def create(url, kinds, rows):
    columns = ", ".join(f"c{number} {kind}" for number, kind in enumerate(kinds))
    execute(
        url,
        "CREATE DOMAIN code AS varchar(12) CHECK (VALUE <> 'no')",
        f"CREATE TABLE t (id int PRIMARY KEY, {columns})",
    )
    with psycopg.connect(url) as connection, connection.cursor().copy("COPY t FROM STDIN") as copy:
        for number, row in enumerate(rows):
            copy.write_row([number, *row])


def fetched(batches):
    return [tuple(row.values()) for batch in batches for row in batch.rows.to_pylist()]


@pytest.mark.parametrize("width", [packing.FEWEST_COLUMNS, 14, 130, 260])
def test_every_value_arrives_as_the_server_holds_it(pg_url, width):
    draw, kinds = random.Random(width), (KINDS * width)[:width]
    create(
        pg_url, kinds, [[draw.choice(NUMBERS if "numeric" in kind else TEXTS) for kind in kinds] for _ in range(200)]
    )
    with psycopg.connect(pg_url) as connection:
        rows = connection.execute("SELECT * FROM t ORDER BY id").fetchall()
    expected = [(key, *(None if value is None else str(value) for value in values)) for key, *values in rows]
    with reading(pg_url) as (source, read):
        assert fetched(source.read(read)) == expected
        assert fetched(source.read(replace(read, columns=read.columns[::-1]))) == [row[::-1] for row in expected]
        assert sorted(fetched(source.read_blocks(read, 0, None, source.version(read)))) == expected
        assert fetched(source.read(replace(read, filter="id < 0"))) == []


@pytest.mark.parametrize("value", [SEPARATOR, f"a{SEPARATOR}b", MARK])
def test_a_value_that_collides_fails_the_read_and_the_next_one_loads_it(pg_url, value, monkeypatch):
    row = [value, None, *"abcdefgh"]
    create(pg_url, ["varchar(12)"] * len(row), [row])
    with reading(pg_url) as (source, read):
        with pytest.raises(Unavailable, match="control characters"):
            fetched(source.read(read))
        monkeypatch.undo()
        assert fetched(source.read(read)) == [(0, *row)]


def test_bytes_that_are_no_text_reject_only_their_row(postgres, pg_url):
    name = f"{pg_url.rpartition('/')[2]}_ascii"
    postgres.execute(f"CREATE DATABASE {name} ENCODING 'SQL_ASCII' TEMPLATE template0")
    columns = ", ".join(f"c{number} varchar(4) DEFAULT 'ok'" for number in range(10))
    with psycopg.connect(postgres.url(name)) as connection:
        connection.execute(f"CREATE TABLE t (id int PRIMARY KEY, {columns})")
        connection.execute(r"INSERT INTO t (id, c3) VALUES (0, E'\xc3\xa4'), (1, E'a\xc3'), (2, NULL)")
    with reading(postgres.url(name)) as (source, read):
        (batch,) = source.read(read)
    assert list(batch.reasons) == [1] and "c3" in batch.reasons[1]
    assert (batch.rows["c3"].to_pylist()[::2], batch.rows["c4"].to_pylist()) == (["ä", None], ["ok"] * 3)

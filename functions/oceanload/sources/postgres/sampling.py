"""Sizes a table from the catalogue, and cuts it by a sample of its blocks or by its key's index."""

from dataclasses import replace
from typing import NamedTuple

from oceanload.model.conditions import Key
from oceanload.sources.base import Read
from oceanload.sources.sql.source import SqlSource

_SAMPLE_ROWS = 20_000
# The row count is the rows per block at the last ANALYZE times the current number of blocks. Without an ANALYZE, a
# block is assumed to hold 40 rows. A foreign partition cannot be sampled, so the count is then 0. Before version 14,
# reading a range of blocks scans the whole table, so the number of blocks is then 0.
SIZE = """
WITH RECURSIVE tree(id) AS (
    SELECT {table}::regclass::oid UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = id
)
SELECT CASE WHEN bool_or(relkind = 'f') THEN 0 ELSE coalesce(sum(
        blocks * CASE WHEN reltuples > 0 AND relpages > 0 THEN reltuples / relpages ELSE 40 END), 0)::bigint
        END AS rows,
    CASE WHEN current_setting('server_version_num')::int < 140000 THEN 0 ELSE coalesce(max(blocks), 0) END AS blocks,
    NOT pg_is_in_recovery() AND sum(pg_stat_get_tuples_updated(oid) + pg_stat_get_tuples_deleted(oid)) = 0
        AS only_grows,
    bool_and(relkind = 'r') AND sum(relallvisible) >= 0.9 * sum(blocks) AS vacuumed
FROM tree JOIN pg_class ON oid = id,
    LATERAL (SELECT pg_relation_size(oid) / current_setting('block_size')::bigint) size(blocks)"""


class Size(NamedTuple):
    rows: int
    blocks: int
    only_grows: bool
    vacuumed: bool
    """Nearly all blocks are marked as visible to everybody, so an index scan need not visit them."""


def cuts(source: SqlSource, read: Read, parts: int, rows: int) -> list[Key]:
    table = read.table
    keys = replace(read, columns=tuple(map(table.column, table.key)))
    percent = min(100 * _SAMPLE_ROWS / max(rows, 1), 100)
    sampled = f"{source.table_sql(table)} TABLESAMPLE SYSTEM ({percent:.10f})"
    sample = f"SELECT {', '.join(map(source.quote, table.key))} FROM {sampled} LIMIT {10 * _SAMPLE_ROWS}"
    order = ", ".join(f"sample.{source.quote(name)}" for name in table.key)
    found = source.values(
        f"SELECT {', '.join(map(source.output, keys.columns))} FROM ({sample}) sample ORDER BY {order}", keys
    )
    step = len(found) // parts
    return [found[step * number - 1] for number in range(1, parts)] if step else []


def every_nth_key(source: SqlSource, read: Read, step: int) -> list[Key]:
    """Walks the key's index once, in a single query."""
    table = read.table
    keys = replace(read, columns=tuple(map(table.column, table.key)))
    own, last = (", ".join(f"{alias}{source.quote(name)}" for name in table.key) for alias in ("", "oceanload_cuts."))

    def next_cut(*after: str) -> str:
        rows = f"FROM {source.table_sql(table)} WHERE {' AND '.join((*source.conditions(read), *after)) or 'true'}"
        return f"(SELECT {own} {rows} ORDER BY {own} OFFSET {step - 1:d} LIMIT 1)"

    following = f"SELECT following.* FROM oceanload_cuts, LATERAL {next_cut(f'({own}) > ({last})')} following"
    outputs = ", ".join(map(source.output, keys.columns))
    cuts = f"WITH RECURSIVE oceanload_cuts AS ({next_cut()} UNION ALL {following})"
    return source.values(f"{cuts} SELECT {outputs} FROM oceanload_cuts ORDER BY {last}", keys)

"""Writes PostgreSQL's SQL. COPY takes no bind parameters, so values are literals."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cached_property
from itertools import takewhile

from oceanload.model.conditions import Compare, Condition, Key, KeyBound, Value, all_of, columns_of, conjuncts
from oceanload.model.job import Job
from oceanload.model.tables import Column, Table, missing_table
from oceanload.runtime.errors import ParameterError
from oceanload.runtime.libraries import pa
from oceanload.sources.abilities import Census
from oceanload.sources.base import Batch, Read
from oceanload.sources.postgres import arrays, catalog, hashes, packing, replication, sampling, versions
from oceanload.sources.postgres.driver import Driver
from oceanload.sources.sql.names import find_path, join_name, split_name
from oceanload.sources.sql.source import QUERY_TABLE
from oceanload.sources.sql.sums import SummedSource
from oceanload.sources.sql.values import UNREADABLE, in_zone

_CLOCK = "SELECT now(), current_setting('TimeZone') AS zone, extract(timezone FROM now())::int AS offset"


class PostgresSource(SummedSource):
    dialect = "postgres"
    subquery_fence = " OFFSET 0"
    planted = hashes.PLANTED

    def __init__(self, url: str, job: Job) -> None:
        self.job, self._driver = job, Driver(url)

    def tables(self) -> list[str]:
        return [join_name(catalog.paths(row)[0]) for row in self._driver.look_up(catalog.TABLES)]

    def tables_in(self, schema: str) -> list[str]:
        rows = self._driver.look_up(catalog.TABLES)
        found = find_path(schema, list({(row["schema"],) for row in rows}))
        return sorted(join_name(catalog.paths(row)[0]) for row in rows if (row["schema"],) == found)

    def describe(self, table: str) -> Table:
        if not table and self.job.source_query:
            return self.describe_query()
        names = ", ".join(f"lower({_text(name)})" for name in {table, table.lower(), *split_name(table)[-1:]})
        rows = self._driver.look_up(catalog.columns_query(names, in_full=False))
        if any(row["row_security"] or row["native"] is None for row in rows):
            rows = self._driver.look_up(catalog.columns_query(names, in_full=True))
        path = find_path(table, list(dict.fromkeys(path for row in rows for path in catalog.paths(row))))
        if path is None and rows:
            elsewhere = join_name(catalog.paths(rows[0])[-1])
            raise ParameterError(
                f"table {table} is not in the source (did you mean {elsewhere}?).", parameter="source_table"
            )
        if path is None:
            raise missing_table(table, self.tables())
        return catalog.to_table([row for row in rows if path in catalog.paths(row)])

    def describe_query(self) -> Table:
        from oceanload.model.queries import require_distinct

        rows = self._driver.result_types(self.query_without_rows(), catalog.QUERY_COLUMNS)
        if not rows:
            raise ParameterError("the query has no columns.", parameter="source_query")
        require_distinct(row["name"] for row in rows)
        return Table(QUERY_TABLE, tuple(map(catalog.query_column, rows)), policies=tuple(rows[0]["policies"]))

    def clock(self) -> datetime:
        (row,) = self._driver.look_up(_CLOCK)
        return in_zone(row["now"], row["zone"], timedelta(seconds=row["offset"]))

    def export_snapshot(self) -> AbstractContextManager[object]:
        return self._driver.export_snapshot()

    def import_snapshot(self, snapshot: object) -> None:
        self._driver.import_snapshot(snapshot)

    def close(self) -> None:
        self._driver.close()

    def snapshot(self) -> AbstractContextManager[None]:
        return self._driver.snapshot()

    def hashing_session(self) -> AbstractContextManager[None]:
        return self._driver.in_parallel()

    def estimate(self, table: Table) -> int:
        return self._size(table).rows

    def blocks(self, table: Table) -> int:
        return self._size(table).blocks

    def only_grows(self, table: Table) -> bool:
        return self._size(table).only_grows

    def read_blocks(self, read: Read, start: int, end: int | None, version: str) -> Generator[Batch, None, None]:
        wanted = [*self.conditions(read), f"NOT {versions.written_since(version)}", f"ctid >= '({start:d},0)'"]
        wanted += [] if end is None else [f"ctid < '({end:d},0)'"]
        rows = f"FROM {self.table_sql(read.table)} WHERE {' AND '.join(wanted)}"
        return self._read_packed(read, lambda packed: f"SELECT {self.select_list(packed)} {rows}")

    def quick_cuts(self, read: Read, parts: int) -> list[Key]:
        return sampling.cuts(self, read, parts, self.estimate(read.table))

    def every_nth_key(self, read: Read, step: int) -> list[Key]:
        return sampling.every_nth_key(self, read, step) if not read.filter and self._size(read.table).vacuumed else []

    def version(self, read: Read) -> str | None:
        if self.job.source_query:
            return None
        if read.filter:
            from oceanload.model.filters import depends_on_row_alone

            if not depends_on_row_alone(read.filter, self.dialect):
                return None
        (state,) = self.rows(versions.STATE.format(table=_text(self.table_sql(read.table))))
        return versions.from_state(state, self.from_where(_with_filter_only(read)))

    def follows(self, present: str, earlier: str) -> bool:
        return versions.follows(present, earlier)

    def census(self, read: Read, since: str | None) -> Census:
        written = "true" if since is None else versions.written_since(since)
        ((rows, changed),) = self.rows(
            f"SELECT count(*), count(*) FILTER (WHERE {written}) {self.from_where(_with_filter_only(read))}"
        )
        if not changed or read.where is None:
            return Census(rows, changed)
        if not self._is_indexed(read.table, read.where):
            return Census(rows, changed, changed)
        ((selected,),) = self.rows(f"SELECT count(*) {self.from_where(read)} AND {written}")
        return Census(rows, changed, changed - selected)

    def conditions(self, read: Read) -> list[str]:
        parts = conjuncts(read.where)
        bounds = [part for part in parts if isinstance(part, KeyBound)]
        besides = all_of(*(part for part in parts if not isinstance(part, KeyBound)))
        in_range = self._key_range(bounds, read.table)
        if read.changed_since is None:
            return [*super().conditions(replace(read, where=besides)), *in_range]
        wanted = versions.written_since(read.changed_since)
        if besides is not None:
            wanted = f"({wanted} OR {self.condition(besides, read.table)})"
        return [*super().conditions(replace(read, where=None)), *in_range, wanted]

    def statement(self, read: Read) -> str:
        """Reads a window and the changed rows outside it apart, so that the scan looks at row versions alone."""
        window, since = read.where, read.changed_since
        is_part = read.in_key_order or read.limit is not None or any(isinstance(c, KeyBound) for c in conjuncts(window))
        if window is None or since is None or is_part or not self._is_indexed(read.table, window):
            return super().statement(read)
        # Without the fence, the scan would unpack every row as far as the delta column.
        written = f"SELECT * {self.from_where(replace(read, where=None))}{self.subquery_fence}"
        outside = f"({self.condition(window, read.table)}) IS NOT TRUE"
        inside = super().statement(replace(read, changed_since=None))
        return f"{inside} UNION ALL SELECT {self.select_list(read)} FROM ({written}) written WHERE {outside}"

    def row_hash(self, columns: Sequence[Column], origin: str) -> str:
        return hashes.row_hash(self._hashed(columns), self._server_version)

    def key_hash(self, columns: Sequence[Column]) -> str:
        return hashes.key_hash(self._hashed(columns), self._server_version)

    def is_standby(self) -> bool:
        return replication.is_standby(self._driver)

    def log_position(self) -> str | None:
        return replication.log_position(self._driver)

    def has_reached(self, position: str) -> bool | None:
        return replication.has_reached(self.log_position(), position)

    def select(self, sql: str) -> Generator[pa.RecordBatch, None, None]:
        """Runs in a read-only transaction. A numeric arrives as text."""
        with closing(self._driver.select(sql)) as batches:
            for batch in batches:
                yield pa.RecordBatch.from_arrays([arrays.exact(array) for array in batch.columns], batch.schema.names)

    def read(self, read: Read) -> Generator[Batch, None, None]:
        return self._read_packed(read, self.statement)

    def batches(self, sql: str, read: Read) -> Generator[Batch, None, None]:
        with closing(self.select(sql)) as batches:
            yield from (_checked(rows.columns, read) for rows in batches)

    def output(self, column: Column) -> str:
        """Selects other types as text. That includes numeric, which the server converts faster than ADBC does."""
        name, base = self.quote(column.name), catalog.base_name(column.native)
        if base in catalog.COPIED_AS_IS:
            return name
        if base.endswith("[]"):
            return f"to_json({name})::text"
        return {"money": f"{name}::numeric::text", "inet": f"abbrev({name})"}.get(base, f"{name}::text")

    def literal(self, value: Value, column: Column) -> str:
        """Writes most values as untyped text, which takes the column's type, so that the column's index is used."""
        if isinstance(value, bytes):
            return _text(f"\\x{value.hex()}")
        if isinstance(value, int | Decimal) and column.type.kind in ("integer", "decimal"):
            return f"({value})::money" if column.native == "money" else str(value)
        if unreadable := UNREADABLE.fullmatch(str(value)):
            return f"convert_from(decode('{unreadable[2]}', 'hex'), 'SQL_ASCII')"
        return _text(str(value))

    def compare(self, condition: Compare, table: Table) -> str:
        """Orders a column as text if it is loaded as text, even if its type, such as an enum, has its own order."""
        column = table.column(condition.column)
        if condition.operator == "=" or column.type.kind != "text" or catalog.base_name(column.native) == "numeric":
            return super().compare(condition, table)
        return f"{self.output(column)} {condition.operator} {_text(str(condition.value))}"

    def highest(self, read: Read) -> str:
        """Leaves out NaN, which PostgreSQL sorts above every number."""
        (column,) = read.columns
        if catalog.base_name(column.native) == "numeric":
            read = replace(read, where=all_of(read.where, Compare(column.name, "<", "NaN")))
        return super().highest(read)

    def _read_packed(self, read: Read, statement: Callable[[Read], str]) -> Generator[Batch, None, None]:
        packed = packing.Packing(read.columns, self.output, self.quote)
        with closing(self.select(statement(replace(read, columns=packed.fetched())))) as batches:
            yield from (_checked(packed.unpack(rows.columns), read) for rows in batches)

    def _key_range(self, bounds: Sequence[KeyBound], table: Table) -> list[str]:
        """Conditions for the bounds. A range also gets plain ones for its columns, up to the first in which it moves.

        The planner looks only at the first column of a row comparison. Where that is a client, it would overrate the
        range's size, and an index scan would read on to the client's last row.
        """
        found = [self.key_bound(bound, table) for bound in bounds]
        if len(bounds) != 2 or bounds[0].columns != bounds[1].columns or bounds[0].operator == bounds[1].operator:
            return found
        after, through = bounds if bounds[0].operator == ">" else bounds[::-1]
        shared = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(after.key[:-1], through.key, strict=False))))
        equal = [Compare(name, "=", value) for name, value in zip(after.columns[:shared], after.key, strict=False)]
        rest = [KeyBound(bound.columns[shared:], bound.operator, bound.key[shared:]) for bound in bounds]
        column = table.column(after.columns[shared])
        low, high = (self.literal(bound.key[shared], column) for bound in (after, through))
        between = f"{self.quote(column.name)} BETWEEN {low} AND {high}"
        parts: list[Condition] = [*equal, *rest]
        return [*(self.condition(part, table) for part in parts), between]

    def _is_indexed(self, table: Table, condition: Condition) -> bool:
        leading = self._driver.look_up(catalog.LEADING_AN_INDEX.format(table=_text(self.table_sql(table))))
        return columns_of(condition) <= {row["name"] for row in leading}

    def _size(self, table: Table) -> sampling.Size:
        if self.job.source_query:
            return sampling.Size(0, 0, False, False)
        return sampling.Size(**self._driver.look_up(sampling.SIZE.format(table=_text(self.table_sql(table))))[0])

    def _hashed(self, columns: Sequence[Column]) -> list[hashes.Hashed]:
        return [hashes.Hashed(self.quote(c.name), catalog.base_name(c.native), self.output(c)) for c in columns]

    @cached_property
    def _server_version(self) -> int:
        return int(self.rows("SELECT current_setting('server_version_num')")[0][0])


def _checked(columns: Sequence[pa.Array], read: Read) -> Batch:
    reasons: dict[int, str] = {}
    names = [column.name for column in read.columns]
    checked = [arrays.checked_text(*pair, reasons) for pair in zip(columns, names, strict=True)]
    return Batch(pa.RecordBatch.from_arrays(checked, names), reasons)


def _with_filter_only(read: Read) -> Read:
    """Returns the read with no restriction but its filter."""
    return replace(read, where=None, changed_since=None, buckets=None)


def _text(text: str) -> str:
    """Writes a string literal that does not depend on `standard_conforming_strings`.

    NUL is escaped, because it would cut the query short.
    """
    escaped = text.replace("\\", "\\\\").replace("'", "''").replace("\0", "\\000")
    return f"E'{escaped}'" if "\\" in escaped else f"'{escaped}'"

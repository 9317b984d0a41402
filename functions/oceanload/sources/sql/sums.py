"""Has the database compute the signatures of a table's ranges, after testing its hash function."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Generator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import replace
from decimal import Decimal
from typing import Any, NamedTuple

from oceanload.model import types
from oceanload.model.conditions import Key, KeyBound
from oceanload.model.ranges import MODULUS, Signature, decision_tree
from oceanload.model.tables import Column, Table
from oceanload.model.types import DataType
from oceanload.runtime import log
from oceanload.runtime.errors import ParameterError
from oceanload.runtime.libraries import pa
from oceanload.sources.abilities import HASH, RANGE, Cuts
from oceanload.sources.base import Batch, Buckets, Read
from oceanload.sources.sql.source import Computed, SqlSource

_TOTALS = Read(Table("totals", ()), tuple(Column(name, DataType("decimal", 38, 0)) for name in ("n", "rows", "sum")))
_HASHES = Read(Table("hashes", ()), (Column("h", types.INTEGER),))
_TEXT = DataType("text", length=20)
# Some hashes, and some ways of joining values, are known to confuse these pairs with each other.
_PLANTED_TEXTS = (
    *(("'ab'", "'c'"), ("'a'", "'bc'"), ("'c'", "'ab'"), ("'ab '", "'c'"), ("'AB'", "'c'"), ("'ab'", "'d'")),
    *(("'ab'", "NULL"), ("NULL", "'ab'"), ("'ab'", "' '"), ("'Aa'", "'c'"), ("'BQ'", "'c'"), ("'BB'", "'c'")),
    *(("'ab'", "'N'"), ("'ab'", "''")),
)


class Planted(NamedTuple):
    """Test values of one column type, which differ only in their last digit or in their sign."""

    type: DataType
    native: str
    literals: tuple[str, ...]
    cast: str = ""
    """The type as CAST names it, where a literal alone would not have that type."""


class HashingSource(SqlSource):
    planted: Mapping[str, Planted]
    """The test values for each kind of type. The entry for `text` needs no literals."""
    one_row = ""
    """The FROM clause of a SELECT of constants."""

    @abstractmethod
    def row_hash(self, columns: Sequence[Column], origin: str) -> str:
        """Returns SQL for a 64-bit integer that changes whenever a value of these columns changes.

        `origin` is the FROM clause.
        """

    @abstractmethod
    def bucket(self, table: Table, buckets: Buckets) -> str:
        """An expression that spreads rows evenly over the buckets, and is the same in every run."""

    def totals_sql(self, number: str, hashed: str | None, origin: str) -> str:
        return f"SELECT n, COUNT(*), SUM(h) FROM (SELECT {number} AS n, {hashed or 0} AS h {origin}) hashed GROUP BY n"

    def hashing_session(self) -> AbstractContextManager[None]:
        """Sets the session up for a scan that hashes."""
        return nullcontext()

    def conditions(self, read: Read) -> list[str]:
        parts = super().conditions(read)
        if (buckets := read.buckets) is not None:
            # Oracle allows at most 1,000 values in an IN list.
            numbers = [f"{number:d}" for number in buckets.numbers]
            lists = (", ".join(numbers[start : start + 1000]) for start in range(0, len(numbers), 1000))
            tests = " OR ".join(f"{self.bucket(read.table, buckets)} IN ({listed})" for listed in lists)
            parts.append(f"({tests or '1 = 0'})")
        return parts

    def can_sum(self, read: Read) -> bool:
        try:
            fault = self._find_hash_fault(read)
        except ParameterError as error:
            fault = error.cause
        if fault:
            name = self.job.job_name
            log.event("cannot_sum", f"{name}: its rows are read to be compared, because {fault}", job=name)
        return not fault

    def sums(self, read: Read, ranges: Cuts | Buckets) -> dict[int, Signature]:
        origin = self.from_where(read)
        hashed = self.row_hash(read.columns, origin) if read.columns else None
        with self.hashing_session():
            found = self.values(self.totals_sql(self._range(read.table, ranges), hashed, origin), _TOTALS)
        return {int(Decimal(n)): (int(Decimal(rows)), int(Decimal(total)) % MODULUS) for n, rows, total in found}

    def read_hashed(self, read: Read, ranges: Cuts | Buckets) -> Generator[Batch, None, None]:
        number = Computed(RANGE, types.INTEGER, sql=self._range(read.table, ranges))
        hashed = Computed(HASH, types.INTEGER, sql=self.row_hash(read.columns, self.from_where(read)))
        with closing(self.read(replace(read, columns=(*read.columns, number, hashed)))) as batches:
            for batch in batches:
                *values, numbers, hashes = batch.rows.columns
                columns = [*values, numbers.cast(pa.int64()), hashes.cast(pa.int64())]
                yield replace(batch, rows=pa.record_batch(columns, batch.rows.schema.names))

    def _range(self, table: Table, ranges: Cuts | Buckets) -> str:
        if isinstance(ranges, Buckets):
            return self.bucket(table, ranges)

        def branch(settled: int, cut: Key, lower: str, higher: str) -> str:
            reached = self.key_bound(KeyBound(ranges.columns[settled:], "<=", cut[settled:]), table)
            return f"CASE WHEN {reached} THEN {lower} ELSE {higher} END"

        return decision_tree(ranges.keys, str, branch)

    def _find_hash_fault(self, read: Read) -> str | None:
        """Tests the database's hash, and returns what is wrong with it, or None.

        The test hashes rows of constants that differ in small ways, placed after as many filler columns as the read
        has. It then hashes one real row.
        """
        text, kinds = self.planted["text"], {column.type.kind for column in read.columns}
        others = [each for kind, each in self.planted.items() if kind != "text" and kind in kinds]
        usual = [each.literals[0] for each in others]
        # To Oracle, empty text is NULL.
        rows = [[*pair, *usual] for pair in _PLANTED_TEXTS[: -1 if self.dialect == "oracle" else None]]
        for at, each in enumerate(others):
            rows += ([*rows[0][:2], *usual[:at], value, *usual[at + 1 :]] for value in (*each.literals[1:], "NULL"))
        planted = [text._replace(type=_TEXT)] * 3 + others
        columns = [Column(f"c{number}", each.type, native=each.native) for number, each in enumerate(planted)]

        def select(row: Sequence[str]) -> str:
            values = (
                (f"CAST({value} AS {of.cast})" if of.cast else value) + f" AS {self.quote(column.name)}"
                for value, of, column in zip(("'filler'", *row), planted, columns, strict=True)
            )
            return f"SELECT {', '.join(values)} {self.one_row}"

        origin = f"FROM ({' UNION ALL '.join(map(select, rows))}) planted"
        hashed = self.row_hash(columns[:1] * len(read.columns) + columns[1:], origin)
        hashes = [value for (value,) in self.values(f"SELECT {hashed} {origin}", _HASHES)]
        if len(set(hashes) - {None}) < len(rows):
            return "the database's hash missed a planted difference."
        ((_, count, total),) = self.values(self.totals_sql("0", hashed, origin), _TOTALS)
        if Decimal(count) != len(rows) or Decimal(total or 0) != sum(map(int, hashes)):
            return "the database does not add up its hashes exactly."
        # The filter is left out, because it could turn the search for one row into a scan.
        list(self.read_hashed(replace(read, filter=None, where=None, limit=1), Cuts()))
        return None


class SummedSource(HashingSource):
    """The base class for PostgreSQL and MySQL, whose drivers deliver Arrow batches."""

    subquery_fence = ""
    """SQL that stops the planner from merging a subquery into the outer query.

    After such a merge, the database would sort whole rows before hashing them.
    """

    @abstractmethod
    def select(self, sql: str) -> Generator[pa.RecordBatch, None, None]:
        """A query's result as the driver delivers it, from the open snapshot if there is one."""

    @abstractmethod
    def key_hash(self, columns: Sequence[Column]) -> str:
        """An integer whose low bits spread rows evenly, and which is the same in every run."""

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        columns = ([column.to_pylist() for column in batch.columns] for batch in self.select(sql))
        return [row for batch in columns for row in zip(*batch, strict=True)]

    def bucket(self, table: Table, buckets: Buckets) -> str:
        return f"({self.key_hash([table.column(name) for name in buckets.by])} & {buckets.count - 1:d})"

    def totals_sql(self, number: str, hashed: str | None, origin: str) -> str:
        return super().totals_sql(number, hashed, origin + self.subquery_fence)

    def totals(self, number: str, hashed: str, origin: str) -> list[tuple[Any, ...]]:
        """Each bucket with its number of rows and the sum of their hashes."""
        with self.hashing_session():
            return self.rows(self.totals_sql(number, hashed, origin))

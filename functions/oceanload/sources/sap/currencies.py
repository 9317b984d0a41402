"""Shifts amounts by TCURX. SAP stores every amount with two decimals, so 1,000 yen are stored as 10.00."""

import inspect
import zlib
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from functools import cached_property, partial
from typing import Any, cast

import pyarrow as pa

from oceanload.model.conditions import Key
from oceanload.model.job import Job
from oceanload.model.plan import Watermark
from oceanload.model.ranges import MODULUS, Signature
from oceanload.model.tables import Column, Table
from oceanload.model.types import TEXT, DataType
from oceanload.runtime.errors import ParameterError
from oceanload.sources.abilities import HASH, RANGE, Blocks, Census, Counted, Cuts, Sampled, Sized, Summed, Versioned
from oceanload.sources.base import Batch, Buckets, FileSource, Read, Source
from oceanload.sources.sap import lookups
from oceanload.sources.sap.catalog import sap_name
from oceanload.sources.sql.source import QUERY_TABLE
from oceanload.values.arrow import arrow_type, as_text, pc
from oceanload.values.convert import convert
from oceanload.values.formats import Formats

MOST_DECIMALS = 5
_WIDEST = DataType("decimal", 31, 2)
_FACTOR = pa.decimal256(6, 3)


def with_shifted_amounts(source: Source, job: Job, open_for: Callable[[Job], Source]) -> Source:
    """`open_for` opens the same connection for another job."""
    return _Shifted(source, job, open_for)


def unshifted(source: Source) -> Source:
    return source.stored if isinstance(source, _Shifted) else source


def amount_columns(job: Job) -> dict[str, str]:
    """Each amount to shift, with the column that holds its currency."""
    given = job.custom_properties["tcurx"]
    if not isinstance(given, dict) or not all(isinstance(name, str) for name in given.values()):
        raise ParameterError(
            'tcurx is not like {"NETWR": "WAERS"}, each amount with its currency.', parameter="custom_properties"
        )
    return given


class _Shifted:
    """Wraps a source and shifts its amounts.

    The wrapper is deliberately not a `SqlSource`, because anything that the database computed would be based on the
    unshifted amounts.

    Every other ability of the source is kept. A method `x` is replaced by this class's `_x` if there is one, and is
    otherwise passed on, unless it takes a `Read`: such a method could deliver unshifted amounts.
    """

    def __init__(self, source: Source, job: Job, open_for: Callable[[Job], Source]) -> None:
        self.stored, self._job, self._open_for = source, job, open_for
        self._tables: dict[str, Table] = {}
        self.dialect = getattr(source, "dialect", None)
        # Setting these on the instance lets `isinstance` find only the abilities that the wrapped source has.
        for name, function in inspect.getmembers(type(source), inspect.isfunction):
            if name.startswith("_") or hasattr(self, name):
                continue
            if inspect.isfunction(getattr(_Shifted, f"_{name}", None)):
                setattr(self, name, getattr(self, f"_{name}"))
            elif not _takes_read(function):
                setattr(self, name, getattr(source, name))

    def tables(self) -> list[str]:
        return self.stored.tables()

    def describe(self, table: str) -> Table:
        found = self.stored.describe(table)
        if not self._is_job_table(table):
            return found
        self._tables[found.name] = found
        amounts = self._amounts(found)
        _ = self._factors
        columns = (replace(c, type=_widened(_stored_type(c))) if c.name in amounts else c for c in found.columns)
        return replace(found, columns=tuple(columns))

    def clock(self) -> datetime | None:
        return self.stored.clock()

    def maximum(self, read: Read) -> int | None:
        return self.stored.maximum(self._as_stored(read))

    def split(self, read: Read, parts: int) -> list[Key]:
        return self.stored.split(self._as_stored(read), parts)

    def read(self, read: Read) -> Generator[Batch, None, None]:
        return self._read(read, self.stored.read) if self._is_job_table(read.table.name) else self.stored.read(read)

    def close(self) -> None:
        self.stored.close()

    def _is_job_table(self, table: str) -> bool:
        """Whether this is the job's table, and not a header or change document table that `delta_via` reads."""
        own = (sap_name(self._job.source_table), QUERY_TABLE.upper())
        return not self._job.delta_via or sap_name(table) in own

    def _version(self, read: Read) -> str | None:
        """Prefixes the version with a digest of TCURX, which changes loaded amounts without writing a row."""
        version = cast(Versioned, self.stored).version(self._as_stored(read))
        return version and f"{self._digest}/{version}"

    def _follows(self, present: str, earlier: str) -> bool:
        (now, _, present), (then, _, earlier) = present.partition("/"), earlier.partition("/")
        return now == then and cast(Versioned, self.stored).follows(present, earlier)

    def _census(self, read: Read, since: str | None) -> Census:
        return cast(Versioned, self.stored).census(self._as_stored(read), since and since.partition("/")[2])

    def _every_nth_key(self, read: Read, step: int) -> list[Key]:
        return cast(Versioned, self.stored).every_nth_key(self._as_stored(read), step)

    def _has_rows(self, read: Read, count: int) -> bool | None:
        return cast(Counted, self.stored).has_rows(self._as_stored(read), count)

    def _quick_cuts(self, read: Read, parts: int) -> list[Key]:
        return cast(Sized, self.stored).quick_cuts(self._as_stored(read), parts)

    def _read_blocks(self, read: Read, start: int, end: int | None, version: str) -> Generator[Batch, None, None]:
        source = cast(Blocks, self.stored)
        return self._read(read, partial(source.read_blocks, start=start, end=end, version=version.partition("/")[2]))

    def _recall(self, columns: Sequence[Column], watermark: Watermark | None) -> None:
        """The last load's columns have the shifted types, and the source needs the stored ones."""
        amounts = {name.lower() for name in amount_columns(self._job)}
        stored = [replace(c, type=_narrowed(c.type)) if c.name.lower() in amounts else c for c in columns]
        cast(Sampled, self.stored).recall(stored, watermark)

    def _can_sum(self, read: Read) -> bool:
        return cast(Summed, self.stored).can_sum(self._with_currencies(read))

    def _sums(self, read: Read, ranges: Cuts | Buckets) -> dict[int, Signature]:
        """Returns signatures that also cover the currency columns and TCURX, on which shifted amounts depend."""
        sums, digest = cast(Summed, self.stored).sums(self._with_currencies(read), ranges), self._digest
        return {number: (rows, (total + rows * digest) % MODULUS) for number, (rows, total) in sums.items()}

    def _read_hashed(self, read: Read, ranges: Cuts | Buckets) -> Generator[Batch, None, None]:
        hashed = partial(cast(Summed, self.stored).read_hashed, ranges=ranges)
        for batch in self._read(read, hashed, RANGE, HASH):
            hashes = pc.add(batch.rows[HASH], self._digest)
            yield replace(batch, rows=batch.rows.set_column(batch.rows.num_columns - 1, HASH, hashes))

    def _read(
        self, read: Read, batches: Callable[[Read], Iterable[Batch]], *passed_on: str
    ) -> Generator[Batch, None, None]:
        stored, names = self._with_currencies(read), [column.name for column in read.columns]
        amounts = {name: currency for name, currency in self._amounts(stored.table).items() if name in names}
        types = {**read.types, **{name: _stored_type(stored.table.column(name)) for name in amounts}}
        for batch in batches(replace(stored, types=types)):
            yield self._shift_batch(batch, [*names, *passed_on], amounts, types)

    def _with_currencies(self, read: Read) -> Read:
        stored, names = self._as_stored(read), {column.name for column in read.columns}
        currencies = dict.fromkeys(of for amount, of in self._amounts(stored.table).items() if amount in names)
        return replace(stored, columns=(*stored.columns, *(c for c in currencies if c.name not in names)))

    @property
    def _digest(self) -> int:
        factors = sorted(zip(*(array.to_pylist() for array in self._factors), strict=True))
        return zlib.crc32(repr((factors, sorted(amount_columns(self._job).items()))).encode())

    def _shift_batch(
        self, batch: Batch, names: list[str], amounts: Mapping[str, Column], types: Mapping[str, DataType]
    ) -> Batch:
        arrays, reasons = {name: batch.rows[name] for name in names}, dict(batch.reasons)
        known, factors = self._factors
        for name, currency in amounts.items():
            stored = convert(arrays[name], types[name], batch.formats.get(name) or Formats.of(self._job))
            position = pc.index_in(pc.ascii_rtrim(as_text(batch.rows[currency.name]), " "), known)
            factor = factors.take(position).fill_null(pa.scalar(Decimal(1), _FACTOR))
            shifted = pc.multiply(stored.values, factor).cast(arrow_type(_widened(types[name])))
            if stored.problems:
                shifted = pc.coalesce(as_text(shifted), as_text(arrays[name]))
                reasons = {row: f"{name} {problem.cause}" for row, problem in stored.problems.items()} | reasons
            arrays[name] = shifted
        formats = {**batch.formats, **dict.fromkeys(amounts, Formats())}
        return replace(batch, rows=pa.record_batch(arrays), reasons=reasons, formats=formats)

    @cached_property
    def _factors(self) -> tuple[pa.Array, pa.Array]:
        """The currencies that do not have two decimals, and what to multiply each by."""
        table = str(self._job.custom_properties.get("tcurx_table") or lookups.beside(self._job.source_table, "TCURX"))
        try:
            with closing(self._open_for(_lookup_job(self._job, table))) as source:
                found = source.describe(table)
                rows = lookups.rows(source, Read(found, (found.column("CURRKEY"), found.column("CURRDEC"))))
        except ParameterError as error:
            raise ParameterError(
                f"tcurx cannot read CURRKEY and CURRDEC of {table}: {error.cause}",
                "Name the table as tcurx_table in custom_properties.",
                parameter="custom_properties",
            ) from error
        decimals = {row["CURRKEY"]: row["CURRDEC"] for row in rows}
        if not decimals:
            raise ParameterError(
                f"{table} is empty, so no amount would be shifted.",
                "Fill it, or fix custom_properties.",
                parameter="custom_properties",
            )
        for currency, count in decimals.items():
            if not count.isdecimal() or int(count) > MOST_DECIMALS:
                raise ParameterError(
                    f"{table} gives {currency} {count!r} decimals, not 0 to {MOST_DECIMALS}.", "Correct it."
                )
        factors = [Decimal(10) ** (2 - int(count)) for count in decimals.values()]
        return pa.array(list(decimals), pa.string()), pa.array(factors, _FACTOR)

    def _amounts(self, table: Table) -> dict[str, Column]:
        return {
            table.column(amount, "custom_properties").name: table.column(currency, "custom_properties")
            for amount, currency in amount_columns(self._job).items()
        }

    def _as_stored(self, read: Read) -> Read:
        if not self._is_job_table(read.table.name):
            return read
        if read.table.name not in self._tables:
            if isinstance(self.stored, FileSource):
                self.stored.expect(read.table.file_layout)
            self.describe(read.table.name)
        stored = {column.name: column for column in self._tables[read.table.name].columns}

        def restored(columns: tuple[Column, ...]) -> tuple[Column, ...]:
            amounts = self._amounts(read.table)
            return tuple(stored.get(c.name, c) if c.name in amounts else c for c in columns)

        table = replace(read.table, columns=restored(read.table.columns))
        since = read.changed_since and read.changed_since.partition("/")[2]
        return replace(read, table=table, columns=restored(read.columns), changed_since=since)


def _takes_read(function: Callable[..., Any]) -> bool:
    return any(p.annotation in (Read, "Read") for p in inspect.signature(function).parameters.values())


def _lookup_job(job: Job, table: str) -> Job:
    """Returns a job for reading TCURX, to which the keys, masks and file layout of `job` must not apply."""
    properties = {name: value for name, value in job.custom_properties.items() if name in ("sap_client", "encoding")}
    return replace(
        job,
        source_table=table,
        source_query=None,
        filter=None,
        columns=(),
        key_columns=(),
        delta_columns=(),
        column_types={},
        masks={},
        custom_properties=properties,
    )


def _stored_type(column: Column) -> DataType:
    """A column that is not declared as a decimal, as in a file, is taken to hold the two decimals of a CURR field."""
    if column.type.kind in ("text", "float"):
        return _WIDEST
    if column.type.scale != 2 or column.type.precision > _WIDEST.precision:
        raise ParameterError(
            f"{column.name} is {column.type}, and TCURX applies to amounts of two decimals and up to 31 digits.",
            "Take it out of tcurx in custom_properties.",
            parameter="custom_properties",
        )
    return column.type


def _widened(stored: DataType) -> DataType:
    """Returns a type with room for two more whole digits and three more decimals."""
    return DataType("decimal", stored.precision + MOST_DECIMALS, MOST_DECIMALS)


def _narrowed(loaded: DataType) -> DataType:
    """Reverses `_widened`. The widest type stands for a column that is not declared as a decimal."""
    if loaded.kind != "decimal" or loaded.scale != MOST_DECIMALS or loaded.precision < MOST_DECIMALS + 2:
        return loaded
    return TEXT if loaded == _widened(_WIDEST) else DataType("decimal", loaded.precision - MOST_DECIMALS, 2)

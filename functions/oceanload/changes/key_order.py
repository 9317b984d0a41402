"""Finds a source's ranges of keys in ODS, where the two are known to sort those keys alike.

Numbers, dates and bytes sort alike everywhere. Text sorts alike if the source orders it by character code, or if it is
all digits and of one length, on which every collation agrees. Otherwise a range of ODS could hold a key that the source
has in another range, so the key's absence from a range would not prove that it is gone.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import pairwise

import pyarrow as pa

from oceanload.changes.reading import Reading
from oceanload.load import expressions, listings, policies
from oceanload.load.context import Load
from oceanload.load.jobs import Jobs
from oceanload.model import names
from oceanload.model.conditions import Key, KeyBound
from oceanload.model.fields import Field
from oceanload.model.ranges import decision_tree
from oceanload.runtime.frozen import frozen
from oceanload.sources.abilities import Collated
from oceanload.values.arrow import text_array
from oceanload.values.convert import convert
from oceanload.values.formats import Formats
from oceanload.warehouse.dialect import Dialect

UNPLACED = -1


@frozen
class KeyOrder:
    """Assigns the keys of ODS to the source's ranges. The SQL that the methods return refers to a row `t`."""

    sql: Dialect
    fields: tuple[Field, ...]
    cuts: list[Key]
    """The keys that divide the ranges, converted as ODS holds them."""
    digits: tuple[int | None, ...]
    """For each field, the number of digits that a value must have to sort alike, or None if any value sorts alike."""

    def range_of(self, key: Key) -> int:
        """Returns the number of the key's range, or `UNPLACED` if the source may sort the key differently."""
        return bisect_left(self.cuts, key) if all(map(_is_plain, key, self.digits)) else UNPLACED

    def within(self, runs: Sequence[tuple[int, int]]) -> str:
        """Returns a condition, never NULL, for the keys in these runs of ranges.

        The runs ascend and must not adjoin.
        """
        edges = [edge for run in runs for edge in run]
        cuts = [self.cuts[edge - 1] for edge in edges if 0 < edge <= len(self.cuts)]
        inside = self._search(cuts, lambda number: "TRUE" if (number % 2 == 0) == (edges[0] == 0) else "FALSE")
        return f"({self._is_placed()} AND {inside})"

    def places_all_of_ods(self, reading: Reading) -> bool:
        if all(field.never_null for field in self.fields) and not any(self.digits):
            return True
        load = Load.of(Jobs(reading.call.services, reading.call.run, reading.call.deadline), reading.plan, 0, 0)
        unplaced = f"SELECT 1 FROM ({policies.target_of(load).current}) AS t WHERE NOT ({self._is_placed()}) LIMIT 1"
        return not load.jobs.sql("keys_unplaced", unplaced).rows

    def counts_in_ods(self, load: Load) -> tuple[dict[int, int], int]:
        """Counts by range the live keys that ODS would have if the staged rows were added and no row was removed.

        The second result is the number of staged keys that are new, which the same warehouse job counts.
        """
        key = ", ".join(load.column(field.name) for field in self.fields)
        live = f"{names.DELETED_DATE} IS NULL AND {names.ARCHIVED_DATE} IS NULL"
        keys = f"SELECT {key} FROM ({policies.target_of(load).current}) WHERE {live}"
        if load.rows:
            known = expressions.has_match(self.sql, f"({keys})", expressions.as_columns(self.fields), "s")
            keys += f" UNION ALL SELECT DISTINCT {key} FROM {load.stg} AS s WHERE NOT {known}"
        counts = f"SELECT n, COUNT(*) FROM ({self._range_numbers(keys)}) GROUP BY n"
        counts += f" UNION ALL SELECT NULL, ({listings.counting_keys(load)[0]})" if load.rows else ""
        by_range = dict(map(tuple, load.jobs.sql("keys_by_range", counts).rows))
        new = by_range.pop(None, 0)
        return by_range, new

    def _range_numbers(self, keys: str) -> str:
        """Returns a SELECT that computes `range_of`, as `n`, for each row of the SELECT `keys`."""
        if not all(self.digits):
            number = f"CASE WHEN {self._is_placed()} THEN {self._search(self.cuts, str)} ELSE {UNPLACED} END"
            return f"SELECT {number} AS n FROM ({keys}) AS t"
        # Digits of fixed lengths sort as their concatenation does, which takes one comparison instead of several.
        joined = (
            f"CASE WHEN {self._is_placed()} THEN CONCAT({', '.join(self._column(f.name) for f in self.fields)}) END"
        )

        def branch(_: int, cut: Key, lower: str, higher: str) -> str:
            return f"CASE WHEN meta_key <= {self.sql.string(''.join(map(str, cut)))} THEN {lower} ELSE {higher} END"

        number = f"CASE WHEN meta_key IS NULL THEN {UNPLACED} ELSE {decision_tree(self.cuts, str, branch)} END"
        return f"SELECT {number} AS n FROM (SELECT {joined} AS meta_key FROM ({keys}) AS t)"

    def _column(self, name: str) -> str:
        return f"t.{self.sql.quote(name)}"

    def _is_placed(self) -> str:
        tests = []
        for field, digits in zip(self.fields, self.digits, strict=True):
            column = self._column(field.name)
            tests.append(f"{column} IS NOT NULL")
            tests += [self.sql.is_digits(column, digits)] if digits else []
        return " AND ".join(tests)

    def _search(self, cuts: Sequence[Key], leaf: Callable[[int], str]) -> str:
        columns = tuple(field.name for field in self.fields)

        def branch(settled: int, cut: Key, lower: str, higher: str) -> str:
            reached = self.sql.condition(KeyBound(columns[settled:], "<=", cut[settled:]), self._column)
            return f"CASE WHEN {reached} THEN {lower} ELSE {higher} END"

        return decision_tree(cuts, leaf, branch)


def key_order(reading: Reading, columns: Sequence[str], cuts: Sequence[Key]) -> KeyOrder | None:
    """Returns how ODS orders the source's ranges, or None if the two may sort the keys differently.

    `cuts` are values of the source's `columns`, as the source delivered them.
    """
    plan, source = reading.plan, reading.source
    by_code = isinstance(source, Collated) and source.sorts_by_code(plan.table)
    fields = tuple(filter(None, map(plan.shape.fed_by, columns)))
    if not cuts or len(fields) < len(columns) or not all(_keeps_order(field, by_code) for field in fields):
        return None
    converted = [
        convert(_array(values), field.target, Formats()).values.to_pylist()
        for field, values in zip(fields, zip(*cuts, strict=True), strict=True)
    ]
    digits = tuple(
        len(values[0] or "") or 1 if field.type.kind == "text" and not by_code else None
        for field, values in zip(fields, converted, strict=True)
    )
    loaded: list[Key] = list(zip(*converted, strict=True))
    if not all(all(map(_is_plain, cut, digits)) for cut in loaded) or any(a >= b for a, b in pairwise(loaded)):
        return None
    return KeyOrder(reading.call.services.warehouse.sql, fields, loaded, digits)


def _keeps_order(field: Field, by_code: bool) -> bool:
    """Whether loading keeps the field's values distinct and in order. Times finer than a microsecond are rounded."""
    given, target = field.source.type, field.target
    if field.mask or given.unsized or target.trimmed or target.kind in ("float", "boolean", "datetime", "timestamp"):
        return False
    return by_code if target.sap else given.kind == target.kind


def _is_plain(value: object, digits: int | None) -> bool:
    if digits is None or value is None:
        return value is not None
    return isinstance(value, str) and len(value) == digits and value.isascii() and value.isdecimal()


def _array(values: Sequence[object]) -> pa.Array:
    """SQLite may deliver the values of one column in several types."""
    return pa.array(values) if len(set(map(type, values))) == 1 else text_array(values)

"""The search for the ranges that differ.

A row's range is the remainder of its key's hash, so the two sides agree on it however each of them sorts text.
"""

from collections.abc import Iterable, Sequence
from dataclasses import field, replace
from decimal import Decimal
from math import isqrt
from typing import Literal

from oceanload.runtime.frozen import frozen

FIRST_RANGES = 256
MAX_RANGES = 32_768
"""The most ranges that one query may return, and so the most that one condition has to list."""
SMALL_RANGE = 100
"""With no more rows than this, fetching a range costs less than another scan would save."""
HASH_DIGITS = 15
"""How many hexadecimal digits of a digest are used: the most that always fit a signed 64-bit integer."""

Digest = Literal["md5", "sha256"]

Sums = dict[int, tuple[int, int]]
"""For each range that has rows, the number of rows and the sum of their hashes."""


@frozen
class Ranges:
    modulus: int
    remainders: tuple[int, ...]

    def condition(self, key_hash: str) -> str:
        listed = ", ".join(map(str, self.remainders))
        return f"MOD({key_hash}, {self.modulus}) IN ({listed})" if listed else "1 = 0"


@frozen
class Search:
    modulus: int | None = FIRST_RANGES
    """The number of ranges at the level that is being summed, or None once the search is over."""
    suspects: Ranges | None = None
    """The ranges that may differ. None means the whole table."""
    streamed_because: str | None = None
    table_rows: int = 0
    fetched: int = 0
    """The number of checksums that the source has sent."""
    parts_summed: int = 0
    sums: Sums = field(default_factory=dict)
    """The source's sums at this level, over the parts that have been summed so far."""

    def with_part(self, rows: Sequence[Sequence[object]]) -> "Search":
        return replace(
            self, sums=add_sums(self.sums, rows), parts_summed=self.parts_summed + 1, fetched=self.fetched + len(rows)
        )

    def give_up(self, because: str) -> "Search":
        return Search(None, None, because, fetched=self.fetched)

    def descend(self, ods: Sums) -> "Search":
        """Compares the source's sums with those of ODS, and returns the next level of the search or its end.

        Each range that differs is cut into so many pieces that their checksums cost about as much as the rows of one
        piece.
        """
        assert self.modulus
        none = (0, 0)
        sizes = {n: max(self.sums.get(n, none)[0], ods.get(n, none)[0]) for n in self.sums.keys() | ods.keys()}
        differing = sorted(n for n in sizes if self.sums.get(n) != ods.get(n))
        rows, table_rows = sum(sizes[n] for n in differing), self.table_rows or sum(sizes.values())
        found = Search(None, Ranges(self.modulus, tuple(differing)), table_rows=table_rows, fetched=self.fetched)
        if not differing:
            return found
        each = rows // len(differing)
        cuts = min(isqrt(each), MAX_RANGES // len(differing))
        # Rows that share a key stay in one range however finely it is cut, so the table's size limits the modulus.
        if each > SMALL_RANGE and cuts >= 4 and self.modulus < table_rows:
            return replace(found, modulus=self.modulus * cuts)
        return self.give_up("most ranges differ") if 2 * rows > table_rows else found


def add_sums(sums: Sums, rows: Iterable[Sequence[object]]) -> Sums:
    """Returns the sums with `rows` added. Each row holds a range, a count and a sum, as numbers or text."""
    total = dict(sums)
    for row in rows:
        number, count, hashes = (int(Decimal(str(value or 0))) for value in row)
        before = total.get(number, (0, 0))
        total[number] = before[0] + count, before[1] + hashes
    return total

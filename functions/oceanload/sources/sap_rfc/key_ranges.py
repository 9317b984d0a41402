"""Finds keys that cut a table into ranges of similar size, with a function that can neither count nor skip.

SAP numbers its documents densely within a few number ranges. So the space of keys is halved wherever a small sample
shows rows, until enough stretches of about equal width are left, and these are taken to hold equally many rows. A
poor estimate only makes the ranges uneven: any ascending keys are valid cuts.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import accumulate
from string import ascii_uppercase, digits

from oceanload.model.conditions import Compare, Condition, all_of
from oceanload.runtime.frozen import frozen
from oceanload.sources.sap_rfc.fields import Field
from oceanload.sources.sap_rfc.ranges import SortKey, equal

SAMPLE_ROWS = 50
MOST_STEPS = 200
_STRETCHES_PER_PART = 8

Sample = Callable[[Condition | None, int], list[SortKey]]
"""A function that returns the keys of rows that meet a condition, up to a given number."""


@frozen
class _Line:
    """Maps the possible values of a field to integers, in their sort order."""

    field: Field
    alphabet: str

    @classmethod
    def of(cls, field: Field, seen: Sequence[str | Decimal]) -> "_Line":
        if field.type.sap == "raw":
            return cls(field, digits + "ABCDEF")
        numbered = field.is_number or field.type.sap or all(str(value).isdecimal() for value in seen)
        return cls(field, digits if numbered else f" {digits}{ascii_uppercase}")

    @property
    def characters(self) -> int:
        return self.field.length * (2 if self.field.type.sap == "raw" else 1)

    @property
    def ends(self) -> tuple[int, int]:
        if self.field.is_number:
            most = self.field.most_units() // 10**self.field.decimals
            return 0 if self.field.datatype == "INT1" else -most, most + 1
        return 0, len(self.alphabet) ** self.characters

    def value(self, place: int) -> str | Decimal:
        if self.field.is_number:
            return Decimal(place)
        base = len(self.alphabet)
        return "".join(self.alphabet[place // base**power % base] for power in reversed(range(self.characters)))

    def place(self, value: str | Decimal) -> int:
        """Returns the value's position, which is approximate if the value has characters outside the alphabet."""
        if isinstance(value, Decimal):
            return int(value)
        place = 0
        for character in value.ljust(self.characters):
            place = place * len(self.alphabet) + sum(known <= character for known in self.alphabet[1:])
        return place


@frozen
class _Stretch:
    """The keys that begin with `prefix`, and whose next field lies between two places of its line."""

    prefix: SortKey
    line: _Line
    start: int
    end: int
    keys: list[SortKey]
    above: Compare | None = None
    below: Compare | None = None

    @property
    def is_full(self) -> bool:
        return len(self.keys) >= SAMPLE_ROWS

    @property
    def weight(self) -> int:
        return max(self.end - self.start, len(self.keys)) if self.is_full else len(self.keys)


@frozen
class Stride:
    """A distance along one field of the key, which is expected to hold about a page of rows."""

    depth: int
    line: _Line
    places: int
    growth: int = 4

    @classmethod
    def of(cls, key: Sequence[Field], first: SortKey, last: SortKey, factor: float) -> "Stride | None":
        """Returns the distance between two keys, times `factor`.

        The result is None if the keys are equal, or if they first differ in a field for which SAP refuses a made-up
        value.
        """
        depth = next((at for at in range(len(key)) if first[at] != last[at]), None)
        if depth is None or key[depth].datatype in ("DATN", "TIMN", "FLTP"):
            return None
        line = _Line.of(key[depth], [first[depth], last[depth]])
        return cls(depth, line, max(round((line.place(last[depth]) - line.place(first[depth]) + 1) * factor), 1))

    def longer(self) -> "Stride":
        """Returns a longer stride. Growth accelerates, so that crossing a gap between number ranges takes few calls."""
        return replace(self, places=self.places * self.growth, growth=self.growth * 4)

    def past(self, key: SortKey) -> SortKey | None:
        """Returns a made-up key one stride after `key`, or None if the field has no such value."""
        place = self.line.place(key[self.depth]) + self.places
        if place >= self.line.ends[1]:
            return None
        ahead = (*key[: self.depth], self.line.field.comparable(str(self.line.value(place))), *key[self.depth + 1 :])
        return ahead if ahead > key else None


def cuts(key: Sequence[Field], parts: int, sample: Sample) -> list[SortKey]:
    """Returns up to `parts - 1` keys of existing rows, in ascending order."""
    stretches = [_all_after((), key, sample(None, SAMPLE_ROWS))]
    for _ in range(MOST_STEPS):
        full = [stretch for stretch in stretches if stretch.is_full]
        divisible = [stretch for stretch in full if stretch.end - stretch.start > 1 or _has_shared_value(stretch)]
        if not divisible or len(full) >= _STRETCHES_PER_PART * parts:
            break
        widest = min(divisible, key=lambda stretch: (len(stretch.prefix), stretch.start - stretch.end))
        stretches.remove(widest)
        stretches += (piece for piece in _divide(widest, key, sample) if piece.keys)
    weighted = sorted((found, stretch.weight / len(stretch.keys)) for stretch in stretches for found in stretch.keys)
    totals = list(accumulate(weight for _, weight in weighted))
    shares = [int(total * parts / totals[-1]) for total in totals]
    return [weighted[place - 1][0] for place in range(1, len(weighted)) if shares[place - 1] < shares[place] < parts]


def _all_after(prefix: SortKey, key: Sequence[Field], keys: list[SortKey]) -> _Stretch:
    line = _Line.of(key[len(prefix)], [found[len(prefix)] for found in keys])
    return _Stretch(prefix, line, *line.ends, keys)


def _has_shared_value(stretch: _Stretch) -> bool:
    """Whether the sample differs only in later fields."""
    depth = len(stretch.prefix)
    return depth + 1 < len(stretch.keys[0]) and len({found[depth] for found in stretch.keys}) == 1


def _divide(stretch: _Stretch, key: Sequence[Field], sample: Sample) -> Iterator[_Stretch]:
    """Divides a stretch in half.

    If the whole sample shares one value, such as a company code, the stretch is divided around that value instead, and
    the search continues in the next field.
    """
    depth, line, name = len(stretch.prefix), stretch.line, stretch.line.field.name

    def sampled(piece: _Stretch) -> _Stretch:
        condition = all_of(*equal([field.name for field in key], piece.prefix), piece.above, piece.below)
        return piece if piece.is_full else replace(piece, keys=sample(condition, SAMPLE_ROWS))

    value = stretch.keys[0][depth]
    if _has_shared_value(stretch):
        place, higher = min(max(line.place(value), stretch.start), stretch.end - 1), Compare(name, ">", value)
        yield _all_after((*stretch.prefix, value), key, stretch.keys)
    else:
        place = (stretch.start + stretch.end) // 2
        value = line.field.comparable(str(line.value(place)))
        higher = Compare(name, ">=", value)
    lower = [found for found in stretch.keys if found[depth:] < (value,)]
    upper = [] if lower or higher.operator == ">" else stretch.keys
    yield sampled(replace(stretch, end=place, below=Compare(name, "<", value), keys=lower))
    yield sampled(replace(stretch, start=place, above=higher, keys=upper))

"""Chooses the type of a number whose source declares no size, from the digits that its values have."""

from dataclasses import replace

from oceanload.model.types import MAX_PRECISION, TEXT, DataType
from oceanload.runtime.frozen import frozen

FIRST = DataType("decimal", 38, 9)
"""The initial type of an unsized number. This is BigQuery's NUMERIC."""
COUNTER = DataType("decimal", 29, 0)
"""The fixed type of an unsized number that is a delta column."""
TRIMMED = replace(TEXT, trimmed=True)
"""The text type for a column that was converted from a decimal, whose stored values have lost trailing zeros."""


@frozen
class Digits:
    whole: int = 1
    scale: int = 0

    def __or__(self, other: "Digits") -> "Digits":
        return Digits(max(self.whole, other.whole), max(self.scale, other.scale))

    def fit(self, of: DataType) -> bool:
        return self.whole <= of.precision - of.scale and self.scale <= of.scale


NO_NUMBER = Digits(MAX_PRECISION + 1)


def decimal_for(digits: Digits) -> DataType | None:
    """Returns a decimal type that holds these digits, or None if there is none.

    Spare digits go half to each side of the point, so a column is resized only a few times in its life.
    """
    spare = MAX_PRECISION - digits.whole - digits.scale
    if spare < 0:
        return None
    return FIRST if digits.fit(FIRST) else DataType("decimal", MAX_PRECISION, digits.scale + spare // 2)


def text_fallback_warning(column: str) -> str:
    return (
        f"column {column} is loaded as text, because no decimal of {MAX_PRECISION} digits holds all its values. To "
        "compute with it, round it in a view or in source_query, or give it a type in column_types."
    )

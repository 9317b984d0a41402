"""The column types that every source is read into and every warehouse can hold."""

import re
from typing import Literal

from oceanload.runtime.errors import did_you_mean
from oceanload.runtime.frozen import frozen

Kind = Literal["text", "integer", "decimal", "float", "boolean", "date", "time", "datetime", "timestamp", "bytes"]
SapType = Literal["dats", "tims", "numc", "dec15", "raw"]
MAX_PRECISION = 38
INTEGER_DIGITS = 19


@frozen
class DataType:
    """The type of a column.

    `datetime` is a wall-clock reading and `timestamp` is an instant; both count microseconds. Integers and floats have
    64 bits. `length` is what the source declares: the warehouse puts no limit on text. `sap` says how the source spells
    the value.

    `unsized` marks a number that arrives as text, because the source allows more digits than a warehouse decimal holds.
    The load then chooses a decimal that fits the values. `trimmed` marks text in which a number has no exponent and no
    trailing zeros.
    """

    kind: Kind
    precision: int = 0
    scale: int = 0
    length: int | None = None
    sap: SapType | None = None
    unsized: bool = False
    trimmed: bool = False

    def __str__(self) -> str:
        if self.kind == "decimal":
            return f"decimal({self.precision},{self.scale})"
        return (self.sap or self.kind) + (f"({self.length})" if self.length else "")

    def holds(self, other: "DataType") -> bool:
        """Whether a warehouse column of this type stores every value of the other type unchanged."""
        if self.kind == "decimal" and other.kind in ("decimal", "integer"):
            whole = other.precision - other.scale if other.kind == "decimal" else INTEGER_DIGITS
            return self.scale >= other.scale and self.precision - self.scale >= whole
        return self.kind == other.kind

    def widened_for(self, other: "DataType") -> "DataType | None":
        """Returns the narrowest type that holds both types, or None if a column cannot be altered to such a type."""
        if self.holds(other):
            return other if other.holds(self) else self
        if {self.kind, other.kind} <= {"decimal", "integer"}:
            whole = max(t.precision - t.scale if t.kind == "decimal" else INTEGER_DIGITS for t in (self, other))
            scale = max(self.scale, other.scale)
            if whole + scale <= MAX_PRECISION:
                return DataType("decimal", whole + scale, scale)
        return None


TEXT = DataType("text")
UNSIZED = DataType("text", unsized=True)
INTEGER = DataType("integer")
FLOAT = DataType("float")
BOOLEAN = DataType("boolean")
DATE = DataType("date")
TIME = DataType("time")
DATETIME = DataType("datetime")
TIMESTAMP = DataType("timestamp")
BYTES = DataType("bytes")
DATS = DataType("date", sap="dats")
TIMS = DataType("time", sap="tims")
NUMC = DataType("text", sap="numc")
DEC15 = DataType("timestamp", sap="dec15")
RAW = DataType("bytes", sap="raw")
UNSUPPORTED = DataType("bytes", length=0)
"""Stands for the type of a warehouse column that oceanload never creates, such as an array."""

_NAMED = {
    **dict.fromkeys(("text", "string", "varchar", "char"), TEXT),
    **dict.fromkeys(("integer", "int", "bigint", "int64"), INTEGER),
    **dict.fromkeys(("float", "double", "float64"), FLOAT),
    **dict.fromkeys(("boolean", "bool"), BOOLEAN),
    **dict.fromkeys(("timestamp", "timestamptz"), TIMESTAMP),
    **{str(named): named for named in (DATE, TIME, DATETIME, BYTES, DATS, TIMS, NUMC, DEC15, RAW)},
}
_DECIMALS = ("decimal", "numeric", "dec", "curr", "quan")


def decimal_or_text(precision: int | None, scale: int | None) -> DataType:
    """Returns the type for a source's decimal: `UNSIZED` if it has no precision, or too many digits for a warehouse."""
    scale = scale or 0
    if not precision:
        return UNSIZED
    precision, scale = (precision - scale, 0) if scale < 0 else (max(precision, scale), scale)
    return DataType("decimal", precision, scale) if precision <= MAX_PRECISION else UNSIZED


def parse_type(text: str) -> DataType:
    """Parses a type as it is written in `column_types`."""
    match = re.fullmatch(r"(\w+)\s*(?:\(\s*(\d{1,9})\s*(?:,\s*(\d{1,9})\s*)?\))?", text.strip().lower())
    name = match.group(1) if match else text.strip()
    if match and name in _DECIMALS:
        precision, scale = int(match.group(2) or 0), int(match.group(3) or 0)
        if not 1 <= precision <= MAX_PRECISION or scale > precision:
            raise ValueError(f"{text.strip()} needs 1 to {MAX_PRECISION} digits and a scale, as in decimal(13,2)")
        return DataType("decimal", precision, scale)
    if not match or name not in _NAMED:
        raise ValueError(f"{text.strip()!r} is not a type{did_you_mean(name, [*_NAMED, 'decimal'])}")
    if name == "numc" and match.group(2):
        return DataType("text", length=int(match.group(2)), sap="numc")
    return _NAMED[name]

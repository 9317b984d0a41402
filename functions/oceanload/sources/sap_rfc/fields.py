"""A field of the ABAP dictionary: its type for us, and how the function spells its values."""

from decimal import Decimal, InvalidOperation

from oceanload.model import types
from oceanload.model.tables import Column
from oceanload.model.types import DataType
from oceanload.runtime.errors import OceanloadError
from oceanload.runtime.frozen import frozen
from oceanload.sources.sap.datatypes import PACKED, loaded_as

OVERFLOW = "*"
"""SAP puts this character in front of a number whose first digits did not fit."""
STRINGS = ("STRG", "SSTR", "RSTR")
_INTEGER_BITS = {"INT1": 8, "INT2": 15, "INT4": 31, "INT8": 63}
# With fewer characters than these, SAP rounds a floating-point number and says nothing.
_FLOAT_WIDTHS = {
    "FLTP": 23,
    **dict.fromkeys(("D16D", "D16R", "D16S", "D16N"), 24),
    **dict.fromkeys(("D34D", "D34R", "D34S", "D34N"), 42),
}


@frozen
class Field:
    name: str
    datatype: str
    length: int
    decimals: int = 0
    domain: str = ""
    nullable: bool = False
    """The database may hold NULL, which SAP reads as the initial value but compares as NULL."""
    width: int = 0
    """The number of characters that the function gives this field in a row."""
    description: str = ""

    @property
    def type(self) -> DataType:
        return loaded_as(self.datatype, self.length, self.decimals, self.domain)

    @property
    def is_number(self) -> bool:
        return self.datatype in PACKED or self.type in (types.INTEGER, types.FLOAT)

    @property
    def initial(self) -> str:
        if self.is_number:
            return "0"
        return "0" * self.length * {"dats": 1, "tims": 1, "numc": 1, "raw": 2}.get(self.type.sap or "", 0)

    @property
    def is_cut_short(self) -> bool:
        """Whether the function truncates the field.

        The standard function gives a RAW field half the characters that it needs.
        """
        if self.type == types.RAW:
            return not 0 < 2 * self.length <= self.width
        if self.type == types.DEC15:
            # A long time stamp's lost century is recovered by looking up the row's key, which is impossible if the time
            # stamp is part of that key.
            return not self.nullable and self.width < (22 if self.decimals else 14)
        if self.datatype in _FLOAT_WIDTHS:
            return self.width < _FLOAT_WIDTHS[self.datatype]
        return not self.is_number and not 0 < self.length <= self.width

    @property
    def column(self) -> Column:
        size = f"({self.length},{self.decimals})" if self.decimals else f"({self.length})"
        return Column(self.name, self.type, self.nullable, self.description, self.datatype + size)

    def most_units(self, negative: bool = False) -> int:
        """Returns the magnitude of the field's largest number of that sign, in units of its last decimal place."""
        bits = _INTEGER_BITS.get(self.datatype)
        return int(2**bits - (not negative) if bits else 10**self.length - 1)

    def comparable(self, text: str) -> str | Decimal:
        """A value that sorts as SAP's databases do: numbers by size, all else by its characters' codes."""
        if not self.is_number:
            return text.rstrip(" ")
        text = text.strip()
        try:
            return Decimal("-" + text[:-1] if text.endswith("-") else text)
        except InvalidOperation:
            raise OceanloadError(
                f"key field {self.name} needs more than the {self.width} characters that the function gives it, and "
                "SAP cut off its first digits.",
                "Set function in the connection's url to one that leaves room.",
            ) from None

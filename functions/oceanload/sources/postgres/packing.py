"""Fetches a row's short text columns as one value, and splits that again.

The server and ADBC each spend more on a value than on its bytes, and SAP's tables have many values of a few bytes.
"""

import random
from collections.abc import Callable, Sequence

import pyarrow as pa

from oceanload.model.tables import Column
from oceanload.runtime.errors import Unavailable
from oceanload.sources.postgres import catalog
from oceanload.sources.sql.source import Computed
from oceanload.values.arrow import pc

FEWEST_COLUMNS = 8
"""With fewer columns than this, splitting costs as much as packing saves."""
_MOST_COLUMNS = 90
"""A function of PostgreSQL takes at most 100 arguments."""
_LONGEST = 255


class Packing:
    """Joins the values with a separator, and writes NULL as a mark.

    Both are drawn anew for each read, from over half a billion strings of control characters. If a value does contain
    the separator or equals the mark, the pieces or the NULLs do not add up, and the read fails and is tried again.
    """

    def __init__(self, columns: Sequence[Column], output: Callable[[Column], str], quote: Callable[[str], str]) -> None:
        drawn = _draw_control_bytes()
        self._separator, self._mark = drawn[:6], drawn[6:]
        short = [place for place, column in enumerate(columns) if _is_short_text(column)]
        groups = (short[start : start + _MOST_COLUMNS] for start in range(0, len(short), _MOST_COLUMNS))
        self._groups = [group for group in groups if len(group) >= FEWEST_COLUMNS]
        self._others = sorted(set(range(len(columns))).difference(*self._groups))
        self._columns, self._output, self._quote = columns, output, quote

    def fetched(self) -> tuple[Column, ...]:
        """The columns to select: those that stay apart, and then each group's text and its count of NULLs."""
        found = [self._columns[place] for place in self._others]
        for group in self._groups:
            members = [self._columns[place] for place in group]
            values = ", ".join(f"coalesce({self._output(column)}, {_literal(self._mark)})" for column in members)
            names = ", ".join(self._quote(column.name) for column in members)
            for sql in (f"concat_ws({_literal(self._separator)}, {values})", f"num_nulls({names})"):
                found.append(Computed("", members[0].type, sql=sql))
        return tuple(found)

    def unpack(self, fetched: Sequence[pa.Array]) -> list[pa.Array]:
        """Returns the original columns, in their order."""
        arrays, packed = dict(zip(self._others, fetched, strict=False)), fetched[len(self._others) :]
        for group, texts, nulls in zip(self._groups, packed[::2], packed[1::2], strict=True):
            arrays |= zip(group, self._split(texts, len(group), pc.sum(nulls).as_py()), strict=True)
        return [arrays[place] for place in range(len(arrays))]

    def _split(self, texts: pa.Array, width: int, nulls: int) -> list[pa.Array]:
        # The text is split as bytes, because it may not be valid UTF-8.
        pieces = pc.split_pattern(texts.view(pa.binary()), self._separator).values
        is_value = pc.not_equal(pieces, pa.scalar(self._mark))
        if len(pieces) != width * len(texts) or is_value.false_count != nulls:
            raise Unavailable("a value contains the control characters that were drawn to separate this read's values.")
        values = pa.Array.from_buffers(pa.string(), len(pieces), [is_value.buffers()[1], *pieces.buffers()[1:]])
        return [values.take(pa.arange(place, len(values), width)) for place in range(width)]


def _draw_control_bytes() -> bytes:
    """No byte repeats, so a value's last bytes cannot combine with the separator to an earlier match."""
    return bytes(random.SystemRandom().sample(range(1, 32), 12))


def _is_short_text(column: Column) -> bool:
    """Whether the column is fetched as text of a small, declared length."""
    base = catalog.base_name(column.native)
    if isinstance(column, Computed) or base == column.native:
        return False
    if base in ("character varying", "character"):
        return int(column.native.removeprefix(base).strip("()")) <= _LONGEST
    return base == "numeric"


def _literal(control_bytes: bytes) -> str:
    return "E'" + "".join(f"\\x{byte:02x}" for byte in control_bytes) + "'"

"""Values that need the same care in several databases."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from zoneinfo import ZoneInfo

from oceanload.runtime.libraries import pa

UNREADABLE = re.compile("\ufffd(text|blob):([0-9a-f]*)")


def unreadable(stored: bytes, kind: str = "text") -> str:
    """Writes undecodable bytes as text for a rejected row. No byte is lost, so a read can resume after such a key."""
    return f"\ufffd{kind}:{stored.hex()}"


def decode_utf8(array: pa.Array, column: str, reasons: dict[int, str]) -> pa.Array:
    """Decodes bytes as UTF-8. A value that does not decode adds a reason for its row to `reasons`."""
    texts = []
    for row, stored in enumerate(array.to_pylist()):
        try:
            texts.append(None if stored is None else stored.decode())
        except UnicodeDecodeError:
            reasons.setdefault(row, f"{column} holds text that is not UTF-8")
            texts.append(unreadable(stored))
    return pa.array(texts, pa.string())


def from_single_precision(array: pa.Array) -> pa.Array:
    """Widens 32-bit floats through their shortest text, so that 0.1 does not become 0.10000000149011612."""
    return array.cast(pa.float32()).cast(pa.string()).cast(pa.float64())


def in_zone(instant: datetime, name: str, offset: timedelta) -> datetime:
    """Converts to the named zone if that zone agrees with the server's offset, and otherwise to the offset.

    The named zone is preferred because it knows about summer time.
    """
    with suppress(KeyError, ValueError, OSError):
        local = instant.astimezone(ZoneInfo(name))
        if local.utcoffset() == offset:
            return local
    return instant.astimezone(timezone(offset))

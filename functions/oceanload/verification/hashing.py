"""Writes the SQL by which a source formats and hashes its rows exactly as the warehouse does those of ODS.

Equal text must mean an equal value. The reverse need not hold: unequal text only gets a range fetched.
"""

from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import Any

from oceanload.model.conditions import Condition, all_of
from oceanload.model.drift import Shape
from oceanload.model.fields import Field
from oceanload.model.tables import Column
from oceanload.runtime.frozen import frozen
from oceanload.sources.base import Batch, Read, Source
from oceanload.sources.sql.sums import SummedSource
from oceanload.verification.ranges import HASH_DIGITS, Digest, Ranges

SEPARATOR, NULL = "\x1f\x02", "\x1e\x03"
"""Pairs of control characters that ordinary text lacks. A length before each value would double the source's work."""


def is_sap_digits(field: Field) -> bool:
    """A DATS or TIMS that the source holds as text. Both sides hash it in SAP's spelling."""
    return field.source.type.kind == "text" and field.target.sap in ("dats", "tims")


def why_not_hashable(shape: Shape) -> str | None:
    """Returns the reason why no source could hash these rows as the warehouse does, or None."""
    for field in shape.fields:
        name, kinds = field.source.name, {field.source.type.kind, field.type.kind}
        if field.mask:
            return f"{name} is masked"
        if "float" in kinds:
            return f"{name} is a float, which each database spells in its own way"
        padded = field.target.sap == "numc" and field.target.length
        sized = field.source.type.unsized and field.type.kind == "decimal"
        same = (len(kinds) == 1 and not padded) or kinds == {"integer", "decimal"} or sized
        if not same and not (is_sap_digits(field) and field.name not in shape.key):
            return f"{name} is converted from {field.source.type} to {field.target}"
    return None


class Hashing(ABC):
    def __init__(self, source: SummedSource, digest: Digest) -> None:
        self.source, self.digest = source, digest

    @abstractmethod
    def text(self, column: Column) -> str:
        """Returns SQL that formats the column as `Dialect.text` does.

        The result is NULL where ODS has NULL. A value that ODS cannot hold must give a text that no value of ODS gives.
        """

    @abstractmethod
    def joined(self, texts: Sequence[str]) -> str:
        """Returns SQL that joins the texts with `SEPARATOR`, and writes the marker `NULL` for each null text."""

    @abstractmethod
    def number(self, text: str) -> str:
        """Returns SQL for the first `HASH_DIGITS` digits of the digest of the text's UTF-8, as an integer."""

    def hash(self, fields: Sequence[Field]) -> str:
        return self.number(self.joined(list(map(self._piece, fields))))

    def _piece(self, field: Field) -> str:
        text = self.text(field.source)
        if is_sap_digits(field):
            blanks = "'', '00000000'" if field.target.sap == "dats" else "''"
            digits = text if field.target.sap == "dats" else f"CONCAT({text}, '.000000')"
            return f"CASE WHEN TRIM({text}) NOT IN ({blanks}) THEN {digits} END"
        if field.source.type.unsized and (field.type.kind == "decimal" or field.type.trimmed):
            trimmed = f"TRIM(TRAILING '.' FROM TRIM(TRAILING '0' FROM {text}))"
            return f"CASE WHEN POSITION('.' IN {text}) > 0 THEN {trimmed} ELSE {text} END"
        return text


class _Postgres(Hashing):
    def text(self, column: Column) -> str:
        name, kind, fetched = self.source.quote(column.name), column.type.kind, self.source.output(column)
        if kind in ("datetime", "timestamp"):
            wall = name if kind == "datetime" else f"({name} AT TIME ZONE 'UTC')"
            ordinary = f"{wall} >= '0001-01-01' AND {wall} < '10000-01-01'"
            return f"CASE WHEN {ordinary} THEN to_char({wall}, 'YYYY-MM-DD HH24:MI:SS.US') ELSE {name}::text END"
        if kind == "decimal" and column.type.scale:
            return f"rtrim(rtrim({fetched}, '0'), '.')"
        if column.native.startswith(("character(", "bpchar")):
            return f"textin(bpcharout({name}))"  # A cast would take off the padding.
        spelt = {
            "time": f"to_char({name}::interval, 'HH24:MI:SS.US')",
            "bytes": f"encode({name}, 'hex')",
        }
        return spelt.get(kind, f"{fetched}::text")

    def joined(self, texts: Sequence[str]) -> str:
        return f"array_to_string(ARRAY[{', '.join(texts)}], '{SEPARATOR}', '{NULL}')"

    def number(self, text: str) -> str:
        return f"('x' || left(md5(convert_to({text}, 'UTF8')), {HASH_DIGITS}))::bit({4 * HASH_DIGITS})::bigint"


class _Mysql(Hashing):
    def text(self, column: Column) -> str:
        fetched, kind = self.source.output(column), column.type.kind
        # Adding zero removes the padding of ZEROFILL.
        number = f"CAST({fetched} + 0 AS CHAR)"
        if kind == "timestamp":
            fetched = f"CAST('1970-01-01' AS DATETIME(6)) + INTERVAL {fetched} MICROSECOND"
        spelt = {
            "integer": number,
            "decimal": f"TRIM(TRAILING '.' FROM TRIM(TRAILING '0' FROM {number}))" if column.type.scale else number,
            "boolean": f"IF({fetched}, 'true', 'false')",
            "time": f"TIME_FORMAT({fetched}, '%H:%i:%s.%f')",
            **dict.fromkeys(("datetime", "timestamp"), f"DATE_FORMAT({fetched}, '%Y-%m-%d %H:%i:%s.%f')"),
            "bytes": f"LOWER(HEX({fetched}))",
        }
        # A date that the server cannot format must not pass for NULL.
        text = f"IF({self.source.is_null(column)}, NULL, COALESCE({spelt.get(kind, fetched)}, '?'))"
        return f"CONVERT({text} USING utf8mb4) COLLATE utf8mb4_bin"

    def joined(self, texts: Sequence[str]) -> str:
        pieces = ", ".join(f"COALESCE({text}, '{NULL}')" for text in texts)
        return f"CONCAT_WS('{SEPARATOR}', {pieces})"

    def number(self, text: str) -> str:
        """Hashes a NULL text to 0. Text over `max_allowed_packet` becomes NULL, and its row still needs a range."""
        digits = f"MD5({text})" if self.digest == "md5" else f"SHA2({text}, 256)"
        return f"COALESCE(CAST(CONV(LEFT({digits}, {HASH_DIGITS}), 16, 10) AS UNSIGNED), 0)"


@frozen
class SourceSide:
    """The queries that a verification sends to a source that can compute checksums."""

    hashing: Hashing
    shape: Shape
    settled: Condition | None
    """The rows up to the watermark. Later ones stay out of the checksums, or each would make its range differ."""
    suspects: Ranges | None

    def sums(self, read: Read, modulus: int) -> list[tuple[Any, ...]]:
        within = self.suspects.condition(self._key_hash) if self.suspects else None
        rows = self._from_where(replace(read, where=all_of(read.where, self.settled)), within)
        return self.hashing.source.totals(
            f"MOD({self._key_hash}, {modulus})", self.hashing.hash(self.shape.fields), rows
        )

    def read(self, read: Read) -> Generator[Batch, None, None]:
        """Reads like `Source.read`, but only the ranges that differ and the rows that no checksum covered."""
        assert self.suspects
        source, wanted = self.hashing.source, self.suspects.condition(self._key_hash)
        if self.settled:
            wanted = f"({wanted} OR {source.condition(self.settled, read.table)} IS NOT TRUE)"
        query = f"SELECT {', '.join(map(source.output, read.columns))} {self._from_where(read, wanted)}"
        yield from source.batches(f"{query} {source.order_by(read.table)}" if read.in_key_order else query, read)

    @property
    def _key_hash(self) -> str:
        return self.hashing.hash(self.shape.key_fields or self.shape.fields)

    def _from_where(self, read: Read, condition: str | None) -> str:
        source = self.hashing.source
        own = source.from_where(read)
        joint = "AND" if source.conditions(read) else "WHERE"
        return f"{own} {joint} {condition}" if condition else own


def digest_for(source: Source) -> Digest | None:
    """Returns the source's hash function, or None if it has none. MD5 is quicker, but MySQL lacks it from 9.6 on."""
    digests: dict[str | None, Digest] = {"postgres": "md5", "mysql": "sha256"}
    return digests.get(source.dialect) if isinstance(source, SummedSource) else None


def hashing_for(source: Source, digest: Digest) -> Hashing:
    assert isinstance(source, SummedSource)
    return _Mysql(source, digest) if source.dialect == "mysql" else _Postgres(source, digest)

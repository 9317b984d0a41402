"""How HANA, Oracle, SQL Server and Db2 hash a row. Each expression must pass a trial on the server before it is used.

A row is written as text, each value after its length, in groups that fit the database's longest string. The groups'
digests are joined and hashed again. Not all of these databases can read hexadecimal, so the digest's letters are
replaced by digits, and its first 18 characters are read as a decimal number. That keeps about 58 bits.
"""

from collections.abc import Mapping, Sequence

from oceanload.model import types
from oceanload.model.tables import Column
from oceanload.model.types import DataType
from oceanload.runtime.errors import ParameterError
from oceanload.runtime.frozen import frozen
from oceanload.sources.sql.sums import Planted

_DIGITS = 18
_GROUP_BYTES, _GROUP_VALUES = 3900, 50
_NUMBER_BYTES, _DIGEST_BYTES, _LENGTH_BYTES = 128, 128, 12
_LARGE_OBJECTS = ("LOB", "TEXT", "IMAGE", "XML", "LONG")
_AMOUNTS = ("1234567890123456789.000001", "1234567890123456789.000002", "-1234567890123456789.000001")
_MOMENTS = ("2024-01-31 12:00:00.000001", "2024-01-31 12:00:00.000002")


@frozen
class Hashing:
    """The SQL templates from which one database's row hash is built."""

    texts: Mapping[str, str]
    """Templates that convert a value to text without loss, by type name or else by kind. `*` is the default."""
    measured: str
    """A template that prefixes such text with its length, or gives a marker for NULL."""
    digest: str
    """A template for the hexadecimal digest of text, in upper case."""
    one_row: str
    planted: Mapping[str, Planted]
    joiner: str = " || "
    start: str = "SUBSTR({}, 1, {})"
    integer: str = "BIGINT"
    remainder: str = "MOD({}, {})"
    count: str = "COUNT(*)"

    def of(self, values: Sequence[tuple[Column, str]]) -> str:
        """Returns SQL for the hash of these columns. Each column is paired with its quoted name."""
        digits = self.start.format(self._digest([self._measured(*value) for value in values]), _DIGITS)
        for digit, letter in enumerate("ABCDEF"):
            digits = f"REPLACE({digits}, '{letter}', '{digit}')"
        return f"CAST({digits} AS {self.integer})"

    def _measured(self, column: Column, name: str) -> tuple[str, int]:
        """Returns SQL for a value's length-prefixed text, and the most bytes that the text can take."""
        native, kind, length = column.native.partition(" COLLATE ")[0], column.type.kind, column.type.length
        is_string = kind in ("text", "bytes") and not column.type.unsized and native not in self.texts
        if any(word in native.upper() for word in _LARGE_OBJECTS) or (is_string and kind == "text" and not length):
            raise ParameterError(f"{column.name} is a large object, or has no declared length.")
        template = self.texts.get(native) or self.texts.get("decimal" if column.type.unsized else kind)
        text, size = (template or self.texts["*"]).format(name), _NUMBER_BYTES
        if is_string and (size := 4 * (length or _GROUP_BYTES)) > _GROUP_BYTES // 2:
            text, size = f"CASE WHEN {name} IS NOT NULL THEN {self.digest.format(text)} END", _DIGEST_BYTES
        return self.measured.format(text), size + _LENGTH_BYTES

    def _digest(self, parts: Sequence[tuple[str, int]]) -> str:
        groups: list[list[str]] = [[]]
        room = _GROUP_BYTES
        for text, size in parts:
            if size > room or len(groups[-1]) == _GROUP_VALUES:
                groups.append([])
                room = _GROUP_BYTES
            groups[-1].append(text)
            room -= size
        digests = [self.digest.format(self.joiner.join(group)) for group in groups]
        return digests[0] if len(digests) == 1 else self._digest([(each, _DIGEST_BYTES) for each in digests])


def planted_in(
    text: str, decimal: str, double: str, moment: str, binary: str, literal: str = "'{}'"
) -> dict[str, Planted]:
    """Builds the hash's test values from the database's names for these types.

    `binary` is the template for a bytes literal, and `literal` is the template for a date and time.
    """
    return {
        "text": Planted(types.TEXT, text, (), f"{text}(20)"),
        "decimal": Planted(DataType("decimal", 31, 6), decimal, _AMOUNTS, f"{decimal}(31, 6)"),
        "float": Planted(types.FLOAT, double, ("1.0000000000000002E0", "1.0000000000000004E0"), double),
        "date": Planted(types.DATE, "DATE", ("'2024-01-31'", "'1924-01-31'"), "DATE"),
        "datetime": Planted(types.DATETIME, moment, tuple(map(literal.format, _MOMENTS)), moment),
        "bytes": Planted(types.BYTES, "VARBINARY", tuple(map(binary.format, ("FF", "FE", "FF00")))),
    }


HANA = Hashing(
    {
        "bytes": "BINTOHEX({})",
        "datetime": "TO_NVARCHAR({}, 'YYYY-MM-DD HH24:MI:SS.FF7')",
        "date": "TO_NVARCHAR({}, 'YYYY-MM-DD')",
        "time": "TO_NVARCHAR({}, 'HH24:MI:SS')",
        "*": "TO_NVARCHAR({})",
    },
    "COALESCE(TO_NVARCHAR(LENGTH({0})) || ':' || {0}, 'N')",
    "BINTOHEX(HASH_SHA256(TO_BINARY({})))",
    "FROM DUMMY",
    planted_in("NVARCHAR", "DECIMAL", "DOUBLE", "TIMESTAMP", "X'{}'"),
)
ORACLE = Hashing(
    {
        **dict.fromkeys(("FLOAT", "REAL", "DOUBLE_PRECISION", "integer", "decimal"), "TO_CHAR({}, 'TM9')"),
        "INTERVAL": "TO_CHAR({})",
        "bytes": "RAWTOHEX({})",
        "float": "TO_CHAR({}, '9.99999999999999999EEEE')",
        "datetime": "TO_CHAR(CAST({} AS TIMESTAMP(9)), 'SYYYY-MM-DD HH24:MI:SS.FF9')",
        "timestamp": "TO_CHAR(SYS_EXTRACT_UTC({}), 'SYYYY-MM-DD HH24:MI:SS.FF9')",
        "*": "{}",
    },
    "LENGTH({0}) || ':' || {0}",
    "RAWTOHEX(STANDARD_HASH({}, 'MD5'))",
    "FROM DUAL",
    planted_in("VARCHAR2", "NUMBER", "BINARY_DOUBLE", "TIMESTAMP", "HEXTORAW('{}')", "TIMESTAMP '{}'"),
    integer="NUMBER(18)",
)
SQL_SERVER = Hashing(
    {
        **dict.fromkeys(("MONEY", "SMALLMONEY"), "CONVERT(nvarchar(64), {}, 2)"),
        **dict.fromkeys(("date", "time", "datetime", "timestamp"), "CONVERT(nvarchar(64), {}, 121)"),
        "UNIQUEIDENTIFIER": "CONVERT(nvarchar(64), {})",
        "text": "CONVERT(nvarchar(max), {}) COLLATE Latin1_General_BIN2",
        "bytes": "CONVERT(nvarchar(max), CONVERT(varbinary(max), {}), 2)",
        "float": "CONVERT(nvarchar(64), CONVERT(binary(8), CONVERT(float, {})), 2)",
        "*": "CONVERT(nvarchar(64), {})",
    },
    "COALESCE(CONVERT(nvarchar(max), DATALENGTH({0})) + N':' + {0}, N'N')",
    "CONVERT(varchar(64), HASHBYTES('SHA2_256', {}), 2)",
    "",
    planted_in("NVARCHAR", "DECIMAL", "FLOAT", "DATETIME2", "0x{}"),
    joiner=" + ",
    remainder="({} % {})",
    start="SUBSTRING({}, 1, {})",
    count="COUNT_BIG(*)",
)
DB2 = Hashing(
    {
        **dict.fromkeys(("bytes", "float"), "HEX({})"),
        **dict.fromkeys(("date", "time"), "CHAR({}, JIS)"),
        "datetime": "VARCHAR_FORMAT({}, 'YYYY-MM-DD HH24:MI:SS.FF12')",
        "*": "VARCHAR({})",
    },
    "COALESCE(VARCHAR(LENGTH({0})) || ':' || {0}, 'N')",
    "HEX(HASH_MD5({}))",
    "FROM SYSIBM.SYSDUMMY1",
    planted_in("VARCHAR", "DECIMAL", "DOUBLE", "TIMESTAMP", "BX'{}'"),
    count="COUNT_BIG(*)",
)

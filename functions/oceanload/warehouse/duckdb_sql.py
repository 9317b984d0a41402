"""DuckDB's SQL."""

import re
from collections.abc import Sequence
from types import MappingProxyType

from oceanload.model import types
from oceanload.model.tables import Column
from oceanload.model.types import DataType
from oceanload.warehouse.dialect import Dialect, Layout

_TYPES = {
    "VARCHAR": types.TEXT,
    "BIGINT": types.INTEGER,
    "DOUBLE": types.FLOAT,
    "BOOLEAN": types.BOOLEAN,
    "DATE": types.DATE,
    "TIME": types.TIME,
    "TIMESTAMP": types.DATETIME,
    "TIMESTAMP WITH TIME ZONE": types.TIMESTAMP,
    "BLOB": types.BYTES,
}
_NAMES = {of.kind: name for name, of in _TYPES.items()}
_NARROW = {"FLOAT": types.FLOAT} | dict.fromkeys(
    ("TINYINT", "SMALLINT", "INTEGER", "UTINYINT", "USMALLINT", "UINTEGER"), types.INTEGER
)


def data_type(native: str) -> DataType:
    if decimal := re.fullmatch(r"DECIMAL\((\d+), ?(\d+)\)", native):
        return DataType("decimal", int(decimal[1]), int(decimal[2]))
    return _TYPES.get(native) or _NARROW.get(native, types.UNSUPPORTED)


class DuckDBSql(Dialect):
    name = "duckdb"
    has_layout = False
    atomic_scripts = True
    is_local = True
    try_cast = "TRY_CAST"
    star_except = "EXCLUDE"
    _texts = MappingProxyType(
        {
            "time": "strftime(DATE '2000-01-01' + {}, '%H:%M:%S.%f')",
            "datetime": "strftime({}, '%Y-%m-%d %H:%M:%S.%f')",
            "timestamp": "strftime(make_timestamp(epoch_us({})), '%Y-%m-%d %H:%M:%S.%f')",
            "bytes": "lower(hex({}))",
        }
    )

    def quote(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def table(self, name: str) -> str:
        return ".".join(map(self.quote, name.split(".")))

    def type(self, of: DataType) -> str:
        return f"DECIMAL({of.precision},{of.scale})" if of.kind == "decimal" else _NAMES[of.kind]

    def string(self, text: str) -> str:
        pieces = ["'" + piece.replace("'", "''") + "'" for piece in text.split("\0")]
        return pieces[0] if len(pieces) == 1 else f"({' || chr(0) || '.join(pieces)})"

    def md5(self, text: str) -> str:
        return f"md5({text})"

    def sha256(self, text: str) -> str:
        return f"sha256({text})"

    def json_field(self, document: str, name: str) -> str:
        return f"json_extract_string({document}, {self.string(f'$.{name}')})"

    def same(self, left: str, right: str, of: DataType, never_null: bool) -> str:
        return f"{left} = {right}" if never_null else f"({left} IS NOT DISTINCT FROM {right})"

    def is_digits(self, text: str, length: int) -> str:
        return f"{text} GLOB '{'[0-9]' * length}'"

    def create(
        self, table: str, columns: Sequence[Column], layout: Layout, select: str = "", replace: bool = False
    ) -> list[str]:
        name = self.table(table)
        listed = ", ".join(f"{self.quote(column.name)} {self.type(column.type)}" for column in columns)
        return [
            f"CREATE {'OR REPLACE ' if replace else ''}TABLE {name} ({listed})",
            *([f"COMMENT ON TABLE {name} IS {self.string(layout.description)}"] if layout.description else []),
            *self._comments(name, columns),
            *([f"INSERT INTO {name} {select}"] if select else []),
        ]

    def truncate(self, table: str, columns: Sequence[Column]) -> list[str]:
        """DuckDB's TRUNCATE deletes row by row."""
        return self.create(table, columns, Layout(), replace=True)

    def copy(self, copy: str, table: str, where: str | None = None) -> str:
        rows = f"SELECT * FROM {self.table(table)} AS t WHERE {where or 'TRUE'}"
        return f"CREATE TABLE IF NOT EXISTS {self.table(copy)} AS {rows}"

    def create_like(self, table: str, like: str, more: Sequence[Column], by_month: str | None = None) -> str:
        added = "".join(f", {self.cast('NULL', column.type)} AS {self.quote(column.name)}" for column in more)
        return f"CREATE TABLE IF NOT EXISTS {self.table(table)} AS SELECT *{added} FROM {self.table(like)} LIMIT 0"

    def row_hash(self, values: Sequence[str]) -> str:
        """The outer hash mixes the last column's bits, so that the sum of hashes changes if two rows swap values."""
        return f"hash(hash({', '.join(values)}))"

    def replace_with_copy(self, table: str, copy: str, described: Sequence[Column]) -> list[str]:
        replace = f"CREATE OR REPLACE TABLE {self.table(table)} AS FROM {self.table(copy)}"
        return [replace, *self._comments(self.table(table), described)]

    def add_columns(self, table: str, columns: Sequence[Column]) -> list[str]:
        name = self.table(table)
        added = [
            f"ALTER TABLE {name} ADD COLUMN IF NOT EXISTS {self.quote(c.name)} {self.type(c.type)}" for c in columns
        ]
        return added + self._comments(name, columns)

    def fits(self, stored: Column, wanted: DataType) -> bool:
        return stored.type.holds(wanted) and stored.native not in _NARROW and stored.type != types.UNSUPPORTED

    def _comments(self, name: str, columns: Sequence[Column]) -> list[str]:
        texts = {column.name: column.description.replace("\0", "") for column in columns if column.description}
        return [f"COMMENT ON COLUMN {name}.{self.quote(column)} IS {self.string(texts[column])}" for column in texts]

"""Maps oceanload's column types to Arrow's, and renders any Arrow or Python value as text."""

import json
from collections.abc import Sequence
from decimal import Decimal

import pyarrow as pa

from oceanload.model.types import DataType
from oceanload.runtime.lazy import LazyModule

# A run that finds no change needs neither module, and importing them would take a tenth of its time.
pc, pq = LazyModule("pyarrow.compute"), LazyModule("pyarrow.parquet")

# Arrow's default allocator keeps over twice the memory that an extraction has in use. Not every platform has jemalloc.
if "jemalloc" in pa.supported_memory_backends():
    pa.set_memory_pool(pa.jemalloc_memory_pool())

_ARROW = {
    "text": pa.string(),
    "integer": pa.int64(),
    "float": pa.float64(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "datetime": pa.timestamp("us"),
    "timestamp": pa.timestamp("us", "UTC"),
    "bytes": pa.binary(),
}


def arrow_type(of: DataType) -> pa.DataType:
    return pa.decimal128(of.precision, of.scale) if of.kind == "decimal" else _ARROW[of.kind]


def value_text(value: object) -> str | None:
    """Text that loses nothing of the value: bytes in hexadecimal, lists and objects as JSON."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bytes | bytearray | memoryview):
        return value.hex()
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, bool | list | tuple | dict):
        return json.dumps(value, ensure_ascii=False, default=value_text)
    return str(value)


def text_array(values: Sequence[object]) -> pa.Array:
    return pa.array([value_text(value) for value in values], pa.string())


def as_text(array: pa.Array) -> pa.Array:
    kind = array.type
    if pa.types.is_dictionary(kind):
        return as_text(array.dictionary_decode())
    binary = pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind)
    if binary or pa.types.is_nested(kind) or pa.types.is_decimal(kind) or isinstance(kind, pa.BaseExtensionType):
        return text_array(array.to_pylist())
    return array.cast(pa.string())

"""Large libraries that are imported on first use. A run imports each while it waits for a connection.

A module that names them in annotations needs `from __future__ import annotations`.
"""

from typing import TYPE_CHECKING

from oceanload.runtime.lazy import LazyModule

if TYPE_CHECKING:
    import duckdb
    import pyarrow as pa
else:
    duckdb, pa = LazyModule("duckdb"), LazyModule("pyarrow")

__all__ = ["duckdb", "pa"]

"""Upgrades a DuckDB file in which the first release left large STG tables as views of `<file>.stg/*.parquet`."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

from oceanload.warehouse.duckdb_sql import DuckDBSql

_VIEWS = r"""SELECT schema_name, view_name FROM duckdb_views()
WHERE regexp_matches(sql, '\.stg[/\\][^/\\]+[/\\][0-9a-f]{16}[/\\]0\.parquet')"""


def linked_files(path: Path) -> Path:
    return Path(f"{path}.stg")


def replace_linked_views(cursor: "DuckDBPyConnection", path: Path) -> bool:
    """Turns each linked view into a table, or drops it if its files are missing. Returns whether there were any."""
    import duckdb

    sql, views = DuckDBSql(), cursor.execute(_VIEWS).fetchall()
    for schema, name in views:
        view, copy = sql.table(f"{schema}.{name}"), sql.table(f"{schema}.{name}_oceanload_copy")
        statements = [f"DROP VIEW {view}"]
        with suppress(duckdb.IOException):
            cursor.execute(f"DESCRIBE FROM {view}")
            rename = f"ALTER TABLE {copy} RENAME TO {sql.quote(name)}"
            statements = [f"CREATE TABLE {copy} AS FROM {view}", *statements, rename]
        cursor.execute(";".join(["BEGIN", *statements, "COMMIT"]))
    shutil.rmtree(linked_files(path), ignore_errors=True)
    return bool(views)

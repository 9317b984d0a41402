"""Fills STG, or a scratch table beside it, from Parquet files in the bucket."""

from collections.abc import Iterable
from functools import partial

from oceanload.load import registry
from oceanload.load.context import Load
from oceanload.model import takeover
from oceanload.model.layout import stg_columns
from oceanload.model.tables import Column
from oceanload.runtime.errors import OceanloadError
from oceanload.warehouse.base import LoadFiles, Script
from oceanload.warehouse.dialect import Layout

MAX_URIS = 10_000


def fill(load: Load, files: list[str]) -> None:
    fill_table(load, "stg", load.job.stg_table, stg_columns(load.plan), files, load.rows)


def fill_table(load: Load, name: str, table: str, columns: tuple[Column, ...], files: list[str], rows: int) -> None:
    bucket = load.jobs.services.bucket(load.job.bucket)
    in_one = bool(files) and load.sql.atomic_scripts
    # A load that creates or overwrites its table would leave it with no row access policy.
    appends = bool(files) and load.jobs.is_protected
    if not in_one and (appends or not files or name == "stg" or load.warehouse.describe(table)):
        load.jobs.perform(f"{name}_table", lambda: _table(load, table, columns, empty=appends or not files))

    def loading(start: int) -> LoadFiles:
        script = _table(load, table, columns, empty=False) if in_one and not start else None
        first = script.statements if script else ()
        some = files[start : start + MAX_URIS]
        return LoadFiles(table, columns, bucket, some, append=bool(appends or start or first), first=first)

    starts = range(0, len(files), MAX_URIS)
    loaded = sum(load.jobs.perform(f"{name}_{n}", partial(loading, start)).inserted for n, start in enumerate(starts))
    if loaded != rows:
        raise OceanloadError(
            f"STG received {loaded:,} rows where the manifest counts {rows:,}, so the extract's files were "
            "changed. ODS is untouched.",
            "Run the job again.",
        )


def _table(load: Load, table: str, columns: tuple[Column, ...], empty: bool) -> Script | None:
    sql, stored = load.sql, load.warehouse.describe(table)
    if stored is None:
        load.warehouse.ensure_dataset(table)
        return Script(tuple(sql.create(table, columns, Layout())))
    held = [(column.name, sql.type(column.type)) for column in stored.columns]
    if held == [(column.name, sql.type(column.type)) for column in columns]:
        return Script(tuple(sql.truncate(table, columns))) if empty and stored.rows else None
    takeover.require_free(load.job, stored, stored.rows, load.stored)
    away = f"DROP TABLE {sql.table(table)}"
    if not takeover.is_staging(stored):
        aside = registry.unused_aside_name(load.warehouse, table).partition(".")[2]
        away = f"ALTER TABLE {sql.table(table)} RENAME TO {sql.quote(aside)}"
    return Script((away, *sql.create(table, columns, Layout())))


def require_own_rows(load: Load, counted: int | None = None) -> None:
    """Raises if another writer has removed rows from STG. The rows are counted here, unless `counted` is given."""
    if counted is None and load.rows:
        batches = load.warehouse.query(f"SELECT COUNT(*) FROM {load.stg} WHERE {load.own}")
        (counted,) = [count for batch in batches for count in batch.column(0).to_pylist()]
    if (counted or 0) != load.rows:
        raise OceanloadError(
            f"{load.job.stg_table} holds {counted:,} of this run's {load.rows:,} rows, so something else writes to "
            "it. The watermark has not moved.",
            "Stop that, or fix stg_table, and run the job again.",
            parameter="stg_table",
        )


def drop_statements(load: Load, scratch: Iterable[str]) -> list[str]:
    return [f"DROP TABLE IF EXISTS {load.sql.table(load.scratch(name))}" for name in scratch]

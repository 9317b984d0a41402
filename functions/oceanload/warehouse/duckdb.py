"""DuckDB as the warehouse. A table of job ids, written in each job's transaction, makes a job run at most once."""

from __future__ import annotations

import glob
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oceanload.model.tables import Column
from oceanload.runtime.errors import OceanloadError, ParameterError
from oceanload.runtime.libraries import duckdb, pa
from oceanload.warehouse.base import JobFailed, JobResult, LoadFiles, Obstacle, Script, Stored, Work
from oceanload.warehouse.dialect import Dialect, Layout
from oceanload.warehouse.duckdb_file import MEMORY_LIMIT, shared_file
from oceanload.warehouse.duckdb_sql import DuckDBSql, data_type
from oceanload.warehouse.duckdb_upgrade import replace_linked_views

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as _Cursor

_JOBS = "oceanload_meta.jobs"
_BATCH_ROWS = 50_000


class DuckDB:
    def __init__(self, path: Path) -> None:
        self.sql: Dialect = DuckDBSql()
        self._file = shared_file(path)

    def session(self) -> AbstractContextManager[object]:
        return self._file.session()

    def connect_early(self) -> None:
        self._file.open_early()

    def describe(self, table: str) -> Stored | None:
        return self._file.catalog.describe(table, lambda: self._look_up(table), self._names)

    def version(self, stored: Stored) -> str:
        with self._cursor():
            return self._file.versions.of(stored.name)

    def epoch(self) -> str:
        with self._cursor():
            return self._file.versions.epoch

    def drop(self, tables: Sequence[str]) -> None:
        with self._writing(*tables) as cursor:
            for table in tables:
                cursor.execute(f"DROP TABLE IF EXISTS {self.sql.table(table)}")

    def tables(self, dataset: str) -> list[str]:
        own = f"database_name = current_database() AND lower(schema_name) = {self.sql.string(dataset.lower())}"
        with self._cursor() as cursor:
            found = cursor.execute(f"SELECT table_name FROM duckdb_tables() WHERE {own}").fetchall()
        return [f"{dataset}.{name}" for (name,) in found]

    def scan(self, table: str) -> tuple[Stored, list[dict[str, Any]]] | None:
        if stored := self.describe(table):
            with self._cursor() as cursor:
                return stored, cursor.sql(f"FROM {self.sql.table(table)}").to_arrow_table().to_pylist()
        return None

    def head(self, table: str, limit: int) -> Iterator[pa.RecordBatch]:
        return self.query(f"FROM {self.sql.table(table)} LIMIT {limit:d}")

    def append(self, table: str, row: Mapping[str, str | int | bool | datetime | None]) -> bool:
        columns, values = ", ".join(map(self.sql.quote, row)), ", ".join(map(self.sql.literal, row.values()))
        with self._writing(table) as cursor, suppress(duckdb.CatalogException, duckdb.BinderException):
            cursor.execute(f"INSERT INTO {self.sql.table(table)} ({columns}) VALUES ({values})")
            return True
        return False

    def waiting_processes(self) -> set[int]:
        return self._file.waiting()

    def query(self, sql: str) -> Iterator[pa.RecordBatch]:
        with self._cursor() as cursor:
            if [statement.type for statement in cursor.extract_statements(sql)] != [duckdb.StatementType.SELECT]:
                raise ParameterError("a query is one SELECT statement.", "Change tables from a flow's sql step.")
            cursor.execute("BEGIN TRANSACTION READ ONLY")
            reader = cursor.sql(sql).to_arrow_reader(_BATCH_ROWS)
            try:
                yield next(reader, pa.RecordBatch.from_pylist([], reader.schema))
                yield from reader
            except OSError as error:
                # An error that DuckDB meets after the first rows comes through Arrow.
                raise OceanloadError(f"DuckDB: {error}") from error

    def perform(self, job_id: str, work: Work, deadline: float | None = None) -> JobResult:
        outcome = self._run_once(job_id, work)
        if outcome is None:
            raise JobFailed("the warehouse job was abandoned.", transient=True)
        return outcome

    def abandon(self, job_id: str) -> int:
        self._run_once(job_id, None)
        return 0

    def ensure_dataset(self, table: str) -> None:
        schema = self.sql.quote(table.partition(".")[0])
        if schema not in self._file.catalog.schemas:
            with self._writing() as cursor:
                cursor.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}")
                self._file.catalog.schemas.add(schema)

    def cluster(self, table: str, columns: tuple[str, ...]) -> None:
        """DuckDB has no clustering."""

    def document(self, table: str, descriptions: dict[str, str]) -> None:
        with self._writing() as cursor:
            for name, text in descriptions.items():
                literal = self.sql.string(text.replace("\0", ""))
                cursor.execute(f"COMMENT ON COLUMN {self.sql.table(table)}.{self.sql.quote(name)} IS {literal}")

    def forget_jobs(self, before: datetime) -> None:
        if self._file.path.exists() and self.describe(_JOBS):
            with self._writing(_JOBS) as cursor:
                cursor.execute(f"DELETE FROM {_JOBS} WHERE ended_at < {self.sql.literal(before.replace(tzinfo=UTC))}")

    def forget_results(self, prefixes: Sequence[str]) -> None:
        if self.describe(_JOBS):
            own = " OR ".join(f"starts_with(job_id, {self.sql.string(prefix)})" for prefix in prefixes)
            with self._writing() as cursor:
                cursor.execute(f"UPDATE {_JOBS} SET outcome = NULL WHERE {own}")

    def wipe_free_space(self) -> None:
        if self._file.path.exists():
            self._file.rewrite()

    @contextmanager
    def _cursor(self) -> Iterator[_Cursor]:
        try:
            with self._file.cursor() as cursor:
                yield cursor
        except duckdb.Error as error:
            raise OceanloadError(_message(error)) from error

    @contextmanager
    def _writing(self, *tables: str) -> Iterator[_Cursor]:
        """A cursor for the only writer. `tables` are those whose columns or row count it may change."""
        with self._cursor() as cursor, self._file.writing:
            try:
                yield cursor
            finally:
                self._file.catalog.forget(tables)

    def _look_up(self, table: str) -> tuple[Stored | None, bool]:
        """Returns the table's description, and whether it is a view."""
        name = self.sql.table(table)
        with self._cursor() as cursor:
            try:
                about = f"SELECT name, type, pk, dflt_value FROM pragma_table_info({self.sql.string(name)})"
                found = cursor.execute(about).fetchall()
                rows = _row_count(cursor, name)
            except duckdb.CatalogException:
                return None, False
            except duckdb.IOException:
                if self._upgrade_linked_views(cursor):
                    return self._look_up(table)
                raise
            if rows is None and self._upgrade_linked_views(cursor):
                return self._look_up(table)
        columns = tuple(Column(name, data_type(native), native=native) for name, native, _, _ in found)
        key = tuple(name for name, _, in_key, _ in found if in_key)
        defaults = {name: default for name, _, _, default in found if default is not None}
        return Stored(table, columns, key=key, rows=rows or 0, defaults=defaults), rows is None

    def _names(self) -> list[str]:
        query = (
            "SELECT table_name FROM duckdb_tables() UNION ALL SELECT view_name FROM duckdb_views() WHERE NOT internal"
        )
        with self._cursor() as cursor:
            return [name for (name,) in cursor.execute(query).fetchall()]

    def _upgrade_linked_views(self, cursor: _Cursor) -> bool:
        """Replaces the first release's linked views, and returns whether there were any.

        Opening the file does this too, but only if the folder of linked files was moved along with it.
        """
        with self._file.writing:
            return replace_linked_views(cursor, self._file.path)

    def documented(self, stored: Stored) -> Stored:
        """Reading comments means listing the whole catalog, so `describe` leaves them out."""
        where = self._in_catalog(stored.name)
        with self._cursor() as cursor:
            texts = dict(cursor.execute(f"SELECT column_name, comment FROM duckdb_columns() WHERE {where}").fetchall())
            about = cursor.execute(f"SELECT max(comment) FROM duckdb_tables() WHERE {where}").fetchall()[0][0]
        columns = (Column(c.name, c.type, description=texts.get(c.name) or "", native=c.native) for c in stored.columns)
        return Stored(stored.name, tuple(columns), layout=Layout(description=about or ""), rows=stored.rows)

    def row_policies(self, table: str) -> tuple[()]:
        return ()

    def copy_column_policies(self, source: Stored, table: str) -> None:
        """DuckDB has no policies."""

    def obstacles(self, tables: Sequence[str], cloned: str | None = None) -> list[Obstacle]:
        return []

    def indexed(self, table: str) -> bool:
        with self._cursor() as cursor:
            found = cursor.execute(f"SELECT 1 FROM duckdb_tables() WHERE {self._in_catalog(table)} AND index_count > 0")
            return bool(found.fetchall())

    def altering(self, table: str, statements: Sequence[str], dropped: Sequence[str] = ()) -> tuple[str, ...]:
        """DuckDB alters no table that has an index, so indexes are dropped and recreated, except on dropped columns."""
        if not statements:
            return ()
        query = (
            f"SELECT schema_name, index_name, expressions, sql FROM duckdb_indexes() WHERE {self._in_catalog(table)}"
        )
        with self._cursor() as cursor:
            found = cursor.execute(query).fetchall()
        drops = (f"DROP INDEX {self.sql.quote(schema)}.{self.sql.quote(name)}" for schema, name, _, _ in found)
        going = {name.lower() for name in dropped}
        again = (sql for _, _, on, sql in found if going.isdisjoint(re.findall(r"\w+", str(on).lower())))
        return (*drops, *statements, *again)

    def _in_catalog(self, table: str) -> str:
        schema, name = map(self.sql.string, table.lower().split("."))
        return f"database_name = current_database() AND lower(schema_name) = {schema} AND lower(table_name) = {name}"

    def _run_once(self, job_id: str, work: Work | None) -> JobResult | None:
        """Runs the work unless the id has been used. With no work, records the id as abandoned, so it can never run."""
        with self._writing(_JOBS) as cursor:
            key = self.sql.string(job_id)
            if not self._file.catalog.claim_job(job_id, partial(self._job_ids_from, cursor)):
                for (outcome,) in cursor.execute(f"SELECT outcome FROM {_JOBS} WHERE job_id = {key}").fetchall():
                    return JobResult(**json.loads(outcome)) if outcome else None
            try:
                with suppress(duckdb.OutOfMemoryException):
                    return self._transaction(cursor, key, work)
                # Very wide rows need more memory than spilling to disk can make up for.
                cursor.execute("RESET memory_limit")
                try:
                    return self._transaction(cursor, key, work)
                finally:
                    cursor.execute(f"SET memory_limit = '{MEMORY_LIMIT}'")
            except duckdb.Error as error:
                self._transaction(cursor, key, None)
                raise JobFailed(_message(error)) from error

    def _job_ids_from(self, cursor: _Cursor, lowest: str) -> list[str]:
        """Creates the table of jobs if it is missing."""
        with suppress(duckdb.CatalogException):
            found = cursor.execute(f"SELECT job_id FROM {_JOBS} WHERE job_id >= {self.sql.string(lowest)}")
            return [job_id for (job_id,) in found.fetchall()]
        cursor.execute(f"CREATE SCHEMA IF NOT EXISTS {_JOBS.partition('.')[0]}")
        cursor.execute(f"CREATE TABLE {_JOBS} (job_id VARCHAR, outcome VARCHAR, ended_at TIMESTAMPTZ)")
        return []

    def _transaction(self, cursor: _Cursor, key: str, work: Work | None) -> JobResult | None:
        try:
            outcome = None
            if work is None:
                cursor.begin()
            else:
                outcome = self._load(cursor, work) if isinstance(work, LoadFiles) else _begin_with(cursor, work)
            stored = self.sql.literal(json.dumps(vars(outcome)) if outcome else None)
            cursor.execute(f"INSERT INTO {_JOBS} VALUES ({key}, {stored}, now()); COMMIT")
        except BaseException:
            with suppress(duckdb.Error):
                cursor.rollback()
            raise
        finally:
            self._note_write(work)
        if outcome and isinstance(work, Script) and work.writes:
            return replace(outcome, versions={table: self._file.versions.of(table) for table in work.writes})
        return outcome

    def _note_write(self, work: Work | None) -> None:
        if isinstance(work, LoadFiles):
            self._file.catalog.forget((*work.first, work.table))
        elif work:
            self._file.versions.advance(work.writes)
            if work.writes is None:
                self._file.catalog.clear()
            self._file.catalog.forget(work.statements)

    def _load(self, cursor: _Cursor, work: LoadFiles) -> JobResult:
        table = self.sql.table(work.table)
        with work.bucket.local_paths(work.names) as paths:
            # DuckDB reads each path as a pattern.
            listed = ", ".join(self.sql.string(glob.escape(path)) for path in paths)
            insert = f"INSERT INTO {table} FROM read_parquet([{listed}], hive_partitioning = false)"
            emptying = [] if work.append else self.sql.truncate(work.table, work.columns)
            return _begin_with(cursor, Script((*work.first, *emptying, insert), writes=()))


def _begin_with(cursor: _Cursor, script: Script) -> JobResult:
    """Begins a transaction, and runs the script in it.

    Each call of DuckDB waits several times for Python's other threads, so statements are sent together where only the
    last one's result is needed. SQL that a person wrote is not, because DuckDB would parse it all before running any.
    """
    outcome, counted, waiting = JobResult(), script.counted, ["BEGIN"]
    for verb, statement in zip(script.verbs, script.statements, strict=True):
        if waiting and (script.writes is None or verb == counted == "MERGE"):
            cursor.execute("\n;".join(waiting))
            waiting = []
        waiting.append(statement)
        if verb == counted:
            outcome, waiting = _counts(cursor, verb, "\n;".join(waiting)), []
    rows = cursor.execute("\n;".join(waiting)).fetchall() if waiting else []
    return replace(outcome, rows=[list(row) for row in rows]) if script.selects else outcome


def _counts(cursor: _Cursor, verb: str, statement: str) -> JobResult:
    counts = Counter[str]()
    if verb == "MERGE":
        for batch in cursor.sql(f"{statement}\nRETURNING merge_action").to_arrow_reader(_BATCH_ROWS):
            counts.update({each["values"]: each["counts"] for each in batch.column(0).value_counts().to_pylist()})
    else:
        counts[verb] = cursor.execute(statement).fetchall()[0][0]
    return JobResult(counts["INSERT"], counts["UPDATE"], counts["DELETE"])


def _row_count(cursor: _Cursor, name: str) -> int | None:
    """Counts a table's rows. Returns None for a view, because counting a view would run its query.

    Only a table has a rowid, so the condition fails on a view. On a table it is optimised away.
    """
    with suppress(duckdb.BinderException):
        return int(cursor.execute(f"SELECT COUNT(*) FROM {name} WHERE TRUE OR rowid IS NULL").fetchall()[0][0])
    return None


def _message(error: duckdb.Error) -> str:
    return "DuckDB: " + str(error).partition("\n\nLINE ")[0]

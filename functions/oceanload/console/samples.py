"""What a job's source has, and what the job would extract from it."""

from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial

from oceanload.console.grids import Grid, grid_of
from oceanload.console.limits import run_with_timeout
from oceanload.extract import connect, reads
from oceanload.extract.staging import Stager
from oceanload.model.catalog import Catalog
from oceanload.model.conditions import Value
from oceanload.model.job import Job, parse_job
from oceanload.model.plan import Plan
from oceanload.model.rows import Row
from oceanload.model.tables import Column, Table
from oceanload.runtime.errors import OceanloadError, explain
from oceanload.runtime.frozen import frozen
from oceanload.services import Services
from oceanload.sources.base import Batch, FileSource, Read
from oceanload.sources.sql.source import SqlSource

PREVIEW_ROWS = 8
_SOURCE_PARAMETERS = ("connection", "credentials", "source_table", "source_query", "custom_properties", "masks")


@frozen
class Preview:
    plan: Plan
    query: str
    is_exact: bool
    """True if the source receives exactly this query. Otherwise the query only describes the request in SQL."""
    sample: Grid


class _DisplayOnlySql(SqlSource):
    """Writes a read as SQL for display, for sources that do not accept SQL."""

    dialect = None

    def literal(self, value: Value, column: Column) -> str:
        return str(value) if isinstance(value, int) else f"'{value!s}'"

    def table_sql(self, table: Table) -> str:
        return self.quote(table.name)

    def batches(self, sql: str, read: Read) -> Generator[Batch, None, None]:
        yield from ()


def preview(services: Services, catalog: Catalog, job: Job, plan: Plan) -> Preview:
    """Return the next run's query and some sample rows.

    The sample ignores the delta window. Its rows are converted and masked as in a run.
    """
    whole = replace(plan, window=None)
    stager = Stager(job, whole, "preview", connect.mask_key(services, job))
    with connect.open_connection(catalog, plan.connection, job) as source:
        source.describe(job.source_table)
        writer = source if isinstance(source, SqlSource) else _DisplayOnlySql()
        query = writer.statement(reads.planned_read(plan, job))
        with closing(source.read(replace(reads.planned_read(whole, job), limit=PREVIEW_ROWS))) as batches:
            staged = (stager.widened_for(batch).stage(batch) for batch in batches)
            sample = grid_of([field.name for field in plan.shape.fields], staged, PREVIEW_ROWS)
    return Preview(plan, query, writer is source, sample)


@dataclass
class SourceView:
    table: Table | None = None
    has_files: bool = False
    problem: str | None = None


def describe_source(catalog: Catalog, cells: Row) -> SourceView:
    """Describe the job's source table, waiting a few seconds at most.

    Only the cells that locate the table need to be valid.
    """
    view = SourceView()
    row = {name: cells[name] for name in _SOURCE_PARAMETERS if cells.get(name)}

    def describe_on(job: Job, connection: str, _: list[str]) -> Table:
        with connect.open_connection(catalog, connection, job) as source:
            return source.describe(job.source_table)

    def describe() -> None:
        # The kind of source comes from the connection alone, so a mistake in another cell hides no field.
        bare = parse_job({"job_name": "new", "connection": row["connection"], "source_table": "*"})
        with suppress(OceanloadError), connect.open_connection(catalog, bare.connection[0], bare) as source:
            view.has_files = isinstance(source, FileSource)
        if "source_table" in row or "source_query" in row:
            job = parse_job({"job_name": "new", **row})
            view.table = connect.first_available(job, partial(describe_on, job))

    if "connection" in row:
        try:
            run_with_timeout(describe)
        except OceanloadError as error:
            view.problem = explain(error)
    return replace(view)

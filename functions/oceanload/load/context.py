"""`Load`, the context of step 3: the run, its plan, and what it has staged."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any

from oceanload.control import positions
from oceanload.load import expressions
from oceanload.load.jobs import RESHAPING, Jobs
from oceanload.model import names, types
from oceanload.model.fields import Field
from oceanload.model.job import Job
from oceanload.model.plan import Plan, digest, from_json
from oceanload.model.position import FeedRecord, Findings, Position
from oceanload.model.rows import Row
from oceanload.model.runs import Run
from oceanload.model.tables import Column
from oceanload.runtime.errors import OceanloadError
from oceanload.runtime.frozen import frozen
from oceanload.warehouse.dialect import Dialect, Layout

if TYPE_CHECKING:
    from oceanload.warehouse.base import Stored, Warehouse

LISTED_FILES = 500
"""The most file names that one statement spells out."""
FILE_NAME, ARRIVAL = "meta_file_name", "meta_arrival"
_FILE_COLUMNS = Column(FILE_NAME, types.TEXT), Column(ARRIVAL, types.TIMESTAMP)


@frozen
class Load:
    """The state of one call of step 3.

    A step may be called many times. So decide which warehouse jobs to run from the plan and from the outcomes of
    earlier jobs, never from what the tables hold.
    """

    jobs: Jobs
    plan: Plan
    rows: int
    """How many rows the run has in STG."""
    rejected: int
    """How many of the staged rows have a `meta_reason`."""
    findings: Findings
    before: Position
    stored: "Stored | None"
    """ODS as this call first found it."""
    state: Mapping[str, Any]
    """The job's row of `job_state`."""
    incomplete: bool = False
    """STG holds only part of what was read, so nothing may be removed for being absent from it."""
    group_version: str | None = None
    """The version of ODS that the group's transaction left, if nobody else can have written to the table before it."""

    @classmethod
    def of(cls, jobs: Jobs, plan: Plan, rows: int, rejected: int, findings: Findings | None = None) -> "Load":
        services = jobs.services
        before, stored = (
            positions.read(services.control, jobs.run.job_name),
            services.warehouse.describe(jobs.run.job.ods_table),
        )
        state = services.runs.state(jobs.run.job_name)
        return cls(jobs, plan, rows, rejected, findings or Findings(), before, stored, state)

    @property
    def beyond_window(self) -> bool:
        """STG may hold rows that a reconciler found outside the window."""
        return len(self.plan.ways) > 1

    def scratch(self, name: str) -> str:
        """The full name of a scratch table, which is kept beside STG."""
        return f"{self.job.stg_table}__{name}"

    @property
    def run(self) -> Run:
        return self.jobs.run

    @property
    def job(self) -> Job:
        return self.run.job

    @property
    def warehouse(self) -> "Warehouse":
        return self.jobs.services.warehouse

    @property
    def sql(self) -> Dialect:
        return self.warehouse.sql

    @property
    def existing(self) -> "Stored":
        return still_there(self.stored, self.job.ods_table)

    def altered(self) -> "Stored":
        """ODS with its current columns. It is described again if this run has begun to change them."""
        return (self.was_reshaped() and self.warehouse.describe(self.job.ods_table)) or self.existing

    def current_version(self) -> str | None:
        stored = self.warehouse.describe(self.job.ods_table)
        return self.warehouse.version(stored) if stored else None

    def was_reshaped(self) -> bool:
        return self.jobs.began(*RESHAPING)

    @property
    def held(self) -> int:
        """How many removals earlier runs have held."""
        return int(self.state["held_removals"])

    @property
    def feed(self) -> FeedRecord:
        return from_json(FeedRecord, self.state["feed_record"] or "{}")

    @property
    def stg(self) -> str:
        return self.sql.table(self.job.stg_table)

    @property
    def ods(self) -> str:
        return self.sql.table(self.job.ods_table)

    @property
    def own(self) -> str:
        """A condition for this run's STG rows."""
        return f"{names.RUN_ID} = {self.sql.string(self.run.run_id)}"

    @property
    def good(self) -> str:
        """A condition for this run's STG rows that can be loaded."""
        return f"{self.own} AND {names.REASON} IS NULL"

    def parameter_rows(self, table: str) -> list[Row]:
        """The job's rows of another parameter table, as they were when the run began."""
        return list(self.run.snapshot["rows"].get(table, ()))

    def column(self, name: str, alias: str = "") -> str:
        return expressions.column(self.sql, name, alias)

    def identity(self, fields: Iterable[Field], alias: str = "") -> str:
        return expressions.identity(self.sql, expressions.as_columns(fields), alias)

    def followed_by(self, texts: Iterable[str], alias: str = "") -> str:
        """SQL that adds text columns to the end of an identity."""
        return "".join(f" || COALESCE({self.column(name, alias)}, '')" for name in texts)

    def in_files(self, file: str = names.FILE, among: Iterable[str] | None = None) -> str:
        """A condition that the SQL value `file` is one of the names in `among`, by default this run's files."""
        files = self.arrivals if among is None else dict.fromkeys(among)
        if table := self.file_table(files):
            return f"{file} IN (SELECT {FILE_NAME} FROM {table})"
        return f"{file} IN ({', '.join(map(self.sql.string, files))})" if files else "FALSE"

    @property
    def arrivals(self) -> Mapping[str, datetime | None]:
        """The arrival time of each of the run's files, by file name."""
        return {each.name: each.modified for each in self.plan.files or ()}

    def file_table(self, files: Mapping[str, datetime | None]) -> str | None:
        """A scratch table that lists the files, filled on first use. None if they are few enough to name in a query."""
        for name in file_scratch(files):
            sql, table = self.sql, self.scratch(name)
            rows = [f"({sql.string(file)}, {sql.literal(moment)})" for file, moment in files.items()]
            for start in range(0, len(rows), LISTED_FILES):
                first = [] if start else sql.create(table, _FILE_COLUMNS, Layout(), replace=True)
                values = ", ".join(rows[start : start + LISTED_FILES])
                self.jobs.sql(f"{name}_{start}", *first, f"INSERT INTO {sql.table(table)} VALUES {values}")
            return sql.table(table)
        return None


def file_scratch(files: Mapping[str, datetime | None]) -> list[str]:
    """A list with the name of the scratch table for these files. It is empty if they are too few to need a table."""
    return [f"files_{digest([f'{file} {at}' for file, at in files.items()])[:8]}"] if len(files) > LISTED_FILES else []


def still_there(stored: "Stored | None", table: str) -> "Stored":
    """Returns the description of a table that existed when the run began."""
    if stored is None:
        raise OceanloadError(f"{table} was dropped while the run was going.", "Run the job again.")
    return stored

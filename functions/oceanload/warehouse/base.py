"""The interface of a warehouse, and the types that it takes and returns."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import field
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from oceanload.model.tables import Column, Table
from oceanload.runtime.errors import OceanloadError
from oceanload.runtime.frozen import frozen
from oceanload.storage import Bucket
from oceanload.warehouse.dialect import Dialect, Layout
from oceanload.warehouse.row_policies import RowPolicy

if TYPE_CHECKING:
    import pyarrow as pa


class Obstacle(NamedTuple):
    """A setting of a table or dataset under which a load would fail, or rows would be lost."""

    cause: str
    remedy: str
    """A statement that removes the setting."""


@frozen
class Stored(Table):
    """A table as it stands in the warehouse."""

    layout: Layout = field(default_factory=Layout)
    column_policies: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, compare=False)
    """Each column's policy tags and data policies, as BigQuery's API writes them, by lower-case column name."""
    required: tuple[str, ...] = field(default=(), compare=False)
    """The columns whose mode in BigQuery is REQUIRED."""
    other_partitions: str = field(default="", compare=False)
    """`range` or `ingestion time`, for partitions that `layout` cannot describe."""
    obstacles: tuple[Obstacle, ...] = field(default=(), compare=False)
    size: int = field(default=0, compare=False)
    """The bytes that BigQuery bills for reading the whole table."""
    rows: int = field(default=0, compare=False)
    """The row count, from metadata. It is 0 for a view, and leaves out rows that `append` has just added."""
    defaults: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The SQL of the default values that somebody has given to columns, by column name."""
    modified: str = field(default="", compare=False)
    """BigQuery's `lastModifiedTime`."""

    @property
    def protected(self) -> bool:
        """A column has a policy, which would be lost if the table were recreated."""
        return bool(self.column_policies)


@frozen
class Script:
    """Statements that run in order. Each statement is atomic, and on DuckDB so is the whole script."""

    statements: tuple[str, ...]
    writes: tuple[str, ...] | None = None
    """The ODS tables that the statements change. None marks SQL that a person wrote, which may change any table."""
    trailing: int = 0
    """How many statements at the end only follow the write, and change none of those tables."""

    @property
    def verbs(self) -> list[str]:
        return [statement.split(maxsplit=1)[0].upper() for statement in self.statements]

    @property
    def selects(self) -> bool:
        return self.verbs[-1] in ("SELECT", "WITH")

    @property
    def counted(self) -> str | None:
        """The verb of the statement whose row counts go into the `JobResult`.

        The last statement with this verb counts.
        """
        verbs = self.verbs
        if "MERGE" in verbs:
            return "MERGE"
        return verbs[-1] if verbs[-1] in ("INSERT", "UPDATE", "DELETE") else None


@frozen
class LoadFiles:
    table: str
    columns: tuple[Column, ...]
    bucket: Bucket
    names: list[str]
    append: bool
    first: tuple[str, ...] = ()
    """Statements that run before the load, in the same transaction. They need a warehouse with atomic scripts."""


Work = Script | LoadFiles


@frozen
class JobResult:
    """A job's outcome. The counts are those of a load, or of a script's last MERGE, or else of its last statement."""

    inserted: int = 0
    updated: int = 0
    deleted: int = 0
    rows: list[list[Any]] = field(default_factory=list)
    """The rows of a final SELECT. They are stored as JSON, so select only numbers, booleans and text."""
    bytes_billed: int = 0
    versions: dict[str, str] = field(default_factory=dict)
    """The version in which a script left each table that it `writes`. A table is absent if that cannot be told."""


class JobFailed(OceanloadError):
    """A job ended without success, so another attempt needs a new id."""

    def __init__(self, cause: str, transient: bool = False, remedy: str = "", *, parameter: str | None = None) -> None:
        super().__init__(cause, remedy, parameter=parameter)
        self.transient = transient


class Warehouse(Protocol):
    """The operations of a warehouse. Tables are named `dataset.table`."""

    sql: Dialect

    def describe(self, table: str) -> Stored | None: ...

    def version(self, stored: Stored) -> str:
        """A text that differs whenever anybody may have written to the table. No table data is read."""

    def epoch(self) -> str:
        """The text with which every version begins until somebody else writes. It is empty if that cannot be told."""

    def drop(self, tables: Sequence[str]) -> None:
        """Drops tables without a job. No lease is checked, so use this only for names that are never used again."""

    def tables(self, dataset: str) -> list[str]:
        """The tables of a dataset, each as `dataset.table`."""

    def documented(self, stored: Stored) -> Stored:
        """The table with its descriptions, which `describe` may leave out."""

    def row_policies(self, table: str) -> tuple[RowPolicy, ...]:
        """The row access policies of a table. A table that does not exist has none."""

    def copy_column_policies(self, source: Stored, table: str) -> None:
        """Gives a table's columns the policies that they have in `source`.

        Protected columns that it lacks are added.
        """

    def obstacles(self, tables: Sequence[str], cloned: str | None = None) -> list[Obstacle]:
        """The obstacles in these tables' datasets, in the table of watermarks, and in the table to be `cloned`."""

    def indexed(self, table: str) -> bool:
        """Whether the table has an index, as it does for every enforced key or UNIQUE constraint."""

    def altering(self, table: str, statements: Sequence[str], dropped: Sequence[str] = ()) -> tuple[str, ...]:
        """Wraps statements that drop or retype columns in whatever they need to run.

        `dropped` names dropped columns.
        """

    def scan(self, table: str) -> tuple[Stored, list[dict[str, Any]]] | None:
        """Reads the whole of a small table in the cheapest way. None if the table does not exist."""

    def head(self, table: str, limit: int) -> Iterator["pa.RecordBatch"]:
        """Up to `limit` rows, in no order, with no bytes billed. There is always a first batch."""

    def append(self, table: str, row: Mapping[str, str | int | bool | datetime | None]) -> bool:
        """Adds a row to a log table without a job, possibly twice.

        Returns False if the table or a column is missing.
        """

    def waiting_processes(self) -> set[int]:
        """The ids of this machine's processes that are waiting for another program to close the warehouse."""

    def query(self, sql: str) -> Iterator["pa.RecordBatch"]:
        """Runs one SELECT, and refuses anything else. There is always a first batch, for the column names."""

    def perform(self, job_id: str, work: Work, deadline: float | None = None) -> JobResult | None:
        """Runs the work at most once for `job_id`. A repeated call gets the first call's result.

        Returns None if the job is still running at `deadline`, which is a value of `time.monotonic`.
        """

    def abandon(self, job_id: str) -> int:
        """Stops the job, or makes sure that it can never start. Returns the bytes that it was billed."""

    def ensure_dataset(self, table: str) -> None: ...

    def cluster(self, table: str, columns: tuple[str, ...]) -> None: ...

    def document(self, table: str, descriptions: dict[str, str]) -> None:
        """Sets the descriptions of these columns."""

    def forget_jobs(self, before: datetime) -> None:
        """Deletes the warehouse's record of the jobs that ended before a time in UTC."""

    def forget_results(self, prefixes: Sequence[str]) -> None:
        """Deletes the stored results of the jobs whose ids have these prefixes. The ids still cannot be used again."""

    def wipe_free_space(self) -> None:
        """Removes the bytes of deleted and overwritten values from the warehouse's storage, where that is possible."""

    def session(self) -> AbstractContextManager[object]:
        """A hint that calls will follow each other closely until the block ends."""

    def connect_early(self) -> None:
        """A hint that the session's first call is near. It does not wait for the connection."""

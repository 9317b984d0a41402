"""A run of a job: what it was asked to do and how far it has come."""

from dataclasses import field
from datetime import datetime
from enum import IntEnum, StrEnum
from functools import cached_property, lru_cache
from typing import Any

from oceanload.model.job import Job, parse_job
from oceanload.runtime.frozen import frozen


class Status(StrEnum):
    RUNNING = "running"
    RUNNING_WITH_WARNING = "running_with_warning"
    COMPLETED = "completed_normally"
    WARNING = "completed_with_warning"
    FAILED = "completed_abnormally"
    SKIPPED = "skipped"
    EXTERNAL = "externally_defined"


class Phase(IntEnum):
    """The last step that finished."""

    CLAIMED = 0
    PLANNED = 1
    EXTRACTED = 2
    LOADED = 3
    CLOSED = 4


TASKS = ("get_last_extract", "source_to_gcs", "gcs_to_stg_ods", "update_last_extract")
"""`TASKS[phase]` is the step that comes next."""
VERIFYING = ("verify", "repair")
"""The kinds of run that have steps of their own."""
OF_A_TASK = "task/"
"""The prefix of the `request_id` of a job run that a flow run opened."""


@frozen
class RunRequest:
    """What makes one run differ from the job's ordinary load."""

    kind: str = "load"
    """`load`, `resync`, `backfill`, `verify` or `repair`."""
    request_id: str | None = None
    skip_if_running: bool = False
    allow_deletes: bool = False
    """A person has agreed to the removals that `max_delete_share` would hold."""
    cells: dict[str, str] = field(default_factory=dict)
    """Cells that override those of the job's row for this run."""
    variables: dict[str, str] = field(default_factory=dict)
    """The values of the variables in `filter`, by lower-case name."""
    from_value: str | None = None
    to_value: str | None = None
    """`from_value` and `to_value` give a window that replaces the watermark's window. Both ends are included."""
    options: dict[str, Any] = field(default_factory=dict)
    """Further settings that only some kinds of run use."""


@lru_cache(maxsize=64)
def _parse_job(cells: tuple[tuple[str, str], ...]) -> Job:
    """Every step reads its run's row anew, and would otherwise parse the same cells again."""
    return parse_job(dict(cells))


@frozen
class Run:
    """A row of `job_control`."""

    run_id: str
    job_name: str
    kind: str
    request_id: str | None
    status: str
    phase: int
    started_at: datetime
    finished_at: datetime | None
    from_date: datetime | None
    to_date: datetime | None
    from_value: int | None
    to_value: int | None
    watermark_before: str | None
    watermark_after: str | None
    rows_extracted: int
    rows_inserted: int
    rows_updated: int
    rows_deleted: int
    rows_rejected: int
    rows_compared: int
    """The rows that were read only to be compared with ODS."""
    rows_unchanged: int
    rows_duplicate: int
    """The rows that were left out in favour of a later row with the same key."""
    rows_approximated: int
    """The rows in which a value was replaced by the nearest possible one, such as 9999-12-31 for `infinity`."""
    rows_kept: int
    """The rows that are gone from the source, and that this run marked with `meta_archived_date`."""
    rows_held: int
    """The rows that are gone from the source, and stay in ODS until a person allows their removal."""
    in_step: bool | None
    """True: all of ODS was shown to equal the source. False: a known difference is left. None: not all was compared."""
    checked_share: float
    checked_since: datetime | None
    """Every row has been compared at least once since this time."""
    ods_rows: int | None
    changes_logged: bool | None
    """Whether `<ods_table>_changes` explains how ODS came to be as the run left it."""
    changed_at: datetime | None
    """When the run changed the rows of ODS, or None. The run's rows in the feed have this as `meta_changed_at`."""
    group_run_id: str | None
    """The id that the runs of a group share if they are published together."""
    one_snapshot: bool | None
    """Whether all the runs of that group were read as of one moment."""
    compare_seconds: float
    """The time spent comparing, which counts against `reconcile`."""
    bytes_billed: int
    warnings: list[str]
    error: str | None
    error_status: int | None
    stopped_by: str | None
    """`stop_object` or `stop_job` when schema drift ended the run, `cancel` when a person or an event did."""
    timings: dict[str, float]
    """Seconds spent in each step."""
    result: dict[str, Any] | None
    """What this kind of run reports besides its counts."""
    snapshot: dict[str, Any]
    """The parameters as the run began: `cells`, `origins`, `rows` of other tables, `connections` and `request`."""
    plan: str | None
    announced: bool
    """The events of the run's end have been raised."""

    @cached_property
    def job(self) -> Job:
        return _parse_job(tuple((self.snapshot["cells"] | self.request.cells).items()))

    @cached_property
    def request(self) -> RunRequest:
        return RunRequest(**self.snapshot["request"])

    @property
    def finished(self) -> bool:
        return self.finished_at is not None

    @property
    def group(self) -> str | None:
        """The group that the run is published together with."""
        return self.snapshot.get("group")

    @property
    def has_a_task(self) -> bool:
        return (self.request_id or "").startswith(OF_A_TASK)

    def summary(self) -> dict[str, Any]:
        """The run as `--json` and the functions report it."""
        return {
            "job": self.job_name,
            "run_id": self.run_id,
            "status": self.status,
            "rows_extracted": self.rows_extracted,
            "rows_inserted": self.rows_inserted,
            "rows_updated": self.rows_updated,
            "rows_deleted": self.rows_deleted,
            "rows_rejected": self.rows_rejected,
            "rows_unchanged": self.rows_unchanged,
            "rows_duplicate": self.rows_duplicate,
            "rows_approximated": self.rows_approximated,
            "rows_kept": self.rows_kept,
            "rows_held": self.rows_held,
            "rows_compared": self.rows_compared,
            "checked_share": self.checked_share,
            "checked_since": self.checked_since and f"{self.checked_since.isoformat()}+00:00",
            "in_step": self.in_step,
            **({"one_snapshot": self.one_snapshot} if self.group_run_id else {}),
            "warnings": self.warnings,
            "error": self.error,
        }

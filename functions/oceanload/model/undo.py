"""Undo points: the state from before a run changed ODS, which is kept so that the run can be undone."""

from dataclasses import field
from datetime import datetime
from typing import Any, Literal

from oceanload.model.change_set import ChangeSet
from oceanload.model.plan import Watermark
from oceanload.model.position import OdsRecord
from oceanload.runtime.frozen import frozen

KEPT = 10
"""How many consecutive changes to a table can be undone."""
Stage = Literal["open", "kept", "undoing", "spent"]
"""The life of an undo point.

`open`: the outcome of its run has not been examined yet. `kept`: the run can be undone. `undoing`: an undo has begun.
`spent`: the point can no longer be used, and only its backup tables are left to drop.
"""


@frozen
class Image:
    """A backup of a table from before a run, or of only the rows that the run was about to change."""

    table: str
    columns: tuple[tuple[str, str], ...] | None
    """The names and native types of the columns. None if the table did not exist."""
    rows: int = 0
    copy: str | None = None
    """The name of the backup table, or None if there were no rows to back up."""
    where: str | None = None
    """A condition for the rows `t` that are backed up. None means every row."""
    replaced: str | None = None
    """For a partial backup, a condition for the rows `t` that an undo deletes before it restores the backup."""
    partitioning: tuple[str, str] | None = None
    clustering: tuple[str, ...] = ()


@frozen
class Point:
    run_id: str
    ods_table: str
    opened_at: datetime
    state: dict[str, Any]
    """The job's cells of `job_state` from before the run."""
    position: str | None
    incremental: bool
    watermark: Watermark | None
    ledger: list[dict[str, Any]] = field(default_factory=list)
    """The entries of the file ledger that the run replaces."""
    layout: dict[str, str] | None = None
    """The job's row of `file_layouts` from before the run."""
    images: dict[str, Image] = field(default_factory=dict)
    """The backups, in the order in which they were taken."""
    plan: str | None = None
    """The run's plan, kept if an undo has to rebuild the targets of a mapping from ODS."""
    expected: dict[str, int] = field(default_factory=dict)
    """The row counts to record for the run if it stops after changing ODS but before recording the change."""
    stage: Stage = "open"
    changes: ChangeSet | None = None
    ods_before: Image | None = None
    """The columns and the row count of ODS before the change set was applied. This image has no backup table."""
    renames: dict[str, str] = field(default_factory=dict)
    loses_columns: bool = False
    """The run dropped or converted a column, so its change set does not hold the rows as they were."""
    undone_by: tuple[str, datetime] | None = None
    """The id and `meta_changed_at` of the run that began the undo.

    A later run that finishes the undo logs the changes under the same id and time.
    """
    waits_for_group: bool = False
    """The undo of the run's group has begun, and the transaction that restores its tables may not have committed."""
    ods_record: OdsRecord | None = None
    ods_was_changed: bool = False
    """`ods_record` and this flag say how the group's undo found ODS before that transaction."""

    @property
    def tables(self) -> list[str]:
        """The warehouse tables that this point needs: its backups and its change set."""
        return [image.copy for image in self.images.values() if image.copy] + (
            [self.changes.table] if self.changes else []
        )

    @property
    def snapshot(self) -> Image | None:
        return next((image for image in self.images.values() if image.table == self.ods_table), None)

    @property
    def ods_image(self) -> Image | None:
        """The image that describes ODS before the run."""
        return self.snapshot or self.ods_before

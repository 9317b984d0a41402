"""The two sides of a comparison: the fetched rows, `s`, and those of ODS, `t`.

`by_key` and `by_value` compare the sides into a table with a row for each key or row that differs. Its columns are
`meta_id`, `meta_shown` (what a sample shows), `meta_columns` (the positions that differ), and those in `COUNTS` and
`MENDING`.
"""

from dataclasses import replace
from functools import cached_property

from oceanload.load import rejects, rows
from oceanload.load.context import Load
from oceanload.model import names
from oceanload.model.fields import Field
from oceanload.model.position import Listing, Role
from oceanload.runtime.frozen import frozen
from oceanload.verification import ods_side
from oceanload.verification.state import State

COUNTS = ("missing", "changed", "extra", "repeated", "pending")
MENDING = ("meta_resend", "meta_gone")
"""The columns that a repair reads: whether to send the rows through STG again, and how many rows of ODS are gone."""
FETCHED: Role = "suspects"
DIFFERENCES = "differences"
"""`FETCHED` and `DIFFERENCES` name the scratch tables of the fetched rows and of the comparison's result."""
_SHOWN_WITHOUT_KEY = 4


@frozen
class Comparison:
    load: Load
    state: State
    within: str
    """A condition for the ODS rows of the ranges that were fetched."""

    @property
    def fetched(self) -> str:
        return self.scratch(FETCHED)

    @property
    def table(self) -> str:
        return self.scratch(DIFFERENCES)

    @property
    def aged(self) -> Listing | None:
        """Under a filter that moves with time, the rows that the source still has, in the filter or aged out."""
        return self.load.findings.listing("aged")

    @property
    def ods_rows(self) -> str:
        return ods_side.current_rows(self.load, self.within)

    @property
    def shown(self) -> tuple[Field, ...]:
        shape = self.load.plan.shape
        return shape.key_fields or shape.fields[:_SHOWN_WITHOUT_KEY]

    def scratch(self, name: str) -> str:
        return self.load.sql.table(self.load.scratch(name))

    def ods_id(self, alias: str = "") -> str:
        load, shape = self.load, self.load.plan.shape
        if shape.key:
            return load.identity(shape.key_fields, alias)
        return load.sql.md5(load.identity(shape.fields, alias) + load.followed_by(load.plan.provenance.delivery, alias))

    @cached_property
    def staged_id(self) -> str:
        if self.load.plan.shape.key:
            return rejects.key(self.load)
        return f"CASE WHEN {names.REASON} IS NULL THEN {self.ods_id()} ELSE '!' || {rejects.version(self.load)} END"

    def in_scope(self, alias: str = "") -> str:
        """Returns a condition for the rows that count as gone if the source lacks them."""
        return f"NOT ({self.in_other_file(alias)})"

    def fetched_rows(self) -> str:
        """Returns a SELECT of the fetched rows, with `meta_` columns that say what is known of each.

        `meta_retried` marks the rejects that a repair retries, which are those that were neither rolled back nor
        dismissed.
        """
        load, readable = self.load, f"s.{names.REASON} IS NULL"
        stored = load.warehouse.describe(load.job.rejects_table)
        has_rejects = bool(stored and stored.rows)
        digest = rejects.version(load) if has_rejects else "NULL"
        described = (
            f"SELECT s.*, {self.staged_id} AS meta_id, {digest} AS meta_digest, "
            f"{self._pending()} AS meta_pending, {readable} AS meta_readable, "
            f"{rows.flagged(load) or 'FALSE'} AS meta_flagged, "
            f"{readable} AND {rows.removed(load) or 'FALSE'} AS meta_removed FROM {self.fetched} AS s"
        )
        if not has_rejects:
            return f"SELECT *, 0 AS meta_rejects, FALSE AS meta_retried FROM ({described})"
        on_purpose = any_row(reason_starts(rejects.ROLLED_BACK, rejects.DISMISSED))
        recorded = (
            f"SELECT {names.VERSION} AS digest, COUNT(*) AS copies, {on_purpose} AS on_purpose "
            f"FROM {load.sql.table(load.job.rejects_table)} GROUP BY 1"
        )
        return (
            "SELECT s.*, COALESCE(r.copies, 0) AS meta_rejects, COALESCE(r.on_purpose, 1) = 0 "
            f"AS meta_retried FROM ({described}) AS s LEFT JOIN ({recorded}) AS r ON r.digest = s.meta_digest"
        )

    def in_other_file(self, alias: str = "") -> str:
        """A condition for the rows of a delta job's files that are new, have changed or have been taken away."""
        if self.state.loaded_files is None:
            return "FALSE"
        return f"COALESCE(NOT {self.load.in_files(self.load.column(names.FILE, alias), self.state.loaded_files)}, TRUE)"

    def _pending(self) -> str:
        """Returns a condition for the rows that are left to the next load.

        Only a row past the watermark qualifies: a row in the lookback, or with no delta value, should be in ODS
        already.
        """
        load, loaded = self.load, self.state.loaded
        if loaded is None:
            return self.in_other_file()
        later = f"NOT ({load.sql.condition(loaded.in_warehouse(), load.column)})"
        if load.job.watermark_mode != "clock":
            # A date in the future says nothing about when the row was written.
            later += f" AND {load.sql.condition(replace(loaded, upper=loaded.ceiling).in_warehouse(), load.column)}"
        return f"COALESCE({later}, FALSE)"


def reason_starts(*starts: str) -> str:
    return "(" + " OR ".join(f"{names.REASON} LIKE '{start}%'" for start in starts) + ")"


def any_row(condition: str) -> str:
    return f"MAX(CASE WHEN {condition} THEN 1 ELSE 0 END)"

"""The types on the one path that every run takes: an extract is compared with a target under a policy.

The result is a change set, a stored table of signed rows: -1 for a row of ODS before the run, and +1 for one after it.
For each identity that it touches, a change set has every row before and every row after. So it is applied by deleting
those identities and inserting the rows after, and it is undone by inserting the rows before instead.

Conditions in these types are SQL, in which `s` is a row that was read and `t` a row of ODS.
"""

from collections.abc import Mapping
from dataclasses import field
from datetime import datetime
from enum import StrEnum

from oceanload.model.tables import Column
from oceanload.runtime.frozen import frozen

FATE, CERTAIN = "meta_fate", "meta_certain"
"""Columns of a change set: what becomes of the row, and 1 if a missing row is known to be deleted."""


class Fate(StrEnum):
    """What becomes of a row."""

    NEW = "new"
    CHANGED = "changed"
    RETURNED = "returned"
    """An archived row is in the source again, with the same values."""
    FLAGGED = "flagged"
    """The source flags the row as deleted, and it leaves ODS. Its values in the source have the sign 0."""
    GONE = "gone"
    """The row is missing from the source. It leaves ODS, or is stamped or closed."""
    SWEPT = "swept"
    """An earlier run stamped the row as deleted, and this run takes it out of ODS."""
    REPEATED = "repeated"
    """ODS has another row with the same key, and this extra row leaves ODS."""
    DISCARDED = "discarded"
    """The row is archived, or would be, and a resync removes it."""
    ARCHIVED = "archived"
    """The row is missing from the source, and the policy keeps it."""
    AGED = "aged"
    """Time alone has taken the row out of the filter."""
    FORMER = "former"
    """A former loader wrote the row, and the source has never shown it."""
    RESTORED = "restored"
    """The row comes back from the deleted rows, because the policy has changed."""
    RELABELLED = "relabelled"
    """Only the row's file or run changes."""
    SAME = "same"
    """The row does not change. It is in the change set because it shares its identity with a row that does."""


MARKING = (Fate.ARCHIVED, Fate.AGED, Fate.FORMER)
LEAVING = (Fate.GONE, Fate.SWEPT, Fate.FLAGGED, Fate.REPEATED, Fate.DISCARDED)


@frozen
class Listed:
    """The rows of ODS whose values in some columns are in a table or subquery."""

    relation: str
    columns: tuple[Column, ...]


@frozen
class Scope:
    """Where absence from the extract proves that a row is gone. The default is nowhere."""

    listed: tuple[Listed, ...] = ()
    """Listed keys, or listed groups of rows such as documents."""
    conditions: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.listed or self.conditions)

    def __or__(self, other: "Scope") -> "Scope":
        return (
            EVERYWHERE
            if EVERYWHERE in (self, other)
            else Scope(self.listed + other.listed, self.conditions + other.conditions)
        )


EVERYWHERE = Scope(conditions=("TRUE",))


@frozen
class Extract:
    """What a run has found out about its source, as tables in the warehouse."""

    rows: str
    """A SELECT of the staged rows that can be loaded. A key has one row, or else only exact copies."""
    present: tuple[str, ...] = ()
    """Tables or subqueries whose rows the source has, whether or not they can be loaded."""
    scope: Scope = field(default_factory=Scope)
    compared: str | None = None
    """A SELECT of more rows to load, which were read only to compare and are not in STG."""
    is_whole: bool = False
    """`rows` is the whole source."""
    has_copies: bool = False
    """`rows` has exact copies under one key."""
    deleted: tuple[Listed, ...] = ()
    """Missing rows that are known to be deleted or changed out of the filter, and so were not archived."""
    aged: Listed | None = None
    """Missing rows that aged out: the source still has them, with the same values in the filter's columns."""
    within: str = "TRUE"
    """For a job with no key, a condition for the rows of ODS that the staged rows may be copies of."""
    labels: tuple[tuple[str, str], ...] = ()
    """For a job with no key, pairs of a condition on the rows of ODS and the new `meta_file` that those rows get."""


@frozen
class Target:
    """ODS as the run leaves it."""

    table: str
    columns: tuple[Column, ...]
    """All the table's columns, including those that no load writes."""
    fields: tuple[Column, ...]
    """The columns that the source feeds."""
    key: tuple[Column, ...]
    current: str
    """A SELECT of the current rows in these columns, which works before the table has been altered."""
    stamp: tuple[Column, ...] = ()
    """The columns that name a row's file."""
    lacking: tuple[str, ...] = ()
    """The fields that older rows have yet to get."""
    defaults: Mapping[str, str] = field(default_factory=dict)
    """The SQL for the value that a new row gets in each column that no load writes, unless that value is NULL."""
    history: bool = False
    partitioning: tuple[Column, str] | None = None
    """The partitioning column, and the unit: `day`, `month` or `year`."""
    may_repeat_keys: bool = False
    deleted: str | None = None
    """A SELECT of `<ods_table>_deleted` in these columns, if it has rows."""

    @property
    def values(self) -> tuple[Column, ...]:
        """The columns that identify a keyless row.

        Columns that older rows lack are left out, so that a row from before a column was added still matches its source
        row.
        """
        return tuple(column for column in self.fields if column.name not in self.lacking) or self.fields

    @property
    def identity(self) -> tuple[Column, ...]:
        return self.key or (*self.values, *self.stamp)


@frozen
class Policy:
    """Which version of a row wins, and what becomes of a missing one."""

    run_id: str
    now: datetime
    on_missing: str = "move"
    """What happens to a row that is gone: `move`, `soft`, `delete` or `close`."""
    wins: str = "TRUE"
    """A condition that `s` replaces `t`."""
    flagged: str = "FALSE"
    was_flagged: str = "FALSE"
    """`flagged` and `was_flagged` are conditions that the source's delete flag is set in `s` and in `t`."""
    removes_flagged: bool = False
    keeps: str = "FALSE"
    """A condition that a missing row `t` stays in ODS as archived, unless it is known to be deleted."""
    keeps_anyway: str = "FALSE"
    """A condition that a person has chosen to keep the missing row `t`."""
    any_may_have_aged: bool = False
    """Any missing row may have aged out."""
    outside_filter: str = "FALSE"
    """A condition that an edited filter does not select `t`."""
    takes_over: bool = False
    """A row with no `meta_run_id` counts as a former loader's. If False, such a row can be gone like any other."""
    judges_again: bool = False
    """Rows that are already marked as archived get a fate again, because the policy is new to them."""
    sweeps: bool = False
    """Rows that are stamped as deleted leave ODS."""
    discards: bool = False
    """Every missing row leaves ODS, even one that would otherwise be archived."""
    keeps_copies: bool = False
    """ODS holds exact copies under one key as often as the source has them."""
    by_file: bool = False
    """With no key, equal rows of different files are different rows."""
    restores: str | None = None
    """The name of the mark column to set on rows that come back from `<ods_table>_deleted`.

    None if no rows come back.
    """


@frozen
class ChangeSet:
    table: str
    ods_table: str
    columns: tuple[str, ...]
    identity: tuple[Column, ...]
    """The columns that identify a row. A column is nullable here only if a row of the set may hold NULL in it."""
    keyed: bool
    versioned_at: datetime | None
    """Under history, the time at which the run closes and opens versions."""
    changed_at: datetime
    before: dict[str, int] = field(default_factory=dict)
    after: dict[str, int] = field(default_factory=dict)
    """`before` and `after` count the rows with the sign -1 and +1, by fate."""
    checksums: dict[str, int] = field(default_factory=dict)
    """By fate, what the set adds to the checksum of ODS."""
    within: str = "TRUE"
    """A condition for the rows `t` of ODS that the set may touch. It names their partitions as literals."""
    held: tuple[str, ...] = ()
    """The fates that a guard holds back. Rows with these fates are not applied."""

    def count(self, *fates: Fate) -> int:
        """Counts the rows that have these fates and are not held back."""
        return sum(self.found(fate) for fate in fates if fate not in self.held)

    def found(self, *fates: str) -> int:
        return sum(max(self.before.get(fate, 0), self.after.get(fate, 0)) for fate in fates)

    @property
    def size(self) -> int:
        return self.count(*(fate for fate in Fate if fate != Fate.SAME))

    @property
    def growth(self) -> int:
        """How many rows the table gains. Under history, a version that is closed stays."""
        closed = self.count(Fate.CHANGED, Fate.GONE, Fate.REPEATED) if self.versioned_at else 0
        return self._applied(self.after) - self._applied(self.before) + closed

    @property
    def checksum(self) -> int:
        return self._applied(self.checksums)

    def _applied(self, by_fate: dict[str, int]) -> int:
        return sum(number for fate, number in by_fate.items() if fate not in self.held)

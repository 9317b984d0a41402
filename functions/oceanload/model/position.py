"""The state that a job's runs pass on: from step 2 to step 3, and from one run to the next."""

from dataclasses import field
from datetime import datetime
from typing import Literal

from oceanload.runtime.frozen import frozen

Role = Literal["compared", "suspects", "keys", "gone", "documents", "unfiltered", "aged", "excluded"]
"""What a listing holds.

`compared`: whole rows, read to be compared with ODS. `suspects`: the same, for the rows written since a dead run read
them. `keys`: the keys that the source has. `gone`: the keys that it reports as deleted. `documents`: the documents of
which STG holds every item. `unfiltered`: keys that the source has, whatever the filter. `aged`: rows that pass the part
of the filter that does not move with time. `excluded`: the keys and delta values of a file's rows that fail the filter.
"""
NOT_ALL = 0.999
"""The most that a run may claim to have compared, if it has left any row out."""
FINDINGS = "findings"
"""The name of the run's note that holds its `Findings`."""
OF_ROWS: tuple[Role, ...] = ("compared", "suspects")


@frozen
class Listing:
    """Rows that a run reads besides those that it loads. They go to a scratch table beside STG."""

    role: Role
    columns: tuple[str, ...]
    """The ODS names of the listing's columns."""
    rows: int
    complete: bool = False
    """The listing covers the whole table."""
    rejected: int | None = None
    """How many of the rows are unreadable, if that was counted."""


@frozen
class Findings:
    """What step 2 found out besides the rows that it extracted."""

    share: float = 0
    """How much of the table was shown to be unchanged, or was read."""
    window_read: bool = True
    """The extract holds every row of the plan's window."""
    listings: tuple[Listing, ...] = ()
    present: Literal["extract", "compared", "keys"] | None = None
    """Which table holds every key that the source has, if any. An ODS row that is in neither it nor STG is gone."""
    has_signed_rows_only: bool = False
    """Every row of the extract lies in a range that was compared, and is the version that the signature includes."""
    corrects: bool = False
    """The extract is older than the listings, so the listings replace its rows and say which rows are gone."""
    scope: str | None = None
    """If `present` is None, a warehouse condition on a row `t` for the key ranges that the listings fully cover."""
    watermark: str | None = None
    """The next watermark, from a way of finding changes whose window is not on the job's own columns."""
    log: str | None = None
    """The position of the source's transaction log after the rows had been read."""
    positions: dict[str, str] = field(default_factory=dict)
    """For each way of finding changes, the position at which its next run starts. Only that way can read the text."""
    warnings: tuple[str, ...] = ()
    checked_since: datetime | None = None
    """Where `share` is under 1, the time since which every row has been compared by some run."""

    def listing(self, role: Role) -> Listing | None:
        return next((each for each in self.listings if each.role == role), None)


@frozen
class Position:
    """The state in which a job's last ordinary run left the source and ODS. It is stored with that run's commit."""

    opened_at: datetime | None = None
    definition: str = ""
    """A digest of the filter, the table or query, and the connection, as people wrote them."""
    origin: str = ""
    """A digest of the location that the connection pointed to, after its secret reference was resolved."""
    rules: str = ""
    """A digest of the parameters that decide which rows may enter and leave ODS."""
    mapping: str = ""
    """A digest of the mapping that last built the job's further targets."""
    policy: str = ""
    """The job's `on_source_delete`."""
    policies: tuple[str, ...] = ()
    """The source's row-level security policies."""
    log: str | None = None
    """The position of the source's transaction log."""
    highest: str | None = None
    """The highest delta value that the source has shown."""
    watermark: str | None = None
    judged: str = ""
    """A digest of the policy under which every missing row was judged. It is empty until a take-over is complete."""
    judging_since: datetime | None = None
    """When the comparison began that judges the marked rows again. None unless such a comparison is unfinished."""
    unloadable: int = 0
    """How many open rejects could not be loaded, as opposed to being left out on purpose."""
    ways: dict[str, str] = field(default_factory=dict)


@frozen
class OdsRecord:
    """What ODS held when the last run that changed or checked it ended."""

    table: str
    rows: int
    checksum: int
    """The sum of the hashes of the current rows."""
    version: str | None = None
    """The warehouse's version of the table. None if somebody else may have written to it during that run."""


@frozen
class FeedRecord:
    """What is known of `<ods_table>_changes` without reading it."""

    complete_since: datetime | None = None
    """The feed explains every change to ODS after this time."""
    oldest: datetime | None = None
    newest: datetime | None = None

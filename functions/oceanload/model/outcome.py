"""What a run did, and what that shows about ODS."""

from datetime import datetime

from oceanload.runtime.frozen import frozen


@frozen
class Outcome:
    inserted: int = 0
    updated: int = 0
    deleted: int = 0
    flagged: int = 0
    """How many of the deleted rows the source flags as deleted. Those rows are also in STG."""
    kept: int = 0
    held: int = 0
    duplicates: int = 0
    rejected: int = 0
    unloadable: int = 0
    """How many open rejects could not be loaded, as opposed to being left out on purpose."""
    differences: int = 0
    """How many other differences from the source the run found and did not correct."""
    share: float = 0
    """How much of the table the run compared."""
    checked_since: datetime | None = None
    """Where the run compared only a part, the time since which every row has been compared."""
    warnings: tuple[str, ...] = ()


@frozen
class Written:
    """What a run's write did to the tables."""

    outcome: Outcome
    staged: int
    """The number of the run's rows in STG, including those that a comparison added."""
    growth: int | None = 0
    """How many rows ODS gained, marked ones and old versions included. None if that is not known."""
    checksum: int = 0
    """What the change set added to the checksum of ODS."""
    table_checksum: int | None = None
    """The checksum of a table that was made anew."""
    version: str | None = None
    """The version of ODS that the write left, or None if somebody else may have written to the table before it."""
    changed_at: datetime | None = None
    """When the rows of ODS changed, or None if they did not."""
    logged: bool = True
    """The feed has every row that changed."""
    held_digest: str | None = None
    scratch: tuple[str, ...] = ()
    """The tables beside STG that are left to drop."""


@frozen
class Verdict:
    """Whether ODS is in step with its source, and how much of it was compared. Times are in UTC."""

    in_step: bool | None = None
    share: float = 0
    checked_since: datetime | None = None
    differs_since: datetime | None = None
    """When a difference was found. Only a later comparison of every row can show that the difference is gone."""


def verdict(outcome: Outcome, started_at: datetime, before: Verdict) -> Verdict:
    """Decides `in_step` for every kind of run. A known difference stays until every row has been compared again."""
    checked_since = started_at if outcome.share == 1 else outcome.checked_since or before.checked_since
    differs_since = before.differs_since
    if outcome.differences:
        differs_since = started_at
    elif differs_since and (outcome.share == 1 or (checked_since and checked_since > differs_since)):
        differs_since = None
    differs = outcome.held or outcome.unloadable or differs_since
    return Verdict(False if differs else outcome.share == 1 or None, outcome.share, checked_since, differs_since)

"""The guards: when a person has to agree before rows that are gone from the source leave ODS."""

from oceanload.model.change_set import MARKING, ChangeSet, Fate
from oceanload.model.job import Job
from oceanload.runtime.errors import OceanloadError
from oceanload.runtime.frozen import frozen

DELTA_SHARE, REFRESH_SHARE = 0.1, 0.5
FEW_ROWS = 10
"""The default `max_delete_share` never holds back a removal of this many rows or fewer."""


@frozen
class Removal:
    """What the plan knows about why rows may be missing."""

    redefined: bool = False
    """The filter, table, query or connection was edited, so many rows may leave."""
    asks: bool = False
    """The source archives rows, and the job does not say what a vanished row means."""
    policies: tuple[str, ...] = ()
    """The source's row-level security policies."""
    newly_hidden: bool = False
    """The row-level security has changed since the last run."""
    outside_filter: str | None = None
    """After an edit of the filter, a warehouse condition for the rows that the new filter does not select."""
    takes_over: bool = False
    """ODS exists, and no run of this job has loaded it yet."""
    restores: bool = False
    """`on_source_delete` has changed to a policy under which the rows in `<ods_table>_deleted` belong in ODS."""


@frozen
class Ruling:
    held: tuple[Fate, ...] = ()
    """The fates of the rows whose changes wait for a person's agreement."""
    stops: bool = False
    """The other changes are not applied either, and the run fails."""
    cause: str = ""
    remedy: str = ""


class RemovalsRefused(OceanloadError):
    def __init__(self, ruling: Ruling, rows: int, digest: str | None = None) -> None:
        super().__init__(ruling.cause, ruling.remedy)
        self.rows, self.digest = rows, digest


def guard(job: Job, removal: Removal, changes: ChangeSet, live: int, source_is_empty: bool, agreed: bool) -> Ruling:
    """Decides whether a change set's removals go ahead, wait for a person, or fail the run.

    `live` is the number of live rows in ODS, and `agreed` says that a person has allowed the removals.
    """
    go_ahead = f"If they are really gone, run `oceanload run {job.job_name} --allow-deletes`."
    archived, stops = changes.found(Fate.ARCHIVED), not job.incremental
    # With no key, a changed row shows as one gone row and one new row, so only the net loss counts.
    rows = max(changes.found(Fate.GONE) - (0 if changes.keyed else changes.found(Fate.NEW)), 0)
    of = max(live - changes.found(*MARKING), rows)
    if agreed or (source_is_empty and job.allow_empty):
        return Ruling()
    gone, security = f"{rows:,} of {of:,} rows are gone from the source", "; ".join(removal.policies)
    if rows and removal.newly_hidden and not removal.redefined:
        cause = f"{gone}, where row-level security ({security}) has begun to limit what this login sees."
        return Ruling((Fate.GONE,), True, f"{cause} ODS is untouched.", f"Let the login see every row. {go_ahead}")
    outcome = "ODS is untouched." if stops else "They stay in ODS for now."
    if source_is_empty:
        cause = f"the source gave no rows, and ODS has {live:,}. {outcome}"
        return Ruling((Fate.GONE, *MARKING), stops, cause, f"{go_ahead} To allow it always, set allow_empty to true.")
    if rows and removal.asks:
        cause = f"{gone}, and stay in ODS for now: SAP may have archived them or deleted them."
        remedy = "Set on_source_delete to keep or move, with keep_older_than if only old rows are archived."
        return Ruling((Fate.GONE,), False, cause, remedy)
    if removal.redefined:
        return Ruling()
    if rows > _allowed_share(job, rows) * of:
        cause = f"{gone}, which is over the {100 * _allowed_share(job, rows):g}% of max_delete_share."
        cause += f" The source has row-level security ({security})." if security else ""
        return Ruling((Fate.GONE,), stops, f"{cause} {outcome}", go_ahead)
    if job.delete_policy == "keep" and not job.keep_older_than and archived > _allowed_share(job, archived) * live:
        cause = f"{archived:,} of {live:,} rows are gone from the source, and stay in ODS as archived."
        return Ruling(cause=cause, remedy="If they were deleted, set on_source_delete to move.")
    return Ruling()


def guard_shrinking(job: Job, removal: Removal, rows: int, of: int) -> None:
    """Raises if a resync would leave ODS far smaller, as happens when the source is only half filled."""
    share = max(_allowed_share(job, rows), REFRESH_SHARE)
    if rows > share * of and not (removal.redefined or (job.allow_empty and rows == of)):
        raise OceanloadError(
            f"the resync would remove {rows:,} of {of:,} rows, which is over {100 * share:g}%. ODS is untouched.",
            f"If they are really gone, run `oceanload resync {job.job_name} --allow-deletes`.",
        )


def _allowed_share(job: Job, rows: int) -> float:
    if job.max_delete_share is not None:
        return job.max_delete_share
    return 1 if rows <= FEW_ROWS else DELTA_SHARE if job.incremental else REFRESH_SHARE

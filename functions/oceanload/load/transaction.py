"""Commits a run's change to ODS: by itself, or in one transaction with the other runs of its group.

Step 3 of a run that is published together stops where it would commit, by raising `WaitsForGroup`. Once every run of
the group has got that far, `commit_together` performs one warehouse job and records it as the change of each. Step 3
is then called again, finds its change done, and goes on.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from math import inf
from typing import NamedTuple

from oceanload.control import group_runs, positions
from oceanload.load.context import Load
from oceanload.load.jobs import CHANGE, Jobs, charged_to
from oceanload.model.publishing import MAX_CHARACTERS
from oceanload.runtime.errors import OceanloadError, Refused
from oceanload.runtime.frozen import frozen
from oceanload.warehouse.base import JobResult, Script

PREPARATION = "ods_before"
"""The name of the job that runs a group member's statements before the transaction."""
_CHANGED_AT = "group_changed_at"


@frozen
class Write:
    before: Sequence[str]
    """Statements that create and copy tables, which BigQuery does not allow in a transaction."""
    transaction: Sequence[str]
    replaces_all_rows: bool = False


class Committed(NamedTuple):
    changed_at: datetime
    result: JobResult
    """The result of the statements that follow the change."""
    version: str | None
    """The version of ODS that the change left, or None if somebody else may have written to the table too."""


Builder = Callable[[datetime], Write]
"""Builds the statements for a given `meta_changed_at`. It is called again for every attempt."""


class WaitsForGroup(Refused):
    """The run is ready to commit with its group. If it was called without the group, it fails with this message."""

    def __init__(self, load: Load, changed_at: datetime, build: Builder) -> None:
        group = load.run.group
        super().__init__(f"this run is published together with the group {group}.", f"Run {group} instead.")
        self.load, self.changed_at, self.build = load, changed_at, build


def commit(load: Load, changed_at: datetime, build: Builder, after: Sequence[str]) -> Committed:
    """Commits the change, and then runs the statements `after` it."""
    jobs, epoch = load.jobs, None
    if load.run.group_run_id is None:

        def script() -> Script:
            nonlocal epoch
            write = build(changed_at)
            epoch = _epoch_if_unedited(load, write)
            return Script((*write.before, *load.sql.transaction(*write.transaction), *after), trailing=len(after))

        result = jobs.perform(CHANGE, script)
        return Committed(changed_at, result, _version_left(load, result, epoch))
    if not jobs.finished(CHANGE):
        raise WaitsForGroup(load, changed_at, build)
    with jobs.services.control.reading() as connection:
        noted = positions.note(connection, load.run, _CHANGED_AT)
    changed_at = datetime.fromisoformat(noted) if noted else changed_at
    return Committed(changed_at, _perform(jobs, "ods_after", after), load.group_version)


def _epoch_if_unedited(load: Load, write: Write) -> str | None:
    """The warehouse's epoch, or None if the write may keep what somebody else has written since the run began."""
    epoch, record = load.warehouse.epoch(), load.plan.ods_record
    is_unedited = write.replaces_all_rows or (record and record.version and record.version == load.current_version())
    return epoch if is_unedited else None


def _version_left(load: Load, result: JobResult, epoch: str | None) -> str | None:
    """The version in which the change left ODS, or None if the epoch had ended because somebody else wrote first."""
    version = result.versions.get(load.job.ods_table)
    return version if version and epoch is not None and version.startswith(epoch) else None


def commit_together(waiting: Sequence[WaitsForGroup]) -> dict[str, str | None]:
    """Commits the changes of all the waiting runs in one transaction. Returns each `Committed.version`, by run id.

    They get the same `meta_changed_at`, so that a query as of an earlier time never shows half of the group.
    """
    changed_at, epochs = _common_time(waiting), list[tuple[Load, str | None]]()

    def statements() -> list[str]:
        found: list[str] = []
        epochs.clear()
        for each in waiting:
            with charged_to(each.load.jobs.services, each.load.run):
                write = each.build(changed_at)
                _perform(each.load.jobs, PREPARATION, write.before)
            found += write.transaction
            epochs.append((each.load, _epoch_if_unedited(each.load, write)))
        return found

    result = perform_together([each.load.jobs for each in waiting], CHANGE, statements)
    return {load.run.run_id: _version_left(load, result, epoch) for load, epoch in epochs}


def perform_together(members: Sequence[Jobs], name: str, statements: Callable[[], Sequence[str]]) -> JobResult:
    """Runs one transaction as a job of every member. The member with the highest `max_bytes_billed` pays for it."""
    payer = max(members, key=lambda jobs: jobs.run.job.max_bytes_billed or inf)
    sql = payer.services.warehouse.sql

    def script() -> Script | None:
        whole = sql.transaction(*statements())
        if not sql.atomic_scripts and (length := sum(len(each) + 2 for each in whole)) > MAX_CHARACTERS:
            raise OceanloadError(
                f"the group's transaction has {length:,} characters of SQL, and BigQuery takes {MAX_CHARACTERS:,}.",
                "Split the group, or load fewer columns.",
            )
        return Script(whole) if whole else None

    with charged_to(payer.services, payer.run):
        return replace(payer, partners=tuple(jobs for jobs in members if jobs is not payer)).perform(name, script)


def _perform(jobs: Jobs, name: str, statements: Sequence[str]) -> JobResult:
    return jobs.perform(name, lambda: Script(tuple(statements)) if statements else None)


def _common_time(waiting: Sequence[WaitsForGroup]) -> datetime:
    """The latest of the runs' own times. The first call stores it, because a later call may find the job under way."""
    runs = [each.load.run for each in waiting]
    with group_runs.fenced(waiting[0].load.jobs.services.runs, runs) as connection:
        if noted := positions.note(connection, runs[0], _CHANGED_AT):
            return datetime.fromisoformat(noted)
        latest = max(each.changed_at for each in waiting)
        for run in runs:
            positions.add_note(connection, run, _CHANGED_AT, latest.isoformat())
    return latest

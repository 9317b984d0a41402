"""A run's warehouse jobs. Each has a name, runs once however often its step is called, and needs the lease to start."""

import random
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import asdict, field, replace
from functools import cached_property, partial
from typing import Any

from oceanload.control import group_runs, warehouse_jobs
from oceanload.control.runs import set_state
from oceanload.model import names
from oceanload.model.runs import Run
from oceanload.runtime import log
from oceanload.runtime.errors import OceanloadError, Unavailable
from oceanload.runtime.frozen import frozen
from oceanload.services import Services
from oceanload.warehouse import row_policies
from oceanload.warehouse.base import JobFailed, JobResult, Script, Work
from oceanload.warehouse.billing import Account, billed_to

CHANGE = "ods"
"""The name of the job that changes the rows of ODS."""
GROUP_UNDO = "undo_group"
"""The name of the job that restores the rows of a group that was published together."""
RESHAPING = ("ods_shape", "retype_ods", "rename_1", "rename_2")
"""The names of the jobs that change the columns of ODS."""
SHARED = "shared_"
"""The prefix for the name of a job that several runs share."""
RETRIES = 6
MAX_ATTEMPTS = 40
"""The limit on a job's attempts over all calls of a run.

Without it, a job that outlasts a call and then fails would be tried for ever.
"""
_NOTHING = Script(("SELECT 1",))


class StillRunning(Exception):
    """The call's time is up while a job is still running. Calling the step again resumes waiting for that job."""


@frozen
class Jobs:
    services: Services
    run: Run
    deadline: float | None = None
    before_change: Mapping[str, object] = field(default_factory=dict)
    """The cells of `job_state` to set before the rows of ODS change, because the run may die before it sets them."""
    partners: tuple["Jobs", ...] = ()
    """The other runs of a group's transaction. Each records the job, and must hold its lease for the job to start."""

    def sql(self, name: str, *statements: str) -> JobResult:
        return self.perform(name, lambda: Script(statements))

    def perform(self, name: str, build: Callable[[], Work | None]) -> JobResult:
        """Runs the named job, with retries, or returns its recorded result if it is already done.

        `build` returns the work, or None if there is nothing to do. It is not called once the job is done, so it may
        inspect the tables that the job changes.
        """
        for retry in range(RETRIES + 1):
            last = self._latest(name)
            if last and last.state == "done":
                return JobResult(**last.outcome)
            work, in_flight = build(), last is not None and last.state != "failed"
            if work is None and not in_flight:
                return JobResult()
            attempt = last.attempt + (not in_flight) if last else 1
            try:
                return self._attempt(
                    name, attempt, self.with_locks(work) if isinstance(work, Script) else work or _NOTHING
                )
            except JobFailed as error:
                self._settle(name, attempt, state="failed")
                if not error.transient:
                    raise
                log.event("warehouse_retry", str(error), "WARNING", job=self.run.job_name, run_id=self.run.run_id)
                if attempt >= MAX_ATTEMPTS:
                    raise OceanloadError(f"a warehouse job failed {attempt} times: {error}") from error
                if retry == RETRIES:
                    raise Unavailable(f"the warehouse stays busy: {error}") from error
                time.sleep(random.uniform(0, 0.5 * 2**retry))
        raise AssertionError

    @cached_property
    def is_protected(self) -> bool:
        """ODS has a policy on its rows or on a column."""
        warehouse = self.services.warehouse
        ods = warehouse.describe(self.run.job.ods_table) if warehouse.sql.has_policies else None
        return ods is not None and (ods.protected or bool(warehouse.row_policies(ods.name)))

    def with_locks(self, script: Script) -> Script:
        """Rewrites the script so that, if ODS is protected, each table it creates is locked before it gets a row."""
        ods, statements = self.run.job.ods_table, []
        for statement in script.statements:
            if row_policies.created_table(statement) in (None, ods, names.WATERMARKS) or not self.is_protected:
                statements.append(statement)
            else:
                lock = trusted_lock(self.services, ods)
                statements += row_policies.with_policy(self.services.warehouse.sql, statement, lock)
        return replace(script, statements=tuple(statements))

    def began(self, *names: str) -> bool:
        """Whether any of these jobs has been submitted."""
        return warehouse_jobs.any_began(self.services.control, self.run, names)

    def finished(self, name: str) -> bool:
        last = self._latest(name)
        return last is not None and last.state == "done"

    def _latest(self, name: str) -> warehouse_jobs.Attempt | None:
        return warehouse_jobs.latest(self.services.control, self.run, name)

    def _attempt(self, name: str, attempt: int, work: Work) -> JobResult:
        members = (self, *self.partners)
        with group_runs.fenced(self.services.runs, [jobs.run for jobs in members]) as connection:
            for jobs in members:
                warehouse_jobs.submit(connection, jobs.run, name, attempt)
                if name == CHANGE:
                    set_state(connection, jobs.run, ods_rows=None, ods_record=None, **jobs.before_change)
                elif name in RESHAPING:
                    set_state(connection, jobs.run, ods_record=None)
        if isinstance(work, Script):
            changes_ods = name in (CHANGE, *RESHAPING) or name.startswith(("undo_", "mask_", "rename_", "erase_"))
            work = replace(work, writes=tuple(jobs.run.job.ods_table for jobs in members if changes_ods))
        outcome = self.services.warehouse.perform(job_id(_owner(self.run, name), name, attempt), work, self.deadline)
        if outcome is None:
            raise StillRunning
        self._settle(name, attempt, state="done", outcome=asdict(outcome), billed=outcome.bytes_billed)
        return outcome

    def _settle(self, name: str, attempt: int, billed: int = 0, **values: Any) -> None:
        with self.services.control.writing() as connection:
            for jobs in sorted((self, *self.partners), key=lambda jobs: jobs.run.job_name):
                warehouse_jobs.settle_in(connection, jobs.run.run_id, name, attempt, billed * (jobs is self), **values)


def charged_to(services: Services, run: Run) -> AbstractContextManager[None]:
    """BigQuery jobs in the block carry the run's labels, obey its `max_bytes_billed` and add to its `bytes_billed`."""
    record = partial(warehouse_jobs.add_bytes_billed, services.control, run.run_id)
    return billed_to(Account(run.job_name, run.run_id, run.job.max_bytes_billed, record))


def trusted_lock(services: Services, ods_table: str) -> row_policies.RowPolicy:
    members = services.settings.trusted_accounts
    if not members or not all(":" in member for member in members):
        raise OceanloadError(
            f"{ods_table} has row access policies or policy tags, so the tables that hold copies of its rows must be "
            "closed to other readers.",
            "Set OCEANLOAD_TRUSTED_ACCOUNTS to the accounts that load it, such as user:ana@example.com.",
        )
    return row_policies.lock(members)


def _owner(run: Run, name: str) -> str:
    """The run or the group run whose id is part of the job's id."""
    return run.group_run_id if run.group_run_id and name in (CHANGE, GROUP_UNDO) else run.run_id


def job_id(run_id: str, name: str, attempt: int) -> str:
    return f"oceanload_{name}" if name.startswith(SHARED) else f"oceanload_{run_id}_{name}_{attempt}"


def abandon_others(services: Services, job: str) -> None:
    """Cancels and awaits the warehouse jobs that the job's ended runs left behind, so that none can finish late."""
    for each in warehouse_jobs.unsettled(services.control, job):
        if (run := services.runs.get(each.run_id)).finished:
            services.warehouse.abandon(job_id(_owner(run, each.name), each.name, each.attempt))
            warehouse_jobs.settle(services.control, each.run_id, each.name, each.attempt, state="abandoned")

"""Advances the runs of a group that is published together. Every run finishes a step before any starts the next.

Each job keeps its own run, lease and counts. If one run fails before the common transaction, all of them do.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from oceanload.control import group_runs
from oceanload.control.heartbeat import keep_alive
from oceanload.extract import connect, inherited
from oceanload.load import transaction
from oceanload.load.jobs import CHANGE, GROUP_UNDO, Jobs, StillRunning
from oceanload.load.transaction import WaitsForGroup
from oceanload.model.catalog import Catalog
from oceanload.model.runs import Phase, Run, Status
from oceanload.runtime.errors import NotYet, OceanloadError, Refused, Unavailable
from oceanload.services import Call, Services
from oceanload.steps import calls, group_undo
from oceanload.steps.calls import Answer
from oceanload.steps.gcs_to_stg_ods import load_extract
from oceanload.steps.get_last_extract import plan_run
from oceanload.steps.source_to_gcs import extract_run
from oceanload.steps.update_last_extract import close_run, move_watermarks

_LONGEST_PAUSE_IN_A_SNAPSHOT = 10


def group_step(services: Services, run: Run, deadline: float | None = None, catalog: Catalog | None = None) -> Answer:
    """Advances the run's whole group until every run has ended, one has to wait, or the deadline has passed."""
    assert run.group_run_id
    group, pause = _Group(services, catalog or services.catalog(), run.group_run_id, deadline), None
    group.keep_leases()
    with keep_alive(group.keep_leases, services.runs.lease):
        try:
            group.advance()
        except NotYet as again:
            pause = again.wait_seconds
        except StillRunning:
            pause = 1
        except Unavailable:
            raise
        except Exception as error:
            group.fail(error)
    return Answer(services.runs.get(run.run_id), pause)


@dataclass
class _Group:
    services: Services
    catalog: Catalog
    group_run_id: str
    deadline: float | None

    def __post_init__(self) -> None:
        self._has_worked = False
        self._versions: dict[str, str | None] = {}
        """The warehouse's version of each ODS table before the group's transaction, by run id."""

    def advance(self) -> None:
        if unplanned := self._due(Phase.CLAIMED):
            group_undo.restore_rows(self.services, self._runs(), self.deadline)
            for run in unplanned:
                self._step(run, lambda run: plan_run(self.services, run, self.catalog))
        if unread := self._due(Phase.PLANNED):
            self._read(unread)
        self._publish(self._due(Phase.EXTRACTED))
        for run in self._due(Phase.EXTRACTED):
            self._step(run, partial(self._load, waiting=[]))
        move_watermarks(self.services, loaded := self._due(Phase.LOADED))
        for run in loaded:
            self._step(run, lambda run: close_run(self.services, run, self.deadline))

    def keep_leases(self) -> None:
        for run in self._runs():
            if not run.finished:
                with suppress(Refused):
                    self.services.runs.renew_lease(run)

    def fail(self, error: Exception) -> None:
        """Fails every open run. If a run has failed meanwhile, as by losing its lease, it is named as the cause."""
        runs = self._runs()
        error = self._obstacle(runs) or error
        for run in runs:
            if not run.finished:
                calls.fail(self.services, run, error)
        if any(run.phase < Phase.EXTRACTED and not run.finished for run in runs) and runs[0].kind != "undo":
            group_runs.begin_reading(self.services.control, self.group_run_id, False)

    def _runs(self) -> list[Run]:
        return group_runs.members(self.services.control, self.group_run_id)

    def _due(self, phase: Phase) -> list[Run]:
        """The open runs whose last finished step is `phase`. Raises if the group cannot be published any more."""
        runs = self._runs()
        if obstacle := self._obstacle(runs):
            raise obstacle
        return [run for run in runs if not run.finished and run.phase == phase]

    def _obstacle(self, runs: Sequence[Run]) -> Refused | None:
        """Returns an error if a run has failed or was stopped, so that the group cannot be published.

        Once the group's transaction has committed, a run that fails no longer stops the others.
        """
        stopped = [run for run in runs if run.status == Status.FAILED or run.stopped_by]
        committed = GROUP_UNDO if runs[0].kind == "undo" else CHANGE
        if not stopped or any(Jobs(self.services, run).finished(committed) for run in runs):
            return None
        first = min(stopped, key=lambda run: run.finished_at or run.started_at)
        how = "was stopped" if first.stopped_by else "failed"
        return Refused(
            f"its group {first.group} is published together, and {first.job_name} {how}.",
            f"Mend that, and {'undo' if first.kind == 'undo' else 'run'} {first.group} again.",
        )

    def _step(self, run: Run, step: Callable[[Run], Answer]) -> None:
        """Runs one step of one run, and raises `NotYet` if the group has to be called again.

        The first step of each call runs even past the deadline, so that every call makes progress.
        """
        if self._has_worked and self._is_out_of_time():
            raise NotYet(0)
        self._has_worked = True
        self._call(run, step)

    def _call(self, run: Run, step: Callable[[Run], Answer]) -> None:
        try:
            run, pause = step(run)
        except Unavailable:
            raise
        except OceanloadError as error:
            run, pause = calls.fail(self.services, run, error), None
        if (run.status == Status.FAILED or run.stopped_by) and (obstacle := self._obstacle(self._runs())):
            raise obstacle
        if pause is not None:
            raise NotYet(pause)

    def _is_out_of_time(self) -> bool:
        return self.deadline is not None and time.monotonic() >= self.deadline

    def _read(self, runs: Sequence[Run]) -> None:
        """Runs step 2 for these runs in shared snapshots.

        The snapshots are taken after planning, so no run's position is later than the rows that it reads.
        """
        if self._has_worked and self._is_out_of_time():
            raise NotYet(0)
        with connect.open_group_snapshots(self.services, runs) as (services, is_one_snapshot):
            reads_every_job = len(runs) == len(self._runs())
            read_before = any(inherited.of(services.control, run) for run in runs)
            group_runs.begin_reading(
                services.control, self.group_run_id, is_one_snapshot and reads_every_job and not read_before
            )
            for run in runs:
                self._read_one(services, run)

    def _read_one(self, services: Services, run: Run) -> None:
        """Runs step 2 for one run.

        A short wait, such as for a free connection, is slept through here, because ending the call would end the
        snapshot.
        """
        while True:
            try:
                return self._step(run, lambda run: extract_run(services, run, self.deadline))
            except NotYet as again:
                if self._is_out_of_time() or again.wait_seconds > _LONGEST_PAUSE_IN_A_SNAPSHOT:
                    raise
                time.sleep(again.wait_seconds)
                run = services.runs.get(run.run_id)

    def _publish(self, runs: Sequence[Run]) -> None:
        """Prepares each run's change to ODS, and commits them all in one transaction.

        A single call has to find every run ready. A run that an earlier call prepared becomes ready again without
        sending any warehouse job.
        """
        if any(Jobs(self.services, run).finished(CHANGE) for run in runs):
            return
        waiting: list[WaitsForGroup] = []
        for run in runs:
            self._call(run, partial(self._load, waiting=waiting))
        if waiting and self._due(Phase.EXTRACTED):
            self._versions = transaction.commit_together(waiting)

    def _load(self, run: Run, waiting: list[WaitsForGroup]) -> Answer:
        def work(call: Call) -> None:
            try:
                load_extract(call, self._versions.get(run.run_id))
            except WaitsForGroup as ready:
                waiting.append(ready)
                raise NotYet(0) from None

        answer = calls.perform(self.services, run, Phase.EXTRACTED, work, self.deadline)
        return Answer(answer.run) if waiting and waiting[-1].load.run is run else answer

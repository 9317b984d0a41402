"""Takes small jobs through the four steps one after another, on one connection, and moves their watermarks together.

Each job keeps its own run, lease and failure. If a job turns out to be large, has to wait, or meets an outage, its run
is left open, and the flow run's driver continues it like any other job.
"""

import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from oceanload.control import endings
from oceanload.control import flows as store
from oceanload.control.connection import Connection
from oceanload.control.database import now
from oceanload.control.heartbeat import keep_alive
from oceanload.control.parts import parts_done
from oceanload.load import watermarks
from oceanload.model.catalog import Catalog
from oceanload.model.runs import Phase, Run
from oceanload.model.tasks import WAITING, FlowRun, Task
from oceanload.operate.flows import dispatch, jobs
from oceanload.runtime.errors import OceanloadError, Unavailable
from oceanload.services import Services
from oceanload.sources.sql.pool import spares
from oceanload.steps import calls
from oceanload.steps.run_job import continue_run, next_step
from oceanload.steps.update_last_extract import move_watermarks

MIN_JOBS = 10
"""A batch is begun only if at least this many jobs are waiting."""
MAX_JOBS = 50
MAX_SECONDS = 180
"""No job is begun after this long, so that the last one still has a whole call's time."""
SMALL_ROWS, SMALL_SECONDS = 100_000, 60
_LONGEST_WAIT = timedelta(seconds=60)
"""How long a loaded job waits for the others before its watermark moves."""
_NOT_IN_A_BATCH = ("wait_for_file", "key_ranges", "min_duration", "max_duration")


def should_begin(services: Services, catalog: Catalog, first: Task) -> bool:
    """Whether a task that was just taken should begin a batch."""
    with services.control.reading() as connection:
        return (
            _is_small(connection, catalog, first)
            and store.count_tasks(connection, run_id=first.run_id, status=WAITING, action="job") + 1 >= MIN_JOBS
        )


def _is_small(connection: Connection, catalog: Catalog, task: Task) -> bool:
    """Whether the task is a plain load of a job whose last load was small. A job that has never run is small."""
    spec = task.spec
    if task.action != "job" or spec.kind != "load" or spec.step or spec.from_task or spec.only_task or spec.continues:
        return False
    if not catalog.find("job_parameters", task.target):
        return False
    job = catalog.job_name(task.target)
    if catalog.valid_values(job, *_NOT_IN_A_BATCH):
        return False
    rows, seconds = endings.last_effort(connection, job)
    return rows <= SMALL_ROWS and seconds <= SMALL_SECONDS


@dataclass
class Batch:
    services: Services
    catalog: Catalog
    flow_run: FlowRun
    task: Task | None
    """The task that is being loaded."""
    _loaded: dict[str, Task] = field(default_factory=dict)
    """By run id, the tasks that wait only for their watermarks."""
    _closing: threading.Lock = field(default_factory=threading.Lock)
    _watermarks: tuple[datetime, watermarks.Table] | None = None
    _abandoned: bool = False

    def work(self) -> Task | None:
        """Loads small jobs until the batch is full or out of time.

        Returns the task whose run is left unfinished, if any.
        """
        services, give_up = self.services, time.monotonic() + MAX_SECONDS
        lane = self.task.lane if self.task else None
        # The heartbeat fires four times in `lifetime`. It closes the loaded runs, so their leases need no renewing.
        lifetime = min(services.runs.lease, 4 * _LONGEST_WAIT)
        with services.warehouse.session(), spares.keep_open(), keep_alive(self._close, lifetime):
            try:
                for count in range(1, MAX_JOBS + 1):
                    if self.task is None or not self._load(self.task):
                        break
                    self.task = None
                    if count < MAX_JOBS and time.monotonic() < give_up and not self._abandoned:
                        self.task = self._take(lane)
            finally:
                self._close()
        return self.task

    def abandon(self) -> None:
        """Closes the loaded runs and begins no more. Another thread calls this when the current job hangs."""
        self._abandoned = True
        self._close()

    def _take(self, lane: int | None) -> Task | None:
        task = dispatch.take(self.services, self.catalog, self.flow_run.run_id, now(), lane, _is_small)
        if task or not self._loaded:
            return task
        # The loaded jobs may be what keeps the class of the next ones full.
        self._close()
        return dispatch.take(self.services, self.catalog, self.flow_run.run_id, now(), lane, _is_small)

    def _load(self, task: Task) -> bool:
        """Loads the task's job. Returns False if its run is left open for the driver to continue."""
        run = jobs.begin(self.services, self.catalog, self.flow_run, task)
        if run is None:
            return True
        is_delta = not run.finished and run.job.incremental
        with watermarks.reading_from(self._watermarks_for(run) if is_delta else None):
            run = self._advance(run, Phase.LOADED if is_delta else Phase.CLOSED)
        if run.finished:
            jobs.finish(self.services, self.catalog, task, run)
        elif run.phase == Phase.LOADED:
            with self._closing:
                self._loaded[run.run_id] = task
        return run.finished or run.phase == Phase.LOADED

    def _watermarks_for(self, run: Run) -> watermarks.Table | None:
        """The watermark table, which is read again only if another run of the job has ended since the last read.

        Returns None after an error, and the job then reads its own watermark.
        """
        with suppress(OceanloadError):
            with self.services.control.reading() as connection:
                if self._watermarks and not endings.ended_since(connection, run.job_name, self._watermarks[0]):
                    return self._watermarks[1]
            self._watermarks = now(), watermarks.scan(self.services.warehouse)
            return self._watermarks[1]
        return None

    def _advance(self, run: Run, until: Phase) -> Run:
        services = self.services
        deadline = time.monotonic() + services.settings.call_seconds if self.flow_run.execution else None
        with suppress(Unavailable):
            while not run.finished and run.phase < until:
                try:
                    run, pause = next_step(services, run, deadline, self.catalog)
                except Unavailable:
                    raise
                except OceanloadError as error:
                    return calls.fail(services, run, error)
                if pause is not None or (run.phase == Phase.PLANNED and len(parts_done(services.runs, run)) > 1):
                    break
        return run

    def _close(self) -> None:
        """Moves the loaded runs' watermarks and closes the runs. In the cloud, the lane retries one that stays open."""
        with self._closing:
            runs = [self.services.runs.get(run_id) for run_id in self._loaded]
            move_watermarks(self.services, runs)
            for run in runs:
                ended = (
                    self._advance(run, Phase.CLOSED) if self.flow_run.execution else continue_run(self.services, run)
                )
                if ended.finished:
                    jobs.finish(self.services, self.catalog, self._loaded.pop(run.run_id), ended)

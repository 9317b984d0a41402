"""Runs all four steps in one process."""

import time
from collections.abc import Callable
from contextlib import suppress

from oceanload.control.runs import ClassFull
from oceanload.model.catalog import Catalog
from oceanload.model.runs import Phase, Run, RunRequest
from oceanload.runtime.errors import OceanloadError, Unavailable
from oceanload.services import Services
from oceanload.steps import calls, gcs_to_stg_ods, source_to_gcs, update_last_extract
from oceanload.steps.calls import Answer
from oceanload.steps.get_last_extract import plan_run
from oceanload.steps.opening import open_run

RETRY_PAUSES = (0.5, 2)
_CLASS_PAUSE_SECONDS = 0.5
Step = Callable[[Services, Run, float | None, Catalog | None], Answer]
"""A function that does the next step of a run. The default, `next_step`, does the steps of a load."""


def next_step(services: Services, run: Run, deadline: float | None = None, catalog: Catalog | None = None) -> Answer:
    if run.phase == Phase.CLAIMED:
        return plan_run(services, run, catalog or services.catalog(), deadline)
    if run.phase == Phase.PLANNED:
        return source_to_gcs.extract_run(services, run, deadline)
    step = gcs_to_stg_ods.load_run if run.phase == Phase.EXTRACTED else update_last_extract.close_run
    return step(services, run, deadline)


def run_job(
    services: Services,
    job: str,
    request: RunRequest | None = None,
    deadline: float | None = None,
    catalog: Catalog | None = None,
    step: Step = next_step,
) -> Run:
    """Runs the job, and returns the run even if it failed.

    The run is left open only if the deadline passes, and `continue_run` can then continue it.
    """
    catalog = catalog or services.catalog()
    while True:
        try:
            run = open_run(services, catalog, job, request or RunRequest(), in_process=True)
            return continue_run(services, run, deadline, catalog, step=step)
        except ClassFull:
            if deadline is not None and time.monotonic() > deadline:
                raise
            time.sleep(_CLASS_PAUSE_SECONDS)


def continue_run(
    services: Services,
    run: Run,
    deadline: float | None = None,
    catalog: Catalog | None = None,
    until: Phase = Phase.CLOSED,
    step: Step = next_step,
) -> Run:
    """Calls the run's next step until the run ends or reaches `until`. `Unavailable` is retried a few times."""
    pauses = iter(RETRY_PAUSES)
    with services.warehouse.session():
        while not run.finished and run.phase < until:
            try:
                run, pause = step(services, run, deadline, catalog)
                pauses = iter(RETRY_PAUSES)
                time.sleep(pause or 0)
            except Unavailable as error:
                if (pause := next(pauses, None)) is None:
                    return calls.fail(services, run, error)
                time.sleep(pause)
            except OceanloadError as error:
                return calls.fail(services, run, error)
            except KeyboardInterrupt:
                with suppress(OceanloadError):
                    calls.fail(services, run, OceanloadError("the run was interrupted.", "Run it again."), "cancel")
                raise
            if pause is not None:
                run = services.runs.get(run.run_id)
            if deadline is not None and time.monotonic() > deadline:
                break
    return run

"""What every call of a step has in common: order, heartbeat, timing, failure and the reply."""

import time
import traceback
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any, NamedTuple

from oceanload.control import parts
from oceanload.control.heartbeat import keep_alive
from oceanload.control.runs import add_timing, end_run
from oceanload.load.jobs import StillRunning, abandon_others, charged_to
from oceanload.model.runs import TASKS, Phase, Run, Status
from oceanload.runtime import log
from oceanload.runtime.errors import NotYet, OceanloadError, ParameterError, Refused, Unavailable, explain
from oceanload.services import Call, Services
from oceanload.steps import recovery

Reply = dict[str, Any]


class Answer(NamedTuple):
    run: Run
    """The run as the call left it."""
    pause: float | None = None
    """The seconds to wait before calling the step again, or None if the step is done."""

    @property
    def reply(self) -> Reply:
        waiting = {} if self.pause is None else {"wait_seconds": self.pause}
        return self.run.summary() | {"done": not waiting} | waiting


def perform(services: Services, run: Run, phase: Phase, work: Callable[[Call], None], deadline: float | None) -> Answer:
    """Runs `work`, the step that follows `phase`. If that step is already done, only its answer is repeated."""
    if run.status == Status.FAILED:
        raise stored_error(run)
    if run.finished or run.phase > phase:
        return Answer(run)
    if run.phase < phase:
        raise _annotate_error(
            Refused(f"{TASKS[phase]} cannot run before {TASKS[run.phase]} is done.", "Call that first."), run
        )
    started, pause = time.monotonic(), None
    try:
        services.runs.renew_lease_if_due(run)
        # Most extractions never use the warehouse, and need not import its client.
        session = nullcontext() if phase == Phase.PLANNED else services.warehouse.session()
        heartbeat = keep_alive(lambda: services.runs.renew_lease(run), services.runs.lease)
        with heartbeat, charged_to(services, run), session:
            work(Call(services, run, deadline))
    except NotYet as again:
        pause = again.wait_seconds
    except (StillRunning, parts.Overtaken):
        pause = 1
    except Unavailable as error:
        log.event("step_interrupted", explain(error, run.job_name), "WARNING", job=run.job_name, run_id=run.run_id)
        error.annotate(run.job_name, run.run_id)
        raise
    except Exception as error:
        # If an overlapping call has already advanced the run, its work may have caused this error. The run must not
        # fail for that.
        current = services.runs.get(run.run_id)
        if current.phase == phase:
            current = fail(services, run, error)
        if current.status != Status.FAILED:
            return Answer(current)
        raise _annotate_error(error, run) from error.__cause__ if isinstance(error, OceanloadError) else error
    run = _record_timing(services, run, TASKS[phase], time.monotonic() - started)
    if run.status == Status.FAILED:
        raise stored_error(run)
    answer = Answer(run, pause)
    message = f"{run.job_name}: {TASKS[phase]} {'done' if pause is None else 'goes on'}"
    log.event(TASKS[phase], message, "INFO", **answer.reply)
    return answer


def fail(services: Services, run: Run, error: BaseException, stopped_by: str | None = None) -> Run:
    """Closes a run as failed, unless it has ended already, and stops what it left running in the warehouse."""
    error = _without_values(error, run)
    # An error may quote the source's data, and PostgreSQL stores neither NUL nor a lone surrogate.
    message = explain(error, run.job_name).replace("\0", "\\0").encode(errors="backslashreplace").decode()
    trace = {} if isinstance(error, OceanloadError) else {"stack_trace": "".join(traceback.format_exception(error))}
    status = error.http_status if isinstance(error, OceanloadError) else 500
    with services.control.writing() as connection:
        values = {"error": message, "error_status": status, "stopped_by": stopped_by}
        if end_run(connection, run.job_name, run.run_id, Status.FAILED, **values):
            log.event("run_failed", message, "ERROR", job=run.job_name, run_id=run.run_id, **trace)
    # Errors are ignored: the job's next run repeats this clean-up before it reads anything.
    with suppress(OceanloadError):
        abandon_others(services, run.job_name)
        recovery.record_failed_run(services, services.runs.get(run.run_id))
    return services.runs.get(run.run_id)


def stored_error(run: Run) -> OceanloadError:
    """Returns the error with which every later call of a failed run is answered.

    Its type never invites a retry, because a retry cannot help a run that has ended.
    """
    kinds: dict[int | None, type[OceanloadError]] = {400: ParameterError, 404: ParameterError, 409: Refused}
    return _annotate_error(kinds.get(run.error_status, OceanloadError)(run.error or ""), run)


def _without_values(error: BaseException, run: Run) -> BaseException:
    """For a job with masks, reduces an unexpected error to its type and location.

    The text of such an error may quote a masked value.
    """
    if isinstance(error, OceanloadError) or not (run.snapshot["cells"] | run.request.cells).get("masks"):
        return error
    place = "".join(
        f" in {frame.name}, line {frame.lineno}" for frame in traceback.extract_tb(error.__traceback__)[-1:]
    )
    return OceanloadError(f"{type(error).__name__}{place}. Its text is withheld, since it may quote a masked value.")


def _annotate_error(error: Exception, run: Run) -> OceanloadError:
    ours = error if isinstance(error, OceanloadError) else OceanloadError(explain(_without_values(error, run)))
    return ours.annotate(run.job_name, run.run_id)


def _record_timing(services: Services, run: Run, task: str, seconds: float) -> Run:
    with services.control.writing() as connection:
        return add_timing(connection, run, task, seconds)

"""Run records, and the lease that lets one run at a time change a job's data."""

import hashlib
import secrets
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from datetime import datetime, timedelta
from typing import Any

from oceanload.control import processes
from oceanload.control.connection import Connection, Record
from oceanload.control.database import Database, now
from oceanload.control.tables import PARAMETER_TABLES, TABLES
from oceanload.control.tables.runs import job_control, job_state, run_parts, schema_drift
from oceanload.model.outcome import Outcome, Verdict, verdict
from oceanload.model.runs import OF_A_TASK, Phase, Run, RunRequest, Status
from oceanload.runtime import log
from oceanload.runtime.errors import AlreadyRunning, NotFound, OceanloadError, Refused, Unavailable
from oceanload.runtime.frozen import frozen

LEASE = "lease_run_id, lease_expires_at, lease_process"
"""The columns of `job_state` that tell whether a lease is live."""
UNDER_ANY_NAME = """(job_name = :job OR job_name IN (
    SELECT job_name FROM job_state WHERE lease_target = (SELECT lease_target FROM job_state WHERE job_name = :job)))"""
"""A condition for the rows of `:job`, and of the other names under which its ODS table has been loaded."""
_RUN = f"{job_control.select} WHERE run_id = :run"
_STATE = f"{job_state.select} WHERE job_name = :job"
# If another process renews the lease, `lease_process` is cleared: the first process's death no longer ends the run.
_RENEW = """
UPDATE job_state SET lease_expires_at = :until,
    lease_process = CASE WHEN lease_process = :process THEN lease_process END
WHERE job_name = :job AND lease_run_id = :run"""


class ClassFull(Unavailable):
    """The job's class already has as many jobs running as it allows."""


@frozen
class Claim:
    job_name: str
    request: RunRequest
    snapshot: dict[str, Any]
    in_process: bool = False
    """The caller does the whole run itself, so the run is dead when this process is."""
    job_class: str | None = None
    max_running: int | None = None
    target: str | None = None
    """The ODS table, which identifies a job that is renamed while it runs."""
    group_run_id: str | None = None


class Runs:
    def __init__(self, database: Database, lease_seconds: float) -> None:
        self.database = database
        self.lease = timedelta(seconds=lease_seconds)
        self._renewed = threading.local()

    def get(self, run_id: str, job: str | None = None) -> Run:
        with self.database.reading() as connection:
            row = connection.first(_RUN, run=run_id)
        if row is None or (job and row["job_name"].lower() != job.strip().lower()):
            raise NotFound(f"there is no run {run_id} of this job.", "Use the run_id that get_last_extract gave.")
        return Run(**row)

    def state(self, job: str) -> dict[str, Any]:
        """The job's row of `job_state`; empty before its first run."""
        with self.database.reading() as connection:
            return connection.first(_STATE, job=job) or {}

    def claim(self, claim: Claim) -> Run:
        """Opens a run that holds the job's lease, or returns the run that the same request opened before."""
        return self.claim_all([claim])[0]

    def claim_all(self, claims: Sequence[Claim]) -> list[Run]:
        """Takes all the leases or none, so that two groups never wait for each other."""
        run_ids = []
        with self.database.exclusive() as connection:
            for claim in claims:
                try:
                    run_ids.append(_run_of_request(connection, claim) or self._open(connection, claim))
                except OceanloadError as error:
                    raise error.annotate(claim.job_name) from None
        return list(map(self.get, run_ids))

    def record(self, claim: Claim, status: Status, **values: Any) -> Run:
        """Records a run that ends before it takes the lease."""
        with self.database.exclusive() as connection:
            run_id = _run_of_request(connection, claim) or _insert(
                connection, claim, status, finished_at=now(), **values
            )
        return self.get(run_id)

    def reopen(self, run: Run, in_process: bool) -> Run:
        """Gives the lease back to a failed run, so that the run can continue from the step that failed."""
        with self.database.exclusive() as connection:
            state = connection.first(_STATE, job=run.job_name) or {}
            status = connection.value("SELECT status FROM job_control WHERE run_id = :run", run=run.run_id)
            if status != Status.FAILED or state.get("last_run_id") != run.run_id or state["lease_run_id"]:
                raise Refused(f"run {run.run_id} is not the job's last run, or did not fail.", "Start a new run.")
            self._lease_to(connection, run.job_name, run.run_id, in_process)
            cleared = dict.fromkeys(("finished_at", "error", "error_status", "stopped_by"))
            snapshot = run.snapshot | {"resumed_at": now().isoformat()}
            set_run(connection, run, status=Status.RUNNING, announced=False, snapshot=snapshot, **cleared)
        return self.get(run.run_id)

    @contextmanager
    def fenced(self, run: Run) -> Iterator[Connection]:
        """A transaction that commits only while the run holds the lease, which it renews."""
        with self.database.writing() as connection:
            self.renew(connection, run)
            yield connection
        self._renewed.last = run.run_id, time.monotonic()

    def renew_lease(self, run: Run) -> None:
        with self.database.writing() as connection:
            self.renew(connection, run)

    def renew_lease_if_due(self, run: Run) -> None:
        """Renews the lease, unless this thread renewed it a moment ago, as happens when one step follows another."""
        run_id, moment = getattr(self._renewed, "last", (None, 0))
        if run_id != run.run_id or time.monotonic() - moment > min(self.lease.total_seconds() / 100, 0.1):
            self.renew_lease(run)

    def renew(self, connection: Connection, run: Run) -> None:
        until, process = now() + self.lease, processes.this_process()
        if not connection.execute(_RENEW, job=run.job_name, run=run.run_id, until=until, process=process):
            raise Refused(f"run {run.run_id} has ended, or another run took the job over.", "Start a new run.")

    def _open(self, connection: Connection, claim: Claim) -> str:
        target = claim.target and target_of(claim.target)
        of_either = f"{_STATE} OR lease_target = :target{connection.for_update}"
        rivals = connection.rows(of_either, job=claim.job_name, target=target)
        if holder := next(filter(lease_is_live, rivals), None):
            message = f"run {holder['lease_run_id']} is still going"
            if claim.request.skip_if_running:
                return _insert(connection, claim, Status.SKIPPED, finished_at=now(), warnings=[f"skipped: {message}."])
            raise AlreadyRunning(f"{message}.", "Wait for it, or cancel it.")
        if claim.max_running:
            leases = connection.rows(f"SELECT {LEASE} FROM job_state WHERE lease_class = :name", name=claim.job_class)
            if sum(lease_is_live(lease) for lease in leases) >= claim.max_running:
                raise ClassFull(f"class {claim.job_class} already runs {claim.max_running}.", "Try again shortly.")
        run_id = _insert(connection, claim, Status.RUNNING)
        for rival in rivals:
            _close_previous_holder(connection, rival, claim.job_name, run_id)
        if all(rival["job_name"] != claim.job_name for rival in rivals):
            connection.insert(job_state, {"job_name": claim.job_name})
        _inherit_from_former_name(connection, claim.job_name, target, rivals)
        held = {"lease_class": claim.job_class} | ({"lease_target": target} if target else {})
        self._lease_to(connection, claim.job_name, run_id, claim.in_process, **held)
        return run_id

    def _lease_to(self, connection: Connection, job: str, run_id: str, in_process: bool, **more: Any) -> None:
        process = processes.this_process() if in_process else None
        lease = {"lease_run_id": run_id, "lease_expires_at": now() + self.lease, "lease_process": process}
        connection.update(job_state, {"last_run_id": run_id, **lease, **more}, "job_name = :job", job=job)
        self._renewed.last = run_id, time.monotonic()


def target_of(ods_table: str) -> str:
    """The digest by which the control database knows an ODS table, whatever its job is called."""
    return hashlib.sha256(ods_table.lower().encode()).hexdigest()


def lease_is_live(state: Record) -> bool:
    """`state` needs the columns of `LEASE`."""
    is_held = state["lease_run_id"] and state["lease_expires_at"] > now()
    return bool(is_held and not processes.is_gone(state["lease_process"]))


def open_runs(connection: Connection, job: str | None = None) -> list[tuple[Run, bool]]:
    """Returns the runs that hold a lease, oldest first, each with whether its lease is still live."""
    own = "AND job_state.job_name = :job" if job else ""
    rows = connection.rows(
        f"SELECT runs.*, {LEASE} FROM ({job_control.select}) runs JOIN job_state ON lease_run_id = run_id "
        f"WHERE finished_at IS NULL {own} ORDER BY started_at",
        job=job,
    )
    return [(Run(**{name: row[name] for name in job_control.columns}), lease_is_live(row)) for row in rows]


def expire_lease_at(connection: Connection, run_id: str, moment: datetime) -> None:
    """Sets when the run's lease expires. After that the run may still continue, but no longer blocks a new run."""
    connection.update(job_state, {"lease_expires_at": moment}, "lease_run_id = :run", run=run_id)


def _close_previous_holder(connection: Connection, state: Record, job: str, successor: str) -> None:
    """Fails the dead run that holds this row's lease, if any.

    If the row belongs to a former name of the job, its last run is forgotten, so that the run cannot be reopened.
    """
    name = state["job_name"]
    if holder := state["lease_run_id"]:
        error = f"{name}: the run stopped without finishing, and run {successor} took over."
        end_run(connection, name, holder, Status.FAILED, error=error, error_status=409)
        log.event("run_failed", error, "ERROR", job=name, run_id=holder)
    if name != job:
        connection.update(job_state, {"last_run_id": None}, "job_name = :job", job=name)


def _inherit_from_former_name(connection: Connection, job: str, target: str | None, rivals: Sequence[Record]) -> None:
    """Copies the state of a renamed job from its former name to its new name. A job is recognised by its ODS table.

    `rivals` are the rows of `job_state` with this name or `lease_target`, as they were before this run opened. Of the
    names that have run on a table, only the last keeps its `last_run_id`. If that is another name, its state is copied:
    its row of `job_state`, and its rows of every table whose key includes `job_name`, such as the file ledger. Past
    runs stay under the name that they had.
    """
    former = next((state for state in rivals if state["job_name"] != job and state["last_run_id"]), None)
    # A job that last ran on another table was edited, not renamed.
    if not target or former is None or any(state["lease_target"] not in (None, target) for state in rivals):
        return
    own = ("job_name", "last_run_id", "lease_")
    kept = {name: value for name, value in former.items() if not name.startswith(own)}
    connection.update(job_state, kept, "job_name = :job", job=job)
    for table in TABLES.values():
        if "job_name" in table.key and table is not job_state and table.name not in PARAMETER_TABLES:
            rows = connection.rows(f"{table.select} WHERE job_name = :job", job=former["job_name"])
            connection.execute(f"DELETE FROM {table.name} WHERE job_name = :job", job=job)
            connection.insert(table, *(row | {"job_name": job} for row in rows))


def set_run(connection: Connection, run: Run, **values: Any) -> None:
    connection.update(job_control, values, "run_id = :run", run=run.run_id)


def set_state(connection: Connection, run: Run, **values: Any) -> None:
    connection.update(job_state, values, "job_name = :job", job=run.job_name)


def record_verdict(connection: Connection, run: Run, outcome: Outcome, **state: Any) -> None:
    """Records what a run's outcome shows about ODS, for the run and for its job."""
    (known,) = connection.rows(
        "SELECT checked_since, differs_since FROM job_state WHERE job_name = :job", job=run.job_name
    )
    found = verdict(outcome, run.started_at, Verdict(**known))
    both = {"in_step": found.in_step, "checked_since": found.checked_since}
    set_run(connection, run, checked_share=found.share, **both)
    state |= {"in_step_at": run.started_at} if found.in_step else {}
    set_state(connection, run, differs_since=found.differs_since, **both, **state)


def record_difference(connection: Connection, run: Run) -> None:
    """Records that ODS was found changed when the run began.

    ODS counts as different until this run or a later one has compared every row.
    """
    set_state(connection, run, in_step=False, differs_since=run.started_at - timedelta.resolution)


def record_drift(connection: Connection, run: Run, drift: dict[str, str]) -> None:
    connection.insert(schema_drift, drift | {"job_name": run.job_name, "run_id": run.run_id, "seen_at": now()})


def phase_of(connection: Connection, run: Run) -> Phase:
    return Phase(connection.value("SELECT phase FROM job_control WHERE run_id = :run", run=run.run_id))


def add_timing(connection: Connection, run: Run, task: str, seconds: float) -> Run:
    """Adds the seconds to the run's timing for a step, and returns the updated run."""
    (row,) = connection.rows(_RUN + connection.for_update, run=run.run_id)
    row["timings"][task] = round(row["timings"].get(task, 0) + seconds, 3)
    set_run(connection, run, timings=row["timings"])
    return Run(**row)


def advance(connection: Connection, run: Run, phase: Phase, **values: Any) -> bool:
    """Records that a step finished, unless an overlapping call of the same step got there first."""
    earlier = "run_id = :run AND phase < :phase"
    return bool(connection.update(job_control, {"phase": phase, **values}, earlier, run=run.run_id, phase=phase))


def end_run(connection: Connection, job: str, run_id: str, status: Status, **values: Any) -> bool:
    """Closes a run and releases its job's lease. Returns False if the run was already closed."""
    released = {"lease_run_id": None, "lease_process": None}
    connection.update(job_state, released, "job_name = :job AND lease_run_id = :run", job=job, run=run_id)
    connection.update(run_parts, {"reading_until": None, "lost_readers": 0}, "run_id = :run", run=run_id)
    ending = {"status": status, "finished_at": now(), **values}
    return bool(connection.update(job_control, ending, "run_id = :run AND finished_at IS NULL", run=run_id))


def _run_of_request(connection: Connection, claim: Claim) -> str | None:
    """Returns the id of the run that the same request opened before, if any.

    A failed run gives up its request id, so that a retry can succeed, but a cancelled run keeps it.
    """
    request_id = claim.request.request_id
    query = "SELECT run_id, status, stopped_by FROM job_control WHERE job_name = :job AND request_id = :request"
    if request_id is None or not (earlier := connection.first(query, job=claim.job_name, request=request_id)):
        return None
    # A flow decides for itself whether its task is tried again.
    if (
        earlier["status"] == Status.FAILED
        and earlier["stopped_by"] != "cancel"
        and not request_id.startswith(OF_A_TASK)
    ):
        connection.update(job_control, {"request_id": None}, "run_id = :run", run=earlier["run_id"])
        return None
    return str(earlier["run_id"])


def _insert(connection: Connection, claim: Claim, status: Status, **values: Any) -> str:
    started = now()
    run_id = f"{started:%Y%m%d-%H%M%S}-{secrets.token_hex(5)}"
    row: dict[str, Any] = {
        "run_id": run_id,
        "job_name": claim.job_name,
        "kind": claim.request.kind,
        "request_id": claim.request.request_id,
        "group_run_id": claim.group_run_id,
        "status": status.value,
        "phase": Phase.CLAIMED.value,
        "started_at": started,
        "warnings": [],
        "timings": {},
        "snapshot": claim.snapshot | {"request": asdict(claim.request)},
    }
    connection.insert(job_control, row | values)
    return run_id

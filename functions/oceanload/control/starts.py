"""Queries about what was started together. A start is a flow run, or a job's run that belongs to none."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from oceanload.control import flows
from oceanload.control.connection import Record, page
from oceanload.control.database import Database
from oceanload.model.runs import OF_A_TASK, Status
from oceanload.model.tasks import RUNNING, WAITING

_IDS_IN_A_QUERY = 500
_ENDING = "status, started_at, finished_at, error"
_OUTSIDE_FLOW_RUNS = (
    f"COALESCE(request_id, '') NOT LIKE '{OF_A_TASK}%' "
    "AND NOT EXISTS (SELECT 1 FROM flow_tasks WHERE job_run_id = job_control.run_id)"
)
# Several steps of a flow may share one run, and the union counts it once.
_MEMBERS = """
SELECT run_id AS start_id, job_run_id AS run_id FROM flow_tasks WHERE run_id IN :ids AND job_run_id IS NOT NULL
UNION SELECT run_id, run_id FROM job_control WHERE run_id IN :ids"""


class StartRecord(NamedTuple):
    id: str
    name: str
    request: dict[str, Any]
    """The request, as `Start.argument` gives it."""
    status: str
    started_at: datetime
    finished_at: datetime | None
    error: str | None
    is_flow_run: bool


class Totals(NamedTuple):
    runs: int = 0
    rows_extracted: int = 0
    rows_inserted: int = 0
    rows_updated: int = 0
    rows_deleted: int = 0
    bytes_billed: int = 0

    @property
    def rows_changed(self) -> int:
        return self.rows_inserted + self.rows_updated + self.rows_deleted


class Failure(NamedTuple):
    name: str
    """The name of the job, or of the flow's step, that failed."""
    run_id: str | None
    error: str


def newest(database: Database, since: datetime, limit: int | None = None, offset: int = 0) -> list[StartRecord]:
    end, recent = None if limit is None else offset + limit, "started_at >= :since"
    found = _flow_runs(database, recent, end, since=since) + _lone_runs(database, recent, end, since=since)
    return sorted(found, key=lambda start: start.started_at, reverse=True)[offset:end]


def by_id(database: Database, start_id: str) -> StartRecord | None:
    found = _flow_runs(database, "run_id = :id", id=start_id) or _lone_runs(database, "run_id = :id", id=start_id)
    return next(iter(found), None)


def by_request(database: Database, request_id: str) -> StartRecord | None:
    return next(iter(_flow_runs(database, "request_id = :id", id=request_id)), None)


def earlier(database: Database, start: StartRecord, limit: int) -> list[StartRecord]:
    """Returns the finished starts of the same name that came before `start`, newest first."""
    before = "started_at < :moment AND finished_at IS NOT NULL"
    if not start.is_flow_run:
        return _lone_runs(database, f"job_name = :name AND {before}", limit, name=start.name, moment=start.started_at)
    schedule = start.request.get("schedule")
    same = f"{'schedule IS NULL' if schedule is None else 'schedule = :schedule'} AND name = :name AND {before}"
    return _flow_runs(database, same, limit, schedule=schedule, name=start.name, moment=start.started_at)


def _flow_runs(database: Database, where: str, limit: int | None = None, **parameters: object) -> list[StartRecord]:
    query = f"SELECT run_id, name, start, {_ENDING} FROM flow_runs WHERE {where} ORDER BY started_at DESC"
    with database.reading() as connection:
        return [StartRecord._make((*row.values(), True)) for row in connection.rows(query + page(limit), **parameters)]


def _lone_runs(database: Database, where: str, limit: int | None = None, **parameters: object) -> list[StartRecord]:
    query = f"SELECT run_id, job_name, kind, {_ENDING} FROM job_control WHERE {where} AND {_OUTSIDE_FLOW_RUNS}"
    with database.reading() as connection:
        rows = connection.rows(f"{query} ORDER BY started_at DESC{page(limit)}", **parameters)
    return [
        StartRecord._make((run_id, job, {"names": [job], "kind": kind}, *rest, False))
        for run_id, job, kind, *rest in map(dict.values, rows)
    ]


def _in_pieces(database: Database, query: str, ids: Collection[str]) -> list[Record]:
    """Runs a query that takes `:ids`, for a few hundred ids at a time."""
    listed = list(ids)
    pieces = (listed[first : first + _IDS_IN_A_QUERY] for first in range(0, len(listed), _IDS_IN_A_QUERY))
    with database.reading() as connection:
        return [row for piece in pieces for row in connection.rows(query, ids=piece)]


def totals(database: Database, ids: Collection[str]) -> dict[str, Totals]:
    found, sums = dict.fromkeys(ids, Totals()), ", ".join(f"SUM({name}) AS {name}" for name in Totals._fields[1:])
    query = (
        f"SELECT start_id, COUNT(*) AS runs, {sums} FROM ({_MEMBERS}) members "
        "JOIN job_control ON job_control.run_id = members.run_id GROUP BY start_id"
    )
    for start_id, *counts in map(dict.values, _in_pieces(database, query, ids)):
        found[start_id] = Totals(*map(int, counts))
    return found


def run_ids(database: Database, ids: Collection[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {start_id: [] for start_id in ids}
    for row in _in_pieces(database, f"{_MEMBERS} ORDER BY 2", ids):
        found[row["start_id"]].append(row["run_id"])
    return found


def failures(database: Database, starts: Sequence[StartRecord]) -> dict[str, list[Failure]]:
    """Returns the failures of each start.

    A group or flow only repeats the errors of its members, so it is listed only if it has no members.
    """
    found = {
        start.id: [Failure(start.name, start.id, start.error)] if start.error and not start.is_flow_run else []
        for start in starts
    }
    has_members = "EXISTS (SELECT 1 FROM flow_tasks child WHERE child.parent_id = flow_tasks.task_id)"
    failed = (
        "SELECT run_id, name, action, target, step_no, job_run_id, error FROM flow_tasks WHERE run_id IN :ids "
        f"AND status = '{Status.FAILED}' AND (job_run_id IS NOT NULL OR NOT {has_members}) ORDER BY task_id"
    )
    for task in _in_pieces(database, failed, found):
        name = task["name"] or f"step {task['step_no']}" if task["action"] == "sql" else task["target"]
        found[task["run_id"]].append(Failure(name, task["job_run_id"], task["error"] or ""))
    return found


def containing(database: Database, job_run_ids: Collection[str]) -> dict[str, tuple[str, str]]:
    """For each run that a flow run opened or resumed, the id and name of the last such flow run."""
    query = (
        "SELECT job_run_id, flow_runs.run_id, flow_runs.name FROM flow_tasks "
        "JOIN flow_runs ON flow_runs.run_id = flow_tasks.run_id WHERE job_run_id IN :ids ORDER BY task_id"
    )
    return {row["job_run_id"]: (row["run_id"], row["name"]) for row in _in_pieces(database, query, job_run_ids)}


def failed_with(database: Database, job_run_ids: Collection[str]) -> set[str]:
    """The flow runs in which one of these job runs failed."""
    query = "SELECT run_id FROM flow_tasks WHERE error IS NOT NULL AND job_run_id IN :ids"
    return {row["run_id"] for row in _in_pieces(database, query, job_run_ids)}


def outstanding_work(database: Database) -> dict[str, set[str | None]]:
    """For each flow run that may still raise events, returns the ids of the job runs that may raise them.

    None stands for work that has no job run yet.
    """
    unfinished = f"run_id IN :alive AND finished_at IS NULL AND (action <> 'group' OR status = '{WAITING}')"
    unannounced = "job_run_id IN (SELECT run_id FROM job_control WHERE announced = FALSE AND finished_at IS NOT NULL)"
    found: dict[str, set[str | None]] = {}
    with database.reading() as connection:
        open_runs = flows.find_runs(connection, status=(*RUNNING, WAITING))
        alive = [run.run_id for run in open_runs if run.status == WAITING or not flows.is_dead(connection, run)]
        # A run ends before its task does, so querying in this order misses no run that ends between the two queries.
        for pending in (unfinished, unannounced):
            for row in connection.rows(
                f"SELECT DISTINCT run_id, job_run_id FROM flow_tasks WHERE {pending}", alive=alive
            ):
                found.setdefault(row["run_id"], set()).add(row["job_run_id"])
    return found

"""Summarises a start (the runs that one request started), and compares it with earlier starts of the same thing."""

from collections.abc import Sequence
from datetime import datetime
from statistics import median
from typing import Any, NamedTuple

from oceanload.control import starts as store
from oceanload.control.database import Database
from oceanload.control.progress import running, silent_flow_runs
from oceanload.control.starts import Failure, StartRecord, Totals
from oceanload.model.catalog import Catalog
from oceanload.model.causes import Cause, group_by_cause
from oceanload.model.runs import Status
from oceanload.operate.redaction import find_redactions
from oceanload.runtime.frozen import frozen

COMPARED_WITH = 8
"""How many earlier starts make up what is usual."""
_SEARCHED = 50
STALLED = "stalled"


class Usual(NamedTuple):
    """Medians over earlier starts of the same thing."""

    starts: int
    seconds: float
    rows_changed: int
    bytes_billed: int


@frozen
class StartSummary:
    record: StartRecord
    status: str
    """The record's status, or `stalled` if the start is open and nothing is working on it."""
    totals: Totals
    causes: list[Cause[Failure]]
    """What failed, the commonest cause first."""
    earlier: list[StartRecord]
    """The starts of the same thing that `usual` is taken from, newest first."""
    usual: Usual | None

    @property
    def kind(self) -> str:
        return str(self.record.request.get("kind", "load"))

    @property
    def failed(self) -> int:
        return sum(len(cause.members) for cause in self.causes)

    @property
    def seconds(self) -> float | None:
        return _seconds(self.record) if self.record.finished_at else None

    def as_dict(self, run_ids: list[str]) -> dict[str, Any]:
        """An entry of `runs --json`."""
        record = self.record
        return {
            "id": record.id,
            "name": record.name,
            "schedule": record.request.get("schedule"),
            "kind": self.kind,
            "status": self.status,
            "started_at": _in_utc(record.started_at),
            "finished_at": record.finished_at and _in_utc(record.finished_at),
            "seconds": self.seconds,
            "run_ids": run_ids,
            "failures": [
                {
                    "cause": cause.members[0].error,
                    "jobs": [each.name for each in cause.members],
                    "run_ids": [each.run_id for each in cause.members if each.run_id],
                }
                for cause in self.causes
            ],
            **{name: count for name, count in self.totals._asdict().items() if name != "runs"},
            "rows_changed": self.totals.rows_changed,
            "usual": self.usual and self.usual._asdict(),
        }


def summarize(database: Database, catalog: Catalog, records: Sequence[StartRecord]) -> list[StartSummary]:
    earlier = {record.id: _comparable(database, record) for record in records}
    totals = store.totals(database, {*earlier, *(each.id for found in earlier.values() for each in found)})
    failures, hidden = store.failures(database, records), find_redactions(database, catalog)
    silent, alive = silent_flow_runs(database), {run.run_id for run in running(database) if run.alive}

    def summary(record: StartRecord) -> StartSummary:
        failed = failures[record.id]
        if record.error and not failed:
            failed = [Failure(record.name, None, hidden.error(record.id, record.error) or "")]
        shown = [
            each._replace(error=(hidden.error(each.run_id, each.error) or "").removeprefix(f"{each.name}: "))
            for each in failed
        ]
        causes = group_by_cause(catalog, shown, lambda each: (each.name, each.error))
        stalled = record.id in silent if record.is_flow_run else not record.finished_at and record.id not in alive
        return StartSummary(
            record._replace(error=None),
            STALLED if stalled else record.status,
            totals[record.id],
            sorted(causes, key=lambda cause: -len(cause.members)),
            earlier[record.id],
            _usual(earlier[record.id], totals),
        )

    return list(map(summary, records))


def _comparable(database: Database, record: StartRecord) -> list[StartRecord]:
    """The earlier starts with the same request, so that a resumed or narrowed run is not compared with a whole run."""

    def request(start: StartRecord) -> dict[str, Any]:
        return {name: value for name, value in start.request.items() if name not in ("request_id", "allow_deletes")}

    found = store.earlier(database, record, _SEARCHED)
    return [each for each in found if request(each) == request(record) and each.status != Status.SKIPPED][
        :COMPARED_WITH
    ]


def _usual(earlier: Sequence[StartRecord], totals: dict[str, Totals]) -> Usual | None:
    if not earlier:
        return None
    return Usual(
        len(earlier),
        round(median(map(_seconds, earlier)), 3),
        round(median(totals[each.id].rows_changed for each in earlier)),
        round(median(totals[each.id].bytes_billed for each in earlier)),
    )


def _seconds(record: StartRecord) -> float:
    return round(((record.finished_at or record.started_at) - record.started_at).total_seconds(), 3)


def _in_utc(moment: datetime) -> str:
    return f"{moment.isoformat()}Z"

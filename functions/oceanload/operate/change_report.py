"""Reads what a run changed, with the values before and after. It reads the feed or the run's change set, never ODS."""

from collections import deque
from collections.abc import Iterator
from datetime import UTC
from typing import Any

from oceanload.control import masks as mask_store
from oceanload.control import undo as undo_points
from oceanload.load import registry
from oceanload.load.expressions import one_of
from oceanload.model import masks, names
from oceanload.model.change_set import FATE
from oceanload.model.drift import Shape
from oceanload.model.job import Job
from oceanload.model.plan import from_json
from oceanload.model.runs import Run
from oceanload.model.tables import Table
from oceanload.runtime.errors import ParameterError
from oceanload.runtime.frozen import frozen
from oceanload.services import Services

Row = dict[str, Any]
_SHOWN_META = (names.DELETED_DATE, names.ARCHIVED_DATE, names.FILE)


@frozen
class Change:
    before: Row | None
    after: Row | None

    @property
    def kind(self) -> str:
        return "insert" if self.before is None else "delete" if self.after is None else "update"

    @property
    def changed(self) -> list[str]:
        """The columns whose values differ in an update. NaN equals NaN."""
        before, after = self.before or {}, self.after or {}
        return [name for name in before if after and repr(before[name]) != repr(after[name])]


@frozen
class Report:
    services: Services
    rows: str | None
    """A SELECT of the run's signed rows, or None if the rows are not stored."""
    columns: tuple[str, ...] = ()
    key: tuple[str, ...] = ()
    table: Table | None = None
    """The table that `rows` reads."""

    def changes(self, limit: int | None = None) -> Iterator[Change]:
        """Yields the changes in key order. With a limit, yields at least that many changes if the run made so many."""
        if self.rows is None:
            return
        sql, waiting = self.services.warehouse.sql, deque[Row]()
        listed, order = (", ".join(map(sql.quote, each)) for each in (self.columns, (*self.key, names.SIGN)))
        most = f" LIMIT {2 * limit:d}" if limit else ""
        for batch in self.services.warehouse.query(
            f"SELECT {listed}, {names.CHANGE} FROM ({self.rows}) ORDER BY {order}{most}"
        ):
            for row in batch.to_pylist():
                change = row.pop(names.CHANGE)
                if change == "update_before":
                    waiting.append(row)
                elif change == "update_after":
                    yield Change(waiting.popleft() if waiting else None, row)
                else:
                    yield Change(row, None) if change == "delete" else Change(None, row)


def report(services: Services, job: Job, run: Run) -> Report:
    """Finds a run's changes in the feed, or else in its change set, which is kept while the run can be undone."""
    warehouse, sql = services.warehouse, services.warehouse.sql
    if due := masks.due(job, mask_store.read(services.control, job.job_name).applied):
        raise ParameterError(f"the mask on {min(due)} has not reached the stored rows yet.", "Run the job first.")
    with services.control.reading() as connection:
        point = undo_points.of_run(connection, run.run_id)
    stored, where = warehouse.describe(job.changes_table), f"{names.CHANGE_RUN_ID} = {sql.string(run.run_id)}"
    if run.changed_at:
        # With this condition BigQuery reads only one partition.
        where += f" AND {names.CHANGED_AT} = {sql.literal(run.changed_at.replace(tzinfo=UTC))}"
    if not (registry.is_feed(stored) and run.changes_logged) and point and point.changes and point.stage != "spent":
        stored = warehouse.describe(point.changes.table)
        where = f"{names.CHANGE} IS NOT NULL AND NOT {one_of(FATE, point.changes.held)}"
    if stored is None or not stored.find(names.CHANGE):
        return Report(services, None)
    accepted = services.runs.state(job.job_name).get("accepted_schema")
    key = tuple(name for name in (from_json(Shape, accepted).key if accepted else ()) if stored.find(name))
    return Report(services, f"SELECT * FROM {sql.table(stored.name)} WHERE {where}", shown_columns(stored), key, stored)


def shown_columns(table: Table) -> tuple[str, ...]:
    return tuple(c.name for c in table.columns if not c.name.startswith("meta_") or c.name in _SHOWN_META)

"""Stores and reads the commit points that transaction control recorded for a run."""

from typing import Any, NamedTuple

from oceanload.control.connection import Connection
from oceanload.control.database import Database
from oceanload.control.tables import Table
from oceanload.control.tables.transactions import commit_points, commit_totals


class Total(NamedTuple):
    outcome: str
    transactions: int
    row_count: int


class Point(NamedTuple):
    """The end of one transaction. Transactions and rows count from 1, in the order that the expression saw."""

    number: int
    outcome: str
    ended_by: str
    first_row: int
    row_count: int
    last_key: str


class Trace(NamedTuple):
    step: str
    """The name of a step of the job's mapping, or blank for the job's own transaction control."""
    totals: list[Total]
    points: list[Point]


def write(connection: Connection, run_id: str, trace: Trace) -> None:
    """Stores a trace in place of any earlier one for the same run and step, so the call can be repeated."""
    own = {"run_id": run_id, "step": trace.step}
    for table, records in ((commit_totals, trace.totals), (commit_points, trace.points)):
        connection.execute(f"DELETE FROM {table.name} WHERE run_id = :run_id AND step = :step", **own)
        connection.insert(table, *(own | record._asdict() for record in records))


def read(database: Database, run_id: str) -> list[Trace]:
    def rows(table: Table, fields: tuple[str, ...]) -> list[list[Any]]:
        found = connection.rows(f"{table.select} WHERE run_id = :run ORDER BY {', '.join(table.key)}", run=run_id)
        return [[row[name] for name in ("step", *fields)] for row in found]

    traces: dict[str, Trace] = {}
    with database.reading() as connection:
        for step, *total in rows(commit_totals, Total._fields):
            traces.setdefault(step, Trace(step, [], [])).totals.append(Total(*total))
        for step, *point in rows(commit_points, Point._fields):
            traces.setdefault(step, Trace(step, [], [])).points.append(Point(*point))
    return list(traces.values())

"""The table of watermarks, `STG.incremental_loading`. People may edit it, and another loader may have made it."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from datetime import UTC, date, datetime, time
from typing import Any, NamedTuple

from oceanload.load.jobs import Jobs
from oceanload.model import types
from oceanload.model.delta import Mark
from oceanload.model.names import WATERMARKS
from oceanload.model.plan import Watermark
from oceanload.model.tables import Column
from oceanload.runtime.errors import OceanloadError
from oceanload.runtime.frozen import frozen
from oceanload.warehouse.base import Script, Stored, Warehouse
from oceanload.warehouse.dialect import Dialect, Layout

KEY, DATE, VALUE, FINGERPRINT = "SOURCE_TABLE", "meta_last_process_date", "meta_last_process_value", "meta_fingerprint"
DIGITS = Column("meta_last_process_digits", types.TEXT)
"""A column that holds a counter too large for 64 bits. It is added when needed, and read if `VALUE` is at its limit."""
_LOWEST, _HIGHEST = -(2**63), 2**63 - 1
JOB = "watermark"
"""The name of the warehouse job that moves a run's watermark."""
COLUMNS = (
    Column(KEY, types.TEXT),
    Column(DATE, types.DATETIME),
    Column(VALUE, types.INTEGER),
    Column(FINGERPRINT, types.TEXT),
)


class Move(NamedTuple):
    """A wanted change to one watermark. With an integer mark, `to_date` is stored only to tell when the row was set."""

    key: str
    before: Watermark | None
    mark: Mark | None
    fingerprint: str | None
    to_date: datetime

    @property
    def cells(self) -> tuple[datetime | None, int | None]:
        return (self.to_date, self.mark) if isinstance(self.mark, int) else (self.mark, None)

    @property
    def digits(self) -> str | None:
        return str(self.mark) if isinstance(self.mark, int) and not _LOWEST < self.mark < _HIGHEST else None


@frozen
class Table:
    """A snapshot of the watermarks. A row is parsed only when it is asked for, so a bad row fails only its own job."""

    sql: Dialect
    stored: Stored | None
    rows: dict[str, list[dict[str, Any]]]

    def get(self, key: str) -> Watermark | None:
        rows = self.rows.get(key.lower())
        return _watermark(self.sql, rows) if rows else None

    def shows(self, move: Move) -> bool:
        moment, number = move.cells
        if moment and self.stored and self.stored.column(DATE).type == types.DATE:
            moment = datetime.combine(moment, time())
        found = self.get(move.key)
        return found is not None and (found.date, found.value, found.fingerprint) == (moment, number, move.fingerprint)


_known: ContextVar[Table | None] = ContextVar("watermarks", default=None)


def scan(warehouse: Warehouse) -> Table:
    stored, rows = warehouse.scan(WATERMARKS) or (None, [])
    if stored and not (stored.find(KEY) and stored.find(DATE)):
        raise OceanloadError(f"{WATERMARKS} needs the columns {KEY} and {DATE}.", "Add them, or drop the table.")
    grouped: dict[str, list[dict[str, Any]]] = {}
    for row in rows:
        cells = {name.lower(): value for name, value in row.items()}
        grouped.setdefault((cells[KEY.lower()] or "").strip().lower(), []).append(cells)
    return Table(warehouse.sql, stored, grouped)


@contextmanager
def reading_from(table: Table | None) -> Iterator[None]:
    """Makes `read` answer from the snapshot `table` within the block.

    A row that has been edited since is not overwritten, because a move first checks that the row is unchanged.
    """
    token = _known.set(table)
    try:
        yield
    finally:
        _known.reset(token)


def read_all(warehouse: Warehouse) -> dict[str, Watermark]:
    """The watermarks by lower-case key. If a key has several rows, the earliest watermark counts."""
    return {key: _watermark(warehouse.sql, rows) for key, rows in scan(warehouse).rows.items()}


def read(warehouse: Warehouse, key: str) -> Watermark | None:
    return (_known.get() or scan(warehouse)).get(key)


def move(
    jobs: Jobs, key: str, before: Watermark | None, mark: Mark | None, fingerprint: str | None, to_date: datetime
) -> bool:
    """Moves the watermark if its row is still as the run found it. Returns whether the row has the new value."""
    warehouse, wanted = jobs.services.warehouse, Move(key, before, mark, fingerprint, to_date)
    outcome = jobs.perform(JOB, lambda: script(warehouse.sql, prepare(jobs, [wanted]), [wanted]))
    # A batch may have moved the row, and died before recording that.
    return outcome.inserted + outcome.updated > 0 or scan(warehouse).shows(wanted)


def prepare(jobs: Jobs, moves: Sequence[Move]) -> Stored:
    """Creates the table, or adds the columns that a table made by another loader lacks."""
    warehouse = jobs.services.warehouse
    found = warehouse.describe(WATERMARKS)
    if found is None:
        warehouse.ensure_dataset(WATERMARKS)
    statements = _table_statements(warehouse.sql, found)
    jobs.perform("watermark_table", lambda: Script(tuple(statements)) if statements else None)
    stored = found or Stored(WATERMARKS, COLUMNS)
    if stored.find(DIGITS.name) or not any(each.digits for each in moves):
        return stored
    jobs.perform("watermark_digits", lambda: Script(tuple(warehouse.sql.add_columns(WATERMARKS, [DIGITS])), writes=()))
    return replace(stored, columns=(*stored.columns, DIGITS))


def ensure_table(warehouse: Warehouse) -> None:
    warehouse.ensure_dataset(WATERMARKS)
    if statements := _table_statements(warehouse.sql, warehouse.describe(WATERMARKS)):
        warehouse.perform(f"oceanload_init_{uuid.uuid4().hex}", Script(tuple(statements), writes=()))


def _table_statements(sql: Dialect, stored: Stored | None) -> list[str]:
    """Statements that create the table or add its missing columns. Several first loads may run them at once."""
    if stored is None:
        return [sql.create(WATERMARKS, COLUMNS, Layout())[0].replace("TABLE", "TABLE IF NOT EXISTS", 1)]
    return sql.add_columns(WATERMARKS, [column for column in COLUMNS if not stored.find(column.name)])


def script(sql: Dialect, stored: Stored, moves: Sequence[Move]) -> Script:
    """Changes only the rows that are still as their runs found them, so it is safe to repeat."""
    table, folded = sql.table(WATERMARKS), f"LOWER(TRIM({KEY}))"
    kinds = {DATE: stored.column(DATE).type, VALUE: types.INTEGER, FINGERPRINT: types.TEXT}
    kinds |= {DIGITS.name: DIGITS.type} if stored.find(DIGITS.name) else {}
    old, new, statements = [], [], []
    for each in moves:
        moment, number = each.cells
        limited = number and max(_LOWEST, min(number, _HIGHEST))
        cells = zip(kinds.items(), (moment, limited, each.fingerprint, each.digits), strict=False)
        values = {name: sql.cast(sql.literal(cell), kind) for (name, kind), cell in cells}
        if each.before:
            old.append((sql.string(each.key.lower()), each.before.unchanged, values))
        else:
            named = {"folded": sql.string(each.key.lower()), KEY: sql.string(each.key)} | values
            new.append("SELECT " + ", ".join(f"{value} AS {name}" for name, value in named.items()))
    if old:
        cases = {name: " ".join(f"WHEN {key} THEN {values[name]}" for key, _, values in old) for name in kinds}
        assignments = ", ".join(f"{name} = CASE {folded} {whens} END" for name, whens in cases.items())
        unchanged = " OR ".join(f"({folded} = {key} AND ({condition}))" for key, condition, _ in old)
        statements.append(f"UPDATE {table} SET {assignments} WHERE {unchanged}")
    if new:
        names, present = ", ".join([KEY, *kinds]), f"SELECT {folded} FROM {table} WHERE {KEY} IS NOT NULL"
        rows = f"SELECT {names} FROM ({' UNION ALL '.join(new)}) WHERE folded NOT IN ({present})"
        statements.append(f"INSERT INTO {table} ({names}) {rows}")
    return Script(tuple(statements), writes=())


def _watermark(sql: Dialect, rows: list[dict[str, Any]]) -> Watermark:
    def holds(name: str, value: Any) -> str:
        return f"{name} IS NULL" if value is None else f"{name} = {sql.literal(value)}"

    unchanged = " OR ".join(f"({holds(DATE, row[DATE])} AND {holds(VALUE, row.get(VALUE))})" for row in rows)
    first = min(rows, key=lambda row: (_moment(row) or datetime.min, row.get(VALUE) or 0))
    value, digits = first.get(VALUE), first.get(DIGITS.name) or ""
    if value in (_LOWEST, _HIGHEST) and digits.removeprefix("-").isdecimal():
        value = int(digits)
    return Watermark(_moment(first), value, first.get(FINGERPRINT) or None, unchanged)


def _moment(row: dict[str, Any]) -> datetime | None:
    value = row[DATE]
    try:
        if isinstance(value, str):
            value = datetime.fromisoformat(value.strip().removesuffix(" UTC")) if value.strip() else None
        if isinstance(value, datetime):
            return value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
        if isinstance(value, date):
            return datetime.combine(value, time())
        if value is None:
            return None
    except ValueError:
        pass
    raise OceanloadError(
        f"{DATE} of {row[KEY.lower()]} in {WATERMARKS} is {value!r}.", "Set it like 2026-01-31 14:00:00."
    )

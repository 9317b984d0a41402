"""Builds the statements that apply a change set to ODS, `<ods_table>_deleted` and the feed.

Each list of statements is safe to repeat.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime

from oceanload.load import expressions
from oceanload.load.expressions import among, column, insert, one_of
from oceanload.model import names
from oceanload.model.change_set import FATE, ChangeSet, Fate, Listed
from oceanload.model.layout import MARKS
from oceanload.warehouse.dialect import Dialect

FORWARD, BACKWARD = 1, -1
MOVED = (Fate.GONE, Fate.SWEPT)
"""The fates whose rows go from ODS to `<ods_table>_deleted` under `move`."""
_INVERSE = {"insert": "delete", "delete": "insert", "update_before": "update_after", "update_after": "update_before"}


def to_ods(sql: Dialect, changes: ChangeSet, direction: int) -> list[str]:
    """Statements that delete the ODS rows of every identity in the change set, and insert its rows of one sign.

    `direction` is that sign: `FORWARD` applies the change set, and `BACKWARD` undoes it.
    """
    table, touched = sql.table(changes.table), _touched(sql, changes, f"{names.SIGN} != 0")
    current = "TRUE"
    if changes.versioned_at:
        current = f"(t.{names.VALID_TO} IS NULL OR t.{names.VALID_TO} = {sql.literal(changes.versioned_at)})"
    statements = [f"DELETE FROM {sql.table(changes.ods_table)} AS t WHERE {changes.within} AND {current} AND {touched}"]
    if sql.atomic_scripts and direction == FORWARD and not changes.before:
        statements = []
    values = {name: column(sql, name, "t") for name in changes.columns}
    rows = f"FROM {table} AS t WHERE {names.SIGN} = {direction} AND {_applied(changes)}"
    statements.append(insert(sql, changes.ods_table, values, rows))
    if changes.held:
        # A held row that shares its identity with a row that changes was deleted too, and is put back.
        held = f"FROM {table} AS t WHERE {names.SIGN} = -1 AND NOT {_applied(changes)} AND {touched}"
        statements.append(insert(sql, changes.ods_table, values, held))
    if changes.versioned_at and direction == FORWARD and changes.count(Fate.CHANGED, Fate.GONE, Fate.REPEATED):
        now = sql.literal(changes.versioned_at)
        stamp = f"COALESCE(t.{names.DELETED_DATE}, IF({FATE} = '{Fate.GONE}', {now}, NULL))"
        closed = values | {names.VALID_TO: now, names.IS_CURRENT: "FALSE", names.DELETED_DATE: stamp}
        ended = (
            f"{names.SIGN} = -1 AND {one_of(FATE, (Fate.CHANGED, Fate.GONE, Fate.REPEATED))} AND {_applied(changes)}"
        )
        statements.append(insert(sql, changes.ods_table, closed, f"FROM {table} AS t WHERE {ended}"))
    return statements


def in_deleted(sql: Dialect, changes: ChangeSet, now: datetime) -> str:
    """A condition for the rows `t` of `<ods_table>_deleted` that the change set replaces, restores or adds."""
    if changes.keyed:
        return _touched(sql, changes, "TRUE")
    identity, stamp = expressions.identity(sql, changes.identity), MARKS[0]
    moved = (
        f"SELECT {identity} || {sql.text(_stamp(sql, now, ''), stamp.type)} FROM {sql.table(changes.table)} "
        f"WHERE {names.SIGN} = -1 AND {one_of(FATE, MOVED)} AND {_applied(changes)}"
    )
    own = f"{expressions.identity(sql, changes.identity, 't')} || {sql.text(f't.{stamp.name}', stamp.type)}"
    return f"({own} IN ({moved}) OR {_touched(sql, changes, one_of(FATE, [Fate.RESTORED]))})"


def to_deleted(
    sql: Dialect, changes: ChangeSet, table: str, columns: Sequence[str], now: datetime, moves: bool
) -> list[str]:
    """Statements that update `<ods_table>_deleted`. A key that is in ODS after the run is removed from that table.

    With `moves`, the rows that leave ODS are inserted there.
    """
    statements = [f"DELETE FROM {sql.table(table)} AS t WHERE {in_deleted(sql, changes, now)}"]
    if moves:
        values = {name: column(sql, name, "t") for name in columns} | {names.DELETED_DATE: _stamp(sql, now, "t")}
        leaving = f"({names.SIGN} = 0 OR ({names.SIGN} = -1 AND {one_of(FATE, MOVED)})) AND {_applied(changes)}"
        statements.append(insert(sql, table, values, f"FROM {sql.table(changes.table)} AS t WHERE {leaving}"))
    return statements


def to_feed(
    sql: Dialect, changes: ChangeSet, table: str, columns: Mapping[str, str], run_id: str, at: datetime, direction: int
) -> str:
    """A statement that appends the change set to the feed, unless an earlier attempt already did.

    `columns` maps the feed's column names to those of the change set.
    """
    run, moment = sql.string(run_id), sql.literal(at)
    inverse = " ".join(f"WHEN '{change}' THEN '{opposite}'" for change, opposite in _INVERSE.items())
    values = {name: column(sql, own, "t") for name, own in columns.items()} | {
        names.CHANGE: f"t.{names.CHANGE}" if direction == FORWARD else f"CASE t.{names.CHANGE} {inverse} END",
        names.SIGN: f"{direction} * t.{names.SIGN}",
        names.CHANGE_RUN_ID: run,
        names.CHANGED_AT: moment,
    }
    rows = f"t.{names.CHANGE} IS NOT NULL AND {_applied(changes)}"
    if direction == BACKWARD or not sql.atomic_scripts:
        logged = f"{names.CHANGED_AT} = {moment} AND {names.CHANGE_RUN_ID} = {run}"
        rows += f" AND (SELECT COUNT(*) FROM {sql.table(table)} WHERE {logged}) = 0"
    return insert(sql, table, values, f"FROM {sql.table(changes.table)} AS t WHERE {rows}")


def _applied(changes: ChangeSet) -> str:
    return f"NOT {one_of(FATE, changes.held)}"


def _stamp(sql: Dialect, now: datetime, alias: str) -> str:
    return f"COALESCE({column(sql, names.DELETED_DATE, alias)}, {sql.literal(now)})"


def _touched(sql: Dialect, changes: ChangeSet, where: str) -> str:
    """A condition that the row `t` has the same identity as a row of the change set that is not held."""
    rows = f"(SELECT * FROM {sql.table(changes.table)} WHERE {where} AND {_applied(changes)})"
    if changes.keyed:
        return expressions.has_match(sql, rows, changes.identity)
    return among(sql, Listed(rows, changes.identity))

"""Compares rows by key.

The first query (`locate_statements`) reads only keys, marks and dates. It lists the rows of ODS that must change
although no row was read for them, and finds the partitions of all affected rows. The second query (`select`) pairs
those keys, and the rows that were read, with the rows of ODS in those partitions.
"""

from dataclasses import replace

from oceanload.load import expressions, partitions
from oceanload.load.compare import pairs
from oceanload.load.expressions import among, any_holds, column, groupable, has_match, listed, same
from oceanload.model import names, types
from oceanload.model.change_set import CERTAIN, FATE, Extract, Fate, Listed, Policy, Target
from oceanload.model.tables import Column
from oceanload.runtime.frozen import frozen
from oceanload.warehouse.dialect import Dialect

_ALL_COPIES = 2**62


@frozen
class Located:
    """What the first query found."""

    table: str | None = None
    """The scratch table of the keys that have a fate, or None if there are no such keys."""
    repeats: bool = False
    """ODS has a key more than once."""
    has_null_keys: bool | None = None
    """Whether any affected key contains a NULL. None if the first query did not run."""
    within: str = "TRUE"
    """A condition that names the partitions of the affected rows `t`."""


def needs_locating(sql: Dialect, target: Target, extract: Extract) -> bool:
    """Whether the first query has to run.

    BigQuery prunes clusters only on a plain equality, so there it is worth a query to learn that no key is NULL.
    """
    prunes = sql.has_layout and (target.partitioning or any(each.nullable for each in target.key))
    return bool(extract.scope or target.may_repeat_keys or prunes)


def missing_rows(sql: Dialect, target: Target, extract: Extract) -> str:
    """A SELECT of the rows of ODS that are in scope, and that the source no longer shows."""
    absent = "".join(f" AND NOT {has_match(sql, relation, target.key)}" for relation in extract.present)
    return f"SELECT * FROM ({target.current}) AS t WHERE {expressions.in_scope(sql, extract.scope)}{absent}"


def locate_statements(sql: Dialect, target: Target, policy: Policy, extract: Extract, table: str) -> tuple[str, str]:
    """The first query: a statement that fills `table`, and a SELECT of the counts that `parse_located` parses."""
    key, period, ods = listed(sql, target.key, "t"), partitions.period(sql, target, "t"), f"({target.current}) AS t"

    def found(fate: str, source: str, certain: str = "FALSE") -> str:
        return f"SELECT {key}, {fate} AS {FATE}, {certain} AS {CERTAIN}, {period} AS meta_period FROM {source}"

    certain, aged = any_holds([among(sql, each) for each in extract.deleted]), extract.aged and among(sql, extract.aged)
    known = f"{certain} AS {CERTAIN}, {aged or 'FALSE'} AS meta_aged"
    judged = f"(SELECT t.*, {known} FROM ({missing_rows(sql, target, extract)}) AS t) AS t"
    parts = [found(pairs.missing_fate(target, policy, f"t.{CERTAIN}", "t.meta_aged"), judged, f"t.{CERTAIN}")]
    if policy.takes_over and extract.present:
        shown = " UNION ALL ".join(f"SELECT {listed(sql, target.key)} FROM {each}" for each in extract.present)
        theirs = f"t.{names.RUN_ID} IS NULL AND {has_match(sql, f'({shown})', target.key)}"
        parts.append(found(f"'{Fate.RELABELLED}'", f"{ods} WHERE {theirs}"))
    if target.may_repeat_keys:
        twice = f"(SELECT {key} FROM {ods} GROUP BY {key} HAVING COUNT(*) > 1)"
        parts.append(found(f"'{Fate.SAME}'", f"{ods} WHERE {has_match(sql, twice, _null_safe(target.key))}"))
    select = f"SELECT * FROM ({' UNION ALL '.join(parts)}) WHERE {FATE} IS NOT NULL"
    read = f"({_read(sql, target, extract, listed(sql, target.key))})"
    if target.partitioning and not extract.is_whole:
        in_key = target.partitioning[0].name in (each.name for each in target.key)
        source = f"{read} AS t" if in_key else f"{ods} WHERE {has_match(sql, read, target.key)}"
        nothing = ", ".join(sql.cast("NULL", of) for of in (*(each.type for each in target.key), types.TEXT))
        select += f" UNION ALL SELECT DISTINCT {nothing}, FALSE, {period} FROM {source}"
    name, null_key = sql.table(table), any_holds([f"{sql.quote(each.name)} IS NULL" for each in target.key])
    counts = (
        f"SELECT 'keys', COUNT({FATE}) FROM {name} UNION ALL "
        f"SELECT 'repeats', COUNT(*) FROM {name} WHERE {FATE} = '{Fate.SAME}' UNION ALL "
        f"SELECT 'nulls', COUNT(*) FROM {name} WHERE {FATE} IS NOT NULL AND {null_key}"
    )
    if any(each.nullable for each in target.key):
        counts += f" UNION ALL SELECT 'nulls read', COUNT(*) FROM {read} WHERE {null_key}"
    if target.partitioning:
        counts += f" UNION ALL SELECT DISTINCT meta_period, -1 FROM {name}"
    return f"CREATE OR REPLACE TABLE {name} AS {select}", counts


def parse_located(
    sql: Dialect, target: Target, extract: Extract, table: str, rows: list[list[str | int | None]]
) -> Located:
    counts = {name: count for name, count in rows if count != -1}
    periods = [None if name is None else str(name) for name, count in rows if count == -1]
    return Located(
        table if counts["keys"] else None,
        bool(counts["repeats"]),
        bool(counts["nulls"] or counts.get("nulls read")),
        "TRUE" if extract.is_whole else partitions.condition(sql, target, periods),
    )


def differing_rows(sql: Dialect, target: Target, policy: Policy, rows: str) -> str:
    """A SELECT of those `rows` that would change the values in ODS. `rows` must have one row for each key."""
    fate = _fate_of_read(sql, replace(target, stamp=()), replace(policy, wins="TRUE", on_missing="delete"))
    return (
        f"SELECT s.* FROM ({rows}) AS s LEFT JOIN (SELECT *, TRUE AS meta_in_ods FROM ({target.current})) AS t "
        f"ON {same(sql, target.key)} WHERE {fate} != '{Fate.RELABELLED}'"
    )


def select(sql: Dialect, target: Target, policy: Policy, extract: Extract, found: Located) -> str:
    """A SELECT of the change set."""
    key = with_nulls(target.key, found.has_null_keys)
    numbered = found.repeats or extract.has_copies
    read, held = _candidates(sql, target, policy, extract, found), f"({target.current}) AS t WHERE {found.within}"
    on, copy = same(sql, key), "1"
    if numbered:
        # Of several ODS rows with one key, prefer to keep a live row, and then the row that oceanload wrote last.
        order = f"{pairs.is_live(policy)} DESC, t.{names.RUN_ID} DESC NULLS LAST"
        copy = f"ROW_NUMBER() OVER (PARTITION BY {groupable(sql, key, 't')} ORDER BY {order})"
        held += f" AND {has_match(sql, f'({read})', key)}"
        on += " AND (t.meta_copy = s.meta_copy OR (t.meta_copy > s.meta_copy AND s.meta_last))"
    fate = (
        f"CASE WHEN t.meta_copy > s.meta_copies THEN '{Fate.REPEATED}' "
        f"WHEN s.{FATE} IS NOT NULL THEN IF(t.meta_in_ods, NULLIF(s.{FATE}, '{Fate.SAME}'), NULL) "
        f"ELSE {_fate_of_read(sql, target, policy)} END"
    )
    takes_stamp = f"s.{FATE} IS NULL AND (t.meta_in_ods IS NULL OR {policy.wins})"
    stamps = {c.name: f"IF({takes_stamp}, s.{c.name}, t.{c.name})" for c in target.stamp}
    row_id = f", {expressions.identity(sql, key, 's')} AS meta_id" if numbered else ""
    paired = (
        f"SELECT {pairs.values(sql, target, stamps)}, t.meta_in_ods IS NOT NULL AS meta_in_ods, "
        f"{policy.flagged} AS meta_flagged, s.{pairs.LISTED}, s.{CERTAIN}, {fate} AS {FATE}{row_id}\n"
        f"FROM ({read}) AS s LEFT JOIN (SELECT t.*, TRUE AS meta_in_ods, {copy} AS meta_copy FROM {held}) AS t ON {on}"
    )
    changed = (
        pairs.with_unchanged_copies(sql, paired) if numbered else f"SELECT * FROM ({paired}) WHERE {FATE} IS NOT NULL"
    )
    if policy.restores and target.deleted:
        taken = [f"({target.current})", *extract.present]
        back = " AND ".join(f"NOT {has_match(sql, each, _null_safe(key))}" for each in taken)
        latest = f"ROW_NUMBER() OVER (PARTITION BY {groupable(sql, key, 't')} ORDER BY {names.DELETED_DATE} DESC) = 1"
        rows = f"SELECT * FROM ({target.deleted}) AS t WHERE {back} QUALIFY {latest}"
        changed += f"\nUNION ALL {pairs.restored(sql, target, rows)}"
    return pairs.signed_rows(sql, target, policy, changed)


def with_nulls(key: tuple[Column, ...], has_nulls: bool | None) -> tuple[Column, ...]:
    """The key's columns, marked nullable only if the rows at hand have NULL keys.

    A float column always counts as nullable, because on BigQuery NaN, like NULL, does not equal itself.
    """
    return key if has_nulls is None else tuple(replace(c, nullable=has_nulls or c.type.kind == "float") for c in key)


def _null_safe(key: tuple[Column, ...]) -> tuple[Column, ...]:
    return with_nulls(key, True)


def _read(sql: Dialect, target: Target, extract: Extract, values: str, flags: tuple[str, str] = ("", "")) -> str:
    """A SELECT of `values` from the staged rows and from the rows that were read only to compare."""
    select = f"SELECT {values}{flags[0]} FROM ({extract.rows})"
    return select + (f" UNION ALL SELECT {values}{flags[1]} FROM ({extract.compared})" if extract.compared else "")


def _candidates(sql: Dialect, target: Target, policy: Policy, extract: Extract, found: Located) -> str:
    """A SELECT of the rows that were read, and of the located keys that are not among them."""
    columns = (*target.fields, *target.stamp, Column(names.STG_INSERT_DATE, types.DATETIME))
    read = _read(sql, target, extract, listed(sql, columns), (f", FALSE AS {pairs.LISTED}", ", TRUE"))
    copy = copies = "1"
    if extract.has_copies:
        by_key = f"OVER (PARTITION BY {groupable(sql, target.key)})"
        copy, copies = f"ROW_NUMBER() {by_key}", f"COUNT(*) {by_key}"
    numbered = f"SELECT *, {copy} AS meta_copy, {copies} AS meta_copies FROM ({read})"
    select = (
        f"SELECT *, meta_copy = meta_copies AS meta_last, {sql.cast('NULL', types.TEXT)} AS {FATE}, FALSE AS {CERTAIN} "
        f"FROM ({numbered})"
    )
    if found.table is None:
        return select
    in_key, key = {each.name for each in target.key}, listed(sql, target.key, "t")
    values = ", ".join(column(sql, c.name, "t") if c.name in in_key else sql.cast("NULL", c.type) for c in columns)
    unread = f" AND NOT {has_match(sql, f'({read})', target.key)}" if found.repeats or policy.takes_over else ""
    return (
        f"{select}\nUNION ALL SELECT {values}, FALSE, 1, {_ALL_COPIES if policy.keeps_copies else 1}, TRUE, "
        f"MIN({FATE}), MAX({CERTAIN}) FROM {sql.table(found.table)} AS t WHERE {FATE} IS NOT NULL{unread} "
        f"GROUP BY {key}"
    )


def _fate_of_read(sql: Dialect, target: Target, policy: Policy) -> str:
    """SQL for the fate of the row `s` that was read, given the ODS row `t` with its key. NULL means no change."""
    in_key, removed = {each.name for each in target.key}, policy.flagged if policy.removes_flagged else "FALSE"

    def any_differs(columns: tuple[Column, ...]) -> str:
        compared = (each.name for each in columns if each.name not in in_key)
        return any_holds([f"({column(sql, name, 't')} IS DISTINCT FROM {column(sql, name, 's')})" for name in compared])

    # A new row that is already flagged as deleted goes straight to `<ods_table>_deleted`, unless it is there.
    moves = policy.removes_flagged and policy.on_missing == "move" and policy.flagged != "FALSE"
    known = among(sql, Listed(f"({target.deleted})", target.key), "s") if moves and target.deleted else "FALSE"
    return f"""CASE WHEN t.meta_in_ods IS NULL THEN
    CASE WHEN NOT {removed} THEN '{Fate.NEW}' WHEN {f"NOT {known}" if moves else "FALSE"} THEN '{Fate.FLAGGED}' END
  WHEN NOT COALESCE({policy.wins}, FALSE) THEN NULL
  WHEN {removed} THEN '{Fate.FLAGGED}'
  WHEN {any_differs(target.fields)} OR (t.{names.DELETED_DATE} IS NOT NULL) != {policy.flagged} THEN '{Fate.CHANGED}'
  WHEN t.{names.ARCHIVED_DATE} IS NOT NULL THEN '{Fate.RETURNED}'
  WHEN t.{names.RUN_ID} IS NULL OR {any_differs(target.stamp)} THEN '{Fate.RELABELLED}' END"""

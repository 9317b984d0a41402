"""Compares an extract with ODS once, stores the change set, and reads its counts."""

from datetime import UTC, datetime
from typing import Any

from oceanload.load import expressions, partitions
from oceanload.load.compare import keyed, keyless, pairs
from oceanload.load.context import Load
from oceanload.load.expressions import has_match, parse_checksum
from oceanload.model import names, types
from oceanload.model.change_set import FATE, MARKING, ChangeSet, Extract, Fate, Policy, Target
from oceanload.model.layout import stg_columns
from oceanload.model.plan import digest
from oceanload.runtime.frozen import frozen

JOB = "compare"
SCRATCH = ("changes", "located")
"""The scratch tables: the change set until it is applied, and what the comparison's first query found."""


@frozen
class Comparison:
    changes: ChangeSet
    staged: int
    """How many of the run's rows STG holds."""
    added: int
    """How many of the staged rows the comparison itself added: rows that were read only to compare, and differ."""
    live: int
    """How many live rows ODS has. They are counted only if rows may be missing from the source; otherwise this is 0."""
    live_missing: int
    in_deleted: int
    """How many rows of `<ods_table>_deleted` share an identity with the change set."""
    moved_flagged: int
    """How many flagged rows go to `<ods_table>_deleted`."""
    removals_digest: str
    """A digest of the missing rows. It changes whenever a different set of rows is missing."""


def compare(load: Load, target: Target, policy: Policy, extract: Extract) -> Comparison:
    sql, (table, first_table) = load.sql, map(load.scratch, SCRATCH)
    statements, may_lose = [], bool(extract.scope)
    if target.key:
        found = keyed.Located()
        if keyed.needs_locating(sql, target, extract):
            rows = load.jobs.sql("locate", *keyed.locate_statements(sql, target, policy, extract, first_table)).rows
            found = keyed.parse_located(sql, target, extract, first_table, rows)
        select, may_lose = keyed.select(sql, target, policy, extract, found), found.table is not None
    else:
        statements = [
            f"CREATE OR REPLACE TABLE {sql.table(first_table)} AS {keyless.tally(sql, target, policy, extract)}"
        ]
        select = keyless.select(sql, target, policy, extract, first_table)
    statements.append(f"CREATE OR REPLACE TABLE {sql.table(table)} AS {select}")
    if extract.compared:
        differs = has_match(sql, f"(SELECT * FROM {sql.table(table)} WHERE {pairs.LISTED})", target.key, "s")
        values = {column.name: load.column(column.name, "s") for column in stg_columns(load.plan)}
        statements.append(
            expressions.insert(sql, load.job.stg_table, values, f"FROM ({extract.compared}) AS s WHERE {differs}")
        )
    rows = load.jobs.sql(JOB, *statements, _statistics_query(load, target, sql.table(table), may_lose)).rows
    return _parse_statistics(load, target, policy, extract, rows)


def _statistics_query(load: Load, target: Target, table: str, may_lose: bool) -> str:
    """A SELECT of the change set's statistics. Each row has a name, a text, a sign and a count."""
    sql, nothing = load.sql, load.sql.cast("NULL", types.TEXT)
    is_live = f"{names.DELETED_DATE} IS NULL AND {names.ARCHIVED_DATE} IS NULL"
    missing = expressions.one_of(FATE, (Fate.GONE, Fate.ARCHIVED, Fate.FORMER))
    null_key = expressions.any_holds([f"{sql.quote(column.name)} IS NULL" for column in target.key])
    counted = {
        "staged": f"{load.stg} WHERE {load.own}",
        "added": f"{table} WHERE {pairs.LISTED}",
        "nulls": f"{table} WHERE {null_key}",
        "live_missing": f"{table} WHERE {names.SIGN} = -1 AND {missing} AND {is_live}",
    }
    if may_lose:
        counted["live"] = f"({target.current}) WHERE {is_live}"
    if target.deleted:
        shared = keyed.with_nulls(target.identity, True)
        counted["in_deleted"] = f"({target.deleted}) AS t WHERE {has_match(sql, table, shared)}"
    checksum = expressions.checksum(sql, target.columns, names.SIGN)
    selects = [
        f"SELECT {FATE}, {checksum}, {names.SIGN}, COUNT(*) FROM {table} GROUP BY {FATE}, {names.SIGN}",
        f"SELECT 'now', {sql.text('CURRENT_TIMESTAMP', types.TIMESTAMP)}, NULL, 0",
        *(f"SELECT '{name}', {nothing}, NULL, COUNT(*) FROM {rows}" for name, rows in counted.items()),
    ]
    if target.partitioning:
        selects.append(f"SELECT DISTINCT 'period', {partitions.period(sql, target)}, NULL, 0 FROM {table}")
    return "\nUNION ALL ".join(selects)


def _parse_statistics(
    load: Load, target: Target, policy: Policy, extract: Extract, rows: list[list[Any]]
) -> Comparison:
    counts = {name: count for name, _, sign, count in rows if sign is None}
    by_sign = {side: {fate: count for fate, _, sign, count in rows if sign == side} for side in (-1, 0, 1)}
    checksums: dict[str, int] = {}
    for fate, text, sign, _ in rows:
        if sign:
            checksums[fate] = checksums.get(fate, 0) + parse_checksum(text)
    within = partitions.condition(load.sql, target, [text for name, text, _, _ in rows if name == "period"])
    if extract.within != "TRUE":
        # A row that the run adds may lie outside the part of ODS that it was compared with.
        within += f" AND ({extract.within} OR t.{names.RUN_ID} = {load.sql.string(policy.run_id)})"
    now = datetime.fromisoformat(next(text for name, text, _, _ in rows if name == "now")).replace(tzinfo=UTC)
    changes = ChangeSet(
        table=load.scratch(SCRATCH[0]),
        ods_table=target.table,
        columns=tuple(column.name for column in target.columns),
        identity=keyed.with_nulls(target.key, bool(counts["nulls"])) or target.identity,
        keyed=bool(target.key),
        versioned_at=policy.now if target.history else None,
        changed_at=now,
        before=by_sign[-1],
        after=by_sign[1],
        checksums=checksums,
        within=within,
    )
    removals = sorted(text for fate, text, sign, _ in rows if sign == -1 and fate in (Fate.GONE, *MARKING))
    counted = {name: counts.get(name, 0) for name in ("staged", "added", "live", "live_missing", "in_deleted")}
    return Comparison(
        changes, moved_flagged=by_sign[0].get(Fate.FLAGGED, 0), removals_digest=digest(removals), **counted
    )

"""Makes ODS anew from the extract: a first load, a resync with other columns, or a type that cannot change in place.

There is no change set, since the old rows do not fit the new columns. A snapshot serves the undo instead.
"""

from dataclasses import replace
from datetime import UTC, datetime

from oceanload.load import (
    columns,
    comparison,
    expressions,
    feed,
    mirrors,
    renaming,
    reshape,
    retype,
    rows,
    stg,
    tombstones,
    transaction,
    undo,
)
from oceanload.load.context import Load
from oceanload.load.jobs import CHANGE
from oceanload.model import names, removal, types
from oceanload.model.change_set import ChangeSet, Fate
from oceanload.model.drift import resync_advice
from oceanload.model.fields import Field
from oceanload.model.layout import ods_columns
from oceanload.model.outcome import Outcome, Written
from oceanload.model.tables import Column
from oceanload.runtime.errors import OceanloadError
from oceanload.warehouse.base import Script, Stored


def is_needed(load: Load) -> bool:
    """Whether ODS has to be made anew. A resync that keeps the columns is instead compared like any other run."""
    plan, began = load.plan, load.jobs.began
    if not (plan.discards and plan.ods_exists and load.stored):
        return plan.rebuilds
    return began("ods_lost") or not (began(comparison.JOB) or reshape.has_shape(load, load.stored))


def write(load: Load, keeps_copies: bool) -> Written:
    before, plan, warnings = rows_before(load), load.plan, tuple[str, ...]()
    if load.stored and not plan.ods_exists and not load.jobs.began(transaction.PREPARATION, CHANGE):
        raise OceanloadError(f"{load.job.ods_table} was created while the run was going.", "Run the job again.")
    if load.run.group and plan.ods_exists and not _keeps_table(load):
        command = f"oceanload {'resync' if plan.discards else 'run'} {load.job.job_name}"
        raise OceanloadError(
            f"{load.job.ods_table} has to be made anew with other columns, which the transaction of the group "
            f"{load.run.group} cannot do. ODS is untouched.",
            f"Run `{command}` alone, and then the group.",
        )
    lost, kept = _count_lost(load) if plan.ods_exists else (0, 0)
    if plan.discards:
        warnings = guard_resync(load, lost, kept)
    elif plan.ods_exists:
        _guard_rebuild(load, before, lost, kept)
    undo.back_up_tables(load, {"rows_deleted": before})
    load = renaming.apply(load)
    staged = f"FROM ({tombstones.surviving_rows(load, rows.loadable(load, keeps_copies))}) AS s"
    values, wanted = _values(load), f"{staged} WHERE {rows.wanted(load)}"
    select = f"SELECT {expressions.select_list(load.sql, values)} {wanted}"

    def build(_: datetime) -> transaction.Write:
        insert = expressions.insert(load.sql, load.job.ods_table, values, wanted)
        if _keeps_table(load):
            return transaction.Write((), (load.sql.delete_all_rows(load.job.ods_table), insert), replaces_all_rows=True)
        if load.run.group_run_id:
            # BigQuery cannot create a table in a transaction, so a group's first load inserts into an empty table.
            return transaction.Write(
                () if load.stored else reshape.recreate(load, ""), (insert,), replaces_all_rows=True
            )
        return transaction.Write(reshape.recreate(load, select), (), replaces_all_rows=True)

    moves = load.job.delete_policy in ("move", "keep") and load.job.ods_mode != "history"
    # A resync moves nothing if a person agreed to discard archived rows, or if no old key can be matched to a new one.
    if moves and lost and not (plan.discards and (kept or lost == before)):
        load.jobs.perform("deleted_lost", lambda: _move_lost_script(load))
    # A first load creates the feed in the same warehouse job as ODS.
    new_feed = [] if plan.ods_exists or load.jobs.began(CHANGE) else feed.create_statements(load.warehouse, load.job)
    after = [*new_feed, _count_query(load, select)]
    changed_at, result, version = transaction.commit(load, feed.next_time(load.feed, datetime.now(UTC)), build, after)
    inserted, counted, checksum = result.rows[0]
    stg.require_own_rows(load, counted)
    if plan.ods_exists:
        reshape.cluster_by_key(load)
    if not new_feed or load.run.group_run_id:
        feed.prepare(load.jobs, _new_table(load), plan.opened_at)
    if plan.shape.key:
        load.jobs.perform("deleted_keys", lambda: _update_deleted_script(load, staged, moves))
    scratch = (*(each.role for each in load.findings.listings), *(["held"] if load.held else []))
    outcome = Outcome(inserted, deleted=before, warnings=warnings)
    written = Written(outcome, load.rows, growth=None, changed_at=changed_at, logged=False, version=version)
    return replace(written, scratch=scratch, table_checksum=expressions.parse_checksum(checksum))


def _count_query(load: Load, written: str) -> str:
    """A SELECT of the row counts of ODS and STG, and of the checksum of the rows that were written.

    A checksum that was read from ODS would include an edit that somebody has made since the write.
    """
    staged = f"SELECT COUNT(*) FROM {load.stg} WHERE {load.own}"
    checksum = expressions.checksum(load.sql, ods_columns(load.job, load.plan))
    return f"SELECT (SELECT COUNT(*) FROM {load.ods}), ({staged}), {checksum} FROM ({written}) AS meta_table"


def _new_table(load: Load) -> Stored:
    return replace(load, stored=load.warehouse.describe(load.job.ods_table)).existing


def _keeps_table(load: Load) -> bool:
    """Whether only the rows are replaced. The table then keeps its descriptions, partitioning and policy tags."""
    stored = load.stored
    return bool(
        load.plan.ods_exists and stored and stored.find(names.ARCHIVED_DATE) and reshape.has_shape(load, stored)
    )


def guard_resync(load: Load, lost: int, kept: int) -> tuple[str, ...]:
    """Raises if a resync would discard rows that a person has not agreed to lose. Otherwise returns warnings.

    `lost` counts the ODS rows that are not in the source, and `kept` those of them that an ordinary run would keep.
    """
    name, stored, versions = load.job.job_name, load.stored, 0
    if load.plan.ods_exists and (load.jobs.began("ods_versions") or (stored and stored.find(names.VALID_TO))):
        closed = f"SELECT COUNT(*) FROM {load.ods} WHERE {names.VALID_TO} IS NOT NULL"
        versions = load.jobs.sql("ods_versions", closed).rows[0][0]
    if (kept or versions) and not load.run.request.allow_deletes:
        what = " and ".join(
            f"{n:,} {kind}" for n, kind in ((kept, "archived rows"), (versions, "earlier versions")) if n
        )
        raise OceanloadError(
            f"the resync would discard {what}, which the source no longer has. ODS is untouched.",
            f"If they may go, run `oceanload resync {name} --allow-deletes`.",
        )
    before = load.plan.ods_rows or 0
    if not load.run.request.allow_deletes:
        removal.guard_shrinking(
            load.job, load.plan.removal, min(lost, before - versions - load.rows), before - versions
        )
    discarded = (
        f"the resync discarded {lost + versions:,} of {before:,} rows, which the source no longer has "
        f"or which were earlier versions. `oceanload undo {name}` brings them back."
    )
    return (discarded,) if lost or versions else ()


def _values(load: Load) -> dict[str, str]:
    """The value of each column of ODS, from the STG row `s`."""
    sql, now, never = load.sql, load.sql.literal(load.plan.opened_at), load.sql.cast("NULL", types.TIMESTAMP)
    own = {names.ARCHIVED_DATE: never, names.VALID_FROM: now, names.VALID_TO: never, names.IS_CURRENT: "TRUE"}
    own[names.DELETED_DATE] = f"CASE WHEN {flagged} THEN {now} END" if (flagged := rows.flagged(load)) else never
    own |= {field.name: sql.cast("NULL", field.type) for field in load.plan.shape.retained}
    return {c.name: own.get(c.name) or load.column(c.name, "s") for c in ods_columns(load.job, load.plan)}


def rows_before(load: Load) -> int:
    """Counts the rows of ODS before the run. Archived rows and closed versions count only for a resync."""
    if not load.plan.ods_exists:
        return 0
    marks = () if load.plan.discards else filter(load.existing.find, (names.VALID_TO, names.ARCHIVED_DATE))
    current = " AND ".join(f"{name} IS NULL" for name in marks) or "TRUE"
    return int(load.jobs.sql("ods_count", f"SELECT COUNT(*) FROM {load.ods} WHERE {current}").rows[0][0])


def _count_lost(load: Load) -> tuple[int, int]:
    """How many current rows of ODS the extract lacks, and how many of those an ordinary run might keep."""

    def build() -> Script:
        stored, job = load.existing, load.job
        marked = [f"{names.ARCHIVED_DATE} IS NOT NULL"] if stored.find(names.ARCHIVED_DATE) else []
        theirs = f"{names.RUN_ID} IS NULL" if stored.find(names.RUN_ID) else "TRUE"
        kept = "TRUE" if job.delete_policy == "keep" or job.keep_older_than else " OR ".join([theirs, *marked])
        return Script((f"SELECT COUNT(*), COUNT(CASE WHEN {kept} THEN 1 END) FROM ({_lost_rows(load)})",))

    lost, kept = load.jobs.perform("ods_lost", build).rows[0]
    return lost, kept


def _guard_rebuild(load: Load, before: int, lost: int, kept: int) -> None:
    """Raises if rebuilding ODS for a new column type would lose rows or values that have to stay in it."""
    job, shape, gone = load.job, load.plan.shape, max(before - load.rows, 0)
    if not job.incremental:
        changes = ChangeSet("", job.ods_table, (), (), True, None, load.plan.opened_at, before={Fate.GONE: gone})
        ruling = removal.guard(job, load.plan.removal, changes, before, not load.rows, load.run.request.allow_deletes)
        if ruling.stops and gone:
            raise removal.RemovalsRefused(ruling, gone)
    loses = bool(shape.retained or job.ods_mode == "history" or load.incomplete or (load.rejected and shape.key))
    if loses or load.plan.partial or kept or (lost and (job.incremental or job.delete_policy == "soft")):
        raise OceanloadError(
            "a column has a new type, mask or name that its stored values cannot be given, and ODS holds rows or "
            "values that this extract lacks. ODS is untouched.",
            f"Take the change back, or rebuild the table with {resync_advice(job)}.",
        )


def _prepare_deleted_statements(load: Load, ods: Stored) -> tuple[list[str], list[str]]:
    """The statements that let `<ods_table>_deleted` hold rows of ODS, and the names of the columns to write."""
    table, stored = load.job.deleted_table, load.warehouse.describe(load.job.deleted_table)
    following = mirrors.alter_statements(load.sql, stored, ods.columns, load.plan.opened_at) if stored else None
    statements = [load.sql.create_like(table, ods.name, ())] if following is None else following
    return statements, mirrors.shared_columns(stored, ods.columns)


def _move_lost_script(load: Load) -> Script:
    """A script that copies the rows that the extract lacks to `<ods_table>_deleted`, skipping any that are there.

    It runs before the rebuild, because BigQuery cannot replace a table in a transaction.
    """
    sql, ods, table = load.sql, load.existing, load.job.deleted_table
    preparing, shared = _prepare_deleted_statements(load, ods)
    identity = expressions.identity(sql, [c for c in ods.columns if c.name != names.DELETED_DATE])
    values = {name: load.column(name, "t") for name in shared}
    values[names.DELETED_DATE] = f"COALESCE(t.{names.DELETED_DATE}, {sql.literal(load.plan.opened_at)})"
    new = f"FROM ({_lost_rows(load)}) AS t WHERE {identity} NOT IN (SELECT {identity} FROM {sql.table(table)})"
    return Script((*preparing, expressions.insert(sql, table, values, new)))


def _update_deleted_script(load: Load, staged: str, moves: bool) -> Script | None:
    """A script that adds the flagged rows to `<ods_table>_deleted`, and removes from it the keys that ODS has."""
    sql, table, key = load.sql, load.job.deleted_table, expressions.as_columns(load.plan.shape.key_fields)
    stored, flagged = load.warehouse.describe(table), moves and load.rows and rows.removed(load)
    comparable = stored and stored.rows and all((c := stored.find(k.name)) and c.type.kind == k.type.kind for k in key)
    statements = (
        [f"DELETE FROM {sql.table(table)} AS t WHERE {expressions.has_match(sql, load.ods, key)}"] if comparable else []
    )
    if flagged:
        new = f"{staged} WHERE {flagged} AND NOT {expressions.has_match(sql, sql.table(table), key, 's')}"
        statements += _prepare_deleted_statements(load, _new_table(load))[0]
        statements.append(expressions.insert(sql, table, _values(load), new))
    return Script(tuple(statements)) if statements else None


def _lost_rows(load: Load) -> str:
    """A SELECT of the ODS rows with no counterpart in STG.

    Rows are matched by the key, or in a keyless table by the columns that keep their type. A key whose row was rejected
    is still in the source, so it is not lost.
    """
    stored, sql, keyed = load.existing, load.sql, bool(load.plan.shape.key)
    shape, change = load.plan.shape, load.plan.change
    held = {field: retype.stored_column(stored, field, change) for field in shape.key_fields or shape.fields}
    pairs = [(f, c) for f, c in held.items() if c and (keyed or (c.type.holds(f.type) and not f.mask))]

    def comparable(field: Field, column: Column) -> str:
        same = column.type.kind == field.type.kind
        text = sql.text(sql.quote(column.name) if same else columns.try_cast(sql, column, field.type), field.type)
        return f"LTRIM({text}, '0')" if field.read_as.sap == "numc" else text

    old = sql.identity(["''", *(comparable(field, column) for field, column in pairs)])
    new = sql.identity(["''", *(comparable(field, Column(field.name, field.type)) for field, _ in pairs)])
    named = f"SELECT *, {old} AS meta_id FROM {load.ods}"
    named += f" WHERE {names.VALID_TO} IS NULL" if stored.find(names.VALID_TO) else ""
    numbered = f"SELECT *, ROW_NUMBER() OVER (PARTITION BY meta_id) AS meta_copy FROM ({named})"
    shown = load.own if keyed else load.good
    staged = f"SELECT {new} AS meta_id, COUNT(*) AS meta_copies FROM {load.stg} WHERE {shown} GROUP BY 1"
    return (
        f"SELECT t.* FROM ({numbered}) AS t LEFT JOIN ({staged}) AS s ON s.meta_id = t.meta_id "
        "WHERE t.meta_copy > COALESCE(s.meta_copies, 0)"
    )

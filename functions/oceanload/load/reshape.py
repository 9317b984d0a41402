"""Gives ODS the plan's columns. The statements are derived from what the table lacks, so a retry finishes the work."""

from dataclasses import replace

from oceanload.load import integrity, protection, undo
from oceanload.load.context import Load
from oceanload.model import names, takeover
from oceanload.model.drift import backfill_advice, resync_advice
from oceanload.model.layout import MARKS, ods_columns
from oceanload.model.renames import by_next_name
from oceanload.model.tables import Column
from oceanload.model.types import DataType
from oceanload.runtime.errors import OceanloadError
from oceanload.warehouse.base import Script, Stored
from oceanload.warehouse.dialect import Layout

_CLUSTERABLE = ("text", "integer", "decimal", "boolean", "date", "datetime", "timestamp")


def layout(load: Load) -> Layout:
    if not load.sql.has_layout:
        return Layout()
    shape, by = load.plan.shape, load.job.partition_by
    partitioned = shape.fed_by(by[0]) if by else None
    clustering = tuple(field.name for field in shape.key_fields if field.type.kind in _CLUSTERABLE)[:4]
    return Layout(clustering, (partitioned.name, by[1]) if partitioned and by else None)


def alter(load: Load) -> tuple[str, ...]:
    """Drops, widens and adds columns, once they have been renamed. Returns warnings."""
    wanted, latest = layout(load), load.existing
    unclustered, tried = not latest.layout.clustering, False

    def build() -> Script | None:
        nonlocal latest, unclustered, tried
        # When a script fails, as it may on BigQuery's limit of changes to a table, the statements before the failure
        # stay in effect. So a retry describes the table again.
        latest, tried = (tried and load.warehouse.describe(latest.name)) or latest, True
        statements, changed = _alterations(load, latest)
        if latest.layout.partitioning and latest.layout.partitioning[0] in changed:
            raise _needs_resync(load, f"{latest.name} is partitioned by {latest.layout.partitioning[0]}, which changed")
        if statements and not _only_gains_mark(load, latest, statements):
            undo.back_up_tables(load)
        if changed & set(latest.layout.clustering):
            # BigQuery does not alter a column that the table is clustered by.
            load.warehouse.cluster(latest.name, ())
            unclustered = True
        return Script(tuple(statements)) if statements else None

    integrity.alter_columns(load.jobs, "ods_shape", build)
    if unclustered:
        cluster_by_key(load)
    warnings = _empty_column_warnings(load)
    if wanted.partitioning and wanted.partitioning != latest.layout.partitioning:
        warnings += (f"ODS is not partitioned as partition_by says. That takes {resync_advice(load.job)}.",)
    return warnings


def _only_gains_mark(load: Load, stored: Stored, statements: list[str]) -> bool:
    """Whether the only change is that an earlier release's table gets `meta_archived_date`, which needs no undo."""
    return statements == load.sql.add_columns(stored.name, MARKS[1:])


def altered_columns(load: Load) -> tuple[Column, ...]:
    """The columns of ODS once `alter` has run. The columns that a load writes are spelt as in the plan."""
    change, wanted = load.plan.change, ods_columns(load.job, load.plan)
    held = by_next_name(load.existing, change.renames)
    held |= {
        new.lower(): replace(held[new.lower()], name=new) for new in change.renames.values() if new.lower() in held
    }
    for name in change.drops:
        held.pop(name.lower(), None)
    for column in wanted:
        found = held.get(column.name.lower())
        if found and (load.sql.fits(found, column.type) or column.name == names.STG_INSERT_DATE):
            column = replace(found, name=column.name)
        elif found:
            column = replace(column, type=found.type.widened_for(column.type) or column.type)
        held[column.name.lower()] = column
    return tuple(held.values())


def _alterations(load: Load, stored: Stored) -> tuple[list[str], set[str]]:
    """Returns the statements that alter ODS, and the names of the columns that they drop or widen."""
    sql, change, table = load.sql, load.plan.change, f"ALTER TABLE {load.ods}"
    held = {column.name.lower(): column for column in stored.columns}
    statements, changed, missing = [], set(), []
    for name in change.drops:
        if held.pop(name.lower(), None):
            statements.append(f"{table} DROP COLUMN {sql.quote(name)}")
            changed.add(name)
    for column in ods_columns(load.job, load.plan):
        found = held.get(column.name.lower())
        if found is None:
            missing.append(column)
        elif not sql.fits(found, column.type) and column.name != names.STG_INSERT_DATE:
            wider = sql.type(_wider(load, found, column.type))
            statements.append(f"{table} ALTER COLUMN {sql.quote(column.name)} SET DATA TYPE {wider}")
            changed.add(found.name)
    return _drop_not_null_statements(load, stored) + statements + _additions(load, missing), changed


def _drop_not_null_statements(load: Load, stored: Stored) -> list[str]:
    relaxed = takeover.columns_to_relax(stored.required, stored.defaults, load.plan.shape.fields)
    return [f"ALTER TABLE {load.ods} ALTER COLUMN {load.sql.quote(name)} DROP NOT NULL" for name in relaxed]


def _wider(load: Load, found: Column, wanted: DataType) -> DataType:
    if wider := found.type.widened_for(wanted):
        return wider
    if found.native == "NUMERIC" and load.sql.type(wanted) == "BIGNUMERIC":
        return wanted
    raise _needs_resync(load, f"{load.job.ods_table}.{found.name} is {found.native}, which cannot hold {wanted}")


def _additions(load: Load, missing: list[Column]) -> list[str]:
    """Statements that add the missing columns. When history is switched on, the existing rows become first versions.

    `meta_valid_to` is added last, so that its presence shows a retry that the rows have been updated.
    """
    sql, table = load.sql, load.job.ods_table
    last = [column for column in missing if column.name == names.VALID_TO]
    statements = sql.add_columns(table, [column for column in missing if column not in last])
    if last:
        begun = f"{names.VALID_FROM} = {sql.literal(load.plan.opened_at)}, {names.IS_CURRENT} = TRUE"
        statements += [f"UPDATE {load.ods} SET {begun} WHERE TRUE", *sql.add_columns(table, last)]
    return statements


def _empty_column_warnings(load: Load) -> tuple[str, ...]:
    """Warns that older rows hold NULL in new columns.

    There is no warning if the run reads every row or reconciles, because this run and later ones then fill them.
    """
    plan = load.plan
    if not plan.lacking or plan.whole or load.beyond_window:
        return ()
    fix = backfill_advice(load.job, bool(plan.shape.key))
    return (f"ODS lacked {', '.join(plan.lacking)}, so older rows hold NULL there. Fill them with {fix}.",)


def _needs_resync(load: Load, cause: str) -> OceanloadError:
    return OceanloadError(f"{cause}.", f"Rebuild the table with {resync_advice(load.job)}.")


def has_shape(load: Load, stored: Stored) -> bool:
    """Whether the table already has the columns and partitioning that it would get if it were made anew."""
    held = [(column.name, load.sql.type(column.type)) for column in stored.columns]
    wanted = [(column.name, load.sql.type(column.type)) for column in ods_columns(load.job, load.plan)]
    unmarked = (names.ARCHIVED_DATE, load.sql.type(MARKS[1].type))
    return {*held, unmarked} == set(wanted) and layout(load).partitioning in (None, stored.layout.partitioning)


def recreate(load: Load, select: str) -> list[str]:
    """Statements that replace ODS with a new table, and keep the descriptions that people wrote."""
    sql, table, columns, wanted = load.sql, load.job.ods_table, ods_columns(load.job, load.plan), layout(load)
    if load.stored is None:
        load.warehouse.ensure_dataset(table)
        return sql.create(table, columns, wanted, select)
    stored = load.warehouse.documented(load.stored)
    protection.require_replaceable(load.warehouse, stored)
    if stored.other_partitions and not wanted.partitioning:
        raise OceanloadError(
            f"{table} has to be made anew, which would lose its partitions by {stored.other_partitions}.",
            "Set partition_by, or make the table anew yourself with the new columns.",
            parameter="partition_by",
        )
    written = {column.name: column.description for column in stored.columns if column.description}
    columns = tuple(replace(column, description=written.get(column.name, column.description)) for column in columns)
    dates = {column.name for column in columns if column.type.kind in ("date", "datetime", "timestamp")}
    kept = stored.layout.partitioning if stored.layout.partitioning and stored.layout.partitioning[0] in dates else None
    wanted = Layout(wanted.clustering, wanted.partitioning or kept, stored.layout.description)
    if wanted.partitioning == stored.layout.partitioning:
        # BigQuery replaces a table only with one that is clustered alike, and the old one may lack part of the key.
        held = {column.name for column in stored.columns if column.type.kind in _CLUSTERABLE}
        shared = tuple(name for name in wanted.clustering if name in held)
        if shared != stored.layout.clustering:
            load.warehouse.cluster(table, shared)
        return sql.create(table, columns, replace(wanted, clustering=shared), select, replace=True)
    # BigQuery cannot replace a table with one that is partitioned differently, so here ODS is absent for a moment.
    draft = f"{table}_rebuilding"
    return [
        f"DROP TABLE IF EXISTS {sql.table(draft)}",
        *sql.create(draft, columns, wanted, select),
        f"DROP TABLE IF EXISTS {load.ods}",
        f"ALTER TABLE {sql.table(draft)} RENAME TO {sql.quote(table.partition('.')[2])}",
    ]


def cluster_by_key(load: Load) -> None:
    if clustering := layout(load).clustering:
        load.warehouse.cluster(load.job.ods_table, clustering)


def update_descriptions(load: Load) -> None:
    """Copies changed column descriptions from the source to ODS, unless someone has written their own there."""
    earlier = load.plan.change.descriptions
    stored = load.warehouse.describe(load.job.ods_table) if earlier else None
    held = by_next_name(load.warehouse.documented(stored), load.plan.change.renames) if stored else {}
    texts = {
        column.name: load.plan.shape.field(name).source.description
        for name, before in earlier.items()
        if (column := held.get(name.lower())) and column.description in ("", before)
    }
    if texts:
        load.warehouse.document(load.job.ods_table, texts)

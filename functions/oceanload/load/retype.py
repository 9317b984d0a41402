"""Converts the columns of ODS and its mirrors that get a new type, and measures numbers with no declared size."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from oceanload.load import columns, integrity, registry, undo
from oceanload.load.context import Load
from oceanload.model.drift import Change, Shape
from oceanload.model.fields import Field
from oceanload.model.job import Job
from oceanload.model.renames import by_next_name
from oceanload.model.sizing import NO_NUMBER, Digits
from oceanload.model.tables import Column
from oceanload.warehouse.base import Script, Stored, Warehouse


def stored_column(stored: Stored | None, field: Field, change: Change) -> Column | None:
    """The field's column in a table whose columns have yet to be renamed."""
    return by_next_name(stored, change.renames).get(field.name.lower()) if stored else None


def measure(warehouse: Warehouse, job: Job, field: Field, change: Change) -> Digits:
    """The digits needed to hold every value that the column has in ODS and its mirrors."""
    sql, found = warehouse.sql, Digits()
    for table in (job.ods_table, *registry.mirrors(warehouse, job)):
        if column := stored_column(warehouse.describe(table), field, change):
            query = (
                "SELECT MAX(LENGTH(REGEXP_REPLACE(LTRIM(v, '-'), '[.].*', ''))), "
                "MAX(LENGTH(RTRIM(REGEXP_REPLACE(v, '^[^.]*[.]?', ''), '0'))), "
                "COUNT(CASE WHEN v = '' OR REGEXP_REPLACE(v, '^-?(0|[1-9][0-9]*)([.][0-9]+)?$', '') != '' THEN 1 END) "
                f"FROM (SELECT {sql.text(sql.quote(column.name), column.type)} AS v FROM {sql.table(table)})"
            )
            (row,) = (row for batch in warehouse.query(query) for row in zip(*batch.columns, strict=True))
            whole, scale, others = (value.as_py() or 0 for value in row)
            found |= NO_NUMBER if others else Digits(whole, scale)
    return found


def can_convert_in_place(warehouse: Warehouse, ods: Stored, shape: Shape, change: Change) -> bool:
    """Whether every value of ODS can be given the new type of its column."""
    held = {field: stored_column(ods, field, change) for field in _converted(shape, change)}
    partitioned = ods.layout.partitioning[0] if ods.layout.partitioning else None
    return all(
        column.name not in (partitioned, *ods.key) and columns.is_lossless(warehouse, ods.name, column, field.type)
        for field, column in held.items()
        if column
    )


def convert(load: Load) -> Load:
    """Gives the columns the plan's types, which were chosen to hold every value that they have."""
    shape = load.plan.shape
    fields = [*_converted(shape, load.plan.change), *(field for field in shape.fields if field.read_as.unsized)]
    if not fields or load.plan.rebuilds:
        return load
    integrity.alter_columns(load.jobs, "retype_ods", partial(_script, load, load.job.ods_table, fields))
    for table in registry.mirrors(load.warehouse, load.job):
        load.jobs.perform(f"retype_{table.rpartition('_')[2]}", partial(_script, load, table, fields))
    return replace(load, stored=load.warehouse.describe(load.job.ods_table))


def _converted(shape: Shape, change: Change) -> list[Field]:
    return [field for field in shape.fields if field.name in change.converts]


def _script(load: Load, table: str, fields: Sequence[Field]) -> Script | None:
    """A script that converts the columns of one table, or None if no column needs it.

    A mirror's column that would lose a value is not converted. It is renamed aside when the mirror next follows ODS.
    """
    warehouse, stored = load.warehouse, load.warehouse.describe(table)
    changing = {
        column: field.type
        for field in fields
        if (column := stored_column(stored, field, load.plan.change)) and not load.sql.fits(column, field.type)
        if field.read_as.unsized
        or table == load.job.ods_table
        or columns.is_lossless(warehouse, table, column, field.type)
    }
    if not (stored and changing):
        return None
    statements = warehouse.altering(table, columns.conversion_statements(warehouse, stored, changing))
    undo.back_up_tables(load)
    return Script(statements)

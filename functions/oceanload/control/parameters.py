"""Reads and writes the parameter tables."""

import json
from collections.abc import Iterable

from oceanload.control.audit import naming_author
from oceanload.control.connection import Connection
from oceanload.control.connection_urls import readable_connections
from oceanload.control.database import Database
from oceanload.control.tables import PARAMETER_TABLES as PARAMETER_TABLES
from oceanload.control.tables import ParameterTable as ParameterTable
from oceanload.model.catalog import Catalog
from oceanload.model.rows import Row
from oceanload.runtime.errors import Refused


def read_catalog(database: Database) -> Catalog:
    with database.reading() as connection:
        return Catalog({name: read_rows(connection, name) for name in PARAMETER_TABLES})


def read_rows(connection: Connection, name: str) -> list[Row]:
    """A table's rows in key order, with blank cells left out and the others stripped."""
    table = PARAMETER_TABLES[name].table
    origin = readable_connections(connection) if name == "connections" else name
    columns = '", "'.join(table.columns)
    return [
        {column: text for column, cell in row.items() if cell and (text := str(cell).strip())}
        for row in connection.rows(f'SELECT "{columns}" FROM {origin} ORDER BY {", ".join(table.key)}')
    ]


def deleted_jobs(database: Database) -> list[Row]:
    """The rows that were deleted from `job_parameters`, newest first."""
    query = "SELECT old_row FROM parameter_audit WHERE table_name = 'job_parameters' AND new_row IS NULL"
    with database.reading() as connection:
        rows = map(json.loads, connection.values(f"{query} ORDER BY id DESC"))
        return [{column: text.strip() for column, text in row.items() if text and text.strip()} for row in rows]


def once_masked(database: Database) -> set[str]:
    """The `source_table` of each job that had masks when it was deleted."""
    return {table for row in deleted_jobs(database) if row.get("masks") and (table := row.get("source_table"))}


def write_rows(connection: Connection, name: str, rows: Iterable[Row]) -> None:
    """Adds or updates rows by their key, whatever its letter case. Cells that a row does not name stay as they are."""
    table = PARAMETER_TABLES[name].table
    keys = connection.rows(f"SELECT {', '.join(table.key)} FROM {name}")
    stored = {tuple(cell.strip().lower() for cell in key.values()): key for key in keys}
    with naming_author(connection):
        for row in rows:
            cells = {column: (text or "").strip() or None for column, text in row.items()}
            folded = tuple((cells[column] or "").lower() for column in table.key)
            if folded not in stored:
                connection.insert(table, cells)
                stored[folded] = {column: cells[column] for column in table.key}
            elif changes := {column: text for column, text in cells.items() if column not in table.key}:
                connection.update(table, changes, " AND ".join(f"{c} = :{c}" for c in table.key), **stored[folded])


def replace_row(connection: Connection, name: str, before: Row | None, after: Row | None) -> None:
    """Adds, changes or deletes one row. Raises if the cells that would be overwritten no longer match `before`."""
    spec, old, new = PARAMETER_TABLES[name], before or {}, after or {}
    table, label = spec.table, " / ".join((old or new).get(column) or "" for column in spec.key)
    keys = {f"{side}_{c}": row.get(c) or "" for side, row in (("was", old), ("is", new)) for c in spec.key}
    itself = " AND ".join(f"TRIM({column}) = TRIM(:was_{column})" for column in spec.key)
    namesake = " AND ".join(f"LOWER(TRIM({column})) = LOWER(TRIM(:is_{column}))" for column in spec.key)
    changed = [column for column in spec.meanings if not after or old.get(column) != new.get(column)]
    stored = connection.rows(f"{table.select} WHERE {itself}{connection.for_update}", **keys) if old else []
    if old and (len(stored) != 1 or any((stored[0][c] or "").strip() != (old.get(c) or "").strip() for c in changed)):
        raise Refused(f"{label} in {name} has been edited or deleted since, so nothing was changed.")
    others = f"SELECT 1 FROM {name} WHERE {namesake}" + (f" AND NOT ({itself})" if old else "")
    if new and not set(spec.key).isdisjoint(changed) and connection.rows(others, **keys):
        raise Refused(f"{name} has another row of that name now, so nothing was changed.")
    values = {column: new.get(column) for column in changed}
    with naming_author(connection):
        if not old:
            connection.insert(table, values)
        elif not new:
            connection.execute(f"DELETE FROM {name} WHERE {itself}", **keys)
        elif values:
            connection.update(table, values, itself, **keys)

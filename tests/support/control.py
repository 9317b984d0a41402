"""Reads and edits the control database directly, as its administrator could."""

from datetime import timedelta
from types import SimpleNamespace

from oceanload.control.tables import TABLES


def stored(world, table: str, where: str = "TRUE") -> list[SimpleNamespace]:
    with world.services.control.reading() as connection:
        return [SimpleNamespace(**row) for row in connection.rows(f"{TABLES[table].select} WHERE {where}")]


def backdate(world, name: str, columns: str, by: timedelta, **which) -> None:
    table = TABLES[name]
    of_row = " AND ".join(f"{column} = :{column}" for column in table.key)
    with world.services.control.writing() as connection:
        for row in connection.rows(table.select):
            if which.items() <= row.items():
                earlier = {column: row[column] and row[column] - by for column in columns.split()}
                connection.update(table, earlier, of_row, **row)

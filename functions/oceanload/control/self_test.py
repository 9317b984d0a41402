"""Removes the rows that the jobs of `doctor --live` have left."""

from oceanload.control.audit import naming_author
from oceanload.control.connection import like_literal
from oceanload.control.database import Database
from oceanload.control.tables import PARAMETER_TABLES, TABLES

_HAS_PREFIX = "LIKE :pattern ESCAPE '!'"


def forget(database: Database, prefix: str) -> None:
    """Deletes the parameters, state and runs of everything whose name has the prefix. Due alerts are still sent."""
    pattern = f"{like_literal(prefix)}%"
    with database.exclusive() as connection, naming_author(connection):
        ids = connection.values(f"SELECT run_id FROM job_control WHERE job_name {_HAS_PREFIX}", pattern=pattern)
        ids += connection.values(f"SELECT run_id FROM flow_runs WHERE name {_HAS_PREFIX}", pattern=pattern)
        for name, table in TABLES.items():
            naming = {"job_name", table.key[0]} if name in PARAMETER_TABLES else {"job_name"}
            tests = [f"{column} {_HAS_PREFIX}" for column in naming if column in table.columns]
            tests += ["run_id IN :ids"] if "run_id" in table.columns else []
            if tests:
                settled = " AND due_at IS NULL" if name == "event_outbox" else ""
                connection.execute(
                    f"DELETE FROM {name} WHERE ({' OR '.join(tests)}){settled}", pattern=pattern, ids=ids
                )

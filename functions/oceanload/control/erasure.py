"""Finds and redacts an erasure's values in the control database. `masks.erase` removes the texts of runs."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from oceanload.control import past_runs, table_runs
from oceanload.control.database import Database
from oceanload.control.runs import LEASE, lease_is_live, set_run
from oceanload.control.tables.flows import flow_runs
from oceanload.control.tables.runs import job_positions
from oceanload.model.erasure import Wanted
from oceanload.model.job import Job
from oceanload.model.plan import from_json
from oceanload.model.position import Position
from oceanload.model.runs import Run


def running(database: Database, job: Job) -> str | None:
    """Returns the id of the run that holds the lease on the job's table, or None."""
    with database.reading() as connection:
        names = table_runs.job_names(connection, job.job_name, job.ods_table)
        states = connection.rows(f"SELECT {LEASE} FROM job_state WHERE job_name IN :names", names=names)
    return next((state["lease_run_id"] for state in states if lease_is_live(state)), None)


def runs_of(database: Database, job: Job) -> Iterator[Run]:
    """All of the job's runs, also under its former names."""
    with database.reading() as connection:
        names = table_runs.job_names(connection, job.job_name, job.ods_table)
    return (run for batch in past_runs.in_batches(database, "job_name IN :names", names=names) for run in batch)


def quotes_a_value(run: Run, conditions: Sequence[Wanted]) -> bool:
    """Whether the run's error, warnings and samples mention every condition, or its own filter mentions a value."""
    texts = "\n".join(_strings([run.error, run.warnings, (run.result or {}).get("samples")]))
    request = run.snapshot.get("request")
    return all(wanted.is_mentioned(texts) for wanted in conditions) or _redacted(request, conditions) != request


def redact_filters(database: Database, runs: Sequence[Run], conditions: Sequence[Wanted]) -> None:
    """Takes the values out of the filters and variables that the runs, and the flows around them, were started with."""
    ended = (
        "SELECT run_id, start FROM flow_runs "
        "WHERE run_id IN (SELECT run_id FROM flow_tasks WHERE job_run_id IN :ids) AND finished_at IS NOT NULL"
    )
    with database.writing() as connection:
        for run in runs:
            if (snapshot := _redacted(run.snapshot, conditions)) != run.snapshot:
                set_run(connection, run, snapshot=snapshot)
        for run_id, start in map(dict.values, connection.rows(ended, ids=[run.run_id for run in runs])):
            if (redacted := _redacted(start, conditions)) != start:
                connection.update(flow_runs, {"start": redacted}, "run_id = :run", run=run_id)


def parameters_name_a_value(database: Database, job: Job, conditions: Sequence[Wanted]) -> bool:
    """Whether the job's filter or query contains one of the values, or the audit shows that it once did."""
    rows: list[Any] = [{"filter": job.filter, "source_query": job.source_query}]
    audited = "SELECT new_row FROM parameter_audit WHERE row_name IN :names AND new_row IS NOT NULL"
    with database.reading() as connection:
        rows += map(
            json.loads, connection.values(audited, names=table_runs.job_names(connection, job.job_name, job.ods_table))
        )
    return bool(_redacted(rows, conditions) != rows)


def stored_positions(database: Database, job: Job) -> dict[str, Position]:
    """Returns the job's positions by job name. A renamed job has left a copy of its position under its former name."""
    with database.reading() as connection:
        names = table_runs.job_names(connection, job.job_name, job.ods_table)
        rows = connection.rows(f"{job_positions.select} WHERE job_name IN :names", names=names)
    return {row["job_name"]: from_json(Position, row["position"]) for row in rows}


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _strings(each)
    elif value is not None:
        yield str(value)


def _redacted(value: Any, conditions: Sequence[Wanted], name: str = "", is_variable: bool = False) -> Any:
    """Returns a copy of a JSON value with the erased values redacted.

    A filter or a query loses a value only if it also names that value's column.
    """
    if isinstance(value, list):
        return [_redacted(each, conditions, name, is_variable) for each in value]
    if isinstance(value, dict):
        are_variables = name in ("variables", "params", "values")
        return {key: _redacted(each, conditions, key.lower(), are_variables) for key, each in value.items()}
    for wanted in conditions if isinstance(value, str) else ():
        is_sql = name in ("filter", "source_query") and wanted.column.lower() in value.lower()
        value = wanted.redact(value) if is_sql or (is_variable and value in wanted.values) else value
    return value

"""Evaluates a transaction control rule in the warehouse, and records the commit points."""

from collections.abc import Iterator
from contextlib import contextmanager

from oceanload.control import commit_points
from oceanload.control.commit_points import Point, Total, Trace
from oceanload.load import rejects
from oceanload.load.context import Load
from oceanload.runtime import log
from oceanload.runtime.errors import OceanloadError
from oceanload.runtime.frozen import frozen
from oceanload.transform.transactions import boundaries
from oceanload.transform.transactions.boundaries import COMMITTED, NOT_REACHED, TRANSACTION
from oceanload.transform.transactions.rule import POSITION, Rule
from oceanload.warehouse.base import JobFailed

POINTS_KEPT = {"terse": 0, "normal": 100, "verbose": 10_000}
"""How many commit points of each outcome are stored, by tracing level."""
ROLLED_BACK_REASON = f"'{rejects.ROLLED_BACK} by ' || meta_ended_by"


@frozen
class Evaluation:
    trace: Trace
    failure: str | None
    """A message that names the first row whose result is not one of the five TC_ results, if there is such a row."""

    @property
    def all_committed(self) -> bool:
        return all(total.outcome == COMMITTED for total in self.trace.totals)


def scratch_table(load: Load, name: str) -> str:
    """A table that lives for part of a load. If a failed run leaves it, the next run replaces it."""
    return f"{load.job.stg_table}_oceanload_{name}"


def evaluate(load: Load, rule: Rule, name: str, select: str, step: str = "") -> Evaluation:
    """Fills the scratch table `name` with `select`, which gives `numbered` rows."""
    table = load.sql.table(scratch_table(load, name))
    each = boundaries.transactions(rule, table)
    totals_query = f"SELECT meta_outcome, COUNT(*), SUM(meta_rows) FROM ({each}) GROUP BY 1 ORDER BY 1"
    with errors_attributed_to(rule.parameter):
        counted = load.jobs.sql(name, f"CREATE OR REPLACE TABLE {table} AS {select}", totals_query)
    totals = [Total(*row) for row in counted.rows]
    points, failure = [], None
    if kept := POINTS_KEPT[load.job.tracing_level]:
        points_query = (
            f"SELECT {TRANSACTION}, meta_outcome, meta_ended_by, meta_first_row, meta_rows, meta_last_key "
            f"FROM ({each}) WHERE meta_outcome != '{NOT_REACHED}' "
            f"QUALIFY ROW_NUMBER() OVER (PARTITION BY meta_outcome ORDER BY {TRANSACTION}) <= {kept} ORDER BY 1"
        )
        # PostgreSQL stores no NUL.
        found = load.jobs.sql(f"{name}_points", points_query).rows
        points = [Point._make((*point, key.replace("\0", "\\0"))) for *point, key in found]
    if any(total.outcome == NOT_REACHED for total in totals):
        first = f"FROM {table} WHERE {boundaries.INVALID} ORDER BY 1 LIMIT 1"
        found = load.jobs.sql(
            f"{name}_failure", f"SELECT {POSITION}, meta_label, SUBSTR(meta_result, 1, 60) {first}"
        ).rows
        position, label, result = found[0]
        failure = f"{rule.parameter} gives {result} for row {position:,} ({label}), which is not a TC_ result."
    return Evaluation(Trace(step, totals, points), failure)


def record(load: Load, trace: Trace) -> None:
    """Stores and logs commit points that have taken effect."""
    run = load.run
    with load.jobs.services.runs.fenced(run) as connection:
        commit_points.write(connection, run.run_id, trace)
    counts = ", ".join(f"{total.transactions:,} {total.outcome}" for total in trace.totals) or "none"
    message = f"{run.job_name}: transactions: {counts}"
    log.event("commit_points", message, "INFO", job=run.job_name, run_id=run.run_id, step=trace.step)


@contextmanager
def errors_attributed_to(parameter: str) -> Iterator[None]:
    """Adds to a warehouse error the parameter that the failed statement was made from."""
    try:
        yield
    except JobFailed as error:
        raise OceanloadError(f"the warehouse could not evaluate {parameter}. {error}") from error

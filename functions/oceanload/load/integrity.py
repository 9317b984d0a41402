"""Tells whether ODS is still as the last run left it, by a count and a checksum that change sets keep up to date."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from oceanload.load import expressions
from oceanload.load.context import still_there
from oceanload.load.jobs import RESHAPING, Jobs
from oceanload.model import names
from oceanload.model.plan import from_json, plan_of
from oceanload.model.position import OdsRecord
from oceanload.runtime.errors import Refused
from oceanload.warehouse.base import Script, Stored, Warehouse

_BASELINE = "checksum"


class Inspection(NamedTuple):
    record: OdsRecord | None = None
    """ODS as it is now. None if no earlier run left a record to compare it with."""
    was_changed: bool = False


def inspect(warehouse: Warehouse, stored: Stored | None, recorded: str | None) -> Inspection:
    """Compares ODS with its record. The table's rows are read only if somebody else may have written to it."""
    before = from_json(OdsRecord, recorded) if recorded else None
    if stored is None or before is None or before.table.lower() != stored.name.lower():
        return Inspection()
    version = warehouse.version(stored)
    if (before.version, before.rows) == (version, stored.rows):
        return Inspection(before)
    (text,) = (text for batch in warehouse.query(_checksum(warehouse, stored)) for text in batch.column(0).to_pylist())
    now = OdsRecord(before.table, stored.rows, expressions.parse_checksum(text), version)
    return Inspection(now, replace(before, version=version) != now)


def require_visible(warehouse: Warehouse, stored: Stored) -> None:
    """Raises if a row access policy hides rows of the table from this account, which BigQuery does silently."""
    if stored.rows and warehouse.row_policies(stored.name):
        batches = warehouse.query(f"SELECT COUNT(*) FROM {warehouse.sql.table(stored.name)}")
        if sum(count for batch in batches for count in batch.column(0).to_pylist()) < stored.rows:
            raise Refused(
                f"a row access policy hides rows of {stored.name} from this account.",
                "Use an account of OCEANLOAD_TRUSTED_ACCOUNTS.",
            )


def measure(jobs: Jobs, name: str = _BASELINE) -> int:
    """The checksum that ODS had when the run first asked for it under this name."""
    warehouse, table = jobs.services.warehouse, jobs.run.job.ods_table

    def build() -> Script:
        return Script((_checksum(warehouse, still_there(warehouse.describe(table), table)),))

    return expressions.parse_checksum(jobs.perform(name, build).rows[0][0])


def baseline(jobs: Jobs, record: OdsRecord | None) -> int:
    """The checksum to which a run adds its changes. With no record, the first call takes it from the table."""
    return record.checksum if record else measure(jobs)


def alter_columns(jobs: Jobs, name: str, build: Callable[[], Script | None]) -> None:
    """Performs a job that changes the columns of ODS, and takes the checksum before and after it.

    The run adds only the difference to its baseline. A checksum that was simply taken anew would include any edit that
    somebody has made since the run began, and no later run would notice that edit.
    """

    def measured() -> Script | None:
        script, run = build(), jobs.run
        if script and name in RESHAPING and ((run.plan and plan_of(run).ods_record) or jobs.began(_BASELINE)):
            measure(jobs, f"checksum_before_{name}")
        return script

    jobs.perform(name, measured)
    if jobs.began(f"checksum_before_{name}"):
        measure(jobs, f"checksum_after_{name}")


def added_by_altering(jobs: Jobs) -> int:
    """What the run's changes of columns have added to the checksum of ODS."""
    measured = (name for name in RESHAPING if jobs.began(f"checksum_before_{name}"))
    return sum(measure(jobs, f"checksum_after_{name}") - measure(jobs, f"checksum_before_{name}") for name in measured)


def _checksum(warehouse: Warehouse, stored: Stored) -> str:
    sql, current = warehouse.sql, f" WHERE {names.VALID_TO} IS NULL" if stored.find(names.VALID_TO) else ""
    return f"SELECT {expressions.checksum(sql, stored.columns)} FROM {sql.table(stored.name)} AS meta_table{current}"

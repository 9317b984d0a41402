"""A real load of three rows through the deployment's bucket and warehouse.

Its source and its control database are temporary, so it leaves no run on record and sets off no event action.
"""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from datetime import date, time
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory

from oceanload.authoring.doctor.probes import execute, scratch_name
from oceanload.control.parameters import write_rows
from oceanload.control.undo import points
from oceanload.load import undo
from oceanload.load.watermarks import KEY
from oceanload.model.names import WATERMARKS
from oceanload.model.runs import RunRequest
from oceanload.runtime.errors import OceanloadError
from oceanload.runtime.frozen import frozen
from oceanload.runtime.settings import Settings
from oceanload.services import Services
from oceanload.steps.run_job import run_job

_COLUMNS = "id, v, day, clock, amount, rate, raw"
_JOB = {
    "source_table": "t",
    "additional_filter": "incremental",
    "delta_columns": "at",
    # On BigQuery, amount is a NUMERIC, and rate has too many decimals for one, so it is a BIGNUMERIC.
    "column_types": "day:date; clock:time; amount:decimal(13,2); rate:decimal(30,12)",
    "partition_by": "day:month",
}
_ONE = 1, "007", date(1999, 12, 31), time(23, 59, 59), Decimal("-99999999999.99"), Decimal("1.000000000001"), b"\0\xff"
_TWO = 2, "before", date(2024, 1, 2), time(0), Decimal("0.10"), Decimal("123456789012345678.5"), b"a"
_TWO_CHANGED = 2, "Größe", date(2024, 2, 29), *_TWO[3:]
_THREE = 3, *[None] * 6


@frozen
class Trial:
    services: Services
    name: str
    source: Path

    def load(self, change: str) -> None:
        """Runs SQL in the source, and then the job."""
        with closing(sqlite3.connect(self.source)) as database:
            database.executescript(change)
        self.run(RunRequest())

    def run(self, request: RunRequest) -> None:
        run = run_job(self.services, self.name, request)
        if run.error or run.warnings:
            raise OceanloadError((run.error or run.warnings[0]).removeprefix(f"{self.name}: "))

    def expect(self, *expected: tuple[object, ...], table: str = "ODS.{}") -> None:
        warehouse, name = self.services.warehouse, table.format(self.name)
        batches = warehouse.query(f"SELECT {_COLUMNS} FROM {warehouse.sql.table(name)} ORDER BY id")
        if (rows := tuple(tuple(row.values()) for batch in batches for row in batch.to_pylist())) != expected:
            raise OceanloadError(f"{name} holds {rows}, where it should hold {expected}.")


def _first_load(trial: Trial) -> None:
    trial.load(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT, day TEXT, clock TEXT, amount TEXT, rate TEXT, raw BLOB,"
        " at DATETIME); INSERT INTO t VALUES"
        " (1, '007', '1999-12-31', '23:59:59', '-99999999999.99', '1.000000000001', x'00ff', '2024-01-01 00:00:00'),"
        " (2, 'before', '2024-01-02', '00:00:00', '0.10', '123456789012345678.5', x'61', '2024-01-02 00:00:00')"
    )
    trial.expect(_ONE, _TWO)


def _delta(trial: Trial) -> None:
    """One row moves to another partition, and one has no date to be partitioned by."""
    trial.load(
        "UPDATE t SET v = 'Größe', day = '2024-02-29', at = '2024-01-03 00:00:00' WHERE id = 2;"
        "INSERT INTO t (id, at) VALUES (3, '2024-01-03 00:00:00')"
    )
    trial.expect(_ONE, _TWO_CHANGED, _THREE)


def _delete(trial: Trial) -> None:
    trial.load("DELETE FROM t WHERE id = 1")
    trial.expect(_TWO_CHANGED, _THREE)
    trial.expect(_ONE, table="ODS.{}_deleted")


def _undo(trial: Trial) -> None:
    trial.run(RunRequest(kind="undo"))
    trial.expect(_ONE, _TWO_CHANGED, _THREE)


STAGES: dict[str, Callable[[Trial], None]] = {
    "loaded a partitioned table": _first_load,
    "merged a delta": _delta,
    "moved a deleted row": _delete,
    "undid that": _undo,
}
"""The stages in the order that they run, each keyed by its wording in the report."""
_TABLES = ("STG.{}", "ODS.{}", "ODS.{}_deleted", "ODS.{}_changes")
"""Every table that a stage may create, besides the copies for an undo."""


def trial_load(settings: Settings) -> str:
    name = scratch_name()
    with (
        TemporaryDirectory() as folder,
        closing(Services(replace(settings, control_url=f"sqlite:///{folder}/control.db"))) as services,
        services.warehouse.session(),
    ):
        try:
            trial = _define(Trial(services, name, Path(folder) / "source.db"))
            for stage in STAGES.values():
                stage(trial)
        finally:
            _clean_up(services, name)
    return f"{', '.join(STAGES)}, read the rows back and removed it all."


def _define(trial: Trial) -> Trial:
    with trial.services.control.writing() as connection:
        write_rows(connection, "connections", [{"name": trial.name, "url": f"sqlite:///{trial.source}"}])
        write_rows(connection, "job_parameters", [{**_JOB, "job_name": trial.name, "connection": trial.name}])
    return trial


def _clean_up(services: Services, name: str) -> None:
    warehouse, sql = services.warehouse, services.warehouse.sql
    services.bucket().delete_folder(name)
    undo.discard(services, points(services.control, f"ODS.{name}", "open", "kept", "undoing", "spent"))
    statements = [f"DROP TABLE IF EXISTS {sql.table(table.format(name))}" for table in _TABLES]
    if warehouse.describe(WATERMARKS):
        statements.append(f"DELETE FROM {sql.table(WATERMARKS)} WHERE {KEY} = {sql.string(name)}")
    execute(warehouse, *statements)

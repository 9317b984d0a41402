"""Gives each stage of `doctor --live` its own jobs in the real control database, and a way to run them."""

import itertools
import secrets
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from oceanload.control import flows, warehouse_jobs
from oceanload.control.parameters import write_rows
from oceanload.load.jobs import job_id
from oceanload.model.runs import Run, Status
from oceanload.model.tasks import FlowRun
from oceanload.operate import executions
from oceanload.operate.flows import local, run_controls
from oceanload.operate.flows.report import Report, report
from oceanload.operate.flows.start import Start
from oceanload.runtime.errors import OceanloadError
from oceanload.services import Services

T = TypeVar("T")
TIMEOUT_SECONDS = 900
"""The timeout of each single wait in a stage."""
POLL_SECONDS = 1.0
DELTA = {"additional_filter": "incremental", "delta_columns": "at"}


class NotApplicable(Exception):
    """The stage tests a feature that this installation lacks. The message says which."""


@dataclass
class Sandbox:
    """The sandbox of one stage. The names of its jobs, connection and tables all start with `name`."""

    services: Services
    name: str
    started: list[tuple[str, str | None]] = field(default_factory=list)
    """The request id of each start, with the name of its execution."""

    def put(self, table: str, /, **cells: object) -> None:
        with self.services.control.exclusive() as connection:
            write_rows(connection, table, [{name: str(cell) for name, cell in cells.items()}])

    def set_source(self, version: int, rows: int = 3) -> None:
        self.put("connections", name=self.name, url=f"doctor://?version={version}&rows={rows}")

    def define_job(self, table: str = "doctor_keyed", suffix: str = "", **cells: object) -> str:
        own = {"connection": self.name, "source_table": table, "schedule": "manual", "max_delete_share": "100%"}
        self.put("job_parameters", job_name=self.name + suffix, **own | cells)
        return self.name + suffix

    def start(self, *names: str, **options: Any) -> None:
        """Start an execution of the workflow, or a local thread if no workflow is deployed."""
        start = replace(Start(names or (self.name,), **options), request_id=f"{self.name}/{secrets.token_hex(4)}")
        assert start.request_id
        if executions.workflow_name():
            self.started.append((start.request_id, executions.start(start.argument())["name"]))
        else:
            local.run_in_background(self.services, start)
            self.started.append((start.request_id, None))

    def flow_run(self) -> FlowRun | None:
        """Return the flow run of the last start, or None if it has not begun yet."""
        with self.services.control.reading() as connection:
            return next(iter(flows.find_runs(connection, request_id=self.started[-1][0])), None)

    def runs(self) -> list[Run]:
        flow_run = self.flow_run()
        return list(report(self.services, flow_run.run_id).runs.values()) if flow_run else []

    def wait_for(self, what: str, probe: Callable[[], T | None]) -> T:
        """Poll `probe` and return its first true result. Raise if the execution fails or the wait times out."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        for count in itertools.count():
            failure = self.execution_error() if count % 5 == 4 else None
            if found := probe():
                return found
            if failure:
                raise OceanloadError(f"the execution failed before {what}: {failure}")
            if time.monotonic() > deadline:
                break
            time.sleep(POLL_SECONDS)
        raise OceanloadError(f"{TIMEOUT_SECONDS} seconds passed before {what}.")

    def execution_error(self) -> str | None:
        name = self.started[-1][1] if self.started else None
        execution = executions.get(name) if name else {}
        if execution.get("state") not in ("FAILED", "CANCELLED"):
            return None
        return str(execution.get("error", {}).get("payload", execution["state"]))[:2000]

    def wait_for_end(self) -> Report:
        flow_run = self.wait_for("the run ended", lambda: run if (run := self.flow_run()) and run.finished_at else None)
        return report(self.services, flow_run.run_id)

    def wait_for_success(self) -> list[Run]:
        ended = self.wait_for_end()
        if ended.run.status == Status.FAILED:
            causes = dict.fromkeys(run.error for run in ended.runs.values() if run.error)
            raise OceanloadError(" ".join(causes) or ended.run.error or "the run failed.")
        return list(ended.runs.values())

    def run(self, *names: str, **options: Any) -> list[Run]:
        self.start(*names, **options)
        return self.wait_for_success()

    def rows(self, suffix: str = "", columns: str = "id, v", where: str = "TRUE") -> list[tuple[Any, ...]]:
        warehouse = self.services.warehouse
        table = warehouse.sql.table(f"ODS.{self.name}{suffix}")
        batches = warehouse.query(f"SELECT {columns} FROM {table} WHERE {where}")
        return sorted((tuple(row.values()) for batch in batches for row in batch.to_pylist()), key=repr)

    def expect(
        self, rows: Iterable[tuple[Any, ...]], suffix: str = "", columns: str = "id, v", where: str = "TRUE"
    ) -> None:
        if (found := self.rows(suffix, columns, where)) != (wanted := sorted(rows, key=repr)):
            raise OceanloadError(f"ODS.{self.name}{suffix} holds {found}, where it should hold {wanted}.")

    def where_to_look(self) -> str:
        """Say where to look after a failure: the last execution, its runs, and their unsuccessful warehouse jobs."""
        found = []
        with suppress(OceanloadError):
            found += [f"execution {name.rpartition('/')[2]}" for _, name in self.started[-1:] if name]
            runs = self.runs() if self.started else []
            for run in ([each for each in runs if each.error] or runs)[:3]:
                jobs = warehouse_jobs.of_run(self.services.control, run.run_id)
                found.append(f"run {run.run_id}")
                found += [f"job {job_id(run.run_id, j.name, j.attempt)}" for j in jobs if j.state != "done"][-3:]
        return f"See {', '.join(found)}." if found else ""

    def stop(self) -> None:
        """Cancels a run that the stage has left going."""
        if self.started and (run := self.flow_run()) and not run.finished_at:
            with suppress(OceanloadError):
                run_controls.cancel(self.services, run.run_id, "the doctor has finished")


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise OceanloadError(otherwise)

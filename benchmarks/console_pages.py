"""Times the console's pages at 1,000 jobs and 100,000 runs. An argument is the URL of an empty control database."""

import statistics
import sys
import tempfile
import time
from datetime import timedelta

from oceanload.console import create_app
from oceanload.control.database import Database, now
from oceanload.control.parameters import write_rows
from oceanload.control.tables.flows import flow_runs, flow_tasks
from oceanload.control.tables.runs import job_control
from oceanload.runtime.settings import Settings
from oceanload.services import Services

JOBS, RUNS_EACH, REPEATS = 1000, 100, 9
PAGES = ("/", "/?q=job_07", "/?page=20", "/job?name=job_0500", "/audit", "/runs", "/starts/start-1")


def fill(database: Database) -> None:
    """Runs carry a snapshot and a plan of the usual size. One in fifty has failed, and no job has been verified."""
    database.migrate()
    cells = {"connection": "erp", "source_table": "t", "additional_filter": "incremental", "delta_columns": "at"}
    names = [f"job_{number:04}" for number in range(JOBS)]
    with database.writing() as connection:
        write_rows(connection, "job_parameters", [{"job_name": name, **cells} for name in names])
        for age in range(RUNS_EACH, 0, -1):
            moment = now() - timedelta(days=age - 1)
            run = {"kind": "load", "phase": 4, "started_at": moment, "finished_at": moment, "warnings": []}
            run |= {"snapshot": {"cells": cells}, "plan": "x" * 4000, "watermark_after": str(moment)}
            statuses = ("completed_normally" if (age + n) % 50 else "completed_abnormally" for n in range(JOBS))
            own = [{"run_id": f"{age}-{n}", "job_name": n, "status": s} for n, s in zip(names, statuses, strict=True)]
            connection.insert(job_control, *(run | each | {"request_id": f"task/{age}"} for each in own))
            start = {"run_id": f"start-{age}", "started_at": moment, "finished_at": moment}
            firing = {"name": "weekly", "schedule": "weekly", "start": {"schedule": "weekly"}}
            connection.insert(flow_runs, start | firing | {"status": "completed_abnormally"})
            task = start | {"batch_id": 0, "action": "job", "spec": {}}
            tasks = ({"target": r["job_name"], "job_run_id": r["run_id"], "status": r["status"]} for r in own)
            connection.insert(flow_tasks, *(task | each for each in tasks))
        if connection.dialect == "postgresql":
            connection.execute("ANALYZE")


def main(control_url: str = "") -> None:
    with tempfile.TemporaryDirectory() as home:
        settings = Settings.from_env({"OCEANLOAD_HOME": home, "OCEANLOAD_CONTROL_URL": control_url})
        fill(Database(settings.control_url))
        client = create_app(Services(settings)).test_client()
        for page in PAGES:
            seconds, cpu = [], time.process_time()
            for _ in range(REPEATS):
                start = time.perf_counter()
                reply = client.get(page)
                seconds.append(time.perf_counter() - start)
                assert reply.status_code == 200 and "job_0" in reply.text, reply.text
            cpu = (time.process_time() - cpu) / REPEATS
            print(f"{page:20} median {statistics.median(seconds):.2f} s, of which this process computes {cpu:.2f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])

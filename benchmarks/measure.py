"""Times whole processes, and checks what they loaded."""

import csv
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psycopg

HERE = Path(__file__).parent
OCEANLOAD = Path(sys.executable).with_name("oceanload")
QUIET = {"RUNTIME__DLTHUB_TELEMETRY": "false", "NO_GCE_CHECK": "true", "AWS_EC2_METADATA_DISABLED": "true"}
_IN_DUCKDB = """import duckdb, sys
warehouse = duckdb.connect(sys.argv[1], read_only=True, config={"autoinstall_known_extensions": False})
print(*warehouse.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false; " + sys.stdin.read()).fetchone())"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float
    output: str = ""
    fastest: float = 0
    slowest: float = 0


def environment(**more: str) -> dict[str, str]:
    return {name: text for name, text in os.environ.items() if not name.startswith("OCEANLOAD_")} | QUIET | more


def timed(*command: object, **env: str) -> Cost:
    """A child's peak memory counts its parent's, so this process imports nothing large."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(
            [str(word) for word in command], env=environment(**env), stdout=output, stderr=errors
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        output.seek(0), errors.seek(0)
        if process.returncode:
            sys.exit(f"{command} failed:\n{output.read()[-2000:]}{errors.read()[-4000:]}")
        return Cost(seconds, usage.ru_maxrss / 1024, output.read().strip())


def median(costs: Sequence[Cost]) -> Cost:
    """The middle time with its spread, and the highest peak."""
    times = [cost.seconds for cost in costs]
    return Cost(statistics.median(times), max(cost.megabytes for cost in costs), "", min(times), max(times))


class Home:
    """An oceanload with default settings, in a new folder."""

    command: Sequence[object] = (OCEANLOAD,)

    def __init__(self, folder: Path, url: str, jobs: Sequence[Mapping[str, str]], **env: str) -> None:
        self.env = {"OCEANLOAD_HOME": str(folder), **env}
        self.warehouse = folder / "warehouse.duckdb"
        (folder / "params").mkdir(parents=True)
        rows = [{"connection": "source", "source_table": job["job_name"], **job} for job in jobs]
        for table, listed in (("connections", [{"name": "source", "url": url}]), ("job_parameters", rows)):
            with (folder / "params" / f"{table}.csv").open("w", newline="") as file:
                writer = csv.DictWriter(file, list(listed[0]))
                writer.writeheader()
                writer.writerows(listed)
        timed(*self.command, "params", "import", folder / "params", **self.env)

    def run(self, *jobs: str) -> Cost:
        return timed(*self.command, "run", *jobs, "--json", **self.env)

    def extract(self, job: str, rows: int) -> Cost:
        run_id = timed(sys.executable, HERE / "one_step.py", job, **self.env).output
        cost = timed(sys.executable, HERE / "one_step.py", job, run_id, **self.env)
        assert int(cost.output) == rows, f"{cost.output} rows were extracted, not {rows}"
        return cost


class EarlierHome(Home):
    """A home for an earlier release on `PYTHONPATH`, whose entry point is not the installed command's."""

    command = (sys.executable, "-c", "from oceanload.cli import main; main()")


def require_equal(url: str, tables: Sequence[str], *warehouses: tuple[object, Path]) -> None:
    """Compares the count and a sum of digests over every cell. A warehouse comes with the Python that can open it."""
    with psycopg.connect(url) as source:
        columns = source.execute(f"SELECT * FROM {tables[0]} LIMIT 0").description
        typed = [f"{c.name}::timestamp" if c.name == "changed_at" else c.name for c in columns]
        row = " || '|' || ".join(f"coalesce({column}::text, '<null>')" for column in typed)

        def total(schema: str, digest: str) -> str:
            rows = " UNION ALL ".join(f"SELECT substr(md5({row}), 1, 15) AS h FROM {schema}.{t}" for t in tables)
            return f"SELECT count(*), sum({digest}) FROM ({rows}) AS digests"

        wanted = " ".join(map(str, source.execute(total("public", "('x' || h)::bit(60)::bigint")).fetchone()))
    query = total("ods", "('0x' || h)::bigint")
    for python, file in warehouses:
        found = subprocess.check_output([str(python), "-c", _IN_DUCKDB, file], input=query, text=True).strip()
        assert found == wanted, f"{file} differs from the source: {found} against {wanted}"

"""The time from starting a function's process to its first reply, beside a function that only imports its clients."""

import json
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

from measure import Cost, environment

from support.processes import HOST, free_port

# What each step cannot do without, from PostgreSQL to DuckDB. The control database is a server, as in a deployment.
CLIENTS = {
    "get_last_extract": "sqlalchemy, psycopg, pyarrow, adbc_driver_postgresql, duckdb",
    "source_to_gcs": "sqlalchemy, psycopg, pyarrow.parquet, adbc_driver_postgresql",
    "gcs_to_stg_ods": "sqlalchemy, psycopg, duckdb",
    "update_last_extract": "sqlalchemy, psycopg, duckdb",
}


def bare(folder: Path, name: str) -> Cost:
    source = folder / f"bare_{name}.py"
    source.write_text(f"import {CLIENTS[name]}\n\ndef {name}(request):\n    return {{}}\n")
    return first_reply(source, name, {})


def first_reply(source: Path, name: str, body: dict[str, str], **env: str) -> Cost:
    port, framework = free_port(), Path(sys.executable).with_name("functions-framework")
    command = [framework, "--source", source, "--target", name, "--host", HOST, "--port", str(port)]
    request = urllib.request.Request(f"http://{HOST}:{port}", json.dumps(body).encode())
    start = time.perf_counter()
    with subprocess.Popen(
        command, env=environment(**env), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as server:
        try:
            while server.poll() is None:
                try:
                    reply = urllib.request.urlopen(request).read().decode()
                    return Cost(time.perf_counter() - start, 0, reply)
                except urllib.error.HTTPError as error:
                    sys.exit(f"{name} failed: {error.read()}")
                except urllib.error.URLError:
                    time.sleep(0.005)
            sys.exit(f"{name} did not start")
        finally:
            server.terminate()

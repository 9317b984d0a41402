"""The transcripts, the DAG and the scripts in the docs, run as they are printed."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import duckdb
import pytest

from support.commands import command as command
from support.control import stored
from support.manual import blocks, replay
from support.processes import HOST, free_port, serve
from support.tools import REPOSITORY, program, tool
from support.world import OCEANLOAD

pytestmark = [pytest.mark.warehouse_file, pytest.mark.slow]

DOCS = REPOSITORY / "docs"
PAGES = ["../README.md", *sorted(str(page.relative_to(DOCS)) for page in DOCS.rglob("*.md"))]


@pytest.fixture
def erp(world):
    world.source("CREATE TABLE orders (id INTEGER PRIMARY KEY); INSERT INTO orders VALUES (1), (2), (3)")
    world.put("job_groups", name="erp")
    world.job("ERP_orders", source_table="orders", parent_group="erp", schedule="manual")
    return world


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "console") and page != "take-over.md"])
def test_a_page_shows_what_its_commands_print(page, tmp_path):
    replay(page, tmp_path)


def test_the_take_over_ends_in_a_verified_cut_over(tmp_path):
    replay("take-over.md", tmp_path)
    practice = tmp_path / "talend"
    with duckdb.connect(practice / ".oceanload/warehouse.duckdb") as warehouse:
        orders = warehouse.sql("SELECT ORDER_ID, QUANTITY FROM ODS.ORDERS ORDER BY 1").fetchall()
        mark = "SELECT meta_last_process_date::TEXT FROM STG.incremental_loading WHERE SOURCE_TABLE = 'ORDERS_INC_LOAD'"
        assert orders == [(1, 5), (2, 8), (3, 2), (4, 9)]
        assert warehouse.sql(mark).fetchall() == [("2024-01-10 12:00:00",)]
    with closing(sqlite3.connect(practice / ".oceanload/control.db")) as control:
        deltas = "SELECT watermark_before, rows_inserted, rows_updated FROM job_control WHERE watermark_before NOT NULL"
        assert control.execute(f"{deltas} AND kind = 'load'").fetchall() == [("2024-01-08 05:00:00", 1, 1)]
    assert "name: ORDERS" in (practice / "sources.yml").read_text()


def test_the_python_example(erp, command, capsys):
    exec(blocks("integrations.md", "python")[0], {})
    assert capsys.readouterr().out.splitlines() == ["3", "ERP_orders completed_normally"]


@pytest.mark.soak
def test_the_dag_runs_in_airflow(erp):
    airflow, home = tool("airflow") / "bin" / "airflow", erp.folder / "airflow"
    (home / "dags").mkdir(parents=True)
    (home / "dags" / "load_erp.py").write_text(blocks("integrations.md", "python")[1])
    env = os.environ | erp.env | {"AIRFLOW_HOME": str(home), "LOADER_PYTHON": sys.executable}
    env |= {"AIRFLOW__CORE__LOAD_EXAMPLES": "false"}
    for arguments in (["db", "migrate"], ["dags", "test", "load_erp"]):
        done = subprocess.run([airflow, *arguments], env=env, cwd=home, capture_output=True, text=True, timeout=180)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    assert erp.rows("ODS.ERP_orders") == [(1,), (2,), (3,)]
    runs = [(run.kind, run.status) for run in stored(erp, "job_control", "TRUE ORDER BY started_at")]
    assert runs == [("load", "completed_normally"), ("verify", "completed_normally")]


@pytest.mark.slow
def test_the_curl_script_goes_on_until_the_run_is_done(erp):
    program("curl"), program("jq")
    (script,), port = blocks("integrations.md", "sh", "curl"), free_port()

    def call(job):
        command = ["sh", "-c", script, "load.sh", f"http://{HOST}:{port}/run_job", job]
        return subprocess.run(command, env=os.environ | {"TOKEN": "a b"}, capture_output=True, text=True, timeout=120)

    env = erp.env | {"OCEANLOAD_CALL_SECONDS": "0.000001"}
    with serve([OCEANLOAD, "serve", "--port", port], port, env=env, cwd=erp.folder):
        done, unknown = call("ERP_orders"), call('no "such" job')
    assert (done.returncode, json.loads(done.stdout)["status"]) == (0, "completed_normally"), done.stderr
    assert (unknown.returncode, "there is no job" in unknown.stderr) == (1, True)
    assert erp.rows("ODS.ERP_orders") == [(1,), (2,), (3,)]

"""What can be written in transaction_control and order_by, and what is recorded of the commit points."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from oceanload.authoring.check.jobs import check_job
from oceanload.control import commit_points
from support.control import stored
from support.files import Drop
from support.marks import bigquery_in_soak

PARAMS = Path(__file__).parents[2] / "params"


def trace(world, run):
    (found,) = commit_points.read(world.services.control, run.run_id)
    return found


def sizes(world, run):
    """The rows of each transaction; negative unless it committed."""
    return [p.row_count if p.outcome == "committed" else -p.row_count for p in trace(world, run).points]


def job_names(world, run):
    return {job.name for job in stored(world, "warehouse_jobs") if job.run_id == run.run_id}


@pytest.mark.slow
def test_the_example_in_params(emp):
    emp.env["HR_URL"] = emp.source_url
    assert emp.cli("params", "import", PARAMS).returncode == 0
    assert "transaction control is effective for ODS.EMP_TARGET" in emp.cli("check", "HR_EMP").stdout
    (job,) = emp.cli_json("run", "HR_EMP")["jobs"]
    assert (job["status"], job["rows_inserted"]) == ("completed_normally", 14)
    own, mapped = commit_points.read(emp.services.control, job["run_id"])
    assert [(point.row_count, point.ended_by, point.last_key) for point in own.points] == [
        (3, "TC_COMMIT_BEFORE", "EMPNO=7521"),
        (4, "TC_COMMIT_BEFORE", "EMPNO=7782"),
        (3, "TC_COMMIT_BEFORE", "EMPNO=7844"),
        (2, "TC_COMMIT_BEFORE", "EMPNO=7900"),
        (2, "END_OF_INPUT", "EMPNO=7934"),
    ]
    assert (mapped.step, mapped.points) == ("tc_commit_dept20", own.points)
    assert emp.rows("ODS.EMP_TARGET") == emp.rows("ODS.HR_EMP")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ({"transaction_control": "IIF(DeptNo = '20', TC_COMMIT_AFTER)"}, [1, 3, 4, 3, 2, 1]),
        ({"transaction_control": "iif(deptno != previous(deptno), tc_commit_before)", "order_by": "deptno"}, [3, 5, 6]),
        ({"transaction_control": "iif(deptno < lag(deptno), tc_commit_before)", "order_by": "DEPTNO desc"}, [6, 5, 3]),
        ({"transaction_control": "iif(not isnull(previous(sal)), iif(sal > 4000, tc_rollback_before))"}, [-8, 6]),
        ({"transaction_control": "decode(true, ename like 'K%', tc_rollback_after, tc_continue_transaction)"}, [-9, 5]),
        ({"transaction_control": "iif(decode(sal / (deptno - 10), null, true), tc_commit_after)"}, [7, 2, 5]),
        (
            {"transaction_control": "case sal when 0 then tc_commit_after else iif(true, tc_commit_before) end"},
            [1] * 14,
        ),
        ({"transaction_control": "tc_continue_transaction -- all or nothing"}, [14]),
        ({"commit_interval": 4}, [4, 4, 4, 2]),
        ({"commit_interval": 4, "commit_on_end": "no"}, [4, 4, 4, -2]),
    ],
)
def test_expressions(emp, cells, expected):
    emp.job("EMP", **cells)
    assert sizes(emp, emp.load("EMP")) == expected
    assert len(emp.rows("ODS.EMP")) == sum(size for size in expected if size > 0)


@bigquery_in_soak
def test_a_document_is_one_transaction_across_csv_files(any_world):
    w, drop = any_world, Drop(any_world.folder / "drop")
    drop.put("1.csv", "Beleg/Nr,amount\n1,5\n1,6\n2,7\n")
    drop.put("2.csv", "Beleg/Nr,amount\n2,-8\n3,9\n")
    w.use_source(drop.url)
    changes = 'decode(true, "Beleg/Nr" <> previous("Beleg/Nr"), tc_commit_before, tc_continue_transaction)'
    control = f"iif(amount < 0 or isnull(amount), tc_rollback_after, {changes})"
    w.job(source_table="*.csv", additional_filter="incremental", transaction_control=control)
    assert sizes(w, w.load()) == [2, -2, 1]
    assert w.rows("ODS.t_rejects", "meta_file, meta_line, meta_reason") == [
        ("1.csv", 4, "rolled back by TC_ROLLBACK_AFTER"),
        ("2.csv", 2, "rolled back by TC_ROLLBACK_AFTER"),
    ]
    assert w.rows(columns="amount") == [("5",), ("6",), ("9",)]


@pytest.mark.parametrize(
    ("wrong", "shown"),
    [("1", "1"), ("'commit'", "COMMIT"), ("null", "NULL"), ("decode(sal, 1, tc_commit_after)", "NULL")],
)
def test_another_result_fails_a_full_refresh_which_publishes_nothing(emp, wrong, shown):
    emp.load("EMP")
    emp.source("UPDATE EMP SET SAL = 0")
    emp.job("EMP", transaction_control=f"iif(ename = 'KING', {wrong}, tc_commit_after)")
    assert f"gives {shown} for row 9 (EMPNO=7839)" in emp.run("EMP").error
    assert emp.query("SELECT COUNT(*), MIN(SAL) FROM ODS.EMP") == [(14, 800)]


@pytest.mark.parametrize(
    ("cell", "text", "said"),
    [
        ("transaction_control", "iif(deptn = 20, tc_commit_before)", "did you mean DEPTNO"),
        ("transaction_control", "iif(deptno = 20, tc_comit_before)", "did you mean TC_COMMIT_BEFORE"),
        ("transaction_control", "iif(deptno = 20", "not valid SQL"),
        ("transaction_control", "tc_commit_after; DROP TABLE ODS.EMP", "only reads"),
        ("transaction_control", "(SELECT 1 FROM ODS.EMP)", "no subquery"),
        ("transaction_control", "tc_commit_after FROM x", "no other clause"),
        ("transaction_control", "getenv('HOME')", "not known"),
        ("transaction_control", "iif(sum(sal) > 1, tc_commit_after)", "more than one row"),
        ("transaction_control", "previous(previous(ename))", "more than one row"),
        ("transaction_control", "iif(ename + 1 > 2, tc_commit_after)", "DuckDB"),
        pytest.param("transaction_control", "(" * 31 + "1" + ")" * 31, "30 deep", id="parentheses"),
        pytest.param("transaction_control", "sal + " * 300 + "1", "200 levels", id="depth"),
        pytest.param("transaction_control", "decode(" * 25 + "sal" + ",1,2,3,4)" * 25, "20,000 terms", id="growth"),
        ("order_by", "salary", "no column salary"),
        ("order_by", "1", "orders nothing"),
        ("order_by", "sal limit 1", "no other clause"),
    ],
)
def test_check_and_the_run_refuse_what_is_wrong(emp, cell, text, said):
    emp.job("EMP", commit_interval=1, **{cell: text})
    (problem,) = check_job(emp.services, emp.services.catalog(), "EMP").problems
    for message in (problem, emp.run("EMP").error):
        assert said in message
        assert cell in message
    assert emp.services.warehouse.describe("ODS.EMP") is None


def test_the_number_of_commit_points_changes_neither_the_jobs_nor_the_size_of_the_record(world):
    world.source(
        "CREATE TABLE t (id INTEGER PRIMARY KEY);"
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100000) INSERT INTO t SELECT i FROM n"
    )
    world.job(commit_interval=100_000)
    world.load()
    one = job_names(world, world.load())
    for level, kept in (("terse", 0), ("normal", 100), ("verbose", 10_000)):
        world.job(commit_interval=1, tracing_level=level)
        run = world.load()
        assert job_names(world, run) <= one
        assert trace(world, run).totals == [("committed", 100_000, 100_000)]
        assert [point.number for point in trace(world, run).points] == list(range(1, kept + 1))


@pytest.mark.slow
@pytest.mark.parametrize("server", ["pg_url", "mysql_url"])
def test_the_record_on_other_control_databases(emp, request, server):
    emp.configure(control_url=request.getfixturevalue(server))
    assert emp.cli("init").returncode == 0
    emp.use_source(emp.source_url)
    emp.job("EMP", commit_interval=10)
    assert sizes(emp, emp.load("EMP")) == [10, 4]


def test_a_plain_job_pays_nothing(emp):
    program = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); from oceanload.cli import main; main()"
    command = [sys.executable, "-c", program, "run", "EMP"]
    with emp.warehouse_closed():
        imported = subprocess.check_output(command, env=os.environ | emp.env, text=True)
    assert "oceanload.load.publish" in imported
    slow = ("oceanload.transform.transactions", "oceanload.transform.mappings", "sqlglot", "sqlalchemy")
    assert not any(name in imported for name in slow)
    assert not any(name.startswith(("transactions", "mapping")) for name in job_names(emp, emp.load("EMP")))

"""Parameters kept in files: pruning, stable exports and renames."""

import pytest

from oceanload.control.audit import entries
from oceanload.runtime.errors import ParameterError
from support.commands import command as command
from support.files import Drop
from support.verifying import loaded
from support.world import World


def names(world, table="job_parameters"):
    return world.services.catalog().names(table)


def write(world, text):
    (world.folder / "job_parameters.csv").write_text(text)
    return "job_parameters.csv"


@pytest.mark.parametrize("path", ["params", "params.xlsx"])
def test_parameters_go_to_another_control_database_with_a_removal(world, command, path):
    production = World(world.folder, {"OCEANLOAD_HOME": str(world.folder / "production")})
    loaded(world, filter="id < 3")
    world.job("u", source_table="t")
    world.put("job_classes", name="heavy")

    def deploy(*options):
        command("params", "export", path)
        return command("params", "import", path, "--prune", *options, env=production.env).stdout

    deploy()
    assert production.services.catalog() == world.services.catalog()
    production.load("u")

    with world.services.control.writing() as connection:
        connection.execute("DELETE FROM job_parameters WHERE job_name = 'u'")
        connection.execute("DELETE FROM job_classes")
    world.job(filter=None)
    assert "- job_parameters: u" in deploy("--dry-run")
    assert names(production) == ["t", "u"]
    assert "0 added, 1 updated, 2 removed" in deploy()
    assert production.services.catalog() == world.services.catalog()
    removal = next(entry for entry in entries(production.services.control, "job_parameters", 5) if not entry.after)
    assert removal.before["job_name"] == "u"
    assert len(production.rows("ODS.u")) == 21
    production.services.close()


def test_only_the_given_tables_are_pruned_and_only_on_request(world, command):
    world.job("a", owner="me")
    world.job("b")
    file = write(world, "job_name,connection,source_table\nA,src,a\n")
    assert "columns that the file lacks: owner" in command("params", "import", file).stderr
    assert names(world) == ["a", "b"]
    command("params", "import", file, "--prune")
    assert world.services.catalog().tables["job_parameters"] == [
        {"job_name": "a", "connection": "src", "source_table": "a"}
    ]
    assert names(world, "connections") == ["src"]


@pytest.mark.parametrize(
    "text", ["job_name,enabled\na,false\n", "job_name,connection,source_table\na,src,a,extra\n", ""]
)
def test_a_partial_or_broken_file_prunes_nothing(world, command, text):
    world.job("a")
    world.job("b")
    before = world.services.catalog()
    with pytest.raises(ParameterError, match="nothing was imported"):
        command("params", "import", write(world, text), "--prune")
    assert world.services.catalog() == before


def test_an_export_is_stable_and_has_only_the_columns_in_use(world, command, monkeypatch):
    world.job("b", owner="me")
    world.job("C")
    world.job("a")
    for step in (100, 20):
        world.put("flow_steps", flow_name="f", step_no=step, action="job", target="a")
    command("params", "export", "out")
    lines = (world.folder / "out/job_parameters.csv").read_text("utf-8-sig").splitlines()
    assert lines == ["job_name,connection,source_table,owner", "a,src,a,", "b,src,b,me", "C,src,C,"]
    assert (world.folder / "out/flow_steps.csv").read_text().splitlines()[1:] == ["f,20,job,a", "f,100,job,a"]
    command("params", "export", "first.xlsx")
    monkeypatch.setattr("time.time", lambda: 1e9)
    command("params", "export", "second.xlsx")
    assert (world.folder / "first.xlsx").read_bytes() == (world.folder / "second.xlsx").read_bytes()


def test_a_rename_is_told_how_to_keep_its_table_and_then_goes_on(world, command):
    loaded(world)
    header, row = "job_name,connection,source_table,additional_filter,delta_columns", "new,src,t,incremental,at"
    world.put("job_checks", job_name="t", name="filled", kind="not_null", columns="v")
    told = world.cli("params", "import", write(world, f"{header}\n{row}\n"), "--prune", "--dry-run").stderr
    assert "set watermark_key to t, stg_table to STG.t, ods_table to ODS.t." in told
    assert "rows of job_checks still name t, and do not apply to new." in told
    with world.services.control.writing() as connection:
        connection.execute("UPDATE job_checks SET job_name = 'new'")

    file = write(world, f"{header},watermark_key,stg_table,ods_table\n{row},t,STG.t,ODS.t\n")
    assert command("params", "import", file, "--prune").stderr == ""
    world.source("INSERT INTO t VALUES (100, 'more', '2024-03-02 00:00:00')")
    run = world.load("new")
    assert (run.rows_inserted, run.rows_updated, run.warnings) == (1, 0, [])
    assert run.rows_extracted <= 2
    assert len(world.rows()) == 22


def test_a_renamed_file_job_loads_no_file_again(world):
    drop = Drop(world.folder / "drop")
    world.put("connections", name="drop", url=drop.url)
    targets = {"stg_table": "t", "ods_table": "t", "watermark_key": "t"}
    world.job("a", connection="drop", source_table="*.csv", additional_filter="incremental", **targets)
    for number, name in enumerate(["a", "b", "a"]):
        with world.services.control.writing() as connection:
            connection.execute(f"UPDATE job_parameters SET job_name = '{name}'")
        drop.put(f"{number}.csv", f"n,v\n{number},x\n")
        assert world.load(name).rows_extracted == 1
    assert world.rows(columns="n") == [("0",), ("1",), ("2",)]

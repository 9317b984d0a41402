"""`doctor --live` passes on a sound deployment, names what is broken in another, and leaves nothing behind."""

import json
import re
import uuid
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import pytest

from oceanload.authoring.doctor import sandbox, stages
from oceanload.authoring.doctor.live import examine_live
from oceanload.control.tables import TABLES
from oceanload.http import steps
from oceanload.runtime.errors import ParameterError
from support import workflow
from support.control import stored
from support.proxy import google_error, proxy
from support.web import Response, web_server

WORKFLOW = "projects/p/locations/l/workflows/oceanload"


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(sandbox, "POLL_SECONDS", 0.2)
    monkeypatch.setattr(sandbox, "TIMEOUT_SECONDS", 240)
    monkeypatch.setattr(steps, "_PATIENCE", 0)


@contextmanager
def deployed(world, monkeypatch):
    """The functions, behind an API that starts each execution in the Workflows stand-in and reports on it."""
    processes, endings = {}, {}

    def answer(request):
        if request.method == "POST":
            name = f"{WORKFLOW}/executions/{uuid.uuid4()}"
            argument = json.loads(json.loads(request.body)["argument"])
            processes[name] = stack.enter_context(workflow.start_execution(urls, argument))
            stack.callback(processes[name].kill)
        else:
            name = request.path.removeprefix("/v1/")
        if name not in endings and processes[name].poll() is not None:
            endings[name] = json.loads(processes[name].stdout.read())
        error = endings.get(name, {}).get("error")
        state = "FAILED" if error else "SUCCEEDED" if name in endings else "ACTIVE"
        execution = {"name": name, "state": state} | ({"error": {"payload": json.dumps(error)}} if error else {})
        return Response(200, json.dumps(execution))

    with workflow.hosted_functions(world, monkeypatch) as hosted, web_server(answer) as api, ExitStack() as stack:
        urls = hosted.urls | {"executions": f"http://{api}/v1/{WORKFLOW}/executions"}
        monkeypatch.setenv("OCEANLOAD_WORKFLOW", WORKFLOW)
        monkeypatch.setenv("OCEANLOAD_WORKFLOWS_ENDPOINT", f"http://{api}")
        yield hosted


def examined(world, *only, **options):
    return {
        each.check: f"{each.status}: {each.detail}" for each in examine_live(world.services, only, **options).listed
    }


def not_ok(found):
    return {name: said for name, said in found.items() if not said.startswith("ok")}


def leftovers(world):
    """The tables, folders and control tables that still name the doctor."""
    warehouse = world.services.warehouse
    found = [*warehouse.tables("STG"), *warehouse.tables("ODS"), *world.services.bucket().folders("")]
    if warehouse.describe("STG.incremental_loading"):
        found += [key for (key,) in world.rows("STG.incremental_loading", "SOURCE_TABLE")]
    found += [f"{name} {row}" for name in TABLES if name != "parameter_audit" for row in stored(world, name)]
    return [each for each in found if "oceanload_doctor" in each]


@pytest.mark.slow
def test_every_stage_passes_on_a_laptop_and_neither_starts_nor_changes_a_users_job(w):
    w.load()
    w.put("event_actions", name="next", events="success, failure", action="run", target="t")
    before = w.rows(columns="*"), w.services.runs.state("t")["last_run_id"]
    found = examined(w)
    assert {name: said.partition(":")[0] for name, said in not_ok(found).items()} == {
        "row_access": "not needed",
        "byte_cap": "not needed",
    }, not_ok(found)
    assert found.keys() == {"control database", "clean-up", *stages.STAGES} - {"billing"}
    assert leftovers(w) == [] and (w.rows(columns="*"), w.services.runs.state("t")["last_run_id"]) == before


@pytest.mark.slow
def test_through_the_workflow_it_sees_a_hand_over_and_an_alert_and_then_names_a_function_that_is_refused(
    world, monkeypatch
):
    with deployed(world, monkeypatch) as hosted:
        found = examined(world, "hand_over", "failure")
        assert not_ok(found) == {} and "took over the run" in found["hand_over"]
        assert {name for name, _ in hosted.calls} == set(workflow.CALLED) - {"verify"}

        hosted.intercept = lambda name, body, call: ("Forbidden", 403) if name == "source_to_gcs" else call()
        found = not_ok(examined(world, "keyless", "job_ids"))
        assert found.keys() == {"keyless"}
        assert re.search(r"403.* See execution [\w-]{36}, run \d{8}-", found["keyless"]), found

        hosted.intercept = lambda name, body, call: ("Forbidden", 403)
        assert re.search("the execution failed before the run ended.*403", examined(world, "keyless")["keyless"])
    assert leftovers(world) == []


def with_a_cap_and(break_when=lambda sql: False):
    """The stand-in bills nothing, so the cap is acted out. A statement can be broken on its way."""

    def meddle(request, forward):
        if request.method == "POST" and request.target.partition("?")[0].endswith("/jobs"):
            sent = json.loads(request.body)
            query = sent["configuration"].get("query", {})
            if query.get("maximumBytesBilled") == "1":
                query["query"] = "SELECT ERROR('Query exceeded limit for bytes billed: 1')"
            elif break_when(query.get("query", "")):
                query["query"] = "SELECT no_such_function()"
            request = replace(request, body=json.dumps(sent).encode())
            del request.headers["Content-Length"]
        return forward(request)

    return meddle


def test_on_bigquery_it_names_the_job_of_a_broken_statement_and_a_missing_permission(cloud_world, monkeypatch):
    w, breaking = cloud_world, with_a_cap_and(lambda sql: "__changes` AS" in sql)

    def meddle(request, forward):
        if "/datasets/STG?" in request.target and refuses:
            return google_error(403, "accessDenied", "Permission bigquery.datasets.get denied")
        return breaking(request, forward)

    with proxy(w.env["OCEANLOAD_BIGQUERY_ENDPOINT"], meddle) as address:
        monkeypatch.setenv("OCEANLOAD_BIGQUERY_ENDPOINT", address)
        refuses = False
        w.configure()
        found = not_ok(examined(w, "keyless", "job_ids", "byte_cap"))
        assert found.keys() == {"keyless"}, found
        assert re.search(r"no_such_function.* job oceanload_\S+_compare_1\.", found["keyless"]), found
        refuses = True
        assert "bigquery.datasets.get denied" in examined(w, "your_tables")["your_tables"]
        assert leftovers(w) == []


@pytest.mark.soak
def test_every_stage_passes_through_the_workflow_on_bigquery(cloud_world, monkeypatch):
    monkeypatch.setattr(stages, "LARGE_ROWS", 1000)
    monkeypatch.setenv("PEPPER", "pepper")
    with proxy(cloud_world.env["OCEANLOAD_BIGQUERY_ENDPOINT"], with_a_cap_and()) as address:
        monkeypatch.setenv("OCEANLOAD_BIGQUERY_ENDPOINT", address)
        cloud_world.configure(trusted_accounts="user:local-bigquery@localhost", mask_key="env:PEPPER")
        with deployed(cloud_world, monkeypatch) as hosted:
            found = examined(cloud_world, billing=True)
        assert not_ok(found) == {}
        assert {name for name, _ in hosted.calls} == {*workflow.CALLED, "run_job"}
        assert "MB for one delete" in found["billing"] and leftovers(cloud_world) == []


@pytest.mark.slow
def test_the_command_prints_one_report_with_no_secret_and_refuses_an_unknown_stage(world):
    world.put("connections", name="erp", url="postgresql://loader:hunter2@erp.invalid/erp")
    shown = world.cli("doctor", "--live", "--stage", "rejects", "--stage", "byte_cap")
    assert [line.partition(":")[0].split() for line in shown.stdout.splitlines()[1:]] == [
        ["ok", "control", "database"],
        ["ok", "rejects"],
        ["not", "needed", "byte_cap"],
        ["ok", "clean-up"],
    ]
    assert shown.returncode == 0 and "hunter2" not in shown.stdout + shown.stderr
    with pytest.raises(ParameterError, match="did you mean history"):
        examined(world, "histroy")

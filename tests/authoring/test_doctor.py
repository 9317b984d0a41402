"""The doctor finds what is missing, and leaves nothing behind."""

import json
from contextlib import ExitStack

import flask
import pytest

from oceanload.authoring.doctor.examination import examine
from oceanload.http import doctor, handling
from oceanload.operate.schedules.cloud import Deployment
from oceanload.operate.schedules.sync import sync
from oceanload.runtime.errors import OceanloadError
from support.control import stored
from support.google_cloud import bigquery_client, storage_client
from support.processes import HOST, free_port
from support.proxy import google_error, proxy
from support.scheduler import fake_scheduler
from support.web import Response, web_server


def problems(world):
    return {found.check: found.detail for found in examine(world.services).listed if found.status != "ok"}


@pytest.mark.slow
def test_a_healthy_laptop(w):
    w.load()
    tables = "SELECT table_schema, table_name FROM information_schema.tables ORDER BY ALL"

    def everything():
        runs = stored(w, "job_control")
        files = sorted((w.folder / "home" / "buckets").rglob("*"))
        return runs, files, w.query(tables), w.rows("STG.incremental_loading", "*")

    before = everything()
    shown = w.cli("doctor", "--json")
    checks = ["control database", "bucket default", "dataset STG", "dataset ODS", "trial load", "connection src"]
    assert [(each["check"], each["status"]) for each in json.loads(shown.stdout)["checks"]] == [
        (c, "ok") for c in checks
    ]
    assert shown.returncode == 0
    assert everything() == before


def test_every_problem_is_named_at_once(w):
    w.put("connections", name="down", url=f"postgresql://u:hunter2@{HOST}:{free_port()}/erp")
    w.put("connections", name="unused", url="env:NOT_SET")
    w.job("remote", connection="down", bucket=w.folder / "source.db" / "inside")
    w.job("wrong", rows_per_file="many")
    w.job("off", enabled="false", bucket="no such thing")
    w.configure(mask_key="env:NO_KEY")
    found = problems(w)
    assert found.keys() == {f"bucket {w.folder}/source.db/inside", "connection down", "connection unused", "mask key"}
    assert "NOT_SET is not set" in found["connection unused"]
    assert "hunter2" not in repr(found)


@pytest.mark.slow
def test_the_rest_is_tried_without_a_control_database(world):
    world.configure(control_url=f"postgresql://u@{HOST}:{free_port()}/control")
    shown = world.cli("doctor")
    statuses = dict(line.split("  ", 1) for line in shown.stdout.splitlines()[2:])
    assert statuses["control database"].split()[0] == "failed"
    assert statuses["trial load"].split()[0] == "ok"
    assert shown.returncode == 1


def test_the_function_checks_a_whole_deployment(cloud_world, delta_table, monkeypatch):
    w, state = delta_table(cloud_world), {"state": "ACTIVE"}
    monkeypatch.setattr(handling, "shared_services", lambda: w.services)
    monkeypatch.setattr(handling.log, "write_to_stdout", lambda: None)
    with fake_scheduler() as scheduler, web_server(lambda _: Response(200, json.dumps(state))) as workflows:
        for name, value in (scheduler.env | {"OCEANLOAD_WORKFLOWS_ENDPOINT": f"http://{workflows}"}).items():
            monkeypatch.setenv(name, value)
        sync(w.services.control, Deployment.from_env())
        reply = doctor.doctor(flask.Request.from_values(method="POST")).json
        assert reply["healthy"], reply
        assert [each["check"] for each in reply["checks"]][-4:] == [
            "trial load",
            "connection src",
            "workflow",
            "schedules",
        ]

        tables = [table.table_id for name in ("STG", "ODS") for table in bigquery_client(w.env).list_tables(name)]
        assert (tables, w.rows("STG.incremental_loading", "*")) == (["incremental_loading", "load_log"], [])
        assert not list(storage_client(w.env).list_blobs(w.services.bucket().bucket.name))

        state["state"] = "UNAVAILABLE"
        w.put("schedules", name="weekly", cron="0 6 * * 2")
        bigquery_client(w.env).delete_dataset("ODS")
        found = problems(w)
    assert found.keys() == {"dataset ODS", "trial load", "workflow", "schedules"}
    assert "the loader's account cannot create datasets" in found["dataset ODS"]
    assert "update weekly" in found["schedules"]
    assert [dataset.dataset_id for dataset in bigquery_client(w.env).list_datasets()] == ["STG"]


def test_a_missing_permission_is_named_with_its_role(cloud_world, monkeypatch):
    def reading_only(request, forward):
        return forward(request) if request.method == "GET" else google_error(403, "accessDenied", "Access Denied")

    with ExitStack() as stack:
        for name in ("OCEANLOAD_BIGQUERY_ENDPOINT", "OCEANLOAD_STORAGE_ENDPOINT"):
            monkeypatch.setenv(name, stack.enter_context(proxy(cloud_world.env[name], reading_only)))
        found = problems(cloud_world)
    assert "Access Denied. The account needs roles/bigquery.jobUser" in found["dataset STG"]
    assert "roles/storage.objectUser" in found[f"bucket {cloud_world.services.settings.bucket}"]


def test_a_refused_upload_is_not_sent_again_by_the_garbage_collector(world, monkeypatch):
    with web_server(lambda _: google_error(403, "accessDenied", "Access Denied")) as address:
        monkeypatch.setenv("OCEANLOAD_STORAGE_ENDPOINT", f"http://{address}")
        world.configure(bucket="gs://refusing")
        with pytest.raises(OceanloadError, match="Access Denied"), world.services.bucket().create("a") as file:
            file.write(b"a")
        assert file.closed

"""The four functions as four processes, called with curl."""

import json
import subprocess
from datetime import datetime

import pytest

from oceanload.control.tables import TABLES
from oceanload.model.runs import TASKS
from support.control import stored
from support.functions import function_servers
from support.processes import HOST, free_port
from support.tools import program

pytestmark = [pytest.mark.slow, pytest.mark.warehouse_file]

PASSWORD = "s3cr3t horse/battery"
TRACE = "105445aa7843bc8bf206b12000100000"


class Deployment:
    def __init__(self, servers):
        self.servers, self.replies = servers, []

    def curl(self, name, body, *options):
        data = body if isinstance(body, str) else json.dumps(body)
        command = [program("curl"), "-q", "-sS", "--noproxy", "*", "-w", "%{http_code} %{content_type}", "-d", data]
        command += ["-H", f"X-Cloud-Trace-Context: {TRACE}/1;o=1", *options, self.servers[name].url]
        text, _, ending = subprocess.run(command, capture_output=True, text=True, check=True).stdout.rpartition("\n")
        status, content_type = ending.split()
        assert content_type == "application/json"
        self.replies.append(text)
        return int(status), json.loads(text)

    def chain(self, job):
        body, replies = {"job": job}, []
        for name in TASKS:
            status, reply = self.curl(name, body)
            assert (status, reply.get("done")) == (200, True), reply
            body["run_id"] = reply["run_id"]
            replies.append(reply)
        return replies

    def log(self, name):
        return [json.loads(line) for line in self.servers[name].output().splitlines()]


def test_the_chain_loads_a_table_and_then_its_delta(any_world, delta_table):
    w = delta_table(any_world)
    with function_servers(TASKS, w.env) as servers:
        functions = Deployment(servers)
        assert functions.chain("t")[0]["from_date"] is None
        w.source("REPLACE INTO t VALUES (1, 'second', '2024-02-01 00:00:00'), (2, '007', '2024-01-15 00:00:00')")
        opened, extracted, loaded, closed = functions.chain("t")
        logs = {name: functions.log(name) for name in TASKS}

    assert opened["from_date"] == "2024-01-01T00:00:00"
    assert (extracted["rows_extracted"], loaded["rows_inserted"], loaded["rows_updated"]) == (2, 1, 1)
    assert (closed["status"], closed["watermark"]) == ("completed_normally", "2024-02-01 00:00:00")
    assert (w.rows(columns="id, v"), w.watermark()) == ([(1, "second"), (2, "007")], datetime(2024, 2, 1))
    labels = {"job": "t", "run_id": opened["run_id"]}
    for name, lines in logs.items():
        own = [line for line in lines if line["logging.googleapis.com/labels"] == labels]
        assert [line["event"] for line in own] == ["run_completed"] * (name == "update_last_extract") + [name]
        assert all(line["severity"] == "INFO" and line["message"].startswith("t: ") for line in own)
        if "bigquery" in w.services.settings.warehouse:
            assert own[0]["logging.googleapis.com/trace"].endswith(f"/traces/{TRACE}")


def test_errors_are_json_with_a_status_that_says_what_to_do_and_no_secret(w):
    closed, spelt = f"{HOST}:{free_port()}", PASSWORD.replace(" ", "%20").replace("/", "%2F")
    urls = {
        "down": f"postgresql://reader:{spelt}@{closed}/erp",
        "referenced": "env:ERP_URL",
        "unescaped": f"postgresql://reader@corp:{PASSWORD}@{closed}/erp",
        "keywords": f"host={HOST} password=s3cr3t",
    }
    for name, url in urls.items():
        w.put("connections", name=name, url=url)
        w.job(name, connection=name)
    w.delta_job("typo", source_table="t", delta_columns="att")
    w.job("emptied", source_table="t")
    w.load("emptied")
    w.job("emptied", filter="id < 0")

    with function_servers(TASKS, w.env | {"ERP_URL": f"mysql://reader:{spelt}@{closed}/erp"}) as servers:
        functions = Deployment(servers)
        run, emptied = (
            {"job": job, "run_id": functions.curl("get_last_extract", {"job": job})[1]["run_id"]}
            for job in ("t", "emptied")
        )
        functions.curl("source_to_gcs", emptied)
        for name, body, status, says in [
            ("get_last_extract", "not JSON", 400, "not a JSON object"),
            ("get_last_extract", {}, 400, '"job"'),
            ("get_last_extract", {"job": 7}, 400, "must be text"),
            ("get_last_extract", {"job": "t", "requestid": "a"}, 400, "did you mean request_id?"),
            ("get_last_extract", {"job": "typo"}, 400, "did you mean at?"),
            ("get_last_extract", {"job": "keywords"}, 400, "connections"),
            ("get_last_extract", {"job": "unescaped"}, 400, "percent-encoded"),
            ("source_to_gcs", {"job": "t"}, 400, '"run_id"'),
            ("source_to_gcs", run | {"part": -1}, 400, "no part -1"),
            ("get_last_extract", {"job": "unknown"}, 404, "unknown"),
            ("gcs_to_stg_ods", run | {"run_id": "' OR 1=1 --"}, 404, "no run"),
            ("get_last_extract", {"job": "t"}, 409, run["run_id"]),
            ("gcs_to_stg_ods", run, 409, "before source_to_gcs"),
            ("update_last_extract", run, 409, "before source_to_gcs"),
            ("gcs_to_stg_ods", emptied, 500, "allow_empty"),
            ("get_last_extract", {"job": "down"}, 503, "cannot be reached"),
            ("get_last_extract", {"job": "referenced"}, 503, "cannot be reached"),
        ]:
            answered, reply = functions.curl(name, body)
            assert (answered, reply["retry"]) == (status, status == 503), (body, reply)
            assert says in reply["error"]
        assert functions.curl("get_last_extract", {"job": "t"}, "-X", "GET")[0] == 405
        lines = [line for name in TASKS for line in functions.log(name)]

    failed = sorted(line["job"] for line in lines if line["event"] == "run_failed" and line["severity"] == "ERROR")
    assert failed == sorted([*urls, "typo", "emptied"])
    records = [stored(w, name) for name in TABLES if name != "connections"]
    for secret in ("s3cr3t", "horse", "battery"):
        assert secret not in repr([lines, functions.replies, records])

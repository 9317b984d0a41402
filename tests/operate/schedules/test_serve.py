"""`oceanload serve`, as a process."""

from contextlib import contextmanager
from datetime import timedelta

import pytest
import requests

from oceanload.http import FUNCTIONS
from support.alerts import TABLE, rule, watch, webhook
from support.control import backdate, stored
from support.processes import eventually, free_port, serve
from support.world import OCEANLOAD

pytestmark = [pytest.mark.slow, pytest.mark.warehouse_file]


@contextmanager
def serving(world):
    port = free_port()
    with serve([OCEANLOAD, "serve", "--port", port], port, env=world.env, cwd=world.folder) as server:
        yield server


def test_it_hosts_the_functions_and_the_console_for_this_machine_only(world):
    world.source(TABLE)
    world.job(schedule="manual")
    with serving(world) as server:
        for foreign in ({"Host": "example.com"}, {"Origin": "https://example.com"}, {"Origin": "null"}):
            assert requests.post(f"{server.url}/run_job", json={"job": "t"}, headers=foreign).status_code == 403
        assert requests.get(server.url, headers={"Host": "127.0.0.1.example.com"}).status_code in (400, 403)
        assert stored(world, "job_control") == []

        opened = requests.post(f"{server.url}/get_last_extract", data='{"job": "t"}').json()
        for step in ("source_to_gcs", "gcs_to_stg_ods/", "update_last_extract"):
            reply = requests.post(f"{server.url}/{step}", json={"job": "t", "run_id": opened["run_id"]})
            assert reply.ok, reply.text
        assert reply.json()["status"] == "completed_normally"
        for name in FUNCTIONS.keys() - {"console"}:
            refused = requests.post(f"{server.url}/{name}", json={"nonsense": 1})
            assert (refused.status_code, "nonsense" in refused.json()["error"]) == (400, True), name
        page = requests.get(server.url)
        assert (page.status_code, page.headers["Content-Type"].partition(";")[0]) == (200, "text/html")
        assert requests.get(f"{server.url}/console").status_code == 404

        second = world.cli("serve", "--port", server.port)
        assert (second.returncode, "Give another --port" in second.stderr) == (2, True)
    assert world.rows(columns="id, v") == [(1, "a")]


def test_it_fires_a_schedule_and_acts_on_what_follows(world):
    world.source(TABLE)
    world.put("schedules", name="weekly", cron="* * * * *")
    world.job("broken"), world.job(schedule="manual")
    watch(world)
    backdate(world, "schedule_state", "seen_at", timedelta(minutes=2))
    with webhook(world) as hook:
        rule(world, "failure", "run", name="fallback", target="t")
        rule(world, "success")
        with serving(world):
            eventually(lambda: hook.taken)
    assert (hook.taken[0]["event"], hook.taken[0]["job"]) == ("success", "t")
    assert world.rows(columns="id, v") == [(1, "a")]

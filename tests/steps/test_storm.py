"""Every fault at once, against the four functions as processes. The seed picks the faults, but not their timing."""

import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import requests

from oceanload.model.runs import TASKS
from support.control import stored
from support.faults import fall_silent
from support.functions import function_server
from support.processes import PATIENCE_SECONDS, free_port
from support.proxy import Unreliable, proxy
from support.traffic import KINDS, Traffic

pytestmark = [pytest.mark.slow, pytest.mark.warehouse_file]


def one_at_a_time():
    """The BigQuery stand-in's own catalog breaks its keys under requests that overlap."""
    lock = threading.Lock()

    def meddle(request, forward):
        with lock:
            return forward(request)

    return meddle


class Storm:
    def __init__(self, world, stack, seed):
        self.random = random.Random(seed)
        self.calls, self.google = Unreliable(seed, 0.15), Unreliable(seed + 1, 0.04)
        # Leases are short enough to run out, and no call has time for more than one piece of its work.
        self.env = world.env | {"OCEANLOAD_LEASE_SECONDS": "2", "OCEANLOAD_CALL_SECONDS": "0"}
        for name in [name for name in self.env if name.endswith("_ENDPOINT")]:
            orderly = stack.enter_context(proxy(self.env[name], one_at_a_time()))
            self.env[name] = stack.enter_context(proxy(orderly, self.google))
        self.ports = {name: free_port() for name in TASKS}
        self.instances = {name: stack.enter_context(ExitStack()) for name in TASKS}
        servers = {name: self.start(name) for name in TASKS}
        self.urls = {name: stack.enter_context(proxy(server.url, self.calls)) for name, server in servers.items()}
        for server in servers.values():
            server.wait()

    def start(self, name):
        return self.instances[name].enter_context(function_server(name, self.env, port=self.ports[name], wait=False))

    def kill(self, name):
        self.instances[name].close()
        self.start(name).wait()

    def trigger(self, job, request_id):
        """What the workflow does. Gives the last status and reply."""
        body = {"job": job, "request_id": request_id}
        for name in TASKS:
            status, reply = self.call(name, body)
            if status != 200:
                break
            body = {"job": job, "run_id": reply["run_id"]}
        return status, reply

    def call(self, name, body):
        give_up = time.monotonic() + 5 * PATIENCE_SECONDS
        while time.monotonic() < give_up:
            try:
                answer = requests.post(self.urls[name], json=body, timeout=PATIENCE_SECONDS)
            except requests.RequestException:
                time.sleep(0.2)
                continue
            reply = answer.json()
            if answer.status_code not in (429, 503) and reply.get("done", True):
                return answer.status_code, reply
            time.sleep(reply.get("wait_seconds", 0.1))
        raise AssertionError(f"{name} never finished {body}")


def is_weather(error):
    """The last is the stand-in's fault, met by a job that it runs in the background."""
    signs = "took over", "died while reading", "after it was listed", "violates primary key constraint"
    return any(sign in error for sign in signs)


def weather(world, seed, kinds, rounds):
    traffic, over, outcomes = Traffic(world, seed, kinds), threading.Event(), Counter()

    def keep_changing():
        """Ever more slowly, or on a slow machine each load would leave the next a larger backlog."""
        while not over.wait(traffic.version / 4):
            traffic.change()

    def keep_triggering(job, request_id):
        """A trigger that is refused, or whose run is taken over, is followed by another."""
        for attempt in range(1000):
            status, reply = storm.trigger(job, f"{request_id}.{attempt}")
            assert status in (200, 409) or is_weather(reply["error"]), reply
            outcomes[status] += 1
            if status == 200:
                return
            time.sleep(0.5)

    with ExitStack() as stack, ThreadPoolExecutor(3 * len(kinds) + 1) as pool:
        storm = Storm(world, stack, seed)
        changing = pool.submit(keep_changing)
        try:
            for number in range(rounds):
                # One trigger is delivered twice, and another races them.
                ids = (f"{number}a", f"{number}a", f"{number}b")
                triggers = [pool.submit(keep_triggering, job, request_id) for job in kinds for request_id in ids]
                for name in storm.random.sample(TASKS, 2):
                    time.sleep(storm.random.uniform(0.5, 3))
                    storm.kill(name)
                    fall_silent(world)
                for trigger in triggers:
                    trigger.result()
        finally:
            over.set()
        changing.result()
        storm.calls.calm()
        storm.google.calm()

    fall_silent(world)
    for job in kinds:
        world.load(job)
        traffic.assert_caught_up(job, f"with seed {seed}")
    runs = stored(world, "job_control")
    assert [run.error for run in runs if run.error and not is_weather(run.error)] == []
    assert all(run.finished_at for run in runs)
    assert outcomes[200] == 3 * rounds * len(kinds)
    assert outcomes[409]
    return storm


@pytest.fixture
def on_servers(cloud_world, postgres, pg_url):
    with postgres.database() as control_url:
        cloud_world.configure(control_url=control_url)
        assert cloud_world.cli("init").returncode == 0
        cloud_world.use_source(pg_url)
        yield cloud_world


def test_a_short_storm_in_the_cloud(on_servers):
    storm = weather(on_servers, 1, ("keyed", "keyless"), rounds=1)
    assert set(storm.calls.injected) == set(storm.google.injected) == set(Unreliable.FAULTS)


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(10, 14))
def test_a_long_storm_in_the_cloud(on_servers, seed):
    assert weather(on_servers, seed, KINDS, rounds=3).google.injected.total() > 20


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(20, 24))
def test_a_long_storm_on_a_laptop(world, seed):
    assert weather(world, seed, KINDS, rounds=4).calls.injected.total() > 20

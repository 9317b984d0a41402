"""A fault before each write that a run makes to the control database, the bucket or the warehouse.

That takes in every boundary between two steps. CI tries every place for one job, with two faults in turn, and a
seeded few for the others.
"""

import itertools
import random
from contextlib import suppress

import pytest

from oceanload.runtime.errors import AlreadyRunning, Unavailable
from oceanload.steps import run_job
from support.faults import before_effect, count_only, fall_silent, killed_before_effect
from support.traffic import KINDS, Traffic

pytestmark = pytest.mark.slow


def killed(world, traffic, job, place):
    """The next trigger finds a lease that has not expired, held by a process that is gone."""
    reached = killed_before_effect(world, job, place)
    traffic.change()
    world.load(job)
    return reached


def killed_and_resumed(world, traffic, job, place):
    """The same trigger comes again, and its run goes on."""
    request_id = f"trigger {traffic.version}"
    reached = killed_before_effect(world, job, place, request_id)
    world.load(job, request_id=request_id)
    return reached


def killed_while_building_ods(world, traffic, job, place):
    world.execute(f"DROP TABLE IF EXISTS ODS.{job}", f"DROP TABLE IF EXISTS STG.{job}")
    return killed(world, traffic, job, place)


def wakes_after_a_newer_run(world, traffic, job, place):
    """No clean run follows, so whatever the late attempt overwrote would show."""
    state = []

    def overtake():
        traffic.change()
        # Only one thread of the late run is held here. Another may still renew the lease.
        while not state:
            fall_silent(world)
            with suppress(AlreadyRunning):
                world.load(job)
                state.append(watermarks(world))

    with before_effect(place, overtake) as reached:
        late = world.run(job)
    if reached and late.status == "completed_abnormally":
        assert "took over" in late.error
        assert [watermarks(world)] == state
    return reached


def wakes_after_its_own_retry(world, traffic, job, place):
    request_id = f"trigger {traffic.version}"

    def retry():
        fall_silent(world)
        world.load(job, request_id=request_id)

    with before_effect(place, retry) as reached:
        world.load(job, request_id=request_id)
    return reached


def meets_an_outage(world, traffic, job, place):
    def refuse():
        raise Unavailable("it is down.")

    with before_effect(place + 1, refuse) as reached:
        world.load(job)
    return reached


FAULTS = [
    killed,
    killed_and_resumed,
    killed_while_building_ods,
    wakes_after_a_newer_run,
    wakes_after_its_own_retry,
    meets_an_outage,
]
each_fault = pytest.mark.parametrize("fault", FAULTS)


def watermarks(world):
    return world.services.warehouse.scan("STG.incremental_loading")


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(run_job, "RETRY_PAUSES", (0, 0))


def strike(world, fault, job, places):
    """How many of the places the run reached. After each, ODS must equal the source."""
    traffic = Traffic(world, f"{fault.__name__} {job}", (job,))
    world.load(job)
    struck = 0
    for place in places:
        traffic.change()
        reached = fault(world, traffic, job, place)
        traffic.assert_caught_up(job, f"after a fault before effect {place}")
        if not reached:
            break
        struck += 1
    traffic.change()
    assert world.load(job).status == "completed_normally"
    traffic.assert_caught_up(job)
    return struck


@pytest.mark.parametrize(("first", "fault"), [(0, killed), (1, wakes_after_a_newer_run)])
def test_every_other_place_in_a_delta_load(world, first, fault):
    assert strike(world, fault, "keyed", itertools.count(first, 2)) >= 10


@each_fault
def test_some_places_in_other_loads(world, fault):
    chosen = random.Random(fault.__name__)
    job = KINDS[FAULTS.index(fault) % 5 + 1]
    assert strike(world, fault, job, sorted(chosen.sample(range(8, 20), 3))) == 3


def test_kills_late_in_a_load_on_bigquery(cloud_world):
    assert strike(cloud_world, killed, "keyed", [17, 20]) == 2


@pytest.mark.soak
@each_fault
@pytest.mark.parametrize("job", KINDS)
def test_every_place_in_every_load(world, fault, job):
    assert strike(world, fault, job, itertools.count()) >= 15


@pytest.mark.soak
@each_fault
@pytest.mark.parametrize("job", KINDS)
def test_every_place_in_every_load_on_bigquery(cloud_world, monkeypatch, fault, job):
    """The faults take turns. Each place of a load meets one of them, and meets another in the next kind of load."""
    count_only(monkeypatch, in_the_cloud=True)
    first = (FAULTS.index(fault) + KINDS.index(job)) % len(FAULTS)
    assert strike(cloud_world, fault, job, itertools.count(first, len(FAULTS))) >= 2

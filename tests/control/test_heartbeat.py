"""A heartbeat renews for as long as its block runs, and never afterwards."""

import threading
from datetime import timedelta

from oceanload.control.heartbeat import keep_alive
from oceanload.runtime.errors import Unavailable

AT_ONCE = timedelta()


def test_a_heartbeat_goes_on_after_a_failure_and_beside_one_that_hangs():
    beats, hangs, released = threading.Semaphore(0), threading.Event(), threading.Event()

    def failing():
        beats.release()
        raise Unavailable("the control database is not answering.")

    def hanging():
        hangs.set()
        released.wait()

    with keep_alive(hanging, AT_ONCE):
        try:
            assert hangs.wait(60)
            with keep_alive(failing, AT_ONCE):
                assert all(beats.acquire(timeout=60) for _ in range(3))
        finally:
            released.set()


def test_a_block_that_has_ended_is_not_renewed():
    early, later = [], threading.Semaphore(0)
    with keep_alive(lambda: early.append(1), AT_ONCE):
        pass
    at_the_end = len(early)
    with keep_alive(later.release, AT_ONCE):
        assert all(later.acquire(timeout=60) for _ in range(3))
    assert len(early) == at_the_end

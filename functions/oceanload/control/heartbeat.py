"""Renews a lease, or anything else that expires, while a block of code runs."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from oceanload.runtime.errors import OceanloadError

_TICK_SECONDS = 0.05


@contextmanager
def keep_alive(renew: Callable[[], object], lifetime: timedelta) -> Iterator[None]:
    """Calls `renew` from a background thread, four times in each `lifetime`, until the block ends.

    A failed renewal is not reported: the block learns at its own next write that it was fenced out.
    """
    stop, renewing = threading.Event(), threading.Lock()
    period = max(lifetime.total_seconds() / 4, _TICK_SECONDS)
    first = time.monotonic() + period

    def beat() -> None:
        pause = first - time.monotonic()
        while not stop.wait(pause):
            pause = period
            with renewing, suppress(OceanloadError):
                if not stop.is_set():
                    renew()

    _starter.add(beat)
    try:
        yield
    finally:
        _starter.discard(beat)
        # Wait only for a renewal that is under way. Joining the thread would take much of a short step's time.
        stop.set()
        renewing.acquire()
        renewing.release()


class _Starter:
    """Gives each heartbeat its thread at the next tick. Most steps of a small load end sooner, and never need one."""

    def __init__(self) -> None:
        self.reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        self._lock, self._is_ticking = threading.Lock(), False
        self._waiting: set[Callable[[], None]] = set()

    def add(self, beat: Callable[[], None]) -> None:
        with self._lock:
            self._waiting.add(beat)
            if not self._is_ticking:
                threading.Thread(target=self._tick, daemon=True).start()
                self._is_ticking = True

    def discard(self, beat: Callable[[], None]) -> None:
        with self._lock:
            self._waiting.discard(beat)

    def _tick(self) -> None:
        time.sleep(_TICK_SECONDS)
        with self._lock:
            due, self._waiting, self._is_ticking = self._waiting, set(), False
        for beat in due:
            threading.Thread(target=beat, daemon=True).start()


_starter = _Starter()

"""Does for `oceanload serve` what Cloud Scheduler does in the cloud."""

import threading
import time
from collections.abc import Callable
from datetime import datetime

from oceanload.control.database import now
from oceanload.model.catalog import Catalog
from oceanload.operate.events.hooks import logging_errors, report_unreadable
from oceanload.operate.events.watch import watch_once
from oceanload.operate.flows import local
from oceanload.operate.flows.start import Start, trigger_id
from oceanload.operate.retention import clear_old
from oceanload.operate.schedules.arrivals import GRACE, active_schedules
from oceanload.runtime import log
from oceanload.runtime.errors import Unavailable, explain
from oceanload.services import Services

_WORK_SECONDS = 20


def start(services: Services) -> None:
    """Starts the background duties. Each has its own thread, so that a slow webhook or bucket never delays a firing."""
    scheduler = LocalScheduler(services)
    _every(1, "starting queued runs", lambda: local.run_queued(services))
    _every(15, "firing schedules", lambda: scheduler.fire_due(services.catalog(), now()))
    _every(5, "watching runs", lambda: watch_once(services, services.catalog(), _WORK_SECONDS))
    _every(300, "reading the rules", lambda: report_unreadable(services.catalog()))
    _every(300, "clearing old runs", lambda: clear_old(services, _WORK_SECONDS))


def _every(seconds: float, what: str, work: Callable[[], object]) -> None:
    def repeat() -> None:
        while True:
            with logging_errors(what):
                work()
            time.sleep(seconds - time.time() % seconds)

    threading.Thread(target=repeat, daemon=True).start()


class LocalScheduler:
    """Fires schedules that are due. A firing's request id keeps a restart or a second server from running it twice."""

    def __init__(self, services: Services) -> None:
        self.services = services
        self._fired: dict[str, datetime] = {}

    def fire_due(self, catalog: Catalog, now: datetime) -> list[threading.Thread]:
        """Starts a thread for each schedule that has come due. A firing older than `GRACE` is missed, not made up."""
        threads = []
        for each in active_schedules(self.services.control, catalog, now):
            name, firing = each.schedule.name, each.schedule.latest(now)
            if firing and firing >= max(each.seen_at, now - GRACE) and firing != self._fired.get(name):
                self._fired[name] = firing
                threads.append(threading.Thread(target=self._fire, args=(name, firing), daemon=True))
                threads[-1].start()
        return threads

    def _fire(self, name: str, firing: datetime) -> None:
        log.event("schedule_fired", f"schedule {name}: due at {firing:%Y-%m-%d %H:%M} UTC", schedule=name)
        try:
            local.run(self.services, Start(schedule=name, request_id=trigger_id(name, firing)))
        except Exception as error:
            if isinstance(error, Unavailable):
                self._fired.pop(name, None)
            log.event("run_failed", explain(error, f"schedule {name}"), "ERROR", schedule=name)

"""The hooks through which code that runs jobs raises events. They log their own errors: an alert never fails a load."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import timedelta

from oceanload.control import outbox
from oceanload.control.heartbeat import keep_alive
from oceanload.model.catalog import Catalog
from oceanload.model.events import live_rules, row_problems
from oceanload.operate.events import actions, emitter, verdicts
from oceanload.operate.retention import clear_old
from oceanload.runtime import log
from oceanload.runtime.errors import explain
from oceanload.services import Services

_NOTICE_WITHIN = timedelta(seconds=2)
_SEND_SECONDS = 20
_CLEAR_SECONDS = 3
_SOON = timedelta(seconds=2)
_TRIES_BEFORE_EXIT = 3


@contextmanager
def logging_errors(what: str) -> Iterator[None]:
    """Logs an error instead of raising it. The next round of the watch, in any process, does the unfinished work."""
    try:
        yield
    except Exception as error:
        log.event("watch_failed", f"{what} failed: {explain(error)}", "WARNING")


def report_unreadable(catalog: Catalog) -> None:
    """Logs an error for each rule that cannot be parsed, because such a rule would otherwise do nothing silently."""
    for row in catalog.tables["event_actions"]:
        if wrong := " ".join(map(str, row_problems(row))):
            log.event("alert_failed", f"rule {row.get('name')} is not in force: {wrong}", "ERROR")


def announce(services: Services, catalog: Catalog | None = None) -> None:
    """Raises the events of the runs that have ended, and does the actions that are due."""
    with logging_errors("raising events"):
        catalog = catalog or services.catalog()
        emitter.raise_ended(services.control, catalog, live_rules(catalog))
        actions.deliver(services, _SEND_SECONDS)


@contextmanager
def watching(services: Services, catalog: Catalog) -> Iterator[None]:
    """Does the watch's work while a command runs jobs, and handles their events before the command ends."""
    watcher = _Watcher(services, catalog)
    with _logging_to_stderr():
        report_unreadable(catalog)
        try:
            with watcher.polling():
                yield
        except Exception:
            watcher.finish()
            raise
        watcher.finish()
        with logging_errors("clearing old runs"):
            clear_old(services, _CLEAR_SECONDS)


class _Watcher:
    def __init__(self, services: Services, catalog: Catalog) -> None:
        self.services, self.catalog, self.rules = services, catalog, live_rules(catalog)
        self.queued: list[str] = []

    def polling(self) -> AbstractContextManager[None]:
        return keep_alive(self._poll, _NOTICE_WITHIN) if self.rules else nullcontext()

    def _poll(self) -> None:
        with logging_errors("watching runs"):
            emitter.raise_open(self.services.control, self.catalog, self.rules)
            self._act()

    def finish(self) -> None:
        """Raises the last events, runs what `run` actions queued, and retries failed alerts.

        The command does this itself because there may be no server or workflow to do it later.
        """
        with logging_errors("raising events"):
            judged = list(verdicts.events(self.services, self.catalog, self.rules))
            emitter.raise_events(self.services.control, self.catalog, self.rules, judged)
            self._act_with_retries()
            while self.queued:
                from oceanload.operate.flows.local import run_here

                with self.polling():
                    run_here(self.services, self.queued.pop(0))
                self._act_with_retries()

    def _act(self) -> None:
        emitter.raise_ended(self.services.control, self.catalog, self.rules)
        if self.rules:
            self.queued += actions.deliver(self.services, _SEND_SECONDS).started

    def _act_with_retries(self) -> None:
        give_up = time.monotonic() + _SEND_SECONDS
        self._act()
        for _ in range(_TRIES_BEFORE_EXIT - 1):
            retries = self.rules and any(entry.attempts for entry in outbox.due(self.services.control, _SOON))
            if not retries or time.monotonic() > give_up:
                return
            time.sleep(_SOON.total_seconds())
            self._act()


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        fields = vars(record)["fields"]
        if "rule" in fields or fields["event"] in ("alert_failed", "watch_failed"):
            line = f"{fields['event']}: {record.getMessage()}"
            print("".join(c if c.isprintable() else " " for c in line), file=sys.stderr, flush=True)


@contextmanager
def _logging_to_stderr() -> Iterator[None]:
    """A command has no log, so the `log` action and failed alerts go to standard error."""
    logger, handler = logging.getLogger("oceanload"), _Stderr()
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)

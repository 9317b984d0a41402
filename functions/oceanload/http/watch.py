"""The function that Cloud Scheduler calls every few minutes."""

from oceanload.http.handling import Body, function
from oceanload.operate.events.hooks import logging_errors, report_unreadable
from oceanload.operate.events.watch import watch_once
from oceanload.operate.retention import clear_old
from oceanload.runtime import log

_SECONDS = 60


@function()
def watch(body: Body) -> dict[str, int]:
    """Catches hung, ended and missing runs, sends the alerts that are due, and clears old extracts and records."""
    catalog = body.services.catalog()
    report_unreadable(catalog)
    counts = watch_once(body.services, catalog, _SECONDS)
    log.event("watch", f"{counts['running']} running", "INFO", **counts)
    with logging_errors("clearing old runs"):
        clear_old(body.services, _SECONDS)
    return counts

"""Performs the actions in the outbox that are due."""

import time
from contextlib import suppress
from dataclasses import dataclass, field, replace

from oceanload.control import outbox
from oceanload.model.catalog import Catalog
from oceanload.model.events import BUILT_IN, WEBHOOKS, Event, Rule, is_address, live_rules, parse_rule
from oceanload.operate.events import verdicts
from oceanload.operate.events.messages import Bundle, compose, due_bundles
from oceanload.operate.redaction import WITHHELD, find_redactions
from oceanload.runtime import log, references
from oceanload.runtime.errors import ParameterError, Refused, explain
from oceanload.services import Services

_SEVERITIES = {"failure": "ERROR", "missed_run": "ERROR", "stalled": "ERROR", "success": "INFO"}


@dataclass
class Delivery:
    done: int = 0
    failed: int = 0
    started: list[str] = field(default_factory=list)
    """The flow runs that `run` actions queued or joined."""


def deliver(services: Services, seconds: float) -> Delivery:
    """Performs the actions that are due. Once `seconds` have passed, only `stop` actions are begun.

    When an alert or a `run` action fails, the rest of that rule's actions wait for the next call.
    """
    delivery, deadline, failing = Delivery(), time.monotonic() + seconds, set()
    if not outbox.due(services.control):
        return delivery
    # Read the current rules, so that a retry uses a rule that was corrected after the failure.
    catalog = services.catalog()
    if not (bundles := list(due_bundles(services.control, catalog))):
        return delivery
    stops = {rule.name for rule in live_rules(catalog) if rule.action == "stop"}
    events = _current_events(services, catalog, [entry for bundle in bundles for entry in bundle.entries])
    # A stop may have to wait for the warehouse, so the alerts go first.
    for bundle in sorted(bundles, key=lambda bundle: (bundle.rule in stops, bundle.entries[0].attempts)):
        if bundle.rule not in stops and (bundle.rule in failing or time.monotonic() > deadline):
            continue
        if outbox.claim(services.control, bundle.entries):
            if _attempt(services, catalog, bundle, events, delivery):
                delivery.done += 1
            else:
                delivery.failed += 1
                failing.add(bundle.rule)
    return delivery


def _current_events(services: Services, catalog: Catalog, entries: list[outbox.Entry]) -> dict[str, Event]:
    """Each entry's event, with the job's current verdict, and without any text that a new mask withholds."""
    judged = verdicts.current_verdicts(services, catalog, (entry.job_name for entry in entries))
    hidden = find_redactions(services.control, catalog)
    withheld = hidden.runs | hidden.starts
    events = {}
    for entry in entries:
        event = replace(Event(**entry.details), verdict=judged.get(entry.job_name or ""))
        quotes = entry.run_id in withheld and entry.event in ("failure", "warning", "not_in_step")
        events[entry.id] = replace(event, cause=WITHHELD) if quotes else event
    return events


def _attempt(
    services: Services, catalog: Catalog, bundle: Bundle, events: dict[str, Event], delivery: Delivery
) -> bool:
    try:
        row = catalog.find("event_actions", bundle.rule)
        rule = BUILT_IN if bundle.rule == BUILT_IN.name else row and parse_rule(row)
        if rule and rule.enabled:
            delivery.started += filter(None, [_act(services, catalog, rule, bundle, events)])
    except Exception as error:
        again = outbox.settle(services.control, bundle.entries, explain(error))
        log.event(
            "alert_failed",
            f"rule {bundle.rule}: {explain(error)} {'It will be tried again.' if again else 'It is given up.'}",
            "WARNING" if again else "ERROR",
            job=bundle.entries[0].job_name,
            run_id=bundle.entries[0].run_id,
        )
        return False
    outbox.settle(services.control, bundle.entries, None)
    return True


def _act(services: Services, catalog: Catalog, rule: Rule, bundle: Bundle, events: dict[str, Event]) -> str | None:
    event, alert_id = events[bundle.entries[0].id], bundle.id
    message = compose(bundle, events, services.settings.console_url)
    if rule.action == "log":
        fields = {name: value for name, value in event.fields().items() if name not in ("event", "message")}
        fields["job"] = event.subject
        log.event(event.name, event.message, _SEVERITIES.get(event.name, "WARNING"), rule=rule.name or None, **fields)
    elif rule.action in WEBHOOKS:
        from oceanload.operate.events import webhooks

        form = webhooks.FORMS.get(rule.action)
        webhooks.post(_url(catalog, rule), form(message) if form else {"id": alert_id} | event.fields(), alert_id)
    elif rule.action == "email":
        from oceanload.operate.events import mail

        if not rule.recipients and not is_address(event.owner or ""):
            raise ParameterError("recipients is blank, and there is no owner that is an address.", "Fill in either.")
        mail.send(_url(catalog, rule), rule.recipients or [event.owner or ""], message, alert_id)
    elif rule.action == "run":
        from oceanload.operate.flows.new_run import start_for_event

        return start_for_event(services, rule.target, event.run_id, f"event-{alert_id}")
    elif event.run_id:
        from oceanload.operate.flows.run_controls import cancel

        with suppress(Refused):
            cancel(services, event.run_id, f"rule {rule.name} stopped it, as {event.cause.rstrip('.')}")
    return None


def _url(catalog: Catalog, rule: Rule) -> str:
    return references.resolve(catalog.row("connections", rule.target, "target").get("url") or "")

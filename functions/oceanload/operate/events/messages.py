"""Decides which entries of the outbox go out now and which of them share a message, and words that message.

An entry for people waits while other jobs of its start are still going, since they may meet the same cause. It waits in
the outbox and for a limited time, so neither a dead process nor a hung job can lose it.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from typing import NamedTuple

from oceanload.control import outbox, starts
from oceanload.control.database import Database, now
from oceanload.control.outbox import Entry
from oceanload.model.catalog import Catalog
from oceanload.model.causes import Cause, group_by_cause
from oceanload.model.events import TO_PEOPLE, WHILE_RUNNING, Event, abbreviate_names, live_rules
from oceanload.runtime.frozen import frozen

WAIT = timedelta(minutes=5)
WAIT_WHILE_RUNNING = timedelta(minutes=1)
"""The shorter wait for an event about a run that is still going, because a person may want to step in."""
WAIT_AGAIN = timedelta(hours=1)
"""The longer wait for a cause that people were already told about for other jobs of the same flow run."""
# These limits keep a message within the roughly 28 KB that Teams accepts.
_MOST_EXAMPLES, _LONGEST_EXAMPLE, _LONGEST_LIST = 8, 1000, 8000


@frozen
class Bundle:
    """The entries that one attempt acts on. They have the same rule, event and number of attempts."""

    entries: Sequence[Entry]
    examples: Sequence[Entry]
    start: tuple[str, str] | None = None
    """The id and name of the flow run that the entries come from."""

    @property
    def rule(self) -> str:
        return str(self.entries[0].rule)

    @property
    def id(self) -> str:
        """An id that stays the same on a retry, so that a receiver can recognise a duplicate."""
        ids = sorted(entry.id for entry in self.entries)
        return str(ids[0]) if len(ids) == 1 else hashlib.sha256("".join(ids).encode()).hexdigest()[:32]


class Message(NamedTuple):
    title: str
    text: str
    details: list[str]
    link: str | None

    @property
    def link_lines(self) -> list[str]:
        return [f"Console: {self.link}"] if self.link else []


class _Audience(NamedTuple):
    """Entries can share a message only if all of these fields are equal."""

    rule: str
    event: str
    attempts: int
    start: tuple[str, str] | None
    owner: str | None


def due_bundles(database: Database, catalog: Catalog) -> Iterator[Bundle]:
    # Read the outstanding work before the outbox. A flow run with no outstanding work then has all its entries among
    # those that are read next.
    outstanding = starts.outstanding_work(database)
    entries = outbox.due(database)
    rules = {rule.name: rule for rule in live_rules(catalog) if rule.action in TO_PEOPLE}
    start_of = starts.containing(database, {e.run_id for e in entries if e.rule in rules and e.run_id})
    audiences: dict[_Audience, list[Entry]] = {}
    for entry in entries:
        # One disabled schedule leaves many jobs unscheduled, whenever each of them last ran.
        start = None if entry.event == "unscheduled" else start_of.get(entry.run_id or "")
        if entry.rule in rules and (start or entry.event == "unscheduled"):
            to_owner = rules[entry.rule].action == "email" and not rules[entry.rule].recipients
            owner = entry.details["owner"] if to_owner else None
            audiences.setdefault(_Audience(entry.rule, entry.event, entry.attempts, start, owner), []).append(entry)
        else:
            yield Bundle([entry], [entry])
    for audience, own in audiences.items():
        for cause in _by_cause(catalog, own):
            if not _should_wait(database, catalog, audience, cause.members, outstanding):
                yield Bundle(cause.members, cause.examples, audience.start)


def _by_cause(catalog: Catalog, entries: Sequence[Entry]) -> list[Cause[Entry]]:
    return group_by_cause(catalog, entries, lambda entry: (entry.job_name or "", entry.details["cause"]))


def _should_wait(
    database: Database,
    catalog: Catalog,
    audience: _Audience,
    entries: Sequence[Entry],
    outstanding: Mapping[str, set[str | None]],
) -> bool:
    if audience.attempts or audience.start is None:
        return False
    if not outstanding.get(audience.start[0], set()) - {entry.run_id for entry in entries}:
        return False
    waited = now() - min(entry.raised_at for entry in entries)
    if audience.event in WHILE_RUNNING:
        return bool(waited < WAIT_WHILE_RUNNING)
    if not WAIT <= waited < WAIT_AGAIN:
        return bool(waited < WAIT)
    told = outbox.begun_for(database, audience.start[0], audience.rule, audience.event)
    told = [entry for entry in told if audience.owner in (None, entry.details["owner"])]
    return len(_by_cause(catalog, [entries[0], *told])[0].members) > 1


def compose(bundle: Bundle, events: Mapping[str, Event], console_url: str) -> Message:
    """Writes the bundle's message. `events` has the event of each entry, by the entry's id."""
    own = [events[entry.id] for entry in bundle.entries]
    first, start = own[0], bundle.start
    if len(own) == 1:
        subject, text = first.subject, first.message
        facts = {"Run": first.run_id, "Status": first.status, "Verdict": first.verdict, "Owner": first.owner}
        page = first.run_id and f"runs/{first.run_id}"
    else:
        subject = f"{len(own):,} jobs" + (f" of {start[1]}" if start else "")
        examples = [events[entry.id].message[:_LONGEST_EXAMPLE] for entry in bundle.examples[:_MOST_EXAMPLES]]
        text = "\n".join(examples)
        facts = {
            "Jobs with this cause": _listed(sorted(event.subject for event in own)),
            "Verdict": abbreviate_names(sorted({event.verdict for event in own if event.verdict})),
            "Owner": abbreviate_names(sorted({event.owner for event in own if event.owner})),
        }
        page = start and f"runs/{start[0]}"
    details = [f"{label}: {value}" for label, value in facts.items() if value]
    link = f"{console_url}/{page or ''}" if console_url else None
    return Message(f"oceanload {first.name}: {subject}", text, details, link)


def _listed(names: list[str]) -> str:
    shown = len(names)
    while len(text := ", ".join(names[:shown])) > _LONGEST_LIST:
        shown = shown * 9 // 10
    return text if shown == len(names) else f"{text} and {len(names) - shown:,} more"

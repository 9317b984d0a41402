"""Everything that a run decides when it opens. The run's later calls only carry out the plan."""

import hashlib
import json
import re
from dataclasses import field, replace
from datetime import UTC, datetime, time, timedelta, tzinfo
from typing import Any, TypeVar

import msgspec

from oceanload.model.delta import Mark, Term
from oceanload.model.drift import Change, Shape
from oceanload.model.job import Job
from oceanload.model.position import OdsRecord, Position
from oceanload.model.provenance import FILES, TABLE, Provenance
from oceanload.model.removal import Removal
from oceanload.model.runs import Run
from oceanload.model.sizing import Digits
from oceanload.model.tables import FileVersion, Table
from oceanload.model.window import Window, earliest_instant, is_counter, lookback_for, lower_bound, wall_clock
from oceanload.runtime.errors import ParameterError
from oceanload.runtime.frozen import frozen

T = TypeVar("T")
CLOCK_MARGIN = timedelta(minutes=5)
"""The allowed error of a clock.

It is subtracted from our own clock where that stands in for the source's, and it is the tolerance between two readings.
"""


@frozen
class Watermark:
    """A job's row of `STG.incremental_loading`."""

    date: datetime | None
    value: int | None
    fingerprint: str | None
    unchanged: str
    """A SQL condition that holds as long as nobody edits the row."""

    def mark(self, counts: bool) -> Mark | None:
        return self.value if counts else self.date


@frozen
class Plan:
    connection: str
    table: Table
    shape: Shape
    change: Change
    opened_at: datetime
    to_date: datetime
    fingerprint: str
    replaces: bool
    """The extract becomes the whole of ODS."""
    whole: bool
    """Every row of the job is read."""
    ods_exists: bool
    partial: bool = False
    """The run has another filter or window than the job. Rows are only merged by key, and the watermark stays."""
    window: Window | None = None
    watermark: Watermark | None = None
    reload_reason: str | None = None
    files: tuple[FileVersion, ...] | None = None
    variables: dict[str, str] = field(default_factory=dict)
    rebuilds: bool = False
    """ODS is created anew: on a first load, on a resync, or for a change of type that cannot be made in place."""
    ways: dict[str, str] = field(default_factory=dict)
    """The ways of finding changes that the run uses, each with its own plan as text that only that way can read."""
    position: Position = field(default_factory=Position)
    """The position that the run will store, as far as it is known when the run opens."""
    removal: Removal = field(default_factory=Removal)
    ods_rows: int | None = None
    ods_record: OdsRecord | None = None
    """ODS as the run found it, if an earlier run left a record to compare it with."""
    ods_was_changed: bool = False
    """ODS differs from the earlier run's record, so somebody else has written to it or a database was restored."""
    position_is_valid: bool = False
    """ODS is as the last ordinary run left it, under the same rules, so that run's position still describes ODS."""
    lacking: tuple[str, ...] = ()
    """The columns that ODS has yet to get."""
    source_may_lag: bool = False
    """The run reads a fall-back connection that may lag, so it takes only newer rows and removes no row."""
    moving_filter: bool = False
    """Rows may leave `filter` just because time passes."""
    moving_query: bool = False
    """Rows may leave `source_query` just because time passes, so a missing row is marked and not removed."""
    settled_filter: str | None = None
    """The filter without the conditions that move with time."""
    compare_seconds: float | None = 0
    """How long the run may spend comparing. None is no limit."""
    digits: dict[str, Digits] = field(default_factory=dict)
    """The digits that each column which this run resizes is known to need."""
    restarted: bool = False
    """The extraction began again after a column was resized."""
    expected_rows: int = 0
    """An estimate of the rows that a full read returns, or 0 if there is nothing to base one on."""
    discards: bool = False
    """A person has asked for everything that the extract lacks to be removed from ODS."""
    source_always_wins: bool = False
    """A row that was read replaces the row in ODS, even if it seems to be the older version."""

    @property
    def provenance(self) -> Provenance:
        return TABLE if self.files is None else FILES

    @property
    def replaced_deliveries(self) -> tuple[str, ...]:
        """The columns that tie a row to its delivery.

        Empty unless the run replaces only the deliveries that it read.
        """
        return () if self.replaces else self.provenance.delivery

    @property
    def reuses_names(self) -> bool:
        """The run passes a name from one column of ODS to another."""
        return not set(map(str.lower, self.change.renames)).isdisjoint(f.name.lower() for f in self.shape.fields)

    @property
    def bounded(self) -> Window | None:
        """The window with only its upper bound. Rows past that bound wait for a later run."""
        return self.window and Window(self.window.terms, self.window.ceiling, upper=self.window.upper)

    @property
    def leaves_rows_out(self) -> bool:
        """The window has an upper bound, so even a full read lacks some rows that may belong in ODS."""
        return bool(self.window and self.window.upper is not None)


def to_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def from_json(kind: type[T], text: str) -> T:
    return msgspec.json.decode(text, type=kind)


def plan_of(run: Run) -> Plan:
    return from_json(Plan, run.plan or "")


def fingerprint(job: Job, location: str) -> str:
    """A digest of the parameters that define the data. Changing how it is made would reload every table."""
    defining = {
        "source": [location, job.source_table.lower()],
        "query": job.source_query,
        "via": job.delta_via and "".join(job.delta_via.lower().split()),
        "filter": " ".join((job.filter or "").split()),
        "columns": sorted(name.lower() for name in job.columns),
        "types": {name.lower(): str(written) for name, written in job.column_types.items()},
        "masks": {name.lower(): how for name, how in job.masks.items()},
        "key": sorted(name.lower() for name in job.key_columns),
        "delta": [[name.lower() for name in term] for term in job.delta_columns],
        "zone": job.source_timezone,
        "properties": {name: value for name, value in job.custom_properties.items() if name not in _TUNING},
        "target": job.ods_table.lower(),
        "delete_flag": job.delete_flag and [job.delete_flag[0].lower(), *job.delete_flag[1]],
    }
    given = {name: value for name, value in defining.items() if value}
    return digest(given)


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def tidy_sql(text: str | None) -> str:
    """Collapses white space outside quotes, so that reformatting SQL does not count as a change."""
    return re.sub(r"""('[^']*'|"[^"]*")|\s+""", lambda found: found[1] or " ", (text or "").strip())


_TUNING = ("page_size", "timeout", "timeout_seconds", "settle_seconds", "marker_file", "layout")


def reload_reason(watermark: Watermark | None, current: str, ods_exists: bool, unfinished: str | None) -> str | None:
    """Returns the reason why a job must read everything although it has a watermark, or None."""
    if watermark is None:
        return None
    if not ods_exists:
        return "its ODS table is missing"
    if watermark.fingerprint and watermark.fingerprint != current:
        return "the parameters that define its data changed"
    return unfinished if watermark.fingerprint or unfinished != FULL_REFRESHES else None


FULL_REFRESHES = "it has run as a full refresh since its watermark was set"


def is_ahead(watermark: Watermark, now: datetime, zone: tzinfo) -> bool:
    """Whether the watermark lies in the future, where it cannot say what has been loaded."""
    start = _start(watermark, zone)
    return (
        start is not None
        and start.year > 1
        and (start.year == 9999 or earliest_instant(start, zone) > now + CLOCK_MARGIN)
    )


def delta_window(
    job: Job, terms: tuple[Term, ...], ceiling: Mark | None, watermark: Watermark | None, zone: tzinfo
) -> Window:
    """Returns the window that follows the watermark. With no watermark, the window has no lower bound."""
    lookback = lookback_for(terms, job.lookback)
    window = Window(terms, ceiling, upper=ceiling if job.watermark_mode == "clock" else None)
    if watermark and isinstance(lookback, int) and watermark.value is not None:
        lower = min(watermark.value, ceiling if isinstance(ceiling, int) else 0) - lookback
        return replace(window, start=watermark.value, lower=lower, with_empty=job.reread_empty_delta)
    if watermark and terms and isinstance(lookback, timedelta) and (start := _start(watermark, zone)):
        return replace(window, start=start, lower=lower_bound(start, lookback, zone), with_empty=job.reread_empty_delta)
    return window


def _start(watermark: Watermark, zone: tzinfo) -> datetime | None:
    """Returns the watermark's date on the source's clock.

    Another loader may have stored either a true instant or a local time labelled as UTC. The earlier of the two
    readings is safe in both cases.
    """
    if watermark.date is None or watermark.fingerprint or not 1 < watermark.date.year < 9999:
        return watermark.date
    return min(watermark.date, wall_clock(watermark.date.replace(tzinfo=UTC), zone))


def parse_mark(text: str, terms: tuple[Term, ...], zone: tzinfo, upper: bool = False) -> Mark:
    """Parses a window's bound as a person types it. A bare date as the upper bound includes that whole day."""
    try:
        if is_counter(terms):
            return int(text)
        moment = datetime.fromisoformat(text.strip())
        if upper and len(text.strip()) <= 10:
            return datetime.combine(moment, time.max)
        return wall_clock(moment, zone) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        example = "an integer" if is_counter(terms) else "a date such as 2026-01-31 or 2026-01-31 14:00"
        raise ParameterError(f"{text!r} is not {example}.", "Correct the window.") from None


def stored_mark(text: str | None) -> Mark | None:
    """Parses a mark that was stored with `str`."""
    if text is None:
        return None
    return int(text) if text.lstrip("-").isdigit() else datetime.fromisoformat(text)


def next_watermark(job: Job, plan: Plan, highest: Mark | None) -> Mark | None:
    """Returns the watermark to store after the run. `highest` is the highest delta value read, up to the ceiling."""
    if plan.window is None:
        return plan.to_date
    reached = plan.window.ceiling if job.watermark_mode == "clock" else highest
    marks: list[Any] = [mark for mark in (plan.window.start, reached) if mark is not None]
    mark = max(marks, default=None)
    # If the counter was reset or its highest row was deleted, the watermark must come down to the ceiling.
    return min(mark, plan.window.ceiling or 0) if isinstance(mark, int) else mark

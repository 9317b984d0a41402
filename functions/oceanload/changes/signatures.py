"""Keeps a signature for each range of a table, and has the warehouse compare only the ranges whose signature moved.

A stored signature promises that ODS holds the rows from which it was computed. That is no longer true if the window
loads a row that the same run's comparison does not see, so such a range loses its signature and the next run lists it.
"""

import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from itertools import groupby

import pyarrow as pa
from msgspec.structs import replace as amended

from oceanload.changes import second_reader
from oceanload.changes.base import Reconciler
from oceanload.changes.key_order import UNPLACED, KeyOrder, key_order
from oceanload.changes.planning import Planning
from oceanload.changes.range_comparison import Progress, Signer, compare_ranges, with_comparison
from oceanload.changes.range_method import (
    REMAINDERS,
    Method,
    allowed_seconds,
    choose_method,
    weekly_seconds,
    whole_table,
)
from oceanload.changes.reading import Reading
from oceanload.control import parts
from oceanload.extract import connect, inherited
from oceanload.extract.reads import Stream
from oceanload.extract.signatures import Cutter
from oceanload.extract.staging import Stager
from oceanload.model import allowance, ranges
from oceanload.model.allowance import DAY, HOUR, WEEK, Pace
from oceanload.model.conditions import Key, KeyBound, conjuncts
from oceanload.model.job import AUTO, WHOLE
from oceanload.model.plan import Plan, digest, from_json, to_json
from oceanload.model.position import Findings
from oceanload.model.ranges import Range, RangeState
from oceanload.runtime.errors import OceanloadError
from oceanload.runtime.frozen import frozen
from oceanload.sources.abilities import Snapshots, Summed
from oceanload.sources.base import Batch, Read, Source
from oceanload.storage.manifest import folder
from oceanload.values.arrow import pq
from oceanload.values.row_hashes import row_hashes

MOST_REREAD_ROWS = 500_000
"""A window with more rows than this is not read a second time. The next run lists its ranges instead."""
_GRACE = 2 * DAY
_WEEKLY_DOUBT = 0.8
"""The estimated time of a table that was too slow to compare shrinks by this factor each week, until it is retried."""


@frozen
class Decision:
    method: Method
    key_digest: str
    """A digest of the kind of source and the key's types. The bounds of the ranges depend on these."""
    columns_digest: str
    """A digest of the columns and their types. The signatures depend on these."""


@frozen
class State:
    decided: Decision
    pace: Pace
    packed: bytes
    """The ranges, as `ranges.pack` encodes them."""
    since: float
    """The time at which this set of signatures was started."""
    last_run: float
    refused: bool = False
    """Whether the server failed to sum these columns, although it had passed the test in `can_sum`."""


@frozen
class Segment:
    """The ranges that one attempt at a part of a whole read has cut."""

    packed: bytes
    """The packed ranges of the attempt, after an empty range whose end marks where the attempt began."""
    reached_end: bool
    seconds: float


@dataclass
class Signatures(Reconciler):
    name = "signatures"
    snapshot = True

    began_here: bool = False
    """Whether this call began the extract, so that everything it reads from a snapshot is of the same moment."""

    def plan(self, planning: Planning, plan: Plan) -> Plan:
        source, read, state = planning.source, whole_table(plan, planning.job), self._state()
        key = [*plan.table.key, *(field.source.name for field in plan.shape.key_fields)]
        key_digest = digest([type(source).__name__, [(name, plan.table.column(name).native) for name in key]])
        columns_digest = digest([key_digest, [(column.name, column.native) for column in read.columns]])
        same = state if state and state.decided.columns_digest == columns_digest else None
        by_server = (
            isinstance(source, Summed)
            and not (same and same.refused)
            and (bool(same and same.decided.method.by_server) or source.can_sum(read))
        )
        decided = Decision(choose_method(planning, plan, by_server), key_digest, columns_digest)
        start = self._starting_state(plan, decided)
        seconds = allowed_seconds(planning, plan, ranges.unpack(start.packed), start.pace, _since_last_run(start, plan))
        return self.with_decision(replace(plan, compare_seconds=seconds), to_json(decided))

    def report(self, planning: Planning, plan: Plan) -> str:
        start = self._starting_state(plan, self._decision(plan))
        method, table, job = start.decided.method, ranges.unpack(start.packed), planning.job
        who = "the server sums" if method.by_server else "each run reads and hashes"
        what = (
            "ranges of the key" if method.key else "remainders of the key's hash" if method.hashed_key else "all rows"
        )
        way, cost = f"to find what the window misses, {who} {what}.", start.pace.cost(table)
        if not any(each.rows for each in table):
            return f"{way} The first load will show how long that takes."
        way += f" The whole table takes about {_duration(cost)}"
        if job.reconcile == WHOLE or (job.reconcile == AUTO and cost < allowance.QUICK):
            return f"{way}, and every run covers it."
        weekly = weekly_seconds(job, table, start.pace, _since_last_run(start, plan))
        if cost > weekly and not method.in_parts:
            return (
                f"{way} and cannot be compared in parts, so the {_duration(weekly)} a week of reconcile never cover it."
            )
        weeks = "within a week" if cost <= weekly else f"in {cost / weekly:.1f} weeks or more"
        return f"{way}, and the {_duration(weekly)} a week of reconcile cover it {weeks}."

    def stream(self, reading: Reading, stream: Stream | None) -> Stream | None:
        plan, method = reading.plan, self._decision(reading.plan).method
        if not plan.whole:
            self.began_here = bool(reading.part and reading.part.attempt == 1)
            return stream
        if stream is None:
            return None
        signer = Signer(reading, method, method.size(plan.expected_rows))
        return replace(stream, batches=partial(_read_and_sign, signer))

    def complete(self, reading: Reading, findings: Findings) -> Findings:
        plan, job = reading.plan, reading.job
        state = self._starting_state(plan, self._decision(plan))
        method, now = state.decided.method, _started(reading)
        if plan.whole:
            table, pace = _join_segments(reading, state, findings)
            return self.with_position(
                findings, to_json(replace(state, pace=pace, packed=_pack_for_next_run(method, table), since=now))
            )
        table = ranges.unpack(state.packed)
        second = method.in_parts and method.by_server and second_reader.is_worthwhile(reading, plan.ods_rows or 0)
        if second or (method.in_parts and plan.compare_seconds is not None):
            touched = _ranges_of(reading, method, table, _read_extract(reading))
            second = second and UNPLACED not in touched
            for number in touched - {UNPLACED}:
                table[number] = amended(table[number], changed_at=now)
        progress = compare_ranges(reading, method, table, state.pace, _since_last_run(state, plan), second)
        findings = with_comparison(reading, findings, method, progress)
        doubtful = reading.once(self.name, list[int], lambda: self._stale_ranges(reading, method, progress.ranges))
        if plan.position_is_valid and not (doubtful or plan.leaves_rows_out):
            # With no key, the window also shows which rows are gone from ranges that were not compared.
            findings = replace(findings, has_signed_rows_only=bool(plan.shape.key) or findings.share == 1)
        table = list(progress.ranges)
        for number in doubtful:
            table[number] = amended(table[number], total=None)
        pace = _next_pace(state.pace, progress, _since_last_run(state, plan))
        state = replace(state, pace=pace, packed=_pack_for_next_run(method, table), last_run=now)
        since = allowance.checked_since(table)
        warnings = []
        if progress.refusal:
            state = replace(state, refused=True)
            warnings.append(f"from the next run on, rows are read to be compared: {progress.refusal}")
        elif job.reconcile == AUTO and now - (since or state.since) > pace.promise + _GRACE:
            warnings.append(
                f"some rows have not been compared for {(now - (since or state.since)) // DAY:.0f} days, where "
                f"reconcile auto promises {pace.promise // DAY}. The whole table takes about "
                f"{_duration(pace.cost(table))}. Set reconcile to a longer time, or run the job more often."
            )
        checked_since = datetime.fromtimestamp(since, UTC).replace(tzinfo=None) if since else None
        findings = replace(findings, checked_since=checked_since, warnings=(*findings.warnings, *warnings))
        return self.with_position(findings, to_json(state))

    def _stale_ranges(self, reading: Reading, method: Method, table: Sequence[Range]) -> list[int]:
        """Returns the ranges into which the window may load a row that their signature does not include."""
        if not reading.count_extracted():
            return []
        waiting = {number for number, each in enumerate(table) if each.mark == RangeState.WAITING}
        found = _ranges_of(reading, method, table, _read_extract(reading)) if waiting else set()
        doubtful = waiting if UNPLACED in found else waiting & found
        if len(waiting) < len(table) and not (self.began_here and isinstance(reading.source, Snapshots)):
            with reading.charge_time():
                doubtful |= _ranges_of(reading, method, table, _changed_since_extracted(reading))
        return list(range(len(table))) if UNPLACED in doubtful else sorted(doubtful)

    def _starting_state(self, plan: Plan, decided: Decision) -> State:
        """Returns the stored state, without the signatures or ranges that no longer describe ODS."""
        state, method, now = self._state(), decided.method, plan.opened_at.timestamp()
        refused = bool(state and state.refused and state.decided.columns_digest == decided.columns_digest)
        if state is None or (state.decided.method, state.decided.key_digest) != (method, decided.key_digest):
            unknown = ranges.pack(method.initial_ranges(plan.ods_rows or plan.expected_rows))
            return State(decided, method.first_pace(plan), unknown, now, now - WEEK, refused)
        if state.decided == decided and plan.position_is_valid:
            return state
        table = [amended(each, total=None, checked_at=0) for each in ranges.unpack(state.packed)]
        return replace(state, decided=decided, packed=ranges.pack(table), since=now, refused=refused)

    def _state(self) -> State | None:
        return from_json(State, self.position) if self.position else None

    def _decision(self, plan: Plan) -> Decision:
        return from_json(Decision, plan.ways[self.name])


def _started(reading: Reading) -> float:
    return reading.call.run.started_at.replace(tzinfo=UTC).timestamp()


def _since_last_run(state: State, plan: Plan) -> float:
    return max(plan.opened_at.timestamp() - state.last_run, 0)


def _pack_for_next_run(method: Method, table: Sequence[Range]) -> bytes:
    """Packs the ranges for the next run, after joining those that have become too small or too many."""
    if method.key:
        table = ranges.joined(table, method.size(sum(each.rows for each in table)))
    return ranges.pack([amended(each, mark=RangeState.WAITING) for each in table])


def _next_pace(pace: Pace, progress: Progress, waited: float) -> Pace:
    if progress.gave_up or progress.timed_rows:
        measured = progress.timed_seconds / max(progress.timed_rows, 1)
        return replace(pace, seconds_per_row=measured, rereading=progress.rereading)
    if not pace.in_parts:
        return replace(pace, seconds_per_row=pace.seconds_per_row * _WEEKLY_DOUBT ** (waited / WEEK))
    return pace


def _duration(seconds: float) -> str:
    if seconds >= 2 * HOUR:
        return f"{seconds / HOUR:.1f} hours"
    return f"{seconds / 60:.0f} minutes" if seconds >= 120 else f"{max(seconds, 2):.0f} seconds"


def _attempt_name(part: int, attempt: int) -> str:
    """Returns the prefix of the names of an attempt's files."""
    return f"{part:02}-{attempt:04}"


def _read_and_sign(signer: Signer, source: Source, read: Read) -> Generator[Batch, None, None]:
    """Yields the rows of one attempt at a part of a whole read, and saves their ranges even if it is interrupted."""
    reading, cutters, began, reached_end = signer.reading, dict[int, Cutter](), time.monotonic(), False
    bounds = {part.operator: part.key for part in conjuncts(read.where) if isinstance(part, KeyBound)}
    if bounds and not signer.method.in_parts:
        # A part of a table that is compared only as a whole has no signature of its own.
        yield from source.read(read)
        return
    try:
        yield from signer.batches(source, read, cutters)
        reached_end = True
    finally:
        cut = [
            cutters.get(number) or signer.cutter() for number in range(REMAINDERS if signer.method.hashed_key else 1)
        ]
        found = [
            each for cutter in cut for each in (cutter.ending_at(bounds.get("<=")) if reached_end else cutter.closed)
        ]
        segment = Segment(ranges.pack([Range(bounds.get(">")), *found]), reached_end, time.monotonic() - began)
        if reading.part and (reached_end or signer.method.in_parts):
            with suppress(OceanloadError):
                reading.once(
                    f"segment {_attempt_name(reading.part.number, reading.part.attempt)}", Segment, lambda: segment
                )


def _join_segments(reading: Reading, state: State, findings: Findings) -> tuple[list[Range], Pace]:
    """Joins the segments of a whole read into the table's ranges, and returns those with the measured pace.

    A gap between segments, where a call stopped or died, becomes a range with no signature.
    """
    call, method = reading.call, state.decided.method
    was_taken_up = inherited.of(call.services.control, call.run) is not None
    checked_at = _started(reading) if findings.corrects or not was_taken_up else 0
    files = parts.written_files(call.services.runs, call.run)
    attempts = [
        (name, sum(file.row_count for file in some))
        for name, some in groupby(files, lambda file: file.name.rpartition("-")[0])
    ]
    table: list[Range] = []
    rows = seconds = 0.0
    for prefix, saved in attempts if method.in_parts or len(attempts) == 1 else ():
        if (segment := reading.recall(f"segment {prefix}", Segment)) is None:
            continue
        start, *found = ranges.unpack(segment.packed)
        rows, seconds = rows + sum(each.rows for each in found), seconds + segment.seconds
        if start.through != (table[-1].through if table else None):
            table.append(Range(start.through, checked_at=checked_at))
        # Keep only the ranges whose rows were saved, since a checkpoint may lag behind the read. Rows past a window's
        # upper bound are read but not saved, which can only make this keep fewer signatures.
        for each in found:
            if (saved := saved - each.rows) >= 0 or not method.in_parts:
                table.append(each)
    lacking = max(reading.count_extracted() - sum(each.rows for each in table), 0)
    if not table:
        table = [amended(each, checked_at=checked_at) for each in method.initial_ranges(lacking)]
    elif table[-1].through:
        table.append(Range(checked_at=checked_at))
    gaps = sum(each.total is None for each in table)
    table = [amended(each, rows=lacking // gaps) if each.total is None and method.key else each for each in table]
    if was_taken_up:
        # Rows inherited from a dead run may have changed since they were read, so no signature is kept.
        table = [amended(each, total=None, checked_at=checked_at) for each in table]
    return table, state.pace if method.by_server or not rows else replace(state.pace, seconds_per_row=seconds / rows)


def _read_extract(reading: Reading) -> Iterator[pa.RecordBatch]:
    """Yields the window's rows from the Parquet files, as they will be loaded."""
    call, columns = reading.call, [field.name for field in reading.plan.shape.fields]
    for file in parts.written_files(call.services.runs, call.run):
        bucket = call.services.bucket(reading.job.bucket)
        with bucket.local_paths([f"{folder(call.run)}/{file.name}"]) as (path,), pq.ParquetFile(path) as parquet:
            yield from parquet.iter_batches(10_000, columns=columns)


def _changed_since_extracted(reading: Reading) -> Iterator[pa.RecordBatch]:
    """Yields the extracted rows that a second read of the window does not show to be unchanged."""
    stream, unchanged = reading.window(), set()
    if stream and reading.count_extracted() <= MOST_REREAD_ROWS:
        key = connect.mask_key(reading.call.services, reading.job)
        stager = Stager(reading.job, stream.plan, reading.call.run.run_id, key)
        columns = [field.name for field in reading.plan.shape.fields]
        with closing(stream.batches(reading.source, stream.read)) as batches:
            for batch in batches:
                unchanged.update(row_hashes(stager.stage(batch).select(columns)))
    for rows in _read_extract(reading):
        yield rows.filter(pa.array([each not in unchanged for each in row_hashes(rows)], pa.bool_()))


def _ranges_of(reading: Reading, method: Method, table: Sequence[Range], rows: Iterator[pa.RecordBatch]) -> set[int]:
    order: KeyOrder | None = key_order(reading, method.key, [each.through for each in table if each.through])
    found: set[int] = set()
    for some in rows:
        if order is None and some.num_rows:
            return {UNPLACED}
        if order:
            keys: Iterator[Key] = zip(*(some[field.name].to_pylist() for field in order.fields), strict=True)
            found.update(map(order.range_of, keys))
    return found

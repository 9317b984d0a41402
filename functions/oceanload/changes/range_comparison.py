"""Compares ranges with their stored signatures, and copies the rows of those that differ to the bucket.

The work goes in rounds. Each round ends with a checkpoint that names its files, and a note of the state of the ranges.
A range's new signature is computed from the very rows that were copied, so no snapshot is needed.
"""

import math
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from datetime import UTC, timedelta
from functools import cached_property
from typing import cast

import pyarrow as pa
from msgspec.structs import replace as amended

from oceanload.changes.key_order import key_order
from oceanload.changes.range_method import Method, whole_table
from oceanload.changes.reading import Reading
from oceanload.changes.second_reader import SecondReader, open_second_reader
from oceanload.control import parts
from oceanload.control.parts import Part, WrittenFile
from oceanload.extract import reads, slots, time_limit
from oceanload.extract.signatures import Cutter, by_range
from oceanload.load import listings
from oceanload.model import allowance, ranges
from oceanload.model.allowance import Pace, Task
from oceanload.model.conditions import And, Compare, Key, any_of, batched
from oceanload.model.position import NOT_ALL, Findings
from oceanload.model.ranges import EMPTY, Range, RangeState, Signature, adjacent
from oceanload.model.window import Window
from oceanload.runtime.errors import NotYet, ParameterError
from oceanload.runtime.frozen import frozen
from oceanload.sources.abilities import Counted, Cuts, Summed
from oceanload.sources.base import Batch, Read, Source
from oceanload.values.convert import convert
from oceanload.values.formats import Formats
from oceanload.values.window_filter import matches

ROUND_SECONDS = 300
MOST_RUNS = 500
"""Beyond this many separate runs of listed ranges, the ranges between them are listed too, to keep the SQL short."""
_RUNS_PER_QUERY = 100
_HELD_BYTES = 64 << 20
_UNFINISHED = (
    "the time that reconcile allows is spent, so changes to the rest of the table wait. Raise reconcile, or fill in "
    "delta_columns."
)
Run = tuple[int, int]


@frozen
class Progress:
    """What the rounds of one run have done."""

    packed: bytes
    rows_before: int | None = 0
    """The number of rows in the listed ranges by their old signatures, or None if a range had no signature."""
    timed_rows: int = 0
    timed_seconds: float = 0
    """The seconds that it took to compute the signatures of `timed_rows` rows."""
    rereading: float = 0
    has_counted: bool = False
    gave_up: bool = False
    """The table cannot be compared in parts and took too long, so the rows that were copied prove nothing."""
    refusal: str | None = None
    """The reason why the server refused to sum the rows, if it did."""

    @cached_property
    def ranges(self) -> list[Range]:
        return ranges.unpack(self.packed)


@dataclass
class Signer:
    """Reads rows together with their hashes, and cuts them into ranges."""

    reading: Reading
    method: Method
    size: int

    @cached_property
    def now(self) -> float:
        return self.reading.call.run.started_at.replace(tzinfo=UTC).timestamp()

    def cutter(self) -> Cutter:
        return Cutter(self.method.key, self.size, self.now)

    def batches(
        self, source: Source, read: Read, cutters: dict[int, Cutter], cuts: Sequence[Key] = ()
    ) -> Generator[Batch, None, None]:
        """Yields the source's batches, after adding each row to the cutter for its hash bucket or range of keys."""
        read, placing = self.method.in_order(read), self.method.buckets or Cuts(self.method.key, tuple(cuts))
        found = cast(Summed, source).read_hashed(read, placing) if self.method.by_server else source.read(read)
        with closing(found):
            for batch in found:
                recent = self._are_recent(batch)
                for number, rows, hashes in by_range(batch, self.method.is_signed) if batch.rows.num_rows else ():
                    cutter = cutters.get(number) or cutters.setdefault(number, self.cutter())
                    cutter.add(batch.rows[rows] if self.method.key else batch.rows, hashes, recent[rows])
                yield batch

    def _are_recent(self, batch: Batch) -> list[bool | None]:
        """Says of each row whether its delta columns show a recent change.

        Until ranges have been seen to change, nothing else tells which of them are likely to change.
        """
        plan = self.reading.plan
        if not (self.method.in_parts and plan.window and plan.window.terms) or plan.window.counts:
            return []
        lately = Window(
            plan.window.terms, None, lower=plan.to_date - timedelta(seconds=allowance.RECENT), with_empty=False
        )
        formats, condition = Formats.of(self.reading.job), lately.in_warehouse()
        fields = (plan.shape.field(column.loaded.column) for term in lately.terms for column in term)
        values = {
            each.name: convert(batch.rows[name], each.target, batch.formats.get(name, formats)).values
            for each in fields
            for name in [each.source.name]
        }
        return list(matches(pa.record_batch(values), condition).to_pylist()) if condition else []


@dataclass
class _Round:
    signer: Signer
    pace: Pace
    since_last_run: float
    progress: Progress
    second: SecondReader | None
    is_last: bool = True
    blocks: int = 0
    changed_blocks: int = 0
    replaced: dict[int, tuple[int, list[Range]]] = field(default_factory=dict)
    """For each run of ranges that was read, by the number of its first range: its end, and the ranges that replace it.
    """

    def __post_init__(self) -> None:
        self.reading, self.method, self.table = self.signer.reading, self.signer.method, list(self.progress.ranges)
        self.read = self.method.in_order(whole_table(self.reading.plan, self.reading.job))
        self.began, seconds = time.monotonic(), self.reading.plan.compare_seconds
        self.seconds = math.inf if seconds is None else seconds
        self.runs = len(listed_runs(self.table))

    def batches(self, source: Source, _: Read) -> Generator[Batch, None, None]:
        can_count = isinstance(source, Counted) and not self.progress.has_counted
        tasks = allowance.schedule(
            self.progress.ranges, self.pace, self.seconds, self._spent, self.signer.now, self.since_last_run, can_count
        )
        for number, task in enumerate(tasks):
            if number and self._is_over():
                self.is_last = False
                return
            if task.only_count:
                can_count = can_count and (yield from self._count(source, task.start, task.stop))
            elif self.table[task.start].mark == RangeState.WAITING:
                yield from self._sum(source, task) if self.method.by_server else self._read(source, task.start)
            if self.progress.refusal or not self.is_last:
                return

    def result(self) -> Progress:
        table = list(self.table)
        for start, (stop, pieces) in sorted(self.replaced.items(), reverse=True):
            table[start:stop] = pieces
        return replace(self.progress, packed=ranges.pack(table))

    def _spent(self) -> float:
        return self.reading.spent + time.monotonic() - self.began

    def _is_over(self) -> bool:
        return self.reading.call.out_of_time() or time.monotonic() - self.began > ROUND_SECONDS

    def _within(self, runs: Sequence[Run]) -> Read:
        if buckets := self.method.buckets:
            numbers = tuple(number for run in runs for number in range(*run))
            return replace(
                self.read, buckets=replace(buckets, numbers=numbers) if len(numbers) < buckets.count else None
            )
        spans = [ranges.within(self.method.key, ranges.span(self.table, *run)) for run in runs]
        return replace(self.read, where=any_of(*filter(None, spans)) if all(spans) else None)

    def _count(self, source: Source, start: int, stop: int) -> Generator[Batch, None, bool]:
        """Reads the ranges whose number of rows has changed. Returns False if the source's counts prove useless."""
        self.progress = replace(self.progress, has_counted=True)
        agrees = cast(Counted, source).has_rows(
            self._within([(start, stop)]), sum(e.rows for e in self.table[start:stop])
        )
        if agrees:
            self.table[start:stop] = [amended(each, counted_at=self.signer.now) for each in self.table[start:stop]]
        if agrees is not False or self._spent() >= self.seconds or not self.is_last:
            return agrees is not None
        if stop - start == 1:
            yield from self._read(source, start)
            return self.table[start].mark != RangeState.UNCHANGED
        middle = (start + stop) // 2
        return (yield from self._count(source, start, middle)) and (yield from self._count(source, middle, stop))

    def _sum(self, source: Source, task: Task) -> Iterator[Batch]:
        numbers, unchanged = range(task.start, task.stop), set()
        known = [number for number in numbers if self.table[number].total is not None]
        for start, stop in adjacent(known) if self.method.in_parts else [task[:2]] if known else []:
            began = time.monotonic()
            try:
                sums = self._signatures(cast(Summed, source), start, stop)
            except ParameterError as error:
                self.progress = replace(self.progress, refusal=error.cause)
                return
            self._record_time(sum(each[0] for each in sums if each), began)
            unchanged |= {n for n, found in enumerate(sums, start) if found == self.table[n].signature}
        runs = adjacent(number for number in numbers if number not in unchanged)
        in_one_query = self.method.key and not self.method.in_parts
        if runs and self.method.key and (self.runs >= MOST_RUNS or (in_one_query and len(runs) > _RUNS_PER_QUERY)):
            runs = [(runs[0][0], runs[-1][1])]
        for number in unchanged.difference(*(range(*run) for run in runs)):
            self._mark_unchanged(number)
        began = time.monotonic()
        for some in [[run] for run in runs] if self.method.in_parts else [runs] if runs else []:
            if self.is_last:
                yield from self._list(source, some)
        self.progress = replace(self.progress, rereading=self.progress.rereading + time.monotonic() - began)

    def _signatures(self, source: Summed, start: int, stop: int) -> list[Signature | None]:
        """Has the server sum each of these ranges.

        Finding each row's range adds half to the server's work. So while most blocks of ranges prove unchanged, a block
        is first summed as a whole.
        """
        if not self.method.in_parts or self.changed_blocks > 2 + self.blocks // 3:
            return self._sum_each(source, start, stop)
        blocks = {run: self._within([run]) for run in adjacent(range(start, stop), allowance.RANGES_PER_BLOCK)}
        # The second reader works from the end, until it meets the first.
        begun = {
            run: self.second.start_sum(read)
            for run, read in reversed(blocks.items())
            if self.second and all(each.changed_at < self.signer.now for each in self.table[slice(*run)])
        }
        found: list[Signature | None] = []
        for run, read in blocks.items():
            block, future = self.table[slice(*run)], begun.get(run)
            total = future.result() if future and not future.cancel() else None
            if total is None and len(block) > 1:
                total = source.sums(read, Cuts()).get(0, EMPTY)
            is_unchanged = total == ranges.signature_of(block)
            found += (each.signature for each in block) if is_unchanged else self._sum_each(source, *run)
            self.blocks += total is not None
            self.changed_blocks += total is not None and not is_unchanged
        return found

    def _sum_each(self, source: Summed, start: int, stop: int) -> list[Signature | None]:
        cuts = Cuts(self.method.key, tuple(each.through for each in self.table[start : stop - 1] if each.through))
        sums = source.sums(self._within([(start, stop)]), self.method.buckets or cuts)
        return [sums.get(number, EMPTY) for number in range(stop - start)]

    def _read(self, source: Source, number: int) -> Iterator[Batch]:
        """Reads one range, and yields its rows only if its signature has changed or is unknown."""
        stored, began, run = self.table[number], time.monotonic(), (number, number + 1)
        if stored.total is None or self.runs >= MOST_RUNS:
            rows = yield from self._list(source, [run])
            return self._record_time(rows, began)
        cutter, held, size = self.signer.cutter(), list[Batch](), 0
        with closing(self.signer.batches(source, self._within([run]), {0: cutter})) as batches:
            for batch in batches:
                size += batch.rows.nbytes
                held = [*held, batch] if size <= _HELD_BYTES else []
                if self._gives_up(cutter.rows, began):
                    return None
                if not held and cutter.rows > stored.rows:
                    break
        self._record_time(cutter.rows, began)
        if cutter.signature == stored.signature:
            return self._mark_unchanged(number)
        if size > _HELD_BYTES:
            yield from self._list(source, [run])
            return None
        yield from held
        return self._mark_listed(run, cutter.ending_at(stored.through))

    def _list(self, source: Source, runs: Sequence[Run]) -> Generator[Batch, None, int]:
        """Yields every row of these runs of ranges, and returns the number of rows.

        If an index serves the key, the read may stop after any batch when time runs out.
        """
        cuts = [through for _, stop in runs[:-1] if (through := self.table[stop - 1].through)]
        cutters, began = {0: self.signer.cutter()}, time.monotonic()
        with closing(self.signer.batches(source, self._within(runs), cutters, cuts)) as batches:
            for batch in batches:
                yield batch
                first = cutters[0]
                if self._gives_up(first.rows, began):
                    return 0
                must_stop = self._is_over() or self._spent() >= self.seconds
                if (
                    self.method.in_parts
                    and must_stop
                    and first.last
                    and first.last != self.table[runs[0][1] - 1].through
                ):
                    self._mark_listed(runs[0], first.ending_at(first.last), leaves_rest=True)
                    self.is_last = False
                    return first.rows
        if self.method.hashed_key:
            for number in (number for run in runs for number in range(*run)):
                self._mark_listed((number, number + 1), cutters.get(number, self.signer.cutter()).ending_at(None))
        else:
            for number, run in enumerate(runs):
                self._mark_listed(
                    run, cutters.get(number, self.signer.cutter()).ending_at(self.table[run[1] - 1].through)
                )
        return sum(cutter.rows for cutter in cutters.values())

    def _gives_up(self, rows: int, began: float) -> bool:
        if self.method.in_parts or self.method.by_server or self._spent() <= self.seconds:
            return False
        # The whole table takes longer than this by an unknown amount, so assume twice as long.
        self._record_time(max(sum(each.rows for each in self.table), rows) // 2, began)
        self.progress = replace(self.progress, gave_up=True)
        return True

    def _record_time(self, rows: int, began: float) -> None:
        seconds = self.progress.timed_seconds + time.monotonic() - began
        self.progress = replace(self.progress, timed_rows=self.progress.timed_rows + rows, timed_seconds=seconds)

    def _mark_unchanged(self, number: int) -> None:
        now = self.signer.now
        self.table[number] = amended(self.table[number], checked_at=now, counted_at=now, mark=RangeState.UNCHANGED)

    def _mark_listed(self, run: Run, pieces: list[Range], leaves_rest: bool = False) -> None:
        start, stop = run
        old, before = self.table[start:stop], self.progress.rows_before
        was_known, rows = all(each.total is not None for each in old), sum(each.rows for each in old)
        changed_at = self.signer.now if was_known else max(each.changed_at for each in old)
        if not was_known and len(pieces) > 2 * len(old):
            # Little of a large range that is read for the first time has changed lately.
            changed_at = 0
        pieces = [amended(each, changed_at=max(each.changed_at, changed_at), mark=RangeState.LISTED) for each in pieces]
        if leaves_rest:
            rest = max(rows - sum(each.rows for each in pieces), 1)
            checked_at = min(each.checked_at for each in old)
            pieces.append(Range(old[-1].through, rest, checked_at=checked_at, changed_at=changed_at))
        is_exact = was_known and before is not None and not leaves_rest
        self.progress = replace(self.progress, rows_before=(before or 0) + rows if is_exact else None)
        self.runs += not (start and self.table[start - 1].mark == RangeState.LISTED)
        self.table[start:stop] = [amended(each, mark=RangeState.LISTED) for each in old]
        self.replaced[start] = stop, pieces


@frozen
class _RoundPart(Part):
    """The listing's part for one round. Its checkpoint is the name of the note that holds the round's progress."""

    round: _Round

    def save(self, files: Sequence[WrittenFile], after: Key | None, done: bool = False) -> None:
        name = f"ranges {self.number} {self.attempt}"
        self.round.reading.once(name, Progress, self.round.result)
        super().save(files, (name,), done=self.round.is_last)


def compare_ranges(
    reading: Reading,
    method: Method,
    table: Sequence[Range],
    pace: Pace,
    since_last_run: float,
    with_second: bool = False,
) -> Progress:
    """Compares the ranges that are waiting, for as long as the plan allows.

    `with_second` asks for a second reader. The ranges that the window touched must then have this run's `changed_at`.
    """
    call, plan = reading.call, reading.plan
    progress, signer = Progress(ranges.pack(table)), Signer(reading, method, method.size(sum(e.rows for e in table)))
    too_long = not method.in_parts and call.deadline is not None and pace.cost(table) > time_limit.LONGEST_CALL / 1.5
    if too_long or (plan.compare_seconds is not None and plan.compare_seconds <= 0):
        return progress
    rounds = 0
    while True:
        stand = parts.extra_part(call.services.runs, call.run, parts.LISTINGS["compared"], plan.connection.lower())
        progress = (stand.after and reading.recall(str(stand.after[0]), Progress)) or progress
        if stand.done:
            return progress
        if rounds and call.out_of_time():
            raise NotYet(0)
        with slots.take_slot(call, parts.LISTINGS["compared"]) as slot, ExitStack() as opened:
            if slot is None:
                raise NotYet(slots.pause_for_slot(call))
            if slot.part.after != stand.after:
                continue
            second = opened.enter_context(open_second_reader(reading)) if with_second else None
            this, rounds = _Round(signer, pace, since_last_run, progress, second), rounds + 1
            slot.part = _RoundPart(**vars(replace(slot.part, after=None)), round=this)
            with reading.charge_time():
                rows = reads.all_rows(plan, reading.job)
                slot.copy(reading.source, replace(rows, batches=this.batches, resumable=False))


def listed_runs(table: Sequence[Range]) -> list[Run]:
    return adjacent(number for number, each in enumerate(table) if each.mark == RangeState.LISTED)


def with_comparison(reading: Reading, findings: Findings, method: Method, progress: Progress) -> Findings:
    """Adds the comparison to the findings.

    That is the listed rows, the scope in which a missing row is gone, and the share of the table that was compared.
    """
    plan, table = reading.plan, progress.ranges
    runs, waiting = listed_runs(table), [each for each in table if each.mark == RangeState.WAITING]
    if waiting:
        if not (findings.window_read or reading.job.delta_columns or reading.job.delta_via):
            findings = replace(findings, warnings=(*findings.warnings, _UNFINISHED))
        rows = sum(each.rows for each in table)
        share = min(1 - sum(each.rows for each in waiting) / rows, NOT_ALL) if rows else 0
        findings = replace(findings, share=max(findings.share, share))
    else:
        findings = replace(findings, share=1)
    if not runs:
        return findings
    is_whole = runs == [(0, len(table))]
    listing = reading.describe_listing("compared", reads.all_rows(plan, reading.job), complete=is_whole)
    findings = replace(findings, listings=(*findings.listings, listing))
    if is_whole and not (plan.leaves_rows_out and plan.shape.key):
        return replace(findings, present="compared")
    if findings.present or findings.scope:
        return findings
    # A reject whose key cannot be read is in no range, and only a list of every key shows that its row is gone.
    closes_rejects = not waiting and reading.call.services.runs.state(reading.job.job_name)["open_rejects"]
    order = key_order(reading, method.key, [each.through for each in table if each.through])
    if order and len(runs) <= 2 * MOST_RUNS and not closes_rejects and order.places_all_of_ods(reading):
        spans = [ranges.span(table, *run) for run in runs]
        findings = with_keys_of(reading, findings, method.key, spans, are_listed=not plan.leaves_rows_out)
        return replace(findings, scope=order.within(runs))
    listed = sum(each.rows for each in table if each.mark == RangeState.LISTED)
    if (
        progress.rows_before is not None
        and listed >= progress.rows_before
        and not (plan.leaves_rows_out or closes_rejects)
    ):
        keys = listings.new_keys(reading.fill_stg(findings))
        if listed == progress.rows_before + keys.new and not keys.repeats:
            return findings
    with reading.charge_time():
        return reading.with_keys(findings)


def with_keys_of(
    reading: Reading, findings: Findings, key: tuple[str, ...], spans: Sequence[ranges.Span], are_listed: bool = False
) -> Findings:
    """Lists the keys in these spans, unless `are_listed`, and the keys of the documents at the ends of each span.

    A document may lie in two ranges. Its items in the other range show that a missing item was deleted, not archived.
    """
    job, document = reading.job, reading.plan.table.document
    conditions = [] if are_listed else [ranges.within(key, each) for each in spans]
    if document and set(document) <= set(key) and (job.delete_policy == "keep" or job.keep_older_than):
        ends = {tuple(end[key.index(name)] for name in document) for each in spans for end in each if end}
        named = (
            And(tuple(Compare(name, "=", value) for name, value in zip(document, end, strict=True))) for end in ends
        )
        conditions += (any_of(*some) for some in batched(named))

    def batches(source: Source, read: Read) -> Generator[Batch, None, None]:
        for condition in conditions:
            yield from source.read(replace(read, where=condition))

    stream = replace(reads.columns(reading.plan, job, reading.plan.shape.key), batches=batches, resumable=False)
    return reading.with_listing(findings, "keys", stream, complete=False) if conditions else findings

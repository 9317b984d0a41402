"""Reads the rows that were written since the last run. Counts tell whether any row is gone, and from which range."""

from dataclasses import dataclass, field, replace
from typing import cast

from msgspec.structs import replace as amended

from oceanload.changes import key_order, range_comparison
from oceanload.changes.base import Reconciler
from oceanload.changes.full_read import Everything
from oceanload.changes.planning import Planning
from oceanload.changes.range_method import Method, allowed_seconds, indexed_method, whole_table
from oceanload.changes.reading import Reading
from oceanload.extract import reads
from oceanload.extract.reads import Stream
from oceanload.load import listings
from oceanload.model import ranges
from oceanload.model.allowance import WEEK
from oceanload.model.conditions import Key
from oceanload.model.job import Job
from oceanload.model.plan import Plan, from_json, to_json
from oceanload.model.position import Findings
from oceanload.model.ranges import Range, RangeState
from oceanload.runtime.frozen import frozen
from oceanload.runtime.lazy import start_imports
from oceanload.sources.abilities import Census, Cuts, Sized, Summed, Versioned
from oceanload.sources.base import Read

FEW_KEYS = 20_000
"""With fewer rows than this, listing every key is quicker than counting by range."""
COUNTED_RANGES = 512
_MISSING = "missing_keys"
_Cut = tuple[list[Key], "key_order.KeyOrder"]


@frozen
class State:
    version: str
    rows: int | None = None
    """How many of the source's rows ODS and the rejects account for."""
    owed: bool = True
    """Whether rows written before `version` have yet to be compared."""
    packed: bytes | None = None
    """The ranges of that comparison, once it has begun."""


@frozen
class Decision:
    version: str
    since: str | None
    rereads_window: bool


@frozen
class Counted:
    version: str
    rows: int
    changed: int
    outside: int
    """An upper bound on how many of the changed rows lie outside the window."""


@frozen
class _Missing:
    """The runs of ranges from which rows are gone, and their scope as SQL. With no runs, rows may be gone anywhere."""

    packed: bytes = b""
    runs: list[tuple[int, int]] = field(default_factory=list)
    scope: str | None = None

    def list_keys(self, reading: Reading, findings: Findings) -> Findings:
        if not self.runs:
            return reading.with_keys(findings)
        table = ranges.unpack(self.packed)
        spans = [ranges.span(table, *run) for run in self.runs]
        listed = range_comparison.with_keys_of(reading, findings, reading.plan.table.key, spans)
        return replace(listed, scope=self.scope)


@dataclass
class RowVersions(Reconciler):
    name = "row_versions"
    snapshot = True

    counted_here: bool = False
    """Whether this call took the count, so that everything it reads comes from the same snapshot as the count."""
    cuts: list[Key] | None = None
    """The keys at which this call has cut the table, to count its keys by range."""
    step: int = 0
    """The source's row count in every range but the last, if the table was cut by counting."""

    def plan(self, planning: Planning, plan: Plan) -> Plan | None:
        """Plans to use row versions, if the source has them.

        Two kinds of job are declined: a count proves nothing about keys that may repeat, and `delta_via` chooses its
        own rows.
        """
        source, job = planning.source, planning.job
        if not isinstance(source, Versioned) or job.delta_via or (plan.shape.key and plan.shape.key_may_repeat):
            return None
        if (version := source.version(whole_table(plan, job))) is None:
            return None
        state = self._state()
        since = state.version if state and not plan.whole and source.follows(version, state.version) else None
        start = plan.window and plan.window.start
        set_back = start is not None and str(start) != planning.position.watermark
        method = _method(plan, job)
        seconds = allowed_seconds(
            planning, plan, method.initial_ranges(plan.ods_rows or 0), method.first_pace(plan), WEEK
        )
        plan = replace(plan, compare_seconds=seconds)
        return self.with_decision(plan, to_json(Decision(version, since, set_back or plan.leaves_rows_out)))

    def report(self, planning: Planning, plan: Plan) -> str:
        return "row versions and counts find what the window misses, and every run covers the whole table."

    def stream(self, reading: Reading, stream: Stream | None) -> Stream | None:
        plan, decided = reading.plan, self._decision(reading)
        if plan.whole:
            return stream
        counted = self._count_once(reading)
        if self._is_quiet(reading, counted):
            return None
        start_imports("pyarrow.compute", "pyarrow.parquet")
        # With no key, a row outside the window can be added only if it is known to be new.
        if decided.since is None or not (plan.shape.key or self._only_grew(reading, counted)):
            return stream
        rows = reads.all_rows(plan, reading.job)
        if stream and stream.read.where is None and (decided.rereads_window or not plan.shape.key):
            return rows if plan.shape.key else stream
        where = stream.read.where if stream else None
        # An index can serve the window alone, where asking for versions too takes a second scan of the table.
        since = None if where is not None and not counted.outside else decided.since
        return replace(rows, read=replace(rows.read, where=where, changed_since=since))

    def complete(self, reading: Reading, findings: Findings) -> Findings:
        plan, before = reading.plan, self._before(reading)
        if plan.whole:
            rows = None if plan.leaves_rows_out or findings.corrects else reading.count_extracted()
            state = State(self._decision(reading).version, rows, owed=False)
            return self.with_position(findings, to_json(state))
        counted = self._count_once(reading)
        findings = replace(findings, window_read=findings.window_read and not self._is_quiet(reading, counted))
        # A comparison that begins in this run will find every row that is gone so far.
        begins = before.owed and before.packed is None
        is_explained = not begins and self._is_explained(reading, findings, counted)
        if plan.shape.key and not (begins or is_explained):
            findings = self._with_missing_keys(reading, findings, counted)
        packed = None
        if before.owed or not (is_explained or plan.shape.key):
            findings, packed = self._with_owed_ranges(reading, findings, before.packed)
        rows = counted.rows if self._count_is_current(reading, counted) else None
        state = State(counted.version, rows, packed is not None, packed)
        return self.with_position(findings if packed else replace(findings, share=1), to_json(state))

    def _with_owed_ranges(
        self, reading: Reading, findings: Findings, packed: bytes | None
    ) -> tuple[Findings, bytes | None]:
        """Lists each range once, over as many runs as that takes.

        Returns the findings and the packed ranges, or None in place of the ranges once all have been compared.
        """
        plan, method = reading.plan, _method(reading.plan, reading.job)
        table = ranges.unpack(packed) if packed else method.initial_ranges(plan.ods_rows or 0)
        table = [
            amended(each, total=None, mark=RangeState.UNCHANGED if each.checked_at else RangeState.WAITING)
            for each in table
        ]
        progress = range_comparison.compare_ranges(reading, method, table, method.first_pace(plan), WEEK)
        findings = range_comparison.with_comparison(reading, findings, method, progress)
        is_done = all(each.mark != RangeState.WAITING for each in progress.ranges)
        return findings, None if is_done else progress.packed

    def _with_missing_keys(self, reading: Reading, findings: Findings, counted: Counted) -> Findings:
        """Lists the keys of the ranges in which ODS has more rows than the source.

        If those ranges do not account for every row that is gone, every key is listed.
        """
        before = self._before(reading)

        def find() -> _Missing:
            if (cut := self._cut(reading, counted, by_counting=True)) is None:
                return _Missing()
            cuts, order = cut
            in_ods, new = order.counts_in_ods(reading.fill_stg(findings))
            gone = (before.rows or 0) + new - counted.rows
            in_source = self._counts_in_source(reading, counted, cuts)
            excess = {number: rows - in_source.get(number, 0) for number, rows in sorted(in_ods.items())}
            runs = ranges.adjacent(number for number, rows in excess.items() if rows > 0)
            # A row that ODS leaves out, such as a reject, would hide a delete in its range.
            is_explained = key_order.UNPLACED not in in_ods and gone == sum(max(n, 0) for n in excess.values())
            if not (is_explained and 0 < len(runs) <= range_comparison.MOST_RUNS):
                return _Missing()
            return _Missing(ranges.pack([*map(Range, cuts), Range()]), runs, order.within(runs))

        return reading.once(_MISSING, _Missing, find).list_keys(reading, findings)

    def _counts_in_source(self, reading: Reading, counted: Counted, cuts: list[Key]) -> dict[int, int]:
        if self.step:
            return dict(enumerate([*[self.step] * len(cuts), counted.rows - self.step * len(cuts)]))
        rows, by_key = replace(_table(reading), columns=()), Cuts(reading.plan.table.key, tuple(cuts))
        return {number: count for number, (count, _) in cast(Summed, reading.source).sums(rows, by_key).items()}

    def _cut(self, reading: Reading, counted: Counted, by_counting: bool = False) -> _Cut | None:
        """Cuts the table into ranges in which both sides can count keys.

        Returns None if it is small or cannot be cut. Cutting `by_counting` takes longer than cutting by a sample, but
        saves counting the source's keys afterwards.
        """
        plan, source, before = reading.plan, reading.source, self._before(reading)
        can_count = (
            self.counted_here and not before.owed and not plan.leaves_rows_out and _method(plan, reading.job).key
        )
        if not (can_count and before.rows is not None and counted.rows >= FEW_KEYS and isinstance(source, Sized)):
            return None
        if self.cuts is None:
            step = -(-counted.rows // COUNTED_RANGES)
            even = cast(Versioned, source).every_nth_key(_table(reading), step) if by_counting else []
            self.cuts, self.step = (even, step) if even else (source.quick_cuts(_table(reading), COUNTED_RANGES), 0)
        order = key_order.key_order(reading, plan.table.key, self.cuts)
        return (self.cuts, order) if order else None

    def _new_keys(self, reading: Reading, findings: Findings, counted: Counted) -> int:
        """Counts the staged keys that are new.

        On BigQuery the same scan counts by range, to save paying for another.
        """
        load = reading.fill_stg(findings)
        cut = None if load.sql.is_local else self._cut(reading, counted)
        return cut[1].counts_in_ods(load)[1] if cut else listings.new_keys(load).new

    def _is_explained(self, reading: Reading, findings: Findings, counted: Counted) -> bool:
        """Whether the count is the last run's plus the new rows, so that no row can be gone."""
        plan, before = reading.plan, self._before(reading).rows
        if before is None or counted.rows < before or not self._count_is_current(reading, counted):
            return False
        if not counted.changed:
            return counted.rows == before
        if not plan.shape.key:
            takes_new_rows = not plan.window or plan.window.in_source() is not None
            return takes_new_rows and self._only_grew(reading, counted)
        # A new row of the source adds no row to ODS if its key converts to a key that ODS already has.
        if self._only_grew(reading, counted) and not any(key.may_merge_values for key in plan.shape.key_fields):
            return True
        return not plan.leaves_rows_out and counted.rows == before + self._new_keys(reading, findings, counted)

    def _only_grew(self, reading: Reading, counted: Counted) -> bool:
        before = self._before(reading)
        return not before.owed and not reading.plan.leaves_rows_out and counted.rows - counted.changed == before.rows

    def _is_quiet(self, reading: Reading, counted: Counted) -> bool:
        decided = self._decision(reading)
        return not (self._before(reading).owed or decided.rereads_window or counted.changed)

    def _count_once(self, reading: Reading) -> Counted:
        def count() -> Counted:
            source, decided, read = cast(Versioned, reading.source), self._decision(reading), _table(reading)
            present = source.version(read)
            # If the table's definition changed since step 1, the next run has to notice that.
            version = present if present and source.follows(present, decided.version) else decided.version
            self.counted_here = True
            return Counted(version, *source.census(reads.planned_read(reading.plan, reading.job), decided.since))

        return reading.once(self.name, Counted, count)

    def _count_is_current(self, reading: Reading, counted: Counted) -> bool:
        """Whether the count is still true. A later call has a later snapshot, and may have read uncounted rows."""
        source = cast(Versioned, reading.source)
        return self.counted_here or source.census(_table(reading), counted.version) == Census(counted.rows, 0)

    def _before(self, reading: Reading) -> State:
        state = self._state()
        if state and self._decision(reading).since and reading.plan.position_is_valid:
            return state
        return State("")

    def _state(self) -> State | None:
        return from_json(State, self.position) if self.position else None

    def _decision(self, reading: Reading) -> Decision:
        return from_json(Decision, reading.plan.ways[self.name])


def planned_version(plan: Plan) -> str | None:
    """The source's version from before the run read its first row."""
    if note := plan.ways.get(RowVersions.name):
        return from_json(Decision, note).version
    return plan.ways.get(Everything.name) or None


def _table(reading: Reading) -> Read:
    return whole_table(reading.plan, reading.job)


def _method(plan: Plan, job: Job) -> Method:
    return replace(indexed_method(plan, job, by_server=False) or Method(), is_signed=False)

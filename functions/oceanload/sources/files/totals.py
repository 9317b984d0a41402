"""Finds the rows that only sum other rows: the totals and subtotals of a report.

A total has three signs: it leaves cells blank that ordinary rows fill, it is highlighted or labelled, and its numbers
are the sums of the rows since an earlier total. A row with all three is left out. A row with fewer is rejected, so that
a person sees it, unless `total_rows` says what to do.

Numbers are added up only when a row has one of the first two signs, so a file with no totals costs next to nothing.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from oceanload.model.file_layout import LineCounts
from oceanload.runtime.frozen import frozen
from oceanload.sources.files.layout import BLANK
from oceanload.sources.files.rows import FIRST_ROWS, Rows

MAX_HELD = 16 << 20
"""How many bytes of rows are kept for adding up, while the file has shown no total."""
_MAX_UNITS = 12
"""A report has one row of totals for each currency or unit."""
_REASON = 'looks like a total of other rows (set total_rows to "skip" to leave such rows out, or to "load")'
_LABEL_WORDS = r"total|totaal|sum|gesamt|ergebnis|result"
_LABEL = re.compile(rf"\b(sub|zwischen|teil|end)?({_LABEL_WORDS})(s|e|me|summe|ergebnis)?\b|^\*+$", re.I)
_CENTS = re.compile(r"\d[.,]\d\d?\D*$")
_UNIT = re.compile(r"[A-Z][A-Z0-9]{0,2}|[%*]")
_NUMBER = re.compile(r"[-+(\u2212]?[$€£¥]? ?-?(\d[\d.,'\u2019\s]*|[.,]\d+) ?[$€£¥]?[-)]?")


class _Sum(NamedTuple):
    """Numbers added up under both decimal marks, because the file's own mark is not known yet."""

    point: float = 0
    comma: float = 0
    terms: int = 0
    """How many of the numbers are not zero."""

    def plus(self, other: "_Sum", sign: int = 1) -> "_Sum":
        return _Sum(self.point + sign * other.point, self.comma + sign * other.comma, self.terms + sign * other.terms)

    def equals(self, total: "_Sum") -> bool:
        """A report may round each row to cents, and its total separately."""
        return any(
            abs(mine - theirs) <= 1e-6 + max(abs(theirs) * 1e-12, min(self.terms * 0.005, abs(theirs) / 10_000))
            for mine, theirs in ((self.point, total.point), (self.comma, total.comma))
        )


def _number(text: str) -> _Sum | None:
    if not _NUMBER.fullmatch(text):
        return None
    digits, sign = re.sub(r"[^\d.,]", "", text), -1 if re.search(r"[-(\u2212]", text) else 1
    readings = []
    for mark, other in (".,", ",."):
        whole, _, fraction = digits.rpartition(mark) if digits.count(mark) == 1 else (digits, "", "")
        grouped = re.fullmatch(rf"\d*|\d{{1,3}}([{other}]\d{{2,3}})*[{other}]\d{{3}}", whole)
        if grouped and other not in fraction:
            readings.append(sign * float(f"0{whole.replace(other, '')}.{fraction}"))
    return _Sum(readings[0], readings[-1], int(readings[0] != 0)) if readings else None


def _add_up(texts: Iterable[str | None]) -> _Sum:
    total = _Sum()
    for text in texts:
        if text and (number := _number(text.strip(BLANK))):
            total = total.plus(number)
    return total


class _Verdict(IntEnum):
    DATA = 0
    CHANCE = 1
    """The row matches a sum, but an ordinary row could do so by chance. It counts only in a file with other totals."""
    LIKELY = 2
    CERTAIN = 3


@frozen
class _Row:
    cells: tuple[str, ...]
    """The row's cells, without surrounding blanks."""
    look: int

    @classmethod
    def at(cls, rows: Rows, index: int) -> "_Row":
        cells = tuple((column[index].as_py() or "").strip(BLANK) for column in rows.values.columns)
        return cls(cells, rows.looks[index].as_py() if rows.looks else 0)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.look, *map(bool, self.cells)


class _Signs:
    """How a row differs from an ordinary row beside it."""

    def __init__(self, row: _Row, ordinary: _Row) -> None:
        filled = [at for at, cell in enumerate(ordinary.cells) if cell] or [0]
        self.gaps = [at for at in filled if not row.cells[at]]
        self.is_nameless = filled[0] in self.gaps
        self.is_sparse = 2 * len(self.gaps) >= len(filled)
        self.is_highlighted = row.look not in (0, ordinary.look)
        self.is_labelled = False
        self.numbers: list[int] = []
        """The columns that may hold sums. The first column names a row, unless it has the row's only amount."""
        self.own: list[str] = []
        """The cells that are neither numbers nor labels, and do not repeat the ordinary row as a group's name does."""
        first, *others = row.cells[filled[0] :]
        begins_with_amount = bool(_CENTS.search(first)) and not any(map(_number, others))
        for at, cell in enumerate(row.cells):
            if not cell:
                continue
            if (at > filled[0] or (at == filled[0] and begins_with_amount)) and _number(cell):
                self.numbers.append(at)
            elif cell != ordinary.cells[at] and _LABEL.search(cell):
                self.is_labelled = True
            elif cell != ordinary.cells[at] and not (" " in cell and cell.split()[-1] in ordinary.cells):
                self.own.append(cell)

    @property
    def has_own_text(self) -> bool:
        return not all(map(_UNIT.fullmatch, self.own))


class _RunningSums:
    """The sums of the ordinary rows so far. A column is added up only when it is asked for."""

    def __init__(self) -> None:
        self.is_complete = True
        self._held: list[pa.RecordBatch] = []
        self._sums: dict[int, tuple[_Sum, int]] = {}
        """By column: the sum, and how many of the held batches it covers."""

    def add(self, values: pa.RecordBatch) -> None:
        self._held.append(values)

    def of(self, column: int) -> _Sum:
        total, covered = self._sums.get(column, (_Sum(), 0))
        for values in self._held[covered:]:
            total = total.plus(_add_up(values.column(column).to_pylist()))
        self._sums[column] = total, len(self._held)
        return total

    def release(self, columns: set[int]) -> None:
        """Frees the held rows. Only the sums of these columns stay right."""
        self._sums = {column: (self.of(column), 0) for column in columns}
        self._held = []
        self.is_complete &= bool(columns)


class _Finder:
    def __init__(self, width: int) -> None:
        self._sums, self._held_bytes = _RunningSums(), 0
        self._always_filled = set(range(width))
        self._previous: _Row | None = None
        """The last ordinary row."""
        self._group_starts: dict[tuple[int, ...], dict[int, _Sum]] = {(): {}}
        """The running sums at the start of the file, and at the last total of each shape."""
        self._certain_looks: set[int] = set()
        self._totals_lead = False
        self._has_totals = False

    def find(self, rows: Rows, accept_chance: bool = False) -> dict[int, _Verdict]:
        """The totals among the rows, by position."""
        found: dict[int, _Verdict] = {}
        done = 0
        for at in self._candidates(rows):
            if at < done:
                continue
            self._take(rows, done, at)
            row = _Row.at(rows, at)
            verdict, count = self._judge(rows, at, row)
            if verdict > _Verdict.CHANCE or (verdict and (accept_chance or self._has_totals)):
                found |= dict.fromkeys(range(at, at + count), verdict)
                self._note_total(row, verdict)
                done = at + count
            else:
                self._always_filled -= {column for column, cell in enumerate(row.cells) if not cell}
                self._take(rows, at, done := at + 1)
        self._take(rows, done, len(rows))
        self._held_bytes += rows.values.nbytes
        if self._held_bytes > MAX_HELD:
            self._sums.release({column for start in self._group_starts.values() for column in start})
            self._held_bytes = 0
        # The total of a group of one row proves little, so it is as certain as the other totals that look like it.
        for at, verdict in found.items():
            if verdict == _Verdict.CHANCE and rows.looks and rows.looks[at].as_py() in self._certain_looks:
                found[at] = _Verdict.CERTAIN
        return found

    def _candidates(self, rows: Rows) -> Iterator[int]:
        """Yields the positions of possible totals.

        These are highlighted or labelled rows, the last row, and rows that are blank in a column which all ordinary
        rows fill.
        """
        marked = {len(rows) - 1}
        for column in rows.values.columns[:2]:
            # One search through all of a column's text is much quicker than one for each value.
            text = pa.scalar(bytes(column.buffers()[2] or b""), pa.large_binary())
            if pc.match_substring_regex(text, f"(?i){_LABEL_WORDS}").as_py():
                marked.update(_positions(pc.match_substring_regex(column, rf"(?i){_LABEL_WORDS}")))
        if rows.looks and pc.min(rows.looks) != pc.max(rows.looks):
            marked.update(_positions(pc.not_equal(rows.looks, 0)))
        lengths = {at: pc.binary_length(rows.values.column(at)) for at in self._always_filled}
        blanks = {
            at: set(_positions(pc.equal(length.fill_null(0), 0)))
            for at, length in lengths.items()
            if length.null_count or not pc.min(length).as_py()
        }
        for at in sorted(marked.union(*blanks.values())):
            lacking = any(at in blanks[column] for column in self._always_filled.intersection(blanks))
            if (at in marked or lacking) and not rows.reasons[at].is_valid:
                yield at

    def _take(self, rows: Rows, start: int, end: int) -> None:
        if end > start:
            self._sums.add(rows.values[start:end])
            self._previous = _Row.at(rows, end - 1)

    def _note_total(self, row: _Row, verdict: _Verdict) -> None:
        numbers = [at for at, cell in enumerate(row.cells) if _number(cell)]
        self._group_starts[row.shape] = {at: self._sums.of(at) for at in numbers}
        self._has_totals |= verdict > _Verdict.CHANCE
        if verdict == _Verdict.CERTAIN:
            self._certain_looks.add(row.look)

    def _judge(self, rows: Rows, at: int, row: _Row) -> tuple[_Verdict, int]:
        """Returns the verdict on a row, and the number of rows, starting with this one, that the verdict covers."""
        if (self._previous is None or self._totals_lead) and self._sums_rows_below(rows, at, row):
            self._totals_lead = True
            return _Verdict.LIKELY, 1
        if self._previous is None:
            return _Verdict.DATA, 1
        signs = _Signs(row, self._previous)
        stands_out = signs.is_highlighted or signs.is_labelled
        if not signs.numbers or not (signs.gaps or stands_out):
            return _Verdict.DATA, 1
        if signs.has_own_text and not (signs.gaps and len(signs.own) < 3 and (stands_out or signs.is_sparse)):
            return _Verdict.DATA, 1
        alike = [row]
        while not (verdict := self._compare(alike, signs, self._previous, at == len(rows) - 1)):
            following = _Row.at(rows, at + len(alike)) if at + len(alike) < len(rows) and signs.gaps else None
            if following is None or following.shape != row.shape or len(alike) == _MAX_UNITS:
                return self._judge_by_shape(row, signs), 1
            alike.append(following)
        return verdict, len(alike)

    def _compare(self, alike: Sequence[_Row], signs: _Signs, previous: _Row, is_last: bool) -> _Verdict:
        """Compares the numbers of a row, or of one row for each currency, with the sums of the rows above."""
        units = {tuple(cell for cell in row.cells if _UNIT.fullmatch(cell)) for row in alike}
        if len(alike) > 1 and (len(units) < len(alike) or any(_Signs(row, previous).has_own_text for row in alike)):
            return _Verdict.DATA
        totals = {at: _add_up(row.cells[at] for row in alike) for at in signs.numbers}
        stands_out, verdicts = signs.is_highlighted or signs.is_labelled, [_Verdict.DATA]
        closes_file = is_last and signs.is_nameless and signs.is_sparse and not self._has_totals
        for start in self._group_starts.values():
            terms, unexplained = [], len(signs.own) if len(alike) == 1 else 0
            for at, total in totals.items():
                group = self._sums.of(at).plus(start.get(at, _Sum()), -1)
                if group.equals(total):
                    terms.append(group.terms)
                elif total.terms and alike[0].cells[at] != previous.cells[at]:
                    unexplained += 1
                if unexplained > 1 and not stands_out:
                    break
            most = max(terms, default=None)
            if most is None or (unexplained and not (most and signs.gaps) and not signs.is_labelled):
                continue
            if unexplained and not stands_out:
                verdicts.append(_Verdict.LIKELY if unexplained == 1 and most > 2 and signs.is_sparse else _Verdict.DATA)
            elif most > 1 and signs.is_highlighted and signs.gaps and not unexplained:
                verdicts.append(_Verdict.CERTAIN)
            elif most >= (1 if closes_file else 2 if stands_out or signs.is_nameless else 3):
                verdicts.append(_Verdict.LIKELY)
            elif not unexplained and (signs.gaps or signs.is_labelled) and (most or self._has_totals):
                verdicts.append(_Verdict.CHANCE)
        return max(verdicts)

    def _judge_by_shape(self, row: _Row, signs: _Signs) -> _Verdict:
        """Judges a row that matches no sum.

        The row may still be an average, or the total of rows that are no longer held or are not in the file.
        """
        if self._has_totals and row.shape in self._group_starts and signs.gaps:
            return _Verdict.LIKELY if signs.is_highlighted or not signs.has_own_text else _Verdict.DATA
        unchecked = not self._sums.is_complete and not self._always_filled.isdisjoint(signs.gaps)
        bare = signs.is_sparse and (signs.is_nameless or signs.is_labelled) and not signs.has_own_text
        return _Verdict.LIKELY if bare and (signs.is_highlighted or unchecked) else _Verdict.DATA

    def _sums_rows_below(self, rows: Rows, at: int, row: _Row) -> bool:
        """Whether the row is the sum of the rows below it, as in a report that puts each total above its group."""
        below = [_Row.at(rows, index) for index in range(at + 1, min(at + 6, len(rows)))]
        signs = _Signs(row, max(below, key=lambda other: sum(map(bool, other.cells)), default=row))
        if signs.has_own_text or not (signs.gaps and signs.numbers):
            return False
        rest = rows.values[at + 1 :]
        filled = zip(*(map(bool, rest.column(gap).to_pylist()) for gap in signs.gaps), strict=True)
        group = []
        for index, cells in enumerate(filled):
            if not any(cells):
                break
            group += [index] * all(cells)
        else:
            if len(rows) >= FIRST_ROWS and (self._totals_lead or signs.is_highlighted or not any(row.cells[:2])):
                return signs.is_sparse or self._totals_lead
        members = rest.take(pa.array(group, pa.int64()))
        sums = ((_add_up(members.column(column).to_pylist()), _add_up([row.cells[column]])) for column in signs.numbers)
        least = 1 if self._totals_lead or signs.is_highlighted else 2 if signs.is_nameless else 3
        return any(found.terms >= least and found.equals(total) for found, total in sums)


def _positions(mask: pa.Array) -> list[int]:
    return list(pc.indices_nonzero(mask).to_pylist())


def without_totals(batches: Iterable[Rows], skip: bool, counts: LineCounts) -> Iterator[Rows]:
    """Leaves out the rows that are certainly totals. Likely ones are rejected, or with `skip` left out too."""
    finder = None
    for rows in filter(None, batches):
        if finder is None:
            # The first groups may have one row each. Their totals can only be recognised from later totals, so chance
            # matches are accepted at first.
            finder = _Finder(rows.values.num_columns)
            found = finder.find(rows, accept_chance=True)
            groups = [at for at in found if at - 1 not in found]
            lone = all(found[at] == _Verdict.CHANCE and not (rows.looks and rows.looks[at].as_py()) for at in found)
            if len(groups) == 1 and lone:
                finder = _Finder(rows.values.num_columns)
                found = finder.find(rows)
        else:
            found = finder.find(rows)
        if found:
            left_out = {at for at, verdict in found.items() if skip or verdict == _Verdict.CERTAIN}
            counts.decoration += len(left_out)
            reasons = pa.array([_REASON if at in found else None for at in range(len(rows))], pa.string())
            rows = replace(rows, reasons=pc.coalesce(rows.reasons, reasons))
            rows = rows.where(pa.array([at not in left_out for at in range(len(rows))]))
        if rows:
            yield rows

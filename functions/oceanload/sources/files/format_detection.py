"""Detects a file's number and date formats from the values that can be read in only one way."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from oceanload.model.file_layout import FileLayout
from oceanload.model.job import Job
from oceanload.model.types import DataType
from oceanload.runtime.frozen import frozen
from oceanload.sources.files.rows import Rows, Unreadable
from oceanload.values.formats import Formats

# A format wins if it has this many times the votes of its rival. The outvoted values are rejected.
_OUTVOTED = 20


class TwoReadings(Unreadable):
    def __init__(self, cause: str, remedy: str, column: str) -> None:
        super().__init__(cause, remedy)
        self.column = column


@frozen
class _Question:
    doubtful: str
    """A pattern for the values whose meaning depends on the answer."""
    proofs: tuple[tuple[str, str], ...]
    """Each possible answer, with a pattern for the values that are valid under it."""
    advice: str


def _signed(number: str) -> str:
    return rf"^\s*[-+(−]?\s*(?:{number})\s*[-)]?\s*$"  # noqa: RUF001


def _marked(mark: str, other: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{other}'’ \x{{a0}}\x{{2009}}\x{{202f}}]\d{{2,3}})*"  # noqa: RUF001
    return _signed(rf"(?:\d*|{grouped})[{mark}]\d+(?:[eE][-+]?\d+)?|{grouped}[{other}]\d{{3}}")


_MONTH, _LATE = "(?:0?[1-9]|1[0-2])", r"(?:1[3-9]|2\d|3[01])"
_MARK = _Question(
    _signed(r"[1-9]\d{0,2}[.,]\d{3}"),
    ((".", _marked(".", ",")), (",", _marked(",", "."))),
    'Set decimal_mark in custom_properties to "." or ","',
)
_ORDER = _Question(
    rf"^\s*(?:{'|'.join(f'0?{a}[/.-]0?{b}' for a in range(1, 13) for b in range(1, 13) if a != b)})[/.-]\d{{4}}\b",
    (("%d_%m", rf"^\s*{_LATE}[/.-]{_MONTH}[/.-]\d{{4}}\b"), ("%m_%d", rf"^\s*{_MONTH}[/.-]{_LATE}[/.-]\d{{4}}\b")),
    'Set date_format in custom_properties, such as "%d/%m/%Y" or "%m/%d/%Y"',
)
_QUESTIONS = dict.fromkeys(("integer", "decimal", "float"), _MARK) | dict.fromkeys(
    ("date", "datetime", "timestamp"), _ORDER
)
_SHORT_YEAR = r"^\s*\d\d?[/.-](?:\d\d?|[A-Za-z]{3})[/.-]\d\d(?:\s|$)"
# `?` stands for the day and the month in whichever order.
_SHAPES = {
    **{f"?{mark}%Y": rf"^\s*\d\d?[{mark}]\d\d?[{mark}]\d{{4}}\b" for mark in "/.-"},
    **{f"%Y{mark}%m{mark}%d": rf"^\s*\d{{4}}[{mark}]\d\d?[{mark}]\d" for mark in "/."},
    **{f"%d{mark}%b{mark}%Y": rf"^\s*\d\d?{mark}[A-Za-z]{{3}}{mark}\d{{4}}" for mark in " -"},
    "%d %B %Y": r"^\s*\d\d? [A-Za-z]{3,} \d{4}",
    "%b %d, %Y": r"^\s*[A-Za-z]{3} \d\d?, \d{4}",
    "%B %d, %Y": r"^\s*[A-Za-z]{3,} \d\d?, \d{4}",
}


def _count(values: pa.Array, pattern: str) -> int:
    return int(pc.match_substring_regex(values, pattern).true_count)


def _winner(votes: Counter[str]) -> str | None:
    ranked = votes.most_common()
    return ranked[0][0] if ranked and (len(ranked) < 2 or ranked[0][1] >= _OUTVOTED * ranked[1][1]) else None


def _shape(written: pa.Array) -> str | None:
    """The commonest of `_SHAPES` among dates that are not ISO, or `_SHORT_YEAR`."""
    distinct = pc.unique(written).drop_null()
    others = distinct.filter(pc.invert(pc.match_substring_regex(distinct, r"^\s*(?:\d{4}-\d\d-\d\d|\d{8}|$)")))
    if not len(others):
        return None
    if 2 * _count(others, _SHORT_YEAR) > len(distinct):
        return _SHORT_YEAR
    counts = {}
    for shape, pattern in _SHAPES.items():
        counts[shape] = _count(others, pattern)
        if counts[shape] == len(others):
            break
    shape = max(counts, key=counts.__getitem__)
    return shape if counts[shape] else None


class FormatDetector:
    """Detects the number and date formats of one file.

    A column's own values decide first, then the other columns, and then the job's layout.
    """

    def __init__(
        self, job: Job, types: Mapping[str, DataType], again: Iterator[Rows], layout: FileLayout | None
    ) -> None:
        """`again` reads the file from its start, and is used only if the rows so far leave a doubt."""
        self._given = given = Formats.of(job)
        self._masked = {name.lower() for name in job.masks}
        self._again = again
        self._layout = layout or FileLayout(())
        answered = {_MARK: given.decimal_mark, _ORDER: given.date_format}
        asked = {name: _QUESTIONS.get(of.kind) for name, of in types.items() if of.sap != "dec15"}
        self._open = {name: question for name, question in asked.items() if question and not answered[question]}
        self._votes: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._settled: dict[str, str] = {}

    def formats(self, rows: Rows) -> dict[str, Formats]:
        self._tally(rows)
        found = dict.fromkeys(rows.values.schema.names, self._given)
        for name, question in self._open.items():
            if rows.values[name].type != pa.string():
                continue
            if question is _MARK:
                found[name] = replace(
                    self._given, decimal_mark=self._answer(name, rows, self._layout.decimal_mark) or "."
                )
            elif pattern := self._date_format(name, rows):
                found[name] = replace(self._given, date_format=pattern)
        return found

    def proven(self, rows: Rows) -> tuple[set[str], dict[str, str]]:
        """Returns the decimal marks that these rows prove, and the pattern of each date column that they prove."""
        self._tally(rows)
        marks, patterns = set(), {}
        for name, question in self._open.items():
            if answer := _winner(self._votes[name]):
                if question is _MARK:
                    marks.add(answer)
                elif (shape := _shape(self._written(name, rows)) or "").startswith("?"):
                    patterns[name] = shape.replace("?", answer.replace("_", shape[1]))
        return marks, patterns

    def _written(self, name: str, rows: Rows) -> pa.Array:
        """Returns the column with NULL in place of `Native` numbers and rejected rows, which prove no format."""
        values = rows.values[name]
        if values.type != pa.string():
            return pa.nulls(len(values), pa.string())
        if rows.native is not None:
            values = pc.if_else(rows.native[name], None, values)
        return values if rows.reasons.null_count == len(rows) else pc.if_else(rows.reasons.is_null(), values, None)

    def _tally(self, rows: Rows) -> None:
        for name, question in self._open.items():
            if name not in self._settled:
                values = self._written(name, rows)
                values = values.filter(pc.match_substring_regex(values, r"[.,/]|^\s*\d\d?-"))
                if len(values):
                    clear = values.filter(pc.invert(pc.match_substring_regex(values, question.doubtful)))
                    self._votes[name] += Counter({answer: _count(clear, proof) for answer, proof in question.proofs})

    def _answer(self, name: str, rows: Rows, usual: str | None = None) -> str | None:
        """Returns the column's decimal mark or date order. The result may be None while no value is ambiguous."""
        if name in self._settled:
            return self._settled[name]
        question = self._open[name]
        doubtful = pc.match_substring_regex(self._written(name, rows), question.doubtful)
        while doubtful.true_count and not self._votes[name] and (ahead := next(self._again, None)):
            self._tally(ahead)
        votes = self._votes[name]
        if doubtful.true_count and not votes:
            votes = sum((self._votes[other] for other in self._open if self._open[other] is question), Counter())
        answer = _winner(votes) if votes else usual
        if answer and (votes or doubtful.true_count):
            self._settled[name] = answer
        elif doubtful.true_count:
            raise self._ambiguity_error(name, rows, doubtful)
        return answer or next((leading for leading, _ in votes.most_common(1)), None)

    def _date_format(self, name: str, rows: Rows) -> str | None:
        written = self._written(name, rows)
        shape = _shape(written)
        if shape == _SHORT_YEAR:
            raise self._ambiguity_error(name, rows, pc.match_substring_regex(written, _SHORT_YEAR))
        if not shape or not shape.startswith("?"):
            return shape
        patterns = {order: shape.replace("?", order.replace("_", shape[1])) for order, _ in _ORDER.proofs}
        formats = self._layout.date_formats
        recorded = {formats[name]} if name in formats else set(formats.values())
        usual = next((order for order, pattern in patterns.items() if recorded == {pattern}), None)
        # Dates with dots are almost never month first, so they are read day first unless a file has cast doubt on that.
        if not usual and shape[1] == "." and all(pattern.startswith("%d") for pattern in recorded):
            usual = "%d_%m"
        return patterns[self._answer(name, rows, usual) or "%d_%m"]

    def _ambiguity_error(self, name: str, rows: Rows, doubtful: pa.Array) -> Unreadable:
        at = pc.index(doubtful, True).as_py()
        value = rows.values[name][at].as_py()
        shown = "a value" if name.lower() in self._masked else repr(value[:60])
        advice = self._open[name].advice
        return TwoReadings(f"line {rows.lines[at]}: {shown} in {name} could be read in two ways.", f"{advice}.", name)

"""What `delta_columns` mean, and how the source and the warehouse each spell their values."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from typing import Literal

from oceanload.model.conditions import Value
from oceanload.model.fields import Field
from oceanload.model.types import DataType, Kind
from oceanload.runtime.errors import ParameterError
from oceanload.runtime.frozen import frozen

Meaning = Literal["date", "time", "datetime", "counter"]
Form = Literal["compact", "iso", "iso_zoned"]
Mark = datetime | int
"""A value of a delta column. A time is naive: it is on the column's own clock, or in UTC if the column has zones."""

_FORMS: tuple[tuple[str, Meaning, Form], ...] = (
    (r"\d{8}", "date", "compact"),
    (r"\d{14}(\.\d+)?", "datetime", "compact"),
    (r"\d{6}", "time", "compact"),
    (r"\d{4}-\d\d-\d\d", "date", "iso"),
    (r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?", "datetime", "iso"),
    (r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)? ?(Z|[+-][\d:]+)", "datetime", "iso_zoned"),
    (r"\d\d:\d\d(:\d\d(\.\d+)?)?", "time", "iso"),
)
_MEANINGS: dict[Kind, Meaning] = {"date": "date", "time": "time", "datetime": "datetime", "timestamp": "datetime"}
_WIDEST_OFFSET = timedelta(hours=14)


@frozen
class Spelling:
    """How the source or the warehouse stores a delta column: in its own type, or formatted as text or a number."""

    column: str
    kind: Kind
    meaning: Meaning
    form: Form | None = None
    width: int = 0

    def of(self, mark: Mark, upper: bool = False) -> Value:
        """Returns the mark as a value to compare the column with. An inexact value errs towards selecting more rows."""
        if isinstance(mark, int):
            if self.kind == "text":
                return str(max(mark, 0)).zfill(self.width)
            return mark if -(2**63) <= mark < 2**63 else Decimal(mark)
        if self.form is None:
            moment = datetime.combine(mark, time()) if self.meaning == "date" else mark
            zoned = moment.replace(tzinfo=UTC)
            typed: dict[str, Value] = {"date": mark.date(), "time": mark.time(), "timestamp": zoned}
            return typed.get(self.kind, moment)
        if self.form == "iso_zoned":
            mark = shifted(mark, _WIDEST_OFFSET if upper else -_WIDEST_OFFSET)
        day, clock = mark.date().isoformat(), mark.time().isoformat("seconds")
        if self.form == "compact":
            digits = re.sub(r"\D", "", {"date": day, "time": clock}.get(self.meaning, day + clock))
            return digits if self.kind == "text" else int(digits)
        if self.meaning == "date":
            return day
        # The stored text may lack seconds, and may separate date and time by a space or by a T, which sorts higher.
        clock = f"{clock}.9999999999" if upper else clock[:5]
        return clock if self.meaning == "time" else f"{day}{'T' if upper else ' '}{clock}"


@frozen
class DeltaColumn:
    source: Spelling | None
    """None if the source cannot compare the column. Every row is then read, and the window is applied afterwards."""
    loaded: Spelling
    zoned: bool


Term = tuple[DeltaColumn, ...]
"""One column, or a date and a time."""


def shifted(moment: datetime, by: timedelta) -> datetime:
    try:
        return moment + by
    except OverflowError:
        return datetime.max if by > timedelta() else datetime.min


def needs_sample(field: Field) -> bool:
    return field.source.type.kind == "text"


def delta_terms(terms: list[list[Field]], samples: Mapping[str, str], own_format: bool) -> tuple[Term, ...]:
    """Works out what the delta columns mean and how they are spelt.

    `samples` has one value of each text column. If a needed sample is missing, there are no terms and every row is
    read. `own_format` says that the job has a `date_format`, so eight digits need not be year, month and day.
    """
    if any(
        field.type.kind == "text" and needs_sample(field) and field.source.name not in samples
        for t in terms
        for field in t
    ):
        return ()
    found = tuple(tuple(_column(field, samples.get(field.source.name), own_format) for field in term) for term in terms)
    for fields, term in zip(terms, found, strict=True):
        meanings = [column.loaded.meaning for column in term]
        if len(term) == 2 and (meanings[0] not in ("date", "datetime") or meanings[1] != "time"):
            written = "+".join(field.source.name for field in fields)
            raise ParameterError(
                f"{written} is not a date plus a time.",
                "Fix delta_columns, or their column_types.",
                parameter="delta_columns",
            )
        if meanings == ["time"]:
            raise ParameterError(
                f"{fields[0].source.name} is a time with no date.",
                "Write DATE+TIME in delta_columns.",
                parameter="delta_columns",
            )
    if len({(term[0].loaded.meaning == "counter", term[0].zoned) for term in found}) > 1:
        raise ParameterError(
            "the alternatives must all be integers, all have a zone, or all have none.", parameter="delta_columns"
        )
    return found


def _column(field: Field, sample: str | None, own_format: bool) -> DeltaColumn:
    source, target = field.source.type, field.target
    seen = next(((meaning, form) for shape, meaning, form in _FORMS if re.fullmatch(shape, sample or "")), None)
    if _is_counter(field.read_as):
        return _counter(field, sample)
    if target.kind in _MEANINGS:
        loaded = Spelling(field.name, target.kind, _MEANINGS[target.kind])
    elif target.kind == "text" and source.kind in _MEANINGS:
        form: Form = "compact" if source.sap else "iso"
        loaded = Spelling(field.name, "text", _MEANINGS[source.kind], form)
    elif target.kind == "text" and seen:
        loaded = Spelling(field.name, "text", *seen)
    else:
        like = f" with values like {sample[:40]!r}" if sample else ""
        raise ParameterError(
            f"delta column {field.source.name} is {field.read_as}{like}, not a date, a time or an integer.",
            "Fix delta_columns, or give it a type in column_types.",
            parameter="delta_columns",
        )
    zoned = "timestamp" in (target.kind, source.kind) or loaded.form == "iso_zoned"
    return DeltaColumn(_in_source(field, loaded, seen, own_format), loaded, zoned)


def _in_source(field: Field, loaded: Spelling, seen: tuple[Meaning, Form] | None, own_format: bool) -> Spelling | None:
    name, kind, target = field.source.name, field.source.type.kind, field.target
    if kind in _MEANINGS:
        return Spelling(name, kind, _MEANINGS[kind]) if target.kind in (kind, "text") else None
    if kind in ("integer", "decimal"):
        return Spelling(name, kind, loaded.meaning, "compact") if target.sap else None
    if kind != "text" or seen is None or (own_format and target.kind != "text" and not target.sap):
        return None
    meaning, form = seen
    if target.kind == "timestamp" and not target.sap:
        return Spelling(name, kind, meaning, "iso_zoned") if form != "compact" else None
    return Spelling(name, kind, meaning, form)


def _is_counter(of: DataType) -> bool:
    return of.kind == "integer" or (of.kind == "decimal" and of.scale == 0) or of.sap == "numc"


def _counter(field: Field, sample: str | None) -> DeltaColumn:
    """Describes an integer delta column. As text it must be padded to a fixed length, or it would not sort."""
    width = field.source.type.length or 0
    as_text = field.source.type.kind == "text"
    if as_text and field.type.kind != "text" and field.source.type.unsized:
        return DeltaColumn(
            Spelling(field.source.name, "decimal", "counter"),
            Spelling(field.name, field.type.kind, "counter"),
            zoned=False,
        )
    padded = as_text and width and (sample is None or len(sample) == width)
    if "text" in (field.source.type.kind, field.type.kind) and not padded:
        raise ParameterError(
            f"delta column {field.source.name} holds numbers as text of no fixed length, which does not sort.",
            "Choose another column in delta_columns.",
            parameter="delta_columns",
        )
    source = Spelling(field.source.name, field.source.type.kind, "counter", width=width)
    return DeltaColumn(source, Spelling(field.name, field.type.kind, "counter", width=width), zoned=False)

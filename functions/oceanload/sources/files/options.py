"""The `custom_properties` of a file job."""

from collections.abc import Callable, Mapping
from difflib import get_close_matches
from functools import cached_property
from typing import Any

from oceanload.model import cells
from oceanload.model.file_layout import FileLayout, given_layout
from oceanload.runtime.errors import ParameterError
from oceanload.runtime.frozen import frozen
from oceanload.sources.files.columns import folded

FORMATS = ("csv", "sap_list", "xlsx", "xls", "jsonl", "parquet")
MAX_HEADER_ROW = 1000


@frozen
class Options:
    format: str | None = None
    encoding: str = "utf-8"
    delimiter: str | None = None
    quote: str = '"'
    escape: str | None = None
    multiline: bool = False
    header_row: int | None = None
    footer_rows: int | None = None
    total_rows: str | None = None
    column_names: tuple[str, ...] = ()
    null_text: str | None = None
    sheet: str | tuple[str, ...] | None = None
    """A name or a pattern, or a list of them."""
    records: str | None = None
    merged_cells: str | None = None
    member: str | None = None
    marker_file: str | None = None
    settle_seconds: int | None = None
    layout: FileLayout | None = None
    named: frozenset[str] = frozenset()
    """The columns that the job's other cells name, folded."""
    masked: frozenset[str] = frozenset()
    vocabulary: frozenset[str] = frozenset()
    """The names that identify the header of a hand-typed file. The rows of such a file may omit their last cells."""

    @cached_property
    def known(self) -> frozenset[str]:
        """The folded names that identify the header. The set is empty until a layout has been recorded."""
        return self.named.union(map(folded, self.layout.columns)) if self.layout else frozenset()

    @property
    def loads_totals(self) -> bool:
        return self.total_rows == "load" or (self.total_rows is None and self.footer_rows == 0)

    @classmethod
    def of(cls, properties: Mapping[str, Any]) -> "Options":
        given: dict[str, Any] = {}
        for name, read in _READERS.items():
            value = properties.get(name)
            try:
                if name == "column_names" and isinstance(value, list):
                    value = ",".join('"{}"'.format(str(item).replace('"', '""')) for item in value)
                if name == "sheet" and isinstance(value, list):
                    given[name] = tuple(map(str, value)) or None
                elif value is not None:
                    given[name] = read(str(value))
            except ValueError as error:
                raise ParameterError(f"{name}: {error}.", parameter="custom_properties") from None
        options = cls(**given, layout=given_layout(properties))
        marks = [mark for mark in (options.delimiter, options.quote, options.escape) if mark]
        if len(set(marks)) < len(marks):
            raise ParameterError("delimiter, quote and escape must all differ.", parameter="custom_properties")
        if options.header_row == 0 and not options.column_names:
            raise ParameterError(
                "header_row is 0, so no column has a name.",
                "Add column_names to custom_properties.",
                parameter="custom_properties",
            )
        return options


def misspelt(properties: Mapping[str, Any]) -> tuple[str, ...]:
    """Returns warnings about properties that look like misspelt options.

    Other unknown names get no warning, because they may be meant for another kind of source in the same group.
    """
    known = [*_READERS, "layout", "date_format", "time_format", "decimal_mark"]
    return tuple(
        f"custom_properties has {name}, which is ignored (did you mean {close[0]}?)."
        for name in properties
        if name not in known and (close := get_close_matches(name, known, n=1, cutoff=0.75))
    )


def encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError(f"{name!r} is not an encoding such as utf-8, cp1252 or utf-16") from None
    return name


def _character(text: str) -> str:
    text = "\t" if text.lower() in ("tab", "\\t") else text
    if len(text) != 1 or not text.isascii() or text.isalnum() or text in "\r\n\0":
        raise ValueError(f"{text!r} is not a single ASCII punctuation mark or tab")
    return text


_READERS: dict[str, Callable[[str], Any]] = {
    "format": cells.keyword(*FORMATS),
    "encoding": encoding,
    "delimiter": _character,
    "quote": lambda text: text and _character(text),
    "escape": _character,
    "multiline": cells.boolean,
    "header_row": cells.count(0, MAX_HEADER_ROW),
    "footer_rows": cells.count(0, 1000),
    "total_rows": cells.keyword("skip", "load"),
    "column_names": cells.names,
    "null_text": str,
    "sheet": str,
    "records": str.strip,
    "merged_cells": cells.keyword("repeat", "once"),
    "member": str,
    "marker_file": str,
    "settle_seconds": cells.count(0, 86_400),
}

"""Parses one CSV record. Unlike the standard parser, it tells NULL from empty text and survives a stray quote."""

import re
from functools import cached_property

from oceanload.runtime.frozen import frozen
from oceanload.sources.files.lines import MAX_RECORD, Lines
from oceanload.sources.files.rows import Record

_UNCLOSED = 'has a quote that is not closed at the end of its field (if quotes are plain text here, set quote to "")'
_ESCAPED = 'has a backslash before a quote (if that is an escape, set escape to "\\\\")'
_CONTROL = {"n": "\n", "r": "\r", "t": "\t", "0": "\0"}
_SWALLOWS = "opens a quote that would swallow the rows up to line {} (if that is one value, set multiline to true)"


@frozen
class Dialect:
    delimiter: str
    quote: str
    padded: bool = False
    """True if spaces follow each delimiter."""
    multiline: bool = False
    """True if a quoted value may hold lines that look like whole rows."""
    escape: str | None = None

    @cached_property
    def _quoted_rest(self) -> re.Pattern[str]:
        quote, escape = re.escape(self.quote), re.escape(self.escape or "")
        escaped = f"|{escape}." if escape else ""
        return re.compile(f"(?:[^{quote}{escape}]++|{quote}{quote}{escaped})*+{quote}", re.S)

    @cached_property
    def _bare(self) -> re.Pattern[str]:
        delimiter, escape = re.escape(self.delimiter), re.escape(self.escape or "")
        escaped = f"|{escape}(?:\\r\\n|.)?" if escape else ""
        return re.compile(f"(?:[^{delimiter}{escape}\\r\\n]++{escaped})*+", re.S)

    def record(self, lines: Lines, at: int, width: int = 0) -> tuple[Record, int]:
        """Returns the record that starts at a line, and its number of lines. A broken record takes only one line."""
        line = lines.get(at) or ""
        number = lines.first + at
        if not (self.quote and self.quote in line) and not (self.escape and self.escape in line):
            return Record(number, self._split(line)), 1
        cells, span = self._parsed(lines, at)
        if cells is None:
            escaped = not self.escape and f"\\{self.quote}" in line
            return Record(number, self._split(line), _ESCAPED if escaped else _UNCLOSED), 1
        if span > 1 and width > 1 and self._swallows_rows(lines.held[at : at + span], width, len(cells) == width):
            return Record(number, self._split(line), _SWALLOWS.format(number + span - 1)), 1
        return Record(number, cells), span

    def spell(self, record: Record) -> bytes:
        quote = self.quote or '"'
        cells = ("" if cell is None else quote + cell.replace(quote, quote * 2) + quote for cell in record.cells)
        return (self.delimiter.join(cells) + "\n").encode()

    def _split(self, line: str) -> list[str | None]:
        cells = line.rstrip("\r\n").split(self.delimiter)
        return [(cell.lstrip(" ") if self.padded else cell) or None for cell in cells]

    def _parsed(self, lines: Lines, at: int) -> tuple[list[str | None] | None, int]:
        text = lines.get(at) or ""
        cells: list[str | None] = []
        position, span, size = 0, 1, 0
        while True:
            while self.padded and text.startswith(" ", position):
                position += 1
            quoted = bool(self.quote) and text.startswith(self.quote, position)
            position += quoted
            parts = []
            while True:
                found = (self._quoted_rest if quoted else self._bare).match(text, position)
                # An unquoted value goes on only past a line end that is escaped.
                if found and (quoted or not found[0].endswith(("\r", "\n"))):
                    break
                parts.append(text[position:])
                size += len(text)
                following = lines.get(at + span)
                if following is None or size > MAX_RECORD:
                    return None, 1
                text, position, span = following, 0, span + 1
            cells.append(self._value("".join([*parts, found[0]]), quoted))
            end = text.find(self.delimiter, found.end())
            if text[found.end() : end if end >= 0 else None].strip(" \r\n"):
                return None, 1
            if end < 0:
                return cells, span
            position = end + 1

    def _value(self, written: str, quoted: bool) -> str | None:
        if not quoted and (not written or written == f"{self.escape or self.delimiter}N"):
            return None
        written = written[:-1] if quoted else written
        if not self.escape:
            return written.replace(self.quote * 2, self.quote) if quoted else written
        doubled = f"|{re.escape(self.quote)}({re.escape(self.quote)})" if quoted else ""
        return re.sub(f"{re.escape(self.escape)}(.){doubled}", self._unescaped, written, flags=re.S)

    def _unescaped(self, found: re.Match[str]) -> str:
        """Before a letter or digit that stands for nothing, the escape is plain text, as in `C:\\data`."""
        character = found[0][1]
        return _CONTROL.get(character, found[0] if character.isalnum() else character)

    def _swallows_rows(self, taken: list[bytes], width: int, fits: bool) -> bool:
        """Whether a multi-line value is probably whole rows that lie between two stray quotes."""
        whole = [line.count(self.delimiter.encode()) == width - 1 for line in taken if line.strip()]
        if self.multiline or 2 * sum(whole) <= len(whole):
            return False
        return not fits or (whole[-1] and sum(whole) * (width - 1) > 2)

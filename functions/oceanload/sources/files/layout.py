"""Finds the table in a grid of cells: which row is the header, and which columns are in use."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from oceanload.runtime.frozen import frozen
from oceanload.sources.files.columns import folded
from oceanload.sources.files.options import Options
from oceanload.sources.files.rows import Record, Unreadable

SAMPLE_ROWS = 100
MAX_COLUMNS = 10_000
BLANK = " \t\r\n\x1a\u00a0"
_VALUE = re.compile(r"[-+(]?\d[\d.,:/ T-]*\)?")
_YEAR = re.compile(r"(19|20)\d\d")
_PLACEHOLDERS = frozenset(("n/a", "na", "#n/a", "null", "none", "nan", "-", "?", "\\n"))
_ASK = "Set header_row in custom_properties to the header's line, or column_names if the file has no header."


@frozen
class Layout:
    header_line: int
    """The header's line number, or 0 if the file has no header."""
    slots: tuple[str | None, ...]
    """A name for each cell of a row; None where the cell is always empty."""

    @cached_property
    def names(self) -> list[str]:
        return [name for name in self.slots if name]

    def fit(self, record: Record, reason: str | None = None) -> Record:
        """Returns the record with one cell for each name.

        Extra values reject the row, and are appended to the last cell so that the rejects table shows them.
        """
        cells = [*record.cells, *[None] * (len(self.slots) - len(record.cells))]
        spare = [at for at, cell in enumerate(cells) if is_filled(cell) and not any(self.slots[at : at + 1])]
        kept = [cell for cell, name in zip(cells, self.slots, strict=False) if name]
        if spare:
            reason = reason or f"has a value in column {spare[0] + 1}, which has no name in the header"
            kept[-1] = " | ".join(cell or "" for cell in (kept[-1], *(cells[at] for at in spare)))
        return Record(record.line, kept, record.reason or reason, record.look)


def is_filled(cell: str | None) -> bool:
    return bool(cell and cell.strip(BLANK))


def plain_name(cell: str) -> str:
    """`Job Name` becomes `job_name`."""
    return re.sub(r"[\s-]+", "_", cell.strip().lower())


def find_layout(sample: Sequence[Record], options: Options) -> Layout | None:
    """Finds the header and the column names in the sample, or returns None if the sample is blank."""
    rows = [record for record in sample if _filled(record)]
    if not rows:
        return None
    if options.column_names and not options.header_row:
        header = Record(0, options.column_names)
    elif options.known and not options.column_names:
        header = _known_header(rows, options.known, options)
    elif options.header_row:
        header = next((row for row in rows if row.line == options.header_row), Record(0, ()))
        if not header.cells:
            raise Unreadable(f"line {options.header_row} is blank or past the end.", "Fix header_row.")
    elif options.vocabulary:
        header = max(rows, key=lambda row: len(options.vocabulary & {plain_name(cell or "") for cell in row.cells}))
    else:
        header = _first_header(rows, options)
    if header.reason:
        raise Unreadable(f"the header on line {header.line} {header.reason}.")
    below = [row for row in rows if row.line > header.line]
    return Layout(header.line, _slots(options.column_names or header.cells, below, options))


def known_names(record: Record, known: frozenset[str]) -> int:
    return len(known.intersection(folded(cell) for cell in record.cells if cell))


def is_value(cell: str | None) -> bool:
    """Whether the cell looks like a number or date rather than a column name. A year counts as a name."""
    return bool(cell and _VALUE.fullmatch(cell.strip()) and not _YEAR.fullmatch(cell.strip()))


def _filled(record: Record) -> set[int]:
    return {at for at, cell in enumerate(record.cells) if is_filled(cell)}


def _values(record: Record) -> list[str]:
    return [cell for cell in record.cells if cell and is_value(cell)]


def _column(rows: Sequence[Record], at: int) -> list[str]:
    return [cell.strip() for row in rows for cell in row.cells[at : at + 1] if cell and is_filled(cell)]


def _count_header_like_cells(row: Record, below: Sequence[Record]) -> int:
    """Counts the columns in which the row has words while the rows below have only numbers or dates."""
    columns = (_column(below, at) for at in _filled(row) if not _VALUE.fullmatch((row.cells[at] or "").strip()))
    return sum(bool(column) and all(map(_VALUE.fullmatch, column)) for column in columns)


def _looks_like_rows_below(row: Record, below: Sequence[Record]) -> bool:
    """Whether a cell is like those below it: the same value, or a code or address of the same form."""

    def form(text: str) -> str:
        return "@" if re.fullmatch(r"\S+@\S+\.\w+", text) else re.sub(r"\d", "0", text)

    others = [other for other in below if list(other.cells) != list(row.cells)]
    for at in _filled(row):
        name, column = (row.cells[at] or "").strip(), _column(others, at)
        alike = bool(column) and all(form(value) == form(name) for value in column)
        if alike and not _YEAR.fullmatch(name):
            return True
        if 4 * column.count(name) > len(column) > 1:
            return True
    return False


def usual_width(rows: Sequence[Record]) -> int:
    """Returns the most common number of cells in a row. A tie goes to the number that occurs first."""
    return Counter(len(row.cells) for row in rows).most_common(1)[0][0] if rows else 0


def is_caption(row: Record) -> bool:
    """Whether the row is a comment, or a label with a value, such as `Exported by:, someone`."""
    texts = [cell.strip() for cell in row.cells if cell and cell.strip()]
    return texts[0].startswith("# ") or (texts[0].endswith(":") and not texts[-1].endswith(":"))


def _known_header(rows: Sequence[Record], known: frozenset[str], options: Options) -> Record:
    """The row that has the known names, wherever it stands."""
    usual_line = options.header_row or (options.layout and options.layout.header_row)
    header = max(rows, key=lambda row: (known_names(row, known), row.line == options.header_row))
    found, width = known_names(header, known), len(_filled(header))
    in_place = header.line == usual_line and not _values(header)
    if not found or not (in_place or 2 * found > min(len(known), width) - (not _values(header))):
        names = options.layout.columns if options.layout else sorted(known)
        raise Unreadable(
            f"no line from {rows[0].line} to {rows[-1].line} is a header with the job's columns "
            f"({', '.join(names[:5])}{', …' * (len(names) > 5)}).",
            "Have it sent with its header. If the columns have new names, list them in custom_properties as "
            '{"layout": {"columns": [...]}}; if the files never have a header, set column_names there.',
        )
    below = [row for row in rows if row.line > header.line]
    for row in rows:
        if row.line >= header.line or header.line == usual_line:
            break
        as_wide = len(row.cells) == len(header.cells) and 2 * len(_filled(row)) > width
        set_apart = not _values(row) and not any(other.line == header.line - 1 for other in rows)
        if as_wide and not (is_caption(row) or set_apart or _count_header_like_cells(row, below)):
            raise Unreadable(
                f"line {row.line} looks like data, but the header is below it, on line {header.line}.",
                f"Correct the file, or set header_row in custom_properties to {header.line} to skip what is above.",
            )
    return header


def _first_header(rows: Sequence[Record], options: Options) -> Record:
    """Finds the header when no layout is recorded yet. The columns that the job names resolve any doubt."""
    named = options.named
    hinted = any(known_names(row, named) == len(named) for row in rows if named)
    try:
        header = _header(rows)
    except Unreadable:
        if not hinted:
            raise
        return _known_header(rows, named, options)
    return _known_header(rows, named, options) if hinted and not known_names(header, named) else header


def continues(rows: Sequence[Record], table: Sequence[Record]) -> bool:
    """Whether rows with no header could be more rows of a table: they use its columns, with values of its kinds."""
    used, theirs = (set().union(*map(_filled, part)) for part in (table, rows))
    alike = 4 * len(theirs & used) >= 3 * len(theirs | used)
    first = next((row for row in rows if 2 * len(_filled(row)) > len(used)), None)
    return alike and first is not None and fits_below(first, table)


def fits_below(row: Record, table: Sequence[Record]) -> bool:
    """False if the row has words in most of the columns where the table has only numbers and dates."""
    return 2 * _count_header_like_cells(row, table) <= _count_header_like_cells(
        Record(0, ["a"] * len(row.cells)), table
    )


def _header(rows: Sequence[Record]) -> Record:
    """Returns the first row that is not a title. Raises when in doubt, because a skipped data row would be lost."""
    wide = [row for row in rows if len(row.cells) > 1 and not is_caption(row)] or rows
    width = usual_width(wide[::-1])
    used = set().union(*(_filled(row) for row in wide if len(row.cells) == width))
    full = next((row for row in wide if _filled(row) >= used), None)

    def is_title(row: Record) -> bool:
        count = len(_filled(row))
        above = [other for other in rows if full and row.line <= other.line < full.line]
        set_apart = full and not _values(full) and 0 < len(above) < full.line - row.line
        return is_caption(row) or (not _filled(row) >= used and (count <= len(used) / 2 or bool(set_apart)))

    at = next((at for at, row in enumerate(rows) if not is_title(row)), 0)
    header, below = rows[at], rows[at + 1 :]
    if at and _values(header) and len(rows[0].cells) > 1 and len(header.cells) > len(rows[0].cells) > len(used) / 2:
        return rows[0]
    # `# id,name` may be a comment, or the header itself.
    captions = [row for row in rows[:at] if is_caption(row) and len(row.cells) == width and _filled(row) >= used]
    commented = captions[-1] if captions and not _values(captions[-1]) and len(used) > 1 else None
    if commented and (commented.cells[0] or "").startswith("#") and _count_header_like_cells(commented, rows[at:]):
        return commented
    if _values(header) or _looks_like_rows_below(header, below):
        raise Unreadable(f"line {header.line} should be the header, but a name in it looks like data.", _ASK)
    rival = None
    if commented and not _count_header_like_cells(header, below):
        rival = commented if (commented.cells[0] or "").startswith("#") or commented.line == header.line - 1 else None
    if len(below) > 1 and len(used) > 1 and not _values(below[0]) and 2 * len(_filled(below[0])) > len(used):
        # The supposed header may be a note as wide as the table, with the real header under it.
        set_apart = below[0].line > header.line + 1 and below[1].line == below[0].line + 1
        prose = all(cell.startswith(" ") for cell in header.cells[1:] if cell) and len(header.cells) > 1
        wordy = any(re.search(r"[ :]", cell.strip()) for cell in header.cells if cell)
        placeholder = _PLACEHOLDERS & {folded(cell) for cell in below[0].cells if cell}
        headlike = _count_header_like_cells(below[0], below[1:]) > (not wordy) and not placeholder
        if headlike or (prose and not (below[0].cells[-1] or " ").startswith(" ")) or (set_apart and at == 0):
            rival = below[0]
    if at and rows[at - 1].line == header.line - 1 and not is_caption(rows[at - 1]):
        plainly_title = any(map(_values, below)) or (below and len(used) > 2 * len(_filled(rows[at - 1])))
        rival = rival if plainly_title else rows[at - 1]
    if below and below[0] is full and len(used - _filled(header) - {0}) > 0 and not _values(full):
        rival = rival or (full if len(header.cells) == width or any(map(_values, below)) else None)
    if rival:
        first, second = sorted((rival.line, header.line))
        raise Unreadable(f"the header could be line {first} or line {second}.", _ASK)
    return header


def _slots(header: Sequence[str | None], below: Sequence[Record], options: Options) -> tuple[str | None, ...]:
    if len(header) > MAX_COLUMNS:
        raise Unreadable(f"it has more than {MAX_COLUMNS:,} columns. Check delimiter in custom_properties.")
    written = [" ".join((cell or "").split()) for cell in header]
    if any("\0" in name for name in written):
        raise Unreadable("its header is not text. If the file is UTF-16, set encoding to utf-16-le.")
    named = max((at + 1 for at, name in enumerate(written) if name), default=0)
    width = usual_width(below)
    usual = [row for row in below if len(row.cells) == width]
    # A separator at the end of each line may be on the header alone, or on the rows alone.
    if width < named or (width > len(written) and any(max(_filled(row)) >= len(written) for row in usual)):
        width = len(written)
    written = [*written, *[""] * width][:width]
    used = set().union(*(_filled(row) for row in below if len(row.cells) == width))
    slots: list[str | None] = []
    taken, recorded = set(written), options.layout.columns if options.layout else ()
    seen: set[str] = set()
    for at, name in enumerate(written):
        if folded(name) in options.masked and name.lower() in map(str.lower, seen):
            raise Unreadable(f"its header has the masked column {name} twice. Have it sent with one.")
        if (not name and at in used) or name in seen:
            # A repeated name keeps the suffix that the layout has for it, also when its column has moved.
            earlier = [known for known in recorded if name and re.fullmatch(rf"{re.escape(name)}_\d+", known, re.I)]
            name = next((known for known in earlier if known not in taken), f"{name or 'column'}_{at + 1}")
            while name in taken:
                name += "_"
            taken.add(name)
        if name:
            seen.add(name)
        slots.append(name or None)
    return tuple(slots)

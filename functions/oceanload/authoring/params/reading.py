"""Reads parameter files into rows of known tables, noting all that is wrong with their shape."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import IO

from oceanload.authoring.params.cells import unescape_formula
from oceanload.control.parameters import PARAMETER_TABLES, ParameterTable
from oceanload.runtime.errors import ParameterError, did_you_mean
from oceanload.runtime.frozen import frozen
from oceanload.sources.files import options as file_options
from oceanload.sources.files.content import format_of, read_content, translate_file_errors
from oceanload.sources.files.layout import plain_name
from oceanload.sources.files.rows import Content

MAX_BYTES = 50 << 20
MAX_ROWS = 50_000
_SUFFIXES = (".csv", ".tsv", ".xlsx")
_REMARKS = re.compile(r"#.*|comments?|notes?|remarks?")
_EXCEL_ERRORS = re.compile(r"#(NAME\?|REF!|VALUE!|N/A|DIV/0!|NUM!|NULL!|SPILL!)")


@frozen
class Entry:
    table: str
    place: str
    """The file and line, for messages."""
    cells: Mapping[str, str]
    """The row's text for each column of the file. Empty text clears the stored cell."""


@dataclass
class Upload:
    entries: list[Entry] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """A message for each file or sheet that is not a parameter table."""
    tables: set[str] = field(default_factory=set)
    """The names of the tables in the upload, including those with no rows."""


def read_path(path: Path, encoding: str = "utf-8") -> Upload:
    """Read a CSV file, a workbook, or a folder of files that are named after their tables."""
    upload = Upload()
    try:
        paths = _tables_in(path, upload) if path.is_dir() else [path]
        for file in paths:
            with file.open("rb") as stream:
                read_file(stream, file.name, encoding, upload)
    except OSError as error:
        raise ParameterError(
            f"{error.filename or path} cannot be read: {error.strerror}.", "Check the path."
        ) from error
    return upload


def read_file(
    stream: IO[bytes], name: str, encoding: str = "utf-8", upload: Upload | None = None, setting: str = "--encoding"
) -> Upload:
    """Read one file into `upload`. `setting` is the name that error messages give to the encoding option."""
    upload = upload or Upload()
    try:
        file_options.encoding(encoding)
    except ValueError as error:
        raise ParameterError(f"{error}.", f"Fix {setting}.") from None
    known = frozenset(column for table in PARAMETER_TABLES.values() for column in table.meanings)
    options = file_options.Options(encoding=encoding, footer_rows=0, vocabulary=known)
    try:
        if stream.seek(0, 2) > MAX_BYTES:
            raise ParameterError(f"{name} is larger than {MAX_BYTES >> 20} MB. Is it a parameter file?")
        stream.seek(0)
        with translate_file_errors(name, options, setting):
            kind = format_of(name, options)
            if kind == "xlsx":
                _read_workbook(stream, name, options, upload)
            elif kind == "csv":
                _read_table(read_content(stream, name, options), name, PurePath(name).stem, upload)
            else:
                raise ParameterError(f"{name} is neither CSV nor xlsx.", "Save it as one of them.")
    except ParameterError as error:
        upload.problems.append(str(error))
    return upload


def _tables_in(folder: Path, upload: Upload) -> list[Path]:
    files = [
        p for p in sorted(folder.iterdir()) if p.suffix.lower() in _SUFFIXES and not p.name.startswith((".", "~$"))
    ]
    named = [path for path in files if plain_name(path.stem) in PARAMETER_TABLES]
    for path in files:
        if path not in named and (hint := did_you_mean(path.stem, PARAMETER_TABLES)):
            upload.problems.append(
                f"{path.name} is not named after a parameter table{hint}. Rename it or move it away."
            )
        elif path not in named:
            upload.skipped.append(f"{path.name} is not named after a parameter table, and was left out.")
    if not named:
        upload.problems.append(f"{folder} holds no file such as job_parameters.csv. Name each file after its table.")
    return named


def _read_workbook(stream: IO[bytes], name: str, options: file_options.Options, upload: Upload) -> None:
    from oceanload.sources.files.workbook import Workbook

    book = Workbook(stream)
    titles = book.sheets()
    skipped = []
    for title in titles:
        content = book.read(replace(options, sheet=title))
        names = {plain_name(column.name) for column in content.columns}
        if len(titles) > 1 and plain_name(title) not in PARAMETER_TABLES and len(names & options.vocabulary) < 2:
            skipped.append(f"{name}, sheet {title} is not a parameter table, and was left out.")
        else:
            alone = len(titles) == 1 and plain_name(title) not in PARAMETER_TABLES
            _read_table(content, f"{name}, sheet {title}", PurePath(name).stem if alone else title, upload)
    if len(skipped) == len(titles):
        raise ParameterError(f"{name} has no sheet such as job_parameters.", "Name each sheet after its table.")
    upload.skipped += skipped


def _recognise(label: str, header: list[str]) -> ParameterTable | None:
    """Identify the parameter table by `label`, or else as the only table that has the most columns of `header`."""
    if named := PARAMETER_TABLES.get(plain_name(label)):
        return named
    keyed = [table for table in PARAMETER_TABLES.values() if set(table.key) <= set(header)]
    known = {table.name: len(set(header).intersection(table.meanings)) for table in keyed}
    best = [table for table in keyed if known[table.name] == max(known.values())]
    return best[0] if len(best) == 1 else None


def _read_table(content: Content, place: str, label: str, upload: Upload) -> None:
    header = [plain_name(column.name) for column in content.columns]
    if not header:
        upload.problems.append(f"{place} is empty. It needs at least a header.")
        return
    table = _recognise(label, header)
    if table is None:
        upload.problems.append(
            f"{place}: neither its name nor its header on line {content.header_line} tells which table it holds. "
            f"Name it after one of {', '.join(PARAMETER_TABLES)}."
        )
        return
    upload.problems += [f"{place}, line {content.header_line}: {text}" for text in _header_problems(table, header)]
    if not set(table.key) <= set(header):
        return
    upload.tables.add(table.name)
    for rows in content.rows:
        if len(upload.entries) + len(upload.problems) + len(rows) > MAX_ROWS:
            raise ParameterError(f"{place} brings the rows to more than {MAX_ROWS:,}. Import them in parts.")
        columns = (array.to_pylist() for array in (rows.lines, rows.reasons, *rows.values.columns))
        for line, reason, *texts in zip(*columns, strict=True):
            pairs = zip(header, texts, strict=True)
            cells = {name: unescape_formula((text or "").strip()) for name, text in pairs if name in table.meanings}
            here = f"{place}, line {line}"
            if reason:
                # Drop the advice in brackets, which is about the properties of a file job and does not apply here.
                cause = re.sub(r" \(if .*", "", reason)
                upload.problems.append(f"{here}: the row {cause}. A cell that holds a separator needs double quotes.")
            elif broken := [name for name, text in cells.items() if _EXCEL_ERRORS.fullmatch(text)]:
                upload.problems.append(f"{here}: {cells[broken[0]]} is a spreadsheet's error. Fix {broken[0]}.")
            elif any(cells.values()):
                upload.entries.append(Entry(table.name, here, cells))


def _header_problems(table: ParameterTable, header: list[str]) -> list[str]:
    problems = [f"the column {name} is missing. Add it." for name in table.key if name not in header]
    for at, name in enumerate(header):
        # The reader gives a repeated name its position as a suffix.
        first = name if name in table.meanings else re.sub(r"_\d+$", "", name)
        if _REMARKS.fullmatch(first) and first not in table.meanings:
            continue
        if first in header[:at]:
            problems.append(f"the column {first} is there twice. Remove one.")
        elif name not in table.meanings:
            problems.append(
                f"{name} is not a column of {table.name}{did_you_mean(name, table.meanings)}. "
                "Correct it, or start its name with # to have it ignored."
            )
    return problems

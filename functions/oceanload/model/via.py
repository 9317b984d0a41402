"""`delta_via`: where a table's changes show, when its own columns do not show them."""

import re

from oceanload.model import cells
from oceanload.runtime.frozen import frozen

_FORMS = "MKPF(MBLNR, MJAHR), CDHDR:EINKBELEG(EBELN) or odp"


@frozen
class Header:
    """The rows are items of documents, and the job's `delta_columns` are columns of the documents' header table."""

    table: str
    columns: tuple[str, ...]
    """The columns of the job's table that name a document."""
    header_columns: tuple[str, ...]
    """The names of the same columns in the header table."""


@frozen
class ChangeDocuments:
    """SAP logs the changes in CDHDR. The job's `delta_columns`, if any, are its own table's creation date."""

    table: str
    object_class: str
    columns: tuple[str, ...]
    """The columns of the job's table that make up an object id, in that order."""


@frozen
class DeltaLinks:
    """The OData service reports the changes itself."""

    columns: tuple[str, ...] = ()


Via = Header | ChangeDocuments | DeltaLinks


def parse_via(text: str) -> Via:
    """Parses a `delta_via` cell. Raises ValueError with the cause, like the readers in `cells`."""
    if text.strip().lower() == "odp":
        return DeltaLinks()
    match = re.fullmatch(r"([^():]+)(?::([^():]+))?\(([^()]+)\)", text.strip())
    pairs = [[cells.unquoted(name) for name in part.split("=")] for part in match[3].split(",")] if match else []
    if not match or not match[1].strip() or any(len(pair) > 2 or not all(pair) for pair in pairs):
        raise ValueError(f"{text!r} is not written like {_FORMS}")
    table, object_class, columns = match[1].strip(), (match[2] or "").strip(), tuple(pair[0] for pair in pairs)
    if len({name.lower() for name in columns}) < len(columns):
        raise ValueError(f"{text!r} names a column twice")
    is_log = cells.unquoted(table.rpartition(".")[2]).upper() == "CDHDR"
    if not is_log and match[2] is None:
        return Header(table, columns, tuple(pair[-1] for pair in pairs))
    if not is_log or not object_class or any(len(pair) > 1 for pair in pairs):
        raise ValueError(f"{text!r} does not name change documents by class and columns, as in CDHDR:EINKBELEG(EBELN)")
    return ChangeDocuments(table, object_class.upper(), columns)

"""What the ABAP dictionary says of a table."""

import re
from dataclasses import replace

from oceanload.model.tables import missing_table
from oceanload.runtime.errors import ParameterError
from oceanload.runtime.frozen import frozen
from oceanload.sources.predicates import Check, joined
from oceanload.sources.sap_rfc.fields import STRINGS, Field
from oceanload.sources.sap_rfc.function import STANDARD, TableFunction
from oceanload.sources.sap_rfc.options import option_lines

MOST_NAMES = 50_000
_NAME = r"[A-Z0-9_/]{1,30}"
_STORED = ("TRANSP", "CLUSTER", "POOL")


@frozen
class Definition:
    name: str
    fields: dict[str, Field]
    key: tuple[str, ...]
    is_view: bool
    """A view's key need not be unique."""

    @property
    def client(self) -> str | None:
        first = next(iter(self.fields.values()))
        return first.name if first.datatype == "CLNT" and first.name in self.key else None

    @property
    def selectable(self) -> dict[str, Field]:
        """The fields that a condition may use. ABAP SQL adds the condition on the client, and refuses a second one."""
        client = self.client
        return {name: field for name, field in self.fields.items() if name != client}


def table_names(function: TableFunction, start: str | None = None) -> list[str]:
    """Returns the tables whose names begin with `start`.

    Without `start`, only tables with application data are returned, because a system has too many tables to list.

    At most `MOST_NAMES + 1` names are returned, so that the caller can tell when there are too many.
    """
    if not re.fullmatch(_NAME, start or "A"):
        return []
    wanted = Check("CONTFLAG", "=", "A") if start is None else Check("TABNAME", "LIKE", f"{start}%")
    stored = joined("OR", (Check("TABCLASS", "=", kind) for kind in _STORED))
    options = option_lines(joined("AND", [wanted, stored, Check("AS4LOCAL", "=", "A")]))
    return sorted({name for (name,) in function.rows("DD02L", "TABNAME", options, MOST_NAMES + 1)})


def all_starting(function: TableFunction, prefix: str) -> list[str]:
    start = prefix.upper()
    names = table_names(function, start)
    if len(names) > MOST_NAMES:
        raise ParameterError(
            f"more than {MOST_NAMES:,} tables of SAP match {start}*.", "Begin the pattern with more of their name."
        )
    # In LIKE, an underscore stands for any character.
    return [name for name in names if name.startswith(start)]


def look_up(function: TableFunction, table: str) -> Definition:
    name = table.strip().upper()
    if not re.fullmatch(_NAME, name):
        raise missing_table(table, ())
    active = option_lines(joined("AND", [Check("TABNAME", "=", name), Check("AS4LOCAL", "=", "A")]))
    kinds = function.rows("DD02L", "TABCLASS", active, 1)
    listed = function.rows("DD03L", "POSITION FIELDNAME KEYFLAG DATATYPE LENG DECIMALS DOMNAME", active, 10_000)
    # `.INCLUDE` and `.APPEND` only mark where the fields of a structure begin.
    listed = sorted(row for row in listed if not row[1].startswith("."))
    if not kinds or not listed:
        raise missing_table(table, table_names(function, name[:2]))
    if kinds[0][0] in ("INTTAB", "APPEND"):
        raise ParameterError(f"{name} is a structure, which holds no rows.", parameter="source_table")
    is_view = kinds[0][0] not in _STORED
    # The standard function has no room for a string, even one with a length.
    layout = function.layout(name, [row[1] for row in listed if row[3] not in STRINGS or function.name != STANDARD])
    fields = {}
    for _, field, flag, datatype, length, decimals, domain in listed:
        found = Field(field, datatype, int(length or 0), int(decimals or 0), domain, is_view or flag != "X")
        width, description = layout.get(field, (0, ""))
        fields[field] = replace(found, width=width, description=description)
    return Definition(name, fields, tuple(row[1] for row in listed if row[2] == "X"), is_view)

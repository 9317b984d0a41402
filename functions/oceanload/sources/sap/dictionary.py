"""The ABAP dictionary, as direct SQL finds it in a table's schema.

A replica often lacks the dictionary, and a login may lack the right to read it. Look-ups then return nothing.
"""

from collections.abc import Sequence
from functools import cache, partial

from oceanload.model.types import DataType
from oceanload.runtime.errors import OceanloadError, Unavailable
from oceanload.runtime.frozen import frozen
from oceanload.sources.base import Source
from oceanload.sources.sap import lookups
from oceanload.sources.sap.catalog import sap_name
from oceanload.sources.sap.datatypes import loaded_as


@frozen
class Entry:
    """A field of a table."""

    name: str
    type: DataType
    in_key: bool
    is_client: bool
    element: str


class Dictionary:
    def __init__(self, source: Source) -> None:
        self._source, self._find = source, cache(partial(lookups.find, source))
        self.fields = cache(self._fields)

    def has(self, table: str) -> bool:
        """Whether the SAP system has the table, even if the table was not replicated or may not be read."""
        return bool(self._find(table) or self.fields(table))

    def descriptions(self, table: str) -> dict[str, str]:
        """Returns each field's description, in English if available.

        The description comes from the field's data element, or from the field itself if it has no data element.
        """
        fields = self.fields(table)
        elements = sorted({field.element for field in fields if field.element})
        by_element = self._texts(table, "DD04T", "ROLLNAME", elements)
        untyped = [sap_name(table)] if any(not field.element for field in fields) else []
        by_field = self._texts(table, "DD03T", "TABNAME FIELDNAME", untyped)
        return {field.name: by_element.get(field.element) or by_field.get(field.name, "") for field in fields}

    def _fields(self, table: str) -> list[Entry]:
        """Returns the table's fields in order, without the `.INCLUDE` and `.APPEND` markers of structures."""
        columns = "TABNAME FIELDNAME POSITION KEYFLAG DATATYPE LENG DECIMALS DOMNAME ROLLNAME"
        rows = self._active_rows(table, "DD03L", columns, [sap_name(table)])
        rows.sort(key=lambda row: _number(row.get("POSITION")))
        return [
            Entry(
                row["FIELDNAME"],
                loaded_as(
                    row.get("DATATYPE", ""),
                    _number(row.get("LENG")),
                    _number(row.get("DECIMALS")),
                    row.get("DOMNAME", ""),
                ),
                row.get("KEYFLAG") == "X",
                row.get("DATATYPE") == "CLNT",
                row.get("ROLLNAME", ""),
            )
            for row in rows
            if not row.get("FIELDNAME", ".").startswith(".")
        ]

    def _texts(self, table: str, name: str, key: str, values: Sequence[str]) -> dict[str, str]:
        """Reads descriptions from the dictionary table `name`, keyed by the last column of `key`."""
        rows = [row for row in self._active_rows(table, name, f"{key} DDLANGUAGE DDTEXT", values) if row.get("DDTEXT")]
        rows.sort(key=lambda row: ((language := row.get("DDLANGUAGE", "")) == "E", language == "D", language))
        return {row.get(key.split()[-1], ""): row["DDTEXT"] for row in rows}

    def _active_rows(self, table: str, name: str, columns: str, values: Sequence[str]) -> list[dict[str, str]]:
        try:
            found = self._find(lookups.beside(table, name)) if values else None
            rows = lookups.rows_with(self._source, found, f"{columns} AS4LOCAL", values) if found else []
        except Unavailable:
            raise
        except OceanloadError:
            return []
        return [row for row in rows if row.get("AS4LOCAL", "A") == "A"]


def _number(text: str | None) -> int:
    return int(text) if text and text.isdecimal() else 0

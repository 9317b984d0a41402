"""Remembers what an open DuckDB file holds. No other process can change the file until it is closed."""

import re
from collections.abc import Callable, Iterable

from oceanload.warehouse.base import Stored

_WORD = re.compile(r"\w+")


class CatalogCache:
    def __init__(self) -> None:
        self.schemas: set[str] = set()
        """The schemas that are known to exist."""
        self._by_name: dict[str, dict[str, Stored | None]] = {}
        """The descriptions of tables, grouped by their names without a schema. None means that a table is absent."""

    def describe(self, table: str, look_up: Callable[[], tuple[Stored | None, bool]]) -> Stored | None:
        """`look_up` returns the description, and whether it is a view's, which other statements may change."""
        name = table.partition(".")[2].lower()
        # A write that overlaps the look-up discards this whole group, so an outdated description is never found.
        group = self._by_name.setdefault(name, {}) if _WORD.fullmatch(name) else {}
        if table in group:
            return group[table]
        stored, is_view = look_up()
        if not is_view:
            group[table] = stored
        return stored

    def forget(self, statements: Iterable[str]) -> None:
        """Forgets the tables that these statements may have changed, which are the tables that they name."""
        words = set(_WORD.findall(" ".join(statements).lower()))
        if "schema" in words:
            self.clear()
        for word in words:
            self._by_name.pop(word, None)

    def clear(self) -> None:
        self.schemas.clear()
        self._by_name.clear()

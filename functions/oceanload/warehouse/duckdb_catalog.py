"""Remembers what an open DuckDB file holds. No other process can change the file until it is closed."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from oceanload.warehouse.base import Stored

_WORD = re.compile(r"\w+")
MISSES_BEFORE_LISTING = 20
"""Listing the tables costs as much as many look-ups, so it is done only once this many have found nothing."""
_DAY_OF_A_JOB = len("oceanload_20240131")


@dataclass
class _Names:
    """Lower-case names that tables may have, without their schemas."""

    possible: set[str] = field(default_factory=set)
    is_complete: bool = False
    misses: int = 0


class CatalogCache:
    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.schemas: set[str] = set()
        """The schemas that are known to exist."""
        self._by_name: dict[str, dict[str, Stored | None]] = {}
        """The descriptions of tables, grouped by their names without a schema. None means that a table is absent."""
        self._names = _Names()
        self._jobs: tuple[str, set[str]] | None = None
        """A text, and all the used job ids that sort after it."""

    def describe(
        self, table: str, look_up: Callable[[], tuple[Stored | None, bool]], list_names: Callable[[], Iterable[str]]
    ) -> Stored | None:
        """`look_up` returns the description, and whether it is a view's, which other statements may change."""
        name, names = table.partition(".")[2].lower(), self._names
        if not _WORD.fullmatch(name):
            return look_up()[0]
        if names.is_complete and name not in names.possible:
            return None
        # A write that overlaps the look-up discards this whole group, so an outdated description is never found.
        group = self._by_name.setdefault(name, {})
        if table in group:
            return group[table]
        stored, is_view = look_up()
        if not is_view:
            group[table] = stored
        names.misses += stored is None
        if names.misses >= MISSES_BEFORE_LISTING and not names.is_complete:
            names.misses = 0
            names.possible.update([each.lower() for each in list_names()])
            names.is_complete = True
        return stored

    def forget(self, statements: Iterable[str]) -> None:
        """Forgets the tables that these statements may have changed, which are the tables that they name."""
        words = set(_WORD.findall(" ".join(statements).lower()))
        if "schema" in words:
            self.clear()
        self._names.possible.update(words)
        for word in words:
            self._by_name.pop(word, None)

    def claim_job(self, job_id: str, list_from: Callable[[str], Iterable[str]]) -> bool:
        """Notes the id as used, and returns True if it is certainly new. Only the writer may call this.

        Ids begin with their run's date, so listing those from one day on serves all the jobs that follow.
        """
        if self._jobs is None:
            self._jobs = job_id[:_DAY_OF_A_JOB], set(list_from(job_id[:_DAY_OF_A_JOB]))
        lowest, used = self._jobs
        is_new = job_id >= lowest and job_id not in used
        used.add(job_id)
        return is_new

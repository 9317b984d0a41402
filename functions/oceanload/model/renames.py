"""Renames among the columns of a stored table, where a name may pass from one column to another.

`renames` always maps each present name to the next, and all of them take effect together.
"""

from collections.abc import Collection, Mapping
from datetime import datetime, timedelta

from oceanload.model.tables import Column, Table
from oceanload.runtime.frozen import frozen

_LONGEST_STEM = 270
"""Leaves room for the suffix of a column that is set aside, within BigQuery's 300 characters."""


@frozen
class Renaming:
    """The record of renames that have begun.

    It is stored because, when two columns swap names, the tables alone do not show how far the renames have come.
    """

    owner: str
    """The run, or the undo of a run, that began the renames."""
    tables: tuple[str, ...]
    renames: dict[str, str]
    began_at: datetime
    rounds_done: int = 0

    @property
    def rounds(self) -> tuple[dict[str, str], dict[str, str]]:
        """The renames, split into two rounds.

        The first round frees the names that the second round assigns. No name is reused within a round, so a round can
        be repeated safely.
        """
        olds, news = _lowered(self.renames), _lowered(self.renames.values())
        first, second = {}, {}
        for number, (old, new) in enumerate(self.renames.items()):
            if new.lower() not in olds:
                first[old] = new
            elif old.lower() in news:
                first[old] = f"meta_renaming_{number}"
                second[first[old]] = new
            else:
                second[old] = new
        return first, second

    @property
    def is_finished(self) -> bool:
        return self.rounds_done == len(self.rounds)


def by_next_name(stored: Table, renames: Mapping[str, str]) -> dict[str, Column]:
    """Returns the table's present columns, keyed by the lower-case names that they will have after the renames."""
    held = {column.name.lower(): column for column in stored.columns}
    moved = {new.lower(): held.pop(old.lower()) for old, new in renames.items() if old.lower() in held}
    return held | moved


def aside_name(name: str, until: datetime, taken: Collection[str]) -> str:
    """Returns a new name for a column that has to give up its own, such as `price_until_20260131_140000`."""
    used = _lowered(taken)
    while (aside := f"{name[:_LONGEST_STEM]}_until_{until:%Y%m%d_%H%M%S}").lower() in used:
        until += timedelta(seconds=1)
    return aside


def _lowered(names: Collection[str]) -> set[str]:
    return {name.lower() for name in names}

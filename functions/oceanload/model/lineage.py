"""Traces each column of the last load to the column of the source that it has become."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from oceanload.model.fields import Field
from oceanload.model.tables import Column, Table
from oceanload.runtime.frozen import frozen


@frozen
class Lineage:
    table: Table
    known: Mapping[str, str | None]
    """The source's columns at the last load, each with its identity if that is known."""
    declared: Mapping[str, str]
    """The job's `renamed_columns`."""

    @cached_property
    def successors(self) -> dict[str, str]:
        """The present name of each known column that can be traced by its identity or by a declared rename."""
        numbered = {} if self._was_renumbered else {c.identity: c.name for c in self.table.columns if c.identity}
        traced = {name: numbered[identity] for name, identity in self.known.items() if identity in numbered}
        for old, new in self._declared_renames().items():
            if old not in traced and new not in traced.values():
                traced[old] = new
        return traced

    def pair(self, earlier: Sequence[Field]) -> dict[str, Field]:
        """Returns the earlier field that each source column continues. An untraceable column is matched by name."""
        pairs: dict[str, Field] = {}
        for old in earlier:
            if self.was_in_source(old) and old.source.name in self.successors:
                pairs.setdefault(self.successors[old.source.name], old)
        for spelling in (str, str.lower):
            paired = {old.name for old in pairs.values()}
            free = {spelling(f.source.name): f for f in reversed(earlier) if not (f.name in paired or f.displaced)}
            for column in self.table.columns:
                if column.name not in pairs and spelling(column.name) in free:
                    pairs[column.name] = free.pop(spelling(column.name))
        return pairs

    def was_in_source(self, old: Field) -> bool:
        """Whether the source still had the field's column at the last load."""
        return old.source.name in self.known and self.known[old.source.name] in (None, old.source.identity)

    def is_replacement(self, old: Field, column: Column) -> bool:
        """Whether the column is known to be a different column from the field's, although the table is the same."""
        was, now = old.source.identity, column.identity
        return bool(was and now and was != now and _split(was)[0] == _split(now)[0] and not self._was_renumbered)

    @cached_property
    def _was_renumbered(self) -> bool:
        """Whether the source has given its columns new numbers since the last load.

        A restore from a dump closes the gaps that dropped columns left, and may give the table its old number. No
        migration can fill a gap, so a column whose number lies in a former gap shows that the numbers have changed.
        """
        before = {_split(identity) for identity in self.known.values() if identity}
        highest = dict(sorted(before))
        now = (_split(c.identity) for c in self.table.columns if c.identity and self.known.get(c.name, "") is not None)
        return any((table, number) not in before and number < highest.get(table, 0) for table, number in now)

    def _declared_renames(self) -> dict[str, str]:
        """Returns the declared renames that have yet to be applied.

        A declaration is used up once the last load knew its new name, unless another declaration frees that name.
        """
        before, now = ({n.lower(): n for n in names} for names in (self.known, [c.name for c in self.table.columns]))
        waiting = {old.lower(): new.lower() for old, new in self.declared.items()}
        waiting = {old: new for old, new in waiting.items() if old in before and new in now}
        due: dict[str, str] = {}
        while ready := {
            old: new for old, new in waiting.items() if old not in due and (new not in before or new in due)
        }:
            due |= ready
        return {before[old]: now[new] for old, new in due.items()}


def _split(identity: str) -> tuple[str, int]:
    table, _, number = identity.rpartition(":")
    return table, int(number)

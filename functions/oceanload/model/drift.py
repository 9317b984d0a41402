"""Compares the source's columns with the last accepted ones, and decides what shape ODS takes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal

from oceanload.model import names, takeover
from oceanload.model.cells import listed
from oceanload.model.fields import Field, Selection, listed_columns, named_columns
from oceanload.model.job import DriftPolicy, Job
from oceanload.model.lineage import Lineage
from oceanload.model.renames import Renaming, aside_name
from oceanload.model.tables import Column, Table
from oceanload.model.types import TEXT, UNSIZED
from oceanload.runtime.frozen import frozen

DriftKind = Literal["add", "modify", "drop", "rename"]
DEFAULT_POLICIES: dict[DriftKind, DriftPolicy] = {
    "add": "replicate",
    "modify": "replicate",
    "drop": "ignore",
    "rename": "ignore",
}


@frozen
class Drift:
    kind: DriftKind
    policy: DriftPolicy
    description: str


@frozen
class Shape:
    """The columns of ODS as a run leaves them. Once the run has committed, this shape is the accepted schema."""

    ods_table: str
    fields: tuple[Field, ...]
    key: tuple[str, ...]
    """The ODS names of the key's columns."""
    source_key: tuple[str, ...] = ()
    """The ODS names of the source's own primary key."""
    retained: tuple[Field, ...] = ()
    """Columns that stay in ODS though nothing feeds them any more."""
    unselected: tuple[str, ...] = ()
    """Source columns that the parameters leave out."""
    drifts: tuple[Drift, ...] = ()
    key_is_unique: bool = False
    """The source guarantees a unique key, and no conversion can make two different keys equal."""
    gone: tuple[str, ...] = ()
    """Source columns that have left both the source and ODS, though the parameters still list them."""
    identities: tuple[tuple[str, str], ...] = ()
    """The names and identities of the source columns that are not loaded, by which their renames are noticed."""
    renaming: Renaming | None = None
    """The renames that a run began after this shape was accepted. The fields already have the new names."""

    @property
    def source_names(self) -> list[str]:
        """The columns that the job loads, or once did."""
        return [*(each.source.name for each in self.fields + self.retained), *self.gone]

    @property
    def key_may_repeat(self) -> bool:
        """Whether the source may hold several versions of one row."""
        return not (self.source_key and set(self.source_key) <= set(self.key))

    @property
    def key_fields(self) -> tuple[Field, ...]:
        return tuple(self.field(name) for name in self.key)

    def field(self, name: str) -> Field:
        return next(each for each in self.fields if each.name == name)

    def fed_by(self, source_name: str) -> Field | None:
        found = self.as_source().find(source_name)
        return next((each for each in self.fields if found and each.source.name == found.name), None)

    def as_source(self) -> Table:
        return Table("the columns that the job loads", tuple(each.source for each in self.fields))


@dataclass
class Change:
    """The alterations that take ODS to its next shape."""

    adds: list[str] = field(default_factory=list)
    renames: dict[str, str] = field(default_factory=dict)
    """The renames are made first and all together. The other fields use the names that columns have afterwards."""
    drops: list[str] = field(default_factory=list)
    converts: list[str] = field(default_factory=list)
    """The columns whose new type is not a widening. ODS is rebuilt unless every stored value converts."""
    descriptions: dict[str, str] = field(default_factory=dict)
    """The previous description of each ODS column whose description has changed in the source."""
    rebuild: bool = False
    """The next shape cannot be reached by altering the table."""
    masks: list[str] = field(default_factory=list)
    """The new masks that this run has applied to what was stored. Such a run cannot be undone."""
    masked_in_clear: dict[str, str] = field(default_factory=dict)
    """For each masked source column that ODS holds unmasked, the name that it has there before the renames."""
    warnings: list[str] = field(default_factory=list)
    stop: Drift | None = None
    refusal: str | None = None
    """Why the change cannot be made at all."""


def next_shape(
    job: Job,
    table: Table,
    selection: Selection,
    accepted: Shape | None,
    ods: Table | None,
    last_load: datetime,
    resync: bool = False,
    undeliverable: Collection[str] = (),
) -> tuple[Shape, Change]:
    """Returns the shape that ODS takes in this run, and the alterations that lead to it.

    `ods` is the table as it stands. A table with no accepted shape is adopted with the types that it has. `last_load`
    is the date in the new name of a column that is set aside. `undeliverable` lists the columns that the source cannot
    deliver whole.
    """
    fresh = ods is None or resync
    if ods is None or resync:
        before = Shape(job.ods_table, (), ())
    elif accepted and accepted.ods_table.lower() == job.ods_table.lower():
        before = accepted
    else:
        before = Shape(job.ods_table, takeover.adopt_fields(job, selection, ods), ())
    decision = _Decision(job, table, before, () if fresh or ods is None else ods.columns, last_load, fresh)
    if accepted:
        technical = {name.lower() for name in undeliverable}
        if any(how == "hash" or name.lower() not in technical for name, how in job.masks.items()):
            decision.guard_masks(accepted, selection)
    shape = decision.shape(selection)
    absent = {name.lower() for name in listed_columns(job) if not table.find(name)}
    gone = absent.difference(each.source.name.lower() for each in shape.retained)
    return replace(shape, gone=tuple(sorted(gone))), decision.change


def with_renames(accepted: Shape, planned: Shape, renames: Mapping[str, str]) -> Shape:
    """Returns the accepted shape with only the plan's renames applied. After a crash, the next run starts from it."""
    source_names = {each.name: each.source.name for each in planned.fields}

    def renamed(old: Field) -> Field:
        if old.name not in renames:
            return old
        name = renames[old.name]
        source = replace(old.source, name=source_names.get(name, old.source.name))
        return replace(old, name=name, source=source, ignored_name=None, displaced=name not in source_names)

    fields = [renamed(old) for old in accepted.fields]
    return replace(
        accepted,
        fields=tuple(each for each in fields if not each.displaced),
        retained=(*(each for each in fields if each.displaced), *map(renamed, accepted.retained)),
        key=tuple(renames.get(name, name) for name in accepted.key),
        source_key=tuple(renames.get(name, name) for name in accepted.source_key),
    )


def _lineage(job: Job, table: Table, before: Shape) -> Lineage:
    known: dict[str, str | None] = {**dict.fromkeys(before.unselected), **dict(before.identities)}
    fed = {each.source.name: each.source.identity for each in before.fields}
    # A run that renamed columns and then died has left two names on record for some identities.
    known = {name: identity for name, identity in known.items() if identity is None or identity not in fed.values()}
    return Lineage(table, known | fed, job.renamed_columns)


class _Decision:
    def __init__(
        self, job: Job, table: Table, before: Shape, stored: Collection[Column], last_load: datetime, fresh: bool
    ) -> None:
        """`stored` has the columns of ODS.

        With `fresh`, ODS is created anew, so a new column does not count as drift.
        """
        self.job, self.table, self.before, self.last_load, self.fresh = job, table, before, last_load, fresh
        self.stored = {column.name.lower(): column for column in stored}
        self.earlier = [*before.fields, *before.retained]
        self.lineage = _lineage(job, table, before)
        self.change = Change()
        self.drifts: list[Drift] = []
        self.withheld: set[str] = set()
        self.keeps_rows = job.incremental or job.ods_mode == "history"

    def guard_masks(self, accepted: Shape, selection: Selection) -> None:
        """Keeps masked values from loading under another name, also where ODS is made anew.

        A new column may be a copy of a masked one, so it is withheld until a parameter names it.
        """
        lineage, named = _lineage(self.job, self.table, accepted), {n.lower() for _, n in named_columns(self.job)}
        pairs = lineage.pair(accepted.fields)
        for column in (each.source for each in selection.fields):
            is_known = column.name in pairs and not lineage.is_replacement(pairs[column.name], column)
            if not (is_known or column.name in accepted.unselected or column.name.lower() in named):
                self.withheld.add(column.name)
        masked = {*accepted.unselected, *(each.source.name for each in accepted.fields if each.mask)}
        self._guard_renamed(lineage, "masks", self.job.masks, masked)

    def shape(self, selection: Selection) -> Shape:
        fed = self.before.fields
        self._guard_renamed(self.lineage, "columns", self.job.columns, {each.source.name for each in fed})
        self._guard_renamed(
            self.lineage, "column_types", self.job.column_types, {f.source.name for f in fed if f.named}
        )
        pairs = self._pair_fields(selection)
        masked = {name.lower() for name in self.job.masks}
        self.change.masked_in_clear = {n: old.name for n, old in pairs.items() if n.lower() in masked and not old.mask}

        loaded = [now for now in selection.fields if now.source.name in pairs or self._is_added(now, selection)]
        fields = [self._assign_type(pairs.get(now.source.name), now) for now in self._assign_names(loaded, pairs)]
        if not fields:
            self.change.refusal = f"no column of {self.table.name} is left to load. Fix columns and masks."
        retained = self._retain_columns(fields, pairs)
        self._set_aside_stray_columns(fields)

        ods_names = {each.source.name: each.name for each in fields}
        key = tuple(ods_names[name] for name in selection.key) if set(selection.key) <= ods_names.keys() else ()
        source_key = tuple(ods_names.get(name, "") for name in self.table.key)
        self._guard_key(key, source_key)
        as_given = {each.name for each in fields if each.target == each.source.type and each.never_null}
        selected = {now.source.name for now in selection.fields}
        return Shape(
            self.job.ods_table,
            tuple(fields),
            key,
            source_key,
            retained=tuple(retained),
            unselected=tuple(column.name for column in self.table.columns if column.name not in selected),
            drifts=tuple(self.drifts),
            key_is_unique=self.table.resumable and set(source_key) <= as_given.intersection(key),
            identities=tuple(
                (c.name, c.identity) for c in self.table.columns if c.identity and c.name not in ods_names
            ),
        )

    def _guard_renamed(self, lineage: Lineage, parameter: str, written: Collection[str], subject: set[str]) -> None:
        """Refuses the run if a parameter still lists a renamed column by its old name.

        Otherwise a listed column would seem dropped, and a typed or masked column would load as the source has it.
        `subject` has the columns that the parameter applied to at the last load. The parameter may follow one of those
        columns to a name that another column has given up.
        """
        named = {name.lower() for name in written}
        followed = {new.lower() for old, new in lineage.successors.items() if old in subject}
        for old, new in lineage.successors.items():
            if old.lower() in named and new.lower() not in named and (old in subject or old.lower() not in followed):
                self.change.refusal = f"column {old} was renamed to {new}. Fix {parameter}."

    def _pair_fields(self, selection: Selection) -> dict[str, Field]:
        """Returns the earlier field that each source column continues. A new column never continues a dropped one."""
        pairs = self.lineage.pair(self.earlier)
        for now in selection.fields:
            if old := pairs.get(now.source.name):
                fits = _declared_type(old.source) == _declared_type(now.source) or old.type.widened_for(now.wanted)
                is_another = self.lineage.is_replacement(old, now.source) or not fits
                if now.source.name in self.withheld or (is_another and not self.lineage.was_in_source(old)):
                    del pairs[now.source.name]
        return pairs

    def _record_drift(self, kind: DriftKind, description: str, forced: DriftPolicy | None = None) -> DriftPolicy:
        """Notes a drift and returns its policy. A full refresh follows the source unless the job says otherwise.

        `forced` takes the place of any policy that does not stop the job.
        """
        policy = self._policy(kind)
        if forced and (self.fresh or policy in ("ignore", "replicate")):
            policy = forced
        drift = Drift(kind, policy, description)
        self.drifts.append(drift)
        if policy == "stop_job" or (policy == "stop_object" and self.change.stop is None):
            self.change.stop = drift
        return policy

    def _policy(self, kind: DriftKind) -> DriftPolicy:
        default: DriftPolicy = DEFAULT_POLICIES[kind] if self.keeps_rows else "replicate"
        return getattr(self.job, f"on_{kind}_field") or default

    def _warn(self, consequence: str) -> None:
        """Warns of the drift that was noted last, unless an earlier run has seen it."""
        if self.drifts[-1] not in self.before.drifts:
            self.change.warnings.append(f"{self.drifts[-1].description}: {consequence}")

    def _refuse(self, cause: str) -> None:
        self.change.refusal = f"{cause}. Rebuild the table with {resync_advice(self.job)}."

    def _is_added(self, now: Field, selection: Selection) -> bool:
        """Whether a source column that has no earlier field is loaded. Records the drift if the column is new."""
        name, withheld = now.source.name, now.source.name in self.withheld
        if not withheld and (self.fresh or name in self.before.unselected):
            return True
        policy = self._record_drift("add", f"column {name} was added", "ignore" if withheld else None)
        to_load = "Add it to masks, or name it in column_types to load it in the clear."
        if name in selection.key and self.keeps_rows and self.fresh:
            self.change.refusal = f"the new column {name} is part of the key, and the job has masks. {to_load}"
        elif name in selection.key and self.keeps_rows:
            self._refuse(f"the new column {name} is part of the key, which ODS rows do not have")
        if withheld:
            self._warn(f"it is left out, since it may hold masked values. {to_load}")
        elif policy == "ignore":
            self._warn("it is left out. Set on_add_field to replicate to load it.")
        return policy != "ignore"

    def _assign_names(self, loaded: list[Field], pairs: dict[str, Field]) -> list[Field]:
        """Gives the fields their ODS names. No column of ODS keeps a name that belongs to another source column."""
        own = names.column_names(now.source.name for now in loaded)
        in_source = names.column_names(column.name for column in self.table.columns) | own
        owners = {name.lower(): source_name for source_name, name in in_source.items()}
        fed_by = {old.name.lower(): name for name, old in pairs.items()}
        earlier = {old.name.lower() for old in self.earlier}
        kept: dict[str, Field] = {}
        for now in loaded:
            name, old = now.source.name, pairs.get(now.source.name)
            if old is None:
                continue
            was_renamed, held, wanted = old.accepted_name.lower() != name.lower(), old.name.lower(), own[name].lower()
            owner = owners.get(held, name)
            is_claimed = owner != name and held != name.lower() and (was_renamed or owner in own)
            is_occupied = wanted in earlier or (was_renamed and wanted in self.stored)
            must_move = held != wanted and (
                old.displaced or is_claimed or (is_occupied and fed_by.get(wanted, "").lower() != wanted)
            )
            if was_renamed and held != wanted:
                description = f"column {old.accepted_name} was renamed to {name}"
                if self._record_drift("rename", description, "replicate" if must_move else None) == "ignore":
                    self._warn(f"it goes on loading into {old.name}.")
                    kept[name] = replace(now, name=old.name, ignored_name=old.accepted_name)
                elif self._policy("rename") == "ignore":
                    self._warn("ODS follows, since a name would otherwise stand for another column than in the source.")
            elif must_move:
                self.change.warnings.append(f"column {name} was loaded into {old.name}, and now has its own name.")
            else:
                kept[name] = replace(now, name=old.name)
        taken = {each.name.lower() for each in kept.values()}

        def free_name(name: str) -> str:
            return names.column_names([name], taken)[name] if own[name].lower() in taken else own[name]

        return [kept.get(now.source.name) or replace(now, name=free_name(now.source.name)) for now in loaded]

    def _assign_type(self, old: Field | None, now: Field) -> Field:
        """Gives the field its ODS type, and records the alterations that turn the column `old` into that field."""
        if old is None:
            self.change.adds += [] if self.fresh else [now.name]
            return replace(now, type=now.wanted)
        if old.name != now.name:
            self.change.renames[old.name] = now.name
        if now.source.description not in ("", old.source.description):
            self.change.descriptions[now.name] = old.source.description
        return self._follow_type_change(old, replace(now, type=old.type))

    def _retain_columns(self, fields: list[Field], pairs: dict[str, Field]) -> list[Field]:
        """Returns the columns that stay in ODS although nothing feeds them.

        Such a column is renamed if another source column has taken its name.
        """
        loaded, successors = {each.source.name for each in fields}, {old.name: name for name, old in pairs.items()}
        in_source = names.column_names(column.name for column in self.table.columns)
        owners = {name.lower(): source_name for source_name, name in in_source.items()}
        owners |= {each.name.lower(): each.source.name for each in fields}
        retained = []
        for old in self.earlier:
            successor = successors.get(old.name)
            if successor in loaded:
                continue
            now = replace(old, source=replace(old.source, name=successor or old.source.name))
            if owners.get(old.name.lower(), successor) != successor:
                now = replace(now, name=self._set_aside(old.name), displaced=True)
            if self._is_retained(old, now, in_source=successor is not None):
                retained.append(now)
            else:
                self.change.drops.append(now.name)
        return retained

    def _is_retained(self, old: Field, now: Field, in_source: bool) -> bool:
        name = now.source.name
        if any(masked.lower() == name.lower() and how == "drop" for masked, how in self.job.masks.items()):
            return False
        if in_source:
            if self.keeps_rows and (old in self.before.fields or old.name != now.name):
                self.change.warnings.append(
                    f"column {name} is no longer loaded, and keeps its values in ODS as {now.name}. "
                    "To erase them, set a drop in masks."
                )
            return self.keeps_rows
        if self._record_drift("drop", f"{'an earlier ' * now.displaced}column {name} was dropped") == "replicate":
            return False
        if old.name != now.name:
            self.change.warnings.append(f"another column is now called {old.name}, so ODS keeps the old as {now.name}.")
        else:
            self._warn("ODS keeps it, and new rows hold NULL in it.")
        return True

    def _set_aside_stray_columns(self, fields: list[Field]) -> None:
        """Renames a column of ODS that is not in the accepted shape, if a field needs its name and cannot use it."""
        moving = {new for old, new in self.change.renames.items() if old.lower() in self.stored}
        on_record = {old.name.lower() for old in self.earlier}
        for each in fields:
            stray = None if each.name.lower() in on_record else self.stored.get(each.name.lower())
            if stray and (
                each.name in moving or (not stray.type.widened_for(each.type) and stray.type.kind != "decimal")
            ):
                aside = self._set_aside(stray.name)
                self.change.warnings.append(f"ODS had another column {stray.name}, and keeps it as {aside}.")

    def _set_aside(self, name: str) -> str:
        taken = [*self.stored, *(old.name for old in self.earlier), *self.change.renames.values()]
        self.change.renames[name] = aside_name(name, self.last_load, taken)
        return self.change.renames[name]

    def _follow_type_change(self, old: Field, now: Field) -> Field:
        if now.mask and not old.mask:
            # The run hashes what is stored before it reads anything.
            return replace(now, type=TEXT)
        if old.read_as.unsized and now.read_as == now.source.type == TEXT and old.source.native == now.source.native:
            # A computed column of SQLite shows that it holds numbers only while it has values.
            now = replace(now, source=replace(now.source, type=UNSIZED), read_as=UNSIZED)
        was, becomes = old.ignored_type or _declared_type(old.source), _declared_type(now.source)
        keeps_type = now.read_as.unsized and old.type.kind in ("decimal", "text")
        widened = old.type if keeps_type else old.type.widened_for(now.wanted)
        # A column that was taken over keeps its type until `column_types` comes to name it.
        newly_named = now.named and not (old.named or old.ignored_type)
        reads_otherwise = old.read_as != now.read_as or newly_named
        asked = reads_otherwise and _declared_type(old.source) == becomes
        if was != becomes and not asked:
            if self._record_drift("modify", f"column {now.source.name} changed from {was} to {becomes}") == "ignore":
                self._warn(f"ODS keeps {old.type}, and values that do not fit it are rejected.")
                return self._with_stored_form(old, replace(now, ignored_type=was))
            if (
                widened is None
                and (self.keeps_rows or self.job.on_modify_field)
                and not (now.named and reads_otherwise)
            ):
                self.change.refusal = (
                    f"{self.drifts[-1].description}, and types only widen. To keep every row, add "
                    f"`{listed(now.source.name)}:text` to column_types, or name a type there that holds the old values "
                    f"and the new. Or rebuild the table with {resync_advice(self.job)}."
                )
        elif not asked:
            return self._with_stored_form(old, now)
        if widened is None:
            self.change.converts.append(now.name)
        return self._with_stored_form(old, replace(now, type=widened or now.wanted), asked)

    def _with_stored_form(self, old: Field, now: Field, asked: bool = False) -> Field:
        """Asks for a rebuild where the same source value would now be stored as other text, such as another hash."""
        if old.mask == now.mask and (_stored_form(old) == _stored_form(now) or not (now.mask or asked)):
            return now
        self.change.rebuild = True
        return replace(now, type=now.wanted)

    def _guard_key(self, key: tuple[str, ...], source_key: tuple[str, ...]) -> None:
        before = {self.change.renames.get(name, name) for name in self.before.source_key}
        if not self.keeps_rows or not before or before == set(source_key):
            return
        cause = f"the source's primary key is no longer ({', '.join(self.before.source_key)})"
        if not self.job.key_columns:
            self._refuse(cause)
        elif before <= set(key) and not set(source_key) <= set(key):
            self._refuse(f"{cause}, so different rows may now share a key. Put the new key in key_columns")


def backfill_advice(job: Job, keyed: bool) -> str:
    """The command that fills a new column in older rows. Without a key, those rows can only be replaced."""
    return f"`oceanload backfill {job.job_name}`" if keyed else resync_advice(job)


def resync_advice(job: Job) -> str:
    """The resync command, with what it discards."""
    return (
        f"`oceanload resync {job.job_name}`, which discards all that the source no longer has: archived rows, dropped "
        "columns and history"
    )


def _stored_form(of: Field) -> object:
    """The settings that decide the stored text of a hashed or zero-padded value."""
    if of.mask:
        return of.read_as.kind, of.read_as.scale, of.read_as.sap and of.read_as.length
    return of.read_as.length if of.read_as.sap == "numc" else None


def _declared_type(column: Column) -> str:
    return column.native or str(column.type)

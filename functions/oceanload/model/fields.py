"""Which source columns a job reads, and as what."""

from collections.abc import Collection, Iterator

from oceanload.model import sizing
from oceanload.model.job import Job
from oceanload.model.tables import Column, Table
from oceanload.model.types import TEXT, DataType
from oceanload.model.via import Header
from oceanload.runtime.errors import ParameterError
from oceanload.runtime.frozen import frozen


@frozen
class Field:
    """A source column and the ODS column that it feeds."""

    source: Column
    read_as: DataType
    """The type from `column_types`, or else the source's."""
    mask: str | None = None
    """For a hashed column, a digest that changes with the key."""
    name: str = ""
    type: DataType = TEXT
    """The column's type in ODS."""
    ignored_name: str | None = None
    ignored_type: str | None = None
    """`ignored_name` and `ignored_type` are what the source had before a change that ODS did not follow.

    They are kept so that the change is still noticed if the drift policy is edited later.
    """
    named: bool = False
    """The job's `column_types` lists this column."""
    displaced: bool = False
    """Another source column has taken this column's name, so it was renamed, as in `price_until_20260131_140000`."""

    @property
    def accepted_name(self) -> str:
        return self.ignored_name or self.source.name

    @property
    def wanted(self) -> DataType:
        """The type that a new ODS column would get."""
        return TEXT if self.mask else sizing.FIRST if self.read_as.unsized else self.read_as

    @property
    def resizable(self) -> bool:
        """Whether a value that does not fit makes the run change the column's type, instead of being rejected."""
        return self.read_as.unsized and self.type.kind == "decimal" and not self.ignored_type

    @property
    def target(self) -> DataType:
        """The type that values are converted to: the ODS type, with the source's spelling where the kinds are equal."""
        same_kind = self.type.kind == self.read_as.kind != "decimal" and not self.read_as.unsized
        return self.read_as if self.mask or same_kind else self.type

    @property
    def may_merge_values(self) -> bool:
        """Whether different source values may convert to one value, as the texts `003` and `3` do to an integer."""
        return self.target != self.source.type and (self.target.kind != "text" or bool(self.target.sap))

    @property
    def holds_text_as_number(self) -> bool:
        """Whether the job reads text into a numeric ODS column, left by a former loader or from before a drift."""
        is_plain_text = self.read_as.kind == "text" and not (self.read_as.sap or self.read_as.unsized)
        return is_plain_text and self.type.kind in ("integer", "decimal", "float")

    @property
    def never_null(self) -> bool:
        """Whether the loaded column is certain to hold no NULL.

        Blank text and zero dates convert to NULL, so this is true only of text and numbers that keep their kind.
        """
        kept = self.source.type.kind == self.type.kind in ("text", "integer", "decimal")
        return kept and not self.source.nullable and not (self.read_as.sap and self.read_as.length)


@frozen
class Selection:
    fields: tuple[Field, ...]
    key: tuple[str, ...]
    """The source names of the key's columns."""


def named_columns(job: Job) -> Iterator[tuple[str, str]]:
    """Each column that a job's row names, with the parameter that names it."""
    own_delta = job.incremental and not isinstance(job.via, Header)
    named = {
        "columns": job.columns,
        "key_columns": job.key_columns,
        "delta_columns": [name for term in job.delta_columns for name in term] if own_delta else [],
        "delta_via": job.via.columns if job.via else [],
        "column_types": job.column_types,
        "masks": job.masks,
        "delete_flag": job.delete_flag[:1] if job.delete_flag else [],
        "keep_older_than": job.keep_older_than[:1] if job.keep_older_than else [],
        "partition_by": job.partition_by[:1] if job.partition_by else [],
    }
    return ((parameter, name) for parameter, names in named.items() for name in names)


def listed_columns(job: Job) -> set[str]:
    """The columns in `columns` and `column_types`. The job can go on loading if the source drops one of these."""
    return {*job.columns, *job.column_types}


def select(job: Job, table: Table, mask: str | None, loaded_before: Collection[str] = ()) -> Selection:
    """Returns the fields and the key that a job reads from a table.

    A listed column that was loaded before and has since gone counts as drift, so it raises no error here.
    """
    gone = {name.lower() for name in loaded_before if not table.find(name)}
    named: dict[str, dict[str, str]] = {}
    for parameter, name in named_columns(job):
        if name.lower() not in gone or parameter not in ("columns", "column_types"):
            named.setdefault(parameter, {})[table.column(name, parameter).name] = name
    types = {column: job.column_types[name] for column, name in named.get("column_types", {}).items()}
    masks = {column: job.masks[name] for column, name in named.get("masks", {}).items()}
    fixed = dict.fromkeys(masks, TEXT) | dict.fromkeys(named.get("delta_columns", ()), sizing.COUNTER)
    types = {name: of for name, of in fixed.items() if table.column(name).type.unsized} | types
    key = tuple(named.get("key_columns", ())) or table.key

    needed = {
        name
        for parameter in ("delta_columns", "delta_via", "delete_flag", "keep_older_than", "partition_by")
        for name in named.get(parameter, ())
    }
    if masked := needed & masks.keys():
        raise ParameterError(f"{min(masked)} steers the load, so it cannot be masked.", parameter="masks")
    if job.incremental or job.key_columns or job.ods_mode == "history":
        needed.update(key)
    if dropped := [name for name in needed if masks.get(name) == "drop"]:
        raise ParameterError(
            f"{dropped[0]} is part of the key, so it cannot be dropped.", "Hash it in masks.", parameter="masks"
        )
    if "hash" in masks.values() and mask is None:
        raise ParameterError("masks has a hash, which needs a key.", "Set OCEANLOAD_MASK_KEY to a secret reference.")

    chosen = needed.union(named.get("columns", ())) if job.columns else {column.name for column in table.columns}
    fields = tuple(
        Field(
            column,
            types.get(column.name, column.type),
            mask if column.name in masks else None,
            named=column.name in named.get("column_types", ()),
        )
        for column in table.columns
        if column.name in chosen and masks.get(column.name) != "drop"
    )
    if not fields:
        raise ParameterError(
            f"no column of {table.name} is left to load.", "Fix columns and masks.", parameter="columns"
        )
    return Selection(fields, key if set(key) <= {field.source.name for field in fields} else ())

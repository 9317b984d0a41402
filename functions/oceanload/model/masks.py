"""Works out which stored columns a newly added mask applies to."""

import re
from collections.abc import Mapping
from dataclasses import replace

from oceanload.model import names
from oceanload.model.drift import Shape
from oceanload.model.fields import Field
from oceanload.model.job import Job, read_cells
from oceanload.model.plan import Plan
from oceanload.model.types import TEXT
from oceanload.runtime.frozen import frozen


@frozen
class LateMask:
    how: str
    field: Field
    """The field as the job reads it in this run."""
    stored_as: frozenset[str]
    """The column's present and former names in the warehouse, as `bare_name` writes them."""
    maybe_hashed: bool
    """Some stored values may already be hashed, so a value that looks like a hash is left alone."""

    def reaches(self, column: str) -> bool:
        return bare_name(column) in self.stored_as and not column.lower().startswith("meta_")


def of_job(job: Job) -> dict[str, str]:
    return {name.lower(): how for name, how in job.masks.items()}


def masks_in(cell: str | None) -> dict[str, str]:
    """Parses a `masks` cell into masks by lower-case column name. A cell that cannot be parsed gives no masks."""
    return {name.lower(): how for name, how in read_cells({"masks": cell})[0].get("masks", {}).items()}


def due(job: Job, applied: Mapping[str, str]) -> dict[str, str]:
    return {name: how for name, how in of_job(job).items() if applied.get(name) != how}


def late_mask(plan: Plan, accepted: Shape | None, name: str, how: str, in_doubt: bool) -> LateMask:
    """Describes a new mask on the source column `name`.

    `in_doubt` says that an earlier attempt or an earlier deployment may already have hashed the stored values.
    """
    column = plan.table.column(name, "masks")
    now, former = [*plan.shape.fields, *plan.shape.retained], {new: old for old, new in plan.change.renames.items()}
    own = [each for each in now if each.source.name.lower() == column.name.lower()]
    known = {former.get(each.name, each.name) for each in own if each.name not in plan.change.adds}
    known.update(filter(None, [plan.change.masked_in_clear.get(column.name)]))
    # After a rename, the name may still be that of another column in the warehouse.
    others = {bare_name(former.get(each.name, each.name)) for each in now if each not in own} - set(
        map(bare_name, known)
    )
    by_name = [each.name for each in _fields(accepted) if each.source.name.lower() == column.name.lower()]
    by_name += names.column_names([column.name]).values()
    stored_as = {*map(bare_name, known), *(set(map(bare_name, by_name)) - others)}
    field = next((each for each in plan.shape.fields if each in own), Field(column, column.type))
    hashed = any(each.mask for each in _fields(accepted) if bare_name(each.name) in stored_as)
    return LateMask(how, field, frozenset(stored_as), in_doubt or hashed)


def masked_shape(shape: Shape, masks: list[LateMask], digest: str | None) -> Shape:
    """Returns the accepted shape after the masks are applied. A column that was already hashed keeps its key digest."""

    def after(fields: tuple[Field, ...]) -> tuple[Field, ...]:
        found = [(each, next((mask for mask in masks if mask.reaches(each.name)), None)) for each in fields]
        return tuple(
            replace(each, mask=digest, type=TEXT, read_as=mask.field.read_as) if mask and not each.mask else each
            for each, mask in found
            if not (mask and mask.how == "drop")
        )

    dropped = [mask.field.source.name for mask in masks if mask.how == "drop"]
    unselected = tuple(dict.fromkeys([*shape.unselected, *dropped]))
    return replace(shape, fields=after(shape.fields), retained=after(shape.retained), unselected=unselected)


def _fields(shape: Shape | None) -> tuple[Field, ...]:
    return shape.fields + shape.retained if shape else ()


def bare_name(column: str) -> str:
    """Returns a column's name in lower case, without outer underscores or the suffix of a column that was set aside.

    A former loader may have added such underscores.
    """
    return re.sub(r"(_until_\d{8}_\d{6})+$", "", column.lower()).strip("_")

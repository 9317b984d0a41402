"""Where a row came from. A row of a table records nothing, and a row of a file records the name, date and line."""

from oceanload.model import names
from oceanload.model.removal import FEW_ROWS
from oceanload.model.types import INTEGER, TEXT, TIMESTAMP
from oceanload.runtime.frozen import frozen

TYPES = {names.FILE: TEXT, names.FILE_DATE: TIMESTAMP, names.LINE: INTEGER}


@frozen
class Provenance:
    """Which `meta_` columns record the origin of a row, and how that kind of source behaves."""

    delivery: tuple[str, ...] = ()
    """The columns that name a row's delivery. A key is unique within a delivery, and a keyless row belongs to one."""
    stamp: tuple[str, ...] = ()
    """The columns that are kept in ODS."""
    place: tuple[str, ...] = ()
    """The columns that tell a person where to find the row in the source."""
    arrival: tuple[str, ...] = ()
    """The columns that sort rows in their order of arrival."""
    spared_rejects: int = 0
    """By default, this many rejects or fewer never fail a run, whatever their share of the rows."""
    typed: bool = True
    """The source declares its column types and delivers each value separately, so no lines are parsed."""
    one_state: bool = True
    """The source shows the present state of its rows. False for files, whose deliveries accumulate."""

    @property
    def staged(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.stamp, *self.place)))


TABLE = Provenance(spared_rejects=FEW_ROWS)
FILES = Provenance(
    delivery=(names.FILE,),
    stamp=(names.FILE, names.FILE_DATE),
    place=(names.FILE, names.LINE),
    arrival=(names.FILE_DATE, names.FILE, names.LINE),
    typed=False,
    one_state=False,
)

"""A note in the bucket of the last run that began to change an ODS table.

The lease keeps runs in order, but it lives in the control database. When that database is restored from a backup, only
this note shows that a later run took place.
"""

from datetime import datetime

from oceanload.control.undo import is_known
from oceanload.model.plan import from_json, to_json
from oceanload.model.runs import Run
from oceanload.runtime.errors import Refused
from oceanload.runtime.frozen import frozen
from oceanload.services import Services

_KIND = "last_change"


@frozen
class LastChange:
    run_id: str
    opened_at: datetime


def claim(services: Services, run: Run, opened_at: datetime) -> bool:
    """Notes this run as the last to change ODS. Raises if its rows are older than those in ODS.

    Returns False if the control database has lost the run that was noted before.
    """
    noted = _read(services, run)
    if noted and noted.run_id == run.run_id:
        return True
    lost = noted if noted and not is_known(services.control, noted.run_id) else None
    if lost and lost.opened_at > opened_at:
        raise Refused(
            f"the later run {lost.run_id} has changed ODS, and the control database does not know of it, as after "
            "a restore. This run's rows are older, so ODS is untouched.",
            "Start a new run.",
        )
    services.note(run.job, _KIND).write(to_json(LastChange(run.run_id, opened_at)).encode())
    return lost is None


def lost_run(services: Services, run: Run) -> str | None:
    """The run that last changed the job's table, if the control database has no record of it."""
    noted = _read(services, run)
    return noted.run_id if noted and not is_known(services.control, noted.run_id) else None


def _read(services: Services, run: Run) -> LastChange | None:
    text = services.note(run.job, _KIND).read()
    return from_json(LastChange, text.decode()) if text else None

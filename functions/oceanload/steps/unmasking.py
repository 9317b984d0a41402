"""Stops a run that would load clear values of a masked column, unless a person has confirmed that."""

from collections.abc import Sequence

from oceanload.changes.planning import Planning
from oceanload.control import audit, parameters
from oceanload.control import masks as store
from oceanload.model.masks import masks_in, of_job
from oceanload.model.plan import tidy_sql
from oceanload.model.rows import Row
from oceanload.model.runs import Run
from oceanload.runtime.errors import ParameterError
from oceanload.sources.sql.names import split_name


def lift_masks(planning: Planning, run: Run) -> None:
    """Forgets the stored masks that the job no longer has, or raises if nobody confirmed that they were taken off.

    The run writes clear values in those columns, so such a mask has to be applied again if it comes back.
    """
    control, now = planning.services.control, of_job(run.job)
    stored = store.read(control, run.job_name)
    had, is_new = {*stored.applied, *stored.begun}, not planning.state.get("accepted_schema")
    edits = audit.job_edits(control, run.job_name) if is_new or had - now.keys() else []
    if is_new:
        # Nothing is stored under the name of a job that was renamed or added again, but the audit has its masks.
        former = deleted_job_with_masks(run.snapshot["cells"], parameters.deleted_jobs(control))
        had.update(*(masks_in(row.get("masks")) for row in (former, *(edit.before for edit in edits)) if row))
    for column in sorted(had - now.keys()):
        # The console and the commands ask before they take a mask off, and only their edits name a person.
        lifting = (edit for edit in edits if not edit.before or column in masks_in(edit.before.get("masks")))
        edit = next(lifting, None)
        if not (edit and edit.person):
            raise ParameterError(
                f"the mask on {column} was taken off, and nobody has confirmed that its values may load in the clear.",
                "Put it back in masks. To take it off, then use the console or `oceanload params import --unmask`.",
                parameter="masks",
            )
    if (still := {name: how for name, how in stored.applied.items() if now.get(name) == how}) != stored.applied:
        with planning.services.runs.fenced(run) as connection:
            store.store(connection, run.job_name, still, stored.begun)


def deleted_job_with_masks(row: Row, deleted: Sequence[Row]) -> Row | None:
    """Returns the most recently deleted job with the same source as `row`, if that job had masks.

    `deleted` is sorted newest first.
    """
    last = next((each for each in deleted if has_same_source(each, row)), None)
    return last if last and last.get("masks") else None


def has_same_source(one: Row, other: Row) -> bool:
    """Compares the sources of two job rows. A blank connection comes from a group, so it matches any connection."""

    def source(row: Row) -> tuple[tuple[str, ...], str]:
        return split_name((row.get("source_table") or "").lower())[-1:], tidy_sql(row.get("source_query"))

    connections = {(row.get("connection") or "").lower() for row in (one, other)} - {""}
    return source(one) == source(other) and len(connections) < 2

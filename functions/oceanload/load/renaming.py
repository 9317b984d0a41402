"""Renames columns in ODS and in every table that holds its rows, so that a crash at any point mixes up no values.

The renames and their progress are recorded in the job's accepted schema before the first statement. Whichever run comes
next finishes them before it looks at the tables.
"""

from dataclasses import replace
from datetime import datetime
from functools import partial

from oceanload.control import undo as undo_points
from oceanload.control.connection import Connection
from oceanload.control.parts import Overtaken
from oceanload.control.runs import set_state
from oceanload.load import integrity, mirrors, registry, undo
from oceanload.load.context import Load
from oceanload.load.jobs import Jobs
from oceanload.model.drift import Shape, resync_advice, with_renames
from oceanload.model.plan import Plan, from_json, to_json
from oceanload.model.renames import Renaming
from oceanload.model.runs import Run
from oceanload.model.undo import Point
from oceanload.runtime.errors import OceanloadError
from oceanload.warehouse.base import JobFailed, Script


def apply(load: Load) -> Load:
    """Carries out the plan's renames.

    Returns the load with ODS described again, and with no renames left in its plan.
    """
    jobs, job, plan, renames = load.jobs, load.job, load.plan, load.plan.change.renames
    accepted = _accepted(jobs) if renames else None
    if accepted is None:
        return load
    if not _is_owner(accepted, load.run.run_id):
        tables = (job.ods_table, *registry.mirrors(load.warehouse, job), job.rejects_table, registry.held_table(job))
        _require_renamable(load, tables)
        undo.back_up_tables(load)
        renaming = Renaming(load.run.run_id, tables, renames, plan.opened_at)
        renamed = replace(with_renames(accepted, plan.shape, renames), renaming=renaming)
        with jobs.services.runs.fenced(load.run) as connection:
            accepted = _store(connection, load.run, accepted, renamed)
            if point := undo_points.of_run(connection, load.run.run_id):
                undo_points.save(connection, replace(point, renames=renames))
    _finish(jobs, accepted, "rename")
    return replace(load, plan=_without_renames(plan), stored=load.warehouse.describe(job.ods_table))


def resume(jobs: Jobs, plan: Plan) -> Plan:
    """Finishes the renames that an earlier call of this step began. Returns the plan with the renames still to do."""
    accepted = _accepted(jobs) if plan.change.renames else None
    if accepted is None or not _is_owner(accepted, jobs.run.run_id):
        return plan
    _finish(jobs, accepted, "rename")
    return _without_renames(plan)


def is_interrupted(accepted_schema: str | None) -> bool:
    renaming = from_json(Shape, accepted_schema).renaming if accepted_schema else None
    return renaming is not None and not renaming.is_finished


def finish_interrupted(jobs: Jobs) -> None:
    """Finishes the renames of an earlier run."""
    if accepted := _accepted(jobs):
        _finish(jobs, accepted, "rename_interrupted")


def take_back(jobs: Jobs, point: Point, table: str, at: datetime) -> None:
    """Gives a table's columns the names that they had before the run being undone. It is safe to call again."""
    accepted, owner = _accepted(jobs) if point.renames else None, f"undo of {point.run_id}"
    if accepted is None:
        return
    if not _is_owner(accepted, owner):
        former_names = {new: old for old, new in point.renames.items()}
        accepted = _record(jobs, accepted, Renaming(owner, (table,), former_names, at))
    _finish(jobs, accepted, "rename")


def _require_renamable(load: Load, tables: tuple[str, ...]) -> None:
    """Raises beforehand for a rename that BigQuery would refuse, because renames that have begun must be finished."""
    olds, partitioning = load.plan.change.renames, load.existing.layout.partitioning
    if partitioning and partitioning[0].lower() in map(str.lower, olds):
        raise OceanloadError(
            f"{load.job.ods_table} is partitioned by {partitioning[0]}, which changed.",
            f"Rebuild the table with {resync_advice(load.job)}.",
        )
    if load.jobs.is_protected:
        held = (stored for stored in map(load.warehouse.describe, tables) if stored and any(map(stored.find, olds)))
        if closed := [stored.name for stored in held if load.warehouse.row_policies(stored.name)]:
            raise OceanloadError(
                f"{', '.join(olds)} has to be renamed, which BigQuery refuses under the row access policies of "
                f"{', '.join(closed)}. ODS is untouched.",
                "Take the policies off for one run.",
            )


def _accepted(jobs: Jobs) -> Shape | None:
    text = jobs.services.runs.state(jobs.run.job_name).get("accepted_schema")
    return from_json(Shape, text) if text else None


def _is_owner(accepted: Shape, owner: str) -> bool:
    return accepted.renaming is not None and accepted.renaming.owner == owner


def _without_renames(plan: Plan) -> Plan:
    return replace(plan, change=replace(plan.change, renames={}))


def _record(jobs: Jobs, accepted: Shape, renaming: Renaming) -> Shape:
    with jobs.services.runs.fenced(jobs.run) as connection:
        return _store(connection, jobs.run, accepted, replace(accepted, renaming=renaming))


def _store(connection: Connection, run: Run, before: Shape, after: Shape) -> Shape:
    """Stores the accepted schema if it still equals `before`, so that the slower of two calls cannot set it back."""
    stored = undo_points.stored_state(connection, run.job_name, files=())["state"]["accepted_schema"]
    if stored is None or from_json(Shape, stored) != before:
        raise Overtaken("another call of this step is renaming the columns.")
    set_state(connection, run, accepted_schema=to_json(after), ods_record=None)
    return after


def _finish(jobs: Jobs, accepted: Shape, name: str) -> None:
    while (renaming := accepted.renaming) and not renaming.is_finished:
        try:
            integrity.alter_columns(jobs, f"{name}_{renaming.rounds_done + 1}", partial(_next_round, jobs, renaming))
        except JobFailed as error:
            raise OceanloadError(
                f"the columns {', '.join(renaming.renames)} could not be renamed: {error}",
                "Remove what is in the way, such as an index of your own. The next run finishes the renames.",
            ) from error
        accepted = _record(jobs, accepted, replace(renaming, rounds_done=renaming.rounds_done + 1))


def _next_round(jobs: Jobs, renaming: Renaming) -> Script | None:
    warehouse, renames, statements = jobs.services.warehouse, renaming.rounds[renaming.rounds_done], []
    for stored in filter(None, map(warehouse.describe, renaming.tables if renames else ())):
        if not {name.lower() for name in renames}.isdisjoint(map(str.lower, stored.layout.clustering)):
            # BigQuery does not rename a column that the table is clustered by. The load clusters ODS again.
            warehouse.cluster(stored.name, ())
        statements += mirrors.rename_statements(warehouse.sql, stored, renames, renaming.began_at)
    return Script(tuple(statements)) if statements else None

"""Decides whether a run may rely on the last run's position, and whether its source may be lagging."""

from contextlib import closing
from dataclasses import replace

from oceanload.changes.planning import Planning
from oceanload.extract import reads
from oceanload.load import checks
from oceanload.model import names, takeover
from oceanload.model.delta import Mark
from oceanload.model.drift import Shape
from oceanload.model.plan import Plan, digest, stored_mark
from oceanload.model.position import Position
from oceanload.model.removal import Removal
from oceanload.model.window import Window
from oceanload.runtime.errors import OceanloadError, Unavailable
from oceanload.sources.abilities import Replicated

_DEFINING = {"filter", "source_table", "source_query", "connection"}
_KEEPING = ("keep", "soft")


def check_position(planning: Planning, plan: Plan, accepted: Shape | None) -> Plan:
    job, before, source = planning.job, planning.position, planning.source
    may_lag = _may_lag(planning, plan)
    own = _DEFINING.isdisjoint(planning.request.cells)
    redefined = own and not plan.partial and before.definition not in ("", planning.definition)
    definition = planning.definition if own else before.definition
    position = Position(
        opened_at=plan.opened_at,
        definition=definition,
        judged=digest([job.delete_policy, str(job.keep_older_than), definition]),
        origin=planning.origin,
        rules=_rules(planning, plan),
        policy=job.delete_policy,
        policies=plan.table.policies,
        log=source.log_position()
        if isinstance(source, Replicated) and planning.connection == job.connection[0]
        else before.log,
    )
    removal = Removal(
        redefined=redefined,
        asks=plan.table.archives and job.incremental and job.on_source_delete is None,
        policies=plan.table.policies,
        newly_hidden=bool(before.opened_at and plan.table.policies) and plan.table.policies != before.policies,
        outside_filter=_outside_filter(planning, plan) if redefined else None,
        takes_over=plan.ods_exists and (accepted is None or takeover.is_foreign(planning.ods)),
        restores=not plan.partial and before.policy not in ("", job.delete_policy) and job.delete_policy in _KEEPING,
    )
    as_left = plan.ods_rows is not None and plan.ods_rows == planning.state.get("ods_rows")
    # Without a key, held removals cannot be listed, so a comparison of every row has to find them again.
    to_find = not plan.shape.key and planning.state.get("held_removals")
    same_rules = own and position.rules == before.rules and accepted is not None and accepted.key == plan.shape.key
    # An ODS table with no meta_archived_date may hold kept rows, which a comparison of every row has to mark.
    keeps = job.delete_policy == "keep" or job.keep_older_than or plan.moving_filter or plan.moving_query
    to_mark = keeps and planning.ods is not None and not planning.ods.find(names.ARCHIVED_DATE)
    valid = as_left and same_rules and not (plan.lacking or to_find or to_mark or plan.ods_was_changed)
    return replace(plan, position=position, removal=removal, position_is_valid=valid, source_may_lag=may_lag)


def _rules(planning: Planning, plan: Plan) -> str:
    job = planning.job
    cells = job.delete_policy, str(job.keep_older_than), job.on_duplicate_key, job.ods_mode, job.transaction_control
    fields = [(field.source.name, str(field.type)) for field in plan.shape.fields]
    return digest([*cells, fields, planning.catalog.rows_of(job.job_name).get("job_checks")])


def _may_lag(planning: Planning, plan: Plan) -> bool:
    """Whether the run reads a fall-back connection that may be lagging.

    Raises if a fall-back or a standby is known to be behind what ODS has seen. A primary that was restored to an
    earlier state is accepted as it is.
    """
    job, source, before = planning.job, planning.source, planning.position
    if not (plan.ods_exists and plan.provenance.one_state):
        return False
    standby = isinstance(source, Replicated) and source.is_standby()
    falls_back = planning.connection != job.connection[0]
    if not (standby or falls_back):
        return False
    current = source.has_reached(before.log) if isinstance(source, Replicated) and standby and before.log else None
    if current is None and falls_back:
        seen = stored_mark(before.highest)
        if seen is None and plan.window and plan.watermark and job.watermark_mode == "source":
            seen = plan.watermark.mark(plan.window.counts)
        if seen is not None and not _source_has_reached(planning, plan, seen):
            current = False
    if current is False:
        raise _lag_error(planning, "is behind what ODS has already seen")
    may_lag = current is None and falls_back and planning.request.kind != "verify" and not plan.replaces
    if may_lag and (plan.window is None or planning.request.kind == "repair"):
        raise _lag_error(planning, "is a fall-back that may be behind what ODS has already seen")
    return may_lag


def _lag_error(planning: Planning, why: str) -> OceanloadError:
    return OceanloadError(
        f"connection {planning.connection} {why}. ODS is untouched.",
        f"Run the job again when it has caught up, or when {planning.job.connection[0]} answers.",
    )


def _source_has_reached(planning: Planning, plan: Plan, mark: Mark) -> bool:
    """Whether the source has a row whose delta value is at least the mark."""
    if plan.window is None or isinstance(mark, int) != plan.window.counts:
        return True
    from_mark = Window(plan.window.terms, plan.window.ceiling, lower=mark, with_empty=False)
    read = replace(reads.planned_read(replace(plan, window=from_mark), planning.job), limit=1)
    with closing(planning.source.read(read)) as batches:
        return any(batch.rows.num_rows for batch in batches)


def _outside_filter(planning: Planning, plan: Plan) -> str | None:
    """Returns a SQL condition for the rows of ODS that the edited filter does not select.

    Returns None if the values in ODS cannot decide that, and then every row that the policy keeps stays in ODS.
    """
    job, warehouse, text = planning.job, planning.services.warehouse, plan.settled_filter or planning.job.filter
    if not text or (plan.moving_filter and not plan.settled_filter) or plan.rebuilds:
        return None
    as_given = tuple(f for f in plan.shape.fields if f.type.kind == f.source.type.kind and f.name not in plan.lacking)
    try:
        dialect = getattr(planning.source, "dialect", None)
        condition = checks.condition(
            text, replace(plan.shape, fields=as_given), warehouse.sql, "filter", dialect, plan.variables
        )
        list(warehouse.query(f"SELECT 1 FROM {warehouse.sql.table(job.ods_table)} WHERE {condition} LIMIT 0"))
    except Unavailable:
        raise
    except OceanloadError:
        return None
    return f"NOT COALESCE({condition}, FALSE)"

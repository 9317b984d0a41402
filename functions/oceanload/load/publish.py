"""The one path from staged rows to ODS: compare once, let the guards judge the change set, and apply it."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime

from oceanload.load import (
    apply,
    comparison,
    deliveries,
    duplicates,
    feed,
    integrity,
    mirrors,
    policies,
    rebuild,
    registry,
    rejects,
    renaming,
    reshape,
    stg,
    tombstones,
    transaction,
    undo,
)
from oceanload.load.comparison import Comparison
from oceanload.load.context import Load
from oceanload.load.expressions import one_of
from oceanload.load.extracts import extract_of
from oceanload.model import names, removal
from oceanload.model.change_set import FATE, LEAVING, MARKING, ChangeSet, Extract, Fate, Policy, Target
from oceanload.model.outcome import Outcome, Written
from oceanload.model.removal import RemovalsRefused
from oceanload.runtime.errors import OceanloadError

Extractor = Callable[[Load, Target], Extract]


def publish(load: Load, extractor: Extractor = extract_of) -> Written:
    """Brings ODS in line with the staged rows, by a change set unless the table has to be made anew."""
    _guard_empty(load)
    reshape.update_descriptions(load)
    repeats = duplicates.count_repeats(load)
    has_copies = repeats.has_exact_copies and policies.keeps_copies(load)
    tombstone_scratch = tombstones.record(load)
    if rebuild.is_needed(load):
        written = rebuild.write(load, has_copies)
    else:
        target = policies.target_of(load)
        extract = tombstones.apply_to_extract(
            load, target, deliveries.extend_scope(load, target, extractor(load, target))
        )
        written = _write(load, target, policies.policy_of(load, target), replace(extract, has_copies=has_copies))
    outcome = replace(written.outcome, duplicates=0 if has_copies else repeats.surplus)
    if repeats.has_exact_copies and not has_copies:
        warning = f"{repeats.surplus:,} rows are exact copies of others, and ODS holds each key once. Fix key_columns."
        outcome = replace(outcome, differences=repeats.surplus, warnings=(*outcome.warnings, warning))
    return replace(written, outcome=outcome, scratch=(*written.scratch, *tombstone_scratch))


def _write(load: Load, target: Target, policy: Policy, extract: Extract) -> Written:
    integrity.baseline(load.jobs, load.plan.ods_record)
    listed = tuple(each.role for each in load.findings.listings)
    may_differ = (load.rows > load.rejected or extract.compared or extract.scope) and not _is_already_in_ods(load)
    if not (may_differ or extract.labels or policy.restores or (target.key and target.may_repeat_keys)):
        return _with_earlier_holds(load, Written(Outcome(warnings=_reshape(load)), load.rows, scratch=listed))
    found = comparison.compare(load, target, policy, extract)
    stg.require_own_rows(load, found.staged - found.added)
    changes, warnings = _apply_guards(load, policy, found)
    warnings += _reshape(load)
    # A keyless table's held rows are found again only by a run that looks at all of them.
    judges_held = (
        bool(extract.scope)
        and not load.plan.partial
        and bool(target.key or load.findings.present or load.run.request.allow_deletes)
    )
    holding = (
        _hold_statements(load, changes)
        if changes.held or (load.held and (judges_held or load.run.kind == "repair"))
        else []
    )
    written = Written(
        _outcome(load, changes, warnings + deliveries.warnings(load, extract, changes)),
        found.staged,
        growth=changes.growth,
        checksum=changes.checksum,
        held_digest=found.removals_digest if changes.held else None,
        scratch=(*listed, *comparison.SCRATCH),
    )
    if changes.size or found.moved_flagged or (policy.discards and target.history):
        written = _apply(load, target, policy, extract, replace(found, changes=changes), written, holding)
    elif holding:
        load.jobs.sql("held", *holding)
    return written if holding else _with_earlier_holds(load, written)


def _is_already_in_ods(load: Load) -> bool:
    """Whether the run has only read again what ODS already holds, so that the comparison can be skipped.

    It cannot be skipped while there are rejected or held rows, because those may be judged differently this time.
    """
    findings = load.findings
    if not findings.has_signed_rows_only or findings.listings or findings.present or findings.scope:
        return False
    return not (load.held or load.jobs.began(comparison.JOB) or rejects.has_work(load))


def _apply_guards(load: Load, policy: Policy, found: Comparison) -> tuple[ChangeSet, tuple[str, ...]]:
    """Returns the change set with its held fates filled in, and the guards' warnings. Raises if the run must stop."""
    request, changes = load.run.request, found.changes
    if policy.discards:
        lost = changes.found(Fate.GONE, Fate.SWEPT, Fate.DISCARDED)
        return changes, rebuild.guard_resync(load, lost, changes.found(Fate.DISCARDED))
    shown = request.options.get("held_digest", found.removals_digest)
    is_empty = 0 < found.live == found.live_missing and not (found.staged or changes.found(Fate.RESTORED))
    agreed = (request.allow_deletes and shown == found.removals_digest) or bool(
        is_empty and request.options.get("keep_held")
    )
    ruling = removal.guard(load.job, load.plan.removal, changes, found.live, is_empty, agreed)
    if shown != found.removals_digest and not ruling.held and changes.found(Fate.GONE):
        ruling = removal.Ruling((Fate.GONE,), not load.job.incremental)
    if shown != found.removals_digest and ruling.held:
        ruling = replace(
            ruling, cause=f"other rows are gone than those that were shown, so none was removed. {ruling.cause}".strip()
        )
    changes = replace(changes, held=tuple(fate for fate in ruling.held if changes.found(fate)))
    if ruling.stops:
        load.jobs.sql("held", *_hold_statements(load, changes), *stg.drop_statements(load, comparison.SCRATCH))
        raise RemovalsRefused(ruling, changes.found(*changes.held), found.removals_digest)
    return changes, (f"{ruling.cause} {ruling.remedy}".strip(),) if ruling.cause else ()


def _reshape(load: Load) -> tuple[str, ...]:
    """Gives ODS and its mirrors the plan's columns. Returns warnings."""
    warnings = reshape.alter(renaming.apply(load))
    feed.prepare(load.jobs, load.altered(), load.plan.opened_at)
    return warnings


def _apply(
    load: Load,
    target: Target,
    policy: Policy,
    extract: Extract,
    found: Comparison,
    written: Written,
    holding: list[str],
) -> Written:
    """Applies the change set, and keeps it for an undo. Everything that readers see changes in one transaction."""
    sql, job, ods = load.sql, load.job, load.altered()
    changes = found.changes
    logged = feed.is_logged(job, changes, load.plan.ods_rows or 0)
    moves = policy.on_missing == "move" and bool(changes.count(*apply.MOVED) or found.moved_flagged)
    removes_from_deleted = found.in_deleted and (target.key or changes.count(Fate.RESTORED))
    discards_history = policy.discards and target.history
    # Rejects are recorded afterwards, and need the listings.
    cleans_up = not (rejects.has_work(load) or load.jobs.began("rejects") or load.run.kind == "repair")
    if discards_history:
        undo.back_up_tables(load)

    def build(changed_at: datetime) -> transaction.Write:
        kept = undo.with_undo_name(load, replace(changes, changed_at=changed_at))
        deleted, before, writes = load.warehouse.describe(job.deleted_table), [], apply.to_ods(sql, kept, apply.FORWARD)
        if moves or removes_from_deleted:
            before = (
                mirrors.alter_statements(sql, deleted, ods.columns, policy.now)
                if deleted
                else [sql.create_like(job.deleted_table, ods.name, ())]
            )
            writes += apply.to_deleted(
                sql, kept, job.deleted_table, mirrors.shared_columns(deleted, ods.columns), policy.now, moves
            )
        if logged:
            shared = mirrors.shared_columns(load.warehouse.describe(job.changes_table), target.columns)
            columns = {name: name for name in shared}
            writes.append(
                apply.to_feed(sql, kept, job.changes_table, columns, policy.run_id, kept.changed_at, apply.FORWARD)
            )
        if discards_history:
            writes.append(f"DELETE FROM {load.ods} WHERE {names.VALID_TO} IS NOT NULL")
        writes += deliveries.relabel_rejects_statements(load, extract)
        touched = apply.in_deleted(sql, kept, policy.now) if moves or removes_from_deleted else None
        copies = undo.save_change_set(
            load, kept, written.outcome, touched, bool(found.in_deleted), reshapes_deleted=bool(before)
        )
        keeping = [sql.rename(changes.table, kept.table)] if kept.table != changes.table else []
        return transaction.Write(
            (*keeping, *copies, *before, *(_hold_statements(load, kept) if holding else ())), writes
        )

    clean_up = stg.drop_statements(load, written.scratch if cleans_up else ())
    changed_at, _, version = transaction.commit(load, feed.next_time(load.feed, changes.changed_at), build, clean_up)
    if policy.discards:
        reshape.cluster_by_key(load)
    return replace(
        written,
        growth=None if discards_history else written.growth,
        changed_at=changed_at,
        logged=logged,
        version=version,
        scratch=() if cleans_up else written.scratch,
    )


def _hold_statements(load: Load, changes: ChangeSet) -> list[str]:
    """Statements that replace the table of held rows with this run's held rows, or drop it if there are none."""
    table = load.sql.table(registry.held_table(load.job))
    rows = f"SELECT * FROM {load.sql.table(changes.table)} WHERE {names.SIGN} = -1 AND {one_of(FATE, changes.held)}"
    return [f"CREATE OR REPLACE TABLE {table} AS {rows}" if changes.held else f"DROP TABLE IF EXISTS {table}"]


def _outcome(load: Load, changes: ChangeSet, warnings: tuple[str, ...]) -> Outcome:
    if former := changes.count(Fate.FORMER):
        warnings += (
            f"{former:,} rows that a former loader wrote are not in the source. They stay in ODS, as archived.",
        )
    if repeated := changes.count(Fate.REPEATED):
        warnings += (f"{repeated:,} rows of ODS had the key of another row, and were removed.",)
    return Outcome(
        inserted=changes.count(Fate.NEW),
        updated=changes.count(Fate.CHANGED, Fate.RETURNED),
        deleted=changes.count(*LEAVING),
        flagged=changes.count(Fate.FLAGGED),
        kept=changes.count(*MARKING),
        held=changes.found(*changes.held),
        warnings=warnings,
    )


def _with_earlier_holds(load: Load, written: Written) -> Written:
    """Carries over the removals that an earlier run held, for a run that cannot tell what became of them."""
    if not load.held or load.plan.partial:
        return written
    warnings = (*written.outcome.warnings, f"the removal of {load.held:,} rows is still held.")
    outcome = replace(written.outcome, held=load.held, warnings=warnings)
    return replace(written, outcome=outcome, held_digest=load.state["held_digest"])


def _guard_empty(load: Load) -> None:
    """Raises if a full refresh has no loadable row. It would otherwise empty ODS, or leave it stale without failing."""
    agreed = load.job.allow_empty or load.run.request.allow_deletes
    unreadable = load.rows == load.rejected and (load.rows or load.plan.rebuilds)
    if load.plan.replaces and unreadable and not agreed and (held := rebuild.rows_before(load)):
        read = f"all {load.rows:,} rows that were read were rejected" if load.rows else "the source gave no rows"
        raise OceanloadError(
            f"{read}, and ODS has {held:,}. ODS is untouched.",
            "If this is right, set allow_empty to true.",
            parameter="allow_empty",
        )

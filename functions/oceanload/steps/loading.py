"""Takes staged rows to ODS or to the rejects: checks, transaction control, the change to ODS, then mappings."""

from dataclasses import replace

from oceanload.load import checks, publish, rejects, stg, superseded, undo
from oceanload.load.context import Load, file_scratch
from oceanload.load.extracts import extract_of
from oceanload.model.outcome import Outcome, Written
from oceanload.model.plan import digest
from oceanload.runtime.errors import OceanloadError
from oceanload.runtime.frozen import frozen


@frozen
class Loaded:
    written: Written
    open_rejects: rejects.Open
    failure: OceanloadError | None = None
    """The error that fails the run, although the rows counted in `written` have reached ODS."""

    def with_warnings(self, *warnings: str) -> "Loaded":
        outcome = replace(self.written.outcome, warnings=(*self.written.outcome.warnings, *warnings))
        return replace(self, written=replace(self.written, outcome=outcome))


def load_staged(load: Load, extractor: publish.Extractor = extract_of) -> Loaded:
    replaced = superseded.mark(load, "superseded")
    if failure := rejects.share_exceeded_error(load, replaced):
        written = Written(Outcome(rejected=load.rejected - replaced), load.rows)
        if load.plan.reuses_names:
            # The rejects table has yet to be renamed, so these values would go under the names of other columns.
            return Loaded(written, rejects.Open(load.state["open_rejects"], 0, 0), failure)
        return Loaded(written, rejects.record(load, resolve=False), failure)
    more, warnings = checks.run_checks(load)
    load, not_reached = replace(load, rejected=load.rejected + more), 0
    replaced = superseded.mark(load, "superseded_checked") if more else replaced
    if load.rows and (load.job.transaction_control or load.job.commit_interval):
        from oceanload.transform.transactions import decision, evaluation

        decided = decision.decide(load)
        failure, not_reached = decided.failure, decided.not_reached
        load = replace(load, rejected=decided.left_out, incomplete=load.incomplete or failure is not None)
        written = publish.publish(load, extractor)
        evaluation.record(load, decided.trace)
    else:
        written = publish.publish(load, extractor)
    load = replace(load, rows=written.staged, rejected=max(load.rejected - not_reached - replaced, 0))
    still_open = rejects.record(load, resolve=True)
    warnings += [*written.outcome.warnings, *_reject_warnings(load, still_open)]
    outcome = replace(
        written.outcome,
        duplicates=written.outcome.duplicates + replaced,
        rejected=load.rejected,
        unloadable=still_open.unloadable,
        warnings=tuple(warnings),
    )
    return Loaded(replace(written, outcome=outcome), still_open, failure)


def drop_scratch(load: Load, written: Written) -> None:
    if scratch := (*written.scratch, *file_scratch(load.arrivals)):
        load.jobs.sql("scratch_drop", *stg.drop_statements(load, scratch))


def rehearse_mapping(load: Load) -> None:
    if load.parameter_rows("mappings"):
        from oceanload.transform.mappings.runner import rehearse

        rehearse(load)


def rebuild_targets(load: Load, unchanged: bool = False) -> list[str]:
    """Brings the targets of the job's mapping, if it has one, up to date with ODS. Returns the warnings."""
    if not load.parameter_rows("mappings"):
        return []
    from oceanload.transform.mappings.runner import is_current

    alike = load.before.mapping == mapping_digest(load)
    if unchanged and alike and is_current(load):
        return []
    undo.back_up_targets(load, alike)
    return build_targets(load)


def build_targets(load: Load) -> list[str]:
    from oceanload.transform.mappings.runner import rebuild

    return rebuild(load)


def mapping_digest(load: Load) -> str:
    return digest([load.parameter_rows("mappings"), load.plan.fingerprint, [f.name for f in load.plan.shape.fields]])


def _reject_warnings(load: Load, still_open: rejects.Open) -> list[str]:
    where = f"See meta_reason in {load.job.rejects_table}."
    if load.rejected:
        return [f"{load.rejected:,} of {load.rows:,} rows were rejected. {where}"]
    earlier = still_open.rows - still_open.rolled_back
    return [f"{earlier:,} rejected in earlier runs are still not loaded. {where}"] if earlier else []

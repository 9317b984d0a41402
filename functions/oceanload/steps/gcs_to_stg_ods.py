"""Step 3: load the manifest's files into STG, add the rows that were found to differ, and change ODS atomically."""

from contextlib import suppress
from dataclasses import replace

from oceanload.control import positions
from oceanload.control.runs import record_verdict, set_run
from oceanload.load import feed, listings, protection, renaming, retype, stg
from oceanload.load.context import Load
from oceanload.load.jobs import CHANGE, Jobs, abandon_others
from oceanload.model.outcome import Outcome
from oceanload.model.plan import FULL_REFRESHES, Plan, from_json
from oceanload.model.position import FINDINGS, Findings
from oceanload.model.removal import RemovalsRefused
from oceanload.model.runs import Phase, Run
from oceanload.runtime.errors import OceanloadError, Unavailable
from oceanload.services import Call, Services
from oceanload.steps import accounting, calls, loading, masking
from oceanload.steps.calls import Answer, Reply
from oceanload.storage.manifest import LISTINGS, Manifest, folder


def gcs_to_stg_ods(services: Services, job: str, run_id: str, deadline: float | None = None) -> Reply:
    return load_run(services, services.runs.get(run_id, job), deadline).reply


def load_run(services: Services, run: Run, deadline: float | None) -> Answer:
    return calls.perform(services, run, Phase.EXTRACTED, load_extract, deadline)


def load_extract(call: Call, group_version: str | None = None) -> None:
    """Does the work of step 3.

    A caller that has just committed a group's transaction passes the version of ODS that the transaction left.
    """
    services, run, bucket = call.services, call.run, call.services.bucket(call.run.job.bucket)
    manifest = Manifest.read(bucket, run)
    abandon_others(services, run.job_name)
    load = replace(_fill_stg(call, manifest), group_version=group_version)
    try:
        loaded = loading.load_staged(load)
    except RemovalsRefused as error:
        with services.runs.fenced(run) as connection:
            set_run(connection, run, rows_held=error.rows)
            held = {"held_removals": error.rows, "held_digest": error.digest} if error.digest else {}
            record_verdict(connection, run, Outcome(held=error.rows), **held)
        raise
    if load.jobs.began(CHANGE) or load.jobs.began(feed.CREATION):
        protection.open_new_mirrors(load.jobs)
    if loaded.failure is None:
        try:
            unchanged = load.plan.position_is_valid and not loaded.written.changed_at
            loaded = loaded.with_warnings(*loading.rebuild_targets(load, unchanged))
        except Unavailable:
            raise
        except OceanloadError as error:
            loaded = replace(loaded, failure=error)
    loading.drop_scratch(load, loaded.written)
    if load.plan.change.masks and loaded.failure is None:
        masking.finish(services, run)
    accounting.commit(load, loaded, manifest)
    if manifest.listings:
        # Errors are ignored: retention deletes any listing that is left behind.
        with suppress(OceanloadError):
            bucket.delete_folder(f"{folder(run)}/{LISTINGS}")


def _fill_stg(call: Call, manifest: Manifest) -> Load:
    run = call.run
    with call.services.control.reading() as connection:
        noted = positions.note(connection, run, FINDINGS)
    jobs = Jobs(call.services, run, call.deadline, _before_change(run.job.incremental, call.plan))
    findings = from_json(Findings, noted) if noted else Findings(present="extract" if call.plan.replaces else None)
    load = Load.of(jobs, renaming.resume(jobs, call.plan), manifest.rows, manifest.rejected, findings)
    loading.rehearse_mapping(load)
    stg.fill(load, manifest.names(run))
    listings.fill(
        load, {role: [f"{folder(run)}/{name}" for name in names] for role, names in manifest.listings.items()}
    )
    return listings.stage_differing(retype.convert(load))


def _before_change(incremental: bool, plan: Plan) -> dict[str, object]:
    """Returns the cells of `job_state` to store just before a whole load changes ODS.

    From that moment ODS may no longer match the stored position, watermark and fingerprint, so the cells make the next
    delta read everything.
    """
    if plan.partial or not plan.whole:
        return {}
    return {"reload_reason": "its last whole load did not finish" if incremental else FULL_REFRESHES}

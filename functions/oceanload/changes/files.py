"""Finds the file versions that have not been loaded yet. The ledger is this way's position."""

import time
from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import cast

from oceanload.changes import ledger_copy
from oceanload.changes.base import Finder
from oceanload.changes.planning import Planning
from oceanload.changes.reading import Reading
from oceanload.control import ledger
from oceanload.control.connection import Connection
from oceanload.control.database import now
from oceanload.extract import reads
from oceanload.extract.reads import Stream
from oceanload.model import names
from oceanload.model.deliveries import (
    WAY,
    Deliveries,
    Rules,
    digest,
    entry_of,
    has_same_content,
    in_order_of_arrival,
    version_fields,
)
from oceanload.model.drift import Shape
from oceanload.model.file_labels import with_labels_of_ods
from oceanload.model.file_layout import FileLayout, given_layout
from oceanload.model.job import Job
from oceanload.model.plan import Plan, from_json, to_json
from oceanload.model.position import Findings
from oceanload.model.runs import Run
from oceanload.model.tables import FileVersion, Table
from oceanload.model.window import wall_clock
from oceanload.runtime.errors import NotYet, OceanloadError, ParameterError
from oceanload.services import Services
from oceanload.sources.base import Batch, FileSource, Read, Source

PATIENCE = timedelta(seconds=30)
"""How long a job with no `wait_for_file` waits for a file that is being written."""
CATCH_UP_SECONDS = 20
"""How long a run may spend reading files that an earlier release loaded, to learn their content."""


@dataclass
class Files(Finder):
    name = WAY
    needs_reconciler = False

    files: tuple[FileVersion, ...] | None = None
    """The files to load. None means every file that matches."""
    present: tuple[FileVersion, ...] | None = None
    """Every file that matched when `files` was chosen."""
    unfinished: tuple[str, ...] = ()
    cut_off: tuple[str, ...] = ()
    mends: bool = False
    arrived: tuple[FileVersion, ...] = ()
    """The files in `present` that are complete."""

    def has_work(self, planning: Planning, waiting_since: datetime) -> bool:
        """Chooses the files to load, and returns False if a delta finds nothing new.

        A read of everything waits until every file is complete.
        """
        job, source = planning.job, cast(FileSource, planning.source)
        while True:
            complete, self.present = source.arrived(job.source_table), tuple(source.files(job.source_table))
            finished, waited = set(complete), now() - waiting_since
            incomplete = [file.name for file in self.present if file not in finished]
            if job.wait_for_file is None and not job.custom_properties.get("marker_file"):
                self.unfinished = tuple(incomplete)
            if not self.unfinished or waited >= PATIENCE:
                break
            # This short wait is slept through, so that a job with no wait_for_file calls each of its four steps only
            # once.
            time.sleep(poll_interval(waited.total_seconds(), (PATIENCE - waited).total_seconds()))
        complete = [file for file in self.present if file in finished]
        if incomplete and (not job.incremental or planning.request.kind == "resync"):
            complete = []
        if job.incremental and planning.ods:
            ledger_copy.catch_up(planning.services, job, planning.inspection.was_changed)
        _recognise_resent(planning, source, complete)
        self.files = tuple(unloaded_files(planning, complete))
        self.cut_off = _cut_off(planning, source, self.files)
        # Only reading every file finds the removals that were held, or what somebody else has changed in ODS.
        releasing = planning.request.allow_deletes and planning.state.get("held_removals")
        self.mends = _has_unchecked_difference(planning, complete)
        if releasing or self.mends:
            self.files = tuple(complete)
        self.arrived = tuple(complete)
        if self.files or (job.wait_for_file is None and planning.start and not self.unfinished):
            # If there is no verdict to repeat, the run goes on: only a plan tells whether the ledger describes ODS.
            return bool(self.files or (complete and planning.state.get("in_step") is None))
        raise _wait_or_error(planning, incomplete, waited)

    def describe(self, planning: Planning) -> Table:
        cast(FileSource, planning.source).expect(_expected_layout(planning))
        return super().describe(planning)

    def plan(self, planning: Planning, plan: Plan) -> Plan:
        job, source = planning.job, cast(FileSource, planning.source)
        present = self.present or tuple(source.files(job.source_table))
        recorded = self.present and job.incremental and not plan.partial
        entries = ledger.entries(planning.services.control, job.job_name)
        # A verification does not ask for on_file_change. The run that loads the new file does that.
        policy = job.on_file_change or ("append" if plan.partial else None)
        rules = Rules(bool(plan.shape.key), policy, plan.replaces or not job.incremental, self.cut_off)
        inspector = source.inspector(plan.table.file_layout) if self.present else None
        chosen = present if self.files is None else self.files
        if planning.request.kind == "backfill" and entries and not plan.shape.key:
            # A backfill records nothing in the ledger, which alone keeps the rows of a renamed file from loading twice.
            chosen = tuple(file for file in chosen if entry_of(file, entries))
        files, known = in_order_of_arrival(chosen, present, entries, planning.clock, rules, inspector)
        unlisted = (file for file in files if not plan.partial and self.present and not entry_of(file, entries))
        stored = {file.name: checksum for file in unlisted if (checksum := source.stored_checksum(file))}
        known = replace(known, checksums=known.checksums | stored)
        marks = {file.name: mark for file in files if recorded and (mark := source.open_line(file))}
        known = replace(known, unfinished=self.unfinished, cut_off=self.cut_off, open_lines=marks)
        known = replace(known, reads_all=set(chosen) >= set(self.arrived))
        if planning.ods_differs and not (plan.partial or plan.replaces or plan.rebuilds):
            known = replace(known, is_doubted=True)
            known = with_labels_of_ods(known, files, entries, _labels_in_ods(planning), rules) if self.mends else known
        plan = self.with_decision(plan, to_json(known))
        return replace(plan, files=files, to_date=wall_clock(planning.clock, UTC))

    def finish_plan(self, planning: Planning, plan: Plan) -> Plan:
        """Plans to read every file again if the position is not valid, since the ledger may then not describe ODS."""
        if plan.position_is_valid or plan.partial or Deliveries.of(plan).reads_all:
            return plan
        self.files = self.arrived
        return self.plan(planning, plan)

    def complete(self, reading: Reading, findings: Findings) -> Findings:
        """Records whether the run covers all of ODS.

        The ledger stands in for the files that were not read. Taking a file away removes no row from a delta job.
        """
        plan = reading.plan
        known = Deliveries.of(plan)
        if not plan.partial:
            findings = with_excluded_rows(reading, findings)
        vouched = known.proves if known.is_doubted else known.reads_all or plan.whole or plan.position_is_valid
        covered = vouched and not (plan.partial or known.unfinished)
        warnings = [f"{name} is still being written, and is left for the next run." for name in known.unfinished[:3]]
        if known.mends and not known.proves:
            warnings.append(
                "the files that are there were read again, but ODS also has rows of files that were taken away or "
                "overwritten, and those cannot be checked. Put the files back, or accept those rows as they are with "
                f"`oceanload verify {reading.job.job_name}`."
            )
        return replace(
            findings,
            share=int(covered),
            present="extract" if plan.replaces else None,
            warnings=(*findings.warnings, *warnings),
        )

    def acknowledge(self, transaction: Connection, run: Run, plan: Plan) -> None:
        ledger.record(transaction, run, plan.files or (), Deliveries.of(plan), only=plan.replaces)
        if plan.table.file_layout:
            ledger.record_layout(transaction, run.job, plan.table.file_layout)

    def back_up(self, services: Services, job: Job) -> None:
        if job.incremental:
            # An error is ignored, because the job's next run brings the copy up to date.
            with suppress(OceanloadError):
                ledger_copy.save(services, job)


def with_excluded_rows(reading: Reading, findings: Findings) -> Findings:
    """Lists the rows that fail the filter, because each key's latest version is chosen before the filter applies."""
    plan, job = reading.plan, reading.job
    if not (plan.files and plan.shape.key and job.filter):
        return findings
    read = replace(reads.planned_read(plan, job), filter=f"CASE WHEN (\n{job.filter}\n) THEN FALSE ELSE TRUE END")
    versions = replace(plan, shape=replace(plan.shape, fields=version_fields(job, plan)))
    return reading.with_listing(findings, "excluded", Stream(versions, read, _without_counts))


def _without_counts(source: Source, read: Read) -> Generator[Batch, None, None]:
    """Drops the line counts from the batches, so that the run's record keeps the counts of the extract."""
    with closing(source.read(read)) as batches:
        yield from (replace(batch, counts=None) for batch in batches)


def _has_unchecked_difference(planning: Planning, files: list[FileVersion]) -> bool:
    """Whether ODS was found to differ, and the files have not been read again since."""
    since = planning.state.get("differs_since")
    if planning.inspection.was_changed or not since:
        return planning.inspection.was_changed
    entries = ledger.entries(planning.services.control, planning.job.job_name)
    loaded = (entry for file in files if (entry := entry_of(file, entries)) and not entry.superseded)
    return any(entry.missing or entry.loaded_at < since.replace(tzinfo=UTC) for entry in loaded)


def _labels_in_ods(planning: Planning) -> list[tuple[str, datetime | None]]:
    ods, warehouse = planning.ods, planning.services.warehouse
    if not (ods and ods.find(names.FILE) and ods.find(names.FILE_DATE)):
        return []
    current = f"{names.VALID_TO} IS NULL" if ods.find(names.VALID_TO) else "TRUE"
    query = (
        f"SELECT DISTINCT {names.FILE}, {names.FILE_DATE} FROM {warehouse.sql.table(planning.job.ods_table)} "
        f"WHERE {current} AND {names.FILE} IS NOT NULL"
    )
    return [(row[names.FILE], row[names.FILE_DATE]) for batch in warehouse.query(query) for row in batch.to_pylist()]


def _recognise_resent(planning: Planning, source: FileSource, files: list[FileVersion]) -> None:
    """Updates the ledger for files that were sent again with the same content, so that they are not loaded again."""
    control, job = planning.services.control, planning.job
    entries = ledger.entries(control, job.job_name)
    pairs = [(file, entries[file.name]) for file in reversed(files) if file.name in entries]
    if not (pairs := [(file, entry) for file, entry in pairs if not (entry.content and entry_of(file, entries))]):
        return
    inspector, learnt = source.inspector(_expected_layout(planning)), []
    deadline = time.monotonic() + CATCH_UP_SECONDS
    for file, entry in pairs:
        if entry_of(file, entries) or has_same_content(file, entry, inspector):
            content = entry.content or (inspector.content(file) if time.monotonic() < deadline else None)
            learnt.append(replace(entry, content=content, last_seen=digest(file), modified_at=file.modified))
    ledger.remember(control, job.job_name, learnt)


def unloaded_files(planning: Planning, files: list[FileVersion]) -> list[FileVersion]:
    if planning.start is None or planning.start.date is None:
        return files
    entries = ledger.entries(planning.services.control, planning.job.job_name)
    watermark = planning.start.date.replace(tzinfo=UTC)
    return [file for file in files if not (entry := entry_of(file, entries)) or entry.loaded_at > watermark]


def _cut_off(planning: Planning, source: FileSource, files: tuple[FileVersion, ...]) -> tuple[str, ...]:
    entries = ledger.entries(planning.services.control, planning.job.job_name) if files else {}
    return tuple(
        file.name
        for file in files
        if (entry := entries.get(file.name)) and entry.open_line
        if file.size > (size := int(entry.open_line.split()[0])) and source.open_line(file, size) == entry.open_line
    )


def _expected_layout(planning: Planning) -> FileLayout | None:
    """Returns the layout to read the files with, or None to have it detected.

    Under masks, detection could bring in a new column, so the layout always includes the columns that were loaded
    before.
    """
    job, control = planning.job, planning.services.control
    given = given_layout(job.custom_properties)
    anew = planning.request.kind == "resync"
    layout = given if anew else ledger.recorded_layout(control, job)
    accepted = planning.state.get("accepted_schema")
    if not accepted or (layout is not None and layout != given):
        return layout
    # The first release recorded no layout, but the columns that it loaded say what the header is.
    if job.masks or not (anew or ledger.has_layout(control, job.job_name)):
        layout = layout or FileLayout(())
        loaded = (name for name in from_json(Shape, accepted).source_names if name not in layout.columns)
        return replace(layout, columns=(*layout.columns, *loaded))
    return layout


def _wait_or_error(planning: Planning, incomplete: list[str], waited: timedelta) -> Exception:
    job, glob = planning.job, planning.job.source_table
    if job.wait_for_file is None and incomplete:
        return ParameterError(f"{incomplete[0]} is not complete yet.", "Set wait_for_file.", parameter="wait_for_file")
    if job.wait_for_file is None:
        return ParameterError(
            f"no file that matches {glob} is there.",
            "Fix source_table, or set wait_for_file.",
            parameter="source_table",
        )
    if waited >= job.wait_for_file:
        return OceanloadError(
            f"no new, complete file matching {glob} arrived in {job.wait_for_file}.",
            "Ask its sender, or raise wait_for_file.",
            parameter="wait_for_file",
        )
    return NotYet(poll_interval(waited.total_seconds(), (job.wait_for_file - waited).total_seconds()))


def poll_interval(waited: float, left: float) -> float:
    """Returns the seconds until the next look for a file. The pause grows, so a long wait takes few workflow steps."""
    return round(min(max(waited / 5, 1), 300, left + 0.01), 2)

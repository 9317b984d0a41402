"""What is remembered of a job's files: which versions it has loaded, their layout, and how their lines were counted.

A ledger entry counts as loaded only while the watermark is at or past its run's `to_date`. So it takes effect when
the watermark moves, and setting the watermark back loads the files since then again.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from oceanload.control.database import Database
from oceanload.control.tables.files import file_layouts, file_ledger, file_lines
from oceanload.control.tables.runs import job_control
from oceanload.model.deliveries import Deliveries, Entry, Label, digest
from oceanload.model.file_labels import inherited_labels
from oceanload.model.file_layout import FileContent, FileLayout, LineCounts, given_layout
from oceanload.model.job import Job
from oceanload.model.plan import digest as digest_of
from oceanload.model.plan import from_json, to_json
from oceanload.model.runs import Run
from oceanload.model.tables import FileVersion

_LAYOUT_PROPERTIES = ("layout", "format", "delimiter", "header_row", "column_names", "sheet", "member")
_ledger = file_ledger.c


def entries(database: Database, job: str) -> dict[str, Entry]:
    """Returns the job's ledger entries by file name."""
    query = sa.select(file_ledger).where(_ledger.job_name == job).order_by(_ledger.to_date)
    last_load = sa.select(sa.func.max(_ledger.to_date)).where(_ledger.job_name == job).scalar_subquery()
    read_since = (
        sa.select(file_lines.c.file, file_lines.c.content)
        .join(job_control, job_control.c.run_id == file_lines.c.run_id)
        .where(job_control.c.job_name == job, job_control.c.to_date > last_load, file_lines.c.content.is_not(None))
        .order_by(job_control.c.to_date)
    )
    with database.reading() as connection:
        unloaded = {name: from_json(FileContent, content) for name, content in connection.execute(read_since)}
        return {row.file: _entry(row, unloaded.get(row.file)) for row in connection.execute(query)}


def _entry(row: sa.Row[Any], unloaded: FileContent | None = None) -> Entry:
    return Entry(
        row.file,
        row.digest,
        row.to_date.replace(tzinfo=UTC),
        row.arrived_at and row.arrived_at.replace(tzinfo=UTC),
        row.checksum,
        row.open_line,
        row.content and from_json(FileContent, row.content),
        row.last_seen,
        row.modified_at and row.modified_at.replace(tzinfo=UTC),
        bool(row.missing),
        bool(row.superseded),
        bool(row.overwritten),
        unloaded,
        from_json(tuple[Label, ...], row.former or "[]"),
    )


def stored_rows(database: Database, job: str) -> list[dict[str, Any]]:
    """Returns the job's entries as they are stored, in the order in which they were loaded."""
    query = sa.select(file_ledger).where(_ledger.job_name == job).order_by(_ledger.to_date, _ledger.digest)
    with database.reading() as connection:
        return [{str(name): value for name, value in row.items()} for row in connection.execute(query).mappings()]


def put_back(connection: sa.Connection, job: str, saved: Sequence[Mapping[str, Any]], only: bool = False) -> None:
    """Stores entries that were saved as JSON. With `only`, the job's other entries are deleted."""
    if only:
        connection.execute(file_ledger.delete().where(_ledger.job_name == job))
    if not saved:
        return
    moments = [column.name for column in file_ledger.c if isinstance(column.type, sa.DateTime)]
    parsed = [
        {**row, "job_name": job, **{name: datetime.fromisoformat(row[name]) for name in moments if row.get(name)}}
        for row in saved
    ]
    connection.execute(file_ledger.delete().where(*_one_version(job)), [{"version": row["digest"]} for row in saved])
    connection.execute(file_ledger.insert(), parsed)


def remember(database: Database, job: str, found: Sequence[Entry]) -> None:
    """Stores facts about loaded versions. The facts hold whatever becomes of the run, so the write is not fenced."""
    rows = [
        {
            "version": entry.digest,
            "last_seen": entry.last_seen,
            "content": entry.content and to_json(entry.content),
            "modified_at": _naive_utc(entry.modified_at),
        }
        for entry in found
    ]
    if rows:
        with database.writing() as connection:
            connection.execute(file_ledger.update().where(*_one_version(job)), rows)


def record(connection: sa.Connection, run: Run, files: Sequence[FileVersion], known: Deliveries, only: bool) -> None:
    """Replaces the ledger entries under these files' names.

    With `only`, the entries of all other files are deleted, because ODS no longer holds their rows.
    """
    superseded = {file: to_json(content) for file, content in known.superseded}
    names = {file.name for file in (*files, *superseded)} | {rename.old for rename in known.renames}
    stored = connection.execute(sa.select(file_ledger).where(_ledger.job_name == run.job_name)).all()
    if flags := [
        {"version": row.digest, "missing": known.missing[row.file]} for row in stored if row.file in known.missing
    ]:
        connection.execute(file_ledger.update().where(*_one_version(run.job_name)), flags)
    if outdated := [_entry(row) for row in stored if only or row.file in names]:
        versions = [{"version": entry.digest} for entry in outdated]
        connection.execute(file_ledger.delete().where(*_one_version(run.job_name)), versions)
    overwritten = set(known.overwritten)
    read = sa.select(file_lines.c.digest, file_lines.c.content).where(file_lines.c.run_id == run.run_id)
    contents = {row.digest: row.content for row in connection.execute(read)}
    loaded = {
        file.name: from_json(FileContent, text) if (text := contents.get(digest(file))) else None for file in files
    }
    former = inherited_labels(outdated, loaded, known, only) if run.job.incremental else {}
    rows = [
        {
            "job_name": run.job_name,
            "run_id": run.run_id,
            "to_date": run.to_date,
            "digest": digest(file),
            "file": file.name,
            "arrived_at": _naive_utc(file.modified),
            "checksum": known.checksums.get(file.name),
            "open_line": known.open_lines.get(file.name),
            "content": superseded.get(file) or contents.get(digest(file)),
            "modified_at": _naive_utc(known.modified.get(file.name)),
            "superseded": file in superseded,
            "overwritten": file.name in overwritten,
            "former": to_json(former[file.name]) if file.name in former else None,
        }
        for file in (*files, *superseded)
    ]
    if rows:
        connection.execute(file_ledger.insert(), rows)


def _one_version(job: str) -> tuple[sa.ColumnElement[bool], ...]:
    return _ledger.job_name == job, _ledger.digest == sa.bindparam("version")


def _naive_utc(moment: datetime | None) -> datetime | None:
    return moment and moment.astimezone(UTC).replace(tzinfo=None)


def recorded_layout(database: Database, job: Job) -> FileLayout | None:
    """Returns the layout that the job's last run recorded.

    If there is none, or a cell that decides the layout has changed since, returns the layout in `custom_properties`.
    """
    own = file_layouts.c.job_name == job.job_name, file_layouts.c.basis == _layout_basis(job)
    with database.reading() as connection:
        text = connection.scalar(sa.select(file_layouts.c.layout).where(*own))
    return from_json(FileLayout, text) if text else given_layout(job.custom_properties)


def has_layout(database: Database, job: str) -> bool:
    """Whether any run of the job has recorded a layout, even one that is out of date."""
    with database.reading() as connection:
        return connection.scalar(sa.select(file_layouts.c.basis).where(file_layouts.c.job_name == job)) is not None


def record_layout(connection: sa.Connection, job: Job, layout: FileLayout) -> None:
    connection.execute(file_layouts.delete().where(file_layouts.c.job_name == job.job_name))
    connection.execute(
        file_layouts.insert(), {"job_name": job.job_name, "basis": _layout_basis(job), "layout": to_json(layout)}
    )


def _layout_basis(job: Job) -> str:
    deciding = [job.custom_properties.get(name) for name in _LAYOUT_PROPERTIES]
    # Only a job that sets `records` has it in the digest, so the digests that are stored stay valid.
    deciding += filter(None, [job.custom_properties.get("records")])
    return digest_of([job.connection[0].lower(), job.source_table.lower(), *deciding])


def record_lines(
    connection: sa.Connection, run: Run, read: Mapping[FileVersion, tuple[LineCounts, FileContent | None]]
) -> None:
    """Stores the line counts of the files. A file that is read again after an interrupted call is counted once."""
    rows = [
        {"run_id": run.run_id, "digest": digest(file), "file": file.name, "content": content and to_json(content)}
        | asdict(lines)
        for file, (lines, content) in read.items()
    ]
    same = file_lines.c.run_id == run.run_id, file_lines.c.digest == sa.bindparam("version")
    connection.execute(file_lines.delete().where(*same), [{"version": row["digest"]} for row in rows])
    connection.execute(file_lines.insert(), rows)


def line_counts(database: Database, run_id: str) -> dict[str, LineCounts]:
    """Returns a run's line counts by file name."""
    counts = [file_lines.c[kind.name] for kind in fields(LineCounts)]
    query = sa.select(file_lines.c.file, *counts).where(file_lines.c.run_id == run_id)
    with database.reading() as connection:
        return {name: LineCounts(*numbers) for name, *numbers in sorted(map(tuple, connection.execute(query)))}

"""What is remembered of a job's files: which versions it has loaded, their layout, and how their lines were counted.

A ledger entry counts as loaded only while the watermark is at or past its run's `to_date`. So it takes effect when
the watermark moves, and setting the watermark back loads the files since then again.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from datetime import UTC, datetime
from typing import Any

from oceanload.control.connection import Connection, Record
from oceanload.control.database import Database
from oceanload.control.tables.files import file_layouts, file_ledger, file_lines
from oceanload.model.deliveries import Deliveries, Entry, Label, digest
from oceanload.model.file_labels import inherited_labels
from oceanload.model.file_layout import FileContent, FileLayout, LineCounts, given_layout
from oceanload.model.job import Job
from oceanload.model.plan import digest as digest_of
from oceanload.model.plan import from_json, to_json
from oceanload.model.runs import Run
from oceanload.model.tables import FileVersion

_LAYOUT_PROPERTIES = ("layout", "format", "delimiter", "header_row", "column_names", "sheet", "member")
_OF_JOB = f"{file_ledger.select} WHERE job_name = :job"
_ONE_VERSION = "job_name = :job_name AND digest = :digest"
_DELETE = f"DELETE FROM file_ledger WHERE {_ONE_VERSION}"


def entries(database: Database, job: str) -> dict[str, Entry]:
    """Returns the job's ledger entries by file name."""
    read_since = (
        "SELECT file, content FROM file_lines JOIN job_control ON job_control.run_id = file_lines.run_id "
        "WHERE job_name = :job AND to_date > (SELECT MAX(to_date) FROM file_ledger WHERE job_name = :job) "
        "AND content IS NOT NULL ORDER BY to_date"
    )
    with database.reading() as connection:
        unloaded = {row["file"]: from_json(FileContent, row["content"]) for row in connection.rows(read_since, job=job)}
        rows = connection.rows(f"{_OF_JOB} ORDER BY to_date", job=job)
    return {row["file"]: _entry(row, unloaded.get(row["file"])) for row in rows}


def _entry(row: Record, unloaded: FileContent | None = None) -> Entry:
    return Entry(
        row["file"],
        row["digest"],
        row["to_date"].replace(tzinfo=UTC),
        row["arrived_at"] and row["arrived_at"].replace(tzinfo=UTC),
        row["checksum"],
        row["open_line"],
        row["content"] and from_json(FileContent, row["content"]),
        row["last_seen"],
        row["modified_at"] and row["modified_at"].replace(tzinfo=UTC),
        bool(row["missing"]),
        bool(row["superseded"]),
        bool(row["overwritten"]),
        unloaded,
        from_json(tuple[Label, ...], row["former"] or "[]"),
    )


def stored_rows(database: Database, job: str) -> list[dict[str, Any]]:
    """Returns the job's entries as they are stored, in the order in which they were loaded."""
    with database.reading() as connection:
        return connection.rows(f"{_OF_JOB} ORDER BY to_date, digest", job=job)


def put_back(connection: Connection, job: str, saved: Sequence[Mapping[str, Any]], only: bool = False) -> None:
    """Stores entries that were saved as JSON. With `only`, the job's other entries are deleted."""
    if only:
        connection.execute("DELETE FROM file_ledger WHERE job_name = :job", job=job)
    moments = [name for name, kind in file_ledger.columns.items() if kind == "time"]
    parsed = [
        {**row, "job_name": job, **{name: datetime.fromisoformat(row[name]) for name in moments if row.get(name)}}
        for row in saved
    ]
    connection.execute_many(_DELETE, parsed)
    connection.insert(file_ledger, *parsed)


def remember(database: Database, job: str, found: Sequence[Entry]) -> None:
    """Stores facts about loaded versions. The facts hold whatever becomes of the run, so the write is not fenced."""
    rows = [
        {
            "job_name": job,
            "digest": entry.digest,
            "seen": entry.last_seen,
            "content": entry.content and to_json(entry.content),
            "modified": _naive_utc(entry.modified_at),
        }
        for entry in found
    ]
    if rows:
        facts = "last_seen = :seen, content = :content, modified_at = :modified"
        with database.writing() as connection:
            connection.execute_many(f"UPDATE file_ledger SET {facts} WHERE {_ONE_VERSION}", rows)


def record(connection: Connection, run: Run, files: Sequence[FileVersion], known: Deliveries, only: bool) -> None:
    """Replaces the ledger entries under these files' names.

    With `only`, the entries of all other files are deleted, because ODS no longer holds their rows.
    """
    superseded = {file: to_json(content) for file, content in known.superseded}
    names = {file.name for file in (*files, *superseded)} | {rename.old for rename in known.renames}
    stored = connection.rows(_OF_JOB, job=run.job_name)
    flagged = [row | {"missing": known.missing[row["file"]]} for row in stored if row["file"] in known.missing]
    connection.execute_many(f"UPDATE file_ledger SET missing = :missing WHERE {_ONE_VERSION}", flagged)
    outdated = [row for row in stored if only or row["file"] in names]
    connection.execute_many(_DELETE, outdated)
    overwritten = set(known.overwritten)
    read = connection.rows("SELECT digest, content FROM file_lines WHERE run_id = :run", run=run.run_id)
    contents = {row["digest"]: row["content"] for row in read}
    loaded = {
        file.name: from_json(FileContent, text) if (text := contents.get(digest(file))) else None for file in files
    }
    former = inherited_labels(list(map(_entry, outdated)), loaded, known, only) if run.job.incremental else {}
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
    connection.insert(file_ledger, *rows)


def _naive_utc(moment: datetime | None) -> datetime | None:
    return moment and moment.astimezone(UTC).replace(tzinfo=None)


def recorded_layout(database: Database, job: Job) -> FileLayout | None:
    """Returns the layout that the job's last run recorded.

    If there is none, or a cell that decides the layout has changed since, returns the layout in `custom_properties`.
    """
    query = "SELECT layout FROM file_layouts WHERE job_name = :job AND basis = :basis"
    with database.reading() as connection:
        text = connection.value(query, job=job.job_name, basis=_layout_basis(job))
    return from_json(FileLayout, text) if text else given_layout(job.custom_properties)


def has_layout(database: Database, job: str) -> bool:
    """Whether any run of the job has recorded a layout, even one that is out of date."""
    with database.reading() as connection:
        return bool(connection.rows("SELECT 1 FROM file_layouts WHERE job_name = :job", job=job))


def record_layout(connection: Connection, job: Job, layout: FileLayout) -> None:
    connection.execute("DELETE FROM file_layouts WHERE job_name = :job", job=job.job_name)
    connection.insert(file_layouts, {"job_name": job.job_name, "basis": _layout_basis(job), "layout": to_json(layout)})


def _layout_basis(job: Job) -> str:
    deciding = [job.custom_properties.get(name) for name in _LAYOUT_PROPERTIES]
    # Only a job that sets `records` has it in the digest, so the digests that are stored stay valid.
    deciding += filter(None, [job.custom_properties.get("records")])
    return digest_of([job.connection[0].lower(), job.source_table.lower(), *deciding])


def record_lines(
    connection: Connection, run: Run, read: Mapping[FileVersion, tuple[LineCounts, FileContent | None]]
) -> None:
    """Stores the line counts of the files. A file that is read again after an interrupted call is counted once."""
    rows = [
        {"run_id": run.run_id, "digest": digest(file), "file": file.name, "content": content and to_json(content)}
        | asdict(lines)
        for file, (lines, content) in read.items()
    ]
    connection.execute_many("DELETE FROM file_lines WHERE run_id = :run_id AND digest = :digest", rows)
    connection.insert(file_lines, *rows)


def line_counts(database: Database, run_id: str) -> dict[str, LineCounts]:
    """Returns a run's line counts by file name."""
    counts = ", ".join(f'"{kind.name}"' for kind in fields(LineCounts))
    with database.reading() as connection:
        rows = connection.rows(f"SELECT file, {counts} FROM file_lines WHERE run_id = :run", run=run_id)
    return {name: LineCounts(*numbers) for name, *numbers in sorted(tuple(row.values()) for row in rows)}

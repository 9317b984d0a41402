"""Reads, as text for display, the rows that a job has loaded, removed, archived, held or rejected."""

from collections.abc import Iterable

import pyarrow as pa

from oceanload.control import masks as stored_masks
from oceanload.load import registry
from oceanload.model import masks, names
from oceanload.model.drift import Shape
from oceanload.model.job import Job
from oceanload.model.plan import from_json
from oceanload.model.tables import Table
from oceanload.operate import row_history
from oceanload.runtime.frozen import frozen
from oceanload.services import Services
from oceanload.values.arrow import as_text

MOST_ROWS = 100
LONGEST_VALUE = 300


@frozen
class Grid:
    columns: list[str]
    rows: list[tuple[str | None, ...]]


NO_ROWS = Grid([], [])


def grid_of(columns: list[str], batches: Iterable[pa.RecordBatch], limit: int) -> Grid:
    rows: list[tuple[str | None, ...]] = []
    for batch in batches:
        texts = (as_text(batch[name][: limit - len(rows)]).to_pylist() for name in columns)
        rows += [tuple(text and text[:LONGEST_VALUE] for text in row) for row in zip(*texts, strict=True)]
        if len(rows) == limit:
            break
    return Grid(columns, rows)


def loaded(services: Services, job: Job, limit: int = MOST_ROWS) -> Grid:
    """Some rows of ODS, in no order. BigQuery bills nothing for them."""
    stored = services.warehouse.describe(job.ods_table)
    if stored is None:
        return NO_ROWS
    batches = list(services.warehouse.head(job.ods_table, limit))
    meta = filter(stored.find, (names.IS_CURRENT, names.DELETED_DATE, names.ARCHIVED_DATE))
    used = [name for name in meta if any(batch[name].null_count < len(batch) for batch in batches)]
    return grid_of([*_data_columns(services, job, stored), *used], batches, limit)


def removed(services: Services, job: Job) -> Grid:
    """Return the rows that were removed because the source deleted them, newest first."""
    if job.ods_mode == "history":
        return _from_feed(services, job, f"{names.CHANGE} = 'delete'", names.CHANGED_AT)
    if job.delete_policy == "soft":
        return marked_rows(services, job, names.DELETED_DATE)
    return _select(services, job, job.deleted_table, f"ORDER BY {names.DELETED_DATE} DESC", (names.DELETED_DATE,))


def marked_rows(services: Services, job: Job, mark: str) -> Grid:
    """Return the rows that stay in ODS with the date column `mark` set, newest first. They are read from the feed."""
    feed = services.warehouse.describe(job.changes_table)
    if feed is None or not registry.is_feed(feed):
        return NO_ROWS
    rows = row_history.marked_rows(services.warehouse.sql, feed, row_history.key_of(services, job), mark)
    return _select(services, job, feed.name, f"ORDER BY {mark} DESC", (mark,), rows=f"({rows})")


def _from_feed(services: Services, job: Job, where: str, newest_by: str) -> Grid:
    if not registry.is_feed(services.warehouse.describe(job.changes_table)):
        return NO_ROWS
    return _select(services, job, job.changes_table, f"WHERE {where} ORDER BY {newest_by} DESC", (newest_by,))


def held(services: Services, job: Job, limit: int = MOST_ROWS) -> Grid:
    """The rows that wait for a person to allow their removal, in no order. BigQuery bills nothing for them."""
    stored = services.warehouse.describe(registry.held_table(job))
    if stored is None:
        return NO_ROWS
    return grid_of(_data_columns(services, job, stored), list(services.warehouse.head(stored.name, limit)), limit)


def rejects(services: Services, job: Job) -> Grid:
    """Return the rejects, newest first. A reason may quote a value, so reasons are hidden while a mask is pending."""
    rest, reason = f"ORDER BY {names.REJECTED_DATE} DESC", () if unapplied_masks(services, job) else (names.REASON,)
    return _select(services, job, job.rejects_table, rest, reason, (names.FILE, names.LINE))


def unapplied_masks(services: Services, job: Job) -> set[str]:
    """The job's masked columns that may still be stored in the clear, in lower case."""
    return set(masks.due(job, stored_masks.read(services.control, job.job_name).applied)) if job.masks else set()


def _select(
    services: Services,
    job: Job,
    table: str,
    rest: str,
    before: tuple[str, ...] = (),
    after: tuple[str, ...] = (),
    rows: str | None = None,
) -> Grid:
    """Query `table` for a grid. If `rows` is given, that subquery with the same columns is read instead."""
    stored, sql = services.warehouse.describe(table), services.warehouse.sql
    columns = [*before, *_data_columns(services, job, stored), *after] if stored else []
    if not columns:
        return NO_ROWS
    query = f"SELECT {', '.join(map(sql.quote, columns))} FROM {rows or sql.table(table)} {rest} LIMIT {MOST_ROWS}"
    return grid_of(columns, list(services.warehouse.query(query)), MOST_ROWS)


def _data_columns(services: Services, job: Job, stored: Table) -> list[str]:
    """Return the data columns to show. A masked column is hidden until its mask is applied to all stored data."""
    masked = unapplied_masks(services, job)
    hidden = {names.legal_name(name).lower() for name in masked}
    if accepted := masked and services.runs.state(job.job_name).get("accepted_schema"):
        shape = from_json(Shape, accepted)
        hidden |= {f.name.lower() for f in (*shape.fields, *shape.retained) if f.source.name.lower() in masked}
    return [c.name for c in stored.columns if not c.name.startswith("meta_") and c.name.lower() not in hidden]

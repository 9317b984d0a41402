"""Tries a change to the parameters before it is saved: what would fail, and what the next runs would do."""

from collections.abc import Iterable, Mapping
from dataclasses import field

from oceanload.authoring.check.all_tables import check_jobs, other_problems
from oceanload.authoring.check.consequences import cells_of, changed_jobs, find_consequences
from oceanload.authoring.check.jobs import check_job
from oceanload.authoring.remarks import Remark
from oceanload.extract import connect
from oceanload.model.catalog import Catalog
from oceanload.model.events import abbreviate_names
from oceanload.model.job import parse_job
from oceanload.model.names import WATERMARKS
from oceanload.runtime import references
from oceanload.runtime.errors import OceanloadError, Unavailable, explain
from oceanload.runtime.frozen import frozen
from oceanload.services import Services

_KEY_PARAMETERS = (
    *("connection", "source_table", "source_query", "filter", "columns", "key_columns", "column_types"),
    *("on_duplicate_key", "custom_properties", "enabled"),
)


@frozen
class Trial:
    """The result of trying a change. Each problem and warning starts with the names of the jobs that it concerns."""

    problems: list[Remark] = field(default_factory=list)
    warnings: list[Remark] = field(default_factory=list)
    """The consequences for stored data come first."""
    notes: list[str] = field(default_factory=list)


def try_changes(services: Services, before: Catalog, after: Catalog, most_jobs: int | None = None) -> Trial:
    """Check the enabled jobs that differ between `before` and `after`, and the other parameter tables.

    Only the first `most_jobs` jobs are checked against their sources. The rest, and any job whose source is
    unreachable, are checked offline.
    """
    jobs = [name for name in changed_jobs(before, after) if after.valid_values(name, "enabled").get("enabled", True)]
    unreached = _unreachable_jobs(services, after, jobs[:most_jobs])
    live = {name: key_may_differ(before, after, name) for name in jobs[:most_jobs] if name not in unreached}
    reports = check_jobs(services, after, live) if live else []
    reports += [check_job(services, after, name, offline=True) for name in jobs if name not in live]
    known = other_problems(before)
    others = [Remark(text).at(name) for name, text in other_problems(after) if (name, text) not in known]
    warnings = [
        *merge_job_remarks(find_consequences(services, before, after).by_job),
        *merge_job_remarks({report.job: report.warnings for report in reports}),
        *merge_job_remarks(
            {name: [Remark(f"not tested against its source, because {why}")] for name, why in unreached.items()}
        ),
    ]
    untested = f"Only {most_jobs} of the {len(jobs):,} jobs that this changes were tested against their sources."
    return Trial(
        merge_job_remarks({report.job: report.problems for report in reports}) + others,
        list(dict.fromkeys(warnings)),
        [untested] if most_jobs and len(jobs) > most_jobs else [],
    )


def key_may_differ(before: Catalog, after: Catalog, job: str) -> bool:
    """Whether an edit could change which rows share a key.

    The search for duplicate keys may scan the source, so it is skipped for other edits, such as a new owner or
    schedule.
    """
    old, new = cells_of(before, job), cells_of(after, job)
    return any(old.get(column) != new.get(column) for column in _KEY_PARAMETERS)


def merge_job_remarks(remarks: Mapping[str, Iterable[Remark]]) -> list[Remark]:
    """Merge the remarks that several jobs share, and prefix each remark with the names of its jobs."""
    alike: dict[Remark, list[str]] = {}
    for job, own in remarks.items():
        for remark in own:
            alike.setdefault(remark, []).append(job)
    return [remark.at(abbreviate_names(jobs)) for remark, jobs in alike.items()]


def _unreachable_jobs(services: Services, catalog: Catalog, jobs: list[str]) -> dict[str, str]:
    """The jobs that cannot be tested from here, with the reason. Each connection is tried once."""
    try:
        if jobs:
            services.warehouse.describe(WATERMARKS)
    except OceanloadError as error:
        return dict.fromkeys(jobs, f"the warehouse cannot be reached: {explain(error)}")
    reasons: dict[tuple[str | None, ...], str | None] = {}
    found = {}
    for name in jobs:
        cells = {column: cells_of(catalog, name).get(column) for column in ("connection", "credentials")}
        if (way := tuple(cells.values())) not in reasons:
            reasons[way] = _why_unreachable(catalog, cells)
        if reason := reasons[way]:
            found[name] = reason
    return found


def _why_unreachable(catalog: Catalog, cells: Mapping[str, str | None]) -> str | None:
    """Return the error if a secret cannot be read from here or the server does not answer, and otherwise None.

    Any other error is left for `check_job` to report.
    """

    def reach(connection: str, _: list[str]) -> None:
        for name in filter(None, (connection, job.credentials)):
            url = catalog.row("connections", name, "connection").get("url") or ""
            try:
                references.resolve(url)
            except OceanloadError as error:
                raise Unavailable(error.cause) from error
        with connect.open_connection(catalog, connection, job) as source:
            source.clock()

    try:
        job = parse_job({"job_name": "any", "source_table": "*", **cells})
        connect.first_available(job, reach)
    except OceanloadError as error:
        return explain(error) if isinstance(error, Unavailable) else None
    return None

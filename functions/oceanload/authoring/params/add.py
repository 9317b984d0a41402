"""Proposes a job for each table, pattern of tables, glob of files or query, and writes the rows."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import field, replace

from oceanload.authoring.params.changes import Change, apply
from oceanload.authoring.params.file_types import propose_types
from oceanload.control.parameters import PARAMETER_TABLES, deleted_jobs
from oceanload.extract.connect import open_connection
from oceanload.model.catalog import Catalog
from oceanload.model.cells import items, names
from oceanload.model.membership import items_named
from oceanload.model.rows import Row, values_or_raise
from oceanload.operate.onboarding import patterns
from oceanload.operate.onboarding.new_tables import require_tables
from oceanload.operate.onboarding.proposals import propose
from oceanload.operate.onboarding.survey import Proposal, Survey, connection_cell, existing, surveying
from oceanload.runtime.errors import ParameterError, did_you_mean, explain
from oceanload.runtime.frozen import frozen
from oceanload.services import Services
from oceanload.sources.base import FileSource
from oceanload.steps.unmasking import deleted_job_with_masks

_EXTENSION = re.compile(
    r"(\.(csv|tsv|txt|xls[xm]?|jsonl|ndjson|json|parquet))?(\.(gz|bz2|xz|zst|zip))?$", re.IGNORECASE
)


@frozen
class Added:
    proposals: list[Proposal]
    unreadable: list[str] = field(default_factory=list)
    """A message for each table that a pattern matched and that could not be read."""


def add_jobs(
    services: Services,
    connection: str,
    tables: Sequence[str],
    follow: str | None = None,
    dry_run: bool = False,
    exclude: Sequence[str] = (),
    properties: str = "",
) -> Added:
    """Propose a job for each table or pattern, and write the new rows unless `dry_run` is set.

    With `follow`, the jobs join the group of that name, and the group stores the patterns. `properties` is the text of
    `custom_properties`.
    """
    catalog, changes = services.catalog(), []
    cells = _shared_cells(catalog, connection, properties)
    if follow is not None:
        before = catalog.find("job_groups", follow)
        group = _group_with_patterns(catalog, before or {"name": follow.strip()}, cells, tables, exclude)
        changes = [_change("job_groups", before, group)] if group != before else []
        others = [row for row in catalog.tables["job_groups"] if row is not before]
        catalog = Catalog({**catalog.tables, "job_groups": [*others, group]})
        follow, cells, exclude = group["name"], {}, items(group.get("exclude_tables", ""))
    with surveying(catalog, cells, follow) as survey:
        if follow:
            require_tables(survey)
        added = Added(with_former_masks(services, _proposals(survey, tables, exclude)), survey.unreadable)
    if not dry_run:
        apply(services.control, changes + as_changes(added.proposals))
    return added


def add_query(
    services: Services, connection: str, name: str, query: str, dry_run: bool = False, properties: str = ""
) -> Added:
    """Add one job that loads a query. The job's name is built from the connection and `name`."""
    catalog = services.catalog()
    cells = _shared_cells(catalog, connection, properties) | {"source_query": query.strip()}
    with surveying(catalog, cells) as survey:
        same = (row for row in survey.jobs if row.get("source_query") == cells["source_query"])
        if row := next(same, None):
            return Added([existing(row)])
        table = survey.source.describe(survey.job.source_table)
        proposed, notes = propose(table, survey.source, survey.job)
        (proposal,) = with_former_masks(services, [survey.new_job(name, proposed, [*notes, *table.notes])])
    if not dry_run:
        apply(services.control, as_changes([proposal]))
    return Added([proposal])


def propose_jobs(catalog: Catalog, connection: str, tables: Sequence[str], properties: str = "") -> list[Proposal]:
    """Propose jobs without writing them. To write them, pass the result through `as_changes` to `changes.apply`."""
    with surveying(catalog, _shared_cells(catalog, connection, properties)) as survey:
        return _proposals(survey, tables, ())


def with_former_masks(services: Services, proposals: Sequence[Proposal]) -> list[Proposal]:
    """Give each new job the masks of a deleted job with the same source, so it loads no clear values by accident."""
    deleted = deleted_jobs(services.control)

    def masked(proposal: Proposal) -> Proposal:
        if proposal.exists or not (former := deleted_job_with_masks(proposal.cells, deleted)):
            return proposal
        masks = "; ".join(dict.fromkeys([*items(former["masks"] or ""), *items(proposal.cells.get("masks", ""))]))
        note = f"it has the masks of the deleted job {former['job_name']}, which read the same: {former['masks']}."
        return replace(proposal, cells=proposal.cells | {"masks": masks}, notes=[*proposal.notes, note])

    return list(map(masked, proposals))


def as_changes(proposals: Sequence[Proposal]) -> list[Change]:
    return [_change("job_parameters", None, proposal.cells) for proposal in proposals if not proposal.exists]


def _change(table: str, before: Row | None, after: dict[str, str]) -> Change:
    key = {column: after[column] for column in PARAMETER_TABLES[table].key}
    pairs = {column: ((before or {}).get(column) or "", text) for column, text in after.items() if column not in key}
    return Change(table, key, before is None, {column: pair for column, pair in pairs.items() if pair[0] != pair[1]})


def _shared_cells(catalog: Catalog, connection: str, properties: str) -> dict[str, str]:
    cells = {"connection": connection_cell(catalog, connection), "custom_properties": properties.strip()}
    return {column: text for column, text in cells.items() if text}


def _group_with_patterns(
    catalog: Catalog, before: Row, cells: dict[str, str], tables: Sequence[str], exclude: Sequence[str]
) -> dict[str, str]:
    """Return the group's row, with `tables` and `exclude` added to the patterns that it already has."""
    group = {column: text for column, text in before.items() if text}
    name, is_new = group.get("name", ""), catalog.find("job_groups", before.get("name") or "") is None
    if not re.fullmatch(r"[^\x00-\x1f]{1,128}", name):
        raise ParameterError("a group's name is one line of at most 128 characters.", "Name another group.")
    if is_new and (taken := items_named(catalog, name)):
        raise ParameterError(f"{name} is the name of a {taken[0].action}.", "Give the group another.")
    inherited = {} if is_new else catalog.inherited(name)
    if "connection" in inherited and names(inherited["connection"])[0].lower() != names(cells["connection"])[0].lower():
        raise ParameterError(f"group {name} reads from {inherited['connection']}.", "Name another group.")
    if not is_new and cells.get("custom_properties") not in (None, inherited.get("custom_properties")):
        raise ParameterError(f"other custom_properties would change all jobs of {name}.", "Edit the group's row.")
    group |= {column: text for column, text in cells.items() if column not in inherited}
    for column, given in (("tables", tables), ("exclude_tables", exclude)):
        if split := [pattern for pattern in given if items(pattern) != [pattern.strip()]]:
            raise ParameterError(f"{split[0]!r} is not one pattern.", "Give each as an argument of its own.")
        had = items(group.get(column, ""))
        if more := [pattern for pattern in dict.fromkeys(map(str.strip, given)) if pattern not in had]:
            group[column] = ", ".join(had + more)
    values_or_raise(({}, PARAMETER_TABLES["job_groups"].problems(group)))
    return group


def _proposals(survey: Survey, tables: Sequence[str], exclude: Sequence[str]) -> list[Proposal]:
    """Propose jobs for all the names and patterns. Raise if any of them finds no table, so that no job is added."""
    proposals, problems = dict[str, Proposal](), []
    for text in dict.fromkeys(table.strip() for table in tables):
        try:
            for proposal in _propose_for_name(survey, text, exclude):
                proposals.setdefault(proposal.cells["job_name"], proposal)
        except ParameterError as error:
            problems.append(explain(error, text))
    if problems or not proposals:
        raise ParameterError("\n".join(problems or survey.unreadable) or "every table is excluded.")
    return list(proposals.values())


def _propose_for_name(survey: Survey, text: str, exclude: Sequence[str]) -> list[Proposal]:
    source = survey.source
    if isinstance(source, FileSource):
        return [_propose_for_glob(survey, source, text)]
    if not patterns.is_pattern(text):
        name = source.describe(text).name
        return [existing(row) if (row := survey.job_of(name)) else survey.proposed(name)]
    if found := patterns.matching(source, text):
        return survey.matched(patterns.without(source, found, exclude))
    raise ParameterError(f"no table matches{did_you_mean(text.strip('*?'), source.tables())}.", "Correct the pattern.")


def _propose_for_glob(survey: Survey, source: FileSource, glob: str) -> Proposal:
    """Propose a job for a glob. It is a full refresh, because no file tells if later files add to it or replace it."""
    if row := next((row for row in survey.jobs if (row.get("source_table") or "").lower() == glob.lower()), None):
        return replace(existing(row), notes=_missing_types(survey.catalog, row))
    table = source.describe(glob)
    key = propose(table, source, survey.job)[0].get("key_columns", "")
    typed, notes = propose_types(source, table, survey.job)
    cells = {"source_table": glob} | typed | {"key_columns": key}
    return survey.new_job(_EXTENSION.sub("", glob, count=1), cells, [*notes, *table.notes])


def _missing_types(catalog: Catalog, row: Row) -> list[str]:
    """Suggest `column_types` for an existing file job that has none, such as a job written to set an encoding."""
    with suppress(ParameterError):
        job = catalog.job(row["job_name"] or "")
        with open_connection(catalog, job.connection[0], job) as source:
            if isinstance(source, FileSource) and not job.column_types:
                cells, _ = propose_types(source, source.describe(job.source_table), job)
                if proposed := cells.get("column_types"):
                    return [f"it has no column_types, and its files suggest: {proposed}"]
    return []

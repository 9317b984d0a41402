"""What a run has to read: one module for each way of finding changes. To add one, list it here."""

from collections.abc import Iterator
from importlib import import_module
from typing import Any

from oceanload.changes.base import Finder, Reconciler, Way
from oceanload.changes.planning import Planning
from oceanload.model.plan import Plan
from oceanload.model.position import Position
from oceanload.model.via import ChangeDocuments, DeltaLinks, Header
from oceanload.runtime.lazy import defer_modules
from oceanload.sources.base import FileSource

defer_modules(__name__)

_FINDERS = {
    "header": "header.ThroughHeader",
    "change_documents": "change_documents.ThroughChangeDocuments",
    "delta_links": "delta_links.ThroughDeltaLinks",
    "files": "files.Files",
    "delta_columns": "delta_columns.DeltaColumns",
    "everything": "full_read.Everything",
}
"""Each way's `module.Class` in this package, by its name. A module is imported only when a run uses it."""
_RECONCILERS = {"row_versions": "row_versions.RowVersions", "signatures": "signatures.Signatures"}
_VIA = {Header: "header", ChangeDocuments: "change_documents", DeltaLinks: "delta_links"}


def choose_finder(planning: Planning) -> Finder:
    job = planning.job
    if job.via:
        name = _VIA[type(job.via)]
    elif isinstance(planning.source, FileSource):
        name = "files"
    else:
        name = "delta_columns" if job.incremental and job.delta_columns else "everything"
    finder: Finder = _way(name, planning.position)
    return finder


def reconcilers(position: Position) -> Iterator[Reconciler]:
    """Yields the reconcilers, cheapest first. After its finder, an incremental run uses the first that can plan."""
    return (_way(name, position) for name in _RECONCILERS)


def finder_of(plan: Plan, position: Position) -> Finder | None:
    return next((_way(name, position) for name in _FINDERS if name in plan.ways), None)


def ways_of(plan: Plan, position: Position) -> list[Way]:
    """Returns the plan's ways of finding changes, the finder first."""
    return [_way(name, position) for name in (*_FINDERS, *_RECONCILERS) if name in plan.ways]


def _way(name: str, position: Position) -> Any:
    """Makes the way of that name, with the position that it stored last."""
    module, _, kind = (_FINDERS | _RECONCILERS)[name].partition(".")
    return getattr(import_module(f"{__name__}.{module}"), kind)(position.ways.get(name))

"""What the pages share."""

from typing import Any, Generic, TypeVar

from flask import current_app, g, request, url_for
from werkzeug.exceptions import Forbidden

from oceanload.console.access import Access
from oceanload.console.launch import Launcher
from oceanload.runtime.frozen import frozen
from oceanload.services import Services

PAGE_SIZE = 50
T = TypeVar("T")


@frozen
class Console:
    services: Services
    access: Access
    launcher: Launcher


def console() -> Console:
    found: Console = current_app.extensions["console"]
    return found


def services() -> Services:
    return console().services


def require_editor() -> None:
    if not g.person.can_edit:
        raise Forbidden(f"{g.person.name} may view the console. This is for its editors.")


def search_text() -> str:
    return request.args.get("q", "").strip()


def offset(size: int = PAGE_SIZE) -> int:
    return (min(max(request.args.get("page", 1, type=int), 1), 10**6) - 1) * size


@frozen
class Page(Generic[T]):
    items: list[T]
    first: int
    total: int | None
    previous: str | None
    next: str | None


def page_from(rest: list[T], total: int | None = None, size: int = PAGE_SIZE) -> Page[T]:
    """Build the current page. `rest` has the items from `offset()` on, with at least one extra if a page follows."""
    number = offset(size) // size + 1

    def link(to: int) -> str:
        kept: dict[str, Any] = {
            name: request.args[name] for name in ("q", "show", "name", "connection") if name in request.args
        }
        return url_for(request.endpoint or "", **(request.view_args or {}) | kept, page=to)

    previous, following = link(number - 1) if number > 1 else None, link(number + 1) if len(rest) > size else None
    return Page(rest[:size], offset(size) + 1, total, previous, following)


def page_of(items: list[T]) -> Page[T]:
    return page_from(items[offset() :], len(items))

"""Requests to an OData service, and the pages that it answers with."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlencode, urljoin

from oceanload.runtime.errors import OceanloadError, ParameterError, Unavailable
from oceanload.runtime.frozen import frozen
from oceanload.sources.odata.metadata import Metadata
from oceanload.sources.replies import Unreadable, parse_json, parse_xml
from oceanload.sources.web import LONGEST_WAIT_SECONDS, Reply, WebService

_V2 = {"Accept": "application/json", "DataServiceVersion": "2.0", "MaxDataServiceVersion": "2.0"}
_V4 = {"Accept": "application/json;odata.metadata=minimal;IEEE754Compatible=true", "OData-MaxVersion": "4.0"}
_PATH_SIGNS = "/$()',=%"
MOST_EMPTY_PAGES = 1000
PREPARING_SECONDS = 1800
"""The longest wait for a reply that the service is still preparing."""
_POLL_SECONDS = 10

Rows = list[dict[str, Any]]


class QueryRefused(ParameterError):
    """The service does not understand or offer what was asked."""


class Gone(ParameterError):
    """HTTP 410, which a service answers to a link that has expired."""


@frozen
class Page:
    rows: Rows
    link: str | None
    """The link to the next page."""
    delta_link: str | None
    prefer: str
    """The preferences that the request stated."""
    applied: str
    """The preferences that the service says it followed."""


class Service:
    def __init__(self, web: WebService) -> None:
        self._web = web
        self.root = web.root.removesuffix("/$metadata")
        self._dated: tuple[datetime, float] | None = None

    @cached_property
    def metadata(self) -> Metadata:
        url = f"{self.root}/$metadata"
        return Metadata(parse_xml(self._get(url, {"Accept": "application/xml"}).body, url), url)

    def clock(self) -> datetime | None:
        """Returns the `Date` header of the last reply, plus the time that has passed since."""
        if not self.metadata or self._dated is None:
            return None
        moment, received = self._dated
        return moment + timedelta(seconds=int(time.monotonic() - received))

    def url(self, path: str, options: Mapping[str, str | int]) -> str:
        query = urlencode({name: text for name, text in options.items() if text}, safe="$,", quote_via=quote)
        return f"{self.root}/{quote(path, safe=_PATH_SIGNS)}?{query}"

    def query(self, entity_set: str, options: Mapping[str, str | int], page_rows: int) -> Page:
        return self.page(self.url(entity_set, options), f"odata.maxpagesize={page_rows}")

    def chain(self, page: Page) -> Iterator[Page]:
        """The page, and those that its links lead to."""
        seen: set[int] = set()
        empty = 0
        yield page
        while page.link:
            empty = 0 if page.rows else empty + 1
            if hash(page.link) in seen or empty > MOST_EMPTY_PAGES:
                raise OceanloadError(f"the pages of {self.root} never end.", "Have the service corrected.")
            seen.add(hash(page.link))
            page = self.page(page.link, page.prefer)
            yield page

    def count(self, entity_set: str, condition: str) -> int | None:
        """Returns the number of rows that meet the condition, or None if the service cannot count."""
        url = self.url(f"{entity_set}/$count", {"$filter": condition})
        reply = self._web.request(url, {"Accept": "text/plain, */*"})
        text = reply.body.decode("utf-8-sig", "replace").strip()
        return int(text) if reply.status == 200 and text.isdecimal() and len(text) < 19 else None

    def entity(self, path: str, options: Mapping[str, str]) -> dict[str, Any] | None:
        """Returns one entity or a function's result, or None if there is nothing at that path."""
        reply = self._get(self.url(path, options), self._headers, missing=True)
        if reply.status == 404:
            return None
        document = parse_json(reply.body, self.root)
        inner = document.get("d", document)
        return inner if isinstance(inner, dict) else {}

    def storable(self, link: str) -> str:
        return self._web.without_options(link)

    def page(self, url: str, prefer: str) -> Page:
        reply = self._get(url, {**self._headers, "Prefer": prefer})
        document = parse_json(reply.body, self.root)
        inner = document.get("d", document)
        inner = inner if isinstance(inner, dict) else {"results": inner}
        rows = inner.get("results", inner.get("value"))
        if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows) or "error" in document:
            raise Unreadable(f"{self.root} did not send a list of entities. {_error_message(reply)}Check source_table.")

        def link(*names: str) -> str | None:
            return next((urljoin(reply.url, str(inner[name])) for name in names if inner.get(name)), None)

        return Page(
            rows,
            link("__next", "@odata.nextLink", "@nextLink", "odata.nextLink"),
            link("__delta", "@odata.deltaLink", "@deltaLink"),
            prefer,
            reply.headers.get("Preference-Applied", ""),
        )

    def close(self) -> None:
        self._web.close()

    @property
    def _headers(self) -> Mapping[str, str]:
        return _V4 if self.metadata.v4 else _V2

    def _poll_until_ready(self, url: str, headers: Mapping[str, str]) -> Reply:
        """Poll for as long as the service answers 202, as ODP does while it fills its queue."""
        waited = 0
        while (reply := self._web.request(url, headers)).status == 202:
            if waited >= PREPARING_SECONDS:
                raise Unavailable(
                    f"{url.partition('?')[0]} is still preparing its reply after {waited // 60} minutes.",
                    "See transaction ODQMON, and run the job again.",
                )
            asked = reply.headers.get("Retry-After", "")
            pause = min(max(int(asked), 1), LONGEST_WAIT_SECONDS) if asked.isdecimal() else _POLL_SECONDS
            time.sleep(pause)
            url, waited = urljoin(reply.url, reply.headers.get("Location", "")), waited + pause
        return reply

    def _get(self, url: str, headers: Mapping[str, str], missing: bool = False) -> Reply:
        reply = self._poll_until_ready(url, headers)
        with suppress(ValueError):
            moment = parsedate_to_datetime(reply.headers.get("Date", ""))
            self._dated = moment.replace(tzinfo=moment.tzinfo or UTC), time.monotonic()
        if reply.status == 200 or (missing and reply.status == 404):
            return reply
        cause = f"{url.partition('?')[0]} answered HTTP {reply.status}. {_error_message(reply)}"
        if reply.status in (400, 414, 501):
            raise QueryRefused(
                cause.strip(),
                "Check filter, columns and delta_columns. If the service cannot sort or filter by its key, "
                "add paging=server to the connection's url.",
            )
        if reply.status == 410:
            raise Gone(cause.strip(), "Run the job again.")
        if reply.status >= 500:
            raise Unavailable(f"{cause}Try again later.")
        raise ParameterError(f"{cause}Check that the connection's url is the service's root, and the user's rights.")


def _error_message(reply: Reply) -> str:
    """Returns the service's error message as a sentence, or empty text if the reply has none."""
    message = None
    with suppress(OceanloadError, LookupError, TypeError):
        if "xml" in reply.headers.get("Content-Type", ""):
            message = parse_xml(reply.body, "").findtext("{*}message")
        else:
            message = parse_json(reply.body, "")["error"]["message"]
    text = message.get("value") if isinstance(message, dict) else message
    return f"It says: {str(text)[:500].rstrip('.')}. " if text else ""

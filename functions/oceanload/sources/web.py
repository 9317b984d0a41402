"""HTTP for the sources that are web services: credentials for one host only, retries, and replies of bounded size."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any, Self
from urllib.parse import parse_qsl, quote, unquote, urlencode, urljoin, urlsplit

import requests
from requests.adapters import HTTPAdapter
from requests.auth import HTTPBasicAuth
from urllib3 import Retry
from urllib3.exceptions import ReadTimeoutError

from oceanload.model.job import Job
from oceanload.runtime import references, secrets
from oceanload.runtime.errors import OceanloadError, ParameterError, Unavailable
from oceanload.runtime.frozen import frozen
from oceanload.sources.replies import parse_json
from oceanload.sources.sap.client import take_client

MAX_REPLY_BYTES = 64 << 20
MAX_REDIRECTS = 5
ATTEMPTS = 4
LONGEST_WAIT_SECONDS = 120
CONNECT_SECONDS, REPLY_SECONDS = 15, 600
_GATEWAY_TIMEOUT = 504
_BUSY = (408, 429, 502, 503, _GATEWAY_TIMEOUT)
_OAUTH = ("token_url", "client_id", "client_secret", "scope")

# urllib3's warning about a retry quotes the URL, whose $filter may hold a value of a masked key.
logging.getLogger("urllib3.connectionpool").setLevel(logging.ERROR)


class TimedOut(Unavailable):
    """No reply came in time. The server may still be working on the request."""


class _RetryUnlessSlow(Retry):
    def increment(self, *arguments: Any, **named: Any) -> Self:
        if isinstance(error := named.get("error"), ReadTimeoutError):
            raise error
        return super().increment(*arguments, **named)


def _retries(resend_slow: bool) -> Retry:
    return (Retry if resend_slow else _RetryUnlessSlow)(
        ATTEMPTS - 1,
        read=1,
        other=0,
        allowed_methods=None,
        status_forcelist=[status for status in _BUSY if resend_slow or status != _GATEWAY_TIMEOUT],
        backoff_factor=0.25,
        raise_on_status=False,
        retry_after_max=LONGEST_WAIT_SECONDS,
    )


@frozen
class Reply:
    url: str
    status: int
    headers: Mapping[str, str]
    body: bytes


class WebService:
    """The service at a connection's URL.

    The URL's options are sent with every request, except for the OAuth options and those named in `own`.

    Without `resend_slow`, a request that times out raises `TimedOut` at once, so that the caller can ask for less.
    """

    def __init__(self, url: str, job: Job, own: Iterable[str] = (), resend_slow: bool = True) -> None:
        secrets.remember_url(url)
        url, self.client = take_client(url, job)
        kind = url.partition("://")[0].lower().partition("+")[0]
        try:
            parts = urlsplit(url)
            scheme = parts.scheme.partition("+")[2]
            self.root = f"{scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
            self._origin = _origin(self.root)
            if scheme not in ("http", "https") or not parts.hostname:
                raise ValueError
        except ValueError:
            raise ParameterError(
                f"the connection's url is not like {kind}+https://user:password@host:port/path, "
                "with any / ? # or @ in the password percent-encoded.",
                "Fix connections.",
            ) from None
        # A secret may contain a plus sign, which `parse_qsl` would turn into a space.
        given = {name: references.resolve(value) for name, value in parse_qsl(parts.query.replace("+", "%2B"))}
        self.options = {name: given.pop(name) for name in (*own, *_OAUTH) if name in given}
        self._passed_on = given | ({"sap-client": self.client} if self.client else {})
        self._basic = (
            (unquote(parts.username), references.resolve(unquote(parts.password or ""))) if parts.username else None
        )
        self._token: str | None = None
        self._session = requests.Session()
        self._session.mount("http://", adapter := HTTPAdapter(max_retries=_retries(resend_slow)))
        self._session.mount("https://", adapter)
        oauth = [name in self.options for name in _OAUTH[:3]]
        if any(oauth) and not all(oauth):
            raise ParameterError("OAuth needs all of token_url, client_id and client_secret.", "Fix connections.")

    def request(self, url: str, headers: Mapping[str, str], body: bytes | None = None) -> Reply:
        """Sends a GET, or a POST if there is a body.

        A POST must be safe to repeat. A busy or unauthorised reply raises, and any other reply is returned.
        """
        for _ in range(MAX_REDIRECTS + 1):
            reply = self._send_authorised(self._with_options(url), headers, body)
            if reply.status not in (301, 302, 303, 307, 308) or "Location" not in reply.headers:
                return reply
            url = urljoin(reply.url, reply.headers["Location"])
        raise OceanloadError(f"{self.root} redirects more than {MAX_REDIRECTS} times.", "Check the connection's url.")

    def without_options(self, link: str) -> str:
        """Removes the connection's options from a link, so that the link can be stored.

        A service repeats the options in its links, and an option may be a secret.
        """
        place, _, query = link.partition("?")
        kept = [part for part in query.split("&") if unquote(part.partition("=")[0]) not in self._passed_on]
        return f"{place}?{'&'.join(kept)}"

    def close(self) -> None:
        self._session.close()

    def _with_options(self, url: str) -> str:
        """Adds the connection's options to the URL. Raises if the URL is not on the connection's host."""
        scheme, host, port = self._origin
        try:
            parts, origin = urlsplit(url), _origin(url)
        except ValueError:
            raise OceanloadError(f"{self.root} gave a link that is not a URL.", "Have the service corrected.") from None
        # Behind a proxy that ends TLS, a service writes its own links with http.
        if origin != self._origin and (scheme, port, origin) != ("https", 443, ("http", host, 80)):
            raise OceanloadError(
                f"{self.root} points to {origin[0]}://{origin[1]}:{origin[2]}, and credentials are not sent to another "
                "host.",
                "Use that address in the connection's url if you trust it, or have the service's links corrected.",
            )
        present = dict(parse_qsl(parts.query, keep_blank_values=True))
        missing = urlencode({n: v for n, v in self._passed_on.items() if n not in present}, quote_via=quote)
        query = "&".join(filter(None, (parts.query, missing)))
        return urlsplit(self.root)._replace(path=parts.path, query=query).geturl()

    def _send_authorised(self, url: str, headers: Mapping[str, str], body: bytes | None) -> Reply:
        if "token_url" not in self.options:
            # A refused password is not tried again, because SAP locks a user after a few wrong passwords.
            reply = self._send(url, headers, body, self._basic)
        else:
            reused = self._token is not None
            self._token = self._token or self._new_token()
            reply = self._send(url, {**headers, "Authorization": f"Bearer {self._token}"}, body, None)
            if reply.status == 401 and reused:
                self._token = None
                return self._send_authorised(url, headers, body)
        if reply.status == 401:
            raise ParameterError(f"{self.root} refused the credentials (HTTP 401).", "Fix them in connections.")
        return reply

    def _new_token(self) -> str:
        url, client = self.options["token_url"], (self.options["client_id"], self.options["client_secret"])
        if not url.startswith(("https://", f"{self._origin[0]}://")):
            raise ParameterError("token_url does not begin with https://.", "Fix connections.")
        form = {"grant_type": "client_credentials", "scope": self.options.get("scope")}
        headers = {"Content-Type": "application/x-www-form-urlencoded", "Accept": "application/json"}
        reply = self._send(url, headers, urlencode({n: v for n, v in form.items() if v}).encode(), client)
        token = parse_json(reply.body, url).get("access_token") if reply.status == 200 else None
        if not isinstance(token, str) or not token.isascii() or not token.isprintable():
            refusal = Unavailable if reply.status >= 500 else ParameterError
            raise refusal(f"{url} gave no token (HTTP {reply.status}). Check token_url, client_id and client_secret.")
        secrets.remember(token)
        return token

    def _send(self, url: str, headers: Mapping[str, str], body: bytes | None, basic: tuple[str, str] | None) -> Reply:
        place = url.partition("?")[0]
        try:
            with self._session.request(
                "GET" if body is None else "POST",
                url,
                data=body,
                headers=headers,
                # With no `auth` at all, requests would put an entry of ~/.netrc in place of a bearer token.
                auth=HTTPBasicAuth(basic[0].encode(), basic[1].encode()) if basic else lambda request: request,
                timeout=(CONNECT_SECONDS, REPLY_SECONDS),
                allow_redirects=False,
                stream=True,
            ) as response:
                if response.status_code in _BUSY:
                    failure = TimedOut if response.status_code == _GATEWAY_TIMEOUT else Unavailable
                    raise failure(f"{place} is busy (HTTP {response.status_code}).", "Try again later.")
                received = bytearray()
                for chunk in response.iter_content(1 << 18):
                    received += chunk
                    if len(received) > MAX_REPLY_BYTES:
                        raise OceanloadError(
                            f"a reply of {self.root} is over the limit of {MAX_REPLY_BYTES >> 20} MB.",
                            "Have the service send pages, or ask for less with columns or filter.",
                        )
                return Reply(url, response.status_code, response.headers, bytes(received))
        except requests.exceptions.SSLError as error:
            raise ParameterError(
                f"TLS with {place} failed: {error}.", "For a private certificate authority, set REQUESTS_CA_BUNDLE."
            ) from error
        except requests.exceptions.InvalidURL as error:
            raise ParameterError(f"{place} is not a valid URL.", "Fix connections.") from error
        except requests.ReadTimeout:
            raise TimedOut(f"{place} did not answer within {REPLY_SECONDS} seconds.", "Try again later.") from None
        except requests.RequestException as error:
            raise Unavailable(
                f"{place} could not be reached, timed out or broke off its reply ({type(error).__name__}).",
                "Check the connection's url, or try again later.",
            ) from None


def _origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)

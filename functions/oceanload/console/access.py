"""Identifies the person behind a request, and decides whether they may view or edit."""

import getpass
import re
from typing import Protocol

from flask import Request
from werkzeug.exceptions import Forbidden

from oceanload.runtime.frozen import frozen

_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.I)


@frozen
class Person:
    name: str
    can_edit: bool


class Access(Protocol):
    scheme: str
    """How browsers reach the console: `http` or `https`."""

    def identify(self, request: Request) -> Person:
        """Return who sent the request, or raise an HTTP error if they may not view the console."""


class Loopback:
    """Admits the user of this machine as an editor.

    A request with another Host header is refused, because it comes from a website that has pointed its own name at this
    machine (DNS rebinding).
    """

    scheme = "http"

    def identify(self, request: Request) -> Person:
        if request.remote_addr not in ("127.0.0.1", "::1") or not _LOOPBACK.fullmatch(request.headers.get("Host", "")):
            raise Forbidden("This console answers only at localhost, on its own machine.")
        try:
            return Person(getpass.getuser(), True)
        except (KeyError, OSError):
            return Person("local user", True)

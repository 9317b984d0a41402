"""The parts of an `sftp://` URL."""

import re
from dataclasses import field
from urllib.parse import unquote, urlsplit

from oceanload.runtime.errors import ParameterError
from oceanload.runtime.frozen import frozen

_EXAMPLE = "sftp://user:password@host:port/folder?host_key=SHA256:…"
_FINGERPRINT = re.compile(r"SHA256:[A-Za-z0-9+/]{43}")


@frozen
class SftpAddress:
    host: str
    port: int
    user: str
    password: str | None = field(repr=False)
    folder: str
    """The folder's path, which is relative to the user's home unless it starts with a slash."""
    host_keys: tuple[str, ...]
    """The fingerprints that the server may have."""
    client_key: str | None
    """The path of a private key, or a secret reference to one."""


def parse_sftp_url(url: str) -> SftpAddress:
    """No error quotes the URL: a password with a stray character may have ended up in any part of it."""
    try:
        parts = urlsplit(url, allow_fragments=False)
        port = parts.port or 22
    except ValueError:
        raise _malformed() from None
    # A plus sign is part of a fingerprint, and is never a space.
    options = [(name, unquote(value)) for name, _, value in (o.partition("=") for o in parts.query.split("&") if o)]
    if not parts.hostname or not parts.username or "@" in parts.path:
        raise _malformed()
    if any(name not in ("host_key", "client_key") for name, _ in options):
        raise ParameterError("an sftp:// url takes only the options host_key and client_key.", "Fix connections.")
    stated = (key.strip().rstrip("=") for name, value in options if name == "host_key" for key in value.split(","))
    host_keys = tuple(filter(None, stated))
    if not all(map(_FINGERPRINT.fullmatch, host_keys)):
        raise ParameterError(
            "host_key is not SHA256: and 43 characters, as `ssh-keygen -l` prints a fingerprint.", "Fix connections."
        )
    client_key = dict(options).get("client_key") or None
    if client_key and "PRIVATE" in client_key and "-----" in client_key:
        raise ParameterError("client_key holds the key itself.", "Give its path, or a secret reference to it.")
    path = unquote(parts.path)
    folder = re.sub(r"^(/~(?=/|$)|$)", ".", path)
    password = None if parts.password is None else unquote(parts.password)
    return SftpAddress(parts.hostname, port, unquote(parts.username), password, folder, host_keys, client_key)


def _malformed() -> ParameterError:
    return ParameterError(
        f"the url is not like {_EXAMPLE}, with special characters percent-encoded.", "Fix connections."
    )

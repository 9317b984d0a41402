"""Sends an event by SMTP."""

import smtplib
import ssl
from collections.abc import Sequence
from contextlib import closing, suppress
from email.message import EmailMessage
from email.utils import formatdate
from urllib.parse import parse_qsl, unquote, urlsplit

from oceanload.model import cells
from oceanload.model.events import is_address
from oceanload.operate.events.messages import Message
from oceanload.runtime import log
from oceanload.runtime.errors import ParameterError, Unavailable
from oceanload.runtime.frozen import frozen

TIMEOUT_SECONDS = 10
_PORTS = {"smtp": 25, "smtps": 465}


@frozen
class Relay:
    host: str
    port: int
    tls_at_once: bool
    starttls: bool
    user: str
    password: str
    sender: str


def parse_relay(url: str) -> Relay:
    try:
        parts = urlsplit(url)
        options = {name.lower(): text for name, text in parse_qsl(parts.query.replace("+", "%2B"))}
        user, password = unquote(parts.username or ""), unquote(parts.password or "")
        sender, starttls = options.pop("from", user), cells.boolean(options.pop("starttls", "true"))
        if parts.hostname and parts.scheme in _PORTS and is_address(sender) and not options:
            port = parts.port or _PORTS[parts.scheme]
            return Relay(parts.hostname, port, parts.scheme == "smtps", starttls, user, password, sender)
    except ValueError:
        pass
    raise ParameterError(
        "the target's URL is not like smtp://user:password@host:587?from=ADDRESS.",
        "Fix url in connections.",
        parameter="url",
    )


def send(url: str, recipients: Sequence[str], alert: Message, alert_id: str) -> None:
    relay = parse_relay(url)
    message = EmailMessage()
    message["From"], message["To"] = relay.sender, ", ".join(recipients)
    message["Subject"], message["Date"] = " ".join(alert.title.split()), formatdate()
    message["Message-ID"] = f"<{alert_id}@{relay.sender.partition('@')[2]}>"
    message["Auto-Submitted"] = "auto-generated"
    message.set_content("\n".join((alert.text, "", *alert.details, *alert.link_lines)), cte="quoted-printable")
    try:
        with closing(_connect(relay)) as server:
            _sign_in(server, relay)
            refused = server.send_message(message, relay.sender, list(recipients))
            # The server has accepted the mail, so ignore an error here: a retry would send a second copy.
            with suppress(OSError):
                server.quit()
    except OSError as error:
        raise Unavailable(f"the mail server did not take the message: {error}.") from None
    if refused:
        log.event("alert_failed", f"the mail server refused {', '.join(refused)}. Fix recipients.", "WARNING")


def _connect(relay: Relay) -> smtplib.SMTP:
    if relay.tls_at_once:
        return smtplib.SMTP_SSL(relay.host, relay.port, timeout=TIMEOUT_SECONDS, context=ssl.create_default_context())
    return smtplib.SMTP(relay.host, relay.port, timeout=TIMEOUT_SECONDS)


def _sign_in(server: smtplib.SMTP, relay: Relay) -> None:
    server.ehlo_or_helo_if_needed()
    if relay.starttls and not relay.tls_at_once:
        if server.has_extn("starttls"):
            server.starttls(context=ssl.create_default_context())
        elif relay.user:
            raise ParameterError(
                "the mail server offers no TLS, so the password was not sent.", "Use smtps://, or add starttls=false."
            )
    if relay.user:
        server.login(relay.user, relay.password)

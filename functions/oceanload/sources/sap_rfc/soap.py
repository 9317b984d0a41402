"""Remote function calls as SOAP: to the classic service /sap/bc/soap/rfc, or to a service made in SOAMANAGER."""

import re
from collections.abc import Mapping, Sequence
from xml.etree.ElementTree import Element
from xml.sax.saxutils import escape

from oceanload.model.job import Job
from oceanload.runtime.errors import ParameterError, Unavailable
from oceanload.runtime.frozen import frozen
from oceanload.sources.replies import Unreadable, local_name, parse_xml
from oceanload.sources.sap_rfc.transport import FUNCTION_OPTIONS, Arguments, FunctionFailed
from oceanload.sources.web import WebService

_CLASSIC_PATH, _SOAMANAGER_PATH = "/sap/bc/soap/rfc", "/sap/bc/srt/"
_ENVELOPE = (
    '<?xml version="1.0" encoding="utf-8"?><soap:Envelope xmlns:soap="http://schemas.xmlsoap.org/soap/envelope/">'
    '<soap:Body><rfc:{0} xmlns:rfc="{1}">{2}</rfc:{0}></soap:Body></soap:Envelope>'
)
# SAP passes on characters that XML forbids, as they are or as references, and a parser would turn CR into LF. Within
# rows they are written as a marker and four hexadecimal digits while the reply is parsed.
_MARKER = "\ufdd0"
_SUSPECT_BYTES = bytes(range(32)) + b"#\xef"
_AWKWARD = re.compile(rb"[\x00-\x08\x0b-\x1f]|\xef\xbf[\xbe\xbf]|\xef\xb7\x90|&#(x[0-9a-fA-F]{1,4}|[0-9]{1,5});")
_MARKED = re.compile(_MARKER + "([0-9a-f]{4})")


@frozen
class _Naming:
    """How a service spells ABAP's names. Whoever defines a service in SAP chooses whether they are mapped."""

    namespace: str
    is_mapped: bool

    def element(self, name: str) -> str:
        return (_camel_case(name) if self.is_mapped else name).replace("/", "_-")

    def xml(self, values: Arguments) -> str:
        def content(value: str | int | Sequence[Mapping[str, str]]) -> str:
            if isinstance(value, str | int):
                return escape(str(value))
            return "".join(f"<item>{self.xml(row)}</item>" for row in value)

        return "".join(f"<{self.element(name)}>{content(v)}</{self.element(name)}>" for name, v in values.items())


_ORIGINAL = _Naming("urn:sap-com:document:sap:rfc:functions", is_mapped=False)
_MAPPED = _Naming("urn:sap-com:document:sap:soap:functions:mc-style", is_mapped=True)


class _Result:
    """A SOAP reply. Its parameters and fields are found under either their ABAP names or their mapped names."""

    def __init__(self, answer: Element) -> None:
        self._parameters = {_folded(child.tag): child for child in answer}

    def value(self, parameter: str, field: str | None = None) -> str:
        found = self._parameters.get(_folded(parameter))
        if found is None or field is None:
            return "" if found is None else found.text or ""
        return found.findtext(field) or found.findtext(_camel_case(field), "")

    def column(self, parameter: str, field: str) -> list[str]:
        rows, mapped = self._parameters.get(_folded(parameter), ()), _camel_case(field)
        return [_unescape_control_characters(row.findtext(field) or row.findtext(mapped, "")) for row in rows]


class SoapTransport:
    def __init__(self, url: str, job: Job) -> None:
        self._service = service = WebService(url, job, own=FUNCTION_OPTIONS, resend_slow=False)
        self.options: Mapping[str, str] = service.options
        self._url = service.root if service.root.count("/") > 2 else service.root + _CLASSIC_PATH
        self._is_classic = _SOAMANAGER_PATH not in self._url.lower()
        self._namings = [_ORIGINAL] if self._is_classic else [_ORIGINAL, _MAPPED]

    def call(self, function: str, arguments: Arguments) -> _Result:
        """Try each naming until the service has understood one, and use only that one from then on."""
        faults = []
        for naming in self._namings:
            answer = self._send(naming, function, arguments)
            if local_name(answer.tag) != "Fault" or answer.find(".//Name") is not None:
                self._namings, faults = [naming], [answer]
                break
            faults.append(answer)
        if _folded(local_name(answer.tag)) == _folded(f"{_ORIGINAL.element(function)}Response"):
            return _Result(answer)
        raise _failure(function, faults[0])

    def close(self) -> None:
        self._service.close()

    def _send(self, naming: _Naming, function: str, arguments: Arguments) -> Element:
        headers = {
            "Content-Type": "text/xml; charset=utf-8",
            "SOAPAction": naming.namespace if self._is_classic else '""',
        }
        body = _ENVELOPE.format(naming.element(function), naming.namespace, naming.xml(arguments))
        reply = self._service.request(self._url, headers, body.encode())
        if reply.status not in (200, 500):
            raise ParameterError(
                f"{self._url} answered HTTP {reply.status}.",
                "Check the connection's url, and that the service is active in transaction SICF. Where "
                f"{_CLASSIC_PATH} is switched off, use the endpoint of a SOAMANAGER service, or binary RFC.",
            )
        try:
            answer = parse_xml(_escape_control_characters(reply.body), self._url).find("{*}Body/*")
        except Unreadable:
            if reply.status == 200:
                raise
            raise Unavailable(f"{self._url} answered HTTP 500 to {function}.", "See transaction ST22.") from None
        if answer is None:
            raise Unreadable(f"{self._url} did not answer in SOAP.", "Check the connection's url.")
        return answer


def _failure(function: str, fault: Element) -> FunctionFailed:
    """A service with mapped names also maps those of exceptions, such as `NotAuthorized`."""
    raised = re.sub("(?<=[a-z])(?=[A-Z])", "_", fault.findtext(".//Name", "")).upper()
    exception = raised or fault.findtext(".//type") or local_name(fault.tag)
    texts = (fault.findtext(f".//{name}") for name in ("message", "Text", "faultstring"))
    return FunctionFailed(function, exception.strip(), next(filter(None, texts), ""))


def _camel_case(name: str) -> str:
    """`QUERY_TABLE` becomes `QueryTable`. After a namespace such as `/BODS/`, the first word stays in lower case."""
    return re.sub("(?:^|_)([a-z0-9])", lambda found: found[1].upper(), name.lower())


def _folded(name: str) -> str:
    return re.sub("[_.]", "", name).lower()


def _escape_control_characters(body: bytes) -> bytes:
    def mark(found: re.Match[bytes]) -> bytes:
        number = (found[1] or b"").decode()
        code = int(number[1:], 16) if number[:1] == "x" else int(number) if number else ord(found[0].decode())
        return f"{_MARKER}{code:04x}".encode() if code < 32 or chr(code) in f"{_MARKER}\ufffe\uffff" else found[0]

    tag = b"WA>" if b"<WA>" in body else b"Wa>"
    start, end = body.find(b"<" + tag), body.rfind(b"</" + tag)
    if not 0 <= start < end or len(body.translate(None, _SUSPECT_BYTES)) == len(body):
        return body
    return body[:start] + _AWKWARD.sub(mark, body[start:end]) + body[end:]


def _unescape_control_characters(text: str) -> str:
    return _MARKED.sub(lambda found: chr(int(found[1], 16)), text) if _MARKER in text else text

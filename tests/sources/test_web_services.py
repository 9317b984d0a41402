"""Credentials, retries and limits of the HTTP that OData and SAP's RFC share."""

from types import SimpleNamespace
from urllib.parse import quote

import pytest

from oceanload.runtime.errors import OceanloadError, ParameterError, Unavailable, explain
from oceanload.sources import web
from support.odata import CLIENT_ID, CLIENT_SECRET, PASSWORD, ROOT, Entities, Prop, start_odata
from support.source_contract import loaded
from support.web import Response, web_server


@pytest.fixture
def service():
    with start_odata(4) as odata:
        odata.sets["Things"] = Entities([Prop("ID", "Int32", key=True)], [{"ID": n} for n in range(20)])
        yield odata


@pytest.fixture
def waits(monkeypatch):
    waited = []
    monkeypatch.setattr("urllib3.util.retry.time", SimpleNamespace(sleep=waited.append, time=lambda: 1704103200))
    return waited


def first_answering(service, *responses):
    pending = list(responses)
    service.intercept = lambda request: pending.pop(0) if pending else None


def oauth_url(service, secret):
    service.tokens = []
    options = f"token_url=http://{service.address}/token&client_id={CLIENT_ID}&client_secret={secret}&scope=read"
    return f"odata+http://{service.address}{ROOT}?sap-client=100&{options}"


def test_a_password_may_be_a_reference(service, reading, monkeypatch):
    monkeypatch.setenv("SERVICE_PASSWORD", PASSWORD)
    assert len(loaded(*reading(service.url().replace(PASSWORD, "env:SERVICE_PASSWORD"), "Things"))) == 20


def test_a_wrong_password_is_tried_once(service, reading):
    with pytest.raises(ParameterError, match="refused the credentials"):
        reading(service.url().replace(PASSWORD, "wrong"), "Things")
    assert len(service.requests) == 1


@pytest.mark.parametrize("secret", ["env:CLIENT_SECRET", CLIENT_SECRET, quote(CLIENT_SECRET)])
def test_a_token_is_kept_until_it_expires(service, reading, monkeypatch, secret):
    monkeypatch.setenv("CLIENT_SECRET", CLIENT_SECRET)
    source, read = reading(oauth_url(service, secret), "Things")
    token = service.tokens.pop()
    assert len(loaded(source, read)) == 20
    assert [request.path for request in service.requests].count("/token") == 2
    assert not any("secret" in request.target for request in service.requests)
    assert explain(OceanloadError(f"{token} {CLIENT_SECRET}")) == "*** ***"


def test_a_wrong_client_secret(service, reading):
    with pytest.raises(ParameterError, match="gave no token"):
        reading(oauth_url(service, "wrong"), "Things")


@pytest.mark.parametrize("how", ["link", "redirect"])
def test_credentials_never_go_to_another_host(service, reading, how):
    received = []
    with web_server(lambda request: received.append(request) or Response()) as other:
        source, read = reading(service.url("&paging=server"), "Things")
        if how == "link":
            service.link_root = f"http://{other}{ROOT}"
        else:
            first_answering(service, Response(302, headers={"Location": f"//{other}/logon"}))
        with pytest.raises(OceanloadError, match="not sent to another host"):
            loaded(source, read)
    assert received == []


def test_a_redirect_on_the_same_host_is_followed(service, reading):
    first_answering(service, Response(307, headers={"Location": f"{ROOT}/$metadata"}))
    assert len(loaded(*reading(service.url(), "Things"))) == 20


def test_retries_wait_as_long_as_they_are_told(service, reading, waits):
    told = [(429, "7"), (503, "Mon, 01 Jan 2024 10:00:30 GMT"), (503, "3600")]
    first_answering(service, *(Response(status, headers={"Retry-After": text}) for status, text in told))
    assert len(loaded(*reading(service.url(), "Things"))) == 20
    assert waits == [7, 30, web.LONGEST_WAIT_SECONDS]


def test_a_service_that_stays_busy_is_unavailable(service, reading, waits):
    service.intercept = lambda request: Response(503)
    with pytest.raises(Unavailable, match="is busy"):
        reading(service.url(), "Things")
    assert len(service.requests) == web.ATTEMPTS


def test_a_run_outlives_a_reply_that_breaks_off(service, world):
    pending = [Response(200, "{", {"Content-Length": "100", "Connection": "close"})]
    service.intercept = lambda request: pending.pop() if pending and "$filter" in request.query else None
    world.use_source(service.url())
    world.job("Things")
    world.load("Things")
    assert (pending, world.rows("ODS.Things")) == ([], [(n,) for n in range(20)])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_dtd_is_refused(service, reading, encoding):
    first_answering(service, Response(200, '<!DOCTYPE a [<!ENTITY b "c">]><Edmx>&b;</Edmx>'.encode(encoding)))
    with pytest.raises(OceanloadError, match="DTD"):
        reading(service.url(), "Things")


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (Response(200, " " * 200_001), "over the limit"),
        (Response(200, "[" * 100_000), "nested it too deeply"),
        (Response(200, "<html>Log on</html>"), "did not send a JSON object"),
        (Response(200, '{"value": [], "error": {"message": "Cut off"}}'), "It says: Cut off"),
        (Response(403, '{"error": {"message": {"value": "No right to Things"}}}'), "It says: No right to Things"),
    ],
)
@pytest.mark.usefixtures("deep_recursion")
def test_a_bad_reply_is_explained(service, reading, monkeypatch, response, message):
    monkeypatch.setattr(web, "MAX_REPLY_BYTES", 200_000)
    source, read = reading(service.url(), "Things")
    first_answering(service, response)
    with pytest.raises(OceanloadError, match=message):
        loaded(source, read)


@pytest.mark.parametrize("url", ["odata://127.0.0.1/a", "odata+http://user:pass/word@127.0.0.1/a", "sap-rfc+https://"])
def test_a_malformed_url_is_explained_without_quoting_it(reading, url):
    with pytest.raises(ParameterError, match=r"url is not like .*\+https://user:password@host"):
        reading(url, "Things")

import gzip
import json
import logging
import traceback
import zlib
from email.utils import formatdate

import pytest

from airflow_provider_sensors.common.errors import ConfigurationError, PassingFault
from airflow_provider_sensors.common.http import client as http
from airflow_provider_sensors.common.http.client import HttpClient
from tests.support.http import Answer, Server, in_turn

ZIPPED = {"Content-Encoding": "gzip"}
SENT = {"Date": formatdate(1_800_000_000, usegmt=True)}


@pytest.fixture
def server():
    with Server() as server:
        yield server


@pytest.fixture
def other():
    with Server() as server:
        yield server


@pytest.fixture
def connect(monkeypatch):
    return lambda **fields: monkeypatch.setenv("AIRFLOW_CONN_API", json.dumps({"conn_type": "http", **fields}))


def test_a_connection_gives_base_url_credentials_and_headers(server, connect):
    connect(host="127.0.0.1/v1", port=server.port, login="me", password="pw", extra={"X-Key": 7, "timeout": 5})
    server.routes["/v1/jobs"] = {"ok": True}
    reply = HttpClient("jobs", "api").request("post", params={"a": "1"}, json={"b": 2})
    sent = server.requests[0]
    assert json.loads(reply.body) == {"ok": True}
    assert (sent.method, sent.query, json.loads(sent.body)) == ("POST", {"a": "1"}, {"b": 2})
    assert (sent.headers["Authorization"], sent.headers["X-Key"]) == ("Basic bWU6cHc=", "7")
    assert "timeout" not in sent.headers


def test_tls_is_verified_and_kept_alive(connect):
    with Server(tls=True) as server:
        server.routes["/"] = "hello"
        with pytest.raises(ConfigurationError, match="not trusted"):
            HttpClient(server.url).request()
        connect(host=server.url, extra={"verify": server.ca_file})
        client = HttpClient("/", "api")
        assert [client.request().body for _ in range(3)] == [b"hello"] * 3
        assert server.connections == 2


def test_the_connections_proxy_is_used(server, other, connect):
    connect(host=server.url, extra={"proxies": {"http": other.url}})
    other.routes["/a"] = "by proxy"
    assert HttpClient("/a", "api").request().body == b"by proxy"
    assert not server.requests


def test_the_environments_proxy_and_authority_are_used(server, other, monkeypatch):
    with Server(tls=True) as secure:
        secure.routes["/"], other.routes["/"] = "direct", "by proxy"
        for name, value in {"REQUESTS_CA_BUNDLE": secure.ca_file, "http_proxy": other.url, "no_proxy": "x"}.items():
            monkeypatch.setenv(name, value)
        assert [HttpClient(each.url).request().body for each in (secure, server)] == [b"direct", b"by proxy"]


def test_rotated_credentials_are_picked_up(server, connect, monkeypatch):
    valid = {"one"}
    server.routes["/"] = lambda sent: Answer(sent.headers["X-Key"], 200 if sent.headers["X-Key"] in valid else 401)
    client = HttpClient("/", "api")
    connect(host=server.url, extra={"X-Key": "one"})
    assert client.request().body == b"one"
    valid = {"two", "three"}
    connect(host=server.url, extra={"X-Key": "two"})
    assert client.request().body == b"two"
    connect(host=server.url, extra={"X-Key": "three"})
    monkeypatch.setattr(http, "SETTINGS_LIFE", 0)
    assert client.request().body == b"three"


def test_a_dropped_idle_connection_is_no_fault(server):
    server.routes["/"] = in_turn("a", Answer(hang_up=True), "b")
    client = HttpClient(server.url)
    assert [client.request().body, client.request().body] == [b"a", b"b"]


@pytest.mark.parametrize("by", ["redirect", "link"])
def test_another_host_gets_no_credentials(server, other, connect, by):
    connect(host=server.url, login="me", password="pw", extra={"X-Key": "k"})
    server.routes["/"] = Answer(status=302, headers={"Location": "/here"})
    server.routes["/here"] = Answer(status=307, headers={"Location": other.url + "/there"})
    other.routes["/there"] = "found"
    headers = {"X-Own": "o", "If-None-Match": '"1"'}
    url = other.url + "/there" if by == "link" else None
    assert HttpClient("/", "api").request(url=url, headers=headers, params={}).body == b"found"
    assert all(sent.headers["X-Key"] == "k" and sent.headers["Authorization"] for sent in server.requests)
    assert {"Authorization", "X-Key", "X-Own", "If-None-Match"} & set(other.requests[0].headers) == {"If-None-Match"}


@pytest.mark.parametrize(("status", "method", "body"), [(302, "GET", b""), (303, "GET", b""), (308, "POST", b"x")])
def test_a_redirect_changes_the_method_as_browsers_do(server, status, method, body):
    server.routes |= {"/": Answer(status=status, headers={"Location": "/b"}), "/b": "ok"}
    HttpClient(server.url).request("POST", data="x", params={"q": "1"})
    assert (server.requests[1].method, server.requests[1].body, server.requests[1].query) == (method, body, {})


@pytest.mark.parametrize(
    ("answer", "error", "words"),
    [
        *[(Answer("s3cret", status), PassingFault, str(status)) for status in (404, 408, 429, 500, 503)],
        *[(Answer("s3cret", status), ConfigurationError, str(status)) for status in (400, 401, 403, 405)],
        (Answer(status=302, headers={"Location": "/?sig=s3cret"}), ConfigurationError, "redirects more than 10"),
        (Answer(status=302, headers={"Location": "ftp://127.0.0.1/?s3cret"}), ConfigurationError, "unusable"),
        (Answer("", 403, {"X-RateLimit-Remaining": "9", "X-RateLimit-Reset": "9"}), ConfigurationError, "403"),
        (Answer({"reason": "userRateLimitExceeded", "for": "s3cret"}, 403), PassingFault, "rate limit"),
        (Answer(hang_up=True), PassingFault, "cannot reach"),
        (Answer("x" * 99, cut_at=50), PassingFault, "cut off"),
        (Answer("x" * 99, cut_at=50, framing="chunked"), PassingFault, "cut off"),
        (Answer("not gzip", headers=ZIPPED), PassingFault, "damaged"),
        (Answer("not deflated", headers={"Content-Encoding": "deflate"}), PassingFault, "damaged"),
        (Answer("", headers={"Content-Length": str((64 << 20) + 1)}), ConfigurationError, "more than 67,108,864"),
        (Answer(gzip.compress(bytes(range(256))), headers=ZIPPED, drip=0.02), PassingFault, "in time"),
        (Answer(delay=60), PassingFault, "in time"),
        (Answer("x" * 9999, drip=0.02), PassingFault, "in time"),
        (Answer(headers={"X-Long": "x" * 9999}, drip_headers=0.02), PassingFault, "in time"),
    ],
)
def test_each_failure_has_its_kind_and_shows_no_secret(server, answer, error, words):
    server.routes["/"] = answer
    url = server.url.replace("//", "//me:s3cret@") + "/?sig=s3cret"
    with pytest.raises(error, match=words) as caught:
        HttpClient(url, deadline=0.3 if words == "in time" else 60).request()
    assert "s3cret" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("status", "headers", "seconds"),
    [
        (429, {"Retry-After": "7"}, 7),
        (403, {"Retry-After": "7"}, 7),
        (503, {"Retry-After": formatdate(1090, usegmt=True), "Date": formatdate(1000, usegmt=True)}, 90),
        (503, {"Retry-After": "9" * 400}, 86_400),
        (503, {"Retry-After": "soon"}, None),
        (403, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": "1800000090", **SENT}, 90),
        (429, {"X-Rate-Limit-Remaining": "0", "X-Rate-Limit-Reset": "1800000090000", **SENT}, 90),
        (403, {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "2027-01-15T08:01:30Z", **SENT}, 0),
        (403, {"RateLimit-Remaining": "0", "RateLimit-Reset": "90"}, 90),
        (403, {"RateLimit": '"hour";r=0;t=90, "day";r=9;t=800'}, 90),
        (403, {"RateLimit": "limit=60, remaining=0, reset=90"}, 90),
        (429, {"x-ratelimit-remaining-requests": "0", "x-ratelimit-reset-requests": "1m30s"}, 0),
        (403, {"X-RateLimit-Remaining": "0"}, 0),
    ],
)
def test_retry_after(server, status, headers, seconds):
    server.routes["/"] = Answer(status=status, headers=headers)
    with pytest.raises(PassingFault) as caught:
        HttpClient(server.url).request()
    assert caught.value.retry_after == seconds


@pytest.mark.parametrize("zipped", [False, True])
def test_the_size_is_capped_after_decompression(server, zipped):
    body = b"x" * 1_000_000
    server.routes["/"] = Answer(gzip.compress(body), headers=ZIPPED) if zipped else body
    assert HttpClient(server.url, max_bytes=len(body)).request().body == body
    with pytest.raises(ConfigurationError, match="more than 999,999 bytes"):
        HttpClient(server.url, max_bytes=len(body) - 1).request()


@pytest.mark.parametrize(
    ("extra", "words"),
    [({"X-Key": "s3cret\nX: y"}, "header"), ({"timeout": "long"}, "unusable"), ({"cert": "/no/such.pem"}, "such.pem")],
)
def test_unusable_settings_fail_at_once(server, connect, extra, words):
    connect(host=server.url, extra=extra)
    with pytest.raises(ConfigurationError, match=words) as caught:
        HttpClient("/", "api").request()
    assert "s3cret" not in str(caught.value)


def test_a_path_needs_a_connection():
    with pytest.raises(ConfigurationError, match="no connection gives a host"):
        HttpClient("/jobs").request()
    with pytest.raises(ConfigurationError, match="not defined"):
        HttpClient("/jobs", "absent").request()


@pytest.mark.parametrize("framing", ["length", "chunked", "close"])
def test_a_gzip_stream_that_stops_early_is_cut_off(server, framing):
    client, zipped = HttpClient(server.url), gzip.compress(body := bytes(range(256)) * 9)
    for size in (1, 10, len(zipped) // 2, len(zipped) - 8, len(zipped) - 1):
        server.routes["/"] = Answer(zipped[:size], headers=ZIPPED, framing=framing)
        with pytest.raises(PassingFault, match="cut off"):
            client.request()
    server.routes["/"] = Answer(zipped * 2, headers=ZIPPED, framing=framing)
    assert ((reply := client.request()).body, reply.framed) == (body * 2, True)
    opened = server.connections
    client.request()
    assert server.connections == opened + (framing == "close")
    assert server.requests[-1].headers["Accept-Encoding"] == "gzip"


@pytest.mark.parametrize(("coding", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_a_compressed_body_must_reach_its_end_and_may_go_on(server, coding, compress):
    client, zipped = HttpClient(server.url), compress(body := bytes(range(256)) * 4096)
    for tail in (b"", b"\r\n"):
        server.routes["/"] = Answer(zipped + tail, headers={"Content-Encoding": coding})
        assert client.request().body == body
    for size in (1, len(zipped) // 2, len(zipped) - 1):
        server.routes["/"] = Answer(zipped[:size], headers={"Content-Encoding": coding})
        with pytest.raises(PassingFault, match="cut off"):
            client.request()


def test_a_length_that_is_no_number_frames_nothing(server):
    server.routes["/"] = Answer("text", headers={"Content-Length": "unknown"}, framing="close")
    assert not HttpClient(server.url).request().framed


def test_urllib3_logs_no_query(server, caplog):
    server.routes["/"] = Answer("text", headers={"Content-Length": "4", "Not a name": "x"})
    with caplog.at_level(logging.DEBUG, "urllib3"):
        assert HttpClient(server.url + "/?sig=s3cret").request().body == b"text"
        logging.getLogger("urllib3.connection").warning("another client's line")
    assert [record.getMessage() for record in caplog.records] == ["another client's line"]


@pytest.mark.parametrize("body", [{"json": {"key": "s3cret"}}, {"data": "s3cret"}])
@pytest.mark.parametrize("by", [307, 308, "link"])
def test_another_host_gets_no_body(server, other, by, body):
    server.routes["/"] = Answer(status=by, headers={"Location": other.url})
    with pytest.raises(ConfigurationError, match=f"body to another server, {other.url}.*as the endpoint"):
        HttpClient(server.url).request("POST", other.url if by == "link" else None, **body)
    assert not other.requests


def test_a_redirect_that_drops_the_body_may_lead_to_another_host(server, other):
    server.routes["/"], other.routes["/"] = Answer(status=303, headers={"Location": other.url}), "found"
    assert HttpClient(server.url).request("POST", data="s3cret").body == b"found"
    assert other.requests[0].body == b""


def test_an_endpoint_outside_the_connections_host_gets_only_the_callers_headers_and_body(server, other, connect):
    connect(host=server.url, login="me", password="pw", extra={"X-Key": "k"})
    other.routes["/"] = "found"
    HttpClient(other.url, "api").request("POST", headers={"X-Own": "o"}, data="x")
    (sent,) = other.requests
    assert ({"Authorization", "X-Key", "X-Own"} & set(sent.headers), sent.body) == ({"X-Own"}, b"x")

import json
import ssl
import traceback
from pathlib import Path
from types import SimpleNamespace

import pytest

from airflow_provider_sensors.common.errors import ConfigurationError, PassingFault
from airflow_provider_sensors.common.http import oauth
from airflow_provider_sensors.common.http.client import HttpClient
from tests.support.http import Answer, Server
from tests.support.oauth import Authority


@pytest.fixture
def api(monkeypatch):
    with Server() as server, Server() as login:
        authority = Authority(login)

        def connect(**extra):
            monkeypatch.setenv("AIRFLOW_CONN_API", json.dumps(authority.connection(server.url, **extra)))
            return HttpClient("/", "api")

        server.routes["/"] = authority.guard("up")
        yield SimpleNamespace(server=server, login=login, authority=authority, connect=connect)


@pytest.mark.parametrize("by", ["header", "unencoded header", "form"])
def test_one_token_serves_every_poll_and_each_server_gets_only_its_own(api, by):
    api.authority.by = by
    extra = {"scope": ["read", "list"], "audience": "jobs", "X-Key": "k"}
    assert [api.connect(**extra).request().body for _ in range(3)] == [b"up"] * 3
    assert len(api.authority.issued) == 1
    assert api.authority.forms[-1].items() >= {"scope": "read list", "audience": "jobs"}.items()
    assert not any("X-Key" in sent.headers for sent in api.login.requests)
    assert {"X-Key", "token_url", "scope", "audience"} & set(api.server.requests[0].headers) == {"X-Key"}


@pytest.mark.parametrize("by", ["header", "unencoded header"])
@pytest.mark.parametrize("secret", ["ab/cd+ef==", "100%25 é€"])
def test_either_encoding_of_the_basic_header_gets_a_token(api, by, secret):
    api.authority.by, api.authority.secret = by, secret
    assert api.connect().request().body == b"up"


def test_a_secret_that_needs_no_encoding_is_tried_once_in_the_header(api):
    api.authority.by, api.authority.secret = "form", "plain"
    api.connect().request()
    assert api.login.statuses == [401, 200]


@pytest.mark.parametrize("secret", ["hunter2", None])
def test_the_client_certificate_goes_to_the_token_server_and_to_no_third_host(monkeypatch, secret):
    with Server(tls=True) as server, Server(tls=True) as login, Server(tls=True) as third:
        authority = Authority(login, by="form")
        authority.secret = secret
        login.tls = third.tls = server.tls
        server.tls.verify_mode = ssl.CERT_REQUIRED
        server.tls.load_verify_locations(server.ca_file)
        cert = [server.ca_file, str(Path(server.ca_file).with_name("key.pem"))]
        connection = authority.connection(server.url, verify=server.ca_file, cert=cert)
        monkeypatch.setenv("AIRFLOW_CONN_API", json.dumps(connection))
        server.routes["/"] = third.routes["/"] = authority.guard("up")
        assert HttpClient("/", "api").request().body == b"up"
        with pytest.raises(PassingFault):
            HttpClient(third.url, "api").request()
        assert not third.requests


def test_the_client_credentials_grant_may_be_named(api):
    assert api.connect(grant_type="client_credentials").request().body == b"up"
    assert "grant_type" not in api.server.requests[0].headers


@pytest.mark.parametrize("token_url", [{}, {"token_url": None}], ids=["with token_url", "without"])
@pytest.mark.parametrize(
    "key", ["grant_type", "refresh_token", "client_secret", "clientId", "scopes", "token_endpoint", "tokenUrl"]
)
def test_any_other_oauth_setting_is_refused_and_sent_nowhere(api, key, token_url):
    with pytest.raises(ConfigurationError, match=f"OAuth2 setting '{key}'") as caught:
        api.connect(**{key: "hunter2"}, **token_url).request()
    assert "hunter2" not in str(caught.value)
    assert api.server.requests == api.login.requests == []


def test_a_scope_without_a_token_url_is_refused(api):
    with pytest.raises(ConfigurationError, match="OAuth2 setting 'scope'"):
        api.connect(token_url=None, scope="read").request()


@pytest.mark.parametrize("key", ["CLIENT_ID", "Client-Id", "client-id", "api_key"])
def test_a_header_that_resembles_a_setting_is_sent(api, key):
    api.connect(**{key: "7"}).request()
    assert api.server.requests[0].headers[key] == "7"


def test_a_token_is_renewed_before_it_expires_and_when_it_is_refused(api, monkeypatch):
    now = oauth.time.monotonic()
    monkeypatch.setattr(oauth, "time", SimpleNamespace(monotonic=lambda: now))
    client = api.connect()
    for passed, tokens in [(0, 1), (3500, 1), (90, 2)]:
        now += passed
        assert (client.request().body, len(api.authority.issued)) == (b"up", tokens)
    assert 401 not in api.server.statuses
    api.authority.valid.clear()
    assert (client.request().body, len(api.authority.issued)) == (b"up", 3)


def test_a_new_token_that_is_refused_too_is_fatal(api):
    (client := api.connect()).request()
    api.server.routes["/"] = Answer(status=401)
    with pytest.raises(ConfigurationError, match="401"):
        client.request()
    assert len(api.authority.issued) == 2


def test_a_rotated_secret_is_picked_up(api):
    (client := api.connect()).request()
    api.authority.secret, api.authority.valid = "another", set()
    api.connect()
    assert client.request().body == b"up"


def test_another_host_gets_no_token(api):
    api.server.routes["/"] = Answer(status=302, headers={"Location": f"{api.login.url}/file"})
    api.login.routes["/file"] = "there"
    assert api.connect().request().body == b"there"
    assert "Authorization" not in api.login.requests[-1].headers


@pytest.mark.parametrize(
    ("answer", "error", "words"),
    [
        (Answer({"error": "invalid_scope", "error_description": "hunter2"}, 400), ConfigurationError, "invalid_scope"),
        (Answer({"error": "hunter2"}, 401), ConfigurationError, "login and password"),
        (Answer(status=307, headers={"Location": "/elsewhere"}), ConfigurationError, "307"),
        (Answer("hunter2", 503), PassingFault, "503"),
        (Answer(status=429), PassingFault, "429"),
        (Answer("<html>Maintenance"), PassingFault, "no OAuth2 token"),
        (Answer({"access_token": "hunter2"}, cut_at=9), PassingFault, "/token"),
    ],
)
def test_each_failure_to_get_a_token_has_its_kind_and_shows_no_secret(api, answer, error, words):
    api.login.routes["/token"] = answer
    with pytest.raises(error, match=words) as caught:
        api.connect().request()
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    assert not api.server.requests


def test_a_refusal_shows_the_way_to_oauth_and_names_the_server_apart_from_its_masked_url(api):
    with pytest.raises(ConfigurationError, match=r"401.*token_url in the extra"):
        api.connect(token_url="").request()
    client = api.connect()
    api.authority.secret = "another"
    with pytest.raises(ConfigurationError, match=r"^the token server at 127\.0\.0\.1 gave no"):
        client.request()

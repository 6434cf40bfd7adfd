"""No value in a query, a header or ``params`` is shown, whatever it is called."""

import json
import logging
import traceback

import pytest
import requests
from airflow.sdk import DAG, Asset
from airflow.serialization.serialized_objects import DagSerialization

from airflow_provider_sensors import (
    ChecksumDiffSensor,
    HttpStatusHook,
    PixiSensor,
    SqlStatusHook,
    StatusChangeSensor,
    StatusHook,
    StatusSensor,
)
from airflow_provider_sensors.common.errors import CursorError
from airflow_provider_sensors.testing import SensorHarness
from tests.support.http import Answer, Server, in_turn
from tests.support.modes import MODES, Driver
from tests.support.stored import everything_in

VALUE = "Zq7kT4nB/w9+Xk2"
SENT = [
    *({"endpoint": f"/job?id=1&{name}={VALUE}"} for name in ("key", "code", "x")),
    {"endpoint": f"/job?{VALUE}"},
    {"endpoint": f"/job#{VALUE}"},
    {"headers": {"X-Anything": VALUE}},
    {"params": {"k": VALUE}},
    {"params": [("k", VALUE)]},
    {"params": f"k={VALUE}"},
]
PLAINLY_SECRET = [
    {"endpoint": f"/job?jwt={VALUE}"},
    *({"headers": {name: VALUE}} for name in ("x-functions-key", "DD-APPLICATION-KEY")),
    {"params": [("api_key", VALUE)]},
]


def shows_value(*things):
    return "Zq7kT4nB" in str(things)


def hook_for(url, sent, cls=HttpStatusHook):
    return cls(**{**sent, "endpoint": url + sent.get("endpoint", "/job")})


def sensor(hook, kind=StatusSensor, **options):
    options = {"task_id": "s", "target_status": "done", "poke_interval": 0.01, **options}
    return lambda **mode: kind(hook=hook, **options, **mode)


def chain_of(error):
    """As a log handler that shows suppressed causes too would print it."""
    inner = error.__cause__ or error.__context__
    return [*traceback.format_exception(error), *(chain_of(inner) if inner else ())]


@pytest.mark.parametrize("sent", SENT + PLAINLY_SECRET)
def test_rendered_templates_show_no_value(sent):
    hook = hook_for("https://example.org", sent)
    with DAG("dag") as dag:
        changes = sensor(hook, StatusChangeSensor)()
    assert not shows_value(hook, hook.serialize(), changes.hook.serialize(), hook.source, DagSerialization.to_dict(dag))
    assert "https://example.org/job" in str(hook.serialize())


def test_nor_do_those_of_a_manifest_under_a_connection():
    hook = ChecksumDiffSensor(task_id="s", manifest=f"sums?q=a b&key={VALUE}", conn_id="api").hook
    assert hook.serialize()["manifest"] == "sums?q=***&key=***"


@pytest.mark.parametrize(
    "address",
    [f"job?{VALUE}", f"?{VALUE}", f"job#{VALUE}", f"job?tag:a=1&k={VALUE}", "https://me:p@Zq7kT4nBw9@example.org/job"],
)
def test_nor_does_an_address_of_any_form(address):
    manifest = ChecksumDiffSensor(task_id="s", manifest=address, conn_id="api").hook
    for hook in (HttpStatusHook(endpoint=address, conn_id="api"), manifest):
        assert not shows_value(hook, hook.serialize(), hook.source)


@pytest.mark.parametrize("sent", SENT)
def test_a_watcher_shows_no_value(sent):
    with DAG("dag", schedule=[asset := Asset("jobs")]) as dag:
        sensor(hook_for("https://example.org", sent), StatusChangeSensor)(asset=asset, watch=True)
    trigger = asset.watchers[0].trigger
    assert not shows_value(trigger, trigger.serialize(), DagSerialization.to_dict(dag))


@pytest.mark.parametrize("sent", SENT)
def test_a_deferred_wait_sends_the_value_and_shows_it_nowhere(sent, caplog):
    driver = Driver("deferred")
    with Server() as server, caplog.at_level(logging.DEBUG):
        server.routes["/job"] = in_turn("open", Answer(status=503), "done")
        assert driver.run(sensor(hook_for(server.url, sent), StatusChangeSensor))
    assert all(shows_value(vars(request), request.headers.items()) for request in server.requests if request.query)
    assert driver.printed
    assert not shows_value(driver.printed, driver.reasons, everything_in(driver), caplog.text)


@pytest.mark.parametrize("answer", [Answer(status=503), Answer(status=401), Answer(status=400)])
@pytest.mark.parametrize("path", ["botZq7kT4nB:w9", "hooks/Zq7kT4nB é/"])
def test_the_path_of_a_connections_host_is_sent_and_not_shown(answer, path, monkeypatch):
    with Server() as server:
        monkeypatch.setenv("AIRFLOW_CONN_BOT", json.dumps({"conn_type": "http", "host": f"{server.url}/{path}"}))
        server.routes[requests.utils.requote_uri(f"/{path.rstrip('/')}/job")] = in_turn(answer)
        with pytest.raises(Exception, match=rf"/\*\*\*/job answered {answer.status}") as raised:
            Driver("poke").run(sensor(HttpStatusHook(conn_id="bot", endpoint="job"), timeout=0))
    assert not shows_value(chain_of(raised.value))


class Careless(StatusHook):
    """From its second poll on, it raises errors that quote all that it sends."""

    looks = 0

    def __init__(self, endpoint, params=None, headers=None):
        self.request = requests.Request("GET", endpoint, params=params, headers=headers).prepare()

    def get_status(self):
        Careless.looks += 1
        if Careless.looks == 1:
            return "open"
        try:
            raise ValueError(f"refused: {self.request.url} with {self.request.headers}")
        except ValueError as error:
            if Careless.looks == 2:
                raise ConnectionError(error) from error
            if Careless.looks == 3:
                raise TimeoutError(110, "timed out", str(error)) from None
            raise RuntimeError("the client gave up") from error


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("sent", SENT)
def test_the_errors_of_a_users_hook_and_their_chains_show_no_value(mode, sent, monkeypatch):
    monkeypatch.setattr(Careless, "looks", 0)
    driver = Driver(mode)
    with pytest.raises(Exception, match="the client gave up") as raised:
        driver.run(sensor(hook_for("https://example.org", sent, Careless), StatusChangeSensor))
    assert "refused: https://example.org/job" in str(chain_of(raised.value))
    assert not shows_value(chain_of(raised.value), driver.reasons, everything_in(driver))


@pytest.mark.parametrize("sent", [*PLAINLY_SECRET, {"params": {"api_token": VALUE}}, {"json": {"password_2": VALUE}}])
def test_a_plain_secret_is_refused_for_deferral_whatever_airflows_settings(sent, monkeypatch):
    from airflow.sdk._shared.secrets_masker import _secrets_masker

    monkeypatch.setenv("AIRFLOW__CORE__HIDE_SENSITIVE_VAR_CONN_FIELDS", "False")
    monkeypatch.setattr(_secrets_masker(), "hide_sensitive_var_conn_fields", False, raising=False)
    monkeypatch.setattr(_secrets_masker(), "sensitive_variables_fields", [])
    with pytest.raises(ValueError, match="looks like a secret") as refusal:
        sensor(hook_for("https://example.org", sent))(deferrable=True)
    assert not shows_value(refusal.value)


@pytest.mark.parametrize(
    "hook",
    [
        HttpStatusHook(endpoint="https://example.org/{{ var.value.secretary_inbox }}"),
        HttpStatusHook(endpoint="https://example.org/", params={"max_tokens": "5", "author": "me", "tokenId": "7"}),
        SqlStatusHook(conn_id="db", sql="SELECT %(token_type)s", parameters={"token_type": "refresh"}),
    ],
)
def test_a_name_that_only_has_a_secrets_letters_is_accepted(hook):
    assert sensor(hook)(deferrable=True).deferrable


def test_the_refusal_names_the_way_through_which_holds_after_rendering_too():
    with Server() as server:
        server.routes["/job"] = in_turn("open", "done")
        hook = hook_for(server.url, {"params": {"token": "{{ coin }}"}})
        with pytest.raises(ValueError, match=r"not_secret=\['token'\]"):
            sensor(hook)(deferrable=True)
        assert Driver("deferred").run(sensor(hook, not_secret=["token"]), context={"coin": "BTC"})
    assert [request.query for request in server.requests] == [{"token": "BTC"}] * 2


def test_the_way_through_serves_watchers_mapped_sensors_and_pixi():
    hook, through = hook_for("https://example.org", {"params": {"token": "BTC"}}), {"not_secret": "token"}
    with DAG("dag", schedule=[asset := Asset("jobs")]) as dag:
        sensor(hook, StatusChangeSensor)(asset=asset, watch=True, **through)
        StatusSensor.partial(task_id="m", target_status="done", deferrable=True, **through).expand(hook=[hook])
        pixi = {"python_callable": "m:f", "requirements": [], "op_kwargs": {"token": "BTC"}, "deferrable": True}
        PixiSensor(task_id="p", **pixi, **through)
        with pytest.raises(ValueError, match=r"not_secret=\['token'\]"):
            PixiSensor(task_id="q", **pixi)
    assert json.dumps(DagSerialization.to_dict(dag))


def test_a_password_in_a_url_has_no_way_through():
    with pytest.raises(ValueError, match="looks like a secret"):
        sensor(HttpStatusHook(endpoint="https://me:pw@example.org"), not_secret=["endpoint"])(deferrable=True)


@pytest.mark.parametrize("keys", [1, 2, 50])
@pytest.mark.parametrize("templated", [False, True])
@pytest.mark.parametrize("name", ["api_token", "token"])
def test_a_renewed_secret_delivers_nothing_again(name, templated, keys):
    def with_secret(value):
        hook = HttpStatusHook(
            endpoint=f"{server.url}/jobs", status="@", params={name: "{{ t }}" if templated else value}
        )
        return sensor(hook, StatusChangeSensor)(), {"t": value}

    with Server() as server:
        server.routes["/jobs"] = {f"job{n}": "done" for n in range(keys)}
        harness = SensorHarness(*with_secret("first-value"))
        assert len(harness.poke()) == keys
        harness.finish()
        harness.sensor, harness.context = with_secret("second-value")
        if name == "token" and keys < 50:  # It may be a coin, and so few entries do not tell.
            with pytest.raises(CursorError, match="source_id="):
                harness.poke()
        else:
            assert harness.poke() == []
    assert server.requests[-1].query == {name: "second-value"}

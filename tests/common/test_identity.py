"""A source's identity is what it points at."""

import hashlib
from unittest import mock

import pytest

from airflow_provider_sensors import ChangeHook, HttpStatusHook, LogStatusHook, SqlStatusHook
from airflow_provider_sensors.common.identity import differ_only_in_secrets, meaning_of

URL = "https://example.org/jobs"


class Own(ChangeHook):
    def __init__(self, region="north", limit=10, **options):
        pass


class Jobs(HttpStatusHook):
    def __init__(self, **options):
        super().__init__(endpoint=URL, **options)


def http(**options):
    return HttpStatusHook(**{"endpoint": URL, **options})


def sql(text="SELECT 1", **options):
    return SqlStatusHook(conn_id="db", sql=text, **options)


def defined_in(module):
    return type("Own", (Own,), {"__module__": module})(filter=type("Filter", (), {"__module__": module})())


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (sql("SELECT a,b FROM t WHERE c='x  y'"), sql("\n  SELECT a, b\r\n\tFROM t\n  WHERE c = 'x  y';\n")),
        (sql("SELECT a -- it's a\nFROM t"), sql("SELECT a  -- it's a \r\n  FROM  t")),
        (sql(), sql(parameters=None, timeout=1)),
        (sql(parameters={"a": 1, "b": 2}), sql(parameters={"b": 2, "a": 1})),
        (sql(parameters=[1, 2]), sql(parameters=(1, 2))),
        (http(), http(method="GET", conn_id=None, params={}, headers={})),
        (http(method="post"), http(method="POST")),
        (http(params={"a": 1, "b": 2}), http(params=[("b", 2), ("a", 1)])),
        (http(endpoint=f"{URL}?a=1&b=2"), http(endpoint=f"{URL}?b=2&a=1")),
        (http(headers={"X-Tenant": "a"}), http(headers={"x-tenant": "a"})),
        (http(data='{"a":1,"b":2}'), http(data='{\n "b": 2, "a": 1}')),
        (Jobs(), Jobs(method="GET")),
        (
            LogStatusHook(path="/a", pattern="(?P<status>x)"),
            LogStatusHook(pattern="(?P<status>x)", path="/a", encoding="utf-8-sig"),
        ),
        (Own(), Own("north", 10)),
        (Own("south", 5), Own(limit=5, region="south")),
        (defined_in("hooks"), defined_in("company.hooks")),
    ],
)
def test_spelling_makes_no_new_source(one, other):
    assert one.source == other.source


@pytest.mark.parametrize(
    "hook",
    [
        lambda v: sql(f"SELECT 1 WHERE a = 'x{' ' * len(v)}y'"),
        lambda v: sql(f"SELECT 1 WHERE a = 'it\\'s{' ' * len(v)}y'"),
        lambda v: sql(f"SELECT 1 WHERE a = 'c:\\' AND b = 'x{' ' * len(v)}y'"),
        lambda v: sql(f"SELECT $t$x{' ' * len(v)}y$t$"),
        lambda v: sql("SELECT 1 -- all" + (" " if v == "BTC" else "\n") + "WHERE a"),
        lambda v: sql(f"SELECT 1 WHERE password='{v}'"),
        lambda v: sql(parameters={"token": v}),
        lambda v: sql(parameters=sorted([v, "C"])),
        lambda v: http(params={"token": v}),
        lambda v: http(params=[("base_token", v)]),
        lambda v: http(params={"secret": v}),
        lambda v: http(endpoint=f"{URL}?token={v}"),
        lambda v: http(json={"filter": {"token": v}}),
        lambda v: http(data=f"token={v}"),
        lambda v: http(headers={"X-Tenant": v}),
        lambda v: Own(token=v),
        lambda v: Own(secretary=v),
    ],
)
def test_a_value_that_selects_data_counts_whatever_it_is_called(hook):
    assert hook("BTC").source != hook("DOGE").source
    assert "BTC" not in hook("BTC").source


@pytest.mark.parametrize(
    "hook",
    [
        lambda v: http(headers={"X-Token": v, "x-functions-key": v, "DD-APPLICATION-KEY": v}),
        lambda v: http(params=[("apiKey", v)]),
        lambda v: http(endpoint=f"{URL}?v=1&X-Amz-Date={v}&X-Amz-Signature={v}"),
        lambda v: Own(db_password=v),
    ],
)
def test_a_renewed_credential_makes_no_new_source(hook):
    assert hook("a").source == hook("b").source


def test_a_difference_only_in_what_looks_secret_can_be_told():
    first, renewed, other = (http(params={"token": t, "job": j}).source for t, j in ("a1", "b1", "b2"))
    assert differ_only_in_secrets(first, renewed)
    assert not differ_only_in_secrets(first, other)


def test_airflows_sensitive_names_play_no_part(monkeypatch):
    from airflow.sdk._shared.secrets_masker import _secrets_masker

    before = Own(region="south", token="BTC").source
    monkeypatch.setenv("AIRFLOW__CORE__SENSITIVE_VAR_CONN_NAMES", "region")
    monkeypatch.setattr(_secrets_masker(), "sensitive_variables_fields", ["region"])
    assert Own(region="south", token="BTC").source == before


def test_a_guess_at_a_value_costs_a_slow_hash_and_a_look_does_not():
    with mock.patch("hashlib.scrypt", side_effect=hashlib.scrypt) as scrypt:
        sources = {http(params={"code": "only-here"}).source for _ in range(3)}
    assert (len(sources), scrypt.call_count) == (1, 1)


@pytest.mark.parametrize(
    "build",
    [
        lambda value: HttpStatusHook(endpoint=f"https://example.org/job?k={value}", status="state"),
        lambda value: HttpStatusHook(endpoint="https://example.org/job", params={"k": value}, status="state"),
        lambda value: HttpStatusHook(endpoint="https://example.org/job", headers={"k": value}, status="state"),
    ],
)
def test_a_value_that_may_be_a_credential_reaches_only_the_slow_digest(build):
    assert meaning_of(build("one")) == meaning_of(build("two"))
    assert build("one").source != build("two").source

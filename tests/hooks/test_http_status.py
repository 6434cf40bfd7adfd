import json

import pytest

from airflow_provider_sensors import ConfigurationError, HttpStatusHook, PassingFault
from airflow_provider_sensors.hooks import http_status
from tests.support.http import Answer, Server
from tests.support.statuses import delivered, following

LIST = {"records": "items", "key": "id", "status": "state"}


@pytest.fixture
def server():
    with Server() as server:
        yield server


def ask(server, answer, **options):
    server.routes["/a"] = answer
    return HttpStatusHook(endpoint=f"{server.url}/a", **options).get_status()


def items(*keys, state="done", **rest):
    return {"items": [{"id": key, "state": state} for key in keys], **rest}


@pytest.mark.parametrize(
    ("answer", "options", "expected"),
    [
        (b"\xef\xbb\xbf READY\r\n", {}, "READY"),
        (b"", {}, {}),
        (Answer(status=204), {"status": "state"}, {}),
        ({"job": {"state": 1}}, {"status": "job.state"}, 1),
        ({"job": {"state": None}}, {"status": "job.state"}, None),
        ({}, {"status": "state || 'none'"}, "none"),
        (b'\xef\xbb\xbf{"ok": false}', {"status": "ok"}, False),
        ({"jobs": {"a": "done"}}, {"status": "jobs"}, {"a": "done"}),
        (items(1, 2), LIST, {1: "done", 2: "done"}),
        (items(), LIST, {}),
        ([{"m": {"id": "a"}, "s": [1]}], {"key": "m.id", "status": "s[0]"}, {"a": 1}),
    ],
)
def test_where_the_status_is(server, answer, options, expected):
    assert ask(server, answer, **options) == expected
    assert server.requests[0].method == "GET"


def test_another_method_and_a_body_under_a_connection(server, monkeypatch):
    connection = {"conn_type": "http", "host": server.url, "extra": {"X-Token": "hunter2"}}
    monkeypatch.setenv("AIRFLOW_CONN_STATUS_API", json.dumps(connection))
    server.routes["/a"] = "up"
    hook = HttpStatusHook(conn_id="status_api", endpoint="a", method="POST", json={"job": 7}, params={"v": 2})
    assert [hook.get_status(), hook.get_status()] == ["up", "up"]
    sent = server.requests[-1]
    assert (sent.method, sent.body, sent.query, sent.headers["X-Token"]) == (
        "POST",
        b'{"job": 7}',
        {"v": "2"},
        "hunter2",
    )
    assert server.connections == 1


@pytest.mark.parametrize(
    ("first", "options"),
    [
        (Answer(items("a"), headers={"Link": '</a?page=2>; rel="next"'}), {}),
        (items("a", next="?page=2"), {"next_page": "next"}),
        (items("a", next=2), {"next_page": "next", "page_param": "page"}),
    ],
)
def test_pages_are_followed(server, first, options):
    found = ask(server, lambda request: items("b") if request.query == {"page": "2"} else first, **LIST, **options)
    assert found == {"a": "done", "b": "done"}


def test_a_record_that_stands_on_two_pages_has_the_later_status(server):
    server.routes["/b"] = items("a")
    assert ask(server, items("a", state="open", next="/b"), **LIST, next_page="next") == {"a": "done"}


@pytest.mark.parametrize(("key", "expected"), [("a", "done"), ("b", "open"), ("c", None)])
def test_one_record_is_looked_for_on_every_page(server, key, expected):
    server.routes["/b"] = items("b", state="open")
    assert ask(server, items("a", next="/b"), status=f"items[?id=='{key}'].state | [0]", next_page="next") == expected


def test_a_page_without_statuses_does_not_replace_the_others(server):
    first, options = {"jobs": {"a": "open"}, "next": "/b"}, {"status": "jobs", "next_page": "next"}
    server.routes["/b"] = {"jobs": None}
    assert ask(server, first, **options) == {"a": "open"}
    server.routes["/b"] = {"jobs": "done"}
    with pytest.raises(PassingFault, match="no object"):
        ask(server, first, **options)


def test_the_hook_works_again_after_close(server):
    server.routes["/a"] = "up"
    hook = HttpStatusHook(endpoint=f"{server.url}/a")
    assert [hook.get_status(), hook.close(), hook.get_status(), server.connections] == ["up", None, "up", 2]


def test_a_token_is_not_taken_for_a_url(server):
    with pytest.raises(ConfigurationError, match="give page_param"):
        ask(server, items("a", next="abc123"), **LIST, next_page="next")


@pytest.mark.parametrize(
    "bad", [Answer(status=500), "<html>Oops</html>", {"error": 1}, Answer(items("b"), cut_at=9), Answer(status=204)]
)
def test_a_failed_page_is_a_bad_read(server, bad):
    server.routes |= {"/a": items("a", next="/b"), "/b": bad}
    harness = following(HttpStatusHook(endpoint=f"{server.url}/a", next_page="next", **LIST), target_status="done")
    assert delivered(harness) == {}
    assert "cannot read the source" in harness.reason
    server.routes["/b"] = items("b")
    assert list(delivered(harness)) == ["a", "b"]


@pytest.mark.parametrize(
    ("answer", "options", "message"),
    [
        ("<!DOCTYPE html><p>Log in", {}, "a web page"),
        ({"job": {"state": 1}}, {"status": "job.stat"}, "no field 'stat'"),
        (items("a"), {**LIST, "status": "stat"}, "status field 'stat'"),
        (items("a"), {**LIST, "key": "name"}, "key field 'name'"),
        (items("a"), {"key": "id", "status": "state"}, "say where that is with records"),
        ({"n": 1}, {"status": "length(n)"}, "does not have the shape"),
        ("[" * 100_000, {"status": "state"}, "JSON"),
        (items("a", next="/a"), {**LIST, "next_page": "next"}, "circle"),
    ],
    ids=range(8),
)
def test_an_answer_of_the_wrong_shape_does_not_look_idle(server, answer, options, message):
    with pytest.raises(PassingFault, match=message):
        ask(server, answer, **options)


def test_a_record_without_a_usable_key_blocks_nothing(server):
    server.routes["/a"] = {"items": [*items("a", "b")["items"], *items("b", state="open")["items"], 7, {"id": [1]}]}
    harness = following(HttpStatusHook(endpoint=f"{server.url}/a", **LIST), target_status="done")
    assert list(delivered(harness)) == ["a"]
    assert set(harness.rejected) == {"b", "null", "[1]"}


@pytest.mark.parametrize("pages", [5, 6])
def test_pages_are_limited(server, monkeypatch, pages):
    def page(request):
        number = int(request.query.get("page", 1))
        return items(number, next=number + 1 if number < pages else None)

    monkeypatch.setattr(http_status, "MAX_PAGES", 5)
    options = {**LIST, "next_page": "next", "page_param": "page"}
    if pages == 5:
        assert len(ask(server, page, **options)) == 5
    else:
        with pytest.raises(ConfigurationError, match="more than 5 pages"):
            ask(server, page, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"status": "a["}, "not a JMESPath"), ({"key": "id"}, "key needs status"), ({"endpoint": ""}, "Give an endpoint")],
)
def test_mistakes_are_refused_when_the_dag_is_parsed(options, message):
    with pytest.raises(ValueError, match=message):
        HttpStatusHook(**{"endpoint": "http://127.0.0.1/a", **options})

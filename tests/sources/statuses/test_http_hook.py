import json

import pytest

from airflow_provider_sensors import ConfigurationError, HttpStatusHook, PassingFault
from airflow_provider_sensors.sources.statuses import http_hook as http_status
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


@pytest.mark.parametrize(
    "link",
    [
        lambda url: {"count": 3, "next": url},
        lambda url: {"next_page": url},
        lambda url: {"@odata.nextLink": url},
        lambda url: {"_links": {"next": url and {"href": url}}},
        lambda url: {"meta": {"has_more": bool(url), "next_cursor": "c"}, "links": {"next": url}},
    ],
)
def test_a_link_in_the_body_is_followed_unasked(server, link):
    def page(request):
        number = int(request.query.get("page", 1))
        return items(number) | link(f"{server.url}/a?page={number + 1}" if number < 3 else None)

    assert list(ask(server, page, **LIST)) == [1, 2, 3]


@pytest.mark.parametrize(
    ("rest", "field"),
    [
        ({"next": 2}, "next"),
        ({"next": "/jobs/8"}, "next"),
        ({"nextPageToken": "abc"}, "nextPageToken"),
        ({"has_more": True}, "has_more"),
        ({"isLast": False}, "isLast"),
        ({"pageInfo": {"hasNextPage": True}}, "pageInfo.hasNextPage"),
        ({"meta": {"pagination": {"total_pages": 2}}}, "meta.pagination.total_pages"),
    ],
)
def test_a_first_page_is_never_taken_for_the_whole_list(server, rest, field):
    nested, search = {**LIST, "records": "data.jobs.items"}, {"status": "items[?id=='b'].state | [0]"}
    for answer, options in [(items("a", **rest), LIST), ({"data": {"jobs": items("a", **rest)}}, nested)]:
        with pytest.raises(ConfigurationError, match=rf"more pages, by its field (data.jobs.)?{field}\. To read"):
            ask(server, answer, **options)
        assert ask(server, answer, **options, next_page=False) == {"a": "done"}
    with pytest.raises(ConfigurationError, match="more pages"):
        ask(server, items("a", **rest), **search)


def test_a_total_above_the_records_is_a_fault_that_may_pass(server):
    with pytest.raises(PassingFault, match="more pages, by its field total_entries"):
        ask(server, items("a", total_entries=2), **LIST)


@pytest.mark.parametrize(
    "rest",
    [{"next": None, "count": 2}, {"has_more": False, "next_cursor": "c"}, {"total": 2, "pages": 1}],
)
def test_a_last_page_and_fields_of_the_data_are_no_sign_of_more(server, rest):
    assert list(ask(server, items("a", "b", **rest), **LIST)) == ["a", "b"]
    assert ask(server, {"links": {"next": "a", "up": "b"}, **rest}, status="links") == {"next": "a", "up": "b"}
    assert ask(server, {"state": "open", "next": "deploy"}, status="state") == "open"


@pytest.mark.parametrize(("first", "more"), [(0, "has_more"), ("1", "!!items")])
def test_pages_are_counted_where_the_answer_only_says_that_there_are_more(server, first, more):
    def page(request):
        number = int(request.query.get("page", 0))
        return items(*[number] * (number < 4), has_more=number < 3)

    options = {**LIST, "next_page": more, "page_param": "page"}
    assert list(ask(server, page, **options, params={"page": first})) == list(range(int(first), 4))
    with pytest.raises(ConfigurationError, match="To count pages"):
        ask(server, page, **options)


def test_a_record_that_stands_on_two_pages_has_the_later_status(server):
    server.routes["/b"] = items("a")
    assert ask(server, items("a", state="open", next="/b"), **LIST, next_page="next") == {"a": "done"}


@pytest.mark.parametrize(("key", "expected"), [("a", "done"), ("b", "open"), ("c", None)])
def test_one_record_is_looked_for_on_every_page(server, key, expected):
    server.routes["/b"] = items("b", state="open")
    assert ask(server, items("a", next="/b"), status=f"items[?id=='{key}'].state | [0]", next_page="next") == expected


@pytest.mark.parametrize("status", ["items[0].state", "items[?id=='a'] | [0].state", 'items[0]."state"', "state"])
@pytest.mark.parametrize("link", [{"Link": '</a?page=2>; rel="next"'}, None], ids=["header", "body"])
def test_a_status_that_is_still_null_is_not_taken_from_an_older_record(server, status, link):
    first = Answer(items("a", state=None, next=None if link else "?page=2") | {"state": None}, headers=link or {})
    older = items("a") | {"state": "done"}
    assert ask(server, lambda request: older if request.query else first, status=status) is None
    assert len(server.requests) == 1


@pytest.mark.parametrize("status", ["items[0].state", "items[?id=='a'] | [0].state"])
def test_a_record_is_looked_for_past_an_empty_page(server, status):
    assert ask(server, lambda request: items("a") if request.query else items(next="?page=2"), status=status) == "done"


@pytest.mark.parametrize(
    ("answer", "status", "expected"),
    [
        ({"result": None, "pages": 12}, "result", None),
        ({"job": {"state": None}, "next": "/jobs/8"}, "job.state", None),
        ({"result": None, "total": 100, "errors": []}, "result", None),
        ({"jobs": {"a": "done"}, "total": 1, "errors": []}, "jobs", {"a": "done"}),
        ({"main": "green", "next": "red"}, "@", {"main": "green", "next": "red"}),
        ({"id": 7, "builds": [{"steps": [{"state": "done"}]}]}, "builds[0].steps[0].state", "done"),
        ({"id": 7, "rows": [[1, "done"]]}, "rows[0][1]", "done"),
        ({"name": "op", "done": True, "error": {"code": 3}}, "error && 'failed' || done", "failed"),
        ({"db": {"state": "up"}, "pages": 12}, "{db: db.state}", {"db": "up"}),
    ],
)
def test_an_answer_that_is_no_part_of_a_list_has_no_pages(server, answer, status, expected):
    assert ask(server, answer, status=status) == expected


def test_an_object_of_statuses_can_be_a_first_page_too(server):
    with pytest.raises(PassingFault, match="more pages, by its field total"):
        ask(server, {"jobs": {"a": "done"}, "total": 2}, status="jobs")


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


def test_the_bytes_of_all_pages_are_limited(server, monkeypatch):
    server.routes["/b"] = last = b'{"items": []}'
    first = b'{"items": [], "next": "/b"}'
    monkeypatch.setattr(http_status, "MAX_BYTES", len(first + last))
    assert ask(server, first, **LIST, next_page="next") == {}
    with pytest.raises(ConfigurationError, match=f"more than {len(first + last)} bytes"):
        ask(server, first + b" ", **LIST, next_page="next")


@pytest.mark.parametrize(
    ("options", "message"),
    [({"status": "a["}, "not a JMESPath"), ({"key": "id"}, "key needs status"), ({"endpoint": ""}, "Give an endpoint")],
)
def test_mistakes_are_refused_when_the_dag_is_parsed(options, message):
    with pytest.raises(ValueError, match=message):
        HttpStatusHook(**{"endpoint": "http://127.0.0.1/a", **options})


@pytest.mark.parametrize(
    "bad",
    [
        {"data": None, "errors": [{"message": "s3cret"}]},
        {"data": None},
        {"data": {"job": None}},
        {"data": {"job": {"state": None}}, "errors": [{"path": ["job", "state"]}]},
        {"data": {"job": {"state": "unknown"}}, "success": False},
        Answer(status=202),
        Answer({}, status=202),
    ],
)
def test_an_answer_without_a_status_between_two_good_ones_changes_nothing(server, bad):
    hook = HttpStatusHook(endpoint=f"{server.url}/a", status="data.job.state")
    harness, good = following(hook, changes=["added", "modified", "removed"]), {"data": {"job": {"state": "done"}}}
    for answer, expected in [(good, {"status": (None, "done")}), (bad, {}), (good, {})]:
        server.routes["/a"] = answer
        assert delivered(harness) == expected
        assert ("cannot read" in harness.reason) == (answer is bad and isinstance(bad, dict))
        assert "s3cret" not in harness.reason


@pytest.mark.parametrize(
    ("answer", "options"),
    [
        (items(errors=[{"message": "timed out"}]), {**LIST, "next_page": False}),
        (items(ok=False), LIST),
        (items(meta={"error": "busy"}), {**LIST, "next_page": False}),
        ({"result": items(errors=["busy"])}, {**LIST, "records": "result.items", "next_page": False}),
        (items(status="error"), LIST),
        (items(success=0, total=0), LIST),
        (items(hasErrors=True, has_more=False), LIST),
        (items(status={"error_code": 1008}, has_more=False), LIST),
        ({"state": None, "error": "busy"}, {"status": "state"}),
        ({"errorMessage": "busy"}, {"status": "state || 'none'"}),
        ({"data": None}, {"status": "data.items[?id=='a'].state | [0]"}),
        ({"items": None}, {"status": "items[0].state"}),
        ({"items": [{"job": None}]}, {"status": "items[0].job.state"}),
        ({"state": "done", "rc": 7}, {"status": "state", "error": "rc != `0`"}),
    ],
)
def test_an_error_or_a_null_above_the_status_is_a_bad_read(server, answer, options):
    with pytest.raises(PassingFault):
        ask(server, answer, **options)


def test_a_jobs_own_error_is_no_bad_read(server):
    assert ask(server, {"state": None, "last_run": {"error": "disk full"}}, status="state") is None
    assert ask(server, {"state": "failed", "error": "disk full"}, status="state") == "failed"
    assert ask(server, {"job": {"state": "failed", "error": "disk full"}}, status="job.state") == "failed"
    assert ask(server, {"job": {"state": "failed"}, "error": "full"}, status="job.state", error=False) == "failed"
    assert ask(server, {"job": {"state": "done"}, "error": {"code": 0}}, status="job.state") == "done"


@pytest.mark.parametrize("options", [{}, {"status": "state"}, LIST])
def test_an_empty_202_is_no_status_yet(server, options):
    assert ask(server, Answer(status=202), **options) == {}


def test_a_baseline_waits_for_a_list_that_is_still_being_worked_out(server):
    hook = HttpStatusHook(endpoint=f"{server.url}/a", key="id", status="state")
    harness, jobs = following(hook, first_run="baseline"), [{"id": name, "state": "done"} for name in "ab"]
    for answer, expected in [(Answer(status=202), []), (Answer(jobs[:1]), []), (Answer(jobs), ["b"])]:
        server.routes["/a"] = answer
        assert list(delivered(harness)) == expected


def test_a_health_checks_status_is_read_from_a_503_when_asked_for(server):
    down = Answer({"status": "DOWN"}, 503)
    assert ask(server, down, status="status", accept_codes=[503]) == "DOWN"
    for answer, codes in [(down, []), (Answer("<html>Bad gateway", 503), [503])]:
        with pytest.raises(PassingFault, match="503"):
            ask(server, answer, status="status", accept_codes=codes)


def test_an_object_of_name_to_record_gives_a_status_for_each_name(server):
    jobs = {"a": {"run": {"state": "done"}}, "b": {"run": {"state": "open"}}}
    assert ask(server, {"jobs": jobs}, records="jobs", status="run.state") == {"a": "done", "b": "open"}
    assert ask(server, jobs, records="@", status="run.state") == {"a": "done", "b": "open"}
    server.routes["/b"] = {"jobs": {"c": jobs["a"]}}
    assert list(ask(server, {"jobs": jobs, "next": "/b"}, records="jobs", status="run.state", next_page="next")) == [
        *"abc"
    ]
    with pytest.raises(ConfigurationError, match="more pages"):
        ask(server, {"jobs": jobs, "next": "/b"}, records="jobs", status="run.state")
    with pytest.raises(ConfigurationError, match="'onward' is no record"):
        ask(server, jobs | {"onward": "c"}, records="@", status="run.state")
    assert list(ask(server, jobs | {"onward": "c"}, records="@", status="run.state", next_page=False)) == ["a", "b"]
    with pytest.raises(ConfigurationError, match="Give key too"):
        ask(server, items("a"), records="items", status="state")


@pytest.mark.parametrize("records", [None, "jobs"])
def test_a_list_that_is_elsewhere_is_named(records):
    with Server() as web:
        web.routes["/a"] = {"data": [{"id": 1, "state": "done"}]}
        with pytest.raises(PassingFault, match="it has a list at 'data'"):
            HttpStatusHook(endpoint=f"{web.url}/a", records=records, key="id", status="state").get_status()


@pytest.mark.parametrize("unfinished", [1, 2])
def test_a_field_that_a_whole_page_lacks_is_null(server, unfinished):
    pages = {number: {"items": [{"id": number}]} if number == unfinished else items(number) for number in (1, 2)}
    server.routes["/b"] = pages[2]
    assert ask(server, pages[1] | {"next": "/b"}, **LIST, next_page="next") == {1: "done", 2: "done", unfinished: None}
    with pytest.raises(PassingFault, match="status field 'stat'"):
        ask(server, pages[1] | {"next": "/b"}, **LIST | {"status": "stat"}, next_page="next")


@pytest.mark.parametrize(
    ("declared", "encoding"),
    [
        ("; charset=ISO-8859-1", "latin-1"),
        ('; charset="utf-16"', "utf-16"),
        ("; charset=utf-8", "utf-8-sig"),
        ("; charset=binary", "utf-8"),
        ("", "utf-8"),
    ],
)
def test_a_text_is_read_in_its_declared_charset(server, declared, encoding):
    answer = Answer("terminé\n".encode(encoding), headers={"Content-Type": f"text/plain{declared}"})
    assert ask(server, answer) == "terminé"


def polls(server, answers, **options):
    """Return what each answer delivers to a sensor that wants every change."""
    hook, found = HttpStatusHook(endpoint=f"{server.url}/a", **options), []
    harness = following(hook, changes=["added", "modified", "removed"])
    for server.routes["/a"] in answers:
        found.append(delivered(harness))
        harness.advance(100)
    return found


@pytest.mark.parametrize(
    ("done", "empty", "options"),
    [("done", "", {}), ("done", Answer(status=204), {}), ({"state": "done"}, Answer(status=204), {"status": "state"})],
)
def test_no_status_yet_removes_no_single_status(server, done, empty, options):
    assert polls(server, [done, empty, empty, done], **options) == [{"status": (None, "done")}, {}, {}, {}]


@pytest.mark.parametrize(
    ("done", "empty", "options"),
    [(items("a"), Answer(status=204), LIST), ({"jobs": {"a": "done"}}, {"jobs": None}, {"status": "jobs"})],
)
def test_a_204_for_a_list_or_a_null_for_an_object_has_no_keys(server, done, empty, options):
    found = polls(server, [done, empty, empty, empty], **options)
    assert found == [{"a": (None, "done")}, {}, {"a": ("done", None)}, {}]


def test_a_null_is_a_single_status_unless_the_expression_says_otherwise(server):
    assert polls(server, [{"jobs": "done"}, {"jobs": None}], status="jobs")[1] == {"status": ("done", None)}
    assert polls(server, [{"jobs": None}, {"jobs": {"a": 1}}], status="jobs || `{}`") == [{}, {"a": (None, 1)}]

"""A list is read whole, or the hook stops and names the field that may announce more."""

import json
import random
import re
import string
from urllib.parse import parse_qsl

import pytest

from airflow_provider_sensors import ConfigurationError, HttpStatusHook, PassingFault
from tests.support.http import Answer, Server

LIST = {"records": "items", "key": "id", "status": "state"}
ALL = [{"id": number, "state": "done"} for number in range(7)]
ORDINARY = {
    "Server": "nginx",
    "Cache-Control": "no-cache",
    "X-Request-Id": "8f14e45f",
    "X-RateLimit-Remaining": "59",
    "X-RateLimit-Reset-After": "3",
    "Strict-Transport-Security": "max-age=1",
    "Access-Control-Expose-Headers": "Link, X-Next-Page",
    "Status": "200 OK",
    "Origin-Agent-Cluster": "?1",
    "CF-Ray": "8a1b",
    "x-goog-generation": "1700000000",
    "Request-Context": "appId=cid-v1:7",
    "Set-Cookie": "consent=partial",
    "Link": '</docs>; rel="describedby"',
}


@pytest.fixture(scope="module")
def server():
    with Server() as server:
        yield server


def ask(server, answer, query="", **options):
    server.routes["/a"] = answer
    server.requests.clear()
    return HttpStatusHook(endpoint=f"{server.url}/a{query}", **options).get_status()


def api(start_of, body=lambda end: {}, headers=lambda end: {}):
    """Give three records at a time. ``end`` is where the next page starts, or None."""

    def route(request):
        start = int(start_of(request) or 0)
        end = start + 3 if start + 3 < len(ALL) else None
        return Answer({"items": ALL[start : start + 3], **body(end)}, headers=headers(end))

    return route


def query(name):
    return lambda request: request.query.get(name, "").lstrip("t")


def page(first):
    return lambda request: (int(request.query.get("page", first)) - first) * 3


def token(end):
    return end and f"t{end}"


APIS = {
    "kubernetes": api(query("continue"), lambda end: {"kind": "JobList", "metadata": {"continue": token(end)}}),
    "deep total": api(query("offset"), lambda end: {"extra": {"pagination": {"total_count": 7}}}),
    "header token": api(query("continuationtoken"), headers=lambda e: {"x-ms-continuationtoken": e} if e else {}),
    "header both ways": api(
        lambda request: request.headers["x-ms-continuation"], headers=lambda e: {"x-ms-continuation": e} if e else {}
    ),
    "next page header": api(page(1), headers=lambda end: {"X-Next-Page": end // 3 + 1 if end else ""}),
    "total header": api(query("offset"), headers=lambda end: {"X-Total-Count": "7"}),
    "range header": api(query("offset"), headers=lambda end: {"Content-Range": "items 0-2/7"}),
    "google": api(query("pageToken"), lambda end: {"nextPageToken": token(end)} if end else {}),
    "slack": api(query("cursor"), lambda end: {"ok": True, "response_metadata": {"next_cursor": token(end) or ""}}),
    "jira": api(query("startAt"), lambda end: {"startAt": 0, "maxResults": 3, "total": 7}),
    "pages from 0": api(page(0), lambda end: {"page": 0, "nbPages": 3}),
    "pages from 1": api(page(1), lambda end: {"meta": {"current_page": 1, "last_page": 3}}),
    "last id": api(lambda r: int(r.query.get("starting_after", -1)) + 1, lambda end: {"has_more": bool(end)}),
    "page_no": api(page(1), lambda end: {"pagination": {"page_no": 1, "total": 7}}),
    "only a limit": api(query("offset"), lambda end: {"limit": 3}),
    "an odd link": api(query("from"), lambda end: {"onward": end and f"/a?from={end}"}),
}


BY_OFFSET = {"offset_param": "offset"}
BY_NUMBER = {"page_param": "page", "first_page": 1}
ARGUMENTS = {
    "kubernetes": {"next_page": "metadata.continue", "page_param": "continue"},
    "deep total": BY_OFFSET,
    "header token": {"next_page": "header:x-ms-continuationtoken", "page_param": "continuationtoken"},
    "header both ways": {"next_page": "header:x-ms-continuation", "page_param": "header:x-ms-continuation"},
    "next page header": {"next_page": "header:X-Next-Page", "page_param": "page"},
    "total header": BY_OFFSET,
    "range header": BY_OFFSET,
    "google": {"next_page": "nextPageToken", "page_param": "pageToken"},
    "slack": {"next_page": "response_metadata.next_cursor", "page_param": "cursor"},
    "jira": {"offset_param": "startAt"},
    "pages from 0": {"page_param": "page", "first_page": 0},
    "pages from 1": BY_NUMBER,
    "last id": {"next_page": "has_more && items[-1].id", "page_param": "starting_after"},
    "page_no": BY_NUMBER,
    "only a limit": BY_OFFSET,
    "an odd link": {"next_page": "onward"},
}


@pytest.mark.parametrize("name", APIS)
def test_a_paged_list_stops_the_hook_until_it_has_the_arguments(server, name):
    with pytest.raises(ConfigurationError, match=r"more pages.*next_page=.*page_param=.*offset_param=.*=False"):
        ask(server, APIS[name], **LIST)
    assert list(ask(server, APIS[name], **LIST, **ARGUMENTS[name])) == list(range(7))
    assert list(ask(server, APIS[name], **LIST, next_page=False)) == [0, 1, 2]


def link(number):
    return f"/a?page={number}"


#: What stands beside page ``number`` of ``last``, with three records to a page, if the list has ``total`` records.
BESIDE = {
    "bitbucket": lambda number, last, total: {"pagelen": 3, "size": total, "page": number},
    "total": lambda number, last, total: {"total": total},
    "pages": lambda number, last, total: {"meta": {"total_pages": last if total else 0}},
    "flag": lambda number, last, total: {"has_more": number < last, "cursor": "c"},
    "last flag": lambda number, last, total: {"isLast": number == last},
    "truncated": lambda number, last, total: {"IsTruncated": number < last},
    "empty link": lambda number, last, total: {"next": None, "count": total},
}


def shrinking(beside, total):
    """Serve ``total`` records. The last page has no link to a next one, and there is no page after it."""

    def route(request):
        number = int(request.query.get("page", 1)) + int(request.query.get("offset", 0)) // 3
        if number > (last := max((total + 2) // 3, 1)) or int(request.query.get("offset", -1)) >= total:
            return Answer(status=404)
        body = {"items": ALL[:total][number * 3 - 3 : number * 3], "region": "eu", **beside(number, last, total)}
        return Answer(body | ({"next": link(number + 1)} if number < last else {}), headers={"X-Shard": "7"})

    return route


@pytest.mark.parametrize("options", [{}, {"next_page": "next"}, BY_NUMBER, BY_OFFSET], ids=str)
@pytest.mark.parametrize("name", BESIDE)
def test_the_end_that_an_api_gives_counts_at_any_length_and_with_any_arguments(server, name, options):
    for total in range(8):
        assert list(ask(server, shrinking(BESIDE[name], total), **LIST, **options)) == list(range(total))


def test_a_list_with_links_but_none_to_a_next_page_has_ended(server):
    def beside(number, last, total):
        return {"links": {"self": link(number), "first": link(1), "last": link(last)}}

    for total in range(8):
        assert len(ask(server, shrinking(beside, total), **LIST)) == total
    answer = Answer(ALL, headers={"Link": '</a?page=1>; rel="self"', "X-Shard": "70"})
    assert len(ask(server, answer, key="id", status="state", params={"per_page": 7})) == 7


def test_a_bitbucket_list_that_fits_one_page(server):
    answer = {"values": ALL[:2], "pagelen": 10, "size": 2, "page": 1}
    assert ask(server, answer, **LIST | {"records": "values"}) == {0: "done", 1: "done"}


@pytest.mark.parametrize("end", [{"has_more": False}, {"pages": 1}, {"next": None}])
def test_a_cursor_on_a_page_that_says_it_is_the_last_is_not_followed(server, end):
    assert len(ask(server, {"items": ALL, "cursor": "c", **end}, **LIST, next_page="cursor", page_param="c")) == 7
    assert len(server.requests) == 1


def test_a_page_is_not_short_by_a_size_that_only_repeats_the_request(server):
    capped = api(query("offset"), lambda end: {"limit": 50, "truncated": False, "continue_on_error": False})
    assert len(ask(server, capped, **LIST, **BY_OFFSET, params={"limit": 50})) == 7


def test_a_cursor_is_followed_past_a_total_of_one_page(server):
    route = api(query("cursor"), lambda end: {"total": 3, "cursor": token(end)})
    assert len(ask(server, route, **LIST, next_page="cursor", page_param="cursor")) == 7


def test_more_under_any_name_stops_the_hook_and_its_value_is_not_shown(server):
    rng = random.Random(14)
    for _ in range(150):
        name, value = "".join(rng.choices(string.ascii_lowercase, k=9)), rng.choice(["s3cret", 43, True, ["s3cret"]])
        beside = rng.choice([{}, {"ok": True}, {"kind": "List"}])
        answer = rng.choice(
            [
                Answer({"items": ALL[:3], name: value, **beside}),
                Answer({"items": ALL[:3], "meta": {"a": {name: value}}, **beside}),
                Answer({"items": ALL[:3]}, headers={f"X-{name}": str(value)}),
            ]
        )
        with pytest.raises(ConfigurationError, match=rf"{name}.*next_page=False") as caught:
            ask(server, answer, **LIST)
        assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize(
    "rest",
    [
        {},
        {"ok": True, "errors": [], "request_id": "a1"},
        {"kind": "JobList", "apiVersion": "v1", "metadata": {"resourceVersion": "71"}},
        {"@odata.context": "https://example.org/$metadata"},
        {"total_count": 7, "page": 1, "per_page": 30, "incomplete_results": False},
        {"count": 7, "next": None, "previous": None},
        {"object": "list", "url": "/v1/jobs", "has_more": False},
        {"pageInfo": {"hasNextPage": False, "endCursor": "Y3Vy"}},
        {"IsTruncated": False, "limit": 100},
        {"extra": {"pagination": {"total_count": 7, "limit": 100}}},
        {"next": None, "error": False},
        {"has_next": 0, "region": "eu"},
    ],
)
def test_a_list_that_is_plainly_whole_needs_no_argument(server, rest):
    assert len(ask(server, Answer({"items": ALL, **rest}, headers=ORDINARY), **LIST)) == 7
    assert len(ask(server, Answer(ALL, headers=ORDINARY), key="id", status="state")) == 7


@pytest.mark.parametrize(
    "rest",
    [
        {"next": None, "total": 90},
        {"has_next": 1, "total": 7},
        {"has_more": False, "total": 90},
        {"total_count": 7, "incomplete_results": True},
        {"limit": 100, "scroll_id": "c"},
        {"limit": 7},
        {"pagelen": 7, "size": 90},
        {"self": "/a", "total_policies": 90},
        {"links": {"self": "/a", "older": "/a?before=7"}},
        {"first": "id0", "last": "id6"},
        {"count": 7},
        {"done": False},
        {"total_policies": 90},
        {"result_type": "partial"},
        {"offset": "itr7"},
        {"last_version": 71},
        {"users": {"items": [{"id": 1}], "has_more": False}, "rest": "c"},
        {"facets": {"has_more": False}, "cursor": "c"},
        {"meta": {"labels": {"has_more": False}}, "nextPageToken": "c"},
        {"schedule": {"next": None}, "limit": 7},
        {"truncated": False, "nextToken": "c"},
        {"truncated": False, "onward": "c"},
        {"complete": False},
        {"cursor": {"version": 3}},
        {"LastEvaluatedKey": {"type": "a"}},
        {"links": [{"rel": "self", "href": "/a"}, {"rel": "next", "to": "/a?p=2"}]},
    ],
)
def test_an_end_that_is_contradicted_or_not_plain_is_not_believed(server, rest):
    with pytest.raises(ConfigurationError, match="next_page=False"):
        ask(server, {"items": ALL, **rest}, **LIST)


def test_partial_content_is_not_whole(server):
    with pytest.raises(ConfigurationError, match="206"):
        ask(server, Answer({"items": ALL}, 206), **LIST)
    assert len(ask(server, Answer({"items": ALL}, 206, {"Content-Range": "0-6/7"}), **LIST)) == 7


def test_a_page_that_is_as_long_as_was_asked_for_may_not_be_the_last(server):
    assert len(ask(server, ALL, key="id", status="state", params={"per_page": 8, "min_size": 7})) == 7
    assert ask(server, [], key="id", status="state", params={"error_count": 0}) == {}
    with pytest.raises(ConfigurationError, match="as many records as first allows"):
        ask(server, ALL, key="id", status="state", method="POST", json={"query": "{ jobs(first: 7) { id state } }"})
    for name in ("per_page", "count", "$top", "sysparm_limit", "resultRecordCount"):
        with pytest.raises(ConfigurationError, match=re.escape(f"as many records as {name} allows")):
            ask(server, ALL, key="id", status="state", params={name: 7})


@pytest.mark.parametrize(
    ("records", "body"),
    [
        ("results[0].items", {"results": [{"items": ALL, "next": "c"}]}),
        ("groups[].items[]", {"groups": [{"items": ALL}, {"items": [], "pageInfo": {"hasNextPage": True}}]}),
        ("items[?state=='open']", {"items": ALL, "total": 90}),
        ("[1]", [{"page": 1, "pages": 5}, ALL]),
    ],
)
def test_more_is_seen_wherever_the_records_are(server, records, body):
    with pytest.raises(ConfigurationError, match="more pages"):
        ask(server, body, **{**LIST, "records": records})


@pytest.mark.parametrize(
    "link",
    [
        '<{}>; rel="next last"',
        '<{}>; rel="Next"',
        "<{}>;REL=next",
        '<{}>; title="page=2"; rel="next"',
        '<{}>; title="a, <b>; rel=prev \\" c"; rel = "next"; rel="prev"',
        '</a?x=1,2>; rel="first", </b>; rel="next"; anchor="/c", <{}>; crossorigin; rel="next"',
    ],
)
def test_a_link_header_is_read_as_the_rfc_has_it(server, link):
    route = api(query("from"), headers=lambda end: {"Link": link.format(f"/a?f=a;b,c&from={end}")} if end else {})
    assert list(ask(server, route, **LIST)) == list(range(7))
    assert server.requests[-1].query["f"] == "a;b,c"


@pytest.mark.parametrize(
    "link", ["/a?page=2", "</a?page=2>", *(f'</a?page=9>; rel="{rel}"' for rel in ("last", "next-archive", "older"))]
)
def test_a_link_header_that_cannot_be_followed_stops_the_hook(server, link):
    with pytest.raises(ConfigurationError, match="header Link"):
        ask(server, Answer({"items": ALL}, headers={"Link": link}), **LIST)


def test_a_link_without_brackets_or_inside_an_object_is_followed(server):
    bare = api(query("from"), headers=lambda end: {"Link": f'/a?from={end}; rel="next"'} if end else {})
    inside = api(query("from"), lambda end: {"next_page": end and {"offset": "c", "uri": f"/a?from={end}"}})
    assert list(ask(server, bare, **LIST)) == list(ask(server, inside, **LIST)) == list(range(7))


def test_a_cursor_goes_into_the_body_of_a_post(server):
    def route(request):
        start = int(json.loads(request.body)["variables"].get("after") or 0)
        info = {"hasNextPage": start + 3 < 7, "endCursor": str(start + 3)}
        return {"data": {"jobs": {"edges": [{"node": each} for each in ALL[start : start + 3]], "pageInfo": info}}}

    body = {"query": "query($after: String) { jobs }", "variables": {"team": "a"}}
    options = {**LIST, "records": "data.jobs.edges[].node", "method": "POST", "json": body}
    line = {
        "next_page": "data.jobs.pageInfo.hasNextPage && data.jobs.pageInfo.endCursor",
        "page_param": "json:variables.after",
    }
    with pytest.raises(ConfigurationError, match=r"by its field data\.jobs\.pageInfo\.hasNextPage"):
        ask(server, route, **options)
    assert list(ask(server, route, **options, **line)) == list(range(7))
    assert json.loads(server.requests[-1].body)["variables"] == {"team": "a", "after": "6"}
    assert body["variables"] == {"team": "a"}


@pytest.mark.parametrize(
    ("start_of", "options"),
    [
        (query("skip"), {"offset_param": "skip", "params": [("skip", 0), ("a", "b")]}),
        (query("skip"), {"offset_param": "skip", "query": "?skip=0"}),
        (page(1), {"page_param": "page", "query": "?page=1"}),
        (lambda r: json.loads(r.body).get("from"), {"offset_param": "json:from", "json": {}, "method": "POST"}),
        (lambda r: dict(parse_qsl(r.body)).get(b"at"), {"offset_param": "data:at", "data": {}, "method": "POST"}),
    ],
)
def test_counting_goes_on_until_an_empty_page(server, start_of, options):
    assert list(ask(server, api(start_of), **LIST, **options)) == list(range(7))
    assert len(server.requests) == 4


def test_a_parameter_that_the_api_ignores_is_named(server):
    with pytest.raises(ConfigurationError, match=r"same page twice\. Check that 'offset'"):
        ask(server, api(query("skip")), **LIST, offset_param="offset")
    with pytest.raises(ConfigurationError, match="same page twice"):
        ask(server, api(query("skip"), lambda end: {"total": 6}), status="length(items)", offset_param="offset")
    with pytest.raises(PassingFault, match=r"circle\. Check that 'cursor'"):
        ask(server, APIS["google"], **LIST, next_page="nextPageToken", page_param="cursor")


def test_a_misspelt_next_page_is_no_end(server):
    with pytest.raises(ConfigurationError, match=r"field nextPageToken\. But next_page finds none"):
        ask(server, APIS["google"], **LIST, next_page="next_page_token", page_param="pageToken")


@pytest.mark.parametrize("name", ["cursor", "onward", "offset", "header:X-Cursor", "header:X-Onward"])
def test_nor_is_one_beside_a_field_that_may_be_meant(server, name):
    place = "headers" if ":" in name else "body"
    route = api(query("from"), **{place: lambda end: {name.removeprefix("header:"): token(end)} if end else {}})
    with pytest.raises(ConfigurationError, match=rf"{name.removeprefix('header:')} could say so. But next_page"):
        ask(server, route, **LIST, next_page=f"{name}z", page_param="from")
    assert len(ask(server, route, **LIST, next_page=name, page_param="from")) == 7
    assert len(ask(server, route, **LIST, next_page=f"{name}z || `false`", page_param="from")) == 3


@pytest.mark.parametrize(
    "rest", [{"limit": 100, "page": 1}, {"cursor": None}, {"region": "eu"}, {"nextSyncToken": "c"}]
)
def test_a_single_page_needs_no_cursor(server, rest):
    answer = Answer({"items": ALL, **rest}, headers={"X-Shard": "7"})
    assert len(ask(server, answer, **LIST, next_page="cursor", page_param="cursor")) == 7


def test_nor_is_one_beside_a_link_header(server):
    with pytest.raises(ConfigurationError, match="by its header Link"):
        ask(server, Answer({"items": ALL}, headers={"Link": "</a?p=2>; rel=next"}), **LIST, next_page="nxt")


def test_a_header_that_says_cut_short_is_believed_under_any_prefix(server):
    with pytest.raises(ConfigurationError, match="X-Server-Truncated"):
        ask(server, Answer({"items": ALL}, headers={"X-Server-Truncated": "true"}), **LIST)


@pytest.mark.parametrize("code", [202, 503])
def test_an_empty_page_that_is_not_ready_is_no_end(server, code):
    def route(request):
        return Answer({"items": []}, code) if request.query else {"items": ALL}

    with pytest.raises(PassingFault, match=f"{code} for page 2"):
        ask(server, route, **LIST, offset_param="offset", accept_codes=[503])


def test_a_cursor_of_zero_is_the_end_only_without_a_flag(server):
    def route(request):
        return {"items": ALL[1:], "has_more": False} if request.query else {"items": ALL[:1], "has_more": True}

    assert len(ask(server, route, **LIST, next_page="has_more && items[-1].id", page_param="after")) == 7
    assert len(ask(server, {"items": ALL, "next": 0}, **LIST, next_page="next", page_param="cursor")) == 7


def test_a_cursor_that_is_repeated_with_no_records_is_the_end(server):
    def route(request):
        return {"items": [] if request.query else ALL, "mark": "m"}

    assert len(ask(server, route, **LIST, next_page="mark", page_param="mark")) == 7


def test_pages_that_hold_less_than_their_total_are_a_bad_read(server):
    route = api(query("from"), lambda end: {"total": 8}, lambda e: {"Link": f"<?from={e}>; rel=next"} if e else {})
    by_token = api(query("from"), lambda end: {"total": 8, "on": token(end), "has_more": bool(end)})
    for answer, options, next_page in [
        (route, {}, "header:Link"),
        (route, {"offset_param": "from"}, "!!items"),
        (route, {"next_page": "header:Link"}, "header:Link"),
        (by_token, {"next_page": "on", "page_param": "from"}, "on"),
        (by_token, {"next_page": "has_more && on", "page_param": "from"}, "has_more && on"),
    ]:
        with pytest.raises(PassingFault, match=r"hold 7 records, fewer than its field total.*\|\| `false`"):
            ask(server, answer, **LIST, **options)
        assert len(ask(server, answer, **LIST, **options | {"next_page": f"{next_page} || `false`"})) == 7


@pytest.mark.parametrize(
    ("status", "expected", "requests"),
    [
        ("length(items)", 7, 3),
        ("items[-1].id", 6, 3),
        ("max_by(items, &id).id", 6, 3),
        ("!(items[?id > `5`])", False, 3),
        ("items[?id == `4`].state | [0] || 'none'", "done", 2),
        ("items[0].result || 'none'", "none", 1),
    ],
)
def test_one_status_is_worked_out_from_all_the_pages_that_it_depends_on(server, status, expected, requests):
    route = api(query("from"), lambda end: {"next": end and f"?from={end}"})
    assert (ask(server, route, status=status), len(server.requests)) == (expected, requests)
    if requests > 1:
        with pytest.raises(ConfigurationError, match="more pages"):
            ask(server, APIS["kubernetes"], status=status)

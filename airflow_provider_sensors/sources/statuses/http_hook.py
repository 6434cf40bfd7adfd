"""
Defines ``HttpStatusHook``, which reads one status, or a status for each key, from an HTTP response.

A status is the whole body as text, or what a JMESPath expression finds in JSON. The hook reads all the pages that can
affect the result, and raises an error rather than return a part of a list, unless its arguments say to stop early.
``paging.py`` works out the request for each page, and ``common/http/`` sends it. A "way" is the tuple of names that
leads to a part of a response that an expression reads (see ``common/http/paths.py``).
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal

from airflow_provider_sensors.common.errors import ConfigurationError, PassingFault
from airflow_provider_sensors.common.http.paths import (
    Way,
    check_path,
    column,
    gap,
    reads_a_list,
    search,
    value_at,
    ways_of,
    written,
)
from airflow_provider_sensors.common.plain import one_line, seconds
from airflow_provider_sensors.common.redaction import without_credentials
from airflow_provider_sensors.common.values import Unreadable
from airflow_provider_sensors.sources.statuses.hook import StatusHook
from airflow_provider_sensors.sources.statuses.table import NOT_YET, by_key, require_few

if TYPE_CHECKING:
    from airflow_provider_sensors.common.http.client import HttpClient, Reply
    from airflow_provider_sensors.sources.statuses.paging import Pager

#: The most pages in one poll.
MAX_PAGES = 1000
#: The most bytes in all the pages of one poll.
MAX_BYTES = 256 << 20
_FIELDS = r'(?:\.(?:\w+|"[^"]*"))*'
#: Matches an expression such as ``jobs[?id=='a'] | [0].state``, for the first record of a list or a field of that
#: record. Once a page has the record, later pages cannot change the result.
_FIRST_MATCH = re.compile(
    rf'(?P<record>(?:@|\w+|"[^"]*")?{_FIELDS}(?:\[(?:\?[^\[\]]*|\*)?\]{_FIELDS}\s*\|\s*)?\[0\])'
    rf"(?P<field>{_FIELDS}(?:\[\d+\]{_FIELDS})*)"
    r"(?P<rest>\s*(?:\|\||==|!=)\s*(?:'[^']*'|`[^`]*`))?"
)
#: A value of these types may be a collection of records, or the null in its place. Any other value is a scalar.
_NO_STATUS = (list, dict, type(None))


class _WrongShape(PassingFault):
    """The response is not JSON, or lacks what the hook's arguments name. With a 202, this means "no status yet"."""


@dataclass(kw_only=True, eq=False, repr=False)
class HttpStatusHook(StatusHook):
    """
    Takes statuses from an HTTP response, over a connection that is kept alive between polls.

    .. code-block:: python

        HttpStatusHook(conn_id="api", endpoint="jobs", records="items", key="id", status="state")

    :param endpoint: A URL, or a path under the base URL of ``conn_id``.
    :param conn_id: An HTTP connection, which holds any credentials.
    :param status: JMESPath to the status, or to an object of key to status. With ``records`` or ``key``, it is the path
        within each record. By default the status is the body as text, trimmed.
    :param key: JMESPath to the key within each record.
    :param records: JMESPath to the list of records, which by default is the body. Without ``key``, it leads to an
        object of key to record.
    :param next_page: JMESPath to the next page's URL or token, ``"header:Name"`` for one in a header, or False to read
        only the first page. By default the hook follows a link to the next page, and refuses any other list that may
        have more pages.
    :param page_param: Where to send a token or a page's number: a query parameter, ``"header:Name"``, ``"data:name"``
        or ``"json:variables.after"``. Pages are counted if ``next_page`` finds true, or is not given.
    :param first_page: The number of the first page, if the request does not have it.
    :param offset_param: Where to send the number of records read so far, written as for ``page_param``.
    :param error: JMESPath to what marks a successful response as an error. By default a field such as ``errors`` does.
        False turns the check off.
    :param accept_codes: HTTP codes other than 2xx whose body holds the status, such as ``[503]`` for a health check.
    :param method: The request's method.
    :param params: The request's query parameters.
    :param headers: The request's headers. Secret headers belong in the connection's extra.
    :param data: The request's body: text, or a mapping to send as a form.
    :param json: The request's body, to send as JSON.
    :param timeout: How long to wait for a connection, or for the next bytes. A request may take four times as long.
    """

    template_fields = (
        *("endpoint", "conn_id", "status", "key", "records", "next_page", "page_param", "offset_param"),
        *("first_page", "error", "method", "params", "headers", "data", "json"),
    )
    tuning = ("timeout", "next_page", "page_param", "first_page", "offset_param", "error", "accept_codes")

    endpoint: str = ""
    conn_id: str | None = None
    status: str | None = None
    key: str | None = None
    records: str | None = None
    next_page: str | Literal[False] | None = None
    page_param: str | None = None
    first_page: int | None = None
    offset_param: str | None = None
    error: str | Literal[False] | None = None
    accept_codes: Collection[int] = ()
    method: str = "GET"
    params: Mapping[str, Any] | None = None
    headers: Mapping[str, str] | None = None
    data: str | Mapping[str, Any] | None = None
    json: Any = None
    timeout: float | timedelta = 30

    def __post_init__(self) -> None:
        if not self.endpoint and not self.conn_id:
            raise ValueError("Give an endpoint, a conn_id or both.")
        if self.data is not None and self.json is not None:
            raise ValueError("Give the body as data or as json, not as both.")
        if not self.status and (self.key or self.records or self._is_paged or self.error):
            why = "key needs status" if self.key else "Only a JSON response has records or pages"
            raise ValueError(f'{why}: give the path to the status, as in status="state".')
        if self.page_param and self.offset_param:
            raise ValueError("Give page_param or offset_param, not both.")
        if self.first_page is not None and not self.page_param:
            raise ValueError('first_page needs page_param, which says where the number goes, as in page_param="page".')
        if True in (self.next_page, self.error):
            raise ValueError("next_page and error take a JMESPath expression, or False.")
        codes = self.accept_codes
        if not isinstance(codes, list | tuple | set) or not all(type(code) is int for code in codes):
            raise ValueError("accept_codes takes a list of numbers, such as [503].")
        for name in ("status", "key", "records", "error", "next_page"):
            if not str(path := getattr(self, name)).startswith("header:"):
                check_path(name, path)
        self.timeout = self._seconds = seconds(self.timeout, "timeout")
        self._client: HttpClient | None = None

    @property
    def source(self) -> str:
        return f"{self._where} ({super().source})"

    @property
    def _where(self) -> str:
        """How messages name the API."""
        address = without_credentials(self.endpoint).partition("?")[0].partition("#")[0]
        return " ".join(filter(None, [self.conn_id, address]))

    @property
    def _is_paged(self) -> bool:
        return bool(self.next_page or self.page_param or self.offset_param)

    def get_status(self) -> Any:
        from airflow_provider_sensors.sources.statuses.paging import Pager

        pager = Pager(self, self._where)
        reply = self._ask(pager)
        has_records = self.key or self.records
        if reply.status == 204:
            return {} if has_records else NOT_YET
        is_pending = reply.status == 202  # "Accepted" means that the server is still working out the response.
        try:
            read = self._statuses_of_records if has_records else self._status_of_pages
            found = read(self._pages(pager, reply)) if self.status else self._text(reply)
        except _WrongShape:
            if not is_pending:
                raise
            found = {}
        # An empty 202 says nothing about the keys, whereas an empty list or object says that the source has no keys.
        return NOT_YET if is_pending and found == {} else found

    def may_hide_keys(self) -> bool:
        """
        A list is only ever ``NOT_YET`` after an empty 202, which says nothing about its records.

        :meta private:
        """
        return bool(self.key or self.records)

    def close(self) -> None:
        if self._client:
            self._client.close()

    def _ask(self, pager: Pager) -> Reply:
        from airflow_provider_sensors.common.http.client import HttpClient

        if self._client is None:
            self._client = HttpClient(self.endpoint, self.conn_id, timeout=self._seconds, deadline=4 * self._seconds)
        return self._client.request(self.method, accept=self.accept_codes, **pager.request)

    def _text(self, reply: Reply) -> Any:
        from airflow_provider_sensors.common.http.headers import decoded

        text = decoded(reply.body, reply.headers).removeprefix("\ufeff").strip()
        if re.match("(?i)<!doctype html|<html", text):
            raise PassingFault(f"{self._where} answered with a web page, not a status")
        if not text and reply.status >= 300:
            raise PassingFault(f"{self._where} answered {reply.status}, with no status")
        return text or NOT_YET

    def _pages(self, pager: Pager, reply: Reply) -> Iterator[Any]:
        """Yield the body of the first page, which is ``reply``, and then those of all the other pages."""
        size, first_code = len(reply.body), reply.status
        while True:
            yield (body := self._body(reply, pager.ways))
            if not pager.turn(reply, body):
                return
            if pager.pages >= MAX_PAGES:
                raise ConfigurationError(
                    f"{self._where} has more than {MAX_PAGES:,} pages. Ask for larger ones, or filter."
                )
            reply = self._ask(pager)
            if (size := size + len(reply.body)) > MAX_BYTES:
                raise ConfigurationError(f"The pages of {self._where} hold more than {MAX_BYTES:,} bytes. Filter them.")
            if reply.status == 204 and pager.counts:  # This is the empty page that ends the count.
                return
            if reply.status != first_code and (reply.status == 202 or reply.status >= 300):
                raise PassingFault(f"{self._where} answered {reply.status} for page {pager.pages + 1}")

    def _body(self, reply: Reply, ways: tuple[Way, ...]) -> Any:
        """Return the decoded body, unless it reports an error."""
        from airflow_provider_sensors.common.http.error_reports import error_in
        from airflow_provider_sensors.common.http.headers import retry_after

        try:
            body = json.loads(reply.body)
        except (ValueError, RecursionError) as error:
            raise _WrongShape(f"{self._where} answered {reply.status}, but not with JSON: {error}") from None
        # If the status is a scalar at the top of the body, then the body is one record. An error field then belongs to
        # that record, as the reason why a job failed does, and does not mean that the request failed.
        is_record = all(len(way) == 1 and not isinstance(value_at(way, body), _NO_STATUS) for way in ways)
        if self.error and search(self.error, body):
            where = f", by {self.error!r}"
        elif self.error is None and not is_record and reply.status < 300 and (name := error_in(body, ways)):
            where = f" in its field {one_line(name, 80)!r} (if that is no failure of the request, add error=False)"
        else:
            return body
        raise PassingFault(f"{self._where} reports an error{where}", retry_after(reply.headers))

    def _status_of_pages(self, pages: Iterator[Any]) -> Any:
        """Return what ``status`` finds when each list that it reads has the records of all the pages that matter."""
        path = str(self.status).strip()
        ways, first_match, whole = ways_of(path), _FIRST_MATCH.fullmatch(path), None
        for number, page in enumerate(pages):
            whole = self._joined(whole, page, ways) if number else page
            if first_match and (record := search(first_match["record"], page)) is not None:
                if first_match["field"] and not first_match["rest"]:
                    self._require(first_match["field"].removeprefix("."), record)
                break
            # Further pages matter only if the expression reads a collection. With paging arguments, a null counts too.
            may_grow = any(isinstance(value_at(way, whole), _NO_STATUS) for way in ways)
            if not (may_grow if self._is_paged else reads_a_list(path, whole)):
                break
        if isinstance(found := search(path, whole), list):
            raise ConfigurationError(
                f"status={path!r} finds a list at {self._where}. Give records and key, or end it with | [0]."
            )
        if found is None:
            self._require(path, whole)
            if first_match and value_at(ways[0], whole) is None:
                raise _WrongShape(f"the response of {self._where} has no list at {written(ways[0])!r}")
        return found

    def _require(self, path: str, document: Any) -> None:
        if problem := gap(path, document):
            raise _WrongShape(f"the response of {self._where} {problem}")

    def _joined(self, whole: Any, page: Any, ways: tuple[Way, ...]) -> Any:
        """Add the lists and objects of ``page`` to those of the pages before it."""
        self._require(str(self.status), page)
        if all(value_at(way, whole) is None for way in ways):
            return page
        for way in ways:
            so_far, more = value_at(way, whole), value_at(way, page)
            if isinstance(so_far, list | dict) and more is not None:
                if type(more) is not type(so_far):
                    raise PassingFault(f"a page of {self._where} has no object or list at {written(way)!r}")
                (so_far.extend if isinstance(so_far, list) else so_far.update)(more)
        return whole

    def _statuses_of_records(self, pages: Iterator[Any]) -> dict[Any, Any]:
        statuses: dict[Any, Any] = {}
        # The fields that no record has had so far. Such a field may be misspelt, unless a later page has it.
        absent = {"key": self.key, "status": self.status}
        for page in pages:
            keys, records = self._records_in(page)
            found = column(self.status, records)
            for name, path, values in (("key", self.key, keys), ("status", self.status, found)):
                if path and not all(v is None and gap(path, r) for v, r in zip(values, records, strict=True)):
                    absent[name] = None
            for row, key in enumerate(keys):
                if isinstance(key, dict | list):
                    keys[row], found[row] = str(key), Unreadable("the key is a list or an object")
            # A record that moved during the poll may be on two pages. The later page is newer, so its status wins.
            statuses |= by_key(keys, found)
            require_few(len(statuses))
        for name, path in absent.items():
            if path and statuses:
                raise _WrongShape(f"no record of {self._where} has the {name} field {path!r}")
        return statuses

    def _records_in(self, page: Any) -> tuple[list[Any], list[Any]]:
        """Return the keys of a page's records, and the records."""
        found = search(self.records or "@", page)
        if isinstance(found, list):
            if found and not self.key:
                raise ConfigurationError(f"records={self.records!r} finds a list at {self._where}. Give key too.")
            return column(self.key or "@", found), found
        if self.key or not isinstance(found, dict):
            what = f"has no {'list' if self.key else 'object'} at {self.records!r}"
            what = what if self.records else "is not a list; say where that is with records"
            lists = [name for name, each in page.items() if isinstance(each, list)] if isinstance(page, dict) else []
            hint = f" (it has a list at {one_line(lists[0], 80)!r})" if lists else ""
            raise _WrongShape(f"the response of {self._where} {what}{hint}")
        records = {name: value for name, value in found.items() if isinstance(value, _NO_STATUS)}
        if (others := found.keys() - records) and self.next_page is None and not self._is_paged:
            raise ConfigurationError(
                f"{self._where} may have more pages: its field {one_line(min(others), 80)!r} is no record, and could "
                f"say so. If the API never pages this list, add next_page=False. If it does, give next_page."
            )
        return list(records), list(records.values())

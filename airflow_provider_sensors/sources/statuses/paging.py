"""
Works out, for ``HttpStatusHook``, the request for each page of an API's list, and where the list ends.

The pager follows the link or token that ``next_page`` finds, or counts page numbers or offsets, or by default follows a
plain link to the next page. It also reads each page's "signs", which are the headers and fields that say or suggest
whether more pages follow (see ``common/http/envelope.py``). If the signs show that records may be missing, the pager
raises an error, because the missing keys would seem to have vanished. A user turns that check off with
``next_page=False``, or by ending ``next_page`` as ``_TRUST`` describes.
"""

from __future__ import annotations

import difflib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, unquote_plus, urljoin, urlsplit

from airflow_provider_sensors.common.errors import ConfigurationError, PassingFault
from airflow_provider_sensors.common.http.envelope import (
    SAYS_END,
    SAYS_MORE,
    Envelope,
    Field,
    Sign,
    is_same_list,
    typed,
)
from airflow_provider_sensors.common.http.headers import links
from airflow_provider_sensors.common.http.paths import gap, search, value_at, ways_of

if TYPE_CHECKING:
    from airflow_provider_sensors.common.http.client import Reply
    from airflow_provider_sensors.sources.statuses.http_hook import HttpStatusHook

#: Matches "|| `false`" at the end of ``next_page``. With that ending, the user says that the list ends where
#: ``next_page`` finds nothing, even if the API announces more.
_TRUST = re.compile(r"\s*\|\|\s*`false`\s*$")
#: Matches an expression such as ``groups[].items[]``.
_LISTS_IN_A_LIST = re.compile(r"\[(\*|\?.*)?\]\.[^|]*\[")
_HOW_TO_PAGE = (
    'To read them all, add next_page="path.to.url"; or next_page="path.to.token", page_param="cursor"; or '
    'offset_param="offset"; or page_param="page", first_page=1, with the names that the API uses. '
    "To read only this page, add next_page=False"
)
#: Matches an argument in a GraphQL query, such as ``first: 50``.
_GRAPHQL_NUMBER = re.compile(r"\b(\w{1,40}):\s*(\d+)")
#: The signs that can end the list or keep it going with every kind of paging. Counted pages heed two more signs.
_DEFINITE = (*SAYS_MORE, Sign.LAST, Sign.END)
#: The parts of a request, by their prefix in ``page_param`` and ``offset_param``.
_PARTS = {"header": "headers", "json": "json", "data": "data"}


class Pager:
    """Works out the request for each page of one poll, from the hook's arguments and the page before."""

    def __init__(self, hook: HttpStatusHook, where: str) -> None:
        self._hook, self._where = hook, where
        has_records = bool(hook.key or hook.records)
        self._path = (hook.records if has_records else hook.status) or "@"
        #: Where each page has the records.
        self.ways = ways_of(self._path, indexes=has_records)
        #: What to send for the coming page.
        self.request: dict[str, Any] = {part: getattr(hook, part) for part in ("params", *_PARTS.values())}
        #: The part of the request in which a token or a number is sent, and the name that it has there.
        self._part, self._name = "params", hook.offset_param or hook.page_param or ""
        prefix, _, name = self._name.partition(":")
        if prefix in _PARTS and name:
            self._part, self._name = _PARTS[prefix], name.strip()
        #: Whether the pager counts page numbers or offsets with no ``next_page``, until a page is empty or shows that
        #: it is the last.
        self.counts = bool(self._name) and not hook.next_page
        #: How many pages have been read.
        self.pages = 0
        #: How many records have been read, or skipped by the first offset.
        self._records = 0
        #: The first page's number or offset, as the request or ``first_page`` gives it.
        self._start: Any = None
        #: The fields of the first page that give a total above the number of records up to that page's end.
        self._totals: list[Field] = []
        #: The label of the field in which a link to the next page was found without ``next_page``.
        self._link_label = ""
        #: The links, tokens and numbers that have been sent. A repeat shows that the pages lead in a circle.
        self._followed: set[str] = set()
        #: The records of the previous page, if pages are counted. A repeat shows that the API ignores the parameter.
        self._last_lists: list[Any] = []

    def turn(self, reply: Reply, body: Any) -> bool:
        """Make ``request`` the request for the page after this one, or return False if this page is the last."""
        if self._hook.next_page is False:
            return False
        lists = [found for way in self.ways if isinstance(found := value_at(way, body), list | dict)]
        count = max(map(len, lists), default=0)
        self._require_usable(reply, lists, count)
        envelope = self._count(reply, body, count)
        following = self._following(reply, body, envelope, count)
        if following is True:
            following = self._records if self._hook.offset_param else self._first_page() + self.pages
            self._last_lists = [each.copy() for each in lists]  # The hook adds later pages to the first page's lists.
        if str(following) in self._followed:
            if count or not lists or envelope.fields(Sign.MORE):
                raise PassingFault(f"the pages of {self._where} lead in a circle{self._check_the_name()}")
            following = None  # Some APIs end by repeating the cursor with no records.
        if following is None:
            self._require_total()
            return False
        self._send(following, reply.url)
        return True

    def _require_usable(self, reply: Reply, lists: list[Any], count: int) -> None:
        """Refuse a page that repeats the page before it, or in which an inner list has pages of its own."""
        if count and lists == self._last_lists:
            raise ConfigurationError(f"{self._where} gave the same page twice{self._check_the_name()}.")
        for group in lists[0] if lists and _LISTS_IN_A_LIST.search(self._path) else ():
            if fields := Envelope(replace(reply, headers={}), group, (), {}, 0).fields(Sign.MORE, Sign.NEXT):
                raise ConfigurationError(
                    f"A list inside the list of {self._where} has more pages, by its {fields[0].label}. "
                    f"Ask for that list by itself, or add next_page=False to read only what is there."
                )

    def _count(self, reply: Reply, body: Any, count: int) -> Envelope:
        """Count a page and its records, and return its signs."""
        sent = dict(parse_qsl(urlsplit(reply.url).query))
        for part in _PARTS.values():
            sent.update(_values_in(self.request[part]))
        sent.update(_GRAPHQL_NUMBER.findall(str(sent.get("query"))))
        self.pages += 1
        if self.pages == 1:
            self._start = typed(sent.get(self._name, 0 if self._hook.offset_param else self._hook.first_page))
            if self.counts or self._hook.offset_param:
                start = self._first_page()
                self._records = start if self._hook.offset_param else 0
        envelope = Envelope(reply, body, self.ways, sent, count, self._records, self.pages)
        if self.pages == 1:
            self._totals = envelope.fields(Sign.MISSING)
        self._records += count
        return envelope

    def _first_page(self) -> int:
        # Counting from 1 would pass over the second page of an API that counts from 0.
        if not self._name or type(self._start) is not int:
            raise ConfigurationError(
                'To count pages, give their parameter and the first number, as in page_param="page", first_page=1.'
            )
        return self._start

    def _following(self, reply: Reply, body: Any, envelope: Envelope, count: int) -> Any:
        """Return the next page's link or token, True to send the next number or offset, or None at the list's end."""
        if self.counts:
            sign = envelope.strongest(*_DEFINITE, Sign.COMPLETE, Sign.SHORT)
            found = count > 0 or sign is Sign.MORE
        else:
            # A total that has been reached does not end the list here, because an API with links or tokens may cap its
            # total or give the total of one page.
            sign = envelope.strongest(*_DEFINITE)
            found = self._named(reply, body, envelope) if self._hook.next_page else self._linked(reply, envelope)
        # A token of 0 ends the list, unless a flag says that more follows. The 0 may then be the id of the last record.
        is_found = found or (type(found) is int and sign is Sign.MORE)
        if sign in SAYS_END or not is_found:
            return None
        return True if self._hook.offset_param else found

    def _named(self, reply: Reply, body: Any, envelope: Envelope) -> Any:
        """
        Return what ``next_page`` finds in the headers or the body.

        False ends the list on purpose. None or "" may come from a misspelt ``next_page``, so the page's signs are then
        checked for further pages, unless ``next_page`` ends as ``_TRUST`` describes.
        """
        path, is_trusted = _TRUST.subn("", str(self._hook.next_page))
        found: Any
        if path.lower() == "header:link":
            found, is_absent = links(reply.headers).get("next"), False
        elif path.startswith("header:"):
            name = path.removeprefix("header:").strip()
            found, is_absent = reply.headers.get(name, "").strip(), name not in reply.headers
            found = found if found.isdecimal() else typed(found)  # A token may have leading zeros.
        else:
            found, is_absent = search(self._hook.next_page, body), bool(gap(path, body))

        def may_be_meant(sign: Sign, field: Field) -> bool:
            is_misspelt = difflib.get_close_matches(re.split("[.:]", path)[-1], [field.name], cutoff=0.8)
            return is_absent and bool(is_misspelt or (self._name and sign is Sign.CURSOR))

        if not is_trusted and found in (None, ""):
            fix = "But next_page finds none. Correct it or, to trust it, end it with || `false`"
            self._require_whole(envelope, may_be_meant, fix)
        return found

    def _linked(self, reply: Reply, envelope: Envelope) -> Any:
        """Return the link to the next page that is followed by default, or None if the list has ended."""
        if link := links(reply.headers).get("next"):
            return link
        for field in envelope.fields(Sign.NEXT):
            if field.label == self._link_label or (not field.is_header and is_same_list(reply.url, field.value)):
                self._link_label = field.label
                return field.value
        self._require_whole(envelope, lambda sign, field: True, _HOW_TO_PAGE)
        return None

    def _require_whole(self, envelope: Envelope, is_suspect: Callable[[Sign, Field], bool], fix: str) -> None:
        """
        Raise an error if no next page was found, but the signs show that this page may not be the last.

        After the first page the paging is known to work, so only a flag such as ``has_more`` counts.

        :param is_suspect: Says whether a sign that only suggests more pages counts.
        :param fix: The advice with which the error ends.
        """
        sign = envelope.strongest(*SAYS_MORE)
        if (self.pages > 1 and sign is not Sign.MORE) or not (reason := envelope.doubt(is_suspect)):
            return
        message = f"{self._where} {reason}. {fix}"
        # A total may be a little off for a moment, while the list changes.
        if sign is Sign.MISSING and self._missing() <= 1 + self._records // 10:
            raise PassingFault(message)
        raise ConfigurationError(f"{message}.")

    def _missing(self) -> int:
        return max((total.value - self._records for total in self._totals), default=0)

    def _require_total(self) -> None:
        """
        Raise a transient error if the pages hold fewer records than the first page's total.

        When a record leaves the list during the poll, another record slips to a page that has already been read. There
        is no check if the user starts at a later page, or ends ``next_page`` as ``_TRUST`` describes.
        """
        starts_later = self._hook.page_param and type(self._start) is int and self._start > 1
        if self._missing() > 0 and not starts_later and not _TRUST.search(str(self._hook.next_page)):
            raise PassingFault(
                f"the pages of {self._where} hold {self._records:,} records, fewer than its "
                f"{self._totals[0].label} says (to stop early on purpose, give next_page and end it with || `false`)"
            )

    def _send(self, following: Any, url: str) -> None:
        """Put a link, token or number into the request. ``url`` is where the present page came from."""
        self._followed.add(str(following))
        if not self._name or is_same_list(url, following):
            if self._hook.next_page and not re.search("[/?]", str(following)):
                raise ConfigurationError("next_page finds no URL. For a token or a number, give page_param too.")
            self.request |= {"url": urljoin(url, str(following)), "params": None}
        elif self._part == "params":
            # The first request's query may hold the parameter too, in the endpoint or in params.
            parts = urlsplit(url)
            kept = [pair for pair in parts.query.split("&") if unquote_plus(pair.partition("=")[0]) != self._name]
            value = json.dumps(following) if isinstance(following, dict) else following
            self.request |= {"url": parts._replace(query="&".join(kept)).geturl(), "params": {self._name: value}}
        else:
            names = self._name.split(".") if self._part == "json" else [self._name]
            self.request[self._part] = _with(self.request[self._part], names, following)

    def _check_the_name(self) -> str:
        return f". Check that {self._name!r} is the API's name for that parameter" if self._name else ""


def _values_in(holder: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the values in a part of a request, each with its dotted path."""
    for name, value in holder.items() if isinstance(holder, Mapping) else ():
        yield f"{prefix}{name}", value
        yield from _values_in(value, f"{prefix}{name}.")


def _with(holder: Any, names: list[str], value: Any) -> dict[str, Any]:
    """Return a copy of ``holder`` that has ``value`` at the path ``names``."""
    if not isinstance(holder, Mapping | None):
        raise ConfigurationError(f"To send {names[0]!r} in the body, give the body as a mapping.")
    holder = holder or {}
    return {**holder, names[0]: _with(holder.get(names[0]), names[1:], value) if names[1:] else value}

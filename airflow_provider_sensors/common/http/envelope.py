"""
Reads the "envelope" of an API's response, which is its headers and the fields around its list of records.

``HttpStatusHook`` and ``ChecksumDiffSensor`` use the envelope to avoid taking one page for the whole list. Each header
or field can give a ``Sign`` of whether more pages follow, and the strongest sign decides, except that
``Envelope.doubt`` lets a higher total overrule a flag for the last page. An API can announce more pages under any name,
so an unknown name is a weak sign too. Such a sign can make a sensor fail and ask for paging arguments, but it never
makes a sensor fetch another page.

``sources/statuses/paging.py`` decides what to fetch. Without paging arguments it follows only a link to the next page,
so a token for the next page also makes the sensor fail.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from enum import IntEnum, auto
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import parse_qsl, urljoin, urlsplit

from airflow_provider_sensors.common.http.field_names import OUTCOME, WIDEST, as_words, is_named
from airflow_provider_sensors.common.http.headers import links
from airflow_provider_sensors.common.http.paths import Way, value_at, ways_of, written
from airflow_provider_sensors.common.plain import one_line

if TYPE_CHECKING:
    from airflow_provider_sensors.common.http.client import Reply


class Sign(IntEnum):
    """What one field says about further pages. The members are in order of strength: the lowest number is strongest."""

    #: A flag says that another page follows.
    MORE = auto()
    #: A flag says that this page is the last.
    LAST = auto()
    #: There is a link or a token for the next page, a higher number of pages, or a flag such as ``truncated``.
    NEXT = auto()
    #: The total is above the number of records that have been read.
    MISSING = auto()
    #: The link to the next page is empty, or this page has the last page's number.
    END = auto()
    #: As many records have been read as the total says.
    COMPLETE = auto()
    #: The field's name suggests a cursor.
    CURSOR = auto()
    #: The page is full, or an unknown field holds what looks like a link to a page or like a total.
    HINT = auto()
    #: The page has fewer records than a page size that the API chose.
    SHORT = auto()
    #: The page has fewer records than were asked for, or it has links of which none leads to a next page.
    LIKELY_END = auto()
    #: The field is not empty, and its name is not known to be about something else.
    UNKNOWN = auto()
    #: The page has exactly as many records as a parameter of the request allows.
    LIMIT = auto()


#: The signs by which an API says that more pages follow, and the signs by which it says that the list has ended. Every
#: other sign only suggests that more pages may follow.
SAYS_MORE = (Sign.MORE, Sign.NEXT, Sign.MISSING)
SAYS_END = (Sign.LAST, Sign.END, Sign.COMPLETE, Sign.SHORT, Sign.LIKELY_END)

# These patterns are searched for in a name that is written as lower-case words with spaces between them.
_MORE = r"(^|has ?|is |^x )more( (pages?|results|items|records|data|available))*$|has ?next( page)?$|^is ?truncated$"
_LAST = r"^(is ?)?last( page)?$|^end of (list|stream|results)$"
_NEXT = (
    r"\bnext ?(page|records)? ?(link|url|uri|href|token|cursor|marker|offset|key|number)?$"
    r"|\bcontinu(e|ation) ?(token)?$"
)
_CUT_SHORT = r"(?i)\b(partial|truncated|incomplete)\b"
_PAGE_COUNT = r"\b(total|num|nb|number of) ?pages$|^pages$|\bpage count$|^last page$"
_TOTAL = (
    r"\btotal ?(count|entries|results?|items|records|elements|size|rows|hits)?$"
    r"|^(odata count|nb hits|num found|number matched)$"
)
_PAGE_SIZE = r"^(x )?(pagination )?(limit|(items |hits )?per ?page|page ?(size|len)|max ?results)$"
_LINK_TO_A_PAGE = r"^(self|first|last)( link)?$"
_CURSOR = (
    r"^(?!.*\b(total|remaining|left|prev|previous|before|first|start|current)\b)"
    r".*(next|continu|cursor|token|marker|bookmark|scroll|locator|resume|\b(after|more|since|until|last (?!page))\b)"
)
_ABOUT_PAGES = (
    r"\b(total|remaining|left|prev|previous|before|first|start|current"
    r"|pages?|paging|pagination|limit|size|offset|skip|count|href|ur[il]|number)\b"
)
#: These names are about something else, although they may have a word of the patterns above.
_NEVER_PAGING = r"rate ?limit|\b(quota|credits|sync token|delta link)\b"
_STANDARD_HEADER = (
    r"^(date|connection|keep alive|vary|etag|last modified|expires|pragma|age|via|allow|alt svc|nel|p3p|report to"
    r"|reporting endpoints|set cookie|transfer encoding|upgrade|sunset|deprecation|retry after|location|warning"
    r"|priority|expect ct|origin agent cluster|content (length|encoding|language|disposition|location|md5|digest))$"
    r"|csrf|xsrf|nextjs|\b(auth|authentication|security)\b|^access control"
)
#: These names describe the response, or how long it took.
_ORDINARY = (
    r"^(kind|object|schema|odata context|etag)$|\b(version|type|generated)\b"
    r"|(request|req|response|audit|trace|correlation|activity|transaction|span) ?id\b"
    r"|\b(took|timer|timing|runtime|elapsed|duration|(response|process|processing) time)\b"
)
#: These headers come from gateways, caches, object stores, tracing and the defences of browsers.
_ORDINARY_HEADER = (
    rf"{_ORDINARY}|^(x (goog|guploader|amz meta|ms (meta|blob|lease|creation))|source age|request context)\b"
    r"|^(accept|cf|cross origin|cdn|surrogate|x (b3|envoy|fastly|forwarded|kong|oauth|accepted))\b"
    r"|^x (amz (cf|id|apigw)|amzn remapped|azure ref|msedge ref|vercel|varnish|kubernetes pf|poll)\b"
    r"|\b(proxy|backend|upstream|gateway|host|hostname|lb|sv|trace|traceparent|compatible)\b"
    r"|\b(cache|cached|policy|policies|protection|options|powered|served|server|robots|dns|region)\b"
)
#: An API tells about its list right beside the list, or in an object with such a name.
_ABOUT_THE_LIST = r"^$|meta|pag(e|ing|ination)|link|cursor|next|continu|\b(info|response|result)\b"
#: A parameter of the request that has such a name may limit the page.
_LIMIT = (
    r"^(?!min).*(limit|size|per ?page|page ?len|\b(max(results|items|records)?|count|rows)\b)"
    r"|^(variables )?(top|take|first|last|n)$"
)

#: This pattern must match the whole of a field that is written as ``name=value``.
_SUCCEEDED = rf"(?i){OUTCOME}=(true|ok|success|200|200 ok)"

#: An object that lies deeper than this, or has more than ``WIDEST`` fields, counts as one unknown field.
_DEEPEST = 4


class Field(NamedTuple):
    """A header, a value beside the list, or a parameter of the request."""

    #: How a message names the field, such as ``field meta.next``. No message shows a value, which may be a secret.
    label: str
    #: The field's own name.
    name: str
    value: Any
    #: The name of the object that holds the field. It is "" for a header, and for a field right beside the list or
    #: beside an object that contains the list.
    within: str = ""

    @property
    def is_header(self) -> bool:
        return self.label.startswith("header")


def why_partial(reply: Reply, count: int, body: Any = None, records: str = "@", is_file: bool = False) -> str | None:
    """
    Say why a response may be only the first page of a list, in words that follow the API's name, or return None.

    :param count: How many records the response holds.
    :param body: The decoded JSON, in which the list itself may be left out. Without it, only the headers are read.
    :param records: JMESPath to the list. With the empty text, all of ``body`` stands beside the list.
    :param is_file: Whether the response is a stored file. A file has all sorts of fields, so unknown names are ignored.
    """

    def is_suspect(sign: Sign, field: Field) -> bool:
        return not is_file or sign is Sign.LIMIT or (sign is Sign.CURSOR and not field.is_header)

    ways = ways_of(records, indexes=True) if records else ()
    return Envelope(reply, body, ways, dict(parse_qsl(urlsplit(reply.url).query)), count).doubt(is_suspect)


class Envelope:
    """
    Collects the signs of further pages that one response gives.

    :param ways: The positions of the records in ``body``, as ``paths.ways_of`` gives them.
    :param sent: The names and values that the request had.
    :param count: How many records the page holds.
    :param before: How many records come before the page.
    :param page: The page's number, counted from 1.
    """

    def __init__(
        self,
        reply: Reply,
        body: Any,
        ways: Collection[Way],
        sent: Mapping[str, Any],
        count: int,
        before: int = 0,
        page: int = 1,
    ) -> None:
        self._sent, self._count, self._read, self._page = sent, count, before + count, page
        #: Each sign with the field that gives it, the strongest first.
        self.signs = [(sign, f) for f in (*_beside(body, ways), *_headers(reply)) if (sign := self._vouched(f))]
        if reply.status == 206:
            self.signs.append((Sign.HINT, Field("status 206 Partial Content", "", None)))
        for name, value in sent.items():
            if count and str(value) == str(count) and is_named(_LIMIT, name):
                self.signs.append((Sign.LIMIT, Field(name, name, value)))
        self.signs.sort(key=lambda pair: pair[0])

    def fields(self, *signs: Sign) -> list[Field]:
        return [field for sign, field in self.signs if sign in signs]

    def strongest(self, *among: Sign) -> Sign | None:
        return next((sign for sign, _ in self.signs if sign in among), None)

    def doubt(self, is_suspect: Callable[[Sign, Field], bool]) -> str | None:
        """
        Say why the list may go on, in words that follow the API's name, or return None.

        :param is_suspect: Is asked about each sign that only suggests more pages. The sign counts if this returns True.
        """
        for sign, field in self.signs:
            label = one_line(field.label, 120)
            if sign in SAYS_MORE:
                return f"has more pages, by its {label}"
            # A higher total is reported even where a flag says that this page is the last.
            if sign in SAYS_END and not self.fields(Sign.MISSING):
                return None
            if sign not in SAYS_END and is_suspect(sign, field):
                why = (
                    f"it gave as many records as {label} allows" if sign is Sign.LIMIT else f"its {label} could say so"
                )
                return f"may have more pages: {why}"
        return None

    def _vouched(self, field: Field) -> Sign | None:
        """
        Return a field's sign, but ignore or weaken a sign of the end that comes from an object unrelated to paging.

        Any field may announce more pages. A total in an unrelated object, however, may count something else.
        """
        sign = self._sign(field)
        if sign in SAYS_END and not is_named(_ABOUT_THE_LIST, field.within):
            return Sign.UNKNOWN if field.value is not None else None
        return sign

    def _sign(self, field: Field) -> Sign | None:
        name, value = field.name, field.value
        if is_named(_NEVER_PAGING, name) or (field.is_header and is_named(_STANDARD_HEADER, name)):
            return None
        if type(value) is bool and is_named(f"{_MORE}|{_LAST}", name):
            has_more = value if is_named(_MORE, name) else not value
            return Sign.MORE if has_more else Sign.LAST
        if is_named(_NEXT, name):
            return Sign.NEXT if value else Sign.END
        if type(value) is bool and is_named(_CUT_SHORT, name):
            return Sign.NEXT if value else None
        if type(value) is int and (sign := self._sign_of_number(name, value)):
            return sign
        return self._sign_of_other(field)

    def _sign_of_other(self, field: Field) -> Sign | None:
        """Return the sign of a field that does not plainly say whether there is more."""
        name, value = field.name, field.value
        if value in (None, "", [], {}) or re.fullmatch(_SUCCEEDED, f"{as_words(name)}={value}"):
            return None
        if isinstance(value, str) and is_named(_LINK_TO_A_PAGE, name):
            return Sign.LIKELY_END if re.search("[/?]", value) else Sign.CURSOR
        if is_named(_CURSOR, name):
            return Sign.CURSOR
        if field.is_header:
            return None if is_named(_ORDINARY_HEADER, name) and not is_named(_ABOUT_PAGES, name) else Sign.UNKNOWN
        if is_named(_ORDINARY, name) and not is_named(_ABOUT_PAGES, name) and not re.search(_CUT_SHORT, str(value)):
            # In {"cursor": {"version": 3}}, the version is the cursor.
            return Sign.CURSOR if is_named(_CURSOR, field.within) else None
        leads_on = value > max(self._read, 1) if isinstance(value, int) else "?" in str(value)
        return Sign.HINT if leads_on else Sign.UNKNOWN

    def _sign_of_number(self, name: str, number: int) -> Sign | None:
        # An API that gives 0 pages beside some records has not counted them.
        if is_named(_PAGE_COUNT, name) and (number or not self._read):
            return Sign.NEXT if number > self._page else Sign.END
        if is_named(_TOTAL, name) and number >= self._read:
            return Sign.MISSING if number > self._read else Sign.COMPLETE
        if not is_named(_PAGE_SIZE, name):
            return None
        if self._count >= number:
            return Sign.HINT
        # An API may repeat the size that it was asked for, and yet give fewer records to each page.
        return Sign.LIKELY_END if str(number) in map(str, self._sent.values()) else Sign.SHORT


def is_same_list(url: str, link: Any) -> bool:
    """
    Say whether ``link`` has a query, and has the same path as ``url``. The hosts are not compared.

    A "next" link with another path may lead to the next job, and not to the next page.
    """
    if not (isinstance(link, str) and "?" in link):
        return False
    return urlsplit(url).path.rstrip("/") == urlsplit(urljoin(url, link)).path.rstrip("/")


def typed(value: Any) -> Any:
    """Read a number, a flag or a null that is given as text, as it is in every header."""
    if not isinstance(value, str) or len(value) > 18:
        return value
    return int(value) if value.isdecimal() else {"true": True, "false": False, "null": None}.get(value.lower(), value)


def _beside(
    value: Any, ways: Collection[Way], at: Way = (), name: str = "", within: str = "", depth: int = 0
) -> Iterator[Field]:
    """Yield the fields of ``value``, which lies at ``at`` in the body, except for the lists at ``ways``."""
    if at in ways:
        return
    steps = {way[len(at)] for way in ways if way[: len(at)] == at}
    if steps or not at:
        members = value if isinstance(value, dict) else {step: value_at((step,), value) for step in steps}
        if isinstance(value, list) and (*at, 1) in ways:  # As in [{"pages": 5}, [records]].
            members = {0: value_at((0,), value)}
        for step, member in members.items():
            # Bitbucket calls its total "size".
            meant = "total" if step == "size" and "pagelen" in members else step if isinstance(step, str) else ""
            yield from _beside(member, ways, (*at, step), meant)
    elif depth < _DEEPEST and (members := _members(value)):
        for inner, member in members.items():
            # In {"next": {"href": ...}} and {"total": {"value": ...}}, the outer name says what the value is.
            meant, holder = (name, within) if inner in ("href", "url", "uri", "link", "value") else (inner, name)
            yield from _beside(member, ways, (*at, inner), meant, holder, depth + 1)
    else:
        yield Field(f"field {written(at)}", name, typed(value), within)


def _members(value: Any) -> dict[Any, Any]:
    """Return the fields of an object, or the links of a list such as ``[{"rel": "next", "href": ...}]``."""
    if not isinstance(value, list | dict) or len(value) > WIDEST:
        return {}
    if isinstance(value, dict):
        # The flags and totals in the wrapper of another list say nothing about our list.
        firsts = (member[0] for member in value.values() if isinstance(member, list) and member)
        return {} if any(isinstance(first, dict) and not _relation(first) for first in firsts) else value
    if not all(map(_relation, value)):
        return {}
    return {_relation(link): link.get("href", link.get("url", True)) for link in value}


def _relation(link: Any) -> str:
    return str(link.get("rel", link.get("relation", ""))) if isinstance(link, dict) else ""


def _headers(reply: Reply) -> Iterator[Field]:
    for name, value in reply.headers.items():
        label = f"header {name}"
        if name.lower() == "link":
            yield from (Field(label, meant, reply.url) for meant in _link_meanings(reply, value))
        elif name.lower() == "content-range" and (total := re.search(r"/(\d{1,18})$", value)):
            yield Field(label, "total", int(total[1]))
        else:
            yield Field(label, name, typed(value.strip()))


def _link_meanings(reply: Reply, header: str) -> Iterator[str]:
    """Yield, for each link of a ``Link`` header that is about pages, the name of a field that means the same."""
    found = links(reply.headers)
    if not found and not re.search(r"(?i)<.*\brel\s*=", header):
        yield "cursor"
    for relation, target in found.items():
        if relation in ("next", "self", "first"):
            yield relation
        elif relation == "last":
            yield "self" if target in (found.get("first"), found.get("self")) else "cursor"
        elif relation not in ("prev", "previous", "start", "current", "canonical", "alternate") and (
            is_named(_CURSOR, relation) or is_same_list(reply.url, target)
        ):
            yield "cursor"

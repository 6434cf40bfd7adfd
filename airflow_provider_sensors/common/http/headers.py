"""Parses the response headers that hold links to other pages, a charset, dates, and requests to pause."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping
from datetime import UTC
from email.message import Message
from email.utils import collapse_rfc2231_value, parsedate_to_datetime

MAX_RETRY_AFTER = 86_400
#: One link: its target, and its parameters up to the next comma that is not quoted.
_LINK = re.compile(r'<([^<>]*)>((?:[^<,"]|"(?:[^"\\]|\\.)*")*)')
# These patterns read rate-limit headers, such as "X-RateLimit-Remaining: 0" or 'RateLimit: "day";r=0;t=30'.
_USED_UP = re.compile(r"(?i)(?:remaining[\w-]*[:=] ?|\br=)0+(?:\.0*)?(?![\d.])")
_RESET = re.compile(r"(?i)(?:reset[\w-]*[:=] ?|\bt=)(\d+(?:\.\d+)?)(?![\w.-])")


def links(headers: Mapping[str, str]) -> dict[str, str]:
    """
    Return the first target of each relation, such as ``next``, in the ``Link`` header (RFC 8288).

    The parser of the requests library is not used, because it misreads quoted parameters.
    """
    found: dict[str, str] = {}
    if "<" not in (header := headers.get("Link", "")):  # Some APIs leave out the brackets.
        header = re.sub(r"(^|, )([^\s;]+);", r"\1<\2>;", header)
    for target, text in _LINK.findall(header):
        message = Message()
        message["Link"] = f"link{text}"
        # A link with an anchor belongs to another resource. Sentry marks a link to an empty page with results="false".
        if message.get_param("anchor", header="Link") or message.get_param("results", header="Link") == "false":
            continue
        for relation in collapse_rfc2231_value(message.get_param("rel", "", "Link")).lower().split():
            found.setdefault(relation, target.strip())
    return found


def decoded(body: bytes, headers: Mapping[str, str]) -> str:
    """Decode a body by the charset that ``Content-Type`` declares, or as UTF-8 if Python knows no such charset."""
    message = Message()
    message["Content-Type"] = headers.get("Content-Type", "")
    try:
        return body.decode(message.get_content_charset("utf-8"), "backslashreplace")
    except LookupError:
        return body.decode("utf-8", "backslashreplace")


def http_time(text: str | None) -> float | None:
    """Return the value of a date header as a Unix time, or None if it is absent or not a date."""
    try:
        moment = parsedate_to_datetime(text or "")
    except (ValueError, OverflowError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def retry_after(headers: Mapping[str, str]) -> float | None:
    """
    Return the seconds for which ``Retry-After`` or a used-up rate limit asks the client to pause, at most a day.

    Return None if the headers ask for no pause, and 0 if a rate limit is used up but names no end. Callers take any
    number, even 0, as the sign of a rate limit.
    """
    asked = headers.get("Retry-After", "").strip()
    limits = "\n".join(f"{name}: {value}" for name, value in headers.items() if re.search("(?i)rate-?limit", name))
    number = float(asked) if re.fullmatch(r"\d+(\.\d+)?", asked) else http_time(asked)
    if number is None:
        if not _USED_UP.search(limits):
            return None
        number = min(map(float, _RESET.findall(limits)), default=0)
    # No limit lasts for decades, so such a number is a Unix time, in seconds or in milliseconds.
    if number >= 1e9 or http_time(asked):
        number = (number if number < 1e12 else number / 1000) - (http_time(headers.get("Date")) or time.time())
    return min(max(number, 0), MAX_RETRY_AFTER)

"""
Parses the text that a database writes for a date, a time, an interval or JSON, without losing information.

The drivers' own parsers alter or refuse some values, such as ``infinity``, nanoseconds and intervals of months. So
``drivers.py`` has them use ``READERS``, which return a Python value where it is exact, and text otherwise. The text of
a timestamp with a zone is rewritten in UTC, so that it does not depend on the session's zone.
"""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from typing import Any

#: Matches the times that Python would alter: the hour 24, nanoseconds, and a time of day whose zone has seconds.
_ALTERED = re.compile(r"^24:|\.\d{7}|^[\d:.]+[+-]\d\d:\d\d:")
#: The groups are the year, the date's remainder, the time, its fraction and its zone. DuckDB puts "(BC)" in the middle.
_ZONED = re.compile(r"(\d+)(-\d\d-\d\d)(?: \(BC\))?( [\d:]+)([.\d]*)([+-][\d:]+)(?: BC)?")
_INTERVAL = re.compile(r"(?:(\S+) years? ?)?(?:\+?(\S+) mon\w* ?)?(?:\+?(\S+) days? ?)?(?:([+-]?)(\d+):(\d+):(.+))?")


class TimeText(str):
    """A date or time that Python cannot hold, such as ``infinity`` or ``0000-00-00``."""


def _read_time(kind: Any, text: str) -> Any:
    try:
        return TimeText(text) if _ALTERED.search(text) else kind.fromisoformat(text)
    except ValueError:
        return TimeText(text)


def _read_zoned_time(text: str) -> Any:
    value = _read_time(datetime, text)
    # In the first and the last year, the session's zone decides whether Python can hold the time.
    return value if 1 < getattr(value, "year", 0) < 9999 else _read_time(datetime, _in_utc(text))


def _in_utc(text: str) -> str:
    """Rewrite each time in ``text`` from the session's zone to UTC."""

    def rewritten(found: re.Match[str]) -> str:
        year = 1 - int(found[1]) if "BC" in found[0] else int(found[1])
        shift = year // 400 * 400 - 2000  # The calendar repeats every 400 years, so Python can work in a nearby year.
        moment = datetime.fromisoformat(f"{year - shift}{found[2]}{found[3]}{found[5]}").astimezone(UTC)
        year = moment.year + shift
        return f"{max(year, 1 - year):04}-{moment:%m-%d %H:%M:%S}{found[4]}+00{' BC' if year < 1 else ''}"

    return _ZONED.sub(rewritten, text)


def _read_interval(text: str) -> timedelta | str:
    """Return a ``timedelta``. An interval with months or years has no fixed length, so it becomes ISO 8601 text."""
    if not (found := _INTERVAL.fullmatch(text)):
        return text  # The interval is infinite.
    years, months, days, sign, hours, minutes, seconds = found.groups("0")
    total = (int(hours) * 3600 + int(minutes) * 60 + Decimal(seconds)) * (-1 if sign == "-" else 1)
    if years == months == "0":
        with contextlib.suppress(OverflowError):
            return timedelta(int(days), microseconds=int(total * 1_000_000))
    # The pattern drops the parts that are zero.
    return re.sub(r"(?<!\d)0[YMD]|T0S", "", f"P{years}Y{months}M{days}DT{total:f}S")


def read_number(text: Any) -> Any:
    """Return the number as a float if that keeps all its digits. Otherwise return it as it is."""
    return float(text) if Decimal(str(float(text))) == Decimal(text) else text


def _read_json(text: str) -> Any:
    try:
        return json.loads(text, parse_float=read_number)
    except (ArithmeticError, RecursionError, ValueError):
        return text


#: The function that reads each type's text, by PostgreSQL's name for the type.
READERS: dict[str, Callable[[str], Any]] = {
    "date": partial(_read_time, date),
    "time": partial(_read_time, time),
    "timetz": partial(_read_time, time),
    "timestamp": partial(_read_time, datetime),
    "timestamptz": _read_zoned_time,
    "tstzrange": _in_utc,
    "tstzmultirange": _in_utc,
    "interval": _read_interval,
    "json": _read_json,
    "jsonb": _read_json,
}

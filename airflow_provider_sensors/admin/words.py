"""Formats times, durations and counts for the command line, the API and the page."""

from __future__ import annotations

import re
import time
from datetime import UTC, datetime

import pendulum
from airflow.sdk import conf

_UNITS = ((86_400, "d"), (3_600, "h"), (60, "min"))
#: Matches a time in a message. The preposition before it tells a time from a key that looks like a time.
_TIME_IN_MESSAGE = re.compile(r"\b(at|by|since|until) (\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(?: UTC|[+-]\d\d:\d\d))")


def timestamp(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="seconds")


def with_local_times(message: str) -> str:
    """
    Rewrite the times in a message in ``[core] default_timezone``.

    Every field of the type ``Message`` in ``admin/models.py`` passes through this function. The page converts the times
    again, to its viewer's zone.
    """

    def local(match: re.Match[str]) -> str:
        name = conf.get("core", "default_timezone")
        zone = None if name == "system" else pendulum.timezone(name)
        try:
            return f"{match[1]} {datetime.fromisoformat(match[2].replace(' UTC', 'Z')).astimezone(zone)}"
        except (ValueError, OverflowError):  # A task's error can hold any digits.
            return match[0]

    return _TIME_IN_MESSAGE.sub(local, message)


def age(at: float) -> str:
    return duration(max(time.time() - at, 0))


def duration(seconds: float) -> str:
    """Round down to the largest unit that fits twice, so that an hour and a half is "90 min" and not "1 h"."""
    size, unit = next((each for each in _UNITS if seconds >= 2 * each[0]), (1, "s"))
    return f"{seconds // size:.0f} {unit}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"

"""
Defines the errors with which the command line, the API and the page refuse a request.

Each error has a message that is written for the user, and the HTTP status to answer with. ``Unknown`` adds the known
names that are closest to the name which the user gave.
"""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable

from airflow_provider_sensors.common.errors import PassingFault, SensorError
from airflow_provider_sensors.common.plain import one_line

#: ``difflib`` gets at most this many names with a similar start, and as many again with a similar end.
_CANDIDATES = 200
_MOST_MATCHES = 3


class Refused(Exception):
    """The request cannot be met. The message is for the user."""

    #: The status of the answer over HTTP.
    status = 409


class Forbidden(Refused):
    """The user lacks a permission."""

    status = 403


class Outdated(Refused):
    """The action would no longer do what its confirmation showed."""

    status = 412


class Invalid(Refused):
    """The request is wrong, whatever the state of the sensor."""

    status = 422


class Unknown(Refused):
    """There is no such DAG, task, run, key, cursor or preview, or none that the user may see."""

    status = 404

    def __init__(self, message: str, name: str = "", known: Iterable[str] = (), hint: str = "") -> None:
        near = ", ".join(repr(one_line(each, 200)) for each in near_matches(name, list(known)))
        super().__init__(" ".join(filter(None, [message, near and f"Near matches: {near}.", hint])))


#: The errors whose messages are written for users. The front ends show them without a traceback.
EXPLAINED = (Refused, SensorError, PassingFault)


def near_matches(name: str, known: list[str]) -> list[str]:
    """
    Return the few known names that the user most likely meant by ``name``.

    First come the names that contain ``name`` in any letter case, or that are the end of ``name`` as a path. Names with
    a similar spelling follow.
    """
    lowered = name.lower()
    holding = sorted((each for each in known if lowered in each.lower() or name.endswith(f"/{each}")), key=len)
    starts = _sharing_most(known, len(name), lambda each, n: each.startswith(name[:n]))
    ends = _sharing_most(known, len(name), lambda each, n: each.endswith(name[-n:]))
    alike = difflib.get_close_matches(name[:200], {*starts, *ends}, _MOST_MATCHES)
    return list(dict.fromkeys(holding + alike))[:_MOST_MATCHES]


def _sharing_most(names: list[str], longest: int, shares: Callable[[str, int], bool]) -> list[str]:
    """
    Return up to ``_CANDIDATES`` names that share a long start or end with the name that is sought.

    ``shares(name, n)`` says whether a name shares ``n`` characters. This bisects ``n``, because ``difflib`` would take
    minutes for a million names.
    """
    low, high = 0, longest
    while low < high and len(names) > _CANDIDATES:
        middle = (low + high + 1) // 2
        if found := [name for name in names if shares(name, middle)]:
            names, low = found, middle
        else:
            high = middle - 1
    return names[:_CANDIDATES]

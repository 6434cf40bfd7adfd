"""
Encodes the keys and statuses of ``sources/statuses/`` as text.

An "encoded status" is the only form in which a status is compared, stored and sent to the triggerer. Text encodes as
itself unless it starts with ``=``; such text, a number, a boolean or null is ``=`` and its JSON. A decimal is ``=#``
and its digits, and a status that cannot be read is ``=!`` and the reason (``sources/statuses/comparison.py`` reserves
``=?``). Cursors store encoded statuses as fingerprints, so the encoding must not change.
"""

from __future__ import annotations

import datetime as dt
import json
from decimal import Decimal
from enum import Enum
from typing import Any, NamedTuple
from uuid import UUID

from airflow_provider_sensors.common.plain import one_line, xcom_problem

#: The most characters in a key or a status. ``sources/rows/`` uses this limit too.
MAX_LENGTH = 4096
#: The most keys in a source of statuses.
MAX_KEYS = 5_000_000
#: A source that gives one status and no keys has its status under this key.
SINGLE = "status"
_DECIMAL, _UNREADABLE = "=#", "=!"


class Unreadable(NamedTuple):
    """Takes the place of a status that cannot be used, so that the other keys of the source can still be read."""

    why: str


def encode(status: Any) -> str:
    """Return the encoded form of ``status``. A value that cannot be a status is encoded as unreadable."""
    status = _simplified(status)
    if isinstance(status, Unreadable):
        return _UNREADABLE + status.why
    if isinstance(status, Decimal):
        return f"{_DECIMAL}{status:f}" if status.is_finite() else f"{_UNREADABLE}{status} is not a number"
    if not isinstance(status, str | int | float | None):
        return f"{_UNREADABLE}a status must be text, a number, a boolean, a date or null, not {type(status).__name__}"
    if isinstance(status, str) and len(status) > MAX_LENGTH:
        return f"{_UNREADABLE}the status is longer than {MAX_LENGTH:,} characters"
    if problem := xcom_problem(status):
        return _UNREADABLE + problem
    return status if type(status) is str and not status.startswith("=") else "=" + json.dumps(status)


def _simplified(value: Any) -> Any:
    """Turn an enum member, a date or time, a UUID, a NumPy scalar or a huge integer into a type that can be encoded."""
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, dt.datetime) and value.tzinfo:
        value = value.astimezone(dt.UTC)  # Drivers answer in the session's time zone.
    if isinstance(value, dt.date | dt.time):
        return value.isoformat()
    if isinstance(value, str | UUID | dt.timedelta):
        return str(value)
    if isinstance(value, int) and xcom_problem(value):
        return Decimal(value)
    return value.item() if getattr(value, "shape", None) == () else value  # A NumPy scalar has an empty shape.


def decode(status: str) -> Any:
    """Return the value of an encoded status. An encoded date or time stays text."""
    if status.startswith(_DECIMAL):
        return Decimal(status.removeprefix(_DECIMAL))
    if status.startswith(_UNREADABLE):
        return Unreadable(status.removeprefix(_UNREADABLE))
    return json.loads(status[1:]) if status.startswith("=") else status


def as_json(status: str | None) -> Any:
    """Return an encoded status as an item holds it. A decimal is text there, so that it keeps every digit."""
    if status is None or not status.startswith("="):
        return status
    return status.removeprefix(_DECIMAL) if status.startswith(_DECIMAL) else decode(status)


def shown(status: str) -> str:
    """Return an encoded status as text for a message, in which ``1`` and ``"1"`` must look different."""
    if status.startswith(_UNREADABLE):
        return "unreadable"
    value = decode(status)
    return one_line(str(value) if isinstance(value, Decimal) else json.dumps(value, ensure_ascii=False), 80)


def encode_entry(key: Any, status: Any) -> tuple[str, str]:
    """Return a key as text, and its encoded status. A key that cannot be delivered makes the status unreadable."""
    if key is None:
        return "null", encode(Unreadable("the key is null or missing"))
    if isinstance(key, bytes | bytearray | memoryview):
        key = key.hex()
    text = f"{key:f}" if isinstance(key, Decimal) else str(_simplified(key))
    problem = f"it is longer than {MAX_LENGTH:,} characters" if len(text) > MAX_LENGTH else xcom_problem(text)
    if problem:
        return one_line(text), encode(Unreadable(f"the key is unusable: {problem}"))
    return text, encode(status)

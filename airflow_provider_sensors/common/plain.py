"""
Holds small helpers for plain values, which all layers use.

``seconds`` and ``require_count`` check a user's arguments. ``one_line`` makes outside text fit for a log line, but
masks no secrets: ``redaction.safe_line`` does both. ``xcom_problem`` says whether a value may go into an item.
"""

from __future__ import annotations

import math
import re
from datetime import timedelta

#: How deeply lists and mappings may be nested in a value that goes to XCom.
MAX_DEPTH = 32
#: Matches a NUL or a surrogate, which PostgreSQL cannot store in JSON.
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
# Airflow's serializer takes a mapping with one of these keys for an object that it has serialized.
_RESERVED_KEYS = frozenset({"__classname__", "__id__"})


def seconds(duration: float | timedelta, name: str) -> float:
    """Return ``duration`` as seconds. If it is negative or no duration, raise a ``ValueError`` that names ``name``."""
    value = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(value, bool) or not isinstance(value, int | float) or not value >= 0:
        raise ValueError(f"{name} must be a timedelta or a number of seconds, zero or more; got {duration!r}")
    return float(value)


def require_count(value: object, name: str) -> None:
    if type(value) is not int or value < 1:
        raise ValueError(f"{name} must be a whole number, 1 or more; got {value!r}")


def one_line(text: str, limit: int = 500) -> str:
    """Cut ``text`` to ``limit`` characters and escape what could forge a log line or steer a terminal."""
    if len(text) > limit:
        text = text[: limit - 1] + "…"
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def xcom_problem(value: object, depth: int = 0) -> str | None:
    """Say why ``value`` would not come back unchanged from XCom on every database, or return None."""
    if isinstance(value, str):
        return "text holds a NUL character or is not valid Unicode" if _UNSTORABLE.search(value) else None
    if isinstance(value, float):
        if not math.isfinite(value):
            return f"{value} is not a JSON number"
        # PostgreSQL gives a large float back as a whole number.
        return None if abs(value) < 2**63 else f"{value} is too large for XCom; write it as text"
    if isinstance(value, int):
        return None if -(2**63) <= value < 2**64 else "a whole number does not fit in 64 bits; write it as text"
    if isinstance(value, dict | list):
        return _container_problem(value, depth)
    return None if value is None else f"a {type(value).__name__} is not a JSON value"


def _container_problem(value: dict[object, object] | list[object], depth: int) -> str | None:
    if depth >= MAX_DEPTH:
        return f"it is nested more than {MAX_DEPTH} levels deep"
    if isinstance(value, dict):
        for key in value:
            if not isinstance(key, str):
                return f"the key {key!r} is not text"
            if key in _RESERVED_KEYS or (key == "__type" and "__var" in value):
                return f"Airflow reserves the key {key!r}"
        value = [*value, *value.values()]
    for part in value:
        if problem := xcom_problem(part, depth + 1):
            return problem
    return None

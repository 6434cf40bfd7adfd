"""
Encodes what Airflow stores for a waiting sensor: its wait, and the check of its trigger.

Each stored wait, check and event has a format number, because another release may read it after an upgrade. The number
is unrelated to the cursor's format. On a check with another number, a deferred task's trigger hands the wait to a
worker, and a watcher idles until its DAG is parsed again. The text is compressed, and is not encrypted here.
"""

from __future__ import annotations

import base64
import json
import zlib
from typing import Any

from airflow_provider_sensors.compat.sdk import deserialize, serialize

#: Raise this in any release that moves a check or changes its arguments. Format 1 had no number.
FORMAT = 3


def to_text(value: Any, level: int = 1) -> str:
    """Return ``value`` as compressed JSON in base64, so that logs do not show it and Airflow does not interpret it."""
    return base64.b64encode(zlib.compress(json.dumps(value).encode(), level)).decode()


def from_text(text: str) -> Any:
    return json.loads(zlib.decompress(base64.b64decode(text)))


def format_of(stored: dict[str, Any]) -> int:
    return int(stored.get("format", 1))


def store_check(packed: dict[str, Any]) -> dict[str, Any]:
    """
    Turn what ``pack`` gave for a check into a trigger's argument.

    Equal checks must give equal text, because Airflow identifies a watcher's trigger by its arguments. So the members
    of sets are sorted.
    """
    arguments = packed
    if not _is_json(packed):
        arguments = json.loads(json.dumps(serialize(packed)), object_hook=_with_sorted_set)
    return {"format": FORMAT, "class": packed["class"], "packed": to_text(arguments)}


def load_check(stored: dict[str, Any]) -> Any:
    """Return what ``store_check`` was given."""
    return deserialize(from_text(stored["packed"]))


def _is_json(value: Any) -> bool:
    if type(value) is dict:
        return all(type(key) is str and _is_json(inner) for key, inner in value.items())
    return all(map(_is_json, value)) if type(value) is list else value is None or type(value) in (str, int, float, bool)


def _with_sorted_set(value: dict[str, Any]) -> dict[str, Any]:
    if value.get("__classname__") in ("builtins.set", "builtins.frozenset"):
        value["__data__"].sort(key=repr)
    return value

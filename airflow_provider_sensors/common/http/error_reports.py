"""Finds the field by which an API reports an error, although its response has a code of success."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

from airflow_provider_sensors.common.http.field_names import OUTCOME, WIDEST, as_words, is_named
from airflow_provider_sensors.common.http.paths import Way, value_at

#: This pattern is searched for in a name that is written as lower-case words with spaces between them.
_ERROR = r"^((has |is )?(errors?|err|fault|exception) ?(message|msg|code|description)?s?|errno)$"
#: This pattern must match the whole of a field that is written as ``name=value``.
_FAILED = rf"(?i){OUTCOME}=(false|error|fail|failed|failure)|(ok|success)=0"


def error_in(body: Any, ways: Collection[Way]) -> str | None:
    """
    Return the name of a field that reports an error and lies outside the data at ``ways``, or None.

    A field at the top of the body always counts. A nested field counts only if the data is empty, because beside data
    it may describe a failed job and not a failed request.
    """
    if not isinstance(body, dict) or () in ways or len(body) > WIDEST:
        return None
    data = [value_at(way, body) for way in ways]
    for name, value in body.items():
        inner_ways = [way[1:] for way in ways if way[0] == name]
        # If the data is null, only ``meta`` and the objects that contain the data are searched. Any other object may be
        # part of a record, such as its last run.
        empty: tuple[Any, ...] = (None, [], {}) if inner_ways or name == "meta" else ([], {})
        if data and all(each in empty for each in data) and (found := error_in(value, inner_ways)):
            return found
        if not inner_ways and _reports_error(name, value):
            return str(name)
    return None


def _reports_error(name: str, value: Any) -> bool:
    is_count = name.endswith("s") and type(value) is int
    if is_named(_ERROR, name) and not is_count:
        parts = value.values() if isinstance(value, dict) else [value]
        return any(part and str(part).lower() not in ("0", "none", "ok", "success") for part in parts)
    return bool(re.fullmatch(_FAILED, f"{as_words(name)}={value}"))

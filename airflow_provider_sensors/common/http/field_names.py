"""Matches the names of an API's fields, however they are spelled, for ``envelope.py`` and ``error_reports.py``."""

from __future__ import annotations

import functools
import re

from airflow_provider_sensors.common import redaction

#: The names of a field that says whether a request has succeeded.
OUTCOME = "(ok|success|successful|stat|status|result|code|status code|message|msg)"
#: The names in an object that has more fields than this are taken for data, and are not matched.
WIDEST = 100


def as_words(name: str) -> str:
    return redaction.words(name[:80]).replace("_", " ").strip()


@functools.lru_cache(maxsize=4096)
def is_named(pattern: str, name: str) -> bool:
    """Say whether ``pattern`` is found in ``name``, once the name is written as lower-case words."""
    return bool(re.search(pattern, as_words(name)))

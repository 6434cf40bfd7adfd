"""
Takes the place of ``airflow_provider_sensors`` in a change sensor's Pixi environment, which lacks that package.

``runner.py`` loads this module under the package's name, so that the user's function can import ``Entry``, ``Changes``,
``PassingFault`` and ``ConfigurationError``. These four must keep the same arguments as the real classes. ``answer``
turns the function's result into the JSON that ``../hook.py`` reads.

This module may use only the standard library of Python 3.10.
"""

from __future__ import annotations

import json
import re
import sys
from collections import namedtuple
from collections.abc import Callable, Mapping
from typing import Any

Entry = namedtuple("Entry", "fingerprint data problem", defaults=["", None, None])
Changes = namedtuple("Changes", "entries position")


class PassingFault(Exception):
    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class ConfigurationError(Exception):
    pass


def answer(call: Callable[[], Any]) -> dict[str, Any]:
    """
    Return what ``call`` gives as JSON. A configuration error or a transient error becomes an answer too.

    The transient errors are those of ``transient_errors`` in ``runtime/waiting/wait.py``. Any other error is raised.
    """
    try:
        return _as_json(call())
    except ConfigurationError as error:
        return {"misconfigured": str(error)}
    except Exception as error:
        requests = sys.modules.get("requests.exceptions")
        of_requests = (requests.ConnectionError, requests.Timeout, requests.ChunkedEncodingError) if requests else ()
        if not isinstance(error, (PassingFault, TimeoutError, ConnectionError, *of_requests)):
            raise
        return {"fault": [str(error) or type(error).__name__, getattr(error, "retry_after", None)]}


def _as_json(result: Any) -> dict[str, Any]:
    is_partial = isinstance(result, Changes)
    if not isinstance(entries := result.entries if is_partial else result, Mapping):
        raise ConfigurationError(f"It returned {type(entries).__name__}, not a mapping of key to fingerprint or Entry.")
    if is_partial and (problem := _problem(result.position)):
        raise ConfigurationError(f"The position cannot be stored: {problem}.")
    sendable = {str(key): None if is_partial and value is None else _sendable(value) for key, value in entries.items()}
    return {"entries": sendable, "position": result.position} if is_partial else {"entries": sendable}


def _sendable(value: Any) -> list[Any]:
    """Return the fields of an entry. Data that JSON cannot hold becomes the entry's problem."""
    fingerprint, data, problem = value if isinstance(value, Entry) else Entry(value)
    text, data = str(fingerprint), dict(data) if data else None
    has_address = not isinstance(fingerprint, str) and re.search(r" at 0x\w+>", text)
    if has_address or isinstance(fingerprint, set | frozenset):
        raise ConfigurationError(f"A {type(fingerprint).__name__} is no fingerprint: its text differs in each process.")
    problem = _problem(data) if problem is None else str(problem)
    return [text, data] if problem is None else [text, None, problem]


def _problem(value: Any) -> str | None:
    try:
        json.dumps(value)
    except (TypeError, ValueError, RecursionError) as error:
        return str(error)
    return None

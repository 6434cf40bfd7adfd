"""
Builds the event with which a deferred sensor's trigger ends, and reads that event on the worker.

The event holds the check's result, or its error, or a request that a worker go on with the wait. This package's
``SensorError`` classes and Airflow's skip, time-out and fail exceptions keep their class on the way. Any other error
becomes a ``SensorError`` with the traceback as a note, and the text of every error is masked. None of this concerns the
outcome of an item.
"""

from __future__ import annotations

import json
import traceback
from pkgutil import resolve_name
from typing import Any

from airflow.sdk.exceptions import AirflowFailException, AirflowSensorTimeout, AirflowSkipException

from airflow_provider_sensors.common.errors import SensorError
from airflow_provider_sensors.common.redaction import masked
from airflow_provider_sensors.runtime.waiting.stored import FORMAT, format_of
from airflow_provider_sensors.runtime.waiting.wait import Wait


def succeeded(wait: Wait, value: Any) -> dict[str, Any]:
    return {"format": FORMAT, "wait": wait.dumps(), "value": json.dumps(value)}


def failed(wait: Wait, error: Exception) -> dict[str, Any]:
    kind: type[Exception] = type(error)
    args, note = list(error.args), ""
    if not (isinstance(error, SensorError) and kind.__module__.startswith("airflow_provider_sensors.")):
        telling = (AirflowSkipException, AirflowSensorTimeout, AirflowFailException)
        kind = next((each for each in telling if isinstance(error, each)), SensorError)
        args = [str(error)]
        if kind is SensorError:
            args, note = [f"{type(error).__name__}: {error}"], "".join(traceback.format_exception(error))[-8000:]
    described = [[masked(each) if isinstance(each, str) else each for each in args], masked(note)]
    path = f"{kind.__module__}:{kind.__qualname__}"
    return {"format": FORMAT, "wait": wait.dumps(), "error": path, "with": json.dumps(described)}


def handed_back(reason: str, for_good: bool = False) -> dict[str, Any]:
    """
    Return an event that has a worker go on with the wait, from the state in which the task was deferred.

    With ``for_good``, workers make all the further polls of this wait, and triggers only keep the time.
    """
    return {"format": FORMAT, "reason": reason, "for_good": for_good}


def ends_wait(event: dict[str, Any]) -> bool:
    """Say whether ``event`` holds a result or an error that this release can read."""
    return "wait" in event and format_of(event) <= FORMAT


def value_of(event: dict[str, Any]) -> Any:
    """Return the value that was given to ``succeeded``, or raise the error that was given to ``failed``."""
    if "error" not in event:
        return json.loads(event["value"])
    args, note = json.loads(event["with"])
    error = resolve_name(event["error"])(*args)
    if note:
        error.add_note(f"In the triggerer:\n{note}")
    raise error

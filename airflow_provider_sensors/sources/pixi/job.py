"""
Defines ``Job``, which holds all that is needed to call a Pixi sensor's function, with the templates filled in.

A job travels as JSON to the triggerer and to ``scripts/runner.py``, which reads its fields by name. Airflow stores it
in triggers, so raise the number in ``runtime/waiting/stored.py`` when you change the fields. ``variables.py`` reads the
Variables and connections that a job names, so their values are never stored.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass
class Job:
    """A field without a comment holds the sensor's argument of the same name."""

    #: The function's name and source code, as ``describe`` in ``runtime/functions/definition.py`` returns them.
    function: dict[str, Any]
    #: ``op_args`` and ``op_kwargs``, as text from the runner's ``encode``.
    arguments: str
    #: The values of the task's context that the function may take. A change sensor's ``position`` is added to them.
    context: dict[str, Any]
    #: Whether the arguments and the result are pickled. Otherwise they are JSON.
    pickled: bool
    preload: list[str]
    #: The absolute path of a project's folder or manifest, or "" for an inline environment.
    project: str
    environment: str | None
    lock_mode: str | None
    #: The tables of an inline manifest, which takes the place of ``project``.
    inline: dict[str, Any] | None
    env_cache_path: str | None
    #: Whether to remove the inline environment after use.
    temporary: bool
    pixi_binary: str
    #: The sensor's ``env_vars``, and the worker's ``AIRFLOW_CTX_*`` variables.
    env_vars: dict[str, str]
    #: Like ``env_from_variables``, but these Variables may be missing.
    optional_variables: dict[str, str]
    env_from_variables: dict[str, str]
    env_from_connections: dict[str, str]
    #: The sensor's ``pixi_conn_id``, as a list.
    pixi_conn_ids: list[str]
    skip_on_exit_code: Collection[int] = ()
    #: The seconds that one call of a change sensor's function may take. None tells the runner that the job is a
    #: ``PixiSensor``'s.
    poll_timeout: float | None = None


def json_part(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return ``values`` as JSON values, converted by ``as_json``. Leave out the rest, in nested mappings too."""
    found = {}
    for key, value in values.items():
        with contextlib.suppress(TypeError, ValueError):
            is_nested = isinstance(value, Mapping) and all(isinstance(name, str) for name in value)
            found[key] = json_part(value) if is_nested else json.loads(json.dumps(value, default=as_json))
    return found


def as_json(value: Any) -> Any:
    """Convert what ``json`` cannot write by itself: dates, paths, and Airflow's lazy values and sequences."""
    value = getattr(value, "__wrapped__", value)
    if value is None:
        return None
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence) and not isinstance(value, bytes | bytearray):
        return list(value)
    if isinstance(value, os.PathLike):
        return str(value)
    raise TypeError(f"A {type(value).__name__} is not a JSON value")

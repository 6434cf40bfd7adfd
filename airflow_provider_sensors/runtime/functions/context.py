"""
Picks the values of a task's context that a user's function can get in the triggerer or in a Pixi environment.

These *portable* values are plain data, such as dates, ids and params. Objects such as ``ti`` and ``dag_run`` work only
in the worker's process, so a few of their fields are offered under their own names instead.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from airflow_provider_sensors.runtime.functions.calling import wanted

_OF_TASK_INSTANCE = ("dag_id", "task_id", "map_index", "try_number")
PORTABLE_KEYS = (
    *_OF_TASK_INSTANCE,
    "conf",
    "params",
    "run_id",
    "partition_key",
    "partition_date",
    "test_mode",
    "expanded_ti_count",
    "task_instance_key_str",
    "task_reschedule_count",
    "ds",
    "ds_nodash",
    "ts",
    "ts_nodash",
    "ts_nodash_with_tz",
    "logical_date",
    "data_interval_start",
    "data_interval_end",
    "prev_data_interval_start_success",
    "prev_data_interval_end_success",
    "prev_start_date_success",
    "prev_end_date_success",
)


def portable_context(
    context: Mapping[str, Any], function: Callable[..., Any] | str, args: Sequence[Any]
) -> dict[str, Any]:
    """
    Return the portable values that ``function`` takes by name, and that ``args`` does not fill.

    The parameters of a ``"module:name"`` are not known here, so it gets all the portable values.
    """
    values = {key: context[key] for key in PORTABLE_KEYS if key in context}
    values |= {key: getattr(context["ti"], key) for key in _OF_TASK_INSTANCE if hasattr(context.get("ti"), key)}
    if "dag_run" in context:
        values["conf"] = getattr(context["dag_run"], "conf", None) or {}
    if callable(function):
        values = wanted(function, args, values)
    # Airflow wraps some values in a proxy that fetches them on first use.
    return {key: getattr(value, "__wrapped__", value) for key, value in values.items()}

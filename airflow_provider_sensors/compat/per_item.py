"""
Holds the private Airflow classes on which ``@task.per_item`` is built, and the link from such a task to its sensor.

A per-item step is a task made by that decorator, and it is always expanded over a ``ChunkIndex`` of its sensor.
``runtime/`` recognises a step by that, without importing ``per_item/``. Airflow has no public base class for a
decorator's task or for an XComArg.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from airflow.sdk.bases.decorator import DecoratedOperator, determine_kwargs, is_async_callable
from airflow.sdk.bases.decorator import _TaskDecorator as TaskDecorator
from airflow.sdk.definitions.xcom_arg import PlainXComArg

__all__ = ["ChunkIndex", "DecoratedOperator", "PlainXComArg", "TaskDecorator", "determine_kwargs", "is_async_callable"]


class ChunkIndex(PlainXComArg):
    """
    A reference to the sensor's result that gives each mapped instance its map index, and not its chunk.

    The scheduler treats it as the sensor's result, and so makes one instance for each chunk. The instance then reads
    only its own chunk, and not the whole batch.
    """

    def resolve(self, context: Mapping[str, Any]) -> range:
        # Airflow takes the element at the map index from this range, and that element is the map index itself.
        return range(context["ti"].map_index + 1)


def per_item_sensor(task: Any) -> str | None:
    """Name the sensor whose items a per-item step takes. Return None for any other task."""
    given = getattr(getattr(task, "op_kwargs_expand_input", None), "value", None)
    values = given.values() if isinstance(given, Mapping) else ()
    return next((each.operator.task_id for each in values if isinstance(each, ChunkIndex)), None)

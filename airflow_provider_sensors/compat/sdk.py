"""
Provides the names of the Task SDK that ``airflow.sdk`` does not export.

DAG files import this module, so ``serde``, which is slow to import, is loaded on first use.
"""

from __future__ import annotations

from typing import Any

from airflow.sdk.bases.decorator import get_unique_task_id, task_decorator_factory
from airflow.sdk.definitions.mappedoperator import MappedOperator, OperatorPartial
from airflow.sdk.log import redact  # type: ignore[attr-defined]

__all__ = [
    "MappedOperator",
    "OperatorPartial",
    "deserialize",
    "redact",
    "serialize",
    "task_decorator_factory",
]


def unique_task_id(task: object, task_id: str, kwargs: dict[str, Any]) -> str:
    """
    Return ``task_id``, with a number added if the DAG already has that id, as when a function is called twice.

    Airflow also makes a task anew for each instance of a mapped task. Such an instance keeps its id.
    """
    if getattr(task, "_BaseOperator__from_mapped", False):
        return task_id
    return get_unique_task_id(task_id, kwargs.get("dag"), kwargs.get("task_group"))


def serialize(value: object) -> Any:
    from airflow.sdk import serde

    return serde.serialize(value)


def deserialize(value: Any) -> Any:
    from airflow.sdk import serde

    return serde.deserialize(value)

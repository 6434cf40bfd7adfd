"""
Reads from a DAG's tasks what they are expanded over, whose results they take, and whether they are in a loop.

``runtime/work.py`` needs these facts to follow a sensor's items through the downstream tasks, and
``runtime/unfollowable.py`` to refuse a DAG in which that is impossible. Airflow has no public way to ask for them.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from airflow.sdk import XComArg
from airflow.sdk.definitions._internal.types import ArgNotSet
from airflow.sdk.definitions.xcom_arg import ConcatXComArg, MapXComArg, ZipXComArg


def expanded_over(task: Any, sensor_id: str) -> tuple[Any, ...] | None:
    """
    Describe what ``task`` or its mapped group is expanded over, in the form that ``delivery/tracing.py`` explains.

    Return None if the task is not expanded, or is expanded more than once, as in nested mapped groups.
    """
    if len(inputs := _expand_inputs(task)) != 1:  # Airflow gives no order to the instances of nested mapped groups.
        return None
    given = inputs[0]
    if isinstance(given, Mapping) and len(given) > 1:
        return ("product", *(_described(each, sensor_id) for each in given.values()))
    return _described(next(iter(given.values())) if isinstance(given, Mapping) else given, sensor_id)


def _expand_inputs(task: Any) -> list[Any]:
    own = [task._get_specified_expand_input().value] if task.is_mapped else []
    return own + [group._expand_input.value for group in task.iter_mapped_task_groups()]


def _described(value: Any, sensor_id: str) -> tuple[Any, ...]:
    if isinstance(value, MapXComArg):
        return _described(value.arg, sensor_id)
    if isinstance(value, ZipXComArg | ConcatXComArg):
        fills = not isinstance(getattr(value, "fillvalue", None), ArgNotSet)
        kind = "concat" if isinstance(value, ConcatXComArg) else "zip_longest" if fills else "zip"
        return (kind, *(_described(each, sensor_id) for each in value.args))
    if not isinstance(value, XComArg):
        return "values", len(value)
    source, _ = next(value.iter_references())
    if source.task_id == sensor_id:
        return ("batch",)
    return "results" if source.is_mapped or source.get_closest_mapped_task_group() else "result", source.task_id


def argument_sources(task: Any) -> set[str]:
    """Name the tasks whose results are among the arguments of ``task``."""
    given = [task.partial_kwargs if task.is_mapped else task, *_expand_inputs(task)]
    return {source.task_id for source, _ in XComArg.iter_xcom_references(given)}


def keyword_sources(task: Any) -> set[str]:
    """Name the tasks whose results ``task`` is given by ``expand_kwargs()``."""
    given = task._get_specified_expand_input().value if task.is_mapped else {}
    references = () if isinstance(given, Mapping) else XComArg.iter_xcom_references(given)
    return {source.task_id for source, _ in references}


def loop_of(task: Any) -> str | None:
    """Return the id of the ``task_group.loop()`` that ``task`` is in, or None. Airflow 3.3 has no such loops."""
    group = task.task_group
    while group is not None and not hasattr(group, "max_iterations"):
        group = group.parent_group
    return None if group is None else str(group.group_id)

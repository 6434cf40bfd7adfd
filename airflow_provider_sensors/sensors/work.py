"""Finds the tasks whose success finishes a change sensor's items."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from airflow.sdk import TaskGroup, XComArg

from airflow_provider_sensors.errors import ConfigurationError
from airflow_provider_sensors.ledger.model import Work

if TYPE_CHECKING:
    from airflow.sdk import BaseOperator


def work_of(sensor: BaseOperator, done_when: Any) -> list[Work]:
    dag = sensor.get_dag()
    if dag is None:
        return []
    downstream = sensor.get_flat_relative_ids(upstream=False)
    wanted = downstream if done_when is None else set(_task_ids(done_when, dag.task_group_dict))
    if strangers := sorted(wanted - downstream):
        raise ConfigurationError(
            f"done_when names {', '.join(strangers)}, but the tasks downstream of {sensor.task_id} are: "
            f"{', '.join(sorted(downstream)) or 'none'}."
        )
    return [Work(task_id, _mapped_over(dag.get_task(task_id), sensor)) for task_id in sorted(wanted)]


def _task_ids(named: Any, groups: dict[str, TaskGroup]) -> Iterator[str]:
    if isinstance(named, str) and named not in groups:
        yield named
    elif isinstance(named, str | TaskGroup):
        yield from (task.task_id for task in (groups[named] if isinstance(named, str) else named).iter_tasks())
    elif isinstance(named, XComArg):
        yield from (task.task_id for task, _ in named.iter_references())
    elif hasattr(named, "task_id"):
        yield named.task_id
    else:
        for each in named:
            yield from _task_ids(each, groups)


def _mapped_over(task: Any, sensor: BaseOperator) -> bool:
    expanded = task if task.is_mapped else task.get_closest_mapped_task_group()
    return expanded is not None and any(each.task_id == sensor.task_id for each in expanded.iter_mapped_dependencies())

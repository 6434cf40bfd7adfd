"""
Refuses, when a DAG is parsed, the arrangements of tasks that cannot work with a change sensor's items.

To *follow* an item is to find the task instances that had it, as ``delivery/tracing.py`` does to judge the item. The
checks refuse a sensor in a loop, some tasks in loops, ``expand_kwargs()`` over the items, and expansions that Airflow
would get wrong or never run. ``ChangeSensor.prepare_template`` runs them once the whole DAG file has been parsed.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from airflow_provider_sensors.common.errors import ConfigurationError
from airflow_provider_sensors.compat.dag_shape import keyword_sources, loop_of
from airflow_provider_sensors.compat.per_item import per_item_sensor
from airflow_provider_sensors.cursor.model import DownstreamTask
from airflow_provider_sensors.delivery.tracing import leaves, mapped_sources
from airflow_provider_sensors.runtime.work import work_of

if TYPE_CHECKING:
    from airflow.sdk import BaseOperator


def refuse_unfollowable(sensor: BaseOperator, done_when: Any) -> None:
    """If the sensor's items cannot be followed, raise a ``ConfigurationError`` that says how to write the DAG."""
    if loop := loop_of(sensor):
        raise ConfigurationError(
            f"{sensor.task_id} is in the loop {loop}, where every pass would get the same batch. Take the sensor and "
            f'its tasks out of the loop, and give the DAG schedule="@continuous" to take one batch after another.'
        )
    for task in sensor.get_flat_relatives(upstream=False) if sensor.get_dag() else ():
        _check_expansion(sensor.task_id, task)
    work = work_of(sensor, done_when)
    grouped = {step.task_id for step in work if step.group and not sensor.dag.get_task(step.task_id).is_mapped}
    in_loops = {step.task_id for step in work if step.in_loop}
    for step in work:
        _check_step(sensor.task_id, step, grouped, in_loops)


def _check_expansion(sensor_id: str, task: Any) -> None:
    if sensor_id in keyword_sources(task):
        raise ConfigurationError(
            f"{task.task_id} cannot take the items of {sensor_id} by expand_kwargs(): Airflow would run their "
            f"text, such as a file's name, as Jinja templates. Use expand(item=...), or run_dag to start runs."
        )
    # Airflow would make an instance for each chunk of a per-item step, and give each the value of one item.
    if per_item_sensor(task) and (mapped := next(task.iter_mapped_dependants(), None)):
        raise ConfigurationError(
            f"{mapped.node_id} cannot be expanded over the per-item step {task.task_id}. Make it a @task.per_item "
            f"too, or expand it over a plain task that takes the list of results and returns it."
        )


def _check_step(sensor_id: str, step: DownstreamTask, grouped: set[str], in_loops: set[str]) -> None:
    """``grouped`` names the tasks that are mapped only through their task group, and ``in_loops`` those in a loop."""
    for source in grouped.intersection(mapped_sources(step)):
        if not source.startswith(f"{step.group}."):
            raise ConfigurationError(
                f"{step.task_id} is expanded over {source}, which is in a mapped task group, so Airflow would "
                f"never run it and the items of {sensor_id} would never be done. Move it into that group."
            )
    # Airflow shows only the last pass of a loop. The last pass proves that the earlier passes went well only if every
    # failure or skip stops the loop.
    is_chained = step.mapped and any(leaf[-1] in in_loops for leaf in leaves(step.over))
    if step.in_loop and not step.outside and (step.decides or not step.needs_all or is_chained):
        raise ConfigurationError(
            f"The items of {sensor_id} cannot be followed through {step.task_id}: in a loop, a task can have "
            f"no trigger rule, cannot branch, and cannot be expanded over another task of the loop. Move the loop "
            f"to a DAG of its own and name that in run_dag, or leave it out with done_when."
        )

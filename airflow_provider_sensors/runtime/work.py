"""
Reads from the DAG a change sensor's *work*: the tasks that decide whether its items are done.

Each task is described as a *step*, a ``DownstreamTask``, and a delivery stores its steps so that it can be judged
without the DAG. A step is *required* if ``done_when`` names it. Without ``done_when``, the downstream tasks are
required, except failure handlers, tasks that do nothing for an item, and tasks that do not wait for the sensor. The
work also has the tasks between the sensor and the required steps, and any branch outside them that can skip those
steps.
"""

from __future__ import annotations

import graphlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from airflow.sdk import TaskGroup, TriggerRule, XComArg

from airflow_provider_sensors.common.errors import ConfigurationError
from airflow_provider_sensors.compat import dag_shape
from airflow_provider_sensors.compat.per_item import per_item_sensor
from airflow_provider_sensors.cursor.model import DownstreamTask
from airflow_provider_sensors.delivery.tracing import leaves

if TYPE_CHECKING:
    from airflow.sdk import DAG, BaseOperator

#: A task with one of these rules does not run when all goes well.
_ON_TROUBLE = (TriggerRule.ONE_FAILED, TriggerRule.ALL_FAILED, TriggerRule.ALL_SKIPPED)


def work_of(sensor: BaseOperator, done_when: Any) -> list[DownstreamTask]:
    """Return the sensor's steps, each after the steps that it waits for. A sensor with no DAG has none."""
    if (dag := sensor.get_dag()) is None:
        return []
    downstream = sensor.get_flat_relative_ids(upstream=False)
    required = (
        _required_by_default(dag, downstream) if done_when is None else set(_task_ids(done_when, dag.task_group_dict))
    )
    if unknown := sorted(required - downstream):
        raise ConfigurationError(
            f"done_when names {', '.join(unknown)}, but the tasks downstream of {sensor.task_id} are: "
            f"{', '.join(sorted(downstream)) or 'none'}."
        )
    before = _relatives(dag, required, upstream=True)
    # A branch that is not downstream of the sensor can still choose which of its downstream tasks run.
    beside = before - downstream - sensor.get_flat_relative_ids(upstream=True) - {sensor.task_id}
    branches = {each for each in beside if dag.get_task(each).inherits_from_skipmixin}
    outside = beside & (branches | _relatives(dag, branches, upstream=False))
    steps: dict[str, DownstreamTask] = {}
    for task in _in_order(dag, required | (before & downstream) | outside):
        steps[task.task_id] = _step(task, sensor.task_id, steps, task.task_id in required, task.task_id in outside)
    return list(steps.values())


def work_of_item_run(dag: DAG) -> list[DownstreamTask]:
    """Return the steps of a DAG that a sensor names in ``run_dag``. Every task has the item, as the run's conf."""
    required = _that_matter(dag, set(dag.task_ids))
    steps = _in_order(dag, required | _relatives(dag, required, upstream=True))
    return [_step(task, "", {}, task.task_id in required, outside=False) for task in steps]


def _step(
    task: Any, sensor_id: str, earlier: dict[str, DownstreamTask], required: bool, outside: bool
) -> DownstreamTask:
    """Describe one task. ``DownstreamTask`` explains the fields."""
    over = dag_shape.expanded_over(task, sensor_id)
    # A step counts as mapped only if it is expanded over the batch, or over the results of an earlier mapped step.
    followed = {("batch",), *(("results", step.task_id) for step in earlier.values() if step.mapped)}
    mapped = over is not None and any(leaf in followed for leaf in leaves(over))
    with_items = {sensor_id, *(step.task_id for step in earlier.values() if step.takes_items)}
    group = task.get_closest_mapped_task_group()
    return DownstreamTask(
        task.task_id,
        mapped,
        required,
        upstream=tuple(sorted(task.upstream_task_ids)),
        over=over or ("batch",),
        group=str(group.group_id) if group else "",
        needs_all=task.trigger_rule == TriggerRule.ALL_SUCCESS,
        takes_items=mapped or bool(with_items & dag_shape.argument_sources(task)),
        decides=bool(task.inherits_from_skipmixin),
        outside=outside,
        fails_fast=bool(task.dag.fail_fast),
        per_item=per_item_sensor(task) == sensor_id,
        processes=_processes(task),
        in_loop=bool(dag_shape.loop_of(task)),
    )


def _processes(task: Any) -> bool:
    """Say whether the success of ``task`` can show that an item was processed."""
    return not (task.inherits_from_empty_operator or task.inherits_from_skipmixin or only_hands_over(task))


def only_hands_over(task: Any) -> bool:
    """Say whether ``task`` starts another DAG and does not wait for it."""
    arguments = task.partial_kwargs if task.is_mapped else vars(task)
    return task.task_type == "TriggerDagRunOperator" and not arguments.get("wait_for_completion")


def per_item_use(sensor: BaseOperator) -> tuple[bool, bool]:
    """Say whether any per-item step takes the sensor's items, and whether any other task does."""
    after = sensor.downstream_list if sensor.get_dag() else ()
    takers = [each for each in after if sensor.task_id in dag_shape.argument_sources(each)]
    kinds = {per_item_sensor(each) == sensor.task_id for each in takers}
    return True in kinds, False in kinds


def _required_by_default(dag: DAG, downstream: set[str]) -> set[str]:
    """Name the tasks that must end well if the sensor has no ``done_when``."""
    # The early tasks do not wait for the sensor. They are required only if no other task is.
    early: set[str] = set()
    for task in _in_order(dag, downstream):
        if task.trigger_rule == TriggerRule.ALWAYS or task.upstream_task_ids <= early:
            early.add(task.task_id)
    return _that_matter(dag, downstream) - early or early


def _that_matter(dag: DAG, task_ids: set[str]) -> set[str]:
    """Leave out the tasks that run only after a failure or a skip, and the tasks that do nothing for an item."""
    handlers: set[str] = set()
    for task in _in_order(dag, task_ids):
        after = any if task.trigger_rule == TriggerRule.ALL_SUCCESS else all
        upstream = task.upstream_task_ids
        if upstream and (task.trigger_rule in _ON_TROUBLE or after(each in handlers for each in upstream)):
            handlers.add(task.task_id)
    return {each for each in task_ids - handlers if _does_something(dag.get_task(each))}


def _does_something(task: Any) -> bool:
    """Say no for an empty task with no outlet or callback, and for a teardown whose failure Airflow overlooks."""
    if task.inherits_from_empty_operator:
        return bool(task.outlets or task.on_success_callback or task.on_execute_callback)
    return not task.is_teardown or bool(task.on_failure_fail_dagrun)


def _in_order(dag: DAG, task_ids: set[str]) -> Iterator[Any]:
    graph = {each: sorted(task_ids & dag.get_task(each).upstream_task_ids) for each in sorted(task_ids)}
    return map(dag.get_task, graphlib.TopologicalSorter(graph).static_order())


def _relatives(dag: DAG, task_ids: Iterable[str], upstream: bool) -> set[str]:
    return {each for task_id in task_ids for each in dag.get_task(task_id).get_flat_relative_ids(upstream=upstream)}


def _task_ids(named: Any, groups: dict[str, TaskGroup]) -> Iterator[str]:
    if isinstance(named, str) and named not in groups:
        yield named
    elif isinstance(named, str | TaskGroup):
        yield from (task.task_id for task in (groups[named] if isinstance(named, str) else named).iter_tasks())
    elif isinstance(named, XComArg):
        yield from (task.task_id for task, _ in named.iter_references())
    elif hasattr(named, "task_id"):
        yield named.task_id
    elif isinstance(named, Iterable):
        for each in named:
            yield from _task_ids(each, groups)
    else:
        raise TypeError(
            f"done_when takes tasks, task groups or their ids, not a {type(named).__name__}. "
            f'For a decorated function, give its id, as in done_when="load".'
        )

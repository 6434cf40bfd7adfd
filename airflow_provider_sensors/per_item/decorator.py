"""
Defines the decorator ``@task.per_item``, the operator that it makes, and how that operator is wired into a DAG.

Such a task is called a per-item step, and has one mapped instance for each chunk of a change sensor's batch. A step can
only be expanded over the sensor's output or over another step's result. It reads its items or values from XComs of the
sensor's task (``runtime/chunks.py``), and not from its argument. DAG files import this module, so what only a running
task needs is imported inside functions.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator, Iterable, Mapping
from inspect import signature
from itertools import takewhile
from typing import TYPE_CHECKING, Any, NoReturn, cast

from airflow_provider_sensors.common.plain import require_count
from airflow_provider_sensors.compat.dag_shape import loop_of
from airflow_provider_sensors.compat.per_item import (
    ChunkIndex,
    DecoratedOperator,
    PlainXComArg,
    TaskDecorator,
    determine_kwargs,
    is_async_callable,
    per_item_sensor,
)
from airflow_provider_sensors.runtime.change_sensor import ChangeSensor

if TYPE_CHECKING:
    from airflow.sdk import Context, XComArg

    from airflow_provider_sensors.per_item.calls import Call
    from airflow_provider_sensors.runtime.chunks import Chunks

_HOW = (
    "A @task.per_item function is expanded over one argument, which is a change sensor's output or another per-item "
    "step's result, as in {0}.expand(item=sensor.output). Give it other arguments with {0}.partial()."
)


def _chunks(sensor_id: str, ti: Any) -> Chunks:
    from airflow_provider_sensors.delivery.runs import Task
    from airflow_provider_sensors.runtime.chunks import Chunks

    return Chunks(Task(ti.dag_id, ti.run_id, sensor_id))


def _calls(
    function: Callable[..., Any],
    options: Mapping[str, Any],
    inputs: Iterable[Any],
    context: Mapping[str, Any],
    ordered: bool,
) -> Generator[Call]:
    """
    Call ``function`` for each pair of position and item. The function also gets the context values that it names.

    :param options: The step's arguments. They have no ``item_argument`` if the test harness runs a function that was
        never expanded. The item then goes to the first parameter that ``partial()`` has not filled.
    """
    from airflow_provider_sensors.per_item.calls import call_each, call_in_order

    others = options.get("op_kwargs", {})
    argument = options.get("item_argument") or next(
        each for each in signature(function).parameters if each not in others
    )
    kwargs = determine_kwargs(function, (), {**context, **others})
    is_async = is_async_callable(function)

    def call(item: Any) -> Any:
        return function(**{**kwargs, argument: item})

    if ordered:
        return call_in_order(call, inputs, is_async)
    return call_each(call, inputs, options["concurrency"], is_async)


def calls_of(step: Any, inputs: Iterable[Any], context: Mapping[str, Any], ordered: bool) -> Generator[Call]:
    """Call a decorated function, or the function of a per-item task, outside Airflow. This is for the test harness."""
    if isinstance(step, PerItemFunction):
        return _calls(step.function, step.kwargs, inputs, context, ordered)
    if not per_item_sensor(task := getattr(step, "operator", step)):
        raise TypeError(f"{step!r} is not a @task.per_item function or task.")
    return _calls(task.python_callable, task.partial_kwargs, inputs, context, ordered)


class PerItemOperator(DecoratedOperator):
    """
    The task that ``@task.per_item`` makes. Each instance has one chunk.

    :param concurrency: How many items an instance works on at once.
    :param item_argument: The function's argument that takes the item.
    :param item_source: The id of the sensor, and that of the per-item step before this one, if any.
    """

    custom_operator_name = "@task.per_item"
    _killed = False

    def __init__(self, *, concurrency: int, item_argument: str, item_source: list[Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.concurrency, self.item_argument, self.item_source = concurrency, item_argument, item_source

    def execute(self, context: Context) -> list[Any] | None:
        from airflow_provider_sensors.per_item.step import Step

        # ``ChunkIndex`` has put this instance's map index in the place of the item's argument.
        (sensor_id, source), index = self.item_source, self.op_kwargs[self.item_argument]
        step = Step(_chunks(sensor_id, context["ti"]), self.task_id, index, source, self.log)
        inputs = takewhile(lambda _: not self._killed, step.to_do)
        ordered = cast(ChangeSensor, self.dag.get_task(sensor_id)).ordered
        with contextlib.closing(_calls(self.python_callable, vars(self), inputs, context, ordered)) as calls:
            return step.run(calls) or None

    def on_kill(self) -> None:
        self._killed = True  # Airflow lets the task go on for a minute, in which it stores what it has done.


class ItemResults(PlainXComArg):
    """
    The result of a per-item step, as ``expand()`` returns it.

    A plain task that takes it gets one list for the whole batch, in the order of the items. Items for which the step
    has no value, or returned None, are left out.
    """

    def resolve(self, context: Mapping[str, Any]) -> list[Any]:
        task_id, chunks = self.operator.task_id, _chunks(str(per_item_sensor(self.operator)), context["ti"])
        return [value for index in range(chunks.count) for value in chunks.results(task_id, index)]


class PerItemFunction(TaskDecorator[Any, Any, PerItemOperator]):
    """
    A function that ``@task.per_item`` has decorated.

    Every step of a chain is really expanded over the sensor's chunks, and not over the step before it. So an item has
    the same map index and position in every step, whatever has failed or returned None on the way.
    """

    def expand(self, **mapped: Any) -> XComArg:
        argument, given = next(iter(mapped.items()), ("", None))
        source = given.operator if isinstance(given, PlainXComArg) and given.key == "return_value" else None
        sensor_id = source.task_id if isinstance(source, ChangeSensor) else per_item_sensor(source)
        if len(mapped) != 1 or source is None or sensor_id is None:
            self._refuse()
        require_count(self.kwargs["concurrency"], "concurrency")
        if (dag := source.get_dag()) is None:
            raise ValueError(f"{source.task_id} must be in a DAG before {self.kwargs['task_id']} is expanded over it.")
        before = None if source.task_id == sensor_id else source.task_id
        wired = self.override(item_argument=argument, item_source=[sensor_id, before])
        result: Any = TaskDecorator.expand(wired, **{argument: ChunkIndex(dag.get_task(sensor_id))})
        if loop_of(result.operator):
            raise ValueError(f"{result.operator.task_id} cannot be in a loop: only the first pass would do anything.")
        if before:
            result.operator.set_upstream(source)
        return ItemResults(result.operator)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(_HOW.format(self.function.__name__))

    __call__ = expand_kwargs = _refuse


def per_item_task(python_callable: Callable[..., Any] | None = None, *, concurrency: int = 1, **kwargs: Any) -> Any:
    """
    Turn a function of one item into a task that calls it for each item of a chunk, and records an outcome for each.

    .. code-block:: python

        @task.per_item(concurrency=8)
        def load(item: FileItem): ...

        load.expand(item=files.output)

    :param concurrency: How many items a task works on at once: in threads, or on one event loop for ``async def``.
    :param kwargs: The arguments of ``@task``. They hold for the task, so ``execution_timeout`` limits a whole chunk.
    """
    if kwargs.pop("multiple_outputs", False):
        raise TypeError("@task.per_item has no multiple_outputs. Return a dict, and the next step gets it whole.")

    def decorate(function: Callable[..., Any]) -> PerItemFunction:
        options = {**kwargs, "concurrency": concurrency}
        return PerItemFunction(function, PerItemOperator, multiple_outputs=False, kwargs=options)

    return decorate if python_callable is None else decorate(python_callable)

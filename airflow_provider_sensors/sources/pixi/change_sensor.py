"""
Defines ``PixiChangeSensor`` and ``@task.pixi_change_sensor``: change sensors whose function runs under Pixi.

``BasePixiSensor`` supplies the arguments for the environment, and ``BaseFunctionSensor`` makes the function's result
the source. The function always runs in another process, so of the task's context it gets only the plain values that
``runtime/functions/context.py`` lists. With ``watch=True``, the function gets no context, and its arguments cannot be
templates.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from airflow_provider_sensors.runtime.change_sensor import ChangeSensor
from airflow_provider_sensors.runtime.functions.definition import describe
from airflow_provider_sensors.runtime.functions.sensor import PORTABLE_TYPES, BaseFunctionSensor
from airflow_provider_sensors.runtime.mapping import DecoratedSensor, sensor_decorator
from airflow_provider_sensors.sources.pixi import arguments
from airflow_provider_sensors.sources.pixi.base_sensor import WHERE, BasePixiSensor
from airflow_provider_sensors.sources.pixi.hook import PixiFunctionHook

if TYPE_CHECKING:
    from airflow_provider_sensors.runtime.arguments import PixiChangeArguments


class PixiChangeSensor(BasePixiSensor, BaseFunctionSensor):
    """
    Waits for changes in what a function returns, and runs that function in a Pixi environment.

    .. code-block:: python

        events = PixiChangeSensor(task_id="events", python_callable=read_events, requirements=["icalendar"])
        announce.expand(item=events.output)

    It takes the arguments of ``ChangeSensor``, and those of ``BasePixiSensor`` for the environment.

    :param python_callable: A function with its imports inside it, or ``"module:name"`` to import from the manifest's
        folder. It returns a fingerprint or an ``Entry`` for each key, or ``Changes``.
    :param op_args: Its positional arguments. (templated)
    :param op_kwargs: Its keyword arguments. Other parameters are filled from the context, by name. (templated)
    """

    hook_class = PixiFunctionHook
    template_fields: Sequence[str] = (*BasePixiSensor.template_fields, *ChangeSensor.template_fields)

    def __init__(
        self,
        *,
        python_callable: Callable[..., Any] | str,
        op_args: Sequence[Any] | None = None,
        op_kwargs: Mapping[str, Any] | None = None,
        **kwargs: Unpack[PixiChangeArguments],
    ) -> None:
        super().__init__(python_callable=python_callable, op_args=op_args, op_kwargs=op_kwargs, **kwargs)

    def _validate_source(self) -> None:
        super()._validate_source()
        # This call refuses a function that cannot be sent to the environment.
        describe(self.python_callable, WHERE, PORTABLE_TYPES)
        arguments.check(vars(self), self.uses_trigger)
        self.refuse_worker_context("with watch=True" if self.watch else "in a Pixi environment")
        if self.watch:
            from airflow_provider_sensors.runtime.watching import require_no_template

            for name in BasePixiSensor.template_fields:
                require_no_template(name, getattr(self, name))

    def prepare_hook(self, context: Any) -> None:
        """Give the hook the function and its environment. With ``watch=True``, this also runs as the DAG is parsed."""
        job = self.make_job(describe(self.python_callable, WHERE, PORTABLE_TYPES), context, self.uses_trigger)
        job.poll_timeout = self.fault_timeout  # A call that takes longer is stopped, as a transient error.
        self.ship(vars(job), job.context)


class PixiDecoratedChangeSensor(DecoratedSensor, PixiChangeSensor):
    """The task that ``@task.pixi_change_sensor`` makes."""

    custom_operator_name = "@task.pixi_change_sensor"


def pixi_change_sensor_task(python_callable: Callable[..., Any] | None = None, **kwargs: Any) -> Any:
    """
    Make a change sensor of a function that runs in a Pixi environment.

    .. code-block:: python

        @task.pixi_change_sensor(requirements=["s3fs"])
        def exports(folder: str):
            import s3fs

            return {file["name"]: file["ETag"] for file in s3fs.S3FileSystem().ls(folder, detail=True)}

    :param kwargs: The arguments of ``PixiChangeSensor``.
    """
    return sensor_decorator(PixiDecoratedChangeSensor, python_callable, kwargs)

"""
Defines ``PixiSensor`` and ``@task.pixi_sensor``, which wait until a function in a Pixi environment returns true.

These sensors have no cursor. ``check.PixiCheck`` calls the function at each poll, on a worker or in the triggerer.
Airflow stores a trigger's arguments, so a deferral is refused if the job is too large or seems to hold a secret.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Unpack

from airflow_provider_sensors.common.errors import ConfigurationError
from airflow_provider_sensors.runtime.functions.definition import MAX_DEFERRED_JOB, describe
from airflow_provider_sensors.runtime.mapping import DecoratedSensor, Instance, checked_when_mapped, sensor_decorator
from airflow_provider_sensors.runtime.waiting.stored import to_text
from airflow_provider_sensors.sources.pixi import arguments
from airflow_provider_sensors.sources.pixi.base_sensor import WHERE, BasePixiSensor, as_configuration_error
from airflow_provider_sensors.sources.pixi.scripts.runner import decode

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_provider_sensors.runtime.arguments import PixiArguments
    from airflow_provider_sensors.runtime.waiting.check import Check
    from airflow_provider_sensors.runtime.waiting.wait import Wait


class PixiSensor(BasePixiSensor):
    """
    Waits until a function that runs in a Pixi environment returns a true value.

    .. code-block:: python

        PixiSensor(task_id="ready", python_callable=is_ready, requirements=["s3fs"], deferrable=True)

    ``BasePixiSensor`` describes the arguments that name the environment.

    :param python_callable: A function with its imports inside it, or ``"module:name"`` to import from the manifest's
        folder. It may be ``async``. To give the task a result, return ``{"is_done": True, "xcom_value": ...}``.
    :param op_args: Its positional arguments. (templated)
    :param op_kwargs: Its keyword arguments. Other parameters are filled from the context, by name. (templated)
    :param serializer: How the arguments and ``xcom_value`` travel. ``"json"`` sends dates and paths as text. With
        ``"pickle"``, their types must be importable on both sides.
    :param skip_on_exit_code: One or more exit codes of the function that skip the task. An exception counts as 1.
    """

    template_fields_renderers = {"op_args": "py", "op_kwargs": "py"}  # noqa: RUF012
    shallow_copy_attrs: Sequence[str] = ("python_callable",)

    def __init__(
        self,
        *,
        python_callable: Callable[..., Any] | str,
        op_args: Sequence[Any] | None = None,
        op_kwargs: Mapping[str, Any] | None = None,
        serializer: Literal["json", "pickle"] = "json",
        skip_on_exit_code: int | Container[int] | None = None,
        **kwargs: Unpack[PixiArguments],
    ) -> None:
        super().__init__(**kwargs)
        self.python_callable = python_callable
        self.op_args = op_args or []
        self.op_kwargs = op_kwargs or {}
        self.serializer = serializer
        self.skip_on_exit_code = [skip_on_exit_code] if isinstance(skip_on_exit_code, int) else skip_on_exit_code
        self.check_mapped(self, Instance(vars(self), late=set()))

    @classmethod
    def partial(cls, **kwargs: Any) -> Any:
        return checked_when_mapped(super().partial(**kwargs))

    @classmethod
    def check_mapped(cls, task: object, instance: Instance) -> None:
        """Check the arguments that are known when the DAG is parsed. An unmapped sensor is checked in the same way."""
        given, late = instance
        if "python_callable" in given:
            describe(given["python_callable"], WHERE)  # This call raises if the function cannot be sent to Pixi.
        if given.get("serializer", "json") not in ("json", "pickle"):
            raise ValueError(f'serializer must be "json" or "pickle"; got {given["serializer"]!r}.')
        # ``late`` names the arguments that another task will supply. None means that any argument may be supplied so.
        complete = late is not None and late.isdisjoint(arguments.ENVIRONMENT)
        arguments.check(given, given.get("deferrable", False), complete)

    def make_check(self, context: Context) -> Check:
        from airflow_provider_sensors.sources.pixi.check import PixiCheck

        function = describe(self.python_callable, WHERE)
        job = self.make_job(function, context, self.deferrable, self.serializer == "pickle")
        # The argument may be any container, such as a range. A negative code stands for a signal.
        job.skip_on_exit_code = [code for code in range(-64, 256) if code in (self.skip_on_exit_code or ())]
        return PixiCheck(job=to_text(vars(job)), on_worker=True)

    def check_for_triggerer(self, check: Any, wait: Wait, pause: float) -> tuple[Check, float]:
        from airflow_provider_sensors.sources.pixi.check import PixiCheck

        # The trigger stores only the part of the context that the function takes.
        context = {key: check.job.context[key] for key in check.context_keys}
        with as_configuration_error():
            arguments.refuse_secrets({"context": context}, inline=None, not_secret=self.not_secret)
        job = to_text(vars(check.job) | {"context": context}, level=6)
        if len(job) > MAX_DEFERRED_JOB:
            raise ConfigurationError(
                f"The function, its arguments and its context take {len(job):,} bytes when packed, and a trigger holds "
                f'{MAX_DEFERRED_JOB:,}. Pass a path in the place of the data, or use mode="reschedule".'
            )
        return PixiCheck(job=job), pause

    def after_trigger(self, context: Context, wait: Wait, value: Any) -> Any:
        return decode(value, self.serializer == "pickle")


class PixiDecoratedSensor(DecoratedSensor, PixiSensor):
    """The task that ``@task.pixi_sensor`` makes."""

    custom_operator_name = "@task.pixi_sensor"


def pixi_sensor_task(python_callable: Callable[..., Any] | None = None, **kwargs: Any) -> Any:
    """
    Make a sensor of a function that runs in a Pixi environment.

    .. code-block:: python

        @task.pixi_sensor(requirements=["s3fs"], deferrable=True)
        def exported(path: str):
            import s3fs

            return s3fs.S3FileSystem().exists(path)

    :param kwargs: The arguments of ``PixiSensor``.
    """
    return sensor_decorator(PixiDecoratedSensor, python_callable, kwargs)

"""
Defines ``@task.change_sensor``, which makes a change sensor of a Python function.

With ``deferrable=True`` or ``watch=True``, the triggerer calls the function too, and gets only its source code. The
function must then have its imports inside it, import nothing from the DAG folder, and take only the context that a
trigger can store (none, with ``watch=True``). These rules are checked when the DAG is parsed. Without a trigger, the
function can use its module and the task's whole context.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from airflow_provider_sensors.runtime.functions.context import portable_context
from airflow_provider_sensors.runtime.functions.definition import describe, imported_by
from airflow_provider_sensors.runtime.functions.sensor import PORTABLE_TYPES, BaseFunctionSensor
from airflow_provider_sensors.runtime.mapping import DecoratedSensor, sensor_decorator
from airflow_provider_sensors.runtime.waiting.deferrable import is_in_dag_folder
from airflow_provider_sensors.sources.functions.hook import FunctionHook


class DecoratedChangeSensor(DecoratedSensor, BaseFunctionSensor):
    """The task that ``@task.change_sensor`` makes."""

    custom_operator_name = "@task.change_sensor"
    hook_class = FunctionHook

    def _validate_source(self) -> None:
        super()._validate_source()
        if not self.uses_trigger:
            return
        option = "watch=True" if self.watch else "deferrable=True"
        for module in imported_by(describe(self.python_callable, f"the triggerer, as {option} asks", PORTABLE_TYPES)):
            if is_in_dag_folder(module):
                raise ValueError(
                    f"{self.source_hook.name} imports {module} from the DAG folder, which the triggerer does not "
                    f"have. Move it to the plugins folder or an installed package, or drop {option}."
                )
        self.refuse_worker_context(f"with {option}")

    def prepare_hook(self, context: Any) -> None:
        if self.uses_trigger:
            # The worker gives the function the same context as the triggerer will, so that both get the same answer.
            definition = describe(self.python_callable, "the triggerer", PORTABLE_TYPES)
            self.ship(definition, portable_context(context, self.python_callable, self.op_args))
        else:
            # The whole context must not become an argument of the hook, because arguments are copied and shown.
            self.source_hook = copy.copy(self.source_hook)
            self.source_hook.context = context


def change_sensor_task(python_callable: Callable[..., Any] | None = None, **kwargs: Any) -> Any:
    """
    Make a change sensor of a function that returns a fingerprint or an ``Entry`` for each key, or ``Changes``.

    .. code-block:: python

        @task.change_sensor(deferrable=True)
        def logs(folder: str):
            import os

            return {entry.name: entry.stat().st_size for entry in os.scandir(folder)}

        load.expand(item=logs("/var/exports"))

    :param python_callable: The function. Its arguments are templated, and its other parameters are filled from the
        task's context, by name. To be deferred or watched, it must have its imports inside it.
    :param kwargs: The arguments of ``ChangeSensor``, except ``hook``.
    """
    return sensor_decorator(DecoratedChangeSensor, python_callable, kwargs)

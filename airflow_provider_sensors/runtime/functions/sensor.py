"""
Defines the base of ``@task.change_sensor`` and ``PixiChangeSensor``, whose source is a user's function.

To *ship* the function is to put its source and its context into the hook's arguments, so that the triggerer or a Pixi
environment can call it. A subclass does that in ``prepare_hook``, once the templates are filled in. With ``watch=True``
it also happens when the DAG is parsed, and the function gets no context at all. If a deferred sensor's shipped function
is too large for a trigger, workers make the polls.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from airflow_provider_sensors.common.errors import ConfigurationError, PassingFault
from airflow_provider_sensors.common.serializable import pack
from airflow_provider_sensors.runtime.change_hook import Entry
from airflow_provider_sensors.runtime.change_sensor import ChangeSensor
from airflow_provider_sensors.runtime.functions.calling import wanted
from airflow_provider_sensors.runtime.functions.context import PORTABLE_KEYS
from airflow_provider_sensors.runtime.functions.definition import MAX_DEFERRED_JOB
from airflow_provider_sensors.runtime.functions.hook import BaseFunctionHook, Changes
from airflow_provider_sensors.runtime.schedule import RUN_DATE
from airflow_provider_sensors.runtime.waiting.check import Check, Timer
from airflow_provider_sensors.runtime.waiting.stored import store_check, to_text

if TYPE_CHECKING:
    from airflow.sdk import DAG, Context

    from airflow_provider_sensors.runtime.waiting.wait import Wait

#: The only names that a shipped function's body may take from its module, as every process can import them.
PORTABLE_TYPES = (Changes, ConfigurationError, Entry, PassingFault)


class BaseFunctionSensor(ChangeSensor):
    """Waits for changes in what a function returns. A subclass says where the function runs."""

    source_hook: BaseFunctionHook
    template_fields: Sequence[str] = ("op_args", "op_kwargs", *ChangeSensor.template_fields)

    def __init__(
        self,
        *,
        python_callable: Callable[..., Any] | str,
        op_args: Sequence[Any] | None = None,
        op_kwargs: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        self.python_callable = python_callable
        self.op_args = list(op_args or ())
        self.op_kwargs = dict(op_kwargs or {})
        name = python_callable if isinstance(python_callable, str) else getattr(python_callable, "__name__", "function")
        super().__init__(hook=self.hook_class(name, self.op_args, self.op_kwargs, python_callable), **kwargs)

    @classmethod
    def check_mapped(cls, *_: object) -> None:
        cls.partial()  # It raises an error that says why a change sensor cannot be mapped.

    @property
    def uses_trigger(self) -> bool:
        return self.deferrable or self.watch

    def is_dated(self) -> bool:
        function = self.python_callable
        parameters = inspect.signature(function).parameters if callable(function) else {}
        dates = {name: None for name in parameters if re.fullmatch(RUN_DATE, name) and name not in self.op_kwargs}
        return bool(callable(function) and wanted(function, self.op_args, dates)) or super().is_dated()

    def prepare_hook(self, context: Any) -> None:
        """Give the hook all that it needs in order to call the function, wherever it may have to."""
        raise NotImplementedError

    def ship(self, content: object, context: dict[str, Any]) -> None:
        """
        Add to the hook's arguments the ``content`` that another process needs in order to call the function.

        ``context`` is an argument of its own, so that the check before a deferral can search it for secrets.
        """
        self.source_hook = self.source_hook.with_arguments(shipped={"packed": to_text(content)}, context=context)

    def refuse_worker_context(self, when: str) -> None:
        """Refuse a parameter that only a worker could fill from the context. A watcher has no context at all."""
        from airflow.sdk import Context

        if not callable(function := self.python_callable):
            return
        of_context = inspect.signature(function).parameters.keys() & {*Context.__annotations__, *PORTABLE_KEYS}
        unavailable = of_context.difference(() if self.watch else PORTABLE_KEYS, self.op_kwargs)
        if names := wanted(function, self.op_args, dict.fromkeys(unavailable)):
            raise ValueError(
                f"{self.source_hook.name} takes {min(names)!r} from the task's context, which it cannot have {when}. "
                f"Pass what it needs as an argument."
            )

    def _join(self, dag: DAG) -> None:
        if self.watch:
            self.prepare_hook({})
        super()._join(dag)

    def render_template_fields(self, context: Context, jinja_env: Any = None) -> None:
        super().render_template_fields(context, jinja_env)
        self.prepare_hook({} if self.watch else context)

    def check_for_triggerer(self, check: Check, wait: Wait, pause: float) -> tuple[Check, float]:
        deferred, after = super().check_for_triggerer(check, wait, pause)
        fits_in_trigger = len(store_check(pack(deferred))["packed"]) <= MAX_DEFERRED_JOB
        return (deferred, after) if fits_in_trigger else (Timer(), pause)

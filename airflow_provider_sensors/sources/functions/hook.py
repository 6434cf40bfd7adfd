"""
Calls the function of ``@task.change_sensor`` in this process, which is a worker or the triggerer.

``BaseFunctionHook`` turns the function's result into changes, and this module only makes the call.
"""

from __future__ import annotations

from typing import Any

from airflow_provider_sensors.runtime.functions.calling import awaited, compiled, wanted
from airflow_provider_sensors.runtime.functions.hook import BaseFunctionHook
from airflow_provider_sensors.runtime.waiting.stored import from_text


class FunctionHook(BaseFunctionHook):
    """A worker has the function itself. The triggerer has no DAG file, so it runs the source code in ``shipped``."""

    def call(self, position: Any) -> Any:
        """Return the function's result. ``position`` is what its last stored ``Changes`` gave, or else None."""
        if not self.python_callable:
            definition = from_text(self.shipped["packed"])
            names = {"__name__": __name__, "__file__": definition["file"]}
            exec(compiled(definition["sources"], definition["file"]), names)
            self.python_callable = names[definition["name"]]
        from_context = wanted(self.python_callable, self.op_args, {**(self.context or {}), "position": position})
        return awaited(self.python_callable(*self.op_args, **from_context | self.op_kwargs))

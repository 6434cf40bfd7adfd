"""
Defines the hook of ``PixiChangeSensor``, which calls the user's function in a Pixi environment.

Inside the environment, ``scripts/stand_in.py`` turns the function's result, or its transient or configuration error,
into JSON. This hook turns that JSON back into this package's types, so the two modules must change together.
``BaseFunctionHook`` then finds the changes.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from airflow_provider_sensors.common.errors import ConfigurationError, PassingFault
from airflow_provider_sensors.runtime.change_hook import Entry
from airflow_provider_sensors.runtime.functions.hook import BaseFunctionHook, Changes

if TYPE_CHECKING:
    from airflow_provider_sensors.sources.pixi.check import PixiCheck


class PixiFunctionHook(BaseFunctionHook):
    """
    ``shipped["packed"]`` holds the whole ``Job``. The environment's process is kept between calls, until ``close``.
    """

    _check: PixiCheck | None = None

    def call(self, position: Any) -> Any:
        from airflow_provider_sensors.sources.pixi.check import PixiCheck, printable

        self._check = self._check or PixiCheck(job=self.shipped["packed"])
        answer = self._check.list_entries(position)
        if "fault" in answer:
            raise PassingFault(*answer["fault"])
        if "misconfigured" in answer:
            raise ConfigurationError(printable(f"{self.name}: {answer['misconfigured']}"))
        # A value of None stands for a key that ``Changes`` reports as gone.
        entries = {key: value and Entry(*value) for key, value in answer["entries"].items()}
        return Changes(entries, answer["position"]) if "position" in answer else entries

    def interrupt(self) -> None:
        if check := self._check:
            check.interrupt()

    def close(self) -> None:
        if self._check:
            self._check.close()
        self._check = None

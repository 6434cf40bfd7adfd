"""
Keeps a copy of the cursors' Variables in the state store of the sensor's asset, so that triggers can read them.

``SensorStore`` uses this only with ``[core] multi_team``. A task's Variables then belong to its team, and a trigger can
list them but cannot read them. The Variables remain the real cursor, and only triggers read the copy. If the copy is
lost, the sensor's next task makes it again with ``repair``.
"""

from __future__ import annotations

from typing import Any

from airflow_provider_sensors.cursor.homes import KeyValues, Variables
from airflow_provider_sensors.cursor.variables import PREFIX


class Mirrored:
    """Stands in for the Variables. A worker reads the Variables themselves, and a trigger reads the asset's copy."""

    def __init__(self, variables: Variables, asset: KeyValues, in_trigger: bool) -> None:
        self._variables, self._asset, self._in_trigger = variables, asset, in_trigger

    def get(self, name: str, /) -> Any:
        return self._asset.get(name) if self._in_trigger else self._variables.get(name)

    def set(self, name: str, value: Any, description: str = "", /) -> None:
        self._asset.set(name, value)  # First, so that a trigger can read all that it can list.
        self._variables.set(name, value, description)

    def delete(self, name: str, /) -> None:
        self._variables.delete(name)
        self._asset.delete(name)

    def names(self, prefix: str, /) -> list[str]:
        return self._variables.names(prefix)

    def repair(self, cursor: str) -> None:
        """Copy all the Variables of a cursor to the asset if the asset lacks the cursor's newest head."""
        # A head is the Variable that lists a cursor's blocks. Heads are copied last, so a copy that has the newest head
        # is complete. Names are listed in the order of their tickets, so the last name here is the newest head.
        names = sorted(self.names(f"{PREFIX}{cursor}-"), key=lambda name: name.endswith("-head"))
        if names and self._asset.get(names[-1]) is None:
            for name in names:
                if (value := self._variables.get(name)) is not None:
                    self._asset.set(name, value)

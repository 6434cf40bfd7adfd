"""
Gives tasks and triggers the two Airflow stores that a cursor needs: Variables, and the state of the sensor's asset.

A request that Airflow refuses raises ``CursorUnavailable``, and is never taken for a missing value. That rules out
``airflow.sdk.Variable``, which reports a failed request as a missing Variable, and which also asks the secrets backends
and their cache before every read and write. ``AssetStore`` exists because a deferred task's trigger has no public
handle on an asset's state.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from typing import Any

from airflow.sdk import Asset
from airflow.sdk.exceptions import AirflowRuntimeError, ErrorType

from airflow_provider_sensors.common.connections import get_connection
from airflow_provider_sensors.common.errors import CursorUnavailable, DamagedCursor
from airflow_provider_sensors.compat.execution import (
    AssetStateStoreAccessors,
    comms,
    task_runner,
)
from airflow_provider_sensors.cursor.sensor_store import SensorId, SensorStore

#: The most names that Airflow gives in one answer.
_PAGE = 10_000


def sensor_store(sensor: SensorId, in_trigger: bool = False) -> SensorStore:
    return SensorStore(sensor, TaskVariables(), AssetStore(sensor.asset), get_connection, in_trigger)


@contextlib.contextmanager
def api_faults() -> Iterator[None]:
    """Turn an error of the execution API into ``CursorUnavailable``, which is a transient error."""
    try:
        yield
    except AirflowRuntimeError as error:
        raise CursorUnavailable(f"Airflow's API server did not serve a request: {error}") from error


def _send(message: Any) -> Any:
    """Return Airflow's answer, or None if it does not find a Variable."""
    with api_faults():
        try:
            answer = task_runner.SUPERVISOR_COMMS.send(message)
            # A task gets an error as an exception, but a trigger gets it as the answer.
            if isinstance(answer, comms.ErrorResponse):
                raise AirflowRuntimeError(answer)
        except AirflowRuntimeError as error:
            if error.error.error == ErrorType.VARIABLE_NOT_FOUND:
                return None
            raise
    return answer


class TaskVariables:
    """Airflow's Variables, with JSON values. ``get`` returns None only if the Variable does not exist."""

    def get(self, name: str, /) -> Any:
        # The API server also says "not found" when its database fails, or a value cannot be decrypted. Only the
        # listing tells that a Variable is absent, and it asks no secrets backend.
        if (found := _send(comms.GetVariable(key=name))) is None:
            if name not in self.names(name):
                return None
            if (found := _send(comms.GetVariable(key=name))) is None:
                raise CursorUnavailable(
                    f"Airflow has the Variable {name}, but its API server cannot read it. Its database may be failing, "
                    f"or the Variable was encrypted with another [core] fernet_key"
                )
        try:
            return json.loads(found.value)
        except ValueError as error:
            raise DamagedCursor.because(f"the Variable {name} has been edited") from error

    def set(self, name: str, value: Any, description: str = "", /) -> None:
        _send(comms.PutVariable(key=name, value=json.dumps(value), description=description))

    def delete(self, name: str, /) -> None:
        _send(comms.DeleteVariable(key=name))

    def names(self, prefix: str, /) -> list[str]:
        names: list[str] = []
        while True:
            names += (page := _send(comms.GetVariableKeys(prefix=prefix, limit=_PAGE, offset=len(names))).keys)
            if len(page) < _PAGE:
                return names


class AssetStore:
    """The state store of the asset called ``name``."""

    def __init__(self, name: str) -> None:
        self._store = AssetStateStoreAccessors([Asset.ref(name=name)])

    def get(self, key: str, /) -> Any:
        with api_faults():
            return self._store.get(key)

    def set(self, key: str, value: Any, /) -> None:
        with api_faults():
            self._store.set(key, value)

    def delete(self, key: str, /) -> None:
        with api_faults():
            self._store.delete(key)

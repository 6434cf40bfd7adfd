"""Airflow's Variables and assets' state in memory, behind the messages that a task sends."""

import contextlib
import json
from collections import Counter, defaultdict
from types import SimpleNamespace
from unittest import mock

from airflow.sdk.exceptions import AirflowRuntimeError, ErrorType
from airflow.sdk.execution_time import comms

from airflow_provider_sensors.cursor.homes import InMemory
from airflow_provider_sensors.runtime import airflow_stores as store


class Crash(BaseException):
    pass


class JsonStore(InMemory):
    """Keeps only what JSON can carry, counts its calls, and crashes once ``calls_left`` are used up."""

    def __init__(self, values=()):
        self.values, self.descriptions, self.calls, self.calls_left = dict(values), {}, Counter(), float("inf")

    def _count(self, call):
        self.calls[call] += 1
        self.calls_left -= 1
        if self.calls_left < 0:
            raise Crash

    def get(self, name, /):
        self._count("get")
        return super().get(name)

    def set(self, name, value, description="", /):
        self._count("set")
        self.descriptions[name] = description
        super().set(name, json.loads(json.dumps(value)))

    def delete(self, name, /):
        self._count("delete")
        super().delete(name)

    def names(self, prefix, /):
        self._count("names")
        return super().names(prefix)


class Stores:
    def __init__(self):
        self.variables, self.assets = JsonStore(), defaultdict(JsonStore)
        #: The API server's database fails as it reads a value.
        self.unreadable = False

    def send(self, message):
        match message:
            case comms.GetVariableKeys():
                return SimpleNamespace(keys=self.variables.names(message.prefix)[message.offset :][: message.limit])
            case comms.PutVariable():
                return self.variables.set(message.key, json.loads(message.value), message.description)
            case comms.DeleteVariable():
                return self.variables.delete(message.key)
        if self.unreadable or (value := self.variables.get(message.key)) is None:
            raise AirflowRuntimeError(comms.ErrorResponse(error=ErrorType.VARIABLE_NOT_FOUND))
        return SimpleNamespace(value=json.dumps(value))

    @contextlib.contextmanager
    def installed(self):
        with (
            mock.patch.object(store, "AssetStateStoreAccessors", lambda assets: self.assets[assets[0].name]),
            mock.patch.object(store, "task_runner", SimpleNamespace(SUPERVISOR_COMMS=self)),
        ):
            yield

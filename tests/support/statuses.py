"""A status source in memory that the triggerer's copy of a hook sees too, and short ways to drive the sensors."""

import uuid

from airflow_provider_sensors import StatusChangeSensor, StatusHook, StatusSensor
from airflow_provider_sensors.testing import SensorHarness

_SOURCES = {}


class MemoryHook(StatusHook):
    def __init__(self, name):
        self.name = name

    def get_status(self):
        source = _SOURCES[self.name]
        status = source.coming.pop(0) if len(source.coming) > 1 else source.coming[0]
        if isinstance(status, Exception):
            raise status
        return status


class Source:
    """Gives each status once, and the last one from then on. An exception is raised."""

    def __init__(self, *statuses):
        self.coming, self.name = list(statuses), uuid.uuid4().hex
        _SOURCES[self.name] = self

    def hook(self):
        return MemoryHook(self.name)

    def set(self, *statuses):
        self.coming = list(statuses)


def waiting(hook, target_status="done", context=None, **options):
    return SensorHarness(StatusSensor(task_id="s", hook=hook, target_status=target_status, **options), context)


def following(hook, **options):
    return SensorHarness(StatusChangeSensor(task_id="s", hook=hook, **options))


def delivered(harness):
    """PollResult, finish the run, and return each key's previous and present status."""
    items = harness.poke()
    if items:
        harness.finish()
    return {item["partition_key"]: (item["previous"], item["status"]) for item in items}


def append(path, text):
    with path.open("ab") as file:
        file.write(text.encode() if isinstance(text, str) else text)

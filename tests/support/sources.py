"""Sources for tests of the ledger and the modes. They are importable, as the triggerer needs."""

import json
import uuid
from pathlib import Path
from typing import ClassVar

from airflow_provider_sensors import ChangeHook, ChangeSensor


class DictHook(ChangeHook):
    """Reads a dictionary in this process. A value under the key "raise" is raised instead."""

    sources: ClassVar[dict[str, dict]] = {}

    def __init__(self, name):
        self.name = name

    @classmethod
    def of(cls, entries):
        cls.sources[name := uuid.uuid4().hex] = entries
        return cls(name)

    def read(self):
        entries = dict(self.sources[self.name])
        if "raise" in entries:
            raise entries["raise"]
        return entries

    def describe(self, entries, data):
        return {**data, "entries": [[entry.name, entry.before, entry.after] for entry in entries]}


class PartitionedHook(DictHook):
    """The partition of "a/1" is "a"."""

    def scan(self, snapshot):
        put = snapshot.put
        snapshot.put = lambda name, record, *rest: put(name, record._replace(key=name.split("/")[0]), *rest)
        return super().scan(snapshot)


class JsonFileHook(ChangeHook):
    """Reads a JSON object of key to fingerprint, from any process."""

    def __init__(self, path):
        self.path = path

    def read(self):
        return json.loads(Path(self.path).read_text())

    def folder(self):
        return Path(self.path).parent


def write_json(path, entries):
    scratch = Path(f"{path}.new")
    scratch.write_text(json.dumps(entries))
    scratch.replace(path)


def keys(items):
    return [keys(item) if isinstance(item, list) else item["partition_key"] for item in items]


def sensor_on(source, **settings):
    hook = source if not isinstance(source, dict) else DictHook.of(source)
    return lambda **mode: ChangeSensor(
        task_id="s", hook=hook, **{"poke_interval": 0.01, "timeout": 30} | settings | mode
    )


def from_look(n, source, entries):
    def between(look):
        if look == n:
            source.clear()
            source.update(entries)

    return between


def hook_of(sensor_class, **arguments):
    """Return the hook that a built-in sensor makes from these arguments and its own defaults."""
    return sensor_class(task_id="sensor", **arguments).source_hook

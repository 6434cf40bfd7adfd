"""Runs a ``FileRequestHook`` as workers would: a new hook for each scan, and only the stored snapshot between them."""

import time

from airflow_provider_sensors import FileRequestSensor
from airflow_provider_sensors.cursor.copying import scratch
from airflow_provider_sensors.cursor.model import Source
from airflow_provider_sensors.cursor.snapshot import Snapshot
from tests.support.sources import hook_of


class Stored:
    """One source's snapshot, with no queues around it."""

    def __init__(self):
        self.source, self.cursor, self.ahead = Source(1, "label", "kind"), scratch(), 0

    def snapshot(self, baseline=False):
        self.cursor.state.baseline = baseline
        return Snapshot(self.cursor, self.source, lambda: time.time() + self.ahead)

    @property
    def rejected(self):
        return {name: record.problem for name, record in self.snapshot().open.items() if record.problem}


class Scans(Stored):
    def __init__(self, path, **arguments):
        super().__init__()
        self.arguments, self.last = {"path": str(path), **arguments}, None

    def hook(self):
        return hook_of(FileRequestSensor, **self.arguments)

    @property
    def version(self):
        return self.source.version

    def recall(self, wanted=lambda name: True):
        return self.hook().recall(self.snapshot().named(list(filter(wanted, self.snapshot().tracked()))))

    def __call__(self, after=0, baseline=False):
        """Scan, ``after`` some seconds. Return each changed file's request, or "removed"."""
        self.ahead += after
        self.last = scan = self.hook().scan(snapshot := self.snapshot(baseline))
        if scan is None:
            return {}
        self.changes = list(snapshot.changes)
        found = dict.fromkeys(snapshot.lost, "removed") | {each.name: each.data["request"] for each in snapshot.changes}
        for name in list(snapshot.lost):  # As when its removal is delivered.
            snapshot.take_vanished(name)
        snapshot.flush()
        self.source.version = scan.version
        return found

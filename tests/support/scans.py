"""Runs a ``FileRequestHook`` as workers would: a new hook for each scan, and only its saved memory between them."""

import time

from airflow_provider_sensors.hooks.files import FileRequestHook
from airflow_provider_sensors.ledger.scan import Memory


class Scans:
    def __init__(self, path, **arguments):
        self.arguments = {"path": str(path), **arguments}
        self.version, self.blobs, self.rejected, self.last = None, {}, {}, None
        self.loaded, self.ahead = [], 0

    def hook(self):
        return FileRequestHook(**self.arguments)

    def memory(self, baseline=False):
        return Memory(self.version, self._load, lambda: self.rejected, baseline, lambda: time.time() + self.ahead)

    def _load(self, name):
        self.loaded.append(name)
        return self.blobs.get(name)

    def __call__(self, after=0, baseline=False):
        """Scan, ``after`` some seconds. Return each changed file's request, or "removed"."""
        self.ahead += after
        self.loaded.clear()
        self.last = scan = self.hook().scan(self.memory(baseline))
        if scan is None:
            return {}
        self.version, self.rejected = scan.version, dict(self.rejected if scan.rejected is None else scan.rejected)
        self.blobs.update(scan.save)
        return {change.name: change.data["request"] if change.after else "removed" for change in scan.changes}

"""
Situations that only release 0.2.0 could be in at an upgrade, and a deployment's Variables as that release left them.

Run as a script by that release, it writes ``format_2/situations.json``. With a checkout of commit 3542e8e in OLD:

    PYTHONPATH=OLD python tests/cursor/migration/situations.py
"""

import json
import os
import runpy
from pathlib import Path
from unittest import mock

FOLDER = Path(__file__).parent
RECORD = FOLDER / "format_2" / "situations.json"
FOUR = dict.fromkeys("abcd", 1)
#: By situation: the kind of source, and the sensor's arguments at the upgrade.
SITUATIONS = {
    "commands": ("plain", {"max_attempts": 1}),
    "many_keys": ("plain", {"max_attempts": 1}),
    "reset": ("plain", {}),
    "only_an_import": ("plain", {}),
    "outage": ("plain", {"max_attempts": 5}),
    "told": ("plain", {"max_attempts": 1}),
    "new_code": ("plain", {"code_version": "2", "max_items": 1, "max_attempts": 1}),
    "deleted_run": ("plain", {}),
    "chunks": ("plain", {"chunk_size": 2}),
    "pending_rows": ("rows", {"max_items": 1}),
    "clean_ups": ("timeless_files", {"delete_when_done": True, "changes": ("added", "modified")}),
}
MANY = [f"a key that is long enough to fill the inbox {n}" for n in range(20)]


class Recorder:
    """Each method takes a harness of release 0.2 into the situation of its name."""

    def __init__(self, source, harness, sensor_of):
        self.source, self.harness, self.sensor_of = source, harness, sensor_of

    def poll(self, entries, failed=None):
        self.source.publish("here", entries)
        self.harness.poke()
        if failed is not None:
            self.harness.finish(failed=failed)

    def post(self, action, backup=None, **fields):
        from airflow_provider_sensors.ledger import inbox
        from airflow_provider_sensors.ledger.model import Command

        inbox.post(self.harness.store, Command(action, **fields), backup)

    def cursor(self):
        from airflow_provider_sensors.ledger.cursor import Cursor

        return Cursor(self.harness.store)

    def commands(self):
        """The run has failed, and no poll has recorded that."""
        self.poll(FOUR, failed=["a", "b"])
        self.post("retry", keys=["c"], queued=["a", "d"])
        self.post("dismiss", queued=["b"])

    def many_keys(self):
        self.poll(dict.fromkeys(MANY, 1), failed=MANY[:15])
        self.post("retry", queued=MANY[:15])
        assert self.harness.store["inbox"][0]["many"]

    def reset(self):
        self.poll(FOUR, failed=["a"])
        self.post("dismiss", queued=["a"])
        self.post("reprocess")

    def only_an_import(self):
        from airflow_provider_sensors.ledger import backup

        self.poll(FOUR, failed=["a"])
        self.poll(FOUR)
        document = backup.export(self.cursor())
        self.harness.store.clear()
        self.post("import", document)

    def outage(self):
        self.poll({"a": 1, "b": 1}, failed=["a", "b"])
        self.poll(FOUR, failed=["c", "d"])
        self.harness.sensor = self.sensor_of(max_items=1)
        self.poll(FOUR)
        assert self.cursor().state.health.outage and self.harness.alerts

    def told(self):
        self.poll(FOUR | {"torn": 0}, failed=["a"])
        self.poll(FOUR | {"torn": 0})
        assert {alert.kind for alert in self.harness.alerts} == {"quarantined", "rejected"}

    def new_code(self):
        """The new code has had the quarantined "d" and then "a", and has yet to get the others."""
        self.harness.sensor = self.sensor_of(code_version="1", max_items=9)
        self.poll(FOUR | {"e": 1}, failed=["d"])
        self.harness.sensor = self.sensor_of()
        for _ in range(2):
            self.poll(FOUR | {"e": 1}, failed=[])
        assert self.cursor().state.source.walk.after == "a"

    def deleted_run(self):
        from airflow_provider_sensors.ledger import verdict

        self.poll(FOUR)
        verdict.record(self.cursor().state.open[0], self.harness.store, "ddfd")
        (cursor := self.cursor()).hold({"c": 4e9}, 0)
        cursor.commit()

    def chunks(self):
        self.poll(FOUR)

    def pending_rows(self):
        """Rows that were added, and rows that were modified, have no item yet."""
        self.harness.sensor = self.sensor_of(max_items=9)
        self.poll(FOUR, failed=[])
        self.harness.sensor = self.sensor_of()
        with mock.patch("airflow_provider_sensors.sources.rows.compare.MOST_ROWS", 1):
            self.poll({"a": 2, "b": 2, "c": 2, "d": 1, "e": 2, "f": 2, "g": 2}, failed=[])
        assert self.cursor().state.source.owed == 5
        self.post("dismiss", queued=["g"])

    def clean_ups(self):
        """The poll that recorded two successes and a skip could not read the folder, so it deleted nothing."""
        from airflow_provider_sensors.errors import PassingFault

        self.poll({"done": 1, "skipped": 1})
        self.harness.finish(skipped=["skipped.json"])
        with mock.patch.object(type(self.harness.sensor.hook), "scan", side_effect=PassingFault("down")):
            self.harness.poke()
        assert len(self.cursor().clean_ups) == 3


def record(name, scenarios):
    kind, options = SITUATIONS[name]
    with scenarios["world"](kind) as source:

        def sensor_of(**more):
            return scenarios["sensor_of"](source, **options | more)

        harness = scenarios["SensorHarness"](sensor_of())
        getattr(Recorder(source, harness, sensor_of), name)()
        files = [file for file in Path().rglob("*") if file.is_file() and file.suffix != ".db"]
        return scenarios["saved_of"](harness) | {"files": {str(file): file.read_text() for file in files}}


def record_deployment():
    """The sensor has "old" done, "bad" quarantined and "waiting" queued, and a user has asked to retry "bad"."""
    from airflow_provider_sensors.store.cursors import PREFIX, digest
    from tests.store.conftest import Edited

    from airflow_provider_sensors.admin import commands
    from airflow_provider_sensors.compat.dags import TaskDags
    from tests.support.sources import DictHook

    airflow = Edited("poke", "process")
    with mock.patch.object(TaskDags, "place_of", lambda *_: "nowhere"), airflow.airflow():
        DictHook.sources["moving"] = source = {"old": "1"}
        airflow.dags["dag"] = {"s": {"hook": DictHook("moving")}}
        airflow.look("s")
        source.update(bad="1", waiting="1")
        airflow.look("s", failed=["bad"], max_items=1, max_attempts=1)
        with mock.patch("airflow_provider_sensors.ledger.delivering.deliver", return_value=[]):
            airflow.look("s", max_attempts=1)
        commands.act(airflow.seen("s"), "retry", ["bad"])
    variables = airflow.stores.variables
    variables.set(f"{PREFIX}preview-{digest('dag')}-{digest('s')}", {})
    return {
        "variables": {name: variables.get(name) for name in variables.names("")},
        "asset": airflow.stores.assets["cursor/dag/s"],
    }


if __name__ == "__main__":
    loaded = runpy.run_path(os.fspath(FOLDER / "scenarios.py"))  # The package ``tests`` is that of the old checkout.
    written = {name: record(name, loaded) for name in SITUATIONS} | {"deployment": record_deployment()}
    loaded["write_lines"](RECORD, json.loads(json.dumps(written)))

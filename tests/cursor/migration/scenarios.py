"""
One history for each kind of source, which leaves entries and items in every state, and a way to go on from there.

Run as a script by release 0.1.0 or 0.2.0, it writes that release's cursors and exports into ``format_1/`` or
``format_2/``, with what that release delivered when it went on. With a checkout of commit e836139 or 3542e8e in OLD:

    PYTHONPATH=OLD python tests/cursor/migration/scenarios.py
"""

import contextlib
import json
import os
import tempfile
import time
from pathlib import Path
from unittest import mock

import duckdb
from airflow.sdk import task

import airflow_provider_sensors as provider
import tests.conftest  # noqa: F401  A scratch Airflow home.
from airflow_provider_sensors import (
    ChangeHook,
    ChangeSensor,
    ChecksumDiffSensor,
    Entry,
    FileRequestSensor,
    HttpStatusHook,
    LogStatusHook,
    SqlStatusHook,
    StatusChangeSensor,
)
from airflow_provider_sensors.testing import SensorHarness
from tests.support.http import Server

FOLDER = Path(__file__).parent
COMMON = {"task_id": "s", "max_attempts": 2, "redelivery_delay": 600, "poke_interval": 600}
#: Values are small numbers. This one is published in a way that the sensor rejects.
BROKEN = 0
REST = {f"rest{n}": 1 for n in range(12)}


class PlainHook(ChangeHook):
    def __init__(self, place):
        self.place = place

    def read(self):
        entries = json.loads(Path(self.place).read_text())
        return {key: Entry(str(n), {"n": n}) if n else Entry(problem="broken") for key, n in entries.items()}


class Plain:
    """A source at some place. The working folder is its own."""

    def __init__(self, server):
        self.server = server

    def sensor(self, place, **options):
        return ChangeSensor(hook=PlainHook(place), **options)

    def publish(self, place, entries):
        Path(place).write_text(json.dumps(entries))


class Files(Plain):
    def sensor(self, place, **options):
        return FileRequestSensor(path=place, pattern=["*.json", "*.yaml"], settle_time=3000, **options)

    def publish(self, place, entries):
        Path(place).mkdir(exist_ok=True)
        texts = {f"{key}.json": f"[{n}]" if n else "[1e999]" for key, n in entries.items()}
        texts[f"slow{'' if place == 'here' else place}.yaml"] = "a: 1"
        for file in Path(place).iterdir():
            if texts.get(file.name) == file.read_text():
                del texts[file.name]
            else:
                file.unlink()
        for name, text in texts.items():
            Path(place, name).write_text(text)


class Manifest(Plain):
    partition_key = None

    def sensor(self, place, **options):
        return ChecksumDiffSensor(manifest=f"{place}?v=1", conn_id="web", partition_key=self.partition_key, **options)

    def publish(self, place, entries):
        self.server.routes[f"/{place}"] = "".join(
            f"{n:032x}  {key}\n" if n else f"{7:032x}  {key}\n{8:032x}  {key}\n" for key, n in entries.items()
        )


class Tiles(Manifest):
    """Partitions of two entries, each with two checksums."""

    partition_key = r"(\w+)\."

    def publish(self, place, entries):
        lines = [f"{n:0{size}x}  {key}.laz\n" for size in (32, 64) for key, n in entries.items()]
        lines += [f"{8:064x}  {key}.laz\n" for key, n in entries.items() if not n]
        self.server.routes[f"/{place}"] = "".join(lines + [f"{1:032x}  {key}.tif\n" for key in entries])


class Http(Plain):
    def hook(self, place):
        return HttpStatusHook(conn_id="web", endpoint=place, records="jobs", key="id", status="state", method="GET")

    def sensor(self, place, **options):
        return StatusChangeSensor(hook=self.hook(place), target_status=["v1", "v2", "v3"], **options)

    def rows(self, entries):
        return [(key, f"v{n}" if n else "V1") for key, n in entries.items()]

    def publish(self, place, entries):
        self.server.routes[f"/{place}"] = {"jobs": [{"id": key, "state": state} for key, state in self.rows(entries)]}


class Sql(Http):
    def hook(self, place):
        return SqlStatusHook(conn_id="db", sql=f"SELECT id, state\n  FROM {place}")

    def publish(self, place, entries):
        with duckdb.connect("store.db") as database:
            database.execute(f"CREATE OR REPLACE TABLE {place} (id TEXT, state TEXT)")
            database.executemany(f"INSERT INTO {place} VALUES (?, ?)", self.rows(entries))


class Log(Http):
    def hook(self, place):
        return LogStatusHook(path=place, pattern=r"(?P<key>\w+) (?P<status>\w+)")

    def publish(self, place, entries):
        with open(place, "a") as log:
            log.writelines(f"{key} {state}\n" for key, state in self.rows(entries))


class Sets(Plain):
    """Sets of two files. A broken set has no marker."""

    def sensor(self, place, **options):
        return provider.FileSetSensor(path=place, partition_key=r"(\w+)/", marker="_DONE", settle_time=0, **options)

    def publish(self, place, entries):
        texts = {Path(place, key, name): "x" * (n or 20) for key, n in entries.items() for name in ("a.csv", "_DONE")}
        for file in Path(place).glob("*/*"):
            file.unlink()
        for file, text in texts.items():
            if file.name != "_DONE" or entries[file.parent.name]:
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(text)


class Rows(Plain):
    """A broken row shares its key with another."""

    def sensor(self, place, **options):
        sql = f"SELECT * FROM {place}"
        return provider.SqlChangeSensor(
            conn_id="db", sql=sql, key="id", watermark="n", reconcile_every=0.001, **options
        )

    def publish(self, place, entries):
        rows = [(key, each, f"customer {key}") for key, n in entries.items() for each in ([n] if n else [7, 8])]
        with duckdb.connect("store.db") as database:
            database.execute(f"CREATE OR REPLACE TABLE {place} (id TEXT, n INTEGER, name TEXT)")
            database.executemany(f"INSERT INTO {place} VALUES (?, ?, ?)", rows)


def read_entries(place):
    return PlainHook(place).read()


class Function(Plain):
    def sensor(self, place, **options):
        return task.change_sensor(**options)(read_entries)(place).operator


KINDS = {kind.__name__.lower(): kind for kind in (Plain, Files, Manifest, Tiles, Http, Sql, Log, Sets, Rows, Function)}
#: The kinds of source that each format had.
OF_FORMAT = {1: list(KINDS)[:7], 2: list(KINDS)}
FORMER = {"old": 1, "older": 1}
#: What the source holds at each look of the history.
STEPS = [
    {**REST, "doomed": 1, "done": 1, "torn": 1, "removed": 1, "away": 1, "away2": 1, "other": 9},
    {**REST, "doomed": 1, "done": 1, "torn": 1, "away": 1, "away2": 1, "other": 9, "failed": 1},
    {**REST, "doomed": 1, "done": 1, "torn": BROKEN, "away": 1, "away2": 1, "other": 9, "failed": 1, "flying": 1},
    {"doomed": 1, "done": 1, "torn": BROKEN, "new_torn": BROKEN, "failed": 1, "flying": 2, "q1": 1, "q2": 1, "q3": 1},
]
AFTERWARDS = {**STEPS[-1], **REST, "done": 2, "torn": 1, "new_torn": 1, "away": 1, "other": 1, "late": 1}


@contextlib.contextmanager
def without_file_times():
    """A test cannot give a file the time of its last change again. Without times, equal files are the same files."""
    try:
        from airflow_provider_sensors.sources.files.folders import local

        patches = {}
    except ImportError:  # Release 0.2 is recording.
        from airflow_provider_sensors.sources.files import local

        patches = {"encode_row": lambda row, encode=local.encode_row: encode((*row[:2], 0, 0))}
    with mock.patch.multiple(local, storable=lambda time: 0, **patches):
        yield


def labelled_by(argument, sensor):
    """Label every source of this sensor's kind by the last part of an argument. Its hook moves between releases."""
    return mock.patch.object(type(sensor.hook), "source", property(lambda hook: Path(getattr(hook, argument)).name))


@contextlib.contextmanager
def world(kind):
    """Give a source in a new working folder. A folder's label is its name alone, so that the cursor can move."""
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        Server() as server,
        labelled_by("path", (Sets if kind == "sets" else Files)(server).sensor("here", task_id="s")),
        without_file_times() if kind in ("sets", "timeless_files") else contextlib.nullcontext(),
        mock.patch.dict(
            os.environ,
            AIRFLOW_CONN_WEB=json.dumps({"conn_type": "http", "host": server.url}),
            AIRFLOW_CONN_DB=json.dumps({"conn_type": "duckdb", "host": f"{folder}/store.db"}),
        ),
    ):
        yield KINDS[kind.removeprefix("timeless_")](server)


def sensor_of(source, place="here", **options):
    return source.sensor(place, **{"changes": ("added", "modified", "removed"), **COMMON, **options})


def publish_history(source):
    source.publish("before", FORMER)
    for entries in STEPS:
        source.publish("here", entries)


def live_through_history(source):
    def look(entries, fail=None):
        source.publish("here", entries)
        keys = [item["partition_key"] for item in harness.poke()]
        if fail is not None:
            harness.finish(failed=[key for key in keys if key.split(".")[0] in fail])

    source.publish("before", FORMER)
    harness = SensorHarness(sensor_of(source, "before", first_run="baseline"))
    harness.poke()
    harness.sensor = sensor_of(source)
    look(STEPS[0], fail=["doomed"])
    harness.advance(601)
    look(STEPS[1], fail=["doomed", "failed"])
    look(STEPS[2])
    harness.sensor = sensor_of(source, max_items=1)
    look(STEPS[3])
    return harness


def go_on(source, harness):
    """Return all that is delivered from here on, with the former source last."""
    items = []
    while harness._runs.open:
        harness.finish()
    source.publish("here", AFTERWARDS)
    for place, more in ("here", {}), ("before", {"newer": 1}):
        source.publish("before", FORMER | more)
        harness.sensor = sensor_of(source, place)
        for _ in range(3):
            items += (batch := harness.poke())
            if batch:
                harness.finish()
            harness.advance(3001)
    return sorted(({**item, "path": None} for item in items), key=lambda item: item["partition_key"])


def saved_of(harness):
    """Return all that it takes to go on with the harness of an earlier release."""
    from airflow_provider_sensors.ledger.cursor import Cursor

    cursor = Cursor(harness.store)
    saved = {
        "store": harness.store,
        "now": time.time() + harness._ahead,
        "looks": harness._looks,
        "runs": vars(harness._runs),
        "rejected": cursor.rejected(),
        "queued": [[[item.key, item.run_key, item.failures] for item in pool] for pool in cursor.pools],
        "flying": [
            [item.key, item.run_key, item.failures] for each in cursor.state.open for item in cursor.items_of(each)
        ],
    }
    return json.loads(json.dumps(saved))


def write_lines(file, saved):
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in saved.items())
    file.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write(kind, number):
    from airflow_provider_sensors.ledger import backup
    from airflow_provider_sensors.ledger.cursor import Cursor

    with world(kind) as source:
        harness = live_through_history(source)
        cursor = Cursor(harness.store)
        assert all(map(len, cursor.pools)) and (cursor.rejected() or kind == "sets"), kind
        saved = saved_of(harness) | {"export": json.loads(backup.export(cursor))}
        saved["afterwards"] = go_on(source, harness)
    write_lines(FOLDER / f"format_{number}" / f"{kind}.json", saved)


if __name__ == "__main__":
    from airflow_provider_sensors.ledger.storage import FORMAT

    for name in OF_FORMAT[FORMAT]:
        write(name, FORMAT)

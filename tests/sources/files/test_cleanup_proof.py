"""
Seeded histories of uploads, skips, failures and crashes, over both file sensors.

The test keeps a journal of its own, in which an upload is known by its modification time. After every poll, each
upload that has left the inbox must have been delivered, and each that is nowhere any more must have succeeded.
"""

import dataclasses
import os
import random
from pathlib import Path

import pytest

from airflow_provider_sensors import FileRequestSensor, FileSetSensor
from airflow_provider_sensors.cursor.homes import InMemory
from airflow_provider_sensors.delivery.outcomes import Recorder
from airflow_provider_sensors.sources.files.request import scan
from tests.support import model
from tests.support.folders import STEPS, Crash
from tests.support.operated import Inbox
from tests.support.shapes import Shape

#: The sensor and its marker.
KINDS = {
    "files": (FileRequestSensor, None),
    "marked files": (FileRequestSensor, "{name}.ok"),
    "sets": (FileSetSensor, None),
    "marked sets": (FileSetSensor, "*.ok"),
}
NAMES = [f"{folder}/{file}.json" for folder in "abc" for file in "12"]


def uploads_in(folder):
    """A file that a crash has left under a hidden name is still in its folder."""
    files = (file for file in folder.rglob("*") if file.is_file() and file.suffix not in (".ok", ".txt"))
    return {int(file.stat().st_mtime) for file in files}


class History:
    def __init__(self, inbox, seed):
        self.inbox, self.dice, self.is_calm = inbox, random.Random(seed), False
        self.uploaded, self.overwritten, self.delivered, self.succeeded, self.skipped = (set() for _ in range(5))
        #: For each open run, the uploads of each key.
        self.open_runs = []

    def upload(self):
        """Two contents are drawn from, so that half of all uploads say the same as the one before."""
        number, file = 10**9 + len(self.uploaded), self.inbox.path / self.dice.choice(NAMES)
        file.parent.mkdir(exist_ok=True)
        if file.exists():
            self.overwritten.add(int(file.stat().st_mtime))
        for path in [file, Path(f"{file}.ok")][: 2 if self.inbox.sensor.marker else 1]:
            (part := self.inbox.path.parent / "part").write_text(self.dice.choice(["[1]", "[2]"]))
            os.utime(part, (number, number))
            part.replace(path)
        self.uploaded.add(number)

    def crashing(self, step):
        def disturbed(*arguments, **options):
            if not self.is_calm and self.dice.random() < 0.03:
                raise Crash
            return step(*arguments, **options)

        return disturbed

    def poll(self):
        try:
            items = self.inbox.poke()
        except Crash:
            self.inbox._polls -= 1  # The task is tried again, in the same run.
            items = []
        if run := {item["partition_key"]: self.uploads_of(item) for item in items}:
            self.open_runs.append(run)
            self.delivered.update(*run.values())
        self.inbox.advance(3_600)
        self.check()

    def uploads_of(self, item):
        files = [Path(file["path"]) for file in item.get("files", [item])]
        return {int(file.stat().st_mtime) for file in files if file.exists()}

    def end_run(self):
        if not self.open_runs:
            return
        run, endings = self.open_runs.pop(0), ["success"] if self.is_calm else ["success", "success", "skip", "fail"]
        ending = {key: self.dice.choice(endings) for key in run}
        failed, skipped, succeeded = (
            [key for key in run if ending[key] == each] for each in ("fail", "skip", "success")
        )
        self.inbox.finish(failed, skipped)
        self.skipped.update(*map(run.get, skipped))
        self.succeeded.update(*map(run.get, succeeded))

    def check(self):
        root = self.inbox.path.parent
        left = self.uploaded - self.overwritten - uploads_in(self.inbox.path)
        assert left <= self.delivered
        assert left - uploads_in(root) <= self.succeeded
        assert uploads_in(root / "done") <= self.succeeded | self.skipped


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("removal", ["archive_to", "delete_when_done"])
@pytest.mark.parametrize("kind", KINDS)
def test_only_delivered_uploads_leave_and_only_successful_ones_are_deleted(tmp_path, monkeypatch, kind, removal, seed):
    (tmp_path / "in").mkdir()
    (sensor, marker), archives = KINDS[kind], removal == "archive_to"
    options = {removal: tmp_path / "done" if archives else True, "max_attempts": 100, "redelivery_delay": 1}
    history = History(Inbox(sensor, tmp_path / "in", pattern="**/*.json", marker=marker, **options), seed)
    monkeypatch.setattr(scan, "FINE_TICK", 0)
    for store, name in [*STEPS, (InMemory, "set")]:
        monkeypatch.setattr(store, name, history.crashing(getattr(store, name)))

    for _ in range(100):
        history.dice.choice([history.upload, history.poll, history.end_run])()
    history.is_calm = True
    for _ in range(12):
        history.end_run()
        history.poll()

    assert history.uploaded - history.overwritten <= history.delivered
    assert uploads_in(tmp_path / "in") <= (set() if archives else history.skipped)
    assert history.uploaded - history.overwritten - uploads_in(tmp_path / "in"), "nothing has left, so nothing is shown"


@pytest.mark.parametrize("seed", range(20))
def test_the_need_for_proof_keeps_no_file_whose_tasks_have_succeeded_in_any_shape_of_dag(seed):
    airflow = model.Airflow(Shape.draw(seed))
    airflow.rules = dataclasses.replace(airflow.rules, clears_done=True)
    airflow.source.update(x="1", y="1")
    airflow.tick({})
    with airflow.store.open() as cursor:
        Recorder(cursor, airflow, airflow.clock).record_all()
        assert cursor.column("SELECT key FROM items WHERE state = 'clean_up' AND succeeded ORDER BY key") == ["x", "y"]

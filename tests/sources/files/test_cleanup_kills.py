"""A seeded vendor uploads and overwrites, while the sensor's task is killed at random steps of its clean-up."""

import contextlib
import json
import random
from pathlib import Path

import pytest

from airflow_provider_sensors import FileRequestSensor, FileSetSensor
from airflow_provider_sensors.cursor.homes import InMemory
from airflow_provider_sensors.sources.files.request import scan
from tests.support.folders import STEPS, Crash
from tests.support.operated import Inbox, names
from tests.support.stored import retry_quarantined

#: The sensor, its marker, and the files of one upload to a key. A marker is the last of them.
KINDS = {
    "files": (FileRequestSensor, None, ["{}.json"]),
    "marked files": (FileRequestSensor, "{name}.ok", ["{}.json", "{}.json.ok"]),
    "sets": (FileSetSensor, None, ["{}/1.json", "{}/2.json", "{}/3.json"]),
    "marked sets": (FileSetSensor, "*.ok", ["{}/1.json", "{}/2.json", "{}/3.json", "{}/all.ok"]),
}


def version(file):
    """A version is known by its size, so that two in one tick of the clock differ."""
    return len(json.loads(file.read_text())["v"])


class Chaos:
    def __init__(self, inbox, files, dice, failures):
        self.inbox, self.files, self.dice, self.failures = inbox, files, dice, failures
        self.uploads, self.overtaken, self.processed, self.calm = 0, set(), [], False
        self.latest = {}

    def upload(self):
        key, part = self.dice.choice("abc"), self.inbox.path.parent / "part"
        if self.latest.get(key) in map(version, self.inbox.path.rglob("*.leaving.tmp")):
            self.overtaken.add(self.latest[key])  # It is only held for a check.
        self.latest[key] = self.uploads
        for name in self.files:
            (file := self.inbox.path / name.format(key)).parent.mkdir(exist_ok=True)
            with contextlib.suppress(FileNotFoundError):
                self.overtaken.add(version(file))
            part.write_text(json.dumps({"v": "x" * self.uploads}))
            part.replace(file)
        self.uploads += 1

    def before(self, step):
        def disturbed(*arguments, **options):
            if (luck := 1 if self.calm else self.dice.random() * len(self.files)) < 0.04:
                raise Crash
            if luck < 0.08:
                self.upload()
            return step(*arguments, **options)

        return disturbed

    def look(self):
        try:
            items = self.inbox.poke()
        except Crash:
            self.inbox._polls -= 1  # The task is tried again, in the same run.
            return
        failed = [item["partition_key"] for item in items if not self.calm and self.dice.random() < self.failures]
        for item in items:
            assert item["change"] != "removed"
            if item["partition_key"] not in failed:
                self.processed.append(self.work(item))
        if items:
            self.inbox.finish(failed)
        self.inbox.advance(600)

    def work(self, item):
        if "request" in item:
            assert Path(item["path"]).exists()
            return len(item["request"]["v"])
        assert [Path(file["path"]).name for file in item["files"]] == ["1.json", "2.json", "3.json"]
        assert all(Path(file["path"]).exists() for file in item["files"])
        [size] = {file["size"] for file in item["files"]}
        return size - len('{"v": ""}')

    def retry(self):
        calm, self.calm = self.calm, True
        retry_quarantined(self.inbox.store)
        self.calm = calm


def play(tmp_path, monkeypatch, kind, seed, failures=0.0, **options):
    (tmp_path / "in").mkdir()
    sensor, marker, files = KINDS[kind]
    changes = "added", "modified", "removed"
    inbox = Inbox(sensor, tmp_path / "in", pattern="**/*.json", marker=marker, changes=changes, **options)
    chaos = Chaos(inbox, files, random.Random(seed), failures)
    monkeypatch.setattr(scan, "FINE_TICK", 0)
    for store, name in [*STEPS, (InMemory, "set")]:
        monkeypatch.setattr(store, name, chaos.before(getattr(store, name)))
    for _ in range(60):
        chaos.dice.choice([chaos.upload, chaos.look, chaos.look, *([chaos.retry] if failures else [])])()
    chaos.calm = True
    for _ in range(6):
        chaos.retry()
        chaos.look()
    return chaos


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", KINDS)
def test_every_upload_is_processed_once_and_whole_unless_it_is_overtaken(tmp_path, monkeypatch, kind, seed):
    after = {"archive_to": tmp_path / "done"} if seed % 3 else {"delete_when_done": True}
    chaos = play(tmp_path, monkeypatch, kind, seed, **after)

    uploads, overtaken, processed = set(range(chaos.uploads)), chaos.overtaken, chaos.processed
    assert names(tmp_path / "in") == []
    assert uploads - set(processed) <= overtaken
    assert len(processed) == len(set(processed)) > 8
    if seed % 3:
        archived = [version(file) for file in (tmp_path / "done").rglob("*.json")]
        members = sum(name.endswith(".json") for name in chaos.files)
        assert all(archived.count(each) == members for each in uploads - overtaken)
        assert all(archived.count(each) <= members and each in processed for each in archived)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", KINDS)
def test_no_upload_is_lost_on_the_way_to_quarantine_and_back(tmp_path, monkeypatch, kind, seed):
    places = {"archive_to": tmp_path / "done", "quarantine_to": tmp_path / "aside"}
    chaos = play(tmp_path, monkeypatch, kind, seed, failures=0.3, max_attempts=1, **places)

    set_aside = {version(file) for file in (tmp_path / "aside").rglob("*.json")}
    assert (names(tmp_path / "in"), chaos.inbox.quarantined) == ([], [])
    assert set(range(chaos.uploads)) - set(chaos.processed) <= chaos.overtaken | set_aside
    assert len(chaos.processed) == len(set(chaos.processed)) > 4

import random
from collections import Counter

import pytest

from airflow_provider_sensors import ChangeSensor, ChecksumDiffSensor, FileRequestSensor, FileSetSensor
from airflow_provider_sensors.admin import listing
from airflow_provider_sensors.admin.listing import grid_of
from airflow_provider_sensors.admin.models import Filter
from tests.support.operated import Inbox, Operated
from tests.support.sources import DictHook

pytestmark = pytest.mark.both_homes


@pytest.mark.parametrize("seed", range(4))
def test_pages_totals_and_the_grid_agree_with_the_source_as_it_changes(seed, monkeypatch):
    monkeypatch.setattr(listing, "BLOCK_KEYS", 40)
    chance, source, gone = random.Random(seed), {f"k{n:03}": "0" for n in range(0, 600, 2)}, set()
    harness = Operated(ChangeSensor(task_id="s", hook=DictHook.of(source), first_run="baseline", max_items=9))
    harness.poke()
    for turn in range(1, 9):
        states = harness.states()
        for name in (f"k{n:03}" for n in chance.sample(range(600), chance.choice([2, 8, 30]))):
            if turn % 2 == 0 and states.get(name) == "done":
                gone.add(name)
                del source[name]
            elif name not in gone:
                source[name] = str(turn)
        if harness.poke():
            harness.finish()
        for search in ("", "K1", "7"):
            wanted = sorted(name for name in {*source, *gone} if search.lower() in name)
            pages = [harness.page(search=search, offset=offset, limit=70) for offset in range(0, 490, 70)]
            rows = [row for each in pages for row in each.keys]
            assert sorted(row.key for row in rows) == wanted and {each.total for each in pages} == {len(wanted)}
            assert {row.key for row in rows if row.state == "vanished"} == gone & set(wanted)
            blocks = harness.seen().read(lambda view, search=search: grid_of(view, Filter(search=search)))
            assert [key for block in blocks for key in block.keys] == wanted
            assert sum((Counter(block.tally) for block in blocks), Counter()) == Counter(row.state for row in rows)


def test_a_done_key_has_its_outcome_time_and_run(harness):
    (row,) = harness.page(["done"]).keys
    assert (row.outcome, row.why, row.run_id) == ("succeeded", "added; its tasks succeeded", "run_1")
    assert row.since


@pytest.mark.parametrize("search", ["2024-07", "NORTH.laz"])
def test_a_partition_is_found_by_its_key_or_a_name_and_is_listed_once(tmp_path, search):
    manifest = tmp_path / "tiles.md5"
    manifest.write_text(f"{'a' * 32}  north.laz\n{'b' * 32}  south.laz\n")
    keyed = {"partition_key": lambda name: "2024-07", "first_run": "baseline"}
    harness = Operated(ChecksumDiffSensor(task_id="s", manifest=str(manifest), **keyed))
    harness.poke()
    assert [(row.key, row.entries) for row in harness.page(search=search).keys] == [
        ("2024-07", ["north.laz", "south.laz"])
    ]
    manifest.write_text(f"{'a' * 32}  north.laz\n{'c' * 32}  south.laz\n")
    harness.poke()
    assert [(row.key, row.state) for row in harness.page(search=search).keys] == [("2024-07", "in_flight")]
    assert list(harness.states(search=search)) == ["2024-07"]


@pytest.mark.parametrize(("chunk_size", "index"), [(None, 4), (3, 1)])
def test_a_key_leads_to_the_instance_that_had_it(chunk_size, index):
    hook = DictHook.of(dict.fromkeys("abcde", "1"))
    harness = Operated(ChangeSensor(task_id="sensor", hook=hook, chunk_size=chunk_size))
    harness.poke()
    harness.finish(failed=["e"])
    links = harness.told("e").deliveries[0].tasks
    assert [link[1:] for link in links] == [("run_1", "work", index, "failed")]


@pytest.mark.parametrize(("kind", "keys"), [(FileRequestSensor, ["a/1.csv", "b/2.csv"]), (FileSetSensor, ["a", "b"])])
def test_what_has_been_archived_is_listed_once_and_found_by_a_search(kind, keys, tmp_path):
    inbox = Inbox(kind, tmp_path / "in", pattern="*/*.csv", archive_to=tmp_path / "done")
    for name in ("a/1.csv", "a/1.csv", "b/2.csv"):
        inbox.put(name)
        assert inbox.taken() and not inbox.taken()
    rows = inbox.page().keys
    assert sorted((row.key, row.state, row.outcome) for row in rows) == [(key, "vanished", "succeeded") for key in keys]
    assert [row.key for row in inbox.page(search="B").keys] == keys[1:]
    assert [block.tally for block in inbox.seen().read(lambda view: grid_of(view, Filter()))] == [{"vanished": 2}]
    inbox.put("a/1.csv")
    assert inbox.poke()
    assert [(row.key, row.state) for row in inbox.page().keys] == [(keys[0], "in_flight"), (keys[1], "vanished")]

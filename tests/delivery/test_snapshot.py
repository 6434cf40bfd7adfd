"""The snapshot and the queue against plain dictionaries."""

import random

import pytest

from airflow_provider_sensors import ChangeHook, ChangeSensor
from airflow_provider_sensors.cursor import entries
from airflow_provider_sensors.cursor.scan import Record, Scan
from airflow_provider_sensors.testing import SensorHarness
from tests.support.operated import Operated
from tests.support.scans import Stored
from tests.support.sources import DictHook, keys


@pytest.mark.home("variables")
@pytest.mark.parametrize("seed", range(12))
def test_listings_and_upserts_agree_with_a_dictionary(seed, monkeypatch):
    monkeypatch.setattr(entries, "_ROWS_AT_ONCE", 7)
    rng, stored, source, known, gone = random.Random(seed), Stored(), {}, {}, {}
    for _ in range(60):
        touched = {f"{rng.randrange(200):x}" for _ in range(rng.choice([1, 2, 5, 12, 150]))}
        for name in sorted(touched):
            source[name] = rng.choice(["1", "2", "3", "broken", None])
        source = {name: value for name, value in source.items() if value}
        snapshot = stored.snapshot()
        if rng.random() < 0.6:
            differing, missing = snapshot.compare(source)
            names = differing + missing
            assert set(names) >= {name for name in {*source, *known} if source.get(name) != known.get(name)}
        else:
            names = rng.sample(sorted(touched), len(touched) * 3 // 4)  # The other events are lost.
        changes, lost = set(), set()
        for name in names:
            if (value := source.get(name)) == "broken":
                snapshot.reject(name, "broken")
            elif value:
                snapshot.put(name, Record(value, key=name[0]))
                before = known.get(name) or gone.pop(name, None)
                changes |= {(name, before, value)} if before != value else set()
                known[name] = value
            else:
                snapshot.remove(name)
                if name in known:
                    gone[name] = known.pop(name)
                    lost.add(name)
        assert ({(each.name, each.before, each.after) for each in snapshot.changes}, set(snapshot.lost)) == (
            changes,
            lost,
        )
        snapshot.flush()

        snapshot = stored.snapshot()
        assert (snapshot.tracked(), snapshot.total) == (known, len(known))
        assert list(snapshot.column("fingerprint", entries.VANISHED)) == sorted(gone.items())
        assert sorted(name for name, _ in snapshot.members({"1", "c"})) == sorted(n for n in known if n[0] in "1c")


@pytest.mark.parametrize("seed", range(2))
def test_a_change_replaces_the_item_of_its_key_anywhere_in_a_long_queue(seed):
    rng, source, done = random.Random(seed), {f"k{n}": "0" for n in range(60)}, {}
    harness = SensorHarness(ChangeSensor(task_id="s", hook=DictHook.of(source), max_items=3))
    for turn in range(1, 200):
        source.update({f"k{rng.randrange(90)}": str(turn) for _ in range(rng.choice([0, 1, 4, 4]) * (turn < 100))})
        for item in (batch := harness.poke()):
            ((name, _, value),) = item["entries"]
            assert done.get(name) != value == source[name]
            done[name] = value
        if batch:
            harness.finish()
    assert done == source


class Feed(ChangeHook):
    """Gives only the events after a position."""

    events = ()

    def scan(self, snapshot):
        for name, record in self.events[int(snapshot.version or 0) :]:
            snapshot.put(name, record, {"n": record.fingerprint})
        return Scan(str(len(self.events)))


def test_a_source_can_give_upserts_from_a_position_and_say_what_an_entry_lacks(monkeypatch):
    monkeypatch.setattr(Feed, "events", [("a", Record("1")), ("b", Record(since=1e9, lacks="its marker b.done"))])
    harness = Operated(ChangeSensor(task_id="s", hook=Feed()))
    assert keys(harness.poke()) == ["a"]
    assert "b has been waiting for its marker b.done since 2001-09-09 01:46:40+00:00" in harness.reason
    assert [(row.state, row.why, row.since) for row in harness.told("b").states] == [
        ("settling", "it is waiting for its marker b.done", 1e9)
    ]
    Feed.events += [("a", Record("1")), ("b", Record("1"))]
    assert (keys(harness.poke()), "has been waiting" in harness.reason) == (["b"], False)


def test_a_hook_with_a_snapshot_of_its_own_is_refused_with_the_way_on():
    with pytest.raises(TypeError, match="see the changelog"):
        ChangeSensor(task_id="s", hook=type("Own", (Feed,), {"tracked": dict})())

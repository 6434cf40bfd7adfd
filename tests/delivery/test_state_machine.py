"""Random histories against a model of the guarantees, with a crash tried at every store operation of every look."""

import random
from dataclasses import dataclass, replace
from types import SimpleNamespace

import pytest

from airflow_provider_sensors import ChangeSensor, PassingFault
from airflow_provider_sensors.cursor.model import DownstreamTask, Item
from airflow_provider_sensors.cursor.sensor_store import OneCursor
from airflow_provider_sensors.cursor.variables import VariablesHome
from airflow_provider_sensors.delivery import runs
from airflow_provider_sensors.delivery.delivering import Run
from airflow_provider_sensors.runtime.poll.check import ChangeCheck
from airflow_provider_sensors.runtime.poll.host import Host
from airflow_provider_sensors.runtime.waiting.wait import Wait
from tests.support.sources import DictHook, keys
from tests.support.variables import Crash, JsonStore

pytestmark = pytest.mark.home("variables")
MAX_ATTEMPTS = 3
QUIET = SimpleNamespace(info=lambda *_: None, warning=lambda *_: None)


def store_on(variables):
    store = OneCursor(VariablesHome(variables))
    store.cursor = "c0ffee"
    return store


class Runs(dict, runs.Runs):
    """The state of each mapped task, by run. A run that is missing has been deleted."""

    def run_state(self, dag_id, run_id):
        states = set(self.get(run_id, ["failed"]))
        return "running" if "running" in states else "success" if states == {"success"} else "failed"

    def task_states(self, dag_id, run_id, task_ids):
        return {"sensor": {-1: "success"}, "work": dict(enumerate(self[run_id]))} if run_id in self else {}


@dataclass
class Owed:
    before: str | None
    value: str | None
    identity: int
    #: Or it has changed and changed back. Either way, a later change cannot cancel it.
    delivered: bool
    failures: int = 0
    #: Its confirmed failures, and how many runs had had a success when it last came back.
    confirmed: int = 0
    successes: int | None = None
    quarantined: bool = False


class Model:
    """What is owed for each key, with no thought of storage."""

    def __init__(self, removals):
        self.removals = removals
        self.seen, self.owed, self.flying, self.held = {}, {}, {}, set()
        self.present, self.changes, self.successes = 0, 0, 0

    def record_outcomes(self, runs):
        for run_id in [run_id for run_id in self.flying if runs.run_state("", run_id) != "running"]:
            flown = self.flying.pop(run_id)
            states = runs.get(run_id, [None] * len(flown))
            if has_success := "success" in states:
                self.successes += 1
                for owed in self.owed.values():
                    owed.quarantined &= owed.confirmed >= MAX_ATTEMPTS / 2
            for (key, owed), state in zip(flown.items(), states, strict=True):
                if state == "failed":
                    owed.failures += 1
                    owed.confirmed += has_success or owed.successes not in (None, self.successes)
                    owed.quarantined = owed.failures >= MAX_ATTEMPTS
                if state != "success":
                    owed.successes = self.successes
                    self.owed[key] = replace(self.owed.get(key, owed), delivered=True)

    def read(self, source):
        for key, value in source.items():
            if self.seen.get(key) != value:
                self._owe(key, value)
        if self.removals:
            missing = self.seen.keys() - source.keys()
            lost = missing - self.held
            self.held = lost if len(lost) * 2 > self.present else set()
            for key in missing - self.held:
                self._owe(key, None)
        self.present = len(source)

    def _owe(self, key, value):
        self.changes += 1
        old, before = self.owed.get(key), self.seen.pop(key, None)
        if value is not None:
            self.seen[key] = value
        if old and not old.delivered and old.before == value and None in (value, old.value):
            del self.owed[key]  # It came and went, or went and came back, and no task knew.
        else:
            stays = bool(old and (old.delivered or old.before == value))
            self.owed[key] = Owed(old.before if old else before, value, self.changes, stays)

    def deliverable(self):
        flying = {key for flown in self.flying.values() for key in flown}
        return {key for key, owed in self.owed.items() if key not in flying and not owed.quarantined}


class World:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.source, self.runs, self.store = {}, Runs(), JsonStore()
        self.model = Model(removals=seed % 2 == 1)
        self.max_items = self.random.choice([2, 5, 50])
        self.sensor = ChangeSensor(
            task_id="sensor",
            hook=DictHook.of(self.source),
            changes=["added", "modified"] + ["removed"] * self.model.removals,
            max_items=self.max_items,
            max_attempts=MAX_ATTEMPTS,
            redelivery_delay=0,
        )
        self.rules, self.looks, self.run_keys = self.sensor.rules(), 0, {}

    def look(self, store, run_id, again=False):
        host = Host(store_on(store), self.runs, Run("dag", "sensor", run_id, [DownstreamTask("work", True)], again))
        check = ChangeCheck(self.sensor.hook, host, self.rules, baseline=False, log=QUIET)
        return Wait().attempt(check.poll, QUIET).value or []

    def edit(self):
        for _ in range(self.random.randint(1, 4)):
            key = self.random.choice("abcdefgh")
            if self.random.random() < 0.25:
                self.source.pop(key, None)
            else:
                self.source[key] = self.random.choice("AB")

    def end_a_run(self):
        if running := [run_id for run_id, states in self.runs.items() if "running" in states]:
            run_id = self.random.choice(running)
            if self.random.random() < 0.15:
                del self.runs[run_id]
            else:
                ends = ["success", "success", "failed", "failed", "upstream_failed"]
                self.runs[run_id] = self.random.choices(ends, k=len(self.runs[run_id]))

    def bad_read(self):
        good = dict(self.source)
        self.source.clear()
        if self.random.random() < 0.5:
            self.source["raise"] = PassingFault("down")
        self.poke()
        self.source.clear()
        self.source.update(good)

    def poke(self):
        self.looks += 1
        run_id, survivors = f"run{self.looks}", []
        for operations in range(10_000):
            store = JsonStore(self.store.values)
            store.calls_left = operations
            try:
                batch = self.look(store, run_id)
            except Crash:
                store.calls_left = float("inf")
                survivors.append(store)
            else:
                store.calls_left = float("inf")
                break
        outcomes = [(store, batch)] + [(crashed, self.look(crashed, run_id, again=True)) for crashed in survivors]
        for _, retried in outcomes:
            assert [{**item, "run_key": ""} for item in retried] == [{**item, "run_key": ""} for item in batch]
        self.store, batch = self.random.choice(outcomes)
        self.check(run_id, batch)
        return batch

    def check(self, run_id, batch):
        model = self.model
        model.record_outcomes(self.runs)
        if "raise" not in self.source:
            model.read(self.source)
        deliverable = model.deliverable()
        assert len(set(keys(batch))) == len(batch) == min(len(deliverable), self.max_items)
        assert set(keys(batch)) <= deliverable
        for item in batch:
            owed = model.owed[item["partition_key"]]
            assert (item["entries"][0][2], item["attempt"]) == (owed.value, owed.failures + 1)
            assert (item["change"] == "removed") == (owed.value is None)
            assert self.run_keys.setdefault(owed.identity, item["run_key"]) == item["run_key"]
        assert len(set(self.run_keys.values())) == len(self.run_keys)
        if batch:
            model.flying[run_id] = {key: model.owed.pop(key) for key in keys(batch)}
            self.runs[run_id] = ["running"] * len(batch)
        quarantined = {key for key, owed in model.owed.items() if owed.quarantined}
        with store_on(self.store).open() as cursor:
            assert {item.key for item in cursor.select(Item, "state = 'quarantined'")} == quarantined


def test_a_key_that_changes_back_goes_and_returns_otherwise_is_delivered():
    world = World(seed=1)
    world.source.update(a="A", b="A", c="A")
    while world.poke():
        pass
    for value in ("B", "A", None, "B"):
        world.source.update(a=value) if value else world.source.pop("a")
        assert world.poke() == []
    world.runs.update({run_id: ["success"] * len(states) for run_id, states in world.runs.items()})
    assert [(item["partition_key"], item["entries"][0][2]) for item in world.poke()] == [("a", "B")]


@pytest.mark.parametrize("seed", range(16))
def test_the_cursor_follows_the_model_through_crashes(seed):
    world = World(seed)
    steps = [world.edit, world.edit, world.poke, world.poke, world.end_a_run, world.end_a_run, world.bad_read]
    for _ in range(60):
        world.random.choice(steps)()

    world.source["last"] = "A"
    for _ in range(50):
        world.runs.update({run_id: ["success"] * len(s) for run_id, s in world.runs.items() if "running" in s})
        if not world.poke() and not world.model.held:
            break
    assert not world.model.deliverable()
    assert not world.model.flying

    world.source["last"] = "B"
    world.look(world.store, "a commit sweeps up after a crash")
    [head] = [value for name, value in world.store.values.items() if name.endswith("-head")]
    assert len(world.store.values) == 1 + len(head["blocks"])

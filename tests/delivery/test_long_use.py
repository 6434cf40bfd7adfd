"""Random changes, commands, new code and crashes, in tiny blocks. The items must add up to the source, each once."""

import random
import time
from functools import partial

import pytest

from airflow_provider_sensors import ChangeSensor, ChecksumDiffSensor
from airflow_provider_sensors.cursor import blocks, copying, entries
from airflow_provider_sensors.cursor.model import DownstreamTask
from airflow_provider_sensors.delivery import commands, retention
from airflow_provider_sensors.delivery.delivering import Run
from airflow_provider_sensors.delivery.due import next_due
from airflow_provider_sensors.delivery.outcomes import Recorder
from airflow_provider_sensors.runtime.poll.check import ChangeCheck
from airflow_provider_sensors.runtime.waiting.wait import Wait
from airflow_provider_sensors.testing import _Host
from tests.delivery.test_state_machine import QUIET, Runs, store_on
from tests.support.databases import connect, postgres  # noqa: F401
from tests.support.model import stored
from tests.support.rows import at, orders  # noqa: F401
from tests.support.sources import DictHook
from tests.support.stored import editing
from tests.support.variables import Crash, JsonStore

pytestmark = pytest.mark.home("variables")
DAY = 86_400


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    for size in "BLOCK_BYTES", "FIRST_BLOCK_BYTES":
        monkeypatch.setattr(blocks, size, 32 << 10)
    monkeypatch.setattr(entries, "_ROWS_AT_ONCE", 12)
    monkeypatch.setattr(retention, "MOST_DELIVERIES", 7)


class World:
    """
    :param write: Is given the source's entries, the keys that have changed, and the number of the step.
    :param value_of: Returns an item's value.
    """

    def __init__(self, seed, make, write, value_of):
        self.chance, self.make, self.write, self.value_of = random.Random(seed), make, write, value_of
        self.variables, self.runs, self.ahead, self.steps, self.code = JsonStore(), Runs(), 0, 0, 1
        self.store = store_on(self.variables)
        self.max_items = self.chance.choice([3, 8, 20])
        #: What the source has; what the work has done, by which code; and the keys that may come as they did before.
        self.source, self.done, self.again = {}, {}, set()
        self.edit(range(30))

    def edit(self, some=None):
        self.steps += 1
        some = some or self.chance.sample(range(60), self.chance.choice([1, 2, 3, 20]))
        for key in map(str, some):
            self.source[key] = f"{self.steps:032x}"
            if self.steps > 1 and self.chance.random() < 0.25:
                del self.source[key]
        self.write(self.source, list(some), self.steps)

    def wait(self):
        self.ahead += self.chance.choice([400, 400, DAY, 5 * DAY])

    def new_code(self):
        self.code += 1

    def retry(self):
        self.again.add(key := self.chance.choice(sorted(self.source)))
        self.command(lambda cursor: commands.retry(cursor, [key], time.time() + self.ahead))

    def restore(self):
        with copying.open_export(stored(self.store, copying.export)) as backup:
            self.command(lambda cursor: commands.restore(cursor, backup))

    def reset(self):
        self.done.clear()
        self.command(lambda cursor: commands.reset(cursor, baseline=False))

    def command(self, apply):
        with editing(self.store) as cursor:
            Recorder(cursor, self.runs, time.time() + self.ahead).record_all()
            apply(cursor)

    def _look(self, run_id, again):
        common = {"changes": ["added", "modified", "removed"], "redelivery_delay": 0, "forget_after": 4 * DAY}
        sensor = self.make(max_items=self.max_items, code_version=self.code, max_attempts=99, **common)
        host = _Host(self.store, self.runs, Run("dag", "sensor", run_id, [DownstreamTask("work", True)], again))
        host.ahead = self.ahead
        check = ChangeCheck(sensor.hook, host, sensor.rules(), baseline=False, log=QUIET)
        return Wait().attempt(check.poll, QUIET).value or []

    def look(self, trouble=0.2):
        run_id = f"run{len(self.runs)}"
        self.variables.calls_left = self.chance.randrange(30) if self.chance.random() < 2 * trouble else float("inf")
        try:
            batch = self._look(run_id, again=False)
        except Crash:
            batch = None
        self.variables.calls_left = float("inf")
        batch = self._look(run_id, again=True) if batch is None else batch
        self.runs[run_id] = ["failed" if self.chance.random() < trouble / 2 else "success" for _ in batch]
        for item, state in zip(batch, self.runs[run_id], strict=True):
            self.work(item, state)
        return batch

    def work(self, item, state):
        key, result = item["partition_key"], item["change"] != "removed" and (self.value_of(item), self.code)
        if key not in self.again:
            assert (item["change"] == "added") == (key not in self.done), item
            assert self.done.get(key) != result, item
        if state == "failed":
            self.again.add(key)
            return
        is_current = self.source.get(key) == ((result and result[0]) or None)
        if is_current and not stored(self.store, commands.pending_retries):
            self.again.discard(key)
        self.done.pop(key, None)
        self.done.update({key: result} if result else {})

    def run(self, steps, *without):
        actions = {self.look: 12, self.edit: 6, self.wait: 2, self.retry: 1, self.restore: 1, self.new_code: 0.7}
        actions |= {self.reset: 0.2, **dict.fromkeys(without, 0)}
        self.look()
        for action in self.chance.choices(list(actions), list(actions.values()), k=steps):
            action()
        self.ahead += DAY
        for _ in range(200):
            due = not self.look(trouble=0) and stored(self.store, next_due)
            if due is None:
                break
            self.ahead += 4000
        assert self.done == {key: (value, self.code) for key, value in self.source.items()}
        assert stored(self.store, lambda cursor: cursor.counts())[:3] == (len(self.source), 0, 0)
        self.edit([60])
        self.new_code()  # Its commit sweeps up after a crash.
        self.look(trouble=0)
        [head] = (value for name, value in self.variables.values.items() if name.endswith("-head"))
        assert len(self.variables.values) == 1 + len(head["blocks"])


SEEDS = (7, 10)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_mapping(seed):
    def write(source, *_):
        listed.clear()
        listed.update(source)

    hook = DictHook.of(listed := {})
    make = lambda **options: ChangeSensor(task_id="sensor", hook=hook, **options)  # noqa: E731
    World(seed, make, write, lambda item: item["entries"][0][2]).run(60)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_manifest(seed, tmp_path):
    def write(source, *_):
        path.write_text("".join(f"{source[key]}  {key}\n" for key in sorted(source)))

    path = tmp_path / "MD5SUMS"
    make = lambda **options: ChecksumDiffSensor(task_id="sensor", manifest=str(path), **options)  # noqa: E731
    World(seed, make, write, lambda item: item["entries"][0]["checksum"]).run(60)


@pytest.mark.parametrize("orders", ["postgres"], indirect=True)
@pytest.mark.parametrize("seed", SEEDS)
def test_rows(seed, orders):  # noqa: F811
    def write(source, some, step):
        rows = [f"({key}, '{source[str(key)]}', {at(step * 200)})" for key in some if str(key) in source]
        inserts = [f"INSERT INTO orders VALUES {', '.join(rows)}"] if rows else []
        orders.run(f"DELETE FROM orders WHERE id = ANY(ARRAY{some})", *inserts)

    # With a lag, new code or a retry may read a change before a poll does, which then comes twice.
    world = World(seed, partial(orders.sensor, lag=seed % 2 * 300), write, lambda item: item["row"]["state"])
    world.run(60, *((world.retry, world.new_code) if seed % 2 else ()))

"""Content is not kept longer than it is needed, and cannot be recovered afterwards."""

import base64
import random
import re

import pytest
import zstandard
from airflow.sdk.exceptions import AirflowSensorTimeout

from airflow_provider_sensors import ChangeSensor, Record, Scan
from airflow_provider_sensors.cursor import batches, queue
from airflow_provider_sensors.cursor.model import Delivery, Item
from airflow_provider_sensors.cursor.variables import VariablesHome
from airflow_provider_sensors.delivery import retention
from airflow_provider_sensors.testing import SensorHarness
from tests.support.modes import MODES, Driver
from tests.support.sources import DictHook, keys, sensor_on
from tests.support.variables import JsonStore

DAY = 86_400


class Requests(DictHook):
    """Its items have the values of the dictionary as their content."""

    def scan(self, snapshot):
        for name, content in self.read().items():
            snapshot.put(name, Record("1"), {"content": content})
        return Scan("") if snapshot.changes else None


def stored_bytes(variables):
    values = (value["first"] if isinstance(value, dict) else value for value in variables.values.values())
    return b"".join(zstandard.decompress(base64.b64decode(value, b"_/")) for value in values)


def content_in(cursor):
    kept = [item for delivery in cursor.select(Delivery) for item in batches.items_of(cursor, delivery)]
    return b"".join(item.data for item in [*kept, *cursor.select(Item)])


@pytest.mark.parametrize("seed", range(3))
def test_deleted_content_is_not_in_the_stored_bytes(seed):
    """When SQLite moves rows between pages, it leaves copies that ``secure_delete`` does not clear."""
    chance, home, items = random.Random(seed), VariablesHome(variables := JsonStore()), []
    for turn in range(25):
        with home.open("0123456789ab") as cursor:
            names = [f"{turn}.{n}" for n in range(chance.randrange(200))]
            sizes = [chance.choice([1, 1, 5, 20, 600]) for _ in names]
            new = [
                Item(n, [], 1, 0, 0, False, True, f"<{n}>".encode() * size)
                for n, size in zip(names, sizes, strict=True)
            ]
            queue.add(cursor, new)
            chance.shuffle(items := items + new)
            queue.delete(cursor, items[: len(items) // 3])
            del items[: len(items) // 3]
            for item in items[::4]:
                item.why = "x" * chance.randrange(300)
            cursor.update(items[::4])
            cursor.commit()
            assert cursor.database.query("PRAGMA integrity_check", {}) == [("ok",)]
        found = {name.decode() for name in re.findall(rb"<(\d+\.\d+)>", stored_bytes(variables))}
        assert not found.difference(item.key for item in items)


@pytest.mark.both_homes
@pytest.mark.parametrize("mode", MODES)
def test_content_goes_with_its_run(mode, monkeypatch):
    monkeypatch.setattr(retention, "SWEEP_INTERVAL", 0)
    driver, hook = Driver(mode), Requests.of(source := {})
    for key in "first", "second":
        source[key] = f"the {key} customer"
        assert keys(driver.run(sensor_on(hook))) == [key]
        driver.finish()
    driver.delete("run__001")
    with pytest.raises(AirflowSensorTimeout):
        driver.run(sensor_on(hook, timeout=0.2))
    with driver.cursor() as cursor:
        assert re.findall(rb"the (\w+) customer", content_in(cursor)) == [b"second"]
        assert cursor.column("SELECT key FROM events ORDER BY at") == ["first", "second"]


@pytest.mark.both_homes
def test_content_goes_after_forget_after():
    harness = SensorHarness(ChangeSensor(task_id="s", hook=Requests.of({"a": "customer"}), forget_after=10 * DAY))
    harness.poke()
    harness.finish()
    for days, is_kept in (9, True), (1.01, False):
        harness.advance(days * DAY)
        harness.poke()
        with harness.store.open() as cursor:
            assert (b"customer" in content_in(cursor)) == is_kept


@pytest.mark.both_homes
def test_a_sensor_that_has_gone_quiet_forgets_its_history_and_its_errors():
    harness = SensorHarness(sensor_on({"a": "1"}, forget_after=10 * DAY)())
    for failed in ["a"], []:
        assert keys(harness.poke()) == ["a"]
        harness.finish(failed=failed)
        harness.advance(600)
    for days, rows in (9, 2), (1.01, 0):
        harness.advance(days * DAY)
        assert harness.poke() == []
        with harness.store.open() as cursor:
            for table in "deliveries", "batches", "events":
                assert cursor.value(f"SELECT COUNT(*) FROM {table} WHERE cursor_id = :cursor") == rows


def test_the_history_is_bounded_in_bytes(monkeypatch):
    """This is 90 batches of 8 MB, and the limit, at a hundredth of their size."""
    monkeypatch.setattr(retention, "MOST_BYTES", retention.MOST_BYTES // 100)
    source, chance = {}, random.Random(1)
    harness = SensorHarness(ChangeSensor(task_id="s", hook=Requests.of(source)))
    for turn in range(90):
        source[str(turn)] = base64.b64encode(chance.randbytes(60_000)).decode()
        assert len(harness.poke()) == 1
        harness.finish()
    assert sum(len(str(value)) for value in harness.store.home.variables.values.values()) < 1_200_000

"""``batch_window`` in all three modes."""

import time

import pytest

from tests.support.modes import MODES, Driver
from tests.support.sources import keys, sensor_on
from tests.support.stored import retry


@pytest.fixture(params=MODES)
def driver(request):
    return Driver(request.param)


def test_new_items_go_together_once_the_oldest_has_waited(driver):
    source, started = {"a": "1"}, time.time()
    batch = driver.run(sensor_on(source, batch_window=2, poke_interval=0.1), between=lambda _: source.update(b="1"))
    assert keys(batch) == ["a", "b"]
    assert time.time() - started >= 2
    assert "new items wait for batch_window, until 20" in driver.reasons[0]
    assert driver.mode != "deferred" or driver.worker_starts <= 3  # One for each change, and one for the batch.


def test_a_full_batch_does_not_wait_and_the_rest_does(driver):
    source = {"a": "1"}
    make = sensor_on(source, batch_window=3_600, max_items=2)
    assert keys(driver.run(make, between=lambda _: source.update(b="1", c="1"))) == ["a", "b"]
    with driver.cursor() as cursor:
        assert cursor.summary.due > time.time() + 3_000


def test_a_redelivery_and_a_retry_do_not_wait(driver):
    make = sensor_on(source := {"a": "1", "b": "1"}, batch_window=3_600, max_items=2, redelivery_delay=0)
    driver.run(make)
    driver.finish(failed=["a"])
    source["c"] = "1"
    assert keys(driver.run(make)) == ["a"]
    driver.finish()
    with driver.store() as store:
        retry(store, "b")
    assert keys(driver.run(make)) == ["b"]


def test_a_retry_of_a_new_item_ends_its_wait(driver):
    make = sensor_on({"a": "1", "b": "1", "c": "1", "d": "1", "e": "1"}, batch_window=3_600, max_items=3)
    assert keys(driver.run(make)) == ["a", "b", "c"]
    driver.finish()
    with driver.store() as store:
        retry(store, "e")
    assert keys(driver.run(make)) == ["e"]

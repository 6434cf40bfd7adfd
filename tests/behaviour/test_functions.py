"""What only a function as a sensor does. Deferred, it is called both on the worker and in the triggerer."""

from datetime import UTC, datetime

import pytest
from airflow.sdk import task
from airflow.sdk.exceptions import AirflowSensorTimeout

from airflow_provider_sensors import Changes, ConfigurationError, Entry, PassingFault, Snapshot
from airflow_provider_sensors.testing import SensorHarness
from tests.support.modes import Driver
from tests.support.pixi_sensors import real_pixi  # noqa: F401
from tests.support.sources import keys, write_json
from tests.support.stored import source_in


@pytest.fixture
def driver():
    return Driver("deferred")


@pytest.fixture(params=["worker", "pixi"])
def sensor(request):
    decorator, own = (
        (task.change_sensor, {}) if request.param == "worker" else (task.pixi_change_sensor, {"dependencies": []})
    )

    def make(function, *args, **settings):
        options = {"task_id": "s", "poke_interval": 0.01, "timeout": 300, **own, **settings}
        return lambda **mode: decorator(function, **options, **mode)(*args).operator

    return make


def prices(path, params):
    import json

    with open(path) as file:
        found = json.load(file)
    if "down" in found:
        raise PassingFault("the shop is closed")
    if "wrong" in found:
        raise ConfigurationError("no such shop")
    data = {"currency": params["currency"]}
    return {name: Entry(price, data if price else {"sold": {1}}) for name, price in found.items()}


def journal(path, position):
    import json

    with open(path) as file:
        lines = json.load(file)
    start = position or 0
    page = lines[start : start + 2]
    return Changes({key: value and Entry(value, {"value": value}) for key, value in page if key}, start + len(page))


def test_a_listing_with_templates_context_a_fault_and_a_bad_entry(driver, sensor, tmp_path):
    write_json(path := tmp_path / "prices", {"tea": 1, "jam": 2, "ink": 0})
    make = sensor(prices, "{{ params.path }}", redelivery_delay=0)
    context = {"params": {"path": str(path), "currency": "EUR"}}
    first = driver.run(make, context=context)
    assert [(item["partition_key"], item["currency"]) for item in first] == [("tea", "EUR"), ("jam", "EUR")]
    assert "1 rejected" in driver.reasons[-1]
    driver.finish()
    steps = {2: {"down": 1}, 4: {"tea": 1, "jam": 3, "ink": 0}}
    [item] = driver.run(make, lambda n: n in steps and write_json(path, steps[n]), context)
    assert (item["partition_key"], item["change"]) == ("jam", "modified")
    assert any("the shop is closed" in reason for reason in driver.reasons)
    driver.finish()
    with pytest.raises(ConfigurationError, match="no such shop"):
        driver.run(make, lambda n: write_json(path, {"wrong": 1}), context)


def test_changes_since_a_position(driver, sensor, tmp_path):
    write_json(path := tmp_path / "journal", lines := [["a", "1"], ["b", "1"], ["c", "1"]])
    settings = {"changes": ["added", "modified", "removed"], "code_version": 1}
    make = sensor(journal, str(path), **settings)
    for expected in (["a", "b"], ["c"]):
        assert keys(driver.run(make)) == expected
        driver.finish()
    lines += [["", ""], ["", ""], ["a", "2"], ["b", None]]  # The first page has nothing of interest.
    items = driver.run(make, lambda n: n == 2 and write_json(path, lines))
    assert [(item["partition_key"], item["change"]) for item in items] == [("a", "modified"), ("b", "removed")]
    driver.finish()
    items = driver.run(sensor(journal, str(path), **settings | {"code_version": 2}))
    assert [(item["partition_key"], item["value"]) for item in items] == [("a", "2"), ("c", "1")]


def test_the_triggerer_has_the_same_dates_as_the_worker(driver):
    def days(logical_date):
        return {logical_date.date().isoformat(): "1"}

    def make(**mode):
        return task.change_sensor(days, poke_interval=0.02, timeout=0.5, **mode)().operator

    context = {"logical_date": datetime(2027, 1, 2, tzinfo=UTC)}
    assert keys(driver.run(make, context=context)) == ["2027-01-02"]
    driver.finish()
    with pytest.raises(AirflowSensorTimeout):
        driver.run(make, context=context)
    assert driver.worker_starts == 3


def test_the_worker_goes_on_from_where_the_triggerer_has_read_to(driver, sensor, tmp_path):
    write_json(path := tmp_path / "journal", [["", ""]] * 20 + [["a", "1"]])
    assert keys(driver.run(sensor(journal, str(path)))) == ["a"]
    assert driver.worker_starts == 2


def test_a_watcher_has_the_first_position_stored_although_nothing_has_changed():
    def from_the_end(position):
        return Changes({}, 5)

    hook = task.change_sensor(from_the_end, task_id="s")().operator.source_hook
    harness = SensorHarness(task.change_sensor(from_the_end, task_id="s")().operator)
    assert (hook.changed(None), harness.poke()) == (True, [])
    assert not hook.changed(source_in(harness.store).version)


def test_a_position_from_before_a_reset_does_not_end_the_baseline():
    harness = SensorHarness(task.change_sensor(lambda position: Changes({"a": "1"}, 1), task_id="s")().operator)
    with harness.store.open() as cursor:
        scan = harness.sensor.source_hook.scan_seen(snapshot := Snapshot.of(cursor), '["[0]", "[5]"]')
    assert (scan.version.startswith("[1,"), snapshot.total) == (True, 1)

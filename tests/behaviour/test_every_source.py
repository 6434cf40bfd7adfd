"""What every change sensor does, on a real source of its kind, in all three modes."""

import pytest
from airflow.sdk.exceptions import AirflowSensorTimeout

from airflow_provider_sensors.common.errors import SourceUnavailable
from tests.support.databases import connect, postgres  # noqa: F401
from tests.support.kinds import source  # noqa: F401
from tests.support.modes import MODES, Driver
from tests.support.sources import keys

# ruff: noqa: F811


@pytest.fixture(params=MODES)
def driver(request):
    return Driver(request.param)


def changes(items):
    return {item["partition_key"]: item["change"] for item in items}


def test_changes_are_delivered_and_only_what_failed_comes_back(driver, source):
    make = source.sensor(first_run="baseline")
    items = driver.run(make, lambda look: look == 3 and source.set(a=2, c=1))
    assert changes(items) == {"a": "modified", "c": "added"}
    assert driver.mode != "deferred" or driver.worker_starts == 2
    driver.finish(failed=["c"])
    assert driver.run(make) == [{**item, "attempt": 2} for item in items if item["partition_key"] == "c"]
    driver.finish()
    make = source.sensor(changes="removed", **source.for_removals)
    assert changes(driver.run(make, lambda look: look == 1 and source.set(b=None))) == {"b": "removed"}


def test_a_backlog_a_cleared_run_and_new_code(driver, source):
    make = source.sensor(code_version=1, max_items=1)
    first, run_id = driver.run(make), driver.run_id
    assert driver.run(make, clear=run_id) == first
    old = first + driver.run(make)
    assert changes(old) == {"a": "added", "b": "added"}
    driver.finish()
    driver.finish()
    source.set(z=1)
    make = source.sensor(code_version=2, max_items=2)
    new = [driver.run(make), driver.run(make)]
    assert keys(new) == [["z", "a"], ["b"]]
    assert not {item["run_key"] for item in old} & {item["run_key"] for batch in new for item in batch}
    driver.finish()
    driver.finish()
    with pytest.raises(AirflowSensorTimeout):
        driver.run(source.sensor(code_version=2, timeout=0))


def test_a_broken_source_does_not_look_idle(driver, source):
    make = source.sensor(
        first_run="baseline", soft_fail=True, fault_timeout=0 if source.error is SourceUnavailable else 300
    )
    with pytest.raises(source.error):
        driver.run(make, lambda look: look == 2 and source.spoil())

"""A sensor in a ``@continuous`` DAG, in all three modes."""

import threading
from types import SimpleNamespace

import pytest
from airflow.sdk.exceptions import AirflowSkipException

from airflow_provider_sensors import ChangeSensor, ConfigurationError
from airflow_provider_sensors.runtime import check_sensor as base
from airflow_provider_sensors.runtime.waiting import continuous
from airflow_provider_sensors.runtime.waiting.wait import Wait
from tests.support.modes import MODES, Driver
from tests.support.sources import DictHook, keys


class Continuous(Driver):
    def __init__(self, mode):
        super().__init__(mode)
        self._xcom = {}

    def _context(self, sensor, extra):
        context, earlier = super()._context(sensor, extra), [each for each in self.api.runs if each < self.run_id]
        context["ti"].get_previous_dagrun = lambda: SimpleNamespace(run_id=max(earlier)) if earlier else None
        context["ti"].xcom_push = lambda key, value: self._xcom.update({(context["run_id"], key): value})
        context["ti"].xcom_pull = lambda task_ids, key, run_id: self._xcom.get((run_id, key))
        return context


@pytest.fixture(params=MODES)
def driver(request, monkeypatch):
    monkeypatch.setattr(continuous, "is_continuous", lambda task: True)
    monkeypatch.setattr(continuous, "QUEUE_POLL", 0.05)
    monkeypatch.setattr(base, "_PAUSE_POLL", 0.05)
    return Continuous(request.param)


def sensor_on(source, **options):
    hook = DictHook.of(source)
    return lambda **mode: ChangeSensor(task_id="s", hook=hook, **options, **mode)


def test_it_gives_way_to_a_cleared_run_and_does_not_ask_the_source_meanwhile(driver):
    clear = threading.Timer(0.5, driver.api.runs.update, [{"cleared": "queued"}])
    with pytest.raises(AirflowSkipException, match="giving way to a run that is queued"):
        driver.run(sensor_on({}, poke_interval=600), between=lambda _: clear.start())
    assert len(driver.reasons) == 1


def test_failures_back_off_until_a_run_goes_well_or_is_cleared(driver, monkeypatch):
    monkeypatch.setattr(continuous, "_SHORTEST_BACKOFF", 0.1)
    monkeypatch.setattr(continuous, "_LONGEST_BACKOFF", 0.3)
    pauses, backoff, attempt = [], continuous.backoff, Wait.attempt
    monkeypatch.setattr(continuous, "backoff", lambda *args: pauses.append(backoff(*args)) or pauses[-1])

    def not_early(wait, look, log):
        assert look.__self__.__class__.__name__ == "Timer" or wait.remaining <= wait.timeout + 0.01
        return attempt(wait, look, log)

    monkeypatch.setattr(Wait, "attempt", not_early)
    make = sensor_on(source := {"raise": ConfigurationError("the password has expired")}, poke_interval=0.01)
    for _ in range(4):
        with pytest.raises(ConfigurationError):
            driver.run(make)
    with pytest.raises(ConfigurationError):
        driver.run(make, clear=driver.run_id)
    source.clear()
    for key in "ab":
        source[key] = "1"
        assert keys(driver.run(make)) == [key]
    assert pauses == [0, 0.1, 0.2, 0.3, 0, 0.3, 0]


def test_the_pause_is_a_poke_interval_at_least():
    ti = SimpleNamespace(try_number=1, task_id="s", xcom_pull=lambda **_: 1)
    ti.get_previous_dagrun = lambda: SimpleNamespace(run_id="before")
    assert [continuous.backoff(ti, each) for each in (1, 600, 3_600)] == [30, 600, 3_600]

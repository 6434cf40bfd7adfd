"""Waits, triggers and events that another release stored. Releases 0.1.0 and 0.2.0 wrote the JSON files."""

import asyncio
import json
import os
import subprocess
import sys
import time
from datetime import timedelta
from pkgutil import resolve_name

import pytest
from airflow.sdk.exceptions import AirflowSensorTimeout, TaskDeferred
from airflow.sdk.serde import deserialize

from airflow_provider_sensors.runtime.triggers import check
from airflow_provider_sensors.runtime.waiting.stored import FORMAT, from_text, load_check, store_check, to_text
from airflow_provider_sensors.runtime.waiting.wait import Wait
from tests.runtime.waiting.sensors_at_upgrade import RECORDS, SENSORS, make_idle, make_ready, started, watcher
from tests.support.modes import Driver, _first_event
from tests.support.pixi_sensors import real_pixi  # noqa: F401

RESULTS = {"files": ["new.json"], "checksums": ["new.tif"], "status_change": ["status"], "status": [None], "pixi": []}
each_kind = pytest.mark.parametrize("kind", SENSORS)


@pytest.fixture(autouse=True)
def idle_sources(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FLAG", str(tmp_path / "flag"))
    monkeypatch.setattr(check, "HAND_BACK_AFTER", 0)
    make_idle()


@pytest.fixture(params=RECORDS, ids="format_{}".format)
def stored(request):
    return json.loads(RECORDS[request.param].read_text())


def begun(wait, ago=0, **more):
    """Return a stored wait that began `ago` seconds ago."""
    return to_text(from_text(wait) | {"started": time.time() - ago} | more)


def waiting(kind, mode="deferred"):
    """Return a driver whose cursor has seen the idle source, and a new worker's sensor and context."""
    driver = Driver(mode)
    sensor, context = started(driver, SENSORS[kind])
    with driver.airflow():
        assert not sensor.poke(context).is_done
    return driver, *started(driver, SENSORS[kind])


def keys(result):
    return [item["partition_key"] for item in result or ()]


def event_of(path, arguments):
    return asyncio.run(_first_event(resolve_name(path)(**arguments))).payload


@each_kind
def test_a_deferred_task_is_deferred_anew_with_its_deadline_and_then_succeeds(kind, stored):
    (path, arguments), (method, kwargs) = stored[kind]["trigger"], stored[kind]["resume"]
    driver, sensor, context = waiting(kind)
    with driver.airflow():
        event = event_of(path, deserialize(arguments))
        with pytest.raises(TaskDeferred) as again:
            sensor.resume_execution(method, {"wait": begun(kwargs["wait"], ago=400), "event": event}, context)
        deferred = again.value
        assert 100 < Wait.loads(deferred.kwargs["wait"]).remaining <= 200
        make_ready()
        kwargs = deferred.kwargs | {"event": event_of(*deferred.trigger.serialize())}
        assert keys(sensor.resume_execution(deferred.method_name, kwargs, context)) == RESULTS[kind]


@each_kind
def test_an_event_that_fired_before_the_upgrade_ends_the_task(kind, stored):
    driver, sensor, context = waiting(kind)
    method, kwargs = stored[kind]["resume"]
    if kind not in ("status", "pixi"):  # These two have their result in the event, whatever the source says by now.
        make_ready()
    with driver.airflow():
        result = sensor.resume_execution(method, kwargs | {"event": stored[kind]["event"]}, context)
    assert keys(result) == RESULTS[kind]


@each_kind
def test_a_rescheduled_wait_goes_on_until_its_own_deadline(kind, stored):
    driver, sensor, context = waiting(kind, "reschedule")
    saved, execute = stored[kind]["rescheduled"], type(sensor).execute.__wrapped__
    with driver.airflow():
        context["task_state_store"].set("sensor_wait", saved | {"wait": begun(saved["wait"], ago=601)})
        with pytest.raises(AirflowSensorTimeout):
            execute(sensor, context)
        context["task_state_store"].set("sensor_wait", saved | {"wait": begun(saved["wait"])})
        make_ready()
        assert keys(execute(sensor, context)) == RESULTS[kind]


def test_an_old_watcher_neither_fires_nor_ends(stored):
    path, arguments = stored["watcher"]
    trigger = resolve_name(path)(**arguments)
    assert "Watcher" in repr(trigger)
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(_first_event(trigger), 0.2))


def test_the_next_parse_replaces_an_old_watcher_and_the_change_is_not_missed(stored):
    make_ready()
    (old_path, old_arguments), (path, arguments) = stored["watcher"], watcher().serialize()
    assert path == old_path and arguments != old_arguments  # Airflow knows a watcher by these two.
    with Driver("deferred").airflow():
        assert event_of(path, arguments)["reason"]


@pytest.mark.parametrize(("version", "memo"), [(FORMAT, {"a": 1}), (FORMAT + 1, {})])
def test_a_wait_with_a_field_more_keeps_its_deadline(version, memo):
    wait = Wait(timeout=5, started=7, memo={"a": 1})
    loaded = Wait.loads(to_text(from_text(wait.dumps()) | {"format": version, "patience": 3}))
    assert loaded == Wait(timeout=5, started=7, memo=memo)


def test_the_event_of_a_later_release_makes_the_worker_poll_for_itself():
    driver, sensor, context = waiting("files")
    make_ready()
    kwargs = {"wait": Wait().dumps(), "event": {"format": FORMAT + 1, "wait": "?", "error": "moved:Error"}}
    with driver.airflow():
        assert keys(sensor.resume_execution("execute_complete", kwargs, context)) == ["new.json"]


def test_a_stored_check_keeps_its_types_and_is_the_same_in_every_process():
    packed = {"class": "c", "arguments": {"a": {"x", "y", "z", "w"}, "b": (1, [2]), "c": timedelta(1)}}
    assert load_check(json.loads(json.dumps(store_check(packed)))) == packed
    code = f"import datetime, {store_check.__module__} as m; print(m.store_check({packed!r}))"
    environment = os.environ | {"PYTHONPATH": str(RECORDS[1].parents[3])}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).strip() == str(
        store_check(packed)
    )

"""
A sensor finds the cursor that release 0.1 left on its asset, or release 0.2 in Variables, and moves it.

Each has "waiting" queued, and a command to retry the quarantined "bad". Release 0.1 wrote ``format_1/asset.json``, with
parts cut to 150 bytes.
"""

import asyncio
import contextlib
import itertools
import json
from pkgutil import resolve_name
from unittest import mock

import pytest
from airflow.sdk.serde import deserialize

from airflow_provider_sensors.admin import commands
from airflow_provider_sensors.admin.overview import overview
from airflow_provider_sensors.common.errors import CursorError
from airflow_provider_sensors.cursor.homes import ASSET_PREFIX
from airflow_provider_sensors.runtime.poll.watcher import Watcher
from airflow_provider_sensors.runtime.triggers import check
from airflow_provider_sensors.runtime.waiting.wait import Wait
from tests.cursor.migration.situations import FOLDER, RECORD
from tests.runtime.ownership.conftest import airflow, first_run, mode  # noqa: F401
from tests.runtime.waiting.sensors_at_upgrade import RECORDS, started
from tests.support.modes import MODES, _first_event
from tests.support.sources import DictHook
from tests.support.variables import Crash, JsonStore

# ruff: noqa: F811
WRITTEN = {
    "0.1": {"variables": {}, "asset": json.loads((FOLDER / "format_1" / "asset.json").read_text())},
    "0.2": json.loads(RECORD.read_text())["deployment"],
}
USERS = {"head": {"commit": "abc"}, "inbox": ["mail"], "journal": "mine", "last_look": 1}
#: Releases 0.1 and 0.2 both read a head with just these keys, and refuse its format.
REFUSED = {"head": {"format": 3, "commit": "moved", "root": []}}


@pytest.fixture(params=WRITTEN)
def release(request):
    return request.param


def install(airflow, release):
    DictHook.sources["moving"] = dict.fromkeys(["old", "bad", "done", "waiting"], "1")
    if release == "0.2":
        del DictHook.sources["moving"]["done"]
    airflow.dags["dag"] = {"s": {"hook": DictHook("moving")}}
    airflow.stores.variables.values = dict(WRITTEN[release]["variables"])
    airflow.stores.assets["cursor/dag/s"].values = values = dict(WRITTEN[release]["asset"])
    return values


@pytest.fixture
def asset(airflow, release):
    return install(airflow, release)


def left(airflow):
    """Return all that an earlier release would find."""
    on_asset = airflow.stores.assets["cursor/dag/s"].values.items()
    in_variables = airflow.stores.variables.names("airflow_sensors-")
    return {key: value for key, value in on_asset if not key.startswith(ASSET_PREFIX)} | dict.fromkeys(in_variables)


@pytest.mark.both_homes
@pytest.mark.parametrize("mode", MODES)
def test_it_moves_at_the_first_poll_and_leaves_a_head_that_old_releases_refuse(airflow, asset):
    assert set(airflow.look("s")) == {"bad", "waiting"}
    assert left(airflow) == REFUSED
    asset.clear()
    assert airflow.look("s") == {}


@pytest.mark.both_homes
@pytest.mark.parametrize("first_run", ["baseline"])
def test_a_crash_at_any_call_loses_nothing(airflow, release):
    for step in itertools.count():
        install(airflow, release)
        calls = itertools.count()

        def count(store, call, step=step, calls=calls):
            if next(calls) >= step:
                raise Crash

        with mock.patch.object(JsonStore, "_count", count), contextlib.suppress(Crash):
            airflow.look("s", finish=False)
            break
        assert {key: item["attempt"] for key, item in airflow.look("s").items()} == {"bad": 1, "waiting": 1}, step
        assert left(airflow) == REFUSED, step
        with airflow.store() as store:
            [tag] = store.cursors.tags()
            store.cursors.delete(tag.cursor)
        airflow.api.tasks.clear()
        airflow.api.runs.clear()
    assert step > 20


def test_until_then_users_see_it_and_a_command_moves_it(airflow, asset):
    before = left(airflow)
    seen = overview(airflow.seen("s"))
    assert (seen.waiting, seen.quarantined) == (2, 0)
    assert left(airflow) == before and not airflow.stores.variables.names("zz")
    commands.act(airflow.seen("s"), "dismiss", ["waiting"])
    assert list(airflow.look("s")) == ["bad"]
    assert left(airflow) == REFUSED


@pytest.mark.parametrize("is_asked", [True, False])
def test_a_trigger_wakes_the_task_to_move_it(airflow, asset, is_asked):
    for values in () if is_asked else (asset, airflow.stores.variables.values):
        for key in [key for key in values if key.endswith("inbox")]:
            del values[key]
    watcher = Watcher(hook=DictHook("moving"), asset="cursor/dag/s", dag_id="dag", task_id="s", baseline=False)
    assert watcher.poll(Wait(poke_interval=1)).done


@pytest.mark.both_homes
@pytest.mark.parametrize("mode", ["deferred"])
def test_a_task_that_was_deferred_before_the_upgrade_moves_it_and_delivers(airflow, asset, release, monkeypatch):
    monkeypatch.setattr(check, "HAND_BACK_AFTER", 0)
    stored = json.loads(RECORDS[int(release[-1])].read_text())["files"]
    (path, arguments), (method, kwargs) = stored["trigger"], stored["resume"]
    sensor, context = started(airflow, lambda: airflow.sensor("s"))
    event = asyncio.run(_first_event(resolve_name(path)(**deserialize(arguments)))).payload
    items = sensor.resume_execution(method, kwargs | {"event": event}, context)
    assert {item["partition_key"] for item in items} == {"bad", "waiting"}
    assert left(airflow) == REFUSED


@pytest.mark.parametrize("release", ["0.1"])
def test_a_damaged_one_is_reported_and_not_taken_for_none(airflow, asset):
    for key in [key for key in asset if key.startswith(f"part/{asset['head']['commit']}")]:
        del asset[key]
    with pytest.raises(CursorError, match="damaged"):
        airflow.look("s")


@pytest.mark.parametrize("mode", MODES)
def test_a_users_own_keys_on_the_asset_are_neither_read_nor_touched(airflow):
    (asset := airflow.stores.assets["inbox"].values).update(USERS)
    airflow.start(asset="inbox")
    assert list(airflow.look("s")) == ["waiting"]
    assert {key: value for key, value in asset.items() if not key.startswith(ASSET_PREFIX)} == USERS


@pytest.mark.parametrize("release", ["0.2"])
def test_a_move_from_variables_leaves_a_users_own_keys_too(airflow, asset):
    asset.update(USERS)
    assert set(airflow.look("s")) == {"bad", "waiting"}
    assert left(airflow) == USERS

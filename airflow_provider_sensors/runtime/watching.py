"""
Sets up the watcher of a change sensor with ``watch=True``, and reads the watcher's events in the run that they start.

``add_watcher`` runs when the DAG is parsed. It refuses a DAG that is not scheduled on the sensor's asset, and a hook
that cannot run in the triggerer. It also refuses templates in the hook and in ``code_version``, because a watcher runs
outside any DAG run. The watcher's polls are in ``poll/watcher.py``, and its trigger is in ``triggers/watcher.py``.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from airflow.sdk import AssetWatcher, XComArg

from airflow_provider_sensors.common.redaction import leaves
from airflow_provider_sensors.common.serializable import is_template, pack
from airflow_provider_sensors.runtime.change_hook import ChangeHook
from airflow_provider_sensors.runtime.triggers.watcher import ChangeWatcherTrigger
from airflow_provider_sensors.runtime.waiting.deferrable import require_deferrable
from airflow_provider_sensors.runtime.waiting.stored import store_check

if TYPE_CHECKING:
    from airflow.sdk import DAG, Context

    from airflow_provider_sensors.runtime.change_sensor import ChangeSensor
    from airflow_provider_sensors.runtime.source_hook import SourceHook


def add_watcher(sensor: ChangeSensor, dag: DAG) -> None:
    condition = getattr(dag.timetable, "asset_condition", None)
    scheduled = [asset for asset in _assets(condition) if getattr(asset, "name", None) == sensor.cursor_asset]
    if not scheduled:
        raise ValueError(
            f"watch=True needs a DAG that is scheduled on the sensor's asset: make an Asset, and pass it both as "
            f"schedule=[asset] to {dag.dag_id} and as asset=asset to {sensor.task_id}."
        )
    require_deferrable(sensor.source_hook, "watch=True", sensor.not_secret)
    _require_fixed(sensor.source_hook)
    require_no_template("code_version", sensor.code_version)
    if sensor.batch_window and type(sensor.source_hook).seen is not ChangeHook.seen:
        raise ValueError(
            "With watch=True and batch_window, a status that comes and goes within the window would be missed, as "
            'a watcher cannot store it. Use deferrable=True in a DAG with schedule="@continuous".'
        )
    arguments = {
        "asset": sensor.cursor_asset,
        "dag_id": dag.dag_id,
        "task_id": sensor.task_id,
        "conn_id": sensor.cursor_conn_id,
        "baseline": sensor.first_run == "baseline",
        "alerts": sensor.alert_policy(sensor.on_alert).settings,
        "expects_change": bool(sensor.expect_every or sensor.expect_by),
        "code_version": None if sensor.code_version in (None, "") else str(sensor.code_version),
        "batch_window": sensor.batch_window,
        "batch_size": sensor.max_items and sensor.max_items * (sensor.chunk_size or 1),
    }
    # This is what ``pack`` would give for a ``Watcher``, so ``arguments`` must match that class's constructor. Building
    # the watcher here would import the cursor and the task runner into DAG parsing.
    check = {
        "class": "airflow_provider_sensors.runtime.poll.watcher:Watcher",
        "arguments": arguments,
        "paths": [],
        "nested": {"hook": pack(sensor.source_hook)},
    }
    trigger = ChangeWatcherTrigger(store_check(check), sensor.poke_interval, sensor.fault_timeout)
    watcher = AssetWatcher(name=sensor.task_id, trigger=trigger)
    # The sensor's inlet may be a copy of the scheduled asset, and Airflow stores the watchers of the copy it sees last.
    inlets = [asset for asset in sensor.inlets if getattr(asset, "name", None) == sensor.cursor_asset]
    for asset in *scheduled, *inlets:
        asset.watchers = [*(each for each in asset.watchers if each.name != watcher.name), watcher]


def watcher_says(sensor: ChangeSensor, context: Context, name: str) -> str | None:
    """
    Return the latest text under the key ``name`` in the watcher's events that started this run.

    Return None if no event has such a text. Also return None after a clear or a retry, when the events are out of date.
    """
    by_asset: Any = context.get("triggering_asset_events", {}) if context["ti"].try_number == 1 else {}
    events = [event for each in by_asset.values() for event in each if event.asset.name == sensor.cursor_asset]
    payloads = [event.extra.get("payload") for event in sorted(events, key=lambda event: event.timestamp)]
    said = [payload.get(name) for payload in payloads if isinstance(payload, dict)]
    return next((each for each in reversed(said) if isinstance(each, str)), None)


def _assets(condition: object) -> list[Any]:
    inner = getattr(condition, "objects", None)
    return [condition] if inner is None else [asset for each in inner for asset in _assets(each)]


def _require_fixed(hook: SourceHook) -> None:
    for name, argument in hook.constructor_arguments().items():
        for _, value in leaves(argument):
            if hasattr(value, "constructor_arguments"):
                _require_fixed(value)
            elif isinstance(value, XComArg) or hook.is_templated(name):
                require_no_template(name, value)


def require_no_template(name: str, argument: object) -> None:
    if any(isinstance(value, XComArg) or is_template(value) for _, value in leaves(argument)):
        raise ValueError(
            f"With watch=True, {name!r} cannot be a template: the watcher runs outside any DAG run. "
            f"Give a fixed value, or use deferrable=True in a DAG on @continuous."
        )

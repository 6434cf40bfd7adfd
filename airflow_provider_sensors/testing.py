"""Test a sensor without an Airflow database."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import json
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, cast
from unittest import mock

from airflow.sdk.exceptions import AirflowSkipException

from airflow_provider_sensors.alerts.alert import Alert
from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.homes import InMemory, Owner, new_id
from airflow_provider_sensors.cursor.keys import locate
from airflow_provider_sensors.cursor.model import DONE, FAILED, SKIPPED, DownstreamTask, Item
from airflow_provider_sensors.cursor.sensor_store import OneCursor, SensorId, SensorStore, Store
from airflow_provider_sensors.cursor.snapshot import Snapshot
from airflow_provider_sensors.delivery.chunk_record import DROPPED, ChunkRecord, record_key
from airflow_provider_sensors.delivery.delivering import Run
from airflow_provider_sensors.delivery.outcomes import Recorder
from airflow_provider_sensors.delivery.runs import NOT_MAPPED, RAISED, Instances, Runs, Task
from airflow_provider_sensors.per_item.calls import Call
from airflow_provider_sensors.per_item.decorator import calls_of
from airflow_provider_sensors.runtime import airflow_stores
from airflow_provider_sensors.runtime.change_sensor import ChangeSensor, keys_of
from airflow_provider_sensors.runtime.check_sensor import CheckSensor
from airflow_provider_sensors.runtime.poll.host import Host
from airflow_provider_sensors.runtime.waiting.check import Check
from airflow_provider_sensors.runtime.waiting.wait import Wait

_WORK = DownstreamTask("work", mapped=True, per_item=True)


@contextlib.contextmanager
def temporary_cursors() -> Iterator[None]:
    """
    Give every change sensor a new cursor in memory, for the ``dag.test()`` calls inside the block.

    The calls share the cursors, which are gone when the block ends. No stored cursor is read or changed.

    .. code-block:: python

        with temporary_cursors():
            assert dag.test().state == "success"
    """
    variables, assets = InMemory(), defaultdict[str, InMemory](InMemory)

    def store_of(sensor: SensorId, *_: object) -> SensorStore:
        store = SensorStore(SensorId(sensor.dag_id, sensor.task_id, sensor.asset), variables, assets[sensor.asset], str)
        if not store.tag:  # Without a cursor, a sensor that has run in an earlier test would stop and ask for it.
            store.cursors.save(owner := Owner(new_id(), sensor.dag_id, sensor.task_id, sensor.asset))
            store.attest(owner.cursor)
            store.refresh()
        return store

    with mock.patch.object(airflow_stores, "SensorStore", store_of):
        yield


class _Runs(Runs):
    """Stands in for Airflow's runs, each of which has one mapped task after the sensor."""

    def __init__(self) -> None:
        self.open: dict[str, list[Any]] = {}
        self.ended: dict[str, list[str]] = {}
        self.records: dict[str, list[str]] = {}
        self.raised: dict[str, list[Any]] = {}

    def run_state(self, dag_id: str, run_id: str) -> str:
        return "running" if run_id in self.open else "failed" if "failed" in self.ended[run_id] else "success"

    def task_states(self, dag_id: str, run_id: str, task_ids: Sequence[str]) -> Mapping[str, Instances]:
        states = ["running"] if run_id in self.open else self.ended.get(run_id, [])
        return {task_ids[0]: {NOT_MAPPED: "success"}, _WORK.task_id: dict(enumerate(states))}

    def xcom(self, task: Task, key: str, index: int) -> Any:
        return self.records.get(key)

    def xcoms(self, task: Task, key: str) -> list[Any]:
        if key == RAISED:
            return self.raised.get(task.run_id, [])
        return [[index, 0] for index, state in enumerate(self.ended[task.run_id]) if state == "skipped"]

    def runs_in(self, dag_id: str, run_ids: Sequence[str], states: Sequence[str]) -> set[str]:
        return super().runs_in(dag_id, [each for each in run_ids if each in self.open or each in self.ended], states)


def _flat(slots: list[Any]) -> list[Any]:
    return [each for slot in slots for each in (slot if isinstance(slot, list) else [slot])]


class _Host(Host):
    ahead = 0.0

    def now(self) -> float:
        return time.time() + self.ahead


class SensorHarness:
    """
    Runs a sensor's own check on a store in memory. Assign to ``sensor`` to go on with an edited one.

    .. code-block:: python

        harness = SensorHarness(FileRequestSensor(task_id="files", path=tmp_path))
        assert [item["partition_key"] for item in harness.poke()] == ["a.json"]
        harness.finish(failed=["a.json"])

    :param sensor: Any sensor of this package.
    :param context: Values for its templates, such as ``{"ds": "2027-01-02"}``.
    """

    def __init__(self, sensor: CheckSensor, context: Mapping[str, Any] | None = None) -> None:
        self.sensor = sensor
        self.context = dict(context or {})
        self.store: Store = OneCursor()
        #: One line on what the last poll found, or why it found nothing.
        self.reason = ""
        #: The traceback of each key that failed in the last ``run()``.
        self.errors: dict[str, str] = {}
        #: Every alert that ``on_alert`` would have been given. The sensor's own notifiers are not called.
        self.alerts: list[Alert] = []
        self._runs, self._polls, self._ahead = _Runs(), 0, 0.0
        self._wait: Wait | None = None
        self._batches: dict[str, list[Any]] = {}

    def poke(self) -> Any:
        """Poll once, in a new run. Return the task's result, or [] if it would wait. Raise what would fail it."""
        self._polls += 1
        run_id, sensor = f"run_{self._polls}", self._rendered()
        wait = self._wait = self._wait or sensor.new_wait()
        wait.started = time.time()
        try:
            with sensor.skipping_as_asked(), contextlib.closing(self._check(sensor, run_id)) as check:
                found = wait.attempt(check.poll, sensor.log)
        except BaseException as error:
            self.reason, self._wait = str(error), None
            if isinstance(error, AirflowSkipException) and isinstance(sensor, ChangeSensor):
                return []
            raise
        self.reason = wait.reason
        if not found.done:
            wait.memo = json.loads(json.dumps(wait.memo))  # A reschedule stores it as JSON.
            return []
        self._wait = None
        if isinstance(sensor, ChangeSensor):
            self._runs.open[run_id] = [keys_of(slot) for slot in found.value]
            self._batches[run_id] = found.value
        return found.value

    def finish(self, failed: Collection[str] = (), skipped: Collection[str] = ()) -> None:
        """End the oldest open run. The tasks that have a key in ``failed`` fail, and in ``skipped`` skip themselves."""
        failing, skipping = ({keys} if isinstance(keys, str) else set(keys) for keys in (failed, skipped))
        keys = _flat(self._runs.open[self._oldest_run()])
        if strangers := (failing | skipping).difference(keys):
            raise ValueError(f"The oldest open run was not given {sorted(strangers)}.")
        outcomes = dict.fromkeys(skipping, SKIPPED) | dict.fromkeys(failing, FAILED)
        self._end([Call(n, outcomes.get(key, DONE), error="an error") for n, key in enumerate(keys)])

    def run(self, *steps: Any) -> dict[str, Any]:
        """
        End the oldest open run by running ``@task.per_item`` steps on its items, each on the values of the one before.

        Return the last step's value for each key that has one. ``errors`` then has the tracebacks.

        :param steps: Decorated functions, with ``.partial()`` if they need it, or their tasks from a DAG.
        """
        items = _flat(self._batches[self._oldest_run()])
        keys, values = [item["partition_key"] for item in items], dict(enumerate(copy.deepcopy(items)))
        calls = {n: Call(n) for n in values}
        for step in steps:
            made = {
                call.position: call
                for call in calls_of(step, values.items(), self.context, cast(ChangeSensor, self.sensor).ordered)
            }
            if any(call.outcome == FAILED for call in made.values()):  # What ended earlier says nothing of this step.
                calls |= {n: Call(n, DROPPED) for n, call in calls.items() if call.outcome == DONE}
            calls |= made
            values = {n: made[n].value for n in sorted(made) if made[n].value is not None}
        self.errors = {keys[n]: call.traceback for n, call in calls.items() if call.outcome == FAILED}
        self._end(list(calls.values()))
        return {keys[n]: value for n, value in values.items()}

    def _oldest_run(self) -> str:
        if not self._runs.open:
            raise ValueError("No run is open: the last polls delivered nothing, or their runs have been finished.")
        return next(iter(self._runs.open))

    def _end(self, calls: list[Call]) -> None:
        """Give the oldest open run one call for each item. They count one by one if the DAG has a per-item step."""
        run_id, rest, states = self._oldest_run(), iter(calls), []
        self._batches.pop(run_id, None)
        with contextlib.closing(self.store), self.store.open() as cursor:
            by_item = next(
                (each for each in cursor.open_deliveries if each.run_id == run_id and cursor.state.rules.per_item), None
            )
        for index, chunk in enumerate(self._runs.open.pop(run_id)):
            record = ChunkRecord()
            for position, call in enumerate(islice(rest, len(_flat([chunk])))):
                record.note(position, call.outcome, call.error, call.traceback, call.fatal)
            for position, (error, _) in record.errors.items():
                self._runs.raised.setdefault(run_id, []).append([index, error, position in record.fatal])
            if by_item:
                self._runs.records[record_key(by_item.id, _WORK.task_id, index)] = record.dumps()
            states.append(
                "failed" if record.errors else "skipped" if SKIPPED in record.outcomes.values() else "success"
            )
        self._runs.ended[run_id] = states

    def advance(self, seconds: float) -> None:
        """Let time pass for redeliveries, ``settle_time``, ``forget_after``, ``fault_timeout`` and alerts."""
        self._ahead += seconds
        if self._wait:
            self._wait.faulty_since -= seconds

    @property
    def rejected(self) -> dict[str, str]:
        """The entries that cannot be read, and why."""
        with self._as_of_now() as cursor:
            return Snapshot.of(cursor).rejected

    @property
    def quarantined(self) -> list[str]:
        """The keys that have used up their attempts, counting the runs that have been finished."""
        with self._as_of_now() as cursor:
            return [item.key for item in cursor.select(Item, "state = 'quarantined' ORDER BY quarantined_at, id")]

    def outcome(self, key: str) -> str:
        """Say how ``key`` ended: "succeeded", "skipped", "baseline" and so on, or else what state it is in."""
        with self._as_of_now() as cursor:
            cursor.write_objects()
            rows = locate(cursor, [key])[key]
        if not rows:
            raise KeyError(f"The sensor knows no key {key!r}.")
        return rows[0].outcome or rows[0].state

    @contextlib.contextmanager
    def _as_of_now(self) -> Iterator[Cursor]:
        """Open the cursor with the outcomes of the runs that have been finished. Nothing is stored."""
        with contextlib.closing(self.store), self.store.open() as cursor:
            Recorder(cursor, self._runs, time.time() + self._ahead).record_all()
            yield cursor

    def _rendered(self) -> CheckSensor:
        sensor = copy.copy(self.sensor)
        sensor.render_template_fields(cast(Any, {"params": dict(sensor.params), **self.context}))
        return sensor

    def _host(self, run_id: str) -> Host:
        host = _Host(self.store, self._runs, Run(self.sensor.dag_id, self.sensor.task_id, run_id, [_WORK]))
        host.ahead, host.notifiers = self._ahead, [lambda context: self.alerts.append(context["alert"])]
        return host

    def _check(self, sensor: CheckSensor, run_id: str) -> Check:
        if isinstance(sensor, ChangeSensor):
            sensor.prepare_template()
            # The one mapped task stands in for the runs of other DAGs too.
            rules = dataclasses.replace(sensor.rules(), run_dag="", partitions_to="")
            return sensor.check_on(self._host(run_id), rules)
        return sensor.make_check(cast(Any, {"run_id": run_id, **self.context}))

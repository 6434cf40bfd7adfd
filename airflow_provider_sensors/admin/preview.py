"""
Shows what a sensor's next poll would deliver, by running the real poll on a copy of its cursor in memory.

The poll reads the real source, but it stores nothing, moves no files, starts no runs and sends no alerts. A preview
imports the DAG file, so the API server must never run one. The command line calls ``from_file`` itself, and the API has
the triggerer call it through ``preview_trigger.py``.
"""

from __future__ import annotations

import contextlib
import copy
import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from airflow.sdk.exceptions import AirflowSkipException

from airflow_provider_sensors.admin.errors import Refused
from airflow_provider_sensors.admin.models import Preview, Rejection
from airflow_provider_sensors.common.errors import CursorError
from airflow_provider_sensors.common.redaction import error_line, hiding, safe_line, values_to_hide
from airflow_provider_sensors.compat.dags import open_bundle, parse_file, template_context
from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.directory import Directory
from airflow_provider_sensors.cursor.homes import InMemory, KeyValues
from airflow_provider_sensors.cursor.sensor_store import SensorId, SensorStore
from airflow_provider_sensors.cursor.snapshot import Snapshot
from airflow_provider_sensors.cursor.variables import VariablesHome
from airflow_provider_sensors.delivery.delivering import Run
from airflow_provider_sensors.delivery.runs import NOT_MAPPED, Instances, Runs
from airflow_provider_sensors.runtime.change_sensor import ChangeSensor
from airflow_provider_sensors.runtime.ownership.claim import Place
from airflow_provider_sensors.runtime.ownership.owner import Ownership
from airflow_provider_sensors.runtime.poll.host import Host
from airflow_provider_sensors.runtime.work import work_of

#: Finds the kind and name of a Variable or connection in Airflow's error for a missing one.
_MISSING = re.compile(r"\b(VARIABLE|CONNECTION)_NOT_FOUND: .*?(?:'(?:key|conn_id)': '|Variable )([^' ]+)")


class Facts(msgspec.Struct):
    """
    What a preview needs from Airflow's database, gathered by ``db/preview.py`` because the triggerer cannot query it.

    The methods implement the protocol ``Dags`` of ``runtime/ownership/claim.py``, by which the poll finds its cursor.
    """

    sensor: SensorId
    bundle: str
    file: str
    #: The run that fills the templates in, as JSON, and the run id under which the preview polls.
    dag_run: dict[str, Any]
    run_id: str
    #: Whether the sensor's task has returned a batch.
    delivered_before: bool = False
    #: The tasks of its DAG that have ended without failing in some run.
    ran_before: list[str] = []
    #: The DAG and task id of every change sensor, and the ids of the DAGs that were last seen in the sensor's file.
    sensors: list[tuple[str, str]] = []
    in_file: list[str] = []

    def place_of(self, dag_id: str, task_id: str) -> Place:
        if (dag_id, task_id) in self.sensors:
            return "this file" if dag_id in self.in_file else "elsewhere"
        return "left this file" if dag_id in self.in_file else "nowhere"

    def has_run(self, dag_id: str, task_id: str) -> bool:
        return dag_id != self.sensor.dag_id or task_id in self.ran_before

    def has_delivered(self, dag_id: str, task_id: str) -> bool:
        return self.delivered_before

    def is_outdated(self) -> bool:
        return False


class _Overlay(InMemory):
    """Reads an asset's real state, but keeps all writes in memory."""

    def __init__(self, asset: KeyValues) -> None:
        super().__init__()
        self._asset = asset

    def get(self, name: str, /) -> Any:
        return self.values[name] if name in self.values else self._asset.get(name)


class _Scratch(Directory):
    """A directory whose first home is in memory. The poll copies its cursor there, and never writes the original."""

    def __init__(self, real: Directory) -> None:
        super().__init__([VariablesHome(InMemory()), *real.homes])
        self.home.conn_id = real.home.conn_id

    def delete_copies(self, cursor: str) -> None:
        """Delete nothing, because the other copy is the real cursor."""


class _PreviewHost(Host):
    sends_metrics = moves_files = False

    def __init__(self, ownership: Ownership, runs: Runs, run: Run) -> None:
        super().__init__(ownership.store, runs, run)
        self._ownership = ownership

    def open_cursor(self) -> Cursor:
        cursor = self._ownership.open()
        if isinstance(self.runs, _StillRunning):
            cursor.state.unfinished = []  # The triggerer cannot ask whether the watched runs have been cleared.
        return cursor


class _StillRunning(Runs):
    """
    Reports every run as running, because the triggerer cannot ask how tasks have ended.

    ``db/preview.py`` has recorded the ended runs just before, so the deliveries that are still open stay open.
    """

    def run_state(self, dag_id: str, run_id: str) -> str:
        return "running"

    def task_states(self, dag_id: str, run_id: str, task_ids: Sequence[str]) -> Mapping[str, Instances]:
        return {task_id: {NOT_MAPPED: "running"} for task_id in task_ids}


def from_file(facts: Facts, store: SensorStore, runs: Runs | None = None) -> Preview:
    """
    Load the sensor from its DAG file, fill its templates in and preview its poll. The API server must not call this.

    :param runs: Airflow's runs, or None in the triggerer, which cannot read them.
    """
    task = copy.copy(_load_task(facts))  # As in a run, the DAG keeps the task that has the templates.
    try:
        task.render_template_fields(template_context(task, facts.dag_run))
    except Exception as error:
        missing = _MISSING.search(str(error))
        cause = f"the {missing[1].lower()} {missing[2]} is not defined" if missing else error_line(error)
        raise Refused(safe_line(f"The sensor's templates cannot be filled in: {cause}.")) from error
    return on_a_copy(facts, task, store, runs)


def _load_task(facts: Facts) -> ChangeSensor:
    try:
        bundle = open_bundle(facts.bundle)
    except Exception as error:
        raise Refused(safe_line(f"The DAG's bundle cannot be opened here: {error}")) from error
    bag = parse_file(bundle, facts.file)
    task = dag.task_dict.get(facts.sensor.task_id) if (dag := bag.dags.get(facts.sensor.dag_id)) else None
    if not isinstance(task, ChangeSensor):
        errors = [error.strip().rpartition("\n")[2] for error in bag.import_errors.values()]
        raise Refused(safe_line(" ".join([f"The sensor cannot be loaded from {facts.file}.", *errors])))
    return task


def on_a_copy(facts: Facts, task: ChangeSensor, store: SensorStore, runs: Runs | None) -> Preview:
    """Run the real poll of ``task``, whose templates have been filled in. It commits to a copy of the cursor."""
    scratch = copy.copy(store)
    scratch.cursors, scratch.asset, scratch.mirror = _Scratch(store.cursors), _Overlay(store.asset), None
    run = Run(task.dag_id, task.task_id, facts.run_id, work_of(task, task.done_when))
    host = _PreviewHost(Ownership(task, scratch, facts), runs or _StillRunning(), run)
    with hiding(values_to_hide(task.source_hook)), contextlib.closing(scratch):
        try:
            with contextlib.closing(task.check_on(host)) as check:
                found = check.poll(task.new_wait())
            reason, batch = found.reason, found.value or []
        except AirflowSkipException as skip:
            reason, batch = str(skip), []
        except Exception as error:
            cause = error if isinstance(error, CursorError) else error_line(error)
            raise Refused(f"The poll would fail. {cause}") from error
        with scratch.open() as cursor:
            rejected = Snapshot.of(cursor).rejected
        items = [item for each in batch for item in (each if isinstance(each, list) else [each])]
        return Preview(
            state="done",
            reason=safe_line(reason),
            count=len(items),
            items=[{name: value for name, value in item.items() if name != "run_key"} for item in items],
            rejected=[Rejection(key=key, why=why) for key, why in rejected.items()],
        )

"""
Tells a waiting change sensor when to *give way*, which means to skip so that another run of its DAG can start.

A sensor gives way in two cases. In a ``@continuous`` DAG, it gives way to a run that is queued, as after a clear. In a
DAG with several change sensors, called *peers*, it gives way when a peer has delivered or failed and only waiting
sensors keep the run open, because that peer cannot poll again until the next run. That run must be due. Only a worker's
poll skips the task: a trigger that finds a reason to give way just wakes the task.
"""

from __future__ import annotations

import time
from typing import Any

import msgspec
from airflow.sdk import Context

from airflow_provider_sensors.delivery.runs import ENDED, NOT_MAPPED
from airflow_provider_sensors.runtime import schedule
from airflow_provider_sensors.runtime.airflow_api import AirflowRuns
from airflow_provider_sensors.runtime.change_sensor import ChangeSensor
from airflow_provider_sensors.runtime.waiting import continuous
from airflow_provider_sensors.runtime.work import work_of

#: Seconds between two checks of the other sensors in the run. Each waiting sensor makes its own checks, so the sensors
#: of a large DAG check less often, and aim for this many checks a second in all.
_PEER_POLL, _CHECKS_PER_SECOND = 5, 10


class Peer(msgspec.Struct, array_like=True):
    """A change sensor of the DAG."""

    #: The sensor and the tasks downstream of it.
    holds_up: list[str]
    #: The other change sensors whose skip would also skip a task that this sensor's items need.
    needs: list[str]


class GivingWay(msgspec.Struct, omit_defaults=True):
    """What a sensor must know of its DAG to give way. The triggerer has no DAG, and gets these facts as JSON."""

    dag_id: str
    run_id: str
    #: A ``@continuous`` DAG has room for one run, so a run that is cleared waits for this one.
    is_continuous: bool = False
    #: All change sensors and all tasks of the DAG, if it has several change sensors.
    peers: dict[str, Peer] = {}
    task_ids: list[str] = []
    #: Under a time schedule, when the next run is due. The sensor gives way to no peer before then. Otherwise 0.
    next_run_at: float = 0
    #: Whether the schedule has no further run, so that only a user can start another.
    is_last_run: bool = False

    @classmethod
    def from_memo(cls, memo: dict[str, Any]) -> GivingWay | None:
        return msgspec.convert(memo.get(continuous.GIVING_WAY), GivingWay | None)

    @classmethod
    def of(cls, sensor: Any, context: Context) -> GivingWay | None:
        """Collect the facts, or return None if the change sensor ``sensor`` never has to give way."""
        # A sensor that reads by the run's date gives way to no other sensor, as no later run would read that date.
        tasks = sensor.dag.tasks if sensor.get_dag() and not sensor.is_dated() else []
        others = [task for task in tasks if isinstance(task, ChangeSensor) and task.task_id != sensor.task_id]
        found = cls(sensor.dag_id, context["ti"].run_id, continuous.is_continuous(sensor))
        if others:
            found.peers, found.task_ids = _peers([sensor, *others]), sensor.dag.task_ids
            due = schedule.next_run_at(sensor, context.get("dag_run"))
            found.next_run_at, found.is_last_run = due or 0, due is None
        return found if others or found.is_continuous else None

    @property
    def interval(self) -> float:
        """The seconds between two calls of ``to_whom`` in the triggerer."""
        if not self.peers:
            return continuous.QUEUE_POLL
        return min(continuous.QUEUE_POLL, max(_PEER_POLL, len(self.peers) / _CHECKS_PER_SECOND))

    def to_whom(self) -> str:
        """Say in words what the sensor should give way to just now, or return "" if it may go on waiting."""
        runs = AirflowRuns()
        if self.is_continuous and runs.count_runs(self.dag_id, ["queued"]):
            return "a run that is queued"
        if self.peers and self._is_next_run_due(runs) and (peer := self._finished_peer(runs)):
            return f"the next run, as {peer} has had its turn and only waiting sensors are left"
        return ""

    def _is_next_run_due(self, runs: AirflowRuns) -> bool:
        if self.is_last_run:
            return runs.count_runs(self.dag_id, ["queued", "running"]) > 1
        return time.time() >= self.next_run_at

    def _finished_peer(self, runs: AirflowRuns) -> str | None:
        """
        Name a sensor that has delivered or failed, and so cannot poll again until the next run.

        Return None if delivered items need a sensor that is still waiting. Also return None until every task has
        ended, apart from the waiting sensors and their downstream tasks.
        """
        # While all sensors wait, one count spares each of them the states of all the others.
        if not runs.count_tasks(self.dag_id, None, ["success", "failed"], self.run_id):
            return None
        sensors = runs.task_states(self.dag_id, self.run_id, list(self.peers))
        states = {task_id: instances.get(NOT_MAPPED) for task_id, instances in sensors.items()}
        delivered = [task_id for task_id, state in states.items() if state == "success"]
        failed = [task_id for task_id, state in states.items() if state == "failed"]
        waiting = {task_id for task_id, state in states.items() if state not in ENDED}
        if not (delivered or failed) or any(waiting.intersection(self.peers[task_id].needs) for task_id in delivered):
            return None
        held_up = {each for task_id in waiting for each in self.peers[task_id].holds_up}
        others = runs.task_states(self.dag_id, self.run_id, [each for each in self.task_ids if each not in held_up])
        have_ended = all(ENDED.issuperset(instances.values()) for instances in others.values())
        return (delivered + failed)[0] if have_ended else None


def _peers(sensors: list[Any]) -> dict[str, Peer]:
    skipped = {sensor.task_id: _skipped_with(sensor) for sensor in sensors}
    peers = {}
    for sensor in sensors:
        work = {step.task_id for step in work_of(sensor, sensor.done_when) if step.required}
        needs = [other for other, tasks in skipped.items() if other != sensor.task_id and tasks & work]
        peers[sensor.task_id] = Peer([sensor.task_id, *sorted(sensor.get_flat_relative_ids(upstream=False))], needs)
    return peers


def _skipped_with(task: Any) -> set[str]:
    """Name ``task`` and the tasks that run only if it succeeds."""
    found, unvisited = {task.task_id}, [task]
    while unvisited:
        for after in unvisited.pop().downstream_list:
            if after.task_id not in found and (after.trigger_rule == "all_success" or after.upstream_task_ids <= found):
                found.add(after.task_id)
                unvisited.append(after)
    return found

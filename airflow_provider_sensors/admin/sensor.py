"""
Defines ``Sensor``, through which the command line, the API and the page read and change one sensor's cursor.

A ``Sensor`` is not the operator: ``db/catalog.py`` builds it from Airflow's database, without the DAG file. Both
``read`` and ``change`` first record the outcomes of the runs that have ended, but only ``change`` commits. Both start
again if another writer gets in first, so the function that they are given may be called more than once.
"""

from __future__ import annotations

import contextlib
import random
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import TypeVar

from airflow_provider_sensors.admin.errors import Refused
from airflow_provider_sensors.admin.store import move_home
from airflow_provider_sensors.admin.view import CursorView, MayReadLogs
from airflow_provider_sensors.common.errors import CursorConflict
from airflow_provider_sensors.cursor.sensor_store import SensorStore
from airflow_provider_sensors.delivery.runs import Runs

T = TypeVar("T")
_TRIES = 6


@dataclass(kw_only=True)
class Sensor:
    dag_id: str
    task_id: str
    store: SensorStore
    runs: Runs
    #: The sensor's ``max_attempts`` as Airflow last parsed it. With None, the value that the cursor stores applies.
    max_attempts: int | None = None
    may_read_logs: MayReadLogs = lambda dag_ids, assets: True
    paused: bool = False
    #: The ids of all DAGs that are no longer in any DAG file.
    removed_dags: Collection[str] = ()
    #: The id of the watcher's trigger, or None if the sensor has no watcher.
    watcher: int | None = None
    #: What keeps the sensor from polling, such as a scheduler that is down, or "" if nothing does.
    obstacle: str = ""
    #: The state, run id and end time of the sensor's task instance: the instance that is going to poll or, if there is
    #: none, the instance in the DAG's latest run. ``ended_at`` is 0 if that instance has no end time.
    task_state: str | None = None
    run_id: str | None = None
    ended_at: float = 0

    @property
    def removed(self) -> bool:
        return self.dag_id in self.removed_dags

    def read(self, question: Callable[[CursorView], T], show_progress: bool = True) -> T:
        """
        Answer ``question`` from one version of the cursor. Nothing is stored.

        :param show_progress: Whether an item whose tasks have finished shows as finished while its run goes on. False
            shows the cursor as ``change`` would find it.
        """
        try:
            with self.view() as view:
                view.record_outcomes(self.max_attempts)
                if show_progress:
                    view.show_progress()
                return question(view)
        # Another writer, such as a poll, is recording the same outcomes. So answer from the cursor as it is stored.
        except CursorConflict:
            return self.until_unopposed(question)

    def change(self, edit: Callable[[CursorView], T]) -> T:
        """Record the outcomes of the runs that have ended, apply ``edit``, and commit both."""

        def commit(view: CursorView) -> T:
            view.record_outcomes(self.max_attempts)
            result = edit(view)
            view.cursor.commit()
            return result

        with contextlib.suppress(CursorConflict):  # A conflict means that a poll is moving the cursor.
            move_home(self.store)
        return self.until_unopposed(commit)

    def until_unopposed(self, attempt: Callable[[CursorView], T]) -> T:
        """Give ``attempt`` the cursor as it is stored, and start again whenever another writer overtakes it."""
        for tries in range(_TRIES):
            with contextlib.suppress(CursorConflict), self.view() as view:
                return attempt(view)
            time.sleep(random.uniform(0, 0.1 * 2**tries))  # Writers that start again together would meet again.
        raise Refused("The sensor is changing its cursor just now. Try again.")

    @contextlib.contextmanager
    def view(self) -> Iterator[CursorView]:
        with contextlib.closing(self.store), self.store.open() as cursor:
            yield CursorView(cursor, self.runs, self.may_read_logs)

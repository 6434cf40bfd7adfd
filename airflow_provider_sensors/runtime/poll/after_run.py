"""
Lets the last task of a run commit the outcomes and do the clean-ups, so that they need not wait for the next poll.

``task_notes.py`` calls this module once it has recorded the outcomes. The task does the clean-ups only if it has the
sensor's queue, executor and user, the sensor still points at the same source, and no downstream task starts another DAG
without waiting for it. The next poll does any clean-up that the task leaves.
"""

from __future__ import annotations

import contextlib
import time
from typing import Any

from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.runtime.change_sensor import ChangeSensor
from airflow_provider_sensors.runtime.poll.host import Host
from airflow_provider_sensors.runtime.poll.source import SourceReader
from airflow_provider_sensors.runtime.work import only_hands_over

#: After this many seconds, the task starts no further round of clean-ups. By default, Airflow kills a task's process 20
#: seconds after its success.
_TIME_LIMIT = 10
#: The seconds of the lease. The task ends the lease early, unless it is killed or its clean-ups raise an error.
_LEASE = 30
#: A task that differs from the sensor in any of these may run where the sensor's folders are out of reach.
_PLACEMENT = ("queue", "executor", "executor_config", "run_as_user")


def _sensor_for_clean_up(sensor: ChangeSensor, ti: Any, cursor: Cursor) -> ChangeSensor | None:
    """Return the sensor with its templates filled in if ``ti`` should do the clean-ups, and otherwise None."""
    due = cursor.summary.clean_up_due
    # None means that no clean-up is scheduled. Zero marks a clean-up as under way, so a poll may be moving its files.
    if due is None or not 0 < due <= time.time():
        return None
    if any(getattr(sensor, name) != getattr(ti.task, name) for name in _PLACEMENT):
        return None
    if any(map(only_hands_over, sensor.get_flat_relatives(upstream=False))):
        return None  # The DAG that has just been started may need the files.
    rendered = sensor.prepare_for_execution()
    rendered.render_template_fields(ti.get_template_context())
    # A later run may have pointed the sensor at another folder.
    return rendered if cursor.source and cursor.source.label == rendered.source_hook.source else None


def commit_and_clean_up(sensor: ChangeSensor, ti: Any, cursor: Cursor, host: Host) -> None:
    """
    Commit the outcomes that the caller has recorded, and then do the clean-ups if this task can.

    The task takes a lease, which is a time until which polls leave the clean-ups to it. The lease is in the same commit
    as the outcomes, so that no watcher starts a run for the clean-ups.
    """
    try:
        rendered = _sensor_for_clean_up(sensor, ti, cursor)
        if rendered:
            cursor.state.clean_up_lease = time.time() + _LEASE
    finally:
        cursor.commit()
    if rendered:
        with contextlib.closing(rendered.source_hook) as hook:
            reader = SourceReader(hook, host, cursor.state.rules, rendered.log)
            reader.read_and_clean_up(cursor, until=time.monotonic() + _TIME_LIMIT)
            cursor.state.clean_up_lease = 0
            cursor.commit()
            hook.committed(cursor.source.version if cursor.source else None)

"""
Asks a DAG's timetable when its next run is due, for ``runtime/schedule.py``.

The Task SDK's timetables only describe a schedule, so the timetable is first converted to the scheduler's own class.
"""

from __future__ import annotations

import contextlib
from typing import Any


def next_run_at(dag: Any, dag_run: Any) -> float | None:
    """
    Return the time of the scheduled run that follows ``dag_run``, even if that time is past, or None if none does.
    """
    from airflow.sdk.timezone import coerce_datetime
    from airflow.serialization.encoders import coerce_to_core_timetable
    from airflow.timetables.base import DagRunInfo, DataInterval, TimeRestriction

    timetable, run_after = coerce_to_core_timetable(dag.timetable), coerce_datetime(dag_run.run_after)
    start, end = dag_run.data_interval_start, dag_run.data_interval_end
    interval = DataInterval(coerce_datetime(start or run_after), coerce_datetime(end or run_after))
    if start is None:
        with contextlib.suppress(NotImplementedError):  # A user's own timetable need not have this method.
            interval = timetable.infer_manual_data_interval(run_after=run_after)
    last = DagRunInfo(run_after, interval, coerce_datetime(dag_run.partition_date), dag_run.partition_key)
    limits = TimeRestriction(coerce_datetime(dag.start_date), coerce_datetime(dag.end_date), catchup=True)
    following = timetable.next_dagrun_info_v2(last_dagrun_info=last, restriction=limits)
    return following.run_after.timestamp() if following else None

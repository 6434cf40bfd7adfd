"""
Works out when a change sensor must next poll even if its source does not change.

An idle poll and the trigger both use that time to limit their wait. ``next_due`` runs no query on a committed cursor,
so the trigger can call it after closing the cursor. The due times of alerts are not included: ``alerts/announcing.py``
has them.
"""

from __future__ import annotations

from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.model import ASKED, NEW_CODE


def next_due(cursor: Cursor) -> float | None:
    """
    Return the earliest time for a delivery, a trial, a clean-up, a further scan or a check on a partition's run.

    A time in the past, such as 0, means at once. None means that nothing is scheduled. The time is never before the end
    of the clean-up lease, because polls do nothing until then.
    """
    summary, source = cursor.summary, cursor.source
    delivery = summary.due
    if source and source.confirm_at is None and NEW_CODE in summary.redeliver:
        delivery = 0
    times = [
        None if delivery is None else max(delivery, cursor.state.resume_at),
        0 if ASKED in summary.redeliver else None,
        summary.trial_due,
        summary.clean_up_due,
        *(each.check_at for each in cursor.open_deliveries),
        *([source.rescan_at, source.confirm_at] if source else []),
    ]
    first = min((time for time in times if time is not None), default=None)
    return None if first is None else max(first, cursor.state.clean_up_lease)

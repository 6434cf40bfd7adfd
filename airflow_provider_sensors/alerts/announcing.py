"""
Decides which alerts are due, and queues them in the cursor for ``sending.py``.

It compares the sensor's incidents with ``alerts.told``, which records the incidents that have been announced. A new
incident gets one alert, and gets another only if further keys join it. Incidents that have ended share one "recovered"
alert. A sensor without ``on_alert`` queues nothing.
"""

from __future__ import annotations

import math

from airflow_provider_sensors.alerts import incidents
from airflow_provider_sensors.alerts.incidents import Incident
from airflow_provider_sensors.alerts.policy import Policy
from airflow_provider_sensors.cursor.alert_state import AlertState, Cause, Kind, Told, Unsent
from airflow_provider_sensors.cursor.cursor import Cursor

#: Keys that join an incident are gathered into one further alert. The silence before that alert is as long as the
#: incident had lasted at the previous alert, within these limits in seconds.
_SHORTEST_SILENCE, _LONGEST_SILENCE = 3_600, 86_400
#: Beyond this many unsent alerts, the oldest are dropped.
_MOST_UNSENT = 20
_RECOVERIES: dict[Cause, str] = {
    "source": "polls succeed again",
    "work": "the items that were failing have been finished",
    "run_dag": "items no longer wait for their DAG",
    "order": "the keys are no longer blocked",
    "clean_up": "clean-ups no longer fail",
    "overdue": "no change is overdue any more",
    "incomplete": "nothing stays incomplete any more",
    "quarantined": "nothing is quarantined any more",
    "rejected": "nothing is rejected any more",
}


def note_settings(alerts: AlertState, policy: Policy, now: float) -> None:
    """Copy the sensor's alert arguments to the cursor for the page and the triggers, and update ``expected_at``."""
    if alerts.expected_at is None or alerts.settings != policy.settings:
        alerts.expected_at = policy.expected_at(alerts.changed_at, now)
    alerts.settings, alerts.notifies = policy.settings, policy.notifies
    alerts.fault_timeout, alerts.stuck_after = policy.fault_timeout, policy.stuck_after


def review(cursor: Cursor, now: float) -> None:
    """
    Queue the alerts that are due. The caller's next commit stores both the alerts and the changes that caused them.
    """
    alerts, foreseen = cursor.state.alerts, list(incidents.foreseen(cursor, now))
    alerts.seen = {each.cause: each.since for each in foreseen}
    if not alerts.notifies:
        alerts.told, alerts.unsent = {}, []
        return
    present = {each.cause: each for each in foreseen if each.starts <= now}
    if recovered := [cause for cause in list(alerts.told) if cause not in present and _close(cursor, cause)]:
        _queue(alerts, "recovered", "; ".join(_RECOVERIES[cause] for cause in recovered), [], now)
    for incident in present.values():
        if _due(cursor, incident) <= now:
            _announce(cursor, incident, now)


def next_due(cursor: Cursor, now: float) -> float | None:
    """
    Return when a worker will have an alert to send even if nothing changes, or None. The time may be in the past.

    This reads only the cursor's state and summary, so a trigger can call it on a closed cursor.
    """
    alerts = cursor.state.alerts
    times = [_due(cursor, each) for each in incidents.foreseen(cursor, now)]
    if "quarantined" in alerts.told and not cursor.summary.quarantined and cursor.summary.last_quarantined_at is None:
        times.append(0)  # The last task of a run has recorded the recovery, and only a poll can announce it.
    first = min([*times, alerts.retry_at if alerts.unsent else math.inf])
    return first if alerts.notifies and first < math.inf else None


def _close(cursor: Cursor, cause: Cause) -> bool:
    """
    Forget an announced incident that is no longer present, and say whether it deserves a "recovered" alert.

    The incident is kept while its items are still being tried. An incident of failing tasks is forgotten with no such
    alert if its items have ended in final quarantine.
    """
    told, unfinished = cursor.state.alerts.told, []
    if cause == "quarantined" and cursor.summary.last_quarantined_at is not None:
        return False  # The quarantined items are having a further attempt.
    if cause == "work" and cursor.state.item_count:
        if told[cause].successes == cursor.state.successes:
            return False  # Nothing has succeeded. The failing items have only been replaced by newer versions.
        # Another item has succeeded, but the items that were failing may not have.
        unfinished = cursor.column(
            """SELECT DISTINCT is_final FROM items WHERE cursor_id = :cursor
            AND why <> '' AND state <> 'clean_up' AND since <= :told AND delivered_at >= :since""",
            told=told[cause].at,
            since=told[cause].since,
        )
        if not all(unfinished):
            return False
    del told[cause]
    _store_named(cursor, cause, set())
    return not unfinished


def _due(cursor: Cursor, incident: Incident) -> float:
    """Return when the next alert about an incident is due, or infinity if no further alert is foreseen."""
    if (told := cursor.state.alerts.told.get(incident.cause)) is None:
        return incident.starts
    # If the version has changed, keys may have joined already. Otherwise the next key joins at ``grows_at``, if ever.
    new_keys_at = (told.grows_at or math.inf) if told.version == _version(cursor, incident.cause) else 0
    lasted = told.at - max(incident.since, incident.starts)
    return max(new_keys_at, told.at + min(max(lasted, _SHORTEST_SILENCE), _LONGEST_SILENCE))


def _version(cursor: Cursor, cause: Cause) -> str:
    """Return a text that changes whenever keys may have joined an incident."""
    if cause == "quarantined":
        return str(cursor.summary.last_quarantined_at)
    return cursor.source.open_digest if cause in ("rejected", "incomplete") and cursor.source else ""


def _announce(cursor: Cursor, incident: Incident, now: float) -> None:
    """Queue an alert for a new incident, or for the keys that have joined an old one, if any have."""
    alerts, cause = cursor.state.alerts, incident.cause
    members = list(incidents.members(cursor, cause))
    present = [each for each in members if each.starts <= now]
    is_first = cause not in alerts.told
    told = alerts.told.setdefault(cause, Told(now, since=incident.since, successes=cursor.state.successes))
    named = set(cursor.column("SELECT digest FROM alerts WHERE cursor_id = :cursor AND cause = :cause", cause=cause))
    new = [each for each in present if is_first or each.digest not in named]
    if new or is_first:
        more = "" if is_first else f", of which {len(new):,} new"
        shown = incidents.naming(incident._replace(message=incident.message + more), new).with_error()
        _queue(alerts, incident.kind, shown.message, list(shown.keys), now)
        told.at = now
    _store_named(cursor, cause, {each.digest for each in present})
    told.version = _version(cursor, cause)
    told.grows_at = min((each.starts for each in members if each.starts > now), default=None)


def _store_named(cursor: Cursor, cause: Cause, digests: set[int]) -> None:
    """Replace the digests of the keys that the alerts about an incident have covered."""
    cursor.change("DELETE FROM alerts WHERE cursor_id = :cursor AND cause = :cause", cause=cause)
    cursor.insert_rows("alerts", ("cause", "digest"), [(cause, each) for each in sorted(digests)])


def _queue(alerts: AlertState, kind: Kind, message: str, keys: list[str], now: float) -> None:
    alerts.unsent = [*alerts.unsent, Unsent(now, kind, message, keys)][-_MOST_UNSENT:]
    alerts.retry_at = 0

"""
Turns rows of the cursor's SQL view ``keys`` into the ``Key`` models that users see.

Each model says in words why the key is in its state, and what will happen to it next. The lists of keys, a key's
history and the refusal of a command all use these words.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from airflow_provider_sensors.admin.models import Key
from airflow_provider_sensors.admin.view import SHOWN_AS, CursorView
from airflow_provider_sensors.admin.words import duration
from airflow_provider_sensors.cursor.database import short
from airflow_provider_sensors.cursor.keys import KeyRow
from airflow_provider_sensors.cursor.model import FOLLOWING, IN_FLIGHT, QUARANTINED, RETURN, Item
from airflow_provider_sensors.sources.files.cleanup.jobs import DeliveredUpload

_OUTCOME_IN_WORDS = {
    "succeeded": "its tasks succeeded",
    "skipped": "its mapped task skipped it",
    "handed_over": "it was handed over, and Airflow cannot tell how its run ended",
    "dismissed": "a user gave it up",
    "baseline": "it was in the baseline",
    "no_delivery": "no delivery of it is on record: its change called for none, or was long ago",
}


def explain(view: CursorView, rows: list[KeyRow]) -> list[Key]:
    """Return a ``Key`` for each row, in the same order. Its error is left out unless the user may read the logs."""
    cursor, explained = view.cursor, []
    items = {item.id: item for item in cursor.select(Item, "id IN :ids", ids=[row.item or 0 for row in rows])}
    members = defaultdict(list)
    for key, is_gone, name in cursor.query(
        """SELECT key, state = 'vanished', COALESCE(long_name, name) FROM present_entries
        WHERE cursor_id = :cursor AND key IN :keys""",
        keys=[short(row.key) for row in rows],
    ):
        members[key, is_gone].append(name)
    for row in rows:
        item, delivery = items.get(row.item or 0), view.deliveries.get(row.delivery)
        names = [entry.name for entry in item.entries] if item else members[short(row.key), row.state == "vanished"]
        fields: dict[str, Any] = row._asdict() | {
            "why": _about_item(view, item) if item else _about_entry(view, row),
            "outcome": SHOWN_AS.get(row.outcome or "", row.outcome),
            "error": view.if_allowed(row.error),
            "entries": sorted({*names} - {row.key}),
        }
        if delivery:
            fields.update(dag_id=delivery.dag_id, run_id=delivery.run_id)
        explained.append(Key(**fields))
    return explained


def _about_item(view: CursorView, item: Item) -> str:
    """Explain the state of a key that has an unfinished item."""
    if item.state == QUARANTINED:
        failure = f"{item.why} in attempt {item.failures}" if item.failures else item.why
        return f"{failure}{_moved_to(item)}; {_next_trial(view, item)}"
    if item.state == IN_FLIGHT:
        why = f"{item.shown_change}; attempt {item.failures + 1}"
    elif item.state != FOLLOWING:
        why = f"{item.why or item.shown_change}; {_next_attempt(view, item)}"
    elif (item.source, item.key) in view.incomplete_keys:
        why = f"{item.why or item.shown_change}; it waits until its newer version is complete"
    elif item.change in view.cursor.state.rules.changes or item.due:
        why = f"{item.shown_change}; it follows the run that has its key"
    else:
        why = f"{item.shown_change}; it is delivered only if the run that has its key fails"
    if item.group_limit:
        why += f"; its group was split to find the bad item, so it goes in a group of at most {item.group_limit:,}"
    return why


def _moved_to(item: Item) -> str:
    """Say where ``quarantine_to`` has put an item's first file, which gets another name there if its own is taken."""
    upload = DeliveredUpload.of(item) if item.clean_up == RETURN else None
    return f"; it was moved to {upload.root.rstrip('/')}/{min(upload.files)}" if upload and upload.files else ""


def _next_attempt(view: CursorView, item: Item) -> str:
    due_in, grace = max(item.due - view.now, 0), view.grace_periods.get(short(item.key), 0) - view.now
    if grace >= due_in:
        return f"it is in its grace period for {duration(grace)} more, as an earlier run's task may still be running"
    if not item.due:
        return "not delivered yet"
    return f"attempt {item.failures + 1} is due{f' in {duration(due_in)}' if due_in else ''}"


def _next_trial(view: CursorView, item: Item) -> str:
    if item.key in view.returning_keys:
        return "it is tried again once its files are back from quarantine_to"
    if item.is_final:
        return "it is not tried again until it changes or you retry it"
    words = "it is tried again when another item succeeds"
    if (due := view.cursor.summary.trial_due) is None:
        return words
    when = f"in {duration(due - view.now)}" if due > view.now else "at the next poll"
    return f"{words}, or on its turn in the hourly trials, of which the next is {when}"


def _about_entry(view: CursorView, row: KeyRow) -> str:
    """Explain the state of a key that has no item in that state, such as a rejected or a finished key."""
    source, outcome = view.cursor.source, row.outcome or ""
    ending = _OUTCOME_IN_WORDS.get(outcome, f"its delivery ended as {SHOWN_AS.get(outcome, outcome)}")
    match row.state:
        case "rejected":
            return row.why
        case "settling":
            return f"it is waiting for {row.why}"
        case "in_flight":
            return "a run that was cleared, or began before a reset, is working on it"
        case "waiting":
            return "a user has retried it; the next poll reads it again"
        case "vanished" if outcome:
            return f"{row.why or 'archived or deleted'}; last delivered as {row.change}; {ending}"
        case "vanished" if source and source.confirm_at is not None:
            return "gone from the source; a later poll has to confirm the latest removals"
        case "vanished":
            return "gone from the source; it is not new if it returns unchanged"
    why = ending if outcome in ("baseline", "no_delivery") else f"{row.change}; {ending}"
    if row.fingerprint and source and source.fingerprint_is:
        return f"its {source.fingerprint_is} is {row.fingerprint}; {why}"
    return why

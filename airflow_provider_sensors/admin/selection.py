"""
Works out which keys a retry or a dismissal applies to, and describes its effect, for ``admin/commands.py``.

This module changes nothing. A key that the user names must be in a state that the action applies to, or the whole
request is refused. There are two exceptions: a retry leaves out a key in flight with a note, and a dismissal may name a
rejected or settling key that blocks an ordered sensor. Filters select only among the states that the action applies to,
and are refused if they match nothing.
"""

from __future__ import annotations

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Literal

import msgspec

from airflow_provider_sensors.admin.errors import Invalid, Refused
from airflow_provider_sensors.admin.history import find
from airflow_provider_sensors.admin.keys import explain
from airflow_provider_sensors.admin.listing import keys_in
from airflow_provider_sensors.admin.models import Result, Selection
from airflow_provider_sensors.admin.sensor import Sensor
from airflow_provider_sensors.admin.view import CursorView
from airflow_provider_sensors.admin.words import counted, timestamp
from airflow_provider_sensors.common.plain import xcom_problem
from airflow_provider_sensors.cursor.database import short
from airflow_provider_sensors.cursor.snapshot import Snapshot
from airflow_provider_sensors.delivery.commands import listed, pending_retries, to_dismiss
from airflow_provider_sensors.runtime.poll.report import trouble
from airflow_provider_sensors.sources.statuses.condition import Condition

Action = Literal["retry", "dismiss"]
#: The states of the keys on which each action has an effect.
ACTS_ON = {"retry": ("quarantined", "waiting", "done"), "dismiss": ("quarantined", "waiting")}


def plan(sensor: Sensor, view: CursorView, action: Action, selection: Selection) -> tuple[dict[str, str], Result]:
    """Return the keys to act on, each with the state in which it was selected, and what to tell the user."""
    states = dict[str, str]()
    for key, state in _selected(sensor, view, action, selection):
        states.setdefault(key, state)
    notes = list(_leave_out_of_retry(view, states)) if action == "retry" else []
    keys, finished = list(states), list(states.values()).count("done")
    unprocessed = len(keys) - finished
    if action == "dismiss":  # A key may have a quarantined item for each of several dates.
        items = to_dismiss(view.cursor, keys, waiting_among(states))
        unprocessed += len(items) - len({item.key for item in items})
    consequences = {
        f"{counted(finished, f'finished {view.noun}')} will be processed again.": finished,
        f"{counted(unprocessed, f'unprocessed {view.noun}')} will be "
        + ("tried now." if action == "retry" else "skipped until the next change."): unprocessed,
    }
    return states, Result(
        asked=f"{action} {listed(keys) or 'nothing more'}",
        keys=len(keys),
        consequence=" ".join(words for words, count in consequences.items() if count),
        note=" ".join(notes) or None,
    )


def waiting_among(states: dict[str, str]) -> set[str]:
    return {key for key, state in states.items() if state == "waiting"}


def _selected(sensor: Sensor, view: CursorView, action: Action, selection: Selection) -> Iterator[tuple[str, str]]:
    """Yield each selected key with its state. A key may be yielded more than once."""
    usable, pattern, blocker = ACTS_ON[action], selection.pattern, view.cursor.summary.blocker
    either = f"{', '.join(usable[:-1])} or {usable[-1]}"
    has_filters = selection.search.strip() or selection.error or selection.states or pattern
    if not (selection.keys or has_filters or selection.quarantined):
        raise Invalid(f"Say what to {action}: keys, a search, a state or a pattern.")
    if problem := xcom_problem([*selection.keys, pattern]):
        raise Invalid(f"The keys cannot be selected by this: its {problem}.")
    for name, rows in find(sensor, view, selection.keys).items():
        # A retry of a key in flight is no mistake: an earlier retry may have started that run.
        row = next((row for row in rows if row.state in usable), rows[0])
        # With ``ordered=True``, the key that keeps later keys waiting can be dismissed even if it has no item.
        is_blocking = (
            action == "dismiss" and blocker is not None and blocker.key == row.key and row.state != "in_flight"
        )
        if row.state not in usable and not is_blocking and (action, row.state) != ("retry", "in_flight"):
            why = explain(view, [row])[0].why
            raise Refused(f"{name!r} is {row.state.replace('_', ' ')} ({why}). To {action} a key, it must be {either}.")
        yield row.key, row.state
    if selection.quarantined:
        if not (selection.keys or has_filters or view.cursor.summary.quarantined):
            raise Refused("Nothing is quarantined.")
        yield from ((key, "quarantined") for key in keys_in(view, "quarantined"))
    if has_filters:
        states = [state for state in usable if state in (selection.states or usable)]
        found = [
            (key, state)
            for state in states
            for key in keys_in(view, state, selection)
            if not pattern or fnmatchcase(key, pattern)
        ]
        if not found:
            sought = pattern or selection.search
            raise Refused(f"No key that is {either} matches {repr(sought) if sought else 'the selection'}.")
        yield from found


def _leave_out_of_retry(view: CursorView, states: dict[str, str]) -> Iterator[str]:
    """Delete from ``states`` the keys that a retry would not affect. Yield notes on them, and on any delay."""
    left_out = {
        "Asked already": [key for key in pending_retries(view.cursor) if states.get(key) == "waiting"],
        "In a run that has not ended": [key for key in states if states[key] == "in_flight"],
        "Not delivered, as the status is not the target status": _off_target(view, states),
    }
    for why, keys in left_out.items():
        if keys:
            yield f"{why}: {listed(keys)}."
        for key in keys:
            del states[key]
    if ends := {key: end for key in states if (end := view.grace_periods.get(short(key)))}:
        until = timestamp(max(ends.values()) + 1)
        yield f"In a grace period until {until}, as a task of the last run may still be stopping: {listed(list(ends))}."
    if states and view.cursor.state.obstacle:
        yield f"At present {trouble(view.cursor)}."


def _off_target(view: CursorView, states: dict[str, str]) -> list[str]:
    """Return the finished keys of a status sensor that do not have its target status."""
    source, snapshot = view.cursor.source, Snapshot.of(view.cursor)
    if not (source and source.kind == "statuses" and (saved := snapshot.load("condition"))):
        return []
    judge = Condition(msgspec.msgpack.decode(saved)).judge
    records = snapshot.named([key for key in states if states[key] == "done"])
    return [key for key, record in records.items() if key in states and not judge(record.fingerprint or "").target]

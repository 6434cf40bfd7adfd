"""
Decides whether an unfinished item is retried, split from its group or quarantined, and ends quarantines.

``outcomes.py`` applies the rules below when it records a delivery, and ``delivering.py`` starts the trials. A group is
the items that fail together, in one chunk or in a batch-level task. A failed group is split in halves to find the bad
item, within the limit that ``_may_split`` sets during an outage. An item whose tasks did not run is delivered again,
and that delivery counts as no attempt.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping

from airflow_provider_sensors.cursor import queue
from airflow_provider_sensors.cursor.alert_state import NAMED_KEYS, Failing
from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.model import (
    BLOCKED,
    FAILED,
    QUARANTINE,
    QUARANTINED,
    RETURN,
    TIMED_OUT,
    WAITING,
    CursorState,
    Delivery,
    Item,
)
from airflow_provider_sensors.cursor.rules import Rules
from airflow_provider_sensors.cursor.summary import NOT_FINAL, TRIAL_INTERVAL
from airflow_provider_sensors.delivery.item_outcome import Outcome

# The rules, which docs/failures.md gives under the same numbers:
# 1. A new item is not held back because other items fail, except with ``ordered=True``. ``picking.py`` sees to that.
# 2. A failed item is retried with back-off, and is quarantined after ``max_attempts``.
# 3. A failure is confirmed if another item has succeeded in the same run, or since this item's previous delivery. A
#    quarantine is final once the item has half of ``max_attempts`` confirmed failures, rounded up.
# 4. While a quarantine is not final, the cause may be an outage. So the item gets one more attempt each time that
#    another item succeeds. While nothing succeeds and several items are in this state, one of them is tried each hour,
#    in turn. That attempt is a trial. With ``ordered=True``, a single item gets trials too.
# 5. An item whose mapped task raises ``AirflowFailException`` for that item alone is quarantined at once, and that
#    quarantine is final.


def note_success(cursor: Cursor, now: float) -> None:
    """
    Record that an item has succeeded, and give one more attempt to each item whose quarantine is not final.

    Call this before ``apply`` for the failures of the same run.
    """
    cursor.state.successes += 1
    cursor.state.smallest_split = 0
    release(cursor, cursor.select(Item, NOT_FINAL), now)


def note_replaced(state: CursorState, old: Item) -> None:
    """
    Remember that ``old`` had failed when a newer change replaced it, if no item has succeeded since that failure.

    The newer change starts again at attempt 1. So without this record, files that are overwritten before each retry
    would fail for ever with no alert. The record ends when any item is finished, or when a user gives a command.
    """
    if old.failing_since is None or old.successes < state.successes:
        return
    replaced = state.alerts.replaced or Failing(0, old.failing_since, 1, "", "", [])
    replaced.count, replaced.why, replaced.error = replaced.count + 1, old.why, old.error
    if old.failing_since != replaced.since:  # The failures were found at two times, so they are not one run's bad luck.
        replaced.failures = 2
    if old.key not in replaced.keys and len(replaced.keys) < NAMED_KEYS:
        replaced.keys.append(old.key)
    state.alerts.replaced = replaced


def start_trial(cursor: Cursor, now: float) -> None:
    """If it is time for a trial, give one more attempt to the quarantined item that has gone longest without one."""
    if (due := cursor.summary.trial_due) is not None and due <= now:
        release(cursor, cursor.select(Item, f"{NOT_FINAL} ORDER BY delivered_at, id LIMIT 1"), now)
        cursor.state.trial_at = now + TRIAL_INTERVAL


def apply(
    cursor: Cursor, delivery: Delivery, outcomes: Mapping[str, Outcome], had_success: bool, now: float
) -> list[Item]:
    """
    Return the items that ``delivery`` has left unfinished, each with its next state and due time, for storing.

    :param outcomes: The outcomes of the unfinished items, by key. Each of these items must be in flight.
    :param had_success: Whether another item has succeeded in the same run.
    """
    state, items = cursor.state, queue.in_flight(cursor, outcomes)
    groups = defaultdict[object, list[Item]](list)
    for key, outcome in outcomes.items():
        item = items[key]
        item.state = WAITING
        # An item's first time-out may be bad luck, so only a later time-out counts as a failure.
        if outcome.kind == FAILED or (outcome.kind == TIMED_OUT and item.timed_out):
            groups[key if outcome.group is None else outcome.group].append(item)
        else:
            _postpone(item, outcome.kind, state, delivery, now)
    for group in groups.values():
        outcome = outcomes[group[0].key]
        # ``why`` is empty unless the item has been delivered before. Only then does its ``successes`` mean anything.
        confirmed = had_success or any(item.why and item.successes < state.successes for item in group)
        splits = len(group) > 1 and _may_split(state, len(group), confirmed)
        is_fatal = outcome.is_fatal and len(group) == 1 and not outcome.is_batch_level
        for item in group:
            item.postponed, item.failing_since = 0, None if confirmed else item.failing_since or now
            if splits:  # All the splitting counts as one attempt.
                item.failures, item.due = max(item.failures, 1), now
                item.group_limit, item.batch_level = math.ceil(len(group) / 2), outcome.is_batch_level
            else:
                _count_attempt(item, state.rules, confirmed, is_fatal, delivery, now)
    for key, item in items.items():
        item.why, item.error, item.successes = outcomes[key].why, outcomes[key].error, state.successes
    return list(items.values())


def _postpone(item: Item, kind: str, state: CursorState, delivery: Delivery, now: float) -> None:
    """Have an item that is not at fault delivered again, without counting an attempt."""
    if item.successes < state.successes:
        item.failing_since = None
    if kind == BLOCKED:
        item.held_back, item.due = True, now
    else:
        item.postponed += 1
        item.timed_out |= kind == TIMED_OUT
        item.due = delivery.at + state.rules.pause_after(item.postponed)


def _may_split(state: CursorState, size: int, confirmed: bool) -> bool:
    """
    Say whether to split a failed group of ``size`` items. A group whose failure is confirmed is always split.

    While nothing succeeds, a group is split only if it is at most half as large as the last group that was split. So
    only one half of each split is split again, and an outage does not multiply the tasks.
    """
    if confirmed:
        return True
    if state.smallest_split and size > math.ceil(state.smallest_split / 2):
        return False
    state.smallest_split = size
    return True


def _count_attempt(item: Item, rules: Rules, confirmed: bool, is_fatal: bool, delivery: Delivery, now: float) -> None:
    item.failures += 1
    item.confirmed += confirmed
    # The back-off counts from the delivery, so that a sensor that runs once a day does not wait another day.
    item.due = delivery.at + rules.delay_after(item.failures)
    if is_fatal or item.failures >= rules.max_attempts:
        item.state, item.is_final = QUARANTINED, is_fatal or item.confirmed >= rules.max_attempts / 2
        # A further attempt under rule 4 continues the same quarantine, and so causes no new alert.
        if item.quarantined_at is None or item.failures <= rules.max_attempts:
            item.quarantined_at = now


def set_aside(cursor: Cursor, quarantined: list[Item], now: float) -> None:
    """
    Ask the source to move quarantined items to ``quarantine_to``, if the sensor has that argument.

    An item is moved if its quarantine is final, or if no other item is failing. Several failing items suggest an
    outage.
    """
    if quarantined and cursor.state.rules.clears_quarantined:
        failing = cursor.query(
            """SELECT 1 FROM items WHERE cursor_id = :cursor
            AND why <> '' AND is_final = FALSE AND failures > 0 AND state <> 'clean_up' LIMIT 2"""
        )
        queue.ask_clean_up(
            cursor, [item for item in quarantined if item.is_final or len(failing) == 1], QUARANTINE, now
        )


def release(cursor: Cursor, quarantined: list[Item], now: float) -> None:
    """
    Make quarantined items due, with the counts of attempts that the caller has given them.

    An item that the source has moved away stays quarantined until the source has brought it back, so that it is not
    lost if that fails. Meanwhile it is marked as final, so that it is not chosen again.
    """
    for item in quarantined:
        if item.clean_up == RETURN:
            item.is_final = True
        else:
            item.state, item.due = WAITING, now
    cursor.update(quarantined, "id = :id AND state = 'quarantined'")
    queue.ask_clean_up(cursor, [item for item in quarantined if item.clean_up == RETURN], RETURN, now)

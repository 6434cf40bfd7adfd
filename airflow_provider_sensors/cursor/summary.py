"""
Works out a cursor's ``Summary``: how many items are in each state, and when each kind of work is next due.

Every commit that changes the cursor stores the summary in the cursor's own row. So an idle poll, a trigger or the page
can read these figures without a query on ``items``. Read them as ``Cursor.summary``, which calls this module only after
a write.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from airflow_provider_sensors.cursor import order
from airflow_provider_sensors.cursor.alert_state import NAMED_KEYS, Failing
from airflow_provider_sensors.cursor.model import ASKED, NEW_CODE, Summary
from airflow_provider_sensors.cursor.rules import LEAST_ITEM_BYTES

if TYPE_CHECKING:
    from airflow_provider_sensors.cursor.cursor import Cursor

#: Seconds between two trials. A trial is one more attempt of a quarantined item while nothing succeeds.
TRIAL_INTERVAL = 3_600
#: The SQL condition for the quarantined items that may have failed only because of an outage. Here and below,
#: ``why <> ''`` lets the query use the partial index ``items_in_trouble``.
NOT_FINAL = "why <> '' AND is_final = FALSE AND state = 'quarantined'"
#: The SQL condition for the items that have failed, with no success of any item since.
_FAILING = """
    cursor_id = :cursor AND why <> '' AND is_final = FALSE
    AND failing_since IS NOT NULL AND successes = :successes AND state <> 'clean_up'
"""


def summarize(cursor: Cursor) -> Summary:
    """Work out the summary. The counts avoid reading all the waiting items, because a backlog can have millions."""
    [(following, quarantined, in_flight, clean_ups, due, clean_up_due, has_content, history_since)] = cursor.query(
        """SELECT
            (SELECT COUNT(*) FROM items WHERE cursor_id = :cursor AND state = 'following'),
            (SELECT COUNT(*) FROM items WHERE cursor_id = :cursor AND state = 'quarantined'),
            (SELECT COUNT(*) FROM items WHERE cursor_id = :cursor AND state = 'in_flight'),
            (SELECT COUNT(*) FROM items WHERE cursor_id = :cursor AND state = 'clean_up'),
            (SELECT MIN(due) FROM items WHERE cursor_id = :cursor AND state = 'waiting'),
            (SELECT MIN(due) FROM items WHERE cursor_id = :cursor AND state = 'clean_up' AND due < :never),
            EXISTS (SELECT 1 FROM deliveries WHERE cursor_id = :cursor AND state = 'closed' AND has_content),
            (SELECT MIN(at) FROM deliveries WHERE cursor_id = :cursor AND state = 'closed')""",
        never=float("inf"),
    )
    summary = Summary(
        waiting=cursor.state.item_count - quarantined - in_flight,
        following=following,
        quarantined=quarantined,
        due=due,
        clean_up_due=clean_up_due,
        clean_ups=clean_ups,
        has_content=bool(has_content),
        history_since=history_since,
        redeliver=[reason for reason in (ASKED, NEW_CODE) if _has_to_redeliver(cursor, reason)],
    )
    if summary.waiting:
        # ``|| ''`` keeps the database off the index on ``state``, with which it would sort the whole backlog by id.
        summary.oldest = cursor.value(
            """SELECT since FROM items WHERE cursor_id = :cursor AND state || '' IN ('waiting', 'following')
            ORDER BY id LIMIT 1"""
        )
    if due == 0 and cursor.state.rules.batch_window:
        _add_batch_window(cursor, summary)
    if cursor.state.item_count:
        _add_failures(cursor, summary)
    if cursor.state.rules.ordered:
        order.add_to_summary(cursor, summary)
    return summary


def _add_batch_window(cursor: Cursor, summary: Summary) -> None:
    """New items are due when the oldest has waited for ``batch_window``, or when they fill a batch."""
    rules = cursor.state.rules
    [(count, size, oldest, first_redelivery)] = cursor.query(
        """SELECT COUNT(*), SUM(size), MIN(since),
            (SELECT MIN(due) FROM items WHERE cursor_id = :cursor AND state = 'waiting' AND due > 0)
        FROM (
            SELECT LENGTH(data) + :least AS size, since FROM items
            WHERE cursor_id = :cursor AND state = 'waiting' AND due = 0 ORDER BY due, id LIMIT :most
        ) AS batch""",
        least=LEAST_ITEM_BYTES,
        most=rules.capacity,
    )
    if count < rules.capacity and size < rules.max_bytes:
        summary.new_due = oldest + rules.batch_window
        summary.due = min(summary.new_due, first_redelivery or summary.new_due)


def _has_to_redeliver(cursor: Cursor, reason: str) -> bool:
    sql = """SELECT 1 FROM entries
        WHERE cursor_id = :cursor AND source = :source AND redeliver = :reason AND state = 'steady' LIMIT 1"""
    return bool(cursor.source and cursor.query(sql, source=cursor.source.id, reason=reason))


def _add_failures(cursor: Cursor, summary: Summary) -> None:
    successes = cursor.state.successes
    [(summary.last_quarantined_at, on_trial, tried_first, count, since, failures)] = cursor.query(
        f"""SELECT * FROM
            (SELECT MAX(quarantined_at) FROM items
                WHERE cursor_id = :cursor AND why <> '' AND state <> 'clean_up') AS a,
            (SELECT COUNT(*), MIN(delivered_at) FROM items WHERE cursor_id = :cursor AND {NOT_FINAL}) AS b,
            (SELECT COUNT(*), MIN(failing_since), MAX(failures) FROM items WHERE {_FAILING}) AS c""",
        successes=successes,
    )
    # Trials normally begin at two such items. With ordered=True one item is enough, because it keeps all the others
    # from being delivered, and so from succeeding.
    if on_trial > (0 if cursor.state.rules.ordered else 1):
        summary.trial_due = max(cursor.state.trial_at, tried_first + TRIAL_INTERVAL)
    if count > 1:
        # Find the commonest error, and then its commonest reason. The reason cannot come first, because under `run_dag`
        # each item's reason names a run of its own.
        [(why, error)] = cursor.query(
            f"""SELECT why, error FROM items WHERE {_FAILING} GROUP BY why, error
            ORDER BY SUM(COUNT(*)) OVER (PARTITION BY error) DESC, COUNT(*) DESC, MIN(id) LIMIT 1""",
            successes=successes,
        )
        sql = f"SELECT COALESCE(long_key, key) FROM items WHERE {_FAILING} ORDER BY id LIMIT {NAMED_KEYS}"
        summary.failing = Failing(count, since, failures, why, error, cursor.column(sql, successes=successes))
    # The items above may all be at their first attempt only because newer changes keep replacing them.
    replaced = cursor.state.alerts.replaced
    if replaced and replaced.failures > (summary.failing.failures if summary.failing else 1):
        summary.failing = replaced

"""
Defines ``CursorView``, an open cursor together with Airflow's runs and the user's permission to read logs.

``Sensor.read`` and ``Sensor.change`` give a view to the code that answers a request. A view can bring its cursor up to
date with the present states of Airflow's tasks, so that users need not wait for the next poll. A view never commits by
itself. Code that shows a task's exception must pass it through ``if_allowed``, or check ``shows_errors``.
"""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable
from functools import cached_property

from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.model import FINISHED, OPEN, Delivery, Item
from airflow_provider_sensors.cursor.snapshot import Snapshot
from airflow_provider_sensors.delivery import grace_periods, verdict
from airflow_provider_sensors.delivery.outcomes import Recorder
from airflow_provider_sensors.delivery.runs import Runs

#: Users see these outcomes under a more general word.
SHOWN_AS = {"timed_out": "unfinished", "running_again": "running", "no_run": "handed_over"}
#: What an entry is called, by the hook's ``snapshot_kind``. The entries of any other kind are called keys.
_NOUNS = {"files": "file", "checksums": "file", "file sets": "set", "rows": "row"}

#: Says whether the user may read the logs of these DAGs, and of the DAGs that these assets start.
MayReadLogs = Callable[[set[str], set[str]], bool]


def entry_noun(cursor: Cursor) -> str:
    return _NOUNS.get(cursor.source.kind if cursor.source else "", "key")


class CursorView:
    def __init__(self, cursor: Cursor, runs: Runs, may_read_logs: MayReadLogs) -> None:
        self.cursor, self.runs, self._may_read_logs = cursor, runs, may_read_logs
        self.now = time.time()

    def record_outcomes(self, max_attempts: int | None) -> None:
        """
        Record the outcomes of the runs that have ended, as a poll would, in the open transaction.

        :param max_attempts: The sensor's present argument, which may have been edited since the last poll. With None,
            the value that the cursor stores applies.
        """
        state, rules = self.cursor.state, self.cursor.state.rules
        state.rules = dataclasses.replace(rules, max_attempts=max_attempts or rules.max_attempts)
        Recorder(self.cursor, self.runs, self.now).record_all()
        state.rules = rules
        self.cursor.write_objects()

    def show_progress(self) -> None:
        """
        Show each item whose tasks have finished it as finished, although its run goes on.

        Never commit after this call. It deletes those items without their clean-ups, and closes no delivery.
        """
        cursor = self.cursor
        for delivery in cursor.open_deliveries:
            if delivery.state != OPEN or delivery.has_item_runs:
                continue
            outcomes = verdict.of_tasks(delivery, self.runs, verdict.read_tasks(delivery, self.runs)).outcomes
            finished = [
                {"id": delivery.id, "position": position, "outcome": outcome.kind}
                for position, outcome in enumerate(outcomes)
                if outcome.kind in FINISHED
            ]
            cursor.change_each(
                """UPDATE events SET outcome = :outcome
                WHERE cursor_id = :cursor AND delivery = :id AND position = :position""",
                finished,
            )
            if finished:
                sql = """DELETE FROM items WHERE cursor_id = :cursor AND state = 'in_flight' AND key IN (
                    SELECT key FROM events WHERE cursor_id = :cursor AND delivery = :id AND outcome <> 'running'
                )"""
                cursor.state.item_count -= cursor.change(sql, id=delivery.id)
                delivery.open_count = delivery.count - len(finished)

    @cached_property
    def deliveries(self) -> dict[int | None, Delivery]:
        """Every delivery on record, by id, the newest first."""
        return {each.id: each for each in self.cursor.select(Delivery, "TRUE ORDER BY at DESC")}

    @cached_property
    def grace_periods(self) -> dict[str, float]:
        return grace_periods.current(self.cursor, self.now)

    @cached_property
    def incomplete_keys(self) -> set[tuple[int, str]]:
        return Snapshot.of(self.cursor).incomplete_keys

    @cached_property
    def returning_keys(self) -> set[str]:
        """The keys whose files are waiting to be moved back from quarantine."""
        return {item.key for item in self.cursor.select(Item, "state = 'clean_up' AND clean_up = 'return'")}

    @cached_property
    def has_partitions(self) -> bool:
        sql = """SELECT 1 FROM entries WHERE cursor_id = :cursor AND source = :source AND key >= ''
            ORDER BY key LIMIT 1"""  # The order makes both databases use the index.
        return bool(self.cursor.query(sql, source=self.cursor.state.source))

    @property
    def noun(self) -> str:
        """What a key of this sensor is called."""
        return "partition" if self.has_partitions else entry_noun(self.cursor)

    @cached_property
    def shows_errors(self) -> bool:
        """Whether the user may read the logs of all the DAGs whose exceptions the cursor can hold."""
        state, past = self.cursor.state, self.deliveries.values()
        dag_ids = {state.rules.run_dag or state.dag_id, *(each.run_dag for each in past)}
        dag_ids.update(each.dag_id for each in past if each.work or not each.run_dag)
        assets = {state.rules.partitions_to, *(each.partitions_to for each in past)}
        return self._may_read_logs(dag_ids - {""}, assets - {""})

    def if_allowed(self, error: str | None) -> str | None:
        """Return a task's exception, unless the user may not read it."""
        return error if error and self.shows_errors else None

"""
Records in the cursor how each delivered item ended, and then finishes, requeues or quarantines the item.

``verdict.py`` works out the outcomes, and ``failures.py`` has the rules for the unfinished items. Polls, the last task
of a run, the page and the commands all record outcomes here, by the rules that the cursor stores. A delivery can be
recorded several times, as after a user has cleared its tasks. Only an item's first outcome in a delivery can count as
an attempt, and a finished item stays finished.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from itertools import starmap
from typing import NamedTuple

import msgspec

from airflow_provider_sensors.cursor import batches, order, queue
from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.model import (
    ARCHIVE,
    BLOCKED,
    DONE,
    FAILED,
    FINISHED,
    HANDED_OVER,
    NO_RUN,
    REPLAY,
    RUNNING,
    RUNNING_AGAIN,
    Delivery,
    Item,
)
from airflow_provider_sensors.cursor.rules import recheck_after
from airflow_provider_sensors.delivery import failures, grace_periods, history, old_commands, requeueing
from airflow_provider_sensors.delivery.item_outcome import Outcome
from airflow_provider_sensors.delivery.runs import Runs
from airflow_provider_sensors.delivery.verdict import Verdict, judge


class _Result(NamedTuple):
    """One item of a delivery, with the outcome that Airflow shows now and the outcome that the cursor had."""

    item: Item
    outcome: Outcome
    was: str

    @property
    def is_newly_finished(self) -> bool:
        return self.outcome.kind in FINISHED and self.was not in FINISHED

    @property
    def to_store(self) -> str:
        """The outcome to keep. A finished item stays finished, and a second failure does not replace the first."""
        was, now = self.was, self.outcome.kind
        if was in FINISHED or not (batches.is_running(was) or now in (*FINISHED, RUNNING)):
            return was
        return RUNNING_AGAIN if now == RUNNING and was != RUNNING else now


class Recorder:
    """Records outcomes in an open cursor. The caller commits the cursor, or drops the changes if it only reads."""

    def __init__(self, cursor: Cursor, runs: Runs, now: float) -> None:
        self._cursor, self._runs, self._rules, self._now = cursor, runs, cursor.state.rules, now
        #: The deliveries whose runs have been cleared, and wait to start again.
        self.stalled: list[Delivery] = []
        #: The items that this recorder has quarantined, for the poll's log.
        self.newly_quarantined: list[Item] = []

    def record_all(self, is_own: Callable[[Delivery], bool] = lambda delivery: False) -> Recorder:
        """
        Reopen the deliveries whose tasks were cleared, and record each open delivery whose tasks have ended.

        :param is_own: Says whether a delivery belongs to the run that calls. Such a delivery is left alone.
        """
        cursor, now = self._cursor, self._now
        history.reopen_cleared(cursor, self._runs, is_own)
        for delivery in [each for each in cursor.open_deliveries if not is_own(each)]:
            verdict = judge(delivery, cursor, self._runs, now)
            if verdict.stalled:
                self.stalled.append(delivery)
            if delivery.check_at is not None and delivery.check_at <= now:
                later = now + recheck_after(now - delivery.at)
                delivery.check_at = min(later, delivery.retry_at) if delivery.retry_at > now else later
            if verdict.outcomes:
                self._record(delivery, verdict)
        if cursor.state.old_commands:
            old_commands.apply(cursor, now)
        if not cursor.open_deliveries and not cursor.state.item_count:
            # No item is left that a cleared task could finish, so no run needs to be watched.
            cursor.state.unfinished = []
        return self

    def record_early(self, delivery: Delivery, verdict: Verdict) -> None:
        """
        Record the outcomes that a task of the delivery's own run sees, when that task may be the last to end.

        A failed task may yet be retried, so the delivery is closed only if all its items are finished and have no runs
        of their own. Otherwise the outcomes are kept in ``delivery.recorded``, in case the run is deleted before the
        next poll.
        """
        kinds = [each.kind for each in verdict.outcomes]
        if set(kinds).issubset(FINISHED) and not delivery.has_item_runs:
            self._record(delivery, verdict)
        else:
            delivery.recorded = kinds if set(kinds).intersection((*FINISHED, FAILED)) else []
            if self._rules.clears_done and delivery.state != REPLAY and not delivery.has_item_runs:
                # The finished items are recorded now, so that their clean-ups need not wait for the other items.
                so_far = [each if each.kind in FINISHED else Outcome(RUNNING) for each in verdict.outcomes]
                self._record(delivery, Verdict(so_far))

    def _record(self, delivery: Delivery, verdict: Verdict) -> None:
        cursor, is_replay = self._cursor, delivery.state == REPLAY
        items, stored = batches.items_of(cursor, delivery), batches.outcomes_of(cursor, delivery)
        results = list(starmap(_Result, zip(items, verdict.outcomes, stored, strict=True)))
        # Items with runs of their own end one by one. A replay is recorded only when all its items have ended.
        ended = [each for each in results if each.outcome.kind != RUNNING]
        goes_on = len(ended) < len(results)
        has_news = not goes_on if is_replay else any(each.to_store != each.was for each in results)
        if not has_news:
            return
        self._store_events(delivery, results)
        unfinished = [each for each in ended if each.outcome.kind not in FINISHED]
        self._start_grace_periods(delivery, [each for each in unfinished if is_replay or batches.is_running(each.was)])
        had_success = self._finish(delivery, [each for each in ended if each.is_newly_finished])
        # ``record_early`` may have finished some items already. Their successes still confirm this run's failures.
        if delivery.clears_done and not delivery.has_item_runs:
            had_success = any(each.outcome.is_success for each in ended)
        # Only an item's first outcome queues the item again. A later outcome, after a clear, can only finish it.
        first_outcomes = {each.item.key: each.outcome for each in unfinished if each.was == RUNNING and not is_replay}
        returning = failures.apply(cursor, delivery, first_outcomes, had_success, self._now)
        redone = _redone(delivery, results)  # This must come before ``close``, which overwrites ``closed_at``.
        if not goes_on:
            history.close(cursor, delivery, self._now)
        if is_replay:
            requeueing.restore_newer(cursor, delivery, redone, self._now)
        quarantined = requeueing.put_back(cursor, returning)
        self.newly_quarantined += [item for item in quarantined if item.quarantined_at == self._now]
        failures.set_aside(cursor, quarantined, self._now)
        requeueing.release_followers(cursor)
        may_be_cleared = any(each.to_store not in (*FINISHED, RUNNING, NO_RUN) for each in results)
        to_watch = [(delivery.dag_id, delivery.run_id), *verdict.failed_runs] if may_be_cleared else []
        history.watch(cursor, delivery, to_watch, self._runs)

    def _store_events(self, delivery: Delivery, results: list[_Result]) -> None:
        alike = defaultdict(list)
        for position, each in enumerate(results):
            if each.to_store != each.was:
                alike[each.to_store, each.outcome.error].append(position)
        for (outcome, error), positions in alike.items():
            self._cursor.change(
                """UPDATE events SET outcome = :outcome, error = :error
                WHERE cursor_id = :cursor AND delivery = :delivery AND position IN :positions""",
                outcome=outcome,
                error=error,
                delivery=delivery.id,
                positions=positions,
            )
        delivery.open_count = sum(batches.is_running(each.to_store) for each in results)

    def _start_grace_periods(self, delivery: Delivery, unfinished: list[_Result]) -> None:
        """Keep from other runs the keys whose tasks may still be running, although Airflow has ended them."""
        keys = [
            item.key
            for item, outcome, _ in unfinished
            if outcome.kind not in (BLOCKED, NO_RUN) and not outcome.has_stopped
        ]
        if keys and self._rules.stop_time and (ended := self._runs.ended_at(delivery)) is not None:
            grace_periods.start(self._cursor, keys, ended + self._rules.stop_time, self._now)

    def _finish(self, delivery: Delivery, finished: list[_Result]) -> bool:
        """Take finished items out of the queue, and ask for their clean-ups. Say whether any item has succeeded."""
        cursor = self._cursor
        if ids := [each.item.id for each in finished]:
            queue.delete_where(cursor, "id IN :ids AND state = 'in_flight' AND delivery = :id", ids=ids, id=delivery.id)
            cursor.state.alerts.replaced = None
        order.note_finished(cursor.state, [each.item for each in finished])
        requeueing.withdraw(cursor, [each.item for each in finished if each.was != RUNNING or delivery.state == REPLAY])
        if self._rules.clears_done:
            # An earlier release's list of tasks does not say whether any of them processes the items.
            is_judged_in_full = delivery.followed or bool(delivery.run_dag)
            has_proof = delivery.clears_done and is_judged_in_full and not delivery.partitions_to
            worked_on = [
                msgspec.structs.replace(item, succeeded=has_proof and outcome.kind == DONE)
                for item, outcome, _ in finished
                if outcome.kind != HANDED_OVER  # Tasks that have yet to run may need the item's files.
            ]
            queue.ask_clean_up(cursor, worked_on, ARCHIVE, self._now)
        if had_success := any(each.outcome.is_success for each in finished):
            failures.note_success(cursor, self._now)
        return had_success


def _redone(delivery: Delivery, results: list[_Result]) -> list[Item]:
    """
    Return the items whose results a cleared run may have written again.

    If only downstream tasks were cleared, or with ``run_dag``, those are the items that have now finished. If the
    sensor itself was cleared, every item counts, except an unfinished item of a sensor that archives or deletes files.
    Such an item's task is taken to have found no file, and so to have written nothing.
    """
    if delivery.replayed_at > delivery.closed_at and not delivery.run_dag:  # The sensor itself was cleared.
        return [each.item for each in results if each.outcome.kind in FINISHED or not delivery.clears_done]
    return [each.item for each in results if each.is_newly_finished]

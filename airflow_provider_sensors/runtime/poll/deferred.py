"""
Tells from the triggerer when a deferred change sensor needs a worker, which then makes the real poll.

The check is done when the source has changed, a delivery's run has ended, or the cursor has something due. It never
writes the cursor, so a lost or doubled event cannot lose or repeat an item. Its value is "" if a read of the source
showed the need, and otherwise None. ``Watcher`` subclasses the check, and replaces its ``_poll``.
"""

from __future__ import annotations

import contextlib
import time

from airflow_provider_sensors.alerts import announcing
from airflow_provider_sensors.cursor import batches
from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.model import REPLAY, Delivery
from airflow_provider_sensors.cursor.sensor_store import SensorId
from airflow_provider_sensors.cursor.snapshot import Snapshot
from airflow_provider_sensors.delivery import history, item_runs, retention, verdict
from airflow_provider_sensors.delivery.due import next_due
from airflow_provider_sensors.runtime import airflow_api
from airflow_provider_sensors.runtime.airflow_stores import sensor_store
from airflow_provider_sensors.runtime.change_hook import SEEN, ChangeHook
from airflow_provider_sensors.runtime.poll.report import Reporter, line
from airflow_provider_sensors.runtime.waiting.check import Check, PollResult, WatchedFolder
from airflow_provider_sensors.runtime.waiting.wait import POLL_BY, Wait

#: Seconds after which the cursor is read again. That can be long, as a user's command wakes the sensor directly.
_REREAD_AFTER = 900
#: An event after more than this many quiet seconds starts the count in ``cool_down`` afresh.
_QUIET = 10
_LONGEST_COOL_DOWN = 60


def cool_down(fired_in_vain: int, quiet_for: float) -> tuple[int, float]:
    """
    Count one more event, and return the new count and the seconds for which to leave a local folder alone.

    ``fired_in_vain`` counts the events in a row that led to no delivery, and ``quiet_for`` is the seconds before this
    event in which the folder was watched. Without the pause, a folder whose constant activity gives no items would
    start one worker after another.
    """
    count = 1 if quiet_for > _QUIET else fired_in_vain + 1
    return count, 0 if count <= 2 else min(2.0 ** min(count - 3, 10), _LONGEST_COOL_DOWN)


class DeferredChangeCheck(Check):
    """Each method that looks for work returns the reason to wake a worker, in words, or None if it finds none."""

    #: Whether this check belongs to a deferred task. Only one instance of the sensor may be active, so such a task must
    #: wake and skip when the sensor of a cleared run has to start again.
    is_in_the_way = True

    def __init__(self, *, hook: ChangeHook, asset: str, dag_id: str, task_id: str, conn_id: str | None = None) -> None:
        self.hook, self.dag_id, self.task_id = hook, dag_id, task_id
        self.store = sensor_store(SensorId(dag_id, task_id, asset, conn_id), in_trigger=True)
        self.runs, self.reporter = airflow_api.AirflowRuns(), Reporter(self.store.asset, dag_id, task_id)
        self._read_at = self._swept_at = float("-inf")
        self._seen: str | None = None
        #: Whether the content of any old delivery is due to be deleted, and the cursor's version when that was checked.
        self._has_expired, self._expired_in = False, 0

    def folder(self) -> WatchedFolder | None:
        return self.hook.folder()

    def interrupt(self) -> None:
        self.hook.interrupt()

    def close(self) -> None:
        self.hook.close()

    def poll(self, wait: Wait) -> PollResult:
        started, self._seen = time.time(), None
        try:
            with contextlib.closing(self.store):  # A sensor that waits holds no connection.
                found = self.reporter.observe(self._poll)
        except Exception:
            if not (hasattr(self, "cursor") and self.cursor.state.alerts.notifies):
                raise
            # Under silent_fail the error would not end the wait, and only a worker can record it and alert.
            if wait.silent_fail and not self.cursor.state.alerts.failure:
                return PollResult("a poll has failed, so a worker makes the next", done=True)
            # The next poll must come by the time that an alert is due. If an alert was due before this poll, then
            # reading the cursor is what failed, and polling sooner is no use.
            if (due := announcing.next_due(self.cursor, started)) and due > started:
                wait.memo[POLL_BY] = due
            raise
        if found.done and self._seen:
            wait.memo[SEEN] = self._seen
        return found

    def _poll(self) -> PollResult:
        if time.monotonic() - self._read_at >= _REREAD_AFTER:
            self.read_cursor()
        if self.is_being_cleaned_up():
            self.read_cursor()
            return self.idle()._replace(again_in=1)
        if why := self.own_work() or self.run_ended():
            return PollResult(why, done=True)
        if why := self.ask_source():
            return PollResult(why, done=True, value="")
        return self.idle()

    def read_cursor(self) -> None:
        """
        Read all that the next polls need, and close the cursor. ``self.cursor`` then serves only what it has loaded.
        """
        self.store.refresh()
        with self.store.open() as cursor:
            self._item_runs = {
                each.id: _runs_in_flight(cursor, each) for each in cursor.open_deliveries if each.run_dag
            }
            is_sweep_due = time.monotonic() - self._swept_at >= retention.SWEEP_INTERVAL
            if is_sweep_due or self._expired_in != cursor.state.version:
                self._has_expired = bool(retention.expired(cursor, self.runs, time.time()))
                self._swept_at, self._expired_in = time.monotonic(), cursor.state.version
        self.cursor, self._read_at = cursor, time.monotonic()

    def is_being_cleaned_up(self) -> bool:
        """Say whether the last task of a run is moving files. The changes that this makes must not wake a worker."""
        return self.cursor.state.clean_up_lease > time.time()

    def own_work(self) -> str | None:
        """Find work that the cursor alone shows, whatever the source holds."""
        if self.store.may_have_cursor_elsewhere():
            return "the sensor has to look for its cursor"
        if self.cursor.state.has_command:
            return "a user's command is waiting"
        if self._has_expired:
            return "the content of old deliveries is to be deleted"
        now = time.time()
        dues = {"work is due": next_due(self.cursor), "an alert is due": announcing.next_due(self.cursor, now)}
        return next((why for why, due in dues.items() if due is not None and due <= now), None)

    def run_ended(self) -> str | None:
        if history.is_any_cleared(self.cursor.state.unfinished, self.runs):
            return "a task that had not succeeded has been cleared or marked"
        return next(filter(None, map(self.has_outcomes, self.cursor.open_deliveries)), None)

    def has_outcomes(self, delivery: Delivery) -> str | None:
        """Say why a worker should deal with an open delivery now, as when its run has ended."""
        run_state = self.runs.run_state(delivery.dag_id, delivery.run_id)
        tasks = verdict.read_tasks(delivery, self.runs)
        if verdict.is_stalled(delivery, run_state, tasks) and self.is_in_the_way:
            return f"run {delivery.run_id} has to start again"
        # A delivery with a ``check_at`` has partition runs, which a trigger cannot see. ``own_work`` keeps that time.
        if verdict.goes_on(run_state, tasks) or delivery.check_at is not None:
            return None
        return self.item_runs_ended(delivery) if delivery.run_dag else f"run {delivery.run_id} has ended"

    def item_runs_ended(self, delivery: Delivery) -> str | None:
        """
        Wake a worker when a run of ``run_dag`` has failed, or half of the delivery's runs have ended.

        Waking a worker for each run would be costly. One ended run is enough, though, while any newer change waits
        behind a key in flight. A replay waits for all of its runs.
        """
        run_ids = self._item_runs[delivery.id]
        active = self.runs.runs_in(delivery.run_dag, run_ids, item_runs.ACTIVE)
        if delivery.state == REPLAY and active:
            return None
        urgent = len(active) * 2 <= len(run_ids) or (len(active) < len(run_ids) and self.cursor.summary.following)
        ended = urgent or self.runs.runs_in(delivery.run_dag, run_ids, ["failed"])
        return f"runs of {delivery.run_dag} have ended" if ended else None

    def ask_source(self) -> str | None:
        return self.source_changed() or ("the source can be read again" if self.cursor.state.alerts.failure else None)

    def source_changed(self) -> str | None:
        source = self.cursor.source
        if source is None or (source.version is None and self.cursor.state.baseline):
            return "the source has not been read yet"
        if not self.hook.changed(source.version):
            return None
        if type(self.hook).seen is not ChangeHook.seen:
            with self.store.open() as cursor:
                self._seen = self.hook.seen(Snapshot.of(cursor))
        return "the source has changed"

    def idle(self) -> PollResult:
        now, cursor = time.time(), self.cursor
        self.reporter.gauges(cursor, now)
        return PollResult(line(cursor, [], "", now)).by(next_due(cursor), now).by(announcing.next_due(cursor, now), now)


def _runs_in_flight(cursor: Cursor, delivery: Delivery) -> list[str]:
    keys = set(batches.keys_taken(cursor, delivery))
    return [item_runs.run_id_of(delivery, item) for item in batches.items_of(cursor, delivery) if item.key in keys]

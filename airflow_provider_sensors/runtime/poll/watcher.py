"""
Decides, for a sensor with ``watch=True``, when the watcher sends an event that starts a run of the sensor's DAG.

The watcher finds work as a deferred sensor's trigger does, and likewise never writes the cursor. It sends one event for
the work, and takes a new version of the cursor as the sign that a run has polled. While the version stays the same, it
repeats the event at growing intervals. It holds back the first event for a few minutes if a task of the sensor is about
to poll anyway.
"""

from __future__ import annotations

import contextlib
import copy
import math
import time
from dataclasses import dataclass

from airflow_provider_sensors.cursor.model import REPLAY, Delivery
from airflow_provider_sensors.cursor.snapshot import Snapshot
from airflow_provider_sensors.delivery.delivering import is_coupled
from airflow_provider_sensors.delivery.runs import RUN_STATES
from airflow_provider_sensors.runtime.change_hook import ChangeHook
from airflow_provider_sensors.runtime.poll.deferred import DeferredChangeCheck, cool_down
from airflow_provider_sensors.runtime.waiting.check import PollResult
from airflow_provider_sensors.runtime.waiting.wait import Wait

#: If the cursor has not changed after an event, the event is repeated after ``FIRST_REPEAT`` seconds. The interval
#: doubles up to ``LONGEST_REPEAT``.
FIRST_REPEAT, LONGEST_REPEAT = 30, 3_600
#: After finding work, the watcher reads the cursor at this interval to see whether a run has taken the work.
_TAKEN_POLL = 1
#: The most seconds for which the first event is held back because a task of the sensor is about to poll.
_TRUST_SENSOR_FOR = 300
#: Seconds that the last task of a run gets to record the outcomes, as Airflow hears of its success before that.
#: By default, Airflow lets a task go on for this long after its success.
_LAST_TASK = 20
_ABOUT_TO_POLL = ["null", "scheduled", "queued", "running", "deferred", "up_for_reschedule"]


@dataclass
class _DueWork:
    """Work that the watcher has found at one version of the cursor, and the events that it has sent for that work."""

    version: int
    why: str
    since: float
    #: Whether a read of the source showed the work, and so proved that the source can be read.
    was_read: bool
    events: int = 0
    fired_at: float = 0


@dataclass
class _Window:
    """The present ``batch_window``. A watcher cannot write the cursor, so it keeps that time in memory."""

    length: float
    #: None without ``max_items``.
    batch_size: int | None
    #: Zero while the source shows no change.
    ends_at: float = 0
    #: When to count the changes again. That takes a scan, so it is done only a few times in a window.
    count_at: float = 0


class Watcher(DeferredChangeCheck):
    """
    The check of a watcher. Its poll is done when an event should be sent.

    It keeps nothing that matters: after a restart it reads the cursor and, at worst, sends one event too many.
    """

    # A watcher is no task, so it never keeps the sensor of a cleared run from starting.
    is_in_the_way = False

    def __init__(
        self,
        *,
        hook: ChangeHook,
        asset: str,
        dag_id: str,
        task_id: str,
        baseline: bool,
        code_version: str | None = None,
        alerts: str = "",
        conn_id: str | None = None,
        expects_change: bool = False,
        batch_window: float = 0,
        batch_size: int | None = None,
    ) -> None:
        super().__init__(hook=hook, asset=asset, dag_id=dag_id, task_id=task_id, conn_id=conn_id)
        self._baseline, self._code_version, self._alerts = baseline, code_version, alerts
        self._expects_change, self._window = expects_change, _Window(batch_window, batch_size)
        self._due: _DueWork | None = None
        #: The work for which the last event was sent, and how many runs the DAG had then.
        self._fired: _DueWork | None = None
        self._runs_when_fired = 0
        #: By delivery id, when the watcher first saw that an open delivery's run had ended.
        self._ended_at: dict[int, float] = {}
        self._ask_source_at, self._last_item = 0.0, 0
        self._fired_in_vain = 0
        self._poke_interval = 0.0
        self.reporter.keeps_errors = True

    def poll(self, wait: Wait) -> PollResult:
        self._poke_interval = wait.poke_interval
        return super().poll(wait)

    def _poll(self) -> PollResult:
        self.read_cursor()
        if self.is_being_cleaned_up():
            return self.idle()._replace(again_in=_TAKEN_POLL)
        now, version = time.time(), self.cursor.state.version
        due = self._due if self._due and self._due.version == version else None
        if self._due and not due:  # A run has polled the source, so any change from now on starts another window.
            self._window.ends_at = 0
        # Work that was found only just now is not looked for again. Older work is, as it may have gone away.
        if due is None or now - due.since >= FIRST_REPEAT:
            why = self.own_work() or self.run_ended()
            asks = not why and bool(due or now >= self._ask_source_at)
            if asks and (why := self.ask_source()):
                self._pace(now)
            due = (due or _DueWork(version, why, now, asks)) if why else None
        self._due = due
        if due is None:
            found = self.idle()
            for at in self._ask_source_at, self._window.ends_at, *(t + _LAST_TASK for t in self._ended_at.values()):
                found = found.by(at if at > now else None, now)
            return found
        self.reporter.gauges(self.cursor, now)
        fire = self._should_fire(due, now)
        if fire:
            due.events, due.fired_at = due.events + 1, now
            self._fired, self._runs_when_fired = due, self._count_runs()
        again_in = _TAKEN_POLL if now - due.since < FIRST_REPEAT else FIRST_REPEAT
        reason = f"{due.why}; {'waking the DAG' if fire else 'waiting for the DAG'}"
        return PollResult(reason, fire, "" if due.was_read else None, again_in)

    def own_work(self) -> str | None:
        has_use_for_alerts = self._expects_change or not self.cursor.state.is_new
        if has_use_for_alerts and self._alerts != self.cursor.state.alerts.settings:
            return "the arguments about alerts are new"
        is_new = not self.cursor.state.is_new and self._code_version not in (None, self.cursor.state.code_version)
        return "code_version is new" if is_new else super().own_work()

    def _pace(self, now: float) -> None:
        """Set when the source may next be asked, as the quick polls after an event must not each read the source."""
        delivered = self.cursor.state.last_item != self._last_item
        self._fired_in_vain, pause = cool_down(0 if delivered else self._fired_in_vain, now - self._ask_source_at)
        self._last_item = self.cursor.state.last_item
        self._ask_source_at = now + (min(pause, self._poke_interval) if self.folder() else self._poke_interval)

    def _should_fire(self, due: _DueWork, now: float) -> bool:
        """Say whether to send an event now. An active run holds back a repeat for up to ``LONGEST_REPEAT`` seconds."""
        if not (due.events or due.was_read) and self._fired and self._count_runs() == self._runs_when_fired:
            # The last event has yet to start its run, and that run will find this work too.
            due.events, due.fired_at = self._fired.events, self._fired.fired_at
        if not due.events:
            trusted = now - due.since < _TRUST_SENSOR_FOR
            return not (trusted and self.runs.count_tasks(self.dag_id, [self.task_id], _ABOUT_TO_POLL))
        silence = now - due.fired_at
        if silence < min(FIRST_REPEAT * 2 ** min(due.events - 1, 20), LONGEST_REPEAT):
            return False
        return silence >= LONGEST_REPEAT or not self.runs.count_runs(self.dag_id, ["queued", "running"])

    def _count_runs(self) -> int:
        return self.runs.count_runs(self.dag_id, RUN_STATES)

    def has_outcomes(self, delivery: Delivery) -> str | None:
        """
        Say why a run should start for an open delivery.

        The last task of a run closes its delivery if all items are finished, so an open delivery of an ended run has
        left work. That work usually needs no run until an item can be delivered again.
        """
        why = super().has_outcomes(delivery)
        if why is None or self.cursor.summary.following or delivery.state == REPLAY or delivery.run_dag:
            return why
        is_open = {each.id for each in self.cursor.open_deliveries}
        self._ended_at = {each: at for each, at in self._ended_at.items() if each in is_open}
        if not delivery.recorded and time.time() < self._ended_at.setdefault(delivery.id, time.time()) + _LAST_TASK:
            return None
        # Some work does not wait for ``retry_at``: the halves of a failed batch or chunk that is split, items that
        # another item's failure held back, and clean-ups.
        may_be_split_or_held_back = is_coupled(delivery.work) or delivery.chunks
        has_clean_ups = delivery.clears_done
        is_due_at_once = may_be_split_or_held_back if delivery.recorded else has_clean_ups
        return f"{why}, and has left work" if is_due_at_once or time.time() >= delivery.retry_at else None

    def source_changed(self) -> str | None:
        """
        Report a change only once ``batch_window`` has passed since it was first seen, or the changes fill a batch.
        """
        why, window, now = self._change(), self._window, time.time()
        if why is None or not window.length or self._needs_baseline():
            window.ends_at = 0
            return why
        window.ends_at = window.ends_at or now + window.length
        if now < window.ends_at and now >= window.count_at:
            window.count_at = now + window.length / 10
            if self._count_changes() >= self._batch_size():
                window.ends_at = now
        return why if now >= window.ends_at else None

    def _batch_size(self) -> float:
        """Without ``max_items``, the size depends on the downstream tasks, which only a poll of the sensor sees."""
        state = self.cursor.state
        return self._window.batch_size or (math.inf if state.is_new else state.rules.capacity)

    def _count_changes(self) -> float:
        """Scan the source as a preview does, and store nothing."""
        with contextlib.closing(copy.copy(self.hook)) as hook, self.store.open() as cursor:
            hook.previewing = True
            hook.scan(snapshot := Snapshot.of(cursor))
            return math.inf if snapshot.has_spilled else len(snapshot.changes)

    def _needs_baseline(self) -> bool:
        return self._baseline if self.cursor.state.is_new else self.cursor.state.baseline

    def _change(self) -> str | None:
        source = self.cursor.source
        if source and source.version and (source.label, source.kind) == (self.hook.source, self.hook.snapshot_kind):
            return super().source_changed()
        # The cursor has no version of this source to compare with. An empty source still needs a run if a baseline is
        # to be recorded, or if the cursor has entries that may have vanished.
        may_have_lost_all = source is not None and source.total > 0
        unread = self.hook.changed(None) or self._needs_baseline() or may_have_lost_all
        return "the source has not been read yet" if unread else None

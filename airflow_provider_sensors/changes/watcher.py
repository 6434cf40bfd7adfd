"""Decides when to start a run of a DAG that is scheduled on a change sensor's asset."""

from __future__ import annotations

import time
from dataclasses import dataclass

from airflow_provider_sensors.changes.doorbell import Doorbell
from airflow_provider_sensors.hooks.change import ChangeHook
from airflow_provider_sensors.ledger.cursor import source_id
from airflow_provider_sensors.ledger.model import BLOCKED, DONE
from airflow_provider_sensors.ledger.verdict import judge
from airflow_provider_sensors.waiting.check import Look
from airflow_provider_sensors.waiting.wait import MIN_FAULTY_LOOKS, PASSING, Wait

#: An event that led to nothing is sent again after this many seconds, doubling up to the longest.
FIRST_REPEAT, LONGEST_REPEAT = 30, 3_600
#: While a call is fresh, the cursor is read this often to see it answered.
_ANSWER_POLL = 1
#: A sensor task that is about to look makes an event needless, but is not relied on for longer than this.
_TRUST_SENSOR_FOR = 300
_ABOUT_TO_LOOK = ["null", "scheduled", "queued", "running", "deferred", "up_for_reschedule"]


@dataclass
class _Call:
    """Work that one version of the cursor leaves to be done."""

    commit: str | None
    why: str
    since: float
    rings: int = 0
    rung_at: float = 0


class Watcher(Doorbell):
    """
    A look is done when an event should be sent.

    It keeps nothing that matters: after a restart it reads the cursor and, at worst, sends one event too many.
    """

    def __init__(self, *, hook: ChangeHook, asset: str, dag_id: str, task_id: str, baseline: bool) -> None:
        super().__init__(hook=hook, asset=asset, dag_id=dag_id, task_id=task_id)
        self._baseline = baseline
        self._call: _Call | None = None
        self._all_done: set[int] = set()
        self._outage_reported = False

    def look(self, wait: Wait) -> Look:
        try:
            found = self.reporter.observe(self._look)
        except Exception as error:
            lasting = wait.faults + 1 >= MIN_FAULTY_LOOKS and time.time() - wait.faulty_since >= wait.fault_timeout
            if self._outage_reported or (isinstance(error, PASSING) and not lasting):
                raise
            self._outage_reported = True  # One failed run shows it. More would be a loop.
            return Look(f"waking the DAG once, as the source is broken: {error}", done=True)
        self._outage_reported &= self._call is not None
        return found

    def _look(self) -> Look:
        has_commands, now = self.read_store(), time.time()
        commit = head.commit if (head := self.cursor.storage.head) else None
        call = self._call if self._call and self._call.commit == commit else None
        if call is None or now - call.since >= FIRST_REPEAT:
            why = self.own_work(has_commands) or self.run_ended() or self.source_changed()
            call = (call or _Call(commit, why, now)) if why else None
        self._call = call
        if call is None:
            return self.idle()
        self.reporter.gauges(self.cursor.counts(), now)
        ring = self._should_ring(call, now)
        if ring:
            call.rings, call.rung_at = call.rings + 1, now
        again_in = _ANSWER_POLL if now - call.since < FIRST_REPEAT else FIRST_REPEAT
        return Look(f"{call.why}; {'waking the DAG' if ring else 'waiting for the DAG'}", ring, again_in=again_in)

    def _should_ring(self, call: _Call, now: float) -> bool:
        if not call.rings:
            trusted = now - call.since < _TRUST_SENSOR_FOR
            return not (trusted and self.runs.count_tasks(self.dag_id, self.task_id, _ABOUT_TO_LOOK))
        silence = now - call.rung_at
        if silence < min(FIRST_REPEAT * 2 ** min(call.rings - 1, 20), LONGEST_REPEAT):
            return False
        return silence >= LONGEST_REPEAT or not self.runs.count_runs(self.dag_id, ["queued", "running"])

    def run_ended(self) -> str | None:
        """Look for a run that left work behind. One that did all of it is settled by the next run, whenever that is."""
        state = self.cursor.state
        self._all_done &= {delivery.id for delivery in state.open if not delivery.replay}
        for delivery in state.open:
            if delivery.id in self._all_done and not state.following:
                continue
            if not (outcomes := judge(delivery, self.runs).outcomes):
                continue
            if state.following or (outcomes.strip(DONE) and (BLOCKED in outcomes or time.time() >= delivery.retry_at)):
                return f"run {delivery.run_id} has ended and left work"
            if not outcomes.strip(DONE):
                self._all_done.add(delivery.id)
        return None

    def source_changed(self) -> str | None:
        source = self.cursor.state.source
        if source and source.version and source.id == source_id(self.hook.source, self.hook.snapshot_kind):
            return super().source_changed()
        needs_baseline = self.cursor.state.baseline if self.cursor.exists else self._baseline
        return "the source has not been read yet" if self.hook.changed(None) or needs_baseline else None

"""
Defines the check that makes a change sensor's full poll, on a worker, in the test harness or in a preview.

``ChangeCheck`` opens the cursor, lets ``steps.py`` run the poll, and then reports the result and sends the alerts. If
another writer changes the cursor first, the poll starts again on a freshly opened cursor. After ``_RESTARTS`` restarts,
the conflict reaches the wait as a transient error.
"""

from __future__ import annotations

import contextlib
import functools
import time
from typing import Any

from airflow.sdk.exceptions import AirflowSkipException

from airflow_provider_sensors.alerts import announcing
from airflow_provider_sensors.alerts.policy import NO_ALERTS, Policy
from airflow_provider_sensors.common.errors import (
    CursorConflict,
    CursorError,
    PassingFault,
    SourceUnavailable,
)
from airflow_provider_sensors.cursor import order
from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.model import Delivery
from airflow_provider_sensors.cursor.rules import Rules
from airflow_provider_sensors.runtime.change_hook import SEEN, ChangeHook
from airflow_provider_sensors.runtime.poll.alerter import Alerter
from airflow_provider_sensors.runtime.poll.host import Host
from airflow_provider_sensors.runtime.poll.report import Reporter
from airflow_provider_sensors.runtime.poll.source import SourceReader
from airflow_provider_sensors.runtime.poll.steps import Poll
from airflow_provider_sensors.runtime.waiting.check import Check, PollResult, WatchedFolder
from airflow_provider_sensors.runtime.waiting.wait import POLL_BY, Wait, transient_errors

#: A poll that another writer overtakes starts again, up to this many times.
_RESTARTS = 3


class ChangeCheck(Check):
    """The only check that writes the cursor. Its ``Host`` supplies all that differs between its surroundings."""

    def __init__(
        self,
        hook: ChangeHook,
        host: Host,
        rules: Rules,
        *,
        baseline: bool,
        log: Any,
        alerts: Policy = NO_ALERTS,
    ) -> None:
        self._hook, self._host, self._rules = hook, host, rules
        hook.previewing = not host.moves_files
        self._baseline, self._log = baseline, log
        self._reporter = Reporter(host.store.asset, host.run.dag_id, host.run.task_id, host.sends_metrics)
        #: The delivery whose batch the last poll has returned, or None if that poll returned no batch.
        self.delivery: Delivery | None = None
        self._source = SourceReader(hook, host, rules, log)
        self._alerter = Alerter(host, alerts, log)
        #: The cursor of the latest poll, which is None if it could not be opened. ``_reviewed`` says that the poll has
        #: committed with its alerts queued, so that they can be sent.
        self._cursor: Cursor | None = None
        self._reviewed = False

    def folder(self) -> WatchedFolder | None:
        return self._hook.folder()

    def interrupt(self) -> None:
        self._hook.interrupt()

    def close(self) -> None:
        self._hook.close()
        self._host.store.close()

    def should_poll_now(self) -> bool:
        """Say whether a pause should end, because a user's command is waiting or the sensor has to give way."""
        try:
            with contextlib.closing(self._host.store) as store, store.open() as cursor:
                return cursor.state.has_command or bool(self._host.gives_way_to())
        except (PassingFault, CursorError):
            return False  # The next poll will meet the error, and report it.

    def poll(self, wait: Wait) -> PollResult:
        with contextlib.closing(self._host.store):  # A sensor that waits holds no connection.
            try:
                found = self._reporter.observe(lambda: self._poll_with_restarts(wait))
                return self._with_alerts_sent(found)
            except Exception as error:
                self._report_failure(error, wait)
                raise
            finally:
                self._close_cursor()

    def _poll_with_restarts(self, wait: Wait) -> PollResult:
        for _ in range(_RESTARTS):
            with contextlib.suppress(CursorConflict):
                return self._poll(wait)
        return self._poll(wait)

    def _with_alerts_sent(self, found: PollResult) -> PollResult:
        if not (self._cursor and self._reviewed):
            return found
        self._alerter.send(self._cursor, has_batch=found.done)
        return found.by(announcing.next_due(self._cursor, now := self._host.now()), now)

    def _report_failure(self, error: Exception, wait: Wait) -> None:
        """Send the alerts of a poll that raised after its commit. For any other poll, record the failure first."""
        if self._cursor and self._reviewed:
            self._alerter.send(self._cursor)
            wait.memo[POLL_BY] = announcing.next_due(self._cursor, self._host.now())
        elif not isinstance(error, AirflowSkipException | CursorConflict):
            self._close_cursor()
            self._alerter.failed(error, at_once=not isinstance(error, transient_errors()))

    def _close_cursor(self) -> None:
        if self._cursor:
            self._cursor.close()

    def give_up(self, error: SourceUnavailable, wait: Wait) -> None:
        """Alert when the task's last try ends on a transient error, if no poll has succeeded for ``fault_timeout``."""
        failure = self._cursor.state.alerts.failure if self._cursor else None
        # Without its cursor, the sensor cannot tell for how long it has been failing.
        if not self._cursor or (failure and self._host.now() - failure.read_at >= wait.fault_timeout):
            self._alerter.failed(error, at_once=True)

    def trigger_failed(self, error: Exception, wait: Wait) -> None:
        """Record the error that has ended the wait in the triggerer, and alert."""
        # A wait can time out on a transient error that has only just begun, which is no incident yet.
        at_once = not isinstance(error, SourceUnavailable) or 0 < wait.faulty_since <= time.time() - wait.fault_timeout
        self._alerter.failed(error, at_once=at_once, in_trigger=self._can_read())

    def _can_read(self) -> bool:
        """Say whether a worker can read the source. Nothing of this read is stored."""
        try:
            with self._host.store.open() as cursor:
                return not self._source.read(cursor)[1]
        except Exception:
            return False

    def _poll(self, wait: Wait) -> PollResult:
        cursor = self._open()
        commit = functools.partial(self._commit, cursor, wait)
        poll = Poll(cursor, self._host, self._source, self._alerter, wait, commit, self._log)
        found = poll.run()
        self.delivery = poll.delivery
        return found

    def _open(self) -> Cursor:
        self._close_cursor()
        self._cursor, self._reviewed = None, False
        cursor = self._cursor = self._host.open_cursor()
        state, run = cursor.state, self._host.run
        if state.is_new:
            state.baseline = self._baseline
        if state.rules != self._rules:
            cursor.begin_writing()  # The stored summary depends on the rules.
        was_ordered, state.rules = state.rules.ordered, self._rules
        state.dag_id, state.task_id = run.dag_id, run.task_id
        if self._rules.ordered and not was_ordered:
            order.start(cursor)
        state.is_new = state.has_command = False
        return cursor

    def _commit(self, cursor: Cursor, wait: Wait, announce: bool) -> None:
        self._alerter.review(cursor, announce)
        cursor.commit()
        self._reviewed = announce
        wait.memo.pop(SEEN, None)
        self._host.committed(cursor)
        if cursor.source:
            self._hook.committed(cursor.source.version)
        self._reporter.gauges(cursor, self._host.now())

"""
Records in the cursor that a change sensor's polls are failing, and sends all of the sensor's alerts from its worker.

``ChangeCheck`` calls ``review`` before each commit and ``send`` after the poll, and ``alerts/`` decides which alerts
are due. A failure becomes an *incident*, which is worth an alert, after ``fault_timeout`` if its error is transient,
and otherwise at once. A sensor that cannot use its cursor at all is *stopped*: it sends its alert first, and then keeps
the record on its asset.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import msgspec

from airflow_provider_sensors.alerts import announcing, sending
from airflow_provider_sensors.common.errors import ConfigurationError, CursorError, CursorUnavailable, PassingFault
from airflow_provider_sensors.common.redaction import error_line, safe_line
from airflow_provider_sensors.cursor.alert_state import AlertState, Failure, Told, Unsent
from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.homes import ASSET_PREFIX
from airflow_provider_sensors.runtime.poll.report import last_poll

if TYPE_CHECKING:
    from airflow_provider_sensors.alerts.policy import Policy
    from airflow_provider_sensors.runtime.poll.host import Host

#: A key on the sensor's asset: the ``AlertState`` of a sensor that has no cursor that it can use.
_STOPPED = f"{ASSET_PREFIX}stopped"


class Alerter:
    """An alert is committed, then sent, and then marked as sent. So a crash may repeat an alert, but cannot lose it."""

    def __init__(self, host: Host, policy: Policy, log: Any) -> None:
        self._host, self._policy, self._log = host, policy, log
        self._sender = sending.Sender(host.notifiers, host.context, host.run.dag_id, host.run.task_id, log)
        self._was_stopped: AlertState | None = None
        self._has_committed = False

    def note_read(self, cursor: Cursor, fault: Exception | None, trigger_says: str | None) -> None:
        """
        Record whether the source could be read.

        :param trigger_says: The trigger's error in reading the source, "" if it had none, or None if it did not read.
        """
        alerts = cursor.state.alerts
        if trigger_says:
            self._note_failure(alerts, trigger_says, at_once=True, in_trigger=True)
        elif fault:
            before = None if alerts.failure else last_poll(self._host.store.asset)
            self._note_failure(alerts, error_line(fault), at_once=False, read_at=before.at if before else 0)
        # A good read on a worker does not end a failure that only the triggerer has met, while the sensor still uses a
        # trigger.
        elif alerts.failure and (trigger_says == "" or not (alerts.failure.in_trigger and self._policy.uses_trigger)):
            alerts.failure = None

    def review(self, cursor: Cursor, announce: bool = True) -> None:
        """Store the alert settings and, with ``announce``, queue the alerts that are due. Call this before a commit."""
        alerts, now = cursor.state.alerts, self._host.now()
        announcing.note_settings(alerts, self._policy, now)
        if not announce:
            return
        self._was_stopped = None if self._has_committed else self._stopped()
        if stopped := self._was_stopped:
            alerts.told, alerts.unsent = stopped.told | alerts.told, stopped.unsent + alerts.unsent
        announcing.review(cursor, now)

    def failed(self, error: Exception, *, at_once: bool, in_trigger: bool = False) -> None:
        """
        Record that a poll has failed, and send any alert that is due. The poll's uncommitted changes are dropped.

        With ``at_once``, the failure is an incident now and not after ``fault_timeout``. ``in_trigger`` says that only
        the triggerer has met the error.
        """
        try:
            if isinstance(error, CursorError):
                self._stop(error)
                return
            with self._host.store.open() as cursor:
                cursor.state.dag_id, cursor.state.task_id = self._host.run.dag_id, self._host.run.task_id
                self._note_failure(cursor.state.alerts, error_line(error), at_once, in_trigger, self._host.now())
                self.review(cursor)
                cursor.commit()
                self.send(cursor)
        except (CursorUnavailable, ConfigurationError):  # The cursor's own home is what fails.
            if at_once:
                self._stop(error)
        except (PassingFault, CursorError) as obstacle:  # The poll's own error matters more.
            self._log.info("The failure cannot be noted in the cursor: %s", safe_line(obstacle))

    def send(self, cursor: Cursor, has_batch: bool = False) -> None:
        """Send the queued alerts. Call this after ``review`` and its commit."""
        try:
            if self._was_stopped:
                self._host.store.asset.delete(_STOPPED)
            self._has_committed = True
            if self._sender.send(cursor.state.alerts, self._host.now(), has_batch):
                cursor.commit()
        except PassingFault as fault:  # The batch is committed, and must still be handed over.
            self._log.warning("An alert may be sent again, as the cursor cannot be written: %s", safe_line(fault))

    def _stop(self, error: Exception) -> None:
        """Alert without a cursor, and note that on the asset. The next poll that commits announces the recovery."""
        if not self._policy.notifies:
            return
        now = self._host.now()
        news = Unsent(now, "stuck", safe_line(f"polls are failing: {error}"), [])
        alerts = self._stopped() or AlertState(told={"source": Told(now)}, unsent=[news])
        if self._sender.send(alerts, now):
            self._host.store.asset.set(_STOPPED, msgspec.to_builtins(alerts))

    def _stopped(self) -> AlertState | None:
        if not self._policy.notifies:
            return None
        return msgspec.convert(self._host.store.asset.get(_STOPPED), AlertState | None)

    def _note_failure(
        self, alerts: AlertState, reason: str, at_once: bool, in_trigger: bool = False, read_at: float = 0
    ) -> None:
        """
        Record the start of a failure or, with ``at_once``, make a recorded failure an incident now.

        Nothing else updates a recorded failure, because a watcher takes each new version of the cursor for a sign that
        a run has done its work.
        """
        now, failure = self._host.now(), alerts.failure
        if failure is None or (at_once and now < failure.stuck_at):
            stuck_at = now if at_once else now + self._policy.fault_timeout
            alerts.failure = Failure(failure.since if failure else now, stuck_at, reason, in_trigger, read_at)

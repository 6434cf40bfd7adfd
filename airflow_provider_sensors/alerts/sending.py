"""
Sends the alerts that are queued in a cursor to the sensor's notifiers, which are the callables in ``on_alert``.

Each notifier runs on a thread of its own, and a poll waits only a limited time, so a hung notifier cannot hang the
poll. A notifier has "taken" an alert once its call has returned without an error. An alert stays queued, for up to a
week, until every notifier has taken it, and is tried again with back-off for the other notifiers only. The caller
commits the ``AlertState`` afterwards, so a crash before that commit can repeat an alert.
"""

from __future__ import annotations

import asyncio
import contextvars
import copy
import inspect
import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

from airflow.sdk import BaseNotifier, conf

from airflow_provider_sensors.alerts.alert import Alert, Notifier
from airflow_provider_sensors.common.redaction import error_line
from airflow_provider_sensors.cursor.alert_state import AlertState, Unsent

#: How many seconds a poll waits for the notifiers if it has a batch to hand over, and if it has none.
PATIENCE_WITH_BATCH, PATIENCE = 5.0, 30.0
_FIRST_RETRY, _LONGEST_RETRY = 60, 3_600
_GIVE_UP_AFTER = 7 * 86_400


class Sender:
    def __init__(
        self, notifiers: Sequence[Notifier], context: Mapping[str, Any], dag_id: str, task_id: str, log: Any
    ) -> None:
        self._context, self._dag_id, self._task_id, self._log = context, dag_id, task_id, log
        self._notifiers = _by_name(notifiers)
        self._threads: dict[str, threading.Thread] = {}
        #: The alerts that were sent, each as the notifier's name and the alert's time and message. A slow notifier's
        #: thread may add to this set after its poll has ended.
        self._taken: set[tuple[str, float, str]] = set()
        self._errors: dict[str, str] = {}

    def send(self, alerts: AlertState, now: float, has_batch: bool = False) -> bool:
        """Send the queued alerts if they are due, and leave in ``alerts`` what is unsent. Say whether any were due."""
        # After a notifier has hung, a poll with a batch calls no notifier until an hour after the retry is due.
        # A poll without a batch retries on time, because it holds up no downstream task.
        if not alerts.unsent or now < alerts.retry_at + (_LONGEST_RETRY if has_batch and alerts.hung else 0):
            return False
        self._run_notifiers(alerts, PATIENCE_WITH_BATCH if has_batch else PATIENCE)
        self._keep_unsent(alerts, now)
        return True

    def _run_notifiers(self, alerts: AlertState, patience: float) -> None:
        end, alerts.hung = time.monotonic() + patience, False
        for name in self._notifiers:
            pending = [each for each in alerts.unsent if not self._has(name, each)]
            if pending and not (name in self._threads and self._threads[name].is_alive()):
                # This reason is shown if the notifier hangs. If the notifier raises an error, that error replaces it.
                self._errors[name] = "it has not answered"
                run = contextvars.copy_context().run
                self._threads[name] = threading.Thread(target=run, args=(self._notify, name, pending), daemon=True)
                self._threads[name].start()
                # Under dag.test(), only one thread at a time can ask for a connection. So the next notifier starts
                # when this notifier has ended, or has used its share of the time.
                self._threads[name].join(patience / len(self._notifiers))
        for name, thread in self._threads.items():
            thread.join(max(end - time.monotonic(), 0))
            if thread.is_alive():
                alerts.hung = True
                self._log.warning("%s has not answered for %.0f s, and will be tried again", name, patience)

    def _keep_unsent(self, alerts: AlertState, now: float) -> None:
        """Drop the alerts that every notifier has taken or that are a week old, and set the time of the next try."""
        for each in alerts.unsent:
            each.sent_to = [name for name in self._notifiers if self._has(name, each)]
        left = [each for each in alerts.unsent if len(each.sent_to) < len(self._notifiers)]
        alerts.unsent = [each for each in left if now - each.at < _GIVE_UP_AFTER]
        if len(alerts.unsent) < len(left):
            self._log.error("Giving up on alerts that a notifier has not taken for a week")
        failed = (name for each in alerts.unsent for name in self._notifiers if name not in each.sent_to)
        alerts.problem = next((f"{name}: {self._errors[name]}" for name in failed), "")
        delay = min(_FIRST_RETRY * 2**alerts.tries, _LONGEST_RETRY)
        alerts.retry_at, alerts.tries = (now + delay, alerts.tries + 1) if alerts.unsent else (0, 0)

    def _has(self, name: str, alert: Unsent) -> bool:
        """Say whether the notifier called ``name`` has taken an alert."""
        return name in alert.sent_to or (name, alert.at, alert.message) in self._taken

    def _notify(self, name: str, pending: list[Unsent]) -> None:
        notifier = self._notifiers[name]
        base_url = conf.get("api", "base_url", fallback="") or "http://localhost:8080"
        url = f"{base_url.rstrip('/')}/sensors/dags/{quote(self._dag_id)}/tasks/{quote(self._task_id)}"
        has_failed = False
        for each in pending:
            if has_failed and each.kind == "recovered":  # The end of an incident must not be told before its start.
                continue
            alert = Alert(each.kind, f"{self._dag_id}.{self._task_id}: {each.message}", list(each.keys), url)
            try:
                # A notifier renders its templates in place. Without a copy, the next call would render this alert's
                # text as a template.
                call = copy.deepcopy(notifier) if isinstance(notifier, BaseNotifier) else notifier
                if inspect.iscoroutine(result := _called(call, {**self._context, "alert": alert})):
                    asyncio.run(result)
            except BaseException as error:  # Some of Airflow's errors are no Exception. No signal comes to a thread.
                has_failed = True
                self._errors[name] = cause = error_line(error)
                self._log.warning("%s did not take an alert, and will be tried again: %s", name, cause)
            else:
                self._taken.add((name, each.at, each.message))
                self._log.info("Told %s: %s", name, alert.message)


def _called(notifier: Notifier, context: Any) -> object:
    """
    Call a notifier and return its result. For an asynchronous notifier, that is a coroutine for the caller to run.
    """
    if not isinstance(notifier, BaseNotifier) or type(notifier).notify is not BaseNotifier.notify:
        return notifier(context)
    # This is an Airflow notifier that implements only ``async_notify``.
    notifier.context = context
    # A notifier is awaitable, but ``asyncio.run`` needs a coroutine. ``wait_for`` makes one, with no time limit.
    return asyncio.wait_for(notifier, None)


def _by_name(notifiers: Sequence[Notifier]) -> dict[str, Notifier]:
    """
    Name each notifier after its function or class, with a number if the name repeats.

    The cursor stores these names in ``sent_to``. Unlike a position in the list, a name stays the same when the user
    adds a notifier of another name.
    """
    named, counts = {}, Counter[str]()
    for notifier in notifiers:
        counts[name := getattr(notifier, "__name__", type(notifier).__name__)] += 1
        named[name if counts[name] == 1 else f"{name} {counts[name]}"] = notifier
    return named

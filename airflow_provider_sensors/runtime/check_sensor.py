"""
Defines ``CheckSensor``, the base of every sensor in this package, which waits in poke, reschedule or deferred mode.

A subclass supplies a check through ``make_check``, and must not override ``poke``. The first poll is made on a worker
in every mode. Between polls the task sleeps, or stores its ``Wait`` and is rescheduled, or hands the wait and a check
to the triggerer. When the triggerer cannot make the polls, its check is a ``Timer``, which only wakes the task for the
next poll.
"""

from __future__ import annotations

import contextlib
import dataclasses
import threading
import time
from collections.abc import Collection, Iterator
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, NoReturn

from airflow.sdk import BaseOperator, BaseSensorOperator, PokeReturnValue, XComArg, conf
from airflow.sdk.exceptions import (
    AirflowRescheduleException,
    AirflowRuntimeError,
    AirflowSensorTimeout,
    AirflowSkipException,
    AirflowTaskTimeout,
    TaskDeferralTimeout,
)

from airflow_provider_sensors.common.errors import SensorError
from airflow_provider_sensors.common.plain import seconds
from airflow_provider_sensors.common.serializable import pack
from airflow_provider_sensors.runtime.converted import Converted
from airflow_provider_sensors.runtime.source_hook import SourceHook, validate_hook
from airflow_provider_sensors.runtime.waiting import continuous, outcome
from airflow_provider_sensors.runtime.waiting.check import Check, PollResult, Timer
from airflow_provider_sensors.runtime.waiting.deferrable import require_deferrable
from airflow_provider_sensors.runtime.waiting.folder_watch import FolderWatch
from airflow_provider_sensors.runtime.waiting.stored import store_check
from airflow_provider_sensors.runtime.waiting.wait import Wait

if TYPE_CHECKING:
    from airflow.sdk import Context

#: In the task's state store: the wait of a rescheduled task, and the try that it belongs to.
_WAIT_KEY = "sensor_wait"
#: In poke mode, the seconds between two checks for a reason to end a pause.
_PAUSE_POLL = 5
#: A trigger ends its own wait. In case no triggerer runs, Airflow ends the wait this many seconds later.
_TRIGGER_GRACE = 90
#: The largest dumped wait that a trigger takes along. Even encrypted, it fits the 64 KB that MySQL has for a trigger.
#: With a larger wait, workers make the polls.
_TRIGGER_BYTES = 40_000
#: The fewest seconds for which a task is rescheduled. The scheduler fails a task that is due again before the executor
#: has reported the end of its last poll: https://github.com/apache/airflow/issues/71172
SHORTEST_RESCHEDULE = 10


class CheckSensor(BaseSensorOperator):
    """
    Waits for a check in poke, reschedule or deferred mode, with one meaning for every argument in all three.

    ``soft_fail`` turns a time-out into a skip, and nothing else. ``never_fail`` turns any failure into a skip.
    ``silent_fail`` logs an unexpected error and polls again.

    :param deferrable: Wait in the triggerer, holding no worker slot. It takes precedence over ``mode``.
    :param fault_timeout: Fail when the source could not be read for this long, in at least three polls.
    :param not_secret: Names that only look like a secret's, such as ``"token"`` for a coin, and so may be deferred.
    """

    fault_timeout = Converted(seconds)
    _check: Check | None = None
    _killed = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.poke is not CheckSensor.poke:
            raise TypeError(
                f"{cls.__name__} overrides poke(), which a wait never calls, as the triggerer has no sensor. Put the "
                f"logic in a hook's get_status() or read(), or override execute()."
            )

    def __init__(
        self,
        *,
        deferrable: bool = conf.getboolean("operators", "default_deferrable", fallback=False),
        fault_timeout: float | timedelta = 900,
        not_secret: Collection[str] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.deferrable = deferrable
        self.fault_timeout = fault_timeout
        self.not_secret = not_secret
        if self.start_date is None and continuous.is_continuous(self):
            # With no start date anywhere, Airflow gives the second run the first one's logical date and never makes it.
            self.start_date = datetime(2025, 1, 1, tzinfo=UTC)

    def make_check(self, context: Context) -> Check:
        """Return the check for this wait. Templates have been filled in."""
        raise NotImplementedError

    def check_for_triggerer(self, check: Check, wait: Wait, pause: float) -> tuple[Check, float]:
        """Return what the triggerer should poll in the place of ``check``, and after how many seconds."""
        # The trigger watches a local folder only from its first poll on, so that poll comes at once.
        return check, 0 if check.folder() else pause

    def after_trigger(self, context: Context, wait: Wait, value: Any) -> Any:
        """Return the task's result, given the result of the triggerer's check."""
        return value

    def trigger_failed(self, context: Context, wait: Wait, error: Exception) -> None:
        """React to an error of the triggerer's check, before the task raises it."""

    def adopt_hook(self, hook: SourceHook) -> None:
        """Depend on the tasks whose results ``hook`` uses, and refuse a hook that cannot be deferred as asked."""
        validate_hook(hook)
        if self.get_dag():
            XComArg.apply_upstream_relationship(self, _nested_arguments(hook))
        if self.deferrable:
            require_deferrable(hook, not_secret=self.not_secret)

    def render_template(self, content: Any, context: Context, *args: Any, **kwargs: Any) -> Any:
        if isinstance(content, SourceHook):
            if len(args) > 1 and id(content) in (args[1] or ()):
                return content  # A mapped task got it from an XCom, so its arguments are data and no templates.
            # No seen ids are passed on: the arguments are temporary objects, whose ids may be used again.
            return content.rendered(lambda value: self.render_template(value, context, *args[:1]))
        if isinstance(content, str) and "{" not in content and not content.endswith(tuple(self.template_ext)):
            return content  # Compiling it as a template would cost more than a small poll does.
        return super().render_template(content, context, *args, **kwargs)

    def new_wait(self) -> Wait:
        timeout = self.timeout
        # Airflow enforces execution_timeout only while a worker runs the task, so a deferred wait enforces it too.
        if self.deferrable and self.execution_timeout:
            timeout = min(timeout, self.execution_timeout.total_seconds())
        return Wait(
            poke_interval=self.poke_interval,
            timeout=timeout,
            fault_timeout=self.fault_timeout,
            exponential_backoff=self.exponential_backoff,
            max_wait=self.max_wait.total_seconds() if self.max_wait else None,
            silent_fail=self.silent_fail,
        )

    def first_wait(self, context: Context) -> Wait:
        wait = self.new_wait()
        if continuous.is_continuous(self) and (pause := continuous.backoff(context["ti"], self.poke_interval)):
            self.log.warning("The sensor failed in the run before, so it waits %.0f s. Clear it to poll now", pause)
            # The wait starts after the back-off, so that the back-off does not use up the time-out.
            wait.started = wait.memo[continuous.NEXT_POLL] = wait.started + pause
        return wait

    def poke(self, context: Context) -> PokeReturnValue:
        """Poll once, as the first poll of a wait."""
        with contextlib.closing(self.make_check(context)) as check:
            found = self.new_wait().attempt(check.poll, self.log)
        return PokeReturnValue(found.done, found.value)

    def execute(self, context: Context) -> Any:
        with self.skipping_as_asked(), self._counting_failures(context):
            wait = self._rescheduled_wait(context) or self.first_wait(context)
            try:
                return self.keep_waiting(context, wait)
            except AirflowTaskTimeout as error:
                # If the source was failing when execution_timeout ran out, soft_fail must not turn that into a skip.
                raise (wait.expired() if wait.faults else error) from None

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        # BaseSensorOperator's own method is bypassed, because under soft_fail it turns any error into a skip.
        with self.skipping_as_asked(), self._counting_failures(context):
            try:
                return BaseOperator.resume_execution(self, next_method, next_kwargs, context)
            except TaskDeferralTimeout as error:
                raise AirflowSensorTimeout(
                    "Timed out with no word from the trigger. Is a triggerer running?"
                ) from error

    def execute_complete(self, context: Context, event: dict[str, Any], wait: str) -> Any:
        if outcome.ends_wait(event):
            so_far = Wait.loads(event["wait"])
            try:
                value = outcome.value_of(event)
            except Exception as error:
                if not isinstance(error, AirflowSkipException | AirflowSensorTimeout):
                    self.trigger_failed(context, so_far, error)
                raise
            return self.after_trigger(context, so_far, value)
        # The event has no result: the trigger has handed the wait back, or a user's command has woken the task.
        self.log.info("Polling on a worker: %s", event.get("reason", "a later release ran the trigger"))
        so_far = Wait.loads(wait)
        so_far.needs_worker = bool(event.get("for_good"))
        return self.keep_waiting(context, so_far)

    def look_again(self, context: Context, event: dict[str, Any], wait: str) -> Any:
        """Go on with a wait for which the trigger only kept the time. Deferred tasks store this method's name."""
        return self.keep_waiting(context, Wait.loads(wait))

    def on_kill(self) -> None:
        # This ends the loop of polls. Airflow would let the task go on for a minute, and delay its next try.
        self._killed = True
        if self._check:
            self._check.interrupt()

    @contextlib.contextmanager
    def skipping_as_asked(self) -> Iterator[None]:
        """Apply ``soft_fail`` and ``never_fail`` to what ends the wait."""
        try:
            yield
        except (AirflowSkipException, AirflowRescheduleException):
            raise
        except (Exception, AirflowTaskTimeout) as error:
            timed_out = isinstance(error, AirflowSensorTimeout | AirflowTaskTimeout)
            if self.never_fail or (self.soft_fail and timed_out):
                option = "never_fail" if self.never_fail else "soft_fail"
                raise AirflowSkipException(f"Skipping, as {option} is set. {error}") from error
            raise

    @contextlib.contextmanager
    def _counting_failures(self, context: Context) -> Iterator[None]:
        """Count a failure, but not a sensor's time-out, so that the next run of a ``@continuous`` DAG backs off."""
        try:
            yield
        except (AirflowSkipException, AirflowRescheduleException, AirflowSensorTimeout):
            raise
        except Exception:
            if continuous.is_continuous(self):
                with contextlib.suppress(AirflowRuntimeError):  # The sensor's own error matters more.
                    continuous.note_failure(context["ti"])
            raise

    def keep_waiting(self, context: Context, wait: Wait) -> Any:
        """Poll until the check is done, or until the wait leaves this process."""
        self._check = check = self.make_check(context)
        activity = threading.Event()
        watch = FolderWatch(None if self.deferrable or self.reschedule else check.folder(), activity.set)
        with contextlib.closing(check), contextlib.closing(watch):
            # The next poll is not due yet during a back-off, or if a rescheduled task woke only to see whether it must
            # give way.
            if (pause := wait.memo.get(continuous.NEXT_POLL, 0) - time.time()) > 0 and not self.should_poll_now(check):
                self._pause(context, Timer(), wait, pause)
                self.sleep(check, threading.Event(), pause)
            while not self._killed:
                wait.memo.pop(continuous.NEXT_POLL, None)
                watch.ensure()
                activity.clear()
                started = time.monotonic()
                found: PollResult = wait.attempt(check.poll, self.log)
                if found.done:
                    return found.value
                self._pause(context, check, wait, pause := wait.pause_after(found))
                # Activity cannot cut short the first part of the pause, which is as long as the poll took. So the polls
                # of a busy folder take at most half of the time.
                rest = min(pause, time.monotonic() - started)
                time.sleep(rest)
                self.sleep(check, activity, pause - rest)
        raise SensorError("The sensor was stopped from outside.")

    def should_poll_now(self, check: Check) -> bool:
        """Say whether someone waits for a poll, so that a pause should end. This must not ask the source."""
        return False

    def _pause(self, context: Context, check: Check, wait: Wait, pause: float) -> None:
        """Defer or reschedule the task. In poke mode, do nothing."""
        if self.deferrable:
            self._defer(check, wait, pause)
        # A rescheduled sensor that may have to give way wakes every QUEUE_POLL seconds to check for that. The memo
        # keeps the time of its next real poll.
        giving_way = wait.memo.get(continuous.GIVING_WAY)
        may_be_in_the_way = giving_way and giving_way.get("next_run_at", 0) < time.time() + pause
        if self.reschedule and may_be_in_the_way and pause > continuous.QUEUE_POLL:
            wait.memo[continuous.NEXT_POLL], pause = time.time() + pause, continuous.QUEUE_POLL
        if self.reschedule:
            self._reschedule(context, wait, pause)

    def sleep(self, check: Check, activity: threading.Event, pause: float) -> None:
        """Pause between two polls in poke mode."""
        end = time.monotonic() + pause
        while not activity.wait(min(end - time.monotonic(), _PAUSE_POLL)):
            if self._killed or time.monotonic() >= end or self.should_poll_now(check):
                return

    def _defer(self, check: Check, wait: Wait, pause: float) -> NoReturn:
        from airflow_provider_sensors.runtime.triggers.check import CheckTrigger

        if isinstance(hook := getattr(self, "source_hook", None) or getattr(self, "hook", None), SourceHook):
            # The hook is checked again, as a template or another task's result may have brought in a secret.
            require_deferrable(hook, not_secret=self.not_secret)
        if isinstance(check, Timer) or len(wait.dumps()) > _TRIGGER_BYTES or wait.needs_worker:
            self.log.info("The trigger only keeps the time, and a worker makes the next poll")
            so_far = wait.dumps()
            # The whole wait comes back through the task's kwargs. Of the memo, the trigger needs only the facts for
            # giving way.
            kept = {name: wait.memo[name] for name in wait.memo.keys() & {continuous.GIVING_WAY}}
            without_memo = dataclasses.replace(wait, memo=kept).dumps()
            trigger, method = CheckTrigger(store_check(pack(Timer())), without_memo, pause), "look_again"
        else:
            check, pause = self.check_for_triggerer(check, wait, pause)
            so_far = wait.dumps()
            trigger, method = CheckTrigger(store_check(pack(check)), so_far, pause), "execute_complete"
        self.defer(
            trigger=trigger,
            method_name=method,
            kwargs={"wait": so_far},
            timeout=timedelta(seconds=min(wait.remaining, 1e9) + _TRIGGER_GRACE),
        )

    def _reschedule(self, context: Context, wait: Wait, pause: float) -> NoReturn:
        context["task_state_store"].set(_WAIT_KEY, {"try": context["ti"].try_number, "wait": wait.dumps()})
        raise AirflowRescheduleException(datetime.now(UTC) + timedelta(seconds=max(pause, SHORTEST_RESCHEDULE)))

    def _rescheduled_wait(self, context: Context) -> Wait | None:
        saved: Any = context["task_state_store"].get(_WAIT_KEY) if self.reschedule else None
        return Wait.loads(saved["wait"]) if saved and saved["try"] == context["ti"].try_number else None


def _nested_arguments(hook: SourceHook) -> list[Any]:
    return [_nested_arguments(v) if isinstance(v, SourceHook) else v for v in hook.constructor_arguments().values()]

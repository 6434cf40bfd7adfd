"""
Keeps the deadline and the pauses of one wait, and decides what each error of a poll means, on workers and in triggers.

A transient error, called a *fault* here, leads to another poll until it has lasted for ``fault_timeout`` in at least
three polls. Any other error ends the wait at once. With ``silent_fail`` neither kind ends the wait early, except
Airflow's skip, time-out and fail exceptions, which include ``ConfigurationError``. At the deadline, the wait ends with
``SourceUnavailable`` if a fault has occurred since the last good poll, and otherwise with ``AirflowSensorTimeout``.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

from airflow.sdk.exceptions import AirflowFailException, AirflowSensorTimeout, AirflowSkipException

from airflow_provider_sensors.common.errors import PassingFault, SensorError, SourceUnavailable
from airflow_provider_sensors.common.redaction import hiding, mask_error, masked, safe_line
from airflow_provider_sensors.runtime.waiting.check import Check, PollResult
from airflow_provider_sensors.runtime.waiting.stored import FORMAT, format_of, from_text, to_text

#: ``fault_timeout`` ends a wait only once this many polls have met a transient error, however far apart they are. The
#: wait's own deadline can end it sooner.
MIN_FAILED_POLLS = 3
#: When a deadline is put off for one more poll, it falls this many seconds after that poll.
_LAST_POLL = 0.05
#: In the memo: the latest time for the next poll. A poll that raises a transient error can set it.
POLL_BY = "poll_by"


def transient_errors() -> tuple[type[Exception], ...]:
    """Return the types of transient errors. The requests library has its own, beside Python's."""
    requests = sys.modules.get("requests.exceptions")  # Any hook that can raise its errors has imported it.
    of_requests = (requests.ConnectionError, requests.Timeout, requests.ChunkedEncodingError) if requests else ()
    return PassingFault, TimeoutError, ConnectionError, *of_requests


def _with_masked_errors(poll: Callable[[Wait], PollResult], wait: Wait) -> PollResult:
    try:
        return poll(wait)
    except Exception as error:
        if mask_error(error):
            raise
        # The error's text cannot be masked in place, so a masked error is raised instead.
        kind = PassingFault if isinstance(error, transient_errors()) else SensorError
        stand_in = kind(masked(f"{type(error).__name__}: {error}")).with_traceback(error.__traceback__)
    # Raising outside the except block keeps the unmasked error from becoming the new error's context.
    raise stand_in


@dataclass
class Wait:
    """The settings and progress of a wait. All of it is JSON, so that it outlasts a reschedule or a deferral."""

    poke_interval: float = 60
    timeout: float = float("inf")
    fault_timeout: float = 900
    exponential_backoff: bool = False
    max_wait: float | None = None
    silent_fail: bool = False
    started: float = field(default_factory=time.time)
    polls: int = 0
    reason: str = "there has been no poll yet"
    #: How many polls have met a transient error since the last good poll, and when the first of them did.
    faults: int = 0
    faulty_since: float = 0
    #: The earliest time for the next poll, if the source has asked for a pause, as with Retry-After.
    retry_at: float = 0
    #: The triggerer cannot reach the source, so a trigger only keeps the time between a worker's polls.
    needs_worker: bool = False
    #: JSON that the sensor and its check keep between polls. It outlasts an upgrade, so they must also be able to read
    #: what earlier releases have put here.
    memo: dict[str, Any] = field(default_factory=dict)

    @property
    def remaining(self) -> float:
        """Seconds until the deadline; negative once it has passed."""
        return self.started + self.timeout - time.time()

    def attempt(self, poll: Callable[[Wait], PollResult], log: Any) -> PollResult:
        """Poll once and log what was found. Raises only what should end the wait."""
        self.polls += 1
        check = getattr(poll, "__self__", None)  # Where ``poll`` is a check's method, that check names the secrets.
        with hiding(check.hidden_values if isinstance(check, Check) else ()):
            found = self._poll(poll, log)
            self.reason = safe_line(found.reason)
        (log.warning if self.faults else log.info)("%s", self.reason)
        return found

    def _poll(self, poll: Callable[[Wait], PollResult], log: Any) -> PollResult:
        try:
            found = _with_masked_errors(poll, self)
        except transient_errors() as fault:
            found = self._count_fault(fault)
        except (AirflowFailException, AirflowSensorTimeout, AirflowSkipException):
            raise
        except Exception as error:
            if not self.silent_fail:
                raise
            log.exception("The poll failed, and silent_fail is set")
            found = PollResult(f"the poll failed: {type(error).__name__}: {error}")
        else:
            self.faults = 0
        return found

    def _count_fault(self, fault: Exception) -> PollResult:
        now = time.time()
        if not self.faults:
            self.faulty_since = now
        self.faults += 1
        self.retry_at = now + (getattr(fault, "retry_after", None) or 0)
        lasted, cause = now - self.faulty_since, str(fault) or type(fault).__name__
        obstacle = getattr(fault, "obstacle", PassingFault.obstacle)
        if self.faults >= MIN_FAILED_POLLS and lasted >= self.fault_timeout and not self.silent_fail:
            message = f"The sensor {obstacle}, in {self.faults} polls over {lasted:.0f} s: {cause}"
            raise SourceUnavailable(safe_line(message)) from None
        return PollResult(f"{obstacle}, will try again: {cause}").by(self.memo.pop(POLL_BY, None), now)

    def pause_after(self, found: PollResult) -> float:
        """Return the seconds until the next poll, or raise if time is up. The last poll is made at the deadline."""
        if found.must_stay:  # The next poll must be made, so the deadline is put off if it would come first.
            self.timeout += max((found.again_in or 0) + _LAST_POLL - self.remaining, 0)
        remaining, asked = self.remaining, self.retry_at - time.time()
        if remaining <= max(asked, 0):  # Time is up, or the source has asked for a pause that outlasts the wait.
            raise self.expired()
        pause = self.poke_interval
        if self.exponential_backoff:
            pause = min(max(pause, 1) * 2 ** min(self.polls - 1, 40), self.max_wait or float("inf"))
        if found.again_in is not None:
            pause = min(pause, found.again_in)
        return min(max(pause, asked, 0), remaining)

    def expired(self) -> Exception:
        """Return the error for a wait whose time is up. If the source is failing, ``soft_fail`` does not cover it."""
        message = f"Timed out after {time.time() - self.started:.0f} s. Last poll: {self.reason}"
        return SourceUnavailable(message) if self.faults else AirflowSensorTimeout(message)

    def dumps(self) -> str:
        return to_text({**vars(self), "format": FORMAT})

    @classmethod
    def loads(cls, text: str) -> Wait:
        """Read a wait of any format. A wait of a later format keeps its settings and deadline, but loses its memo."""
        stored = from_text(text)
        if format_of(stored) > FORMAT:
            stored.pop("memo", None)
        return cls(**{each.name: stored[each.name] for each in fields(cls) if each.name in stored})

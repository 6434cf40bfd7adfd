"""
Checks and holds a change sensor's arguments about alerts, and works out by when its next change is expected.

``notifiers``, ``period`` and ``cron`` check the arguments when the sensor is made, and ``Policy`` carries them to each
poll. DAG files import this module, so ``croniter`` is imported only inside functions.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo

from airflow_provider_sensors.alerts.alert import Notifier
from airflow_provider_sensors.common.plain import seconds

#: A key in a wait's memo and in a watcher's event, by which a trigger tells the worker whether it could read the
#: source. The value is the trigger's error, or "" if the read succeeded. None or no value means that it did not read.
TRIGGER_SAYS = "source_problem"


def notifiers(on_alert: Notifier | Sequence[Notifier] | None) -> list[Notifier]:
    given = list(on_alert) if isinstance(on_alert, list | tuple) else [] if on_alert is None else [on_alert]
    if wrong := [each for each in given if not callable(each) or isinstance(each, type)]:
        raise TypeError(f"on_alert takes functions and instances of notifiers, not a {type(wrong[0]).__name__}.")
    return given  # type: ignore[return-value]


def period(duration: float | timedelta, name: str) -> float:
    if not 0 < (value := seconds(duration, name)) < 1e10:
        raise ValueError(f"{name} must be more than zero, and under 300 years; got {duration!r}")
    return value


def cron(text: str) -> str:
    from croniter import croniter

    try:
        if not isinstance(text, str) or len(text.split()) not in (1, 5):
            raise ValueError("it must have five fields")
        croniter(text).get_next()  # The 31st of February is well formed.
    except ValueError as error:
        raise ValueError(f'expect_by must be a cron time, such as "0 7 * * 1-5"; got {text!r} ({error})') from None
    return text


@dataclass(frozen=True, kw_only=True)
class Policy:
    """
    A sensor's arguments of the same names, with durations in seconds.

    ``notifies`` says whether the sensor has an ``on_alert``, and ``timezone`` is the time zone of its DAG.
    """

    notifies: bool = False
    expect_every: float | None = None
    expect_by: str | None = None
    timezone: tzinfo = UTC
    fault_timeout: float = 900
    stuck_after: float = 21_600
    #: Whether the triggerer polls the source too.
    uses_trigger: bool = False

    @property
    def settings(self) -> str:
        """
        A text by which polls and watchers notice that the arguments about alerts have been edited.

        It covers ``expect_every``, ``expect_by`` with its time zone, whether there is an ``on_alert``, and if so
        ``stuck_after``. It is empty if the sensor has none of the first three.
        """
        expects = [self.expect_every, self.expect_by and f"{self.expect_by} in {self.timezone}"]
        return " ".join(map(str, filter(None, [self.notifies and f"on_alert {self.stuck_after}", *expects])))

    def expected_at(self, changed_at: float | None, now: float) -> float | None:
        """
        Return the time by which the next change is expected, or None if the sensor expects none.

        :param changed_at: When the last change was found. With None, there has been none, and time counts from ``now``.
        """
        start, times = now if changed_at is None else changed_at, []
        if self.expect_every:
            times.append(start + self.expect_every)
        if self.expect_by:
            earlier, last, coming, later = _ticks_around(start, self.expect_by, self.timezone)
            # A tick is a time that matches ``expect_by``. A change normally satisfies the coming tick, so the next
            # change is expected by the tick after that. But a change within a quarter of the interval after a tick is
            # late data for that tick, and the coming tick still needs a change of its own.
            was_late = start - last < min(last - earlier, coming - last) / 4
            times.append(coming if changed_at is None or was_late else later)
        return min(times, default=None)


NO_ALERTS = Policy()


def _ticks_around(at: float, text: str, timezone: tzinfo) -> list[float]:
    """
    Return the last two times of a cron expression up to ``at``, and the first two after it, in order.

    The times are counted on the wall clock, so a time that daylight saving skips or repeats still comes exactly once.
    """
    from croniter import croniter

    wall = datetime.fromtimestamp(math.floor(at), UTC).astimezone(timezone).replace(tzinfo=None, fold=0)
    back, forth = croniter(text, wall + timedelta(seconds=1)), croniter(text, wall)
    ticks: set[float] = set()
    while sum(tick <= at for tick in ticks) < 2:
        ticks.add(back.get_prev(datetime).replace(tzinfo=timezone).timestamp())
    while sum(tick > at for tick in ticks) < 2:
        ticks.add(forth.get_next(datetime).replace(tzinfo=timezone).timestamp())
    return sorted(tick for tick in ticks if tick <= at)[-2:] + sorted(tick for tick in ticks if tick > at)[:2]

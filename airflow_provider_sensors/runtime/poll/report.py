"""
Tells users how a change sensor's polls go: in a log line, a record on the sensor's asset, and Airflow's metrics.

Workers and triggers both write the record, ``LastPoll``, and the page and the commands read it. The record is outside
the cursor, so a trigger can write it and it can tell of a broken cursor. An unchanged result is written only every
minute or two, so the record may be older than the latest poll. The page also reuses the functions that word the parts
of the line.
"""

from __future__ import annotations

import contextlib
import random
import time
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Literal

import msgspec
from airflow.sdk import conf
from airflow.sdk.exceptions import AirflowSkipException
from airflow.sdk.observability import stats

from airflow_provider_sensors.alerts import incidents
from airflow_provider_sensors.common.errors import PassingFault
from airflow_provider_sensors.common.plain import one_line
from airflow_provider_sensors.common.redaction import masked
from airflow_provider_sensors.cursor.cursor import Counts, Cursor
from airflow_provider_sensors.cursor.homes import ASSET_PREFIX, KeyValues
from airflow_provider_sensors.cursor.model import Item, Source
from airflow_provider_sensors.runtime.waiting.check import PollResult
from airflow_provider_sensors.runtime.waiting.wait import transient_errors

#: The start of the line of a poll that found no work. ``LastPoll.idle`` recognises stored records by it.
IDLE = "nothing to deliver"
#: A result that equals the last recorded result is recorded again only after this many seconds, or up to twice as many.
_REPEAT_AFTER = 60
_LAST_POLL = f"{ASSET_PREFIX}last_look"
#: Past either size, a cursor in Variables makes polls slow.
_MOST_ENTRIES, _MOST_BYTES = 250_000, 150_000_000

#: With "fault", the poll met a transient error and will be tried again. With "error", it failed.
Health = Literal["ok", "fault", "error"]


class LastPoll(msgspec.Struct):
    at: float
    seconds: float
    health: Health
    reason: str

    @property
    def idle(self) -> bool:
        """Whether the poll succeeded and found no work for the task."""
        return self.health == "ok" and self.reason.startswith(IDLE)


def last_poll(asset: KeyValues) -> LastPoll | None:
    value = asset.get(_LAST_POLL)
    return None if value is None else msgspec.convert(value, LastPoll)


def forget_last_poll(asset: KeyValues) -> None:
    """Delete the record. After a user has given the sensor a cursor, the error of its last poll no longer holds."""
    asset.delete(_LAST_POLL)


class Reporter:
    def __init__(self, asset: KeyValues, dag_id: str, task_id: str, metrics: bool = True) -> None:
        #: If True, a recorded error is replaced only by an idle poll. A watcher sets this, so that its "waking the DAG"
        #: does not hide the error with which the task has stopped.
        self.keeps_errors = False
        self._asset, self._tags = asset, {"dag_id": dag_id, "task_id": task_id}
        self._last: LastPoll | None = None
        self._repeat_at = 0.0
        # Plain StatsD has no tags. So, like Airflow's own metrics, each metric is also sent with the DAG id and the
        # task id in its name, unless ``[metrics] legacy_names_on`` is off.
        self._suffixes = [""] if metrics else []
        if metrics and conf.getboolean("metrics", "legacy_names_on", fallback=True):
            self._suffixes.append(f".{dag_id}.{task_id}")

    def observe(self, poll: Callable[[], PollResult]) -> PollResult:
        """Run ``poll`` and record how it went."""
        started = time.monotonic()
        try:
            found = poll()
        except Exception as error:
            self._record(_health_after(error), error, started)
            raise
        self._record("ok", found.reason, started)
        return found

    def gauges(self, cursor: Cursor, now: float) -> None:
        counts, kinds = cursor.counts(), [each.kind for each in incidents.started(cursor, now)]
        values = {
            "backlog": counts.waiting,
            "backlog_age": now - (counts.oldest or now),
            "in_flight": counts.in_flight,
            "quarantined": counts.quarantined,
            "rejected": counts.rejected,
            "overdue": kinds.count("overdue"),
            "stuck": kinds.count("stuck"),
        }
        for name, value in values.items():
            self._gauge(name, value)

    def _gauge(self, name: str, value: float) -> None:
        for suffix in self._suffixes:
            stats.gauge(f"sensors.{name}{suffix}", value, tags=None if suffix else self._tags)

    def _record(self, health: Health, reason: object, started: float) -> None:
        # The limit is high because a message may end with commands, of which the page makes buttons.
        text = one_line(masked(str(reason)), 2_000)
        poll, last = LastPoll(time.time(), time.monotonic() - started, health, text), self._last
        for suffix in self._suffixes:
            took = timedelta(seconds=poll.seconds)
            stats.timing(f"sensors.look_duration{suffix}", took, tags=None if suffix else self._tags)
        if health == "error":  # The sensor may have no cursor from which to count its incidents.
            self._gauge("stuck", 1)
        if last is None or (last.health, last.reason) != (health, poll.reason) or poll.at >= self._repeat_at:
            with contextlib.suppress(PassingFault):  # The poll's result matters more than this record.
                stored = last_poll(self._asset) if self.keeps_errors and not poll.idle else None
                if not (stored and stored.health == "error"):
                    self._asset.set(_LAST_POLL, msgspec.to_builtins(poll))
                # The time is random, so that sensors which started together do not always write together.
                self._last, self._repeat_at = poll, poll.at + _REPEAT_AFTER * random.uniform(1, 2)


def _health_after(error: Exception) -> Health:
    if isinstance(error, AirflowSkipException):
        return "ok"
    return "fault" if isinstance(error, transient_errors()) else "error"


def line(cursor: Cursor, delivered: list[Item], note: str, now: float) -> str:
    """Return the one line that a poll writes to the log."""
    kinds = Counter(item.shown_change for item in delivered)
    batch = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items())
    remarks = [
        f"delivering {batch}" if delivered else IDLE,
        in_words(cursor.counts()),
        trouble(cursor),
        note,
        f"new items wait for batch_window, until {_time(due)}" if (due := cursor.summary.new_due) > now else "",
        lacking(cursor.source),
        _lateness(cursor, now),
        size_advice(cursor),
    ]
    return "; ".join(filter(None, remarks))


def lacking(source: Source | None) -> str:
    """Name the settling entry that has waited longest, and say what it waits for. Return "" if there is none."""
    if source is None or source.longest_lacking is None:
        return ""
    since, name, lacks = source.longest_lacking
    others = f", and {source.lacking_count - 1:,} more wait" if source.lacking_count > 1 else ""
    return f"{one_line(name, 80)} has been waiting for {lacks} since {_time(since)}{others}"


def _time(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(" ", "seconds")


def in_words(counts: Counts) -> str:
    named = {"waiting": counts.waiting, "in flight": counts.in_flight}
    named |= {"quarantined": counts.quarantined, "rejected": counts.rejected}
    return ", ".join([f"{counts.tracked:,} tracked", *(f"{n:,} {name}" for name, n in named.items() if n)])


def _lateness(cursor: Cursor, now: float) -> str:
    """Name the incidents that the rest of a poll's line does not show."""
    late = (each for each in incidents.started(cursor, now) if each.cause in ("source", "overdue", "incomplete"))
    return "; ".join(f"{each.kind}: {each.message}" for each in late)


def trouble(cursor: Cursor) -> str:
    """Say what keeps items from being finished or cleared away, if anything. This leaves out the tasks' exceptions."""
    state = cursor.state
    if state.obstacle:
        return f"items wait, as {state.obstacle}"
    if blocker := cursor.summary.blocker:
        return incidents.of_blocker(blocker)
    if failing := cursor.summary.failing:
        return incidents.of_failures(failing)
    return state.clean_up_problem and f"a clean-up failed, and will be tried again: {state.clean_up_problem}"


def size_advice(cursor: Cursor) -> str:
    """Recommend PostgreSQL for a cursor that has outgrown the Variables."""
    size = cursor.database.size
    if not size or (size <= _MOST_BYTES and cursor.counts().tracked <= _MOST_ENTRIES):
        return ""
    return "the cursor is large for Airflow's Variables, so polls are slow: set cursor_conn_id to keep it in PostgreSQL"

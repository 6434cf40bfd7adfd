"""
Works out a sensor's incidents from its cursor alone, for alerts, the page, metrics and the poll's log line.

An incident is a problem that needs a person, and a sensor has at most one incident for each ``Cause``. Some problems
may end by themselves, so they count as started only after ``fault_timeout`` or ``stuck_after``. The members of an
incident are the quarantined, rejected or incomplete keys that it is about. This module changes nothing in the cursor,
and sends nothing.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import NamedTuple

from airflow_provider_sensors.common.redaction import safe_line
from airflow_provider_sensors.cursor.alert_state import NAMED_KEYS, Cause, Failing, Kind, key_digest
from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.model import Blocker, with_error
from airflow_provider_sensors.cursor.snapshot import Snapshot

_KINDS: dict[Cause, Kind] = {"overdue": "overdue", "quarantined": "quarantined", "rejected": "rejected"}


class Incident(NamedTuple):
    cause: Cause
    #: When the problem began.
    since: float
    #: From this time on, the problem needs a person. Until then it may end by itself. 0 means at once.
    starts: float
    message: str
    keys: tuple[str, ...] = ()
    #: The task's exception. It is kept apart from ``message`` because not every user may see it.
    error: str = ""

    def with_error(self) -> Incident:
        """Return the incident with the exception added to its message, for a reader who may see exceptions."""
        return self._replace(message=with_error(self.message, self.error), error="")

    @property
    def kind(self) -> Kind:
        return _KINDS.get(self.cause, "stuck")


class Member(NamedTuple):
    """One of the keys that an incident is about."""

    key: str
    why: str
    #: From when the key counts as a part of the incident. 0 means at once.
    starts: float = 0
    #: When the key was quarantined, or 0. The time tells one quarantine of a key from the next.
    quarantined_at: float = 0
    error: str = ""

    @property
    def digest(self) -> int:
        return key_digest(self.key, self.quarantined_at)


def of_failures(failing: Failing) -> str:
    return f"{failing.count:,} items have failed and none has succeeded since; most often, {failing.why}"


def of_blocker(blocker: Blocker) -> str:
    return f"{blocker.key!r} {blocker.why}, and later keys wait until it is finished or dismissed"


def foreseen(cursor: Cursor, now: float) -> Iterator[Incident]:
    """
    Yield the incidents that have started, or that will start if nothing changes, the worst first.

    This reads only the cursor's state and summary. So the incidents have no members yet, which ``present`` adds.
    """
    state = cursor.state
    alerts, source = state.alerts, cursor.source
    if failure := alerts.failure:
        yield Incident("source", failure.since, failure.stuck_at, f"polls are failing: {failure.reason}")
    if (failing := cursor.summary.failing) and failing.failures > 1:  # One failed run may be no more than bad luck.
        yield Incident("work", failing.since, 0, of_failures(failing), tuple(failing.keys), failing.error)
    if state.obstacle:
        since = state.obstacle_since
        yield Incident("run_dag", since, since + alerts.fault_timeout, f"items wait, as {state.obstacle}")
    if state.clean_up_problem:
        since = alerts.seen.get("clean_up", now)
        yield Incident("clean_up", since, since + alerts.fault_timeout, f"a clean-up fails: {state.clean_up_problem}")
    if blocker := cursor.summary.blocker:
        since = alerts.seen.get("order", now)
        starts = 0 if blocker.needs_person else since + alerts.stuck_after
        yield Incident("order", since, starts, of_blocker(blocker), (blocker.key,))
    if (due := alerts.expected_at) is not None:
        last = "none has come yet" if alerts.changed_at is None else f"the last came at {_time(alerts.changed_at)}"
        yield Incident("overdue", due, due, f"a change was expected by {_time(due)}, and {last}")
    if source and source.longest_lacking:
        since = source.longest_lacking[0]
        message = f"{source.lacking_count:,} incomplete, the oldest since {_time(since)}"
        yield Incident("incomplete", since, since + alerts.stuck_after, message)
    if count := cursor.summary.quarantined:
        yield Incident("quarantined", alerts.seen.get("quarantined", now), 0, f"{count:,} quarantined")
    if source and source.rejected_count:
        yield Incident("rejected", alerts.seen.get("rejected", now), 0, f"{source.rejected_count:,} rejected")


def started(cursor: Cursor, now: float) -> list[Incident]:
    return [each for each in foreseen(cursor, now) if each.starts <= now]


def present(cursor: Cursor, now: float) -> list[Incident]:
    """Return the incidents that have started, each with its first few keys."""
    return [
        naming(each, (member for member in members(cursor, each.cause) if member.starts <= now))
        for each in started(cursor, now)
    ]


def members(cursor: Cursor, cause: Cause) -> Iterator[Member]:
    """
    Yield the keys of a "quarantined", "rejected" or "incomplete" incident. Other causes have no members.

    A quarantined item stays a member while it has a further attempt.
    """
    if cause == "quarantined":
        yield from map(
            Member._make,
            cursor.query(
                """SELECT COALESCE(long_key, key), why, 0, quarantined_at, error FROM items
                WHERE cursor_id = :cursor AND why <> '' AND quarantined_at IS NOT NULL AND state <> 'clean_up'
                ORDER BY quarantined_at, id"""
            ),
        )
    elif cause in ("rejected", "incomplete"):
        for name, record in sorted(Snapshot.of(cursor).open.items(), key=lambda entry: entry[1].since or 0):
            if cause == "rejected" and record.problem is not None:
                yield Member(name, record.problem)
            elif cause == "incomplete" and record.lacks and not record.problem:
                stuck_at = (record.since or 0) + cursor.state.alerts.stuck_after
                yield Member(name, f"it is waiting for {record.lacks}", stuck_at)


def naming(incident: Incident, keys: Iterable[Member]) -> Incident:
    """
    Return ``incident`` with the first few of ``keys``, and with the first key as an example in its message.

    If ``keys`` is empty, the incident keeps its own keys. Secrets are masked in the message and in the keys.
    """
    message, names, error = incident.message, incident.keys, incident.error
    if named := list(islice(keys, NAMED_KEYS)):
        message += f", such as {named[0].key!r}: {named[0].why}"
        names, error = tuple(each.key for each in named), named[0].error
    return incident._replace(message=safe_line(message), keys=tuple(map(safe_line, names)), error=error)


def _time(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S} UTC"

"""
Defines what a cursor stores about alerts, which is JSON in the column ``cursors.alerts``.

An incident is a problem that needs a person, and a sensor has at most one incident for each ``Cause``. The package
``alerts/`` and ``runtime/poll/alerter.py`` keep these records. The field names are part of the stored format.
"""

from __future__ import annotations

from typing import Literal

import msgspec

#: The kind of an alert, as users see it.
Kind = Literal["quarantined", "rejected", "overdue", "stuck", "recovered"]
#: What an incident is about. ``foreseen`` in ``alerts/incidents.py`` has the condition for each cause. "source" means
#: that polls are failing, and "work" that downstream tasks are failing.
Cause = Literal["source", "work", "run_dag", "clean_up", "order", "overdue", "incomplete", "quarantined", "rejected"]
#: An alert names at most this many keys.
NAMED_KEYS = 20


class Failure(msgspec.Struct):
    """The record that the sensor's polls are failing."""

    since: float
    #: When the failure becomes an incident.
    stuck_at: float
    reason: str
    #: Only the triggerer has met the error, so a successful poll on a worker does not end the failure.
    in_trigger: bool = False
    #: ``ChangeCheck.give_up`` counts from this time how long the source has been unreadable. For a transient error,
    #: that is the last poll before the failure, or 0 if it is unknown. For any other error, it is the failure's time.
    read_at: float = 0


class Failing(msgspec.Struct):
    """Several items have failed, and none has succeeded since."""

    count: int
    since: float
    #: The most failed attempts that any of them has. In ``AlertState.replaced``, it is 2 once several runs have failed.
    failures: int
    #: The commonest failure among them. In ``AlertState.replaced``, the latest failure stands for it.
    why: str
    error: str
    #: The first few of them.
    keys: list[str]


class Told(msgspec.Struct, omit_defaults=True):
    """What has been announced of an incident that has not ended yet."""

    at: float
    #: Stands for the incident's keys at the last alert. If the present text differs, there may be new keys to announce.
    #: The table ``alerts`` has the keys that were named.
    version: str = ""
    #: When the incident began.
    since: float = 0
    #: When the next incomplete entry will have waited for ``stuck_after``, and so joins the incident.
    grows_at: float | None = None
    #: The cursor's count of successes when the incident was first announced. None if an earlier release announced it.
    successes: int | None = None


class Unsent(msgspec.Struct):
    """An alert that has yet to be sent to at least one of the sensor's notifiers."""

    at: float
    kind: Kind
    message: str
    keys: list[str]
    #: The names of the notifiers that have sent it.
    sent_to: list[str] = []


class AlertState(msgspec.Struct, omit_defaults=True):
    #: ``Policy.settings`` at the last poll. A watcher starts a run if its own text differs.
    settings: str = ""
    #: The next three fields are copied from ``Policy``, for the page and the triggers.
    notifies: bool = False
    fault_timeout: float = 900
    stuck_after: float = 21_600
    #: When a poll last found a change, and by when the next is expected. ``expected_at`` is None if the sensor expects
    #: none. A poll that finds a change also sets it to None, so that ``note_settings`` works it out again.
    changed_at: float | None = None
    expected_at: float | None = None
    failure: Failure | None = None
    #: The failed items that newer changes have replaced. ``note_replaced`` in ``delivery/failures.py`` explains it.
    replaced: Failing | None = None
    #: Since when each present cause has existed. Some causes have no other record of when they began.
    seen: dict[Cause, float] = {}
    told: dict[Cause, Told] = {}
    unsent: list[Unsent] = []
    #: How often in a row sending has failed, and when to try again.
    tries: int = 0
    retry_at: float = 0
    #: A notifier did not answer at the last try.
    hung: bool = False
    #: Which notifier failed at the last try, and how.
    problem: str = ""


def key_digest(key: str, quarantined_at: float) -> int:
    """
    Return the number by which the table ``alerts`` remembers that an alert has covered a key.

    A key that is quarantined a second time gets another number, and so is announced again.

    :param quarantined_at: It is 0 for an entry that is rejected or incomplete.
    """
    import xxhash  # Parsing a DAG imports this module.

    # The shift makes the number fit a signed BIGINT.
    return xxhash.xxh3_64_intdigest(key.encode(), int(quarantined_at * 1000)) >> 1

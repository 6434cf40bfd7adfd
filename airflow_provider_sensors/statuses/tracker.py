"""Works out which keys have entered the target since the last snapshot."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable

import msgspec

from airflow_provider_sensors.ledger.scan import Change
from airflow_provider_sensors.statuses.condition import Condition


class Notes(msgspec.Struct):
    """What a snapshot holds beside each key's status."""

    #: The condition under which it was made.
    listed: dict[str, list[str]]
    #: Statuses that cannot be judged. Their keys keep their last good one.
    held: dict[str, str] = {}
    #: The last status of each key that has vanished, and since when.
    gone: dict[str, tuple[str, float]] = {}


class Tracker:
    """
    Brings one snapshot up to date.

    :param known: Each key's status so far. It is changed in place.
    :param notes: None before the first scan.
    """

    def __init__(
        self, condition: Condition, known: dict[str, str], notes: Notes | None, now: float, forget_after: float
    ) -> None:
        self.known, self.saved_notes = known, notes
        self._condition, self._now = condition, now
        self._changes: dict[str, Change] = {}
        old = notes or Notes(condition.listed)
        gone = {key: last for key, last in old.gone.items() if now - last[1] < forget_after}
        self.notes = Notes(condition.listed, dict(old.held), gone)
        self._earlier = Condition(old.listed) if old.listed != condition.listed else None

    def compare(self, statuses: dict[str, str]) -> None:
        """Take in a complete read."""
        known, self.notes.held = self.known, {}
        differ = map(operator.ne, statuses.values(), map(known.get, statuses))
        changed = list(itertools.compress(statuses.items(), differ))
        if len(known) + sum(key not in known for key, _ in changed) > len(statuses):
            for key in list(itertools.filterfalse(statuses.__contains__, known)):
                self._vanish(key)
        for key, status in changed:
            self._move(key, status)
        self._apply_edit()

    def follow(self, events: Iterable[tuple[str, str]]) -> None:
        """Take in a journal's new entries. A key that passes through the target counts, except in its past."""
        known, held = self.known, self.notes.held
        for key, status in itertools.chain(list(held.items()), events):
            held.pop(key, None)
            if status != known.get(key):
                if self.saved_notes is None:
                    self._changes.pop(key, None)
                self._move(key, status)
        self._apply_edit()

    def changes(self) -> list[Change]:
        return [change for change in self._changes.values() if change.before != change.after]

    def rejected(self) -> dict[str, str]:
        return {key: str(self._condition.judge(status).problem) for key, status in self.notes.held.items()}

    def doubt(self) -> str:
        return self._condition.doubt(set(itertools.islice(self.known.values(), 1000)))

    def _vanish(self, key: str) -> None:
        status = self.known.pop(key)
        if self._condition.listed:  # Otherwise the ledger's own memory of it is enough.
            self.notes.gone[key] = status, self._now
        if self._condition.judge(status).target:
            self._changes[key] = Change(key, status, None)

    def _move(self, key: str, status: str) -> None:
        condition = self._condition
        if condition.judge(status).problem:
            self.notes.held[key] = status
            return
        before = self.known.pop(key, None)  # Moved to the end, so that the latest come last.
        self.known[key] = status
        if before is None and key in self.notes.gone:
            before, _ = self.notes.gone.pop(key)
            if condition.judge(before).target and (before == status or condition.entered(before, status)):
                self._changes[key] = Change(key, None, status)  # The ledger knows whether its removal was delivered.
                return
        if condition.entered(before, status):
            self._enter(key, before, status)

    def _enter(self, key: str, before: str | None, status: str) -> None:
        earlier = self._changes.get(key)
        if earlier and not self._condition.listed:  # Any change counts, so several add up to one.
            before = earlier.before
        elif self.saved_notes is None and not self._condition.needs_origin:
            before = None
        self._changes[key] = Change(key, before, status)

    def _apply_edit(self) -> None:
        """Deliver the keys whose status has become a target through an edit of the sensor."""
        if self._earlier and not self._condition.needs_origin:
            for key, status in self.known.items():
                if self._condition.judge(status).target and not self._earlier.judge(status).target:
                    self._changes.setdefault(key, Change(key, None, status))

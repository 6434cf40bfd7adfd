"""Makes a source of changes out of a ``StatusHook``."""

from __future__ import annotations

import itertools
import json
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec

from airflow_provider_sensors.errors import ConfigurationError
from airflow_provider_sensors.hooks.change import ChangeHook
from airflow_provider_sensors.hooks.status import Journal, StatusHook
from airflow_provider_sensors.ledger.scan import Change, EntryChange, Memory, Scan
from airflow_provider_sensors.statuses.condition import Condition
from airflow_provider_sensors.statuses.tracker import Notes, Tracker
from airflow_provider_sensors.statuses.values import as_json

#: How many of a journal's latest statuses its version names, so that a line that repeats one wakes nobody.
_RECENT = 16


class _Bookmark(msgspec.Struct, array_like=True):
    """The version of a journal."""

    condition: str
    position: Any
    total: int
    recent: list[str]


class StatusChangeHook(ChangeHook):
    """
    Reports each key that enters the target. Leaving it changes only the snapshot, which has every key's status.

    :param forget_after: Seconds for which the last status of a key that has vanished is remembered.
    """

    worker_only = ("forget_after",)

    def __init__(self, *, hook: StatusHook, target_status: Any, from_status: Any, forget_after: float = 0) -> None:
        self.hook = hook
        self.target_status = target_status
        self.from_status = from_status
        self.forget_after = forget_after
        #: In the triggerer: a version, and how far the journal is known to hold nothing that it lacks.
        self._quiet_until: dict[str, Any] = {}

    @property
    def source(self) -> str:
        return self.hook.source

    def close(self) -> None:
        self.hook.close()

    def scan(self, memory: Memory) -> Scan | None:
        condition, bookmark = self._condition(), _bookmark(memory.version)
        if (journal := self.hook.journal(bookmark and bookmark.position)) is not None:
            return self._follow(journal, bookmark, condition, memory)
        statuses, _ = self.hook.read()
        entries, version = _encoded(statuses, condition)
        if version == memory.version:
            return None
        tracker = self._tracker(condition, memory)
        tracker.compare(statuses)
        return _scan(tracker, version, None if tracker.notes.held else entries)

    def changed(self, version: str | None) -> bool:
        bookmark = _bookmark(version)
        journal = self.hook.journal(bookmark and self._quiet_until.get(str(version), bookmark.position))
        if journal is None:
            statuses, _ = self.hook.read()
            return bool(statuses) if version is None else _encoded(statuses, self._condition())[1] != version
        if bookmark is None or bookmark.condition != _digest(self._condition().listed):
            return True
        if any(_digest(event) not in bookmark.recent for event in journal):
            return True
        self._quiet_until = {str(version): journal.position}
        return False

    def recall(self, memory: Memory, wanted: Callable[[str], bool]) -> Iterable[Change]:
        judge = self._condition().judge
        return [Change(key, s, s) for key, s in self.tracked(memory).items() if judge(s).target and wanted(key)]

    def describe(self, entries: Sequence[EntryChange], data: dict[str, Any]) -> dict[str, Any]:
        (entry,) = entries
        return {"status": as_json(entry.after), "previous": as_json(entry.before)}

    def _condition(self) -> Condition:
        try:
            return Condition.of(target_status=self.target_status, from_status=self.from_status)
        except ValueError as error:
            raise ConfigurationError(str(error)) from None

    def _tracker(self, condition: Condition, memory: Memory) -> Tracker:
        saved = memory.load("notes") if memory.version else None
        notes = msgspec.msgpack.decode(saved, type=Notes) if saved else None
        return Tracker(condition, dict(self.tracked(memory)), notes, time.time(), self.forget_after)

    def _follow(self, journal: Journal, last: _Bookmark | None, condition: Condition, memory: Memory) -> Scan | None:
        listed, events = _digest(condition.listed), iter(journal)
        if last and last.condition == listed:
            news = next((event for event in events if _digest(event) not in last.recent), None)
            if news is None:
                version = msgspec.json.encode(msgspec.structs.replace(last, position=journal.position)).decode()
                return None if version == memory.version else Scan(version, last.total)
            events = itertools.chain([news], events)
        tracker = self._tracker(condition, memory)
        tracker.follow(events)
        latest = itertools.islice(reversed(tracker.known.items()), _RECENT)
        recent = [_digest(event) for event in latest if event[0] not in tracker.notes.held]
        version = msgspec.json.encode(_Bookmark(listed, journal.position, len(tracker.known), recent)).decode()
        return _scan(tracker, version, None)


def _scan(tracker: Tracker, version: str, entries: bytes | None) -> Scan:
    save = {"entries": entries or msgspec.msgpack.encode(tracker.known)}
    if tracker.notes != tracker.saved_notes:
        save["notes"] = msgspec.msgpack.encode(tracker.notes)
    return Scan(version, len(tracker.known), tracker.changes(), save, tracker.rejected(), note=tracker.doubt())


def _bookmark(version: str | None) -> _Bookmark | None:
    return msgspec.json.decode(version, type=_Bookmark) if version and version.startswith("[") else None


def _encoded(statuses: dict[str, str], condition: Condition) -> tuple[bytes, str]:
    """Return the snapshot of ``statuses``, and a version that does not depend on their order."""
    import xxhash

    entries = msgspec.msgpack.encode(statuses, order="deterministic")
    return entries, _digest(condition.listed) + xxhash.xxh3_128_hexdigest(entries)


def _digest(value: object) -> str:
    import xxhash

    return xxhash.xxh3_64_hexdigest(json.dumps(value).encode())

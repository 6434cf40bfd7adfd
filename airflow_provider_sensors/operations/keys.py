"""Where keys stand, and why. A listing reads no more of the cursor than the rows that are taken from it need."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from pkgutil import resolve_name
from typing import NamedTuple

import msgspec

from airflow_provider_sensors.ledger.model import Delivery, Item, Page
from airflow_provider_sensors.ledger.pool import decode_items
from airflow_provider_sensors.operations.reading import RUNNING, Placed, Reading
from airflow_provider_sensors.operations.times import timestamp

#: The most urgent first.
STATES = ("quarantined", "rejected", "in_flight", "waiting", "done", "vanished")
#: The hook that can read each kind of snapshot. A cursor names only the kind, so that it cannot make us import code.
_READERS = {
    "mapping": "airflow_provider_sensors.hooks.change:ChangeHook",
    "files": "airflow_provider_sensors.hooks.files:FileRequestHook",
    "checksums": "airflow_provider_sensors.hooks.checksum:ChecksumHook",
    "statuses": "airflow_provider_sensors.hooks.status_change:StatusChangeHook",
}
_MOST_SOUGHT_IN_BYTES = 8


class Standing(NamedTuple):
    key: str
    state: str
    why: str = ""
    #: When the change was found, or the entry vanished.
    since: float | None = None
    #: The delivery that has it, or had it last.
    delivery: Delivery | None = None
    #: The names of its entries, where they differ from the key.
    names: tuple[str, ...] = ()


class Match(NamedTuple):
    """Which keys are wanted. An item is also found by the name of any of its entries."""

    test: Callable[[str], bool] = lambda key: True
    #: False for stored items among which no key is wanted. Text is stored as UTF-8, so they need not be decoded.
    may_be_in: Callable[[bytes], bool] = lambda blob: True

    @classmethod
    def containing(cls, text: str) -> Match:
        lowered = text.lower()
        match = cls(lambda key: lowered in key.lower())
        if not (text and text.isascii()):  # Bytes have letter case only in ASCII.
            return match
        return match._replace(may_be_in=lambda blob: lowered.encode() in blob.lower())

    @classmethod
    def exactly(cls, keys: Collection[str]) -> Match:
        match, encoded = cls(frozenset(keys).__contains__), [key.encode(errors="replace") for key in keys]
        if len(keys) > _MOST_SOUGHT_IN_BYTES:
            return match
        return match._replace(may_be_in=lambda blob: any(key in blob for key in encoded))

    def takes(self, item: Item) -> bool:
        return self.test(item.key) or any(self.test(entry.name) for entry in item.entries)


class _Keyed(msgspec.Struct, array_like=True, gc=False):
    """The start of an ``Item``."""

    key: str


EVERY = Match()


def standings(reading: Reading, states: Collection[str] = STATES, match: Match = EVERY) -> Iterator[Standing]:
    listers = (_quarantined, _rejected, _in_flight, _waiting, _done, _vanished)
    for state, lister in zip(STATES, listers, strict=True):
        if state in states:
            yield from lister(reading, match)


def deliveries_of(reading: Reading, match: Match) -> Iterator[Placed]:
    """Yield each time that a wanted key was delivered, the newest first."""
    for batch in reading.batches.values():
        if match.may_be_in(reading.cursor.storage.get(batch.delivery.items)):
            yield from (placed for placed in reading.contents(batch) if match.takes(placed.item))


def known_keys(reading: Reading) -> list[str]:
    """Return every key and name that the cursor has, outside its history."""
    cursor, state = reading.cursor, reading.cursor.state
    pages = state.waiting + state.retrying + state.following + state.quarantined
    refs = [page.ref for page in pages] + [delivery.items for delivery in state.open]
    queued = (each.key for ref in refs for each in cursor.read(ref, list[_Keyed], []))
    return [*queued, *cursor.rejected(), *cursor.vanished(), *_snapshot(reading).tracked]


def has_own_snapshot(reading: Reading) -> bool:
    """Say whether only the sensor's own hook can list the entries that are done."""
    source = reading.cursor.state.source
    return source is not None and source.kind not in _READERS


def other_names(item: Item) -> tuple[str, ...]:
    return tuple(entry.name for entry in item.entries if entry.name != item.key)


def _items(reading: Reading, pages: Iterable[Page], match: Match) -> Iterator[Item]:
    for page in pages:
        if match.may_be_in(blob := reading.cursor.storage.get(page.ref)):
            yield from filter(match.takes, decode_items(blob))


def _queued(reading: Reading, item: Item, state: str, why: str) -> Standing:
    batch = reading.batches.get(item.delivery) if item.delivery else None
    return Standing(item.key, state, why, item.since, batch.delivery if batch else None, other_names(item))


def _given(placed: Placed, state: str, why: str) -> Standing:
    return Standing(placed.item.key, state, why, placed.item.since, placed.batch.delivery, other_names(placed.item))


def _quarantined(reading: Reading, match: Match) -> Iterator[Standing]:
    for item in _items(reading, reading.cursor.state.quarantined, match):
        attempts = f" in attempt {item.failures}, its last" if item.failures else ""
        yield _queued(reading, item, "quarantined", item.why + attempts)


def _rejected(reading: Reading, match: Match) -> Iterator[Standing]:
    return (Standing(name, "rejected", why) for name, why in reading.cursor.rejected().items() if match.test(name))


def _in_flight(reading: Reading, match: Match) -> Iterator[Standing]:
    for placed in reading.unsettled():
        if placed.outcome == RUNNING and match.takes(placed.item):
            yield _given(placed, "in_flight", f"{placed.item.change}; attempt {placed.item.failures + 1}")


def _waiting(reading: Reading, match: Match) -> Iterator[Standing]:
    state, now = reading.cursor.state, time.time()
    for placed in reading.unsettled():
        if placed.outcome != RUNNING and match.takes(placed.item):
            yield _given(placed, "waiting", f"{placed.why}; the next look queues it again, or quarantines it")
    for item in _items(reading, state.retrying, match):
        due = f"is due at {timestamp(item.due)}" if item.due > now else "is due"
        yield _queued(reading, item, "waiting", f"{item.why or item.change}; attempt {item.failures + 1} {due}")
    for item in _items(reading, state.following, match):
        yield _queued(reading, item, "waiting", f"{item.change}; it follows the run that has its key")
    for item in _items(reading, state.waiting, match):
        yield _queued(reading, item, "waiting", f"{item.change}; not delivered yet")


def _done(reading: Reading, match: Match) -> Iterator[Standing]:
    busy = {entry.name for placed in reading.unsettled() for entry in placed.item.entries}
    return (Standing(name, "done") for name in filter(match.test, _snapshot(reading).at_rest) if name not in busy)


def _vanished(reading: Reading, match: Match) -> Iterator[Standing]:
    for name, gone in reading.cursor.vanished().items():
        if match.test(name) or match.test(gone.key):
            why = "its removal waits for a look to confirm it" if gone.held else "it is not new if it returns unchanged"
            names = (name,) * (name != gone.key)
            yield Standing(gone.key, "vanished", f"gone from the source; {why}", gone.at, names=names)


class _Names(NamedTuple):
    tracked: list[str]
    #: Those that are neither queued nor rejected.
    at_rest: list[str]


def _snapshot(reading: Reading) -> _Names:
    cursor, source = reading.cursor, reading.cursor.state.source
    if source is None or cursor.storage.head is None or has_own_snapshot(reading):
        return _Names([], [])
    if not (shelf := _shelf(cursor.storage.head.commit)):
        tracked = sorted(resolve_name(_READERS[source.kind]).tracked(cursor.memory()))
        busy = {e.name for pool in cursor.pools for item in pool if item.source == source.id for e in item.entries}
        busy.update(cursor.rejected())
        shelf[:] = [_Names(tracked, [name for name in tracked if name not in busy])]
    return shelf[0]


@functools.lru_cache(maxsize=2)
def _shelf(commit: str) -> list[_Names]:
    """Keeps a version's names between two pages of them. A commit's id is random, and its content never changes."""
    return []

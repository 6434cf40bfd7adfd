"""The way to add a source: subclass ``ChangeHook`` and write ``read()``."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import msgspec

from airflow_provider_sensors.errors import ConfigurationError
from airflow_provider_sensors.hooks.base import SourceHook
from airflow_provider_sensors.ledger.scan import Change, EntryChange, Memory, Scan
from airflow_provider_sensors.plain import one_line, xcom_problem
from airflow_provider_sensors.redaction import safe_line

MAX_DATA_BYTES = 1 << 20


class Entry(NamedTuple):
    """One thing in a source."""

    #: Text that differs whenever the thing should be processed again.
    fingerprint: str = ""
    #: JSON fields to add to its item.
    data: Mapping[str, Any] | None = None
    #: Why it cannot be read. It is reported, and keeps its last good fingerprint.
    problem: str | None = None


class ChangeHook(SourceHook):
    """
    A source of keyed entries for a ``ChangeSensor``.

    ``read()`` is enough. A source too large to read whole at each change overrides ``scan``, ``changed``, ``recall``
    and ``tracked`` instead, and keeps its own snapshot.
    """

    #: Names the layout of the blobs that ``scan`` saves, for readers that have the cursor but not the hook.
    snapshot_kind: ClassVar[str] = "mapping"

    def read(self) -> Mapping[str, str | Entry]:
        """
        Return every entry of the source, by key: its fingerprint, or an ``Entry``.

        :raises PassingFault: If the source cannot be read completely just now.
        :raises ConfigurationError: If credentials or settings are wrong.
        """
        raise ConfigurationError(f"{type(self).__name__} must define read().")

    def version(self) -> str | None:
        """Return a cheap text, such as an ETag, that changes whenever any entry does. None: the source has none."""
        return None

    def scan(self, memory: Memory) -> Scan | None:
        """Compare the source with ``memory``. Return None if nothing differs. Must not rely on an earlier call."""
        # Asked first, so that a change during the read shows at the next look.
        if (version := self._cheap_version()) is not None and version == memory.version:
            return None
        entries = self._entries()
        if (version := version or _digest(entries)) == memory.version:
            return None
        known = dict(self.tracked(memory))
        changes = [Change(key, known.pop(key), None) for key in list(known) if key not in entries]
        rejected = {}
        for key, entry in entries.items():
            before = known.get(key)
            if entry.problem is None and before == entry.fingerprint:
                continue
            if problem := _problem(key, entry):
                rejected[one_line(key)] = problem
            else:
                known[key] = entry.fingerprint
                changes.append(Change(key, before, entry.fingerprint, data=entry.data))
        return Scan(version, len(known), changes, {"entries": msgspec.msgpack.encode(known)}, rejected)

    def changed(self, version: str | None) -> bool:
        """
        Say whether a scan could find something since the one that gave ``version``; with None, whether it is not empty.

        The triggerer asks this, again and again, of one hook that has no ``worker_only`` arguments.
        """
        if version is None:
            return bool(self.read())
        return (self._cheap_version() or _digest(self._entries())) != version

    def key_of(self, name: str) -> str | None:
        """Return the partition of an entry, or None if it is in none."""
        return name

    def recall(self, memory: Memory, wanted: Callable[[str], bool]) -> Iterable[Change]:
        """Return, with ``before`` equal to ``after``, the known entries of the wanted partitions, to deliver again."""
        known = self.tracked(memory)
        return [
            Change(key, entry.fingerprint, entry.fingerprint, data=entry.data)
            for key, entry in self._entries().items()
            if key in known and wanted(key) and not _problem(key, entry)
        ]

    @classmethod
    def tracked(cls, memory: Memory) -> Mapping[str, str]:
        """Return the fingerprint of each entry in the saved snapshot, by name, without touching the source."""
        saved = memory.load("entries")
        return msgspec.msgpack.decode(saved, type=dict[str, str]) if saved else {}

    def describe(self, entries: Sequence[EntryChange], data: dict[str, Any]) -> dict[str, Any]:
        """Return the fields that the source adds to an item. No I/O: a replay must give the same."""
        return data

    def _cheap_version(self) -> str | None:
        version = self.version()
        return None if version is None else _digest(str(version))

    def _entries(self) -> dict[str, Entry]:
        found = self.read()
        if not isinstance(found, Mapping):
            raise ConfigurationError(f"{type(self).__name__}.read() returned {type(found).__name__}, not a mapping.")
        return {str(key): _entry(value) for key, value in found.items()}


def _entry(value: object) -> Entry:
    if not isinstance(value, Entry):
        value = Entry(value)  # type: ignore[arg-type]
    if value.problem is not None:
        return Entry(problem=safe_line(value.problem) or "it cannot be read")
    return value if isinstance(value.fingerprint, str) else value._replace(fingerprint=_as_text(value.fingerprint))


def _as_text(fingerprint: object) -> str:
    text = str(fingerprint)
    if isinstance(fingerprint, set | frozenset) or re.search(r" at 0x[0-9a-fA-F]+>", text):
        raise ConfigurationError(
            f"A {type(fingerprint).__name__} is no fingerprint: as text it differs from one process to the next, so "
            f"its entry would always seem changed. Give text, such as a version or a checksum."
        )
    return text


def _problem(key: str, entry: Entry) -> str | None:
    return xcom_problem([key, entry.fingerprint]) or _own_problem(entry)


def _own_problem(entry: Entry) -> str | None:
    if entry.problem or not entry.data:
        return entry.problem
    if problem := xcom_problem(data := dict(entry.data)):
        return problem
    too_large = len(msgspec.json.encode(data)) > MAX_DATA_BYTES
    return f"its data is larger than {MAX_DATA_BYTES:,} bytes" if too_large else None


def _digest(value: str | dict[str, Entry]) -> str:
    import xxhash

    if isinstance(value, dict):
        # Entry data takes part only as being readable or not, so that mending it is noticed.
        value = json.dumps(sorted((key, entry.fingerprint, _own_problem(entry)) for key, entry in value.items()))
    return xxhash.xxh3_128_hexdigest(value.encode(errors="surrogatepass"))

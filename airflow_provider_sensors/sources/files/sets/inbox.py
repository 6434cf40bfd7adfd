"""
``SetInbox``, the watched folder of ``FileSetSensor``, in which each set of files is one entry.

A set's key comes from ``partition_key``, or else is its folder's path, with "." for the top folder. Its members are its
files other than markers. This module says which set a file is in, what a set still needs, and what its item holds, and
it lists single sets again for events, clean-ups and redelivery. ``scan.py`` decides which sets to deliver.
"""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any

from airflow_provider_sensors.common.partitions import UnusableKey
from airflow_provider_sensors.cursor.scan import Data, Record, Scan
from airflow_provider_sensors.cursor.snapshot import Snapshot
from airflow_provider_sensors.sources.files.inbox import EntryFiles, Inbox, are_few
from airflow_provider_sensors.sources.files.listing import File, Listing, digest
from airflow_provider_sensors.sources.files.patterns import Pattern, texts_of
from airflow_provider_sensors.sources.files.set_hook import FileSetHook
from airflow_provider_sensors.sources.files.sets.scan import FileSet, SetNote, SetScan
from airflow_provider_sensors.sources.files.version import Version

_EPOCH = datetime.fromtimestamp(0, UTC)


class SetInbox(Inbox):
    hook: FileSetHook

    @property
    def arguments_digest(self) -> int:
        return digest(self.hook.marker, self.hook.required, self.hook.partitioner and self.hook.partitioner.outline())

    def scan(self, snapshot: Snapshot, listing: Listing) -> Scan:
        self.hook.check_names()
        return SetScan(self, listing).run(snapshot)

    def has_pending(self, last: Version, snapshot: Snapshot) -> bool:
        # An item that is about to be delivered again may name files that have gone.
        return last.is_pending or bool(snapshot.due_again())

    def key_of(self, name: str) -> str | None:
        """
        Return the key of the set that a file is in, if it is in any.

        :raises UnusableKey: If ``partition_key`` fails for this name.
        """
        return self.hook.partitioner.key(name) if self.hook.partitioner else posixpath.dirname(name) or "."

    def takes(self, name: str) -> bool:
        try:
            return super().takes(name) and self.key_of(name) is not None
        except UnusableKey:
            return False

    def prefix_of(self, name: str, key: str) -> str:
        """
        Return the prefix under which the rest of a file's set is likely to be, for a partial listing.

        If the path contains the key from ``partition_key``, the prefix ends with the key, as in ``orders_2027-01-04``.
        Otherwise the prefix is the file's folder.
        """
        if self.hook.partitioner and (spelled := key.rstrip("/")) and spelled in name:
            return name[: name.index(spelled) + len(spelled)]
        return name[: name.rfind("/") + 1]

    def list_changed(self, snapshot: Snapshot, names: set[str]) -> Listing | None:
        # A set that is settling or is due for another delivery is listed even if no event names it.
        keys = {key for key, record in snapshot.open.items() if SetNote.of(record).unchanged_since}
        keys |= snapshot.due_again()
        if not are_few(keys, snapshot):
            return None
        prefixes, keyless = set[str](), set[str]()
        for name in names:
            try:
                if (key := self.key_of(name)) is not None:
                    keys.add(key)
                    prefixes.add(self.prefix_of(name, key))
            except UnusableKey:
                keyless.add(name)
        listing = self.list_part(keyless, prefixes | _stored_prefixes(map(snapshot.get, keys)), snapshot)
        listing.covers = keys | keyless
        return listing

    def _unchanged_sets(self, records: Mapping[str, Record]) -> dict[str, FileSet]:
        """
        List these sets again, and return each set that has no new or changed member. A set may have lost members.

        The whole folder is listed unless the inbox follows S3 events, so pass all the records in one call.
        """
        # With partition_key, a member whose event was lost may be anywhere. It must not be left behind by a move.
        may_be_anywhere = self.hook.partitioner and self.hook.removes_files
        listing = self.list_all() if may_be_anywhere else self.list_part((), _stored_prefixes(records.values()))
        sets = SetScan(self, listing).sets
        return {key: sets[key] for key in records if key in sets and sets[key].is_within(SetNote.of(records[key]))}

    def unchanged(self, records: Mapping[str, Record]) -> dict[str, EntryFiles]:
        return {key: (found.files, found.markers) for key, found in self._unchanged_sets(records).items()}

    def recall(self, records: Mapping[str, Record]) -> Mapping[str, Data]:
        sets = self._unchanged_sets(records)
        return {key: self.data(found) for key, found in sets.items() if not self.missing_from(found, SetNote())}

    def fingerprints_of(self, entries: list[list[File]]) -> list[str | None]:
        return [FileSet(files).fingerprint for files in entries]

    def missing_from(self, found: FileSet, delivered: SetNote) -> str:
        """
        Say in words which required members or marker the set is waiting for. Return "" if the set is complete.

        A set that has lost a member since the delivery that ``delivered`` describes also needs a new marker.
        """
        paths = [file.name for file in found.files]
        missing = [
            text
            for text, pattern in self._required.items()
            if not any(map(pattern.matches, paths if "/" in text else map(posixpath.basename, paths)))
        ]
        if self.hook.marker and not found.markers:
            missing.append(f"its marker {self.hook.marker}")
        elif delivered.marker == found.marker_stamp and not delivered.names <= found.names():
            missing.append(f"a new marker {self.hook.marker}")  # The old marker covered files that have gone.
        return " and ".join(missing)

    @cached_property
    def _required(self) -> dict[str, Pattern]:
        return {text: Pattern.parse(text) for text in texts_of(self.hook.required, "required")}

    def data(self, found: FileSet) -> dict[str, Any]:
        files = [
            {
                "name": file.name,
                "path": self.storage.prefix + file.name,
                "size": file.size,
                "modified": (_EPOCH + timedelta(microseconds=file.modified // 1000)).isoformat(),
            }
            for file in found.files
        ]
        return self.with_upload({"files": files}, found.files, found.markers)

    def with_present_paths(self, key: str, data: dict[str, Any]) -> dict[str, Any]:
        return data | {"files": [file | {"path": self.storage.prefix + file["name"]} for file in data["files"]]}


def _stored_prefixes(records: Iterable[Record | None]) -> set[str]:
    return {prefix for record in records for prefix in SetNote.of(record).prefixes}

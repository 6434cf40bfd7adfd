"""
``RequestInbox``, the watched folder of ``FileRequestSensor``, in which each file is one entry.

It pairs each file with its marker, builds the data of items, and lists single files again for events, clean-ups and
redelivery. A marker is never an entry, and is paired with its file whatever its letter case. ``scan.py`` decides which
files to deliver, and ``reader.py`` reads them.
"""

from __future__ import annotations

import posixpath
import time
import unicodedata
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

from airflow_provider_sensors.cursor.scan import Data, Record, Scan
from airflow_provider_sensors.cursor.snapshot import Snapshot
from airflow_provider_sensors.sources.files.inbox import EntryFiles, Inbox, are_few
from airflow_provider_sensors.sources.files.listing import File, Listing, digest
from airflow_provider_sensors.sources.files.request import parsing, schemas
from airflow_provider_sensors.sources.files.request.reader import Reader
from airflow_provider_sensors.sources.files.request.scan import Note, RequestScan
from airflow_provider_sensors.sources.files.request_hook import FileRequestHook
from airflow_provider_sensors.sources.files.version import Version, name_hash


class RequestInbox(Inbox):
    hook: FileRequestHook

    def __init__(self, hook: FileRequestHook) -> None:
        super().__init__(hook, hook.marker_pattern())
        self.reader = Reader(self.folder, hook)
        #: For ``differs``: maps the stamp of each settling file to the time when the triggerer first saw that stamp.
        self._unchanged_since: dict[int, float] = {}

    @cached_property
    def arguments_digest(self) -> int:
        """A digest of the arguments that decide whether a file is rejected, and whether it then goes to quarantine."""
        schema = self.hook.schema and schemas.outline_of(self.hook.schema)
        return digest(self.hook.parse, parsing.REVISION, schema, bool(self.hook.quarantine_to))

    def scan(self, snapshot: Snapshot, listing: Listing) -> Scan:
        return RequestScan(self, snapshot, listing).run()

    def marker_of(self, name: str) -> str:
        """Return the path of a file's marker, which the store may spell in another case. It is "" with no marker."""
        folder, file = posixpath.split(name)
        marker = self.hook.marker or ""
        return marker and posixpath.join(folder, marker.format(name=file, stem=posixpath.splitext(file)[0]))

    def _pairs(self, names: Collection[str]) -> dict[str, str]:
        """Map each of ``names`` that is not a marker to its marker among ``names``, or to "" if it has none there."""
        markers = {_folded(name): name for name in names if self.is_marker(name)}
        return {name: markers.get(_folded(self.marker_of(name)), "") for name in names if not self.is_marker(name)}

    def files_in(self, listing: Listing) -> dict[str, File]:
        """Return the files that are not markers, each with its ``marker`` set."""
        if not self.hook.marker:
            return listing.files
        files = {}
        for name, marker in self._pairs(listing.files).items():
            files[name] = listing.files[name]
            files[name].marker = listing.files.get(marker)
        return files

    def fields(self, name: str, request: Any = None) -> dict[str, Any]:
        """Return the fields of a file's item."""
        return {"path": self.storage.prefix + name, "request": request}

    def data(self, file: File, request: Any = None) -> dict[str, Any]:
        """Return what is stored with a file's item: its fields, and what a clean-up needs."""
        return self.with_upload(self.fields(file.name, request), *_with_marker(file))

    def with_present_paths(self, key: str, data: dict[str, Any]) -> dict[str, Any]:
        return data | self.fields(key, data.get("request"))

    def list_changed(self, snapshot: Snapshot, names: set[str]) -> Listing | None:
        waiting = {name: each.marker for name, record in snapshot.open.items() if (each := Note.of(record).recheck)}
        # A file that waits for its marker needs no check until an event names that marker.
        pending = {name for name, marker in waiting.items() if marker != ""}
        if not are_few(pending, snapshot):
            return None
        pairs = self._pairs(names | waiting.keys())
        files = {name for name, marker in pairs.items() if marker or name in names or name in pending}
        markers = {pairs[name] or waiting.get(name) or self.marker_of(name) for name in files}
        listing = self.list_part(files | markers, (), snapshot)
        listing.covers = files
        return listing

    def differs(self, listing: Listing, last: Version) -> bool:
        """
        Say whether the triggerer should wake a worker for this listing.

        A change to a file in ``last.settling`` does not count at once. Such a file counts when it has been unchanged
        for ``settle_time``, or when it is JSON and parses. A file that needs a marker counts only once it has one.
        """
        settling = [file for name, file in listing.files.items() if last.settling and name_hash(name) in last.settling]
        has_lost_one = len(settling) < len(last.settling)
        if has_lost_one or listing.checksum - sum(file.stamp for file in settling) != last.checksum:
            return True
        if self.hook.marker and settling:
            markers = self._pairs(listing.files)
            settling = [file for file in settling if markers.get(file.name)]
        now, earlier = time.time(), self._unchanged_since
        self._unchanged_since = {file.stamp: earlier.get(file.stamp, now) for file in settling}
        if any(now - earlier[file.stamp] >= self.hook.settle_time for file in settling if file.stamp in earlier):
            return True
        written = [file for file in settling if file.stamp not in earlier and self.reader.may_show_its_end(file)]
        return any(reading.is_whole for reading in self.reader.read(written))

    def _list_files(self, names: Collection[str]) -> list[File]:
        listing = self.list_part({*names, *map(self.marker_of, names)}, ())
        return [file for name, file in self.files_in(listing).items() if name in names]

    def unchanged(self, records: Mapping[str, Record]) -> dict[str, EntryFiles]:
        files = self._list_files(records)
        return {file.name: _with_marker(file) for file in files if file.stamp == records[file.name].stamp}

    def recall(self, records: Mapping[str, Record]) -> Mapping[str, Data]:
        files, found = sorted(self._list_files(records), key=lambda file: (file.modified, file.name)), {}
        for file, reading in zip(files, self.reader.read(files), strict=True):
            record = records[file.name]
            recheck = Note.of(record).recheck
            is_untouched = file.stamp == record.stamp and (recheck is None or recheck.baseline)
            # Any other file is broken, or will be delivered as a change.
            if reading.fingerprint and (is_untouched or reading.fingerprint == record.fingerprint):
                found[file.name] = self.data(file, reading.request)
        return found

    def fingerprints_of(self, entries: list[list[File]]) -> list[str | None]:
        return [reading.fingerprint for reading in self.reader.read([file for [file] in entries])]

    def markers_in_use(self, leaving: set[str]) -> set[str]:
        """Name the markers that other files still need. For example, ``a.csv`` and ``a.json`` share ``{stem}.ok``."""
        if "{stem}" not in (self.hook.marker or ""):
            return set()
        stems = {posixpath.splitext(name)[0] for name in leaving}
        pairs = self._pairs(self.list_part(stems, [f"{stem}." for stem in stems]).files)
        return {marker for name, marker in pairs.items() if name not in leaving}


def _with_marker(file: File) -> EntryFiles:
    return [file], [file.marker] if file.marker else []


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).lower()

"""
``Inbox`` stands for the folder that a file sensor watches, and does the work behind the sensor's hook.

It lists the folder, leaves out the archive and quarantine folders, and decides whether a listing needs a scan. Its
subclasses do the scan, and say what an entry is: one file in ``RequestInbox``, or a set of files in ``SetInbox``. A
scan is skipped if the listing's checksum and the arguments are unchanged, and no entry has to be examined again. The
triggerer has no snapshot, so ``changed`` compares the listing only with the ``Version`` of the last scan.
"""

from __future__ import annotations

import abc
import posixpath
import time
from collections.abc import Collection, Mapping
from operator import attrgetter
from typing import Any, cast

from airflow_provider_sensors.common.storage.client import Storage
from airflow_provider_sensors.cursor.scan import Data, Record, Scan
from airflow_provider_sensors.cursor.snapshot import Snapshot
from airflow_provider_sensors.sources.files.destinations import Destinations, canonical
from airflow_provider_sensors.sources.files.events.notifications import Notifications
from airflow_provider_sensors.sources.files.folder_hook import UPLOAD, FolderHook
from airflow_provider_sensors.sources.files.folders.base import Folder
from airflow_provider_sensors.sources.files.folders.local import LocalFolder
from airflow_provider_sensors.sources.files.folders.remote import RemoteFolder
from airflow_provider_sensors.sources.files.folders.s3 import S3Folder
from airflow_provider_sensors.sources.files.listing import File, FileVersion, Listing, digest
from airflow_provider_sensors.sources.files.patterns import Pattern
from airflow_provider_sensors.sources.files.version import Version

#: Up to about this many entries, a request for each is cheaper than a whole listing. See ``are_few``.
FEW = 1_000
_FOLDERS = {"file": LocalFolder, "s3": S3Folder}

#: The files of one entry, and its markers.
EntryFiles = tuple[list[File], list[File]]


class Inbox(abc.ABC):
    """
    Building an inbox lists nothing and opens no connection.

    :param marker: A pattern for the names of markers, or None if the sensor has no marker.
    """

    def __init__(self, hook: FolderHook, marker: str | None) -> None:
        self.hook, self.storage = hook, Storage(hook.path, hook.conn_id)
        self.destinations = Destinations(hook, self.storage)
        #: Matches the files and markers to list.
        self.pattern = Pattern.parse(hook.pattern, hook.exclude, marker, self.destinations.subfolders)
        self._marker = marker and Pattern.parse(marker)
        self.folder: Folder = _FOLDERS.get(self.storage.kind, RemoteFolder)(self.storage)
        self.events = Notifications(self, hook.notifications) if hook.notifications else None
        #: Whether S3 events are standing in for listings, so that ``list_part`` may list a few files alone.
        self.follows_events = False
        #: How long the last whole listing took. Reading and moving files get more time when listing is slow.
        self.listing_seconds = 0.0

    @property
    @abc.abstractmethod
    def arguments_digest(self) -> int:
        """A digest of the arguments that decide what becomes of a file. An edit may call for a new scan."""

    @abc.abstractmethod
    def scan(self, snapshot: Snapshot, listing: Listing) -> Scan:
        """Bring ``snapshot`` up to date with a listing."""

    @abc.abstractmethod
    def list_changed(self, snapshot: Snapshot, names: set[str]) -> Listing | None:
        """
        List only the entries that the files ``names`` belong to, and the entries that have to be examined again.

        ``names`` come from S3 events. Return None if a whole listing would be cheaper.
        """

    @abc.abstractmethod
    def unchanged(self, records: Mapping[str, Record]) -> dict[str, EntryFiles]:
        """
        List these entries again, just before their clean-up, and return the files and markers of each.

        Leave out an entry that has gone, or that has a file which is new or has changed since the entry's record.
        """

    @abc.abstractmethod
    def recall(self, records: Mapping[str, Record]) -> Mapping[str, Data]:
        """As ``ChangeHook.recall``."""

    @abc.abstractmethod
    def fingerprints_of(self, entries: list[list[File]]) -> list[str | None]:
        """Return the fingerprint that a scan would give to each entry, which is given as its files."""

    @abc.abstractmethod
    def with_present_paths(self, key: str, data: dict[str, Any]) -> dict[str, Any]:
        """Return an item's data with the paths that its files have in this folder."""

    def markers_in_use(self, leaving: set[str]) -> set[str]:
        """Name the markers that must stay when the files ``leaving`` are moved, because other files need them."""
        return set()

    def has_pending(self, last: Version, snapshot: Snapshot) -> bool:
        """Say whether any entry has to be examined although no file has changed."""
        return last.is_pending or bool(last.settling)

    def has_arguments_of(self, last: Version) -> bool:
        """Say whether the last scan still holds under the present arguments. A stored digest of 0 fits any."""
        return not last.arguments_digest or last.arguments_digest == self.arguments_digest

    def takes(self, name: str) -> bool:
        """Say whether the sensor watches a file with this relative path, be it a data file or a marker."""
        return self.pattern.matches(name)

    def is_marker(self, name: str) -> bool:
        return bool(self._marker and self._marker.takes(posixpath.basename(name)))

    def compare(self, snapshot: Snapshot, listing: Listing) -> Scan | None:
        """Scan the listing. Return None if its checksum shows that no scan is needed, unless the folder is empty."""
        last = Version.parse(snapshot.version)
        is_same = listing.covers is None and listing.checksum == last.checksum and self.has_arguments_of(last)
        scan = None if is_same and not self.has_pending(last, snapshot) else self.scan(snapshot, listing)
        # If the folder has moved and is still the same source, its unfinished items must name the new place.
        if scan and (folder := self.storage.url.encode()) != snapshot.load("folder"):
            snapshot.save("folder", folder)
            snapshot.edit_items(self.with_present_paths)
        if not listing.files and listing.covers is None:
            scan = scan or Scan(str(last))
            earlier = max(self.destinations.earlier_subfolders, default="")
            outside = earlier and f" outside earlier archives such as {earlier}"
            scan.note = f"no file in {self.storage.url} matches {self.hook.pattern}{outside}"
        return scan

    def changed(self, version: str | None) -> bool:
        """As ``ChangeHook.changed``."""
        if self.events and (known := self.events.changed(version)) is not None:
            return known
        listing = self.list_all()
        if version is None:
            return bool(listing.files or listing.unreadable)
        return self.differs(listing, Version.parse(version))

    def differs(self, listing: Listing, last: Version) -> bool:
        """Say whether the triggerer should wake a worker for this listing."""
        return listing.checksum != last.checksum

    def list_all(self, snapshot: Snapshot | None = None) -> Listing:
        started = time.monotonic()
        listing = self.folder.listing(self.pattern)
        # The checksum includes the files in earlier archives. Only the snapshot names those folders, and the triggerer
        # must arrive at the same checksum without a snapshot.
        listing.checksum = sum(map(attrgetter("stamp"), listing.files.values()))
        watched = self.storage.url, self.pattern.digest
        listing.checksum += digest(sorted(listing.unreadable.items()), watched, listing.has_marks)
        self.listing_seconds = time.monotonic() - started
        return self._without_destinations(listing, snapshot)

    def list_part(self, names: Collection[str], prefixes: Collection[str], snapshot: Snapshot | None = None) -> Listing:
        """
        List at least the files with these names or prefixes.

        Only ``list_changed`` passes a snapshot, and it always gets a partial listing. Other callers get a whole
        listing, unless the inbox follows events and they ask for few files. Events imply that the folder is in S3.
        """
        if not snapshot and not (self.follows_events and len(names) + len(prefixes) <= 4 * FEW):
            return self.list_all()
        return self._without_destinations(cast(S3Folder, self.folder).part(self.pattern, names, prefixes), snapshot)

    def _without_destinations(self, listing: Listing, snapshot: Snapshot | None) -> Listing:
        if self.pattern.descents:
            if snapshot:
                self.destinations.load(snapshot)
            self.destinations.leave_out(listing)
        return listing

    def with_upload(self, data: dict[str, Any], files: list[File], markers: list[File]) -> dict[str, Any]:
        """Add the folder and the versions of an item's files to its data, if the sensor moves or deletes files."""
        if self.hook.removes_files or self.hook.quarantine_to:
            data[UPLOAD] = self.storage.url, versions_of(files), versions_of(markers)
        return data

    def shared_file(self, other: Inbox) -> str | None:
        """Return a path that both inboxes would take. Only sample paths are tried, so None does not rule one out."""
        if self.storage.conn_id != other.storage.conn_id:
            return None
        roots = {each: canonical(each.storage) for each in (self, other)}
        examples = [root + name for each, root in roots.items() for name in Pattern.parse(each.hook.pattern).examples()]
        folders, names = (sorted(set(map(part, examples))) for part in (posixpath.dirname, posixpath.basename))
        for path in (posixpath.join(folder, name) for folder in folders for name in names):
            if all(path.startswith(root) and each.takes(path.removeprefix(root)) for each, root in roots.items()):
                return path
        return None


def versions_of(files: list[File]) -> dict[str, FileVersion]:
    return {file.name: file.version for file in files}


def are_few(entries: Collection[str], snapshot: Snapshot) -> bool:
    """Say whether a request for each of these entries is cheaper than a whole listing."""
    return len(entries) <= FEW + snapshot.total // 100


def differences(snapshot: Snapshot, listing: Listing, stamps: dict[str, int]) -> tuple[list[str], list[str]]:
    """
    Return the listed entries that are new, changed or open, and the known entries that are not listed.

    A partial listing can show only the entries in its ``covers`` to be missing.

    :param stamps: The ``File.stamp`` or ``FileSet.stamp`` of each listed entry.
    """
    if listing.covers is None:
        differing, missing = snapshot.compare(stamps, "stamp")
        # A cursor from before 0.3 has no marks for objects, so every entry is examined once to store them.
        if listing.has_marks and not snapshot.load("has marks"):
            snapshot.save("has marks", b"yes")
            differing = sorted(stamps)
        return differing, missing
    snapshot.prefetch(listing.covers)
    known = {name: record.stamp for name in sorted(listing.covers) if (record := snapshot.get(name))}
    differing = [name for name in sorted(stamps) if known.get(name) != stamps[name] or name in snapshot.open]
    return differing, [name for name in known if name not in stamps]


def pause_for(lasted: float) -> float:
    """Return the seconds until the next poll of an entry that has been changing or failing for ``lasted`` seconds."""
    return min(lasted / 4, 300)

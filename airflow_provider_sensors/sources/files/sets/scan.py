"""
One scan of ``FileSetSensor``: it groups a listing's files into sets, and delivers, delays or rejects each set.

A set's members are its files other than markers, and a stamp is a hash of a file's listed name, size and times. A set
is delivered when it has a new or changed member, has its required members and marker, and has been unchanged for
``settle_time``. A set that has only lost members is not delivered again, unless its unfinished item is due for another
delivery. No file is opened.
"""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

import msgspec

from airflow_provider_sensors.common.partitions import UnusableKey
from airflow_provider_sensors.common.plain import one_line
from airflow_provider_sensors.cursor.scan import Record, Scan
from airflow_provider_sensors.cursor.snapshot import Snapshot
from airflow_provider_sensors.sources.files.inbox import differences, pause_for
from airflow_provider_sensors.sources.files.listing import TIME_TO_SETTLE, File, Listing, Marks, digest
from airflow_provider_sensors.sources.files.version import Version, name_hash

if TYPE_CHECKING:
    from airflow_provider_sensors.sources.files.sets.inbox import SetInbox


class SetNote(msgspec.Struct, array_like=True, gc=False):
    """What a set's record holds beside its stamp and fingerprint."""

    #: The stamps of the members that the set had when it was last delivered.
    members: frozenset[int] = frozenset()
    #: Digests of those members that tell a chmod from a write. Marks have nothing to do with marker files.
    marks: Marks | None = None
    #: While the set settles, since when it is known to have had its present stamp. Otherwise 0.
    unchanged_since: float = 0
    #: The stamp of the markers at the last delivery, and each member's ``name_hash`` then. Without markers, 0 and
    #: empty.
    marker: int = 0
    names: frozenset[int] = frozenset()
    #: In a remote store, the prefixes to list in order to find the set's files. See ``SetInbox.prefix_of``.
    prefixes: list[str] = []

    @classmethod
    def of(cls, record: Record | None) -> SetNote:
        return msgspec.msgpack.decode(record.note, type=cls) if record and record.note else cls()


class FileSet(msgspec.Struct):
    #: The members, in the order of their names.
    files: list[File] = []
    markers: list[File] = []

    @property
    def stamp(self) -> int:
        return _stamp_of(self.files + self.markers)

    @property
    def marker_stamp(self) -> int:
        return _stamp_of(self.markers)

    @property
    def members(self) -> frozenset[int]:
        return frozenset(file.stamp for file in self.files)

    @property
    def fingerprint(self) -> str:
        return f"{digest(sorted(self.members)):016x}"

    def names(self) -> frozenset[int]:
        return frozenset(name_hash(file.name) for file in self.files)

    def is_within(self, delivered: SetNote) -> bool:
        """Say whether every member has been delivered as it is."""
        return self.members <= delivered.members

    def note(self, marks: Marks | None) -> SetNote:
        """Return the note that records the set as delivered in its present state."""
        return SetNote(self.members, marks, 0, self.marker_stamp, self.names() if self.markers else frozenset())


def _stamp_of(files: list[File]) -> int:
    return sum(file.stamp for file in files) % 2**64


class SetScan:
    def __init__(self, inbox: SetInbox, listing: Listing) -> None:
        self._inbox, self._listing = inbox, listing
        #: Why each rejected set cannot be delivered, by key. A rejected file that is in no set is listed by its name.
        self._problems: dict[str, str] = {}
        #: For each set that is settling, the seconds until its next poll.
        self._pauses: list[float] = []
        self._groups = defaultdict[str, FileSet](FileSet)
        for name, file in sorted(listing.files.items()):
            if (key := self._key_of(name)) is not None:
                group = self._groups[key]
                (group.markers if inbox.is_marker(name) else group.files).append(file)
        #: The sets that have members, and not only a marker.
        self.sets = {key: group for key, group in self._groups.items() if group.files}
        for name, why in listing.unreadable.items():
            name = one_line(name, 4096)
            self._problems[self._key_of(name) or name] = f"{name}: {why}"

    def _key_of(self, name: str) -> str | None:
        """Return the key of the file's set, or None if the file is in no set that this listing covers."""
        covers = self._listing.covers  # A listing by prefixes may also hold a part of another set.
        try:
            key = self._inbox.key_of(name)
        except UnusableKey as error:
            if covers is None or name in covers:
                self._problems[name] = str(error)
            return None
        return key if covers is None or key in covers else None

    def run(self, snapshot: Snapshot) -> Scan:
        differing, gone_keys = differences(
            snapshot, self._listing, {key: each.stamp for key, each in self.sets.items()}
        )
        gone_keys = [key for key in gone_keys if key not in self._problems]
        # After an edit of partition_key, the files of the sets that are gone are in other sets, and are not new there.
        known = frozenset[int]().union(*(SetNote.of(snapshot.get(key)).members for key in gone_keys))
        to_judge = (snapshot.due_again() & self.sets.keys()).union(differing) - self._problems.keys()
        for key in sorted(to_judge, key=self._last_written):
            self._judge(key, snapshot, known)
        # A set that an error hides, or that an edited pattern leaves out, has not been removed.
        pattern = b"%x" % self._inbox.pattern.digest
        if is_edited := snapshot.load("pattern") != pattern:
            snapshot.save("pattern", pattern)
        for key in gone_keys:
            snapshot.remove(key, {"files": []}, deliver=not (is_edited or self._listing.hides(key)))
        if self._inbox.events and self._inbox.hook.partitioner:
            # A marker may arrive before its set's members, and their events will not say where the marker is. So an
            # open record keeps the marker's prefix, which is listed again when a member arrives.
            for key in self._groups.keys() - self.sets.keys():
                snapshot.put(key, self._record(key, None, SetNote())._replace(since=0))
        for key, why in self._problems.items():
            snapshot.reject(key, why)
        version = Version(self._listing.checksum, self._inbox.arguments_digest, bool(self._pauses))
        return Scan(str(version), min(self._pauses, default=None), settles_in=max(self._pauses, default=None))

    def _last_written(self, key: str) -> tuple[int, str]:
        return max(file.modified for file in self.sets[key].files), key

    def _judge(self, key: str, snapshot: Snapshot, known: frozenset[int]) -> None:
        """
        Store one set as unchanged, as waiting, or as a change to deliver.

        :param known: The member stamps of the sets that have gone in this scan. A set that has only such members was
            merely regrouped, and is stored without being delivered.
        """
        found, record = self.sets[key], snapshot.get(key) or Record()
        delivered = record if record.fingerprint else snapshot.get_vanished(key)
        note, marks = SetNote.of(delivered or record), self._marks(found)
        waits_for = self._inbox.missing_from(found, note)
        # A set that has only lost members, as when its task deletes them, has nothing new. But if its item is due
        # again, as after a failure, the remaining members replace that item. They do not if a clean-up is due, because
        # the other members may be on their way back from quarantine.
        is_rest = key in snapshot.due_again() and found.members < note.members and not waits_for
        is_rest = is_rest and key not in snapshot.leaving()
        has_only_new_metadata = marks and marks.show_only_metadata_changed(note.marks)
        if delivered and not is_rest and (found.is_within(note) or has_only_new_metadata):
            note = note if found.is_within(note) else found.note(marks)
            note.marks = note.marks or marks  # Releases before 0.3 stored no marks for objects.
            snapshot.put(key, self._record(key, delivered.fingerprint, note))
            return
        is_regrouped, note.unchanged_since = found.members <= known, 0
        if not (waits_for or is_regrouped or is_rest or snapshot.baseline):
            waits_for = self._settle(found, record, note, snapshot.clock())
        if waits_for and not is_regrouped:
            since = (record.lacks and record.since) or snapshot.clock()
            snapshot.put(key, self._record(key, None, note)._replace(since=since, lacks=waits_for))
            return
        if delivered and delivered is not record:  # It was deleted and has been written anew.
            snapshot.take_vanished(key)
        record = self._record(key, found.fingerprint, found.note(marks))
        snapshot.put(key, record, self._inbox.data(found), deliver=not is_regrouped)

    def _settle(self, found: FileSet, record: Record, note: SetNote, now: float) -> str:
        """Note since when the set has been unchanged. Return what it waits for, or "" if it has settled."""
        if not (settle_time := self._inbox.hook.settle_time):
            return ""
        since = SetNote.of(record).unchanged_since if record.stamp == found.stamp else 0
        # The worker that saw it first may have a clock that is ahead.
        note.unchanged_since = min(since or now - min(map(self._inbox.folder.age, found.files + found.markers)), now)
        if (left := note.unchanged_since + settle_time - now) <= 0:
            return ""
        began = record.since if record.lacks == TIME_TO_SETTLE else None
        self._pauses.append(max(left, pause_for(note.unchanged_since - (began or now))))
        return TIME_TO_SETTLE

    def _record(self, key: str, fingerprint: str | None, note: SetNote) -> Record:
        group = self._groups[key]
        if not self._inbox.storage.is_local:
            note.prefixes = sorted({self._inbox.prefix_of(file.name, key) for file in group.files + group.markers})
        return Record(fingerprint, None, group.stamp, msgspec.msgpack.encode(note))

    def _marks(self, found: FileSet) -> Marks | None:
        """Combine the marks of all members. Return None if any member has no marks."""
        each = list(filter(None, map(self._inbox.folder.marks, found.files)))
        if len(each) < len(found.files):
            return None
        contents, attributes, with_metadata = map(list, zip(*map(msgspec.structs.astuple, each), strict=True))
        return Marks(digest(contents), digest(attributes), sum(with_metadata))

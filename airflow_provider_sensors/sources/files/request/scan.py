"""
One scan of ``FileRequestSensor``: it compares a listing with the snapshot, and delivers, delays or rejects each file.

A file is a candidate if its record is open, or if its stamp, a hash of its listed name, size and times, differs from
the stored stamp. A changed file is delivered once it has a fresh marker, if the sensor needs markers, and has been
unchanged for ``settle_time``. JSON that parses is known to be complete, and need not settle. A scan reads only for a
limited time and size, and leaves the remaining files to the next scan.
"""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

import msgspec

from airflow_provider_sensors.common.plain import one_line
from airflow_provider_sensors.cursor.scan import Data, Record, Scan
from airflow_provider_sensors.cursor.snapshot import Snapshot
from airflow_provider_sensors.sources.files.inbox import differences, pause_for
from airflow_provider_sensors.sources.files.listing import COARSE_TICK, FINE_TICK, TIME_TO_SETTLE, File, Listing, Marks
from airflow_provider_sensors.sources.files.request.reader import Reading
from airflow_provider_sensors.sources.files.version import Version, name_hash

if TYPE_CHECKING:
    from airflow_provider_sensors.sources.files.request.inbox import RequestInbox

#: A scan stops reading after this many seconds or bytes, and the next scan goes on at once.
READ_SECONDS = 10
READ_BYTES = 16 << 20
#: The fewest seconds after which a failed read asks for another poll.
_SHORTEST_RETRY = 5
#: The most files that ``Version.settling`` names. The files that changed last are chosen.
_SETTLING_IN_VERSION = 16
#: A file without a marker counts as one of those files for this long after its last change.
_GROWING_SECONDS = 3_600


class Recheck(msgspec.Struct, array_like=True, gc=False):
    """What is known of a file that the next scan has to examine again."""

    #: Since when the file is known to have had its present stamp. 0 means that it need not settle again.
    since: float
    #: When the file began to wait. Further writes do not move this time.
    began: float
    #: The file was listed at the baseline and has yet to be read, so its content is recorded and not delivered.
    baseline: bool = False
    #: The last read failed, or the file changed during that read.
    has_failed: bool = False
    #: The marker's name as the store spells it, or "" while the file waits for a marker. None if no marker is known.
    marker: str | None = None


class Note(msgspec.Struct, array_like=True, gc=False):
    """What a file's record holds beside its stamp and fingerprint."""

    recheck: Recheck | None = None
    #: The file's ``Marks`` when its fingerprint was taken. Marks tell a chmod from a write, and are not markers.
    marks: Marks | None = None
    #: The stamp of the marker with which the file was last accepted. The next version needs a rewritten marker.
    marker: int | None = None

    @classmethod
    def of(cls, record: Record) -> Note:
        return msgspec.msgpack.decode(record.note, type=cls) if record.note else cls()

    def stored(self) -> bytes | None:
        return None if self == Note() else msgspec.msgpack.encode(self)


class _Candidate(msgspec.Struct, gc=False):
    """A file that this scan examines, and what will be stored of it."""

    file: File
    recheck: Recheck
    note: Note
    fingerprint: str | None = None
    problem: str | None = None
    #: The stored fingerprint is of the file as it is now, and the file is only read again to be sure.
    is_same_upload: bool = False
    waits_for: str | None = None
    #: True if this scan has read the file for the baseline. It becomes ``Record.baseline``.
    baseline: bool | None = None
    #: The data of the file's item. None means that nothing is delivered.
    data: Data = None
    #: The file need not be examined again until its stamp changes.
    is_finished: bool = False

    @property
    def marker_stamp(self) -> int | None:
        marker = self.file.marker
        return File.of(marker.name, *marker.version, marker.inode).stamp if marker else None

    def is_unchanged_by(self, reading: Reading) -> bool:
        """Say whether the reading shows nothing to deliver: the same fingerprint, or only new metadata."""
        if reading.marks and reading.marks.show_only_metadata_changed(self.note.marks):
            return True
        # The stored fingerprint may be a digest of the content, from before an edit made the sensor fingerprint
        # uploads. That edit alone must not deliver the file again.
        fingerprints = reading.fingerprint, reading.content if self.is_same_upload else None
        return self.fingerprint is not None and self.fingerprint in fingerprints


class RequestScan:
    """
    One scan, which the caller starts with ``run``.

    A file's times may come from another machine's clock, so they are not compared with this worker's clock. Instead,
    settling counts from the poll that first saw the file as it is, plus any age that ``Folder.age`` can vouch for.
    """

    def __init__(self, inbox: RequestInbox, snapshot: Snapshot, listing: Listing) -> None:
        self._inbox, self._snapshot, self._listing = inbox, snapshot, listing
        self._hook, self._now = inbox.hook, snapshot.clock()
        self._result = Scan("")
        self._settling: list[_Candidate] = []
        #: For each file that needs another poll, the seconds until then.
        self._pauses: list[float] = []

    def run(self) -> Scan:
        files = self._inbox.files_in(self._listing)
        stamps = {name: file.stamp for name, file in files.items()}
        differing, missing = differences(self._snapshot, self._listing, stamps)
        has_new_arguments = Version.parse(self._snapshot.version).arguments_digest != self._inbox.arguments_digest
        candidates = [each for name in differing if (each := self._candidate(files[name], has_new_arguments))]
        self._account_for_unlisted(missing)
        # The oldest files are read first. Baseline files and files whose last read failed go last, so that they cannot
        # use up the time for reading.
        candidates.sort(key=lambda each: (each.recheck.has_failed, each.recheck.baseline, each.file.modified))
        self._read(list(filter(self._is_worth_reading, candidates)))
        for each in candidates:
            self._store(each)
        self._result.version, self._result.again_in = str(self._version()), min(self._pauses, default=None)
        return self._result

    def _version(self) -> Version:
        by_last_change = sorted(self._settling, key=lambda each: each.recheck.since)
        growing = [each.file for each in by_last_change[-_SETTLING_IN_VERSION:]]
        return Version(
            self._listing.checksum - sum(file.stamp for file in growing),
            self._inbox.arguments_digest if any(record.problem for record in self._snapshot.open.values()) else 0,
            bool(self._pauses),
            [name_hash(file.name) for file in growing],
        )

    def _store(self, each: _Candidate) -> None:
        each.note.recheck = None if each.is_finished else each.recheck
        since = None if each.is_finished else each.recheck.began
        waits_for = None if each.recheck.baseline else each.waits_for
        record = Record(
            each.fingerprint, None, each.file.stamp, each.note.stored(), each.problem, since, waits_for, each.baseline
        )
        self._snapshot.put(each.file.name, record, each.data, deliver=each.data is not None)

    def _candidate(self, file: File, has_new_arguments: bool) -> _Candidate | None:
        """Return None for a file that need not be examined after all."""
        if (record := self._snapshot.get(file.name)) is None:
            return self._new_candidate(file)
        note, now = Note.of(record), self._now
        recheck = note.recheck
        if record.stamp != file.stamp:
            recheck = Recheck(now, recheck.began if recheck and not recheck.has_failed else now)
        elif not recheck and record.problem and has_new_arguments:
            # The file is unchanged, but the edited arguments may no longer reject it.
            recheck = Recheck(0, now)
        elif not recheck:
            note.marks = note.marks or file.marks  # Releases before 0.3 stored no marks for objects.
            self._snapshot.put(file.name, record._replace(note=note.stored()))
            return None
        recheck.since = min(recheck.since, now)  # The worker that saw it may have a clock that is ahead.
        is_same_upload = record.stamp == file.stamp and not (record.lacks or record.problem)
        return _Candidate(file, recheck, note, record.fingerprint, record.problem, is_same_upload)

    def _new_candidate(self, file: File) -> _Candidate | None:
        snapshot = self._snapshot
        # A file of the baseline is known from now on, however many scans it takes to read them all.
        in_baseline = snapshot.baseline and bool(file.marker or not self._hook.marker)
        recheck = Recheck(self._now, self._now, in_baseline)
        each = _Candidate(file, recheck, Note(), file.upload_fingerprint if in_baseline else None)
        if gone := snapshot.get_vanished(file.name):
            note = Note.of(gone)
            if gone.stamp == file.stamp and not note.recheck:  # It was only out of sight.
                snapshot.put(file.name, gone._replace(since=None))
                return None
            each.note.marker = note.marker
            if gone.stamp in (None, file.stamp):  # Only its content can tell whether it is new.
                each.fingerprint = gone.fingerprint
            else:  # It was deleted and has been written anew.
                snapshot.take_vanished(file.name)
        return each

    def _account_for_unlisted(self, missing: list[str]) -> None:
        """
        Record the known files that are not listed, and reject the names that the listing could not examine.

        A file in an unreadable folder keeps its record. A file that an edited pattern leaves out vanishes, but is not
        delivered as a removal.
        """
        problems: dict[str, str | None] = {one_line(name, 4096): why for name, why in self._listing.unreadable.items()}
        for name in missing:
            record = self._snapshot.get(name) or Record()
            if name in problems:
                continue
            if not (record.fingerprint and self._listing.hides(name)):
                self._snapshot.remove(name, self._inbox.fields(name), deliver=self._inbox.takes(name))
            elif record.problem or record.lacks:
                problems[name] = None
        for name, problem in problems.items():  # Each of these is examined again once it is listed.
            note = Note.of(record := self._snapshot.get(name) or Record(stamp=0))
            note.recheck = note.recheck or Recheck(0, self._now)
            record = record._replace(note=note.stored(), problem=problem, since=note.recheck.began, lacks=None)
            self._snapshot.put(name, record)

    def _is_worth_reading(self, each: _Candidate) -> bool:
        """
        Say whether to read the file in this scan. If not, note what the file waits for.

        A file that has not settled is read only for the baseline, or if the read may show it to be complete or
        unchanged.
        """
        each.recheck.marker = each.file.marker.name if each.file.marker else None
        if not each.fingerprint and self._waits_for_marker(each):
            return False
        may_tell = each.recheck.baseline or each.note.marks or self._inbox.reader.may_show_its_end(each.file)
        return bool(may_tell) or not self._waits_to_settle(each)

    def _read(self, candidates: list[_Candidate]) -> None:
        if candidates and self._inbox.storage.is_local:
            time.sleep(FINE_TICK)  # Once the tick of a file's last write is over, any further write changes its stamp.
        # Reading for less time than the listing took would make a backlog cost mostly listings.
        deadline = time.monotonic() + max(READ_SECONDS, 2 * self._inbox.listing_seconds)
        weight, unread = 0, iter(candidates)
        for reading in self._inbox.reader.read([each.file for each in candidates]):
            self._judge(next(unread), reading)
            weight += reading.weight
            if weight > READ_BYTES or time.monotonic() > deadline:
                break
        for count, each in enumerate(unread, 1):
            each.waits_for, self._result.note = "its turn to be read", f"{count:,} still to be read"
            self._pauses.append(_SHORTEST_RETRY if each.recheck.has_failed else 0)

    def _waits_for_marker(self, each: _Candidate) -> bool:
        """Say whether the file's marker is missing or was used for an earlier version, and if so note the wait."""
        if not self._hook.marker or each.marker_stamp not in (None, each.note.marker):
            return False
        which = "a new marker" if each.file.marker else "its marker"
        each.waits_for, each.problem = f"{which} {self._inbox.marker_of(each.file.name)}", None
        each.recheck.marker = ""
        if not (each.file.marker or self._inbox.events) and self._now - each.recheck.since < _GROWING_SECONDS:
            self._settling.append(each)
        return True

    def _waits_to_settle(self, each: _Candidate) -> bool:
        """Say whether the file has yet to be unchanged for ``settle_time``, and if so note the wait."""
        if self._hook.settle_time and each.recheck.since == self._now:
            each.recheck.since -= self._inbox.folder.age(each.file)
        if (left := each.recheck.since + self._hook.settle_time - self._now) > 0:
            self._wait(each, left)
        return left > 0

    def _wait(self, each: _Candidate, seconds: float) -> None:
        self._settling.append(each)
        each.waits_for = TIME_TO_SETTLE
        self._result.settles_in = max(self._result.settles_in or 0, seconds)
        self._pauses.append(max(seconds, pause_for(each.recheck.since - each.recheck.began)))

    def _judge(self, each: _Candidate, reading: Reading) -> None:
        """Decide from a file's reading whether to read it again later, to let it wait, or to pass it to ``_accept``."""
        recheck = each.recheck
        changed_while_read = not (reading.fingerprint or reading.problem)
        # A file that changed during the last read would have a new stamp by now. So a second such read under the same
        # stamp means that the store's content does not match its listing.
        has_failed = reading.has_failed or (changed_while_read and recheck.has_failed)
        recheck.has_failed = has_failed or changed_while_read
        if has_failed:
            each.problem = reading.problem or "it cannot be read: what the store returns is not what it lists"
            self._pauses.append(max(_SHORTEST_RETRY, pause_for(self._now - recheck.began)))
            return
        if changed_while_read:
            recheck.since = self._now
            self._wait(each, max(self._hook.settle_time, 0.1))
            return
        if recheck.baseline:
            if not reading.fingerprint:  # It never had good content.
                self._snapshot.forget(each.file.name)
            each.fingerprint, each.baseline = reading.fingerprint, bool(reading.fingerprint) or None
            recheck.baseline, each.note.marker = False, each.marker_stamp
        # A file that would be rejected and moved to quarantine must settle first, even if it looks complete.
        is_whole = reading.is_whole and not (reading.problem and self._hook.quarantine_to)
        if each.is_unchanged_by(reading):
            self._accept(each, reading, is_new=False)
        elif self._waits_for_marker(each) or (not is_whole and self._waits_to_settle(each)):
            each.note.marks = None  # It may have been written, and a later chmod must not explain that away.
        else:
            self._accept(each, reading, is_new=True)

    def _accept(self, each: _Candidate, reading: Reading, is_new: bool) -> None:
        """
        Deliver a file, reject it, or record it as unchanged.

        Where times are whole seconds, a second write within ``COARSE_TICK`` may leave the stamp as it is. A file that
        is fingerprinted by its content is delivered at once, and is read again when the tick is over. A file that is
        fingerprinted by its upload is not delivered until then, because its fingerprint would not show that write.
        """
        tick_left = each.recheck.since + COARSE_TICK - self._now if each.file.tick == COARSE_TICK else 0
        each.is_finished = tick_left <= 0
        if not each.is_finished:
            self._pauses.append(tick_left)
            if reading.fingerprint == each.file.upload_fingerprint:
                if is_new:
                    self._wait(each, tick_left)
                return
        each.problem = reading.problem
        if reading.problem:
            if each.is_finished and self._hook.quarantine_to:
                self._result.to_quarantine[each.file.name] = self._inbox.data(each.file)
            return
        each.note.marks = reading.marks
        if is_new:
            each.data = self._inbox.data(each.file, reading.request)
            each.fingerprint, each.note.marker = reading.fingerprint, each.marker_stamp

"""
Moves or deletes the files of clean-ups, once ``turns.py`` has decided which clean-ups to do.

A ``Job`` is one item's clean-up: ARCHIVE moves or deletes its files, QUARANTINE moves them to ``quarantine_to``, and
RETURN brings them back to the inbox, which is the watched folder. ``Mover`` moves a job's files first, then its
markers, and then writes or deletes the file that gives the reason for a quarantine. Every step is safe to repeat after
a crash. This module records progress only in the ``Job``, and ``turns.py`` writes that to the cursor.
"""

from __future__ import annotations

import math
import time
from collections import defaultdict
from typing import Any

import msgspec

from airflow_provider_sensors.common.errors import ConfigurationError
from airflow_provider_sensors.common.storage.client import Storage
from airflow_provider_sensors.cursor.model import ARCHIVE, QUARANTINE, QUARANTINED, RETURN, Item
from airflow_provider_sensors.cursor.scan import Record
from airflow_provider_sensors.runtime.waiting.wait import transient_errors
from airflow_provider_sensors.sources.files.folder_hook import UPLOAD
from airflow_provider_sensors.sources.files.inbox import Inbox, versions_of
from airflow_provider_sensors.sources.files.listing import File, FileVersion
from airflow_provider_sensors.sources.files.stores import moves
from airflow_provider_sensors.sources.files.stores.moves import FileResult

Versions = dict[str, FileVersion]
#: The results of a move, worst first. A job's state is the worst result of its files, and is "done" if all were gone.
_STATES = ("failed", "waiting", "changed", "taken", "done", "gone")


def store_errors() -> tuple[type[Exception], ...]:
    """Return the errors that fail a clean-up, and not the poll."""
    return ConfigurationError, *transient_errors()


class DeliveredUpload(msgspec.Struct, array_like=True):
    """
    The versions of an item's files in the folder ``root``, and how far their move has got.

    It is stored by position in the item's data. ``Inbox.with_upload`` writes the first three fields.
    """

    root: str = ""
    files: Versions = {}
    markers: Versions = {}
    #: Maps each file or marker that has left ``root`` to its name in the destination. A deleted file maps to its own
    #: name, and a file that was already gone maps to "".
    left: dict[str, str] = {}
    #: Maps the name of each file in quarantine to the name that it had in the inbox.
    original_names: dict[str, str] = {}
    #: The item was retried while its files were on their way to quarantine, so they are to go straight back.
    retried: bool = False
    #: For files in quarantine, the folder that they came from. It is "" if an earlier release moved them.
    original_root: str = ""
    #: The files that return from quarantine are not those that the item had, because some were edited or are missing.
    is_edited: bool = False

    @classmethod
    def of(cls, item: Item) -> DeliveredUpload:
        """An item has no files if it is a removal, or if it was found before the sensor was told to move files."""
        return msgspec.convert(_data_of(item).get(UPLOAD, ()), cls)

    @property
    def has_moved_a_file(self) -> bool:
        return any(map(self.left.get, self.files))


class Job:
    """
    The clean-up of one item.

    :param record: The snapshot's record for the item's key. None if the entry has gone, or the source has changed.
    :param other: The key's queued, quarantined or in-flight item, if any. ``item`` itself is only the clean-up's copy.
    """

    def __init__(self, item: Item, record: Record | None, other: Item | None) -> None:
        self.item, self.record, self.other = item, record, other
        self.kind, self.upload = item.clean_up, DeliveredUpload.of(item)
        #: The item stands for a rejected file. It was never delivered, and is only to be moved to quarantine.
        self.is_rejected = item.entries[-1].before is item.entries[-1].after is None
        self.state, self.problem = "done", ""
        #: The job's files and markers as listed just before the move. It is empty if they were not listed again.
        #: After a RETURN job, it has the files that are back, if the sensor watches their names.
        self.listed: list[File] = []
        #: After a RETURN job, the fingerprint of the files in ``listed``. None if they cannot be read.
        self.fingerprint: str | None = None

    @property
    def quarantined(self) -> Item | None:
        """The item that this clean-up is a copy of, if that item is still quarantined."""
        other = self.other
        return other if other and other.state == QUARANTINED and other.entries == self.item.entries else None

    def is_for(self, record: Record | None) -> bool:
        """Say whether ``record`` is of the version that this job is to move."""
        if record is None:
            return False
        return bool(record.problem) if self.is_rejected else record.fingerprint == self.item.entries[-1].after

    def stored(self, **changes: Any) -> Item:
        """Return a copy of the item with the job's progress and ``changes``, for the caller to write to the cursor."""
        data = msgspec.json.encode(_data_of(self.item) | {UPLOAD: self.upload})
        return msgspec.structs.replace(self.item, data=data, **changes)

    def data_without_upload(self) -> bytes:
        """Return the item's data with no versions of files, so that no later clean-up moves or deletes them."""
        return msgspec.json.encode(_data_of(self.item) | {UPLOAD: ()})

    def fail(self, error: object) -> None:
        self.state, self.problem = "failed", str(error)

    def note(self, result: FileResult) -> None:
        """Take one file's result as the job's state, if it is worse than the state so far."""
        if _STATES.index(result.state) < _STATES.index(self.state):
            self.state, self.problem = result.state, result.problem or ""

    def leave_to(self, newer: Item) -> None:
        """Take out of this job the files and markers that a newer item has too, in the same version."""
        theirs = DeliveredUpload.of(newer)
        for name, version in (theirs.files | theirs.markers).items():
            for mine in self.upload.files, self.upload.markers:
                if mine.get(name) == version:
                    del mine[name]

    def refresh(self, files: list[File], markers: list[File]) -> bool:
        """
        Update the job to the versions that were just listed, because a chmod or the like may have changed them.

        Return False if an ARCHIVE job's file was fingerprinted by its content and has been uploaded again. No task has
        had that upload, so the file must stay.
        """
        upload, now = self.upload, versions_of(files)
        # A fingerprint of the upload proves the upload to be the same, even if new metadata has given it a new time.
        of_uploads = [File.of(name, *version).upload_fingerprint for name, version in upload.files.items()]
        is_by_content = "request" in _data_of(self.item) and self.item.entries[-1].after not in of_uploads
        if self.kind == ARCHIVE and is_by_content and _not_rewritten(upload.files, now) != now:
            return False
        upload.files |= now
        # A rewritten marker keeps its old version here, and so stays in the inbox for the newer upload.
        upload.markers |= _not_rewritten(upload.markers, versions_of(markers))
        self.listed = files + markers
        return True


def _data_of(item: Item) -> dict[str, Any]:
    return msgspec.json.decode(item.data or b"{}", type=dict[str, Any])


def _not_rewritten(old: Versions, new: Versions) -> Versions:
    """Return the new version of each file that has kept its size and its modification time."""
    return {name: version for name, version in new.items() if old.get(name, ())[:2] == version[:2]}


class Mover:
    """:param is_templated: Whether the sensor's ``path`` is a template, so that each run may watch another folder."""

    def __init__(self, inbox: Inbox, is_templated: bool) -> None:
        self._inbox, self._is_templated, destinations = inbox, is_templated, inbox.destinations
        self._targets = {ARCHIVE: destinations.archive, QUARANTINE: destinations.quarantine, RETURN: inbox.storage}
        self._folders = {folder.url: folder for folder in self._targets.values() if folder}

    def _folder(self, url: str) -> Storage:
        return self._folders.setdefault(url, Storage(url))

    def _origin(self, job: Job) -> Storage:
        """Return the folder that the job's files are in, which may be an earlier ``path`` or ``quarantine_to``."""
        return self._folder(job.upload.root)

    def _target(self, job: Job) -> Storage | None:
        """Return the folder that the job's files go to. A file of one date's folder must not return to another's."""
        if job.kind == RETURN and self._is_templated and job.upload.original_root:
            return self._folder(job.upload.original_root)
        return self._targets[job.kind]

    def may_move(self, job: Job) -> bool:
        """Say whether the job's files have a folder to go to, or may be deleted because a task succeeded for them."""
        may_delete = job.kind == ARCHIVE and job.item.succeeded and self._inbox.hook.delete_when_done
        return may_delete or self._targets[job.kind] is not None

    def has_started(self, job: Job) -> bool:
        """Say whether any of the job's files has been moved, has a hidden name, or is missing."""
        upload, origin = job.upload, self._origin(job)
        if any(upload.left.values()) or moves.hidden(origin, upload.files | upload.markers):
            return True
        return len(moves.versions(origin, upload.files)) < len(upload.files)

    def take_as_they_are(self, job: Job) -> None:
        """Update a RETURN job to the files now in quarantine, which someone may have fixed or deleted."""
        upload, origin, as_moved = job.upload, self._origin(job), job.upload.files
        upload.files, upload.markers = moves.versions(origin, upload.files), moves.versions(origin, upload.markers)
        upload.is_edited |= len(_not_rewritten(as_moved, upload.files)) < len(as_moved)

    def move(self, jobs: list[Job], deadline: float) -> None:
        """
        Do each job and set its state.

        After ``deadline``, a time of the monotonic clock, only the first file of each kind of job and folder is still
        started, and unfinished jobs are left "waiting". Markers and reason files have no deadline.
        """
        groups = defaultdict[tuple[str, Storage, Storage | None], list[Job]](list)
        for job in jobs:
            if self.may_move(job):
                groups[job.kind, self._origin(job), self._target(job)].append(job)
            else:
                job.fail(f"it was half moved when {job.kind}_to was taken away. Set that again to finish")
        for (kind, origin, target), group in groups.items():
            try:
                self._move_group(group, kind, origin, target, deadline)
            except store_errors() as error:
                for job in group:
                    job.fail(error)

    def _move_group(self, jobs: list[Job], kind: str, origin: Storage, target: Storage | None, deadline: float) -> None:
        _transfer({job: job.upload.files for job in jobs}, origin, target, deadline - time.monotonic())
        for job in jobs if kind == RETURN else ():
            if job.state == "taken" or (job.state == "done" and not job.upload.has_moved_a_file):
                job.upload.markers = {}  # An old marker must not release a newer upload that is still being written.
            # Where a newer upload has one member's name, the other members return to complete its set.
            if job.state == "taken" and job.upload.has_moved_a_file:
                job.state, job.upload.is_edited = "done", True
        # Markers go last, so that a marker in the archive shows that all of its files are there. If a job's files stay,
        # as for a newer upload, its markers stay too, unless a crash has left them under a hidden name.
        markers = {job: moves.hidden(origin, job.upload.markers) for job in jobs if job.state in ("changed", "taken")}
        jobs = [job for job in jobs if job.state == "done"]
        gone = {name for job in jobs for name in job.upload.files}
        in_use = self._inbox.markers_in_use(gone) if gone and origin is self._inbox.storage else set()
        for job in jobs:
            markers[job] = {name: version for name, version in job.upload.markers.items() if name not in in_use}
        _transfer(markers, origin, target, math.inf)
        for job in jobs:
            if job.state in ("changed", "taken"):  # Its marker now belongs to a newer upload.
                job.state = "done"
        jobs = [job for job in jobs if job.state == "done" and job.upload.has_moved_a_file]
        if kind == QUARANTINE and target:
            _write_reasons(jobs, target)
        elif kind == RETURN:
            reasons = (moves.reason_file(name) for job in jobs for name in job.upload.files)
            moves.move(origin, moves.versions(origin, reasons), None)
            if jobs and target is self._inbox.storage:
                self._take_fingerprints(jobs)

    def _take_fingerprints(self, jobs: list[Job]) -> None:
        """List the files that have returned, and note their fingerprints, which a move usually changes."""
        listed = self._inbox.list_all().files
        for job in jobs:
            names = (job.upload.left.get(name) for name in job.upload.files)
            job.listed = [listed[name] for name in names if name in listed]
        jobs = [job for job in jobs if job.listed]
        for job, fingerprint in zip(jobs, self._inbox.fingerprints_of([job.listed for job in jobs]), strict=True):
            job.fingerprint = fingerprint


def _transfer(files_of: dict[Job, Versions], origin: Storage, target: Storage | None, seconds: float) -> None:
    """Move these files of each job to ``target`` or, without a target, delete them."""
    wanted = [(job, name) for job, files in files_of.items() for name in files if name not in job.upload.left]
    versions = {name: files_of[job][name] for job, name in wanted}
    names = {name: original for job in files_of for name, original in job.upload.original_names.items()}
    results = moves.move(origin, versions, target, seconds, names) if wanted else {}
    for job, name in wanted:
        job.note(result := results[name])
        if result.state in ("done", "gone"):
            job.upload.left[name] = (result.name or name) if result.state == "done" else ""


def _write_reasons(jobs: list[Job], quarantine: Storage) -> None:
    """Write each item's reason beside its first file. On success, point ``job.upload`` at the files in quarantine."""
    uploads, reasons = {}, {}
    for job in jobs:
        old = job.upload
        original_names = {there: name for name, there in old.left.items() if there}
        files, markers = (
            {there: versions[name] for there, name in original_names.items() if name in versions}
            for versions in (old.files, old.markers)
        )
        files |= moves.versions(quarantine, files)  # A copy has a time of its own, by which a later edit shows.
        uploads[job] = DeliveredUpload(quarantine.url, files, markers, {}, original_names, old.retried, old.root)
        reasons[moves.reason_file(min(files))] = f"{job.item.key}: {job.item.reason}\n"
    written = moves.write_text(quarantine, reasons)
    for job, upload in uploads.items():
        job.note(written[moves.reason_file(min(upload.files))])
        if job.state == "done":
            job.upload = upload

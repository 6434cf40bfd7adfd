"""
The ``FileStore`` steps for local disks and SFTP servers, which ``moves.py`` combines into moves and deletes.

These stores have no conditional delete, so a file is first renamed to a hidden name that no uploader uses. The hidden
file is then checked, and is put back if it proves to be a newer upload. A mount or an SFTP server may be a gateway to a
bucket, where a rename may be refused, may change the modification time, or may stop halfway and leave both names. Where
renames are refused, a file is checked and deleted in place, and an upload between those two steps is lost.
"""

from __future__ import annotations

import abc
import contextlib
import errno
import os
import posixpath
import shutil
import stat
import time
from typing import Any

from xxhash import xxh3_64_hexdigest

from airflow_provider_sensors.sources.files.folders.local import size_and_times
from airflow_provider_sensors.sources.files.listing import FileVersion
from airflow_provider_sensors.sources.files.stores.base import Changed, FileStore, Found, Upload

#: Seconds to wait so that a rename that copies the file gives it a later time. SFTP reports whole seconds.
_CLOCK_TICK = 1.1


class FolderStore(FileStore):
    """The logic that ``Disk`` and ``Sftp`` share. They supply the basic file operations."""

    #: Whether a rename has been seen to give a file a new modification time.
    _renames_change_time = False

    @abc.abstractmethod
    def rename(self, path: str, target: str, replace: bool) -> None:
        """:raises FileExistsError: If ``target`` exists, and is not to be replaced."""

    @abc.abstractmethod
    def remove(self, path: str) -> None: ...

    @abc.abstractmethod
    def make_folder(self, path: str) -> None: ...

    @abc.abstractmethod
    def write(self, local: str, path: str, modified: int | None) -> None: ...

    def put(self, local: str, path: str, origin: Upload | None, **properties: Any) -> None:
        part = _hidden(path, origin.digest if origin else xxh3_64_hexdigest(os.fsencode(path)), "part")
        modified = origin.version.modified if origin else None
        self.make_folder(posixpath.dirname(path))
        self._discard(part)  # A crash may have left it as a second link to an archived file.
        try:
            self.write(local, part, modified)
            if not self._rename_if_allowed(part, path, replace=origin is None):
                self._discard(part)
                self.write(local, path, modified)
        except Exception:
            self._discard(part)
            raise

    def tidy(self, target: str, origin: Upload) -> None:
        self._discard(_hidden(target, origin.digest, "part"))

    def is_hidden(self, upload: Upload) -> bool:
        """Say whether the upload has its hidden name. This also finishes a rename that a crash has interrupted."""
        if self.find(_on_trial(upload)):  # A crash has interrupted ``_changes_time``.
            self.rename(_on_trial(upload), _aside(upload), replace=True)
        return self.find(_aside(upload)) is not None

    def put_back(self, upload: Upload) -> None:
        if self.is_hidden(upload):
            self.rename(_aside(upload), upload.path, replace=False)

    def delete(self, upload: Upload) -> None:
        self.remove(self.hide(upload))

    def move_within(self, upload: Upload, target: str) -> bool:
        self.require(upload)
        try:
            self.make_folder(posixpath.dirname(target))
        except OSError:  # The file is still in its place, and a copy will say what is wrong.
            return False
        if (aside := self.hide(upload)) == upload.path:
            return False
        try:
            self.rename(aside, target, replace=False)
        except OSError:  # The target may be on another disk.
            return False
        return True

    def download(self, upload: Upload, local: str) -> None:
        if self.is_hidden(upload):
            self.get(self.hide(upload), local)
        else:
            super().download(upload, local)

    def hide(self, upload: Upload) -> str:
        """
        Give the upload a name that no uploader uses, where the store allows that, and return its path.

        If the renamed file proves to be a newer upload, it is put back.
        """
        aside, was_hidden = _aside(upload), self.is_hidden(upload)
        try:
            self.check(upload)
        except (Changed, FileNotFoundError):
            if not was_hidden:
                raise
        else:
            if not self._rename_if_allowed(upload.path, aside, replace=True):
                self.check(upload)
                return upload.path
        found, listed = self.stat(aside).version, upload.version  # The rename has changed ctime.
        if found.size == listed.size and (found.modified == listed.modified or self._changes_time(upload, found)):
            return aside
        try:
            self.rename(aside, upload.path, replace=False)
        except FileExistsError:  # An even newer upload is there, which would have overwritten this one.
            self.remove(aside)
        raise Changed

    def _changes_time(self, upload: Upload, hidden: FileVersion) -> bool:
        """
        Say whether this store's renames change a file's modification time, by renaming the hidden file twice more.

        If they do, a new time is no sign of a newer upload, and ``hide`` can compare only the size.
        """
        if not self._renames_change_time:
            time.sleep(_CLOCK_TICK)
            self.rename(_aside(upload), _on_trial(upload), replace=True)
            self.rename(_on_trial(upload), _aside(upload), replace=True)
            if self.stat(_aside(upload)).version.modified != hidden.modified:
                self._renames_change_time = True
        return self._renames_change_time

    def _rename_if_allowed(self, path: str, target: str, replace: bool) -> bool:
        """Return False if the store refuses. Stores have no common error for that, but a refusal changes nothing."""
        try:
            self.rename(path, target, replace)
        except OSError as error:
            if isinstance(error, TimeoutError) or self.find(target) or not self.find(path):
                raise
            return False
        return True

    def _discard(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.remove(path)


def _hidden(beside: str, digest: str, purpose: str) -> str:
    return posixpath.join(posixpath.dirname(beside), f".sensor-{digest}.{purpose}.tmp")


def _aside(upload: Upload) -> str:
    """Return the hidden name that an upload has while it is being moved or deleted."""
    return _hidden(upload.path, upload.digest, "leaving")


def _on_trial(upload: Upload) -> str:
    """Return a second hidden name, which the upload has only during the test in ``_changes_time``."""
    return _hidden(upload.path, upload.digest, "trial.leaving")


class Disk(FolderStore):
    def __init__(self) -> None:
        #: The inode and listed version of each file of which this object has deleted one hard link. That changes the
        #: ctime of the other links, so ``check`` ignores their ctime.
        self._unlinked: set[tuple[int, FileVersion]] = set()

    def stat(self, path: str) -> Found:
        found = os.stat(path)
        return Found(FileVersion(*size_and_times(found)), raw=found)

    def check(self, upload: Upload) -> Found:
        found = self.stat(upload.path)
        if (found.raw.st_ino, upload.version) in self._unlinked and found.version[:2] == upload.version[:2]:
            return found
        return super().check(upload)

    def delete(self, upload: Upload) -> None:
        found = os.stat(aside := self.hide(upload))
        self.remove(aside)
        if found.st_nlink > 1:
            self._unlinked.add((found.st_ino, upload.version))

    def get(self, path: str, local: str) -> None:
        shutil.copy(path, local)

    def write(self, local: str, path: str, modified: int | None) -> None:
        shutil.copyfile(local, path)
        with open(path, "ab") as file:
            os.fsync(file.fileno())  # The original is deleted next.
        if modified is not None:
            with contextlib.suppress(OSError):  # Not every mount lets a time or a mode be set.
                os.utime(path, ns=(modified, modified))
                shutil.copymode(local, path)

    def move_within(self, upload: Upload, target: str) -> bool:
        """
        Rename a regular file that has only one name. Return False for a link, so that the caller copies it.

        A moved symbolic link may lead nowhere from the archive. Renaming a hard link would change the ``ctime`` of the
        file's other names, so that they would look rewritten. Deleting it also changes their number of links, which a
        scan recognises as a change of metadata.
        """
        found = os.lstat(_aside(upload) if self.is_hidden(upload) else upload.path)
        return stat.S_ISREG(found.st_mode) and found.st_nlink <= 1 and super().move_within(upload, target)

    def rename(self, path: str, target: str, replace: bool) -> None:
        if not replace:
            try:
                os.link(path, target, follow_symlinks=False)  # Unlike a rename, it fails if the target exists.
            except OSError:  # Not every file system has links.
                if os.path.lexists(target):
                    raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST)) from None
            else:
                return self.remove(path)
        return os.rename(path, target)

    def remove(self, path: str) -> None:
        os.remove(path)

    def make_folder(self, path: str) -> None:
        os.makedirs(path, exist_ok=True)


class Sftp(FolderStore):
    def stat(self, path: str) -> Found:
        info = self.filesystem.info(path)
        return Found(FileVersion.of(info), raw=info)

    def check(self, upload: Upload) -> Found:
        if (found := super().check(upload)).raw["mtime"] is None:
            raise OSError("the server tells no modification time, so the file may be a newer upload")
        return found

    def get(self, path: str, local: str) -> None:
        with self.filesystem.channel() as channel:
            channel.get(path, local)

    def write(self, local: str, path: str, modified: int | None) -> None:
        with self.filesystem.channel() as channel:
            channel.put(local, path)
            if modified is not None:
                with contextlib.suppress(OSError):  # Not every server lets a time be set.
                    channel.utime(path, (modified // 10**9,) * 2)

    def rename(self, path: str, target: str, replace: bool) -> None:
        # The target is checked first. The protocol forbids a rename to overwrite, but some servers overwrite anyway,
        # and the others have no distinct error for an existing target.
        if self.find(target):
            if not replace:
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))
            self.remove(target)
        with self.filesystem.channel() as channel:
            channel.rename(path, target)

    def remove(self, path: str) -> None:
        with self.filesystem.channel() as channel:
            channel.remove(path)

    def make_folder(self, path: str) -> None:
        if path == "/" or self.find(path):
            return
        self.make_folder(posixpath.dirname(path))
        try:
            with self.filesystem.channel() as channel:
                channel.mkdir(path)
        except OSError:
            if not self.find(path):  # Another thread may have made it.
                raise

"""
Lists and reads a file sensor's folder on a local disk or a mounted share.

A read returns content only if the file still has the size and times that were listed. A file's ``ctime`` gives its age
only on this machine's own disks, because a share's clock may be wrong. On a share the age is 0, so ``settle_time``
counts from the poll that first saw the file as it is.
"""

from __future__ import annotations

import contextlib
import os
import stat
import time
from collections.abc import Iterator, Sequence
from functools import cached_property

import psutil

from airflow_provider_sensors.common.errors import PassingFault
from airflow_provider_sensors.sources.files.folders.base import Content, Folder, Subfolder, note_unreadable
from airflow_provider_sensors.sources.files.listing import (
    NOT_REGULAR,
    File,
    Listing,
    Marks,
    digest,
    storable,
    why_unreadable,
)
from airflow_provider_sensors.sources.files.patterns import Pattern

#: The file systems whose times come from this machine's clock. A share's times may be wrong by any amount.
_OWN_DISKS = {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "overlay", "apfs"}


class LocalFolder(Folder):
    def listing(self, pattern: Pattern) -> Listing:
        self.listed_at = time.time()
        return super().listing(pattern)

    def exists(self) -> bool:
        return os.path.isdir(self.storage.path)

    def list_folder(self, folder: str, pattern: Pattern, listing: Listing) -> Iterator[Subfolder]:
        try:
            # With a descriptor, the system need not resolve the whole path again for each file.
            with _opened(self.storage.prefix + folder, os.O_DIRECTORY) as descriptor, os.scandir(descriptor) as entries:
                yield from self._list_entries(entries, folder, pattern, listing)
        except OSError as error:
            if folder and not isinstance(error, FileNotFoundError | NotADirectoryError):
                listing.unreadable[folder] = why_unreadable(error)
            elif not folder and isinstance(error, FileNotFoundError):
                raise PassingFault(f"the folder {self.storage.url} does not exist") from error
            elif not folder:
                raise self.storage.explain(error) from error

    def _list_entries(
        self, entries: Iterator[os.DirEntry[str]], folder: str, pattern: Pattern, listing: Listing
    ) -> Iterator[Subfolder]:
        """Add the matching files to ``listing``, and yield the subfolders. This loop is most of an idle poll's cost."""
        for entry in entries:
            name = folder + entry.name
            try:
                if entry.is_dir():
                    yield entry.name, entry.is_symlink()
                elif not pattern.takes(entry.name):
                    continue
                elif entry.is_file(follow_symlinks=False):
                    size, modified, changed = size_and_times(entry.stat())
                    listing.files[name] = File.of(name, size, modified, changed)
                # What is left is a symbolic link, which counts as its target, or a special file such as a pipe.
                elif stat.S_ISREG((target := entry.stat()).st_mode):
                    listing.files[name] = File.of(name, *size_and_times(target), "", target.st_ino)
                else:
                    listing.unreadable[name] = NOT_REGULAR
            except (OSError, UnicodeError) as error:
                if entry.is_symlink() or not isinstance(error, FileNotFoundError):  # Otherwise it was just deleted.
                    note_unreadable(listing, folder, entry.name, pattern, error)

    def read(self, files: Sequence[File]) -> list[Content]:
        return list(map(self._read, files))

    def _read(self, file: File) -> Content:
        try:
            # The name may belong to a pipe by now, and opening a pipe would block.
            with _opened(self.storage.prefix + file.name, os.O_NONBLOCK) as descriptor:
                with open(descriptor, "rb", closefd=False) as stream:
                    content = stream.read(file.size)
                return content if _is_as_listed(os.fstat(descriptor), file) else None
        except OSError as error:
            return None if isinstance(error, FileNotFoundError) else error

    def age(self, file: File) -> float:
        age = self.listed_at - file.changed / 10**9 - file.tick
        return age if age > 0 and (found := self._stat(file)) and found.st_dev in self._own_devices else 0

    @cached_property
    def _own_devices(self) -> set[int]:
        """The device numbers of the mounted file systems whose times come from this machine's clock."""
        devices = set()
        with contextlib.suppress(OSError):  # Without a table of mounts, no disk is known to be this machine's.
            topmost = {mount.mountpoint: mount.fstype for mount in psutil.disk_partitions(all=True)}
            devices = {os.stat(path).st_dev for path in topmost if topmost[path] in _OWN_DISKS and os.path.exists(path)}
        return devices

    def marks(self, file: File) -> Marks | None:
        """Compute the marks from a new ``stat``. Return None if the file is no longer as it was listed."""
        if found := self._stat(file):
            attributes = digest(found.st_mode, found.st_uid, found.st_gid, found.st_nlink)
            return Marks(digest(file.size, file.modified, found.st_ino), attributes)
        return None

    def _stat(self, file: File) -> os.stat_result | None:
        with contextlib.suppress(OSError):
            if _is_as_listed(found := os.stat(self.storage.prefix + file.name), file):
                return found
        return None


@contextlib.contextmanager
def _opened(path: str, flags: int) -> Iterator[int]:
    descriptor = os.open(path, flags)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _is_as_listed(found: os.stat_result, file: File) -> bool:
    return size_and_times(found) == file.version[:3]


def size_and_times(found: os.stat_result) -> tuple[int, int, int]:
    return found.st_size, storable(found.st_mtime_ns), storable(found.st_ctime_ns)

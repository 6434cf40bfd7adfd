"""
Defines the files of a log and the stored record of how far each was read, for ``log_search`` and ``log_tail``.

A ``Mark`` says how far one file has been read, and a ``LogPosition`` holds the marks of the whole log. A file is "live"
if the hook's ``path`` names it, and "rotated" if a log rotation has moved or copied it elsewhere. Offsets count the
unpacked bytes, so a mark still fits after its file has been compressed. Cursors and waits store the fields of a
``Mark`` by position and those of a ``LogPosition`` by name, so both layouts are part of the stored format.
"""

from __future__ import annotations

import bz2
import contextlib
import gzip
import lzma
import os
import stat
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple
from urllib.parse import quote, unquote

import zstandard

from airflow_provider_sensors.common.errors import PassingFault

#: A checksum covers this many bytes at the start of a file, and as many before the offset.
_SAMPLE = 1024
#: The errors that a damaged or half-written archive raises. ``OSError`` also covers every failure to read a file.
DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, zstandard.ZstdError)


def _only_member(file: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    if len(names := archive.namelist()) != 1:
        raise zipfile.BadZipFile(f"it holds {len(names)} files")
    return archive.open(names[0])


def _cannot_unpack(file: IO[bytes]) -> IO[bytes]:
    raise EOFError("only gzip, bzip2, xz, zstd and zip can be unpacked")


#: How to unpack a file, by its first bytes.
_UNPACKERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    **dict.fromkeys((b"BZh%d%s" % (level, block) for level in range(1, 10) for block in (b"1AY", b"\x17rE")), bz2.open),
    b"\xfd7zXZ\0": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda file: zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True),
    b"PK\x03\x04": _only_member,
    **dict.fromkeys((b"\x04\x22\x4d\x18", b"\x1f\x9d", b"7z\xbc\xaf", b"LZIP\x01", b"\x89LZO"), _cannot_unpack),
}


class Mark(NamedTuple):
    """
    How far a file has been read.

    The checksum identifies the file. An inode cannot, because inodes are reused and a copy gets a new inode.
    """

    offset: int = 0
    #: What ``LogFile.checksum`` gave for ``offset``.
    checksum: int = 0
    inode: int = 0
    #: The file's modification time, in nanoseconds.
    modified: int = 0
    size: int = -1
    #: How many bytes before ``offset`` belong to a last line that has no line end yet.
    unended: int = 0
    #: Whether that last line has already been yielded without its line end.
    given: bool = False
    #: Whether the hook's path named the file.
    live: bool = True
    path: str = ""


class LogPosition(NamedTuple):
    """Where the last poll of a log ended."""

    #: The marks, with the oldest file's first.
    marks: list[Mark]
    #: A rotated file without a mark counts as unread if it was modified at or after this time, in nanoseconds.
    since: int
    #: A live file without a mark counts as unread only if it was modified after this time. This is the time of the
    #: newest live file whose mark was dropped to save space, or -1 if no mark was dropped.
    forgotten: int = -1

    @classmethod
    def of(cls, stored: Any, path: str) -> LogPosition:
        if isinstance(stored, dict):
            marks = [Mark(*mark) for mark in stored["marks"]]
            marks = [mark._replace(path=unquote(mark.path, errors="surrogateescape")) for mark in marks]
            return cls(marks, stored["since"], stored["forgotten"])
        # Release 0.1 stored the first four fields of a single mark.
        mark = Mark(*stored)._replace(path=os.path.realpath(path))
        return cls([mark] if mark.inode or mark.offset else [], mark.modified + 1)

    def stored(self) -> dict[str, Any]:
        """Return the position as JSON. The paths are percent-encoded, because a file's name need not be Unicode."""
        marks = [list(mark._replace(path=quote(mark.path, errors="surrogateescape"))) for mark in self.marks]
        return {**self._asdict(), "marks": marks}


class LogFile(NamedTuple):
    """A file as it was listed."""

    path: str
    inode: int
    modified: int
    size: int

    @classmethod
    def at(cls, path: str) -> LogFile | None:
        """Return the regular file at ``path``, or None if there is none. A link is not followed."""
        try:
            status = os.lstat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return cls(path, status.st_ino, status.st_mtime_ns, status.st_size) if stat.S_ISREG(status.st_mode) else None

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    def folder(self) -> str:
        return os.path.dirname(self.path)

    @contextlib.contextmanager
    def open(self) -> Iterator[tuple[IO[bytes], bool]]:
        """
        Yield the file's unpacked content, and whether the file is an archive.

        The file is opened without a buffer, because a buffer would hide a truncation.

        :raises PassingFault: If the path no longer leads to the file that was listed.
        """
        with contextlib.ExitStack() as stack:
            try:
                file = stack.enter_context(open(self.path, "rb", 0))
            except FileNotFoundError:
                raise rotating(self.path) from None
            if os.fstat(file.fileno()).st_ino != self.inode:
                raise rotating(self.path)
            start = os.pread(file.fileno(), 8, 0)
            unpack = next((unpack for magic, unpack in _UNPACKERS.items() if start.startswith(magic)), None)
            yield (stack.enter_context(unpack(file)), True) if unpack else (file, False)

    def checksum(self, offset: int) -> int:
        """Return a checksum of the first bytes, and of those just before ``offset``."""
        size = min(offset, _SAMPLE)
        with self.open() as (content, _):
            # The content is only read forwards, because not every archive can go back.
            head = content.read(size)
            content.seek(max(offset - size, size))
            tail = head + content.read(min(offset - size, size))
        return zlib.crc32(head + tail[-size:])

    def is_as(self, mark: Mark) -> bool:
        """Say whether the file has not been touched since it was marked."""
        return (self.inode, self.modified, self.size) == (mark.inode, mark.modified, mark.size)

    def holds(self, mark: Mark) -> bool:
        """Say whether the file starts with the bytes that were read up to ``mark``, as far as the checksum shows."""
        return self.checksum(mark.offset) == mark.checksum

    def mark(self, live: bool, offset: int | None = None) -> Mark:
        """Mark the file as read up to ``offset``, or else to its end."""
        if offset is None:
            with self.open() as (content, unpacked):
                offset = sum(map(len, iter(lambda: content.read(1 << 18), b""))) if unpacked else self.size
        return Mark(offset, self.checksum(offset), self.inode, self.modified, self.size, live=live, path=self.path)


def rotating(path: str) -> PassingFault:
    """Return the transient error for a rotation during a poll. The next poll starts from the old position."""
    return PassingFault(f"{path} was rotated while it was being read")

"""
The types in which the file sensors describe a folder's files, as far as can be told without opening them.

``folders/`` builds a ``Listing`` of ``File`` objects, and scans and clean-ups read it. An upload is one write of a
file, and a ``FileVersion`` tells one upload from the next. A file's stamp is a hash of its name and version, which
shows cheaply that the file may have changed. Its marks are two digests that tell a change of metadata alone, such as a
chmod, from a write.
"""

from __future__ import annotations

from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from xxhash import xxh3_64_intdigest

from airflow_provider_sensors.common.storage.client import describe_error

#: Two writes within one tick of a file system's clock can leave a file with the same times. ``FINE_TICK`` is the
#: seconds that a tick takes on most disks. ``COARSE_TICK`` is for stores whose times are whole seconds, such as SFTP or
#: FAT.
FINE_TICK = 0.02
COARSE_TICK = 2.0
NOT_REGULAR = "it is not a regular file"
#: What an entry waits for until it has been unchanged for ``settle_time``.
TIME_TO_SETTLE = "time to settle"

#: What fsspec or a store's own client says about a file or folder.
Info = dict[str, Any]
# Each store has its own names for a file's tag, time and size, and the first name with a value is used. Checksums come
# before ETags, because a checksum stays the same when equal bytes are sent again.
_TAG_KEYS = ("md5Hash", "crc32c", "ETag", "etag")
_TIME_KEYS = ("LastModified", "mtime", "last_modified", "updated", "modificationTime", "created")
_SIZE_KEYS = ("Size", "size", "ContentLength")
_encode = msgspec.msgpack.Encoder().encode


class FileVersion(NamedTuple):
    """What tells one upload of a file from another. Times are in nanoseconds."""

    size: int
    modified: int
    #: A local file's ``ctime``, which any write or chmod sets and no program can set back. It is 0 in other stores.
    changed: int = 0
    #: The store's ETag or checksum. It is empty on a disk and on SFTP.
    tag: str = ""

    @classmethod
    def of(cls, info: Info) -> FileVersion:
        time = _first(info, _TIME_KEYS) or 0
        if isinstance(time, str):
            time = datetime.fromisoformat(time)
        seconds = time.timestamp() if isinstance(time, datetime) else time
        size, tag = _first(info, _SIZE_KEYS) or 0, _first(info, _TAG_KEYS) or ""
        return cls(int(size), storable(int(seconds * 10**9)), 0, str(tag))


def _first(info: Info, keys: tuple[str, ...]) -> Any:
    return next(filter(None, map(info.get, keys)), None)


def storable(time: int) -> int:
    """Map a time in nanoseconds that does not fit in 64 bits, such as Windows' year 1601, to a number that does."""
    return time if -(2**63) <= time < 2**64 else time % 2**63


class Marks(msgspec.Struct, array_like=True, gc=False):
    """Two digests that tell a change of a file's metadata from a write, without reading the file."""

    #: A digest of what a write changes, such as the size, modification time and inode, or the generation in GCS.
    content: int
    #: A digest of what else gives the file a new stamp, such as its mode, owner and number of links.
    attributes: int
    #: In Azure, how many blobs have metadata: 0 or 1 for a file, and the sum for a set. An upload of the same bytes may
    #: show only in that it removes the metadata, so a fall in this number counts as a write.
    with_metadata: int = 0

    def show_only_metadata_changed(self, earlier: Marks | None) -> bool:
        """Say whether the file's metadata has changed since ``earlier``, as by chmod, with no sign of a write."""
        if earlier is None or self.with_metadata < earlier.with_metadata:
            return False
        return self.content == earlier.content and self.attributes != earlier.attributes


class File(msgspec.Struct, gc=False):
    """One file of a listing. ``FileVersion`` describes the fields that the two share."""

    #: A hash of what the listing shows of the file. A poll only examines files whose stamp differs from the stored one.
    stamp: int
    #: The path below the watched folder.
    name: str
    size: int
    modified: int
    changed: int = 0
    tag: str = ""
    #: For a local symbolic link, the target's inode. Other files have 0, because many mounts number inodes anew on each
    #: machine.
    inode: int = 0
    #: The file's marks, if the listing gives them, as in GCS and Azure. ``Folder.marks`` also works for local files.
    marks: Marks | None = None
    #: Whether GCS stores the file with gzip encoding, so that a download is larger than the listed size.
    is_zipped: bool = False
    #: For ``FileRequestSensor``, the marker beside the file. ``RequestInbox.files_in`` sets it.
    marker: File | None = None

    @classmethod
    def of(cls, *fields: Any) -> File:
        """
        Make a file from its ``name`` and the fields after it, and compute its stamp from them.

        Cursors store stamps, and even a field with its default value changes the hash. So if a caller starts to pass
        more or fewer fields, every known file will look changed.
        """
        return cls(xxh3_64_intdigest(_encode(fields)), *fields)

    @property
    def version(self) -> FileVersion:
        return FileVersion(self.size, self.modified, self.changed, self.tag)

    @property
    def tick(self) -> float:
        """For how many seconds after one write another write may leave the stamp as it is."""
        if self.tag:
            return 0
        return FINE_TICK if self.changed % 10**9 else COARSE_TICK

    @property
    def upload_fingerprint(self) -> str:
        """A fingerprint that every write or touch changes. The tag alone would not do: all empty objects share one."""
        return f"{digest(self.size, (self.modified, self.changed, self.tag or self.inode)):016x}"


class Listing(msgspec.Struct):
    #: The matching files and markers, by their path below the watched folder.
    files: dict[str, File] = {}
    #: Why each of these files or folders could not be examined. A folder's name ends in "/".
    unreadable: dict[str, str] = {}
    #: The sum of the files' stamps, plus a digest of the pattern, ``unreadable`` and ``has_marks``. A sum ignores
    #: order, and lets a file be subtracted. ``Inbox.list_all`` sets it, and it is 0 in a partial listing.
    checksum: int = 0
    #: The entries that ``Inbox.list_changed`` looked for, found or not. With None, a scan takes the listing as whole.
    covers: set[str] | None = None
    #: Whether any file was listed with ``marks``.
    has_marks: bool = False

    def hides(self, name: str) -> bool:
        """Say whether ``name`` is unreadable or is in an unreadable folder, and so may exist without being listed."""
        return any(f"{name}/".startswith(each.rstrip("/") + "/") for each in self.unreadable)


def digest(*values: object) -> int:
    """Hash values that have the same ``repr`` in every process. Cursors store the result."""
    return xxh3_64_intdigest(ascii(values).encode())


def why_unreadable(error: Exception) -> str:
    if isinstance(error, UnicodeEncodeError):
        return "its name is not valid UTF-8; rename it"
    return f"it cannot be read: {describe_error(error)}"

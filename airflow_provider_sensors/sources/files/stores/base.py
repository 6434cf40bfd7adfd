"""
``FileStore``, the steps from which ``moves.py`` builds a move or a delete in any store.

``buckets.py`` implements the steps for S3, GCS and Azure, and ``disks.py`` for disks and SFTP. An upload is one version
of the file at a path. A step that copies or deletes an upload checks that version first, so that a newer upload stays.
Disks and SFTP servers also "hide" an upload, by renaming it to a name that no uploader uses; for buckets, the methods
about hiding do nothing.
"""

from __future__ import annotations

import abc
from typing import Any, NamedTuple

from xxhash import xxh3_64_hexdigest

from airflow_provider_sensors.sources.files.listing import FileVersion


class Changed(Exception):
    """Another upload has taken the file's place."""


class Found(NamedTuple):
    """What a store has at a path now."""

    version: FileVersion
    #: If a sensor copied this object into a bucket, the ``Upload.digest`` of the original. It is "" for any other
    #: object in a bucket. It is None on a disk or SFTP, which cannot record an origin.
    origin: str | None = None
    #: The store's own answer.
    raw: Any = None


class Upload(NamedTuple):
    """One version of the file at ``path``."""

    path: str
    version: FileVersion

    @property
    def digest(self) -> str:
        return xxh3_64_hexdigest(ascii((self.path, *self.version)).encode())

    def has_time_of(self, other: FileVersion) -> bool:
        """
        Say whether ``other`` has this upload's modification time, either exactly or cut to whole seconds.

        S3 gives whole seconds for a single object, although its listing may be finer.
        """
        mine = self.version.modified
        return other.modified in (mine, mine - mine % 10**9)


class FileStore(abc.ABC):
    """Each method may be called from several threads. A missing upload raises ``FileNotFoundError``."""

    def __init__(self, filesystem: Any) -> None:
        self.filesystem = filesystem

    @abc.abstractmethod
    def stat(self, path: str) -> Found: ...

    def get(self, path: str, local: str) -> None:
        self.filesystem.get_file(path, local)

    @abc.abstractmethod
    def put(self, local: str, path: str, origin: Upload | None, **properties: Any) -> None:
        """
        Write the local file ``local`` to ``path``. It appears only when complete, unless the store refuses renames.

        :param origin: The upload that the file is a copy of. A copy never overwrites a file. With None, the file
            replaces whatever is at ``path``.
        """

    @abc.abstractmethod
    def delete(self, upload: Upload) -> None: ...

    def move_within(self, upload: Upload, target: str) -> bool:
        """Rename the upload within this store, overwriting nothing. False means that the caller has to copy it."""
        return False

    def copy_within(self, upload: Upload, target: str) -> bool:
        """Copy the upload on the server, overwriting nothing. False means that the caller has to download it."""
        return False

    def properties(self, upload: Upload) -> dict[str, Any]:
        """Return the arguments with which ``put`` keeps the upload's encryption key, storage class and tags."""
        return {}

    def hide(self, upload: Upload) -> str:
        """Give the upload a hidden name, where the store can, and return the path that it then has."""
        return upload.path

    def is_hidden(self, upload: Upload) -> bool:
        return False

    def put_back(self, upload: Upload) -> None:  # noqa: B027
        """Undo ``hide``."""

    def tidy(self, target: str, origin: Upload) -> None:  # noqa: B027
        """Remove the temporary file that an interrupted ``put`` of ``origin`` has left beside ``target``."""

    def find(self, path: str) -> Found | None:
        try:
            return self.stat(path)
        except FileNotFoundError:
            return None

    def check(self, upload: Upload) -> Found:
        """Return what is at the upload's path, or raise ``Changed`` if that is another upload."""
        found, listed = self.stat(upload.path), upload.version
        now = found.version
        has_same_tag = now.tag.strip('"') == listed.tag.strip('"')
        if not (has_same_tag and now.size == listed.size and now.changed == listed.changed and upload.has_time_of(now)):
            raise Changed
        return found

    def require(self, upload: Upload) -> None:
        """Raise as ``check`` does, unless the upload is still there or hidden."""
        if not self.is_hidden(upload):
            self.check(upload)

    def download(self, upload: Upload, local: str) -> None:
        """Copy the upload to the local file ``local``. Raise ``Changed`` if it is replaced before the copy ends."""
        self.check(upload)
        self.get(upload.path, local)
        self.check(upload)

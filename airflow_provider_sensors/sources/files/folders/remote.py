"""
Lists and reads a file sensor's folder through fsspec, in GCS, Azure, SFTP or any other remote store.

A subfolder to which access is denied is reported as unreadable, and a missing subfolder counts as empty. Any other
error in listing a folder fails the whole listing. A read notices that a file has gone or has another size than was
listed, but usually not a rewrite of the same size.
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from airflow_provider_sensors.common.errors import ConfigurationError
from airflow_provider_sensors.common.storage.client import REQUEST_TIMEOUT
from airflow_provider_sensors.sources.files.folders.base import Content, Folder, Subfolder, note_unreadable
from airflow_provider_sensors.sources.files.listing import (
    NOT_REGULAR,
    File,
    FileVersion,
    Info,
    Listing,
    Marks,
    digest,
    why_unreadable,
)
from airflow_provider_sensors.sources.files.patterns import Pattern
from airflow_provider_sensors.sources.files.request.parsing import MAX_FILE_BYTES

#: Seconds for one folder. Most stores' clients fetch all of its pages in one call.
_LISTING_TIMEOUT = 600
_READERS = 8


class RemoteFolder(Folder):
    """
    Lists one folder at a time with ``ls``. ``S3Folder`` lists in its own way, but inherits ``read``.

    fsspec's walk, find and glob would silently skip a folder that fails, and would read "[" in a name as a wildcard.
    """

    def listing(self, pattern: Pattern) -> Listing:
        self.listed_at = 0
        with self.storage.open() as (self.store, self._root):
            return super().listing(pattern)

    def exists(self) -> bool:
        return bool(self.store.exists(self._root or "/", timeout=REQUEST_TIMEOUT))

    def list_folder(self, folder: str, pattern: Pattern, listing: Listing) -> Iterator[Subfolder]:
        for info in self._entries(folder, listing):
            name, is_link = info["name"].rstrip("/").rpartition("/")[2], info["type"] == "link"
            is_taken = pattern.takes(name)
            try:
                if is_link and (is_taken or pattern.inside(name, linked=True)):
                    info = self.store.info(f"{self._root}/{folder}{name}", timeout=REQUEST_TIMEOUT)
                if info["type"] == "directory":
                    yield name, is_link or info.get("islink", False)
                elif is_taken:
                    self._add(folder + name, info, listing)
            except TimeoutError:
                raise
            except Exception as error:
                note_unreadable(listing, folder, name, pattern, error)

    def _entries(self, folder: str, listing: Listing) -> list[Info]:
        path = f"{self._root}/{folder}".rstrip("/")
        try:
            entries = self.store.ls(path or "/", detail=True, timeout=_LISTING_TIMEOUT)
        except PermissionError as error:
            if not folder:
                raise
            listing.unreadable[folder] = why_unreadable(error)
            return []
        except FileNotFoundError:
            # In a bucket, a folder exists only while it holds something. So a missing folder is merely empty.
            is_in_bucket = self.storage.kind in ("gs", "abfs", "az")
            if folder or (is_in_bucket and self.store.exists(path.partition("/")[0], timeout=REQUEST_TIMEOUT)):
                return []
            raise
        inside = [info for info in entries if info["name"].strip("/") != path.strip("/")]
        if not folder and not inside and any(info["type"] == "file" and info["size"] for info in entries):
            raise ConfigurationError(f"{self.storage.url} is a file. Give its folder as path, and its name as pattern.")
        return inside

    def _add(self, name: str, info: Info, listing: Listing) -> None:
        if info["type"] != "file":
            listing.unreadable[name] = NOT_REGULAR
        elif info["size"] is None:
            listing.unreadable[name] = "the server does not tell its size"
        else:
            listing.files[name] = file = File.of(name, *FileVersion.of(info))
            if marks := _marks_of(info):
                file.marks, listing.has_marks = marks, True
            file.is_zipped = info.get("contentEncoding") == "gzip"

    def read(self, files: Sequence[File]) -> list[Content]:
        """Read in parallel, with a time-out for each file. With ``cat_ranges``, a hung file would fail them all."""
        with ThreadPoolExecutor(self.store.batch_size or _READERS, "reader") as pool:
            return list(pool.map(self._read, files))

    def _read(self, file: File) -> Content:
        if not file.size:  # Stores refuse any range of an empty object.
            return b""
        path = f"{self.storage.path}/{file.name}"
        try:
            if file.is_zipped:
                return self._read_zipped(path, file)
            # The extra byte shows whether the file has grown. This read does not notice a rewrite of the same size.
            content: bytes = self.store.cat_file(path, start=0, end=file.size + 1, timeout=REQUEST_TIMEOUT)
        except Exception as error:
            return None if isinstance(error, FileNotFoundError) else OSError(self.storage.describe(error))
        return content if len(content) == file.size else None

    def _read_zipped(self, path: str, file: File) -> bytes | None:
        """Read a gzip-encoded object. GCS unzips it and ignores a range, so a callback limits the download's size."""
        # Parsing a DAG with two file sensors may import this module, and must not import fsspec.
        from fsspec.callbacks import Callback

        def limit(size: int | None, value: int, **_: Any) -> None:
            if value > MAX_FILE_BYTES:
                raise OSError(f"unzipped, it is larger than {MAX_FILE_BYTES:,} bytes")

        with tempfile.TemporaryDirectory() as folder:
            copy = f"{folder}/copy"
            self.store.get_file(path, copy, callback=Callback(hooks={"limit": limit}), timeout=REQUEST_TIMEOUT)
            self.store.invalidate_cache()
            now = FileVersion.of(self.store.info(path, timeout=REQUEST_TIMEOUT))
            return Path(copy).read_bytes() if now.tag == file.tag else None


def _marks_of(info: Info) -> Marks | None:
    """
    Return the marks of an object in GCS, or of an Azure blob that has an MD5. Other files have none.

    In these stores, an edit of an object's metadata gives it a new time, and in Azure a new ETag too. Without marks,
    such an edit would look like an upload.
    """
    if generation := info.get("generation"):
        return Marks(digest(generation), digest(info.get("updated")))
    if (settings := info.get("content_settings")) and settings.content_md5:
        content = digest(info["size"], bytes(settings.content_md5), str(info["creation_time"]))
        metadata = sorted((info["metadata"] or {}).items())
        return Marks(content, digest(metadata), 1 if metadata else 0)
    return None

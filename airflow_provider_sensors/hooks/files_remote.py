"""Lists and reads a folder in any store that Airflow's object storage reaches."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import TYPE_CHECKING, Any

from airflow_provider_sensors.errors import ConfigurationError
from airflow_provider_sensors.hooks.files_listing import File, Listing, encode_row, storable
from airflow_provider_sensors.hooks.storage import Storage, describe_error, within
from airflow_provider_sensors.request_files.patterns import Pattern

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

_REQUEST_TIMEOUT = 60
_LISTING_TIMEOUT = 600
_READERS = 8
#: Stores in which a folder exists only while it holds something, so that a missing one is merely empty.
_BUCKETS = ("gs", "gcs", "abfs", "abfss", "adl", "az")
# fsspec leaves these names to each store. Checksums come first: they stay the same when equal bytes are sent again.
_TAG_KEYS = ("md5Hash", "crc32c", "ETag", "etag")
_TIME_KEYS = ("mtime", "LastModified", "last_modified", "updated", "modificationTime", "created")


class RemoteFolder:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        #: What to put before a file's name to get its URL.
        self.prefix = f"{storage.scheme}://{storage.path}/"

    def listing(self, pattern: Pattern) -> Listing:
        listing = Listing()
        with self._storage.open() as (store, root):
            self._store = store
            if "s3" in store.protocol:
                found = _list_s3(store, root, pattern)
            else:
                found = self._walk(store, root, pattern, listing)
            listing.rows += (_row(name, info) for name, info in found)
        return listing

    def _walk(
        self, store: AbstractFileSystem, root: str, pattern: Pattern, listing: Listing
    ) -> Iterator[tuple[str, dict[str, Any]]]:
        # Not fsspec's walk, find or glob: they leave out a folder that fails, and take "[" in its name for a pattern.
        folders = [("", pattern)]
        while folders:
            folder, pattern = folders.pop()
            try:
                entries = self._entries(store, root, folder)
            except PermissionError as error:
                if not folder:
                    raise
                listing.unreadable[folder] = f"it cannot be read: {describe_error(error)}"
                continue
            for name, info in entries:
                if info["type"] != "directory":
                    yield from [(folder + name, info)] if pattern.takes(name) else []
                elif inner := pattern.inside(name):
                    folders.append((f"{folder}{name}/", inner))

    def _entries(self, store: AbstractFileSystem, root: str, folder: str) -> list[tuple[str, dict[str, Any]]]:
        path = f"{root}/{folder}".rstrip("/")
        try:
            entries = store.ls(path or "/", detail=True, **within(_LISTING_TIMEOUT, store))
        except FileNotFoundError:
            if folder or (self._storage.scheme in _BUCKETS and store.exists(root.partition("/")[0])):
                return []
            raise
        inside = [info for info in entries if info["name"].strip("/") != path.strip("/")]
        if not folder and not inside and any(info["type"] == "file" and info["size"] for info in entries):
            raise ConfigurationError(
                f"{self._storage.url} is a file. Give its folder as path, and its name as pattern."
            )
        return [(info["name"].rstrip("/").rpartition("/")[2], info) for info in inside]

    def read(self, files: Sequence[File]) -> list[bytes | Exception | None]:
        """Return each file's content, or the error, or None if it is no longer as it was listed. List first."""
        if not self._store.async_impl:  # Such a store has one connection.
            return [self._read(file) for file in files]
        with ThreadPoolExecutor(_READERS) as readers:
            return list(readers.map(self._read, files))

    def _read(self, file: File) -> bytes | Exception | None:
        if not file.size:  # Stores refuse any range of an empty object.
            return b""
        path, limit = f"{self._storage.path}/{file.name}", within(_REQUEST_TIMEOUT, self._store)
        try:
            content: bytes = self._store.cat_file(path, start=0, end=file.size + 1, **limit)
        except Exception as error:
            return error
        return content if len(content) == file.size else None


def _list_s3(store: Any, root: str, pattern: Pattern) -> Iterator[tuple[str, dict[str, Any]]]:
    """Ask for the pages directly: each gets a time-out, and a tree costs no request per folder."""
    bucket, _, folder = root.partition("/")
    prefix = f"{folder}/" if folder else ""
    request = {"Bucket": bucket, "Prefix": prefix} | ({} if pattern.descends else {"Delimiter": "/"})
    while True:
        page = store.call_s3("list_objects_v2", **request, timeout=_REQUEST_TIMEOUT)
        for info in page.get("Contents", ()):
            name = info["Key"][len(prefix) :]
            if name and not name.endswith("/") and pattern.matches(name):  # The others stand for folders.
                yield name, info | {"size": info["Size"]}
        if not page["IsTruncated"]:  # A page without it is some other answer, and must not pass for the last.
            return
        request["ContinuationToken"] = page["NextContinuationToken"]


def _row(name: str, info: dict[str, Any]) -> bytes:
    tag = next((str(info[key]) for key in _TAG_KEYS if info.get(key)), "")
    time = next((info[key] for key in _TIME_KEYS if info.get(key)), 0)
    if isinstance(time, str):
        time = datetime.fromisoformat(time)
    seconds = time.timestamp() if isinstance(time, datetime) else time
    return encode_row((name, info["size"] or 0, storable(int(seconds * 10**9)), 0, tag))

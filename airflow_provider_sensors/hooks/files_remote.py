"""Lists and reads a folder in any store that Airflow's object storage reaches."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Iterator, Sequence
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Any

from airflow_provider_sensors.errors import ConfigurationError
from airflow_provider_sensors.hooks.files_listing import COARSE_TICK, File, Listing, encode_row, storable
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
        #: When the listing began, by the store's own clock; 0 if it does not say.
        self._listed_at = 0.0

    def listing(self, pattern: Pattern) -> Listing:
        listing = Listing()
        with self._storage.open() as (store, root):
            self._store, self._listed_at = store, 0
            if "s3" in store.protocol:
                found = self._list_s3(store, root, pattern)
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

    def _list_s3(self, store: Any, root: str, pattern: Pattern) -> Iterator[tuple[str, dict[str, Any]]]:
        """Ask for the pages directly: each gets a time-out, and a tree costs no request per folder."""
        bucket, _, folder = root.partition("/")
        prefix = f"{folder}/" if folder else ""
        request = {"Bucket": bucket, "Prefix": prefix} | ({} if pattern.descends else {"Delimiter": "/"})
        while True:
            page = store.call_s3("list_objects_v2", **request, timeout=_REQUEST_TIMEOUT)
            with contextlib.suppress(KeyError, ValueError):
                answered = parsedate_to_datetime(page["ResponseMetadata"]["HTTPHeaders"]["date"])
                self._listed_at = self._listed_at or answered.timestamp()
            for info in page.get("Contents", ()):
                name = info["Key"][len(prefix) :]
                if name and not name.endswith("/") and pattern.matches(name):  # The others stand for folders.
                    yield name, info | {"size": info["Size"]}
            if not page["IsTruncated"]:  # A page without it is some other answer, and must not pass for the last.
                return
            request["ContinuationToken"] = page["NextContinuationToken"]

    def still_for(self, file: File) -> float:
        """Return for how many seconds the file had surely been as it was listed. Only S3 tells its own time."""
        return max(0, self._listed_at - file.modified / 10**9 - COARSE_TICK) if file.modified else 0

    def read(self, files: Sequence[File]) -> list[bytes | Exception | None]:
        """Return each file's content, or the error, or None if it is no longer as it was listed. List first."""
        wanted = [file for file in files if file.size]  # Stores refuse any range of an empty object.
        if self._store.async_impl:
            answers = asyncio.run_coroutine_threadsafe(self._fetch_together(wanted), self._store.loop).result()
        else:  # Such a store has one connection.
            answers = [self._fetch(file) for file in wanted]
        fetched = iter(answers)
        return [_as_listed(file, next(fetched)) if file.size else b"" for file in files]

    def _range(self, file: File) -> dict[str, Any]:
        """Ask for one byte more than was listed, which shows a file that has grown."""
        return {"path": f"{self._storage.path}/{file.name}", "start": 0, "end": file.size + 1}

    def _fetch(self, file: File) -> Any:
        try:
            return self._store.cat_file(**self._range(file))
        except Exception as error:
            return error

    async def _fetch_together(self, files: Sequence[File]) -> list[Any]:
        """Not fsspec's ``cat_ranges``: its one time-out would fail the good files along with one that hangs."""
        readers = asyncio.Semaphore(_READERS)

        async def fetch(file: File) -> Any:
            async with readers, asyncio.timeout(_REQUEST_TIMEOUT):
                return await self._store._cat_file(**self._range(file))  # fsspec's name for the coroutine.

        return await asyncio.gather(*map(fetch, files), return_exceptions=True)


def _as_listed(file: File, answer: bytes | Exception) -> bytes | Exception | None:
    if isinstance(answer, Exception):
        return None if isinstance(answer, FileNotFoundError) else answer
    return answer if len(answer) == file.size else None


def _row(name: str, info: dict[str, Any]) -> bytes:
    tag = next((str(info[key]) for key in _TAG_KEYS if info.get(key)), "")
    time = next((info[key] for key in _TIME_KEYS if info.get(key)), 0)
    if isinstance(time, str):
        time = datetime.fromisoformat(time)
    seconds = time.timestamp() if isinstance(time, datetime) else time
    return encode_row((name, info["size"] or 0, storable(int(seconds * 10**9)), 0, tag))

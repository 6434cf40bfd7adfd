"""
Lists a file sensor's folder in S3, either whole or only the objects that events name.

It calls S3's listing API directly, so that each page has its own time-out and a deep tree needs few requests. It
inherits the reading of files from ``RemoteFolder``. A file's age is measured by S3's own clock, from the ``Date``
header of the answers, and is unknown for a multipart upload.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from email.utils import parsedate_to_datetime

from airflow_provider_sensors.common.storage import s3
from airflow_provider_sensors.common.storage.client import PARALLEL_REQUESTS, REQUEST_TIMEOUT
from airflow_provider_sensors.sources.files.folders.base import Subfolder
from airflow_provider_sensors.sources.files.folders.remote import RemoteFolder
from airflow_provider_sensors.sources.files.listing import COARSE_TICK, File, FileVersion, Info, Listing
from airflow_provider_sensors.sources.files.patterns import Pattern


class S3Folder(RemoteFolder):
    def exists(self) -> bool:
        return True  # A prefix always exists, and any request says so if the bucket does not.

    def list_folder(self, folder: str, pattern: Pattern, listing: Listing) -> Iterator[Subfolder]:
        """Unless the pattern spells out its subfolders, one listing takes in everything below ``folder``."""
        subfolders = set()
        for page in self._pages(self._request(folder, by_level=pattern.names_its_folders)):
            subfolders |= {each["Prefix"].split("/")[-2] for each in page.get("CommonPrefixes", ())}
            self._add_page(page, folder, pattern, listing)
        return ((name, False) for name in subfolders)

    def part(self, pattern: Pattern, names: Iterable[str], prefixes: Iterable[str] = ()) -> Listing:
        """
        List the matching files that have one of ``names``, or whose names start with one of ``prefixes``.

        A prefix that is empty or ends in "/" lists that folder without its subfolders.
        """
        listing, self.listed_at = Listing(), 0
        requests = [self._request(each, by_level=each[-1:] in ("", "/")) for each in prefixes]
        with self.storage.open() as (self.store, _), ThreadPoolExecutor(PARALLEL_REQUESTS, "s3-head") as pool:
            for page in *self._pages(*requests), *pool.map(self._head, filter(pattern.matches, names)):
                self._add_page(page, "", pattern, listing)
        return listing

    def _place(self, name: str) -> tuple[str, str]:
        """Return the bucket and the key for a path below the watched folder."""
        return s3.bucket_and_key(self.storage.path + "/" + name)

    def _request(self, prefix: str, by_level: bool) -> s3.Request:
        bucket, key = self._place(prefix)
        return {"Bucket": bucket, "Prefix": key} | ({"Delimiter": "/"} if by_level else {})

    def _pages(self, *requests: s3.Request) -> Iterator[Info]:
        return map(self._note_time, s3.pages(self.store, requests, REQUEST_TIMEOUT))

    def _head(self, name: str) -> Info:
        """Return a page that has this one object, if it exists."""
        bucket, key = self._place(name)
        call = functools.partial(self.store.call_s3, Bucket=bucket, timeout=REQUEST_TIMEOUT)
        try:
            return {"Contents": [self._note_time(call("head_object", Key=key)) | {"Key": key}]}
        except FileNotFoundError:
            return {}
        except PermissionError:  # S3 also denies access to a missing object, if the user may list only a prefix.
            page = self._note_time(call("list_objects_v2", Prefix=key, MaxKeys=1))
            return {"Contents": [each for each in page.get("Contents", ()) if each["Key"] == key]}

    def _add_page(self, page: Info, folder: str, pattern: Pattern, listing: Listing) -> None:
        start = len(self._place(folder)[1])
        for info in page.get("Contents", ()):
            if pattern.matches(name := info["Key"][start:]):
                listing.files[folder + name] = File.of(folder + name, *FileVersion.of(info))

    def _note_time(self, answer: Info) -> Info:
        """Keep the earliest ``Date`` of this listing's answers in ``listed_at``, and return the answer unchanged."""
        with contextlib.suppress(KeyError, ValueError):
            answered = parsedate_to_datetime(answer["ResponseMetadata"]["HTTPHeaders"]["date"]).timestamp()
            self.listed_at = min(self.listed_at or answered, answered)
        return answer

    def age(self, file: File) -> float:
        is_multipart = "-" in file.tag  # S3 dates such an object by the start of its upload.
        if is_multipart or not file.modified:
            return 0
        return max(0, self.listed_at - file.modified / 10**9 - COARSE_TICK)

"""
Fetches a checksum manifest's bytes for ``scan.py``, from a web server, a disk or an object store.

A fetch can return a validator, such as an ETag, by which the next fetch skips the download if nothing has changed.
There is no validator where it could hide a change, as for a file on a disk or a web server that was written a moment
ago. A web server's validator also expires after ``VALIDATOR_LIFE``.
"""

from __future__ import annotations

import os
import time
from typing import TYPE_CHECKING, NamedTuple

import msgspec
import xxhash

from airflow_provider_sensors.common.errors import ConfigurationError, PassingFault
from airflow_provider_sensors.common.http.client import HttpClient, Reply
from airflow_provider_sensors.common.http.headers import http_time
from airflow_provider_sensors.common.storage.client import Storage
from airflow_provider_sensors.sources.checksums.pages import signs_in_headers

if TYPE_CHECKING:
    from airflow_provider_sensors.sources.checksums.hook import ChecksumHook

#: Seconds that a download may take.
DEADLINE = 600
#: A file written less than this many seconds ago can be written again without its time changing.
SAME_MOMENT = 2
#: Seconds for which a web server's "not modified" is trusted. A server can say so wrongly: when a file was replaced by
#: an older file, or when the ETag is made from a fixed time and the size, which a changed checksum does not alter.
VALIDATOR_LIFE = 3600


class Validator(msgspec.Struct, frozen=True, omit_defaults=True):
    """What the source said about a manifest, by which it can later say that nothing has changed."""

    #: The ETag. For a local file, it is made from the inode, the size and the times.
    tag: str = ""
    #: The Last-Modified header. Only a web server's validator has this field and the two below.
    modified: str = ""
    #: A digest of the URL that redirects led to. A later redirect may lead to another file that has the same tag.
    place: str = ""
    expires: float = 0


class Fetched(NamedTuple):
    body: bytes
    #: The same digest as last time means that the body need not be parsed again.
    digest: str
    #: None if the next poll must download the manifest again.
    validator: Validator | None
    #: Whether the source said where the body ends. If not, a cut-off body looks like a whole one.
    framed: bool = True
    #: The web server's response, if it must be checked for further pages.
    reply: Reply | None = None


class WebFetcher:
    def __init__(self, hook: ChecksumHook) -> None:
        self._may_be_paged, advice = hook.next_page is None, ", which is max_manifest_bytes"
        self._client = HttpClient(
            hook.manifest, hook.conn_id, deadline=DEADLINE, max_bytes=hook.max_manifest_bytes, advice=advice
        )
        self.close = self._client.close

    def fetch(self, known: Validator | None, now: float) -> Fetched | None:
        """Return the manifest, or None if it has not changed since the fetch that gave ``known``."""
        if known and now > known.expires:
            known = None
        headers = {"Cache-Control": "max-age=0"}  # A cache on the way must ask the origin.
        if known:
            headers |= {"If-None-Match": known.tag} if known.tag else {"If-Modified-Since": known.modified}
        reply = self._client.request(headers=headers, accept=(304,) if known else ())
        if reply.status == 206:
            raise PassingFault("the server sent only a part of the manifest")
        # A list can gain a page while its first page stays the same. So headers that announce more pages go into the
        # digest, and a response that has them gets no validator.
        paging = self._may_be_paged and signs_in_headers(reply)
        if known and reply.status == 304:
            is_same_file = _place(reply) == known.place and reply.headers.get("Last-Modified") in (None, known.modified)
            return None if is_same_file and not paging else self.fetch(None, now)
        digest = xxhash.xxh3_128_hexdigest(reply.body + repr(paging).encode() if paging else reply.body, reply.framed)
        validator = None if paging else _validator(reply, now)
        return Fetched(reply.body, digest, validator, reply.framed, reply if self._may_be_paged else None)


def _place(reply: Reply) -> str:
    return xxhash.xxh3_64_hexdigest(reply.url.partition("?")[0].rpartition("@")[2].encode())


def _validator(reply: Reply, now: float) -> Validator | None:
    """Return what to send with the next request, or None if "not modified" could hide a change."""
    if not reply.framed:  # The body may be cut off, and "not modified" would then hide the rest.
        return None
    modified = reply.headers.get("Last-Modified", "")
    written = http_time(modified)
    # nginx and others make the ETag from the time in seconds and the size, so it is no better than the date.
    if written is not None and (http_time(reply.headers.get("Date")) or time.time()) - written < SAME_MOMENT:
        return None
    tag = reply.headers.get("ETag", "")
    if (not tag and written is None) or len(tag) + len(modified) > 1000:
        return None
    return Validator(tag, modified, _place(reply), now + VALIDATOR_LIFE)


class FileFetcher:
    """Fetches from a local disk or an object store."""

    def __init__(self, storage: Storage, max_bytes: int) -> None:
        self._storage, self._max_bytes, self.close = storage, max_bytes, storage.close

    def fetch(self, known: Validator | None, now: float) -> Fetched | None:
        """Return the manifest, or None if it has not changed since the fetch that gave ``known``."""
        if not self._storage.is_local:
            return self._from_store(known)
        try:
            return self._from_disk(known)
        except OSError as error:
            raise self._storage.explain(error) from error

    def _from_disk(self, known: Validator | None) -> Fetched | None:
        started, path = time.time(), self._storage.path
        self._require_small_file(os.path.isfile(path), os.path.getsize(path))
        with open(path, "rb") as file:  # On NFS, only opening a file refreshes what is known about it.
            found = os.fstat(file.fileno())
            if (validator := _signature(found)) == known:
                return None
            body = file.read(found.st_size)
            if _signature(os.fstat(file.fileno())) != validator:
                raise PassingFault(f"{path} is being written")
        is_old = started - found.st_ctime >= SAME_MOMENT
        return Fetched(body, xxhash.xxh3_128_hexdigest(body), validator if is_old else None)

    def _from_store(self, known: Validator | None) -> Fetched | None:
        with self._storage.open() as (filesystem, path):
            info = filesystem.info(path, timeout=60)
            self._require_small_file(info["type"] != "directory", info["size"] or 0)
            tag = info.get("ETag") or info.get("etag")
            if (validator := Validator(str(tag)) if tag else None) and validator == known:
                return None
            body = filesystem.cat_file(path, timeout=DEADLINE)
        self._require_small_file(True, len(body))
        return Fetched(body, xxhash.xxh3_128_hexdigest(body), validator)

    def _require_small_file(self, is_file: bool, size: int) -> None:
        if not is_file:
            raise ConfigurationError(f"{self._storage.url} is not a file.")
        if size > self._max_bytes:
            raise ConfigurationError(f"{self._storage.url} is larger than max_manifest_bytes ({self._max_bytes:,}).")


def _signature(found: os.stat_result) -> Validator:
    return Validator(f"{found.st_ino}-{found.st_size}-{found.st_mtime_ns}-{found.st_ctime_ns}")

"""
Defines the hook of ``ChecksumDiffSensor``, which checks the arguments and says where the manifest is.

A manifest is a published list of names and checksums. Each name is an entry, and its checksum is its fingerprint. The
hook leaves the polls to ``scan.Scanner``, which it imports on first use to keep DAG parsing fast.
"""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, get_args
from urllib.parse import unquote

from airflow_provider_sensors.common.errors import ConfigurationError
from airflow_provider_sensors.common.partitions import Partitioner, PartitionKey
from airflow_provider_sensors.common.plain import require_count
from airflow_provider_sensors.common.storage.client import Storage
from airflow_provider_sensors.cursor.scan import EntryChange, Scan
from airflow_provider_sensors.runtime.change_hook import ChangeHook
from airflow_provider_sensors.runtime.waiting.check import WatchedFolder

if TYPE_CHECKING:
    from airflow_provider_sensors.cursor.scan import Data, Record
    from airflow_provider_sensors.cursor.snapshot import Snapshot
    from airflow_provider_sensors.sources.checksums.scan import Scanner

MAX_MANIFEST_BYTES = 512 << 20
#: The values of ``format``: the keys of ``FORMS`` in ``formats/forms.py``, and "json" and "table".
Format = Literal[
    "bagit", "bare", "bsd", "certutil", "checksum-first", "cksum", "crc", "debian", "gentoo", "gnu", "gpg", "json",
    "label-first", "mtree", "name-first", "pooch", "sfv", "shasum", "size-first", "table",
]  # fmt: skip


@dataclass(kw_only=True, eq=False, repr=False)
class ChecksumHook(ChangeHook):
    """A published list of names and checksums. The arguments are those of ``ChecksumDiffSensor``."""

    snapshot_kind = "checksums"
    worker_only = ("partition_key",)
    # ``line_pattern`` and the JMESPath expressions are not templates, since braces have their own meaning in them.
    template_fields = ("manifest", "conn_id")

    manifest: str
    conn_id: str | None
    format: str | None
    line_pattern: str | None
    records: str | None
    name_field: str | None
    checksum_field: str | None
    next_page: Literal[False] | None
    encoding: str | None
    max_manifest_bytes: int
    partition_key: PartitionKey | None = None

    def __post_init__(self) -> None:
        require_count(self.max_manifest_bytes, "max_manifest_bytes")
        if self.next_page not in (None, False):
            raise ValueError("next_page can only be False: a manifest is one response. HttpStatusHook reads pages.")
        if self.format not in (None, *get_args(Format)):
            raise ValueError(f"format must be one of {', '.join(get_args(Format))}; got {self.format!r}")
        has_fields = self.records or self.name_field or self.checksum_field
        has_line_format = self.format not in (None, "table", "json")
        if (self.line_pattern and (self.format or has_fields)) or (has_line_format and has_fields):
            raise ValueError(
                "Give only one of format, line_pattern, and records or fields, which are for tables and JSON."
            )
        try:
            if self.line_pattern is not None and {"name", "checksum"} - set(re.compile(self.line_pattern).groupindex):
                raise ValueError(
                    f"line_pattern needs the groups (?P<name>...) and (?P<checksum>...): {self.line_pattern!r}"
                )
        except re.error as error:
            raise ValueError(f"line_pattern is not a valid regular expression: {error}") from None
        self.partitioner = None if self.partition_key is None else Partitioner(self.partition_key)
        self.encoding = self.encoding and codecs.lookup(self.encoding).name

    @cached_property
    def _storage(self) -> Storage | None:
        """The disk or object store that has the manifest, or None if a web server has it."""
        if not isinstance(self.manifest, str):
            raise ConfigurationError(f"manifest must be a URL or a path, not a {type(self.manifest).__name__}.")
        scheme = re.match(r"([\w+.-]+)://", self.manifest)
        on_web = scheme[1].lower() in ("http", "https") if scheme else self.conn_id
        return None if on_web else Storage(self.manifest, self.conn_id)

    @cached_property
    def source(self) -> str:
        """
        The manifest's location, without credentials.

        A web URL's query string is shown as a digest. The digest leaves out credentials, so a renewed signature does
        not make a new source.
        """
        if self._storage:
            return self._storage.url
        from airflow_provider_sensors.common.identity import query_digest

        address, _, query = self.manifest.partition("#")[0].partition("?")
        address = re.sub("(?<=://)[^/]*@", "", address) if "://" in address else f"{self.conn_id}:{address}"
        return f"{address} (query {digest})" if (digest := query_digest(query)) else address

    @cached_property
    def file_name(self) -> str:
        """
        The last part of the manifest's path.

        It tells a BagIt manifest from md5sum's output. It also names the entry of a manifest that is one digest with no
        name: "a.tgz.sha256" describes "a.tgz".
        """
        path = self._storage.url if self._storage else unquote(re.split("[?#]", self.manifest)[0])
        return path.rpartition("/")[2]

    @cached_property
    def _scanner(self) -> Scanner:
        from airflow_provider_sensors.sources.checksums.fetch import FileFetcher, WebFetcher
        from airflow_provider_sensors.sources.checksums.scan import Scanner

        return Scanner(self, FileFetcher(self._storage, self.max_manifest_bytes) if self._storage else WebFetcher(self))

    def scan(self, snapshot: Snapshot) -> Scan | None:
        return self._scanner.scan(snapshot)

    def changed(self, version: str | None) -> bool:
        return version is None or self._scanner.changed(version)

    def recall(self, records: Mapping[str, Record]) -> Mapping[str, Data]:
        """Return every entry, with no data. ``describe`` needs only the names and checksums that the cursor has."""
        return dict.fromkeys(records)

    def describe(self, entries: Sequence[EntryChange], data: dict[str, Any]) -> dict[str, Any]:
        return {"entries": [{"name": each.name, "checksum": each.after, "previous": each.before} for each in entries]}

    def folder(self) -> WatchedFolder | None:
        return os.path.dirname(self._storage.path) if self._storage and self._storage.is_local else None

    def close(self) -> None:
        if "_scanner" in vars(self):
            self._scanner.fetcher.close()

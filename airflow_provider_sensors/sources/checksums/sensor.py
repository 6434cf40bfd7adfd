"""
Defines ``ChecksumDiffSensor``, which delivers the changes in a published list of names and checksums.

The sensor only stores its arguments. ``ChecksumHook`` has a field of the same name for each, checks them and reads the
list.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, Unpack

from airflow_provider_sensors.runtime.attributes import Location, as_location
from airflow_provider_sensors.runtime.change_sensor import ChangeSensor
from airflow_provider_sensors.runtime.converted import Converted
from airflow_provider_sensors.sources.checksums.hook import MAX_MANIFEST_BYTES, ChecksumHook, Format

if TYPE_CHECKING:
    from airflow_provider_sensors.common.partitions import PartitionKey
    from airflow_provider_sensors.runtime.arguments import ChangeArguments


class ChecksumDiffSensor(ChangeSensor):
    """
    Waits for a checksum manifest to change, and returns a ``ChecksumItem`` for each partition with a changed entry.

    An item's ``entries`` lists the ``name``, ``checksum`` and ``previous`` checksum of each. The manifest's form is
    recognised from its content, and it may be gzipped. A PGP signature around it is not verified.

    .. code-block:: python

        tiles = ChecksumDiffSensor(task_id="tiles", manifest="https://example.org/SHA256SUMS", first_run="baseline")
        fetch.expand(item=tiles.output)

    :param manifest: An http(s) URL, a path under an HTTP connection, a local path, or a URL that Airflow's object
        storage reaches. (templated)
    :param conn_id: The connection of the web server or object store. To defer with a URL that holds a secret, make
        that URL the connection's host and pass ``manifest=""``. (templated)
    :param partition_key: A function from an entry's name to its partition, or a regular expression with one group that
        is searched for in the name. None, or no match, leaves the entry out. By default the key is the name.
    :param format: The manifest's form, such as ``"gnu"`` or ``"bagit"``. By default the form is recognised.
    :param line_pattern: For any other form, a regular expression with the groups ``name`` and ``checksum``, such as
        ``r"^\\d+ (?P<name>.+) (?P<checksum>\\w+)$"``. A line that it matches with no ``name`` is passed over.
    :param records: For JSON, a JMESPath expression that gives the records, such as ``"features"``.
    :param name_field: Where the name is. For JSON, it is a JMESPath expression within a record. For a table, it is a
        column's heading or, if there is no header row, a number such as ``"column 2"``.
    :param checksum_field: Where the checksum is, written like ``name_field``.
    :param next_page: False takes a web server's response for the whole manifest, even if it may have further pages.
    :param encoding: The encoding of a file that is not UTF-8 and has no byte-order mark, such as ``"cp1252"``.
    :param max_manifest_bytes: The largest manifest to read, after decompression. The default is 512 MiB.
    """

    template_fields: Sequence[str] = (*ChecksumHook.template_fields, *ChangeSensor.template_fields)
    hook_class = ChecksumHook
    manifest = Converted[str](as_location)

    def __init__(
        self,
        *,
        manifest: Location,
        conn_id: str | None = None,
        partition_key: PartitionKey | None = None,
        format: Format | None = None,
        line_pattern: str | None = None,
        records: str | None = None,
        name_field: str | None = None,
        checksum_field: str | None = None,
        next_page: Literal[False] | None = None,
        encoding: str | None = None,
        max_manifest_bytes: int = MAX_MANIFEST_BYTES,
        **kwargs: Unpack[ChangeArguments],
    ) -> None:
        self.manifest = manifest
        self.conn_id = conn_id
        self.partition_key = partition_key
        self.format = format
        self.line_pattern = line_pattern
        self.records = records
        self.name_field = name_field
        self.checksum_field = checksum_field
        self.next_page = next_page
        self.encoding = encoding
        self.max_manifest_bytes = max_manifest_bytes
        super().__init__(hook=self.make_hook(), **kwargs)

"""
Refuses a web server's response that may be only the first page of a checksum manifest.

``ChecksumDiffSensor`` never follows pages, so it would miss the entries on later pages, or take them for removed. The
signs of more pages are those of ``common/http/envelope.py``, which ``HttpStatusHook`` uses too. The check is skipped
with ``next_page=False``, and for a manifest on a disk or in an object store.
"""

from __future__ import annotations

import codecs
import contextlib
import json
import re
from typing import Any

import msgspec

from airflow_provider_sensors.common.errors import ConfigurationError
from airflow_provider_sensors.common.http.client import Reply
from airflow_provider_sensors.common.http.envelope import SAYS_MORE, Envelope, Field, why_partial
from airflow_provider_sensors.common.http.paths import value_at, ways_of
from airflow_provider_sensors.common.plain import one_line
from airflow_provider_sensors.sources.checksums.entries import is_checksum
from airflow_provider_sensors.sources.checksums.formats.reading import Manifest

#: Larger JSON is not parsed again for signs of more pages, unless ``records`` is set and it is not a static file.
_LARGEST_PAGE = 1 << 20
#: These fields of a GeoJSON FeatureCollection describe the data, so they are not signs of more pages.
_GEOJSON_FIELDS = ("name", "crs", "bbox")


def signs_in_headers(reply: Reply) -> list[Field]:
    """Return the headers that say outright that there are more pages, such as a ``Link`` to the next page."""
    return Envelope(reply, None, (), {}, 0).fields(*SAYS_MORE)


def require_whole(reply: Reply, manifest: Manifest, records: str | None, label: str) -> None:
    """
    Raise ``ConfigurationError`` if the response may have more pages.

    In an API's JSON, even an unknown field or header can count as a sign of more pages. In a static file, in text that
    is not JSON, and in an object of name to checksum, only a known sign counts.

    :param records: The sensor's argument of that name.
    :param label: The manifest's location, for the message.
    """
    is_json, entries = manifest.form == "json", manifest.entries
    is_file = not is_json or "Last-Modified" in reply.headers or reply.headers.get("Accept-Ranges") == "bytes"
    document: Any = None
    if is_json and (len(reply.body) <= _LARGEST_PAGE or (records and not is_file)):
        with contextlib.suppress(ValueError, msgspec.DecodeError):  # JSON Lines have nothing beside their records.
            plain_path = re.fullmatch(r"([\w.]+)(?:\[\*?\][\w.]*)?", records or "")
            body = reply.body.removeprefix(codecs.BOM_UTF8)
            document = _without(plain_path[1].split("."), body) if plain_path else json.loads(body)
    count, path = entries.lines, records or "@"
    for way in ways_of(path, indexes=True):
        if isinstance(found := value_at(way, document), list):
            count = max(count, len(found))  # A filter in ``records`` may have left some records out.
    if isinstance(document, dict) and not records:  # In an object of name to checksum, any key may be a sign.
        document = {key: value for key, value in document.items() if key.isidentifier() and not is_checksum(str(value))}
        count, path, is_file = len(entries.checksums), "", True
    elif value_at(("type",), document) == "FeatureCollection":
        document = {key: value for key, value in document.items() if key not in _GEOJSON_FIELDS}
    if reason := why_partial(reply, count, document, path, is_file):
        raise ConfigurationError(
            f"{label} {one_line(reason, 200)}. If this response is all that you want, add next_page=False. To read "
            "every page, use StatusChangeSensor and HttpStatusHook, with the name as key and the checksum as status."
        )


def _without(path: list[str], text: bytes | msgspec.Raw) -> Any:
    """Load all but the records at the end of ``path``, which may be very large."""
    if not path:
        return None
    fields = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    return {key: _without(path[1:], raw) if key == path[0] else json.loads(bytes(raw)) for key, raw in fields.items()}

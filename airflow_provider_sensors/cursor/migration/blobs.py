"""
Reads the storage layer of the old cursor formats 1 and 2, for the converter.

An old cursor is a set of JSON values by key, and its key ``head`` refers to a root blob, which refers to all other
blobs. A blob is compressed bytes, usually of MessagePack, that are either inside the reference or split over keys
called parts. Format 2 also keeps entries in tables, whose pages are blobs. An export comes from a user, so there is a
limit on the bytes that it may unpack to.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
from msgspec.msgpack import decode

from airflow_provider_sensors.common.errors import CursorError
from airflow_provider_sensors.cursor.copying import MAX_EXPORT_BYTES
from airflow_provider_sensors.cursor.database import unpacked

#: A reference to a blob: the commit that wrote its parts, the number of the first part, the count of parts, and bytes.
#: If those bytes are not empty, they are the blob itself.
Ref = tuple[str, int, int, bytes]
_ROW_FIELDS = "fingerprint key stamp note problem since lacks baseline owed"


class _Head(msgspec.Struct):
    format: int
    root: Ref


def part_keys(ref: Any) -> Iterator[str]:
    commit, first, count, _ = ref
    return (f"part/{commit}/{number}" for number in range(first, first + count))


class Blobs:
    """
    Reads the blobs of one old cursor.

    :param get: Returns the JSON value of one of the cursor's keys, such as ``head``, or None if the key is absent.
    :param most_bytes: The most bytes to unpack in all.
    """

    def __init__(self, get: Callable[[str], Any], most_bytes: int = 1 << 40) -> None:
        self.get, self._most_bytes = get, most_bytes
        self._unpacked_bytes = 0

    @classmethod
    def of_export(cls, document: bytes, most_bytes: int = MAX_EXPORT_BYTES) -> Blobs:
        """An export is a JSON object of a cursor's keys. To save memory, only the expected values are decoded."""
        try:
            values = msgspec.json.decode(document.decode(json.detect_encoding(document)), type=dict[str, msgspec.Raw])
            head = msgspec.structs.asdict(msgspec.json.decode(values["head"], type=_Head))
        except (ValueError, KeyError, RecursionError, msgspec.DecodeError) as error:
            raise CursorError(f"This is not an exported cursor: {error!r}") from error

        def get(key: str) -> Any:
            if key.startswith("part/") and key in values:
                return msgspec.json.decode(values[key], type=str)
            return head if key == "head" else None

        # A real cursor unpacks to a few times its size, so a small file that unpacks to far more is refused early.
        return cls(get, min((32 << 20) + 100 * len(document), most_bytes))

    def content(self, ref: Any) -> bytes:
        stored = msgspec.convert(ref, Ref)[3] or b"".join(map(self._part, part_keys(ref)))
        return self.counted(unpacked(stored, self._most_bytes))

    def _part(self, key: str) -> bytes:
        if (part := self.get(key)) is None:
            raise ValueError(f"{key} is missing")
        return msgspec.convert(part, bytes)

    def counted(self, content: bytes) -> bytes:
        """Return ``content``, after counting its size against the limit."""
        self._unpacked_bytes += len(content)
        if self._unpacked_bytes > self._most_bytes:
            raise CursorError(
                f"It unpacks to more than {self._most_bytes:,} bytes, which is the most that is taken here."
            )
        return content

    def read(self, ref: Any, empty: Any = ()) -> Any:
        """Return the decoded value of a blob, or ``empty`` if there is no reference."""
        return decode(self.content(ref)) if ref else empty

    def rows(self, table: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        """
        Yield each name in a table of format 2, with the values of its ``_ROW_FIELDS``.

        A table has the levels "base", "newer", "newest" and "recent", and a row of a later level replaces an earlier
        row of the same name. In the levels after "base", a row that has only nulls means that the name was deleted.
        """
        later = dict(self._rows_of(table.get("newer", []) + table.get("newest", []))) | table.get("recent", {})
        yield from (each for each in self._rows_of(table.get("base", [])) if each[0] not in later)
        yield from ((name, row) for name, row in later.items() if row.count(None) < len(row))

    def _rows_of(self, pages: list[Any]) -> Iterator[tuple[str, Any]]:
        for page in pages:
            fields, _, blocks = self.read(page[2])
            for block in blocks:
                columns = dict(zip(fields, decode(block), strict=True))
                values = (columns.get(field) or [None] * len(columns["name"]) for field in _ROW_FIELDS.split())
                yield from zip(columns["name"], zip(*values, strict=True), strict=True)

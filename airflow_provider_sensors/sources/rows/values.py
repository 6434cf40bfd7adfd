"""
Encodes the rows and keys of ``SqlChangeSensor``, and decodes them again.

A row is "packed" into bytes, whose digest is its fingerprint, and is unpacked into JSON for its item. A key becomes a
"name", which is text, and "letters", which give the type of each of its values. For example, the key ``(7, "a")`` has
the name "7/a" and the letters "is", from which ``key_of`` rebuilds the values to bind. Cursors store names, letters and
digests, so a change to any of these encodings can deliver every row again.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from urllib.parse import unquote
from uuid import UUID

import msgspec

from airflow_provider_sensors.common.plain import MAX_DEPTH, one_line, xcom_problem
from airflow_provider_sensors.common.values import MAX_LENGTH
from airflow_provider_sensors.runtime.change_hook import MAX_DATA_BYTES

#: The stored letter for each type of key or watermark. A value of any other type is bound as text.
_TYPES: dict[str, type] = {
    "s": str,
    "i": int,
    "f": float,
    "n": Decimal,
    "?": bool,
    "u": UUID,
    "b": bytes,
    "t": datetime,
    "d": date,
    "c": time,
    "p": timedelta,
}
_LETTERS = {kind: letter for letter, kind in _TYPES.items()} | {bytearray: "b", memoryview: "b"}
#: If a key cannot be used, its letters are this mark followed by the reason. Its row is then rejected.
UNUSABLE = "!"

_pack = msgspec.msgpack.Encoder(order="deterministic").encode
#: A packed row holds these types as they are. Stored digests depend on that.
_PACKED_TYPES = {str, int, float, datetime, bytes, bytearray, memoryview}


def as_json(value: Any, kept: Collection[type] = (), depth: int = 0) -> Any:
    """
    Return a driver's value as JSON. A value that JSON or XCom would alter becomes text.

    A value of an unknown type is returned as it is, so that ``xcom_problem`` rejects its row.

    :param kept: Types to leave as they are.
    """
    if type(value) in kept:
        return value
    if isinstance(value, str) or (type(value) in (int, float) and xcom_problem(value)):
        return str(value)
    if isinstance(value, Decimal):
        return f"{value:f}"
    if depth > MAX_DEPTH:
        return None  # The row is nested too deeply already, and will be rejected.
    if isinstance(value, dict):
        return {name if kept else str(as_json(name)): as_json(each, kept, depth + 1) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(each, kept, depth + 1) for each in value]
    if isinstance(value, datetime) and value.tzinfo and date.min < value.date() < date.max:
        value = value.astimezone(UTC)  # Drivers answer in the session's time zone.
    try:
        return msgspec.to_builtins(value, order="deterministic")
    except TypeError:
        content = getattr(value, "tolist", None) or getattr(value, "read", None)  # NumPy arrays and Oracle LOBs.
        return as_json(content(), kept, depth) if content else value


def packed(row: dict[str, Any]) -> bytes:
    """
    Return a row as bytes that are the same in any session's time zone.

    If the row cannot be packed as it is, its JSON form is packed. If it has none, the reason is packed as text, and
    ``unpacked`` returns that reason.
    """
    try:
        return _pack(as_json(row, _PACKED_TYPES))
    except (OverflowError, TypeError, ValueError):  # MessagePack refuses, for instance, a number of over 64 bits.
        return _pack(xcom_problem(plain := as_json(row)) or plain)


def unpacked(letters: str, content: bytes, columns: Sequence[str]) -> tuple[dict[str, Any], str | None]:
    """Return a packed row as JSON, and the reason why it cannot be delivered, if there is one."""
    if letters.startswith(UNUSABLE):
        return {}, letters.removeprefix(UNUSABLE)
    if len(content) > MAX_DATA_BYTES:
        return {}, f"it is larger than {MAX_DATA_BYTES:,} bytes"
    if isinstance(stored := msgspec.msgpack.decode(content), str):
        return {}, stored
    values = {name: as_json(stored.get(name)) for name in columns}
    return values, xcom_problem(values, depth=1)


def name_of(key: Sequence[Any]) -> tuple[str, str]:
    """
    Return a key's name, and a letter for the type of each value. Several values are joined with slashes.

    For a key that is null or cannot be stored, the letters are ``UNUSABLE`` and the reason.
    """
    if len(key) == 1 and type(key[0]) is int:  # The usual key takes a short cut.
        return str(key[0]), "i"
    parts = ["<null>" if value is None else str(as_json(value)) for value in key]
    name = parts[0] if len(key) == 1 else "/".join(part.replace("%", "%25").replace("/", "%2F") for part in parts)
    if None in key:
        return one_line(name), f"{UNUSABLE}its key is null"
    if problem := f"it is longer than {MAX_LENGTH:,} characters" if len(name) > MAX_LENGTH else xcom_problem(name):
        return one_line(name), f"{UNUSABLE}its key is unusable: {problem}"
    return name, "".join([_LETTERS.get(type(value), "s") for value in key])


def key_of(name: str, letters: str) -> list[Any]:
    """Return the values of a key, given what ``name_of`` returned for it. The key must not be ``UNUSABLE``."""
    parts = [name] if len(letters) == 1 else map(unquote, name.split("/"))
    return [msgspec.convert(part, _TYPES[letter], strict=False) for part, letter in zip(parts, letters, strict=True)]

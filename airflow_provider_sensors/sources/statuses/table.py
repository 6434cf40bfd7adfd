"""
Defines ``StatusTable``, which is what ``StatusHook.read()`` gives both sensors: each key's present status.

Keys are text, and statuses are encoded (see ``common/values.py``). An unusable key, or a key with two different
statuses, gets an unreadable status and does not fail the read. An empty table says that the source has no keys, whereas
``PENDING`` says that nothing is known about the keys.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from airflow_provider_sensors.common.errors import ConfigurationError
from airflow_provider_sensors.common.plain import xcom_problem
from airflow_provider_sensors.common.values import MAX_KEYS, MAX_LENGTH, SINGLE, Unreadable, encode, encode_entry

#: ``get_status()`` returns this object if the source cannot tell yet, as while a SQL table does not exist. Any other
#: empty mapping tells ``StatusChangeSensor`` that the keys seen so far are gone.
NOT_YET: Mapping[Any, Any] = MappingProxyType({})
_TWICE = Unreadable("the source lists this key more than once, with different statuses")


class StatusTable(NamedTuple):
    #: The encoded status of each key.
    statuses: dict[str, str]
    #: Whether the source gave one status, and no keys.
    single: bool = False

    @classmethod
    def of(cls, keys: list[Any], statuses: list[Any]) -> StatusTable:
        require_few(len(keys))
        # Encoding each entry by itself takes seconds for a million rows, so the usual columns are encoded whole.
        if set(map(type, keys)) <= {int, str} and set(map(type, statuses)) <= {int, str, type(None)}:
            texts = list(map(str, keys))
            if max(map(len, texts), default=0) <= MAX_LENGTH and not xcom_problem("".join(texts)):
                encoded = {status: encode(status) for status in set(statuses)}
                return cls(by_key(texts, list(map(encoded.get, statuses)), encode(_TWICE)))
        entries = list(map(encode_entry, keys, statuses))
        return cls(by_key([key for key, _ in entries], [status for _, status in entries], encode(_TWICE)))

    @classmethod
    def of_one(cls, status: Any) -> StatusTable:
        return cls({SINGLE: encode(status)}, single=True)


#: ``read()`` returns this object for ``NOT_YET``. It equals any empty table, so test for it with ``is``.
PENDING = StatusTable({})


def require_few(keys: int) -> None:
    """Raise ``ConfigurationError`` if a source has more than ``MAX_KEYS`` keys."""
    if keys > MAX_KEYS:
        raise ConfigurationError(
            f"The source has more than {MAX_KEYS:,} keys. Select fewer, or split it among sensors."
        )


def by_key(keys: Sequence[Any], statuses: Sequence[Any], twice: object = _TWICE) -> dict[Any, Any]:
    """Return two columns as a mapping. A key that is listed with different statuses has ``twice`` as its status."""
    found = dict(zip(keys, statuses, strict=True))
    if len(found) < len(keys):
        found.update({key: twice for key, status in zip(keys, statuses, strict=True) if status != found[key]})
    return found

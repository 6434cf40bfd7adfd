"""
Defines the interface of a home, which stores cursors, and the record of which sensor each cursor belongs to.

``variables.py`` and ``postgres.py`` implement ``Home``. A cursor is stored under an id of its own, and not under its
sensor's name, so that it can follow a renamed sensor. An ``Owner`` links that id to a DAG and a task, and a ``Tag`` is
the same record in digests. The module also has the interfaces of the key-value stores that the homes use, and a
stand-in for them in memory.
"""

from __future__ import annotations

import secrets
from typing import Any, NamedTuple, Protocol

import msgspec
import xxhash

from airflow_provider_sensors.cursor.cursor import Cursor

#: In a tag, ``_RELEASED`` replaces the task of a released cursor, and ``_UNKNOWN`` replaces empty ``arguments``.
_RELEASED, _UNKNOWN = "none", "any"
#: The prefix of the keys that this provider writes to the state store of a sensor's asset.
ASSET_PREFIX = "airflow_sensors-"
#: The key in that store for the ``Witness``, which is the asset's note of the sensor's cursor (``sensor_store.py``).
WITNESS = f"{ASSET_PREFIX}had_cursor"


def digest(text: str) -> str:
    return xxhash.xxh3_64_hexdigest(ascii(text).encode())[:12]


def new_id() -> str:
    return secrets.token_hex(6)


class Tag(NamedTuple):
    """
    An ``Owner`` in digests, except that ``cursor`` is the cursor's id itself.

    In Variables, the tag is the name of the owner's record. So one listing of names can search all owners.
    """

    dag: str
    task: str
    cursor: str
    asset: str
    arguments: str
    source: str

    @property
    def is_released(self) -> bool:
        return self.task == _RELEASED


class Owner(msgspec.Struct, frozen=True):
    """The sensor that a cursor was last given to."""

    cursor: str
    dag_id: str
    task_id: str
    #: The name of the sensor's asset.
    asset: str
    #: A digest of its ``source_id``, or of its hook's arguments as written. It is empty after a user's command has
    #: given the sensor this cursor, until the next poll.
    arguments: str = ""
    #: The source's label when the record was stored.
    source: str = ""
    #: The sensor has committed to the cursor, and has removed any copy that it was moved from.
    in_use: bool = False
    #: The sensor has since been given another cursor, so a look-up by its task no longer finds this cursor.
    released: bool = False
    format: int = 1

    @property
    def tag(self) -> Tag:
        task = _RELEASED if self.released else digest(self.task_id)
        arguments = self.arguments or _UNKNOWN
        return Tag(digest(self.dag_id), task, self.cursor, digest(self.asset), arguments, digest(self.source))


class Home(Protocol):
    """Where cursors are kept: Airflow's Variables, or a PostgreSQL database."""

    #: The id of the database's connection. Empty for Variables.
    conn_id: str

    @property
    def previews(self) -> Previews:
        """Where previews are kept. They hold the content of items, so they belong beside the cursors."""

    def tags(self, *ids: str) -> list[Tag]:
        """
        Return the tags of all cursors, or with a DAG id those of the DAG's cursors.

        With a DAG id and a task id, return the tags of the task's cursors that are not released.
        """

    def owner(self, tag: Tag) -> Owner: ...

    def save(self, owner: Owner) -> None:
        """Store the record that gives a cursor to ``owner``. It replaces any other record for the same cursor."""

    def open(self, cursor: str) -> Cursor:
        """Open a cursor, which is empty if it has never been committed. The caller closes it."""

    def delete(self, cursor: str) -> None:
        """Delete a cursor and its owner's record."""

    def close(self) -> None:
        """Release any connection. The home can be used again."""


def name_of(home: Home) -> str:
    """Return how a message names a home."""
    return f"the database of the connection {home.conn_id!r}" if home.conn_id else "Airflow's Variables"


class KeyValues(Protocol):
    """JSON values by key, as in an asset's state store."""

    def get(self, key: str, /) -> Any: ...
    def set(self, key: str, value: Any, /) -> None: ...
    def delete(self, key: str, /) -> None: ...


class Previews(Protocol):
    """JSON values by name, each with a description. A write is visible to everyone once it has returned."""

    def get(self, name: str, /) -> Any:
        """Return a value, or None if there is none of that name."""

    def set(self, name: str, value: Any, description: str = "", /) -> None: ...
    def delete(self, name: str, /) -> None: ...


class Variables(Previews, Protocol):
    """Airflow's Variables, which can also be listed."""

    def names(self, prefix: str, /) -> list[str]: ...


class InMemory:
    """Stands in for Variables, or for an asset's state store."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}

    def get(self, name: str, /) -> Any:
        return self.values.get(name)

    def set(self, name: str, value: Any, description: str = "", /) -> None:
        self.values[name] = value

    def delete(self, name: str, /) -> None:
        self.values.pop(name, None)

    def names(self, prefix: str, /) -> list[str]:
        return sorted(name for name in self.values if name.startswith(prefix))

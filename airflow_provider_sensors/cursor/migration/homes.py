"""
Finds, opens and deletes the cursors that releases 0.1 and 0.2 stored.

Release 0.1 kept a cursor in the state store of the sensor's asset (``AssetCursor``), and release 0.2 kept it in
Variables (``Format2Home``). Opening either gives a converted copy in memory, which cannot be committed. An old cursor's
key ``head`` refers to its content, and its key ``inbox`` lists the users' pending commands. The converter is imported
only when such a cursor is opened.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from airflow_provider_sensors.common.errors import CursorConflict, CursorError, DamagedCursor
from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.homes import WITNESS, KeyValues, Owner, digest
from airflow_provider_sensors.cursor.migration.blobs import Blobs, part_keys
from airflow_provider_sensors.cursor.variables import VariablesHome

#: This head is left on the asset after a move. Releases 0.1 and 0.2 take it for the head of a cursor in a later format,
#: so after a downgrade they refuse to run, and do not deliver everything again.
_MOVED = {"format": 3, "commit": "moved", "root": []}
#: The head that release 0.2 left on the asset for the same purpose.
_MOVED_BY_0_2 = {"format": "2 or later, in Airflow's Variables"}


class Format2Home(VariablesHome):
    """The cursors that release 0.2 kept in Variables. Their owners' records have the same form as today's."""

    prefix = "airflow_sensors-"

    def open(self, cursor: str) -> Cursor:
        from airflow_provider_sensors.cursor.migration.converter import convert

        def get(key: str) -> Any:
            value = self.variables.get(f"{self.prefix}{cursor}-{key.replace('/', '-')}")
            return None if value == _MOVED else value  # After a downgrade, release 0.2 copies that head here.

        head = get("head")
        owner = next((self.owner(tag) for tag in self.tags() if tag.cursor == cursor), Owner(cursor, "", "", ""))
        try:
            return convert(Blobs(get), cursor, owner.dag_id, owner.task_id)
        except DamagedCursor:
            if get("head") != head:  # Another process has moved it meanwhile.
                raise CursorConflict from None
            raise

    def delete(self, cursor: str) -> None:
        for tag in self.tags():
            if tag.cursor == cursor:
                self.variables.delete(f"{self.prefix}preview-{tag.dag}-{tag.task}")
        super().delete(cursor)


class AssetCursor:
    """
    A cursor that release 0.1 left on its sensor's asset.

    A user may have stored values called ``head`` or ``inbox`` on the same asset, and those are never touched. The two
    keys count as a cursor only if their values have the shape that release 0.1 gave them.
    """

    def __init__(self, asset: KeyValues) -> None:
        self._asset = asset

    @cached_property
    def _head(self) -> Any:
        head = self._asset.get("head")
        return head if isinstance(head, dict) and head.keys() == _MOVED.keys() and head != _MOVED else None

    @cached_property
    def _inbox(self) -> Any:
        inbox = self._asset.get("inbox")
        ours = isinstance(inbox, list) and all(isinstance(c, dict) and {"action", "id"} <= c.keys() for c in inbox)
        return inbox if ours and inbox else None

    @property
    def exists(self) -> bool:
        return bool(self._head or self._inbox)  # An import may be waiting for the sensor's first poll.

    @property
    def id(self) -> str:
        """The id for the converted cursor. It is the same at every try to move it, so a crash leaves no second copy."""
        return digest(repr([self._head and self._head["commit"], self._inbox]))

    def open(self) -> Cursor:
        from airflow_provider_sensors.cursor.migration.converter import convert

        own = {"head": self._head, "inbox": self._inbox}
        return convert(Blobs(lambda key: self._asset.get(key) if key.startswith("part/") else own.get(key)), self.id)

    def remove(self) -> None:
        """
        Delete the old cursor from the asset, and leave the head ``_MOVED``, which releases 0.1 and 0.2 refuse.

        That head is also left for a sensor that release 0.2 has run. Each key is deleted before the key that refers to
        it, so that a second try after a crash can find what is left.
        """
        if self.exists:
            self._delete_content()
        elif not isinstance(self._asset.get(WITNESS), str):  # Release 0.2 stored its cursor's id there, as text.
            return
        if self._head or self._asset.get("head") in (None, _MOVED_BY_0_2):
            self._asset.set("head", _MOVED)

    def _delete_content(self) -> None:
        refs = list(_refs_in(self._inbox))
        if self._head:
            root = self._read(self._head["root"])
            lists = [self._read(root.get(name)) for name in ("parked", "history")]
            refs += _refs_in([self._asset.get("journal"), self._head, root, lists])
        # The journal of an interrupted commit may name the root's parts too. Those must be the last to go.
        last = list(part_keys(self._head["root"])) if self._head else []
        for key in [key for ref in reversed(refs) for key in part_keys(ref) if key not in last] + last:
            self._asset.delete(key)
        if self._head:
            self._asset.delete("journal")
            self._asset.delete("last_look")
        if self._inbox:
            self._asset.delete("inbox")

    def _read(self, ref: Any) -> Any:
        """Return what a blob holds, unless it is damaged or an earlier try has deleted it."""
        with contextlib.suppress(CursorError, ValueError):
            return Blobs(self._asset.get).read(ref, {})
        return {}


def _refs_in(value: Any) -> Iterator[list[Any]]:
    """
    Yield every reference to a blob within ``value``. An asset's keys cannot be listed, so only these lead to them.
    """
    if isinstance(value, list) and len(value) == 4 and list(map(type, value[:3])) == [str, int, int]:
        yield value
    elif isinstance(value, list | dict):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _refs_in(inner)

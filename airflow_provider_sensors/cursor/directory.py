"""
Looks up cursors across several homes, and moves a cursor to the home in which it belongs.

A home is a place that stores cursors (``homes.py``). The first home is the one that the sensor is configured with, and
the others are where its cursor may still be, as after an upgrade or a new ``cursor_conn_id``. Reading a cursor leaves
it where it is, and ``save`` moves it. ``runtime/ownership/`` and ``admin/`` decide which cursor a sensor gets.
"""

from __future__ import annotations

from collections.abc import Sequence

from airflow_provider_sensors.cursor import copying
from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.homes import Home, Owner, Tag


class Directory:
    """
    Remembers in which home ``tags`` has found each cursor. Any other cursor is assumed to be in the first home.

    :param homes: Cursors belong in the first home. If several homes have the same cursor, the earliest of them counts.
    """

    def __init__(self, homes: Sequence[Home]) -> None:
        self.homes, self.home = homes, homes[0]
        self._found_in: dict[str, Home] = {}

    def tags(self, *ids: str) -> list[Tag]:
        """
        Return the tags of all cursors, or with a DAG id those of the DAG's cursors.

        With a DAG id and a task id, return the task's tags from the first home that has any.
        """
        found: list[Tag] = []
        for home in self.homes:
            known = {tag.cursor for tag in found}
            found += (tags := [tag for tag in home.tags(*ids) if tag.cursor not in known])
            self._found_in.update((tag.cursor, home) for tag in tags)
            if found and len(ids) == 2:
                break
        return found

    def found(self, cursor: str, home: Home) -> None:
        """Remember the home of a cursor that ``tags`` does not list."""
        self._found_in[cursor] = home

    def has(self, cursor: str) -> bool:
        """Say whether any home has an owner's record for a cursor."""
        return any(tag.cursor == cursor for tag in self.tags())

    def find_without_owner(self, cursor: str) -> bool:
        """Say whether a cursor exists although its owner's record has been deleted. If so, remember its home."""
        for home in () if self.has(cursor) else self.homes:
            with home.open(cursor) as opened:
                if opened.exists:
                    self.found(cursor, home)
                    return True
        return False

    def home_of(self, cursor: str) -> Home:
        """Return the home in which a cursor has been found, or else the first home."""
        return self._found_in.get(cursor, self.home)

    def owner(self, tag: Tag) -> Owner:
        return self.home_of(tag.cursor).owner(tag)

    def open(self, cursor: str) -> Cursor:
        return self.home_of(cursor).open(cursor)

    def save(self, owner: Owner) -> None:
        """
        Store the record that gives a cursor to ``owner``. A cursor that is in another home is moved to the first.

        ``tags`` lists the new copy only once the record is stored beside it. So after a crash before that, the original
        still counts, and is unchanged.
        """
        if self.home_of(owner.cursor) is not self.home:
            with self.open(owner.cursor) as origin:
                self.take_in(origin, owner.cursor)
        self.home.save(owner)
        if self._found_in.pop(owner.cursor, self.home) is not self.home:
            self.delete_copies(owner.cursor)

    def take_in(self, origin: Cursor, cursor: str) -> None:
        """
        Copy ``origin`` to the first home under the id ``cursor``, unless a copy of that version or later is there.
        """
        with self.home.open(cursor) as target:
            if target.state.version < origin.state.version:
                copying.copy(origin, target)
                target.commit()

    def delete_copies(self, cursor: str) -> None:
        """Delete a cursor from every home in which it does not belong."""
        for home in self.homes[1:]:
            home.delete(cursor)

    def delete(self, cursor: str) -> None:
        self.delete_copies(cursor)
        self.home.delete(cursor)

    def close(self) -> None:
        for home in self.homes:
            home.close()

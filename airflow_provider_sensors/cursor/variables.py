"""
Stores cursors in Airflow's Variables, which is the default home.

Each cursor is a SQLite file, kept as a Variable for each compressed block and a "head" Variable that lists the blocks.
A further Variable holds the record of the cursor's owner. ``StoredFile`` explains how a commit stays atomic without a
lock. The names hold digests in the place of DAG and task ids, because secrets backends allow few characters in a name,
and Airflow would mask every value of a DAG called ``token_prices`` in its logs.
"""

from __future__ import annotations

import base64
import secrets
from collections.abc import Callable
from typing import Annotated

import msgspec

from airflow_provider_sensors.common.errors import CursorConflict, CursorError, DamagedCursor
from airflow_provider_sensors.cursor.blocks import BLOCK_BYTES, BlockFile
from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.database import FORMAT, packed, require_format, unpacked
from airflow_provider_sensors.cursor.homes import Owner, Tag, Variables, digest
from airflow_provider_sensors.cursor.sqlite import MAX_BYTES, PAGE_BYTES, SqliteDatabase

#: The prefix sorts after ordinary names, so users see their own Variables first.
PREFIX = "zz_sensors-"
#: This base64 has "_" in the place of "+", because Airflow's secrets masker takes four times as long over a "+".
_BASE64_SIGNS = b"_/"


def description(dag_id: str, task_id: str) -> str:
    return f"{dag_id}.{task_id}: a part of this sensor's cursor. Change it only with `airflow sensors`."


class VariablesHome:
    """The ``Home`` in Variables. ``Format2Home`` subclasses it, with another prefix, to read release 0.2's cursors."""

    conn_id = ""
    prefix = PREFIX

    def __init__(self, variables: Variables) -> None:
        self.variables = self.previews = variables

    def name_of(self, tag: Tag) -> str:
        return f"{self.prefix}owner-{'-'.join(tag)}"

    def tags(self, *ids: str) -> list[Tag]:
        owners = f"{self.prefix}owner-"
        names = self.variables.names(owners + "".join(f"{digest(each)}-" for each in ids))
        fields = (name.removeprefix(owners).split("-") for name in names)
        return [Tag(*each) for each in fields if len(each) == len(Tag._fields)]

    def owner(self, tag: Tag) -> Owner:
        if (value := self.variables.get(self.name_of(tag))) is None:
            raise CursorConflict("a cursor changed hands while it was being looked up")
        try:
            if (owner := msgspec.convert(value, Owner)).format == 1:
                return owner
        except msgspec.ValidationError:
            pass
        raise CursorError(
            f"The Variable {self.name_of(tag)} was edited, or written by a later release of this provider."
        )

    def save(self, owner: Owner) -> None:
        about = description(owner.dag_id, owner.task_id)
        self.variables.set(self.name_of(owner.tag), msgspec.to_builtins(owner), about)
        self._untag(owner.cursor, keep=owner.tag)

    def open(self, cursor: str) -> Cursor:
        file = StoredFile(
            self.variables, f"{self.prefix}{cursor}-", lambda: description(opened.state.dag_id, opened.state.task_id)
        )
        opened: Cursor = Cursor(SqliteDatabase(file), cursor)
        return opened

    def delete(self, cursor: str) -> None:
        self._untag(cursor)
        for name in self.variables.names(f"{self.prefix}{cursor}-"):
            self.variables.delete(name)

    def close(self) -> None:
        """Variables need no connection."""

    def _untag(self, cursor: str, keep: Tag | None = None) -> None:
        """Delete the owners' records of a cursor, except the record whose tag is ``keep``."""
        for tag in self.tags():
            if tag.cursor == cursor and tag != keep:
                self.variables.delete(self.name_of(tag))


class _Head(msgspec.Struct):
    format: int
    size: Annotated[int, msgspec.Meta(ge=PAGE_BYTES, le=MAX_BYTES)]
    #: The content of the first block, and the name of each further block.
    first: str
    blocks: list[str]


class StoredFile(BlockFile):
    """
    A cursor's file in Variables, as it was at the newest commit when it was opened.

    Variables have no compare-and-set, so no name is ever written twice. Each commit draws a ticket, which is a number
    above all the tickets that the file has seen plus a random suffix, and starts every name that it writes with that
    ticket. The head with the highest ticket says which blocks make up the file. A commit deletes the blocks that it has
    replaced, so a reader of an older version may get a ``CursorConflict``.

    :param about: Returns the description for the Variables of a commit.
    """

    def __init__(self, variables: Variables, prefix: str, about: Callable[[], str]) -> None:
        self._variables, self._prefix, self._about = variables, prefix, about
        self._names = self._list()
        self._head_name = _newest_head(self._names)
        self._head = self._read_head(self._head_name) if self._head_name else _Head(FORMAT, 0, "", [])
        super().__init__()
        self.size = self._stored_size = self._head.size

    def load(self, number: int) -> bytes:
        try:
            text = self._get(self._head.blocks[number - 1]) if number else self._head.first
            return unpacked(base64.b64decode(text, _BASE64_SIGNS), BLOCK_BYTES)  # type: ignore[arg-type]
        except (IndexError, TypeError, ValueError) as error:
            raise DamagedCursor.because(f"block {number} has been edited") from error

    def store(self, changed: dict[int, bytearray], count: int) -> None:
        """
        Write a claim, then the changed blocks, then the head. Then delete the Variables that are no longer needed.

        A claim is an empty Variable that shows other writers the ticket. Of two writers that overlap, at least one sees
        the other's claim. A writer stops if it sees a higher ticket, or a newer head than the head that it read.

        :raises CursorConflict: If another writer is ahead. The head may have been written all the same.
        """
        ticket = f"{int(_highest_ticket(self._names)[:10] or 0) + 1:010}{secrets.token_hex(4)}"
        self._set(f"{ticket}-claim", "")
        if _newest_head(self._require_lead(ticket)) != self._head_name:
            raise CursorConflict
        texts = {number: base64.b64encode(packed(block), _BASE64_SIGNS).decode() for number, block in changed.items()}
        blocks = [f"{ticket}-{n}" if n in texts else self._head.blocks[n - 1] for n in range(1, count)]
        head = _Head(FORMAT, self.size, texts.pop(0, self._head.first), blocks)
        for number, text in texts.items():
            self._set(f"{ticket}-{number}", text)
        self._set(head_name := f"{ticket}-head", msgspec.to_builtins(head))
        listed = self._require_lead(ticket)
        self._head_name, self._head, self._names = head_name, head, [head_name, *blocks]
        # Old heads go first, so that a crash leaves no head whose blocks are missing.
        for name in sorted(set(listed).difference(self._names), key=lambda name: not name.endswith("-head")):
            self._variables.delete(self._prefix + name)

    def _require_lead(self, ticket: str) -> list[str]:
        """Return the names of the file's Variables, or raise ``CursorConflict`` if any has a higher ticket."""
        if _highest_ticket(listed := self._list()) > ticket:
            raise CursorConflict
        return listed

    def _list(self) -> list[str]:
        names = (name.removeprefix(self._prefix) for name in self._variables.names(self._prefix))
        return [name for name in names if name[:10].isdecimal()]

    def _read_head(self, name: str) -> _Head:
        value = self._get(name)
        if isinstance(value, dict) and "format" in value:
            require_format(value["format"])
        try:
            return msgspec.convert(value, _Head)
        except msgspec.ValidationError as error:
            raise DamagedCursor.because(f"the Variable {self._prefix}{name} has been edited: {error}") from error

    def _get(self, name: str) -> object:
        if (value := self._variables.get(self._prefix + name)) is not None:
            return value
        if _newest_head(self._list()) != self._head_name:  # A later commit has swept it away.
            raise CursorConflict
        raise DamagedCursor.because(f"the Variable {self._prefix}{name} is missing")

    def _set(self, name: str, value: object) -> None:
        self._variables.set(self._prefix + name, value, self._about())


def _newest_head(names: list[str]) -> str | None:
    return max((name for name in names if name.endswith("-head")), default=None)


def _highest_ticket(names: list[str]) -> str:
    return max(names, default="").partition("-")[0]

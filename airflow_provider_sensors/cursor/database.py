"""
Defines what a cursor's two databases, SQLite and PostgreSQL, have in common.

``Database`` is the interface that ``sqlite.py`` and ``postgres.py`` implement, and both use the same schema and the
same SQL. The module also has the number of the stored format, and the helpers that encode long names, search text and
compressed bytes. A column that holds a name or a key holds ``short`` of it, so pass a name through ``short`` before you
compare it in SQL.
"""

from __future__ import annotations

import functools
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files
from typing import Any, Protocol

import xxhash
import zstandard

from airflow_provider_sensors.common.errors import CursorError, DamagedCursor

FORMAT = 3
#: The tables of ``schema.sql``. Add a new table here too, or it is neither copied nor deleted with its cursor.
TABLES = (
    "cursors",
    "sources",
    "saved",
    "entries",
    "items",
    "grace_periods",
    "deliveries",
    "batches",
    "events",
    "alerts",
)
#: At four bytes for each character, this fits an entry of a PostgreSQL index.
_LONGEST_INDEXED = 600

Values = Mapping[str, Any]


class Database(Protocol):
    """
    A transaction on one cursor.

    A statement names its values as ``:name``. In ``query`` and ``change``, it can take a list as ``IN :name``.

    The methods raise ``CursorUnavailable`` for a transient error, and ``CursorConflict`` if another writer is ahead.
    SQLite raises a ``CursorError`` for any other error. PostgreSQL raises a ``ConfigurationError`` for a refused login
    or a missing privilege, and otherwise psycopg's own error.
    """

    @property
    def size(self) -> int:
        """The size in bytes of the SQLite file. It is zero in PostgreSQL."""

    def query(self, sql: str, values: Values) -> list[Any]:
        """Run a statement, and return its rows as tuples."""

    def change(self, sql: str, values: Values) -> int:
        """Run a statement, and return how many rows it changed."""

    def change_each(self, sql: str, each: Iterable[Values]) -> None: ...

    def insert(self, table: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None: ...

    def commit(self) -> None:
        """Store all changes, and begin another transaction."""

    def close(self) -> None:
        """Drop the changes that are not committed."""


@functools.cache
def schema() -> list[str]:
    """
    Return the statements that create a cursor, without their comments and layout.

    ``sqlite.py`` takes a stored cursor for damaged unless it was made by exactly these statements. So any edit to the
    SQL, other than to comments or to the amount of white space, needs a new ``FORMAT`` and a conversion.
    """
    text = "".join(files(__package__).joinpath(name).read_text() for name in ("schema.sql", "views.sql"))
    statements = (" ".join(each.split()) for each in re.sub("--.*", "", text).split(";"))
    return list(filter(None, statements))


def require_format(found: object) -> None:
    if found != FORMAT:
        raise CursorError(
            f"The cursor is stored in format {found!r}, and this release reads up to format {FORMAT}. It was "
            f"left untouched. Install the release of airflow-provider-sensors that wrote it, or a later one."
        )


def short(name: str) -> str:
    """Return a name or a key as an indexed column holds it. A long name is cut, and ends with a digest of the whole."""
    if len(name) <= _LONGEST_INDEXED:
        return name
    return f"{name[: _LONGEST_INDEXED - 33]}#{xxhash.xxh3_128_hexdigest(name.encode())}"


def long(name: str | None) -> str | None:
    """Return the value for ``long_name`` or ``long_key``: the whole text if ``short`` cuts it, and otherwise None."""
    return name if name and len(name) > _LONGEST_INDEXED else None


def folded(text: str) -> str:
    """Return ``text`` as a search compares it, whatever its letter case and the encoding of its accents."""
    return text.lower() if text.isascii() else unicodedata.normalize("NFC", text).casefold()


def searchable(text: str) -> str | None:
    """Return the value of a ``search`` column. It is None for short ASCII text, for which SQL's ``lower`` will do."""
    return None if text.isascii() and len(text) <= _LONGEST_INDEXED else folded(text)


def packed(content: bytes | bytearray) -> bytes:
    return zstandard.ZstdCompressor(level=1, write_checksum=True).compress(content)


def unpacked(stored: bytes, most: int) -> bytes:
    """Undo ``packed``. A few stored bytes can stand for gigabytes, so more than ``most`` is refused."""
    try:
        if not 0 <= zstandard.frame_content_size(stored) <= most:
            raise DamagedCursor.because(f"a part of it unpacks to more than {most:,} bytes")
        return zstandard.decompress(stored)
    except (zstandard.ZstdError, TypeError) as error:
        raise DamagedCursor.because(error) from error

"""
Runs a cursor's SQL in SQLite, on a ``BlockFile`` in memory in the place of a file on disk.

This is the ``Database`` for the cursors in Variables, for exports and for temporary cursors. The API server opens bytes
that a task wrote or a user uploaded, so the settings follow https://sqlite.org/security.html. For the same reason, a
file is refused unless its schema is exactly that of this release. A file that would grow past ``MAX_BYTES`` raises
``CursorError``, and any other SQLite error raises ``DamagedCursor``.
"""

from __future__ import annotations

import contextlib
import functools
import re
import secrets
import struct
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import apsw
import msgspec

from airflow_provider_sensors.common.errors import CursorError, DamagedCursor
from airflow_provider_sensors.cursor.blocks import BlockFile
from airflow_provider_sensors.cursor.database import FORMAT, Values, require_format, schema

MAX_BYTES = 2 << 30
PAGE_BYTES = 4_096
#: The length of the header of a b-tree page, by the page's first byte.
_HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}
#: A statement is stopped after this long. None takes so long on an undamaged cursor of up to ``MAX_BYTES``.
_STATEMENT_SECONDS = 120
_SETTINGS = f"""
    PRAGMA cell_size_check = ON; PRAGMA temp_store = MEMORY; PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA journal_mode = MEMORY; PRAGMA secure_delete = ON; PRAGMA cache_size = -16000;
    PRAGMA max_page_count = {MAX_BYTES // PAGE_BYTES};
"""


class SqliteDatabase:
    """The database in ``file``, or a new database if the file is empty. A commit calls the file's ``commit``."""

    def __init__(self, file: BlockFile) -> None:
        self._file, self._vfs, self._deadline = file, _Vfs(file), 0.0
        self._connection = connection = apsw.Connection("cursor", vfs=self._vfs.name)
        try:
            connection.config(apsw.SQLITE_DBCONFIG_DEFENSIVE, 1)
            connection.config(apsw.SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0)
            connection.config(apsw.SQLITE_DBCONFIG_ENABLE_TRIGGER, 0)
            connection.set_progress_handler(lambda: time.monotonic() > self._deadline, 1_000_000)
            with self._errors():
                self._check() if file.size else self._create()
                connection.execute(f"{_SETTINGS} BEGIN").fetchall()
        except BaseException:
            self.close()
            raise

    def _create(self) -> None:
        layout = f"PRAGMA page_size = {PAGE_BYTES}; PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = MEMORY"
        self._connection.execute(f"{layout}; PRAGMA user_version = {FORMAT}; {'; '.join(schema())}").fetchall()

    def _check(self) -> None:
        version = self._connection.pragma("user_version")
        if version > FORMAT:
            require_format(version)
        found = self._connection.execute("SELECT sql FROM sqlite_schema WHERE sql IS NOT NULL LIMIT 100")
        if version != FORMAT or {sql for (sql,) in found} != set(schema()):
            raise DamagedCursor.because("it is a SQLite database, but its tables are not those of a cursor")

    @property
    def size(self) -> int:
        return self._file.size

    def query(self, sql: str, values: Values) -> list[Any]:
        with self._errors():
            return self._connection.execute(_in_dialect(sql), _bound(values)).fetchall()

    def change(self, sql: str, values: Values) -> int:
        self.query(sql, values)
        return self._connection.changes()

    def change_each(self, sql: str, each: Iterable[Values]) -> None:
        with self._errors():
            self._connection.executemany(sql, each)

    def insert(self, table: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        sql = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
        with self._errors():
            self._connection.executemany(sql, rows)

    def commit(self) -> None:
        self.query("COMMIT; BEGIN", {})
        self._file.commit()

    def close(self) -> None:
        self._connection.close(force=True)
        self._vfs.unregister()
        self._file.close()

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        self._deadline = time.monotonic() + _STATEMENT_SECONDS
        try:
            yield
        except apsw.FullError as error:
            raise CursorError(
                f"The cursor would grow past {MAX_BYTES:,} bytes, which is the most that is kept in Airflow's "
                f"Variables. Give the sensor a cursor_conn_id, to keep it in PostgreSQL."
            ) from error
        except (apsw.Error, UnicodeDecodeError) as error:
            raise DamagedCursor.because(error) from error


@functools.cache
def _in_dialect(sql: str) -> str:
    """Rewrite ``IN :name`` for SQLite, which gets the list as JSON from ``_bound``."""
    # Without statistics, SQLite may read a whole backlog to find a few items by id. So such a query names its index.
    if "WHERE cursor_id = :cursor AND id IN :" in sql:
        sql = re.sub(r"(FROM|UPDATE) items\b", r"\g<0> INDEXED BY sqlite_autoindex_items_1", sql, count=1)
    return re.sub(r"\bIN (:\w+)", r"IN (SELECT value FROM json_each(\1))", sql)


def _bound(values: Values) -> Values:
    return {name: msgspec.json.encode(v).decode() if isinstance(v, list) else v for name, v in values.items()}


class _Vfs(apsw.VFS):
    """Gives SQLite one ``BlockFile`` in the place of a file system. Its journal is in memory."""

    def __init__(self, file: BlockFile) -> None:
        self.name, self._file = secrets.token_hex(8), file
        super().__init__(self.name, "")

    def xOpen(self, name: Any, flags: list[int]) -> Any:
        return _OpenFile(self._file if flags[0] & apsw.SQLITE_OPEN_MAIN_DB else BlockFile())

    def xAccess(self, pathname: str, flags: int) -> bool:
        return False

    def xDelete(self, filename: str, syncdir: bool) -> None:
        """No journal is ever stored."""


class _OpenFile:
    """The methods that SQLite calls on a file. Only one connection has it, so there is nothing to lock or sync."""

    def __init__(self, file: BlockFile) -> None:
        self.xRead, self.xTruncate, self._file = file.read, file.truncate, file

    def xWrite(self, page: memoryview, offset: int) -> None:
        self._file.write(_without_remnants(page, offset), offset)

    def xFileSize(self) -> int:
        return self._file.size

    def xSectorSize(self) -> int:
        return PAGE_BYTES

    def _nothing(self, *_: object) -> bool:
        return False

    xClose = xSync = xLock = xUnlock = xCheckReservedLock = xFileControl = xDeviceCharacteristics = _nothing


def _without_remnants(page: memoryview, offset: int) -> memoryview:
    """
    Return a page with zeros in its unused middle if it is a b-tree page, and any other page as it is.

    SQLite leaves copies of moved rows there despite ``secure_delete``, so deleted content would stay in the file.
    https://sqlite.org/fileformat.html has the layout. The first byte tells the kind of page. An overflow page cannot be
    mistaken for a b-tree page, because its first byte is zero in a file of up to ``MAX_BYTES``.
    """
    # A pointer-map page can begin with the same byte as a b-tree page, so it is known by its position.
    is_pointer_map = offset // PAGE_BYTES % (PAGE_BYTES // 5 + 1) == 1
    if is_pointer_map or page[0] not in _HEADER_BYTES:
        return page
    cells, end = struct.unpack_from(">HH", page, 3)
    start = _HEADER_BYTES[page[0]] + 2 * cells
    return memoryview(b"".join((page[:start], bytes(end - start), page[end:]))) if start < end <= len(page) else page

"""
Stores cursors in the PostgreSQL database that a sensor's ``cursor_conn_id`` names.

All cursors share the tables of one schema, which is created on first use. An open cursor is a transaction, and a writer
that loses a race with another gets a ``CursorConflict``. Every setting and lock is scoped to a transaction, and no
statement is prepared, so this also works behind PgBouncer.
"""

from __future__ import annotations

import contextlib
import functools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import msgspec
import psycopg
from psycopg.types.numeric import Int8Dumper

from airflow_provider_sensors.common.errors import ConfigurationError, CursorConflict, CursorUnavailable
from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.database import FORMAT, TABLES, Values, require_format, schema
from airflow_provider_sensors.cursor.homes import Owner, Tag

SCHEMA = "change_sensors"
#: A writer waits two seconds for another writer's lock, and then gets a ``CursorConflict``. The page takes that lock
#: too, as it records outcomes and then rolls them back. ``random_page_cost`` is lowered because, at its default, the
#: planner reads 100,000 entries to find a thousand by name.
_BEGIN = f"""
    BEGIN ISOLATION LEVEL REPEATABLE READ;
    SET LOCAL search_path = {SCHEMA}; SET LOCAL lock_timeout = '2s'; SET LOCAL jit = off;
    SET LOCAL random_page_cost = 1.1
"""
#: These tables hold what the home in Variables keeps outside its SQLite files: owners, previews and the format's
#: number.
_OWN_TABLES = (
    """CREATE TABLE owners (
        cursor_id BIGINT PRIMARY KEY, dag_id TEXT NOT NULL, task_id TEXT NOT NULL, record TEXT NOT NULL
    )""",
    "CREATE INDEX owners_by_task ON owners (dag_id, task_id)",
    "CREATE TABLE previews (name TEXT PRIMARY KEY, content BYTEA NOT NULL)",
    f"CREATE TABLE format AS SELECT {FORMAT} AS number",
)
_CONFLICTS = psycopg.errors.SerializationFailure, psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected
#: libpq gives no code for a refused login.
_REFUSED_LOGIN = re.compile(r'authentication failed|no password supplied|pg_hba\.conf|" does not exist')
_MANY_ROWS = 5_000
_DEFAULTS = {"connect_timeout": 10, "keepalives_idle": 60, "tcp_user_timeout": 60_000}


class PostgresHome:
    """
    The ``Home`` for one database. It connects when it is first used.

    :param get_connection: Returns the Airflow connection for a connection id.
    """

    def __init__(self, conn_id: str, get_connection: Callable[[str], Any]) -> None:
        self.conn_id, self._get_connection = conn_id, get_connection
        self._settings: dict[str, Any] | None = None
        #: A poll takes several transactions, so the last connection is kept until ``close``.
        self._idle: psycopg.Connection[Any] | None = None

    @property
    def previews(self) -> _Previews:
        return _Previews(self)

    def tags(self, *ids: str) -> list[Tag]:
        owners = self._owners(**dict(zip(("dag_id", "task_id"), ids, strict=False)))
        return [owner.tag for owner in owners if not (owner.released and len(ids) == 2)]

    def owner(self, tag: Tag) -> Owner:
        for owner in self._owners(cursor_id=int(tag.cursor, 16)):
            return owner
        raise CursorConflict("a cursor was deleted while it was being looked up")

    def save(self, owner: Owner) -> None:
        self.write(
            """INSERT INTO owners VALUES (:cursor, :dag_id, :task_id, :record)
            ON CONFLICT (cursor_id) DO UPDATE SET dag_id = :dag_id, task_id = :task_id, record = :record""",
            cursor=int(owner.cursor, 16),
            dag_id=owner.dag_id,
            task_id=owner.task_id,
            record=msgspec.json.encode(owner).decode(),
        )

    def open(self, cursor: str) -> Cursor:
        return Cursor(_Transaction(self), cursor)

    def delete(self, cursor: str) -> None:
        deletions = (f"DELETE FROM {table} WHERE cursor_id = :cursor" for table in (*TABLES, "owners"))
        self.write(*deletions, cursor=int(cursor, 16))

    def close(self) -> None:
        self.release(None)

    def _owners(self, **wanted: object) -> list[Owner]:
        condition = " AND ".join(f"{column} = :{column}" for column in wanted) or "TRUE"
        rows = self.read(f"SELECT record FROM owners WHERE {condition} ORDER BY cursor_id", **wanted)
        return [msgspec.json.decode(record, type=Owner) for (record,) in rows]

    def read(self, sql: str, **values: object) -> list[Any]:
        """Run a query in a transaction of its own."""
        with contextlib.closing(_Transaction(self)) as database:
            return database.query(sql, values)

    def write(self, *statements: str, **values: object) -> None:
        """Run some statements in a transaction of their own, and commit."""
        with contextlib.closing(_Transaction(self)) as database:
            for sql in statements:
                database.change(sql, values)
            database.commit()

    def acquire(self) -> psycopg.Connection[Any]:
        """Return the idle connection or a new one, for the caller alone. A new one creates any missing schema."""
        connection, self._idle = self._idle, None
        if connection:
            return connection
        self._settings = self._settings or _settings_of(self._get_connection(self.conn_id))
        with self.errors():
            connection = psycopg.connect(**self._settings, autocommit=True, prepare_threshold=None)
            # Send every int as a BIGINT. PostgreSQL hashes a list of ids only if the list has the column's type, and
            # otherwise searches the whole list for each row.
            connection.adapters.register_dumper(int, Int8Dumper)
            try:
                require_format(_format_of(connection))
            except BaseException:
                connection.close()
                raise
        return connection

    def release(self, connection: psycopg.Connection[Any] | None) -> None:
        """Keep ``connection``, if any, for the next transaction. Close the connection that was kept before."""
        if self._idle:
            self._idle.close()
        self._idle = connection

    @contextlib.contextmanager
    def errors(self) -> Iterator[None]:
        """Turn psycopg's errors into this provider's. An error of no known kind passes through unchanged."""
        try:
            yield
        except _CONFLICTS as error:
            raise CursorConflict from error
        except psycopg.Error as error:
            self._settings = None  # The password may have been changed.
            message = f"database of cursor_conn_id {self.conn_id!r} cannot be used: {' '.join(str(error).split())}"
            if isinstance(error, psycopg.errors.InsufficientPrivilege):
                raise ConfigurationError(f"The {message}. Its user must own the schema {SCHEMA}.") from None
            if _REFUSED_LOGIN.search(message):
                raise ConfigurationError(f"The {message}") from None
            if isinstance(error, psycopg.OperationalError | psycopg.InterfaceError | psycopg.InternalError):
                raise CursorUnavailable(f"the {message}") from None
            raise


class _Previews:
    def __init__(self, home: PostgresHome) -> None:
        self._home = home

    def get(self, name: str, /) -> Any:
        rows = self._home.read("SELECT content FROM previews WHERE name = :name", name=name)
        return msgspec.json.decode(rows[0][0]) if rows else None

    def set(self, name: str, value: Any, description: str = "", /) -> None:
        sql = "INSERT INTO previews VALUES (:name, :content) ON CONFLICT (name) DO UPDATE SET content = :content"
        self._home.write(sql, name=name, content=msgspec.json.encode(value))

    def delete(self, name: str, /) -> None:
        self._home.write("DELETE FROM previews WHERE name = :name", name=name)


def _settings_of(connection: Any) -> dict[str, Any]:
    """Return the arguments for libpq. Airflow keeps the name of the database in the field "schema"."""
    if connection.conn_type not in ("postgres", "postgresql"):
        raise ConfigurationError(
            f"cursor_conn_id must name a connection of the type postgres, and {connection.conn_id!r} has the type "
            f"{connection.conn_type}."
        )
    known = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
    extra = {name: value for name, value in connection.extra_dejson.items() if name in known}
    login = {"user": connection.login, "password": connection.password}
    place = {"host": connection.host, "port": connection.port, "dbname": connection.schema}
    given = {name: value for name, value in (login | place).items() if value}
    return _DEFAULTS | extra | given | {"client_encoding": "UTF8"}


def _format_of(connection: psycopg.Connection[Any]) -> Any:
    """Return the format of the tables, after creating them if they are missing. Many tasks may start at once."""
    ask = f"SELECT number FROM {SCHEMA}.format"
    with contextlib.suppress(psycopg.errors.UndefinedTable):
        return connection.execute(ask).fetchall()[0][0]
    with connection.transaction():
        # At this level, the queries below see the tables that the lock's last holder has made.
        connection.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
        connection.execute(f"SELECT pg_advisory_xact_lock(hashtext('{SCHEMA}'))")
        # An administrator may have made the schema, for a user who may not create one.
        if not connection.execute(f"SELECT 1 FROM pg_namespace WHERE nspname = '{SCHEMA}'").fetchall():
            connection.execute(f"CREATE SCHEMA {SCHEMA}")
        if not connection.execute(
            f"SELECT 1 FROM pg_tables WHERE schemaname = '{SCHEMA}' AND tablename = 'format'"
        ).fetchall():
            connection.execute(f'SET LOCAL search_path = {SCHEMA}; CREATE COLLATION "binary" FROM "C"')
            for statement in (*schema(), *_OWN_TABLES):
                connection.execute(statement.removesuffix(" WITHOUT ROWID"))
        return connection.execute(ask).fetchall()[0][0]


class _Transaction:
    """The ``Database`` of an open cursor. The first statement, and the first after a commit, begins a transaction."""

    size = 0

    def __init__(self, home: PostgresHome) -> None:
        self._home, self._connection = home, home.acquire()
        #: How many rows it has inserted into each table, in all and when it last analyzed the table.
        self._inserted, self._analyzed = Counter[str](), Counter[str]()

    @contextlib.contextmanager
    def _cursor(self) -> Iterator[psycopg.Cursor[Any]]:
        with self._home.errors(), self._connection.cursor() as cursor:
            if self._connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE:
                cursor.execute(_BEGIN)
            yield cursor

    def query(self, sql: str, values: Values) -> list[Any]:
        with self._cursor() as cursor:
            return cursor.execute(_in_dialect(sql), values).fetchall()

    def change(self, sql: str, values: Values) -> int:
        with self._cursor() as cursor:
            return cursor.execute(_in_dialect(sql), values).rowcount

    def change_each(self, sql: str, each: Iterable[Values]) -> None:
        with self._cursor() as cursor:
            cursor.executemany(_in_dialect(sql), each)

    def insert(self, table: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        with self._cursor() as cursor, cursor.copy(f"COPY {table} ({', '.join(columns)}) FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
                self._inserted[table] += 1
        # Until autovacuum analyzes the table, the planner assumes that a new backlog has few rows, and reads the whole
        # backlog for each key.
        if self._inserted[table] >= max(_MANY_ROWS, 4 * self._analyzed[table]):
            self.change(f"ANALYZE (SKIP_LOCKED) {table}", {})
            self._analyzed[table] = self._inserted[table]

    def commit(self) -> None:
        with self._home.errors():
            self._connection.commit()

    def close(self) -> None:
        try:
            self._connection.rollback()
        except psycopg.Error:
            self._connection.close()
        else:
            self._home.release(self._connection)


@functools.cache
def _in_dialect(sql: str) -> str:
    """Rewrite ``:name`` and ``IN :name`` for psycopg. Any colon before a lower-case word counts, even in a literal."""
    sql = re.sub(r"\bNOT IN (:\w+)", r"<> ALL(\1)", sql.replace("%", "%%"))
    return re.sub(r":([a-z_]+)\b", r"%(\1)s", re.sub(r"\bIN (:\w+)", r"= ANY(\1)", sql))

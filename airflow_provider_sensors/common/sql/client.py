"""
Runs the queries of ``SqlChangeSensor`` and ``SqlStatusHook`` through any connection whose hook is a ``DbApiHook``.

``SqlClient.read`` connects, calls a function with a ``Session``, and disconnects without a commit. The read runs in a
thread, so that the caller gets a transient error at the time-out even if the driver cannot cancel the query. A driver's
error becomes a ``PassingFault`` or a ``ConfigurationError`` if ``errors.py`` knows it, and is otherwise raised as it
is. In this package, "cursor" means a DB-API cursor, and "settings" means the Airflow connection.
"""

from __future__ import annotations

import contextlib
import contextvars
import copy
import importlib
import json
import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from airflow.sdk import Connection
from airflow.sdk.exceptions import AirflowException

from airflow_provider_sensors.common.connections import SETTINGS_LIFE
from airflow_provider_sensors.common.errors import ConfigurationError, PassingFault
from airflow_provider_sensors.common.sql.drivers import MYSQL_TIMESTAMP, DuckDBCursor, set_up
from airflow_provider_sensors.common.sql.errors import MissingTable, kind_of, package_of

if TYPE_CHECKING:
    from airflow.providers.common.sql.hooks.sql import DbApiHook

T = TypeVar("T")
Parameters = Sequence[Any] | Mapping[str, Any] | None

SAME_NAME = "Two of the query's columns have the same name. Rename one of them with AS."
#: The packages of the drivers for MySQL and MariaDB.
MYSQL = ("MySQLdb", "pymysql", "mysql")
#: How many rows to fetch at a time. With so few, they are freed before the garbage collector has to visit them.
_BATCH = 500
#: Without these, libpq waits for ever to connect, and for hours if the server vanishes during a query.
_LIBPQ_TIMES = {"connect_timeout": 30, "keepalives_idle": 30, "keepalives_interval": 10, "keepalives_count": 3}
#: The seconds to wait for a cancelled query to end.
_GRACE = 1
#: A client starts no read while this many of its reads that timed out are still running.
_MAX_ABANDONED = 3

log = logging.getLogger(__name__)


class Rows(NamedTuple):
    """A query's result. ``batches`` fetches lists of rows as it is read, and works only until the next query."""

    columns: list[str]
    batches: Iterator[Sequence[Sequence[Any]]]


class SqlClient:
    """
    Connects for each read, commits nothing, and disconnects.

    The Airflow connection is looked up again after ``SETTINGS_LIFE`` seconds, or after a read has failed.

    :param look_up: Returns the Airflow connection for an id.
    :param timeout: The seconds that one ``read`` may take, for connecting and for all of its queries together.
    :param hook_params: Arguments for the connection's own hook.
    """

    def __init__(
        self,
        conn_id: str,
        look_up: Callable[[str], Connection],
        timeout: float,
        hook_params: Mapping[str, Any] | None = None,
    ) -> None:
        self._conn_id, self._look_up, self._timeout = conn_id, look_up, timeout
        self._hook_params = dict(hook_params or {})
        self._settings: Connection | None = None
        self._looked_up = 0.0
        self._threads: list[threading.Thread] = []

    def read(self, work: Callable[[Session], T]) -> T:
        """
        Return ``work(session)``.

        ``work`` must have no side effects, for two reasons. Its thread may go on running after the time-out. And it
        runs a second time, with the connection looked up anew, if it fails with remembered settings, whose credentials
        may have been rotated. A transient error or a missing table does not cause that second run.

        :raises PassingFault: At the time-out, or in an outage.
        :raises ConfigurationError: If the settings or the query are wrong. For an unknown table it is ``MissingTable``.
        """
        known, self._settings = self._settings, None
        if known and time.monotonic() - self._looked_up < SETTINGS_LIFE:
            try:
                return self._read(known, work)
            except (PassingFault, MissingTable):
                raise
            except Exception:
                log.debug("Trying again, because the credentials may have been rotated")
        self._looked_up = time.monotonic()
        return self._read(_Settings.of(self._look_up(self._conn_id)), work)

    def _read(self, settings: Connection, work: Callable[[Session], T]) -> T:
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        if len(self._threads) >= _MAX_ABANDONED:
            raise PassingFault(f"{self._conn_id}: {len(self._threads)} queries that timed out have not ended yet")
        session = Session(self._hook(settings, self._hook_params))
        outcome: Future[T] = Future()
        # The query runs in a thread, because DB-API has no time-out and not every driver can be interrupted.
        thread = _started(lambda: session.run(work, outcome))
        try:
            thread.join(min(self._timeout, threading.TIMEOUT_MAX))
        finally:
            overdue = not outcome.done()
            if thread.is_alive():
                self._threads.append(thread)
                _started(session.cancel)
                thread.join(_GRACE)
        if overdue:
            raise PassingFault(f"{self._conn_id}: the query took more than {self._timeout:g} s")
        if (error := outcome.exception()) and (kind := kind_of(error)):
            raise kind(f"{self._conn_id}: {' '.join(str(error).split())}") from error
        result = outcome.result()
        self._settings = settings
        return result

    def _hook(self, settings: Connection, options: dict[str, Any]) -> DbApiHook:
        """Return the connection's own hook, made to use ``settings``."""
        from airflow.providers.common.sql.hooks.sql import DbApiHook

        try:
            if settings.conn_type == "databricks":  # That type's own hook runs jobs, and no SQL.
                from airflow.providers.databricks.hooks.databricks_sql import DatabricksSqlHook

                hook = DatabricksSqlHook(self._conn_id, **options)
            else:
                hook = settings.get_hook(hook_params=options)
        except (AirflowException, ImportError) as error:
            raise ConfigurationError(
                f"The connection {self._conn_id!r} has no SQL hook. Is the provider for its type, "
                f"{settings.conn_type!r}, installed? {error}"
            ) from error
        except TypeError as error:
            raise ConfigurationError(f"The hook of {self._conn_id!r} refuses hook_params: {error}") from error
        if not isinstance(hook, DbApiHook):
            raise ConfigurationError(f"The connection {self._conn_id!r} is not for an SQL database.")
        # Not every hook takes a connection as an argument, so its look-up is replaced.
        look_up = hook.get_connection
        untyped: Any = hook
        untyped.get_connection = lambda conn_id: copy.copy(settings) if conn_id == self._conn_id else look_up(conn_id)
        is_duckdb_file = hasattr(hook, "duckdb_conn_id") and not untyped.get_database().startswith(":memory:")
        if is_duckdb_file and "read_only" not in options:
            # Otherwise DuckDB creates a missing file, and shuts out other readers.
            return self._hook(settings, options | {"read_only": True})
        return hook


class Session:
    """An open connection to a database, which runs one query after another."""

    def __init__(self, hook: DbApiHook) -> None:
        #: The hook knows the database's placeholder, and how it quotes names.
        self.hook = hook
        self.connection: Any = None
        #: The name of the driver's package.
        self.driver = ""
        self._cursor: Any = None
        self._mysql_id: int | None = None
        self._in_utc = self._cancelled = False

    def query(self, sql: str, parameters: Parameters = None, *, stream: bool = False) -> Rows:
        """
        Run a query. The rows of the previous query can no longer be read.

        :param stream: Keep the rows on the server until they are fetched, where the driver would load them all. On
            PostgreSQL the statement must then be a ``SELECT``.
        """
        self._raise_if_cancelled()
        if getattr(self.connection, "unread_result", False):
            self.connection.consume_results()  # MySQL's own driver closes no cursor that has rows left.
        _close(self._cursor)
        cursor = self._cursor = self._new_cursor(stream)
        cursor.execute(sql, *([parameters] if parameters else []))
        if self._mysql_id and not self._in_utc and MYSQL_TIMESTAMP in (each[1] for each in cursor.description or ()):
            # MySQL gives a TIMESTAMP in the session's zone, and does not name the zone. A query without such a column
            # keeps the session's zone, because NOW() and CURDATE() depend on it too.
            self._in_utc = True
            cursor.fetchall()
            cursor.execute("SET time_zone = '+00:00'")
            return self.query(sql, parameters, stream=stream)
        # A cursor on the server may have no description until its first fetch.
        first = cursor.fetchmany(_BATCH) if stream or cursor.description else []
        if not cursor.description:
            raise ConfigurationError("The statement returns no rows. It must be a query.")
        columns = [column[0] for column in cursor.description]
        return Rows(columns, self._batches(cursor, first, len(columns)))

    def run(self, work: Callable[[Session], T], outcome: Future[T]) -> None:
        """Connect, put the result or the error of ``work`` into ``outcome``, and disconnect."""
        try:
            self.connection = self.hook.get_conn()
            self.driver = package_of(self.connection)
            set_up(self.driver, self.connection)
            if self.driver in MYSQL:
                self._mysql_id = getattr(self.connection, "connection_id", None) or self.connection.thread_id()
            outcome.set_result(work(self))
        except BaseException as error:
            outcome.set_exception(error)
        finally:
            _close(self._cursor)
            _close(self.connection)

    def cancel(self) -> None:
        """Stop the query on the server too, where the driver has a way. Another thread calls this."""
        self._cancelled = True
        handles = (self._cursor, self.connection)
        ways = (getattr(handle, name, None) for handle in handles for name in ("interrupt", "cancel"))
        try:
            if self._mysql_id:
                with contextlib.closing(self.hook.get_conn()) as other:
                    other.cursor().execute(f"KILL {self._mysql_id:d}")
            elif stop := next(filter(None, ways), None):
                stop()
        except Exception as error:
            log.debug("The query could not be cancelled: %s", type(error).__name__)

    def _new_cursor(self, stream: bool) -> Any:
        if self.driver == "duckdb":
            return DuckDBCursor(self.connection)
        if stream and self.driver in ("psycopg", "psycopg2"):
            return self.connection.cursor(name="sensor")
        if stream and self.driver in ("MySQLdb", "pymysql"):
            return self.connection.cursor(importlib.import_module(f"{self.driver}.cursors").SSCursor)
        return self.connection.cursor()

    def _batches(self, cursor: Any, rows: Any, width: int) -> Iterator[Sequence[Sequence[Any]]]:
        while rows:
            if isinstance(rows[0], Mapping):  # The connection asks for a dict cursor.
                rows = [tuple(row.values()) for row in rows]
                if len(rows[0]) < width:
                    raise ConfigurationError(SAME_NAME)
            yield rows
            self._raise_if_cancelled()
            rows = cursor.fetchmany(_BATCH)

    def _raise_if_cancelled(self) -> None:
        """Stop a read that has been cancelled. This ends its thread even if the driver cannot cancel a query."""
        if self._cancelled:
            raise PassingFault("the read was cancelled")


class _Settings(Connection):
    """
    A copy of an Airflow connection whose secrets have been masked already, with some defaults added to its extra.

    Airflow's own class masks the secrets again at each use of its extra, which takes a message to the task's
    supervisor.
    """

    @classmethod
    def of(cls, connection: Connection) -> _Settings:
        extra: dict[str, Any] = _LIBPQ_TIMES if connection.conn_type == "postgres" else {}
        if connection.conn_type == "sqlite" and "?" not in (connection.host or ""):
            extra = {"mode": "rw"}  # Otherwise SQLite creates a missing file.
        extra = extra | connection.extra_dejson
        fields = ("conn_id", "conn_type", "host", "schema", "login", "password", "port")
        return cls(**{name: getattr(connection, name) for name in fields}, extra=json.dumps(extra) if extra else None)

    @property
    def extra_dejson(self) -> dict[str, Any]:
        return dict(json.loads(self.extra or "{}"))


def _started(function: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=contextvars.copy_context().run, args=[function], name="sensor-sql", daemon=True)
    thread.start()
    return thread


def _close(handle: Any) -> None:
    """Close a cursor or a connection, if there is one. An error here must not hide the result or an earlier error."""
    with contextlib.suppress(Exception):
        handle.close()

"""
Parses a local path or a store's URL, opens its file system, and sorts its errors into transient and fatal.

The file sensors and ``ChecksumDiffSensor`` use it. A store is a disk, an object store or an SFTP server, and a session
is a file system that has logged in to a store. The Airflow connection is read again at each ``open``, so an edit of the
credentials starts a new session. ``open`` masks the connection's secrets in the errors that it raises.
"""

from __future__ import annotations

import contextlib
import errno
import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from airflow_provider_sensors.common.connections import get_connection
from airflow_provider_sensors.common.errors import ConfigurationError, PassingFault, SensorError
from airflow_provider_sensors.common.redaction import leaves, masked

if TYPE_CHECKING:
    from airflow.sdk import Connection, ObjectStoragePath
    from fsspec import AbstractFileSystem

# urlsplit would not do, because "?" and "#" are ordinary characters in a folder's or an object's name.
_URL = re.compile(r"(?P<scheme>[A-Za-z][\w+.-]*)://(?:(?P<conn_id>[^/]*)@)?(?P<path>.*)", re.DOTALL)
#: Maps each URL scheme that is an alias to its kind of store. Any other scheme is its own kind.
_KINDS = {"local": "file", "s3a": "s3", "s3n": "s3", "gcs": "gs", "abfss": "abfs", "adl": "abfs", "ssh": "sftp"}
#: Seconds for a request that carries little content.
REQUEST_TIMEOUT = 60
#: How many requests one store gets at a time.
PARALLEL_REQUESTS = 32
#: How many channels one SFTP connection opens. OpenSSH allows ten by default.
SFTP_CHANNELS = 8
#: The names of a connection's extra fields that may hold a secret.
_SECRET_FIELD = re.compile("key|secret|token|pass|credential|connection_string", re.IGNORECASE)
#: The open sessions by ``Storage._key``, each with the connection settings that it was made from. The sensors of a
#: process share them, because a session is slow to start. Only sessions that have a ``conn_id`` are shared.
_shared: dict[tuple[object, ...], tuple[str | None, AbstractFileSystem]] = {}


def location_text(location: str | os.PathLike[str] | ObjectStoragePath) -> str:
    """
    Return a path object as text that keeps its connection, as in ``s3://conn_id@bucket/key``.

    Anything else, such as an ``XComArg``, is returned as it is. Sensors call this before they build a hook.
    """
    return str(location) if isinstance(location, os.PathLike) or hasattr(location, "samestore") else location


class Storage:
    """
    One file or folder in a store. Building the object does no I/O. Keep it between polls to reuse its session.

    :param location: A local path, or a URL such as ``s3://bucket/key`` or ``s3://conn_id@bucket/key``.
    :param conn_id: The store's connection. It takes precedence over a connection in the URL.
    :param beside: Another location. If this one names no connection and is in the same kind of store, it gets the
        connection of ``beside``. A URL that names another Azure account does not.
    """

    def __init__(
        self,
        location: str | os.PathLike[str] | ObjectStoragePath,
        conn_id: str | None = None,
        beside: Storage | None = None,
    ) -> None:
        text = location_text(location)
        if not isinstance(text, str) or not text.strip() or "\0" in text:
            raise ConfigurationError(f"Expected a path or a URL, but got {text!r}.")
        url = _URL.fullmatch(text)
        if url and ":" in (url["conn_id"] or ""):
            raise ConfigurationError("The URL holds a password. Keep it in a connection, and name that in conn_id.")
        self.scheme = url["scheme"].lower() if url else "file"
        #: The kind of store, such as "file", "s3", "gs", "abfs" or "sftp".
        self.kind = _KINDS.get(self.scheme, self.scheme)
        self.is_local = self.kind == "file"
        if conn_id and not url:
            raise ConfigurationError(
                f"conn_id is set, but {text!r} is a local path. Write it as a URL, such as s3://bucket/folder."
            )
        path = url["path"] if url else text
        user = url and url["conn_id"]
        self._azure_host: str | None = None
        host, _, inside = path.partition("/")
        # In Azure's container@account.host form, the part before "@" is no connection. A dot shows that form, because a
        # container's name has none.
        if self.kind == "abfs" and user and "." in host:
            self._azure_host, path, user = host.lower(), f"{user}/{inside}", None
        is_alike = beside and beside.kind == self.kind and self._azure_host in (None, beside._azure_host)
        inherited = beside.conn_id if beside and is_alike else None
        self.conn_id: str | None = None if self.is_local else conn_id or user or inherited
        if self.kind == "sftp":  # As in Airflow, the URL's host is ignored, and the connection names the server.
            if not self.conn_id:
                raise ConfigurationError(f"{text!r} needs conn_id, as only the connection says where the server is.")
            path = f"/{inside}"
        #: The location as the file system takes it: an absolute path, or the bucket and the key.
        self.path = os.path.abspath(os.path.expanduser(path)) if self.is_local else path.rstrip("/")
        #: The location as a local path or a URL that keeps the ``conn_id``. Cursors store it as the name of their
        #: source, so a change of its spelling makes every sensor's source look edited.
        self.url = self.path
        if self._azure_host and not self.conn_id:
            self.url = f"{self.scheme}://{self.path.partition('/')[0]}@{self._azure_host}/{inside}".rstrip("/")
        elif not self.is_local:
            self.url = f"{self.scheme}://{f'{self.conn_id}@' if self.conn_id else ''}{self.path}"
        #: Put this before a file's name to get the file's local path, or its URL without the ``conn_id``.
        self.prefix = f"{self.scheme}://{self.path}/" if self.conn_id else os.path.join(self.url, "")
        self._connection: Connection | None = None
        self._filesystem: AbstractFileSystem | None = None
        self._settings: str | None = None
        #: Whether the last ``open`` logged in anew, and did not go on with its own session or a shared one.
        self._has_new_session = False

    @contextlib.contextmanager
    def open(self) -> Iterator[tuple[AbstractFileSystem, str]]:
        """
        Yield the file system and the path on it, with nothing cached and the connection as it is now.

        Keep only I/O inside the block: any error from there is blamed on the store. ``ls``, ``info``, ``exists``
        and ``cat_file`` take a ``timeout`` in seconds.

        :raises ConfigurationError: If the connection or the provider is missing, or a new session is denied access.
        :raises PassingFault: For any other error, a missing file or folder included.
        """
        self._has_new_session = False
        try:
            yield self._connect(), self.path
        except (PassingFault, SensorError):
            raise
        except Exception as error:
            self._filesystem = None
            if not isinstance(error, FileNotFoundError):
                self.disconnect()
            # A session's token may simply have run out. So access counts as denied only in a new session.
            explained = self.explain(error, may_be_stale=not (self._has_new_session or self.is_local))
            try:
                raise explained from None
            finally:
                explained.__context__ = None  # A client's own error may quote a key.

    def explain(self, error: Exception, may_be_stale: bool = False) -> Exception:
        """
        Return the ``PassingFault`` or ``ConfigurationError`` to raise in the place of ``error``.

        :param may_be_stale: The session is old and its token may have expired, so even denied access is transient.
        """
        cause = self.describe(error)
        if isinstance(error, FileNotFoundError):
            return PassingFault(f"{self.url} does not exist" + ("" if self.is_local else f" ({cause})"))
        if _is_lasting(error) and not may_be_stale:
            return ConfigurationError(f"Cannot read {self.url}: {cause}")
        return PassingFault(f"{self.url}: {cause}")

    def describe(self, error: Exception) -> str:
        """Return an error's message without the connection's secrets, which Airflow masks only in part."""
        text = describe_error(error)
        if connection := self._connection:
            fields = [("password", connection.password), *leaves(connection.extra_dejson)]
            for secret in [str(value) for name, value in fields if value and _SECRET_FIELD.search(name)]:
                # A message may quote one line of a key, or one field of a connection string.
                for part in secret, *re.findall(r"[\w+/%-]{16,}", secret):
                    text = text.replace(part, "***") if len(part) > 4 else text
        return masked(text)

    def close(self) -> None:
        """Drop this object's file system. A session that is not shared then closes its network connections."""
        self._filesystem = None

    def disconnect(self) -> None:
        """Drop the session, even if it is shared, so that the next ``open`` does not reuse it."""
        self._filesystem = None
        _shared.pop(self._key, None)

    @property
    def _key(self) -> tuple[object, ...]:
        return os.getpid(), self.scheme, self.login

    @property
    def login(self) -> tuple[str | None, str | None]:
        """What decides the credentials. Two folders in the same kind of store share credentials if this is equal."""
        return self.conn_id, self._azure_host

    def settings(self) -> str | None:
        """Read the connection again, and return its settings as text, secrets included. None means no connection."""
        self._connection = get_connection(self.conn_id) if self.conn_id else None
        return self._connection.as_json() if self._connection else None

    def _connect(self) -> AbstractFileSystem:
        settings = self.settings()
        if self._filesystem is None or settings != self._settings:
            shared_settings, filesystem = _shared.get(self._key, (None, None))
            if filesystem is None or settings != shared_settings:
                self._has_new_session = True
                filesystem = self._new_filesystem()
                if not filesystem.async_impl:
                    from airflow_provider_sensors.common.storage.blocking import BlockingStore

                    # A synchronous file system is not shared, because it may not be thread-safe.
                    filesystem = BlockingStore(filesystem)
                elif self.conn_id:
                    _shared[self._key] = settings, filesystem
            self._filesystem, self._settings = filesystem, settings
        self._filesystem.invalidate_cache()
        return self._filesystem

    def _new_filesystem(self) -> AbstractFileSystem:
        from airflow_provider_sensors.common.storage.providers import new_filesystem  # Parsing a DAG needs no fsspec.

        return new_filesystem(self.scheme, self.kind, *self.login)


def describe_error(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def _is_lasting(error: Exception) -> bool:
    """Say whether trying again cannot help."""
    if isinstance(error, PermissionError | NotADirectoryError | IsADirectoryError | ImportError):
        return True
    # gcsfs and adlfs raise errors of their own, which carry the HTTP status; botocore's have only their names.
    status = getattr(error, "status_code", None) or getattr(error, "code", None)
    return (
        status in (401, 403)
        or getattr(error, "errno", None) in (errno.ELOOP, errno.ENAMETOOLONG)
        or type(error).__name__ in ("NoCredentialsError", "PartialCredentialsError", "ParamValidationError")
        or str(error).startswith("Forbidden")
    )

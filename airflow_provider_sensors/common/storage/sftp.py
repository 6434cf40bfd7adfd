"""
A small SFTP file system for ``Storage``, which logs in through Airflow's ``SSHHook``.

It lists and reads files, and lends paramiko's client to the code that moves files. All threads share one SSH
connection, and each borrows a channel of its own. A login that cannot succeed until someone fixes the connection raises
``PermissionError``, which ``Storage`` treats as fatal.
"""

from __future__ import annotations

import contextlib
import queue
import re
import stat
import threading
import weakref
from collections.abc import Iterator
from typing import Any

import paramiko
from airflow.providers.ssh.hooks.ssh import SSHHook

from airflow_provider_sensors.common.storage.client import SFTP_CHANNELS

#: Seconds for which the server may be silent.
_TIMEOUT = 60
_TYPES = {stat.S_IFDIR: "directory", stat.S_IFREG: "file", stat.S_IFLNK: "link"}
#: Matches the messages of a login that was interrupted and may be tried again. paramiko raises the same class of error
#: for a login that was refused.
_CUT_SHORT = re.compile("protocol banner|existing session|Negotiation failed|timeout|shut down|not active")


class SftpFiles:
    """The part of an fsspec file system that sensors use."""

    protocol = "sftp"

    def __init__(self, conn_id: str) -> None:
        client = _log_in(conn_id)
        weakref.finalize(self, client.close)
        self._transport = client.get_transport()
        self._idle: queue.LifoQueue[Any] = queue.LifoQueue()
        self._unopened = threading.Semaphore(SFTP_CHANNELS - 1)
        self._idle.put(self._open_channel())

    @contextlib.contextmanager
    def channel(self) -> Iterator[Any]:
        """Lend an ``SFTPClient``. If all are in use and no more can be opened, wait until one is returned."""
        channel = None
        if self._idle.empty() and self._unopened.acquire(blocking=False):
            with contextlib.suppress(paramiko.SSHException):  # The server allows no more channels.
                channel = self._open_channel()
        channel = channel or self._idle.get(timeout=10 * _TIMEOUT)
        try:
            if channel.sock.closed:
                channel = self._open_channel()
            yield channel
        except (TimeoutError, paramiko.SSHException):
            # Half an answer may have been read, so the channel cannot be reused.
            channel.close()
            raise
        finally:
            self._idle.put(channel)

    def _open_channel(self) -> Any:
        session = self._transport.open_session(timeout=_TIMEOUT)
        session.settimeout(_TIMEOUT)
        session.invoke_subsystem("sftp")
        return _Channel(session)

    def invalidate_cache(self, path: str | None = None) -> None:
        """Nothing is cached."""

    def ls(self, path: str, detail: bool = True) -> list[Any]:
        with self.channel() as channel:
            entries = channel.listdir_attr(_encoded(path))
            found = [_entry(channel, f"{path.rstrip('/')}/{each.filename}", each) for each in entries]
        return [info if detail else info["name"] for info in found if info]

    def info(self, path: str) -> dict[str, Any]:
        with self.channel() as channel:
            return _info(channel, path, channel.stat(_encoded(path)))

    def cat_file(self, path: str, start: int = 0, end: int | None = None) -> bytes:
        with self.channel() as channel, channel.open(path, "rb") as file:
            file.seek(start)
            # Without a prefetch, each piece is requested only after the last has arrived. RemoteFolder asks for one
            # byte more than the file's size, so the prefetch stops a byte before ``end``.
            if end is None or end > file.MAX_REQUEST_SIZE:
                file.prefetch(end and end - 1)
            return bytes(file.read(None if end is None else end - start))


class _Channel(paramiko.SFTPClient):  # type: ignore[misc]
    def _request(self, *arguments: Any) -> Any:
        """Decode a name that is not UTF-8 with surrogates, like ``os.listdir``. paramiko would fail the listing."""
        kind, message = super()._request(*arguments)
        message.get_text = lambda: message.get_string().decode(errors="surrogateescape")
        return kind, message


def _log_in(conn_id: str) -> Any:
    """:raises PermissionError: If trying again cannot help."""
    try:
        hook = SSHHook(conn_id, keepalive_interval=15)  # SFTPHook is this class, with methods for files.
        extra = hook.get_connection(conn_id).extra_dejson
        # SSHHook would use the password as the key file's passphrase. SFTPHookAsync accepts these two fields instead.
        if hook.key_file and (passphrase := extra.get("private_key_passphrase") or extra.get("passphrase")):
            hook.pkey, hook.key_file = paramiko.PKey.from_path(hook.key_file, passphrase.encode()), None
    except Exception as error:
        raise PermissionError(f"the connection {conn_id!r} cannot be used: {error}") from None
    if extra.get("no_host_key_check") is None and extra.get("ignore_hostkey_verification") is None:
        hook.no_host_key_check = False  # Older releases of the provider trust any server by default.
    hook.conn_timeout, hook.conn_retry_attempts = hook.conn_timeout or _TIMEOUT, 1
    try:
        return hook.get_conn()
    except (FileNotFoundError, IsADirectoryError) as error:
        raise PermissionError(f"the key_file of {conn_id!r} cannot be opened: {error.strerror}") from None
    except (paramiko.SSHException, ValueError) as error:
        if _CUT_SHORT.search(str(error)):
            raise
        advice = "Check the connection's login, its password or key, and its host_key."
        raise PermissionError(f"{str(error).rstrip('.')}. {advice}") from None


def _entry(channel: Any, path: str, listed: Any) -> dict[str, Any] | None:
    """Describe a listed file, and ask for any attribute that the listing omits. Return None if the file has gone."""
    if not stat.S_IFMT(listed.st_mode or 0) or None in (listed.st_size, listed.st_mtime):
        try:
            listed = channel.lstat(_encoded(path))
        except FileNotFoundError:
            return None
        except PermissionError:  # One entry must not fail the listing of the others.
            pass
    return _info(channel, path, listed)


def _info(channel: Any, path: str, found: Any) -> dict[str, Any]:
    kind = stat.S_IFMT(found.st_mode or 0) or _kind_by_opening(channel, path)
    return {"name": path, "type": _TYPES.get(kind, "other"), "size": found.st_size, "mtime": found.st_mtime}


def _kind_by_opening(channel: Any, path: str) -> int:
    """Tell a folder from a file by trying to list it. This is for servers that report no file mode."""
    try:
        channel.listdir(_encoded(path))
    except TimeoutError:
        raise
    except OSError:
        return stat.S_IFREG
    return stat.S_IFDIR


def _encoded(path: str) -> bytes:
    return path.encode(errors="surrogateescape")

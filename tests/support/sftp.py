"""Real SFTP servers on loopback, for a folder or for a bucket, with Airflow connections for them."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import json
import os
import shutil
import socket
import threading
from collections.abc import Iterator
from pathlib import Path

import asyncssh

from tests.support.servers import Server, free_port, program, until


class SftpServer:
    """``with SftpServer(folder) as sftp:`` serves ``folder`` as ``/``, from a thread of this process."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._loop = folder, asyncio.new_event_loop()
        self._clients: list[asyncssh.SSHServerConnection] = []
        #: While this is set, no listing is answered.
        self.hangs = False
        self.host_key = asyncssh.generate_private_key("ssh-ed25519")
        #: A key that may log in.
        self.user_key = asyncssh.generate_private_key("ssh-ed25519")
        #: How many channels one connection may open.
        self.max_channels = 10
        #: A rename is "atomic", is "refused", or "copies" the file to a new time and then deletes the original.
        self.rename = "atomic"
        #: How many of the next renames fail halfway through their copy.
        self.broken_renames = 0
        #: The attributes that a listing leaves out, and those that the answer for one file leaves out.
        self.unlisted: tuple[str, ...] = ()
        self.untold: tuple[str, ...] = ()
        #: No file whose name holds this text is opened, or answered for, while it is set.
        self.stuck: bytes | None = None
        self._seconds = itertools.count(15 * 10**8)

    def __enter__(self) -> SftpServer:
        asyncssh.set_log_level("WARNING")
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._listener = asyncio.run_coroutine_threadsafe(self._listen(), self._loop).result()
        return self

    def __exit__(self, *error: object) -> None:
        self._loop.call_soon_threadsafe(self._listener.close)
        self.hang_up()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    def connection(self, password: str | None = "test-password", **extra: object) -> str:
        """Return a connection to this server, as the JSON that ``AIRFLOW_CONN_...`` takes."""
        return _connection(self._listener.get_port(), self.host_key, password, **extra)

    def hang_up(self) -> None:
        async def abort() -> None:
            while self._clients:
                (client := self._clients.pop()).abort()
                await client.wait_closed()

        asyncio.run_coroutine_threadsafe(abort(), self._loop).result()

    async def _listen(self) -> asyncssh.SSHAcceptor:
        return await asyncssh.listen(
            "127.0.0.1", 0, server_factory=lambda: _Login(self), server_host_keys=[self.host_key]
        )


class _Login(asyncssh.SSHServer):
    def __init__(self, server):
        self._server, self._channels = server, 0

    def connection_made(self, connection):
        self._server._clients.append(connection)

    def password_auth_supported(self):
        return True

    def validate_password(self, username, password):
        return password == "test-password"

    def public_key_auth_supported(self):
        return True

    def validate_public_key(self, username, key):
        return key.public_data == self._server.user_key.public_data

    def session_requested(self):
        self._channels += 1
        if self._channels > self._server.max_channels:
            return False
        return asyncssh.stream.SSHServerStreamSession(None, lambda channel: _Files(channel, self._server), 3)


class _Files(asyncssh.SFTPServer):
    def __init__(self, channel, server):
        super().__init__(channel, chroot=bytes(server._folder))
        self._owner = server

    async def scandir(self, path):
        while self._owner.hangs:
            await asyncio.sleep(0.05)
        async for name in super().scandir(path):
            name.attrs = _without(name.attrs, self._owner.unlisted + self._owner.untold)
            yield name

    def stat(self, path):
        return _without(asyncssh.SFTPAttrs.from_local(super().stat(path)), self._owner.untold)

    def lstat(self, path):
        return _without(asyncssh.SFTPAttrs.from_local(super().lstat(path)), self._owner.untold)

    async def open(self, path, flags, attributes):
        while self._owner.stuck and self._owner.stuck in path:
            await asyncio.sleep(0.05)
        return super().open(path, flags, attributes)

    def rename(self, path, target):
        owner = self._owner
        if owner.rename == "atomic":
            return super().rename(path, target)
        if owner.rename == "refused":
            raise asyncssh.SFTPOpUnsupported("Renaming is not allowed")
        copy = shutil.copyfile(self.map_path(path), self.map_path(target))
        if owner.broken_renames:
            owner.broken_renames -= 1
            os.truncate(copy, 1)
            raise asyncssh.SFTPFailure("The copy was interrupted")
        os.utime(copy, (next(owner._seconds),) * 2)
        return self.remove(path)


def _without(attributes, names):
    for name in names:
        setattr(attributes, name, None)
    return attributes


@contextlib.contextmanager
def rclone_sftp(endpoint: str, bucket: str, home: Path) -> Iterator[str]:
    """Run ``rclone serve sftp`` in front of a bucket at an S3 ``endpoint``, and yield a connection to it."""
    port, key = free_port(), asyncssh.generate_private_key("ssh-ed25519")
    key.write_private_key(home / "host_key")
    command = [program("rclone", package="rclone"), "serve", "sftp", f":s3:{bucket}", f"--addr=127.0.0.1:{port}"]
    command += ["--user=tester", "--pass=test-password", f"--key={home / 'host_key'}", "--dir-cache-time=0s"]
    command += ["--s3-provider=Other", f"--s3-endpoint={endpoint}", "--s3-region=us-east-1"]
    command += ["--s3-access-key-id=test-key-id", "--s3-secret-access-key=test-secret-key"]
    server = Server(command, home / "rclone.log", env={"HOME": str(home), "AWS_EC2_METADATA_DISABLED": "true"})

    def listens() -> bool:
        server.check()
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    server.start()
    try:
        until(listens, "rclone", every=0.05)
        yield _connection(port, key, "test-password")
    finally:
        server.kill()


def _connection(port: int, server_key: asyncssh.SSHKey, password: str | None, **extra: object) -> str:
    extra = {"host_key": server_key.export_public_key().decode(), "look_for_keys": False} | extra
    extra = {name: value for name, value in extra.items() if value is not None}
    place = {"host": "127.0.0.1", "port": port}
    return json.dumps({"conn_type": "sftp", "login": "tester", "password": password, "extra": extra, **place})

"""A real SFTP server on loopback that serves one folder, with an Airflow connection for it."""

from __future__ import annotations

import asyncio
import json
import threading
from pathlib import Path

import asyncssh


class SftpServer:
    """``with SftpServer(folder) as sftp:`` serves ``folder`` as ``/``, from a thread of this process."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._loop = folder, asyncio.new_event_loop()
        self._clients: list[asyncssh.SSHServerConnection] = []
        #: While this is set, no listing is answered.
        self.hangs = False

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

    def connection(self, password: str = "test-password") -> str:
        """Return a connection to this server, as the JSON that ``AIRFLOW_CONN_...`` takes."""
        place = {"host": "127.0.0.1", "port": self._listener.get_port()}
        return json.dumps({"conn_type": "sftp", "login": "tester", "password": password, **place})

    def hang_up(self) -> None:
        async def abort() -> None:
            while self._clients:
                (client := self._clients.pop()).abort()
                await client.wait_closed()

        asyncio.run_coroutine_threadsafe(abort(), self._loop).result()

    async def _listen(self) -> asyncssh.SSHAcceptor:
        server = self

        class Login(asyncssh.SSHServer):
            def connection_made(self, connection):
                server._clients.append(connection)

            def password_auth_supported(self):
                return True

            def validate_password(self, username, password):
                return password == "test-password"

        class Files(asyncssh.SFTPServer):
            async def scandir(self, path):
                while server.hangs:
                    await asyncio.sleep(0.05)
                async for name in super().scandir(path):
                    yield name

        return await asyncssh.listen(
            "127.0.0.1",
            0,
            server_factory=Login,
            server_host_keys=[asyncssh.generate_private_key("ssh-ed25519")],
            sftp_factory=lambda channel: Files(channel, chroot=bytes(self._folder)),
        )

"""A real PostgreSQL on loopback, in a scratch folder.

with Postgres() as postgres:
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", postgres.uri)
    postgres.sql("create table jobs (id int, state text)")
"""

from __future__ import annotations

import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Self

import psycopg

from tests.support.servers import Server, free_port, program, until


class Postgres:
    """Uses the machine's PostgreSQL programs, or else conda-forge's. Under root it runs as ``nobody``."""

    host = "127.0.0.1"
    user = "postgres"
    database = "postgres"

    def __init__(self, folder: Path | None = None) -> None:
        """:param folder: A folder to use and keep, with its data."""
        self.port, self._kept = free_port(), folder
        is_created = folder and (folder / "password").exists()
        self.password = (folder / "password").read_text() if is_created else secrets.token_hex(8)
        self.uri = f"postgresql://{self.user}:{self.password}@{self.host}:{self.port}/{self.database}"

    def __enter__(self) -> Self:
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        initdb = program("initdb", package="postgresql", also_in=debian).resolve()
        self._folder = self._kept or Path(tempfile.mkdtemp(prefix="sensors-postgres-"))
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        try:
            self._create(initdb)
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if hasattr(self, "_server"):
            self.stop()
        if not self._kept:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _create(self, initdb: Path) -> None:
        popen: dict[str, Any] = {"cwd": self._folder}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(self._folder, nobody.pw_uid, nobody.pw_gid)
            popen |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        password = self._folder / "password"
        password.write_text(self.password)
        password.chmod(0o644)
        options = ["--auth=password", "--pwfile=password", "--encoding=UTF8", "--locale=C", "--no-sync"]
        if not (self._folder / "data").exists():
            subprocess.run(
                [initdb, "-D", "data", "-U", self.user, *options], check=True, stdout=subprocess.PIPE, **popen
            )
        settings = [f"--listen_addresses={self.host}", f"--port={self.port}", "--unix_socket_directories="]
        tuning = ["--fsync=off", "--max_connections=200"]
        command = [initdb.with_name("postgres"), "-D", "data", *settings, *tuning]
        self._server = Server(command, self._folder / "postgres.log", **popen)

    def start(self) -> None:
        self._server.start()
        until(self._answers, "PostgreSQL", timeout=60, every=0.05)

    def stop(self) -> None:
        """Shut down without waiting for clients. ``start()`` brings the data back, on the same port."""
        self._server.stop(signal.SIGINT)

    def _answers(self) -> bool:
        self._server.check()
        try:
            return bool(self.sql("select 1"))
        except psycopg.OperationalError:
            return False

    def connect(self) -> psycopg.Connection:
        return psycopg.connect(self.uri, autocommit=True)

    def sql(self, statement: str, parameters: Any = None) -> list[tuple[Any, ...]]:
        """Run and commit a statement, and return its rows."""
        with self.connect() as connection:
            cursor = connection.execute(statement, parameters)
            return cursor.fetchall() if cursor.description is not None else []


OTHER_CLIENTS = "FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"


def delete_cursors(server):
    tables = server.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'change_sensors'")
    if deletions := [f"DELETE FROM change_sensors.{table}" for (table,) in tables if table != "format"]:
        server.sql("; ".join(["SET lock_timeout = '10s'", *deletions]))

"""
Runs the child processes of a Pixi sensor, such as pixi and the runner, and logs their output with secrets masked.

Each command runs under a "keeper" (``scripts/keeper.py``), which is joined to this process by a socket, the "lifeline".
The keeper kills the command and its descendants when the lifeline closes, so they end even if this process is killed. A
``Deadline`` bounds each wait for a command, and lets another thread interrupt it.
"""

from __future__ import annotations

import contextlib
import json
import logging
import os
import socket
import subprocess
import sys
import time
from collections import deque
from multiprocessing.connection import wait as readable
from pathlib import Path

import psutil

from airflow_provider_sensors.common.errors import SensorError
from airflow_provider_sensors.common.plain import one_line
from airflow_provider_sensors.compat.sdk import redact
from airflow_provider_sensors.sources.pixi.scripts.keeper import kill_descendants
from airflow_provider_sensors.sources.pixi.variables import Variables

SCRIPTS = Path(__file__).with_name("scripts")
#: A longer line of output is logged in pieces.
_LONGEST_LINE = 65536
#: A blocked step notices an interruption after at most this many seconds.
_TICK = 0.05

log = logging.getLogger("airflow.task.pixi")


class Deadline:
    """
    Says when the current step, such as an installation or a call of the function, has to end.

    One object is shared by all that a check waits for. Call ``allow`` before the first ``tick``.
    """

    #: Another thread or a signal handler sets this. It stays set.
    interrupted = False

    def allow(self, seconds: float, overdue: Exception) -> None:
        """Start a step, which ends with the error ``overdue`` if it takes longer than ``seconds``."""
        self._end, self._overdue = time.monotonic() + seconds, overdue

    def tick(self) -> float:
        """Raise an error if the step has to end. Otherwise return the seconds to block for before asking again."""
        if self.interrupted:
            raise SensorError("The poke was stopped from outside.")
        if time.monotonic() > self._end:
            raise self._overdue
        return _TICK


class Process:
    """
    A command whose output goes to the log. Closing it kills the command and all that it started.

    :param variables: All of the command's environment variables.
    :param folder: The command's working directory.
    :param inherited: File descriptors that the command inherits.
    :param stdout: The descriptor that takes the command's standard output. It must be in ``inherited``, except for the
        default, 2, which leads to the log.
    :param scratch: A folder to remove when the command ends, even if this process has been killed by then.
    """

    def __init__(
        self,
        command: list[str],
        variables: Variables,
        folder: Path,
        inherited: list[int],
        stdout: int = 2,
        scratch: str = "",
    ) -> None:
        self.variables = variables
        self.last_lines: deque[str] = deque(maxlen=60)
        self._unfinished_line = b""
        #: On this socket, the keeper gets the command and sends back its exit code. When the socket closes, the keeper
        #: kills the command.
        self._lifeline, theirs = socket.socketpair()
        with theirs:
            self._keeper = subprocess.Popen(
                [sys.executable, "-I", "-S", SCRIPTS / "keeper.py"],
                stdin=theirs.fileno(),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                cwd=folder,
                pass_fds=inherited,
                start_new_session=True,
            )
        assert self._keeper.stdout
        self._output = self._keeper.stdout
        os.set_blocking(self._output.fileno(), False)
        import_path = list(filter(os.path.isabs, map(str, sys.path)))
        self._lifeline.sendall(json.dumps([command, variables, stdout, scratch, import_path]).encode() + b"\n")

    def wait(self, deadline: Deadline, *others: socket.socket) -> int:
        """
        Wait for the command to end, and return its exit code. The code is negative if a signal killed the command.

        If a code arrives on one of ``others`` first, return that code and leave the command running.
        """
        while True:
            ready = readable([self._output.fileno(), self._lifeline, *others], deadline.tick())
            answered = [each for each in (self._lifeline, *others) if each in ready]
            self._log_output(to_the_end=bool(answered))
            if self._lifeline in answered:
                return self._reap() or int(self._lifeline.recv(16))
            if answered:
                return int(answered[0].recv(16))

    def has_ended(self) -> bool:
        return bool(readable([self._lifeline], 0))

    def stop(self) -> None:
        """Have the keeper kill everything, and do not wait for that. Any thread may call this."""
        with contextlib.suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self.stop()
        with self._lifeline, self._output:
            if readable([self._lifeline], 5):  # Do not wait for ever for a process that is stuck in the kernel.
                self._reap()
                self._log_output(to_the_end=True)

    def _reap(self) -> int:
        """Return the keeper's own exit code. If the keeper has been killed, kill the processes that it kept."""
        if self._keeper.returncode is None and self._keeper.wait():
            for pid in psutil.pids():
                with contextlib.suppress(OSError, psutil.Error):
                    if os.getsid(pid) == self._keeper.pid:
                        kill_descendants(pid)
                        psutil.Process(pid).kill()
        return self._keeper.returncode

    def _log_output(self, to_the_end: bool) -> None:
        # One read empties the pipe, so a process that never stops writing cannot hold the wait here.
        with contextlib.suppress(BlockingIOError):
            self._unfinished_line += os.read(self._output.fileno(), 1 << 20)
        *lines, rest = self._unfinished_line.split(b"\n")
        if rest and (to_the_end or len(rest) > _LONGEST_LINE):
            lines, rest = [*lines, rest], b""
        self._unfinished_line = rest
        for line in lines:
            text = str(redact(line.decode(errors="replace"))).rstrip().expandtabs()
            self.last_lines.append(one_line(text))
            log.info("%s", one_line(text, len(text)))

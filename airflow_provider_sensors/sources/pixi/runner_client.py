"""
Starts ``scripts/runner.py`` in a Pixi environment, and asks it to call the user's function for ``PixiCheck``.

The two processes share a temporary file, the "mailbox", and a control socket. The mailbox carries the job to the runner
once, and then carries back the JSON report of each call, or "poke". A byte on the socket asks for a poke, and the
runner answers with the poke's exit code.
"""

from __future__ import annotations

import contextlib
import json
import socket
import tempfile
from pathlib import Path
from typing import Any

from airflow_provider_sensors.common.errors import SensorError
from airflow_provider_sensors.sources.pixi.environment import python_of
from airflow_provider_sensors.sources.pixi.job import Job
from airflow_provider_sensors.sources.pixi.process import SCRIPTS, Deadline, Process
from airflow_provider_sensors.sources.pixi.scripts.runner import take_content
from airflow_provider_sensors.sources.pixi.variables import Variables

#: The most bytes that a poke's report may have.
MAX_RESULT = 32 << 20


class RunnerClient(Process):
    """Starts a runner, and asks it for pokes."""

    def __init__(self, job: Job, activated: Variables, folder: Path) -> None:
        # The file has no name, so nothing is left behind and no other process finds it.
        self._mailbox = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._mailbox.write(json.dumps(vars(job)).encode())
        self._control, theirs = socket.socketpair()
        with theirs:
            shared = [self._mailbox.fileno(), theirs.fileno()]
            command = [str(python_of(activated)), "-u", f"{SCRIPTS}/runner.py", *map(str, shared)]
            super().__init__(command, activated, folder, shared)

    def poke(self, deadline: Deadline) -> tuple[int, Any]:
        """Have the function called once, and return the exit code and the report. The report is {} if there is none."""
        self.last_lines.clear()
        with contextlib.suppress(ConnectionError):
            self._control.send(b"!")
        code = self.wait(deadline, self._control)
        if len(report := take_content(self._mailbox, MAX_RESULT + 1)) > MAX_RESULT:
            raise SensorError(f"The result has more than {MAX_RESULT >> 20} MiB. Store it, and return where it is.")
        try:
            return code, json.loads(report)
        except ValueError:  # The poke died before it had written its whole report.
            return code, {}

    def close(self) -> None:
        with self._mailbox, self._control:
            super().close()

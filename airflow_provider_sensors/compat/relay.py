"""
Runs a module in a child process of the triggerer, and relays the child's requests to Airflow.

A preview uses this to import a DAG file without leaving anything behind in the triggerer
(``admin/preview_trigger.py``). The triggerer calls ``run``, and the child calls ``serve``. Only the requests in
``_ALLOWED`` are relayed, so the child can read connections, Variables and assets' state, but cannot write them through
the Task SDK.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any

from airflow.sdk.exceptions import AirflowRuntimeError
from airflow.sdk.execution_time import comms, task_runner

_ALLOWED = (
    comms.GetAssetStateStoreByName,
    comms.GetConnection,
    comms.GetVariable,
    comms.GetVariableKeys,
    comms.MaskSecret,
)


async def run(module: str, argument: str) -> Any:
    """
    Run ``module`` in a child process, and return the result that it passes to ``serve``.

    The child gets ``argument`` as ``sys.argv[1]``. At the end, the child and its whole process group are killed.

    :raises EOFError: If the process ends without a result.
    """
    ours, theirs = Pipe()
    with ours:
        with theirs:
            child = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", module, argument, str(theirs.fileno())),
                pass_fds=[theirs.fileno()],
                env=os.environ | {"_AIRFLOW__REEXECUTED_PROCESS": "1"},  # Like a task, it gets no database.
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.DEVNULL,
                start_new_session=True,
            )
        try:
            # The first message that is not an allowed request is the child's result.
            while isinstance(message := await asyncio.to_thread(ours.recv), _ALLOWED):
                await asyncio.to_thread(ours.send, await _forward(message))
            return message
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
            await child.wait()


async def _forward(message: Any) -> Any:
    try:
        return await task_runner.SUPERVISOR_COMMS.asend(message)
    except AirflowRuntimeError as error:
        return error.error


def serve(work: Callable[[], dict[str, Any]]) -> None:
    """In the child, call ``work`` with the Task SDK's requests going to the parent, and send the parent the result."""
    parent = Connection(int(sys.argv[-1]))
    task_runner.SUPERVISOR_COMMS = _Relay(parent)  # type: ignore[assignment]
    parent.send(work())


class _Relay:
    def __init__(self, parent: Connection) -> None:
        self._parent, self._lock = parent, threading.Lock()

    def send(self, msg: Any) -> Any:
        if not isinstance(msg, _ALLOWED):
            raise RuntimeError(f"A preview cannot ask Airflow for {type(msg).__name__}.")
        with self._lock:
            self._parent.send(msg)
            return self._parent.recv()

    async def asend(self, msg: Any) -> Any:
        return self.send(msg)

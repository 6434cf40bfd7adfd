"""What all test servers share: a free port, a program to run, a process to stop, and waiting."""

from __future__ import annotations

import asyncio
import contextlib
import fcntl
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import psutil

ROOT = Path(__file__).parents[2]
T = TypeVar("T")


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def until(condition: Callable[[], T | None], what: str, timeout: float = 180, every: float = 0.5) -> T:
    """Call ``condition`` until it returns something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout:g} s for {what}.")
        time.sleep(every)
    return result


@contextlib.contextmanager
def locked(path: Path, mode: int = fcntl.LOCK_EX) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        fcntl.flock(file, mode)
        yield


def program(name: str, *, package: str, also_in: Sequence[Path] = ()) -> Path:
    """Find a program on this machine, or else install conda-forge's ``package`` into the project's tools."""
    if found := shutil.which(name, path=os.pathsep.join([*map(str, also_in), os.environ["PATH"]])):
        return Path(found)
    # Root runs PostgreSQL as another user, who may not be able to enter the checkout.
    tools = Path("/var/cache/airflow-provider-sensors") if os.geteuid() == 0 else ROOT / ".tools"
    prefix = tools / package
    with locked(tools / f"{package}.lock"):
        if not (prefix / "installed").exists():
            subprocess.run([sys.executable, "-m", __name__, package, prefix], cwd=ROOT, check=True)
            (prefix / "installed").touch()
    return prefix / "bin" / name


async def _install(package: str, prefix: str) -> None:
    import rattler

    records = await rattler.solve(["conda-forge"], [package], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)


def kill_tree(process: psutil.Process) -> None:
    """SIGKILL a process and all that it started, as the loss of its machine would."""
    family = []
    pending = [process]
    while pending:
        member = pending.pop()
        with contextlib.suppress(psutil.NoSuchProcess):
            member.suspend()  # so that it neither starts another child nor reports the death of one
            family.append(member)
            pending += member.children()
    for member in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            member.kill()


class Server:
    """A long-running command that writes to a log file and can be started again."""

    def __init__(self, command: Sequence[Any], log: Path, **popen: Any) -> None:
        self.command = [str(word) for word in command]
        self.log = log
        self.popen = popen
        self.process: psutil.Popen | None = None

    def start(self) -> None:
        with self.log.open("ab") as log:
            self.process = psutil.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=subprocess.STDOUT, **self.popen
            )

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def check(self) -> None:
        """Raise, with the end of the log, if the server has ended by itself."""
        if self.process is not None and not self.running:
            raise RuntimeError(f"{self.log.stem} ended:\n{self.log.read_text(errors='replace')[-4000:]}")

    def kill(self) -> None:
        if self.process is not None:
            kill_tree(self.process)
            self.process.wait()
            self.process = None

    def stop(self, by: signal.Signals = signal.SIGTERM, patience: float = 20) -> None:
        """Ask the server to end, and kill it if it does not."""
        if self.running:
            self.process.send_signal(by)
            with contextlib.suppress(psutil.TimeoutExpired):
                self.process.wait(patience)
        self.kill()


if __name__ == "__main__":
    asyncio.run(_install(*sys.argv[1:]))
    os._exit(0)  # Rattler's threads can crash an interpreter that is shutting down.

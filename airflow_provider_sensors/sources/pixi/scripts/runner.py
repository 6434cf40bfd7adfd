"""
Calls the user's function inside a Pixi environment, once for each byte that ``RunnerClient`` sends on a socket.

Each call, or "poke", runs in a fresh fork, so pokes share only the modules in ``preload``. If those modules make a fork
unsafe, the runner makes one call itself and exits. The script's arguments are two file descriptors: the "mailbox", a
file that has the job at the start and later each poke's report, and the socket, on which each poke's exit code goes
back.

This script may use only the standard library of Python 3.10.
"""

from __future__ import annotations

import atexit
import binascii
import contextlib
import gc
import io
import json
import os
import signal
import sys
import warnings
from collections.abc import Callable
from importlib import import_module
from operator import attrgetter
from types import CodeType, ModuleType
from typing import IO, Any, NoReturn

#: The seconds that a poke's exit handlers get once it has reported.
_EXIT_TIME = 1.0


class Runner:
    def __init__(self, job: dict[str, Any], mailbox: IO[bytes]) -> None:
        self.job, self.mailbox = job, mailbox
        self.function = job["function"]
        #: What the client is told of the current poke. It has "value" after a success, and "error" after an exception.
        self.report: dict[str, Any] = {}

    def start(self, control: int) -> None:
        """Do what all pokes share, and then serve them."""
        self.calling = load_file("sensor_calling", "../../../runtime/functions/calling.py")
        # Only a change sensor's job has a ``poll_timeout``. Its function can import the stand-in as this package.
        self.stand_in = self.job["poll_timeout"] is not None and load_file("airflow_provider_sensors", "stand_in.py")
        # A function that was given as "module:name" has no sources, and is imported at each poke.
        self.code = "sources" in self.function and self.calling.compiled(
            self.function["sources"], self.function["file"]
        )
        for module in self.job["preload"]:
            import_module(module)
        if not self.job["preload"] or may_fork():
            self.serve(control)
        print("The modules in preload cannot be forked safely here, so each poke starts a new Python.")
        self.poke()

    def serve(self, control: int) -> NoReturn:
        """Fork a poke for each byte on ``control``. After each poke, kill its process group and send its exit code."""
        gc.freeze()  # Otherwise each fork's garbage collector would touch, and so copy, all that has been imported.
        while os.read(control, 1):
            if not (child := os.fork()):
                os.close(control)
                os.setpgid(0, 0)
                if numpy_random := sys.modules.get("numpy.random"):
                    numpy_random.seed()  # Python seeds its own generator anew in a fork, and NumPy does not.
                self.report_and_exit(self.poke)
            status = os.waitpid(child, 0)[1]
            with contextlib.suppress(OSError):
                os.killpg(child, signal.SIGKILL)
            os.write(control, b"%d" % os.waitstatus_to_exitcode(status))
        os._exit(0)

    def poke(self) -> None:
        """Call the function, and put its result into the report."""
        if self.stand_in:
            self.report["value"] = self.stand_in.answer(self.call)
            return
        result = self.call()
        if type(result).__name__ == "PokeReturnValue":
            result = {"is_done": result.is_done, "xcom_value": result.xcom_value}
        if not (isinstance(result, dict) and result.keys() - {"xcom_value"} == {"is_done"}):
            result = {"is_done": result}
        done = bool(result["is_done"])
        self.report |= {"done": done, "value": encode(result.get("xcom_value") if done else None, self.job["pickled"])}

    def call(self) -> Any:
        module_name, _, name = self.function["name"].rpartition(":")
        function = attrgetter(name)(new_module("pixi_callable", self.code) if self.code else import_module(module_name))
        args, kwargs = decode(self.job["arguments"], self.job["pickled"])
        from_context = self.calling.wanted(function, args, self.job["context"])
        self.report["context_keys"] = [key for key in from_context if key not in kwargs]
        return self.calling.awaited(function(*args, **from_context | kwargs))

    def report_and_exit(self, step: Callable[[], None]) -> NoReturn:
        """Run ``step``, write the report, and exit without waiting for what the step has left running."""
        code, own_pid = 0, os.getpid()
        try:
            step()
        except SystemExit as stop:
            code = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
            if not isinstance(stop.code, int | None):
                print(stop.code, file=sys.stderr)
        except BaseException as error:
            self.report["error"], code = describe(error), 1
        try:
            if os.getpid() == own_pid:  # If the function has forked, its child gets here too.
                self.mailbox.write(json.dumps(self.report).encode())
                signal.signal(signal.SIGALRM, lambda *_: os._exit(code))
                signal.setitimer(signal.ITIMER_REAL, _EXIT_TIME)
                atexit._run_exitfuncs()
                flush_files()
            sys.stdout.flush()
        finally:
            os._exit(code & 0xFF)


def new_module(name: str, code: CodeType) -> Any:
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = code.co_filename
    exec(code, vars(module))
    return module


def load_file(name: str, relative_path: str) -> Any:
    """Import a file of this package, which is not on the environment's import path."""
    with open(path := os.path.join(os.path.dirname(__file__), relative_path), "rb") as file:
        return new_module(name, compile(file.read(), path, "exec"))


def take_content(mailbox: IO[bytes], limit: int = -1) -> bytes:
    """Return what the mailbox holds, and empty it."""
    mailbox.seek(0)
    content = mailbox.read(limit)
    mailbox.truncate(mailbox.seek(0))
    return content


def may_fork() -> bool:
    """
    Say whether this process has only one thread. Without /proc that is unknown, so the answer is no.

    A fork lacks the other threads, and might wait for them for ever.
    """
    if not os.path.isdir("/proc/self/task"):
        return False
    # A library that supports forking, as NumPy's OpenBLAS does, ends its threads at a fork. So fork once before
    # counting.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        os.waitpid(os.fork() or os._exit(0), 0)
    return len(os.listdir("/proc/self/task")) == 1


def flush_files() -> None:
    """Write out the files that are still open, as Python's own exit would. Skip pipes, which could block."""
    for file in gc.get_objects():
        if type(file) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with contextlib.suppress(OSError, ValueError):
                if file.seekable():
                    file.flush()


def encode(value: Any, pickled: bool, default: Callable[[Any], Any] | None = None) -> str:
    """Return arguments or a result as text."""
    if pickled:
        import pickle

        return binascii.b2a_base64(pickle.dumps(value, protocol=5)).decode()
    try:
        return json.dumps(value, default=default)
    except TypeError as error:
        raise TypeError(f'{error}. Convert it, or set serializer="pickle".') from None


def decode(text: str, pickled: bool) -> Any:
    if pickled:
        import pickle

        return pickle.loads(binascii.a2b_base64(text))
    return json.loads(text)


def describe(error: BaseException) -> list[str]:
    """Return an error's class, its message, and its traceback without the frames of this file."""
    import traceback

    kind, frames = type(error), error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename == __file__:
        frames = frames.tb_next
    name = f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
    return [name, str(error), "".join(traceback.format_exception(kind, error, frames))]


def main() -> None:
    sys.path[0] = os.getcwd()
    mailbox_descriptor, control = map(int, sys.argv[1:])
    del sys.argv[1:]
    os.set_inheritable(mailbox_descriptor, False)
    os.set_inheritable(control, False)
    mailbox = io.FileIO(mailbox_descriptor, "r+")
    runner = Runner(json.loads(take_content(mailbox)), mailbox)
    runner.report_and_exit(lambda: runner.start(control))


if __name__ == "__main__":
    main()

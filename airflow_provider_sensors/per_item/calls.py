"""
Calls a ``@task.per_item`` function for each item, in the calling thread, in a pool of threads or on an event loop.

Each call ends as a ``Call``, which has the item's outcome and its value or error. An exception fails or skips only its
own item, but a time-out of the task ends all calls. This module stores nothing, so both ``step.py`` and the test
harness can consume the calls.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import json
import threading
import traceback
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from itertools import islice, starmap
from typing import Any

import msgspec
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from airflow_provider_sensors.common.plain import one_line
from airflow_provider_sensors.common.redaction import error_line, masked
from airflow_provider_sensors.compat.sdk import serialize
from airflow_provider_sensors.cursor.model import BLOCKED, DONE, FAILED, SKIPPED

_TRACEBACK_LENGTH = 4_000


@dataclass(slots=True)
class Call:
    """One item's call. As a context manager, it turns what the call raises into an outcome."""

    #: The item's position in its chunk.
    position: int
    outcome: str = DONE
    value: Any = None
    error: str = ""
    traceback: str = ""
    #: The function has raised ``AirflowFailException``, which asks for quarantine without a further attempt.
    fatal: bool = False

    def __enter__(self) -> Call:
        return self

    def __exit__(self, kind: object, error: BaseException | None, frames: object) -> bool:
        if isinstance(error, AirflowSkipException):
            self.outcome = SKIPPED
        elif isinstance(error, Exception | SystemExit | asyncio.CancelledError):
            self.outcome, self.fatal = FAILED, isinstance(error, AirflowFailException)
            self.error = error_line(error)
            lines = masked("".join(traceback.format_exception(error))).splitlines()
            self.traceback = "\n".join(map(one_line, lines))[-_TRACEBACK_LENGTH:]
        return self.outcome != DONE  # Anything else, such as ``execution_timeout``, ends the task.

    def returned(self, value: Any) -> None:
        """Keep the function's result, or raise an error if an XCom could not hold it."""
        if value is not None:
            # An XCom travels as MessagePack and then as JSON. A value that cannot must fail its item, not its chunk.
            plain = serialize(value)
            msgspec.msgpack.encode(plain, enc_hook=repr)
            text = json.dumps(plain, allow_nan=False, default=repr)
            if r"\u0000" in text.replace(r"\\", ""):  # An escaped backslash does not begin an escape.
                raise ValueError("The result has a NUL character, which PostgreSQL cannot store in an XCom.")
        self.value = value


def call_each(
    function: Callable[[Any], Any], inputs: Iterable[tuple[int, Any]], concurrency: int, is_async: bool
) -> Generator[Call]:
    """
    Call ``function`` for each pair of position and item in ``inputs``, and yield each call as it ends.

    A further call starts only when the consumer asks for the next result. So at most ``concurrency`` calls have started
    without being yielded, and a task that is stopped loses no more than those.
    """

    def call(position: int, given: Any) -> Call:
        with Call(position) as made:
            made.returned(function(given))
        return made

    async def awaited(position: int, given: Any) -> Call:
        with Call(position) as made:
            made.returned(await function(given))
        return made

    if is_async:
        with _event_loop() as loop:
            started = (asyncio.run_coroutine_threadsafe(awaited(*each), loop) for each in inputs)
            yield from _as_they_end(started, concurrency)
    elif concurrency == 1:
        yield from starmap(call, inputs)
    else:
        threads = ThreadPoolExecutor(concurrency)
        try:
            started = (threads.submit(contextvars.copy_context().run, call, *each) for each in inputs)
            yield from _as_they_end(started, concurrency)
        finally:
            threads.shutdown(wait=False)  # A call that hangs must not keep a time-out from ending the task.


def call_in_order(function: Callable[[Any], Any], inputs: Iterable[tuple[int, Any]], is_async: bool) -> Generator[Call]:
    """
    Make one call at a time, for a sensor with ``ordered=True``. The items after a failure are ``BLOCKED``, uncalled.
    """
    remaining = iter(inputs)
    with contextlib.closing(call_each(function, remaining, 1, is_async)) as calls:
        for call in calls:
            yield call
            if call.outcome == FAILED:
                break
    yield from (Call(position, BLOCKED) for position, _ in remaining)


def _as_they_end(starting: Iterator[Future[Call]], concurrency: int) -> Iterator[Call]:
    """
    Keep up to ``concurrency`` calls running, and yield each as it ends. Taking a future from ``starting`` starts it.
    """
    running: set[Future[Call]] = set()
    while running := running.union(islice(starting, concurrency - len(running))):
        ended, running = wait(running, return_when=FIRST_COMPLETED)
        yield from (future.result() for future in ended)


@contextlib.contextmanager
def _event_loop() -> Iterator[asyncio.AbstractEventLoop]:
    """
    Run an event loop in another thread.

    The calling thread stores outcomes in XComs at each checkpoint (``per_item/step.py``). If the loop shared that
    thread, a checkpoint would deadlock with a coroutine that is waiting for an answer from Airflow.
    """
    loop, stop = asyncio.new_event_loop(), asyncio.Event()

    def serve() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(stop.wait())

    threading.Thread(target=serve, daemon=True).start()
    try:
        yield loop
    finally:
        loop.call_soon_threadsafe(stop.set)

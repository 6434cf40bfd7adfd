"""
Runs a check's blocking polls on a thread, so that both triggers can await them without blocking the triggerer's loop.

The check is built, polled and closed on that one thread. Only ``interrupt`` is called from the loop. A poll that hangs
cannot be killed, so the thread is a daemon and the trigger does not wait for it to end.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import functools
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import Any, Self, TypeVar

from airflow_provider_sensors.common.serializable import unpack
from airflow_provider_sensors.runtime.waiting.check import Check, PollResult
from airflow_provider_sensors.runtime.waiting.folder_watch import FolderWatch
from airflow_provider_sensors.runtime.waiting.stored import load_check
from airflow_provider_sensors.runtime.waiting.wait import Wait

T = TypeVar("T")
#: A pause of at least ``_LONG_PAUSE`` seconds ends on a multiple of ``_TICK`` seconds, so that many triggers log
#: together. The triggerer's supervisor queries the database each time that log lines reach it.
_TICK, _LONG_PAUSE = 0.25, 5
#: Seconds that a poll has to itself before another trigger's poll may start. Many threads that started together would
#: keep the GIL from the event loop.
_HEAD_START = 0.005


@functools.lru_cache(maxsize=1)
def _turn(loop: asyncio.AbstractEventLoop) -> asyncio.Lock:
    """Return the lock by which the polls on ``loop`` take turns to start."""
    return asyncio.Lock()


class CheckRunner:
    """
    Gives one check a thread of its own.

    In a shared pool a few hung sources would starve the rest, and a hook's connection may be tied to its thread.
    """

    def __init__(self, stored_check: dict[str, Any], log: Any) -> None:
        self._stored, self._log = stored_check, log
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = queue.SimpleQueue()
        self._activity = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._check: Check | None = None
        self._watch = FolderWatch(None, self._on_activity)
        self._poll_took = 0.0

    def __enter__(self) -> Self:
        # The copied context routes the thread's log lines to this trigger's log.
        threading.Thread(target=contextvars.copy_context().run, args=(self._work,), name="check", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._check:
            self._check.interrupt()
        self._watch.close()  # The thread closes the watch too, but it may be hanging in a poll.
        self._jobs.put(None)

    def call(self, function: Callable[..., T], *args: Any) -> asyncio.Future[T]:
        """Run ``function`` on the check's thread."""
        future: Future[T] = Future()
        self._jobs.put((functools.partial(function, *args), future))
        return asyncio.wrap_future(future)

    async def poll(self, wait: Wait) -> PollResult:
        with contextlib.ExitStack() as on_exit:
            async with _turn(self._loop):
                self._activity.clear()
                started = time.monotonic()
                polling = self.call(self._poll, wait)
                on_exit.callback(polling.cancel)
                await asyncio.wait([polling], timeout=_HEAD_START)
            found = await polling
        self._poll_took = time.monotonic() - started
        return found

    async def pause(self, seconds: float) -> None:
        """
        Sleep for ``seconds``, or until there is activity in the check's local folder.

        Activity cannot cut short the first part of the pause, which is as long as the last poll took. So the polls of a
        busy folder take at most half of the time.
        """
        if seconds >= _LONG_PAUSE:
            seconds += -(time.monotonic() + seconds) % _TICK
        rest = min(seconds, self._poll_took)
        await asyncio.sleep(rest)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._activity.wait(), seconds - rest)

    def _poll(self, wait: Wait) -> PollResult:
        if self._check is None:
            self._check = check = unpack(load_check(self._stored))
            self._watch = FolderWatch(check.folder(), self._on_activity)
        self._watch.ensure()
        return wait.attempt(self._check.poll, self._log)

    def _on_activity(self) -> None:
        self._loop.call_soon_threadsafe(self._activity.set)

    def _work(self) -> None:
        while job := self._jobs.get():
            function, future = job
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function())
                except BaseException as error:
                    # A hook's sys.exit() would stop the triggerer, and asyncio takes StopIteration and CancelledError
                    # for its own signals. So these errors are wrapped.
                    plain = isinstance(error, Exception) and not isinstance(error, StopIteration | CancelledError)
                    future.set_exception(error if plain else RuntimeError(f"The check raised {error!r}"))
        self._watch.close()
        if self._check:
            self._check.close()

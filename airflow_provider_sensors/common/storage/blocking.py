"""
Wraps a synchronous file system, such as SFTP, so that its calls accept a ``timeout``.

fsspec gives time-outs only to asynchronous file systems, so ``Storage`` presents every other kind as asynchronous. The
wrapper covers ``ls``, ``info`` and ``cat_file``, and what fsspec builds on them, such as ``exists``. A time-out ends
the caller's wait, but cannot stop the call itself.
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.asyn import AsyncFileSystem


class BlockingStore(AsyncFileSystem):  # type: ignore[misc]
    """
    Makes each call of a synchronous file system on a new daemon thread, which is abandoned if the call hangs.

    With fsspec's own wrapper, a hung call would take a thread from the pool that all stores share, and stop the process
    from ending.

    :param threads: How many calls the store can take at a time. Callers read it as ``batch_size``; nothing enforces it.
    """

    cachable = False

    def __init__(self, store: AbstractFileSystem, threads: int = 1) -> None:
        super().__init__(batch_size=threads)
        self.store = store

    def invalidate_cache(self, path: str | None = None) -> None:
        self.store.invalidate_cache(path)

    async def _ls(self, path: str, **options: Any) -> Any:
        return await _on_a_thread(lambda: self.store.ls(path, **options))

    async def _info(self, path: str, **options: Any) -> Any:
        return await _on_a_thread(lambda: self.store.info(path, **options))

    async def _cat_file(self, path: str, **options: Any) -> Any:
        return await _on_a_thread(lambda: self.store.cat_file(path, **options))


async def _on_a_thread(call: Callable[[], Any]) -> Any:
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="store", daemon=True).start()
    return await asyncio.wrap_future(future)

"""
Watches a local folder for file system events, so that a waiting sensor can poll at once instead of after its pause.

A worker in poke mode and both triggers use the watch. It only saves time: the regular polls go on, so a watch that
fails ends silently and loses no change. It has nothing to do with the watcher of ``watch=True``.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
from collections.abc import Callable

from airflow_provider_sensors.runtime.waiting.check import FolderTree, WatchedFolder

#: Activity is reported once the folder has been quiet for ``_QUIET_MS``, or after ``_LONGEST_MS`` if it stays busy.
_QUIET_MS = 50
_LONGEST_MS = 100


class FolderWatch:
    """Calls ``on_activity``, from a thread of its own, after any activity in ``folder``. With None, it does nothing."""

    def __init__(self, folder: WatchedFolder | None, on_activity: Callable[[], object]) -> None:
        self._path = folder.path if isinstance(folder, FolderTree) else os.fspath(folder or "")
        self._recursive, self._on_activity = isinstance(folder, FolderTree), on_activity
        self._thread: threading.Thread | None = None
        self._watching = threading.Event()
        self._stopped = False

    def ensure(self) -> None:
        """Start watching if the folder exists. Call this before each poll, so that no later change goes unnoticed."""
        if self._thread is None and os.path.isdir(self._path):
            self._thread = threading.Thread(target=self._run, name="folder-watch", daemon=True)
            atexit.register(self._end_now)  # A thread that is still in watchfiles at exit aborts the interpreter.
            self._thread.start()
            self._watching.wait(5)

    def close(self) -> None:
        """Ask the thread to end. This does not wait for the thread, which would delay the task's result."""
        self._stopped = True

    def _end_now(self) -> None:
        self.close()
        if self._thread:
            self._thread.join(1)

    def is_set(self) -> bool:
        """
        Tell watchfiles whether to stop, as its ``stop_event``.

        The first call is also the only sign that watchfiles has put the watch in place, which ``ensure`` waits for.
        """
        self._watching.set()
        return self._stopped

    def _run(self) -> None:
        import watchfiles

        # OSError and RuntimeError: the system has no watches left, or the folder has gone.
        with contextlib.suppress(OSError, RuntimeError):
            for _ in watchfiles.watch(
                self._path,
                watch_filter=None,
                debounce=_LONGEST_MS,
                step=_QUIET_MS,
                stop_event=self,
                rust_timeout=0,
                recursive=self._recursive,
                force_polling=False,
                ignore_permission_denied=True,
            ):
                self._on_activity()
        self._watching.set()
        atexit.unregister(self._end_now)

"""
Keeps the folders of inline Pixi environments, and of a fetched pixi program, for ``environment.py``.

Sensors of the same system user that need the same content share one folder. A shared lock on a file beside the folder
keeps it from being removed while it is in use. An exclusive lock on a file inside the folder lets only one sensor build
it. The locks are ``flock`` locks, so they end with their process.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import platform
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from airflow_provider_sensors.common.errors import ConfigurationError
from airflow_provider_sensors.sources.pixi.process import Deadline, log

#: A folder that no sensor has used for this many seconds is removed when a sensor next opens a folder in that cache.
UNUSED_FOR = 30 * 24 * 3600
#: The name of the link that marks a folder as built. It points to the built program, so a folder that has lost its
#: program is built again.
READY = "ready"
_PREFIX = "pixi-sensor-"


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "airflow-provider-sensors")


@contextlib.contextmanager
def folder_for(content: str, cache: Path, deadline: Deadline, temporary: bool = False) -> Iterator[Path]:
    """
    Yield this system user's private folder for ``content``. No other sensor removes the folder meanwhile.

    Each sensor that uses the folder holds a shared lock on a file beside it. That file's time says when the folder was
    last used.

    :param content: Text that identifies what the folder is for, such as a manifest. Its digest names the folder.
    :param temporary: Remove the folder afterwards, unless another sensor is using it.
    """
    key = hashlib.sha256(f"{os.getuid()} {platform.system()} {platform.machine()} {content}".encode())
    folder = cache / f"{_PREFIX}{key.hexdigest()[:16]}"
    in_use = folder.with_suffix(".lock")
    try:
        cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        held = lock(in_use, deadline, fcntl.LOCK_SH)
        in_use.touch()
        folder.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise ConfigurationError(
            f"Cannot keep an environment in {cache}: {error}. Set env_cache_path or XDG_CACHE_HOME."
        ) from error
    with held:
        if folder.lstat().st_uid != os.getuid():
            raise ConfigurationError(f"{folder} belongs to another user. Remove it, or set env_cache_path.")
        for other in cache.glob(f"{_PREFIX}*.lock"):
            _remove(other, if_used_before=time.time() - UNUSED_FOR)
        yield folder
        os.utime(held.fileno())
    if temporary:
        _remove(in_use, if_used_before=float("inf"))


@contextlib.contextmanager
def needs_build(folder: Path, deadline: Deadline) -> Iterator[bool]:
    """
    Keep other builders out, and yield whether the folder has to be built.

    If so, the folder has been emptied, and the caller must create the ``READY`` link once its build has succeeded.
    """
    with lock(lock_file := folder / "install.lock", deadline):
        if is_needed := not (folder / READY).exists():
            log.info("Building %s", folder)
            for leftover in set(folder.iterdir()) - {lock_file}:
                shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
        yield is_needed


def lock(path: Path, deadline: Deadline, kind: int = fcntl.LOCK_EX) -> IO[bytes]:
    """Return the file at ``path``, locked until it is closed."""
    while not (file := _try_lock(path, kind)):
        time.sleep(deadline.tick())
    return file


def _try_lock(path: Path, kind: int) -> IO[bytes] | None:
    file = path.open("a+b")
    with contextlib.suppress(BlockingIOError, FileNotFoundError):
        fcntl.flock(file, kind | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(file.fileno()), path.stat()):  # Otherwise the last holder has removed the file.
            return file
    file.close()
    return None


def _remove(in_use: Path, if_used_before: float) -> None:
    """Remove the folder that belongs to a lock file, unless a sensor is using it."""
    with contextlib.suppress(OSError):  # The folder is another user's, or another sensor has removed it.
        if in_use.stat().st_mtime < if_used_before and (locked := _try_lock(in_use, fcntl.LOCK_EX)):
            with locked:
                folder = in_use.with_suffix("")
                (folder / READY).unlink(missing_ok=True)  # This goes first, so a half-removed folder is never used.
                shutil.rmtree(folder, ignore_errors=True)
                in_use.unlink()

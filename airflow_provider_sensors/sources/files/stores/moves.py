"""
Moves or deletes the listed versions of files for the clean-ups, on disk, S3, SFTP, GCS and Azure.

Each version of a file is called an upload, and a newer upload under the same name stays where it is. Stores that cannot
check and remove a file in one step leave a short race, which ``docs/stores.md`` describes. A move overwrites nothing,
and deletes the original only once the copy exists. No progress is stored, so after a crash or a failure at any step,
repeating the same call finishes the move.

On a disk and on SFTP, the original gets a hidden name before it is compared with a copy or deleted. A new upload then
cannot take its place between the check and the delete.
"""

from __future__ import annotations

import contextlib
import filecmp
import math
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal, NamedTuple

from xxhash import xxh3_64_hexdigest

from airflow_provider_sensors.common.errors import ConfigurationError, PassingFault
from airflow_provider_sensors.common.storage.client import PARALLEL_REQUESTS, SFTP_CHANNELS, Storage
from airflow_provider_sensors.sources.files.listing import FileVersion
from airflow_provider_sensors.sources.files.stores.base import Changed, FileStore, Found, Upload
from airflow_provider_sensors.sources.files.stores.buckets import S3, Azure, Gcs
from airflow_provider_sensors.sources.files.stores.disks import Disk, Sftp

#: The most that a disk allows in one name.
_NAME_BYTES = 255
_REMOTE_STORES: dict[str, Callable[[object], FileStore]] = {"s3": S3, "gs": Gcs, "abfs": Azure, "sftp": Sftp}


class FileResult(NamedTuple):
    #: "gone": nothing is at the file's path, as after an earlier delete. "changed": a newer upload is there, and stays.
    #: "taken": the file stays, because another file has the exact name that it must get. "waiting": the time ran out
    #: before the file's turn.
    state: Literal["done", "gone", "changed", "taken", "failed", "waiting"]
    #: After a move, the file's name in the destination.
    name: str | None = None
    #: Why it failed, without secrets.
    problem: str | None = None


def move(
    folder: Storage,
    files: Mapping[str, FileVersion],
    destination: Storage | None,
    seconds: float = math.inf,
    names: Mapping[str, str] = {},
) -> dict[str, FileResult]:
    """
    Move these versions of the files in ``folder`` to the same names in ``destination``. Without one, delete them.

    Nothing is overwritten: if ``a.json`` is taken, the name is like ``a.20270103T141500Z-1f0c9a2b.json``.

    :param seconds: After this long, no further file is started. The first file is always tried.
    :param names: For some files, the exact name to give them. If that name is in use, the result is "taken".
    :raises ConfigurationError, PassingFault: If a store cannot be reached.
    """
    source = _store(folder)

    def delete_one(name: str) -> FileResult:
        source.delete(Upload(_path(folder, name), files[name]))
        return FileResult("done")

    if destination is None:
        return _for_each(files, delete_one, seconds, folder)
    target, is_one_store = _store(destination), (folder.kind, folder.login) == (destination.kind, destination.login)
    resolve = os.path.realpath if folder.is_local else str
    if is_one_store and resolve(folder.path) == resolve(destination.path):
        raise ConfigurationError(f"Files cannot be moved from {folder.url} to the same place.")

    def move_one(name: str) -> FileResult:
        one = _Move(source, Upload(_path(folder, name), files[name]), target, is_one_store)
        path = one.to(_path(destination, names.get(name, name)), exactly=name in names)
        return FileResult("done", path.removeprefix(_path(destination, ""))) if path else FileResult("taken")

    return _for_each(files, move_one, seconds, folder, destination)


def write_text(folder: Storage, texts: Mapping[str, str]) -> dict[str, FileResult]:
    """Write small UTF-8 files, replacing what is there. ``texts`` maps each name to its content."""
    store = _store(folder)

    def write_one(name: str) -> FileResult:
        with _scratch() as local, _at_destination():
            Path(local).write_text(texts[name], "utf-8", "backslashreplace")
            store.put(local, _path(folder, name), None)
        return FileResult("done")

    return _for_each(texts, write_one, math.inf, folder)


def versions(folder: Storage, names: Iterable[str]) -> dict[str, FileVersion]:
    """Return the present version of each of these files that exists."""
    with _asking(folder) as store:
        return {name: found.version for name in names if (found := store.find(_path(folder, name)))}


def hidden(folder: Storage, files: Mapping[str, FileVersion]) -> dict[str, FileVersion]:
    """Return the versions among ``files`` that an unfinished move has left under a hidden name."""
    with _asking(folder) as store:
        return {name: each for name, each in files.items() if store.is_hidden(Upload(_path(folder, name), each))}


def reason_file(name: str) -> str:
    """Return the name of the file that says why ``name`` is in quarantine. A long name is cut, and gets a digest."""
    folder, slash, file = name.rpartition("/")
    suffix = ".reason.txt"
    if len((file + suffix).encode()) > _NAME_BYTES:
        suffix = f".{xxh3_64_hexdigest(file.encode())}{suffix}"
    return folder + slash + _fitted(file, suffix)


def _fitted(start: str, end: str) -> str:
    """Join the two parts of a name, and cut the first to what a disk allows."""
    return start.encode()[: _NAME_BYTES - len(end.encode())].decode(errors="ignore") + end


class _Move(NamedTuple):
    """The move of one upload. ``is_one_store`` means that both ends have the same kind of store and credentials."""

    source: FileStore
    upload: Upload
    target: FileStore
    is_one_store: bool

    def to(self, path: str, exactly: bool) -> str | None:
        """
        Move the upload to ``path``, or finish an earlier attempt, and return the path that the upload then has.

        If another file is at ``path``, the upload gets the name from ``_beside``. With ``exactly``, the upload stays
        where it was instead, and the result is None.
        """
        found = self.target.find(path)
        if found and exactly and not self._hide_and_compare(path, found):
            self.source.put_back(self.upload)
            self.target.tidy(path, self.upload)
            return None
        if found and not exactly:
            own_path = self._beside(path)
            earlier_copy = self._find_or_delete_partial(own_path)
            if earlier_copy or not self._hide_and_compare(path, found):
                path, found = own_path, earlier_copy
            else:
                # Look again, because the two folders may be one folder under two spellings. The supposed copy was then
                # the original, which _hide_and_compare has just hidden.
                found = self.target.find(path)
        if found:
            self.target.tidy(path, self.upload)
        elif self._transfer(path):
            return path
        with contextlib.suppress(Changed, FileNotFoundError):
            self.source.delete(self.upload)
        return path

    def _find_or_delete_partial(self, path: str) -> Found | None:
        """Return the copy at a path from ``_beside``, if there is one. Delete an incomplete copy, and return None."""
        found = self.target.find(path)
        if found and found.origin is None and found.version.size < self.upload.version.size:
            self.source.require(self.upload)
            self.target.delete(Upload(path, found.version))
            return None
        return found

    def _transfer(self, path: str) -> bool:
        """Put the upload at ``path``, and say whether that has removed the original too."""
        try:
            if self.is_one_store and self.source.move_within(self.upload, path):
                return True
            if not (self.is_one_store and self.source.copy_within(self.upload, path)):
                with _scratch() as local:
                    self.source.download(self.upload, local)
                    kept = self.source.properties(self.upload) if self.is_one_store else {}
                    with _at_destination():
                        self.target.put(local, path, self.upload, **kept)
        except (Changed, FileNotFoundError):
            self.target.tidy(path, self.upload)
            raise
        return False

    def _beside(self, path: str) -> str:
        """Return ``path`` with the upload's time and digest added to the name, before a suffix such as ``.csv.gz``."""
        folder, _, name = path.rpartition("/")
        stem, dot, suffix = name[1:].partition(".")
        written = datetime.fromtimestamp(0, UTC) + timedelta(seconds=self.upload.version.modified // 10**9)
        stamp = f"{written:%Y%m%dT%H%M%SZ}-{self.upload.digest[:8]}"
        suffix = suffix.encode()[-180:].decode(errors="ignore")
        return f"{folder}/" + _fitted(name[0] + stem[:180], f".{stamp}{dot}{suffix}")

    def _hide_and_compare(self, path: str, found: Found) -> bool:
        """
        Say whether the file at ``path`` is a copy of the upload, which an earlier attempt has made.

        A bucket records a copy's origin. On a disk or SFTP the times and then the bytes are compared, and comparing the
        bytes leaves the original under its hidden name.
        """
        if found.origin is not None:
            return found.origin == self.upload.digest
        if not self.upload.has_time_of(found.version):
            return False
        with _scratch() as original, _scratch() as copy:
            with _at_destination():
                self.target.get(path, copy)
            try:
                self.source.hide(self.upload)
                self.source.download(self.upload, original)
            except (Changed, FileNotFoundError):  # The original is gone, so a mistake here cannot delete it.
                return True
            return filecmp.cmp(original, copy, shallow=False)


def _store(storage: Storage) -> FileStore:
    if storage.is_local:
        return Disk()
    if storage.kind not in _REMOTE_STORES:
        raise ConfigurationError(f"Files can be moved and deleted on disk, S3, SFTP, GCS and Azure, not {storage.url}.")
    with storage.open() as (filesystem, _):
        return _REMOTE_STORES[storage.kind](filesystem.store if storage.kind == "sftp" else filesystem)


@contextlib.contextmanager
def _asking(folder: Storage) -> Iterator[FileStore]:
    """Yield the folder's store, and turn any error in the block into a ``PassingFault``."""
    store = _store(folder)
    try:
        yield store
    except Exception as error:
        raise PassingFault(folder.describe(error)) from None


def _path(folder: Storage, name: str) -> str:
    if ".." in name.split("/") and folder.kind != "s3":  # Only S3 is known to treat ".." as an ordinary name.
        raise ValueError('its name has the part "..", which could lead out of the folder')
    return f"{folder.path.rstrip('/')}/{name}"


@contextlib.contextmanager
def _scratch() -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="sensor-") as folder:
        yield os.path.join(folder, "file")


@contextlib.contextmanager
def _at_destination() -> Iterator[None]:
    """
    Turn ``Changed`` and ``FileNotFoundError`` at the destination into a plain failure.

    Otherwise a missing bucket, or a name that was taken just now, would be reported as a change of the original.
    """
    try:
        yield
    except (Changed, FileNotFoundError) as error:
        raise OSError(f"the destination cannot be used ({str(error) or 'the name is taken'})") from None


def _for_each(
    names: Iterable[str], step: Callable[[str], FileResult], seconds: float, *stores: Storage
) -> dict[str, FileResult]:
    """Run ``step`` for each name, and turn its errors into results, so that one file cannot fail the others."""
    deadline, first = time.monotonic() + seconds, next(iter(names), None)

    def attempt(name: str) -> tuple[str, FileResult]:
        try:
            return name, step(name) if name == first or time.monotonic() < deadline else FileResult("waiting")
        except (Changed, FileNotFoundError) as error:
            return name, FileResult("changed" if isinstance(error, Changed) else "gone")
        except Exception as error:
            for each in stores:  # Each store masks its own secrets, and starts a new session at its next use.
                error = OSError(each.describe(error))
                each.disconnect()
            return name, FileResult("failed", problem=str(error))

    kinds = {each.kind for each in stores}
    if kinds == {"file"}:  # Threads would only slow a disk down.
        return dict(map(attempt, names))
    with ThreadPoolExecutor(SFTP_CHANNELS if "sftp" in kinds else PARALLEL_REQUESTS, "store") as pool:
        return dict(pool.map(attempt, names))

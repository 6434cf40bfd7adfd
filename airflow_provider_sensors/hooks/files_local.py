"""Lists and reads a local folder."""

from __future__ import annotations

import os
import stat
from collections.abc import Sequence

from airflow_provider_sensors.errors import PassingFault
from airflow_provider_sensors.hooks.files_listing import BAD_NAME, File, Listing, encode_row, storable
from airflow_provider_sensors.hooks.storage import Storage, describe_error
from airflow_provider_sensors.request_files.patterns import Pattern


class LocalFolder:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        #: What to put before a file's name to get its path.
        self.prefix = os.path.join(storage.path, "")

    def listing(self, pattern: Pattern) -> Listing:
        listing = Listing()
        folders = [("", pattern)]
        while folders:
            folder, inner = folders.pop()
            try:
                folders += self._list_folder(folder, inner, listing)
            except OSError as error:
                if folder:
                    self._note(folder, error, listing)
                elif isinstance(error, FileNotFoundError):
                    raise PassingFault(f"the folder {self._storage.url} does not exist") from error
                else:
                    raise self._storage.explain(error) from error
        return listing

    def _list_folder(self, folder: str, pattern: Pattern, listing: Listing) -> list[tuple[str, Pattern]]:
        """Add the files of one folder, and return its subfolders. This loop is nearly all that an idle look costs."""
        add, lstat, is_regular = listing.rows.append, os.lstat, stat.S_ISREG
        descriptor = os.open(self.prefix + folder, os.O_RDONLY | os.O_DIRECTORY)  # Spares each stat the whole path.
        try:
            names, subfolders = self._entries(descriptor, folder, pattern, listing)
            for name in filter(pattern.takes, names):
                try:
                    if is_regular((found := lstat(name, dir_fd=descriptor)).st_mode):
                        add(encode_row((folder + name, found.st_size, found.st_mtime_ns, found.st_ctime_ns)))
                        continue
                except (OSError, UnicodeError, OverflowError):
                    pass
                self._add_unusual(folder + name, listing)
            return subfolders
        finally:
            os.close(descriptor)

    def _entries(
        self, descriptor: int, folder: str, pattern: Pattern, listing: Listing
    ) -> tuple[list[str], list[tuple[str, Pattern]]]:
        if not pattern.descends:
            return os.listdir(descriptor), []
        names, subfolders = [], []
        with os.scandir(descriptor) as entries:
            for entry in entries:
                names.append(entry.name)
                try:
                    if entry.is_dir() and (inner := pattern.inside(entry.name, entry.is_symlink())):
                        subfolders.append((f"{folder}{entry.name}/", inner))
                except OSError as error:  # A link whose target is out of reach may be a folder.
                    if pattern.inside(entry.name, linked=True):
                        self._note(f"{folder}{entry.name}/", error, listing)
        return names, subfolders

    def _add_unusual(self, name: str, listing: Listing) -> None:
        try:
            found = os.lstat(self.prefix + name)
            if linked := stat.S_ISLNK(found.st_mode):
                found = os.stat(self.prefix + name)
            if stat.S_ISREG(found.st_mode):
                link = ("", found.st_ino) if linked else ()
                listing.rows.append(encode_row((name, *_size_and_times(found), *link)))
            elif not stat.S_ISDIR(found.st_mode):
                listing.unreadable[name] = "it is not a regular file"
        except (OSError, UnicodeError) as error:
            self._note(name, error, listing)

    def _note(self, name: str, error: Exception, listing: Listing) -> None:
        if isinstance(error, UnicodeError):
            listing.unreadable[name] = BAD_NAME
        elif not isinstance(error, FileNotFoundError):
            listing.unreadable[name] = f"it cannot be read: {describe_error(error)}"
        elif os.path.islink(self.prefix + name):
            listing.unreadable[name] = "it is a link to nothing"

    def read(self, files: Sequence[File]) -> list[bytes | Exception | None]:
        """Return each file's content, or the error, or None if it is no longer as it was listed."""
        return [self._read(file) for file in files]

    def _read(self, file: File) -> bytes | Exception | None:
        try:
            descriptor = os.open(self.prefix + file.name, os.O_RDONLY | os.O_NONBLOCK)  # It may be a pipe by now.
            try:
                content = b""
                while len(content) < file.size and (more := os.read(descriptor, file.size)):
                    content += more
                found = os.fstat(descriptor)
            finally:
                os.close(descriptor)
        except FileNotFoundError:
            return None
        except OSError as error:
            return error
        return content if _size_and_times(found) == (file.size, file.modified, file.changed) else None


def _size_and_times(found: os.stat_result) -> tuple[int, int, int]:
    return found.st_size, storable(found.st_mtime_ns), storable(found.st_ctime_ns)

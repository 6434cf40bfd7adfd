"""Lists and reads a local folder."""

from __future__ import annotations

import os
import stat
from collections.abc import Sequence

from airflow_provider_sensors.errors import PassingFault
from airflow_provider_sensors.hooks.files_listing import BAD_NAME, File, Listing, decode_row, encode_row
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
        takes, add, others = pattern.takes, listing.rows.append, []
        descriptor = os.open(self.prefix + folder, os.O_RDONLY | os.O_DIRECTORY)  # Spares each stat the whole path.
        try:
            with os.scandir(descriptor) as entries:
                for entry in entries:
                    if not entry.is_file(follow_symlinks=False):
                        others.append(entry)
                    elif takes(name := entry.name):
                        try:
                            found = entry.stat()
                            add(encode_row((folder + name, found.st_size, found.st_mtime_ns, found.st_ctime_ns)))
                        except (OSError, UnicodeError, OverflowError):
                            others.append(entry)
            return [inner for entry in others if (inner := self._other(folder, entry, pattern, listing))]
        finally:
            os.close(descriptor)

    def _other(
        self, folder: str, entry: os.DirEntry[str], pattern: Pattern, listing: Listing
    ) -> tuple[str, Pattern] | None:
        """Deal with what is not a plain file. Return it, with its pattern, if it is a folder to list."""
        name, inner = folder + entry.name, pattern.inside(entry.name, entry.is_symlink())
        try:
            if entry.is_dir():
                return (f"{name}/", inner) if inner else None
        except OSError as error:  # A link whose target is out of reach may be a folder.
            if inner:
                self._note(f"{name}/", error, listing)
        try:
            if pattern.takes(entry.name):
                listing.rows.append(self._row(name))
        except (OSError, UnicodeError) as error:
            self._note(name, error, listing)
        return None

    def _note(self, name: str, error: Exception, listing: Listing) -> None:
        if isinstance(error, UnicodeError):
            listing.unreadable[name] = BAD_NAME
        elif not isinstance(error, FileNotFoundError):
            listing.unreadable[name] = f"it cannot be read: {describe_error(error)}"
        elif os.path.islink(self.prefix + name):
            listing.unreadable[name] = "it is a link to nothing"

    def _row(self, name: str) -> bytes:
        found = os.lstat(self.prefix + name)
        if linked := stat.S_ISLNK(found.st_mode):
            found = os.stat(self.prefix + name)
        if not stat.S_ISREG(found.st_mode):
            raise OSError("it is not a regular file")
        times = (min(max(time, -(2**63)), 2**64 - 1) for time in (found.st_mtime_ns, found.st_ctime_ns))
        return encode_row((name, found.st_size, *times, *(("", found.st_ino) if linked else ())))

    def read(self, files: Sequence[File]) -> list[bytes | Exception | None]:
        """Return each file's content, or the error, or None if it is no longer as it was listed."""
        return [self._read(file) for file in files]

    def _read(self, file: File) -> bytes | Exception | None:
        try:
            # O_NONBLOCK, in case a pipe has taken the file's place.
            with open(self.prefix + file.name, "rb", opener=lambda path, how: os.open(path, how | os.O_NONBLOCK)) as f:
                content = f.read(file.size + 1)
            return content if decode_row(self._row(file.name)) == file else None
        except FileNotFoundError:
            return None
        except OSError as error:
            return error

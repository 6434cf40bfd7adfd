"""
``Folder``, the base class through which an ``Inbox`` lists the watched folder and reads its files.

It walks the folder tree, and enters only the subfolders in which the pattern could match. ``LocalFolder``,
``RemoteFolder`` and ``S3Folder`` supply the I/O. An error in the top folder fails the listing. A file or subfolder that
cannot be examined goes into ``Listing.unreadable`` where the store allows, so that it does not count as removed.
"""

from __future__ import annotations

import abc
from collections.abc import Iterable, Sequence

from airflow_provider_sensors.common.storage.client import Storage
from airflow_provider_sensors.sources.files.listing import File, Listing, Marks, why_unreadable
from airflow_provider_sensors.sources.files.patterns import Pattern

#: A subfolder's name, and whether it is a symbolic link.
Subfolder = tuple[str, bool]
#: The result of reading a file: its bytes, the error, or None if the file has changed or gone since it was listed.
Content = bytes | Exception | None


class Folder(abc.ABC):
    """
    Lists and reads the files of the watched folder. Subclasses do the I/O for local and remote stores.

    A ``File`` that is passed to a method must be from this object's latest listing.
    """

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        #: When the latest listing began, by the clock that dates the files; 0 if the store does not tell.
        self.listed_at = 0.0

    def listing(self, pattern: Pattern) -> Listing:
        listing, waiting = Listing(), [("", pattern)]
        while waiting:
            folder, pattern = waiting.pop()
            # Where the pattern spells out its subfolders, as for a date, they are entered without listing this folder.
            subfolders = [(name, False) for name in pattern.only_folders]
            # A missing top folder is listed all the same, so that the listing raises an error that says why.
            if not (subfolders and (folder or self.exists())):
                subfolders = list(self.list_folder(folder, pattern, listing))
            for name, is_link in subfolders:
                if inner := pattern.inside(name, is_link):
                    waiting.append((f"{folder}{name}/", inner))
        return listing

    @abc.abstractmethod
    def exists(self) -> bool:
        """Say whether the watched folder is there. If it is not, listing it raises an error that says why."""

    @abc.abstractmethod
    def list_folder(self, folder: str, pattern: Pattern, listing: Listing) -> Iterable[Subfolder]:
        """Add the matching files of ``folder``, which is "" or ends in "/", to ``listing``. Yield its subfolders."""

    @abc.abstractmethod
    def read(self, files: Sequence[File]) -> Iterable[Content]:
        """Return the content of each file, in the order of ``files``."""

    def age(self, file: File) -> float:
        """Return for how many seconds the file had surely been unchanged when it was listed. 0 means unknown."""
        return 0

    def marks(self, file: File) -> Marks | None:
        """Return the digests that tell a change of the file's metadata from a write, or None if there are none."""
        return file.marks


def note_unreadable(listing: Listing, folder: str, name: str, pattern: Pattern, error: Exception) -> None:
    """Report a name that could not be examined, if the pattern would take it as a file or as a linked folder."""
    why = "it is a link to nothing" if isinstance(error, FileNotFoundError) else why_unreadable(error)
    if pattern.takes(name):
        listing.unreadable[folder + name] = why
    elif pattern.inside(name, linked=True):
        listing.unreadable[f"{folder}{name}/"] = why

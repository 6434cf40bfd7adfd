"""
Opens a file sensor's destinations, which are its ``archive_to`` and ``quarantine_to``, and keeps them out of listings.

A destination may lie inside the inbox, which is the watched folder, but must not be or contain the inbox. The files in
a destination are never delivered. The snapshot remembers the destinations that were in use when files were moved, so
this still holds after an edit or a template names other folders.
"""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterable
from functools import cache

from airflow_provider_sensors.common.errors import ConfigurationError
from airflow_provider_sensors.common.storage.client import Storage
from airflow_provider_sensors.cursor.snapshot import Snapshot
from airflow_provider_sensors.sources.files.folder_hook import FolderHook, require_absolute
from airflow_provider_sensors.sources.files.listing import Listing


class Destinations:
    """
    The present and earlier destinations of one inbox. Each is kept as a path that ends in "/".

    For a subfolder of the inbox, the path is relative. For any other local folder it is absolute, because a link in the
    inbox may lead there. Other remote folders are not tracked, as no listing of the inbox can reach them.
    """

    def __init__(self, hook: FolderHook, inbox: Storage) -> None:
        self._inbox, self._root = inbox, canonical(inbox)
        self.archive = self._open("archive_to", hook.archive_to)
        self.quarantine = self._open("quarantine_to", hook.quarantine_to)
        paths = [canonical(each) for each in (self.archive, self.quarantine) if each]
        for path in filter(self._root.startswith, paths):  # Connections are ignored, as two may lead to one server.
            raise ConfigurationError(
                f"Files cannot be moved to {path}, which is or holds the folder that is watched. "
                "Give archive_to and quarantine_to another folder, or a subfolder."
            )
        reachable = "/" if inbox.is_local else self._root
        self._present = {path.removeprefix(self._root) for path in paths if path.startswith(reachable)}
        #: The destinations that files have been moved to, also under an earlier ``archive_to`` or ``quarantine_to``.
        self._used: set[str] = set()
        #: The present destinations that are inside the inbox.
        self.subfolders = self._subfolders(self._present)

    def _open(self, argument: str, location: str | None) -> Storage | None:
        if location is None:
            return None
        require_absolute(argument, location)
        return Storage(location, beside=self._inbox)

    def _subfolders(self, paths: Iterable[str]) -> list[str]:
        """Return the paths that are inside the inbox."""
        return [path for path in paths if not (self._inbox.is_local and os.path.isabs(path))]

    @property
    def earlier_subfolders(self) -> list[str]:
        return self._subfolders(self._used - self._present)

    def load(self, snapshot: Snapshot) -> None:
        """Read which destinations have been used."""
        stored = snapshot.load("places")
        self._used = set(os.fsdecode(stored).split("\0")) if stored else set()

    def remember(self, snapshot: Snapshot, follows_links: bool) -> None:
        """
        Store the present destinations, so that their files are not new once a template or an edit names others.

        :param follows_links: Whether a listing may follow a link out of the inbox. If not, only subfolders are stored.
        """
        self.load(snapshot)
        if new := set(self._present if follows_links else self.subfolders) - self._used:
            snapshot.save("places", os.fsencode("\0".join(sorted(self._used | new))))

    def leave_out(self, listing: Listing) -> None:
        """
        Drop from the listing the files that are in a destination.

        Also reject a file whose path has a used destination further down, such as ``other/done/a.json`` for ``done/``.
        Another sensor has probably archived that file out of this sensor's archive.
        """
        if not (known := self._used | self._present):
            return
        whole_paths = (*known, *(self._root + path for path in self._subfolders(known)))
        used_subfolders = self._subfolders(self._used)

        @cache
        def is_destination(folder: str) -> bool:
            path = os.path.realpath(self._root + folder) if self._inbox.is_local else self._root + folder
            return f"{path}/".startswith(whole_paths)

        @cache
        def destination_in(folder: str) -> str | None:
            return next((path for path in used_subfolders if f"/{path}" in f"{folder}/"), None)

        for name in list(listing.files):
            if is_destination(folder := name.rpartition("/")[0]):
                del listing.files[name]
            elif path := destination_in(folder):  # Otherwise two sensors would pass the file to and fro for ever.
                del listing.files[name]
                listing.unreadable[name] = (
                    f"another sensor seems to have moved it here from {path}, where this sensor puts its files. "
                    "Name each sensor's archive in the other's exclude. If the file is new, rename its folder"
                )


def canonical(folder: Storage) -> str:
    """Return the one spelling of a folder by which it is compared with other folders. It ends in "/"."""
    if folder.is_local:
        return os.path.join(os.path.realpath(folder.path), "")
    path = posixpath.normpath(f"/./{folder.path}") if folder.kind == "sftp" else folder.path
    return f"{folder.kind}://{path.rstrip('/')}/"

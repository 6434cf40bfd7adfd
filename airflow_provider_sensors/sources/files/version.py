"""
The version that a file sensor's scan stores in the cursor, as JSON text.

The next poll and the triggerer compare a listing's checksum with it, and so see that nothing has changed without
reading the snapshot. With ``notifications``, it also holds the state of the event queue. It describes the whole folder,
whereas ``FileVersion`` in ``listing.py`` describes one file. The fields are stored by position, so a new field must go
last and have a default.
"""

from __future__ import annotations

from zlib import crc32

import msgspec


class Version(msgspec.Struct, array_like=True):
    #: The checksum of the listing, without the files in ``settling``. The default matches no listing.
    checksum: int = -1
    #: The scan's ``Inbox.arguments_digest``. It is 0 if no edit could matter, as when no request is rejected.
    arguments_digest: int = 0
    #: Whether any entry has to be examined again, even if nothing changes.
    is_pending: bool = False
    #: The ``name_hash`` of a few files that may still be growing, so that their growth does not wake a worker. Only
    #: ``FileRequestSensor`` fills this in.
    settling: list[int] = []
    #: While events stand in for listings, a digest of the queue, the folder and the pattern. Otherwise 0.
    queue: int = 0
    #: While events stand in for listings, when the next whole listing is due. Otherwise 0.
    list_at: float = 0
    #: A digest of the last messages that were received. It makes every poll that receives messages change the version
    #: and so commit, because a watcher waits for that commit.
    messages: int = 0

    def __str__(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def parse(cls, text: str | None) -> Version:
        """Return the defaults for None or for an earlier release's version, so that the next poll scans in full."""
        return msgspec.json.decode(text, type=cls) if text and text.startswith("[") else cls()


def name_hash(name: str) -> int:
    return crc32(name.encode())

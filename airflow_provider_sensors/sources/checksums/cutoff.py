"""
Decides, for ``scan.py``, whether to trust a checksum manifest whose last line has no line end.

Some publishers never end the last line, but the file may also be cut off, as during an upload. A cut would look like a
changed checksum, a new name or removed entries. While the last line is in doubt, the scan records the other lines,
rejects the entry on the last line and removes no entry. A "tracked" entry or checksum is what the snapshot has from
earlier polls.
"""

from __future__ import annotations

import math
import os
import re

from airflow_provider_sensors.common.errors import PassingFault
from airflow_provider_sensors.cursor.snapshot import Snapshot
from airflow_provider_sensors.sources.checksums.entries import HEX
from airflow_provider_sensors.sources.checksums.fetch import Fetched
from airflow_provider_sensors.sources.checksums.formats.reading import Manifest

#: Seconds for which a doubtful last line must stay the same before it is trusted.
DOUBT_TIME = 60
#: A program that is still writing a file has usually written a multiple of this many bytes.
_WRITE_BUFFER = 4096


def seconds_to_wait(
    manifest: Manifest, fetched: Fetched, snapshot: Snapshot, gone: dict[str, str], usually_ended: bool
) -> float:
    """
    Return how many seconds the manifest must stay the same before its last line is trusted.

    0 means that the line is trusted now. ``math.inf`` means that it is not trusted until the manifest changes.

    :param gone: The checksum of each tracked entry that the manifest no longer lists.
    :param usually_ended: Whether the publisher is known to end the last line.
    :raises PassingFault: If the line is clearly cut off, and the publisher is known to end the last line.
    """
    if not manifest.open_end:
        return 0
    if name := last_entry(manifest):
        checksum, tracked = manifest.entries.last_checksums[-1], snapshot.last_fingerprint(name) or ""
        # The name may be the start of a name that has gone. Unless the publisher is known to end the last line, that
        # counts as a cut only if the two names have the same checksum.
        is_name_cut = any(other.startswith(name) and (usually_ended or gone[other] == checksum) for other in gone)
        # The checksum is harmless if it is as long as the tracked checksum, or if the entry does not use it anyway.
        is_plausible = len(checksum) == len(tracked) or checksum != manifest.entries.checksums.get(name)
        if checksum == tracked or (is_plausible and not is_name_cut):
            return 0
        is_cut = is_name_cut or _is_too_short(manifest, tracked)
    elif gone:
        is_cut = usually_ended and _starts_an_entry(manifest.open_end, gone)
    else:
        return 0
    if is_cut and usually_ended:
        raise PassingFault("cut off in the middle of a line")
    if is_cut or not fetched.framed:
        return math.inf
    return DOUBT_TIME if usually_ended or not name or len(fetched.body) % _WRITE_BUFFER == 0 else 0


def last_entry(manifest: Manifest) -> str | None:
    """Return the name of the entry on a last line that has no line end, or None if that line has no checksum."""
    ending = re.sub(r"\W", "", manifest.entries.last_checksums[-1].lower())[-8:]
    is_on_last_line = ending and ending in re.sub(r"\W", "", manifest.open_end[1].lower())
    return manifest.entries.last_name if is_on_last_line else None


def _is_too_short(manifest: Manifest, tracked: str) -> bool:
    """
    Say whether the last checksum is the start of the tracked checksum, or ends its line and has too few digits.

    The digits are compared with those of the entry above or, failing that, of the tracked checksum.
    """
    *above, checksum = manifest.entries.last_checksums
    ends_the_line = re.search(rf"(?i)(?<!= ){re.escape(checksum)}\W*$", manifest.open_end[1])
    is_shorter = re.fullmatch(f"{HEX}{{{len(checksum) + 1},}}", "".join(above) or tracked)
    return bool(ends_the_line and is_shorter) or (len(tracked) >= 8 and tracked.startswith(checksum))


def _starts_an_entry(last_lines: list[str], gone: dict[str, str]) -> bool:
    """
    Say whether a last line without a checksum is the start of an entry, and not a footer.

    The first word in which the line differs from the line above decides. It must be empty, hex, or part of the name or
    checksum of an entry that has gone.
    """
    difference = last_lines[1].removeprefix(os.path.commonprefix(last_lines))  # noqa: RUF071
    word = "".join(re.findall(r"\w+", difference)[:1])
    return bool(re.fullmatch(f"{HEX}*", word)) or any(word in name or word in gone[name] for name in gone)

"""
Keeps an entry from being delivered again when only the parsing of a checksum manifest has changed its name.

After an upgrade or an edit of an argument such as ``line_pattern``, the same line may give another name. That would
look like one removed entry and one new entry. So ``scan.py`` first calls ``carry_over``, which moves the snapshot's
record to the new name. A file that the publisher renames is not handled here: it is a removed entry and a new entry.
"""

from __future__ import annotations

import re
from urllib.parse import unquote

from airflow_provider_sensors.cursor.scan import Record
from airflow_provider_sensors.cursor.snapshot import Snapshot
from airflow_provider_sensors.sources.checksums.entries import HEX, Entries

#: Matches a digest, or a group of its digits, as a word of a name. Release 0.1 stored such names by mistake.
_DIGEST_WORD = re.compile(rf"(?<!\S){HEX}{{8,}}(?!\S)")
#: Many files can share a checksum. At most this many of them are compared with a new name.
_MOST_COMPARED = 100


def carry_over(snapshot: Snapshot, entries: Entries, is_same_text: bool, is_edited: bool) -> None:
    """
    Move the record of each entry in the snapshot to the name that the entry has now. An unmatched name is still new.

    A former name matches a new name if the two differ only in their quoting. It also matches if the two have the same
    checksum, provided that ``is_same_text`` holds, or that ``is_edited`` holds and one name contains the other.

    :param is_same_text: The manifest's bytes have not changed, so no file can have come, gone or changed.
    :param is_edited: An argument may now take more or less of a line for the name.
    """
    tracked = snapshot.tracked()
    gone = {name: checksum for name, checksum in tracked.items() if name not in entries}
    fresh = [name for name in entries.checksums if name not in tracked] if gone else []
    snapshot.prefetch([*gone, *fresh])
    by_spelling: dict[str, str] = {}
    by_checksum: dict[str, list[str]] = {}
    for name, checksum in gone.items():
        digests = _DIGEST_WORD.findall(name.lower())
        words = [word.rstrip(":") for word in name.split()] if digests else []
        by_spelling |= dict.fromkeys(map(_unquoted, [name, *words]), name)
        for digest in {checksum, *digests}:
            by_checksum.setdefault(digest, []).append(name)
    # The names in ``moved`` are forgotten, and no removal is delivered for them. A name that holds only digests is
    # no file: release 0.1 mistook each continuation line of a gpg checksum for an entry.
    moved = {name for name in gone if is_same_text or not _DIGEST_WORD.sub("", name).strip()}
    for name in fresh:
        checksum = entries.checksums[name]
        # Release 0.1 took a gpg checksum's first group of eight digits for a word of the name.
        unchanged = by_checksum.get(checksum) or by_checksum.get(checksum[:8], [])
        related = (
            each
            for each in unchanged[:_MOST_COMPARED]
            if is_same_text or (is_edited and each not in moved and (each in name or name in each))
        )
        if former := by_spelling.get(_unquoted(name)) or next(related, None):
            moved.add(former)
            record = snapshot.get(former) or Record()
            fingerprint = checksum if former in unchanged else record.fingerprint
            snapshot.put(name, record._replace(fingerprint=fingerprint, note=None), deliver=False)
    for name in moved:
        snapshot.forget(name)


def _unquoted(name: str) -> str:
    return re.sub(r"""["'`*]|\\(?= )""", "", unquote(unquote(name))).strip()

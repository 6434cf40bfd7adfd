"""
Brings the snapshot up to date with the parsed entries of a checksum manifest.

``scan.py`` calls ``compare`` to find the names that may have changed, and then ``update`` to write their records. The
two steps are apart so that the scan can hold back the removals if the manifest may be cut off. An entry that is listed
without a usable checksum keeps its last checksum, and is not removed.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from airflow_provider_sensors.common.partitions import Partitioner, UnusableKey
from airflow_provider_sensors.cursor.scan import Record
from airflow_provider_sensors.cursor.snapshot import Snapshot
from airflow_provider_sensors.sources.checksums.entries import Entries, among_digests, is_checksum

#: Text that starts with a letter, has a space or no digit, and has none of Base64's padding.
_WORDS = re.compile(r"(?=\D+$|.*\s)[^\W\d][^=]*")


def compare(snapshot: Snapshot, entries: Entries, rekey: bool) -> tuple[list[str], dict[str, str]]:
    """
    Return the names whose records may have to change, and the last checksum of each entry that is no longer listed.

    The first result includes the names that are no longer listed.

    :param rekey: Return every name, because ``partition_key`` or an argument for parsing was edited.
    """
    differing, missing = snapshot.compare(entries.checksums)
    listed = entries.checksums if rekey else filter(set(differing).__contains__, entries.checksums)
    names = list(dict.fromkeys([*listed, *entries.unusual, *missing]))  # The manifest's order is the order of delivery.
    snapshot.prefetch(names)
    records = {name: snapshot.get(name) for name in missing if name not in entries}
    return names, {name: record.fingerprint for name, record in records.items() if record and record.fingerprint}


def reject_words(snapshot: Snapshot, entries: Entries, names: Iterable[str]) -> None:
    """
    Reject each of ``names`` that has words, such as "processing", where a digest is expected.

    A digest is expected if the entry had a digest or, for a new entry, if any other entry has one. A version, a date or
    an ETag may still take a digest's place.
    """
    has_digest = any(map(is_checksum, entries.checksums.values()))
    for name in names:
        checksum = entries.checksums.get(name, "")
        if among_digests(checksum) is False and _WORDS.fullmatch(checksum):
            last = snapshot.last_fingerprint(name)
            if is_checksum(last) if last else has_digest:
                entries.withhold(name, f"{checksum[:200]} is not a checksum")


def update(snapshot: Snapshot, entries: Entries, names: Iterable[str], partitioner: Partitioner | None) -> None:
    """
    Make the record of each of ``names`` agree with the manifest.

    A name that ``partition_key`` leaves out is forgotten, so no removal is delivered for it.
    """
    for name in names:
        try:
            key = partitioner.key(name) if partitioner else None
        except UnusableKey as error:
            if name in entries:
                snapshot.reject(name, entries.problems.get(name) or str(error))
            else:
                snapshot.forget(name)
            continue
        old = snapshot.get(name)
        if partitioner and key is None:
            snapshot.forget(name)
        elif name in entries:
            checksum, note = _checksum_and_note(entries, name, old)
            snapshot.put(name, Record(checksum, key, note=note, problem=entries.problems.get(name)))
        else:
            # After an edit of ``partition_key``, the removal belongs to the entry's new partition.
            if old and old.key != key:
                snapshot.put(name, old._replace(key=key))
            snapshot.remove(name)


def _checksum_and_note(entries: Entries, name: str, old: Record | None) -> tuple[str | None, bytes | None]:
    """
    Return the checksum to store, and a note that lists the entry's weaker checksums, such as an MD5 beside a SHA-256.

    An entry keeps its stored checksum while the manifest gives it no usable checksum. The stored checksum also stays if
    the manifest now gives only a weaker checksum from the note, as when the file is cut off between two sections.
    """
    checksum = entries.checksums.get(name)
    if old and (not checksum or (old.note and checksum.encode() in old.note.split(b"\0"))):
        return old.fingerprint, old.note
    return checksum, "\0".join(entries.weaker(name)).encode() or None

"""
Reads the entries of one source from a cursor of release 0.1, for ``old_sources.py``.

That format had no table of entries. Each kind of source saved its entries in named blobs of its own layout, and this
module turns those blobs into records. A checksum source saved its manifest's text, so the patterns here must read that
text exactly as release 0.1 did. Otherwise the first scan after the upgrade would report false changes.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.msgpack import decode, encode

from airflow_provider_sensors.cursor.migration.blobs import Blobs
from airflow_provider_sensors.cursor.model import Source
from airflow_provider_sensors.cursor.scan import Record

Entries = dict[str, Record]

_LABEL = r"(?i:(?:md5|sha[\d_/-]{1,7}|blake[\w-]{1,6}|crc32c?|xxh\d{1,3})[:=])?"
_DIGEST = "(?P<sum>[0-9a-fA-F]{20,256}+)"
_THEN_NAME = r"(?! \| )(?:[ \t]\*|[ \t]++)(?P<name>.*\S)"
_NAME_THEN = r"(?![#;])(?P<name>\S+(?=:[ \t])|\S(?:.*[^\s:=,;|])?)(?::|[ \t]+=)?[ \t]++"
#: The lines of each form of manifest, as release 0.1 read them. It rewrote tables and JSON in the form "rows".
_LINES = {
    "sums": [
        rf"\\?{_LABEL}{_DIGEST}{_THEN_NAME}",
        r"\\?[\w/-]++ ?\((?P<name>.+)\) ?= ?(?P<sum>[0-9a-fA-F]{8,256}+|[\w+/]{20,}+==?)",
    ],
    "names": [rf"{_NAME_THEN}{_LABEL}{_DIGEST}(?:[ \t]++\w+://\S+)?"],
    "sfv": [_NAME_THEN + "(?P<sum>[0-9a-fA-F]{8})"],
    "short": ["(?P<sum>[0-9a-fA-F]{16}|[0-9a-fA-F]{8})" + _THEN_NAME],
    "debian": [_DIGEST + r" ++\d++ ++(?:\S+ (?:required|important|standard|optional|extra|-) )?(?P<name>.*\S)"],
}
_NO_CHECKSUM_YET = re.compile(r"(?i)[-:]*(|\?|n/a|na|nan|none|null|pending|tbd|todo|unknown)[-:]*")
_LISTED_TWICE = "=!the source lists this key more than once, with different statuses"


def read(blobs: Blobs, old: dict[str, Any], source: Source, saved: dict[str, bytes]) -> tuple[Entries, Entries]:
    """
    Return the entries that are in the source, and the vanished entries.

    :param old: The source's old record.
    :param source: The source's new row, which this function edits.
    :param saved: The hook's blobs by name. This function removes the blobs that it converts, and adds those that
        today's hook needs.
    """
    source.migrated, present, vanished = True, Entries(), Entries()
    # A source that was never read has no version, and matches no case. Nor does a user's own kind of source, whose
    # blobs stay in ``saved`` for its hook to read.
    match source.version and source.kind:
        case "mapping":
            present = {name: Record(fingerprint) for name, fingerprint in _taken(saved, "entries", {}).items()}
        case "files":
            present = _files(saved)
        case "statuses":
            source.fingerprint_is, (present, vanished) = "status", _statuses(saved)
        case "checksums":
            present = _checksums(blobs, source, saved)
    for name, why in blobs.read(old["rejected"], {}).items():
        present[name] = present.get(name, Record(since=0))._replace(problem=why)
    for name, (key, fingerprint, at, _, unconfirmed, data) in blobs.read(old["vanished"], {}).items():
        removal = msgspec.json.encode(data) if unconfirmed else None
        vanished[name] = Record(fingerprint, key if key != name else None, since=at, removal=removal)
    return present, vanished


def _taken(saved: dict[str, bytes], name: str, empty: Any) -> Any:
    """Remove a blob from ``saved`` and return its decoded value, or return ``empty`` if there is no such blob."""
    return decode(saved.pop(name)) if name in saved else empty


def _files(saved: dict[str, bytes]) -> Entries:
    index, entries = _taken(saved, "index", {"sums": [], "problems": {}}), Entries()
    for number in range(len(index["sums"])):
        for name, (stamp, fingerprint, pending, marks) in _taken(saved, f"shard{number}", {}).items():
            # ``Note`` in ``sources/files/request/scan.py`` reads this list by position, and ``pending`` as ``Recheck``.
            note = encode([pending, marks]) if pending or marks else None
            _, began, in_baseline, _ = pending or (None,) * 4
            lacks = "time to settle" if pending and not in_baseline else None
            entries[name] = Record(fingerprint, None, stamp, note, index["problems"].get(name), began, lacks)
    return entries


def _statuses(saved: dict[str, bytes]) -> tuple[Entries, Entries]:
    present = Entries()
    for key, status in zip(map(str, _taken(saved, "keys", [])), _taken(saved, "statuses", []), strict=True):
        if present.setdefault(key, Record(status)).fingerprint != status:
            present[key] = Record(_LISTED_TWICE)
    if not (notes := _taken(saved, "notes", None)):
        return present, {}
    saved["condition"] = encode(notes["listed"])
    present |= {key: Record(good, note=latest.encode()) for key, (good, latest) in notes["held"].items()}
    return present, {key: Record(status, since=since) for key, (status, since) in notes["gone"].items()}


def _checksums(blobs: Blobs, source: Source, saved: dict[str, bytes]) -> Entries:
    """
    Rebuild the saved text of the manifest, and return the entries that it lists.

    The text was kept as a base in several parts, and a patch. Each piece of the patch is a range of the base, or new
    bytes.
    """
    notes = _taken(saved, "notes", {})
    base = b"".join(saved.pop(f"base/{number}") for number in range(notes.get("parts", 0)))
    pieces = (each if isinstance(each, bytes) else base[slice(*each)] for each in notes.get("patch", ()))
    # ``old_sources.convert`` removes this blob again, and keeps only what ``open_end`` says, in the source's version.
    saved["lines"] = encode(notes)
    # Only the hook can work out each entry's partition. This value makes its next scan act as if ``partition_key`` had
    # been edited, and so store the partitions.
    source.version = msgspec.json.encode(msgspec.json.decode(source.version or "{}") | {"key": "unknown"}).decode()
    listed = defaultdict[str, list[str]](list)
    for name, checksum in _lines(b"".join(map(blobs.counted, pieces)), notes.get("form", "sums")):
        if hexadecimal := re.fullmatch(_LABEL + "([0-9a-fA-F]+)", checksum):
            checksum = hexadecimal[1].lower()
        name = re.sub(r"^\.[/\\](?=.)", "", name)
        if not _NO_CHECKSUM_YET.fullmatch(checksum) and name not in notes["problems"]:
            listed[name].append(checksum)
    # A name's fingerprint is its longest checksum, unless the blob "held" has another for it. The record's note gets
    # the name's other checksums.
    tracked = {name: max(checksums, key=len) for name, checksums in listed.items()} | _taken(saved, "held", {})
    return {
        name: Record(checksum, note="\0".join(sorted(set(listed[name]) - {checksum})).encode() or None)
        for name, checksum in tracked.items()
        if checksum
    }


def _lines(text: bytes, form: str) -> Iterator[tuple[str, str]]:
    """Yield the name and the checksum on each line of a manifest."""
    if form == "rows":
        rows = msgspec.json.Decoder().decode_lines(text)
        yield from ((str(name), str(cell).strip()) for name, cell in rows if type(name) in (str, int) and name != "")
    for pattern in _LINES.get(form, ()):
        for line in re.finditer(rf"(?am)^[ \t]*+{pattern}[ \t]*$", text.decode(errors="replace")):
            name = line["name"]
            if form == "sums" and line[0].lstrip().startswith("\\"):  # md5sum marks a name that it has escaped.
                name = re.sub(r"\\[nr\\]", lambda escape: escape[0].encode().decode("unicode_escape"), name)
            yield name, line["sum"]

"""Judges a last line that has no line end: the publisher's habit, or the place where the file was cut?"""

from __future__ import annotations

import enum
import re

from airflow_provider_sensors.manifests import lines
from airflow_provider_sensors.manifests.diff import Diff
from airflow_provider_sensors.manifests.reading import Manifest
from airflow_provider_sensors.manifests.snapshot import Snapshot


class End(enum.Enum):
    #: The line is as good as any other.
    WHOLE = enum.auto()
    #: It is the start of an entry that the manifest had, or its checksum is shorter than its neighbour's.
    CUT = enum.auto()
    #: It adds a name that nothing vouches for.
    NEW = enum.auto()


def split_last_line(manifest: Manifest) -> tuple[Manifest, Manifest]:
    """Return the other lines, and the last."""
    start = manifest.text.rfind(b"\n", 0, -1) + 1
    return manifest._replace(text=manifest.text[:start]), manifest._replace(text=manifest.text[start:])


def judge(old: Snapshot, manifest: Manifest, diff: Diff) -> End:
    rest, last = split_last_line(manifest)
    vanished = [name for name in diff.was if name not in diff.now]
    if not (entries := last.listing().good):
        stump = last.text.strip()
        begun = manifest.form == lines.ROWS or re.search(rb"[0-9a-fA-F]{6}$", stump[-6:]) or stump in old.text
        return End.CUT if vanished and stump and begun and not old.notes.open_end else End.WHOLE
    ((name, checksum),) = entries.items()
    if diff.now.get(name) != checksum or diff.was.get(name) == checksum:
        return End.WHOLE  # It changes nothing.
    # In "sums" the checksum comes first or is labelled, so a short one has shown already.
    others = [diff.was[name]] if name in diff.was else split_last_line(rest)[1].listing().good.values()
    if manifest.form != "sums" and any(len(other) > len(checksum) and _is_hex(other) for other in others):
        return End.CUT
    # From a publisher who never ends the last line, a name that merely starts like one that went is no evidence.
    if any(each.startswith(name) and (not old.notes.open_end or diff.was[each] == checksum) for each in vanished):
        return End.CUT
    return End.WHOLE if name in diff.was else End.NEW


def _is_hex(checksum: str) -> bool:
    return len(checksum) >= 8 and not checksum.strip("0123456789abcdef")

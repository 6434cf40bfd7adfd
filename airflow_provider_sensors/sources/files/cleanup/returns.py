"""
Keeps a quarantined item in step with its files, while they go to ``quarantine_to`` and come back, for ``turns.py``.

The item stays quarantined until its files are back, so a return that fails loses nothing. Files that nobody has edited
are still the same change, with the same ``run_key``, and their item is due at once. Edited files are a new change,
which replaces the quarantined item when a scan finds them.
"""

from __future__ import annotations

import msgspec

from airflow_provider_sensors.cursor import queue
from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.model import QUARANTINED, RETURN, WAITING, Item
from airflow_provider_sensors.sources.files.cleanup.jobs import Job
from airflow_provider_sensors.sources.files.version import Version


def note_moved_away(cursor: Cursor, job: Job, now: float) -> None:
    """Store in the quarantined item where a QUARANTINE job has put its files, so that a retry can bring them back."""
    item, other = job.stored(clean_up=RETURN, begun=False), job.other
    if job.is_rejected and (other is None or other.state == QUARANTINED):
        # A rejected file gets a quarantined item that a user can retry, in the place of any earlier upload's.
        item.state, item.quarantined_at = QUARANTINED, now
        queue.delete(cursor, [other] if other else [])
        queue.add(cursor, [item])
    elif job.quarantined:
        cursor.update([msgspec.structs.replace(job.quarantined, clean_up=RETURN, data=item.data)])
    if job.upload.retried:
        queue.ask_clean_up(cursor, [item], RETURN, now)


def end(cursor: Cursor, job: Job, now: float) -> None:
    """Release the item of a RETURN job that is over, or else tell the user who has retried it why it stays."""
    if (item := job.quarantined) is None:
        return
    is_back = job.state == "done" and job.upload.has_moved_a_file
    if job.listed and cursor.source and cursor.source.id != item.source:
        queue.delete(cursor, [item])  # ``path`` has been edited, and the files get an item of the new source.
    elif is_back and not (job.upload.is_edited or job.is_rejected):
        _release(cursor, item, job, now)
    elif not (job.listed or item.failures):  # Only a retry or new code sets the failures back.
        cursor.update([msgspec.structs.replace(item, why=_why_not(job, is_back), error="")])


def _release(cursor: Cursor, item: Item, job: Job, now: float) -> None:
    """
    Make an item due whose files are back unedited.

    The next scan finds the files under ``job.fingerprint``, and gives the item their new versions. If a dated path or
    pattern has moved on, no scan finds them. The item is then delivered all the same, and its files stay.
    """
    item.state, item.due, item.is_final = WAITING, now, False
    item.clean_up, item.data = "", job.data_without_upload()
    if job.fingerprint and (source := cursor.source):
        item.entries = [msgspec.structs.replace(item.entries[-1], after=job.fingerprint)]
        # The next scan lists the folder even with ``notifications``, because the files' events may come late.
        source.version = str(msgspec.structs.replace(Version.parse(source.version), list_at=0))
    cursor.update([item])


def _why_not(job: Job, is_back: bool) -> str:
    if is_back:
        return "it is back where the sensor no longer reads, so copy it to a watched folder and dismiss this key"
    return "a newer upload has its name" if job.state == "taken" else "it is no longer in quarantine_to"

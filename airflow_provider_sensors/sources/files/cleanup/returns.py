"""
Keeps a quarantined item in step with its files, while they go to ``quarantine_to`` and come back, for ``turns.py``.

The item stays quarantined until a scan finds its files in the inbox again, so a return that fails loses nothing.
``intake.merged`` then makes the item due. Files that nobody has edited are still the same change, with the same
``run_key``, and edited files are a new change.
"""

from __future__ import annotations

import msgspec

from airflow_provider_sensors.cursor import queue
from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.model import QUARANTINED, RETURN, WAITING
from airflow_provider_sensors.delivery.commands import listed
from airflow_provider_sensors.sources.files.cleanup.jobs import Job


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


def begin(cursor: Cursor, job: Job, is_unedited: bool) -> None:
    """Note, before a RETURN job moves any file, whether the files that a scan will find are still the item's own."""
    if item := job.quarantined:
        item.begun = is_unedited
        cursor.update([item])


def end(cursor: Cursor, job: Job, is_in_sight: bool, now: float) -> None:
    """
    Deal with the item of a RETURN job that is over, unless a scan is going to do that.

    :param is_in_sight: Whether the sensor watches the names that the files have come back to.
    """
    if (item := job.quarantined) is None:
        return
    is_back = job.state == "done" and job.upload.has_moved_a_file
    if is_back and is_in_sight:
        # If ``path`` has been edited, the files get an item of the new source.
        queue.delete(cursor, [item] if cursor.source and cursor.source.id != item.source else [])
        return
    if is_back and item.begun and not job.is_rejected:
        item.state, item.due, item.is_final = WAITING, now, False
        item.clean_up, item.data = "", job.data_without_upload()
    elif not item.failures:  # A user has asked for the return, so the user is told.
        cursor.state.unmet = f"The last retry did not deliver {listed([item.key])}: {_why_not(job, is_back)}."
    item.begun = False
    cursor.update([item])


def _why_not(job: Job, is_back: bool) -> str:
    if is_back:
        return "it is back under a name that the sensor no longer watches. Move it to a folder that the sensor reads"
    return "a newer upload has its name" if job.state == "taken" else "it is no longer in quarantine_to"

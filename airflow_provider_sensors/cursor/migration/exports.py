"""
Opens a file that ``airflow sensors export`` wrote in release 0.1 or 0.2, so that it can be imported.

Such a file is JSON. A current export is a SQLite file, which ``cursor/copying.py`` opens.
"""

from __future__ import annotations

from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.homes import new_id
from airflow_provider_sensors.cursor.migration.blobs import Blobs
from airflow_provider_sensors.cursor.migration.converter import convert


def open_old_export(document: bytes, most_bytes: int) -> Cursor:
    """
    Return an export as a read-only cursor in memory. The caller closes it.

    :raises CursorError: If it is no export, is damaged, or unpacks to more than ``most_bytes``.
    """
    return convert(Blobs.of_export(document, most_bytes), new_id())

"""Reads and changes a sensor's cursor from outside, between its polls."""

import contextlib
import time

from airflow_provider_sensors.cursor import copying
from airflow_provider_sensors.cursor.database import unpacked
from airflow_provider_sensors.delivery import commands


@contextlib.contextmanager
def editing(store):
    with store.open() as cursor:
        yield cursor
        cursor.commit()


def retry(store, *keys):
    with editing(store) as cursor:
        commands.retry(cursor, keys, time.time())


def retry_quarantined(store):
    with editing(store) as cursor:
        commands.retry(cursor, cursor.column("SELECT key FROM items WHERE state = 'quarantined'"), 0)


def source_in(store):
    with store.open() as cursor:
        return cursor.source


def summary_in(store):
    with store.open() as cursor:
        return cursor.summary


def everything_in(driver):
    """Return all that a driver's sensor has stored, uncompressed, to search it for secrets."""
    with driver.cursor() as cursor:
        batches = [unpacked(each, 10**9) for each in cursor.column("SELECT items FROM batches")]
        content = [copying.export(cursor), batches]
    return str([content, driver.stores.variables.values, [each.values for each in driver.stores.assets.values()]])

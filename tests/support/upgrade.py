"""Gives a sensor the cursor that an earlier release wrote."""

import time

from airflow_provider_sensors.cursor.directory import Directory
from airflow_provider_sensors.cursor.homes import Owner, new_id
from airflow_provider_sensors.cursor.migration.homes import Format2Home
from tests.support.variables import JsonStore


def old_home(keys, cursor):
    """Return the Variables in which release 0.2 kept these keys of a cursor, and the cursor's owner."""
    names = {f"airflow_sensors-{cursor}-{key.replace('/', '-')}": value for key, value in keys.items()}
    (home := Format2Home(JsonStore(names))).save(owner := Owner(cursor, "dag", "s", "asset"))
    return home, owner


def move_in(store, keys):
    """Move the keys of an old cursor into a harness's store."""
    store.cursor = new_id()
    old, owner = old_home(keys, store.cursor)
    directory = Directory([store.home, old])
    directory.tags()
    directory.save(owner)
    assert not old.variables.values


def resume(harness, saved):
    """Give a harness the cursor, the clock and the runs of an earlier release's harness."""
    move_in(harness.store, saved["store"])
    harness._polls, harness._ahead = saved["looks"], saved["now"] - time.time()
    vars(harness._runs).update(saved["runs"])
    return harness

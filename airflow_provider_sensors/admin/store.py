"""
Changes which cursor a sensor owns, and where that cursor is kept, for a user's command.

A poll makes these changes by itself in ``runtime/ownership/``, and stops when it is in doubt. The functions here ask
nothing, because the user has decided. They leave the cursor's items and entries as they are.
"""

from __future__ import annotations

from msgspec.structs import replace

from airflow_provider_sensors.cursor.homes import Owner
from airflow_provider_sensors.cursor.sensor_store import SensorStore
from airflow_provider_sensors.runtime.poll.report import forget_last_poll


def move_home(store: SensorStore) -> None:
    """
    Move a cursor that is in an earlier home or format to the sensor's present home, as the next poll would.

    Call this before changing a cursor, because a cursor in an earlier format is read-only.
    """
    store.refresh()
    cursors = store.cursors
    if store.tag and cursors.home_of(store.tag.cursor) is not cursors.home:
        cursors.save(replace(cursors.owner(store.tag), in_use=False))
    elif not store.tag and store.on_asset.exists:
        with store.on_asset.open() as old:
            cursors.take_in(old, store.on_asset.id)
        assign(store, store.on_asset.id)
    store.refresh()


def assign(store: SensorStore, cursor: str, source: str = "") -> None:
    """
    Make the sensor the owner of the cursor with the id ``cursor``. Any other cursor of the sensor becomes an orphan.

    The owner's record has no digest of the sensor's arguments, so the next poll accepts the cursor whatever has been
    edited. The witness is updated, and the record of the last poll is deleted.

    :param source: The source's label for the owner's record. With "", a cursor that the sensor owns keeps its label.
    """
    sensor, cursors = store.sensor, store.cursors
    store.refresh()
    for tag in {tag.cursor: tag for tag in store.tags}.values():
        if tag.cursor == cursor:
            source = source or cursors.owner(tag).source
        else:
            cursors.save(replace(cursors.owner(tag), released=True, asset=""))
    cursors.save(Owner(cursor, sensor.dag_id, sensor.task_id, sensor.asset, source=source))
    with cursors.open(cursor) as opened:
        store.attest(cursor, opened.state.version)
    forget_last_poll(store.asset)
    store.refresh()

"""
Finds and opens the cursor of one sensor, for polls, triggers, commands and the page.

A store has the homes in which the cursor may be, and the state store of the sensor's asset. The asset keeps a witness,
which is a note of the cursor's id and version, and shows when the cursor has been lost or set back. This module only
reads and writes the witness. ``runtime/ownership/`` checks it, and decides which cursor a new or renamed sensor gets.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, Protocol

import msgspec
from airflow.sdk import conf

from airflow_provider_sensors.common.errors import ConfigurationError
from airflow_provider_sensors.cursor import copying
from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.directory import Directory
from airflow_provider_sensors.cursor.homes import (
    WITNESS,
    Home,
    InMemory,
    KeyValues,
    Tag,
    Variables,
    digest,
    new_id,
)
from airflow_provider_sensors.cursor.migration.homes import AssetCursor, Format2Home
from airflow_provider_sensors.cursor.mirror import Mirrored
from airflow_provider_sensors.cursor.variables import VariablesHome


class Store(Protocol):
    """What a poll needs in order to reach its cursor. ``SensorStore`` and ``OneCursor`` implement it."""

    #: The state store of the sensor's asset. It holds what must outlast the cursor, such as the witness, and the report
    #: of the last poll.
    asset: KeyValues

    def open(self) -> Cursor:
        """Open the sensor's cursor. The caller closes it."""

    def close(self) -> None:
        """Release any connection. The store can be used again."""


class OneCursor:
    """A store of one new cursor that has no owner, for the test harness. By default the cursor is in memory."""

    def __init__(self, home: Home | None = None) -> None:
        self.home, self.cursor = home or VariablesHome(InMemory()), new_id()
        self.asset: KeyValues = InMemory()

    def open(self) -> Cursor:
        return self.home.open(self.cursor)

    def close(self) -> None:
        self.home.close()


class Witness(msgspec.Struct):
    """
    The note of a sensor's cursor that is kept on the sensor's asset.

    No import or sync of Variables touches an asset's state, so the note shows when the Variables have been replaced.
    Airflow deletes that state soon after no DAG names the asset, so a missing witness proves nothing.
    """

    #: The cursor's id. It is empty while a user has yet to say whether to trust the cursor that the sensor found.
    cursor: str = ""
    #: The ``cursor_conn_id`` under which the cursor was last committed, or "" for Variables, and a version that the
    #: cursor has reached.
    conn_id: str = ""
    version: int = 0


def homes_of(conn_id: str | None, variables: Variables, get_connection: Callable[[str], Any]) -> list[Home]:
    """Return the home for a ``cursor_conn_id``, and then the homes from which a cursor moves there by itself."""
    in_variables: list[Home] = [VariablesHome(variables), Format2Home(variables)]
    if not conn_id:
        return in_variables
    try:
        from airflow_provider_sensors.cursor.postgres import PostgresHome
    except ImportError as error:
        raise ConfigurationError(
            'cursor_conn_id needs psycopg. Install "airflow-provider-sensors[postgres]".'
        ) from error
    return [PostgresHome(conn_id, get_connection), *in_variables]


class SensorId(msgspec.Struct, frozen=True):
    """What it takes to find a sensor's cursor."""

    dag_id: str
    task_id: str
    #: The name of the sensor's asset.
    asset: str
    conn_id: str | None = None


class SensorStore:
    """
    The store of a sensor in Airflow. It remembers which cursor the sensor has until ``refresh`` is called.

    Until the sensor has a cursor in some home, ``open`` gives a cursor that cannot be committed. That is the cursor
    which release 0.1 left on the asset, or else an empty cursor.

    :param get_connection: Returns the Airflow connection for a connection id.
    :param in_trigger: Whether a trigger uses the store. This matters only with ``[core] multi_team`` (``mirror.py``).
    """

    def __init__(
        self,
        sensor: SensorId,
        variables: Variables,
        asset: KeyValues,
        get_connection: Callable[[str], Any],
        in_trigger: bool = False,
    ) -> None:
        has_teams = conf.getboolean("core", "multi_team", fallback=False)
        self.mirror = Mirrored(variables, asset, in_trigger) if has_teams else None
        self.cursors = Directory(homes_of(sensor.conn_id, self.mirror or variables, get_connection))
        self.sensor, self.asset = sensor, asset

    @cached_property
    def tags(self) -> list[Tag]:
        """The sensor's tags. They name one cursor at most, unless Variables have been copied in."""
        return self.cursors.tags(self.sensor.dag_id, self.sensor.task_id)

    @cached_property
    def tag(self) -> Tag | None:
        return next(iter(self.tags), None)

    @cached_property
    def on_asset(self) -> AssetCursor:
        """The cursor that release 0.1 kept on the sensor's asset. Its ``exists`` says whether there is one."""
        return AssetCursor(self.asset)

    def refresh(self) -> None:
        """Forget which cursor the sensor has, as it may have been given another."""
        for name in "tags", "tag", "on_asset":
            vars(self).pop(name, None)

    def may_have_cursor_elsewhere(self) -> bool:
        """
        Say whether the sensor has no cursor, but may have been renamed, been upgraded or lost its cursor.

        A trigger then wakes a worker, because only a worker can give the sensor a cursor.
        """
        dag, asset = digest(self.sensor.dag_id), digest(self.sensor.asset)
        if self.tag:
            return False
        has_relatives = any(tag.dag == dag or tag.asset == asset for tag in self.cursors.tags())
        return has_relatives or self.on_asset.exists or bool(self.witness())

    def open(self) -> Cursor:
        if self.tag:
            return self.cursors.open(self.tag.cursor)
        return self.on_asset.open() if self.on_asset.exists else copying.scratch(copying.ReadOnly())

    def close(self) -> None:
        self.cursors.close()

    def witness(self) -> Witness | None:
        """Return what the asset knows of the sensor's cursor, or None if it knows nothing."""
        stored = self.asset.get(WITNESS)
        # Release 0.2 stored only the cursor's id, as text.
        return Witness(stored, version=1) if isinstance(stored, str) else msgspec.convert(stored, Witness | None)

    def attest(self, cursor: str, version: int = 0) -> Witness:
        """Store a witness which says that ``cursor`` is the sensor's and has reached ``version``, and return it."""
        self.asset.set(WITNESS, msgspec.to_builtins(witness := Witness(cursor, self.cursors.home.conn_id, version)))
        return witness

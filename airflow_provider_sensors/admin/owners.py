"""
Lists and deletes orphans, and lets a sensor adopt a cursor, for ``db/actions.py``.

A cursor's holder is the existing sensor that owns it, and an orphan is a cursor that has no holder. Only an orphan can
be deleted. A sensor can adopt an orphan, its own cursor or another sensor's cursor, but gets only a copy if the holder
is in another DAG. An argument named ``cursor`` is a cursor's id.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import asdict, replace

from airflow_provider_sensors.admin import commands, consequences
from airflow_provider_sensors.admin.commands import AT_ONCE
from airflow_provider_sensors.admin.errors import EXPLAINED, Refused, Unknown
from airflow_provider_sensors.admin.models import Options, Orphan, Result
from airflow_provider_sensors.admin.sensor import Sensor
from airflow_provider_sensors.admin.store import assign, move_home
from airflow_provider_sensors.admin.view import CursorView
from airflow_provider_sensors.common.errors import CursorError, DamagedCursor
from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.directory import Directory
from airflow_provider_sensors.cursor.homes import Owner, digest
from airflow_provider_sensors.cursor.sensor_store import SensorStore
from airflow_provider_sensors.delivery.commands import restore


class Owners:
    """
    The cursors of a deployment and their holders, as they are when this object is made.

    :param sensors: All the change sensors of the deployment, including the sensors that the user may not see.
    :param may_see: Says whether the user may see an owner's cursor. Any other cursor is treated as nonexistent.
    """

    def __init__(
        self, cursors: Directory, sensors: Sequence[Sensor], may_see: Callable[[Owner], bool] = lambda owner: True
    ) -> None:
        self.cursors, self._may_see, self._sensors = cursors, may_see, sensors
        present = {(digest(each.dag_id), digest(each.task_id)): each for each in sensors if not each.removed}
        # A crash can leave a cursor with two tags. The tag of an existing sensor sorts last, and so wins.
        tags = sorted(cursors.tags(), key=lambda tag: tag[:2] in present)
        self._tags = {tag.cursor: tag for tag in tags}
        #: The sensor that owns each cursor.
        self.holders = {
            tag.cursor: sensor for tag in tags if (sensor := present.get(tag[:2])) and self._reaches(sensor, tag.cursor)
        }

    def _reaches(self, sensor: Sensor, cursor: str) -> bool:
        """
        Say whether ``sensor`` can find a cursor. A sensor does not own a cursor that it has left in another database.

        Two connections can lead to the same database, so a different connection id alone does not decide.
        """
        if self.cursors.home_of(cursor).conn_id in ("", sensor.store.sensor.conn_id):
            return True
        with contextlib.suppress(*EXPLAINED), contextlib.closing(sensor.store):
            return any(tag.cursor == cursor for tag in sensor.store.tags)
        return True  # The sensor's database cannot be read, so the cursor must not be offered for deletion.

    @contextlib.contextmanager
    def _as_of_now(self, cursor: str) -> Iterator[Cursor]:
        """Open a cursor with the outcomes that Airflow's tasks show now. Any sensor's ``runs`` can read them."""
        with self.cursors.open(cursor) as opened:
            if self._sensors:
                view = CursorView(opened, self._sensors[0].runs, self._sensors[0].may_read_logs)
                view.record_outcomes(None)
                view.show_progress()
            yield opened

    def visible(self, cursor: str) -> Owner | None:
        """Return the last owner of a cursor, or None if the cursor is unknown or the user may not see it."""
        with contextlib.suppress(KeyError, *EXPLAINED):  # A record that cannot be read must not hide the others.
            owner = self.cursors.owner(self._tags[cursor])
            return owner if self._may_see(owner) else None
        return None

    def last_owner(self, cursor: str) -> Owner:
        if owner := self.visible(cursor):
            return owner
        hint = "`airflow sensors orphans` lists the cursors that have no owner."
        raise Unknown(f"There is no cursor {cursor!r}.", cursor, (each.cursor for each in self.unowned()), hint)

    def unowned(self) -> list[Owner]:
        found = filter(None, (self.visible(cursor) for cursor in self._tags if cursor not in self.holders))
        return sorted(found, key=lambda owner: (owner.dag_id, owner.task_id))

    def orphans(self) -> list[Orphan]:
        found = []
        for former in self.unowned():
            fields = asdict(former)
            with contextlib.suppress(*EXPLAINED), self._as_of_now(former.cursor) as cursor:
                fields |= cursor.counts()._asdict()
            found.append(Orphan(**fields))
        return found

    def adopt(self, sensor: Sensor, cursor: str, options: Options = AT_ONCE) -> Result:
        """
        Have ``sensor`` go on from a cursor, or from a copy of it if a sensor of another DAG owns it.

        If another sensor of the same DAG owns the cursor, the two sensors swap cursors. Otherwise the sensor's present
        cursor becomes an orphan. That cursor is deleted only if it is still new, and so holds nothing.
        """
        former, holder, store = self.last_owner(cursor), self.holders.get(cursor), sensor.store
        if sensor.removed:
            raise Refused(f"The DAG {sensor.dag_id} is no longer in any DAG file.")
        is_copy = holder and holder.dag_id != sensor.dag_id
        is_own = holder and not is_copy and holder.task_id == sensor.task_id
        name = f"{'a copy of ' if is_copy else ''}the cursor of {former.task_id} in {former.dag_id}"
        asked = "keep its cursor" if is_own else f"go on with {name}"
        with contextlib.closing(self.cursors), contextlib.closing(store):
            with self._as_of_now(cursor) as other:
                foresee = consequences.of_replacing_by(other)
            result = commands.plan_start(sensor, asked, cursor, foresee)
            if not options.approve(result, cursor):
                return result
            if not is_own:
                result.asked += _give_up_cursor(store, None if is_copy else holder)
            if is_copy:
                with self.cursors.open(cursor) as other:
                    commands.start_over(sensor, cursor, lambda new: restore(new, other))
            else:
                _hand_over(self.cursors, former, sensor)
        return result

    def delete(self, cursor: str, options: Options = AT_ONCE) -> Result:
        former = self.last_owner(cursor)
        if holder := self.holders.get(cursor):
            raise Refused(f"The cursor belongs to {holder.task_id} in {holder.dag_id}. Reset that sensor instead.")
        asked = f"delete the cursor of the former {former.task_id} in {former.dag_id}"
        result = Result(asked=asked, consequence="The cursor cannot be read, so no sensor can go on from it.")
        with contextlib.suppress(CursorError), self._as_of_now(cursor) as opened:
            result = Result(asked=asked, keys=opened.counts().tracked, consequence=consequences.of_deleting(opened))
        if options.approve(result, cursor):
            self.cursors.delete(cursor)
            result.effect = "It has been deleted."
        return result


def _give_up_cursor(store: SensorStore, heir: Sensor | None) -> str:
    """
    Take a sensor's present cursor from it, and give the cursor to ``heir`` or, with None, leave it as an orphan.

    Return a clause for the user that says where the cursor has gone, or "" if there was nothing to keep.
    """
    move_home(store)
    if not store.tag:
        return ""
    own, is_empty = store.cursors.owner(store.tag), False
    with contextlib.suppress(DamagedCursor), store.open() as cursor:
        is_empty = cursor.state.is_new
    if is_empty:
        store.cursors.delete(own.cursor)
        words = ""
    elif heir:
        with contextlib.closing(heir.store):
            _hand_over(store.cursors, own, heir)
        words = f", and give its own to {heir.task_id}"
    else:
        store.cursors.save(replace(own, released=True, asset=""))
        words = f", and leave its own without an owner, as {own.cursor}"
    store.refresh()
    return words


def _hand_over(cursors: Directory, former: Owner, sensor: Sensor) -> None:
    """Give a cursor to a sensor. It is moved if it is in a database that the sensor does not use."""
    origin, store = cursors.home_of(former.cursor), sensor.store
    if is_elsewhere := not store.cursors.has(former.cursor):
        store.cursors.found(former.cursor, origin)
    assign(store, former.cursor, former.source)
    if is_elsewhere:
        origin.delete(former.cursor)
    sensor.change(lambda view: commands.record_command(sensor, view.cursor, former.cursor))

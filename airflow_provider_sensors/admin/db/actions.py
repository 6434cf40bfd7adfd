"""
Defines ``Admin``, through which the command line, the API and the page find sensors and act on them for one user.

The permissions are checked here. To get a ``Sensor``, a user must be allowed to read its DAG, and the front ends then
read its cursor through that ``Sensor``. Every action, export and preview also takes the permission to edit the DAG,
even in a dry run. The work itself is done in ``admin/commands.py``, ``admin/owners.py`` and ``db/preview.py``.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from typing import Any, Literal

from airflow.models.dag import DagModel
from airflow.models.log import Log
from airflow.utils.session import create_session
from sqlalchemy.orm import Session

from airflow_provider_sensors.admin import commands
from airflow_provider_sensors.admin.db import catalog, preview
from airflow_provider_sensors.admin.db.stores import team_of
from airflow_provider_sensors.admin.db.waking import end_run, wake
from airflow_provider_sensors.admin.errors import EXPLAINED, Forbidden, Refused, Unknown
from airflow_provider_sensors.admin.models import Options, Preview, ResetTo, Result, Selection
from airflow_provider_sensors.admin.overview import abandoned
from airflow_provider_sensors.admin.owners import Owners
from airflow_provider_sensors.admin.selection import Action
from airflow_provider_sensors.admin.sensor import Sensor
from airflow_provider_sensors.cursor.homes import Owner

#: Each value completes the sentence "This takes the permission to ... the DAG".
Permission = Literal["read", "edit", "read the logs of", "edit Variables for"]


class Caller:
    """
    A user of the command line, who has access to Airflow's database and so may do everything.

    ``WebCaller`` in ``api/security.py`` replaces both methods with the answers of Airflow's auth manager.
    """

    def __init__(self, name: str) -> None:
        self.name = name

    def readable(self) -> set[str] | None:
        """Return the ids of the DAGs that the user may read, or None for all DAGs."""
        return None

    def may(self, permission: Permission, dag_id: str, team: str | None = None) -> bool:
        """Say whether the user has a permission for a DAG. Pass ``team`` if the DAG may have been deleted."""
        return True


class Admin:
    """
    One user's request, which ``request`` begins and ends. A DAG that the user may not read is treated as nonexistent.

    An action on a sensor checks the request, changes the cursor, wakes the sensor and writes the audit log. A dry run
    only checks the request.
    """

    def __init__(self, session: Session, caller: Caller) -> None:
        self.session, self.caller, self._to_close = session, caller, contextlib.ExitStack()

    @classmethod
    @contextlib.contextmanager
    def request(cls, caller: Caller) -> Iterator[Admin]:
        """Commit to Airflow's database at the end, and close every connection to a cursor's database."""
        with create_session(scoped=False) as session, (admin := cls(session, caller))._to_close:
            yield admin

    def sensors(self, dag_id: str | None = None) -> list[Sensor]:
        """Return the sensors of one DAG, or of all. The list of all omits a removed DAG's sensor that has no cursor."""
        if dag_id is None:
            return list(filter(_is_listed, self._sensors(self.caller.readable())))
        return self._sensors({dag_id}) if self._may_read(dag_id) else []

    def _sensors(self, dag_ids: set[str] | None) -> list[Sensor]:
        found = catalog.sensors(self.session, dag_ids)
        for sensor in found:
            sensor.may_read_logs = self._may_read_logs
            self._to_close.callback(sensor.store.close)
        return found

    def _may_read(self, dag_id: str) -> bool:
        return dag_id.isprintable() and self.caller.may("read", dag_id)  # A database refuses a NUL.

    def _may_read_logs(self, dag_ids: set[str], assets: set[str]) -> bool:
        started = catalog.dags_started_by(assets, self.session)
        return all(self.caller.may("read the logs of", dag_id) for dag_id in dag_ids | started)

    def sensors_of(self, dag_id: str) -> list[Sensor]:
        """Return the sensors of a DAG, and refuse a DAG that has none."""
        if found := self.sensors(dag_id):
            return found
        known = {sensor.dag_id for sensor in self.sensors()}
        if self._may_read(dag_id) and self.session.get(DagModel, dag_id):
            raise Unknown(f"The DAG {dag_id!r} has no change sensor.", dag_id, known)
        raise Unknown(f"Airflow has not parsed a DAG {dag_id!r}.", dag_id, known)

    def sensor(self, dag_id: str, task_id: str) -> Sensor:
        found = {sensor.task_id: sensor for sensor in self.sensors_of(dag_id)}
        if task_id not in found:
            raise Unknown(f"The DAG has no change sensor {task_id!r}. Its change sensors: {', '.join(found)}.")
        return found[task_id]

    def owners(self, conn_id: str | None = None) -> Owners:
        """Return the deployment's cursors and their owners. ``conn_id`` names one more database to search."""
        sensors = self._sensors(None)
        cursors = catalog.directory(self.session, {conn_id, *(sensor.store.sensor.conn_id for sensor in sensors)})
        self._to_close.callback(cursors.close)
        return Owners(cursors, sensors, lambda owner: self.caller.may("read", owner.dag_id, self._team_of(owner)))

    def export(self, sensor: Sensor) -> bytes:
        """Return a backup. It takes the permission to edit, because a cursor holds the content of its items."""
        self._require("edit", sensor.dag_id)
        return commands.export(sensor)

    def act(self, sensor: Sensor, action: Action, selection: Selection, options: Options) -> Result:
        self._require("edit", sensor.dag_id)
        return self._finish(action, sensor, commands.act(sensor, action, options=options, **vars(selection)))

    def reset(self, sensor: Sensor, to: ResetTo, options: Options) -> Result:
        self._require("edit", sensor.dag_id)
        return self._finish("reset", sensor, commands.reset(sensor, to, options))

    def require_import(self, sensor: Sensor) -> None:
        """Refuse a user who may not import. A backup can name any run or file, so the user must also edit Variables."""
        self._require("edit", sensor.dag_id)
        self._require("edit Variables for", sensor.dag_id)

    def restore(self, sensor: Sensor, document: bytes, most_bytes: int, options: Options) -> Result:
        self.require_import(sensor)
        return self._finish("import", sensor, commands.restore(sensor, document, options, most_bytes))

    def adopt(self, sensor: Sensor, cursor: str, options: Options) -> Result:
        """Have ``sensor`` go on from a cursor. End the runs of removed DAGs that still have its items in flight."""
        self._require("edit", sensor.dag_id)
        witness = sensor.store.witness()
        owners = self.owners(witness.conn_id if witness else None)
        former = owners.last_owner(cursor)
        self._require("edit", former.dag_id, team := self._team_of(former))
        if team not in (None, team_of(sensor.dag_id)):
            raise Refused(f"The cursor belongs to the team {team}, so this sensor's task could not read it.")
        with owners.cursors.open(cursor) as opened:
            unended = [each for each in abandoned(sensor, opened) if self.caller.may("edit", each.dag_id, team)]
        result = owners.adopt(sensor, cursor, options)
        for delivery in unended:
            result.note = f"This ends run {delivery.run_id} of the removed DAG. Only what it did not finish runs again."
            if result.changed:
                end_run(delivery, self.session)
        return self._finish("adopt", sensor, result)

    def delete(self, cursor: str, options: Options) -> Result:
        """Delete a cursor that has no owner."""
        owners = self.owners()
        former = owners.last_owner(cursor)
        self._require("edit", former.dag_id, self._team_of(former))
        if (result := owners.delete(cursor, options)).changed:
            self._audit("delete", former, result.asked)
        return result

    def ask_preview(self, sensor: Sensor, run: str | None) -> Preview:
        """Have the triggerer make a preview, unless it is making one already."""
        if (earlier := self.preview(sensor)) and earlier.state == "pending":
            return earlier
        asked = preview.ask(sensor, self.session, run)
        self._audit("preview", sensor, "preview the next poll")
        return asked

    def preview(self, sensor: Sensor) -> Preview | None:
        """Return the preview that was asked for last, or None if there is none or it has expired."""
        self._require("edit", sensor.dag_id)
        return preview.last(sensor)

    def _team_of(self, owner: Owner) -> str | None:
        return catalog.team_of_cursor(owner, self.session)

    def _require(self, permission: Permission, dag_id: str, team: str | None = None) -> None:
        if not self.caller.may(permission, dag_id, team):
            raise Forbidden(f"This takes the permission to {permission} the DAG {dag_id}.")

    def _finish(self, action: str, sensor: Sensor, result: Result) -> Result:
        if result.changed:
            result.effect = wake(sensor, self.session)
            self._audit(action, sensor, result.asked)
        return result

    def _audit(self, action: str, sensor: Sensor | Owner, asked: str) -> None:
        where: dict[str, Any] = {"dag_id": sensor.dag_id, "task_id": sensor.task_id}
        self.session.add(Log(f"sensors_{action}", owner=self.caller.name, extra=json.dumps({"asked": asked}), **where))


def _is_listed(sensor: Sensor) -> bool:
    with contextlib.suppress(*EXPLAINED), contextlib.closing(sensor.store):
        return not sensor.removed or bool(sensor.store.tag)
    return True

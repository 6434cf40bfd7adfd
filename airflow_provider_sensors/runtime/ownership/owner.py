"""
Opens a change sensor's cursor for a poll, after making sure that the cursor is the sensor's own and is up to date.

``Ownership`` lets ``claim.py`` choose the cursor of a new or edited sensor, and moves the cursor to the sensor's home.
It compares the cursor with the witness, a note of the cursor's id and version on the sensor's asset. If the cursor is
lost, is older than the witness says, or may have been copied from another deployment, the task fails and names the
commands that a user can run. Airflow may delete an asset's state, so without a witness the sensor's earlier runs are
the evidence.
"""

from __future__ import annotations

import contextlib
import logging
import re
from typing import TYPE_CHECKING, Any

from airflow.sdk.exceptions import AirflowSkipException
from msgspec.structs import replace

from airflow_provider_sensors.common.errors import CursorError, PassingFault
from airflow_provider_sensors.common.identity import digest_of, meaning_of
from airflow_provider_sensors.common.redaction import safe_line
from airflow_provider_sensors.common.serializable import pack
from airflow_provider_sensors.cursor.homes import Owner, digest, name_of, new_id
from airflow_provider_sensors.cursor.sensor_store import SensorId, Witness
from airflow_provider_sensors.runtime.change_sensor import ChangeSensor
from airflow_provider_sensors.runtime.ownership.claim import Claim, command, question

if TYPE_CHECKING:
    from airflow_provider_sensors.cursor.cursor import Cursor
    from airflow_provider_sensors.cursor.sensor_store import SensorStore
    from airflow_provider_sensors.runtime.ownership.claim import Dags

#: These find templates that read their task's DAG id, task id or params. Any .sql file may read params.
_READS_DAG_ID, _READS_TASK_ID = r"\{[{%][^}]*\.dag_id\b", r"\{[{%][^}]*\.task_id\b"
_READS_PARAMS = r"\{[{%][^}]*\bparams\b|\.sql'"

log = logging.getLogger(__name__)


def open_store(sensor: ChangeSensor) -> SensorStore:
    """Return a sensor's store, for any task of its DAG. Unlike ``Ownership``, the store takes its cursor on trust."""
    from airflow_provider_sensors.runtime.airflow_stores import sensor_store

    return sensor_store(SensorId(sensor.dag_id, sensor.task_id, str(sensor.cursor_asset), sensor.cursor_conn_id))


class Ownership:
    """
    Finds a sensor's cursor. If the cursor is lost, set back or copied from another deployment, the sensor stops.

    :param sensor: The sensor, with its templates filled in.
    """

    def __init__(self, sensor: ChangeSensor, store: SensorStore, dags: Dags) -> None:
        self.store, self._sensor, self._dags = store, sensor, dags
        self._owner: Owner | None = None
        self._witness = Witness()

    def open(self) -> Cursor:
        """Open the sensor's cursor for a poll, or give the sensor one."""
        store, owner = self.store, self._owner
        store.refresh()
        if len(found := {tag.cursor for tag in store.tags}) > 1:
            raise self._ask_which(found)
        # The sensor had a cursor at its last poll, and that cursor now has another owner.
        if owner and not store.tag and store.cursors.has(owner.cursor):
            raise AirflowSkipException("The sensor's cursor has gone to another sensor.")
        if not owner or owner.tag != store.tag:
            owner = self._take(store.witness())
        cursor, witness = store.open(), self._witness
        # Recording a failed poll makes a new cursor in the place of a lost cursor, and raises its version. So the
        # version alone does not show a loss, but ``is_new`` does.
        is_lost = cursor.state.is_new and (witness.version or owner.in_use)
        if not is_lost and cursor.state.version >= witness.version:
            self._owner = owner
            return cursor
        cursor.close()
        self._owner = None
        if is_lost or self._is_in_other_database(witness):
            raise self._ask_for_lost(witness)
        doubt = "Its cursor is older than the one that it last wrote, as after a sync of Variables or a restore"
        raise self._ask_to_trust(doubt, cursor.id)

    def committed(self, cursor: Cursor) -> None:
        """Update the witness after a commit. After the owner's first commit, also delete the cursor's older copies."""
        store, owner = self.store, self._owner
        with contextlib.suppress(PassingFault):  # The next poll tries again.
            if owner and not owner.in_use:
                store.on_asset.remove()
                store.cursors.delete_copies(owner.cursor)
                store.cursors.save(owner := replace(owner, in_use=True))
                self._owner = owner
            if self._witness != Witness(cursor.id, store.cursors.home.conn_id, cursor.state.version):
                self._witness = store.attest(cursor.id, cursor.state.version)

    def _take(self, witness: Witness | None) -> Owner:
        """Choose the sensor's cursor, move it to the sensor's home, and store the owner's record."""
        store, cursors = self.store, self.store.cursors
        owner = self._choose(witness)
        # A cursor that release 0.1 kept on the asset is converted. Any other cursor needs a witness, or else a check.
        if not store.tag and store.on_asset.exists and not cursors.has(owner.cursor):
            owner = replace(owner, cursor=store.on_asset.id)
            with store.on_asset.open() as old:
                cursors.take_in(old, owner.cursor)
        elif not (witness and witness.cursor == owner.cursor):
            self._require_trust(owner, witness)
        self._witness = witness if witness and witness.cursor == owner.cursor else store.attest(owner.cursor)
        if must_move := cursors.home_of(owner.cursor) is not cursors.home:
            log.info("Moving the cursor to %s.", name_of(cursors.home))
            owner = replace(owner, in_use=False)
        if must_move or owner.tag != store.tag:
            cursors.save(owner)
        if store.mirror:
            store.mirror.repair(owner.cursor)
        store.tag = owner.tag
        return owner

    def _choose(self, witness: Witness | None) -> Owner:
        store, sensor = self.store, self._sensor
        me = replace(_described(sensor), cursor=new_id(), source=safe_line(sensor.source_id or sensor.hook.source))
        own = store.tag and store.cursors.owner(store.tag)
        if own and own.tag == replace(me, cursor=own.cursor).tag:
            return own
        if not own and witness and witness.cursor and store.cursors.find_without_owner(witness.cursor):
            return replace(me, cursor=witness.cursor)
        siblings = (_described(t) for t in sensor.dag.tasks if isinstance(t, ChangeSensor) and t.task_id != me.task_id)
        claim = Claim(store, me, siblings, self._dags)
        return claim.after_edit(own) if own else claim.first()

    def _require_trust(self, owner: Owner, witness: Witness | None) -> None:
        """
        Raise unless the sensor may use a cursor that the witness does not name.

        An empty cursor is refused if the sensor seems to have had a cursor before. A used cursor is accepted only if
        there is no witness at all, and this Airflow has a run of the task that last wrote the cursor.
        """
        with self.store.cursors.open(owner.cursor) as cursor:
            state = cursor.state
        if state.is_new:
            # An asset that has passed from another sensor to this one still names that sensor's cursor.
            had_cursor = witness and witness.version and not self.store.cursors.has(witness.cursor)
            if had_cursor or self._dags.has_delivered(owner.dag_id, owner.task_id):
                raise self._ask_for_lost(witness or Witness())
        elif witness or not self._dags.has_run(state.dag_id, state.task_id):
            # never_fail would turn this error into a skip, which the next poll would take for such a run. An empty
            # witness makes that poll stop too.
            if not witness:
                self.store.attest("")
            doubt = f"Nothing shows that this Airflow wrote its cursor {owner.cursor}, which may have been copied in"
            raise self._ask_to_trust(doubt, owner.cursor)

    def _is_in_other_database(self, witness: Witness) -> bool:
        return witness.conn_id not in ("", self.store.cursors.home.conn_id)

    def _ask_for_lost(self, witness: Witness) -> CursorError:
        doubt = f"It has run before, but its cursor is gone from {name_of(self.store.cursors.home)}"
        if self._is_in_other_database(witness):
            doubt = f"Its cursor is in the database of the connection {witness.conn_id!r}. Set cursor_conn_id to that"
        return question(self.store, doubt, f"To restore a backup, run {command(self.store, 'import', 'FILE')}.")

    def _ask_to_trust(self, doubt: str, cursor: str) -> CursorError:
        choice = f"To go on from that cursor all the same, run {command(self.store, 'adopt', cursor)}."
        return question(self.store, doubt, choice)

    def _ask_which(self, cursors: set[str]) -> CursorError:
        marks = {(self.store.witness() or Witness()).cursor: " (it has been using this one)"}
        choices = " or ".join(command(self.store, "adopt", each) + marks.get(each, "") for each in sorted(cursors))
        doubt = f"It has {len(cursors)} cursors, as after an import of another deployment's Variables"
        return question(self.store, doubt, f"To choose one, run {choices}.")


def _described(sensor: ChangeSensor) -> Owner:
    """
    Return the owner's record of a sensor, with no cursor yet.

    Stored records are matched by the digest of the arguments, so it must stay exactly as release 0.2 computed it.
    """
    hook, source = sensor.as_written()
    task: Any = sensor.dag.task_dict[sensor.task_id]  # Only a copy is rendered, so this has the templates.
    # The arguments count beside the source, because one folder can be watched with several patterns.
    arguments = repr(task.source_id or (source, meaning_of(hook)))
    # Sensors that a Python loop makes share their templates. They differ only in the DAG id, task id or params that the
    # templates read, so these values count too.
    of_task = {_READS_DAG_ID: task.dag_id, _READS_TASK_ID: task.task_id, _READS_PARAMS: task.params.dump()}
    written = task.source_id or repr(pack(hook))
    if read := [value for pattern, value in of_task.items() if re.search(pattern, written)]:
        arguments += digest_of(read)
    return Owner("", sensor.dag_id, sensor.task_id, str(sensor.cursor_asset), digest(arguments))

"""
Carries out a user's retry, dismissal, reset, export or import on one sensor's cursor.

A command that changes the cursor is first described in a ``Result``, and is applied only if ``Options.approve`` agrees.
``delivery/commands.py`` makes the edits. The caller, ``db/actions.py``, checks the permission to edit, wakes the sensor
and writes the audit log. A second press is a repeat of the cursor's last command within ``REPEAT_SECONDS``, and it does
nothing.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Sequence
from typing import Any

from airflow_provider_sensors.admin import consequences
from airflow_provider_sensors.admin.errors import Forbidden, Invalid, Refused
from airflow_provider_sensors.admin.models import Options, ResetTo, Result, Selection, digest
from airflow_provider_sensors.admin.selection import Action, plan, waiting_among
from airflow_provider_sensors.admin.sensor import Sensor
from airflow_provider_sensors.admin.store import assign
from airflow_provider_sensors.admin.view import CursorView
from airflow_provider_sensors.admin.words import age
from airflow_provider_sensors.common.errors import CursorError, DamagedCursor
from airflow_provider_sensors.cursor import copying
from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.homes import new_id
from airflow_provider_sensors.cursor.migration.exports import open_old_export
from airflow_provider_sensors.delivery import commands

#: A repeat of the last command within this many seconds does nothing, even if the first command's tasks have ended.
REPEAT_SECONDS = 10
_REMEMBERED_COMMANDS = 20
#: The options for acting with no dry run and no confirmation.
AT_ONCE = Options()

Edit = Callable[[Cursor], object]


def act(sensor: Sensor, action: Action, keys: Sequence[str] = (), options: Options = AT_ONCE, **filters: Any) -> Result:
    """
    Retry or dismiss the keys that are selected now. Nothing is done if a named key cannot be acted on.

    :param filters: The other fields of a ``Selection``.
    """
    selection = Selection.model_construct(keys=keys, **filters)
    request, tried = digest([action, selection]), dict[float, Result]()

    def apply(view: CursorView) -> Result:
        cursor = view.cursor
        # A commit that met a conflict may have been stored all the same. ``tried`` then has its result under a time
        # that the cursor stores, even if other commands have followed it.
        stored = next((tried[at] for at in cursor.state.command_times if at in tried), None)
        if earlier := stored or _second_press(cursor, action, request):
            return earlier
        chosen, result = plan(sensor, view, action, selection)
        if options.approve(result, list(chosen)):
            if action == "retry":
                commands.retry(cursor, chosen, view.now)
            else:
                commands.dismiss(cursor, chosen, view.now, waiting_among(chosen))
            record_command(sensor, cursor, request, view.now)
            tried[view.now] = result
        return result

    return sensor.read(apply, show_progress=False) if options.dry_run else sensor.change(apply)


def reset(sensor: Sensor, to: ResetTo, options: Options = AT_ONCE) -> Result:
    result = plan_start(sensor, f"reset to {to}", to, lambda own: consequences.of_reset(own, to))
    if options.approve(result, to):
        start_over(sensor, to, lambda cursor: commands.reset(cursor, to == "baseline"))
    return result


def export(sensor: Sensor) -> bytes:
    """Return the cursor as a SQLite file, with the outcomes of the runs that have ended."""

    def content(view: CursorView) -> bytes:
        if not view.cursor.exists:
            raise Refused("The sensor has no cursor to export.")
        if not view.shows_errors:
            raise Forbidden("A cursor holds its tasks' errors, so this also takes the permission to read their logs.")
        return copying.export(view.cursor)

    return sensor.read(content, show_progress=False)


def restore(
    sensor: Sensor, document: bytes, options: Options = AT_ONCE, most_bytes: int = copying.MAX_EXPORT_BYTES
) -> Result:
    """
    Replace the cursor with ``document``, which ``export`` returned in this release or an earlier release.

    :param most_bytes: The caller's limit on the size of an export. An earlier release's export is compressed, and must
        also unpack to no more than this.
    """
    request = digest(document)
    with _open_backup(document, most_bytes) as backup:
        result = plan_start(sensor, "import a backup", request, consequences.of_replacing_by(backup))
        if options.approve(result, request):
            start_over(sensor, request, lambda cursor: commands.restore(cursor, backup))
    return result


def _open_backup(document: bytes, most_bytes: int) -> Cursor:
    try:
        is_sqlite = document.startswith(copying.SQLITE_HEADER)
        return copying.open_export(document) if is_sqlite else open_old_export(document, most_bytes)
    except CursorError as error:
        why = str(error).partition(" Use `airflow sensors")[0]  # That remedy is for a stored cursor.
        raise Invalid(f"The file cannot be imported. {why}") from error


def plan_start(sensor: Sensor, asked: str, request: str, foresee: Callable[[Cursor], str]) -> Result:
    """
    Describe a reset, an import or an adoption, each of which replaces all that the sensor remembers.

    :param asked: The command in words.
    :param request: A text that identifies the command, by which a second press is recognized.
    :param foresee: Returns the consequence, given the sensor's present cursor. A damaged cursor counts as empty.
    """

    def describe(cursor: Cursor, words: str = asked) -> Result:
        result = Result(asked=words, keys=cursor.counts().tracked, consequence=foresee(cursor))
        return _second_press(cursor, asked, request) or result

    if not is_damaged(sensor):
        return sensor.read(lambda view: describe(view.cursor))
    with copying.scratch() as empty:
        return describe(empty, f"delete the damaged cursor, and {asked}")


def is_damaged(sensor: Sensor) -> bool:
    """Say whether the sensor's cursor is damaged. A cursor in Variables is read whole, as any block may be bad."""

    def check(view: CursorView) -> bool:
        return bool(view.cursor.database.size) and view.cursor.value("PRAGMA quick_check(1)") != "ok"

    try:
        return sensor.read(check)
    except DamagedCursor:
        return True


def start_over(sensor: Sensor, request: str, fill: Edit) -> None:
    """
    Have ``fill`` edit the sensor's cursor, or a new cursor if the sensor has none or its cursor is damaged.

    The cursor is then assigned to the sensor. So a sensor that had stopped, in doubt about its cursor, goes on.
    """
    store = sensor.store

    def edit(cursor: Cursor) -> str:
        fill(cursor)
        record_command(sensor, cursor, request)
        cursor.commit()
        return cursor.id

    with contextlib.closing(store):
        if (store.tag or store.on_asset.exists) and not is_damaged(sensor):
            own = sensor.change(lambda view: edit(view.cursor))
        else:
            with store.cursors.open(new_id()) as cursor:  # No poll finds this cursor until it is assigned.
                own = edit(cursor)
            if store.tag:
                store.cursors.delete(store.tag.cursor)
        assign(store, own)


def _second_press(cursor: Cursor, asked: str, request: str) -> Result | None:
    state = cursor.state
    if state.last_command != request or time.time() - state.command_times[-1] >= REPEAT_SECONDS:
        return None
    effect = f"This was done {age(state.command_times[-1])} ago."
    return Result(asked=asked, effect=effect, note="It is not done twice.")


def record_command(sensor: Sensor, cursor: Cursor, request: str, now: float | None = None) -> None:
    """Note in the cursor that a command was carried out, so that the sensor polls and a second press does nothing."""
    commands.note_command(cursor)
    state = cursor.state
    state.dag_id, state.task_id = sensor.dag_id, sensor.task_id
    state.last_command = request
    state.command_times = [*state.command_times, now or time.time()][-_REMEMBERED_COMMANDS:]

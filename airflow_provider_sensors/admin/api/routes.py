"""
Defines the routes of the JSON API, which scripts and the page's buttons call.

``AdminDep`` and ``SensorDep`` of ``security.py`` give a route the user's request and the sensor that the path names.
The routes leave the checks of permissions to ``db/actions.py``. The docstrings of the routes and of the models here are
published in openapi.json.
"""

from __future__ import annotations

from typing import Annotated

from anyio.from_thread import run as await_in_loop
from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from airflow_provider_sensors.admin.api import limits
from airflow_provider_sensors.admin.api.security import AdminDep, LoginFirst, SensorDep
from airflow_provider_sensors.admin.errors import Unknown
from airflow_provider_sensors.admin.history import history_of
from airflow_provider_sensors.admin.listing import counts_of, page_of
from airflow_provider_sensors.admin.models import (
    Details,
    Filter,
    History,
    Input,
    Keys,
    KeyState,
    Options,
    Orphan,
    Preview,
    ResetTo,
    Result,
    Selection,
    Sensors,
    Text,
)
from airflow_provider_sensors.admin.overview import overview, overviews
from airflow_provider_sensors.cursor.keys import STATES

_SENSOR = "/sensors/{dag_id}/{task_id}"
_SQLITE = "application/vnd.sqlite3"
_FILE = {"content": {_SQLITE: {"schema": {"type": "string", "format": "binary"}}}}
_Options = Annotated[Options, Query()]

router = APIRouter(route_class=LoginFirst)


class Paging(Input):
    offset: int = Field(default=0, ge=0, le=10**9)
    limit: int = Field(default=100, ge=1, le=1000)


class SensorQuery(Paging):
    dag_id: Text = ""


class KeyQuery(Paging, Filter):
    state: list[KeyState] = Field(default=[])
    """May be repeated. By default, all states."""


class Reset(Input):
    to: ResetTo
    """`baseline` accepts the source as it is, and `reprocess` delivers all of it again."""


class Adoption(Input):
    cursor: Text


@router.get("/sensors")
def list_sensors(admin: AdminDep, query: Annotated[SensorQuery, Query()]) -> Sensors:
    """List the change sensors of the DAGs that the caller may read."""
    found = admin.sensors(query.dag_id or None)
    return Sensors(sensors=[*overviews(found[query.offset :][: query.limit])], total=len(found))


@router.get(_SENSOR)
def show_sensor(sensor: SensorDep, deliveries: Annotated[int, Query(ge=0, le=500)] = 20) -> Details:
    """Give a sensor's health, counts, pending retries and latest deliveries."""
    return overview(sensor, deliveries)


@router.get(_SENSOR + "/keys")
def list_keys(sensor: SensorDep, query: Annotated[KeyQuery, Query()]) -> Keys:
    """List or search a sensor's keys, the most urgent state first."""
    states = query.state or STATES
    return sensor.read(lambda view: page_of(view, counts_of(view, states, query), query, query.offset, query.limit))


@router.get(_SENSOR + "/history")
def key_history(sensor: SensorDep, key: str) -> History:
    """Say where a key, or an entry, stands and why."""
    return sensor.read(lambda view: history_of(sensor, view, key))


@router.post(_SENSOR + "/retry")
def retry(admin: AdminDep, sensor: SensorDep, selection: Selection, options: _Options) -> Result:
    """Deliver quarantined, waiting or finished keys again."""
    return admin.act(sensor, "retry", selection, options)


@router.post(_SENSOR + "/dismiss")
def dismiss(admin: AdminDep, sensor: SensorDep, selection: Selection, options: _Options) -> Result:
    """Give up quarantined or waiting keys until they change again."""
    return admin.act(sensor, "dismiss", selection, options)


@router.post(_SENSOR + "/reset")
def reset(admin: AdminDep, sensor: SensorDep, body: Reset, options: _Options) -> Result:
    """Forget all that the sensor has seen and queued."""
    return admin.reset(sensor, body.to, options)


@router.get(_SENSOR + "/export", response_class=Response, responses={200: _FILE})
def export_cursor(admin: AdminDep, sensor: SensorDep) -> Response:
    """Give the cursor as a backup, which is a SQLite file."""
    return Response(admin.export(sensor), media_type=_SQLITE)


@router.post(_SENSOR + "/import", openapi_extra={"requestBody": {"required": True, **_FILE}})
def import_cursor(admin: AdminDep, sensor: SensorDep, request: Request, options: _Options) -> Result:
    """Replace the cursor with an exported one."""
    admin.require_import(sensor)  # The upload is read only for a caller who may import it.
    return admin.restore(sensor, await_in_loop(request.body), limits.MAX_UPLOAD_BYTES, options)


@router.post(_SENSOR + "/adopt")
def adopt(admin: AdminDep, sensor: SensorDep, body: Adoption, options: _Options) -> Result:
    """Have the sensor go on from the cursor of a renamed or copied sensor."""
    return admin.adopt(sensor, body.cursor, options)


@router.post(_SENSOR + "/preview", status_code=202)
def ask_preview(admin: AdminDep, sensor: SensorDep, run: Text | None = None) -> Preview:
    """Have the triggerer work out what the next poll would deliver. `run` is a run's id or a logical date."""
    return admin.ask_preview(sensor, run)


@router.get(_SENSOR + "/preview")
def get_preview(admin: AdminDep, sensor: SensorDep) -> Preview:
    """Give the preview that was asked for last. Ask again while it is `pending`."""
    if found := admin.preview(sensor):
        return found
    raise Unknown("No preview of this sensor has been asked for lately.")


@router.get("/orphans")
def list_orphans(admin: AdminDep) -> list[Orphan]:
    """List the cursors that no sensor owns."""
    return admin.owners().orphans()


@router.delete("/orphans/{cursor}")
def delete_orphan(admin: AdminDep, cursor: str, options: _Options) -> Result:
    """Delete a cursor that no sensor owns."""
    return admin.delete(cursor, options)

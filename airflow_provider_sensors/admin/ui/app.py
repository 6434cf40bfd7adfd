"""
Builds the FastAPI application of the Sensors page, which ``plugin.py`` mounts in Airflow's API server.

Each route only reads, and renders a whole HTML page. The page's buttons change things by calling the JSON API. A
refused request gets an HTML page too, with the reason and the HTTP status.
"""

from __future__ import annotations

import contextlib
import functools
from pathlib import Path
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from airflow_provider_sensors.admin.api.security import HEADERS, AdminDep, SensorDep
from airflow_provider_sensors.admin.db.actions import Admin
from airflow_provider_sensors.admin.errors import EXPLAINED
from airflow_provider_sensors.admin.overview import overviews
from airflow_provider_sensors.admin.ui.rendering import render, url
from airflow_provider_sensors.admin.ui.views import Place, by_urgency, content_of

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; frame-ancestors 'self'; base-uri 'none'"
)

app = FastAPI(openapi_url=None)
app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))


@app.get("/")
def all_sensors(admin: AdminDep) -> Response:
    return _view("sensors", admin, overviews=by_urgency(overviews(admin.sensors())))


@app.get("/dags/{dag_id}")
def dag_sensors(admin: AdminDep, dag_id: str) -> Response:
    found = admin.sensors(dag_id)
    if len(found) == 1:
        return RedirectResponse(url(found[0], in_dag=True), 303)
    return _view("sensors", admin, overviews=by_urgency(overviews(found)), dag_id=dag_id)


@app.get("/dags/{dag_id}/tasks/{task_id}")
def one_sensor(admin: AdminDep, sensor: SensorDep, place: Annotated[Place, Query()]) -> Response:
    preview = None
    with contextlib.suppress(*EXPLAINED):  # The page itself says if the user may not edit or the cursor is unreadable.
        preview = admin.preview(sensor) if place.view == "preview" else None
    return _view("sensor", admin, preview=preview, **content_of(sensor, place))


def _view(name: str, admin: Admin, **values: Any) -> Response:
    # Listing the owners of all cursors is costly and seldom needed, so a template calls ``owners`` only if it must.
    return _html(render(name, may=admin.caller.may, owners=functools.cache(admin.owners), **values))


def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    elif isinstance(error, RequestValidationError):
        status, message = 400, f"This address has no valid {error.errors()[0]['loc'][-1]}."
    else:
        status, message = getattr(error, "status", 409), str(error)
    return _html(render("refusal", error=message, status=status), status)


for _kind in (HTTPException, RequestValidationError, *EXPLAINED):
    app.add_exception_handler(_kind, _refuse)


def _html(page: str, status: int = 200) -> Response:
    return HTMLResponse(page.encode(errors="backslashreplace"), status, HEADERS | {"Content-Security-Policy": _POLICY})

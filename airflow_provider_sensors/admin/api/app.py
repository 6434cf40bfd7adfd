"""
Builds the FastAPI application of the JSON API, which ``ui/plugin.py`` mounts in Airflow's API server.

The routes are in ``routes.py``. This module turns every refusal into an HTTP status with the body ``{"detail": TEXT}``.
An error of the sensor or of its cursor gets the status 409.
"""

from __future__ import annotations

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from starlette.exceptions import HTTPException

from airflow_provider_sensors.admin.api.routes import router
from airflow_provider_sensors.admin.api.security import HEADERS
from airflow_provider_sensors.admin.errors import Refused
from airflow_provider_sensors.admin.models import Error
from airflow_provider_sensors.common.errors import PassingFault, SensorError
from airflow_provider_sensors.common.plain import one_line

_ERRORS = {
    400: "The body cannot be read",
    401: "There is no token, or it has expired",
    403: "The token is not valid, or lacks a permission",
    404: "There is no such thing, or none that the caller may see",
    409: "The state of the sensor does not allow it",
    412: "The action would no longer do what its dry run showed",
    413: "The request is too large",
    422: "The request is not valid",
}

app = FastAPI(
    title="Sensors",
    version="1",
    description="See and steer Airflow's change sensors.",
    docs_url=None,  # FastAPI's two pages of docs load scripts from another site.
    redoc_url=None,
    responses={status: {"model": Error, "description": words} for status, words in _ERRORS.items()},
    generate_unique_id_function=lambda route: route.name,
)
app.include_router(router)


@app.exception_handler(HTTPException)
def _http_error(request: Request, error: HTTPException) -> Response:
    return _error(error.status_code, error.detail, **(error.headers or {}))


@app.exception_handler(RequestValidationError)
def _invalid(request: Request, error: RequestValidationError) -> Response:
    """Name the first few invalid fields. FastAPI's own answer would repeat the input, whatever its size and content."""
    problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:5])
    return _error(422, "; ".join(problems))


@app.exception_handler(SensorError)
@app.exception_handler(PassingFault)
@app.exception_handler(Refused)
def _refused(request: Request, error: Exception) -> Response:
    return _error(error.status if isinstance(error, Refused) else 409, str(error))


def _error(status: int, detail: str, **headers: str) -> Response:
    return JSONResponse({"detail": one_line(detail, 2000)}, status, HEADERS | headers)

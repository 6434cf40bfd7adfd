"""
Identifies the user of an HTTP request, and asks Airflow's auth manager what that user may do.

Airflow does not protect a plugin's routes, so every route of the API and the page must take ``AdminDep`` or
``SensorDep``. Only the static files and openapi.json are served without a login. To prevent cross-site request forgery,
a request other than GET or HEAD must come from Airflow's own origin, or from a client that is no browser and has a
bearer token. ``db/actions.py`` decides which permission each action takes.
"""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterator
from typing import Annotated, Any
from urllib.parse import urlsplit

from airflow.sdk import conf
from fastapi import Depends, HTTPException, Request, Response
from fastapi.routing import APIRoute

from airflow_provider_sensors.admin.db.actions import Admin, Caller, Permission
from airflow_provider_sensors.admin.db.stores import team_of
from airflow_provider_sensors.admin.sensor import Sensor
from airflow_provider_sensors.compat.server import (
    BaseUser,
    DagAccessEntity,
    DagDetails,
    GetUserDep,
    VariableDetails,
    bearer_scheme,
    get_auth_manager,
    get_user,
)

#: The headers for the answers of the API and the page, which hold one user's data and must not be cached.
HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


class WebCaller(Caller):
    """A user who has logged in, and has the permissions that Airflow's auth manager gives them."""

    def __init__(self, user: BaseUser) -> None:
        self.name, self._user = user.get_name(), user

    def readable(self) -> set[str]:
        return get_auth_manager().get_authorized_dag_ids(user=self._user, method="GET")

    def may(self, permission: Permission, dag_id: str, team: str | None = None) -> bool:
        manager, team = get_auth_manager(), team or team_of(dag_id)
        if permission == "edit Variables for":
            return manager.is_authorized_variable(
                method="PUT", details=VariableDetails(team_name=team), user=self._user
            )
        return manager.is_authorized_dag(
            method="PUT" if permission == "edit" else "GET",
            access_entity=DagAccessEntity.TASK_LOGS if permission == "read the logs of" else None,
            details=DagDetails(id=dag_id, team_name=team),
            user=self._user,
        )


def _is_same_origin(request: Request) -> bool:
    """
    Say whether a request is safe from forgery, because no other site can have made a browser send it.

    Sec-Fetch-Site decides if it is present. Over plain HTTP, a browser sends only Origin.
    """
    if (site := request.headers.get("sec-fetch-site")) is not None:
        return site == "same-origin"
    if (origin := request.headers.get("origin")) is not None:
        ours = {request.headers.get("host"), urlsplit(conf.get("api", "base_url", fallback="")).netloc}
        return origin.partition("://")[2] in ours - {""}
    # With neither header, a bearer token is required. A browser never adds such a token by itself.
    return request.headers.get("authorization", "").lower().startswith("bearer ")


def _admin(request: Request, user: GetUserDep) -> Iterator[Admin]:
    if request.method not in ("GET", "HEAD") and not _is_same_origin(request):
        raise HTTPException(403, "This request did not come from the Sensors page, and has no bearer token.")
    with Admin.request(WebCaller(user)) as admin:
        yield admin


#: With ``scope="function"``, Airflow's database is committed before the answer is sent.
AdminDep = Annotated[Admin, Depends(_admin, scope="function")]


def _sensor(dag_id: str, task_id: str, admin: AdminDep) -> Sensor:
    return admin.sensor(dag_id, task_id)


SensorDep = Annotated[Sensor, Depends(_sensor)]


class LoginFirst(APIRoute):
    """A route that checks the login first. FastAPI alone would parse a stranger's body before any dependency runs."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def after_login(request: Request) -> Response:
            await get_user(request, None, await bearer_scheme(request))
            response = await handle(request)
            response.headers.update(HEADERS)
            return response

        return after_login

"""
Defines the Airflow plugin that registers the JSON API, the Sensors page and the task listener.

Workers need the plugin too, because the listener records how downstream tasks end. Every task loads this module, so the
two web applications are imported only at their first request.
"""

from __future__ import annotations

import importlib
from typing import Any
from urllib.parse import urlsplit

from airflow.sdk import conf
from airflow.sdk.plugins_manager import AirflowPlugin

from airflow_provider_sensors.runtime import listener

#: The path of Airflow's UI, with no slash at the end, and the path of the page.
AIRFLOW_ROOT = urlsplit(conf.get("api", "base_url", fallback="") or "").path.rstrip("/")
_PREFIX = "/sensors"
ROOT = AIRFLOW_ROOT + _PREFIX


class _LazyApp:
    """An ASGI application that imports the real application at its first request, and limits each request's body."""

    def __init__(self, package: str) -> None:
        self._module = f"airflow_provider_sensors.admin.{package}.app"

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        from airflow_provider_sensors.admin.api.limits import limited

        await importlib.import_module(self._module).app(scope, limited(scope, receive), send)


def _view(destination: str, route: str, path: str) -> dict[str, Any]:
    icons = {"icon": f"{ROOT}/static/icon.svg", "icon_dark_mode": f"{ROOT}/static/icon-dark.svg"}
    return {"name": "Sensors", "destination": destination, "url_route": route, "href": ROOT + path, **icons}


class SensorsPlugin(AirflowPlugin):
    name = "sensors"
    listeners: list[Any] = [listener]  # noqa: RUF012
    fastapi_apps: list[Any] = [  # noqa: RUF012
        # The API comes first, because the page's prefix would match its paths too.
        {"name": "Sensors API", "app": _LazyApp("api"), "url_prefix": f"{_PREFIX}/api/v1"},
        {"name": "Sensors", "app": _LazyApp("ui"), "url_prefix": _PREFIX},
    ]
    external_views: list[Any] = [  # noqa: RUF012
        _view("nav", "sensors", "/") | {"nav_top_level": True},
        _view("dag", "dag-sensors", "/dags/{DAG_ID}"),
    ]

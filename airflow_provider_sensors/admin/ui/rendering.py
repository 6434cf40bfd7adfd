"""
Renders the page's Jinja templates for ``app.py``, and defines the functions and filters that the templates use.

Keys and errors can hold any text from a source, so the templates escape all values.
"""

from __future__ import annotations

import re
from importlib.metadata import version
from typing import Any
from urllib.parse import quote, urlencode

import jinja2

from airflow_provider_sensors.admin import words
from airflow_provider_sensors.admin.models import Summary, digest
from airflow_provider_sensors.admin.selection import ACTS_ON
from airflow_provider_sensors.admin.sensor import Sensor
from airflow_provider_sensors.admin.ui.plugin import AIRFLOW_ROOT, ROOT
from airflow_provider_sensors.admin.ui.views import PAGE_ROWS, TABS, Place
from airflow_provider_sensors.common.plain import one_line
from airflow_provider_sensors.delivery.runs import NOT_MAPPED

#: Finds a shell command that a message offers as a remedy, and the cursor that it names. The page shows a button for
#: each command, so this pattern must match the wording of the messages, as in ``runtime/ownership/claim.py``.
_REMEDY = re.compile(r"`airflow sensors (adopt|import|reset)(?: \S+ \S+ ([0-9a-f]{12})`)?")


def url(sensor: Sensor | Summary, place: Place | None = None, **changes: Any) -> str:
    """Return the address of a sensor's page at ``place``. ``changes`` override its fields, and None drops a field."""
    kept = place.model_dump(exclude_defaults=True) if place else {}
    query = urlencode({name: value for name, value in (kept | changes).items() if value is not None})
    return f"{ROOT}/dags/{quote(sensor.dag_id)}/tasks/{quote(sensor.task_id)}{query and '?'}{query}"


def airflow_url(dag_id: str, run_id: str = "", task_id: str | None = None, map_index: int = NOT_MAPPED) -> str:
    """Return the address of Airflow's own page for a DAG, a run or a task instance. A task's page opens on its log."""
    parts = {"dags": dag_id, "runs": run_id, "tasks": task_id, "mapped": str(map_index) if map_index >= 0 else ""}
    return AIRFLOW_ROOT + "".join(f"/{name}/{quote(value, safe='')}" for name, value in parts.items() if value)


def message(text: str) -> str:
    """Return a message without the sentences that have shell commands, because the page has buttons instead."""
    kept = " ".join(each for each in re.split(r"(?<=\.) ", text) if "`airflow " not in each)
    return kept[:1].upper() + kept[1:]


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_templates.globals.update(url=url, airflow_url=airflow_url, VERSION=version("airflow-provider-sensors"), ROOT=ROOT)
_templates.globals.update(AIRFLOW_ROOT=AIRFLOW_ROOT, ACTS_ON=ACTS_ON, TABS=TABS, PAGE_ROWS=PAGE_ROWS)
_templates.filters.update(age=words.age, timestamp=words.timestamp, counted=words.counted, number="{:,}".format)
_templates.filters.update(line=one_line, id=digest, message=message, remedies=_REMEDY.findall)


def render(name: str, **values: Any) -> str:
    return _templates.get_template(f"{name}.html").render(values)

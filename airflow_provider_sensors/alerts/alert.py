"""Defines the ``Alert`` that a sensor's ``on_alert`` is given. DAG files import this module, so it must import fast."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from airflow_provider_sensors.cursor.alert_state import Kind

#: A function or an Airflow notifier in ``on_alert``. It is called with the task's context, plus the key "alert".
Notifier = Callable[[Any], object]


@dataclass(frozen=True)
class Alert:
    """
    The value of ``context["alert"]`` in a sensor's ``on_alert``.

    .. code-block:: python

        def page(context):
            if (alert := context["alert"]).kind != "recovered":
                print(alert.message, alert.url)

    :param kind: "quarantined", "rejected", "overdue", "stuck" or "recovered".
    :param message: One line, which names the sensor, what is wrong and why.
    :param keys: Up to 20 of the keys that it is about.
    :param url: The sensor's page.
    """

    kind: Kind
    message: str
    keys: list[str]
    url: str

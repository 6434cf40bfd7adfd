"""Renders the page for sensors in a harness, for a user who may do everything."""

from types import SimpleNamespace

from airflow_provider_sensors.admin.overview import overview
from airflow_provider_sensors.admin.ui.rendering import render
from airflow_provider_sensors.admin.ui.views import Place, by_urgency, content_of

_USER = {"may": lambda *_: True, "owners": lambda: SimpleNamespace(orphans=list)}


def shown(harness, preview=None, **place):
    return render("sensor", preview=preview, **_USER, **content_of(harness.seen(), Place(**place)))


def listed(*harnesses):
    return render("sensors", overviews=by_urgency([overview(each.seen()) for each in harnesses]), **_USER)

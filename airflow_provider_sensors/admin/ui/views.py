"""
Gathers the values that ``app.py`` passes to the page's templates.

A sensor's page has an overview at the top, and below it one view: a list of keys, a grid, a key's history, the preview
or the cursor's actions. ``Place`` holds the query of the URL, which selects the view. A cursor that cannot be read
gives a message in the page, and no error status.
"""

from __future__ import annotations

import math
from typing import Any, Literal, get_args

from pydantic import Field

from airflow_provider_sensors.admin.errors import EXPLAINED, Refused
from airflow_provider_sensors.admin.history import history_of
from airflow_provider_sensors.admin.listing import commonest_errors, counts_of, grid_of, page_of
from airflow_provider_sensors.admin.models import Details, Filter, Health
from airflow_provider_sensors.admin.overview import overview_of, unreadable
from airflow_provider_sensors.admin.sensor import Sensor
from airflow_provider_sensors.admin.view import CursorView
from airflow_provider_sensors.cursor.keys import STATES, rows_of

PAGE_ROWS, _DELIVERIES = 50, 60
#: The states of the keys under each tab of the list. The tab "open" has all the unfinished states.
TABS = {"open": STATES[: STATES.index("done")], **{state: (state,) for state in STATES}, "all": STATES}


class Place(Filter, extra="ignore"):
    """A place in one sensor's page. All of it is in the URL, so that reloading, going back and sharing a link work."""

    view: Literal["keys", "grid", "preview", "cursor"] = "keys"
    #: The name of a tab in ``TABS``.
    state: str = Field("open", pattern=f"^({'|'.join(TABS)})$")
    #: The page of the keys, or the block of the grid.
    page: int = Field(1, ge=1, le=10**9)
    #: Show this key's history.
    key: str | None = None
    #: Whether the page is shown inside Airflow's page for the DAG.
    in_dag: bool = False


def by_urgency(overviews: list[Details]) -> list[Details]:
    """Sort sensors by health, the most urgent first, and then by how long they have been overdue or stuck."""

    def urgency(seen: Details) -> tuple[int, float]:
        since = (each.since for each in seen.incidents if each.kind in ("overdue", "stuck"))
        return get_args(Health).index(seen.health), min(since, default=math.inf)

    return sorted(overviews, key=urgency)


def content_of(sensor: Sensor, place: Place) -> dict[str, Any]:
    """Return the values for a sensor's template. They come from one read of the cursor, so they agree."""

    def read(view: CursorView) -> dict[str, Any]:
        shared = {"place": place, "seen": overview_of(sensor, view, _DELIVERIES), "noun": view.noun}
        try:
            return shared | _under_tabs(sensor, view, place)
        except Refused as error:
            return shared | {"problem": str(error)}

    try:
        return sensor.read(read)
    except EXPLAINED as error:
        return {
            "place": place,
            "seen": unreadable(sensor, error),
            "noun": "key",
            "problem": "Its keys cannot be shown.",
        }


def _under_tabs(sensor: Sensor, view: CursorView, place: Place) -> dict[str, Any]:
    """Return the template's values for the selected view. The views "preview" and "cursor" need none from here."""
    if place.key is not None:
        return {"history": history_of(sensor, view, place.key)}
    if place.view == "keys":
        counts = counts_of(view, STATES, place)
        listed, first = {state: counts[state] for state in TABS[place.state]}, (place.page - 1) * PAGE_ROWS
        listing = page_of(view, listed, place, first, PAGE_ROWS)
        return {"counts": counts, "listing": listing, "errors": commonest_errors(view)}
    if place.view == "grid" and (blocks := grid_of(view, place)):
        number = min(place.page, len(blocks))
        rows = [row for some in rows_of(view.cursor, blocks[number - 1].keys).values() for row in some]
        return {"blocks": blocks, "number": number, "cells": rows}
    return {}

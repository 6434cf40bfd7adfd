"""The stories of ``function_source.py`` and ``pixi_calendar.py``."""

import importlib.util
import json

from tests.demo.stage import Stage
from tests.support.pixi import get_pixi
from tests.support.servers import until


def _after_a_deferral(stage: Stage, dag_id: str, sensor: str, params: dict, change):
    run = stage.airflow.trigger(dag_id, **params)
    run.wait_for_task(sensor, "deferred", timeout=300)
    until(lambda: run.log(sensor).count("nothing to deliver") >= 2, "a poll in the triggerer")
    change()
    return run.wait()


def _replace(path, text: str) -> None:
    path.with_suffix(".new").write_text(text)
    path.with_suffix(".new").replace(path)


def a_cost_changes(stage: Stage) -> None:
    _replace(catalog := stage.airflow.home / "catalog.csv", "sku,cost\ntea,2\n")
    stage.airflow.load("function_source.py")
    assert stage.airflow.trigger("function_source", catalog=catalog).wait().xcoms("price") == ["tea sells at 3.00"]
    run = _after_a_deferral(
        stage,
        "function_source",
        "products",
        {"catalog": catalog},
        lambda: _replace(catalog, "sku,cost\ntea,2\njam,4\n"),
    )
    assert run.xcoms("price") == ["jam sells at 6.00"]


def an_event_is_added(stage: Stage) -> None:
    assert importlib.util.find_spec("icalendar") is None
    get_pixi()
    event = "BEGIN:VEVENT\nUID:1\nSUMMARY:Release\nDTSTART:20270301T090000Z\nEND:VEVENT\n"
    _replace(calendar := stage.airflow.home / "releases.ics", "BEGIN:VCALENDAR\nEND:VCALENDAR\n")
    stage.airflow.load("pixi_calendar.py")
    filled = f"BEGIN:VCALENDAR\n{event}END:VCALENDAR\n"
    run = _after_a_deferral(
        stage, "pixi_calendar", "events", {"calendar": calendar}, lambda: _replace(calendar, filled)
    )
    assert run.xcoms("announce") == ["Release was added"]
    _replace(calendar, filled.replace("0301T", "0302T"))
    preview = stage.airflow.cli(
        "sensors", "preview", "pixi_calendar", "events", "--run", run.run_id, "--output", "json"
    )
    assert [item["change"] for item in json.loads(preview.stdout)["items"]] == ["modified"]

"""DAG files are edited under a real Airflow, and the cursors go on. tests/runtime/ownership has the rarer cases."""

import json
import re
from pathlib import Path

import pytest
import requests

from airflow_provider_sensors.cursor.variables import PREFIX
from tests.support.servers import until
from tests.support.sources import keys, write_json

FIRST_RUNS = ("process", "baseline")
HEADER = """
from airflow.sdk import DAG, Asset, TaskGroup, task
from airflow_provider_sensors import ChangeSensor
from tests.support.sources import JsonFileHook

@task
def work(chunk):
    assert size > 1  # It fails only before the edit.

def sensor(path, **arguments):
    changes = ChangeSensor(
        task_id="sensor", hook=JsonFileHook(path), chunk_size=size, max_items=size, redelivery_delay=0,
        poke_interval=1, **arguments,
    )
    work.expand(chunk=changes.output)
"""
PLAIN, NAMED = "sensor({common})", "sensor({common}, asset='{name}')"
#: A busy scheduler of Airflow 3.3 can fail a deferred task whose trigger fires at once, so this sensor has retries.
DEFERRED = "sensor({common}, deferrable=True, retries=2, retry_delay=0)"
#: A DAG's body before and after an edit. "!" marks a DAG that has a new id.
EDITS = {
    "group": (DEFERRED, "with TaskGroup('group'): " + DEFERRED),
    "uri": (NAMED, "sensor({common}, asset=Asset('{name}', uri='file:///{name}'))"),
    "out": (PLAIN, PLAIN),
    "named": (NAMED, "!" + NAMED),
    "adopted": (PLAIN, "!" + PLAIN),
}


class DagFile:
    def __init__(self, airflow, name):
        self.airflow, self.path = airflow, airflow.home / "dags" / name

    def write(self, text, parsed):
        (scratch := self.path.with_suffix(".new")).write_text(text)
        scratch.replace(self.path)
        until(parsed, f"{self.path.name} to be parsed")

    def tasks(self, dag_id):
        try:
            return [task["task_id"] for task in self.airflow.api("GET", f"dags/{dag_id}/tasks")["tasks"]]
        except requests.HTTPError:
            return []


def state_of(airflow, asset_id):
    return airflow.listed(f"assets/{asset_id}/state-store", "asset_state_store")


def asset_id(airflow, name):
    listed = lambda: airflow.listed("assets", "assets", name_pattern=name)  # noqa: E731
    return until(lambda: next((each["id"] for each in listed() if each["name"] == name), None), f"the asset {name}")


@pytest.mark.parametrize("first_run", FIRST_RUNS)
def test_the_queue_and_run_keys_outlive_edits(airflow, tmp_path, first_run):
    file, names = DagFile(airflow, f"edits_{first_run}.py"), {edit: f"edit_{edit}_{first_run}" for edit in EDITS}
    paths = {edit: tmp_path / edit / "source.json" for edit in EDITS}

    def text(edited, out=False):
        dags = [f"size = {2 if edited else 1}"]
        for edit, name in names.items():
            body = EDITS[edit][edited].format(name=name, common=f"{str(paths[edit])!r}, first_run={first_run!r}")
            body = "task(task_id='other')(lambda: None)()" if out and edit == "out" else body
            dags.append(f"with DAG('{name}{'_new' if body[0] == '!' else ''}'):\n    {body.lstrip('!')}")
        return "\n".join([HEADER, *dags])

    for path in paths.values():
        path.parent.mkdir()
        write_json(path, {"old": "1"} if first_run == "baseline" else {})
    file.write(text(edited=False), lambda: all(map(file.tasks, names.values())))
    runs = {edit: airflow.trigger(name) for edit, name in names.items()}
    for edit, path in paths.items():
        until(lambda name=names[edit]: airflow.cursor(name, "sensor"), f"the first look of {edit}")
        write_json(path, json.loads(path.read_text()) | {"failed": "1", "waiting": "1"})
    run_keys = {edit: run.wait("failed").xcom("sensor")[0][0]["run_key"] for edit, run in runs.items()}

    dropped = [asset_id(airflow, name) for name in (names["uri"], f"cursor/{names['out']}/sensor")]
    assert all(state_of(airflow, each) for each in dropped)
    file.write(text(edited=True, out=True), lambda: not any(state_of(airflow, each) for each in dropped))
    file.write(text(edited=True), lambda: "sensor" in file.tasks(names["out"]))
    asset_id(airflow, f"cursor/{names['out']}/sensor")
    names |= {edit: f"{names[edit]}_new" for edit in ("named", "adopted")}
    runs = {edit: airflow.trigger(name) for edit, name in names.items()}

    command = re.search(r"`airflow (sensors adopt .+?)`", runs["adopted"].wait("failed").log("sensor"))[1].split()

    def old_dag_is_stale():
        airflow.parse_again(names["adopted"])  # Airflow finds that out only at a later parse.
        return airflow.api("GET", f"dags/edit_adopted_{first_run}")["is_stale"]

    until(old_dag_is_stale, "the old DAG to go stale", every=5)
    orphans = json.loads(airflow.cli("sensors", "orphans", "-o", "json").stdout)
    assert [(each["dag_id"], each["waiting"]) for each in orphans if each["cursor"] == command[-1]] == [
        (f"edit_adopted_{first_run}", 2)  # The item that failed is waiting again.
    ]
    airflow.cli(*command)
    runs["adopted"] = airflow.trigger(names["adopted"])

    for edit, run in runs.items():
        # A new item does not share a chunk with one that has failed.
        items = [item for (item,) in run.wait().xcom("group.sensor" if edit == "group" else "sensor")]
        assert {item["partition_key"]: item["attempt"] for item in items} == {"failed": 2, "waiting": 1}, edit
        assert run_keys[edit] in [item["run_key"] for item in items], edit


MOVING = """
from airflow.sdk import DAG
from airflow_provider_sensors import ChangeSensor
from tests.support.sources import DictHook

DictHook.sources["moving"] = dict.fromkeys(["old", "bad", "done", "waiting"], "1")
with DAG("edit_moving"):
    ChangeSensor(task_id="s", hook=DictHook("moving"), first_run="baseline", asset="edit_moving")
"""


def test_a_cursor_moves_out_of_the_asset_state_store_and_is_deleted_once_it_has_no_owner(airflow):
    def sensors(*words):
        return json.loads(airflow.cli("sensors", *words, "-o", "json").stdout)

    (file := DagFile(airflow, "edits_moving.py")).write(MOVING, lambda: file.tasks("edit_moving"))
    asset = asset_id(airflow, "edit_moving")
    written = Path(__file__).parents[1] / "cursor/migration/format_1/asset.json"
    for key, value in json.loads(written.read_text()).items():
        airflow.api("PUT", f"assets/{asset}/state-store/{key}", {"value": value})
    assert {item["partition_key"] for item in sensors("preview", "edit_moving", "s")["items"]} == {"bad", "waiting"}
    assert {item["partition_key"] for item in airflow.trigger("edit_moving").wait().xcom("s")} == {"bad", "waiting"}
    assert not [row for row in state_of(airflow, asset) if row["key"].startswith("part/")]

    file.write("from airflow.sdk import DAG\nwith DAG('edit_moving'): pass", lambda: not file.tasks("edit_moving"))
    (cursor,) = [each["cursor"] for each in sensors("orphans") if each["dag_id"] == "edit_moving"]
    sensors("delete", cursor, "--yes")
    assert airflow.listed("variables", "variables", variable_key_pattern=cursor) == []


SYNCED = """
from airflow.sdk import DAG
from airflow_provider_sensors import ChangeSensor
from tests.support.sources import JsonFileHook

with DAG("edit_synced"):
    ChangeSensor(task_id="s", hook=JsonFileHook({path!r}), changes=["added", "removed"], cursor_conn_id=None)
"""


def test_variables_that_are_imported_deleted_or_copied_never_set_a_sensor_back_in_silence(airflow, tmp_path):
    def own_variables():
        rows = airflow.listed("variables", "variables", variable_key_pattern=PREFIX)
        return {row["key"]: row["value"] for row in rows if "edit_synced.s: " in str(row["description"])}

    def delivered(source):
        write_json(path, dict.fromkeys(source, "1"))
        return keys(airflow.trigger("edit_synced").wait().xcom("s"))

    def import_variables(export):
        (tmp_path / "export.json").write_text(json.dumps(export))
        airflow.cli("variables", "import", tmp_path / "export.json")

    path, file = tmp_path / "source.json", DagFile(airflow, "edits_synced.py")
    file.write(SYNCED.format(path=str(path)), lambda: file.tasks("edit_synced"))
    assert delivered("ab") == ["a", "b"]
    older = own_variables()
    assert delivered("abc") == ["c"]
    import_variables(older)
    assert delivered("ab") == ["c"]  # As removed.

    [owner] = [name for name in older if "-owner-" in name]
    airflow.api("DELETE", f"variables/{owner}")
    assert delivered("abd") == ["d"]

    for name in (staging := own_variables()):
        airflow.api("DELETE", f"variables/{name}")
    assert "its cursor is gone" in airflow.trigger("edit_synced").wait("failed").log("s")

    # A new deployment has no runs, and nothing on the sensor's asset.
    for run in airflow.runs("edit_synced"):
        run.delete()
    for row in state_of(airflow, asset := asset_id(airflow, "cursor/edit_synced/s")):
        airflow.api("DELETE", f"assets/{asset}/state-store/{row['key']}")
    import_variables(staging)
    assert "may have been copied in" in airflow.trigger("edit_synced").wait("failed").log("s")

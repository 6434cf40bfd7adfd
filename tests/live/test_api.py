"""The JSON API on a real Airflow, by the examples in its docs. Its routes and permissions are tested in tests/admin."""

import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import requests

from tests.live.test_cli import sensors  # noqa: F401
from tests.support.servers import ROOT, program

LOGIN, FIND, RETRY, BACKUP, PREVIEW = re.findall(r"```bash\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.DOTALL)


def answers(airflow, dag_id, example, folder):
    given = {"AIRFLOW_URL": airflow.url, "AIRFLOW_USER": "admin", "AIRFLOW_PASSWORD": airflow.passwords["admin"]}
    path = f"{program('curl', package='curl').parent}{os.pathsep}{os.environ['PATH']}"
    env = given | {"DAG_ID": dag_id, "TASK_ID": "sense", "PATH": path}
    script = LOGIN + example.replace("\napi ", "\necho; api ").replace("\ncat ", "\necho; cat ")
    done = subprocess.run(["bash", "-ec", script], env=env, cwd=folder, stdout=subprocess.PIPE, text=True, check=True)
    return [json.loads(line) for line in done.stdout.splitlines() if line]


def test_a_quarantined_file_is_fixed_through_the_api_alone(airflow, sensors, tmp_path):  # noqa: F811
    (folder := tmp_path / "in").mkdir()
    (folder / "south q3.json").write_text('{"good": false}')
    failed = airflow.trigger("ops_api", folder=folder).wait("failed")
    listed, told = answers(airflow, "ops_api", FIND, tmp_path)
    assert (listed["total"], told["state"], told["run_id"]) == (1, "quarantined", failed.run_id)

    (folder / "north.json").write_text('{"good": true}')
    example = PREVIEW.replace(
        'POST "$SENSOR/preview"', f'POST -G "$SENSOR/preview" --data-urlencode run={failed.run_id}'
    )
    found = answers(airflow, "ops_api", example, tmp_path)[-1]
    assert [item["request"] for item in found["items"]] == [{"good": True}], found
    assert "1 quarantined" in found["reason"]  # No poll has recorded the failed run.
    (folder / "north.json").unlink()

    (folder / "fixed").touch()
    planned, done = answers(airflow, "ops_api", RETRY, tmp_path)
    assert [(each["keys"], each["changed"]) for each in (planned, done)] == [(1, False), (1, True)]
    run = airflow.trigger("ops_api", folder=folder).wait()
    assert [item["partition_key"] for item in run.xcom("sense")] == ["south q3.json"]
    assert answers(airflow, "ops_api", FIND, tmp_path)[1]["outcome"] == "succeeded"
    assert answers(airflow, "ops_api", BACKUP, tmp_path)[0]["asked"] == "import a backup"


def test_a_paused_sensor_that_has_never_run_is_previewed(airflow, sensors, tmp_path):  # noqa: F811
    asked, found = answers(airflow, "ops_preview", PREVIEW, tmp_path)
    assert (asked["state"], found["state"]) == ("pending", "done"), found
    assert found["items"] == sensors("preview", "ops_preview", "sense")["items"] != []
    assert (airflow.cursor("ops_preview", "sense"), airflow.runs("ops_preview")) == ({}, [])


def test_commands_given_at_the_same_moment_are_all_kept_and_act_once(airflow, sensors):  # noqa: F811
    airflow.trigger("ops_idle").wait()
    url = f"{airflow.url}/sensors/api/v1/sensors/ops_idle/sense/retry"
    headers = {"Authorization": f"Bearer {airflow.token()}"}

    def retry(key):
        return requests.post(url, json={"keys": [key]}, headers=headers, timeout=60).json()["changed"]

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(retry, ["north", "south"] * 4)) == 2
    pending = airflow.sensors("GET", "sensors/ops_idle/sense").json()["pending"]
    assert pending == [{"command": "retry 'north', 'south'"}]

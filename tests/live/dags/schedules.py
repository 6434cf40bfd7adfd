import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

from airflow.sdk import DAG, task
from airflow.sdk.exceptions import AirflowSkipException

from airflow_provider_sensors import FileRequestSensor

HOME = os.path.join(os.environ["AIRFLOW_HOME"], "schedules")
ONCE = {"timeout": 0, "soft_fail": True}


@task
def load(item):
    assert item["partition_key"] != "bad.json"
    return item["partition_key"]


# It is two runs behind, and its next run is hours away, so the newest run is the same throughout the test.
behind = datetime.fromtimestamp(os.path.getmtime(HOME), UTC) - timedelta(days=2, hours=1)
with DAG("sched_catchup", schedule=timedelta(days=1), start_date=behind, catchup=True, max_active_runs=1):
    load.expand(item=FileRequestSensor(task_id="files", path=f"{HOME}/catchup", **ONCE).output)

with DAG("sched_backfill", schedule="@hourly", start_date=datetime(2025, 1, 1), end_date=datetime(2025, 2, 1)):
    load.expand(item=FileRequestSensor(task_id="files", path=f"{HOME}/backfill").output)

with DAG("sched_vendors", schedule="@continuous", max_active_runs=1):
    for vendor in "busy", "quiet":
        files = FileRequestSensor(task_id=vendor, path=f"{HOME}/{vendor}", archive_to=f"{HOME}/done", deferrable=True)
        load.override(task_id=f"load_{vendor}").expand(item=files.output)

with DAG("sched_daily"):  # The test starts each day's run.
    files = FileRequestSensor(task_id="files", path=f"{HOME}/daily", archive_to=f"{HOME}/archive", **ONCE)
    load.expand(item=files.output)

with DAG("sched_tested"):
    load.expand(item=FileRequestSensor(task_id="files", path=f"{HOME}/tested", delete_when_done=True).output)


@task
def unzip(items):
    raise AirflowSkipException("There is nothing to unzip.")


@task(trigger_rule="none_failed")
def read(items):
    return [Path(item["path"]).read_text() for item in items]


with DAG("sched_optional_step"):
    files = FileRequestSensor(task_id="files", path=f"{HOME}/optional", archive_to=f"{HOME}/read", **ONCE)
    unzip(files.output) >> read(files.output)

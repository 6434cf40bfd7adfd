"""The event-driven ways to run, at their default settings. The task notes the time at which it runs."""

import os
import time
from datetime import UTC, datetime
from pathlib import Path

from airflow.providers.standard.sensors.filesystem import FileSensor
from airflow.providers.standard.triggers.file import FileDeleteTrigger
from airflow.sdk import DAG, Asset, AssetWatcher, task

from airflow_provider_sensors import FileRequestSensor

FOLDER = Path(os.environ["LATENCY_FOLDER"])
CONTINUOUS = {"schedule": "@continuous", "max_active_runs": 1}


@task
def work(item):
    now = time.time()
    Path(item["request"]["answer_to"]).write_text(str(now))


asset = Asset("latency")
with DAG("watcher", schedule=[asset]):
    work.expand(item=FileRequestSensor(task_id="files", path=FOLDER / "watcher", asset=asset, watch=True).output)

for name, deferrable in {"poke": False, "deferred": True}.items():
    with DAG(name, **CONTINUOUS):
        work.expand(item=FileRequestSensor(task_id="files", path=FOLDER / name, deferrable=deferrable).output)


# The floors: the same steps with Airflow's own triggers, polling hard, and with no cursor and no reading.
def item_of(side):
    return [{"request": {"answer_to": str(FOLDER / f"{side}.answer")}}]


class Bare(FileSensor):
    def execute_complete(self, context, event=None):
        Path(self.filepath).unlink()
        return item_of("deferred_floor")


with DAG("deferred_floor", start_date=datetime(2025, 1, 1, tzinfo=UTC), **CONTINUOUS):
    bare = Bare(task_id="files", filepath=f"{FOLDER}/deferred_floor/flag", deferrable=True, poke_interval=0.05)
    work.expand(item=bare.output)

trigger = FileDeleteTrigger(filepath=f"{FOLDER}/watcher_floor/flag", poke_interval=0.05)
with DAG("watcher_floor", schedule=[Asset("flag", watchers=[AssetWatcher(name="flag", trigger=trigger)])]):
    work.expand(item=task(item_of)("watcher_floor"))

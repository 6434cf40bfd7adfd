"""Two DAGs that only their watchers start, and that write their alerts to a file."""

import os
from pathlib import Path

from airflow.sdk import DAG, Asset, BaseNotifier, Connection, task

from airflow_provider_sensors import ChangeSensor, FileRequestSensor
from airflow_provider_sensors.alerts import sending
from tests.live.hooks.alerts import WorkersOnlyHook

HOME = Path(os.environ["AIRFLOW_HOME"], "alerts")
# On a busy machine, a notifier that is cut off would be tried again, and write twice.
sending.PATIENCE = sending.PATIENCE_WITH_BATCH = 120


class FileNotifier(BaseNotifier):
    template_fields = ("text",)

    def __init__(self, text):
        super().__init__()
        self.text = text

    def notify(self, context):
        with open(Connection.get("alerts_file").host, "a") as file:
            file.write(self.text + "\n")


common = {"task_id": "sensor", "watch": True, "poke_interval": 2}
common["on_alert"] = FileNotifier("{{ alert.kind }} {{ alert.keys }} {{ alert.message }}")

with DAG("alerts_files", schedule=[files := Asset("alerts_files")], max_active_runs=1):

    @task
    def work(item):
        assert (HOME / "fixed").exists()

    work.expand(item=FileRequestSensor(path=HOME / "inbox", asset=files, max_attempts=1, **common).output)

with DAG("alerts_silent", schedule=[silent := Asset("alerts_silent")], max_active_runs=1):
    ChangeSensor(hook=WorkersOnlyHook(), asset=silent, expect_every=10, **common)

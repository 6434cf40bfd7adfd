"""Sensors that would not poll again for an hour, unless a user's command wakes them."""

from pathlib import Path

from airflow.sdk import DAG, Asset, task

from airflow_provider_sensors import ChangeSensor, ChecksumDiffSensor, FileRequestSensor
from tests.live.hooks.operations import ConnectionHook

WATCHED = Asset("ops_watched")
MODES = {
    "deferred": {"deferrable": True},
    "rescheduled": {"mode": "reschedule"},
    "watched": {"watch": True, "asset": WATCHED},
}

for mode, arguments in MODES.items():
    with DAG(f"ops_{mode}", schedule=[WATCHED] if mode == "watched" else None, max_active_runs=1):
        ChangeSensor(task_id="sense", hook=ConnectionHook("ops"), first_run="baseline", poke_interval=3600, **arguments)

for dag_id in ("ops_preview", "ops_idle"):
    with DAG(dag_id, params={"conn": "ops"}):
        ChangeSensor(task_id="sense", hook=ConnectionHook("{{ params.conn }}"))

with DAG("ops_tiles", params={"manifest": ""}):
    ChecksumDiffSensor(
        task_id="sense",
        manifest="{{ params.manifest }}",
        partition_key=lambda name: name.partition(".")[0],
        first_run="baseline",
        poke_interval=3600,
    )

with DAG("ops_page", params={"folder": ""}):

    @task
    def process(item):
        assert item["request"]["good"] or Path(item["path"]).with_name("fixed").exists()

    requests = FileRequestSensor(
        task_id="sense", path="{{ params.folder }}", settle_time=0, max_attempts=1, deferrable=True, poke_interval=3600
    )
    process.expand(item=requests.output)

with DAG("ops_api", params={"folder": ""}):
    # Under a minute, redelivery_delay also shortens a failed key's grace period.
    requests = FileRequestSensor(
        task_id="sense", path="{{ params.folder }}", settle_time=0, max_attempts=1, redelivery_delay=0
    )
    process.expand(item=requests.output)

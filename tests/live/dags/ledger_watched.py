"""A DAG that a watcher starts, and one that gets a run for each of its keys."""

import os

from airflow.sdk import DAG, Asset, PartitionedAssetTimetable, task

from airflow_provider_sensors import ChangeSensor
from tests.support.sources import JsonFileHook

source, tiles = Asset("watched_source"), Asset("watched_tiles")

with DAG("ledger_watched", schedule=[source], max_active_runs=1):
    changes = ChangeSensor(
        task_id="sensor",
        hook=JsonFileHook(os.path.join(os.environ["AIRFLOW_HOME"], "watched", "source.json")),
        asset=source,
        watch=True,
        max_items=1,
        poke_interval=2,
        redelivery_delay=3,
    )

    @task
    def work(item):
        assert (item["partition_key"], item["attempt"]) != ("b", 1)

    work.expand(item=changes.output)

with DAG("ledger_emitter", params={"path": ""}):
    ChangeSensor(task_id="sensor", hook=JsonFileHook("{{ params.path }}"), partitions_to=tiles)

with DAG("ledger_per_partition", schedule=PartitionedAssetTimetable(assets=tiles)):

    @task
    def process(dag_run=None):
        return dag_run.partition_key

    process()

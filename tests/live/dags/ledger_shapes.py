"""One DAG for each shape of downstream work. Params name the source, and the keys whose task fails or hangs."""

import time
from datetime import timedelta

from airflow.providers.standard.operators.python import PythonOperator
from airflow.sdk import DAG, get_current_context, task, task_group

from airflow_provider_sensors import ChangeSensor
from tests.support.sources import JsonFileHook


def handle(key):
    params = get_current_context()["params"]
    if key in params["hang"]:
        time.sleep(200)
    if key in params["fail"]:
        raise ValueError(key)
    return key


def shape(name, dagrun_timeout=None):
    return DAG(f"ledger_{name}", params={"path": "", "fail": [], "hang": []}, dagrun_timeout=dagrun_timeout)


def sensor(**options):
    hook = JsonFileHook("{{ params.path }}")
    return ChangeSensor(task_id="sensor", hook=hook, redelivery_delay=0, poke_interval=1, timeout=200, **options)


work = task(handle, task_id="work")

with shape("classic"):
    each = sensor().output.map(lambda item: [item["partition_key"]])
    PythonOperator.partial(task_id="work", python_callable=handle).expand(op_args=each)

with shape("keys"):
    # Airflow reports instance 1 of "work" under the id of the other task.
    changes = sensor(mode="reschedule")
    work.expand(key=changes.partition_keys)
    changes >> work.override(task_id="work_1")("shared")

with shape("group"):

    @task_group
    def steps(key):
        work.override(task_id="second")(work.override(task_id="first")(key))

    steps.expand(key=sensor(deferrable=True).partition_keys)

with shape("chunks"):
    task(lambda chunk: [handle(key) for key in chunk], task_id="work").expand(chunk=sensor(chunk_size=2).partition_keys)

with shape("reduce"):
    work.expand(key=sensor().partition_keys) >> work.override(task_id="publish")("publish")

with shape("cross"):
    task(lambda key, part: handle(key + part), task_id="work").expand(key=sensor().partition_keys, part=["1", "2"])

with shape("done_when"):
    work.expand(key=sensor(done_when="work").partition_keys) >> work.override(task_id="notify")("notify")

for name, options in {"poke": {}, "reschedule": {"mode": "reschedule"}, "deferred": {"deferrable": True}}.items():
    with shape(name):
        work.expand(key=sensor(**options).partition_keys)

with shape("timed_out", dagrun_timeout=timedelta(hours=1)):
    work.expand(key=sensor().partition_keys)

with shape("cleared"):
    work.expand(key=sensor().partition_keys)

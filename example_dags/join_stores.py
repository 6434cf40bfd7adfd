"""
Reconciles each day for which two stores both have a file, by means of Airflow's partitioned assets.

The Airflow Variables `orders_inbox` and `payments_inbox` each name a folder or a URL.
"""

from airflow.sdk import DAG, Asset, PartitionedAssetTimetable, task

from airflow_provider_sensors import FileSetSensor

orders, payments = Asset("orders"), Asset("payments")

for asset, inbox in [(orders, "{{ var.value.orders_inbox }}"), (payments, "{{ var.value.payments_inbox }}")]:
    with DAG(f"find_{asset.name}", schedule="@continuous", max_active_runs=1, doc_md=__doc__):
        FileSetSensor(
            task_id="days",
            path=inbox,
            partition_key=r"(\d{4}-\d\d-\d\d)",
            partitions_to=asset,
            deferrable=True,
        )

with DAG("reconcile_day", schedule=PartitionedAssetTimetable(assets=orders & payments), doc_md=__doc__):

    @task
    def reconcile(**context) -> str:
        return f"reconciled {context['dag_run'].partition_key}"

    reconcile()

"""
Reconciles each day for which both `orders/` and `payments/` have a file, such as `orders/2027-01-04.csv`.

The Airflow Variable `drop` names the folder or bucket that holds the two folders.
"""

from airflow.sdk import dag, task

from airflow_provider_sensors import FileSetItem, FileSetSensor


@dag(schedule="@continuous", max_active_runs=1, doc_md=__doc__)
def join_folders():
    days = FileSetSensor(
        task_id="days",
        path="{{ var.value.drop }}",
        pattern="{orders,payments}/*.csv",
        partition_key=r"(\d{4}-\d\d-\d\d)",
        required=["orders/*", "payments/*"],
        deferrable=True,
    )

    @task
    def reconcile(item: FileSetItem) -> list[str]:
        return [file["name"] for file in item["files"]]

    reconcile.expand(item=days.output)


join_folders()

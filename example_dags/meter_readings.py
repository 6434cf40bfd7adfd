"""
Drop a CSV file of meter readings into `incoming/`. It is parsed and loaded, and `totals.csv` is brought up to date.

    meter,kwh
    kitchen,3.5

Both are in `$AIRFLOW_HOME/meters`. Make `incoming/` yourself, and `warehouse.db` as an empty file. Take that file away
for a while to see an outage: the files fail, and the first new one that succeeds brings them back.
"""

import csv
import os
import sqlite3
from contextlib import closing
from pathlib import Path

from airflow.sdk import dag, task

from airflow_provider_sensors import FileItem, FileRequestSensor

HOME = Path(os.environ.get("AIRFLOW_HOME", "~/airflow"), "meters").expanduser()


def warehouse() -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(f"{(HOME / 'warehouse.db').as_uri()}?mode=rw", uri=True, timeout=60))


@dag(schedule="@continuous", max_active_runs=1, doc_md=__doc__)
def meter_readings():
    files = FileRequestSensor(
        task_id="files",
        path=HOME / "incoming",
        pattern="*.csv",
        parse=False,
        deferrable=True,
        # Impatient, so that you can watch it. The defaults suit real work better.
        settle_time=1,
        redelivery_delay=2,
        max_attempts=2,
    )

    @task(map_index_template="{{ task.op_kwargs.item.partition_key }}")
    def parse(item: FileItem) -> dict:
        with open(item["path"], encoding="utf-8-sig", newline="") as file:
            rows = [[row["meter"], float(row["kwh"])] for row in csv.DictReader(file)]
        return {"file": item["partition_key"], "rows": rows}

    @task(map_index_template="{{ task.op_kwargs.parsed.file }}")
    def load(parsed: dict) -> None:
        """Replace the file's rows, so that loading it twice does no harm."""
        name = parsed["file"]
        with warehouse() as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS readings (file TEXT, meter TEXT, kwh REAL)")
            database.execute("DELETE FROM readings WHERE file = ?", [name])
            database.executemany("INSERT INTO readings VALUES (?, ?, ?)", [[name, *row] for row in parsed["rows"]])

    @task
    def add_up() -> None:
        with warehouse() as database, open(HOME / "totals.csv", "w", encoding="utf-8", newline="") as file:
            totals = database.execute("SELECT meter, sum(kwh) FROM readings GROUP BY meter ORDER BY meter")
            csv.writer(file).writerows([("meter", "kwh"), *totals])

    load.expand(parsed=parse.expand(item=files.output)) >> add_up()


meter_readings()

"""
Wait until an old system writes in its log that the nightly export has finished. Earlier nights' lines do not count.

The log is `export.log` in `$STATUS_HOME`, which is `$AIRFLOW_HOME/status` by default.
"""

import os
from pathlib import Path

from airflow.sdk import dag, task

from airflow_provider_sensors import LogStatusHook, StatusSensor

HOME = Path(os.environ.get("STATUS_HOME") or Path(os.environ.get("AIRFLOW_HOME", "~/airflow"), "status")).expanduser()


@dag(doc_md=__doc__)
def status_log():
    exported = StatusSensor(
        task_id="exported",
        hook=LogStatusHook(path=HOME / "export.log", pattern=r"nightly export (?P<status>\w+)", new_lines_only=True),
        target_status="FINISHED",
        failure_status="ABORTED",
        poke_interval=10,
        mode="reschedule",
    )

    @task
    def load():
        print("Loading the export")

    exported >> load()


status_log()

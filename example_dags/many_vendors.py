"""
Makes one DAG for each vendor in `vendors.toml`. Each loads its vendor's files, and mails its own team about trouble.

It needs an SMTP connection `mail`.
"""

import os
import tomllib
from pathlib import Path

from airflow.providers.smtp.notifications.smtp import SmtpNotifier
from airflow.sdk import DAG, Asset, task

from airflow_provider_sensors import FileItem, FileRequestSensor

INBOXES = Path(os.environ.get("AIRFLOW_HOME", "~/airflow"), "vendors").expanduser()
VENDORS = tomllib.loads(Path(__file__).resolve().with_name("vendors.toml").read_text())


@task
def load(item: FileItem) -> str:
    return f"loaded {item['partition_key']}"


for name, vendor in VENDORS.items():
    arrivals = Asset(f"vendor_{name}")
    with DAG(f"vendor_{name}", schedule=[arrivals], tags=["vendors"], doc_md=__doc__):
        files = FileRequestSensor(
            task_id="files",
            path=INBOXES / name,
            pattern=vendor["pattern"],
            asset=arrivals,
            watch=True,
            expect_by=vendor["expect_by"],
            on_alert=SmtpNotifier(
                smtp_conn_id="mail",
                to=vendor["team"],
                subject=name + ": {{ alert.kind }}",
                html_content="{{ alert.message | e }}",
            ),
        )
        load.expand(item=files.output)

"""Which connection an archive gets."""

import pytest

from airflow_provider_sensors import FileRequestSensor

ACCOUNT = "account.dfs.core.windows.net"


@pytest.mark.parametrize(
    ("path", "archive_to", "conn_id"),
    [
        ("s3://b/in", "s3://other/done", "mine"),
        ("s3://b/in", "s3a://b/done", "mine"),
        ("s3://b/in", "s3://theirs@b/done", "theirs"),
        ("s3://b/in", "gs://b/done", None),
        ("s3://b/in", "/done", None),
        ("sftp://host/in", "sftp://host/done", "mine"),
        (f"abfss://c@{ACCOUNT}/in", f"abfss://c@{ACCOUNT}/done", "mine"),
        (f"abfss://c@{ACCOUNT}/in", f"abfss://c@other{ACCOUNT}/done", None),
    ],
)
def test_an_archive_in_the_same_kind_of_store_has_the_sensors_connection(path, archive_to, conn_id):
    sensor = FileRequestSensor(task_id="s", path=path, conn_id="mine", archive_to=archive_to)
    assert sensor.hook.inbox.destinations.archive.conn_id == conn_id

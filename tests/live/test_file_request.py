import json

from tests.support.s3 import S3Server
from tests.support.servers import until


def test_a_deferred_sensor_finds_an_object_through_a_stored_connection(airflow):
    with S3Server() as s3:
        airflow.add_connection("file_request_s3", **json.loads(s3.connection()))
        airflow.load("file_request.py")
        bucket = s3.bucket({"in/nul.json": '{"value": "\\u0000"}'})
        run = airflow.trigger("file_request_bucket", path=f"s3://{bucket}/in")
        run.wait_for_task("files", "deferred")
        value = ["{{ 1 + 1 }}", "Zoë \U0001f600", 2**63, 1.5e-7, None, json.loads("[" * 30 + "]" * 30)]
        s3.put(bucket, "in/a.json", json.dumps({"value": value}))
        assert run.wait().xcoms("echo") == [["a.json", value]]
    assert "Rejected 'nul.json'" in run.log("files")


def test_a_file_settles_across_reschedules(airflow, tmp_path):
    def still_writing():
        (tmp_path / "a.yaml").write_text("value: no\n")
        return "a.yaml has been waiting for time to settle" in run.log("files")

    airflow.load("file_request.py")
    (tmp_path / "a.yaml").touch()
    run = airflow.trigger("file_request_settling", path=tmp_path)
    until(still_writing, "a look that finds the file unsettled", every=0.2)
    assert run.wait().xcoms("echo") == [["a.yaml", "no"]]

import json

from tests.support.pixi_sensors import gone, real_pixi, recorded, result_of  # noqa: F401
from tests.support.s3 import S3Server
from tests.support.servers import until


def test_s3fs_in_all_three_modes(airflow):
    with S3Server() as s3:
        airflow.add_connection("pixi_modes", **json.loads(s3.connection()))
        airflow.set_variable("pixi_greeting", "Hello")
        airflow.load("pixi_modes.py")
        bucket = s3.bucket()
        run = airflow.trigger("pixi_modes", bucket=bucket)
        tasks = [("poke", -1), ("reschedule", -1), ("deferred", 0)]
        until(lambda: all(run.log(*each).count("says: not yet") >= 2 for each in tasks), "two pokes of each", 300)
        s3.put(bucket, "late", "x")
        run.wait()
    for task_id, index in tasks:
        assert run.xcom(task_id, index) == ["late", index, None]
        log = run.log(task_id, index)
        assert log.count("Hello with ***") >= 3
        assert "test-secret-key" not in log


def test_an_error_a_kill_and_an_execution_timeout(airflow, tmp_path):
    result_of("os:getpid")  # So that the build does not use up the execution_timeout.
    airflow.load("pixi_modes.py")
    run = airflow.trigger("pixi_endings", folder=tmp_path)
    until(lambda: (tmp_path / "killed").exists(), "the poke to hang")
    run.mark("failed", "killed")
    run.wait("failed")
    assert set(run.states().values()) == {"failed"}
    assert "hang_or_raise raised FileExistsError" in run.log("raises")
    assert "AirflowTaskTimeout" in run.log("overruns")
    assert gone(*(pid for name in ("killed", "overruns") for pid in recorded(tmp_path / name)), within=60)


def test_the_connection_type_is_offered(airflow):
    assert "pixi" in airflow.cli("providers", "hooks", "-o", "plain").stdout.split()

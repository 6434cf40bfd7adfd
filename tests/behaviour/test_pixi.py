"""The Pixi sensor in all three modes, on real pixi."""

import asyncio
import base64
import contextlib
import json
import random
import signal
import threading
import time
import zlib
from datetime import timedelta
from decimal import Decimal

import pytest
from airflow.sdk.exceptions import AirflowSensorTimeout, AirflowSkipException, AirflowTaskTimeout, TaskDeferred
from airflow.sdk.execution_time.timeout import timeout
from airflow.sdk.log import mask_secret

from airflow_provider_sensors import ConfigurationError, PixiCallableError
from airflow_provider_sensors.common.errors import SensorError
from airflow_provider_sensors.runtime.functions.definition import MAX_DEFERRED_JOB
from airflow_provider_sensors.sources.pixi import check
from tests.support.modes import MODES, Driver
from tests.support.pixi_sensors import S3FS, gone, hang, real_pixi, recorded, sensor  # noqa: F401
from tests.support.s3 import S3Server
from tests.support.servers import until

each_mode = pytest.mark.parametrize("mode", MODES)
#: A rescheduled poke runs the same code as the first one of poke mode.
on_worker_and_triggerer = pytest.mark.parametrize("mode", ["poke", "deferred"])


def run(mode, function, between=None, context=None, **options):
    driver = mode if isinstance(mode, Driver) else Driver(mode)
    return driver.run(lambda **of_mode: sensor(function, **of_mode, **options), between, context)


def stored_job(driver):
    (arguments,) = driver.trigger_arguments
    return zlib.decompress(base64.b64decode(json.loads(arguments)["check"]["arguments"]["job"])).decode()


def after_a_first_poke(marker, code, run_id):
    """Return False the first time, so that `code` runs after a reschedule or in the triggerer."""
    import os

    if os.path.exists(marker):
        return eval(code)
    os.mkdir(marker)
    return False


@pytest.fixture(scope="module")
def s3():
    with S3Server() as server:
        yield server


@each_mode
def test_s3fs_sees_an_object_that_arrives_after_the_second_poke(mode, s3):
    def listed(bucket):
        import s3fs

        keys = s3fs.S3FileSystem().ls(bucket)
        return {"is_done": len(keys) > 1, "xcom_value": keys}

    bucket, driver = s3.bucket({"early": "x"}), Driver(mode)
    fields = {"ACCESS_KEY_ID": "login", "SECRET_ACCESS_KEY": "password", "ENDPOINT_URL": "extra.endpoint_url"}
    keys = run(
        driver,
        listed,
        between=lambda pokes: pokes == 2 and s3.put(bucket, "late", "x"),
        context={"params": {"bucket": bucket}},
        op_args=["{{ params.bucket }}"],
        env_from_connections={f"AWS_{name}": f"{s3.conn_id}.{field}" for name, field in fields.items()},
        **S3FS,
    )
    assert keys == [f"{bucket}/early", f"{bucket}/late"]
    assert driver.reasons == ["listed says: not yet", "listed says: not yet", "listed says: done"]
    assert driver.worker_starts == {"poke": 1, "reschedule": 3, "deferred": 2}[mode]
    if mode == "deferred":
        assert "test-secret-key" not in stored_job(driver)


@on_worker_and_triggerer
def test_pickled_values_travel_both_ways(mode, tmp_path):
    def double(marker, amount):
        done = marker.exists()
        marker.touch()
        return {"is_done": done, "xcom_value": {2 * amount}}

    assert run(mode, double, op_args=[tmp_path / "marker", Decimal("1.5")], serializer="pickle") == {Decimal(3)}


@on_worker_and_triggerer
def test_soft_fail_does_not_cover_an_exception(mode, tmp_path):
    with pytest.raises(PixiCallableError) as caught:
        run(mode, after_a_first_poke, op_args=[tmp_path / "marker", "{}[run_id]"], soft_fail=True)
    error = caught.value
    assert (error.callable_name, error.error_type, error.error_message) == (
        "after_a_first_poke", "KeyError", "'run__001'",
    )  # fmt: skip
    assert "return eval(code)" in error.traceback


@pytest.mark.parametrize(("code", "options"), [("1 / 0", {"never_fail": True}), ("exit(7)", {"skip_on_exit_code": 7})])
def test_skips_in_the_triggerer(tmp_path, code, options):
    with pytest.raises(AirflowSkipException, match=next(iter(options))):
        run("deferred", after_a_first_poke, op_args=[tmp_path / "marker", code], **options)


@on_worker_and_triggerer
def test_silent_fail_pokes_again(mode, tmp_path):
    file = tmp_path / "file"
    between = lambda pokes: pokes == 2 and file.write_text('{"is_done": true, "xcom_value": 1}')  # noqa: E731

    def read(path):
        import json

        with open(path) as opened:
            return json.load(opened)

    assert run(mode, read, between, op_args=[file], silent_fail=True) == 1


@on_worker_and_triggerer
def test_the_deadline_stops_a_hung_poke_and_all_that_it_started(mode, tmp_path, monkeypatch):
    def hang_later(marker, record):
        import os
        import subprocess

        if os.path.exists(marker):
            subprocess.run(f"setsid sleep 200 & echo $PPID $$ $! > {record}; sleep 200", shell=True)
        os.mkdir(marker)

    def leave_a_second(_):  # However long the first poke took on a busy machine.
        waits[0].timeout = time.time() - waits[0].started + 1

    waits, look = [], check.PixiCheck.poll
    monkeypatch.setattr(check.PixiCheck, "poll", lambda self, wait: waits.append(wait) or look(self, wait))
    monkeypatch.setattr(check, "LEAST_TO_POKE", 1.5)
    with pytest.raises(AirflowSensorTimeout, match="hang_later was stopped in mid-poke"):
        run(mode, hang_later, leave_a_second, op_args=[tmp_path / "marker", tmp_path / "pids"], silent_fail=True)
    assert gone(*recorded(tmp_path / "pids"), within=0)


def test_a_timeout_of_zero_still_gets_one_poke():
    assert run("poke", "builtins:dict", op_kwargs={"is_done": True, "xcom_value": 1}, timeout=0) == 1


def test_a_kill_stops_a_hung_poke(tmp_path):
    task = sensor(hang, op_args=[tmp_path / "pids"])
    threading.Thread(target=lambda: until((tmp_path / "pids").exists, "the poke") and task.on_kill()).start()
    with pytest.raises(SensorError, match="stopped from outside"):
        task.execute({})
    assert gone(*recorded(tmp_path / "pids"), within=0)


def test_an_execution_timeout_stops_a_hung_poke(tmp_path):
    task = sensor(hang, op_args=[tmp_path / "pids"], execution_timeout=timedelta(minutes=4), silent_fail=True)

    def run_out():
        until((tmp_path / "pids").exists, "the poke")
        signal.setitimer(signal.ITIMER_REAL, 0.01)

    threading.Thread(target=run_out).start()
    with pytest.raises(AirflowTaskTimeout), timeout(240):
        task.execute({})
    assert gone(*recorded(tmp_path / "pids"), within=0)


def test_a_cancelled_trigger_stops_a_hung_poke(tmp_path):
    record = tmp_path / "pids"
    code = f"os.system('echo $PPID $$ > {record}.new; mv {record}.new {record}; sleep 200')"
    with pytest.raises(TaskDeferred) as deferred:
        sensor(after_a_first_poke, op_args=[tmp_path / "marker", code, "run"], deferrable=True).execute({})

    async def cancel():
        waiting = asyncio.ensure_future(anext(deferred.value.trigger.run()))
        await asyncio.to_thread(until, record.exists, "the poke")
        waiting.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await waiting

    asyncio.run(cancel())
    assert gone(*recorded(record))


def test_a_trigger_holds_only_the_context_that_the_callable_takes(tmp_path):
    driver, context = Driver("deferred"), {"params": {"password": "hunter22"}}
    appear = lambda _: (tmp_path / "file").touch()  # noqa: E731
    run(driver, "os.path:exists", appear, context, op_args=[tmp_path / "file"])
    assert "hunter22" not in stored_job(driver)


def takes_anything(*_, **context):
    return False


def test_a_secret_that_appears_at_run_time_is_not_deferred():
    with pytest.raises(ConfigurationError, match="'password' looks like a secret"):
        run("deferred", takes_anything, context={"params": {"password": "hunter22"}})
    mask_secret("found-by-a-macro")
    with pytest.raises(ConfigurationError, match="'op_args' looks like a secret"):
        run("deferred", takes_anything, context={"macro": "found-by-a-macro"}, op_args=["{{ macro }}"])


def test_the_size_of_a_trigger_is_limited():
    from cryptography.fernet import Fernet

    def defer(packed_size):
        noise = base64.b64encode(random.Random(0).randbytes(packed_size * 3 // 4)).decode()
        sensor(takes_anything, op_args=[noise], deferrable=True).execute({})

    with pytest.raises(TaskDeferred) as deferred:
        defer(MAX_DEFERRED_JOB - 1500)
    stored = Fernet(Fernet.generate_key()).encrypt(json.dumps(deferred.value.trigger.serialize()[1]).encode())
    assert len(stored) + 2000 < 65_535
    with pytest.raises(ConfigurationError, match="a trigger holds 46,000"):
        defer(MAX_DEFERRED_JOB)

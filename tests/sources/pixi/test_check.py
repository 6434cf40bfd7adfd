"""Arguments in, results and errors out, on real pixi."""

import json
import logging
import os
import pickle
import subprocess
import sys
import threading
from datetime import UTC, date, datetime
from decimal import Decimal
from types import SimpleNamespace

import psutil
import pytest
from airflow.sdk.exceptions import AirflowSkipException

from airflow_provider_sensors import ConfigurationError, PixiCallableError
from airflow_provider_sensors.common.errors import SensorError
from airflow_provider_sensors.sources.pixi.runner_client import MAX_RESULT
from tests.support.pixi_sensors import gone, hang, pokes, recorded, result_of, sensor
from tests.support.servers import ROOT, until


def obey(script):
    """Do what the test has written to a file, so that one wait serves for many cases."""
    import pathlib

    names = {}
    exec(pathlib.Path(script).read_text(), names)
    return names["result"]


@pytest.fixture
def run(tmp_path):
    task = sensor(obey, op_args=[tmp_path / "script"], skip_on_exit_code=range(90, 100))
    check, wait = task.make_check({}), task.new_wait()

    def run(code):
        (tmp_path / "script").write_text(code)
        return check.poll(wait)[1:3]

    yield run
    check.close()


def test_results(run):
    for falsy in ("None", "0", "[]", "set()", "{'is_done': False, 'xcom_value': object()}", "{'is_done': 0}"):
        assert run(f"result = {falsy}") == (False, None), falsy
    for truthy in ("1", "object()", "{1}", "{'is_done': 1}", "{'is_done': False, 'more': 1}", "{'xcom_value': 1}"):
        assert run(f"result = {truthy}") == (True, None), truthy
    assert run("result = {'is_done': 'yes', 'xcom_value': ['é', {'a': 1}]}") == (True, ["é", {"a": 1}])
    assert run("class PokeReturnValue: is_done, xcom_value = True, 5\nresult = PokeReturnValue()") == (True, 5)
    assert run("async def later(): return {'is_done': True, 'xcom_value': 6}\nresult = later()") == (True, 6)
    with pytest.raises(PixiCallableError, match=r'set is not JSON serializable.*serializer="pickle"'):
        run("result = {'is_done': True, 'xcom_value': {1}}")


def test_the_size_of_a_result_is_limited(run):
    assert len(run(f"result = {{'is_done': 1, 'xcom_value': 'x' * {MAX_RESULT - 200}}}")[1]) == MAX_RESULT - 200
    with pytest.raises(SensorError, match="more than 32 MiB"):
        run(f"result = {{'is_done': 1, 'xcom_value': 'x' * {MAX_RESULT}}}")


def test_an_exception_is_described(run):
    with pytest.raises(PixiCallableError, match=r"obey raised json\.decoder\.JSONDecodeError: Expecting") as caught:
        run("import json; json.loads('')")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.callable_name, error.error_type) == ("obey", "json.decoder.JSONDecodeError")
    assert error.error_message.startswith("Expecting value")
    assert f'"{__file__}", line {obey.__code__.co_firstlineno + 5}, in obey' in error.traceback
    assert "runner.py" not in error.traceback


def test_exits_and_signals(run):
    for code, error, message in [
        ("raise SystemExit(99)", AirflowSkipException, "99 is in skip_on_exit_code"),
        ("import os; os._exit(90)", AirflowSkipException, "90 is in skip_on_exit_code"),
        ("raise SystemExit(0)", SensorError, "exited with code 0 and gave no result"),
        ("raise SystemExit('no luck')", SensorError, "exited with code 1 and gave no result.\nno luck"),
        ("import os; os.kill(os.getpid(), 9)", SensorError, "killed by signal 9"),
        ("import os; os.kill(os.getppid(), 9); os.read(os.pipe()[0], 1)", SensorError, "killed by signal 9"),
    ]:
        assert run("result = True") == (True, None)
        with pytest.raises(error, match=message):
            run(code)
    assert run("result = True") == (True, None)


def test_a_file_left_open_is_written_out(run, tmp_path):
    run(f"import sys; sys.kept = open({str(tmp_path / 'seen')!r}, 'a'); result = sys.kept.write('a')")
    assert (tmp_path / "seen").read_text() == "a"


def test_output_is_logged_and_is_never_the_result(run, caplog):
    caplog.set_level(logging.INFO)
    code = r"""
import os, sys
print('{"done": true, "value": "1"}'); print("100%s warned", file=sys.stderr)
os.write(1, b"\xff\x1b[2J\n" + b"y" * 300_000 + b"\nno end of line")
result = sys.stdin.read()
"""
    assert run(code) == (False, None)
    assert {"100%s warned", "\ufffd\\x1b[2J", "no end of line"} <= set(caplog.messages)
    assert sum(len(line) for line in caplog.messages if set(line) == {"y"}) == 300_000


def test_what_a_poke_leaves_running_neither_blocks_it_nor_outlives_the_wait():
    def leave_things_running():
        import multiprocessing
        import subprocess
        import threading
        import time

        threading.Thread(target=time.sleep, args=(900,)).start()
        helper = multiprocessing.get_context("fork").Process(target=time.sleep, args=(900,))
        helper.start()
        child, daemon = (subprocess.Popen(["sleep", "900"], start_new_session=alone) for alone in (False, True))
        return {"is_done": True, "xcom_value": [helper.pid, child.pid, daemon.pid]}

    with pokes(leave_things_running) as poke:
        helper, child, daemon = poke()
        assert gone(helper, child)
    assert gone(daemon, within=0)


def test_nothing_outlives_a_killed_parent(tmp_path):
    record = tmp_path / "pids"
    code = f"from tests.support.pixi_sensors import *; result_of(hang, op_args=[{str(record)!r}])"
    with subprocess.Popen([sys.executable, "-c", code], cwd=ROOT) as parent:
        try:
            until(record.exists, "the poke to start", timeout=200)
        finally:
            parent.kill()
    assert gone(*recorded(record))


def test_a_killed_keeper_fails_the_poke_and_leaves_nothing(tmp_path):
    record = tmp_path / "pids"

    def kill_the_keeper():
        until(record.exists, "the poke to start", timeout=200)
        psutil.Process(next(recorded(record))).parent().parent().kill()

    threading.Thread(target=kill_the_keeper).start()
    with pytest.raises(SensorError, match="killed by signal 9"):
        result_of(hang, op_args=[record])
    assert gone(*recorded(record))


def test_the_context_fills_what_the_arguments_leave():
    def named(ds, run_id, logical_date, conf, *, params, task_id="unset", ts="unset"):
        return {"is_done": True, "xcom_value": [ds, run_id, logical_date, conf, params, task_id, ts]}

    def everything(ds, **context):
        return {"is_done": True, "xcom_value": context}

    context = {
        "ds": "2026-01-02",
        "run_id": "manual",
        "partition_date": date(2026, 1, 4),
        "logical_date": datetime(2026, 1, 2, tzinfo=UTC),
        "dag_run": SimpleNamespace(conf={"a": 1}),
        "params": {"day": date(2026, 1, 3), "left_out": object()},
        "ti": SimpleNamespace(task_id="wait"),
        "ts": object(),
    }
    when, params = "2026-01-02T00:00:00+00:00", {"day": "2026-01-03"}
    given = result_of(named, context, op_args=["first"], op_kwargs={"run_id": "mine"})
    assert given == ["first", "mine", when, {"a": 1}, params, "wait", "unset"]
    rest = {"run_id": "manual", "logical_date": when, "conf": {"a": 1}, "params": params, "task_id": "wait"}
    assert result_of(everything, context, op_args=["first"]) == rest | {"partition_date": "2026-01-04"}


def test_arguments_that_json_cannot_hold_name_the_fix():
    with pytest.raises(ConfigurationError, match=r'Decimal is not a JSON value.*serializer="pickle"'):
        result_of(obey, op_args=[Decimal(1)])


def environ():
    import os
    import sys

    print("The password is", os.environ.get("PASSWORD"), os.environ.get("KEY"))
    return {"is_done": True, "xcom_value": dict(os.environ, PREFIX=sys.prefix, VERSION=list(sys.version_info[:2]))}


def test_variables_are_read_at_each_poke_and_masked(monkeypatch, caplog):
    caplog.set_level(logging.INFO)

    def define(password):
        extra = {"pem": "first-line-of-key\nsecond-line-of-key", "n": [1]}
        connection = {"conn_type": "http", "host": "h", "port": 80, "password": password, "extra": extra}
        monkeypatch.setenv("AIRFLOW_CONN_MY.DB", json.dumps(connection))

    references = {"URI": "", "PASSWORD": ".password", "PORT": ".port", "KEY": ".extra.pem", "N": ".extra.n"}
    monkeypatch.setenv("AIRFLOW_VAR_REGION", "north")
    monkeypatch.setenv("AIRFLOW_VAR_UV", " /some/cache\n")
    with pokes(
        environ,
        env_from_connections={name: f"my.db{field}" for name, field in references.items()},
        env_from_variables={"REGION": "region", "BOTH": "region"},
        env_vars={"BOTH": "{{ literal }}"},
        uv_cache_dir_variable="uv",
        pip_cache_dir_variable="undefined",
    ) as poke:
        define("first-pa55word")
        seen = poke()
        assert seen["URI"].startswith("http://:first-pa55word@h:80")
        expected = {"PORT": "80", "N": "[1]", "REGION": "north", "BOTH": "{{ literal }}", "UV_CACHE_DIR": "/some/cache"}
        assert seen.items() >= expected.items()
        assert seen.get("PIP_CACHE_DIR") == os.environ.get("PIP_CACHE_DIR")
        define("second-pa55word")
        assert poke()["PASSWORD"] == "second-pa55word"
    assert caplog.messages.count("The password is *** ***") == 2
    assert "-line-of-key" not in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"env_from_variables": {"A": "nowhere"}}, "Variable 'nowhere', for A, is not defined"),
        ({"env_from_connections": {"A": "nowhere.host"}}, "connection 'nowhere' is not defined"),
        ({"env_from_connections": {"A": "bare.password"}}, "'bare' has no password"),
        ({"env_from_connections": {"A": "bare.extra.key"}}, "'bare' has no key"),
        ({"pixi_conn_id": "bare"}, "'bare' needs a host, and a token"),
    ],
)
def test_a_missing_setting_fails_at_once(monkeypatch, options, message):
    monkeypatch.setenv("AIRFLOW_CONN_BARE", "http://host")
    with pytest.raises(ConfigurationError, match=message):
        result_of(environ, silent_fail=True, **options)


def test_the_hosts_python_pixi_and_airflow_settings_stay_outside(monkeypatch):
    outer = {"PYTHONPATH": "/outer", "PIXI_ENVIRONMENT_NAME": "outer", "PIXI_PROJECT_MANIFEST": "/outer/pixi.toml"}
    outer |= {"AIRFLOW__CORE__FERNET_KEY": "outer", "CONDA_PREFIX": "/outer"}
    for name, value in (outer | {"PIXI_IN_SHELL": "1", "PIXI_LOCKED": "true", "ORDINARY": "kept"}).items():
        monkeypatch.setenv(name, value)
    seen = result_of(environ)
    assert not outer.items() & {(name, str(value)) for name, value in seen.items()}
    assert (seen["ORDINARY"], seen["VERSION"]) == ("kept", list(sys.version_info[:2]))
    assert seen["PREFIX"] == seen["CONDA_PREFIX"] != sys.prefix

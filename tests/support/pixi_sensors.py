"""What the tests of the Pixi sensor share."""

import contextlib
import time

import psutil
import pytest

from airflow_provider_sensors import PixiSensor
from tests.support.pixi import VARIABLES, get_pixi

PYTHON_ONLY = {"dependencies": []}
S3FS = {"requirements": ["s3fs"]}


@pytest.fixture(autouse=True)
def real_pixi(monkeypatch):
    get_pixi()
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)


def sensor(function, **options):
    environment = {} if options.keys() & {"pixi_project_path", "pixi_toml_path"} else PYTHON_ONLY
    defaults = {"task_id": "wait", "poke_interval": 0.01, "timeout": 300, **environment}
    return PixiSensor(python_callable=function, **(defaults | options))


def result_of(function, context=None, **options):
    return sensor(function, **options).poke(context or {}).xcom_value


@contextlib.contextmanager
def pokes(function, context=None, **options):
    """Yield a function that makes the next poke of one wait, and returns its ``xcom_value``."""
    task = sensor(function, **options)
    wait = task.new_wait()
    with contextlib.closing(task.make_check(context or {})) as check:
        yield lambda: check.poll(wait).value


def gone(*pids, within=10):
    """Say whether all of these processes end in time."""
    deadline = time.monotonic() + within
    for pid in pids:
        with contextlib.suppress(psutil.NoSuchProcess):
            while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                if time.monotonic() > deadline:
                    return False
                time.sleep(0.02)
    return True


def hang(record):
    """A poke that starts a child and a daemon, writes down all three, and never returns."""
    import os
    import subprocess
    import time

    children = [subprocess.Popen(["sleep", "200"], start_new_session=daemon).pid for daemon in (False, True)]
    with open(f"{record}.new", "w") as file:
        print(os.getpid(), *children, file=file)
    os.rename(f"{record}.new", record)
    time.sleep(200)


def recorded(path):
    return map(int, path.read_text().split())

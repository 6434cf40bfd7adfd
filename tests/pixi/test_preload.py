"""Warm pokes skip the imports, and still see what a fresh process would."""

import functools
import logging
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from airflow_provider_sensors import PixiCallableError
from airflow_provider_sensors.pixi import poker
from airflow_provider_sensors.pixi.environment import Environment
from tests.support.http import Server
from tests.support.pixi import HOME
from tests.support.pixi_sensors import pokes, result_of

COUNTED = "import os\nLOADED_BY = os.getpid()\n"


@functools.cache
def real_prefix():
    def prefix():
        import sys

        return {"is_done": True, "xcom_value": sys.prefix}

    return result_of(prefix)


@pytest.fixture
def install(monkeypatch, tmp_path):
    """Run pokes in a copy of a real environment, with `tmp_path` as the project. Returns a function to add a module."""
    (tmp_path / "pixi.toml").touch()
    with tempfile.TemporaryDirectory(dir=HOME) as scratch:
        prefix, lib = Path(scratch), "lib/python{}.{}".format(*sys.version_info)
        for part in (lib, "bin"):
            shutil.copytree(Path(real_prefix(), part), prefix / part, symlinks=True, copy_function=os.link)
        for library in Path(real_prefix(), "lib").glob("*.so*"):
            (prefix / "lib" / library.name).symlink_to(library)
        monkeypatch.setattr(Environment, "activate", lambda _, variables, __: variables | {"CONDA_PREFIX": scratch})

        def add(name, text):
            file = prefix / lib / f"site-packages/{name}.py"
            file.parent.mkdir(exist_ok=True)
            file.write_text(text)

        yield add


def look_at_library():
    """A docstring does not end the leading imports."""
    import library

    library.calls = getattr(library, "calls", 0) + 1
    return {"is_done": True, "xcom_value": [library.LOADED_BY, library.calls, getattr(library, "VALUE", None)]}


def test_imports_run_once_and_state_is_fresh(install, tmp_path):
    install("library", COUNTED)
    with pokes(look_at_library, pixi_project_path=tmp_path) as poke:
        first = poke()
        (tmp_path / "unrelated").touch()
        assert [poke(), poke()] == [first, first]
        assert first[1] == 1
        install("another", "")
        assert poke()[0] != first[0]


def test_a_variable_read_at_import_follows_its_source(install, tmp_path, monkeypatch):
    install("library", COUNTED + "VALUE = os.environ['REGION']")
    with pokes(look_at_library, pixi_project_path=tmp_path, env_from_variables={"REGION": "region"}) as poke:
        for region in ("north", "south"):
            monkeypatch.setenv("AIRFLOW_VAR_REGION", region)
            assert poke()[2] == region


@pytest.mark.parametrize("exists", ["os.path.exists(path)", "pathlib.Path(path).is_file()", "os.listdir('settings')"])
def test_a_file_read_at_import_is_read_again_when_it_changes(install, tmp_path, exists):
    install("library", f"{COUNTED}import pathlib\npath = 'settings/a'\nVALUE = open(path).read() if {exists} else None")
    (tmp_path / "settings").mkdir()
    with pokes(look_at_library, pixi_project_path=tmp_path) as poke:
        assert poke()[2] is None
        for text in ("one", "three"):
            (tmp_path / "settings/a").write_text(text)
            assert poke()[2] == text
        assert poke() == poke()


@pytest.mark.parametrize(
    ("code", "objection"),
    [
        ("import threading; threading.Thread(target=threading.Event().wait).start()", "starts threads"),
        ("file = open(os.__file__)", "keeps a file open"),
        ("import subprocess; helper = subprocess.Popen(['sleep', '900'])", "starts a process"),
        ("import socket; socket.create_connection(('127.0.0.1', {port})).close()", "uses the network"),
        ("import subprocess; TOKEN = subprocess.check_output(['true'])", "starts a process"),
        ("from datetime import date; TODAY = date.today()", "reads the clock"),
        ("from time import time as read\nclass Defaults: since = (lambda: read())()", "reads the clock"),
        ("import uuid; NAME = uuid.uuid4()", "draws random numbers"),
        ("import random; generator = random.Random()", "draws random numbers"),
    ],
)
def test_an_import_that_a_fork_cannot_copy_runs_at_each_poke(install, tmp_path, caplog, code, objection):
    def both():
        import harmless
        import library

        return {"is_done": True, "xcom_value": [harmless.LOADED_BY, library.LOADED_BY]}

    caplog.set_level(logging.INFO)
    with Server() as server, pokes(both, pixi_project_path=tmp_path) as poke:
        install("harmless", COUNTED)
        install("library", COUNTED + code.format(port=server.port))
        harmless, library = zip(poke(), poke(), poke(), strict=True)
    assert len(set(library)) == 3
    assert harmless[1] == harmless[2]
    assert caplog.text.count(f"`import library` {objection}") == 1


def test_an_import_after_other_code_is_not_moved_ahead_of_it(install, tmp_path):
    def configure_first():
        import os

        os.environ["THREADS"] = "1"
        import library

        return {"is_done": True, "xcom_value": library.VALUE}

    install("library", COUNTED + "VALUE = os.environ.get('THREADS')")
    with pokes(configure_first, pixi_project_path=tmp_path) as poke:
        assert [poke(), poke()] == ["1", "1"]


def test_the_users_own_modules_run_at_each_poke_and_their_imports_once(install, tmp_path):
    install("library", COUNTED)
    (tmp_path / "checks").mkdir()
    (tmp_path / "checks/__init__.py").touch()
    module = tmp_path / "checks/files.py"
    text = COUNTED.replace("os\n", "os, library\n", 1) + "def ready(): return dict(is_done=1, xcom_value=[{}])"
    module.write_text(text.format("library.LOADED_BY, LOADED_BY"))
    with pokes("checks.files:ready", pixi_project_path=tmp_path) as poke:
        poke()  # This writes __pycache__.
        library, own = zip(poke(), poke(), strict=True)
        assert (len(set(library)), len(set(own))) == (1, 2)
        module.write_text(text.format("'edited'"))
        assert poke() == ["edited"]


def test_the_callables_package_is_the_users_own_even_if_it_is_installed(install, tmp_path):
    install("library", COUNTED)
    install("checks/__init__", "")
    install("checks/neighbour", COUNTED)
    result = "dict(is_done=1, xcom_value=[library.LOADED_BY, checks.neighbour.LOADED_BY])"
    install("checks/files", f"import library, checks.neighbour\ndef ready(): return {result}")
    with pokes("checks.files:ready", pixi_project_path=tmp_path) as poke:
        library, own = zip(poke(), poke(), strict=True)
    assert (len(set(library)), len(set(own))) == (1, 2)


def test_imports_run_again_after_a_while(install, tmp_path, monkeypatch):
    install("library", "import logging, multiprocessing, random\n" + COUNTED)
    with pokes(look_at_library, pixi_project_path=tmp_path) as poke:
        first = poke()
        assert poke() == first
        monkeypatch.setattr(poker, "MAX_AGE", 0)
        assert poke() != first


def test_a_failed_import_is_the_callables_error_and_is_tried_again(install, tmp_path):
    install("library", "raise OSError('broken')")
    with pokes(look_at_library, pixi_project_path=tmp_path) as poke:
        with pytest.raises(PixiCallableError, match="look_at_library raised OSError: broken") as caught:
            poke()
        assert "    import library\n" in caught.value.traceback
        install("library", COUNTED)
        assert poke()[1] == 1


def test_libraries_with_thread_pools_compute_at_each_poke(caplog):
    def compute():
        import random

        import duckdb
        import numpy.random
        import polars

        ones = numpy.ones((300, 300))
        sums = [
            int((ones @ ones).sum()),
            polars.int_range(10**6, eager=True).to_frame("n").group_by(polars.col("n") % 9).len()["len"].sum(),
            duckdb.sql("SELECT count(*) FROM range(2000000) WHERE range % 2").fetchall()[0][0],
        ]
        return {"is_done": True, "xcom_value": [sums, random.random(), numpy.random.random()]}

    caplog.set_level(logging.INFO)
    with pokes(compute, requirements=["numpy", "polars", "duckdb"]) as poke:
        sums, *draws = zip(poke(), poke(), poke(), strict=True)
    assert sums == ([300**3, 10**6, 10**6],) * 3
    assert [len(set(each)) for each in draws] == [3, 3]
    assert "numpy.random`" not in caplog.text

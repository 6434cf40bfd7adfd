"""Each poke is a fresh fork, which has imported only what ``preload`` names."""

import contextlib
import functools
import logging

import pytest

from airflow_provider_sensors import PixiCallableError
from airflow_provider_sensors.sources.pixi.environment import Environment
from tests.support.pixi_sensors import pokes, result_of, sensor

COUNTED = "import os\nLOADED_BY = os.getpid()\n"


@functools.cache
def real_prefix():
    def prefix():
        import sys

        return {"is_done": True, "xcom_value": sys.prefix}

    return result_of(prefix)


@pytest.fixture
def project(monkeypatch, tmp_path):
    """A project's folder, whose pokes run in a real environment that is already built."""
    (tmp_path / "pixi.toml").touch()
    activation = {"CONDA_PREFIX": real_prefix()}
    monkeypatch.setattr(Environment, "activate", lambda _, variables, __: variables | activation)
    return tmp_path


def look_at_library():
    import library

    library.calls = getattr(library, "calls", 0) + 1
    return {"is_done": True, "xcom_value": [library.LOADED_BY, library.calls, getattr(library, "VALUE", None)]}


def test_by_default_each_poke_imports_for_itself(project):
    with pokes(look_at_library, pixi_project_path=project) as poke:
        for value in "a", "bb", "ccc":
            (project / "library.py").write_text(f"{COUNTED}VALUE = {value!r}")
            assert poke()[1:] == [1, value]


def test_preloaded_modules_are_imported_once_and_state_is_fresh(project):
    (project / "library.py").write_text(COUNTED)
    with pokes(look_at_library, pixi_project_path=project, preload=["json", "library"]) as poke:
        first = poke()
        assert ([poke(), poke()], first[1]) == ([first, first], 1)


def test_a_variable_read_at_import_follows_its_source(project, monkeypatch):
    (project / "library.py").write_text(COUNTED + "VALUE = os.environ['REGION']")
    options = {"preload": "library", "env_from_variables": {"REGION": "region"}}
    with pokes(look_at_library, pixi_project_path=project, **options) as poke:
        for region in ("north", "south"):
            monkeypatch.setenv("AIRFLOW_VAR_REGION", region)
            assert poke()[2] == region


def test_a_module_that_leaves_a_thread_is_not_forked(project, caplog):
    thread = "import threading; threading.Thread(target=threading.Event().wait).start()"
    (project / "library.py").write_text(COUNTED + thread)
    caplog.set_level(logging.INFO)
    with pokes(look_at_library, pixi_project_path=project, preload=["library"]) as poke:
        assert len({poke()[0] for _ in range(3)}) == 3
    assert "each poke starts a new Python" in caplog.text


def test_a_failed_import_is_the_callables_error_and_is_tried_again(project):
    with pokes(look_at_library, pixi_project_path=project, preload=["library"]) as poke:
        with pytest.raises(PixiCallableError, match="No module named 'library'"):
            poke()
        (project / "library.py").write_text(COUNTED)
        assert poke()[1] == 1


@pytest.mark.parametrize("preload", [True, ["s3fs>=2025"], "numpy, pandas", [logging], [".local"]])
def test_what_is_no_name_of_a_module_is_refused(preload):
    with pytest.raises(ValueError, match="preload must"):
        sensor(look_at_library, preload=preload)


def test_the_triggerer_preloads_too(project):
    (project / "library.py").write_text(COUNTED)
    task = sensor(look_at_library, pixi_project_path=project, preload=["library"], deferrable=True)
    wait = task.new_wait()
    with contextlib.closing(task.check_for_triggerer(task.make_check({}), wait, 0)[0]) as check:
        assert check.poll(wait).value == check.poll(wait).value


@pytest.mark.parametrize("preload", [[], ["numpy.random"], ["numpy.random", "polars", "duckdb"]])
def test_libraries_with_thread_pools_compute_at_each_poke(caplog, preload):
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
    with pokes(compute, requirements=["numpy", "polars", "duckdb"], preload=preload) as poke:
        sums, *draws = zip(poke(), poke(), poke(), strict=True)
    assert sums == ([300**3, 10**6, 10**6],) * 3
    assert [len(set(each)) for each in draws] == [3, 3]
    assert "duckdb" in preload or "starts a new Python" not in caplog.text

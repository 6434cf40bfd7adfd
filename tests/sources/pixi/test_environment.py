"""Projects, inline environments and their cache, and getting pixi: real pixi, on a channel on loopback."""

import contextlib
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from airflow.sdk import DAG
from rattler import Subdir

from airflow_provider_sensors import ConfigurationError, PassingFault
from airflow_provider_sensors.common.errors import SourceUnavailable
from airflow_provider_sensors.sources.pixi import cache, check, environment
from tests.support.channel import PYTHON, Channel
from tests.support.http import Answer
from tests.support.pixi import PIXI
from tests.support.pixi_sensors import pokes, result_of, sensor


def variable(name="CONDA_PREFIX"):
    import os

    return {"is_done": True, "xcom_value": os.environ.get(name)}


def project(folder, channel, rest='[dependencies]\npython = "*"\n', file="pixi.toml"):
    folder.mkdir(parents=True, exist_ok=True)
    head = f'[workspace]\nchannels = ["{channel.channel}"]\nplatforms = ["{Subdir.current()}"]\n'
    text = head + rest
    if file == "pyproject.toml":
        text = '[project]\nname = "p"\n' + f"\n{text}".replace("\n[", "\n[tool.pixi.")
    (folder / file).write_text(text)
    return folder


def builds(calls):
    return sum("--as-is" not in call for call in calls)


def test_a_module_is_imported_from_a_project_beside_the_dag(channel, tmp_path):
    rest = '[feature.other.dependencies]\npython = "*"\n[environments]\nother = ["other"]\n'
    folder = project(tmp_path / "dags/my project", channel, rest, "pyproject.toml")
    (folder / "preload.py").write_text(
        "import os\nclass Checks:\n    def ready(ds):\n"
        "        return {'is_done': 1, 'xcom_value': [ds, os.environ['PIXI_ENVIRONMENT_NAME'], os.getcwd()]}"
    )
    with DAG("dag") as dag:
        task = sensor("preload:Checks.ready", pixi_toml_path="my project/pyproject.toml", environment="{{ params.e }}")
    dag.fileloc = str(tmp_path / "dags/dag.py")
    context = {"ds": "today", "params": {"e": "other"}}
    task.render_template_fields(context)
    assert task.poke(context).xcom_value == ["today", "other", str(folder)]


def test_sensors_take_turns_to_install_a_project(channel, tmp_path):
    folder = project(tmp_path / "project", channel)
    busy, wrapper = tmp_path / "busy", tmp_path / "pixi"
    wrapper.write_text(f'#!/bin/sh -e\nmkdir "{busy}"\n"{PIXI}" "$@"\nrmdir "{busy}"\n')
    wrapper.chmod(0o755)
    with ThreadPoolExecutor(2) as pool:
        found = pool.map(lambda _: result_of(variable, pixi_project_path=folder, pixi_binary=wrapper), range(2))
    assert set(found) == {str(folder / ".pixi/envs/default")}


def test_lock_modes(channel, tmp_path, monkeypatch):
    folder = project(tmp_path / "project", channel)
    prefix = Path(result_of(variable, pixi_project_path=folder))
    project(folder, channel, '[dependencies]\npython = "*"\ntool = "*"\n')
    with pytest.raises(ConfigurationError, match=r"lock.file not up-to-date"):
        result_of(variable, pixi_project_path=folder, lock_mode="locked")
    monkeypatch.setenv("PIXI_LOCKED", "true")
    with pytest.raises(ConfigurationError, match=r"lock.file not up-to-date"):
        result_of(variable, pixi_project_path=folder)
    assert result_of(variable, pixi_project_path=folder, lock_mode="frozen") == str(prefix)
    assert not (prefix / "bin/tool").exists()


def test_pixi_runs_again_only_to_activate_with_changed_variables(channel, tmp_path, monkeypatch, pixi_calls):
    rest = '[dependencies]\npython = "*"\n[activation.env]\nURL = "https://$REGION/"\n'
    options = {"pixi_project_path": project(tmp_path / "p", channel, rest), "env_from_variables": {"REGION": "region"}}
    with pokes(variable, op_args=["URL"], **options) as poke:
        for region in ("north", "north", "north", "south", "south"):
            monkeypatch.setenv("AIRFLOW_VAR_REGION", region)
            assert poke() == f"https://{region}/"
    assert (len(pixi_calls()), builds(pixi_calls())) == (2, 1)


def test_an_environment_without_python_is_refused(channel, tmp_path):
    with pytest.raises(ConfigurationError, match="has no Python"):
        result_of(variable, pixi_project_path=project(tmp_path / "p", channel, '[dependencies]\ntool = "*"\n'))


def test_too_old_a_python_is_refused(channel, tmp_path):
    folder = project(tmp_path / "project", channel)
    python = Path(result_of(variable, pixi_project_path=folder), "bin/python")
    python.symlink_to(python.rename(python.with_name("python3.9")))
    with pytest.raises(ConfigurationError, match=r"has python3\.9, and needs 3\.10 or newer"):
        result_of(variable, pixi_project_path=folder)


def test_the_manifest_of_a_folder_above_is_not_used(channel, tmp_path):
    (project(tmp_path, channel) / "inner").mkdir()
    with pytest.raises(ConfigurationError, match="no Pixi manifest at"):
        result_of(variable, pixi_project_path=tmp_path / "inner")


def test_an_unsolvable_environment_fails_at_once_in_pixis_words(channel):
    with pytest.raises(ConfigurationError, match=r"(?s)failed to solve.*tool.*>=503"):
        result_of(variable, channels=[channel.channel], dependencies=["tool>=503"], silent_fail=True)


def test_a_channel_that_is_down_is_a_transient_error(channel):
    routes = dict(channel.routes)
    channel.do_not_answer(Answer(status=503))
    with pokes(variable, channels=[channel.channel]) as poke:
        with pytest.raises(PassingFault, match="503"):
            poke()
        channel.routes.update(routes)
        assert poke()


def test_a_build_is_stopped_at_the_deadline_and_does_not_look_idle(channel, monkeypatch):
    monkeypatch.setattr(check, "LEAST_TO_PREPARE", 0)
    channel.do_not_answer(Answer(delay=600))
    with pytest.raises(SourceUnavailable, match="had not prepared the environment"):
        sensor(variable, channels=[channel.channel], timeout=1, soft_fail=True).execute({})


def test_sensors_share_one_private_build_and_never_use_half_of_one(channel, tmp_path, pixi_calls):
    def prefix(_=None):
        return Path(result_of(variable, channels=[channel.channel]))

    with ThreadPoolExecutor(3) as pool:
        (built,) = set(pool.map(prefix, range(3)))
    folder = built.parents[2]
    assert folder.parent == tmp_path / "cache/airflow-provider-sensors"
    assert folder.stat().st_mode & 0o077 == 0
    assert builds(pixi_calls()) == 1

    (folder / "ready").unlink()
    (built / "debris").touch()
    assert prefix() == built
    assert not (built / "debris").exists()
    (built / "bin/python").unlink()
    assert prefix() == built
    assert builds(pixi_calls()) == 3


def test_cleanup_temp_manifest_leaves_nothing_unless_a_cache_is_named(channel, tmp_path):
    options = {"channels": [channel.channel], "cleanup_temp_manifest": True}
    assert result_of(variable, **options)
    assert not list(cache.user_cache().iterdir())
    kept = Path(result_of(variable, env_cache_path=tmp_path / "kept", **options))
    assert kept.is_relative_to(tmp_path / "kept")
    assert kept.exists()


def test_only_long_unused_environments_are_removed(tmp_path):
    deadline = check.Deadline()
    users = {name: contextlib.ExitStack() for name in ("old", "recent", "in use")}
    folders = {name: user.enter_context(cache.folder_for(name, tmp_path, deadline)) for name, user in users.items()}
    users["old"].close()
    users["recent"].close()
    (tmp_path / "pixi-someone-elses").mkdir()
    for name, age in (("old", 60), ("recent", -60), ("in use", 60)):
        used = time.time() - cache.UNUSED_FOR - age
        os.utime(folders[name].with_suffix(".lock"), (used, used))
    with cache.folder_for("new", tmp_path, deadline):
        pass
    assert [name for name, folder in folders.items() if folder.exists()] == ["recent", "in use"]
    assert (tmp_path / "pixi-someone-elses").exists()
    users["in use"].close()


def test_a_cache_that_cannot_be_made_names_the_fix(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ConfigurationError, match="Set env_cache_path"):
        result_of(variable, env_cache_path=tmp_path / "file")


@pytest.fixture
def no_pixi(monkeypatch):
    folders = [folder for folder in os.environ["PATH"].split(":") if not Path(folder, "pixi").exists()]
    monkeypatch.setenv("PATH", ":".join(folders))


def test_a_missing_pixi_is_installed_once_from_the_channel(channel, no_pixi):
    packages = {"python": PYTHON, "pixi": {"bin/pixi": f'#!/bin/sh\nexec "{PIXI}" "$@"\n'}}
    with Channel(packages, path="/conda-forge") as mirror:
        assert result_of(variable, channels=[mirror.channel])
        assert sum("/pixi-" in request.path for request in mirror.requests) == 1
        mirror.requests.clear()
        assert result_of(variable, channels=[mirror.channel])
        assert not mirror.requests


def test_without_any_pixi_the_error_names_the_ways_to_get_it(channel, no_pixi, monkeypatch):
    ways = r"on PATH, name it in pixi_binary, or install airflow-provider-sensors\[pixi\]"
    with Channel({}, path="/conda-forge") as mirror, pytest.raises(ConfigurationError, match=ways):
        result_of(variable, channels=[mirror.channel])
    for binary in ("/nowhere/pixi", "true"):
        with pytest.raises(ConfigurationError, match=ways):
            result_of(variable, pixi_binary=binary)
    monkeypatch.setattr(environment, "find_spec", lambda name: None)
    with pytest.raises(ConfigurationError, match=ways):
        result_of(variable)

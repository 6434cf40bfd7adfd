import contextlib

import pytest

from airflow_provider_sensors import ChangeSensor, ChecksumDiffSensor, Entry
from airflow_provider_sensors.admin.db import catalog
from tests.support.operated import Operated
from tests.support.site import ApiServer, Site
from tests.support.sources import DictHook


@pytest.fixture
def source():
    return {"bad": "1", "good": "1", "gone": "1", "torn": Entry(problem="it is cut off")}


@pytest.fixture
def harness(source):
    """Has a key in each state: bad, torn, busy, queued, good and gone."""
    harness = Operated(ChangeSensor(task_id="sensor", hook=DictHook.of(source), max_attempts=1))
    harness.poke()
    harness.finish(failed=["bad"])
    del source["gone"]
    source.update(busy="1", queued="1")
    harness.sensor.max_items = 1
    harness.poke()
    harness.sensor.max_items = None
    return harness


@pytest.fixture
def tiles(tmp_path):
    """Has the partition "old" from its baseline, and "new" from a delivery that succeeded."""
    manifest = tmp_path / "tiles.md5"
    manifest.write_text(f"{'a' * 32}  old.laz\n")
    sensor = ChecksumDiffSensor(
        task_id="sensor", manifest=str(manifest), partition_key=r"(\w+)\.", first_run="baseline"
    )
    harness = Operated(sensor)
    harness.poke()
    manifest.write_text(f"{'a' * 32}  old.laz\n{'b' * 32}  new.laz\n{'c' * 32}  new.tif\n")
    assert len(harness.poke()) == 1
    harness.finish()
    return harness


def stored(harness):
    """Return the version of the harness's cursor, which every commit raises."""
    with contextlib.closing(harness.store), harness.store.open() as cursor:
        return cursor.state.version


def set_head(harness, value):
    """Edit the Variable that says which blocks make up the cursor."""
    variables = harness.store.home.variables
    [name] = (name for name in variables.names("") if name.endswith("-head"))
    variables.set(name, value)


@pytest.fixture(scope="session")
def api_server():
    with ApiServer() as server:
        yield server


@pytest.fixture
def site(api_server, home, monkeypatch):
    """An Airflow that has no DAGs yet, and whose scheduler and triggerer seem to run."""
    monkeypatch.setattr(catalog, "is_running", lambda part, session: True)
    return Site(api_server)

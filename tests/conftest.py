"""
Keeps every test away from the user's own Airflow and from anything beyond this machine, and gives cursors a home.

The tests of behaviour/ and delivery/, and those marked ``both_homes``, run with their cursors in Variables and again in
PostgreSQL. There only the last case of each test runs, such as the deferred mode, unless ``CURSOR_HOME=postgres`` asks
for all cases. ``CURSOR_HOME=variables`` leaves PostgreSQL out.
``@pytest.mark.home("variables")`` names a test's homes, and all its cases run in them.
"""

import atexit
import os
import shutil
import tempfile
from pathlib import Path

import pytest

_folder = tempfile.mkdtemp(prefix="sensors-tests-")
atexit.register(shutil.rmtree, _folder, ignore_errors=True)
os.environ.update(
    AIRFLOW_HOME=_folder,
    AIRFLOW__CORE__LOAD_EXAMPLES="False",
    AWS_EC2_METADATA_DISABLED="true",
    DAGSTER_DISABLE_TELEMETRY="1",
    DO_NOT_TRACK="1",
)


@pytest.fixture(autouse=True)
def own_secrets(monkeypatch):
    """Airflow masks a password for the life of the process, so one test's would change the messages of later ones."""
    from airflow.sdk._shared.secrets_masker import _secrets_masker

    masker = _secrets_masker()
    monkeypatch.setattr(masker, "patterns", set(masker.patterns))
    monkeypatch.setattr(masker, "replacer", masker.replacer)


def pytest_generate_tests(metafunc):
    test = metafunc.definition
    folder = test.path.relative_to(Path(__file__).parent).parts[0]
    if marker := test.get_closest_marker("home"):
        metafunc.parametrize("home", marker.args, indirect=True)
    elif folder in ("behaviour", "delivery") or test.get_closest_marker("both_homes"):
        asked = os.environ.get("CURSOR_HOME")
        metafunc.parametrize("home", [asked] if asked else ["variables", "postgres"], indirect=True)


def pytest_collection_modifyitems(items):
    if os.environ.get("CURSOR_HOME"):
        return
    chosen = [test for test in items if not test.get_closest_marker("home")]
    on_postgres = [
        test for test in chosen if hasattr(test, "callspec") and test.callspec.params.get("home") == "postgres"
    ]
    last_cases = {(test.path, test.originalname): test for test in on_postgres}
    left_out = set(on_postgres).difference(last_cases.values())
    items[:] = [test for test in items if test not in left_out]


@pytest.fixture(scope="session")
def cursor_server():
    from tests.support.postgres import Postgres

    with Postgres() as server:
        yield server


@pytest.fixture
def cursor_database(cursor_server, monkeypatch):
    """The PostgreSQL of the connection "cursors", with no cursor and no client. No sensor is told to use it."""
    from tests.support.postgres import OTHER_CLIENTS, delete_cursors

    monkeypatch.setenv("AIRFLOW_CONN_CURSORS", cursor_server.uri)
    # An earlier test's store keeps its connection until the garbage collector comes by.
    cursor_server.sql(f"SELECT pg_terminate_backend(pid, 10000) {OTHER_CLIENTS}")
    delete_cursors(cursor_server)
    return cursor_server


@pytest.fixture(autouse=True)
def home(request, monkeypatch):
    """Where every sensor, ``Driver`` and ``SensorHarness`` keeps its cursor: "variables" or "postgres"."""
    if getattr(request, "param", "variables") == "variables":
        yield "variables"
        return
    from airflow.sdk import Connection

    from airflow_provider_sensors.cursor.postgres import PostgresHome
    from airflow_provider_sensors.cursor.sensor_store import OneCursor

    uri = request.getfixturevalue("cursor_database").uri
    postgres = PostgresHome("cursors", lambda conn_id: Connection.from_uri(uri, conn_id))
    monkeypatch.setenv("AIRFLOW__CHANGE_SENSORS__CURSOR_CONN_ID", "cursors")
    monkeypatch.setattr(OneCursor.__init__, "__defaults__", (postgres,))
    yield "postgres"
    postgres.close()

"""``airflow sensors`` and the Sensors page on large cursors in both homes, with a real API server, in wall time."""

import contextlib
import json
import random
import re
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import requests
import sqlalchemy
from airflow.sdk import Connection
from cryptography.fernet import Fernet

from airflow_provider_sensors import ChecksumDiffSensor
from airflow_provider_sensors.cursor.homes import InMemory, Owner
from airflow_provider_sensors.cursor.postgres import PostgresHome
from airflow_provider_sensors.cursor.sensor_store import OneCursor
from airflow_provider_sensors.cursor.variables import VariablesHome
from airflow_provider_sensors.testing import SensorHarness
from tests.benchmarks.measure import HOMES, deployed, duration, header, interleaved, line
from tests.support.client import Airflow
from tests.support.deployment import Deployment
from tests.support.servers import until

LARGE = {
    "done": {"first_run": "baseline"},
    "waiting": {"first_run": "process"},
    "partitioned": {"first_run": "baseline", "partition_key": r"(tile_\d{6})\d"},
}
DAG_FILE = """
from airflow.sdk import DAG
from airflow_provider_sensors import ChecksumDiffSensor

for dag_id, tasks in {dags!r}.items():
    with DAG(dag_id):
        for task_id, arguments in tasks.items():
            ChecksumDiffSensor(task_id=task_id, **arguments)
"""
START_UP = """
import time, airflow.cli.cli_config, airflow.sdk.plugins_manager
started = time.process_time()
from airflow_provider_sensors.admin.cli.definition import get_cli_commands
import airflow_provider_sensors.admin.ui.plugin
get_cli_commands()
print(time.process_time() - started)
"""
INSERT = sqlalchemy.text("INSERT INTO variable (key, val, is_encrypted) VALUES (:key, :value, true)")


def name(number: int) -> str:
    return f"zone_{number % 97:02}/tile_{number:07}.laz"


def run(quick: object = False) -> None:
    """With any case, as in ``operations:quick``, the cursors are small."""
    header("Work", "Time")
    took = subprocess.run([sys.executable, "-c", START_UP], capture_output=True, text=True, check=True).stdout
    line("Added to the start of other commands and of tasks", duration(float(took)))
    size, small = (12_000, 4) if quick else (1_000_000, 194)
    with deployed() as deployment:
        airflow = deployment.client
        sensors = _fill(deployment, size, small)
        for part in ("scheduler", "dag-processor", "triggerer"):
            deployment.servers[part].kill()
        page = _opener(airflow)
        for home in HOMES:
            _views(page, home, size)
        _timed(f"Page: {sensors} sensors at a glance", lambda: page("/", {}), f"{sensors:,} paused")
        _timed("airflow dags list, for comparison", lambda: airflow.cli("dags", "list").stdout, "small_0", 1)
        _command(airflow, f"list, {sensors} sensors", ["list"], '"tracked": 1400')
        for home in HOMES:
            commands = {
                "show KEY": (["show", home, "waiting", name(size - 3)], '"state": "waiting"'),
                "preview": (["preview", home, "waiting"], r"delivering [\d,]+ added"),
                "export": (["export", home, "waiting", airflow.home / f"{home}.sqlite"], '"bytes"'),
            }
            for work, (words, expected) in commands.items():
                _command(airflow, f"{work}, {size:,} keys in {home}", words, expected)


def _views(page: Callable[..., str], home: str, size: int) -> None:
    """The API server keeps nothing of a cursor between requests, so every request is a cold one."""
    key = name(size - 3)
    views = {
        "open the sensor, with its totals": ({}, f"{size:,} tracked"),
        "first page of keys": ({"state": "all"}, "1.50 of [1-9]"),
        "page 20": ({"state": "all", "page": 20}, "951.1,000 of [1-9]"),
        "search for one key": ({"state": "all", "search": key[-12:]}, "1.1 of 1<"),
        "search that all match": ({"state": "all", "search": "tile"}, "1.50 of [1-9]"),
        "grid": ({"view": "grid", "page": 2}, "All [1-9]"),
        "a key's history": ({"key": key}, "Its deliveries"),
        "near matches": ({"key": key + "x"}, f"matches: &#39;{key}"),
    }
    for task in LARGE:
        for view, (query, expected) in views.items():
            get = partial(page, f"/dags/{home}/tasks/{task}", query)
            _timed(f"Page, {size:,} {task} in {home}: {view}", get, expected)


def _opener(airflow: Airflow) -> Callable[..., str]:
    """Return a function that gets a page from an API server that has loaded the page's code."""
    cookies = {"_token": airflow.token()}

    def page(path: str, query: dict) -> str:
        return requests.get(f"{airflow.url}/sensors{path}", query, cookies=cookies, timeout=300).text

    def is_up() -> bool:
        with contextlib.suppress(requests.ConnectionError):
            return all(page("/dags/small_0/tasks/tiles", each) for each in ({}, {"view": "grid"}, {"key": name(1)}))

    until(is_up, "the API server")
    return page


def _fill(deployment: Deployment, size: int, small_dags: int) -> int:
    """Add a DAG of large sensors that is named after each home, and small DAGs. Return the number of sensors."""
    manifest = _manifest(deployment.home, size)
    dags = {
        home: {task: {"manifest": manifest, "cursor_conn_id": conn_id, **more} for task, more in LARGE.items()}
        for home, conn_id in HOMES.items()
    }
    small = {"tiles": {"manifest": _manifest(deployment.home, 1400), "first_run": "baseline"}}
    dags |= {f"small_{n}": small for n in range(small_dags)}
    (deployment.home / "dags/many.py").write_text(DAG_FILE.format(dags=dags))
    deployment.client.parsed("many.py")
    variables = InMemory()
    postgres = PostgresHome(HOMES["PostgreSQL"], lambda conn_id: Connection.from_uri(deployment.postgres.uri, conn_id))
    for dag_id, tasks in dags.items():
        for task_id, arguments in tasks.items():
            harness = SensorHarness(ChecksumDiffSensor(task_id=task_id, **arguments))
            harness.store = store = OneCursor(postgres if arguments.get("cursor_conn_id") else VariablesHome(variables))
            harness.poke()
            store.home.save(Owner(store.cursor, dag_id, task_id, f"cursor/{dag_id}/{task_id}"))
    postgres.close()
    fernet = Fernet(deployment.client.env["AIRFLOW__CORE__FERNET_KEY"])
    engine = sqlalchemy.create_engine(deployment.postgres.uri, isolation_level="AUTOCOMMIT")
    with engine.connect() as database:
        for key, value in variables.values.items():
            database.execute(INSERT, {"key": key, "value": fernet.encrypt(json.dumps(value).encode()).decode()})
        database.exec_driver_sql("VACUUM ANALYZE")  # Autovacuum would otherwise start while the page is timed.
    engine.dispose()
    return sum(map(len, dags.values()))


def _manifest(folder: Path, size: int) -> str:
    bits, file = random.Random(size).getrandbits, folder / f"{size}.md5"
    file.write_text("".join(f"{bits(128):032x}  {name(number)}\n" for number in range(size)))
    return str(file)


def _timed(work: str, action: Callable[[], str], expected: str, rounds: int = 3) -> None:
    def check(text: str) -> None:
        assert re.search(expected, text), text

    line(work, *map(duration, interleaved(action, rounds=rounds, check=check)))


def _command(airflow: Airflow, work: str, words: list, expected: str) -> None:
    _timed(f"airflow sensors {work}", lambda: airflow.cli("sensors", *words, "-o", "json").stdout, expected, 1)

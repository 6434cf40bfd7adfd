"""The deployment under test, with changes flowing into it and ended servers started again."""

import contextlib
import itertools
import json
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psutil
import psycopg
from airflow.sdk import Connection
from cryptography.fernet import Fernet

from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.directory import Directory
from airflow_provider_sensors.cursor.homes import InMemory
from airflow_provider_sensors.cursor.sensor_store import homes_of
from tests.cluster.journal import Journal
from tests.cluster.sources import DAGS, FAILURES, Sources, sensor_dag
from tests.cluster.verdict import Verdict
from tests.support import http
from tests.support.deployment import Deployment
from tests.support.postgres import Postgres
from tests.support.servers import kill_tree, until

#: Airflow notices a dead part in seconds here, not in its usual minutes.
SETTINGS = {
    "celery.worker_concurrency": 4,
    "core.killed_task_cleanup_time": 10,
    # This is Airflow's default. A fault that edits a DAG asks for a parse, but Airflow drops that request while it is
    # busy with the file, as it is after a kill. The next periodic parse then finds the edit.
    "dag_processor.min_file_process_interval": 30,
    "scheduler.orphaned_tasks_check_interval": 10,
    "scheduler.parsing_cleanup_interval": 5,
    "scheduler.scheduler_health_check_threshold": 20,
    "scheduler.task_instance_heartbeat_timeout": 25,
    "scheduler.task_instance_heartbeat_timeout_detection_interval": 3,
    "scheduler.task_queued_timeout": 40,
    "scheduler.task_queued_timeout_check_interval": 5,
    "triggerer.triggerer_health_check_threshold": 20,
    "workers.execution_api_retry_wait_max": 8,
    "workers.min_heartbeat_interval": 2,
}
PATIENCE = 300


class Cluster:
    def __init__(self, deployment: Deployment, sources: Sources, cursors: Postgres) -> None:
        self.deployment = deployment
        #: The database of the sensors that have a ``cursor_conn_id``.
        self.cursors = cursors
        self.airflow = deployment.client
        self.sql = deployment.postgres.sql
        self.sources = sources
        self.folder = sources.folder
        self.journal = Journal(self.folder)
        self._lock = threading.Lock()
        self._children: dict[str, list[psutil.Process]] = {}

    def wait(self, condition, what: str, every: float = 0.5):
        return until(condition, what, PATIENCE, every)

    def kill(self, name: str, down_for: float = 3) -> None:
        """SIGKILL a server with all its processes, and start it again."""
        self.wait(lambda: self.deployment.servers[name].running, f"{name} to be running")
        with self._lock:
            self.deployment.servers[name].check()
            self.deployment.servers[name].kill()
            time.sleep(down_for)
            self.deployment.servers[name].start()

    def worker_of(self, pid: int) -> str | None:
        """Return the name of the worker that runs a process."""
        with contextlib.suppress(psutil.NoSuchProcess):
            parents = psutil.Process(pid).parents()
            return next((name for name, s in self.deployment.servers.items() if s.process in parents), None)
        return None

    def revive(self) -> None:
        """Do a service manager's job: clear away a server that ended by itself, and start it again."""
        with self._lock:
            for name, server in self.deployment.servers.items():
                if server.running:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        self._children[name] = server.process.children()
                    continue
                for orphan in self._children.get(name, ()):
                    kill_tree(orphan)
                self.journal.add("revived", server=name)
                server.start()

    def succeeded(self, dag: str, run: str) -> list[int]:
        return [task[2] for task in self._successes() if task[:2] == (dag, run)]

    def _successes(self) -> set[tuple[str, str, int]]:
        """Where a reduce step follows, a chunk's work has succeeded only if that has too."""
        query = """select dag_id, run_id, greatest(region_index, 0) from task_instance ti
                   where working_set and task_id = 'process' and state = 'success' and not exists (
                       select from task_instance where working_set and state is distinct from 'success'
                       and (dag_id, run_id, task_id) = (ti.dag_id, ti.run_id, 'publish'))"""
        return set(self.sql(query))

    def open_deliveries(self, dag: str) -> set[str]:
        """Return the runs that the DAG's cursor has as in flight, to show where a fault hit."""
        cursor = self.cursor_of(dag)
        return {delivery.run_id for delivery in cursor.open_deliveries} if cursor else set()

    def cursor_of(self, dag: str) -> Cursor | None:
        """Return the DAG's cursor as it is now. It is closed, so only its state and its open deliveries can be read."""
        fernet, copy = Fernet(self.airflow.env["AIRFLOW__CORE__FERNET_KEY"]), InMemory()
        for key, value in self.sql("select key, val from variable"):
            copy.set(key, json.loads(fernet.decrypt(value)))
        homes = homes_of("cursors", copy, lambda conn_id: Connection.from_uri(self.cursors.uri, conn_id))
        with contextlib.closing(Directory(homes)) as cursors:
            for tag in cursors.tags(dag, "sensor"):
                with cursors.open(tag.cursor) as cursor:
                    return cursor
        return None

    def last_poll(self, dag: str) -> dict[str, Any]:
        """Return what the DAG's sensor, or its trigger, has said of its last poll."""
        query = """select value from asset_state_store store join asset on asset.id = store.asset_id
                   where asset.name = %s and store.key like '%%last_look'"""
        asset = "watched" if dag == "watcher" else f"cursor/{sensor_dag(dag)}/sensor"
        return next((json.loads(value) for (value,) in self.sql(query, [asset])), {"at": 0, "reason": ""})

    def verdict(self) -> Verdict:
        succeeded = self._successes()
        removed = self.sql("""select dag_id, run_id, greatest(region_index, 0) from task_instance
                              where working_set and task_id = 'process' and state = 'removed'""")
        return Verdict(self.journal.read(), succeeded, set(removed))

    def catch_up(self, *dags: str) -> None:
        """Wait until all that has been written for these DAGs so far is done."""
        due = {(dag, key): version for dag in dags for key, version in self.sources.versions[dag].copy().items()}
        self.wait(lambda: not self.verdict().unfinished(due), f"{', '.join(dags)} to catch up", every=2)

    def dump(self) -> None:
        """Keep the tables that explain a failure, since the database goes with the cluster."""
        with self.deployment.postgres.connect() as connection:
            for table in ("dag_run", "task_instance", "variable", "asset_event", "trigger"):
                with connection.cursor().copy(f"copy {table} to stdout with csv header") as rows:
                    (self.folder / f"{table}.csv").write_bytes(b"".join(rows))

    def flow(self) -> contextlib.AbstractContextManager[None]:
        """Keep changes coming, but no faster than the workers can take them. Airflow would starve some DAGs."""
        turns = itertools.cycle(DAGS)
        # A sensor stays scheduled for as long as the sensor of an earlier run waits, even if the workers are idle.
        backlog = "select 1 from task_instance where working_set and state = 'scheduled' and task_id <> 'sensor'"

        def burst_unless_busy() -> None:
            with contextlib.suppress(psycopg.Error):  # A fault may have stopped the database.
                if self.sql(backlog):
                    return
            self.sources.burst(next(turns))

        return _repeating(burst_unless_busy, every=4)


@contextlib.contextmanager
def _repeating(action: Callable[[], object], every: float) -> Iterator[None]:
    stop = threading.Event()

    def repeat() -> None:
        while not stop.wait(every):
            action()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextlib.contextmanager
def running_cluster(folder: Path, seed: int) -> Iterator[Cluster]:
    with http.Server() as server, Postgres() as cursors:
        sources = Sources(folder, server, seed)
        for dag in DAGS:
            sources.burst(dag)
        env = {"CLUSTER_FOLDER": str(folder), "CLUSTER_MANIFEST": sources.manifest_url}
        env["AIRFLOW_CONN_CURSORS"] = cursors.uri
        with Deployment(workers=2, settings=SETTINGS, env=env, home=folder / "airflow") as deployment:
            cluster = Cluster(deployment, sources, cursors)
            cluster.airflow.load(Path(__file__).with_name("dags.py"))
            for dag, step in FAILURES:
                cluster.journal.add("planned", name=f"{step} fails", dag=dag)
            for dag in dict.fromkeys([*DAGS, *map(sensor_dag, DAGS)]):
                cluster.airflow.unpause(dag)
            with _repeating(cluster.revive, every=1):
                yield cluster

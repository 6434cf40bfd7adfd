"""
Airflow's API server and UI in this process, on loopback, with a SQLite database. No other part of Airflow runs.

A test plays the scheduler and the workers: ``Site.run`` makes a run and lets the real sensor poll in it, and
``Site.finish`` sets the states of the mapped tasks.
"""

import contextlib
import copy
import os
import shutil
import socket
import sqlite3
import threading
from datetime import UTC, datetime
from pathlib import Path
from unittest import mock

from sqlalchemy import update

from airflow_provider_sensors.common.errors import CursorError
from airflow_provider_sensors.delivery.delivering import Run
from airflow_provider_sensors.delivery.runs import RAISED
from airflow_provider_sensors.runtime.ownership.owner import Ownership
from airflow_provider_sensors.runtime.poll.host import Host
from airflow_provider_sensors.runtime.work import work_of
from tests.support.servers import until

ROLES = {"admin": "admin", "viewer": "viewer", "seller": "user", "reader": "user", "payroll": "user", "guest": "viewer"}
_DAG_FILE = """
from airflow.sdk import DAG
from airflow_provider_sensors import *
from tests.support.modes import Work
from tests.support.sources import DictHook
"""


def auth_manager():
    from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
    from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager

    class PerDag(SimpleAuthManager):
        """The seller has no access to the salaries, the reader may only read them, and the guest may read no log."""

        def is_authorized_dag(self, *, method, user, details=None, access_entity=None):
            barred = user.username == "seller" or (user.username == "reader" and method != "GET")
            if barred and details and details.id == "salaries":
                return False
            if user.username == "guest" and access_entity == DagAccessEntity.TASK_LOGS:
                return False
            return super().is_authorized_dag(method=method, user=user, details=details, access_entity=access_entity)

    return PerDag()


class ApiServer:
    def __enter__(self):
        import uvicorn
        from airflow import settings
        from airflow.api_fastapi import app as server
        from airflow.dag_processing.bundles.manager import DagBundlesManager
        from airflow.utils.db import initdb

        with contextlib.ExitStack() as stack:
            stack.enter_context(mock.patch.dict(os.environ, AIRFLOW__API_AUTH__JWT_SECRET="s" * 64))
            initdb()
            DagBundlesManager().sync_bundles_to_db()
            self._file, self._empty = settings.engine.url.database, sqlite3.connect(":memory:")
            with contextlib.closing(sqlite3.connect(self._file)) as database:
                database.backup(self._empty)
            self.app = server.create_app("core")
            self.manager = self.app.state.auth_manager = auth_manager()
            stack.enter_context(mock.patch.object(server._AuthManagerState, "instance", self.manager))
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            self._server = uvicorn.Server(uvicorn.Config(self.app, lifespan="off", log_config=None, access_log=False))
            self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
            self._thread.start()
            until(lambda: self._server.started, "the API server", every=0.05)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._server.should_exit = True
        self._thread.join(30)
        self._empty.close()
        self._stack.close()

    def clear(self):
        until(lambda: not self._server.server_state.tasks, "the last requests to end", every=0.02)
        with contextlib.closing(sqlite3.connect(self._file)) as database:
            self._empty.backup(database)


class _WorkerHost(Host):
    def __init__(self, ownership, runs, run):
        super().__init__(ownership.store, runs, run)
        self.open_cursor, self.committed = ownership.open, ownership.committed


class Site:
    def __init__(self, server):
        server.clear()
        self.server, self.url, self.folder = server, server.url, Path(os.environ["AIRFLOW_HOME"], "dags")
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        self._dags, self._batches, self._runs = {}, {}, 0

    def token(self, user="admin"):
        from airflow.api_fastapi.auth.managers.simple.user import SimpleAuthManagerUser

        return self.server.manager.generate_jwt(SimpleAuthManagerUser(username=user, role=ROLES[user], teams=[user]))

    def client(self, user="admin"):
        """Return a client of the JSON API. It has no token if ``user`` is None."""
        from fastapi.testclient import TestClient

        headers = {"Authorization": f"Bearer {self.token(user)}"} if user else {}
        return TestClient(self.server.app, base_url="http://localhost/sensors/api/v1", headers=headers)

    @contextlib.contextmanager
    def admin(self):
        from airflow_provider_sensors.admin.db.actions import Admin, Caller

        with Admin.request(Caller("test")) as admin:
            yield admin

    def write(self, file="dags.py", **sensors):
        """Make a DAG file, in which each DAG has a sensor, given as code, and one mapped task. Others go stale."""
        from airflow.dag_processing.dagbag import BundleDagBag, sync_bag_to_db
        from airflow.models.dag import DagModel

        dags = (
            f"with DAG({dag_id!r}, is_paused_upon_creation=False):\n"
            f"    Work.partial(task_id='work').expand(item={sensor}.output)\n"
            for dag_id, sensor in sensors.items()
        )
        (self.folder / file).write_text(_DAG_FILE + "".join(dags))
        bag = BundleDagBag(self.folder / file, bundle_path=self.folder, bundle_name="dags-folder")
        assert not bag.import_errors
        sync_bag_to_db(bag, "dags-folder", None)
        self._dags |= bag.dags
        with self.admin() as admin:
            gone = update(DagModel).where(DagModel.relative_fileloc == file, DagModel.dag_id.not_in(sensors))
            admin.session.execute(gone.values(is_stale=True))

    def run(self, dag_id):
        """Start a run, and let its sensor poll once. Return the keys that it delivers, or None if it stops."""
        from airflow.models.dagrun import DagRun
        from airflow.utils.types import DagRunTriggeredByType

        from airflow_provider_sensors.admin.db.preview import facts_of

        self._runs += 1
        run_id, task = f"manual__{self._runs}", copy.copy(self._dags[dag_id].roots[0])
        with self.admin() as admin:
            times = {"run_after": datetime.now(UTC), "start_date": datetime.now(UTC)}
            kind = {"run_type": "manual", "triggered_by": DagRunTriggeredByType.TEST}
            admin.session.add(DagRun(dag_id, run_id, state="running", **times, **kind))
            admin.session.commit()
            sensor = admin.sensor(dag_id, task.task_id)
            ownership = Ownership(task, sensor.store, facts_of(sensor, admin.session))
            host = _WorkerHost(ownership, sensor.runs, Run(dag_id, task.task_id, run_id, work_of(task, None)))
            try:
                with contextlib.closing(task.check_on(host)) as check:
                    keys = [item["partition_key"] for item in check.poll(task.new_wait()).value or ()]
            except CursorError:
                keys = None
            state = "failed" if keys is None else "success" if keys else "skipped"
            tasks = [(task.task_id, -1, state), *(("work", index, "running") for index in range(len(keys or ())))]
            self._add_tasks(admin.session, dag_id, run_id, tasks)
            if not keys:
                self._end(admin.session, dag_id, run_id, "failed" if keys is None else "success")
        self._batches[dag_id] = run_id, keys
        return keys

    def finish(self, dag_id, errors=(), unfinished=()):
        """End the tasks of a DAG's last run. ``errors`` has an exception's text by key, and ``unfinished`` a state."""
        from airflow.models.taskinstance import TaskInstance
        from airflow.models.xcom import XComModel

        (run_id, keys), errors, unfinished = self._batches[dag_id], dict(errors), dict(unfinished)
        where = {"dag_id": dag_id, "run_id": run_id, "task_id": "work"}
        with self.admin() as admin:
            for index, key in enumerate(keys):
                state = unfinished.get(key, "failed" if key in errors else "success")
                admin.session.execute(update(TaskInstance).filter_by(**where, map_index=index).values(state=state))
                if key in errors:
                    XComModel.set(RAISED, [index, errors[key], False], **where, map_index=index, session=admin.session)
            if not unfinished:
                self._end(admin.session, dag_id, run_id, "failed" if errors else "success")

    def _add_tasks(self, session, dag_id, run_id, tasks):
        from airflow.models.serialized_dag import SerializedDagModel
        from airflow.models.taskinstance import TaskInstance

        stored = SerializedDagModel.get(dag_id, session=session)
        dag, where = stored.dag, {"run_id": run_id, "dag_version_id": stored.dag_version_id}
        for task_id, index, state in tasks:
            session.add(TaskInstance(dag.get_task(task_id), map_index=index, state=state, **where))

    def _end(self, session, dag_id, run_id, state):
        from airflow.models.dagrun import DagRun

        run = update(DagRun).filter_by(dag_id=dag_id, run_id=run_id)
        session.execute(run.values(state=state, end_date=datetime.now(UTC)))

"""A folder for each DAG, through which a test feeds its sensor, steers its tasks and sees what they really did."""

import json
import os
import signal
import time
from pathlib import Path

from airflow_provider_sensors import ChangeHook


class Scene:
    def __init__(self, dag_id, home=None):
        self.folder = Path(home or os.environ["AIRFLOW_HOME"], "scenes", dag_id)
        self.source = self.folder / "source" / "entries.json"

    def add(self, *keys):
        """Put keys in the source. With none, make it empty."""
        self.source.parent.mkdir(parents=True, exist_ok=True)
        entries = json.loads(self.source.read_text()) if self.source.exists() else {}
        (scratch := self.folder / "scratch").write_text(json.dumps(entries | dict.fromkeys(keys, "1")))
        scratch.replace(self.source)

    def set(self, *orders):
        """Replace the standing orders, such as "fail load a", "hang load b" or "skip load c"."""
        (scratch := self.folder / "scratch").write_text(json.dumps(orders))
        scratch.replace(self.folder / "orders")

    def has(self, order):
        file = self.folder / "orders"
        return file.exists() and order in json.loads(file.read_text())

    def note(self, line):
        with (self.folder / "journal").open("a") as journal:
            journal.write(f"{line}\n")

    def journal(self):
        file = self.folder / "journal"
        return sorted(file.read_text().splitlines()) if file.exists() else []

    def work(self, step, key):
        """Do one step for one key, as the orders say. The journal gets it only if it ends well."""
        from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

        deadline = time.monotonic() + 300
        while self.has(f"hang {step} {key}") and time.monotonic() < deadline:
            time.sleep(0.2)
        if self.has(f"fail {step} {key}"):
            raise ValueError(f"{step} fails for {key}")
        if self.has(f"refuse {step} {key}"):
            raise AirflowFailException("bad header")
        if self.has(f"skip {step} {key}"):
            raise AirflowSkipException
        self.note(f"{step} {key}")

    def crash_before_second_run(self, context):
        """As a sensor's ``pre_execute``: once, kill its process after it has started the first run of a batch."""
        from airflow_provider_sensors.runtime import airflow_api

        start_run, started = airflow_api.start_run, []

        def start_or_crash(*arguments, **options):
            if started and "crash" not in self.journal():
                self.note("crash")
                os.kill(os.getpid(), signal.SIGKILL)
            started.append(start_run(*arguments, **options))

        airflow_api.start_run = start_or_crash


class SceneHook(ChangeHook):
    def __init__(self, dag_id):
        self.dag_id = dag_id

    def read(self):
        scene = Scene(self.dag_id)
        if scene.has("refuse logins"):
            scene.note("bad login")
            raise RuntimeError("The password has expired.")
        return json.loads(scene.source.read_text())

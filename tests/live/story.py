"""One DAG on the shared Airflow, with its scene: what the tests of outcomes do and ask again and again."""

import json
from pathlib import Path

from sqlalchemy import NullPool, create_engine, text

from airflow_provider_sensors.cursor.keys import STATES
from tests.live.hooks.scene import Scene
from tests.support.servers import until


class Story(Scene):
    def __init__(self, airflow, file, dag_id, keys=""):
        super().__init__(dag_id, airflow.home)
        self.airflow, self.dag_id = airflow, dag_id
        self.add(*keys)
        airflow.load(file)

    def start(self, *orders):
        self.set(*orders)
        return self.airflow.trigger(self.dag_id)

    def run(self, *orders, ends="success"):
        """Make a run under these orders, and return what it was given."""
        return given(self.start(*orders).wait(ends))

    def sensors(self, command, *words):
        return json.loads(self.airflow.cli("sensors", command, *words, "--output", "json").stdout)

    def states(self):
        """Return the state of each key, as ``airflow sensors show`` has it."""
        shown = self.sensors("show", self.dag_id, "sensor", *(f"--state={state}" for state in STATES))
        return {row["key"]: row["state"] for row in shown["keys"]}

    def wait_for_look(self, words):
        """Wait until the latest run's sensor has logged these words."""

        def logged():
            return any(words in run.log("sensor") for run in self.airflow.runs(self.dag_id)[-1:])

        until(logged, f"a look of {self.dag_id} with {words!r}", every=1)


def given(run, sensor="sensor"):
    """Return the attempt of each key that a run was given."""
    if run.states()[sensor] == "skipped":
        return {}
    batch = run.xcom(sensor)
    if isinstance(batch, str):  # With an XCom backend, the REST API gives only the URL of the value.
        batch = json.loads(Path(batch.removeprefix("file://")).read_text())
    return {item["partition_key"]: item["attempt"] for item in batch}


def clear_failed(run):
    body = {"dag_run_id": run.run_id, "only_failed": True, "dry_run": False}
    run.airflow.api("POST", f"dags/{run.dag_id}/clearTaskInstances", body)


def use_up_an_hour(run):
    """Bring on a ``dagrun_timeout`` of an hour, however long it took to get here."""
    earlier = text("UPDATE dag_run SET start_date = start_date - interval '1 hour' WHERE dag_id = :dag_id")
    with create_engine(run.airflow.env["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"], poolclass=NullPool).begin() as database:
        database.execute(earlier, {"dag_id": run.dag_id})

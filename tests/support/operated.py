"""A sensor in a harness, as users see it."""

import copy

from airflow.sdk import DAG

from airflow_provider_sensors.admin.history import history_of
from airflow_provider_sensors.admin.listing import counts_of, page_of
from airflow_provider_sensors.admin.models import Filter
from airflow_provider_sensors.admin.preview import Facts, on_a_copy
from airflow_provider_sensors.admin.sensor import Sensor
from airflow_provider_sensors.cursor.directory import Directory
from airflow_provider_sensors.cursor.homes import InMemory, Owner
from airflow_provider_sensors.cursor.keys import STATES
from airflow_provider_sensors.cursor.sensor_store import SensorId, SensorStore
from airflow_provider_sensors.testing import SensorHarness


class Operated(SensorHarness):
    def seen(self, **facts) -> Sensor:
        facts = {"max_attempts": self.sensor.max_attempts, **facts}
        return Sensor(dag_id="dag", task_id="sensor", store=self._owned(), runs=self._runs, **facts)

    def _owned(self):
        """Return a store in which the harness's cursor has an owner, whose DAG is named after the cursor."""
        plain = self.store
        own = vars(self).setdefault("_id", SensorId(f"dag_{plain.cursor}", "sensor", f"asset_{plain.cursor}"))
        store = SensorStore(own, InMemory(), plain.asset, None)
        store.cursors = Directory([plain.home])
        if not store.tag:
            store.cursors.save(Owner(plain.cursor, own.dag_id, own.task_id, own.asset))
            store.attest(plain.cursor)
            store.refresh()
        plain.cursor = store.tag.cursor  # A reset gives a sensor another cursor in the place of a damaged one.
        store.close()
        return store

    def previewed(self, knows_runs=True):
        store, task = self._owned(), copy.copy(self.sensor)
        with DAG(store.sensor.dag_id) as dag:
            vars(task).update(_dag=dag, task_id="sensor", cursor_asset=store.sensor.asset)
            dag.task_dict["sensor"] = task
        facts = Facts(store.sensor, "bundle", "file", {}, "preview")
        return on_a_copy(facts, task, store, self._runs if knows_runs else None)

    def told(self, key, **facts):
        sensor = self.seen(**facts)
        return sensor.read(lambda view: history_of(sensor, view, key))

    def page(self, states=STATES, search="", offset=0, limit=50):
        wanted = Filter(search=search)
        return self.seen().read(lambda view: page_of(view, counts_of(view, states, wanted), wanted, offset, limit))

    def states(self, *states, search="") -> dict[str, str]:
        return {row.key: row.state for row in self.page(states or STATES, search, limit=10**9).keys}


def names(folder):
    return sorted(str(file.relative_to(folder)) for file in folder.rglob("*") if file.is_file())


class Inbox(Operated):
    """A file sensor on a local folder."""

    def __init__(self, kind, path, **options):
        self.path = path
        super().__init__(kind(task_id="sensor", **{"path": path, "settle_time": 0, **options}))

    def put(self, *names, text="x"):
        for name in names:
            (file := self.path / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)

    def taken(self, field="change"):
        if items := self.poke():
            self.finish()
        return {item["partition_key"]: item[field] for item in items}

    def sets(self):
        return {key: [file["name"] for file in files] for key, files in self.taken("files").items()}

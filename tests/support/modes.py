"""
Runs a sensor's real execute, reschedule, trigger and resume code in this process, with Airflow's stores in memory.

    driver = Driver(mode)
    items = driver.run(lambda **options: MySensor(task_id="s", poke_interval=0.01, **options), between=act)
    driver.finish(failed=["a"])

`make_sensor` gets the mode's arguments, and is called again for each start of a worker. `between(n)` is called after
the n-th look that did not end the wait. Each `run` is a new DAG run, unless `clear=run_id` starts one again.
"""

import asyncio
import contextlib
import copy
import json
import time
from collections import defaultdict
from datetime import UTC, datetime
from pkgutil import resolve_name
from types import SimpleNamespace
from unittest import mock

from airflow.sdk import DAG, BaseOperator
from airflow.sdk.exceptions import AirflowRescheduleException, AirflowSkipException, TaskDeferred
from airflow.sdk.serde import deserialize, serialize

from airflow_provider_sensors.delivery import verdict
from airflow_provider_sensors.delivery.outcomes import Recorder
from airflow_provider_sensors.runtime import airflow_api
from airflow_provider_sensors.runtime import check_sensor as base
from airflow_provider_sensors.runtime.change_sensor import ChangeSensor, keys_of
from airflow_provider_sensors.runtime.ownership.owner import open_store
from airflow_provider_sensors.runtime.waiting.stored import from_text
from airflow_provider_sensors.runtime.waiting.wait import Wait
from airflow_provider_sensors.triggers import check  # noqa: F401  Loaded now, and not within a short time-out.
from tests.support.variables import JsonStore, Stores

MODES = ("poke", "reschedule", "deferred")
_OPTIONS = {"poke": {}, "reschedule": {"mode": "reschedule"}, "deferred": {"deferrable": True}}


class Work(BaseOperator):
    def __init__(self, *, item, **kwargs):
        super().__init__(**kwargs)


class Api:
    """Answers as Airflow's execution API does."""

    def __init__(self):
        self.runs = {}
        self.tasks = defaultdict(dict)
        #: When each run ended. One that is not here ended just now.
        self.ends = {}

    def send(self, message):
        end = datetime.fromtimestamp(self.ends.get(message.run_id, time.time()), UTC)
        return SimpleNamespace(end_date=end, root=[], value=[{"run_key": ""}])

    def get_dr_count(self, dag_id, run_ids, states):
        return sum(state in states for run_id, state in self.runs.items() if not run_ids or run_id in run_ids)

    def get_ti_count(self, dag_id, task_ids, run_ids, states):
        by_run = self.get_task_states(dag_id, task_ids, run_ids).values()
        return sum((state or "null") in states for tasks in by_run for state in tasks.values())

    def get_task_states(self, dag_id, task_ids, run_ids):
        return {
            run_id: {
                name: s for name, s in tasks.items() if not task_ids or {name, name.rpartition("_")[0]} & {*task_ids}
            }
            for run_id, tasks in self.tasks.items()
            if not run_ids or run_id in run_ids
        }


class Driver:
    def __init__(self, mode):
        self.mode = mode
        self.stores, self.api, self.dag_id = Stores(), Api(), "dag"
        self.dag_options = {}
        #: The sensor of each run.
        self._sensors = {}
        #: The line of every look, and the arguments of every trigger: with its check decoded, and as printed.
        self.reasons, self.trigger_arguments, self.printed = [], [], []
        self.worker_starts = 0
        #: As in Airflow, it stays over retries, and a clear raises it.
        self.max_tries = 0
        self.run_id = None
        self.open_runs = {}
        self._tries = defaultdict(int)

    @contextlib.contextmanager
    def airflow(self):
        with (
            self.stores.installed(),
            mock.patch.object(airflow_api, "RuntimeTaskInstance", self.api),
            mock.patch.object(airflow_api, "task_runner", SimpleNamespace(SUPERVISOR_COMMS=self.api)),
            mock.patch.object(base, "SHORTEST_RESCHEDULE", 0),  # There is no scheduler to wait for.
        ):
            yield

    def run(self, make_sensor, between=None, context=None, clear=None):
        """Return the task's result, or raise what ends it."""
        self.run_id = run_id = clear or f"run__{len(self._tries) + 1:03}"
        self._tries[run_id] += 1
        self.api.runs[run_id] = "running"
        sensor = self._sensors[run_id] = self._build(make_sensor)
        tasks = self.api.tasks[run_id] = {sensor.task_id: "running"}
        try:
            with self.airflow(), self._observing(between):
                result = self._until_ended(make_sensor, self._context(sensor, context))
        except BaseException as error:
            skipped = isinstance(error, AirflowSkipException)
            tasks.update({sensor.task_id: "skipped" if skipped else "failed"})
            self.api.runs[run_id] = "success" if skipped else "failed"
            raise
        tasks[sensor.task_id] = "success"
        if isinstance(sensor, ChangeSensor):
            self.open_runs[run_id] = [keys_of(slot) for slot in result]
            tasks.update({f"work_{n}": "running" for n in range(len(result))})
        return result

    def finish(self, failed=(), run_id=None):
        """End a run, by default the oldest open one. The tasks that have a key in `failed` fail."""
        run_id = run_id or next(iter(self.open_runs))
        tasks, self.api.ends[run_id] = self.api.tasks[run_id], time.time()
        for n, slot in enumerate(self.open_runs.pop(run_id)):
            tasks[f"work_{n}"] = "failed" if set(failed) & set([slot] if isinstance(slot, str) else slot) else "success"
        self.api.runs[run_id] = "failed" if "failed" in tasks.values() else "success"
        with self.cursor(run_id) as cursor:  # As the last task does.
            runs = airflow_api.AirflowRuns()
            for delivery in [each for each in cursor.open_deliveries if each.run_id == run_id]:
                found = verdict.of_tasks(delivery, runs, verdict.read_tasks(delivery, runs))
                Recorder(cursor, runs, time.time()).record_early(delivery, found)
            cursor.commit()

    @contextlib.contextmanager
    def store(self, run_id=None):
        """Give the store of a run's sensor, by default the latest run's."""
        with self.airflow(), contextlib.closing(open_store(self._sensors[run_id or self.run_id])) as store:
            yield store

    @contextlib.contextmanager
    def cursor(self, run_id=None):
        with self.store(run_id) as store, store.open() as cursor:
            yield cursor

    def delete(self, run_id):
        del self.api.runs[run_id], self.api.tasks[run_id]
        self._tries[run_id] = 0

    def _build(self, make_sensor):
        with DAG(self.dag_id, **self.dag_options):
            sensor = make_sensor(**_OPTIONS[self.mode])
            for name in vars(sensor).keys() & {"source_hook" if isinstance(sensor, ChangeSensor) else "hook"}:
                setattr(sensor, name, copy.deepcopy(getattr(sensor, name)))  # Each worker parses the DAG for itself.
            if isinstance(sensor, ChangeSensor):
                Work.partial(task_id="work").expand(item=sensor.output)
        return sensor

    def _context(self, sensor, extra):
        run_id = self.run_id
        ti = SimpleNamespace(
            dag_id=self.dag_id,
            task_id=sensor.task_id,
            run_id=run_id,
            map_index=-1,
            try_number=self._tries[run_id],
            max_tries=self.max_tries,
        )
        return {"ti": ti, "run_id": run_id, "params": {}, "task_state_store": JsonStore(), **(extra or {})}

    def _observing(self, between):
        attempt, looks = Wait.attempt, []

        def observed(wait, look, log):
            found = attempt(wait, look, log)
            self.reasons.append(wait.reason)
            if between and not found.done:
                looks.append(found)
                between(len(looks))
            return found

        return mock.patch.object(Wait, "attempt", observed)

    def _until_ended(self, make_sensor, context):
        resume = None
        while True:
            self.worker_starts += 1
            sensor = self._build(make_sensor).prepare_for_execution()
            context = {**context, "task": sensor, "dag": sensor.dag}
            sensor.render_template_fields(context)
            try:
                if resume:
                    return sensor.resume_execution(*resume, context)
                return type(sensor).execute.__wrapped__(sensor, context)
            except AirflowRescheduleException as later:
                time.sleep(max((later.reschedule_date - datetime.now(UTC)).total_seconds(), 0))
            except TaskDeferred as deferred:
                path, arguments = deferred.trigger.serialize()
                self.trigger_arguments.append(
                    json.dumps(arguments | {"check": from_text(arguments["check"]["packed"])})
                )
                self.printed.append(f"{deferred.trigger!r} {arguments} {deferred.kwargs}")
                trigger = resolve_name(path)(**_through_database(arguments))
                event = asyncio.run(_first_event(trigger))
                resume = deferred.method_name, _through_database({**deferred.kwargs, "event": event.payload})


def _through_database(value):
    return deserialize(json.loads(json.dumps(serialize(value))))


async def _first_event(trigger):
    async with contextlib.aclosing(trigger.run()) as events:
        return await anext(events)

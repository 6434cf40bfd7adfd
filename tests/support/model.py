"""
A model of how Airflow runs a ``Shape``. ``tests/live/test_model.py`` holds it against real runs.

It keeps a journal of the work that really ran, by which tests judge the sensor.
"""

import contextlib
from collections import defaultdict
from types import SimpleNamespace
from typing import NamedTuple

from airflow.sdk import DAG
from airflow.sdk.exceptions import AirflowSkipException

from airflow_provider_sensors import ChangeSensor
from airflow_provider_sensors.alerts.policy import Policy
from airflow_provider_sensors.cursor.model import Item
from airflow_provider_sensors.cursor.sensor_store import OneCursor
from airflow_provider_sensors.delivery import delivering, runs
from airflow_provider_sensors.runtime.change_sensor import keys_of
from airflow_provider_sensors.runtime.poll.check import ChangeCheck
from airflow_provider_sensors.runtime.poll.host import Host
from airflow_provider_sensors.runtime.waiting.wait import Wait
from airflow_provider_sensors.runtime.work import work_of
from tests.support.shapes import build, planned
from tests.support.sources import DictHook

QUIET = SimpleNamespace(info=lambda *_, **__: None, warning=lambda *_, **__: None)
_FAILED = {"failed", "upstream_failed"}


def stored(store, read):
    """Return what ``read`` finds in the cursor of ``store``."""
    with store.open() as cursor:
        return read(cursor)


def letters(outcomes):
    """Spell outcomes in short: "d" for succeeded, and any other by its first letter."""
    return "".join("d" if each == "succeeded" else each[0] for each in outcomes)


class Ran(NamedTuple):
    run: int
    task_id: str
    #: The keys that the instance was given, and what it did with them.
    keys: tuple[str, ...]
    action: str | None


class Run:
    def __init__(self, number, steps, slots, journal):
        self.number, self.steps, self.journal = number, steps, journal
        self.states = {"sensor": {-1: "success"}} | {step.task_id: {-1: None} for step in steps}
        self.xcoms = defaultdict(dict)
        self.slots = [tuple(slot) if isinstance(slot, list) else (slot,) for slot in slots]
        self.state = "running"

    def results(self, task_id):
        return self.slots if task_id == "sensor" else [v for _, v in sorted(self.xcoms[task_id, runs.RESULT].items())]

    def execute(self, plan, tasks=float("inf")):
        """Run what can run. After so many ``tasks``, or when a hung one is all that is left, the run is ended."""
        self._tasks_left = tasks
        for step in self.steps:
            self._step(step, plan)
        cut = False
        for instances in self.states.values():
            for index in [n for n, state in instances.items() if state in (None, "running")]:
                instances[index], cut = "skipped", True
        leaves = [s.task_id for s in self.steps if not any(s.task_id in other.upstream for other in self.steps)]
        self.state = "failed" if cut or any(_FAILED & {*self.states[leaf].values()} for leaf in leaves) else "success"
        return self

    def clear_failed(self, downstream):
        """Clear what failed and what waited for it, or with ``downstream`` all that comes after what failed."""
        cleared = set()
        for step in self.steps:
            for index, state in self.states[step.task_id].items():
                after = any((each, n) in cleared for each in step.upstream for n in self._waited(step, each, index))
                if state in _FAILED or (downstream and after):
                    cleared.add((step.task_id, index))
        for task_id, index in cleared:
            self.states[task_id][index] = None
        self.state = "queued" if cleared else self.state

    def _waited(self, step, upstream, index):
        same_group = step.group and upstream.startswith(f"{step.group}.") and index in self.states[upstream]
        return [index] if same_group and index >= 0 else list(self.states[upstream])

    def _rule(self, step, index):
        """Return the state that the trigger rule gives, "run", or None to wait."""
        before = [self.states[each][n] for each in step.upstream for n in self._waited(step, each, index)]
        if self._left_out(step, index):
            return "skipped"
        if step.rule != "all_done" and _FAILED & set(before):
            return "upstream_failed"
        if step.rule == "all_success" and "skipped" in before:
            return "skipped"
        if {None, "running"} & set(before):
            return None
        return "skipped" if step.rule == "none_failed_min_one_success" and "success" not in before else "run"

    def _left_out(self, step, index):
        decisions = [self.xcoms["gate", runs.DECISION].get(-1)]
        decisions += [self.xcoms[each, runs.DECISION].get(index) for each in step.upstream if step.group]
        name = step.task_id
        return any(name in d.get("skipped", ()) or name not in d.get("followed", [name]) for d in decisions if d)

    def _step(self, step, plan):
        instances = self.states[step.task_id]
        inputs = [keys for keys in self.results(step.source) for _ in range(step.times)] if step.source else [()]
        source_ended = step.source and not {None, "running"} & {*self.states[step.source].values()}
        first = next(each for each in self.steps if each.group == step.group) if step.group else step
        if source_ended and None in instances.values() and self._rule(first, -1) == "run":
            # Expand, or follow a length that has changed since.
            kept = {n: instances.get(n) for n in range(len(inputs))}
            instances = self.states[step.task_id] = kept or {-1: "skipped"}
        for index in [n for n, state in instances.items() if state is None]:
            if (state := self._rule(step, index)) != "run":
                instances[index] = state
            elif self._tasks_left > 0:
                self._tasks_left -= 1
                given = sum(self.results(step.upstream[0]), ()) if step.kind == "reduce" else inputs[index]
                instances[index] = self._work(step, index, given, plan)

    def _work(self, step, index, keys, plan):
        name = step.task_id
        for (task_id, _), values in self.xcoms.items():
            if task_id == name:
                values.pop(index, None)
        inputs = len(self.results(step.source)) if step.source not in ("", "sensor") else 0
        self.xcoms[name, runs.STARTED][index] = [index, inputs]
        action = next(filter(None, (planned(plan, name, key) for key in keys or "*")), None)
        self.journal.append(Ran(self.number, name, keys, action))
        if action == "fail":
            self.xcoms[name, runs.RAISED][index] = [index, "ValueError: planned", False]
        elif action == "refuse":
            self.xcoms[name, runs.RAISED][index] = [index, "AirflowFailException: bad header", True]
        elif action == "skip":
            self.xcoms[name, runs.SKIPPED_ITSELF][index] = [index, 0]
        elif action == "stop":
            after = self.steps[self.steps.index(step) + 1 :]
            self.xcoms[name, runs.DECISION][index] = {"skipped": [each.task_id for each in after]}
        elif step.kind == "branch" and action not in ("fail", "hang"):
            self.xcoms[name, runs.DECISION][index] = {"followed": [f"{step.group}.{action or 'left'}"]}
        elif action is None:
            self.xcoms[name, runs.RESULT][index] = keys
        return {"fail": "failed", "refuse": "failed", "skip": "skipped", "hang": "running"}.get(action, "success")


class Airflow(runs.Runs, Host):
    """A sensor on ``source``, the DAG around it, and a clock that only the test moves."""

    sends_metrics = False

    def __init__(self, shape, **options):
        self.shape, self.source, self.journal, self.history = shape, {}, [], []
        self.store, self.runs, self.clock = OneCursor(), self, 1e9
        with DAG("dag", params={"plan": {}}):
            self.sensor = ChangeSensor(task_id="sensor", hook=DictHook.of(self.source), **options)
            build(shape, self.sensor)
        self.work, self.reason = work_of(self.sensor, self.sensor.done_when), ""
        self.rules, self.alerts = self.sensor.rules(), []
        self.notifiers = [lambda context: self.alerts.append(context["alert"])]

    def now(self):
        return self.clock

    def look(self):
        """Look once, in a new run. Return that run if it got a batch."""
        self.run = delivering.Run("dag", "sensor", str(len(self.history)), self.work)
        policy = Policy(notifies=True)
        with contextlib.suppress(AirflowSkipException):
            check = ChangeCheck(self.sensor.hook, self, self.rules, baseline=False, log=QUIET, alerts=policy)
            found = Wait().attempt(check.poll, QUIET)
            self.reason = found.reason
            if found.done:
                run = Run(len(self.history), self.shape.steps(), list(map(keys_of, found.value)), self.journal)
                run.batch, run.at = found.value, self.clock
                self.history.append(run)
                return run
        return None

    def tick(self, plan, seconds=3600, **limits):
        run = self.look()
        self.clock += seconds
        return run and run.execute(plan, **limits)

    def items(self):
        """Return the unfinished items, as of the last poll."""
        return {item.key: item for item in stored(self.store, lambda cursor: cursor.select(Item))}

    def quarantined(self):
        """Return the keys that are quarantined, or are having one more attempt after that."""
        return {key for key, item in self.items().items() if item.quarantined_at}

    def run_state(self, dag_id, run_id):
        return self.history[int(run_id)].state

    def task_states(self, dag_id, run_id, task_ids):
        return self.history[int(run_id)].states if int(run_id) < len(self.history) else {}

    def count_unsuccessful(self, dag_id, run_ids):
        tasks = (instances for run_id in run_ids for instances in self.history[int(run_id)].states.values())
        return sum(state in runs.UNSUCCESSFUL for instances in tasks for state in instances.values())

    def xcom(self, task, key, index):
        return self.history[int(task.run_id)].xcoms[task.task_id, key].get(index)

    def xcoms(self, task, key):
        return list(self.history[int(task.run_id)].xcoms[task.task_id, key].values())

    def count_results(self, task):
        return len(self.xcoms(task, runs.RESULT))

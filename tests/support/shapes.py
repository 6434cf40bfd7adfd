"""
DAG shapes, drawn from a seed. ``build`` makes one for a real Airflow, and ``tests/support/model.py`` runs its model.

Each step gets a key, and hands it on. A plan says what a step does instead: ``{"a:k1": "fail", "b:*": "skip"}``. It can
"fail", "refuse" with ``AirflowFailException``, "skip", "hang" or return "none". A short-circuit can "stop", and a
branch can go "right".
"""

import random
import time
from typing import NamedTuple

from airflow.sdk import get_current_context, task, task_group
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

#: Airflow expands nothing over a task in a mapped group, so a group can only be the last stage.
TASKS, GROUPS = ("task", "tolerant", "renamed", "cross"), ("group", "branch", "stop")


class Step(NamedTuple):
    task_id: str
    #: "work", "branch", "stop" (a short-circuit) or "reduce".
    kind: str
    upstream: tuple[str, ...]
    #: The task over whose results it is expanded, and how many instances it has for each.
    source: str = ""
    times: int = 1
    rule: str = "all_success"

    @property
    def group(self):
        return self.task_id.rpartition(".")[0]


class Shape(NamedTuple):
    stages: tuple[str, ...]
    reduce: bool = False
    #: A short-circuit that the whole batch shares stands before the work.
    gate: bool = False

    @classmethod
    def draw(cls, seed):
        dice = random.Random(seed)
        stages = *dice.choices(TASKS, k=dice.randint(0, 2)), dice.choice(TASKS + GROUPS)
        return cls(stages, dice.random() < 0.5, dice.random() < 0.3)

    def steps(self):
        steps, source = [Step("gate", "stop", ("sensor",))] if self.gate else [], "sensor"
        for name, stage in zip("abc", self.stages, strict=False):
            before = (source, "gate") if self.gate and source == "sensor" else (source,)
            if stage in ("group", "stop"):
                steps.append(Step(f"{name}.first", "work" if stage == "group" else "stop", before, source))
                steps.append(Step(f"{name}.last", "work", (f"{name}.first",), source))
            elif stage == "branch":
                sides = f"{name}.left", f"{name}.right"
                steps.append(Step(f"{name}.first", "branch", before, source))
                steps += [Step(side, "work", (f"{name}.first",), source) for side in sides]
                steps.append(Step(f"{name}.last", "work", sides, source, rule="none_failed_min_one_success"))
            else:
                rule = "all_done" if stage == "tolerant" and source != "sensor" else "all_success"
                steps.append(Step(name, "work", before, source, 2 if stage == "cross" else 1, rule))
            source = steps[-1].task_id
        return steps + ([Step("reduce", "reduce", (source,))] if self.reduce else [])


#: Shapes and plans, for the keys x, y and z, that run on a real Airflow too. Together they use every rule of the model.
CHECKED = {
    "shifted": (Shape(("task", "tolerant"), reduce=True), {"a:x": "fail", "b:z": "none"}),
    "dropped": (Shape(("renamed", "cross")), {"a:x": "none", "a:y": "none", "b:z": "fail"}),
    "skipped": (Shape(("task", "group"), reduce=True), {"a:y": "skip"}),
    "held": (Shape(("task", "group")), {"a:x": "fail", "a:z": "fail"}),
    "grouped": (Shape(("task", "group")), {"a:x": "none", "b.first:y": "fail"}),
    "branch": (Shape(("branch",), reduce=True), {"a.first:x": "right", "a.first:y": "fail", "a.left:z": "fail"}),
    "stopped": (Shape(("stop",), reduce=True), {"a.first:x": "stop", "a.first:y": "stop"}),
    "refused": (Shape(("task",)), {"a:x": "refuse", "a:y": "fail"}),
    "gate": (Shape(("group",), reduce=True, gate=True), {"gate:*": "stop"}),
    "empty": (Shape(("task", "task"), reduce=True), {"a:*": "none"}),
}


def planned(plan, task_id, key):
    return plan.get(f"{task_id}:{key}") or plan.get(f"{task_id}:*")


def act(key="*", part=None):
    context = get_current_context()
    task_id, key = context["ti"].task_id, key if isinstance(key, str) else "*"
    action = planned(context["params"]["plan"], task_id, key)
    if action == "hang":
        time.sleep(200)
    if action == "fail":
        raise ValueError(key)
    if action == "refuse":
        raise AirflowFailException("bad header")
    if action == "skip":
        raise AirflowSkipException(key)
    return None if action in ("none", "stop") else key


def choose(key):
    context = get_current_context()
    act(key)
    side = "right" if planned(context["params"]["plan"], context["ti"].task_id, key) == "right" else "left"
    return context["ti"].task_id.replace("first", side)


def build(shape, sensor):
    """Add the tasks of ``shape`` to the current DAG, which needs a param ``plan``."""
    keys = sensor.partition_keys
    gate = sensor >> task.short_circuit(act, task_id="gate")() if shape.gate else None
    for name, stage in zip("abc", shape.stages, strict=False):
        if stage in ("group", "stop", "branch"):
            first, keys = _group(name, stage, keys)
        else:
            rule = "all_done" if stage == "tolerant" and name != "a" else "all_success"
            more = {"part": [1, 2]} if stage == "cross" else {}
            over = keys.map(lambda key: key) if stage == "renamed" else keys
            first = keys = task(act, task_id=name, trigger_rule=rule).expand(key=over, **more)
        if gate is not None and name == "a":
            gate >> first
    if shape.reduce:
        task(act, task_id="reduce")(keys if shape.stages else sensor.output)


def _group(name, stage, keys):
    ends = []

    @task_group(group_id=name)
    def steps(key):
        decorator = {"group": task, "stop": task.short_circuit, "branch": task.branch}[stage]
        first = before = decorator(choose if stage == "branch" else act, task_id="first")(key)
        if stage == "branch":
            before = first >> [task(act, task_id=side)(key) for side in ("left", "right")]
        rule = "none_failed_min_one_success" if stage == "branch" else "all_success"
        ends.extend([first, before >> task(act, task_id="last", trigger_rule=rule)(key)])

    steps.expand(key=keys)
    return ends

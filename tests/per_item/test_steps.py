"""Per-item steps in process: the real task and the real cursor, on XComs in memory."""

import ast
import asyncio
import contextlib
import json
import random
import sys
import threading
from collections import Counter
from types import SimpleNamespace

import pytest
from airflow.sdk import DAG, task, task_group
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException, AirflowTaskTimeout

from airflow_provider_sensors import ChangeSensor, ConfigurationError
from airflow_provider_sensors.common.errors import SensorError
from airflow_provider_sensors.cursor.model import Delivery, Item
from airflow_provider_sensors.cursor.sensor_store import OneCursor
from airflow_provider_sensors.delivery.chunk_record import traceback_of
from airflow_provider_sensors.delivery.delivering import Run
from airflow_provider_sensors.delivery.outcomes import Recorder
from airflow_provider_sensors.delivery.runs import RESULT, Runs, Task
from airflow_provider_sensors.runtime import airflow_api
from airflow_provider_sensors.runtime.chunks import publish
from airflow_provider_sensors.runtime.poll.host import Host
from airflow_provider_sensors.runtime.work import work_of
from airflow_provider_sensors.testing import SensorHarness
from tests.support.sources import DictHook


class Killed(BaseException):
    """The process is gone: nothing more is stored."""


def sensor_of(keys, **options):
    return ChangeSensor(task_id="sensor", hook=DictHook.of(dict.fromkeys(keys, "1")), **options)


class World(Runs, Host):
    """A chain of per-item steps. ``plan`` has what a step raises for a key, as ``{("a", "k1"): ValueError}``."""

    sends_metrics = False
    #: The keys for which the first step returns None.
    dropped = ()
    #: How many values fit in the XCom of one task.
    most_results = 10_000

    def __init__(self, monkeypatch, keys, steps="a", reduce=False, rule="all_success", **options):
        self.store, self.runs, self.clock, self.dead = OneCursor(), self, 1e9, False
        self.plan, self.calls, self.reduced, self.batches, self.states, self.stored = {}, Counter(), [], [], [], {}
        for name in ("set_note", "set_value"):
            monkeypatch.setattr(airflow_api, name, self._set)
        monkeypatch.setattr(airflow_api, "AirflowRuns", lambda: self)
        with DAG("dag") as self.dag:
            self.sensor = sensor_of(keys, **options)
            self.last, self.steps, self.reduce, self.rule = self.sensor.output, steps, reduce, rule
            for name in steps:
                self.last = task.per_item(self._function(), task_id=name, trigger_rule=rule).expand(item=self.last)
            if reduce:
                task(lambda values: None, task_id="reduce")(self.last)

    def _function(self):
        def work(item, ti):
            key = item if isinstance(item, str) else item["partition_key"]
            self.calls[ti.task_id, key] += 1
            if key in self.dropped:
                return None
            if error := self.plan.get((ti.task_id, key)) or self.plan.get((ti.task_id, "*")):
                self.dead = error is Killed
                raise error(key)
            return key

        return work

    def _set(self, task, key, value, index=-1):
        if not self.dead:
            self.stored[task, key, index] = json.dumps(value)

    def xcom(self, task, key, index=-1):
        return json.loads(self.stored.get((task, key, index), "null"))

    def now(self):
        return self.clock

    def run_state(self, dag_id, run_id):
        return "failed"

    def task_states(self, dag_id, run_id, task_ids):
        return self.states[int(run_id)] if int(run_id) < len(self.states) else {}

    def context(self, task_id, index=-1):
        return {"ti": SimpleNamespace(dag_id="dag", run_id=self.run.run_id, task_id=task_id, map_index=index)}

    def execute(self, name, index):
        self.dead, self.error = False, None
        try:
            self.operator = self.dag.get_task(name).unmap({"op_kwargs": {"item": index}})
            result = self.operator.execute(self.context(name, index))
            if len(result or ()) > self.most_results:
                raise SensorError("The XCom is too large.")
            self._set(Task("dag", self.run.run_id, name), RESULT, result, index)
        except (SensorError, AirflowFailException, AirflowTaskTimeout, Killed) as error:
            self.error = error
        self.dead, self.states[-1][name][index] = False, "failed" if self.error else "success"

    def tick(self):
        """Make a run an hour later, and return the attempt of each key that it was given."""
        self.clock += 3600
        self.run = Run("dag", "sensor", str(len(self.states)), work_of(self.sensor, None))
        check = self.sensor.check_on(self)
        if not (found := check.poll(self.sensor.new_wait())).done:
            return {}
        publish(check.delivery, found.value)
        self.batches.append(found.value)
        self.states.append(states := {"sensor": {-1: "success"}})
        before = {"success"}
        for name in self.steps:
            runs = before == {"success"} or self.rule == "none_skipped"
            states[name] = {} if runs else {-1: "upstream_failed"}
            for index in range(len(found.value) if runs else 0):
                self.execute(name, index)
            before = set(states[name].values())
        if self.reduce:
            states["reduce"] = {-1: "success" if before == {"success"} else "upstream_failed"}
            self.reduced += self.last.resolve(self.context("reduce")) if before == {"success"} else []
        return {item["partition_key"]: item["attempt"] for chunk in found.value for item in chunk}

    def clear_only_the_sensor(self):
        self.stored = {key: value for key, value in self.stored.items() if key[0].task_id != "sensor"}
        self.run = self.run._replace(again=True)
        check = self.sensor.check_on(self)
        batch = check.poll(self.sensor.new_wait()).value
        publish(check.delivery, batch)

    @contextlib.contextmanager
    def cursor(self):
        """Open the cursor as the next poll would find it."""
        with self.store.open() as cursor:
            Recorder(cursor, self, self.clock).record_all()
            yield cursor

    def unfinished(self):
        with self.cursor() as cursor:
            return {item.key: item for item in cursor.select(Item)}

    def quarantined(self):
        return sorted(key for key, item in self.unfinished().items() if item.state == "quarantined")

    def outcome(self, key):
        with self.cursor() as cursor:
            return cursor.value("SELECT outcome FROM events WHERE key = :key ORDER BY at DESC", key=key)


@pytest.fixture
def world(monkeypatch):
    return lambda keys, *steps, **options: World(monkeypatch, keys, *steps, **options)


def test_only_the_failed_item_is_delivered_again_and_its_traceback_is_found_by_its_key(world):
    dag = world("abcde", chunk_size=3)
    dag.plan = {("a", "d"): AirflowSkipException, ("a", "e"): ValueError}
    assert dag.tick() == dict.fromkeys("abcde", 1)
    assert dag.states[0]["a"] == {0: "success", 1: "failed"}
    told = dag.unfinished()["e"]
    assert (told.reason, told.failures) == ("task a failed with ValueError: e", 1)
    with dag.cursor() as cursor:
        traceback = traceback_of(cursor.select(Delivery)[0], 4, dag)
    assert traceback.endswith("ValueError: e") and "raise error(key)" in traceback
    assert [dag.outcome(key) for key in "ad"] == ["succeeded", "skipped"]
    assert [dag.tick() for _ in range(5)] == [{"e": 2}, {"e": 3}, {"e": 4}, {"e": 5}, {}]
    assert dag.quarantined() == ["e"]


def test_a_retry_runs_only_what_is_not_done_and_keeps_the_earlier_values(world):
    dag = world("abc")
    dag.plan = {("a", "b"): ValueError}
    dag.tick()
    dag.plan = {}
    dag.execute("a", 0)
    assert dag.calls == {("a", "a"): 1, ("a", "b"): 2, ("a", "c"): 1}
    assert dag.last.resolve(dag.context("reduce")) == ["a", "b", "c"]
    assert dag.tick() == {}


def test_a_killed_task_repeats_at_most_a_checkpoint_and_the_culprit_alone_is_quarantined(world):
    keys = [f"{n:03}" for n in range(700)]
    dag = world(keys)
    dag.plan = {("a", "600"): Killed}
    dag.tick()
    again = dag.tick()
    assert set(keys[600:]) <= set(again) <= set(keys[101:])
    for _ in range(12):
        dag.tick()
    assert dag.quarantined() == ["600"]
    assert {key for _, key in dag.calls} == set(keys)


@pytest.mark.parametrize(("steps", "reduce"), [("ab", False), ("a", True)])
def test_a_chunk_whose_joined_result_is_too_large_is_split(world, steps, reduce):
    dag = world(map(str, range(1_024)), steps, reduce=reduce)
    dag.most_results = 1_000
    assert [set(dag.tick().values()) for _ in range(3)] == [{1}, {2}, set()]
    assert [list(map(len, batch)) for batch in dag.batches] == [[1_024], [512, 512]]
    assert not dag.unfinished()


def test_an_item_whose_own_result_is_too_large_is_quarantined(world):
    dag = world("x", "ab")
    dag.most_results = 0
    assert [dag.tick().get("x") for _ in range(6)] == [1, 2, 3, 4, 5, None]
    assert dag.quarantined() == ["x"]


def test_airflow_fail_exception_quarantines_its_item_at_once_and_no_other(world):
    dag = world("abc")
    dag.plan = {("a", "a"): AirflowFailException, ("a", "b"): ValueError}
    dag.tick()
    assert dag.quarantined() == ["a"]
    assert dag.unfinished()["a"].reason.endswith("AirflowFailException: a")
    dag.plan = {}
    assert [dag.tick(), dag.tick()] == [{"b": 2}, {}]


def test_a_time_out_loses_no_outcome(world):
    dag = world("abcd")
    dag.plan = {("a", "c"): AirflowTaskTimeout}
    dag.tick()
    assert isinstance(dag.error, AirflowTaskTimeout)
    assert dag.tick() == {"c": 2, "d": 2}


def test_a_task_that_is_told_to_stop_starts_no_other_item(world):
    dag = world("abcd")
    dag.plan = {("a", "b"): lambda key: dag.operator.on_kill() or AirflowSkipException()}
    dag.tick()
    assert "stopped from outside" in str(dag.error)
    assert dag.tick().keys() == {"c", "d"}


@pytest.mark.parametrize(("other", "retried"), [(AirflowFailException, False), (ValueError, True)])
def test_a_task_is_retried_unless_every_failure_forbids_it(world, other, retried):
    dag = world("abc")
    dag.plan = {("a", "a"): AirflowFailException, ("a", "b"): other}
    dag.tick()
    assert isinstance(dag.error, AirflowFailException) != retried


def test_marking_a_task_successful_finishes_its_failed_items(world):
    dag = world("ab")
    dag.plan = {("a", "b"): ValueError}
    dag.tick()
    dag.states[0]["a"][0] = "success"
    assert dag.tick() == {}


def test_clearing_only_the_first_step_does_not_finish_what_the_second_never_had(world):
    dag = world("xy", "ab", rule="none_skipped")
    dag.plan = {("a", "y"): ValueError}
    dag.tick()
    dag.plan = {}
    dag.execute("a", 0)
    assert dag.tick() == {"y": 1}


def test_a_step_whose_outcomes_went_with_a_cleared_sensor_finishes_nothing(world):
    dag = world("xy", "ab", rule="none_skipped")
    dag.plan = {("a", "y"): ValueError}
    dag.tick()
    dag.plan = {}
    dag.execute("a", 0)
    dag.clear_only_the_sensor()
    assert dag.tick() == {"x": 1, "y": 1}


def test_a_reduce_step_gets_its_values_after_the_sensor_alone_was_cleared(world):
    dag = world("abc", reduce=True, chunk_size=2)
    dag.tick()
    dag.clear_only_the_sensor()
    assert dag.last.resolve(dag.context("reduce")) == ["a", "b", "c"]


def test_items_that_failed_by_themselves_stay_in_one_chunk(world):
    dag = world("abcdefgh")
    dag.plan = {("a", key): ValueError for key in "abc"}
    for _ in range(5):
        dag.tick()
    assert [len(batch) for batch in dag.batches] == [1] * 5
    assert dag.quarantined() == ["a", "b", "c"]


@pytest.mark.parametrize("shape", [("a", False), ("ab", False), ("ab", True)])
def test_an_outage_makes_no_quarantine_final_and_heals(world, shape):
    steps, reduce = shape
    keys = [f"{n:02}" for n in range(30)]
    dag = world(keys, steps, reduce=reduce, chunk_size=4)
    dag.plan = {(steps[-1], "*"): ConnectionError}
    sizes = [len(dag.tick()) for _ in range(12)]
    assert not any(item.is_final for item in dag.unfinished().values()) and sizes[-1] == 1
    dag.plan = {}
    for _ in range(4):
        dag.tick()
    assert {dag.outcome(key) for key in keys} == {"succeeded"}


@pytest.mark.parametrize("chunk_size", [None, 1, 4])
@pytest.mark.parametrize("steps", ["a", "ab", "abc"])
def test_an_item_that_never_reaches_what_is_down_does_not_hide_the_outage(world, steps, chunk_size):
    dag = world("rstuvwxyz", steps, chunk_size=chunk_size)
    dag.plan = {(steps[-1], "*"): ConnectionError, ("a", "z"): AirflowSkipException}
    dag.dropped = "y" if steps != "a" else ""
    for _ in range(8):
        dag.tick()
    assert not any(item.confirmed for item in dag.unfinished().values())
    dag.plan = {}
    for _ in range(4):
        dag.tick()
    assert {dag.outcome(key) for key in "rstuvwxy"} == {"succeeded"}


@pytest.mark.parametrize("failing", ["a", "b"])
def test_in_the_harness_only_an_item_that_passed_the_failing_step_confirms_a_failure(failing):
    a = task.per_item(lambda item: None if item["partition_key"] == "z" else 1 / (failing != "a"), task_id="a")
    b = task.per_item(lambda item: 1 / 0, task_id="b")
    with DAG("dag"):
        b.expand(item=a.expand(item=(sensor := sensor_of("xyz", max_attempts=2)).output))
    harness = SensorHarness(sensor)
    for _ in range(8):
        if harness.poke():
            harness.run(a, b)
        harness.advance(3600)
    harness.advance(3600)
    assert bool(harness.poke()) == (failing == "b")  # Only a quarantine that is not final gets a trial.


@pytest.mark.parametrize("value", [2**64, [float("nan")], {"name": "a\udc80"}, ["a\0"], {"\\\0": 1}])
def test_a_value_that_cannot_be_sent_to_airflow_fails_only_its_item(value):
    text = r"\u0000"
    harness = SensorHarness(sensor_of("ab"))
    harness.poke()
    assert harness.run(task.per_item(lambda item: value if item["partition_key"] == "a" else text)) == {"b": text}
    assert harness.errors.keys() == {"a"}


def test_a_parser_s_error_is_told_by_its_message_and_not_by_its_place(world):
    dag = world("a")
    dag.plan = {("a", "a"): lambda key: ast.literal_eval("{1:")}
    dag.tick()
    assert "failed with SyntaxError: '{' was never closed" in dag.unfinished()["a"].reason


@pytest.mark.parametrize("seed", range(40))
def test_good_items_finish_within_the_bound_and_count_no_attempt(world, seed):
    dice, keys = random.Random(seed), [f"{n:02}" for n in range(20)]
    steps, rule = "abc"[: dice.randint(1, 3)], dice.choice(["all_success", "none_skipped"])
    dag = world(keys, steps, reduce=dice.random() < 0.5, rule=rule, chunk_size=dice.choice([None, 1, 3, 7]))
    odd = dice.sample(keys, 5)
    bad, skipped, good = odd[:3], odd[3:], sorted(set(keys) - set(odd))
    dag.plan = {(dice.choice(steps), key): ValueError if key in bad else AirflowSkipException for key in odd}
    given = [dag.tick() for _ in range(25)]
    assert {attempt for run in given for key, attempt in run.items() if key not in bad} == {1}
    bound = 1 if len(steps) + dag.reduce == 1 else 1 + len({step for step, key in dag.plan if key in bad})
    assert all(1 <= dag.calls[step, key] <= bound for step in steps for key in good)
    assert sorted(dag.reduced) == (good if dag.reduce else [])
    assert {dag.outcome(key) for key in skipped} == {"skipped"}
    assert sorted(key for key, item in dag.unfinished().items() if item.quarantined_at) == sorted(bad)


@task.per_item
def upper(item, suffix=""):
    if item["partition_key"] == "b":
        sys.exit("no\x00 b\udc80 at https://user:secret@example.org/?token=secret" + "!" * 10_000)
    return object() if item["partition_key"] == "c" else item["partition_key"].upper() + suffix


def test_the_harness_runs_a_chain_and_an_error_is_masked_and_bounded():
    with DAG("dag") as dag:
        harness = SensorHarness(sensor := sensor_of("abcd"))
        task.per_item(lambda name: name * 2, task_id="twice").expand(name=upper.expand(item=sensor.output))
    harness.poke()
    assert harness.run(upper.partial(suffix="!"), dag.get_task("twice")) == {"a": "A!A!", "d": "D!D!"}
    assert harness.errors.keys() == {"b", "c"} and "cannot serialize" in harness.errors["c"].lower()
    assert "secret" not in harness.errors["b"] and len(harness.errors["b"]) <= 4000
    harness.advance(60)
    assert [item["partition_key"] for item in harness.poke()[0]] == ["b", "c"]
    harness.finish(failed="c")
    assert [harness.outcome(key) for key in "abc"] == ["succeeded", "succeeded", "waiting"]


@pytest.mark.parametrize("kind", ["threads", "async"])
def test_concurrency_runs_just_that_many_at_once(kind):
    running, most = set(), []
    together, all_here = threading.Barrier(3, timeout=20), asyncio.Barrier(3)

    def plain(item):
        running.add(key := item["partition_key"])
        together.wait()
        most.append(len(running))
        running.remove(key)
        return key

    async def coroutine(item):
        running.add(key := item["partition_key"])
        await asyncio.wait_for(all_here.wait(), 20)
        most.append(len(running))
        running.remove(key)
        return key

    harness = SensorHarness(sensor_of("abcdefghi"))
    harness.poke()
    results = harness.run(task.per_item(plain if kind == "threads" else coroutine, concurrency=3))
    assert (list(results.values()), max(most)) == (list("abcdefghi"), 3)


@pytest.mark.parametrize(
    ("options", "shared", "sizes"),
    [({}, False, [2500, 500]), ({"max_items": 7}, False, [7]), ({"chunk_size": 1600}, True, [1600, 1400])],
)
def test_chunks_need_no_chunk_size(options, shared, sizes):
    with DAG("dag"):
        upper.expand(item=(sensor := sensor_of(map(str, range(3000)), **options)).output)
        if shared:
            task(lambda items: None, task_id="other")(sensor.output)
    assert list(map(len, SensorHarness(sensor).poke())) == sizes


def test_another_task_still_gets_plain_items():
    with DAG("dag"):
        upper.expand(item=(sensor := sensor_of("ab")).output)
        task(lambda items: None, task_id="other")(sensor.output)
    assert [item["partition_key"] for item in SensorHarness(sensor).poke()] == ["a", "b"]


@pytest.mark.parametrize(
    "write",
    [
        lambda sensor: upper(sensor.output),
        lambda sensor: upper.expand(item=[1, 2]),
        lambda sensor: upper.expand(item=sensor.partition_keys),
        lambda sensor: upper.expand(item=sensor.output, suffix=["a", "b"]),
        lambda sensor: upper.expand_kwargs(sensor.output),
        lambda sensor: upper.expand(item=task(lambda x: x, task_id="plain").expand(x=sensor.output)),
        lambda sensor: task_group(group_id="group")(lambda x: upper.expand(item=x)).expand(x=sensor.output),
    ],
)
def test_what_cannot_be_followed_is_refused_with_the_way_to_write_it(write):
    with DAG("dag"), pytest.raises(TypeError, match=r"upper\.expand\(item=sensor\.output\)"):
        write(sensor_of("a"))


@pytest.mark.parametrize("group", [False, True])
def test_a_plain_task_cannot_be_expanded_over_a_per_item_step(group):
    plain = task(lambda x: x, task_id="plain")
    with DAG("dag") as dag:
        mapped = task_group(group_id="group")(lambda x: plain(x)) if group else plain
        mapped.expand(x=upper.expand(item=sensor_of("a").output))
    with pytest.raises(ConfigurationError, match="cannot be expanded over the per-item step upper"):
        dag.resolve_template_files()


@pytest.mark.parametrize("concurrency", [0, "2", True])
def test_concurrency_is_a_whole_number(concurrency):
    with DAG("dag"), pytest.raises(ValueError, match="concurrency"):
        upper.override(concurrency=concurrency).expand(item=sensor_of("a").output)

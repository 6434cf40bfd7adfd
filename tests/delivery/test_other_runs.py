"""Items whose work is a run of another DAG: by ``run_dag``, or by ``partitions_to``."""

import pytest
from airflow.sdk import DAG, Asset

from airflow_provider_sensors import ChangeSensor, PassingFault
from airflow_provider_sensors.common.errors import SensorError
from airflow_provider_sensors.cursor import batches
from airflow_provider_sensors.cursor.model import Delivery
from airflow_provider_sensors.delivery.due import next_due
from airflow_provider_sensors.delivery.runs import RAISED, DagRun, obstacle_of
from tests.support import model
from tests.support.shapes import Shape
from tests.support.sources import DictHook, keys


class Airflow(model.Airflow):
    """Has the DAG "each" too."""

    def __init__(self, count, **options):
        super().__init__(Shape(()), **options)
        self.source.update({f"k/{n}": "1" for n in range(count)})
        self.paused, self.states, self.confs, self.events, self.starts_left = False, {}, {}, {}, float("inf")

    def tick(self, seconds=60):
        run = super().tick({}, seconds)
        for key in keys(run.batch) if run and self.sensor.partitions_to else ():
            started = self.events.setdefault(str(run.number), {})[key] = [] if self.paused else [f"{key}@{run.number}"]
            for run_id in started:
                self.start_run("each", run_id, {"partition_key": key})
        return keys(run.batch) if run else []

    def end(self, failed=(), only=None):
        for run_id, conf in self.confs.items():
            if self.states.get(run_id) == "running" and (only is None or conf["partition_key"] in only):
                self.states[run_id] = "failed" if conf["partition_key"] in failed else "success"

    def start_run(self, dag_id, run_id, conf):
        if (starts_left := self.starts_left) <= 0:
            raise PassingFault("the API server is away")
        self.starts_left = starts_left - 1
        self.confs[run_id] = conf
        self.states.setdefault(run_id, "running")
        running = [self.confs[each]["partition_key"] for each, state in self.states.items() if state == "running"]
        assert len(running) == len(set(running))

    def obstacle(self, dag_id):
        return obstacle_of(dag_id, self.paused)

    def run_state(self, dag_id, run_id):
        return self.states.get(run_id) if dag_id == "each" else super().run_state(dag_id, run_id)

    def count_unsuccessful(self, dag_id, run_ids):
        return sum(self.states.get(run_id) == "failed" for run_id in run_ids)

    def partition_runs(self, delivery):
        events = self.events.get(delivery.run_id, {})
        return {key: [DagRun("each", each, self.states[each]) for each in ids] for key, ids in events.items()}

    def outcomes(self):
        with self.store.open() as cursor:
            closed = cursor.select(Delivery, "state = 'closed' ORDER BY closed_at, at")
            return [model.letters(batches.outcomes_of(cursor, each)) for each in closed]


TARGETS = [{"run_dag": "each"}, {"partitions_to": Asset("parts")}]


def test_the_item_is_the_conf_of_its_run():
    airflow = Airflow(2, run_dag="each")
    airflow.tick()
    assert list(airflow.confs.values()) == airflow.history[0].batch
    assert all(run_id.startswith("item__k_") for run_id in airflow.confs)


@pytest.mark.parametrize("target", TARGETS, ids=str)
def test_a_failed_run_brings_its_item_back_while_a_slow_one_goes_on_and_holds_its_key(target):
    airflow = Airflow(3, **target)
    airflow.tick()
    airflow.end(failed=["k/0"], only=["k/0", "k/1"])
    airflow.source["k/2"] = "2"
    assert airflow.tick() == ["k/0"]
    airflow.end()
    assert airflow.tick() == ["k/2"]
    airflow.end()
    assert (airflow.tick(), airflow.outcomes()) == ([], ["fdd", "d", "d"])


@pytest.mark.parametrize("target", TARGETS, ids=str)
def test_bad_items_that_fail_later_than_the_good_ones_succeed_are_quarantined_until_a_clear_fixes_one(target):
    airflow = Airflow(3, **target)
    airflow.tick()
    airflow.end(only=["k/2"])
    for _ in range(12):
        airflow.tick(120)
        airflow.end(failed=["k/0", "k/1"])
    assert "3 tracked, 2 quarantined" in airflow.reason
    airflow.states[list(airflow.states)[-1]] = "running"
    airflow.tick()
    airflow.end()
    airflow.tick()
    assert airflow.quarantined() == airflow.items().keys() == {"k/0"}


def test_a_run_that_is_cleared_while_others_go_on_keeps_its_key_from_a_second_run():
    airflow = Airflow(2, run_dag="each")
    airflow.tick(1)
    airflow.end(failed=["k/0"], only=["k/0"])
    assert airflow.tick(600) == []
    airflow.states[next(iter(airflow.states))] = "running"
    assert airflow.tick() == []
    airflow.end()
    assert (airflow.tick(), airflow.outcomes()) == ([], ["dd"])


def test_a_green_run_with_a_failed_task_has_failed_even_if_no_task_has_described_its_dag():
    airflow = Airflow(2, run_dag="each")
    airflow.tick()
    airflow.end()
    bad = next(iter(airflow.states))
    airflow.ended_tasks = lambda dag_id, run_id: {"load": {-1: "failed" if run_id == bad else "success"}}
    airflow.xcoms = lambda task, key: []
    assert (airflow.tick(), airflow.outcomes()) == (["k/0"], ["fd"])


@pytest.mark.parametrize("is_green", [False, True])
@pytest.mark.parametrize("is_fatal", [False, True])
def test_the_error_of_a_failed_task_in_its_run_is_recorded_for_an_item(is_fatal, is_green):
    airflow = Airflow(1, run_dag="each")
    airflow.tick(0)
    airflow.end(failed=[] if is_green else ["k/0"])
    airflow.ended_tasks = lambda dag_id, run_id: {"load": {-1: "failed"}}
    airflow.xcoms = lambda task, key: [[-1, "Error: bad header", is_fatal]] if key == RAISED else []
    airflow.tick()
    item = airflow.items()["k/0"]
    assert (item.error, item.state) == ("Error: bad header", "quarantined" if is_fatal else "waiting")


def test_the_commonest_error_is_shown_although_each_item_has_a_run_of_its_own():
    airflow = Airflow(3, run_dag="each")
    airflow.ended_tasks = lambda dag_id, run_id: {"load": {-1: "failed"}}
    airflow.xcoms = lambda task, key: [[-1, "Rare" if task.run_id.startswith("item__k_0") else "Common", False]]
    for _ in range(3):
        airflow.tick(600)
        airflow.end(failed=airflow.source)
    [alert] = airflow.alerts
    assert alert.message.endswith("of each failed with Common")


def test_ten_thousand_items_keep_a_hundred_runs_open():
    airflow = Airflow(10_000, run_dag="each")
    assert len(airflow.tick()) == 100
    assert airflow.tick() == []
    assert model.stored(airflow.store, next_due) > airflow.clock
    airflow.end(only=[f"k/{n}" for n in range(30)])
    assert len(airflow.tick()) == 30


@pytest.mark.parametrize(("paused", "why"), [(True, "the DAG each is paused"), (None, "there is no DAG each")])
def test_items_wait_visibly_for_a_dag_that_cannot_run(paused, why):
    airflow = Airflow(2, run_dag="each")
    airflow.paused = paused
    assert airflow.tick(0) == []
    assert f"2 waiting; items wait, as {why}" in airflow.reason
    assert model.stored(airflow.store, next_due) > airflow.clock
    airflow.paused = False
    assert airflow.tick() == ["k/0", "k/1"]


@pytest.mark.parametrize("retried", [True, False])
def test_a_crash_between_two_runs_starts_no_second_one(retried):
    airflow = Airflow(2, run_dag="each")
    airflow.starts_left = 1
    with pytest.raises(SensorError, match="1 of 2 runs of each did not start"):
        airflow.tick()
    airflow.starts_left = 10
    if not retried:
        airflow.history.append(model.Run(0, [], [], []).execute({}))
        airflow.history[0].states["sensor"] = {-1: "failed"}
        airflow.clock += 60
    airflow.tick()
    assert [conf["partition_key"] for conf in airflow.confs.values()] == ["k/0", "k/1"]


def test_partitions_of_a_paused_consumer_are_handed_over_again_until_it_runs():
    airflow = Airflow(1, partitions_to=Asset("parts"))
    airflow.paused = True
    assert 8 <= sum(bool(airflow.tick()) for _ in range(6 * 60)) <= 13
    assert set(airflow.outcomes()) == {"n"}
    airflow.paused = False
    for _ in range(120):
        airflow.tick()
        airflow.end()
    assert (len(airflow.states), airflow.outcomes()[-1]) == (1, "d")


def test_a_partition_whose_event_is_gone_counts_as_handed_over():
    airflow = Airflow(1, partitions_to=Asset("parts"))
    airflow.tick()
    airflow.events.clear()
    assert (airflow.tick(), airflow.outcomes()) == ([], ["h"])


@pytest.mark.parametrize("options", [{"run_dag": "dag"}, {"run_dag": "each", "chunk_size": 2}, {"run_dag": 7}])
def test_a_run_dag_that_cannot_work_is_refused(options):
    with DAG("dag"), pytest.raises((TypeError, ValueError), match="run_dag"):
        ChangeSensor(task_id="s", hook=DictHook.of({}), **options)

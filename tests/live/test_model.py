"""Holds the model that ``tests/delivery/test_outcomes.py`` relies on against a real Airflow."""

from importlib.metadata import version

import pytest

from airflow_provider_sensors.delivery.runs import SKIPPED_ITSELF, STARTED
from tests.support import model
from tests.support.shapes import CHECKED
from tests.support.sources import keys, write_json


def as_reported(run):
    return {
        task_id if index < 0 else f"{task_id}[{index}]": state
        for task_id, instances in run.states.items()
        for index, state in instances.items()
    }


def assert_alike(real, modelled):
    real.wait(modelled.state)
    assert real.states() == as_reported(modelled)
    for (task_id, key), values in modelled.xcoms.items():
        if key in (STARTED, SKIPPED_ITSELF):
            assert {index: real.xcom(task_id, index, key) for index in values} == values


@pytest.mark.parametrize("name", CHECKED)
def test_states_notes_and_the_next_batch_are_as_in_the_model(airflow, tmp_path, name):
    shape, plan = CHECKED[name]
    if {"branch", "stop"} & set(shape.stages) and version("apache-airflow").startswith("3.3."):
        pytest.skip("Airflow 3.3 ignores what a task in a mapped group decides")
    modelled = model.Airflow(shape, redelivery_delay=0)
    modelled.source.update(x="1", y="1", z="1")
    write_json(path := tmp_path / "source.json", modelled.source)
    airflow.load("model_shapes.py")
    assert_alike(airflow.trigger(f"model_{name}", path=path, plan=plan), modelled.tick(plan, seconds=0))

    at_once = {"gate:*": "stop", "a:*": "skip", "a.first:*": "skip"}
    following, real = modelled.tick(plan), airflow.trigger(f"model_{name}", path=path, plan=at_once)
    real.wait_for_task("sensor", "success", "skipped")
    batch = real.xcom("sensor") if real.states()["sensor"] == "success" else []
    assert keys(batch) == keys(following.batch if following else [])

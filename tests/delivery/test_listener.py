"""What a task notes about its failure, through Airflow's own listener manager."""

from types import SimpleNamespace
from unittest import mock

import pytest
from airflow.listeners import hookimpl
from airflow.sdk import DAG, task
from airflow.sdk.exceptions import AirflowFailException
from airflow.sdk.listener import get_listener_manager
from airflow.sdk.log import mask_secret

from airflow_provider_sensors import ChangeSensor
from airflow_provider_sensors.delivery.runs import RAISED
from airflow_provider_sensors.runtime import airflow_api, listener, task_notes
from tests.support.sources import DictHook

pytestmark = pytest.mark.home("variables")


class OtherPlugin:
    has_heard = False

    @hookimpl
    def on_task_instance_failed(self):
        self.has_heard = True


@pytest.fixture
def notes(monkeypatch):
    notes = {}
    monkeypatch.setattr(airflow_api, "is_running_here", lambda ti: True)
    monkeypatch.setattr(airflow_api, "push", lambda ti, key, value: notes.update({key: value}))
    monkeypatch.setattr(airflow_api.AirflowRuns, "count_tasks", lambda *_: 100)  # Other tasks go on.
    return notes


def fail(error):
    """Tell the listeners that a mapped task has failed. Say whether another plugin's listener was called after ours."""
    with DAG("dag") as dag:
        sensor = ChangeSensor(task_id="s", hook=DictHook.of({}))
        task(lambda item: None, task_id="load").expand(item=sensor.output)
    ti = SimpleNamespace(task=dag.get_task("load"), dag_id="dag", task_id="load", run_id="run", map_index=3)
    manager = get_listener_manager.__wrapped__()
    manager.clear()
    manager.add_listener(other := OtherPlugin())
    manager.add_listener(listener)  # The last to be added is called first.
    manager.hook.on_task_instance_failed(previous_state="running", task_instance=ti, error=error)
    return other.has_heard


def test_the_error_is_noted_in_one_line_that_is_masked_and_limited(notes):
    mask_secret("hunter2222")
    fail(ValueError("hunter2222\0\nat https://me:password@host/ " + "x" * 9_000))
    index, error, is_fatal = notes[RAISED]
    assert (index, is_fatal) == (3, False)
    assert error.startswith("ValueError: ***") and error.isprintable()
    assert "password" not in error and len(error) < 520


def test_airflow_fail_exception_is_noted_as_such(notes):
    fail(AirflowFailException("bad header"))
    assert notes[RAISED] == [3, "AirflowFailException: bad header", True]


def test_an_error_in_our_listener_is_logged_and_does_not_stop_other_plugins(notes, monkeypatch, caplog):
    monkeypatch.setattr(task_notes, "note", lambda *_: 1 / 0)
    assert fail(ValueError())
    assert "could not leave its note" in caplog.text


@pytest.mark.parametrize(("other", "is_last"), [("success", True), ("running", False)])
def test_a_task_is_the_last_if_another_ends_just_after_it_was_counted(notes, monkeypatch, other, is_last):
    monkeypatch.setattr(airflow_api.AirflowRuns, "count_tasks", lambda *_: 2)
    monkeypatch.setattr(airflow_api.AirflowRuns, "task_states", lambda *_: {"load": {0: other, 3: "running"}})
    monkeypatch.setattr(airflow_api.AirflowRuns, "xcoms", lambda *_: [])
    monkeypatch.setattr(task_notes, "open_store", open_store := mock.MagicMock())
    fail(ValueError())
    assert open_store.called == is_last

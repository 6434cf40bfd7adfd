"""What users are shown of a failure: the task's own error, to those who may read it, and what happens next."""

import pytest
from airflow.sdk import task
from airflow.sdk.exceptions import AirflowFailException

from airflow_provider_sensors import ChangeSensor, FileRequestSensor
from airflow_provider_sensors.admin.overview import overview
from tests.support.operated import Inbox, Operated, names
from tests.support.sources import DictHook


@task.per_item
def load(item):
    if not item["partition_key"].startswith("good"):
        raise (AirflowFailException if item["partition_key"].startswith("refused") else KeyError)("bad header")


def after_a_run(*keys, **options):
    harness = Operated(ChangeSensor(task_id="sensor", hook=DictHook.of(dict.fromkeys(keys, "1")), **options))
    harness.poke()
    harness.run(load)
    harness.poke()
    return harness


@pytest.mark.parametrize("may_read", [True, False])
def test_only_a_user_who_may_read_the_logs_sees_the_error(may_read):
    harness = after_a_run("a", "b", max_attempts=1)
    user = {"may_read_logs": lambda dag_ids, assets: may_read}
    history = harness.told("a", **user)
    of_key = [(row.why, row.error) for row in history.states]
    shown = [of_key, [each.error for each in history.deliveries], overview(harness.seen(**user))]
    assert ["bad header" in str(each) for each in shown] == [may_read] * 3


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (["a"], "it is tried again when another item succeeds"),
        (["a", "b"], "hourly trials, of which the next is in "),
        (["a", "good"], "it is not tried again until it changes or you retry it"),
    ],
)
def test_a_quarantined_item_says_whether_and_when_it_is_tried_again(keys, words):
    [row] = after_a_run(*keys, max_attempts=1).told("a").states
    assert row.state == "quarantined"
    assert words in row.why


def test_airflow_fail_exception_moves_the_file_with_its_error_while_other_files_are_failing(tmp_path):
    inbox = Inbox(FileRequestSensor, tmp_path / "in", parse=False, quarantine_to=tmp_path / "bad")
    inbox.put("refused.json", "a.json", "b.json")
    inbox.poke()
    inbox.run(load)
    assert inbox.poke() == []
    assert names(tmp_path) == ["bad/refused.json", "bad/refused.json.reason.txt", "in/a.json", "in/b.json"]
    assert "AirflowFailException: bad header" in (tmp_path / "bad/refused.json.reason.txt").read_text()
    [alert] = inbox.alerts
    assert alert.message.endswith("AirflowFailException: bad header")

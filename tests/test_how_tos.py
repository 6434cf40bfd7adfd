"""The DAGs and hooks that the how-tos show do what those pages say."""

from datetime import timedelta
from types import SimpleNamespace

import pytest
from airflow.sdk import DAG, Asset, task

from airflow_provider_sensors import ChangeHook, ChangeSensor, FileRequestSensor, Record, Scan
from airflow_provider_sensors.testing import SensorHarness
from tests.support.stored import retry

INBOX = None
EVENTS = []


@task
def load(item): ...


@task
def load_all(items): ...


@pytest.fixture
def drop(tmp_path, monkeypatch):
    monkeypatch.setitem(globals(), "INBOX", tmp_path)

    def drop(*names, text="{}"):
        for name in names:
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)

    return drop


def delivered(harness):
    """Poll, let the batch succeed, and return its keys."""
    if batch := harness.poke():
        harness.finish()
    return [item["partition_key"] for item in batch]


def test_only_the_failed_request_is_delivered_again(tmp_path):
    (tmp_path / "north.json").write_text('{"department": "North"}')
    (tmp_path / "south.json").write_text('{"department": "South"}')
    harness = SensorHarness(FileRequestSensor(task_id="requests", path=tmp_path))

    assert {item["partition_key"] for item in harness.poke()} == {"north.json", "south.json"}
    harness.finish(failed=["south.json"])
    harness.advance(60)  # The default redelivery_delay.

    [item] = harness.poke()
    assert (item["request"], item["attempt"]) == ({"department": "South"}, 2)


def test_a_watched_sensor_gives_its_asset_a_watcher(drop):
    inbox = Asset("inbox")

    with DAG("watched", schedule=[inbox]):
        files = FileRequestSensor(task_id="files", path=INBOX, asset=inbox, watch=True)
        load.expand(item=files.output)

    drop("a.json")
    assert (len(inbox.watchers), delivered(SensorHarness(files))) == (1, ["a.json"])


def test_each_date_gets_its_own_files_once(drop):
    with DAG("daily", schedule="@daily"):
        files = FileRequestSensor(task_id="files", path=INBOX, pattern="{{ ds }}/*.json", timeout=0, soft_fail=True)
        load.expand(item=files.output)

    drop("2026-03-01/a.json", "2026-03-02/a.json")
    harness = SensorHarness(files)
    for day, expected in [("02", ["2026-03-02/a.json"]), ("01", ["2026-03-01/a.json"]), ("02", [])]:
        harness.context["ds"] = f"2026-03-{day}"
        assert delivered(harness) == expected


def test_ordered_files_go_one_by_one_over_gaps_and_an_old_file_that_changes_is_late(drop):
    with DAG("ledger", schedule="@continuous", max_active_runs=1):
        files = FileRequestSensor(task_id="files", path=INBOX, ordered=True, deferrable=True)
        load.expand(item=files.output)

    drop("10.json", "2.json")
    harness = SensorHarness(files)
    assert [delivered(harness), delivered(harness)] == [["2.json"], ["10.json"]]
    drop("2.json", "11.json", text='{"amount": 1}')
    assert (delivered(harness), harness.quarantined) == ([], ["2.json"])
    retry(harness.store, "2.json")
    assert [delivered(harness), delivered(harness)] == [["2.json"], ["11.json"]]


def test_a_batch_goes_after_ten_minutes_or_when_it_is_full(drop):
    with DAG("warehouse", schedule="@continuous", max_active_runs=1):
        files = FileRequestSensor(
            task_id="files", path=INBOX, batch_window=timedelta(minutes=10), max_items=500, deferrable=True
        )
        load_all(files.output)

    harness = SensorHarness(files)
    drop("first.json")
    assert delivered(harness) == []
    harness.advance(600)
    assert delivered(harness) == ["first.json"]
    drop(*(f"{n}.json" for n in range(501)))
    assert [len(delivered(harness)), len(delivered(harness))] == [500, 0]


def events_after(version):
    return EVENTS[int(version or 0) :]


class OrdersHook(ChangeHook):
    def scan(self, snapshot):
        events = events_after(snapshot.version)
        snapshot.prefetch(event.order for event in events)
        for event in events:
            snapshot.put(event.order, Record(event.state), {"state": event.state})
        return Scan(events[-1].id) if events else None

    def changed(self, version):
        return bool(events_after(version))

    def recall(self, records):
        return {order: {"state": record.fingerprint} for order, record in records.items()}


def test_a_hook_gives_only_what_changed():
    harness = SensorHarness(ChangeSensor(task_id="orders", hook=OrdersHook()))
    for order in "ab":
        EVENTS.append(SimpleNamespace(id=str(len(EVENTS) + 1), order=order, state="paid"))
        assert delivered(harness) == [order]
    retry(harness.store, "a")
    assert [(item["partition_key"], item["state"]) for item in harness.poke()] == [("a", "paid")]

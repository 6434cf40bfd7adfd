"""What is an incident, and how often it is told."""

import logging
import random
import time
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from airflow.sdk import DAG, task

from airflow_provider_sensors import ChangeSensor, FileRequestSensor, FileSetSensor
from airflow_provider_sensors.admin import commands
from airflow_provider_sensors.admin.overview import overview
from airflow_provider_sensors.alerts import announcing
from airflow_provider_sensors.alerts.policy import Policy
from airflow_provider_sensors.alerts.sending import Sender
from airflow_provider_sensors.cursor.alert_state import AlertState, Unsent
from airflow_provider_sensors.cursor.sensor_store import OneCursor
from airflow_provider_sensors.cursor.variables import VariablesHome
from airflow_provider_sensors.testing import SensorHarness
from tests.support.operated import Operated
from tests.support.sources import DictHook
from tests.support.variables import JsonStore

HOUR, DAY = 3_600, 86_400
AMSTERDAM = ZoneInfo("Europe/Amsterdam")


def told(harness, after=0):
    """Poll, and return the alerts of that poll."""
    harness.advance(after)
    harness.alerts.clear()
    if harness.poke():
        harness.finish()
    return [(alert.kind, alert.keys) for alert in harness.alerts]


@pytest.fixture
def requests(tmp_path):
    return SensorHarness(FileRequestSensor(task_id="s", path=tmp_path, settle_time=0))


def test_a_thousand_rejected_files_are_one_alert_and_an_idle_poll_costs_no_more(requests, tmp_path):
    requests.store = OneCursor(VariablesHome(variables := JsonStore()))
    for n in range(1000):
        (tmp_path / f"{n}.json").write_text("{,}")
    [(kind, keys)] = told(requests)
    assert (kind, len(keys)) == ("rejected", 20)
    assert "1,000 rejected, such as '0.json': " in requests.alerts[0].message
    assert told(requests, 60) == []
    variables.calls.clear()
    assert told(requests, 7 * DAY) == []
    assert variables.calls["get"] <= 3  # To log what is rejected.
    assert not variables.calls["set"]
    for file in tmp_path.iterdir():
        file.unlink()
    assert told(requests) == [("recovered", [])]
    with requests.store.open() as cursor:
        assert not cursor.query("SELECT 1 FROM alerts")


def test_a_trickle_is_gathered_and_an_old_problem_hides_no_new_one(requests, tmp_path):
    alerts = []
    for n in range(48):
        (tmp_path / f"{n}.json").write_text("{,}")
        alerts += told(requests, 600)
    alerts += told(requests, DAY)
    named = [key for _, keys in alerts for key in keys]
    assert len(alerts) in (4, 5)
    assert len(set(named)) == len(named) > 40
    (tmp_path / "good.json").write_text("{}")
    (tmp_path / "0.json").unlink()
    assert told(requests, 7 * DAY) == []
    (tmp_path / "1.json").unlink()
    (tmp_path / "new.json").write_text("{,}")
    assert told(requests) == [("rejected", ["new.json"])]


def test_each_set_that_stays_incomplete_is_told(tmp_path):
    harness = SensorHarness(FileSetSensor(task_id="s", path=tmp_path, marker="_SUCCESS", settle_time=0))
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "part").write_text("1")
        assert told(harness) + told(harness, 4 * HOUR) == ([] if name == "a" else [("stuck", ["a"])])
    assert "it is waiting for its marker _SUCCESS" in harness.alerts[0].message
    assert "stuck: 2 incomplete, the oldest since" in harness.reason
    assert told(harness, 3 * HOUR) == [("stuck", ["b"])]
    for name in "ab":
        (tmp_path / name / "_SUCCESS").touch()
    assert told(harness) + told(harness, 60) == [("recovered", [])]


def test_a_clean_up_that_keeps_failing_is_told(tmp_path):
    (inbox := tmp_path / "in").mkdir()
    (inbox / "a.json").write_text("{}")
    (done := tmp_path / "done").touch()
    harness = SensorHarness(FileRequestSensor(task_id="s", path=inbox, archive_to=done))
    assert told(harness) + told(harness) + told(harness, 60) == []
    assert told(harness, HOUR) + told(harness, HOUR) == [("stuck", [])]
    done.unlink()
    assert told(harness, HOUR) == [("recovered", [])]


def test_a_rejected_file_that_is_moved_away_is_one_alert(tmp_path):
    (inbox := tmp_path / "in").mkdir()
    (inbox / "a.json").write_text("{,}")
    harness = SensorHarness(FileRequestSensor(task_id="s", path=inbox, quarantine_to=tmp_path / "bad", settle_time=0))
    assert told(harness) + told(harness, HOUR) + told(harness, DAY) == [("quarantined", ["a.json"])]


def test_a_paused_sensor_is_overdue_with_no_poll_and_no_on_alert(monkeypatch):
    harness = Operated(ChangeSensor(task_id="s", hook=DictHook.of({}), expect_every=timedelta(hours=1)))
    harness.poke()
    assert overview(harness.seen()).incidents == []
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + DAY)
    [incident] = overview(harness.seen(paused=True)).incidents
    assert incident.kind == "overdue"
    assert incident.since <= now + HOUR
    shown = overview(harness.seen())
    assert (shown.health, shown.reason) == ("attention", incident.message)


@pytest.mark.parametrize(
    ("cron", "changed", "expected"),
    [
        ("0 7 * * 1-5", "2027-01-04T06:00+01", "2027-01-05T07:00+01"),
        ("0 7 * * 1-5", "2027-01-04T09:00+01", "2027-01-05T07:00+01"),  # Monday's, late.
        ("0 7 * * 1-5", "2027-01-04T22:00+01", "2027-01-06T07:00+01"),
        ("0 7 * * 1-5", "2027-01-08T06:00+01", "2027-01-11T07:00+01"),
        ("0 7 * * 1-5", "2027-01-08T18:00+01", "2027-01-12T07:00+01"),  # Friday evening is early for Monday.
        ("0 7 * * *", "2027-03-27T06:00+01", "2027-03-28T07:00+02"),
        ("0 7 * * *", "2027-10-30T06:00+02", "2027-10-31T07:00+01"),
        ("30 2 * * *", "2027-03-27T01:00+01", "2027-03-28T03:30+02"),  # There is no 02:30.
        ("30 2 * * *", "2027-03-28T03:10+02", "2027-03-29T02:30+02"),
        ("30 2 * * *", "2027-10-30T01:00+02", "2027-10-31T02:30+02"),  # There are two.
        ("30 2 * * *", "2027-10-31T01:00+02", "2027-11-01T02:30+01"),
        ("30 2 * * *", "2027-10-31T02:10+01", "2027-11-01T02:30+01"),
        ("@monthly", "2027-01-31T12:00+01", "2027-03-01T00:00+01"),
    ],
)
def test_expect_by_is_in_the_time_zone_of_the_dag(cron, changed, expected):
    with DAG("dag", start_date=datetime(2025, 1, 1, tzinfo=AMSTERDAM)):
        policy = ChangeSensor(task_id="s", hook=DictHook.of({}), expect_by=cron).alert_policy([])
    changed_at, expected_at = (datetime.fromisoformat(each).timestamp() for each in (changed, expected))
    assert policy.expected_at(changed_at, changed_at) == expected_at


@pytest.mark.parametrize("day", [datetime(2027, 3, 28, tzinfo=AMSTERDAM), datetime(2027, 10, 31, tzinfo=AMSTERDAM)])
def test_a_later_change_never_brings_the_deadline_forward(day):
    chance = random.Random(1)
    times = sorted(day.timestamp() + chance.uniform(0, 6 * HOUR) for _ in range(40))
    for cron in "*/20 * * * *", "0 * * * *", "30 2 * * *":
        deadlines = [Policy(expect_by=cron, timezone=AMSTERDAM).expected_at(at, at) for at in times]
        assert deadlines == sorted(deadlines)
        assert all(deadline > at for at, deadline in zip(times, deadlines, strict=True))


@pytest.mark.parametrize(
    "wrong",
    [
        *({"expect_by": each} for each in ("7:00", "", "0 25 * * *", "0 0 31 2 *", "0 0 7 * * *", 7)),
        *({"expect_every": each} for each in (0, -1, "1h", float("inf"), True)),
        *({"on_alert": each} for each in ("me@example.org", [print, None], dict)),
        {"stuck_after": None},
    ],
    ids=str,
)
def test_a_wrong_argument_is_refused_when_the_dag_is_parsed(wrong):
    with DAG("dag"), pytest.raises((ValueError, TypeError), match=next(iter(wrong))):
        task.change_sensor(task_id="s", **wrong)(lambda: {"a": "1"})()


def test_a_recovery_that_a_runs_last_task_has_recorded_is_due_for_a_watcher():
    harness = Operated(ChangeSensor(task_id="s", hook=DictHook.of({"a": "1"}), max_attempts=1))
    harness.poke()
    harness.finish(failed=["a"])
    harness.poke()
    commands.act(harness.seen(), "retry", ["a"])
    harness.poke()
    harness.finish()

    def due():
        return harness.seen().change(lambda view: announcing.next_due(view.cursor, view.now))

    assert due() == 0
    harness.poke()
    assert (harness.alerts[-1].kind, due()) == ("recovered", None)


def test_newer_versions_of_the_failing_items_are_no_recovery():
    harness = SensorHarness(ChangeSensor(task_id="s", hook=DictHook.of(source := {})))
    for version in "123":
        source.update(a=version, b=version)
        for _ in range(3):
            harness.advance(300)
            harness.poke()
            harness.finish(failed=["a", "b"])
    assert [alert.kind for alert in harness.alerts] == ["stuck"]
    assert told(harness, HOUR) + told(harness) == [("recovered", [])]


def test_a_recovery_is_not_sent_before_the_alert_that_it_ends():
    received, errors = [], [OSError("too many requests")]

    def notify(context):
        if errors:
            raise errors.pop()
        received.append(context["alert"].kind)

    alerts = AlertState(unsent=[Unsent(1, "stuck", "it is stuck", []), Unsent(2, "recovered", "it is over", [])])
    sender = Sender([notify], {}, "dag", "s", logging.getLogger())
    for now in 3, 100:
        sender.send(alerts, now)
    assert received == ["stuck", "recovered"]

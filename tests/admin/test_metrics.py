import re
from datetime import timedelta
from types import SimpleNamespace

import pytest

from airflow_provider_sensors.common.errors import CursorError
from airflow_provider_sensors.cursor.alert_state import Failure
from airflow_provider_sensors.runtime.poll import report
from airflow_provider_sensors.runtime.waiting.check import PollResult
from tests.admin.conftest import set_head
from tests.support.servers import ROOT


def test_a_poll_sends_the_documented_metrics_with_tags_and_in_names(harness, monkeypatch):
    tagged, named = {}, {}

    def send(name, value, tags):
        assert tags in (None, {"dag_id": "dag", "task_id": "sensor"})
        (tagged if tags else named)[name] = value

    monkeypatch.setattr(report, "stats", SimpleNamespace(gauge=send, timing=send))
    reporter = report.Reporter(harness.store.asset, "dag", "sensor")
    reporter.observe(lambda: PollResult("nothing"))
    with harness.store.open() as cursor:
        cursor.state.alerts.expected_at, cursor.state.alerts.failure = 0, Failure(0, 0, "it failed")
        reporter.gauges(cursor, cursor.counts().oldest + 90)

    assert set(tagged) == set(re.findall(r"^\| `(sensors\.\w+)`", (ROOT / "docs/operating.md").read_text(), re.M))
    assert named == {f"{name}.dag.sensor": value for name, value in tagged.items()}
    assert isinstance(tagged.pop("sensors.look_duration"), timedelta)
    assert round(tagged.pop("sensors.backlog_age")) == 90
    assert set(tagged.values()) == {1}


def test_a_poll_that_fails_with_an_error_shows_as_stuck(harness, monkeypatch):
    sent = {}
    set_head(harness, {})
    monkeypatch.setattr(report.stats, "gauge", lambda name, value, tags: sent.update({name: value}))
    with pytest.raises(CursorError):
        harness.poke()
    assert sent["sensors.stuck"] == 1

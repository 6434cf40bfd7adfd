"""Alerts under a watcher, which has no run until it starts one."""

import pytest
from airflow.sdk.exceptions import AirflowSkipException

from tests.runtime.test_watcher import dag  # noqa: F401
from tests.support.sources import sensor_on


def test_it_starts_a_run_for_a_new_expectation_for_overdue_and_for_a_quarantine(dag):  # noqa: F811
    kinds = []
    settings = {"on_alert": lambda context: kinds.append(context["alert"].kind), "expect_every": 600, "max_attempts": 1}
    sensor = sensor_on(dag.hook, **settings)()
    dag.restart(alerts=sensor.alert_policy(sensor.on_alert).settings, expects_change=True)

    def answer():
        assert dag.events(2) >= 1
        with pytest.raises(AirflowSkipException):
            dag.run(**settings)
        assert dag.events(9) == 0

    answer()
    answer()
    assert kinds == ["overdue"]
    dag.source["a"] = "1"
    dag.run(**settings)
    dag.driver.finish(failed=["a"])
    assert dag.events() >= 1
    with pytest.raises(AirflowSkipException):
        dag.run(**settings)
    assert kinds == ["overdue", "recovered", "quarantined"]

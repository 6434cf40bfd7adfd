"""Alerts in all three modes. Each run builds its sensor anew, so only the cursor remembers."""

import dataclasses
import threading
import time
from types import SimpleNamespace

import pytest
from airflow.sdk import BaseNotifier
from airflow.sdk.exceptions import AirflowSensorTimeout, AirflowSkipException

from airflow_provider_sensors import ChangeSensor, ConfigurationError, PassingFault
from airflow_provider_sensors.alerts import sending
from airflow_provider_sensors.common.errors import CursorError, SourceUnavailable
from airflow_provider_sensors.delivery import commands
from airflow_provider_sensors.runtime import airflow_api
from tests.support.modes import MODES, Driver
from tests.support.sources import DictHook, from_look, keys, sensor_on


class Watched(Driver):
    def __init__(self, mode):
        super().__init__(mode)
        self.source, self.alerts, self.ahead = {}, [], 0
        self.hook = DictHook.of(self.source)

    def tell(self, context):
        self.alerts.append(context["alert"])

    def look(self, between=None, **settings):
        """Make a run, by default of one look, and return its keys."""
        try:
            return keys(self.run(sensor_on(self.hook, **{"on_alert": self.tell, "timeout": 0} | settings), between))
        except (AirflowSensorTimeout, AirflowSkipException):
            return []

    @property
    def tries(self):
        """How often in a row sending has failed."""
        with self.cursor() as cursor:
            return cursor.state.alerts.tries

    @property
    def kinds(self):
        return [alert.kind for alert in self.alerts]


@pytest.fixture(params=MODES)
def dag(request, monkeypatch):
    dag, real = Watched(request.param), time.time
    monkeypatch.setattr(time, "time", lambda: real() + dag.ahead)
    return dag


def test_a_quarantine_and_its_end_are_each_told_once(dag):
    dag.source.update(a="1", b="1")
    dag.look(max_attempts=1)
    dag.finish(failed=["b"])
    for _ in range(3):
        dag.look(max_attempts=1)
    with dag.cursor() as cursor:
        commands.dismiss(cursor, ["b"], time.time())
        cursor.commit()
    for _ in range(2):
        dag.look(max_attempts=1)
    assert [(alert.kind, alert.keys) for alert in dag.alerts] == [("quarantined", ["b"]), ("recovered", [])]
    assert dag.alerts[0].message.startswith("dag.s: 1 quarantined, such as 'b': ")
    assert dag.alerts[0].url.endswith("/sensors/dags/dag/tasks/s")


def test_overdue_does_not_wait_for_the_poke_interval(dag):
    def end(_):
        if dag.alerts:
            raise AirflowSkipException

    dag.look(end, expect_every=0.3, poke_interval=3600, timeout=7200)
    assert dag.kinds == ["overdue"]
    assert "overdue: a change was expected by" in dag.reasons[-1]


def test_with_one_look_a_run_overdue_comes_at_the_next_and_ends_with_a_change(dag):
    for ahead, kinds in [(0, []), (3000, []), (3700, ["overdue"]), (99_000, ["overdue"])]:
        dag.ahead = ahead
        dag.look(expect_every=3600)
        assert dag.kinds == kinds
    dag.source["a"] = "1"
    assert dag.look(expect_every=3600) == ["a"]
    assert dag.kinds == ["overdue", "recovered"]


@pytest.mark.parametrize("error", [PassingFault("503 at https://me:hunter2@host/"), ConfigurationError("401")])
def test_a_source_that_breaks_during_a_wait_is_told_once_and_so_is_its_return(dag, error):
    for between in from_look(1, dag.source, {"raise": error}), None:
        with pytest.raises((SourceUnavailable, ConfigurationError)):
            dag.look(between, fault_timeout=0.05, timeout=30)
    assert dag.kinds == ["stuck"]
    assert str(error)[:3] in dag.alerts[0].message
    assert "hunter2" not in dag.alerts[0].message
    dag.source.clear()
    assert dag.look(from_look(3, dag.source, {"a": "1"}), timeout=30) == ["a"]
    assert dag.kinds == ["stuck", "recovered"]


def test_silent_fail_hides_no_outage(dag):
    def between(look):
        if look == 1 or dag.kinds:
            dag.source.clear()
            dag.source.update({"a": "1"} if dag.kinds else {"raise": KeyError("state")})

    assert dag.look(between, silent_fail=True, timeout=30) == ["a"]
    assert dag.kinds == ["stuck", "recovered"]


def fault(dag, after=0, **settings):
    """Make a run that cannot read the source, and return all that has been told."""
    dag.ahead += after
    dag.source["raise"] = PassingFault("503")
    with pytest.raises(SourceUnavailable):
        dag.look(**settings)
    dag.source.clear()
    return dag.kinds


def test_a_short_fault_is_no_incident_but_one_that_outlasts_its_runs_is(dag):
    dag.look()
    assert fault(dag, after=60) == []
    dag.look()
    assert [list(fault(dag, after=500)) for _ in range(3)] == [[], ["stuck"], ["stuck"]]


@pytest.mark.parametrize("timeout", [0, 0.05])
def test_a_daily_run_that_cannot_read_the_source_tells_so_on_that_day(dag, timeout):
    dag.look()
    dag.ahead = 86_400
    dag.source["raise"] = PassingFault("503")
    dag.max_tries = 1

    def sensor(**mode):
        built = sensor_on(dag.hook, on_alert=dag.tell, timeout=timeout)(**mode)
        built.new_wait = lambda: dataclasses.replace(ChangeSensor.new_wait(built), started=time.time())
        return built

    for kinds, run_id in ([], None), (["stuck"], "run__002"):  # Not while Airflow will try again.
        with pytest.raises(SourceUnavailable):
            dag.run(sensor, clear=run_id)
        assert dag.kinds == kinds


def test_a_source_that_only_the_triggerer_cannot_read_is_one_incident(monkeypatch):
    dag, read = Watched("deferred"), DictHook.read

    def only_on_a_worker(hook):
        if threading.current_thread().name == "check":
            raise ConfigurationError("no route")
        return read(hook)

    with monkeypatch.context() as patch:
        patch.setattr(DictHook, "read", only_on_a_worker)
        for key in "ab":
            with pytest.raises(ConfigurationError):
                dag.look(timeout=30)
            dag.source[key] = "1"
            assert dag.look(timeout=30) == [key]
            dag.finish()
    assert dag.kinds == ["stuck"]
    assert dag.look(lambda _: dag.kinds[1:] and dag.source.update(c="1"), timeout=30) == ["c"]
    assert dag.kinds == ["stuck", "recovered"]


@pytest.mark.home("variables")
def test_a_damaged_cursor_is_told_once_and_so_is_its_repair(dag):
    dag.look()
    variables = dag.stores.variables.values
    for _ in range(2):
        [(name, head)] = [each for each in variables.items() if each[0].endswith("-head")]
        variables[name] = {"format": head["format"]}
        for _ in range(2):
            with pytest.raises(CursorError):
                dag.look()
        variables[name] = head
        dag.look()
        dag.look()
    assert dag.kinds == ["stuck", "recovered"] * 2
    assert "damaged" in dag.alerts[0].message


def test_a_sensor_that_stops_to_ask_for_its_cursor_is_told_once(dag):
    dag.look()

    def renamed_and_edited(**mode):
        return ChangeSensor(task_id="t", hook=dag.hook, source_id=dag.hook.source, on_alert=dag.tell, timeout=0, **mode)

    for _ in range(2):
        with pytest.raises(CursorError):
            dag.run(renamed_and_edited)
    assert dag.kinds == ["stuck"]
    assert "airflow sensors adopt dag t " in dag.alerts[0].message


def test_a_run_dag_that_cannot_run_is_told_once_and_so_is_its_return(dag, monkeypatch):
    target = SimpleNamespace(is_paused=True)
    dag.api.get_dag, dag.source["a"] = lambda dag_id: target, "1"
    monkeypatch.setattr(airflow_api, "start_run", lambda *run: None)
    for dag.ahead, kinds in (0, []), (600, []), (1000, ["stuck"]), (9000, ["stuck"]):
        assert (dag.look(run_dag="load"), dag.kinds) == ([], kinds)
    assert "load" in dag.alerts[0].message and "paused" in dag.alerts[0].message
    target.is_paused = False
    assert (dag.look(run_dag="load"), dag.kinds) == (["a"], ["stuck", "recovered"])


def test_a_first_look_that_fails_is_told_and_still_leads_to_a_baseline(dag):
    dag.source.update({"old": "1", "raise": ConfigurationError("401")})
    with pytest.raises(ConfigurationError):
        dag.look()
    del dag.source["raise"]
    assert dag.look(first_run="baseline") == []
    assert dag.kinds == ["stuck", "recovered"]


def test_items_that_all_fail_are_one_alert(dag):
    for key in "abcde":
        dag.source[key] = "1"
        dag.finish(failed=dag.look(redelivery_delay=0, max_attempts=10))
    assert dag.kinds == ["stuck"]
    dag.look(redelivery_delay=0, max_attempts=10)
    dag.finish()
    dag.look(redelivery_delay=0, max_attempts=10)
    assert dag.kinds == ["stuck", "recovered"]


def test_a_notifier_that_fails_or_hangs_is_tried_again_alone_and_holds_up_no_batch(dag, monkeypatch):
    monkeypatch.setattr(sending, "PATIENCE_WITH_BATCH", 0.03)
    tries, answers, failed = [], threading.Event(), threading.Event()

    def hangs(context):
        tries.append("hangs")
        answers.wait(300)

    def fails(context):
        tries.append("fails")
        if not failed.is_set():
            failed.set()
            raise ConnectionError

    dag.look(expect_every=60)
    dag.ahead += 100
    dag.look(on_alert=[lambda context: None], expect_every=60)
    dag.source["a"] = "1"
    assert dag.look(on_alert=[hangs, fails]) == ["a"]
    assert failed.wait(60)
    answers.set()
    for _ in range(2):
        dag.ahead += 100
        dag.look(on_alert=[hangs, fails])
    assert sorted(tries) == ["fails", "fails", "hangs", "hangs"]


def test_a_notifier_that_hung_is_not_waited_for_by_the_next_batches(dag, monkeypatch):
    monkeypatch.setattr(sending, "PATIENCE_WITH_BATCH", 0.01)
    answers, tried_at = threading.Event(), []
    dag.look(expect_every=1e6)
    dag.ahead = 2e6
    dag.look(expect_every=1e6)
    for minutes in 0, 5, 30, 90:  # With work at every look, it is still tried once an hour.
        dag.ahead, dag.source[str(minutes)] = 2e6 + minutes * 60, "1"
        tries = dag.tries
        assert dag.look(on_alert=lambda context: answers.wait(300), expect_every=1e6) == [str(minutes)]
        tried_at += [minutes] * (dag.tries - tries)
    answers.set()
    assert tried_at == [0, 90]


def test_a_notifier_that_has_taken_an_alert_does_not_get_it_again_for_anothers_failure(dag):
    tries = []

    def down(context):
        tries.append(context["alert"].kind)
        raise ConnectionError

    for dag.ahead in 0, 100, 110, 200, 9 * 86_400, 10 * 86_400:
        dag.look(on_alert=[down, dag.tell], expect_every=60)
    assert (dag.kinds, tries) == (["overdue"], ["overdue"] * 3)


def test_a_key_stays_text_in_a_notifier_that_is_used_again(dag):
    texts = []

    class Notifier(BaseNotifier):
        template_fields = ("text",)
        text = "{{ run_id }} {{ alert.kind }} {{ alert.keys }}"

        def notify(self, context):
            texts.append(self.text)

    notifier, dag.source["{{ 1/0 }}"] = Notifier(), "1"
    dag.finish(failed=dag.look(max_attempts=1))
    dag.look(on_alert=notifier, max_attempts=1)
    dag.source["{{ 1/0 }}"] = "2"
    dag.look(on_alert=notifier, max_attempts=1)
    assert texts == ["run__002 quarantined ['{{ 1/0 }}']", "run__003 recovered []"]


def test_a_notifier_that_has_only_async_notify_is_sent_its_alert(dag):
    texts = []

    class Notifier(BaseNotifier):
        template_fields = ("text",)
        text = "{{ alert.kind }}"

        async def async_notify(self, context):
            texts.append(self.text)

    for dag.ahead in 0, 100, 200:
        dag.look(on_alert=Notifier(), expect_every=60)
    assert texts == ["overdue"]


def test_a_delivery_ends_a_failure_though_no_trigger_has_read_the_source_since(dag):
    with pytest.raises(ConfigurationError):
        dag.look(from_look(1, dag.source, {"raise": ConfigurationError("401")}), timeout=30)
    dag.source.clear()
    dag.source["a"] = "1"
    assert dag.look() == ["a"]
    assert dag.kinds == ["stuck", "recovered"]


def test_overdue_does_not_wait_for_a_source_that_is_down(dag):
    def end(_):
        if dag.alerts:
            raise AirflowSkipException

    dag.source["raise"] = PassingFault("503")
    dag.look(end, expect_every=0.3, poke_interval=3600, timeout=7200)
    assert dag.kinds == ["overdue"]

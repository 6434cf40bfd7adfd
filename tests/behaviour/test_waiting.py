"""The deadline and the meaning of each error, in all three modes."""

import threading
import time
from types import SimpleNamespace

import pytest
import requests
from airflow.sdk.exceptions import (
    AirflowRescheduleException,
    AirflowSensorTimeout,
    AirflowSkipException,
    AirflowTaskTimeout,
    TaskDeferralError,
)
from airflow.sdk.log import mask_secret

from airflow_provider_sensors import ConfigurationError, PassingFault, StatusHook, StatusSensor
from airflow_provider_sensors.common.errors import SensorError, SourceUnavailable
from airflow_provider_sensors.runtime import check_sensor as base
from airflow_provider_sensors.runtime.triggers import check
from airflow_provider_sensors.runtime.waiting.wait import Wait
from tests.support.modes import MODES, Driver
from tests.support.sources import DictHook, JsonFileHook, from_look, keys, sensor_on, write_json
from tests.support.stored import everything_in
from tests.support.variables import JsonStore


class Busy(StatusHook):
    def get_status(self):
        return "busy"


@pytest.fixture
def instant_first_look(monkeypatch):
    """Count the deadline from the end of the first look, however long that takes on a busy machine."""
    pause_after = Wait.pause_after

    def from_now(wait, found):
        if wait.polls == 1:
            wait.started = time.time()
        return pause_after(wait, found)

    monkeypatch.setattr(Wait, "pause_after", from_now)


@pytest.fixture(params=MODES)
def driver(request):
    return Driver(request.param)


@pytest.mark.parametrize(
    ("option", "ending"),
    [
        ({}, AirflowSensorTimeout),
        ({"soft_fail": True}, AirflowSkipException),
        ({"never_fail": True}, AirflowSkipException),
    ],
)
def test_a_time_out_says_what_was_last_found(driver, option, ending):
    with pytest.raises(ending, match="nothing to deliver"):
        driver.run(sensor_on({}, timeout=0.2, **option))


@pytest.mark.usefixtures("instant_first_look")
def test_the_last_look_is_at_the_deadline_however_long_the_interval(driver):
    source = {}
    items = driver.run(sensor_on(source, timeout=2, poke_interval=600), from_look(1, source, {"a": "1"}))
    assert keys(items) == ["a"]


@pytest.mark.parametrize("option", [{}, {"soft_fail": True}, {"silent_fail": True}])
def test_wrong_settings_fail_at_once(driver, option):
    source = {}
    with pytest.raises(ConfigurationError, match="wrong password"):
        driver.run(sensor_on(source, **option), from_look(1, source, {"raise": ConfigurationError("wrong password")}))


def test_soft_fail_does_not_cover_an_unexpected_error(driver):
    source = {}
    with pytest.raises(Exception, match="oops") as raised:
        driver.run(sensor_on(source, soft_fail=True), from_look(1, source, {"raise": KeyError("oops")}))
    assert not isinstance(raised.value, AirflowSkipException)


@pytest.mark.parametrize("error", [KeyError("oops"), ConfigurationError("oops")])
def test_never_fail_skips_on_any_error(driver, error):
    source = {}
    with pytest.raises(AirflowSkipException, match="oops"):
        driver.run(sensor_on(source, never_fail=True), from_look(1, source, {"raise": error}))


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize(
    ("error", "option"),
    [
        (PassingFault("503"), {}),
        (TimeoutError("503"), {}),
        (requests.ConnectionError("503"), {}),
        (requests.ReadTimeout("503"), {}),
        (KeyError("503"), {"silent_fail": True}),
    ],
)
def test_a_fault_that_passes_is_waited_out(driver, error, option, first):
    source = {} if first else {"raise": error}
    steps = from_look(first, source, {"raise": error}), from_look(4, source, {"a": "1"})
    assert keys(driver.run(sensor_on(source, **option), lambda n: [step(n) for step in steps])) == ["a"]
    assert any("503" in reason for reason in driver.reasons)


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("limit", [{"fault_timeout": 0.1}, {"timeout": 1}])
@pytest.mark.usefixtures("instant_first_look")
def test_a_fault_that_lasts_fails_under_soft_fail_too(driver, limit, first):
    broken = {"raise": PassingFault("503")}
    source = {} if first else dict(broken)
    with pytest.raises(SourceUnavailable, match="503"):
        driver.run(sensor_on(source, soft_fail=True, **limit), from_look(first, source, broken))


class BrokenOnlyWhenRead(DictHook):
    def changed(self, version):
        return True


def test_a_fault_that_only_the_worker_meets_still_counts(driver):
    source = {}
    with pytest.raises(SourceUnavailable, match="cannot read the source, in"):
        driver.run(
            sensor_on(BrokenOnlyWhenRead.of(source), fault_timeout=0.1),
            from_look(1, source, {"raise": PassingFault("an error page")}),
        )


def test_retry_after_is_honoured(driver):
    source = {"raise": PassingFault("429", retry_after=0.4)}
    started = time.monotonic()
    assert keys(driver.run(sensor_on(source), from_look(1, source, {"a": "1"}))) == ["a"]
    assert time.monotonic() - started >= 0.4


@pytest.mark.usefixtures("instant_first_look")
def test_backoff_goes_on_across_workers(driver):
    with pytest.raises(AirflowSensorTimeout):
        driver.run(sensor_on({}, poke_interval=1, exponential_backoff=True, timeout=2.9))
    assert len(driver.reasons) in (2, 3)  # At 0, 1 and 2.9 s. Without backoff there would be a fourth.


@pytest.mark.parametrize(("settings", "seconds"), [({"poke_interval": 0}, 10), ({"timeout": 5}, 10), ({}, 60)])
def test_a_reschedule_leaves_the_scheduler_time_to_hear_of_the_last_look(settings, seconds):
    sensor = StatusSensor(task_id="s", hook=Busy(), target_status="done", mode="reschedule", **settings)
    context = {"task_state_store": JsonStore(), "ti": SimpleNamespace(try_number=1)}
    before = time.time()
    with pytest.raises(AirflowRescheduleException) as later:
        sensor.keep_waiting(context, sensor.new_wait())
    assert before <= later.value.reschedule_date.timestamp() - seconds <= time.time()


def test_a_librarys_message_shows_no_token_of_the_url(driver):
    source = {"raise": requests.ConnectionError("Max retries exceeded with url: /jobs?id=1&token=hunter2 (refused)")}
    driver.run(sensor_on(source), lambda _: source.update(a="1") or source.pop("raise"))
    assert "/jobs?id=***" in driver.reasons[0]
    assert "hunter2" not in str(driver.reasons) + everything_in(driver)


def test_outside_text_and_secrets_do_not_reach_the_line_or_the_store(driver):
    mask_secret("hunter2hunter2")
    source = {"raise": PassingFault("ftp://me:hunter2@host hunter2hunter2\nERROR forged \x1b[2J")}
    with pytest.raises(SourceUnavailable):
        driver.run(sensor_on(source, fault_timeout=0))
    assert driver.reasons[0].endswith(r"***\nERROR forged \x1b[2J")
    assert "hunter2" not in everything_in(driver)


@pytest.mark.parametrize("mode", ["poke", "deferred"])
def test_a_local_folder_ends_a_long_pause(mode, tmp_path):
    write_json(path := tmp_path / "source.json", {})
    driver, last_idle_look = Driver(mode), 1 if mode == "poke" else 2
    make = sensor_on(JsonFileHook(path), poke_interval=3600, timeout=7200)
    assert keys(driver.run(make, lambda n: n == last_idle_look and write_json(path, {"a": "1"}))) == ["a"]


@pytest.mark.parametrize("mode", ["poke", "deferred"])
def test_polling_goes_on_when_the_system_has_no_watches_left(mode, tmp_path, monkeypatch):
    def exhausted(*args, **kwargs):
        raise OSError("OS file watch limit reached")

    monkeypatch.setattr("watchfiles.watch", exhausted)
    write_json(path := tmp_path / "source.json", {})
    assert keys(Driver(mode).run(sensor_on(JsonFileHook(path)), lambda n: n == 3 and write_json(path, {"a": "1"}))) == [
        "a"
    ]


class HangsInTheTriggerer(DictHook):
    released = threading.Event()

    def changed(self, version):
        return self.released.wait(60)


@pytest.mark.usefixtures("instant_first_look")
@pytest.mark.home("variables")
def test_a_hung_look_in_the_triggerer_fails_at_the_deadline(monkeypatch):
    monkeypatch.setattr(check, "GRACE", 0.1)
    with pytest.raises(SourceUnavailable, match="did not answer"):
        Driver("deferred").run(sensor_on(HangsInTheTriggerer.of({}), timeout=1, soft_fail=True))
    HangsInTheTriggerer.released.set()


@pytest.mark.parametrize(("error", "ending"), [("Trigger timeout", AirflowSkipException), ("crash", TaskDeferralError)])
def test_soft_fail_covers_airflows_time_out_of_a_trigger_but_not_its_crash(error, ending):
    with pytest.raises(ending):
        sensor_on({}, soft_fail=True)(deferrable=True).resume_execution("__fail__", {"error": error}, {})


@pytest.mark.home("variables")  # Its two drivers must not share a cursor.
def test_soft_fail_does_not_cover_an_execution_timeout_on_a_broken_source():
    def time_out(look):
        raise AirflowTaskTimeout

    with pytest.raises(SourceUnavailable, match="503"):
        Driver("poke").run(sensor_on({"raise": PassingFault("503")}, soft_fail=True), time_out)
    with pytest.raises(AirflowSkipException):
        Driver("poke").run(sensor_on({}, soft_fail=True), time_out)


class OfATeam(StatusHook):
    """Its connection is there for a worker, and not for the triggerer."""

    answers = iter(())

    def get_status(self):
        if threading.current_thread() is not threading.main_thread():
            self.get_connection("of_a_team")
        return next(self.answers)


def test_a_worker_makes_the_looks_for_which_the_triggerer_lacks_a_teams_connection(monkeypatch):
    monkeypatch.setenv("AIRFLOW__CORE__MULTI_TEAM", "True")
    monkeypatch.setattr(OfATeam, "answers", iter(["busy", "busy", "busy", "done"]))
    driver, options = Driver("deferred"), {"task_id": "s", "target_status": "done", "poke_interval": 0.01}
    [item] = driver.run(lambda **mode: StatusSensor(hook=OfATeam(), **options, **mode))
    assert item["status"] == "done"
    assert ["Timer" in each for each in driver.trigger_arguments] == [False, True, True]


class InAFolder(StatusHook):
    def __init__(self, path, as_text):
        self.path, self.as_text = path, as_text

    def folder(self):
        return str(self.path) if self.as_text else self.path

    def get_status(self):
        return "done" if (self.path / "flag").exists() else "busy"


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("mode", ["poke", "deferred"])
def test_a_hooks_folder_may_be_a_path(mode, as_text, tmp_path):
    def make(**mode):
        hook = InAFolder(tmp_path, as_text)
        return StatusSensor(task_id="s", hook=hook, target_status="done", poke_interval=3600, **mode)

    [item] = Driver(mode).run(make, lambda look: (tmp_path / "flag").touch())
    assert item["status"] == "done"


def test_a_subclass_that_overrides_poke_is_refused():
    with pytest.raises(TypeError, match=r"Mine overrides poke\(\)"):
        type("Mine", (StatusSensor,), {"poke": lambda self, context: True})


def test_a_poking_sensor_that_airflow_stops_ends_its_pause_and_looks_no_more(monkeypatch):
    monkeypatch.setattr(base, "_PAUSE_POLL", 0.01)
    sensor, looks = StatusSensor(task_id="s", hook=Busy(), target_status="done", poke_interval=3600), []
    monkeypatch.setattr(Busy, "get_status", lambda hook: looks.append(sensor.on_kill()) or "busy")
    with pytest.raises(SensorError, match="stopped from outside"):
        sensor.execute({})
    assert len(looks) == 1

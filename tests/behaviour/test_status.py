"""The status sensors do the same in all three modes."""

import datetime as dt
import json
import uuid
from decimal import Decimal

import duckdb
import pytest
from airflow.sdk.exceptions import AirflowSensorTimeout, AirflowSkipException

from airflow_provider_sensors import (
    ConfigurationError,
    FailureStatus,
    HttpStatusHook,
    LogStatusHook,
    PassingFault,
    SqlStatusHook,
    StatusChangeSensor,
    StatusSensor,
)
from airflow_provider_sensors.common.errors import SourceUnavailable
from airflow_provider_sensors.runtime.waiting.wait import Wait
from tests.support.http import Answer, Server, in_turn
from tests.support.modes import MODES, Driver
from tests.support.statuses import MemoryHook, Source, append
from tests.support.variables import JsonStore

PATTERN = r"job (?P<key>\w+) (?P<status>\w+)"


@pytest.fixture(params=MODES)
def driver(request):
    return Driver(request.param)


def sensor(hook, kind=StatusSensor, **options):
    options = {"task_id": "s", "target_status": "done", "poke_interval": 0.01, "timeout": 20, **options}
    return lambda **mode: kind(hook=hook, **options, **mode)


def pairs(items):
    return [(item["partition_key"], item["status"]) for item in items]


def test_a_status_that_was_seen_counts_even_if_it_is_gone_at_once(driver):
    assert pairs(driver.run(sensor(Source("open", "open", "done", "open").hook()))) == [(None, "done")]


@pytest.mark.parametrize("then", [{"a": "open", "b": "open"}, {"b": "open"}, PassingFault("down")])
def test_a_key_that_was_seen_in_the_target_is_delivered_even_if_it_is_gone_at_once(driver, then):
    source = Source({"a": "open", "b": "open"}, {"a": "done", "b": "open"}, then)
    make = sensor(source.hook(), StatusChangeSensor, timeout=5)
    assert pairs(driver.run(make)) == [("a", "done")]
    driver.finish()
    source.set({"a": "open", "b": "open"}, {"a": "done", "b": "done"}, {})
    assert pairs(driver.run(make)) == [("a", "done"), ("b", "done")]


def test_more_changes_than_an_event_carries_are_read_by_the_worker():
    source = Source(*(dict.fromkeys(range(1001), status) for status in ("open", "done")))
    assert len(Driver("deferred").run(sensor(source.hook(), StatusChangeSensor))) == 1001


def test_a_transition_is_remembered_from_poll_to_poll(driver):
    source = Source("done", "running", PassingFault("down"), "done", "never read")
    assert pairs(driver.run(sensor(source.hook(), from_status="running"))) == [(None, "done")]
    assert len(driver.reasons) == 4


def test_a_triggerer_that_restarts_still_knows_the_from_status():
    driver = Driver("deferred")
    source = Source("queued", "queued", "running", "running", "running", "done")
    assert pairs(driver.run(sensor(source.hook(), from_status="running"))) == [(None, "done")]
    stored = [Wait.loads(json.loads(arguments)["wait"]).memo["on_course"] for arguments in driver.trigger_arguments]
    assert stored == [[], ["status"]]


@pytest.mark.parametrize("count", [1000, 5000])
@pytest.mark.parametrize("kind", ["table", "log"])
def test_a_wait_remembers_any_number_of_keys_and_no_trigger_outgrows_mysql(driver, tmp_path, kind, count):
    keys, source = sorted(str(uuid.uuid4()) for _ in range(count)), Source({})

    def write(look):
        if status := {1: "open", 4: "done"}.get(look):
            source.set(dict.fromkeys(keys, status))
            append(tmp_path / "log", "".join(f"{key} {status}\n" for key in keys))

    hooks = {"table": source.hook(), "log": LogStatusHook(path=tmp_path / "log", pattern="(?P<key>.*) (?P<status>.*)")}
    write(1)
    items = driver.run(sensor(hooks[kind], from_status="open"), write)
    assert pairs(items) == [(key, "done") for key in keys]
    assert all(len(arguments) < 45_000 for arguments in driver.trigger_arguments)


def test_a_wait_too_large_for_a_trigger_times_out_as_any_other(driver):
    source = Source({str(uuid.uuid4()): "open" for _ in range(3000)})
    with pytest.raises(AirflowSkipException, match="3,000 keys"):
        driver.run(sensor(source.hook(), from_status="open", timeout=0.2, soft_fail=True))


def test_dates_decimals_and_templates_in_outside_text_survive(driver):
    source = Source({}, {"{{ 7 * 7 }}": Decimal("1.50"), 2: dt.date(2027, 1, 2), 3: "open"})
    items = driver.run(sensor(source.hook(), target_status=[Decimal("1.5"), dt.date(2027, 1, 2)], require="any"))
    assert pairs(items) == [("2", "2027-01-02"), ("{{ 7 * 7 }}", "1.50")]


@pytest.mark.parametrize(
    ("status", "error", "message"),
    [("cancelled", FailureStatus, 'The status is "cancelled"'), ("DONE", ConfigurationError, "letter case")],
)
def test_what_fails_at_once_does_so_under_soft_fail_too(driver, status, error, message):
    with pytest.raises(error, match=message):
        driver.run(sensor(Source("open", status).hook(), failure_status="cancelled", soft_fail=True))


@pytest.mark.parametrize(("soft_fail", "error"), [(False, AirflowSensorTimeout), (True, AirflowSkipException)])
def test_a_time_out_says_what_was_last_seen(driver, soft_fail, error):
    with pytest.raises(error, match='the status is "stuck"'):
        driver.run(sensor(Source("stuck").hook(), timeout=0.1, soft_fail=soft_fail))


def test_a_lasting_fault_is_no_skip(driver):
    with pytest.raises(SourceUnavailable, match="down"):
        driver.run(sensor(Source("open", PassingFault("down")).hook(), fault_timeout=0, soft_fail=True))


def test_one_hook_serves_all_the_polls_of_a_process(driver, monkeypatch):
    hooks, get_status = [], MemoryHook.get_status
    monkeypatch.setattr(MemoryHook, "get_status", lambda self: hooks.append(self) or get_status(self))
    driver.run(sensor(Source("a", "b", "c", "done").hook()))
    assert len(set(map(id, hooks))) == {"poke": 1, "deferred": 2, "reschedule": 4}[driver.mode]


def test_a_log_is_read_once_from_the_start_of_the_wait_through_a_rotation(driver, tmp_path):
    log = tmp_path / "app.log"
    append(log, "job old done\n")

    def write(look):
        if look == 3:
            log.rename(tmp_path / "app.log.1")
        append(log, ["job a open\njob b open\n", "job a done\n", "job b do", "ne\n"][look - 1])

    hook = LogStatusHook(path=str(tmp_path / "{{ name }}.log"), pattern=PATTERN, new_lines_only=True)
    items = driver.run(sensor(hook, from_status="open"), write, {"name": "app"})
    assert pairs(items) == [("a", "done"), ("b", "done")]


@pytest.mark.parametrize("kind", ["table", "log"])
def test_a_retry_goes_on_from_what_the_first_try_saw_and_a_clear_does_not(driver, tmp_path, kind):
    source, log, context = Source({"a": "held"}, {"a": "open"}), tmp_path / "app.log", {"task_state_store": JsonStore()}
    append(log, "job old open\njob old done\n")
    hook = source.hook() if kind == "table" else LogStatusHook(path=log, pattern=PATTERN, new_lines_only=True)

    def crash(look):
        append(log, "job a open\n")
        if look == 4:
            raise RuntimeError("the worker is lost")

    with pytest.raises(Exception, match="the worker is lost"):
        driver.run(sensor(hook, from_status="open", retries=1), crash, context)
    source.set({"a": "done"})
    append(log, "job a done\n")
    retry = sensor(hook, from_status="open", retries=1, timeout=0)
    assert pairs(driver.run(retry, context=context, clear=driver.run_id)) == [("a", "done")]
    driver.max_tries += 2
    with pytest.raises(AirflowSensorTimeout):
        driver.run(retry, context=context, clear=driver.run_id)


def test_every_http_argument_is_used_and_no_secret_is_stored(driver, monkeypatch):
    with Server() as server:
        connection = {"conn_type": "http", "host": server.url, "extra": {"X-Token": "hunter2"}}
        monkeypatch.setenv("AIRFLOW_CONN_MODES_API", json.dumps(connection))
        server.routes["/job"] = in_turn({"state": "open"}, Answer(status=503), {"state": "done"})
        hook = HttpStatusHook(conn_id="modes_api", endpoint="job", status="state", method="POST", json={"id": 7})
        assert pairs(driver.run(sensor(hook))) == [(None, "done")]
    assert {(r.method, r.body, r.headers["X-Token"]) for r in server.requests} == {("POST", b'{"id": 7}', "hunter2")}
    assert "hunter2" not in str(driver.trigger_arguments)


@pytest.mark.parametrize("kind", [StatusSensor, StatusChangeSensor])
def test_a_secret_that_a_template_brings_in_is_not_deferred(kind):
    driver = Driver("deferred")
    with Server() as server, pytest.raises(ValueError, match="looks like a secret"):
        driver.run(sensor(HttpStatusHook(endpoint="{{ url }}"), kind), context={"url": f"{server.url}/?token=hunter2"})
    assert driver.trigger_arguments == []


def test_rows_are_delivered_each_time_they_enter_the_target(driver, tmp_path, monkeypatch):
    def sql(statement):
        with duckdb.connect(tmp_path / "db") as database:
            database.execute(statement)

    def update(look):
        sql(f"UPDATE jobs SET state = '{'open' if look < 4 else 'done'}' WHERE id = 1")

    monkeypatch.setenv("AIRFLOW_CONN_MODES_DB", json.dumps({"conn_type": "duckdb", "host": str(tmp_path / "db")}))
    sql("CREATE TABLE jobs AS SELECT range AS id, 'done' AS state, DATE '2027-01-02' AS day FROM range(2)")
    query = "SELECT id, state FROM jobs WHERE day = ?"
    make = sensor(SqlStatusHook(conn_id="modes_db", sql=query, parameters=[dt.date(2027, 1, 2)]), StatusChangeSensor)
    assert pairs(driver.run(make)) == [("0", "done"), ("1", "done")]
    driver.finish()
    (item,) = driver.run(make, update)
    assert (item["partition_key"], item["previous"], item["status"]) == ("1", "open", "done")


def test_noise_in_a_log_starts_no_worker(driver, tmp_path):
    def write(look):
        append(tmp_path / "app.log", "noise\n" if look < 5 else "job a done\njob a taken\n")

    hook = LogStatusHook(path=tmp_path / "app.log", pattern=PATTERN)
    assert pairs(driver.run(sensor(hook, StatusChangeSensor), write)) == [("a", "done")]
    assert driver.worker_starts == {"poke": 1, "deferred": 2, "reschedule": 6}[driver.mode]


def test_each_line_of_a_log_delivers_a_status_that_repeats(driver, tmp_path):
    def write(look):
        append(tmp_path / "app.log", "job a done\n" if look == 3 else "noise\n")

    append(tmp_path / "app.log", "job a done\n")
    make = sensor(LogStatusHook(path=tmp_path / "app*.log", pattern=PATTERN), StatusChangeSensor, each_line=True)
    assert pairs(driver.run(make)) == [("a#1", "done")]
    driver.finish()
    assert pairs(driver.run(make, write)) == [("a#2", "done")]

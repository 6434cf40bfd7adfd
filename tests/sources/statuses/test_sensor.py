import dataclasses
import datetime as dt
import subprocess
import sys
from decimal import Decimal

import pytest
from airflow.sdk import DAG, task

from airflow_provider_sensors import (
    ConfigurationError,
    FailureStatus,
    HttpStatusHook,
    SqlStatusHook,
    StatusHook,
    StatusSensor,
)
from tests.support.statuses import MemoryHook, Source, waiting


def item(status, key=None):
    return {"partition_key": key, "status": status}


def test_only_a_listed_status_is_success():
    harness = waiting(Source("running", "cancelled", True, None, "ok").hook(), ["done", "ok"])
    assert [harness.poke() for _ in range(5)] == [[], [], [], [], [item("ok")]]


@pytest.mark.parametrize(
    ("status", "target", "result"),
    [
        (0, 0, 0),
        (False, False, False),
        ("", "", ""),
        (None, [None], None),
        (1.0, 1, 1.0),
        (Decimal("1.50"), 1.5, "1.50"),
        (Decimal("1.50"), "1.50", "1.50"),
        (dt.date(2027, 1, 2), dt.date(2027, 1, 2), "2027-01-02"),
        (dt.date(2027, 1, 2), "{{ ds }}", "2027-01-02"),
    ],
)
def test_what_matches(status, target, result):
    assert waiting(Source(status).hook(), target, {"ds": "2027-01-02"}).poke() == [item(result)]


@pytest.mark.parametrize(
    ("status", "listed", "how"),
    [
        (1, "1", "type"),
        ("1", 1, "type"),
        (1, True, "type"),
        ("true", True, "type"),
        ("null", [None], "type"),
        ("DONE", "done", "letter case"),
        ("done  ", "done", "surrounding white space"),
        ('"done"', "done", "surrounding quotes"),
        (dt.datetime(2027, 1, 2), dt.date(2027, 1, 2), "how the time is written"),
        (dt.datetime(2027, 1, 2, 3, tzinfo=dt.UTC), "2027-01-02 03:00:00Z", "how the time is written"),
    ],
)
@pytest.mark.parametrize("argument", ["target_status", "failure_status", "from_status"])
def test_a_status_that_all_but_matches_fails_at_once(status, listed, how, argument):
    with pytest.raises(ConfigurationError, match=f"can never match the {argument} .* differ in {how}"):
        waiting(Source(status).hook(), **{"target_status": "other", argument: listed}).poke()


def test_a_status_of_another_type_is_pointed_out_before_it_gets_close():
    harness = waiting(Source("0").hook(), 1)
    assert harness.poke() == []
    assert 'the status is "0"; waiting for 1' in harness.reason


def test_texts_that_are_equal_only_as_numbers_are_just_different():
    assert waiting(Source("1.1").hook(), "1.10").poke() == []


def test_all_needs_every_key_and_an_empty_mapping_is_not_success():
    harness = waiting(Source({}, {2: "done", 1: "open"}, {2: "done", 1: "done"}).hook())
    assert harness.poke() == []
    assert harness.poke() == []
    assert "'1' is \"open\"" in harness.reason
    assert harness.poke() == [item("done", "1"), item("done", "2")]


def test_any_returns_the_matches_and_is_not_blocked_by_a_bad_key():
    harness = waiting(Source({}, {"a": "open", "b": "Done"}, {"a": "done", "b": "Done"}).hook(), require="any")
    assert harness.poke() == harness.poke() == []
    assert "letter case" in harness.reason
    assert harness.poke() == [item("done", "a")]


def test_a_failure_status_is_named_and_outweighs_a_match():
    with pytest.raises(FailureStatus, match="'b' is \"failed\""):
        waiting(Source({"a": "done", "b": "failed"}).hook(), failure_status="failed", require="any").poke()


def test_a_status_that_is_all_but_a_failure_outweighs_a_match_too():
    with pytest.raises(ConfigurationError, match=r"key 'b'.*letter case"):
        waiting(Source({"a": "done", "b": "FAILED"}).hook(), failure_status="failed", require="any").poke()


def test_a_status_that_came_between_is_named():
    harness = waiting(Source("queued", "running", "done").hook(), from_status="queued")
    assert [harness.poke() for _ in range(4)] == [[]] * 4
    assert 'add "running" to from_status' in harness.reason


def test_from_status_needs_that_very_transition_and_outlasts_a_gap():
    steps = ["done", "running", "paused", "done", "running", {}, "done"]
    harness = waiting(Source(*steps).hook(), from_status="running")
    assert harness.poke() == []
    assert "did not come straight from a from_status" in harness.reason
    assert [harness.poke() for _ in steps[1:]] == [[]] * 5 + [[item("done")]]


def test_keys_may_make_their_transitions_at_different_polls():
    steps = [{"a": "running", "b": "new"}, {"a": "done", "b": "running"}, {"a": "done", "b": "done"}]
    harness = waiting(Source(*steps).hook(), from_status="running")
    assert [len(harness.poke()) for _ in steps] == [0, 0, 2]


@pytest.mark.parametrize(("count", "mapped_over"), [(1024, True), (1025, True), (1025, False)])
def test_more_matches_than_can_be_mapped_get_a_clear_error(count, mapped_over):
    with DAG("d"):
        harness = waiting(Source(dict.fromkeys(range(count), "done")).hook())
        if mapped_over:
            task(lambda key: key, task_id="work").expand(key=harness.sensor.partition_keys)
    if count > 1024 and mapped_over:
        with pytest.raises(ConfigurationError, match=r"1,025 keys match.*max_map_length"):
            harness.poke()
    else:
        assert len(harness.poke()) == count


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target_status": None}, r"write \[None\]"),
        ({"target_status": []}, "lists no status"),
        ({"target_status": lambda status: True}, "not function"),
        ({"failure_status": ["failed", "done"]}, "both a target_status and a failure_status"),
        ({"require": "most"}, "'all' or 'any'"),
        ({"hook": MemoryHook}, "not the class MemoryHook"),
        ({"hook": StatusHook()}, "must define get_status"),
    ],
)
def test_mistakes_are_refused_when_the_dag_is_parsed(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        StatusSensor(**{"task_id": "s", "hook": MemoryHook("x"), "target_status": "done", **options})


def test_a_list_from_get_status_is_explained():
    with pytest.raises(ConfigurationError, match="returned a list"):
        waiting(Source(["done"]).hook()).poke()


class Positional(StatusHook):
    def __init__(self, day, suffix="!"):
        super().__init__()
        self.day, self.suffix = day, suffix

    def get_status(self):
        return self.day + self.suffix


class WithFields(Positional):
    template_fields = ("day",)


class WithRenamedField(StatusHook):
    template_fields = ("text",)

    def __init__(self, day="{{ ds }}"):
        self.text = f"{day}!"

    def get_status(self):
        return self.text


class WithFixedTemplate(WithRenamedField):
    def __init__(self):
        self.text = "{{ ds }}"


@dataclasses.dataclass
class Data(StatusHook):
    day: str

    def get_status(self):
        return f"{self.day}!"


@pytest.mark.parametrize(
    ("hook", "status"),
    [
        (Positional("{{ ds }}"), "today!"),
        (Positional("{{ ds }}", "{{ ds }}"), "todaytoday"),
        (WithFields("{{ ds }}", "{{ ds }}"), "today{{ ds }}"),
        (WithRenamedField(), "today!"),
        (Data("{{ ds }}"), "today!"),
    ],
)
def test_the_fields_of_any_style_of_subclass_are_templated(hook, status):
    harness = waiting(hook, "{% raw %}" + status + "{% endraw %}", {"ds": "today"}, deferrable=True)
    assert harness.poke() == [item(status)]


class Job(HttpStatusHook):
    def __init__(self, job, day=""):
        super().__init__(endpoint=f"http://127.0.0.1/{job}", params={"day": day or "{{ ds }}"})


@pytest.mark.parametrize("hook", [WithFixedTemplate(), Job("a")])
def test_a_template_that_would_stay_unfilled_is_refused(hook):
    with pytest.raises(ValueError, match="would not be filled in"):
        waiting(hook)


def test_a_field_may_be_made_from_the_result_of_a_task():
    with DAG("d"):
        assert plain(Job(task(lambda: "x", task_id="name")(), "today")).upstream_task_ids == {"name"}


def plain(hook, **options):
    return StatusSensor(task_id="s", hook=hook, target_status="done", **options)


def over_hooks(hook, **options):
    return StatusSensor.partial(task_id="s", target_status="done", **options).expand(hook=[MemoryHook("x"), hook])


def over_targets(hook, **options):
    return StatusSensor.partial(task_id="s", hook=hook, **options).expand(target_status=["a", "b"])


def over_kwargs(hook, **options):
    return StatusSensor.partial(task_id="s", **options).expand_kwargs([{"hook": hook, "target_status": "a"}])


WAYS = pytest.mark.parametrize("build", [plain, over_hooks, over_targets, over_kwargs])


@WAYS
def test_a_hook_that_the_triggerer_cannot_import_is_refused_only_if_deferred(build):
    class Local(MemoryHook):
        pass

    with DAG("d") as dag:
        build(Local("x"))
    assert dag.task_ids == ["s"]
    with DAG("d"), pytest.raises(ValueError, match="plugins folder"):
        build(Local("x"), deferrable=True)
    with DAG("d", default_args={"deferrable": True}), pytest.raises(ValueError, match="plugins folder"):
        build(Local("x"))


def test_another_task_may_say_whether_a_mapped_sensor_defers():
    with DAG("d"):
        partial = StatusSensor.partial(task_id="s", hook=MemoryHook("x"), target_status="a")
        assert partial.expand(deferrable=task(lambda: [True], task_id="how")()).upstream_task_ids == {"how"}


def test_a_mapped_sensors_statuses_are_checked_when_the_dag_is_parsed():
    with DAG("d"), pytest.raises(ValueError, match="both a target_status and a failure_status"):
        over_targets(MemoryHook("x"), failure_status="b")


@WAYS
def test_a_task_whose_result_the_hook_uses_is_upstream(build):
    with DAG("d"):
        sensor = build(MemoryHook(task(lambda: "x", task_id="name")()), deferrable=True)
    assert sensor.upstream_task_ids == {"name"}


@pytest.mark.parametrize(
    "options",
    [
        {"endpoint": "https://user:hunter2@example.org/job"},
        {"endpoint": "https://example.org/job?id=1&access_token=hunter2"},
        {"endpoint": "https://example.org/job?sv=1&sig=hunter2"},
        {"headers": {"Authorization": "Bearer hunter2"}},
        {"headers": {"X-Api-Key": "hunter2"}},
        {"headers": {"Cookie": "session=hunter2"}},
        {"headers": {"X-Login": "{{ conn.api.password }}"}},
        {"params": {"apikey": "hunter2"}},
        {"json": {"login": {"password": "hunter2"}}},
        {"data": "user=me&password=hunter2"},
        {"data": '{"client_secret": "hunter2"}'},
    ],
)
def test_a_secret_in_an_argument_cannot_be_deferred(options):
    with pytest.raises(ValueError, match="looks like a secret") as refusal:
        plain(HttpStatusHook(**{"endpoint": "https://example.org/job", **options}), deferrable=True)
    assert "hunter2" not in str(refusal.value)


def test_a_source_is_named_by_what_it_reads_and_not_by_secrets_or_tuning():
    def source(job=1, token="a", timeout=1):
        endpoint = f"https://example.org/job?id={job}&access_token={token}"
        return HttpStatusHook(endpoint=endpoint, headers={"Authorization": token}, timeout=timeout).source

    assert source() == source(token="b") == source(timeout=2) != source(job=2)
    assert len({SqlStatusHook(conn_id="db", sql="SELECT ?", parameters=[day]).source for day in (1, 2)}) == 2


def test_building_the_sensors_loads_no_heavy_library():
    code = """
import sys, airflow.sdk
from airflow.sdk import BaseSensorOperator, BaseHook
before = set(sys.modules)
from airflow_provider_sensors import HttpStatusHook, LogStatusHook, SqlStatusHook, StatusChangeSensor, StatusSensor
StatusSensor(task_id="a", hook=HttpStatusHook(conn_id="none", status="job.state"), target_status=1)
StatusSensor(task_id="b", hook=LogStatusHook(path="none", pattern="(?P<status>.)"), target_status=1)
StatusChangeSensor(task_id="c", hook=SqlStatusHook(conn_id="none", sql="SELECT 1"))
heavy = {"requests", "jmespath", "duckdb", "zstandard", "airflow.providers.common.sql"}
assert not heavy & (set(sys.modules) - before), heavy & (set(sys.modules) - before)
"""
    subprocess.run([sys.executable, "-c", code], check=True)

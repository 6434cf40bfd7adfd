"""What a change sensor settles, or refuses, when its DAG is parsed."""

import copy
import subprocess
import sys
import threading
from importlib import import_module

import pytest
from airflow.sdk import DAG, Asset, TaskGroup, task, task_group
from airflow.serialization.serialized_objects import DagSerialization

from airflow_provider_sensors import ChangeHook, ChangeSensor, ConfigurationError
from airflow_provider_sensors.common.serializable import pack, unpack
from airflow_provider_sensors.runtime.work import work_of
from airflow_provider_sensors.testing import SensorHarness
from tests.support.sources import DictHook, keys


def sensor(hook=None, task_id="s", **options):
    return ChangeSensor(task_id=task_id, hook=hook or DictHook("x"), **options)


@task
def work(item=None):
    return item


def test_it_cannot_be_mapped_and_says_what_to_do():
    with DAG("dag"):
        with pytest.raises(TypeError, match="one sensor for each source"):
            ChangeSensor.partial(task_id="s")
        with pytest.raises(TypeError, match="one sensor for each source"):
            task_group(group_id="group")(lambda n: sensor()).expand(n=[1, 2])


@pytest.mark.parametrize(
    "option",
    [
        {"first_run": "skip"},
        {"changes": ["deleted"]},
        {"changes": []},
        {"partitions_to": "orders"},
        {"asset": 3},
        {"max_items": 0},
        {"chunk_size": 1.5},
        {"max_attempts": None},
        {"redelivery_delay": "1m"},
    ],
)
def test_a_bad_argument_is_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        sensor(**option)


def test_the_cursors_asset_is_an_inlet_however_the_sensor_joins_its_dag():
    with DAG("dag", default_args={"max_active_tis_per_dag": 8, "inlets": [Asset("other")]}) as dag, TaskGroup("group"):
        inside = sensor()
    dag.add_task(added := sensor(task_id="added"))
    named = sensor(task_id="named", asset="kept", dag=dag)
    assert [[asset.name for asset in each.inlets] for each in (inside, added, named)] == [
        ["other", "cursor/dag/group.s"],
        ["cursor/dag/added"],
        ["other", "kept"],
    ]
    assert inside.max_active_tis_per_dag == 1
    with pytest.raises(ValueError, match="already keeps its cursor"):
        sensor(task_id="twin", asset="kept", dag=dag)


def test_done_when_takes_ids_groups_and_tasks_that_are_downstream():
    with DAG("dag"):
        changes = sensor()
        with TaskGroup("group") as group:
            first = work.expand(item=changes.partition_keys)
        last = work.expand(item=first)
    assert [(w.task_id, w.mapped) for w in work_of(changes, None)] == [("group.work", True), ("work", True)]
    for named in ("group", group, first, [first.operator], ("group.work",)):
        assert [w.task_id for w in work_of(changes, named)] == ["group.work"]
    assert len(work_of(changes, [first, last])) == 2
    with pytest.raises(ConfigurationError, match=r"names wrok, but .* group.work, work"):
        work_of(changes, "wrok")
    with pytest.raises(TypeError, match="For a decorated function, give its id"):
        work_of(changes, work)


def test_a_batch_never_passes_what_airflow_can_map():
    with DAG("dag"):
        changes = sensor(DictHook.of({str(n): "1" for n in range(1100)}), max_items=5000)
        work.expand(item=changes.output)
    assert len(SensorHarness(changes).poke()) == 1024


def test_a_key_that_cannot_be_a_partition_blocks_no_other():
    harness = SensorHarness(sensor(DictHook.of({"x" * 251: "1", "x" * 250: "1"}), partitions_to=Asset("tiles")))
    assert (keys(harness.poke()), harness.quarantined) == (["x" * 250], ["x" * 251])


class AnyHook(ChangeHook):
    def __init__(self, **settings):
        self.lock = threading.Lock()


def test_a_hook_may_use_another_tasks_result_and_hold_what_cannot_be_copied():
    with DAG("dag") as dag:
        changes = sensor(AnyHook(folder=work()))
    assert changes.upstream_task_ids == {"work"}
    assert copy.deepcopy(dag).get_task("s").hook.lock is not changes.hook.lock


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"api_token": "abc"}, "looks like a secret"),
        ({"headers": {"X-Api-Key": "abc"}}, "looks like a secret"),
        ({"url": "https://me:pw@example.org/"}, "looks like a secret"),
        ({"url": "x?t={{ conn.api.password }}"}, "looks like a secret"),
        ({"url": "x?t={{ var.value.api_token }}"}, "looks like a secret"),
        ({"url": "postgresql+psycopg2://me:pw@db/x"}, "looks like a secret"),
        ({"url": "https://abc123@example.org/x.git"}, "looks like a secret"),
        ({"target": "Server=db;Password=pw"}, "looks like a secret"),
        ({"choose": len}, "cannot be sent to the triggerer"),
    ],
)
def test_what_cannot_go_to_the_triggerer_is_refused(settings, cause):
    with pytest.raises(ValueError, match=cause):
        sensor(AnyHook(**settings), deferrable=True)
    assert not sensor(AnyHook(**settings)).deferrable


def test_harmless_arguments_defer():
    hook = AnyHook(
        token_conn_id="api",
        bucket="s3://conn@bucket",
        sql="SELECT 1 WHERE password=%(p)s",
        path="{{ var.value.folder }}/{{ conn.api.host }}",
    )
    assert sensor(hook, deferrable=True).deferrable


def test_a_hook_that_the_triggerer_cannot_import_is_refused(tmp_path, monkeypatch):
    class Local(ChangeHook):
        pass

    (tmp_path / "beside_dags.py").write_text("from airflow_provider_sensors import *\nclass Hook(ChangeHook): ...")
    monkeypatch.setenv("AIRFLOW__CORE__DAGS_FOLDER", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    for hook in (Local(), import_module("beside_dags").Hook()):
        with pytest.raises(ValueError, match="plugins folder"):
            sensor(hook, deferrable=True)


def test_watch_adds_one_watcher_and_needs_the_schedule_and_fixed_arguments():
    with DAG("dag", schedule=(asset := Asset("source")) | Asset("other")) as dag:
        sensor(asset=asset, watch=True)
    assert str(DagSerialization.to_dict(dag)["dag"]["timetable"]).count("ChangeWatcherTrigger") == 1
    with DAG("dag"), pytest.raises(ValueError, match="scheduled on the sensor's asset"):
        sensor(asset=asset, watch=True)
    with DAG("dag", schedule=[asset]), pytest.raises(ValueError, match="cannot be a template"):
        sensor(DictHook("{{ ds }}"), asset=asset, watch=True)


def test_parsing_a_dag_loads_no_heavy_library():
    script = """
import sys
from airflow.sdk import dag, task, BaseSensorOperator
before = set(sys.modules)
from airflow_provider_sensors import *
print(*{name.split(".")[0] for name in set(sys.modules) - before})
"""
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "airflow_provider_sensors" in loaded
    heavy = {"requests", "fsspec", "jmespath", "zstandard", "watchfiles", "sqlalchemy", "fastapi", "rattler", "duckdb"}
    assert heavy.isdisjoint(loaded)


def test_work_has_the_steps_before_done_when_and_no_task_that_only_runs_after_trouble():
    with DAG("dag"):
        changes = sensor()
        last = work.override(task_id="last")(work(changes.output))
        work.override(task_id="page")(work.override(task_id="alert", trigger_rule="one_failed")(last))
    assert [(w.task_id, w.required) for w in work_of(changes, last)] == [("work", False), ("last", True)]
    assert [(w.task_id, w.required) for w in work_of(changes, None)] == [("work", True), ("last", True)]


class RootHook(ChangeHook):
    def __init__(self, root):
        self.root = root

    def read(self):
        return {path.name: "1" for path in self.root.iterdir()}


def test_a_path_stays_a_path_through_templates_and_the_triggerer(tmp_path):
    (tmp_path / "today" / "a").mkdir(parents=True)
    assert keys(SensorHarness(sensor(RootHook(tmp_path / "{{ ds }}")), {"ds": "today"}).poke()) == ["a"]
    assert unpack(pack(RootHook(tmp_path))).root == tmp_path


def test_the_harness_uses_the_very_hook_that_has_no_templates(tmp_path):
    harness = SensorHarness(sensor(hook := RootHook(tmp_path)))
    hook.read = lambda: {"patched": "1"}
    assert keys(harness.poke()) == ["patched"]


def test_a_hook_that_hides_a_method_or_needs_a_worker_only_argument_is_refused(monkeypatch):
    (hook := AnyHook()).version = "v2"
    with pytest.raises(TypeError, match=r"hides the method version\(\)"):
        sensor(hook)
    monkeypatch.setattr(RootHook, "worker_only", ("root",))
    with pytest.raises(ValueError, match="needs a default"):
        sensor(RootHook("x"), deferrable=True)


@pytest.mark.parametrize(("name", "same"), [("api_token", True), ("secret_key", True), ("secret_name", False)])
def test_a_renewed_secret_is_the_same_source_but_an_argument_that_only_sounds_like_one_is_not(name, same):
    assert (AnyHook(**{name: "a"}).source == AnyHook(**{name: "b"}).source) == same


def test_a_task_that_is_expanded_over_a_task_in_a_mapped_group_is_refused():
    with DAG("dag") as dag:
        results = []

        @task_group
        def steps(item):
            results.append(work(item))

        steps.expand(item=sensor().output)
        work.expand(item=results[0])
    with pytest.raises(ConfigurationError, match=r"work is expanded over steps.work, .* Move it into that group"):
        dag.resolve_template_files()


@pytest.mark.parametrize("shaped", [lambda items: items, lambda items: items.map(lambda item: {"item": item})])
def test_items_cannot_be_given_to_expand_kwargs_which_would_render_their_text(shaped):
    with DAG("dag") as dag:
        work.expand_kwargs(shaped(sensor().output))
    with pytest.raises(ConfigurationError, match=r"work cannot take the items of s by expand_kwargs"):
        dag.resolve_template_files()

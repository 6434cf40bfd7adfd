"""No file is archived before it is delivered, or deleted before a task has succeeded for that very upload."""

import contextlib
import time
from pathlib import Path

import pytest
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import DAG, Asset, task

from airflow_provider_sensors import ConfigurationError, FileRequestSensor, FileSetSensor
from airflow_provider_sensors.delivery.outcomes import Recorder
from airflow_provider_sensors.sources.files.listing import File
from airflow_provider_sensors.testing import SensorHarness
from tests.support.operated import Inbox, names
from tests.support.sources import keys
from tests.support.stored import editing

KINDS = pytest.mark.parametrize("kind", [FileRequestSensor, FileSetSensor])
DAY = 86_400


@pytest.fixture
def make(tmp_path):
    (tmp_path / "in").mkdir()
    return lambda kind=FileRequestSensor, **options: Inbox(kind, tmp_path / "in", **options)


@task
def load(item):
    pass


@pytest.mark.parametrize(("is_polled_first", "left"), [(True, []), (False, ["a.json"])])
def test_an_earlier_releases_list_of_tasks_proves_nothing_until_a_poll_has_replaced_it(make, is_polled_first, left):
    inbox = make(delete_when_done=True)
    inbox.put("a.json", text="{}")
    inbox.poke()
    with editing(inbox.store) as cursor:
        cursor.open_deliveries[0].followed = False
    inbox.finish()
    if not is_polled_first:
        with editing(inbox.store) as cursor:  # As a user's command does.
            Recorder(cursor, inbox._runs, time.time()).record_all()
    assert (inbox.poke(), names(inbox.path)) == ([], left)


def test_the_same_request_dropped_daily_is_delivered_daily(make, tmp_path):
    inbox, run_keys = make(archive_to=tmp_path / "done"), set()
    for _ in range(6):
        inbox.put("run.json", text="{}")
        run_keys.add(inbox.taken("run_key")["run.json"])
        inbox.advance(DAY)
    assert (len(run_keys), inbox.poke(), names(inbox.path)) == (6, [], [])


@pytest.mark.parametrize("seen", [False, True])
def test_the_same_request_dropped_again_during_its_work_is_delivered(make, seen):
    inbox = make(delete_when_done=True)
    inbox.put("a.json", text="{}")
    inbox.poke()
    inbox.put("a.json", text="{}")
    assert not (seen and inbox.poke())
    inbox.finish()
    assert (inbox.taken(), names(inbox.path)) == ({"a.json": "modified"}, ["a.json"])
    assert (inbox.poke(), names(inbox.path)) == ([], [])


@pytest.mark.parametrize("tick", [0.02, 2.0], ids=["fine times", "whole seconds"])
def test_starting_to_archive_delivers_no_unchanged_file_again(make, tmp_path, monkeypatch, tick):
    monkeypatch.setattr(File, "tick", tick)
    inbox = make()
    inbox.put("a.json", text="{}")
    assert inbox.taken() == {"a.json": "added"}
    inbox.sensor = make(archive_to=tmp_path / "done").sensor
    inbox.advance(60)
    inbox.put("b.txt")
    assert (inbox.poke(), names(inbox.path)) == ([], ["a.json", "b.txt"])


def test_an_upload_that_was_no_change_before_the_sensor_archived_is_not_archived(make, tmp_path):
    inbox = make(quarantine_to=tmp_path / "aside")
    inbox.put("a.json", text="{}")
    inbox.poke()
    inbox.put("a.json", text="{ }")
    inbox.poke()
    inbox.finish()
    inbox.sensor = make(archive_to=tmp_path / "done").sensor
    for _ in range(3):
        assert (inbox.poke(), names(inbox.path)) == ([], ["a.json"])
        inbox.advance(600)


@pytest.mark.parametrize(("kind", "key"), [(FileRequestSensor, "d/a.json"), (FileSetSensor, "d")])
def test_a_skipped_file_is_not_deleted_but_may_be_archived(make, tmp_path, kind, key):
    for options, left in ({"delete_when_done": True}, "in"), ({"archive_to": tmp_path / "done"}, "done"):
        inbox = make(kind, pattern="**/*", **options)
        inbox.put("d/a.json", text="{}")
        inbox.poke()
        inbox.finish(skipped=[key])
        assert (inbox.poke(), inbox.poke(), inbox.outcome(key)) == ([], [], "skipped")
        assert names(tmp_path) == [f"{left}/d/a.json"]


def test_a_skipped_file_that_was_to_be_archived_is_not_deleted_after_an_edit(make, tmp_path):
    inbox = make(archive_to=tmp_path / "broken")
    (tmp_path / "broken").touch()
    inbox.put("skipped.json", "loaded.json", text="{}")
    inbox.poke()
    inbox.finish(skipped=["skipped.json"])
    inbox.poke()
    inbox.sensor = make(delete_when_done=True).sensor
    inbox.advance(60)
    assert (inbox.poke(), names(inbox.path)) == ([], ["skipped.json"])


DRAFTS = {
    "nothing": list,
    "an empty task": lambda: EmptyOperator(task_id="end"),
    "an empty task with an outlet": lambda: EmptyOperator(task_id="end", outlets=[Asset("loaded")]),
    "a short-circuit": lambda: task.short_circuit(task_id="gate")(lambda: True)(),
    "a failure handler": lambda: load.override(trigger_rule="one_failed")(None),
    "a hand-over": lambda: TriggerDagRunOperator(task_id="start", trigger_dag_id="other"),
}


@KINDS
@pytest.mark.parametrize("draft", DRAFTS)
def test_deleting_is_refused_where_no_task_processes_the_files(make, kind, draft):
    with DAG("draft") as dag:
        inbox = make(kind, delete_when_done=True)
        inbox.sensor >> DRAFTS[draft]()
    inbox.put("a.json", text="{}")
    for parse_or_poll in dag.resolve_template_files, inbox.poke:
        with pytest.raises(ConfigurationError, match="no task downstream of it processes the files"):
            parse_or_poll()
    assert names(inbox.path) == ["a.json"]


def test_deleting_is_refused_for_partitions(make):
    with DAG("parts") as dag:
        make(delete_when_done=True, partitions_to=Asset("parts"))
    with pytest.raises(ConfigurationError, match="both delete_when_done and partitions_to"):
        dag.resolve_template_files()


def test_a_triggered_run_that_is_waited_for_processes_the_files(make):
    with DAG("waits"):
        inbox = make(delete_when_done=True)
        inbox.sensor >> TriggerDagRunOperator(task_id="start", trigger_dag_id="other", wait_for_completion=True)
    inbox.put("a.json", text="{}")
    assert (inbox.taken(), inbox.poke(), names(inbox.path)) == ({"a.json": "added"}, [], [])


@KINDS
@pytest.mark.parametrize("value", ["False", "{{ params.delete }}", 1, None])
def test_delete_when_done_is_true_or_false(make, kind, value):
    with pytest.raises(TypeError, match="must be True or False"):
        make(kind, delete_when_done=value)
    with pytest.raises(TypeError, match="must be True or False"):
        make(kind).sensor.delete_when_done = value


@KINDS
@pytest.mark.parametrize("argument", ["archive_to", "quarantine_to"])
@pytest.mark.parametrize("value", [Path("s3://lake/archive"), "archive/", "file://archive", "old/{{ ds }}", "", True])
def test_a_destination_that_is_not_absolute_is_refused(kind, argument, value):
    with pytest.raises(ConfigurationError, match=f"{argument} must be an absolute path or a URL"):
        kind(task_id="sensor", path="s3://lake/inbox", **{argument: value})


@pytest.mark.parametrize("rendered", ["archive", "", "None", "s3:/lake/archive"])
def test_a_destination_is_checked_again_once_it_is_rendered(make, tmp_path, monkeypatch, rendered):
    monkeypatch.chdir(tmp_path)
    inbox = make(archive_to="{{ folder }}")
    inbox.context = {"folder": tmp_path / "done"}
    inbox.put("a.json", text="{}")
    inbox.taken()
    inbox.context = {"folder": rendered}
    with pytest.raises(ConfigurationError, match="archive_to must be an absolute path or a URL"):
        inbox.poke()
    assert names(tmp_path) == ["in/a.json"]
    inbox.context = {"folder": tmp_path / "done"}
    assert (inbox.poke(), names(tmp_path)) == ([], ["done/a.json"])


@pytest.mark.parametrize(
    "other",
    [
        {"pattern": "**/*.json", "archive_to": "/in/theirs"},
        {"pattern": "orders_*.json"},
        {"pattern": "*", "path": "/in/vendor"},
        {"pattern": "*/*", "path": "/"},
    ],
    ids=str,
)
def test_a_sensor_that_would_remove_what_another_in_its_dag_reads_is_refused(other):
    with DAG("two") as dag:
        FileRequestSensor(task_id="mine", path="/in", pattern="**/*.json", archive_to="/in/mine")
        FileRequestSensor(task_id="theirs", **{"path": "/in", **other})
    with pytest.raises(ConfigurationError, match="mine would remove files that theirs reads"):
        dag.resolve_template_files()


def test_sensors_that_take_different_files_may_share_an_inbox(tmp_path):
    with DAG("two"):
        sensors = [
            FileRequestSensor(task_id=kind, path=tmp_path, pattern=f"**/{kind}_*", archive_to=tmp_path / "done")
            for kind in ("orders", "lines")
        ]
    (tmp_path / "orders_1.json").write_text("{}")
    assert [keys(SensorHarness(sensor).poke()) for sensor in sensors] == [["orders_1.json"], []]


@KINDS
def test_two_sensors_in_different_dags_do_not_take_each_others_archives_for_ever(make, tmp_path, kind):
    first, second = (make(kind, pattern="**/*.json", archive_to=tmp_path / "in" / name) for name in "ab")
    first.put("d/x.json", text="{}")
    deliveries = [len(inbox.taken()) + len(inbox.taken()) for _ in range(4) for inbox in (first, second)]
    assert (deliveries, names(first.path)) == ([1, 1, 0, 0, 0, 0, 0, 0], ["b/a/d/x.json"])
    [why] = first.rejected.values()
    assert "another sensor seems to have moved it here from a/" in why


@KINDS
@pytest.mark.parametrize("name", ["done {a,b}", "done [1]", "**", "back\\slash", ".done", "done?", "café"])
def test_an_archive_in_the_inbox_is_not_watched_whatever_its_name(make, tmp_path, kind, name):
    inbox = make(kind, pattern=["**/*.json", ".done/**"], archive_to=tmp_path / "in" / name)
    inbox.put("done a/x.json", text="{}")
    assert [len(inbox.taken()) for _ in range(3)] == [1, 0, 0]
    assert (names(inbox.path), inbox.rejected) == ([f"{name}/done a/x.json"], {})


@KINDS
@pytest.mark.parametrize("archive", ["in/link/{{ day }}", "outside/{{ day }}"])
def test_an_archive_is_not_watched_through_a_link(make, tmp_path, kind, archive):
    (tmp_path / "outside").mkdir()
    (tmp_path / "in/link").symlink_to(tmp_path / "outside")
    inbox = make(kind, pattern=["*.json", "*/*/*.json"], archive_to=tmp_path / archive)
    for day in "12":
        inbox.context = {"day": day}
        inbox.put("x.json", text="{}")
        assert [len(inbox.taken()) for _ in range(3)] == [1, 0, 0]
    assert names(tmp_path / "outside") == ["1/x.json", "2/x.json"]


@pytest.mark.parametrize(
    ("path", "archive"),
    [
        ("s3://lake/in", "s3a://lake/in/done"),
        ("gcs://lake/in", "gs://lake/in/done/"),
        ("sftp://vendor@/in", "ssh://vendor@//in/old/../done"),
    ],
)
def test_an_archive_in_the_inbox_is_known_under_another_spelling(path, archive):
    hook = FileRequestSensor(task_id="sensor", path=path, pattern="**/*", archive_to=archive).hook
    assert [hook.inbox.takes(name) for name in ("done/a", "new/a")] == [False, True]


def test_an_archive_that_holds_the_inbox_is_refused(make, tmp_path):
    inbox = make(pattern="**/*", archive_to=tmp_path)
    inbox.put("in/a")
    with pytest.raises(ConfigurationError, match="is or holds the folder that is watched"):
        inbox.poke()


def test_a_templated_archive_does_not_keep_two_sensors_from_being_compared():
    with DAG("two") as dag:
        FileRequestSensor(task_id="mine", path="/in", archive_to="{{ var.value.archive }}")
        theirs = FileRequestSensor(task_id="theirs", path="/in", pattern="*.csv")
    dag.resolve_template_files()
    theirs.pattern = "*"
    with pytest.raises(ConfigurationError, match="mine would remove files that theirs reads"):
        dag.resolve_template_files()


@pytest.mark.parametrize(("partition_key", "is_refused"), [(r"(.*)\.json", True), (r"(\d+)", False), (int, False)])
def test_a_set_shares_only_the_files_that_have_a_key(partition_key, is_refused):
    with DAG("two") as dag:
        FileRequestSensor(task_id="mine", path="/in", archive_to="/done")
        FileSetSensor(task_id="theirs", path="/in", partition_key=partition_key)
    with pytest.raises(ConfigurationError, match="would remove files") if is_refused else contextlib.nullcontext():
        dag.resolve_template_files()

"""What the recipes say beyond the stories that ``tests/live`` plays."""

import runpy
import shutil
from unittest import mock

from airflow.sdk import DAG
from airflow.sdk.definitions._internal.contextmanager import DagContext

from airflow_provider_sensors import FileSetSensor
from airflow_provider_sensors.testing import SensorHarness
from tests.support.servers import ROOT


def test_a_new_code_version_makes_each_report_again(tmp_path, monkeypatch):
    monkeypatch.setenv("SALES_HOME", str(tmp_path))
    (tmp_path / "requests").mkdir()
    (tmp_path / "requests/a.json").write_text(
        '{"department": "A", "start_date": "2024-01-01", "end_date": "2024-01-02"}'
    )
    example = (ROOT / "example_dags/sales_report.py").read_text()

    def sensor(version):
        (file := tmp_path / f"dag_{version}.py").write_text(example.replace('version="1"', f'version="{version}"'))
        return runpy.run_path(str(file))["sales_report"]().get_task("requests")

    harness = SensorHarness(sensor(1))
    [first] = harness.poke()
    harness.finish()
    assert harness.poke() == []
    harness.sensor = sensor(2)
    [again] = harness.poke()
    assert (again["request"], again["change"]) == (first["request"], "modified")
    assert again["run_key"] != first["run_key"]


def test_a_partitioned_table_with_one_marker_is_one_item(tmp_path):
    for name in (
        "orders/day=1/part-0.parquet",
        "orders/day=2/part-0.parquet",
        "other/part-0.parquet",
        "other/_SUCCESS",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("PAR1")
    options = {"pattern": "orders/**/*", "partition_key": r"^([^/]+)/", "marker": "_SUCCESS", "settle_time": 0}
    harness = SensorHarness(FileSetSensor(task_id="table", path=tmp_path, **options))
    assert harness.poke() == []
    (tmp_path / "orders/_SUCCESS").touch()
    assert [(item["partition_key"], len(item["files"])) for item in harness.poke()] == [("orders", 2)]


def sensors_in(example):
    """Run a DAG file, and return the sensor ``files`` of each DAG that it makes."""
    with mock.patch.object(DagContext, "push", wraps=DagContext.push) as push:
        dags = [each for each in runpy.run_path(str(example)).values() if isinstance(each, DAG)]
    return {dag.dag_id: dag.get_task("files") for dag in [*dags, *(call.args[0] for call in push.call_args_list)]}


def test_forty_vendors_each_have_a_watcher_and_alerts_of_their_own(tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path))
    vendor = '[v{0}]\npattern = "*.json"\nexpect_by = "0 7 * * *"\nteam = "team{0}@example.org"\n'
    (tmp_path / "vendors.toml").write_text("".join(map(vendor.format, range(40))))
    sensors = sensors_in(shutil.copy(ROOT / "example_dags/many_vendors.py", tmp_path))
    assert {dag_id: each.on_alert[0].to for dag_id, each in sensors.items()} == {
        f"vendor_v{n}": f"team{n}@example.org" for n in range(40)
    }
    assert all(each.dag.timetable.asset_condition.objects[0].watchers for each in sensors.values())
    for name, text, delivered, alerts in ("v1", "{}", 1, []), ("v2", '{"a": 1, "a": 2}', 0, ["rejected"]):
        (tmp_path / "vendors" / name).mkdir(parents=True)
        (tmp_path / "vendors" / name / "a.json").write_text(text)
        harness = SensorHarness(sensors[f"vendor_{name}"])
        assert (len(harness.poke()), [alert.kind for alert in harness.alerts]) == (delivered, alerts)


def test_the_vendors_dag_in_yaml_is_the_same_dag(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "example_dags/plugins")
    sensor = sensors_in(ROOT / "example_dags/dag_factory/yaml_vendors.py")["yaml_acme"]
    in_python = sensors_in(ROOT / "example_dags/many_vendors.py")["vendor_acme"]
    for each in sensor, in_python:
        each.dag.resolve_template_files()
        assert (each.pattern, each.expect_by, each.on_alert[0].to) == ("*.json", "0 7 * * 1-5", "sales@example.org")
        assert [watcher.name for watcher in each.dag.timetable.asset_condition.objects[0].watchers] == ["files"]
        assert [watcher.name for watcher in each.inlets[0].watchers] == ["files"]
        assert each.downstream_task_ids == {"load"}

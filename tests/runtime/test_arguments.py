"""Arguments are typed as the constructors have them, and are attributes as for any operator."""

import copy
import inspect
from datetime import timedelta
from typing import get_args

import pytest
from airflow.sdk import DAG, Asset, BaseOperator, task
from airflow.serialization.helpers import serialize_template_field
from airflow.serialization.serialized_objects import DagSerialization

from airflow_provider_sensors import (
    ChangeSensor,
    ChecksumDiffSensor,
    FileRequestSensor,
    FileSetSensor,
    HttpStatusHook,
    PixiChangeSensor,
    PixiSensor,
    SqlChangeSensor,
    StatusChangeSensor,
    StatusSensor,
)
from airflow_provider_sensors.runtime import arguments
from airflow_provider_sensors.runtime.check_sensor import CheckSensor
from airflow_provider_sensors.sources.checksums.formats.forms import FORMS
from airflow_provider_sensors.sources.checksums.hook import Format
from airflow_provider_sensors.sources.pixi.base_sensor import BasePixiSensor
from airflow_provider_sensors.testing import SensorHarness
from tests.support.sources import DictHook, keys

SECRET = "k3yk3yk3y"
ROWS = {"conn_id": "shop", "sql": "SELECT 1", "key": "id", "watermark": "at"}
PIXI = {"python_callable": "module:name", "dependencies": []}
SENSORS = {
    ChangeSensor: {"hook": DictHook("a")},
    FileRequestSensor: {"path": "/in"},
    FileSetSensor: {"path": "/in"},
    ChecksumDiffSensor: {"manifest": "/sums"},
    SqlChangeSensor: ROWS,
    StatusSensor: {"hook": HttpStatusHook(endpoint="a"), "target_status": "done"},
    StatusChangeSensor: {"hook": HttpStatusHook(endpoint="a")},
    PixiSensor: PIXI,
    PixiChangeSensor: PIXI,
}


def parameters(cls, above=object):
    """Return the named parameters of the constructors from ``cls`` up to, but without, ``above``."""
    bases = reversed(cls.__mro__[: cls.__mro__.index(above)])
    found = (each for base in bases for each in inspect.signature(base.__init__).parameters.values())
    return {each.name: each for each in found if each.kind is each.KEYWORD_ONLY}


def shown(sensor):
    return {name: serialize_template_field(getattr(sensor, name), name) for name in sensor.template_fields}


@pytest.mark.parametrize(
    ("typed", "cls"),
    [
        (arguments.OperatorArguments, BaseOperator),
        (arguments.SensorArguments, CheckSensor),
        (arguments.ChangeArguments, ChangeSensor),
        (arguments.PixiArguments, BasePixiSensor),
    ],
)
def test_the_typed_arguments_are_those_of_the_constructors(typed, cls):
    assert set(typed.__annotations__) == set(parameters(cls)) - {"hook"}
    for name, parameter in parameters(cls, above=CheckSensor.__base__).items() if cls is not BaseOperator else ():
        assert name == "hook" or typed.__annotations__[name].__forward_arg__ == parameter.annotation


def test_the_typed_formats_are_those_that_are_read():
    assert set(get_args(Format)) == {*FORMS, "table", "json"}


@pytest.mark.parametrize("cls", SENSORS)
def test_each_argument_is_an_attribute_and_each_template_a_field(cls):
    with DAG("d", default_args=SENSORS[cls]):
        sensor = cls(task_id="s")
    assert [name for name in parameters(cls, above=BaseOperator) if not hasattr(sensor, name)] == []
    for name, value in SENSORS[cls].items():
        assert getattr(sensor, name) in (value, [value])
    documented = {each.partition(":")[0] for each in cls.__doc__.split(":param ") if "(templated)" in each}
    assert documented <= set(cls.template_fields)


def test_a_policy_moves_a_sensor(tmp_path):
    (tmp_path / "a.json").write_text("{}")
    with DAG("d"):
        sensor = FileRequestSensor(task_id="s", path="/nowhere")
    sensor.path, sensor.redelivery_delay, sensor.settle_time = tmp_path, timedelta(hours=1), timedelta(seconds=1)
    assert (sensor.path, sensor.redelivery_delay, sensor.settle_time) == (str(tmp_path), 3600, 1)
    sensor.fault_timeout = timedelta(minutes=5)
    assert sensor.fault_timeout == 300
    assert keys(SensorHarness(sensor).poke()) == ["a.json"]


def stock(shop):
    return {}


@pytest.mark.parametrize(
    ("make", "given", "edit"),
    [
        (FileRequestSensor, {"path": "/in"}, {"path": "s3://lake/in", "conn_id": "aws", "on_alert": print}),
        (FileSetSensor, {"path": "/in"}, {"first_run": "baseline", "poke_interval": 5.0, "code_version": "2"}),
        (SqlChangeSensor, ROWS, {"conn_id": "replica", "key": "code", "query_timeout": timedelta(minutes=1)}),
        (StatusChangeSensor, SENSORS[StatusChangeSensor], {"hook": HttpStatusHook(endpoint="b"), "target_status": 1}),
        (PixiChangeSensor, PIXI, {"env_vars": {"A": "1"}, "op_kwargs": {"shop": "north"}}),
    ],
)
def test_an_edited_sensor_has_the_source_and_watcher_of_one_that_was_built_so(make, given, edit):
    def built(options, edits):
        with DAG("d", schedule=[asset := Asset("a")]):
            sensor = make(task_id="s", asset=asset, watch=True, **options)
        for name, value in edits.items():
            setattr(sensor, name, value)
        [watcher] = asset.watchers
        return sensor.source_hook.source, watcher.trigger.serialize(), shown(sensor)

    assert built(given, edit) == built(given | edit, {}) != built(given, {})


@pytest.mark.parametrize(
    ("name", "value", "why"),
    [
        ("redeliver_on", "change", "must be"),
        ("first_run", "base", "must be"),
        ("path", "{{ ds }}", "cannot be a template"),
        ("path", f"sftp://me:{SECRET}@host/in", "looks like a secret"),
    ],
)
def test_an_edit_is_checked_like_an_argument(name, value, why):
    with DAG("d", schedule=[asset := Asset("a")]):
        sensor = FileRequestSensor(task_id="s", path="/in", asset=asset, watch=True)
    with pytest.raises(ValueError, match=why):
        setattr(sensor, name, value)


def test_another_tasks_result_makes_that_task_upstream():
    with DAG("d"):
        sensor = FileRequestSensor(task_id="s", path="/in")
        sensor.path = task(stock)("north")
    assert sensor.upstream_task_ids == {"stock"}


def test_a_field_is_filled_in_once_and_only_in_the_tasks_copy():
    with DAG("d"):
        sensor = FileRequestSensor(task_id="s", path="/in/{{ day }}")
    running = copy.copy(sensor)
    running.render_template_fields({"day": "{{ 1 + 1 }}"})
    assert (shown(sensor)["path"], shown(running)["path"]) == ("/in/{{ day }}", "/in/{{ 1 + 1 }}")


@pytest.mark.parametrize("value", [SECRET, "{{ value }}"])
@pytest.mark.parametrize(
    "make",
    [
        lambda value: ChecksumDiffSensor(task_id="s", manifest=f"https://example.org/sums?code={value}"),
        lambda value: FileSetSensor(task_id="s", path="/in", archive_to=f"sftp://me:{value}@host/done"),
        lambda value: SqlChangeSensor(task_id="s", parameters=[value], hook_params={"a": value}, **ROWS),
        lambda value: task.change_sensor(stock)(shop=value).operator,
    ],
)
def test_a_value_that_may_be_a_secret_is_shown_only_masked(make, value):
    with DAG("d") as dag:
        sensor = make(value)
    assert SECRET not in str(DagSerialization.to_dict(dag))
    sensor.render_template_fields({"value": SECRET})
    assert SECRET in str(sensor.hook.constructor_arguments())
    assert SECRET not in str(shown(sensor)) and "***" in str(shown(sensor)["hook"])


def test_a_template_that_gives_a_whole_address_is_masked_too():
    sensor = ChecksumDiffSensor(task_id="s", manifest="{{ url }}")
    sensor.render_template_fields({"url": f"https://example.org/sums?code={SECRET}"})
    assert sensor.manifest.endswith(SECRET) and SECRET not in str(shown(sensor))

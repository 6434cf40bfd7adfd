"""What a function sensor refuses, what names its source, and its watcher."""

import pytest
from airflow.sdk import DAG, Asset, task

from airflow_provider_sensors import Changes, ConfigurationError, PixiCallableError, PixiChangeSensor
from airflow_provider_sensors.common.serializable import unpack
from airflow_provider_sensors.runtime.waiting.stored import load_check
from airflow_provider_sensors.testing import SensorHarness
from tests.support.modes import Driver
from tests.support.pixi_sensors import real_pixi  # noqa: F401
from tests.support.sources import keys

STOCK = {"tea": "1"}
each_decorator = pytest.mark.parametrize(
    ("decorator", "own"),
    [(task.change_sensor, {}), (task.pixi_change_sensor, {"dependencies": []})],
    ids=["worker", "pixi"],
)


def built(function, *args, decorator=task.change_sensor, **options):
    with DAG("d", schedule=[asset := Asset("a")]):
        return decorator(function, asset=asset, **options)(*args).operator


def given(value):
    return value


def test_on_a_worker_it_may_use_its_module_and_the_whole_context():
    async def stock(ti, **context):
        return {**STOCK, ti: context["ds"]}

    assert keys(SensorHarness(built(stock), {"ti": "jam", "ds": "1"}).poke()) == ["tea", "jam"]


@pytest.mark.parametrize("option", ["deferrable", "watch"])
def test_what_the_triggerer_could_not_run_is_refused(option, tmp_path, monkeypatch):
    def uses_module():
        return STOCK

    def uses_ti(ti):
        return {}

    def uses_neighbour():
        import neighbour

        return neighbour.STOCK

    (tmp_path / "neighbour.py").touch()
    monkeypatch.setenv("AIRFLOW__CORE__DAGS_FOLDER", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    for function, why in [
        (uses_module, "'STOCK' from its module"),
        (uses_ti, "takes 'ti'"),
        (uses_neighbour, "DAG folder"),
    ]:
        with pytest.raises(ValueError, match=f"{why}.*{option}=True"):
            built(function, **{option: True})
    with pytest.raises(ValueError, match="looks like a secret"):
        built(given, {"password": "hunter22"}, **{option: True})


@each_decorator
def test_a_watcher_runs_the_function_without_the_dag_file(decorator, own):
    sensor = built(given, {"tea": 1}, decorator=decorator, watch=True, code_version=2, **own)
    driver = Driver("poke")
    with driver.airflow():
        watcher = unpack(load_check(sensor.asset.watchers[0].trigger.check))
        assert "python_callable" not in watcher.hook.constructor_arguments()
        assert watcher.hook.source == sensor.hook.source
        assert watcher.hook.changed(None)
        watcher.close()
    with pytest.raises(ValueError, match="cannot be a template"):
        built(given, "{{ ds }}", decorator=decorator, watch=True, **own)

    def daily(ds):
        return {}

    with pytest.raises(ValueError, match="takes 'ds'"):
        built(daily, decorator=decorator, watch=True, **own)


@each_decorator
def test_it_cannot_be_mapped(decorator, own):
    with DAG("d"), pytest.raises(TypeError, match="cannot be mapped"):
        decorator(given, **own).expand(value=[{}])


@each_decorator
def test_the_arguments_are_the_source_and_the_body_is_not(decorator, own):
    def stock(shop):
        return {"tea": 1}

    harness = SensorHarness(built(stock, "north", decorator=decorator, **own))
    assert keys(harness.poke()) == ["tea"]
    harness.finish()

    def stock(shop):
        return {"tea": 1, "jam": (1, 2)}

    harness.sensor = built(stock, "north", decorator=decorator, deferrable=True, **own)
    assert keys(harness.poke()) == ["jam"]
    assert built(stock, "south").hook.source != harness.sensor.hook.source


@each_decorator
@pytest.mark.parametrize(
    ("code", "why"),
    [("None", "not a mapping"), ("{'a': {1}}", "no fingerprint"), ("Changes({}, {1})", "position cannot be stored")],
)
def test_a_wrong_result_says_why(decorator, own, code, why):
    def evaluated(code):
        return eval(code, {"Changes": Changes})

    with pytest.raises(ConfigurationError, match=why):
        SensorHarness(built(evaluated, code, decorator=decorator, **own)).poke()


@each_decorator
def test_the_source_has_the_identity_that_earlier_releases_stored(decorator, own):
    stored = "given() 1c84110cb097" if own else "given() e65091baf05a"
    assert built(given, {"tea": 1}, decorator=decorator, **own).hook.source == stored


def test_the_class_takes_default_args_and_reports_errors_and_hangs():
    def broken(seconds):
        import time

        time.sleep(seconds)
        return 1 / 0

    with DAG("d", default_args={"dependencies": []}):
        fails = PixiChangeSensor(task_id="a", python_callable=broken, op_args=[0])
        hangs = PixiChangeSensor(task_id="b", python_callable=broken, op_args=[60], fault_timeout=1)
    with pytest.raises(PixiCallableError, match="ZeroDivisionError"):
        SensorHarness(fails).poke()
    assert (harness := SensorHarness(hangs)).poke() == []
    assert "longer than fault_timeout" in harness.reason

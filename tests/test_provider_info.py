"""The provider's metadata fits Airflow's schema, and names what the package has."""

import json
from importlib import import_module, resources

import jsonschema
import pytest
from airflow.sdk import BaseHook, BaseSensorOperator
from airflow.triggers.base import BaseTrigger

import airflow_provider_sensors as package
from airflow_provider_sensors.provider_info import get_provider_info


def test_the_metadata_fits_the_schema_of_airflow():
    schema = json.loads(resources.files("airflow").joinpath("provider_info.schema.json").read_text())
    jsonschema.validate(get_provider_info(), schema)
    assert get_provider_info().keys() <= schema["properties"].keys()


@pytest.mark.parametrize(
    ("kind", "base"), [("sensors", BaseSensorOperator), ("hooks", BaseHook), ("triggers", BaseTrigger)]
)
def test_each_listed_module_has_a_class_of_its_kind_and_no_public_class_is_missing(kind, base):
    def of_the_kind(values):
        classes = (each for each in values if isinstance(each, type) and issubclass(each, base))
        return [each for each in classes if each.__module__.startswith(package.__name__)]

    [listed] = get_provider_info()[kind]
    assert [name for name in listed["python-modules"] if not of_the_kind(vars(import_module(name)).values())] == []
    public = of_the_kind(getattr(package, name) for name in package.__all__)
    assert {each.__module__ for each in public} <= set(listed["python-modules"])

"""The Python reference, which Sphinx makes from docstrings, has every public name and describes every argument."""

import inspect
import pkgutil
import re
from pathlib import Path

import pytest
from airflow.sdk import task

import airflow_provider_sensors as package
from airflow_provider_sensors.provider_info import get_provider_info
from airflow_provider_sensors.testing import SensorHarness, temporary_cursors

PAGE = (Path(__file__).parent.parent / "docs/reference.md").read_text()
SHOWN = [pkgutil.resolve_name(name) for name in re.findall(r"\.\. auto\w+:: ([\w.]+)", PAGE)]
PUBLIC = [
    *(getattr(package, name) for name in package.__all__ if name != "task"),
    *(getattr(task, each["name"]) for each in get_provider_info()["task-decorators"]),
    SensorHarness,
    temporary_cursors,
]


def arguments(function):
    parameters = inspect.signature(function).parameters.values()
    return {each.name for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)} - {"self"}


def described(thing):
    return set(re.findall(r":param (\w+):", thing.__doc__ or ""))


def test_the_reference_has_every_public_name():
    assert [each for each in PUBLIC if each not in SHOWN] == []


# Users are given a snapshot, and never make one.
@pytest.mark.parametrize("thing", [each for each in PUBLIC if each is not package.Snapshot], ids=lambda t: t.__name__)
def test_every_public_argument_is_described_and_no_other(thing):
    if inspect.isclass(thing):
        owners = [each for each in thing.__mro__ if each.__module__.startswith(package.__name__)]
        taken = set().union(*(arguments(each.__init__) for each in owners if "__init__" in vars(each)))
        is_record = not any("__init__" in vars(each) for each in owners)
        taken |= set(inspect.get_annotations(thing)) if is_record and issubclass(thing, dict | tuple) else set()
        taken |= set(getattr(thing, "__struct_fields__", ()))
        inherited = described(package.ChangeItem) if issubclass(thing, dict) else set()  # A TypedDict has no bases.
        if thing is package.FileSetSensor:  # Its docstring names the arguments that it shares with the other sensor.
            inherited = described(package.FileRequestSensor).intersection(re.findall(r"``(\w+)``", thing.__doc__))
    else:
        owners, taken, inherited = [thing], arguments(thing) - {"python_callable"}, set()
    assert taken <= inherited.union(*(described(each) for each in owners if each in SHOWN))
    assert described(thing) - {"kwargs", "python_callable"} <= taken

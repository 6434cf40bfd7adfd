"""Airflow's names that are not public stay in compat/, and its database in admin/db/."""

import ast
from pathlib import Path

import airflow_provider_sensors

ROOT = Path(airflow_provider_sensors.__file__).parent
#: What Airflow documents for providers, besides ``airflow.sdk`` itself.
PUBLIC = (
    "airflow.cli.cli_config.",
    "airflow.listeners.hookimpl",
    "airflow.providers.",
    "airflow.sdk.exceptions.",
    "airflow.sdk.io.",
    "airflow.sdk.log.mask_secret",
    "airflow.sdk.observability.stats",
    "airflow.sdk.plugins_manager.",
    "airflow.triggers.base.",
)
DATABASE = ("airflow.configuration.", "airflow.jobs.", "airflow.models.", "airflow.state.", "airflow.utils.s")


def imported(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module != "airflow.sdk":
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def is_allowed(path, name):
    if name.startswith(DATABASE):
        return path.startswith("admin/db/")
    return not name.startswith("airflow.") or name.startswith(PUBLIC) or path.startswith("compat/")


def test_each_import_of_airflow_is_in_its_place():
    files = {file.relative_to(ROOT).as_posix(): file for file in ROOT.rglob("*.py")}
    assert [(path, name) for path, file in files.items() for name in imported(file) if not is_allowed(path, name)] == []


def test_each_public_class_has_an_example():
    public = [getattr(airflow_provider_sensors, name) for name in airflow_provider_sensors.__all__]
    assert [each for each in public if isinstance(each, type) and "code-block" not in each.__doc__] == []

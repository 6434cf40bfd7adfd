import subprocess
import sys

from airflow_provider_sensors.admin.cli import definition
from airflow_provider_sensors.cursor.keys import STATES

WHAT_LOADS = """
import sys
import airflow.cli.cli_config, airflow.sdk.plugins_manager
before = set(sys.modules)
import airflow_provider_sensors.admin.cli.definition, airflow_provider_sensors.admin.ui.plugin
print(*sorted(name.removeprefix("airflow_provider_sensors") for name in set(sys.modules) - before))
"""


def test_every_state_can_be_chosen():
    assert definition._STATES == STATES


def test_other_commands_and_tasks_load_only_the_definitions():
    loaded = subprocess.run([sys.executable, "-c", WHAT_LOADS], capture_output=True, text=True, check=True).stdout
    light = {".admin.cli.definition", ".admin.ui.plugin", ".runtime.listener", ".common.items", ".provider_info"}
    packages = {".admin", ".admin.cli", ".admin.ui", ".runtime", ".common"}
    assert set(loaded.split()) <= light | packages

"""What importing every public name, and declaring a sensor, adds to parsing a DAG file."""

import compileall
import statistics
import subprocess
import sys

import airflow_provider_sensors
from tests.benchmarks.measure import duration, header, line

SCRIPT = """
import time
from airflow.sdk import DAG, BaseOperator, dag, task
started = time.perf_counter()
from airflow_provider_sensors import *
with DAG("requests") as parsed:
    task(lambda item: item, task_id="load").expand(item=FileRequestSensor(task_id="wait", path="/requests").output)
parsed.resolve_template_files()  # As Airflow does after parsing. It calls prepare_template.
print(time.perf_counter() - started)
"""


def run() -> None:
    header("Work", "Added to parsing a DAG file")
    compileall.compile_dir(airflow_provider_sensors.__path__[0], quiet=1)  # As an installer does.
    command = [sys.executable, "-c", SCRIPT]
    times = [float(subprocess.check_output(command, text=True).split()[-1]) for _ in range(5)]
    line("Importing every sensor and hook, and declaring a sensor", duration(statistics.median(times)))

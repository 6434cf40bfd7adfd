"""What importing every public name adds to parsing a DAG file."""

import statistics
import subprocess
import sys
from collections.abc import Iterator

from tests.benchmarks.measure import Row

SCRIPT = """
import time
from airflow.sdk import DAG, BaseOperator, dag, task
started = time.perf_counter()
from airflow_provider_sensors import *
print((time.perf_counter() - started) * 1000)
"""


def run(quick: bool) -> Iterator[Row]:
    command = [sys.executable, "-c", SCRIPT]
    times = [float(subprocess.check_output(command, text=True).split()[-1]) for _ in range(3 if quick else 7)]
    yield Row("Importing all sensors and hooks in a DAG file", statistics.median(times), limit=50)

"""The task that polls when a benchmark asks it to. It reaches Variables and assets through its real supervisor."""

import re
import secrets
import time
from multiprocessing.connection import Client
from pathlib import Path
from typing import NamedTuple

from airflow.sdk import task

from airflow_provider_sensors.cursor.model import DownstreamTask
from airflow_provider_sensors.delivery.delivering import Run
from airflow_provider_sensors.delivery.runs import Runs
from airflow_provider_sensors.runtime.airflow_api import AirflowRuns
from airflow_provider_sensors.runtime.poll.task_host import TaskHost


class Result(NamedTuple):
    keys: list[str]
    seconds: float
    #: How far the poll raised the task's memory at its peak.
    megabytes: float


class EndedRuns(Runs):
    """Every batch's tasks have succeeded. A poll still pays for asking Airflow, about the run that this task is in."""

    def __init__(self, ti):
        self._ti, self.task_counts = ti, {}

    def run_state(self, dag_id, run_id):
        AirflowRuns().run_state(self._ti.dag_id, self._ti.run_id)
        return "success"

    def task_states(self, dag_id, run_id, task_ids):
        AirflowRuns().task_states(self._ti.dag_id, self._ti.run_id, [self._ti.task_id])
        return {task_ids[0]: {-1: "success"}, "work": dict.fromkeys(range(self.task_counts[run_id]), "success")}


class Polls:
    def __init__(self, sensors, ti):
        self._sensors, self._ti, self._runs, self._checks = sensors, ti, EndedRuns(ti), {}

    def poll(self, task_id, waiting):
        """Unless the sensor is ``waiting``, it polls as at the start of a new run, with nothing open or remembered."""
        sensor = self._sensors.get_task(task_id)
        Path("/proc/self/clear_refs").write_text("5")  # Linux then measures the peak anew.
        before, started = _megabytes("VmRSS"), time.perf_counter()
        if not waiting:
            run = Run(sensor.dag_id, task_id, secrets.token_hex(16), [DownstreamTask("work", mapped=True)])
            host = TaskHost(sensor, {"ti": self._ti})
            host.runs, host.run = self._runs, run
            self._checks[task_id] = sensor.check_on(host), run.run_id
        check, run_id = self._checks[task_id]
        found = check.poll(sensor.new_wait())
        if found.done:
            check.close()
        seconds, chunks = time.perf_counter() - started, found.value or []
        assert "tracked" in found.reason and "cannot" not in found.reason, found.reason
        self._runs.task_counts[run_id] = len(chunks)
        keys = sorted(item["partition_key"] for chunk in chunks for item in chunk)
        return Result(keys, seconds, _megabytes("VmHWM") - before)


def _megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def serve(sensors):
    """Declare the task, for the sensors of a DAG."""

    @task(task_id="serve")
    def answer(params, ti):
        polls = Polls(sensors, ti)
        with Client(params["socket"]) as benchmark:
            while request := benchmark.recv():
                benchmark.send(polls.poll(*request))

    answer()

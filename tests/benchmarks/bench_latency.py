"""From a file being written to user code running, on a real Airflow and beside Dagster's real daemon."""

import contextlib
import json
import random
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from os import environ
from pathlib import Path

from tests.benchmarks.measure import Row
from tests.support.client import Airflow, Run
from tests.support.deployment import Deployment
from tests.support.servers import Server, until

LIVE = Path(__file__).with_name("live")
#: With no run queue, which would add up to 5 s.
DAGSTER_SETTINGS = """
telemetry: {enabled: false}
run_coordinator: {module: dagster._core.run_coordinator, class: DefaultRunCoordinator}
"""


@contextlib.contextmanager
def dagster_daemon(folder: Path) -> Iterator[None]:
    (folder / "dagster.yaml").write_text(DAGSTER_SETTINGS)
    env = {**environ, "DAGSTER_HOME": str(folder), "LATENCY_FOLDER": str(folder), "PYTHONDONTWRITEBYTECODE": ""}
    command = [Path(sys.executable).with_name("dagster-daemon"), "run", "-f", LIVE / "latency_dagster.py"]
    daemon = Server(command, folder / "dagster.log", env=env, cwd=folder)
    daemon.start()
    try:
        yield
    finally:
        try:
            daemon.check()
        finally:
            daemon.kill()


def drop(folder: Path, side: str, turn: int) -> tuple[float, float]:
    """Write a request, and return when that was and when the user's code ran."""
    answer = folder / f"{side}-{turn}.answer"
    (folder / side / f"{turn}.json").write_text(json.dumps({"answer_to": str(answer)}))
    written = time.time()
    return written, float(until(lambda: answer.exists() and answer.read_text(), f"{side} to run", 60, 0.1))


def rest(airflow: Airflow, pause: float) -> Run:
    """Wait until Airflow has nothing to do but wait, and return the run of the continuous DAG."""
    until(lambda: not airflow.runs("watcher", state=["queued", "running"]), "the watcher's run to end")
    waiting = until(
        lambda: [run for run in airflow.runs("continuous", state="running") if run.states().get("files") == "deferred"],
        "the sensor to defer",
    )
    time.sleep(pause)
    return waiting[0]


def run(quick: bool) -> Iterator[Row]:
    sides = ("watcher", "continuous", "dagster")
    seconds = defaultdict(list)
    noticed = []
    phase = random.Random(0)
    with tempfile.TemporaryDirectory(prefix="sensors-latency-") as scratch:
        folder = Path(scratch)
        for side in sides:
            (folder / side).mkdir()
        settings = {"scheduler.scheduler_idle_sleep_time": 0.05}
        with Deployment(settings=settings, env={"LATENCY_FOLDER": scratch}) as deployment, dagster_daemon(folder):
            airflow = deployment.client
            for dag_id in airflow.load(LIVE / "latency_dags.py"):
                airflow.unpause(dag_id)
            for turn in range(4 if quick else 16):
                for side in sides:
                    waiting = rest(airflow, 2 + phase.uniform(0, 5))  # at any moment of Dagster's 5 s cycle
                    written, ran = drop(folder, side, turn)
                    if turn:  # The first turn warms each side up.
                        seconds[side].append(ran - written)
                    if turn and side == "continuous":
                        noticed.append(min(t for t in waiting.trigger_times("files") if t > written) - written)
    median = {side: statistics.median(times) for side, times in seconds.items()}
    yield Row("Local file written to noticed", statistics.median(noticed) * 1000, limit=200)
    for side, way in (("watcher", "by watcher"), ("continuous", "@continuous and deferred")):
        yield Row(f"File written to user code running, {way}", median[side] * 1000, median["dagster"] * 1000, 4)

"""From a file being written to user code running, beside Dagster's daemon. The case is a number of files."""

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

from tests.benchmarks.measure import HOMES, IN_HOMES, beside, deployed, going_on, header, line
from tests.support.client import Airflow
from tests.support.servers import Server, until

LIVE = Path(__file__).with_name("live")
#: The ways to run, each with its description and the states of its runs' sensors while it waits for a file.
WAYS = {
    "deferred": ("`@continuous` and deferred", ["deferred"]),
    "poke": ("`@continuous` in poke mode", ["running"]),
    "watcher": ("By watcher", []),
}
#: Seconds between two turns of Dagster's sensor daemon.
DAGSTER_CYCLE = 5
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
    answer = folder / f"{side}.answer"
    answer.unlink(missing_ok=True)
    (folder / side / f"{turn}.json").write_text(json.dumps({"answer_to": str(answer)}))
    written = time.time()
    return written, float(until(lambda: answer.exists() and answer.read_text(), f"{side} to run", every=0.1))


def rest(airflow: Airflow, dag_id: str, states: list[str]) -> None:
    """Wait until a DAG has nothing to do but wait for the next file."""

    def waits() -> bool:
        return [run.states().get("files") for run in airflow.runs(dag_id, state=["queued", "running"])] == states

    until(waits, f"{dag_id} to wait")


def ours(airflow: Airflow, folder: Path, way: str, turns: int) -> list[float]:
    seconds, phase = defaultdict(list), random.Random(0)
    dag_ids, (_, states) = [f"{way}_{home}" for home in HOMES], WAYS[way]
    for dag_id in dag_ids:
        airflow.unpause(dag_id)
    for turn in range(turns + 1):
        for dag_id in dag_ids:
            for each in dag_ids:
                rest(airflow, each, states)
            time.sleep(1 + phase.random())  # The file comes at any moment of the triggerer's cycle of 1 s.
            written, ran = drop(folder, dag_id, turn)
            seconds[dag_id].append(ran - written)
    return [statistics.median(each[1:]) for each in seconds.values()]  # The first turn warms each side up.


def dagster(folder: Path, turns: int) -> float:
    """The files come evenly over the daemon's cycle, or else the median would be a matter of luck."""
    seconds = []
    with dagster_daemon(folder):
        drop(folder, "dagster", turns)
        for turn in range(turns):
            time.sleep(DAGSTER_CYCLE * (turn + 0.5) / turns)
            written, ran = drop(folder, "dagster", turn)
            seconds.append(ran - written)
    return statistics.median(seconds)


def run(files: str) -> None:
    header("Way to run", "Dagster", *IN_HOMES)
    with tempfile.TemporaryDirectory() as scratch:
        folder, turns = Path(scratch), int(files)
        for side in "dagster", *(f"{way}_{home}" for way in WAYS for home in HOMES):
            (folder / side).mkdir()
        peer = dagster(folder, turns)
        settings = {"scheduler.scheduler_idle_sleep_time": 0.05}
        with deployed(settings=settings, env={"LATENCY_FOLDER": scratch}) as deployment:
            deployment.client.load(LIVE / "latency_dags.py")
            for way, (description, _) in WAYS.items():
                with going_on(description):
                    line(description, *beside(peer, *ours(deployment.client, folder, way, turns)))

"""What a story plays on: an Airflow, the examples' sample sources, and a way to tell what happens."""

import sys
from collections import defaultdict
from pathlib import Path
from urllib.parse import urlsplit

from tests.support import pixi
from tests.support.ahn import Publisher
from tests.support.client import Airflow, Run
from tests.support.servers import ROOT, free_port

EXAMPLES = ROOT / "example_dags"
sys.path.append(str(EXAMPLES / "plugins"))


def example_env(ahn_port: int | None = None) -> dict[str, str]:
    """Return what the examples need in the environment of the Airflow that runs them."""
    return {"AHN_URL": f"http://127.0.0.1:{ahn_port or free_port()}", **pixi.VARIABLES}


def say(text: str) -> None:
    print(text, flush=True)


def heading(text: str) -> None:
    say(f"\n{text}\n{'-' * len(text)}")


class Stage:
    def __init__(self, airflow: Airflow) -> None:
        self.airflow = airflow
        self.sales = airflow.home / "sales"
        (self.sales / "requests").mkdir(parents=True, exist_ok=True)
        #: By DAG: the runs shown so far, each as the states of its mapped tasks by their labels.
        self.shown: dict[str, list[dict[str, str]]] = defaultdict(list)

    def publisher(self) -> Publisher:
        return Publisher(port=urlsplit(self.airflow.env["AHN_URL"]).port)

    def status_samples(self):
        from status_samples import StatusSamples

        return StatusSamples(self.airflow.home / "status")

    def connect(self, connections: dict[str, dict]) -> None:
        for conn_id, fields in connections.items():
            self.airflow.add_connection(conn_id, **fields)

    def start(self, file: str | Path, dag_id: str) -> None:
        """Load a scheduled DAG and let it run."""
        self.airflow.load(file)
        self.airflow.unpause(dag_id)

    def show_next_run(self, dag_id: str, sensor: str, mapped: str, expected: str = "success") -> dict[str, str]:
        """Wait for the next run to end, and tell what its sensor found and how its mapped tasks ended."""
        run = self.airflow.wait_for_run(dag_id, len(self.shown[dag_id])).wait(expected)
        states = {str(task["rendered_map_index"]): task["state"] for task in run.tasks(mapped)}
        self.shown[dag_id].append(states)
        say(f"  Run {len(self.shown[dag_id])} of {dag_id}. The sensor: {last_line(run, sensor, 'delivering')}")
        for label, state in states.items():
            say(f"    {mapped}[{label}]: {state}")
        return states


def last_line(run: Run, task_id: str, containing: str, map_index: int = -1) -> str:
    return [line for line in run.log(task_id, map_index).splitlines() if containing in line][-1]

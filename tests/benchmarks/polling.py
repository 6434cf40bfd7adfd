"""Has a real task poll a sensor on request, so that a poll is timed with its storage but without a task's start."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from multiprocessing.connection import Listener
from typing import Any

from tests.benchmarks.live.polls import Result
from tests.benchmarks.measure import HOMES, interleaved
from tests.support.deployment import Deployment

_DAG_FILE = """
from airflow.sdk import DAG
from airflow_provider_sensors import {kind} as Sensor
from tests.benchmarks.live.polls import serve

shared = {{"first_run": "baseline", "chunk_size": 2500}}
with DAG("{dag_id}") as sensors:
    for name, arguments in {arguments!r}.items():
        for home, conn_id in {homes!r}.items():
            Sensor(task_id=f"{{name}}_{{home}}", cursor_conn_id=conn_id, **shared, **arguments)

with DAG("{dag_id}_polls", params={{"socket": ""}}):
    serve(sensors)
"""
Poll = Callable[..., Result]


class Sensors:
    """
    A DAG of sensors that is never run. Each sensor is declared once for each home, as ``NAME_HOME``.

    :param kind: The name of the sensors' class.
    :param arguments: The arguments of each sensor, by its name.
    """

    def __init__(self, deployment: Deployment, dag_id: str, kind: str, arguments: dict[str, dict[str, Any]]) -> None:
        self._airflow, self._postgres, self._dag_id = deployment.client, deployment.postgres, dag_id
        text = _DAG_FILE.format(dag_id=dag_id, kind=kind, arguments=arguments, homes=HOMES)
        (deployment.home / f"dags/{dag_id}.py").write_text(text)
        self._airflow.parsed(f"{dag_id}.py")

    def baseline(self, name: str) -> list[float]:
        """Have the sensor called ``name`` record its baseline. Return the seconds that this took in each home."""
        with self.tasks(name) as polls:
            nothing_delivered(*(results := [poll() for poll in polls]))
        self._postgres.sql("VACUUM ANALYZE")  # Autovacuum would otherwise start during a later measurement.
        return [each.seconds for each in results]

    @contextlib.contextmanager
    def tasks(self, name: str) -> Iterator[list[Poll]]:
        """Yield a function for each home that polls the sensor. Each has a new task, so its memory is its own."""
        with contextlib.ExitStack() as stack:
            yield [stack.enter_context(self._task(f"{name}_{home}")) for home in HOMES]

    @contextlib.contextmanager
    def _task(self, task_id: str) -> Iterator[Poll]:
        with tempfile.TemporaryDirectory() as folder, Listener(f"{folder}/socket") as listener:
            run = self._airflow.trigger(f"{self._dag_id}_polls", socket=listener.address)
            run.wait_for_task("serve", "running")
            with listener.accept() as connection:

                def poll(waiting: bool = False) -> Result:
                    connection.send((task_id, waiting))
                    try:
                        return connection.recv()
                    except EOFError:
                        raise AssertionError(run.wait("failed").log("serve")[-5_000:]) from None

                yield poll
                connection.send(None)


def nothing_delivered(*results: Result) -> None:
    assert not any(each.keys for each in results)


def idle(polls: list[Poll], rounds: int = 5) -> list[float]:
    """Time the polls of a sensor that goes on waiting. The first poll also records the outcomes of the last batch."""
    nothing_delivered(*(poll() for poll in polls))
    return interleaved(*(partial(poll, waiting=True) for poll in polls), rounds=rounds, check=nothing_delivered)

"""
A poll of a manifest, beside the whole tick of Dagster's daemon. A case is a number of entries.

Both keep their cursors on one PostgreSQL. Dagster's sensor runs in its code server, as in any deployment.
"""

import contextlib
import json
import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from dagster import DagsterInstance
from dagster._core.workspace.context import WorkspaceProcessContext
from dagster._core.workspace.load_target import PythonFileTarget
from dagster._daemon.sensor import execute_sensor_iteration

from tests.benchmarks.live.polls import Result
from tests.benchmarks.manifest import Published
from tests.benchmarks.measure import IN_HOMES, beside, deployed, duration, going_on, header, interleaved, line
from tests.benchmarks.polling import Poll, Sensors, nothing_delivered
from tests.support.http import Server
from tests.support.postgres import Postgres

DAGSTER_SENSOR = Path(__file__).parent / "live/manifest_dagster.py"
DAGSTER_SETTINGS = """
telemetry: {enabled: false}
run_coordinator: {module: dagster._core.run_coordinator, class: QueuedRunCoordinator}
"""


class Dagster(NamedTuple):
    tick: Callable[[], None]
    #: Takes the names out of the runs that ticks have queued.
    names: Callable[[], list[str]]


@contextlib.contextmanager
def dagster_on(postgres: Postgres, server: Server, count: int) -> Iterator[Dagster]:
    postgres.sql(f"create database dagster_{count}")
    url = f"{postgres.uri.replace('://', '+psycopg2://').rpartition('/')[0]}/dagster_{count}"
    settings = DAGSTER_SETTINGS + f"storage: {json.dumps({'postgres': {'postgres_url': url}})}"
    with (
        tempfile.TemporaryDirectory() as home,
        mock.patch.dict(os.environ, POLLS_MANIFEST=f"{server.url}/{count}", DAGSTER_GRPC_TIMEOUT_SECONDS="300"),
        mock.patch("dagster._daemon.sensor.is_under_min_interval", return_value=False),
    ):
        Path(home, "dagster.yaml").write_text(settings)
        target = PythonFileTarget(str(DAGSTER_SENSOR), None, home, None)
        with (
            DagsterInstance.from_config(home) as instance,
            WorkspaceProcessContext(instance, target, code_server_log_level="ERROR") as workspace,
        ):

            def tick() -> None:
                server.statuses.clear()
                errors = list(filter(None, execute_sensor_iteration(workspace, logging.getLogger(), None, None)))
                assert (errors, server.statuses) == ([], [200])

            def names() -> list[str]:
                for run in (runs := instance.get_runs()):
                    instance.delete_run(run.run_id)
                return sorted(name for run in runs for name in run.run_config["ops"]["work"]["config"]["names"])

            tick()
            yield Dagster(tick, names)


def race(polls: list[Poll], peer: Dagster, manifest: Published, changes: int, rounds: int) -> list[float]:
    def check(_: None, *results: Result) -> None:
        expected = manifest.changed if changes else []
        assert all(keys == expected for keys in [peer.names(), *(each.keys for each in results)])

    sides = [partial(poll, waiting=not changes) for poll in polls]
    before = partial(manifest.change, changes) if changes else lambda: None
    return interleaved(peer.tick, *sides, rounds=rounds, before=before, check=check)


def run(*cases: str) -> None:
    header("Poll", "Dagster", *IN_HOMES)
    with Server() as server, deployed() as deployment:
        arguments = {case: {"manifest": f"{server.url}/{case}"} for case in cases}
        sensors = Sensors(deployment, "manifests", "ChecksumDiffSensor", arguments)
        for count in map(int, cases):
            manifest, label = Published(server, count), f"{count:,} entries"
            with going_on(label):
                line(f"{label}, baseline", "", *map(duration, sensors.baseline(str(count))))
                with sensors.tasks(str(count)) as polls, dagster_on(deployment.postgres, server, count) as peer:
                    nothing_delivered(*(poll() for poll in polls))
                    for work, changes in {"unchanged": 0, "3 changed": 3, "1% changed": count // 100}.items():
                        with going_on(f"{label}, {work}"):
                            times = race(polls, peer, manifest, changes, rounds=5 if count < 1_000_000 else 1)
                            line(f"{label}, {work}", *beside(*times))

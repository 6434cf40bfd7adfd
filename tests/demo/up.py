"""Runs a local Airflow with the examples and their sample sources, until you press Ctrl-C."""

import argparse
import contextlib
import json
import os
import select
import shlex
import signal
import socket
import sys
from collections.abc import Iterator
from pathlib import Path

from tests.demo import pixi, sales
from tests.demo.stage import EXAMPLES, Stage, example_env, say
from tests.support.deployment import Deployment
from tests.support.postgres import Postgres
from tests.support.servers import ROOT

RUNNING = (
    "quickstart",
    "sales_report",
    "meter_readings",
    "ahn4_tiles",
    "ahn6_blocks",
    "status_sql",
    "find_scans",
    "process_scan",
)
#: Fixed, because a manifest at another address is another source.
AHN_PORT = 8765
GUIDE = """
Airflow is at {url}. Log in as admin ({passwords[admin]}) or viewer ({passwords[viewer]}).

Drop a request, and watch sales_report turn it into {sales}/reports/south.md:

    echo '{request}' > {sales}/requests/south.json

The README's DAG, quickstart, prints each JSON file in {home}/inbox.
meter_readings loads each CSV file of meter,kwh in {home}/meters/incoming.
A file in {home}/scans gets a run of process_scan, through a watcher.
Airflow's command line is {home}/airflow, as in `{home}/airflow sensors list`.
Trigger api_job, status_log, status_custom or pixi_s3 in the UI to see them wait.

Press Enter to release three AHN tiles and two blocks again, and to give those examples what they wait for.
Press Ctrl-C to stop. Delete {home} to start afresh.
"""


def write_command(deployment: Deployment) -> None:
    """Leave a script that runs ``airflow`` with this deployment's settings."""
    script = deployment.home / "airflow"
    script.touch(0o700)
    words = ["env", *map("=".join, deployment.client.env.items()), deployment.python, "-m", "airflow"]
    script.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')


def presses_of_enter(deployment: Deployment) -> Iterator[None]:
    """Go on for ever, input or not, unless a part of Airflow ends: that raises, with the end of its log."""
    inputs = [sys.stdin]
    while True:
        for server in deployment.servers.values():
            server.check()
        if select.select(inputs, [], [], 1)[0]:
            if sys.stdin.readline():
                yield
            else:
                inputs.clear()


@contextlib.contextmanager
def cursor_database(home: Path) -> Iterator[dict[str, str]]:
    """Run a PostgreSQL, and give the environment in which every sensor keeps its cursor there."""
    with Postgres(home / "cursors") as server:
        print(f"The cursors are in PostgreSQL, under the connection 'cursors': {server.uri}", flush=True)
        yield {"AIRFLOW_CONN_CURSORS": server.uri, "AIRFLOW__CHANGE_SENSORS__CURSOR_CONN_ID": "cursors"}


def serve(home: Path, port: int, env: dict[str, str]) -> None:
    settings = {"core.parallelism": 4, "dag_processor.min_file_process_interval": 30}
    with Deployment(
        database="sqlite", home=home, port=port, env=example_env(AHN_PORT) | env, settings=settings
    ) as deployment:
        airflow, stage = deployment.client, Stage(deployment.client)
        write_command(deployment)
        with stage.publisher() as ahn, stage.status_samples() as samples, pixi.unfinished_export(stage) as export:
            stage.connect(samples.connections)
            for folder in ("inbox", "scans", "meters/incoming"):
                (home / folder).mkdir(parents=True, exist_ok=True)
            (home / "meters/warehouse.db").touch()
            airflow.set_variable("inbox", home / "inbox")
            airflow.load(*sorted(EXAMPLES.glob("*.py")))
            for dag_id in RUNNING:
                airflow.unpause(dag_id)
            where = {"home": os.path.relpath(home), "sales": os.path.relpath(stage.sales)}
            say(GUIDE.format(url=airflow.url, passwords=airflow.passwords, request=json.dumps(sales.SOUTH), **where))
            for _ in presses_of_enter(deployment):
                samples.finish()
                export()
                say(f"Released {', '.join(ahn.rerelease_tiles() + ahn.rerelease_blocks())}.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.demo.up", description=__doc__)
    parser.add_argument("--port", type=int, default=8080)
    parser.add_argument("--home", type=Path, default=ROOT / ".airflow", help="kept from one start to the next")
    parser.add_argument("--postgres", action="store_true", help="keep cursors in a PostgreSQL, from this start on")
    arguments = parser.parse_args()
    try:
        socket.create_server(("127.0.0.1", arguments.port)).close()
    except OSError as error:
        parser.error(f'cannot use port {arguments.port} ({error.strerror}). Try make up ARGS="--port 8090".')
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    say("Starting Airflow.")
    home = arguments.home.absolute()
    in_postgres = arguments.postgres or (home / "cursors").exists()
    database = cursor_database(home) if in_postgres else contextlib.nullcontext({})
    with contextlib.suppress(KeyboardInterrupt), database as env:
        serve(home, arguments.port, env)


if __name__ == "__main__":
    main()

"""
Runs the benchmarks and prints one table.

Each ``bench_NAME.py`` here defines ``run(quick: bool)``, which yields ``Row`` objects. A wrong result fails the run;
a missed target is marked in the table.
"""

import argparse
import importlib
import logging
import os
import platform
import sys
from pathlib import Path

from tabulate import tabulate

import tests.conftest  # noqa: F401  A scratch Airflow home, and no telemetry.
from tests.benchmarks.measure import Row


def main() -> None:
    known = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description="Measure against the peers.")
    parser.add_argument("names", nargs="*", metavar="name", help=f"any of {', '.join(known)}; all by default")
    parser.add_argument("--quick", action="store_true", help="leave out the largest inputs")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(known):
        parser.error(f"no benchmark is called {', '.join(sorted(unknown))}")
    os.environ["AIRFLOW__LOGGING__LOGGING_LEVEL"] = "ERROR"
    logging.disable(logging.WARNING)
    rows: list[Row] = []
    for name in arguments.names or known:
        for row in importlib.import_module(f"tests.benchmarks.bench_{name}").run(arguments.quick):
            print(*filter(None, row.cells()), sep=" | ", file=sys.stderr)
            rows.append(row)
    print(f"\n{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}\n")
    print(tabulate([row.cells() for row in rows], ["Work", "Ours", "Peer", "Ratio", "Target", "Met"], "github"))
    print(f"\n{sum(not row.met for row in rows)} of {len(rows)} rows miss their target.")


main()

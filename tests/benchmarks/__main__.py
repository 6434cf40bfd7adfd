"""
Runs benchmarks, and prints each line of docs/performance.md as soon as it is measured.

A part is written NAME or NAME:CASE,CASE. The docstring of bench_NAME.py says what its cases are.
"""

import argparse
import importlib
import logging
import os
import platform
import signal
import sys
import time
from pathlib import Path

import structlog

import tests.conftest  # noqa: F401  A scratch Airflow home, and no telemetry.
from tests.benchmarks import measure

#: The most important come first. Together they take about 20 minutes on two cores.
DEFAULT_PARTS = [
    "manifests:100000,1400",
    "rows:100000,100000/uuid,1000000,1000000/uuid",
    "per_item:10000",
    "page:1000000",
    "pixi",
    "imports",
    "latency:5",
    "manifests:1000000",
    "per_item:100000",
]


def _stop(*_: object) -> None:
    raise measure.OutOfTime


def main() -> int:
    known = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", default=DEFAULT_PARTS, help=f"by default {' '.join(DEFAULT_PARTS)}")
    parser.add_argument("--minutes", type=int, default=7, help="give up a part after this long (default: 7)")
    arguments = parser.parse_args()
    if unknown := {part.partition(":")[0] for part in arguments.parts}.difference(known):
        parser.error(f"no benchmark is called {', '.join(sorted(unknown))}. Choose from {', '.join(known)}")
    os.environ.update(AIRFLOW__LOGGING__LOGGING_LEVEL="ERROR", RUNTIME__DLTHUB_TELEMETRY="false")
    os.environ["PROVIDERS__ENABLE_AIRFLOW_SECRETS"] = "false"  # dlt would ask Airflow's Variables for each setting.
    logging.disable(logging.WARNING)
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    signal.signal(signal.SIGALRM, _stop)
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    for part in arguments.parts:
        name, _, cases = part.partition(":")
        started = time.monotonic()
        print(f"\n## {part}, at a load average of {os.getloadavg()[0]:.1f}\n", flush=True)
        signal.alarm(arguments.minutes * 60)
        with measure.going_on(part, after=(Exception, measure.OutOfTime)):
            importlib.import_module(f"tests.benchmarks.bench_{name}").run(*filter(None, cases.split(",")))
        signal.alarm(0)
        print(f"\nThat took {time.monotonic() - started:.0f} s.", flush=True)
    return bool(measure.failures)


sys.exit(main())

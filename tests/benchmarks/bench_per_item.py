"""From new files to finished work with ``@task.per_item``, beside Dagster. A case is a number of files."""

import itertools
import json
import statistics
import tempfile
import time
from datetime import datetime
from pathlib import Path

import dagster

from tests.benchmarks.measure import HOMES, IN_HOMES, beside, deployed, going_on, header, line
from tests.support.client import Airflow

DAGS = Path(__file__).parent / "live/per_item_dags.py"
#: Dagster's rate is taken from this many files at most. More would take it many minutes.
PEER_FILES = 1_000


def write(folder: Path, count: int) -> Path:
    folder.mkdir()
    for n in range(count):
        (folder / f"{n:06}.json").write_text(json.dumps({"n": n}))
    return folder


def dagster_rate(folder: Path, count: int) -> float:
    """Return the files a second of its fastest way: one run with dynamic steps in one process, on its own SQLite."""
    write(folder, count)

    @dagster.op(out=dagster.DynamicOut())
    def files():
        for path in sorted(folder.iterdir()):
            yield dagster.DynamicOutput(json.loads(path.read_text()), mapping_key=path.stem)

    @dagster.op
    def work(request):
        return request["n"] * 2

    @dagster.job(resource_defs={"io_manager": dagster.mem_io_manager})
    def job():
        files().map(work)

    with dagster.instance_for_test(overrides={"telemetry": {"enabled": False}}) as instance:
        quiet = {"loggers": {"console": {"config": {"log_level": "ERROR"}}}}
        started = time.perf_counter()
        result = job.execute_in_process(instance=instance, run_config=quiet)
        seconds = time.perf_counter() - started
        assert sorted(result.output_for_node("work").values()) == [2 * n for n in range(count)]
    return count / seconds


def our_seconds(airflow: Airflow, dag_id: str, folder: Path, count: int) -> float:
    """Return the time from a run's queueing to its end, summed over the runs that ``max_bytes`` makes of the files."""
    seconds, values = 0.0, []
    while len(values) < count:
        run = airflow.trigger(dag_id, folder=folder).wait()
        values += [value for chunk in run.xcoms("work") for value in chunk]
        times = airflow.api("GET", run.path)
        queued, ended = (datetime.fromisoformat(times[name]) for name in ("queued_at", "end_date"))
        seconds += (ended - queued).total_seconds()
    assert sorted(values) == [2 * n for n in range(count)]
    return seconds


def run(*cases: str) -> None:
    header("Files", "Dagster", *IN_HOMES)
    with tempfile.TemporaryDirectory() as scratch, deployed(settings={"core.parallelism": 4}) as deployment:
        airflow, turns = deployment.client, itertools.count()
        airflow.load(DAGS)
        folders = {int(case): write(Path(scratch, case), int(case)) for case in cases}
        rate = dagster_rate(Path(scratch, "dagster"), min(PEER_FILES, max(folders)))
        for count, folder in folders.items():
            with going_on(f"{count:,} files"):
                rounds = [
                    [our_seconds(airflow, f"{home}_{turn}", folder, count) for home in HOMES]
                    for turn in itertools.islice(turns, 3 if PEER_FILES < count < 100_000 else 1)
                ]
                line(f"{count:,}", *beside(count / rate, *map(statistics.median, zip(*rounds, strict=True))))

"""One triggerer holding many waiting sensors of five kinds, ten of them on sources that hang."""

import argparse
import itertools
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil
from tabulate import tabulate

from tests.benchmarks.measure import Row
from tests.support import http
from tests.support.client import Run
from tests.support.deployment import Deployment
from tests.support.postgres import Postgres
from tests.support.servers import Server, until

KINDS = ("files", "manifest", "http", "log", "sql")
HUNG = [f"{kind}_{n}" for kind in ("manifest", "http") for n in range(5)]
INTERVAL = 10
BLOCKED = "async thread was blocked"


class Sources:
    def __init__(self, folder: Path, server: http.Server, postgres: Postgres, each: int) -> None:
        self.folder, self.routes, self.sql = folder, server.routes, postgres.sql
        self.sql(f"create table jobs as select id, 'busy' as state from generate_series(0, {each}) id")
        self.manifest = "".join(f"{n:032x}  tile_{n}.laz\n" for n in range(1400))
        for n in range(each):
            (folder / f"files_{n}").mkdir()
            for file in range(20):
                (folder / f"files_{n}/{file}.json").write_text("{}")
            (folder / f"log_{n}").write_text("state=busy\n")
            self.routes[f"/manifest_{n}"] = http.Answer(self.manifest, headers={"ETag": '"1"'})
            self.routes[f"/http_{n}"] = {"state": "busy"}

    def hang(self) -> None:
        self.routes |= {f"/{name}": http.Answer(delay=86400) for name in HUNG}

    def finish(self, n: int) -> None:
        """Give the sensor of each kind with this number what it waits for."""
        (self.folder / f"files_{n}/new.json").write_text("{}")
        with (self.folder / f"log_{n}").open("a") as log:
            log.write("state=done\n")
        self.routes[f"/manifest_{n}"] = self.manifest + f"{0:032x}  new.laz\n"
        self.routes[f"/http_{n}"] = {"state": "done"}
        self.sql("update jobs set state = 'done' where id = %s", [n])


def usage(triggerer: Server) -> tuple[float, float, float]:
    """Return the time, and the CPU seconds and megabytes of the triggerer's processes."""
    family: list[psutil.Process] = [triggerer.process, *triggerer.process.children(recursive=True)]
    cpu = sum(sum(process.cpu_times()[:2]) for process in family)
    return time.time(), cpu, sum(process.memory_info().rss for process in family) / 1e6


def observe(triggerer: Server, run: Run, seconds: float) -> Iterator[Row]:
    blocked_before = triggerer.log.read_text().count(BLOCKED)
    samples = [usage(triggerer)]
    for _ in range(2):
        time.sleep(seconds / 2)
        samples.append(usage(triggerer))
    (start, _, first_mb), (end, _, last_mb) = samples[0], samples[-1]
    late = []
    states = run.states()
    assert set(states.values()) == {"deferred"}, run.report()
    for task_id in states.keys() - set(HUNG):
        looks = [start, *(t for t in run.trigger_times(task_id) if start < t < end), end]
        late += [max(after - before - INTERVAL, 0) * 1000 for before, after in itertools.pairwise(looks)]
    yield Row("Blocked-loop warnings while the sensors arrived", blocked_before, unit="")
    yield Row(
        "Blocked-loop warnings since", triggerer.log.read_text().count(BLOCKED) - blocked_before, unit="", limit=0
    )
    yield Row("Lateness of the other sensors' looks, median", statistics.median(late))
    yield Row("Lateness, 99th percentile", statistics.quantiles(late, n=100, method="inclusive")[-1])
    yield Row("Lateness, worst", max(late), limit=INTERVAL * 1000 / 4)
    for half, (before, after) in zip(("first", "second"), itertools.pairwise(samples), strict=True):
        yield Row(f"CPU, {half} half", 100 * (after[1] - before[1]) / (after[0] - before[0]), unit="% of a core")
    yield Row("Memory at the start", first_mb, unit="MB")
    yield Row("Memory at the end", last_mb, unit="MB", limit=first_mb * 1.05)


def measure(folder: Path, each: int, seconds: float) -> list[Row]:
    with http.Server() as server, Postgres() as postgres:
        sources = Sources(folder, server, postgres, each)
        env = {"CROWD_FOLDER": folder, "CROWD_URL": server.url, "CROWD_EACH": each, "CROWD_INTERVAL": INTERVAL}
        env = {name: str(value) for name, value in env.items()} | {"AIRFLOW_CONN_CROWD": postgres.uri}
        with Deployment(workers=2, env=env, settings={"core.parallelism": 3}) as deployment:
            deployment.client.load(Path(__file__).parent / "live/crowd_dags.py")
            run = deployment.client.trigger("crowd")
            print(f"Starting {5 * each} sensors, at about one a second", file=sys.stderr)
            settled = {"deferred", "failed"}
            until(lambda: set(run.states().values()) <= settled, "all to defer", timeout=120 + 25 * each, every=10)
            sources.hang()
            time.sleep(2 * INTERVAL)
            print(f"Watching them for {seconds:g} s", file=sys.stderr)
            rows = list(observe(deployment.servers["triggerer"], run, seconds))
            sources.finish(each - 1)
            for kind in KINDS:
                run.wait_for_task(f"{kind}_{each - 1}", "success", timeout=60)
            return rows


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.triggerer", description=__doc__)
    parser.add_argument("--sensors", type=int, default=500, help="at least 30")
    parser.add_argument("--minutes", type=float, default=10)
    arguments = parser.parse_args()
    if arguments.sensors < 30:
        parser.error("--sensors must be at least 30")
    with tempfile.TemporaryDirectory(prefix="sensors-crowd-") as folder:
        rows = measure(Path(folder), arguments.sensors // len(KINDS), arguments.minutes * 60)
    print(f"\n{arguments.sensors} sensors, {len(HUNG)} of them on hung sources, each looking every {INTERVAL} s\n")
    table = [
        [*row.cells()[:2], row.cells()[4], "" if row.limit is None else "yes" if row.met else "NO"] for row in rows
    ]
    print(tabulate(table, ["Measure", "Result", "Target", "Met"], "github"))
    return 0 if all(row.met for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())

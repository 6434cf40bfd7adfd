"""One triggerer holding many waiting sensors of five kinds, ten of them on sources that hang."""

import argparse
import itertools
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.benchmarks.measure import duration, header, line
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


def observe(triggerer: Server, run: Run, seconds: float) -> bool:
    """Print the table. Return whether the loop was never blocked, no poll was very late, and memory did not grow."""
    blocked_before = triggerer.log.read_text().count(BLOCKED)
    start, first_cpu, first_mb = usage(triggerer)
    time.sleep(seconds)
    end, last_cpu, last_mb = usage(triggerer)
    blocked = triggerer.log.read_text().count(BLOCKED) - blocked_before
    late = []
    states = run.states()
    assert set(states.values()) == {"deferred"}, run.report()
    for task_id in states.keys() - set(HUNG):
        polls = [start, *(t for t in run.trigger_times(task_id) if start < t < end), end]
        late += [max(after - before - INTERVAL, 0) for before, after in itertools.pairwise(polls)]
    header("Measure", "Result")
    line("Blocked-loop warnings, while the sensors arrived and since", f"{blocked_before} and {blocked}")
    line("Lateness of a poll, median and worst", f"{duration(statistics.median(late))} and {duration(max(late))}")
    line("CPU", f"{(last_cpu - first_cpu) / (end - start):.0%} of a core")
    line("Memory, at the start and at the end", f"{first_mb:.0f} MB and {last_mb:.0f} MB")
    return not blocked and max(late) <= INTERVAL / 4 and last_mb <= first_mb * 1.05


def measure(folder: Path, each: int, seconds: float) -> bool:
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
            is_sound = observe(deployment.servers["triggerer"], run, seconds)
            sources.finish(each - 1)
            for kind in KINDS:
                run.wait_for_task(f"{kind}_{each - 1}", "success", timeout=60)
            return is_sound


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.triggerer", description=__doc__)
    parser.add_argument("--sensors", type=int, default=500, help="at least 30")
    parser.add_argument("--minutes", type=float, default=10)
    arguments = parser.parse_args()
    if arguments.sensors < 30:
        parser.error("--sensors must be at least 30")
    with tempfile.TemporaryDirectory(prefix="sensors-crowd-") as folder:
        return 0 if measure(Path(folder), arguments.sensors // len(KINDS), arguments.minutes * 60) else 1


if __name__ == "__main__":
    sys.exit(main())

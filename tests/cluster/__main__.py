"""Keeps changes flowing into five DAGs on two Celery workers, breaks things, and checks what was processed."""

import argparse
import shutil
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

from tests.cluster.cluster import Cluster, running_cluster
from tests.cluster.faults import FAULTS, Missed, aim
from tests.cluster.sources import ARCHIVING_DAG, DAGS
from tests.cluster.verdict import Verdict

STARTED = time.monotonic()


def say(text: str) -> None:
    minutes, seconds = divmod(int(time.monotonic() - STARTED), 60)
    print(f"{minutes:2}:{seconds:02}  {text}", flush=True)


def inflict(cluster: Cluster, faults: list, changes: int, seed: int) -> None:
    # 16 faults over 5 DAGs: in each round, every fault meets another DAG.
    plan = [(fault, aim(fault, turn)) for turn, fault in enumerate(faults, seed)]
    for fault, dag in plan:
        cluster.journal.add("planned", name=fault.__name__, dag=dag)
    cluster.catch_up(*DAGS)
    with cluster.flow():
        for fault, dag in plan:
            told = fault.__name__.replace("_", " ") + (f" ({dag})" if dag else "")
            try:
                fault(cluster, dag)
                cluster.journal.add("fault", name=fault.__name__, dag=dag)
                say(told)
            except Missed as miss:
                say(f"{told} MISSED: {miss}")
            cluster.wait(cluster.deployment.healthy, "Airflow to recover")
        cluster.wait(lambda: cluster.sources.written >= changes, f"{changes} changes")
    say("No more changes: what is pending must now arrive by itself")
    cluster.catch_up(*DAGS)
    cluster.wait(lambda: not any((cluster.folder / ARCHIVING_DAG).iterdir()), "the inbox to be archived")
    time.sleep(20)  # for a late repeat to show


def report(verdict: Verdict) -> bool:
    events = verdict.events
    changes = sum(len(event["versions"]) for event in events["written"])
    unsuccessful = sum(not handling.done for handling in verdict.handlings)
    print(f"\n{changes:,} changes to {len(verdict.written):,} keys, {len(events['fault'])} faults")
    print(f"{len(verdict.deliveries):,} runs, {len(events['started']):,} tasks that process items")
    print(f"{len(verdict.handlings):,} items delivered, {unsuccessful:,} of them to tasks that did not succeed")
    revived = Counter(event["server"] for event in events["revived"])
    print(f"Servers that ended by themselves, and were started again: {dict(revived) or 'none'}\n")
    violations = verdict.violations()
    for promise, cases in violations.items():
        print(f"{len(cases):5} {promise}", *(f"\n        {case}" for case in cases[:5]))
    return not any(violations.values())


def main() -> int:
    named = {fault.__name__: fault for fault in FAULTS}
    parser = argparse.ArgumentParser(prog="python -m tests.cluster", description=__doc__)
    parser.add_argument("faults", nargs="*", metavar="fault", help=f"any of {', '.join(named)}; all by default")
    parser.add_argument("--long", action="store_true", help="three rounds of faults, and at least 2,000 changes")
    parser.add_argument("--seed", type=int, default=0, help="chooses the changes, and which DAG each fault meets")
    arguments = parser.parse_args()
    if unknown := set(arguments.faults) - set(named):
        parser.error(f"no fault is called {', '.join(sorted(unknown))}")
    faults = [named[name] for name in arguments.faults or named] * (3 if arguments.long else 1)
    folder = Path(tempfile.mkdtemp(prefix="sensors-cluster-"))
    print(f"The journal and Airflow's logs are in {folder}, which is kept if the check fails.")
    passed = False
    with running_cluster(folder, arguments.seed) as cluster:
        say("The cluster is up")
        try:
            inflict(cluster, faults, 2000 if arguments.long else 0, arguments.seed)
            passed = True
        except Exception:
            traceback.print_exc()
        passed &= report(cluster.verdict())
        if not passed:
            cluster.dump()
    say("Passed" if passed else "FAILED")
    if passed:
        shutil.rmtree(folder)
    return 0 if passed else 1


sys.exit(main())

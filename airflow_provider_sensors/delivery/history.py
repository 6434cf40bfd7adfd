"""
Closes deliveries, and reopens a closed delivery as a replay when a user has cleared or marked its tasks.

Airflow reports no clear. So the cursor watches the latest runs that left items unfinished, by storing how many of their
task instances are failed, upstream_failed or skipped. Polls and triggers count again, and another number means that a
user has stepped in. A cleared task goes unnoticed if its run is not watched, or if the number is the same again by the
next count.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable

from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.model import CLOSED, REPLAY, Delivery, Unfinished
from airflow_provider_sensors.delivery import retention
from airflow_provider_sensors.delivery.runs import Runs

#: The most runs that a cursor watches. The oldest are dropped first.
WATCHED_RUNS = 200


def close(cursor: Cursor, delivery: Delivery, now: float) -> None:
    """Close an open delivery, and delete the closed deliveries that are past the limits of ``retention.py``."""
    cursor.open_deliveries.remove(delivery)
    delivery.state, delivery.closed_at, delivery.open_count = CLOSED, now, 0
    delivery.check_at, delivery.recorded = None, []
    cursor.update([delivery])
    retention.prune(cursor, now)


def reopen(cursor: Cursor, delivery: Delivery) -> None:
    """Reopen a closed delivery as a replay, which keeps its keys from other runs. An open delivery stays as it is."""
    if delivery.state == CLOSED:
        cursor.open_deliveries.append(delivery)
        as_replay(cursor, delivery)


def as_replay(cursor: Cursor, delivery: Delivery) -> None:
    """Turn an open delivery into a replay, which can finish its items but counts no attempt for them."""
    delivery.state, delivery.open_count = REPLAY, delivery.count
    cursor.update([delivery])


def watch(cursor: Cursor, delivery: Delivery, run_ids: list[tuple[str, str]], runs: Runs) -> None:
    """Replace the runs that are watched for ``delivery``. Each is a DAG id and a run id, and [] ends the watch."""
    watched = [each for each in cursor.state.unfinished if each.delivery != delivery.id]
    if latest := run_ids[-WATCHED_RUNS:]:
        watched.append(Unfinished(delivery.id, latest, _count_unsuccessful(latest, runs)))
    while sum(len(each.runs) for each in watched) > WATCHED_RUNS:
        watched.pop(0)
    cursor.state.unfinished = watched


def is_any_cleared(watched: list[Unfinished], runs: Runs) -> bool:
    """Say whether the total of unsuccessful task instances in the watched runs differs from the stored total."""
    all_runs = (run for each in watched for run in each.runs)
    return _count_unsuccessful(all_runs, runs) != sum(each.count for each in watched)


def reopen_cleared(cursor: Cursor, runs: Runs, is_own: Callable[[Delivery], bool]) -> None:
    """
    Open the deliveries in which a task has been cleared or marked since they were closed.

    :param is_own: Says whether a delivery is the polling run's own. The poll opens that one when it repeats its batch.
    """
    state = cursor.state
    if not is_any_cleared(state.unfinished, runs):
        return
    cleared = [each.delivery for each in state.unfinished if is_any_cleared([each], runs)]
    state.unfinished = [each for each in state.unfinished if each.delivery not in cleared]
    # A deleted run's id can be used again. The new run then says nothing about the earlier delivery.
    latest_of_its_run = """id IN :ids AND state = 'closed' AND NOT EXISTS (
        SELECT 1 FROM deliveries AS later
        WHERE later.cursor_id = :cursor AND later.at > deliveries.at
            AND later.dag_id = deliveries.dag_id AND later.run_id = deliveries.run_id
    ) ORDER BY at"""
    for delivery in cursor.select(Delivery, latest_of_its_run, ids=cleared):
        if not is_own(delivery):
            reopen(cursor, delivery)


def _count_unsuccessful(run_ids: Iterable[tuple[str, str]], runs: Runs) -> int:
    by_dag = defaultdict(list)
    for dag_id, run_id in run_ids:
        by_dag[dag_id].append(run_id)
    return sum(runs.count_unsuccessful(dag_id, of_dag) for dag_id, of_dag in by_dag.items())

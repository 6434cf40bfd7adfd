"""The faults. Each one returns only when it has seen that it hit. Otherwise it raises ``Missed``, or times out."""

import contextlib
import queue
import re
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import requests

from tests.cluster.cluster import PATIENCE, Cluster
from tests.cluster.sources import ARCHIVING_DAG, DAGS, IN_POSTGRES, ITEM_DAG, MANIFEST_DAG, sensor_dag
from tests.support.client import Run


class Missed(Exception):
    """A fault was inflicted, but not on what it aimed at."""


@contextlib.contextmanager
def task_in_flight(cluster: Cluster, dag: str) -> Iterator[dict[str, Any]]:
    """Keep one task running until the block ends or the fault kills it, and yield its "started" event."""
    since = time.time()
    (cluster.folder / f"{dag}.gate").touch()
    cluster.sources.burst(dag)
    try:
        task = cluster.wait(lambda: cluster.journal.read("started", since, dag=dag, held=True), f"a task of {dag}")[0]
        if not cluster.worker_of(task["pid"]):
            raise Missed("the task was gone before the fault")
        yield task
        if cluster.journal.read("ended", execution=task["execution"]):
            raise Missed("the task ran to its end")
    finally:
        (cluster.folder / f"{dag}.held").unlink(missing_ok=True)


def _running_sensor(cluster: Cluster, dag: str) -> tuple[str, str] | None:
    """Return the worker and the run of the DAG's sensor, if it is running."""
    query = """select pid, run_id from task_instance
               where working_set and (dag_id, task_id, state) = (%s, 'sensor', 'running') and pid is not null"""
    return next(((worker, run) for pid, run in cluster.sql(query, [dag]) if (worker := cluster.worker_of(pid))), None)


def kill_worker_while_a_poke_reads(cluster: Cluster, _: str | None) -> None:
    victims: queue.Queue[tuple[str, str]] = queue.Queue()
    killed = threading.Event()

    def hold_the_answer() -> None:
        if victim := _running_sensor(cluster, MANIFEST_DAG):
            victims.put(victim)
            killed.wait(30)

    cluster.sources.on_read = hold_the_answer
    worker, run = victims.get(timeout=PATIENCE)
    cluster.kill(worker)
    cluster.sources.on_read = lambda: None
    killed.set()
    if Run(cluster.airflow, MANIFEST_DAG, run).states()["sensor"] not in ("running", "failed"):
        raise Missed("the poke ran to its end")


def kill_worker_as_a_poke_commits(cluster: Cluster, dag: str) -> None:
    """Strike just after a sensor has written its cursor, and before Airflow has its batch."""

    def cut_short() -> bool:
        run = _kill_a_committing_sensor(cluster, dag)
        ended = "select 1 from task_instance where (dag_id, run_id, task_id, state) = (%s, %s, 'sensor', 'success')"
        return not cluster.sql(ended, [sensor_dag(dag), run]) and run in cluster.open_deliveries(sensor_dag(dag))

    cluster.wait(cut_short, f"a kill between the commit and the success of a poke of {dag}")


def _kill_a_committing_sensor(cluster: Cluster, dag: str) -> str:
    cluster.sources.burst(dag)

    def victim() -> tuple[str, str] | None:
        running = _running_sensor(cluster, sensor_dag(dag))
        return running if running and running[1] in cluster.open_deliveries(sensor_dag(dag)) else None

    worker, run = cluster.wait(victim, f"a poke of {dag}", every=0.01)
    cluster.kill(worker)
    return run


def kill_worker_in_a_mapped_task(cluster: Cluster, dag: str) -> None:
    with task_in_flight(cluster, dag) as task:
        cluster.kill(cluster.worker_of(task["pid"]))
        _wait_for_end(cluster, task)


def kill_the_triggerer(cluster: Cluster, _: str | None) -> None:
    waiting = "select 1 from task_instance ti join trigger t on t.id = ti.trigger_id where t.triggerer_id is not null"
    cluster.wait(lambda: cluster.sql(waiting), "a deferred sensor")
    cluster.kill("triggerer")


def kill_the_scheduler(cluster: Cluster, dag: str) -> None:
    with task_in_flight(cluster, dag):
        cluster.kill("scheduler")


def restart_the_api_server(cluster: Cluster, dag: str) -> None:
    with task_in_flight(cluster, dag):
        cluster.kill("api-server")


def restart_postgresql(cluster: Cluster, dag: str) -> None:
    started = cluster.sql("select pg_postmaster_start_time()")
    with task_in_flight(cluster, dag):
        cluster.deployment.postgres.stop()
    time.sleep(5)
    cluster.deployment.postgres.start()
    if cluster.sql("select pg_postmaster_start_time()") == started:
        raise Missed("PostgreSQL went on")


def restart_the_cursors_database(cluster: Cluster, dag: str) -> None:
    """Keep it away while a task ends, and until a poll has missed it."""
    with task_in_flight(cluster, dag):
        cluster.cursors.stop()
    try:
        _wait_for_polls(cluster, {dag}, "cursor_conn_id")
    finally:
        cluster.cursors.start()


def overlap_writers(cluster: Cluster, dag: str) -> None:
    """Hold two polls of one sensor once they have opened its cursor, and then have both find the same changes."""
    marker, since = cluster.folder / f"{dag}.overlapping", time.time()

    def are_two_held() -> bool:
        held = cluster.journal.read("poll held", since, dag=dag)
        return len({event["run"] for event in held if cluster.worker_of(event["pid"])}) > 1

    marker.touch()
    try:
        cluster.airflow.parse_again(dag)
        cluster.sources.burst(dag)  # A deferred sensor goes to a worker.
        cluster.wait(are_two_held, f"two polls of {dag} at once")
        cluster.sources.burst(dag)
    finally:
        marker.unlink()
    cluster.wait(lambda: cluster.journal.read("conflict", since, dag=dag), f"a poll of {dag} to lose the race")
    cluster.airflow.parse_again(dag)


def overlap_writers_in_postgresql(cluster: Cluster, dag: str) -> None:
    overlap_writers(cluster, dag)


def overlap_runs(cluster: Cluster, dag: str) -> None:
    """Change the keys that one run holds, and keep it open until another run has delivered."""
    with task_in_flight(cluster, dag) as task:
        cluster.sources.change(dag, [item["key"] for item in task["items"]])
        since = time.time()
        cluster.airflow.trigger(sensor_dag(dag))
        cluster.sources.burst(dag)
        cluster.wait(lambda: cluster.journal.read("delivered", since, dag=dag), f"a second run of {dag}")
        if not cluster.worker_of(task["pid"]):
            raise Missed("the first run's task was gone before the second run had a batch")


def clear_a_finished_sensor(cluster: Cluster, dag: str) -> None:
    def recorded_run() -> str | None:
        """Find the latest successful run that a later sensor has seen the end of."""
        query = """select run_id from dag_run run where dag_id = %s and state = 'success'
                   and exists (select from task_instance where (dag_id, run_id, task_id, state)
                               = (run.dag_id, run.run_id, 'process', 'success'))
                   and end_date < (select max(start_date) from task_instance
                                   where (dag_id, task_id, state) = (run.dag_id, 'sensor', 'success'))
                   and clear_number = 0 order by end_date desc"""
        return next((run for (run,) in cluster.sql(query, [dag])), None)

    run = cluster.wait(recorded_run, f"a finished run of {dag}")
    since = time.time()
    cluster.journal.add("cleared", dag=dag, run=run, succeeded=cluster.succeeded(dag, run))
    Run(cluster.airflow, dag, run).clear("sensor")
    cluster.wait(lambda: cluster.journal.read("started", since, dag=dag, run=run), f"the replay of {run}")


def mark_a_run_failed(cluster: Cluster, dag: str) -> None:
    with task_in_flight(cluster, dag) as task:
        cluster.sources.change(dag, [task["items"][0]["key"]])
        Run(cluster.airflow, dag, task["run"]).mark("failed")
        _wait_for_end(cluster, task)


def delete_a_run_in_flight(cluster: Cluster, dag: str) -> None:
    with task_in_flight(cluster, dag) as task:
        run = Run(cluster.airflow, dag, task["run"])

        def deleted() -> bool:
            run.mark("queued")  # The API deletes no running run. This state leaves its tasks as they are.
            succeeded = cluster.succeeded(dag, run.run_id)
            try:
                run.delete()
            except requests.HTTPError as error:
                if error.response.status_code != 409:
                    raise
                return False
            cluster.journal.add("deleted", dag=dag, run=run.run_id, succeeded=succeeded)
            return True

        cluster.wait(deleted, f"{run.run_id} to be deleted")
        _wait_for_end(cluster, task)


def _wait_for_end(cluster: Cluster, task: dict[str, Any]) -> None:
    cluster.wait(lambda: not cluster.worker_of(task["pid"]), "Airflow to stop the task")


def take_the_sensor_out(cluster: Cluster, dag: str) -> None:
    """Take the sensor out of its DAG until Airflow deletes its asset's state."""
    query = "select distinct asset_id from asset_state_store where last_updated_by_dag_id = %s"
    [(asset,)] = cluster.wait(lambda: cluster.sql(query, [sensor_dag(dag)]), f"a poll of {dag}")
    marker = cluster.folder / f"{sensor_dag(dag)}.removed"
    marker.touch()
    cluster.airflow.parse_again(sensor_dag(dag))
    cluster.wait(lambda: not cluster.sql("select 1 from asset_state_store where asset_id = %s", [asset]), "the drop")
    marker.unlink()
    cluster.airflow.parse_again(sensor_dag(dag))
    cluster.catch_up(dag)


def take_the_sources_down(cluster: Cluster, _: str | None) -> None:
    """Keep the sources away, and then empty, until each sensor has met that."""
    for looks_empty, signs in (False, "does not exist"), (True, r"have vanished|\b0 tracked"):
        with cluster.sources.down(looks_empty=looks_empty):
            asked = threading.Event()
            cluster.sources.on_read = asked.set
            _wait_for_polls(cluster, set(DAGS) - {MANIFEST_DAG, ARCHIVING_DAG}, signs)
            cluster.wait(asked.is_set, "a request for the manifest")


def _wait_for_polls(cluster: Cluster, dags: set[str], signs: str) -> None:
    since = time.time() - 1

    def all_have_polled() -> bool:
        polls = {dag: cluster.last_poll(dag) for dag in dags}
        dags.difference_update(
            dag for dag, poll in polls.items() if poll["at"] > since and re.search(signs, poll["reason"])
        )
        return not dags

    try:
        cluster.wait(all_have_polled, f"polls that say {signs!r}")
    except TimeoutError:
        raise Missed(f"no poll of {', '.join(sorted(dags))} said {signs!r}") from None


FAULTS = (
    overlap_runs,
    clear_a_finished_sensor,
    kill_worker_while_a_poke_reads,
    mark_a_run_failed,
    kill_the_triggerer,
    delete_a_run_in_flight,
    kill_worker_as_a_poke_commits,
    kill_the_scheduler,
    take_the_sources_down,
    restart_the_api_server,
    take_the_sensor_out,
    restart_postgresql,
    kill_worker_in_a_mapped_task,
    overlap_writers,
    restart_the_cursors_database,
    overlap_writers_in_postgresql,
)
#: The DAGs that a fault can aim at, if not all. A cleared sensor starts no run of ``run_dag`` for a second time.
_TARGETS: dict[Callable[..., None], tuple[str | None, ...]] = {
    kill_worker_while_a_poke_reads: (MANIFEST_DAG,),
    clear_a_finished_sensor: tuple(dag for dag in DAGS if dag != ITEM_DAG),
    kill_the_triggerer: (None,),
    overlap_writers: ("poke",),
    overlap_writers_in_postgresql: ("reduce",),
    restart_the_cursors_database: IN_POSTGRES,
    take_the_sources_down: (None,),
}


def aim(fault: Callable[..., None], turn: int) -> str | None:
    """Return the DAG that ``fault`` meets in this turn; None if it meets all at once."""
    targets = _TARGETS.get(fault, DAGS)
    return targets[turn % len(targets)]

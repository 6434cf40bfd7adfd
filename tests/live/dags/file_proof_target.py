"""A DAG for ``run_dag`` that knows nothing of sensors. The name of a file tells its tasks what to do."""

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, task
from airflow.sdk.exceptions import AirflowSkipException


def name_in(dag_run):
    return dag_run.conf["partition_key"].removesuffix(".json")


@task.short_circuit
def should_poll_now(dag_run=None):
    return name_in(dag_run) != "closed"


@task.sensor(timeout=0, poke_interval=0, soft_fail=True)
def is_ready(dag_run=None):
    return name_in(dag_run) != "early"


@task.branch
def choose(dag_run=None):
    return "parts" if name_in(dag_run) in ("split", "empty") else "load"


@task
def load(dag_run=None):
    if name_in(dag_run) == "skips":
        raise AirflowSkipException
    if name_in(dag_run) == "fails":
        raise ValueError("bad header")


@task
def parts(dag_run=None):
    return [1, 2] if name_in(dag_run) == "split" else []


@task
def load_part(part):
    pass


with DAG("proof_target"):
    whole, split = load(), parts()
    should_poll_now() >> is_ready() >> choose() >> [whole, split]
    whole >> EmptyOperator(task_id="alert", trigger_rule="one_failed")
    load_part.expand(part=split)

"""DAGs whose tasks fail. Each sensor polls once, and skips if nothing is due. The back-off is the default one."""

from datetime import timedelta

from airflow.providers.standard.triggers.temporal import TimeDeltaTrigger
from airflow.sdk import DAG, BaseOperator, task, task_group

from airflow_provider_sensors import ChangeSensor, FileRequestSensor
from tests.live.hooks.scene import Scene, SceneHook


def tell(context):
    Scene(context["ti"].dag_id).note(f"alert {context['alert'].message}")


ONE_POLL = {"task_id": "sensor", "timeout": 0, "soft_fail": True, "on_alert": tell}


def sensor(dag, **options):
    return ChangeSensor(hook=SceneHook(dag.dag_id), **ONE_POLL | options)


@task
def load(item, ti):
    Scene(ti.dag_id).work("load", item["partition_key"])


with DAG("failures_refused") as dag:
    folder = Scene(dag.dag_id).folder
    files = FileRequestSensor(path=folder / "in", quarantine_to=folder / "bad", settle_time=0, **ONE_POLL)
    load.expand(item=files.output)

with DAG("failures_batch") as dag:

    @task
    def load_all(items, ti):
        if any(item["partition_key"] == "077" for item in items):
            raise ValueError("077 is bad")

    load_all(sensor(dag).output)

with DAG("failures_large") as dag:

    @task.per_item
    def fetch(item):
        return "x" * 270_000

    @task.per_item
    def measure(text):
        return len(text)

    measure.expand(text=fetch.expand(item=sensor(dag).output))

with DAG("failures_branch") as dag:

    @task.branch
    def choose():
        return "rest"

    (
        load.expand(item=sensor(dag, redelivery_delay=0).output)
        >> choose()
        >> [task(lambda: None, task_id=name)() for name in ("mail", "rest")]
    )


class Deferring(BaseOperator):
    def __init__(self, *, item, **kwargs):
        super().__init__(**kwargs)

    def execute(self, context):
        self.defer(trigger=TimeDeltaTrigger(timedelta(seconds=1)), method_name="resume")

    def resume(self, context, event):
        raise ValueError("the job has failed")


with DAG("failures_deferred") as dag:
    Deferring.partial(task_id="wait").expand(item=sensor(dag, max_attempts=1).output)

with DAG("failures_sender") as dag:
    sensor(dag, run_dag="failures_target")

with DAG("failures_target"):

    @task
    def load_one(dag_run):
        Scene("failures_sender").work("load", dag_run.conf["partition_key"])

    load_one()


@task_group
def passes(items):
    load.expand(item=items)


@task_group
def passes_of_one_item():
    @task
    def refine(dag_run):
        Scene("failures_loop_sender").work("refine", dag_run.conf["partition_key"])

    refine()


if hasattr(passes, "loop"):  # Airflow 3.4 brought loops.
    with DAG("failures_loop") as dag:
        passes.partial(items=sensor(dag).output).loop(max_iterations=2)

    with DAG("failures_loop_sender") as dag:
        sensor(dag, run_dag="failures_loop_target", max_attempts=1)

    with DAG("failures_loop_target"):
        passes_of_one_item.loop(max_iterations=2)

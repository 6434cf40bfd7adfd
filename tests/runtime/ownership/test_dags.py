"""How a task finds out whether a sensor of another DAG still exists."""

from types import SimpleNamespace

import pytest
from airflow.sdk.exceptions import AirflowRuntimeError, ErrorType
from airflow.sdk.execution_time.comms import ErrorResponse

from airflow_provider_sensors.common.errors import PassingFault
from airflow_provider_sensors.runtime.airflow_api import AirflowRuns
from airflow_provider_sensors.runtime.ownership.dags import TaskDags

#: It makes only the DAG that is asked for, as Airflow advises for files with many.
FILE = """
from airflow.sdk import DAG, BaseOperator, get_parsing_context
if get_parsing_context().dag_id in (None, "other"):
    with DAG("other") as dag:
        BaseOperator(task_id="sensor")
"""


def place(tmp_path, task_id="sensor", file="other.py", bundle="ours", status=None):
    def get_dag(dag_id):
        if status:
            raise AirflowRuntimeError(ErrorResponse(error=ErrorType.API_SERVER_ERROR, detail={"status_code": status}))
        name, relative = (bundle, file) if dag_id == "other" else ("ours", "mine.py")
        return SimpleNamespace(bundle_name=name, relative_fileloc=relative)

    task = SimpleNamespace(dag=SimpleNamespace(fileloc=str(tmp_path / "mine.py")))
    ti = SimpleNamespace(dag_id="mine", get_dag=get_dag, task=task)
    return TaskDags(ti).place_of("other", task_id)


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ({}, "elsewhere"),
        ({"file": "mine.py"}, "this file"),
        ({"file": "mine.py", "task_id": "removed"}, "left this file"),
        ({"file": "deleted.py"}, "nowhere"),
        ({"status": 404}, "nowhere"),
        ({"file": "other.py/in_a_zip.py"}, "elsewhere"),
        ({"file": "deleted.py", "bundle": "theirs"}, "elsewhere"),
    ],
)
def test_a_sensor_is_gone_only_if_its_file_or_airflow_shows_it(tmp_path, monkeypatch, case, expected):
    monkeypatch.setenv("_AIRFLOW_PARSING_CONTEXT_DAG_ID", "mine")
    (tmp_path / "mine.py").write_text(FILE)
    (tmp_path / "other.py").write_text(f"{FILE}open({str(tmp_path / 'imported')!r}, 'w')")
    assert place(tmp_path, **case) == expected
    assert not (tmp_path / "imported").exists()


def test_a_failed_request_is_no_answer(tmp_path):
    with pytest.raises(PassingFault):
        place(tmp_path, status=500)


def test_a_batch_is_found_although_a_stock_sensors_run_sorts_after_it(monkeypatch):
    results = {"scheduled__2026": None, "asset_triggered__2027": [{"run_key": "a"}]}
    monkeypatch.setattr(AirflowRuns, "count_tasks", lambda *_: 2)
    monkeypatch.setattr(AirflowRuns, "states_by_run", lambda *_: {run_id: {"s": "success"} for run_id in results})
    monkeypatch.setattr(AirflowRuns, "xcom", lambda _, task, key, index: results[task.run_id])
    assert TaskDags(None).has_delivered("dag", "s")
    del results["asset_triggered__2027"]
    assert not TaskDags(None).has_delivered("dag", "s")

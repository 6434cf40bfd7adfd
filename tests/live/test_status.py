import uuid

from tests.support.statuses import append


def test_mapped_status_sensors_defer_and_end_by_what_the_trigger_saw(airflow, tmp_path):
    airflow.load("status_mapped.py")
    append(tmp_path / "large.log", "".join(f"job {uuid.uuid4().hex} down\n" for _ in range(5000)))
    run = airflow.trigger("status_mapped", folder=tmp_path)
    for task in ("by_target[0]", "by_target[1]", "by_xcom[0]", "by_hook[0]", "large"):
        run.wait_for_task(task, "deferred")
    append(tmp_path / "app.log", "job a up\njob b down\n")
    append(tmp_path / "{{ 7 * 7 }}.log", "job c up\n")
    append(tmp_path / "large.log", "job d up\n")
    run.wait("failed")
    assert run.xcoms("large") == [[{"partition_key": "d", "status": "up"}]]
    assert "a worker makes the next poll" in run.log("large")
    assert run.xcoms("by_target") == [
        [{"partition_key": "a", "status": "up"}],
        [{"partition_key": "b", "status": "down"}],
    ]
    assert run.xcoms("by_xcom") == [[{"partition_key": "c", "status": "up"}]]
    assert [(task["state"], task["try_number"]) for task in run.tasks("by_hook")] == [("failed", 1)]
    assert "'b' is \"down\", which is a failure_status" in run.log("by_hook", 0)

def test_a_run_defers_resumes_and_maps(airflow, tmp_path):
    airflow.add_connection("smoke", "fs", extra={"path": "/"})
    assert airflow.load("smoke.py") == ["smoke"]
    run = airflow.trigger("smoke", folder=tmp_path)
    run.wait_for_task("wait", "deferred")
    (tmp_path / "go").touch()
    run.wait()
    assert run.states() == {"wait": "success", "double[0]": "success", "double[1]": "success"}
    assert run.xcoms("double") == [2, 4]
    assert "Doubling 2" in run.log("double", 1)


def test_the_provider_is_found(airflow):
    assert "airflow-provider-sensors" in [row["package_name"] for row in airflow.listed("providers", "providers")]

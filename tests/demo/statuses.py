"""The stories of the ``status_*.py`` examples."""

from tests.demo.stage import Stage, heading, say


def an_api_flag(stage: Stage) -> None:
    heading("Waiting until an API says that every instrument is calibrated")
    with stage.status_samples() as samples:
        stage.connect(samples.connections)
        stage.airflow.load("status_http.py")
        run = stage.airflow.trigger("status_http")
        run.wait_for_task("calibrated", "deferred")
        say(f"The API says {samples.instruments}, so the sensor waits, holding no worker.")
        samples.finish()
        say("The thermometer is ready.")
        readings = run.wait().xcoms("take_reading")
    assert readings == ["scale", "thermometer"]
    for instrument in readings:
        say(f"    take_reading[{instrument}]: success")


def a_table_a_log_and_a_hook_of_your_own(stage: Stage) -> None:
    airflow = stage.airflow
    with stage.status_samples() as samples:
        stage.connect(samples.connections)
        airflow.load("status_sql.py", "status_log.py", "status_custom.py")
        airflow.unpause("status_sql")
        log, printers = airflow.trigger("status_log"), airflow.trigger("status_custom")
        orders = airflow.wait_for_run("status_sql")
        orders.wait_for_task("paid", "deferred")
        printers.wait_for_task("printed[1]", "deferred")
        log.wait_for_task("exported", "up_for_reschedule")
        samples.finish()
        assert list(map(str, orders.wait().xcoms("ship"))) == ["1", "2"]  # The REST API reads "1" as JSON.
        airflow.pause("status_sql")
        assert log.wait().states() == {"exported": "success", "load": "success"}
        assert printers.wait().xcoms("printed") == [[{"partition_key": None, "status": "IDLE"}]] * 2

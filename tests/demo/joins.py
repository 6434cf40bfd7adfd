"""The stories of the two joins, and of many vendors in one configuration file."""

from pathlib import Path

from tests.demo.stage import Stage
from tests.support.servers import until


def put(file: Path, text: str = "1,2") -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def a_day_in_both_folders_is_one_item(stage: Stage) -> None:
    airflow, both = stage.airflow, ["orders/2027-01-04.csv", "payments/bank_2027-01-04.csv"]
    for name in *both, "orders/2027-01-05.csv":
        put(airflow.home / "drop" / name)
    airflow.set_variable("drop", airflow.home / "drop")
    stage.start("join_folders.py", "join_folders")
    assert airflow.wait_for_run("join_folders").wait().xcoms("reconcile") == [both]
    airflow.pause("join_folders")


def a_day_in_both_stores_gets_one_run(stage: Stage) -> None:
    airflow = stage.airflow
    stage.start("join_stores.py", "reconcile_day")
    for side, days in {"orders": ["2027-01-04", "2027-01-05"], "payments": ["2027-01-04"]}.items():
        assert not airflow.runs("reconcile_day")
        for day in days:
            put(airflow.home / f"{side}_inbox/{day}.csv")
        airflow.set_variable(f"{side}_inbox", airflow.home / f"{side}_inbox")
        airflow.unpause(f"find_{side}")
        airflow.wait_for_run(f"find_{side}").wait()
    assert airflow.wait_for_run("reconcile_day").wait().xcom("reconcile") == "reconciled 2027-01-04"
    # A correction in one store gets a run only once the other sensor has been asked to deliver the day again.
    put(airflow.home / "orders_inbox/2027-01-04.csv", "corrected")
    until(
        lambda: any(
            item["change"] == "modified"
            for run in airflow.runs("find_orders", state="success")
            for item in run.xcom("days") or ()
        ),
        "the correction's delivery",
    )
    assert len(airflow.runs("reconcile_day")) == 1
    airflow.cli("sensors", "retry", "find_payments", "days", "2027-01-04")
    assert airflow.wait_for_run("reconcile_day", 1).wait().xcom("reconcile") == "reconciled 2027-01-04"
    for side in "orders", "payments":
        airflow.pause(f"find_{side}")


def each_vendor_is_loaded(stage: Stage) -> None:
    airflow, vendors = stage.airflow, ["acme", "globex"]
    for vendor in vendors:
        put(airflow.home / "vendors" / vendor / "orders_1.json", "{}")
        stage.start("many_vendors.py", f"vendor_{vendor}")
    for vendor in vendors:
        assert airflow.wait_for_run(f"vendor_{vendor}").wait().xcoms("load") == ["loaded orders_1.json"]
        airflow.pause(f"vendor_{vendor}")

"""The story of ``sales_report.py``."""

import json

from tests.demo.stage import Stage, heading, last_line, say

DAG = "sales_report"
SOUTH = {
    "department": "South",
    "product": "Driftwood Denim Jacket",
    "start_date": "2024-01-01",
    "end_date": "2024-06-05",
}
NORTH = {"department": "North", "start_date": "2024-01-01", "end_date": "2024-03-31"}


def drop(stage: Stage, name: str, request: dict[str, str]) -> None:
    (stage.sales / "requests" / name).write_text(json.dumps(request))


def first_files(stage: Stage) -> None:
    heading("Request files become reports")
    say(f"Two requests are dropped. One is south.json:\n  {json.dumps(SOUTH)}")
    say("The other, north.json, is going to fail: a folder stands where its report should go.")
    drop(stage, "south.json", SOUTH)
    drop(stage, "north.json", NORTH)
    (stage.sales / "reports/north.md").mkdir(parents=True)
    stage.start("sales_report.py", DAG)
    assert stage.show_next_run(DAG, "requests", "report", "failed") == {"north.json": "failed", "south.json": "success"}
    (stage.sales / "reports/north.md").rmdir()
    report = (stage.sales / "reports/south.md").read_text()
    assert "| South | Driftwood Denim Jacket |" in report
    say(f"\n{report}\nThe folder is taken away. north.json is due again in about a minute.")


def a_changed_and_a_broken_file(stage: Stage) -> None:
    heading("A changed file runs again, and a broken one blocks nothing")
    say("south.json now asks for February alone. typo.json is new, and ends before it starts.")
    drop(stage, "typo.json", {**NORTH, "end_date": "2023-03-31"})
    drop(stage, "south.json", {**SOUTH, "start_date": "2024-02-01", "end_date": "2024-02-29"})
    while "south.json" not in stage.show_next_run(DAG, "requests", "report"):
        pass  # On a slow machine, north.json is back first.
    assert "2024-02-01 to 2024-02-29" in (stage.sales / "reports/south.md").read_text()
    rejection = last_line(stage.airflow.runs(DAG)[len(stage.shown[DAG]) - 1], "requests", "Rejected 'typo.json'")
    assert "end_date is before start_date" in rejection
    say(f"  {rejection}")


def the_failure_comes_back(stage: Stage) -> None:
    heading("What failed is delivered again, and nothing else")
    if not any("north.json" in run for run in stage.shown[DAG][1:]):
        stage.show_next_run(DAG, "requests", "report")
    stage.airflow.pause(DAG)
    assert sorted(name for run in stage.shown[DAG][1:] for name in run) == ["north.json", "south.json"]
    say(f"\n{(stage.sales / 'reports/north.md').read_text()}")

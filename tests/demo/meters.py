"""The story of ``meter_readings.py``."""

import json

from tests.demo.stage import Stage, heading, last_line, say
from tests.support.client import Run
from tests.support.servers import until

DAG = "meter_readings"


def drop(stage: Stage, name: str, kitchen: object, garage: object) -> None:
    (folder := stage.airflow.home / "meters/incoming").mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(f"meter,kwh\nkitchen,{kitchen}\ngarage,{garage}\n")


def _next_run(stage: Stage) -> Run:
    return stage.airflow.wait_for_run(DAG, len(stage.shown[DAG]))


def _show(stage: Stage) -> str:
    """Wait for the next run to end, tell how its steps went, and return its state."""
    run = _next_run(stage)
    until(lambda: run.state in ("success", "failed"), f"{DAG} to end", timeout=240, every=1)
    states = {}
    for task in (task for step in ("parse", "load", "add_up") for task in run.tasks(step)):
        label = f"[{task['rendered_map_index']}]" if task["map_index"] >= 0 else ""
        states[task["task_id"] + label] = task["state"].replace("upstream_failed", "did not run")
    stage.shown[DAG].append(states)
    say(f"  Run {len(stage.shown[DAG])}. " + "; ".join(f"{task}: {state}" for task, state in states.items()))
    return run.state


def _show_until(stage: Stage, words: str) -> str:
    """Tell of each run, up to the one whose sensor says ``words``. Return that line."""
    while True:
        run = _next_run(stage)
        until(lambda: words in run.log("files") or run.state in ("success", "failed"), words, timeout=240, every=1)  # noqa: B023
        if words in run.log("files"):
            return last_line(run, "files", words)
        _show(stage)
        assert len(stage.shown[DAG]) < 20, f"The sensor never says {words!r}."


def _totals(stage: Stage) -> list[str]:
    return (stage.airflow.home / "meters/totals.csv").read_text().split()[1:]


def an_outage(stage: Stage) -> None:
    heading("After an outage, the first success has the files that failed delivered again")
    say("Meter readings are parsed, loaded and added up. Two files are dropped while the warehouse is away.")
    drop(stage, "monday.csv", 1, 10)
    drop(stage, "tuesday.csv", 2, 20)
    stage.start("meter_readings.py", DAG)
    say(f"  The sensor: {_show_until(stage, '2 quarantined')}")
    say("Both have failed max_attempts times. No other file has succeeded meanwhile, so their quarantine is not final.")
    say("The warehouse comes back. One of them would be tried within an hour, but a new file arrives first.")
    (stage.airflow.home / "meters/warehouse.db").touch()
    drop(stage, "sunday.csv", 0, 0)
    assert [_show(stage), _show(stage)] == ["success", "success"]
    assert _totals(stage) == ["garage,30.0", "kitchen,3.0"]
    say(f"Nobody had to step in. totals.csv has {' and '.join(_totals(stage))}.")


def a_bad_file(stage: Stage) -> None:
    heading("A bad file is set aside, with its error, and the other goes on")
    say("wednesday.csv is sound. In thursday.csv, a reading is 'n/a'.")
    drop(stage, "thursday.csv", "n/a", 80)
    drop(stage, "wednesday.csv", 4, 40)
    _show_until(stage, "5 tracked, 1 quarantined")
    stage.airflow.pause(DAG)
    asked = ("sensors", "show", DAG, "files", "--search", ".csv", "--output", "json")
    keys = json.loads(stage.airflow.cli(*asked).stdout)["keys"]
    say("`airflow sensors show` tells how each has ended:")
    for row in keys:
        say(f"  {row['key']}: {row['state']}" + (f" ({row['why']})" if row["why"] else ""))
        if row["error"]:
            say(f"    {row['error']}")
    sound = dict.fromkeys(["sunday.csv", "monday.csv", "tuesday.csv", "wednesday.csv"], "done")
    assert {row["key"]: row["state"] for row in keys} == sound | {"thursday.csv": "quarantined"}
    assert "ValueError: could not convert string to float: 'n/a'" in json.dumps(keys)
    assert _totals(stage) == ["garage,70.0", "kitchen,7.0"]
    say(f"totals.csv has {' and '.join(_totals(stage))}. thursday.csv runs again when someone fixes it.")

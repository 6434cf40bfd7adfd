"""``airflow sensors`` in this process, from its arguments to its output."""

import io
import json
import stat

import pytest
from airflow.cli.cli_parser import get_parser

from tests.support.sources import DictHook

pytestmark = pytest.mark.both_homes
ERROR = "KeyError: 'amount'"


@pytest.fixture
def source():
    return dict.fromkeys(["bad", "good", "worse"], "1")


@pytest.fixture
def sensor(site, source):
    site.write(
        sales=(code := f"ChangeSensor(task_id='s', hook=DictHook({DictHook.of(source).name!r}), max_attempts=1)")
    )
    site.run("sales")
    site.finish("sales", {"bad": ERROR, "worse": "OSError: full"})
    return code


@pytest.fixture
def sensors(sensor, capsys):
    def sensors(*words, output="json"):
        args = get_parser().parse_args(["sensors", *map(str, words), "--output", output])
        capsys.readouterr()
        args.func(args)
        printed = capsys.readouterr()
        return json.loads(printed.out) if output == "json" else printed.out + printed.err

    return sensors


def test_list_show_and_preview_say_where_keys_stand(sensors, source, monkeypatch):
    monkeypatch.setenv("_AIRFLOW_PROCESS_CONTEXT", "server")  # A preview sets it, and this has it undone.
    [listed] = sensors("list")
    assert (listed["health"], listed["reason"]) == ("attention", "3 tracked, 2 quarantined")
    assert listed["last_look"].endswith("+00:00") and "deliveries" not in listed
    assert [(row["key"], row["error"]) for row in sensors("show", "sales", "s", "--error", ERROR)["keys"]] == [
        ("bad", ERROR)
    ]
    assert sensors("show", "sales", "s", "bad")["deliveries"][0]["error"] == ERROR
    for words in ["list"], ["show", "sales", "s"], ["show", "sales", "s", "bad"]:
        assert "amount" in sensors(*words, output="table")
    source["new"] = "1"
    assert [item["partition_key"] for item in sensors("preview", "sales", "s")["items"]] == ["new"]


def test_a_retry_is_held_to_its_dry_run(sensors, site):
    plan = sensors("retry", "sales", "s", "--quarantined", "--dry-run")
    assert plan["consequence"] == "2 unprocessed keys will be tried now."
    sensors("dismiss", "sales", "s", "worse")
    with pytest.raises(SystemExit, match="the keys have changed"):
        sensors("retry", "sales", "s", "--quarantined", "--confirmation", plan["confirmation"])
    assert sensors("retry", "sales", "s", "--error", ERROR)["changed"]
    assert site.run("sales") == ["bad"]


def test_a_reset_asks_again_if_its_consequence_has_changed(sensors, site, source, monkeypatch):
    class Answers:
        def readline(self):
            source["new"] = "1"
            site.run("sales")
            return "y\n"

    monkeypatch.setattr("sys.stdin", Answers())
    said = sensors("reset", "sales", "s", "--to", "reprocess", output="table")
    assert (
        "All 3 keys will be processed again. Proceed?" in said
        and "All 4 keys will be processed again. Proceed?" in said
    )


def test_a_cursor_is_exported_imported_adopted_and_deleted(sensors, site, sensor, tmp_path, monkeypatch):
    sensors("export", "sales", "s", file := tmp_path / "backup.sqlite")
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    with pytest.raises(SystemExit, match="File exists"):
        sensors("export", "sales", "s", file)
    site.write(renamed=sensor)
    monkeypatch.setattr("sys.stdin", io.StringIO("n\n"))
    with pytest.raises(SystemExit, match="Nothing was changed"):
        sensors("import", "renamed", "s", file)
    assert sensors("import", "renamed", "s", file, "--yes")["changed"]
    [orphan] = sensors("orphans")
    assert (orphan["dag_id"], orphan["quarantined"]) == ("sales", 2)
    sensors("adopt", "renamed", "s", orphan["cursor"])
    [replaced] = sensors("orphans")
    assert sensors("delete", replaced["cursor"], "--yes")["effect"] == "It has been deleted."
    assert (sensors("orphans"), site.run("renamed")) == ([], [])

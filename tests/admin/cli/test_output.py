import json

import pytest
import yaml

from airflow_provider_sensors.admin.cli.output import emit

ODD = ["[red]a[/red]", "[/x]", ":smile:", "1.10", "007"]


@pytest.mark.parametrize("output", ["table", "plain"])
@pytest.mark.parametrize("keys", [ODD, ["1.10", "1e3"]])
def test_keys_are_printed_as_they_are(capsys, output, keys):
    emit({"why": "a\x1b[2Jb\nc", "keys": [{"key": key} for key in keys], "none": []}, output)
    printed = capsys.readouterr().out
    assert printed.splitlines()[0] == r"why  a\x1b[2Jb\nc"
    assert printed.split()[-len(keys) :] == keys


@pytest.mark.parametrize(("output", "parse"), [("json", json.loads), ("yaml", yaml.safe_load)])
def test_structured_output_keeps_its_types(capsys, output, parse):
    emit(rows := [{"key": key, "count": 1, "at": None} for key in (*ODD, "a\x1b\n")], output)
    assert parse(capsys.readouterr().out) == rows

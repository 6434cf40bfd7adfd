"""The docs say what the examples and tests do, and their links lead somewhere."""

import json
import re
from pathlib import Path

import pytest
from airflow.sdk import DAG, task

from airflow_provider_sensors import Changes, Entry
from airflow_provider_sensors.testing import SensorHarness

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def lines(text):
    return "\n".join(line.strip() for line in text.splitlines() if line.strip())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets_stand_in_their_files_and_links_lead_somewhere(page):
    text = page.read_text()
    snippets = re.findall(r"<!-- from (\S+) -->\n```\w*\n(.*?)```", text, re.DOTALL)
    assert len(snippets) == text.count("\n<!-- from ")
    for file, snippet in snippets:
        assert lines(snippet) in lines((ROOT / file).read_text()), file
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub(r"(?s)```.*?```|`.*?`", "", text)):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}, target


def test_the_architecture_names_only_files_that_exist():
    named = re.findall(r"`([\w/]+(?:\.py|/))`", (ROOT / "docs/architecture.md").read_text())
    missing = [
        name for name in named if not any((top / name).exists() for top in (ROOT, ROOT / "airflow_provider_sensors"))
    ]
    assert named and not missing


def test_a_function_goes_on_from_its_position(tmp_path):
    @task.change_sensor
    def orders(log: str, position):
        with open(log, "rb") as file:
            file.seek(position or 0)
            lines = [line for line in file.readlines(1 << 20) if line.endswith(b"\n")]
        entries = {order["id"]: Entry(order["state"], order) for order in map(json.loads, lines)}
        return Changes(entries, (position or 0) + sum(map(len, lines)))

    with DAG("shop"):
        harness = SensorHarness(orders(str(log := tmp_path / "orders.jsonl")).operator)
    text = '{"id": 1, "state": "paid"}\n{"id": 2, "state": "paid"}\n'
    for written, expected in [(text[:-5], 1), (text, 2)]:
        log.write_text(written)
        assert [item["id"] for item in harness.poke()] == [expected]

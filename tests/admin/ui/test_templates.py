import html
import json
import re

from airflow_provider_sensors import ChangeSensor, Entry
from airflow_provider_sensors.admin import commands
from airflow_provider_sensors.admin.models import Preview
from tests.admin.conftest import set_head
from tests.admin.ui.rendered import listed, shown
from tests.support.operated import Operated
from tests.support.sources import DictHook

ODD = "\"><b>x</b> & 'y'\n{{ 7*7 }}#?"


def polled(source, **arguments):
    harness = Operated(ChangeSensor(task_id="sensor", hook=DictHook.of(source), **arguments))
    harness.poke()
    return harness


def test_outside_text_stays_text_and_a_button_names_its_key_exactly():
    harness = polled({ODD: "1", "torn": Entry(problem=ODD)}, max_attempts=1)
    harness.finish(failed=[ODD])
    harness.poke()
    for selection in ({}, {"key": ODD}, {"search": ODD}, {"key": ODD + "!"}, {"view": "grid"}):
        assert "<b>x" not in shown(harness, **selection)
    body = re.search(r'/dismiss" data-body="([^"]*)">Give up<', shown(harness))[1]
    assert json.loads(html.unescape(body)) == {"keys": [ODD]}


def test_a_key_of_the_baseline_can_be_run_again():
    assert ">Run again</button>" in shown(polled({"a/1": "1"}, first_run="baseline"), state="done")


def test_pages_cover_every_key_once():
    harness = polled(source := {f"{n:03}": "1" for n in range(150)}, max_items=70)
    texts = [shown(harness, page=page) for page in (1, 2, 3)]
    assert [key for text in texts for key in re.findall(r'class="key"[^>]*>(\d+)<', text)] == list(source)
    assert [bool(re.search('id="next"[^>]*disabled', text)) for text in texts] == [False, False, True]
    assert "101\u2013150 of 150" in texts[2] and "page=3" in shown(harness, page=9)


def test_a_retried_key_that_did_not_change_is_not_called_modified():
    harness = polled({"a": "1"}, first_run="baseline")
    commands.act(harness.seen(), "retry", ["a"])
    assert harness.poke()
    assert "<td>unchanged</td>" in shown(harness, key="a") and "unchanged; attempt 1" in shown(harness)


def test_one_failure_among_a_thousand_items_shows_in_the_timeline():
    harness = polled({str(n): "1" for n in range(1000)})
    harness.finish(failed=["7"])
    heights = dict(re.findall(r'<rect class="(failed|succeeded)"[^>]*height="([\d.]+)"', shown(harness)))
    assert float(heights["failed"]) >= 5 and sum(map(float, heights.values())) <= 100.1


def test_a_broken_sensor_comes_first_and_its_page_says_why():
    sound, broken = polled({}), polled({})
    set_head(broken, {"format": 99})
    assert re.findall(r'"health"><span class="badge (\w+)', listed(sound, broken)) == ["broken", "healthy"]
    assert "format 99" in shown(broken)


def test_what_is_overdue_comes_before_what_is_quarantined_and_says_since_when():
    failing = polled({"a": "1"}, max_attempts=1)
    failing.finish(failed=["a"])
    late = Operated(ChangeSensor(task_id="sensor", hook=DictHook.of({}), expect_every=3600))
    late.advance(-4.5 * 3600)
    late.poke()
    text = listed(polled({}), failing, late)
    assert text.index("Overdue for 3 h") < text.index("quarantined some") < text.index("Other sensors")


def test_a_preview_lists_its_first_items_as_text():
    items, rejected = [{"partition_key": ODD, "change": "added", "attempt": 1}], [{"key": "torn", "why": ODD}]
    preview = Preview(state="done", count=1500, items=items, rejected=rejected)
    text = shown(polled({}), preview, view="preview")
    assert text.count("&lt;b&gt;x") == 2 and "<b>x" not in text and "first of 1,500 items" in text

from pathlib import Path

import pytest

from airflow_provider_sensors import ChangeSensor, FileRequestSensor, StatusChangeSensor, StatusHook
from airflow_provider_sensors.admin import commands
from airflow_provider_sensors.admin.cli.reports import show
from airflow_provider_sensors.admin.errors import Unknown
from airflow_provider_sensors.admin.models import Filter
from tests.admin.ui.rendered import shown
from tests.support.operated import Operated
from tests.support.sources import DictHook

pytestmark = pytest.mark.both_homes


def stands(harness, key, **facts):
    (row,) = harness.told(key, **facts).states
    return row.key, row.state, row.why


def edit(tiles, old, new):
    manifest = Path(tiles.sensor.hook.manifest)
    manifest.write_text(manifest.read_text().replace(old, new))
    return tiles.poke()


@pytest.mark.parametrize("asked", ["new", "new.tif"])
def test_a_delivered_partition_is_found_by_its_key_or_by_any_name(tiles, asked):
    assert stands(tiles, asked) == ("new", "done", "added; its tasks succeeded")


@pytest.mark.parametrize("asked", ["old", "old.laz"])
def test_the_cursor_tells_the_partitions_of_a_baseline(tiles, asked):
    (row,) = tiles.told(asked).states
    assert (row.key, row.state, row.entries) == ("old", "done", ["old.laz"])


def test_a_file_that_the_sensor_has_archived_says_so(tmp_path):
    (tmp_path / "a.csv").write_text("1")
    sensor = FileRequestSensor(task_id="s", path=tmp_path, pattern="*.csv", settle_time=0, archive_to=tmp_path / "done")
    harness = Operated(sensor)
    assert harness.poke()
    harness.finish()
    harness.poke()
    assert stands(harness, "a.csv")[1:] == (
        "vanished",
        "archived or deleted; last delivered as added; its tasks succeeded",
    )


def test_a_partition_that_loses_one_entry_has_not_vanished(tiles):
    edit(tiles, f"{'c' * 32}  new.tif\n", "")
    assert stands(tiles, "new")[:2] == ("new", "done")
    assert stands(tiles, "new.tif")[:2] == ("new.tif", "vanished")


def test_an_entry_stands_where_its_partition_does(tiles):
    assert edit(tiles, "b" * 32, "d" * 32)
    assert stands(tiles, "new.tif")[:2] == ("new", "in_flight")


def test_a_dismissed_change_does_not_pass_for_the_one_that_was_delivered(harness, source):
    harness.sensor.max_items = 1
    source["good"] = "2"
    harness.poke()
    commands.act(harness.seen(), "dismiss", ["good"])
    harness.poke()
    assert harness.outcome("good") == "dismissed"


def test_a_key_whose_removal_was_delivered_has_vanished():
    source = dict.fromkeys("abc", "1")
    harness = Operated(ChangeSensor(task_id="sensor", hook=DictHook.of(source), changes="removed"))
    harness.poke()
    del source["a"]
    assert harness.poke()
    harness.finish()
    assert stands(harness, "a") == (
        "a",
        "vanished",
        "gone from the source; last delivered as removed; its tasks succeeded",
    )


def test_a_delivery_from_another_folder_says_nothing_of_this_one(tmp_path):
    for day in ("monday", "tuesday"):
        (tmp_path / day).mkdir()
    (tmp_path / "monday/a.json").write_text("{}")
    harness = Operated(FileRequestSensor(task_id="sensor", path=tmp_path / "monday"))
    assert harness.poke()
    harness.finish()
    harness.sensor = FileRequestSensor(task_id="sensor", path=tmp_path / "tuesday")
    harness.poke()
    _, state, why = stands(harness, "a.json")
    assert state == "vanished" and "in an earlier source" in why


class Orders(StatusHook):
    def get_status(self):
        return {"1042": "packing"}


def test_a_key_that_has_not_reached_its_target_shows_its_status():
    harness = Operated(StatusChangeSensor(task_id="sensor", hook=Orders(), target_status="shipped"))
    harness.poke()
    assert stands(harness, "1042")[2].startswith("its status is packing;")


def test_a_whole_path_gets_its_key_and_the_age_of_the_last_poll(harness):
    with pytest.raises(Unknown, match=r"Near matches: 'good'\. Its last poll was \d+ s ago"):
        harness.told("/srv/sales/requests/good")


def test_the_harness_the_command_line_and_the_page_name_the_real_outcome():
    source = {"baseline": "1", "no_delivery": "1"}
    sensor = ChangeSensor(task_id="s", hook=DictHook.of(source), first_run="baseline", changes="added", max_attempts=1)
    harness = Operated(sensor)
    harness.poke()
    source.update(succeeded="1", skipped="1", dismissed="1", no_delivery="2")
    harness.poke()
    harness.finish(failed=["dismissed"], skipped=["skipped"])
    assert harness.outcome("dismissed") == "quarantined"
    commands.act(harness.seen(), "dismiss", ["dismissed"])
    harness.poke()

    listed = show(harness.seen(), ["done"], Filter(), 50)["keys"]
    assert {row.key: row.outcome for row in listed} == {key: harness.outcome(key) for key in source}
    page = shown(harness, state="done")
    for key in source:
        assert harness.outcome(key) == key
        assert f'<span class="badge {key}"' in page

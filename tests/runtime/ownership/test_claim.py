"""Which cursor a sensor goes on with after an edit. tests/live/test_edits.py has the main cases on a real Airflow."""

import re

import pytest
from airflow.sdk import Asset
from airflow.sdk.exceptions import AirflowSkipException

from airflow_provider_sensors import FileRequestSensor
from airflow_provider_sensors.admin import commands
from airflow_provider_sensors.admin.errors import Refused, Unknown
from airflow_provider_sensors.admin.overview import overview
from airflow_provider_sensors.common.errors import CursorError
from airflow_provider_sensors.cursor.sensor_store import SensorId
from airflow_provider_sensors.runtime.airflow_stores import sensor_store
from airflow_provider_sensors.runtime.ownership.dags import TaskDags
from airflow_provider_sensors.runtime.ownership.owner import Ownership, open_store
from tests.support.modes import MODES
from tests.support.sources import DictHook
from tests.support.variables import JsonStore

pytestmark = pytest.mark.both_homes


def assert_goes_on(airflow, task_id, dag_id="dag"):
    assert list(airflow.look(task_id, dag_id)) == ["waiting"]
    with airflow.cursor() as cursor:
        assert cursor.column("SELECT key FROM items WHERE cursor_id = :cursor AND state = 'quarantined'") == ["bad"]


def assert_starts_afresh(airflow, task_id, dag_id="dag", entries=("old", "bad", "waiting")):
    assert set(airflow.look(task_id, dag_id)) == (set(entries) if airflow.first_run == "process" else set())


def offered(airflow, task_id, dag_id="dag"):
    """Return the cursors that a sensor names as it stops."""
    with pytest.raises(CursorError, match=f"airflow sensors reset {dag_id} {task_id} --to reprocess") as stop:
        airflow.look(task_id, dag_id)
    named = re.findall(rf"`airflow sensors adopt {dag_id} {task_id} (\w+)`", str(stop.value))
    assert overview(airflow.seen(task_id, dag_id)).reason == str(stop.value)  # The page makes its buttons of this.
    return named


def answer_afresh(airflow, task_id, dag_id="dag"):
    assert len(offered(airflow, task_id, dag_id)) == 1
    commands.reset(airflow.seen(task_id, dag_id), "reprocess" if airflow.first_run == "process" else "baseline")
    assert overview(airflow.seen(task_id, dag_id)).health != "broken"


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", ["renamed", "group.s"])
def test_a_renamed_sensor_goes_on(airflow, name):
    source, arguments = airflow.start()
    airflow.dags["dag"] = {name: arguments}
    assert_goes_on(airflow, name)
    source["new"] = "1"
    assert list(airflow.look(name)) == ["new"]
    assert airflow.owners().orphans() == []


def test_a_delivery_in_flight_under_the_old_name_is_waited_for_and_keeps_its_run_key(airflow):
    _, arguments = airflow.start()
    first, run_id = airflow.look("s", finish=False, max_attempts=5)["waiting"], airflow.run_id
    airflow.dags["dag"] = {"renamed": arguments | {"max_attempts": 5}}
    assert airflow.look("renamed") == {}
    airflow.finish(["waiting"], run_id)
    again = airflow.look("renamed")["waiting"]
    assert (again["run_key"], again["attempt"]) == (first["run_key"], 2)


def test_a_rename_within_a_run_gives_that_run_the_same_batch(airflow):
    source, arguments = airflow.start()
    batch, run_id = airflow.look("s", finish=False), airflow.run_id
    airflow.dags["dag"], source["new"] = {"renamed": arguments}, "1"
    assert airflow.look("renamed", clear=run_id) == batch
    assert list(airflow.look("renamed")) == ["new"]


def test_a_rename_can_be_taken_back(airflow):
    _, arguments = airflow.start()
    airflow.look("s")
    for name in "renamed", "s":
        airflow.dags["dag"] = {name: arguments}
        assert airflow.look(name) == {}
    assert airflow.owners().orphans() == []


def test_it_goes_on_when_its_asset_gains_a_uri_and_airflow_deletes_the_state(airflow):
    _, arguments = airflow.start(asset="inbox")
    arguments["asset"] = Asset("inbox", uri="s3://inbox")
    airflow.stores.assets.clear()
    assert_goes_on(airflow, "s")


def test_a_sensor_that_was_commented_out_goes_on_whatever_came_meanwhile(airflow):
    _, arguments = airflow.start()
    airflow.dags["dag"] = {"other": {"hook": DictHook.of({"x": "1"})}}
    airflow.stores.assets.clear()
    answer_afresh(airflow, "other")
    assert_starts_afresh(airflow, "other", entries="x")
    assert [(each.task_id, each.waiting) for each in airflow.owners().orphans()] == [("s", 1)]
    airflow.dags["dag"]["s"] = arguments
    assert_goes_on(airflow, "s")


def test_the_cursor_of_a_sensor_that_exists_is_not_taken(airflow):
    _, arguments = airflow.start()
    airflow.dags["dag"]["second"] = arguments
    assert_starts_afresh(airflow, "second")
    assert_goes_on(airflow, "s")


def test_like_sensors_that_move_into_a_group_are_asked_which_cursor_is_whose(airflow):
    _, arguments = airflow.start()
    airflow.dags["dag"]["t"] = arguments
    airflow.look("t")
    own = airflow.seen("t").store.tag.cursor
    airflow.dags["dag"] = {"group.t": arguments, "group.s": arguments}
    assert own in (cursors := offered(airflow, "group.t")) and len(cursors) == 2
    airflow.owners().adopt(airflow.seen("group.t"), own)
    assert airflow.look("group.t") == {}
    assert_goes_on(airflow, "group.s")


def test_one_cursor_for_two_new_sensors_stops_them(airflow):
    _, arguments = airflow.start()
    airflow.dags["dag"] = {"a": arguments, "b": arguments}
    (cursor,) = offered(airflow, "a")
    assert offered(airflow, "b") == [cursor]
    airflow.owners().adopt(airflow.seen("b"), cursor)
    assert_goes_on(airflow, "b")
    assert_starts_afresh(airflow, "a")


def test_a_templated_source_is_known_by_its_template(airflow):
    sources = [DictHook.of({}), DictHook.of({})]
    arguments = {"hook": DictHook("{{ params.name }}"), "first_run": "process", "max_items": 1}
    DictHook.sources[sources[0].name].update(a="1", b="1")
    for task_id, hook, key in ("s", sources[0], "a"), ("renamed", sources[1], "b"):
        airflow.dags["dag"] = {task_id: arguments}
        items = airflow.run(lambda name=task_id: airflow.sensor(name), context={"params": {"name": hook.name}})
        assert [item["partition_key"] for item in items] == [key]
        airflow.finish()


def test_a_source_id_carries_the_cursor_over_a_rename_with_other_arguments(airflow):
    source, arguments = airflow.start(source_id="orders")
    airflow.dags["dag"] = {"renamed": arguments | {"hook": DictHook.of(source)}}
    assert_goes_on(airflow, "renamed")


class Query(DictHook):
    def __init__(self, name, sql="", token=""):
        super().__init__(name)


def test_spelling_does_not_hide_a_renamed_sensor_and_a_selecting_value_tells_another(airflow):
    source, _ = airflow.start()
    name = airflow.dags["dag"]["s"]["hook"].name
    airflow.dags["dag"] = {"a": {"hook": Query(name, "select 1", "BTC"), "first_run": "process", "max_items": 1}}
    commands.reset(airflow.seen("a"), "reprocess")
    assert list(airflow.look("a")) == ["old"]
    airflow.dags["dag"] = {"b": {"hook": Query(name, "select 1", "ETH"), "first_run": "process"}}
    offered(airflow, "b")
    commands.reset(airflow.seen("b"), "reprocess")
    assert airflow.look("b").keys() == source.keys()
    airflow.dags["dag"] = {"c": {"hook": Query(name, "select\n  1", "BTC")}}
    assert list(airflow.look("c")) == ["bad", "waiting"]


def test_a_rename_with_an_edit_to_the_source_is_asked_about(airflow):
    source, arguments = airflow.start()
    source.update(dict.fromkeys("0123456789", "1"))
    airflow.look("s", max_items=10)
    arguments["hook"] = Query(arguments["hook"].name, "order by id")
    airflow.dags["dag"] = {"group.s": arguments}
    (cursor,) = offered(airflow, "group.s")
    assert offered(airflow, "group.s") == [cursor]
    airflow.owners().adopt(airflow.seen("group.s"), cursor)
    assert list(airflow.look("group.s")) == ["9"]


def test_a_sensor_that_replaces_another_asks_until_the_old_cursor_is_deleted(airflow):
    source, _ = airflow.start()
    airflow.dags["dag"] = {"other": {"hook": DictHook.of(dict.fromkeys(source, "2"))}}
    airflow.owners().delete(*offered(airflow, "other"))
    assert_starts_afresh(airflow, "other")


@pytest.mark.parametrize("template", ["{{ params.tenant }}", "{{ task.task_id }}"])
def test_a_new_sensor_of_a_loop_does_not_take_the_cursor_of_one_that_left_it(airflow, template):
    def look(tenant):
        airflow.dags["dag"] = {tenant: {"hook": DictHook(template), "params": {"tenant": tenant}, "max_items": 1}}
        context = {"params": {"tenant": tenant}, "task": {"task_id": tenant}}
        items = airflow.run(lambda: airflow.sensor(tenant, first_run="process"), context=context)
        airflow.finish()
        return [item["partition_key"] for item in items]

    DictHook.sources.update(north={"n1": "1", "n2": "1"}, south={"s1": "1"})
    assert look("north") == ["n1"]
    with pytest.raises(CursorError, match="To go on from north"):
        look("south")
    commands.reset(airflow.seen("south"), "reprocess")
    assert [look("south"), look("north")] == [["s1"], ["n2"]]


def test_another_pattern_in_the_same_folder_is_asked_about(airflow, tmp_path):
    airflow.dags["dag"] = {"json": {"hook": FileRequestSensor(task_id="s", path=tmp_path, pattern="*.json").hook}}
    airflow.look("json")
    airflow.dags["dag"] = {"yaml": {"hook": FileRequestSensor(task_id="s", path=tmp_path, pattern="*.yaml").hook}}
    assert len(offered(airflow, "yaml")) == 1


def test_sensors_that_swap_names_stop_until_one_command_swaps_their_cursors(airflow):
    (_, a), (_, b) = airflow.start("a"), airflow.start("b")
    airflow.dags["dag"] = {"a": b, "b": a}
    (theirs, own), back = offered(airflow, "a"), offered(airflow, "b")
    assert back == [own, theirs]
    assert airflow.owners().adopt(airflow.seen("a"), theirs).asked.endswith("give its own to b")
    assert airflow.look("a")["waiting"]["entries"] == [["waiting", None, "b"]]
    assert_goes_on(airflow, "b")


@pytest.mark.parametrize("first", ["s", "renamed"])
def test_a_new_sensor_under_the_name_of_a_renamed_one_stops_whichever_polls_first(airflow, first):
    _, arguments = airflow.start()
    airflow.dags["dag"] = {"renamed": arguments, "s": {"hook": DictHook.of({"x": "1"})}}
    (cursor,) = offered(airflow, first)
    airflow.owners().adopt(airflow.seen("renamed"), cursor)
    assert_goes_on(airflow, "renamed")


def test_a_sensor_may_keep_its_cursor_instead(airflow):
    airflow.start("a")
    source, arguments = airflow.start("b")
    airflow.dags["dag"] = {"a": arguments}
    source.clear()
    assert airflow.owners().adopt(airflow.seen("a"), offered(airflow, "a")[1]).asked == "keep its cursor"
    assert airflow.look("a")["waiting"]["entries"] == [["waiting", None, "a"]]


def test_named_assets_carry_cursors_over_a_swap_of_names(airflow):
    (_, a), (_, b) = airflow.start("a", asset="first"), airflow.start("b", asset="second")
    airflow.dags["dag"] = {"a": b, "b": a}
    assert_goes_on(airflow, "a")
    assert_goes_on(airflow, "b")
    assert airflow.owners().orphans() == []


@pytest.mark.parametrize("same_source", [False, True])
def test_an_asset_that_passes_to_another_sensor_leaves_the_cursor_with_the_first(airflow, same_source):
    source, arguments = airflow.start(asset="inbox")
    del arguments["asset"]
    hook = arguments["hook"] if same_source else DictHook.of({"x": "1"})
    airflow.dags["dag"]["other"] = {"hook": hook, "asset": "inbox", "first_run": "process"}
    assert list(airflow.look("other")) == list(source if same_source else "x")
    assert_goes_on(airflow, "s")


def test_a_rename_before_the_first_poll_after_a_users_choice_is_asked_about(airflow):
    airflow.dags["dag"] = {"s": (arguments := {"hook": DictHook.of({"x": "1"})})}
    commands.reset(airflow.seen("s"), "reprocess")
    airflow.dags["dag"] = {"renamed": arguments}
    assert len(offered(airflow, "renamed")) == 1


def test_a_named_asset_carries_the_cursor_into_a_renamed_dag_but_not_into_a_copy(airflow):
    _, arguments = airflow.start(asset="inbox")
    airflow.dags["new"] = {"t": arguments}
    with pytest.raises(CursorError, match=r"belongs to a sensor that may still exist\. To go on from s in dag"):
        airflow.look("t", "new")
    del airflow.dags["dag"]
    assert_goes_on(airflow, "t", "new")


@pytest.mark.parametrize("task_id", ["s", "renamed"])
def test_a_renamed_dag_stops_until_it_adopts(airflow, task_id):
    airflow.dags = {"new": {task_id: airflow.start()[1]}}
    (cursor,) = offered(airflow, task_id, "new")
    assert [each.cursor for each in airflow.owners().orphans()] == [cursor]
    airflow.owners().adopt(airflow.seen(task_id, "new"), cursor)
    assert_goes_on(airflow, task_id, "new")


@pytest.mark.parametrize("old_dag", ["gone", "there"])
@pytest.mark.parametrize(("dag_id", "task_id"), [("new", "s"), ("new_twin", "renamed")])
def test_a_renamed_dag_with_an_edit_to_the_source_is_told_by_its_task_id_or_its_file(airflow, dag_id, task_id, old_dag):
    source, arguments = airflow.start()
    source.update(dict.fromkeys("0123456789", "1"))
    airflow.look("s", max_items=10)
    airflow.dags[dag_id] = {task_id: arguments | {"hook": Query(arguments["hook"].name, "order by id")}}
    if old_dag == "there":
        assert_starts_afresh(airflow, task_id, dag_id, source)
        return
    del airflow.dags["dag"]
    airflow.owners().adopt(airflow.seen(task_id, dag_id), *offered(airflow, task_id, dag_id))
    assert list(airflow.look(task_id, dag_id)) == ["9"]


def test_an_unrelated_dag_that_was_deleted_does_not_stop_a_new_one(airflow):
    airflow.dags = {"new": {"t": {"hook": DictHook.of(airflow.start()[0])}}}
    assert_starts_afresh(airflow, "t", "new")


def test_a_copied_dag_stops_and_may_adopt_a_copy(airflow):
    airflow.dags["copy"] = {"s": airflow.start()[1]}
    assert "a copy" in airflow.owners().adopt(airflow.seen("s", "copy"), *offered(airflow, "s", "copy")).asked
    assert_goes_on(airflow, "s", "copy")
    assert_goes_on(airflow, "s")


@pytest.mark.parametrize(("to", "keys"), [("reprocess", {"old", "bad", "waiting"}), ("baseline", set())])
def test_a_reset_starts_afresh_and_leaves_the_other_cursor(airflow, to, keys):
    airflow.dags["copy"] = {"s": airflow.start()[1]}
    offered(airflow, "s", "copy")
    commands.reset(airflow.seen("s", "copy"), to)
    assert set(airflow.look("s", "copy")) == keys
    assert_goes_on(airflow, "s")


@pytest.mark.parametrize("dag_id", ["dag_twin", "other"])
def test_a_dag_may_share_a_source_with_another_but_is_asked_first_if_that_is_in_another_file(airflow, dag_id):
    airflow.dags[dag_id] = {"t": airflow.start()[1]}
    if dag_id == "other":
        answer_afresh(airflow, "t", dag_id)
    assert_starts_afresh(airflow, "t", dag_id)
    assert_goes_on(airflow, "s")


def test_a_renamed_dag_is_noticed_among_many_like_ones_of_its_file(airflow):
    sensors = {"s": {"hook": DictHook.of({"a": "1"})}}
    names = [f"tenant_{n}_twin" for n in range(12)]
    for name in names:
        airflow.dags[name] = sensors
        airflow.look("s", name)
    for name in names:
        airflow.dags = dict.fromkeys({*names, "new_twin"} - {name}, sensors)
        assert offered(airflow, "s", "new_twin") == [airflow.owners().orphans()[0].cursor]


def test_a_run_on_an_earlier_version_does_not_take_the_cursor_back(airflow):
    _, arguments = airflow.start()
    airflow.dags["dag"] = {"renamed": arguments}
    airflow.look("renamed")
    airflow.dags["dag"], airflow.bundle_version = {"s": arguments}, "earlier"
    with pytest.raises(AirflowSkipException, match="earlier version"):
        airflow.look("s")
    assert airflow.owners().orphans()[0].task_id == "renamed"


def test_a_task_that_still_waits_under_the_old_name_gives_way(airflow):
    _, arguments = airflow.start()
    airflow.look("s")
    waiting = Ownership(sensor := airflow.sensor("s"), open_store(sensor), TaskDags(None))
    waiting.open().close()
    airflow.dags["dag"] = {"renamed": arguments}
    assert airflow.look("renamed") == {}
    with pytest.raises(AirflowSkipException, match="gone to another sensor"):
        waiting.open()


def test_adopting_leaves_the_sensors_own_cursor_to_be_deleted(airflow):
    airflow.start("a"), airflow.start("b")
    del airflow.dags["dag"]["b"]
    (orphan,) = airflow.owners().orphans()
    airflow.owners().adopt(airflow.seen("a"), orphan.cursor)
    with pytest.raises(Refused, match="belongs to a in dag"):
        airflow.owners().delete(orphan.cursor)
    (left,) = airflow.owners().orphans()
    airflow.owners().delete(left.cursor)
    assert not [name for name in airflow.stores.variables.names("") if left.cursor in name]
    with pytest.raises(Unknown, match="no cursor"):
        airflow.owners().delete(left.cursor)


@pytest.mark.home("variables")
@pytest.mark.parametrize("kept", ["own", "imported"])
def test_a_cursor_that_comes_with_another_deployments_variables_stops_the_sensor(airflow, kept):
    source, _ = airflow.start()
    variables, imported = airflow.stores.variables, airflow.seen("s").store.tag.cursor
    exported = {name: variables.get(name) for name in variables.names("")}
    airflow.stores.variables = variables = JsonStore()
    commands.reset(airflow.seen("s"), "baseline")
    airflow.look("s")
    own, source["new"] = airflow.seen("s").store.tag.cursor, "1"
    for name, value in exported.items():
        variables.set(name, value)
    with pytest.raises(CursorError, match=f"adopt dag s {own}` \\(it has been using this one") as stop:
        airflow.look("s")
    assert f"adopt dag s {imported}`" in str(stop.value)
    airflow.owners().adopt(airflow.seen("s"), own if kept == "own" else imported)
    assert list(airflow.look("s")) == (["new"] if kept == "own" else ["waiting", "new"])
    assert [each.cursor for each in airflow.owners().orphans()] == [imported if kept == "own" else own]


@pytest.mark.home("variables")
def test_with_teams_a_trigger_reads_a_copy_that_a_poll_restores(airflow, monkeypatch):
    monkeypatch.setenv("AIRFLOW__CORE__MULTI_TEAM", "True")
    airflow.start()
    airflow.stores.assets.clear()
    airflow.look("s")
    airflow.stores.unreadable = True
    with sensor_store(SensorId("dag", "s", "cursor/dag/s"), in_trigger=True).open() as cursor:
        assert cursor.counts().quarantined == 1

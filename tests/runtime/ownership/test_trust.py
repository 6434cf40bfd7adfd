"""A cursor that is deleted, set back, edited or copied from outside is never replaced or trusted in silence."""

import pytest

from airflow_provider_sensors.admin import commands
from airflow_provider_sensors.common.errors import CursorError, DamagedCursor, SourceUnavailable
from airflow_provider_sensors.runtime.airflow_stores import TaskVariables
from tests.runtime.ownership.test_claim import assert_goes_on, assert_starts_afresh
from tests.support.modes import MODES
from tests.support.sources import DictHook


def delete(airflow, part=""):
    variables = airflow.stores.variables
    names = [name for name in variables.names("") if part in name]
    assert names
    for name in names:
        variables.delete(name)


def assert_stops_and_alerts_once(airflow, message):
    alerts = []
    for _ in range(2):
        with pytest.raises(CursorError, match=message):
            airflow.look("s", on_alert=alerts.append)
    assert [context["alert"].kind for context in alerts] == ["stuck"]


@pytest.mark.parametrize("mode", MODES)
def test_it_goes_on_without_its_owners_record(airflow):
    airflow.start()
    delete(airflow, "-owner-")
    assert_goes_on(airflow, "s")


@pytest.mark.parametrize("has_witness", [True, False])
@pytest.mark.parametrize("part", ["", "-head"], ids=["all", "head"])
def test_it_stops_without_its_variables_until_a_reset(airflow, part, has_witness):
    airflow.start()
    delete(airflow, part)
    if not has_witness:
        airflow.stores.assets.clear()
    assert_stops_and_alerts_once(airflow, "its cursor is gone")
    commands.reset(airflow.seen("s"), "reprocess" if airflow.first_run == "process" else "baseline")
    assert_starts_afresh(airflow, "s")


def test_deleting_the_variables_of_a_sensor_that_has_delivered_nothing_gives_no_second_baseline(airflow):
    airflow.dags["dag"] = {"s": {"hook": DictHook.of({"a": "1"}), "first_run": "baseline"}}
    airflow.look("s")
    delete(airflow)
    assert_stops_and_alerts_once(airflow, "its cursor is gone")


def test_a_sync_that_sets_its_variables_back_stops_it_until_it_adopts(airflow):
    airflow.start()
    earlier = dict(airflow.stores.variables.values)
    airflow.look("s")
    airflow.stores.variables.values = earlier
    assert_stops_and_alerts_once(airflow, "older than the one that it last wrote")
    airflow.owners().adopt(airflow.seen("s"), airflow.seen("s").store.tag.cursor)
    assert_goes_on(airflow, "s")


def test_another_deployments_variables_stop_a_new_deployment_until_it_adopts(airflow):
    source, _ = airflow.start()
    airflow.look("s")
    source["new"] = "1"
    airflow.stores.assets.clear()
    airflow.api.tasks.clear()
    airflow.api.runs.clear()
    assert_stops_and_alerts_once(airflow, "may have been copied in")
    airflow.owners().adopt(airflow.seen("s"), airflow.seen("s").store.tag.cursor)
    assert list(airflow.look("s")) == ["new"]


def test_a_reset_replaces_a_head_that_was_emptied(airflow):
    airflow.start()
    [head] = [name for name in airflow.stores.variables.names("") if name.endswith("-head")]
    airflow.stores.variables.set(head, {})
    with pytest.raises(DamagedCursor, match="airflow sensors reset"):
        airflow.look("s")
    commands.reset(airflow.seen("s"), "reprocess")
    assert set(airflow.look("s")) == {"old", "bad", "waiting"}


def test_a_variable_that_cannot_be_decrypted_is_not_taken_for_an_absent_one(airflow):
    airflow.start()
    airflow.stores.unreadable = True
    with pytest.raises(SourceUnavailable, match=r"cannot read it.*\[core\] fernet_key"):
        airflow.look("s")
    assert TaskVariables().get("absent") is None


def test_an_api_failure_in_the_middle_of_a_scan_names_the_cursor_and_not_the_source(airflow):
    class Failing(DictHook):
        def read(self):
            airflow.stores.unreadable = "new" in source
            return super().read()

    source = {f"{n:0100}": "1" for n in range(5_000)}
    airflow.dags["dag"] = {"s": {"hook": Failing.of(source), "first_run": "baseline"}}
    airflow.look("s", timeout=0)
    source["new"] = "1"
    with pytest.raises(SourceUnavailable, match="cannot use its cursor") as error:
        airflow.look("s", timeout=0)
    assert "read the source" not in str(error.value).lower()


def test_a_backup_takes_a_cursor_from_postgresql_back_to_variables(airflow, cursor_database):
    _, arguments = airflow.start(cursor_conn_id="cursors")
    backup = commands.export(airflow.seen("s"))
    del arguments["cursor_conn_id"]
    assert_stops_and_alerts_once(airflow, "in the database of the connection 'cursors'")
    commands.restore(airflow.seen("s"), backup)
    assert_goes_on(airflow, "s")

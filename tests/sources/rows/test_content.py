"""The cursor keeps a row's columns only until the row is finished."""

from unittest import mock

import pytest
from airflow.sdk.exceptions import AirflowSkipException

from airflow_provider_sensors.cursor import batches, copying
from airflow_provider_sensors.cursor.model import Delivery
from tests.support.modes import Driver
from tests.support.rows import delivered

pytestmark = pytest.mark.parametrize("orders", ["sqlite"], indirect=True)


def content_of(harness):
    """Return all that the cursor holds, with its compressed batches unpacked."""
    with harness.store.open() as cursor:
        items = [item for each in cursor.select(Delivery) for item in batches.items_of(cursor, each)]
        return copying.export(cursor) + repr(items).encode()


def cleared(harness):
    """Run the sensor again in its first run, as after a user has cleared it."""
    host = harness._host("run_1")
    host.run = host.run._replace(again=True)
    with mock.patch.object(harness, "_host", return_value=host):
        items = harness.poke()
    return {item["partition_key"]: item["row"]["state"] for item in items}


def test_no_column_of_a_finished_row_is_kept(orders):
    orders.add((1, 0), (2, 0))
    orders.run("UPDATE orders SET state = 'private-' || id")
    harness = orders.harness(redelivery_delay=60)
    assert len(harness.poke()) == 2
    harness.finish(failed=["2"])
    assert harness.poke() == []
    assert b"private-1" not in content_of(harness) and b"private-2" in content_of(harness)
    harness.advance(60)
    assert delivered(harness)["2"]["row"]["state"] == "private-2"
    assert harness.poke() == [] and b"private" not in content_of(harness)


@pytest.mark.parametrize(
    ("deleted", "expected"), [("0", {"1": "paid", "2": "paid"}), ("1", {"2": "paid"}), ("1, 2", {})]
)
def test_a_cleared_run_reads_its_rows_again_by_key(orders, deleted, expected):
    orders.add((1, 0), (2, 0), (3, 9000))
    harness = orders.harness(max_items=2)
    assert [list(delivered(harness)) for _ in range(3)] == [["1", "2"], ["3"], []]
    orders.run("UPDATE orders SET state = 'paid' WHERE id < 3", f"DELETE FROM orders WHERE id IN ({deleted})")
    assert cleared(harness) == expected
    assert harness.poke() == [] and b"paid" not in content_of(harness)


@pytest.mark.parametrize(("deleted", "leftover"), [("0", []), ("1", ["work"])])
def test_earlier_task_states_do_not_count_for_a_batch_that_has_lost_a_row(orders, deleted, leftover):
    orders.add((1, 0), (2, 0))
    driver = Driver("poke")

    def make(**mode):
        return orders.sensor(timeout=0, soft_fail=True, **mode)

    driver.run(make)
    driver.finish()
    first, states = driver.run_id, {"work_0": "success", "work_1": "success"}
    with pytest.raises(AirflowSkipException):
        driver.run(make)
    orders.run(f"DELETE FROM orders WHERE id = {deleted}")
    # The user clears the sensor, and leaves its mapped tasks as they are.
    with mock.patch.object(driver.api, "get_task_states", return_value={first: states}):
        driver.run(make, clear=first)
    with driver.cursor() as cursor:
        assert [each.leftover for each in cursor.open_deliveries] == [leftover]


def test_an_edit_of_the_key_delivers_no_removal(orders):
    orders.add((1, 0), (2, 0))
    options = {"source_id": "orders", "changes": ["added", "removed"]}
    harness = orders.harness(**options)
    assert len(delivered(harness)) == 2
    harness.sensor = orders.sensor(key=["state", "id"], **options)
    assert [list(delivered(harness)) for _ in range(3)] == [["new/1", "new/2"], [], []]
    orders.run("DELETE FROM orders WHERE id = 1")
    harness.advance(86_400)
    assert {key: item["change"] for key, item in delivered(harness).items()} == {"new/1": "removed"}

"""More changed rows than a poll holds in memory, or a batch has room for."""

import random

import pytest

from airflow_provider_sensors.sources.rows import compare
from tests.support.rows import at, command, delivered, stored

pytestmark = pytest.mark.parametrize("orders", ["postgres"], indirect=True)
ALL = ["added", "modified", "removed"]


@pytest.fixture(autouse=True)
def five_rows_at_a_time(monkeypatch):
    monkeypatch.setattr(compare, "_ROWS_AT_ONCE", 5)


def drained(harness):
    """Poll until nothing is delivered, and return each key with its change."""
    found = []
    while items := delivered(harness):
        found += [(int(key), item["change"]) for key, item in items.items()]
    assert not stored(harness).counts().waiting
    return sorted(found)


def test_a_first_run_queues_every_row_and_later_changes_update_the_queue(orders):
    orders.add(*((n, n * 1000) for n in range(10, 30)))
    harness = orders.harness(max_items=3, changes=ALL)
    assert list(delivered(harness)) == ["10", "11", "12"] and "17 waiting" in harness.reason
    orders.run(f"UPDATE orders SET updated_at = {at(99_000)} WHERE id IN (10, 25)", "DELETE FROM orders WHERE id = 20")
    command(harness, "retry", "27")
    command(harness, "dismiss", "28")
    harness.advance(86_400)
    assert drained(harness) == [(10, "modified"), *((n, "added") for n in range(13, 30) if n not in (20, 28))]


def test_keys_that_the_cursor_stores_shortened_are_compared_like_any_other(orders):
    orders.add(*((n, 0) for n in range(20)))
    sql = "SELECT repeat('x', 700) || id AS id, updated_at FROM orders"
    harness = orders.harness(sql=sql, changes=ALL, reconcile_every=0)
    assert len(delivered(harness)) == 20
    orders.run("DELETE FROM orders WHERE id = 7")
    assert {key[700:]: item["change"] for key, item in delivered(harness).items()} == {"7": "removed"}


@pytest.mark.parametrize("watermark", [at(99_000), "updated_at"], ids=["by the watermark", "by all rows"])
def test_a_bulk_update(orders, watermark):
    orders.add(*((n, n * 1000) for n in range(20)))
    harness = orders.harness(max_items=3, first_run="baseline")
    delivered(harness)
    orders.run(f"UPDATE orders SET state = 'paid', updated_at = {watermark}")
    orders.add(*((n, 99_000) for n in range(20, 30)))
    harness.advance(86_400 * (watermark == "updated_at"))
    assert drained(harness) == [(n, "modified" if n < 20 else "added") for n in range(30)]
    harness.advance(86_400)
    assert drained(harness) == []
    assert stored(harness).counts().tracked == 30


def test_new_code_repeats_only_what_the_old_code_had(orders):
    orders.add(*((n, n * 1000) for n in range(10, 30)))
    harness = orders.harness(max_items=8, code_version=1)
    assert len(delivered(harness)) == 8
    harness.sensor = orders.sensor(max_items=8, code_version=2)
    assert drained(harness) == [(n, "modified" if n < 18 else "added") for n in range(10, 30)]


def test_nothing_waits_for_a_sensor_that_takes_no_additions(orders):
    orders.add(*((n, n * 1000) for n in range(20)))
    assert drained(orders.harness(changes="modified")) == []


@pytest.mark.parametrize("seed", range(3))
def test_the_items_add_up_to_the_table(orders, seed):
    chance, table, known = random.Random(seed), {}, {}
    harness = orders.harness(max_items=4, changes=ALL, lag=chance.choice([0, 300]))

    def poll():
        for key, item in (items := delivered(harness)).items():
            assert (item["change"] == "added") == (key not in known)
            state = item["row"].get("state")
            assert known.pop(key, None) != state
            known.update({key: state} if state else {})
        return items

    for step in range(25):
        some = chance.sample(range(40), chance.choice([1, 2, 15]))
        orders.run(f"DELETE FROM orders WHERE id IN ({str(some)[1:-1]})")
        table = {key: state for key, state in table.items() if int(key) not in some}
        if len(some) != 2:
            orders.run(f"INSERT INTO orders SELECT unnest(ARRAY{some}), '{step}', {at(step * 200)}")
            table |= dict.fromkeys(map(str, some), str(step))
        harness.advance(chance.choice([400, 400, 86_400]))
        poll()
    harness.advance(86_400)
    while poll() or stored(harness).counts().waiting:
        harness.advance(400)
    assert known == table


def test_a_row_that_changed_before_its_turn_comes_once(orders):
    orders.add(*((n, 0) for n in range(7)))
    harness = orders.harness(max_items=5)
    assert len(delivered(harness)) == 5
    orders.run(f"UPDATE orders SET updated_at = {at(1000)} WHERE id = 6")
    assert drained(harness) == [(5, "added"), (6, "added")]


@pytest.mark.parametrize("source_id", [None, "orders"])
def test_no_row_is_left_behind_when_a_template_moves_on(orders, source_id):
    orders.add(*((n, n * 1000) for n in range(20)))
    sql, parameters = "SELECT * FROM orders WHERE id / 10 = %(day)s", {"day": "{{ day }}"}
    harness = orders.harness(max_items=3, sql=sql, parameters=parameters, source_id=source_id)
    harness.context["day"] = 1
    first = [(int(key), "added") for key in delivered(harness)]
    harness.context["day"] = 0
    found = first + [(int(key), item["change"]) for _ in range(7) for key, item in delivered(harness).items()]
    assert sorted(found) == [(n, "added") for n in range(20)]

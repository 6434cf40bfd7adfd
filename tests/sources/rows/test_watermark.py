"""No row is lost or repeated."""

import contextlib
import itertools
import random
import threading
import time
from datetime import UTC, timedelta
from unittest import mock

import pytest

from airflow_provider_sensors import ConfigurationError
from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.sources.rows import query
from tests.support.rows import START, at, command, delivered, only, stored

DAY = 86_400


def changed(harness):
    """Ask what the triggerer would."""
    return harness.sensor.hook.changed(stored(harness).source.version)


@contextlib.contextmanager
def rows_read():
    with mock.patch.object(query, "name_of", wraps=query.name_of) as name_of:
        yield (keys := set())
        keys.update(call.args[0][0] for call in name_of.call_args_list)


def test_a_row_is_delivered_once_for_each_change(orders):
    harness = orders.harness()
    assert delivered(harness) == {} and not harness.sensor.hook.changed(None)
    orders.add((1, 0), (2, 0))
    assert changed(harness) and harness.sensor.hook.changed(None)
    first = delivered(harness)
    assert first["1"]["row"] == {"id": 1, "state": "new", "updated_at": "2020-01-01T00:00:00"}
    assert [item["change"] for item in first.values()] == ["added", "added"]
    assert not changed(harness) and delivered(harness) == {}
    orders.run("UPDATE orders SET state = 'paid' WHERE id = 2")  # Its watermark stays.
    assert changed(harness)
    (item,) = delivered(harness).values()
    assert (item["partition_key"], item["change"], item["row"]["state"]) == ("2", "modified", "paid")
    harness.advance(DAY)
    assert delivered(harness) == {} and "compared all rows" in harness.reason


def test_batches_may_end_among_equal_watermarks(orders):
    orders.add(*((n, 0) for n in range(7)))
    harness = orders.harness(max_items=3, lag=0)
    keys = [*delivered(harness)]
    orders.add((7, 0), (8, 0))
    keys += [key for _ in range(4) for key in delivered(harness)]
    assert sorted(keys) == list("012345678")


def test_an_idle_poll_reads_only_the_rows_within_lag_and_writes_nothing(orders):
    orders.add(*((n, n * 100) for n in range(50)))
    harness = orders.harness(first_run="baseline")
    assert delivered(harness) == {} and harness.outcome("3") == "baseline"
    head = stored(harness).state.version
    with rows_read() as read:
        assert delivered(harness) == {} and not changed(harness)
    assert read == {46, 47, 48, 49} and stored(harness).state.version == head


def test_a_comparison_of_all_rows_finds_what_the_watermark_cannot(orders):
    orders.add(*((n, 1000) for n in range(1, 6)))
    harness = orders.harness(changes=["added", "modified", "removed"], first_run="baseline")
    delivered(harness)
    orders.add((6, 0), (7, None))
    orders.run("DELETE FROM orders WHERE id = 1", f"UPDATE orders SET updated_at = {at(0)} WHERE id = 2")
    assert delivered(harness) == {}
    with mock.patch("time.time", return_value=time.time() + DAY):
        assert changed(harness)
    harness.advance(DAY)
    items = delivered(harness)
    kinds = {key: item["change"] for key, item in items.items()}
    assert kinds == {"1": "removed", "2": "modified", "6": "added", "7": "added"}
    assert items["1"]["row"] == {"id": 1}


@pytest.mark.parametrize("reloaded", [True, False])
def test_the_loss_of_most_rows_is_confirmed_by_all_rows(orders, reloaded):
    orders.add(*(rows := [(n, n * 1000) for n in range(5)]))
    harness = orders.harness(changes=["removed"])
    delivered(harness)
    orders.run("DELETE FROM orders WHERE id < 4")
    harness.advance(DAY)
    assert delivered(harness) == {}
    if reloaded:
        orders.add(*rows[:4])
    assert list(delivered(harness)) == ([] if reloaded else list("0123"))


@pytest.mark.parametrize("column", ["time", "date", "with zone"])
def test_a_row_in_the_future_hides_no_other(orders, column):
    zoned = "timestamp(6) NULL" if "mysql" in orders.kind else "timestamptz"
    orders.create(f"id int, state text, updated_at { {'time': orders.time, 'date': 'date'}.get(column, zoned) }")
    orders.add((1, 0), (2, 9 * DAY))
    far = "2038-01-01" if "mysql" in orders.kind else "infinity"
    orders.run(f"INSERT INTO orders VALUES (3, 'new', '2037-01-01'), (4, 'new', '{far}')")
    harness = orders.harness()
    with mock.patch("time.time", return_value=time.time() + 20 * 365 * DAY):  # Nor does the worker's clock matter.
        assert list(delivered(harness)) == list("1234")
        orders.add((5, 9 * DAY))
        with rows_read() as read:
            assert list(delivered(harness)) == ["5"]
        assert 1 not in read and not changed(harness)


def test_a_number_becomes_the_mark_after_lag_and_the_highest_never(orders):
    orders.create("id int, state text, updated_at bigint")
    orders.run("INSERT INTO orders VALUES (1, 'a', 10), (2, 'a', 30), (3, 'a', 40), (4, 'a', 99999999999)")
    harness = orders.harness()
    assert list(delivered(harness)) == list("1234") and not changed(harness)
    orders.run("INSERT INTO orders VALUES (5, 'late', 20)")
    assert list(delivered(harness)) == ["5"]
    harness.sensor = orders.sensor(lag=0)
    assert changed(harness) and delivered(harness) == {} and not changed(harness)
    orders.run("INSERT INTO orders VALUES (6, 'a', 41)")
    with rows_read() as read:
        assert list(delivered(harness)) == ["6"]
    assert read == {3, 4, 6}
    orders.run("DELETE FROM orders", "INSERT INTO orders VALUES (7, 'a', 1), (8, 'a', 2)")  # They start again.
    harness.advance(DAY)
    assert list(delivered(harness)) == ["7", "8"]
    orders.run("INSERT INTO orders VALUES (9, 'a', 3)")
    assert list(delivered(harness)) == ["9"]


@only("postgres")
def test_a_clock_that_goes_back_hides_no_row(orders):
    orders.add((1, 3600))
    harness = orders.harness()
    delivered(harness)
    orders.add((2, 0))
    earlier = START + timedelta(minutes=1)
    with mock.patch.object(query.Query, "now", return_value=(earlier.replace(tzinfo=UTC), earlier)):
        assert changed(harness) and list(delivered(harness)) == ["2"]


@only("postgres", "sqlite")
def test_the_hour_that_summer_time_repeats_hides_no_row(orders):
    harness = orders.harness()
    times = ["00:30", "01:55", "01:10", "01:58", "02:30"]  # New York's clocks went from 02:00 to 01:00.
    for n, time_of_day in enumerate(times):
        orders.run(f"INSERT INTO orders VALUES ({n}, 'new', '2020-11-01 {time_of_day}')")
        assert list(delivered(harness)) == [str(n)]


def test_a_null_or_repeated_key_is_rejected_and_blocks_no_other(orders):
    orders.add((1, 0), (2, 1000), (3, 1000), (3, 1000), ("NULL", 1000), ("NULL", 1000))
    harness = orders.harness()
    assert list(delivered(harness)) == ["1", "2"]
    assert harness.rejected == {"3": "several rows have this key", "<null>": "its key is null"}
    orders.add((1, 1001), (4, 1001))  # The other row of 1 is long before the watermark.
    assert list(delivered(harness)) == ["4"] and "1" in harness.rejected
    orders.run("DELETE FROM orders WHERE id = 3 OR id IS NULL", f"DELETE FROM orders WHERE updated_at = {at(0)}")
    orders.add((3, 1002))
    assert {key: item["change"] for key, item in delivered(harness).items()} == {"1": "modified", "3": "added"}
    harness.advance(DAY)
    assert delivered(harness) == {} and harness.rejected == {}


def test_a_baseline_of_many_pages_is_looked_up_and_compared(orders):
    orders.add(*((n, n) for n in range(20_000)), (5, 0))
    harness = orders.harness(first_run="baseline", lag=0)
    assert delivered(harness) == {} and list(harness.rejected) == ["5"]
    orders.run(f"UPDATE orders SET updated_at = {at(DAY)} WHERE MOD(id, 20) = 0")
    items = delivered(harness)
    assert set(items) == set(map(str, range(0, 20_000, 20))) and {i["change"] for i in items.values()} == {"modified"}
    harness.advance(DAY)
    assert delivered(harness) == {} and stored(harness).counts().tracked == 19_999


@only("postgres")
def test_changed_rows_need_no_query_each(orders):
    orders.run(
        f"INSERT INTO orders SELECT n, 'new', timestamp {at(0)} - n * interval '1 s' FROM generate_series(0, 20000) n"
    )
    orders.run("DELETE FROM orders WHERE id = 7")
    harness = orders.harness(first_run="baseline", lag=0)
    delivered(harness)
    orders.run(f"UPDATE orders SET updated_at = {at(1)} WHERE id % 200 = 0")
    with mock.patch.object(Cursor, "query", autospec=True, side_effect=Cursor.query) as queries:
        assert [item["change"] for item in delivered(harness).values()] == ["modified"] * 101
    assert queries.call_count < 50
    orders.add((7, 2), (8, 2))
    assert {key: item["change"] for key, item in delivered(harness).items()} == {"7": "added"}
    orders.run(f"DELETE FROM orders WHERE id = 8 AND updated_at = {at(2)}")
    harness.advance(DAY)
    assert delivered(harness) == {} and harness.rejected == {} and stored(harness).counts().tracked == 20_001


@only("postgres", "mysqlclient")
def test_a_row_that_is_written_during_a_poll_is_not_taken_for_new_at_the_next(orders):
    reads = itertools.cycle([False, True])  # A poll reads for its digest, and then for its rows.

    def since(self, floor):
        if next(reads):
            orders.run(f"UPDATE orders SET updated_at = {at(3)} WHERE id = 2")
        return real(self, floor)

    orders.add((1, 0), (2, 0), (3, 0))
    harness, real = orders.harness(first_run="baseline"), query.Query.since
    delivered(harness)
    orders.run(f"UPDATE orders SET updated_at = {at(1)} WHERE id = 1")
    with mock.patch.object(query.Query, "since", since):
        keys = [*delivered(harness)]
    orders.run(f"UPDATE orders SET updated_at = {at(2)} WHERE id = 3")
    assert sorted([*keys, *delivered(harness)]) == ["1", "2", "3"]


def test_a_done_row_can_be_retried(orders):
    orders.add((1, 0), (2, 1000), (3, 1000))
    harness = orders.harness()
    before = delivered(harness)
    orders.run("DELETE FROM orders WHERE id = 3")
    command(harness, "retry", "1", "3")
    (item,) = delivered(harness).values()
    assert item["row"] == before["1"]["row"] and item["run_key"] != before["1"]["run_key"]


@only("duckdb")
def test_edits_repeat_and_lose_nothing(orders):
    orders.add(*((n, 1000) for n in range(12)), (12, 0))
    harness = orders.harness(sql="SELECT * FROM orders WHERE id < 12")
    assert len(delivered(harness)) == 12
    harness.sensor = orders.sensor(sql="SELECT updated_at, state, id, NULL AS note FROM orders")
    assert list(delivered(harness)) == ["12"]
    harness.sensor = orders.sensor(sql="SELECT updated_at, state, id, NULL AS note FROM orders", watermark="id")
    assert delivered(harness) == {}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"key": "number"}, "no column 'number'. It has id, state"), ({"watermark": "state"}, "a time or a number")],
)
def test_a_wrong_column_is_named(orders, arguments, message):
    orders.add((1, 0))
    with pytest.raises(ConfigurationError, match=message):
        orders.harness(**arguments).poke()


@only("duckdb", "postgres", "mysqlclient")
@pytest.mark.parametrize("number", [False, True], ids=["time", "number"])
@pytest.mark.parametrize("seed", range(2))
def test_transactions_that_commit_out_of_order(orders, seed, number):
    """After each poll, the items so far add up to the committed table, and none of them was in vain."""
    chance, known, writers = random.Random(seed), {}, []
    orders.create(f"id int PRIMARY KEY, state text, updated_at {'int' if number else orders.time}")
    harness = orders.harness(lag=20, max_items=3, hook_params={"read_only": False} if orders.kind == "duckdb" else None)
    committed, last_seen = {}, {}

    def commit(writer):
        writers.remove(writer)
        _, connection, cursor, key, state = writer
        cursor.execute("COMMIT")
        connection.close()
        committed[key] = state

    def database_clock(_):
        now = START + timedelta(seconds=step)
        return now.replace(tzinfo=UTC), now

    with mock.patch.object(query.Query, "now", database_clock), contextlib.closing(orders.open()):
        for step in range(0, 200, 4):
            for writer in [each for each in writers if step - each[0] >= 16 or chance.random() < 0.2]:
                commit(writer)
            for key in {chance.randrange(25) for _ in range(2)} - {writer[3] for writer in writers}:
                cursor, mark = (connection := orders.open()).cursor(), step if number else at(step)
                cursor.execute("BEGIN")
                update = f"UPDATE orders SET state = '{step}', updated_at = {mark} WHERE id = {key}"
                cursor.execute(update if key in committed else f"INSERT INTO orders VALUES ({key}, '{step}', {mark})")
                writers.append((step, connection, cursor, key, str(step)))
            if chance.random() < 0.3:
                assert not last_seen or committed == last_seen or changed(harness)
                while items := delivered(harness):
                    for row in (item["row"] for item in items.values()):
                        assert known.get(row["id"]) != row["state"]
                        known[row["id"]] = row["state"]
                assert known == (last_seen := dict(committed))
        for writer in list(writers):
            commit(writer)
    assert len(known) > 15 and "compared all rows" not in harness.reason


@only("postgres", "mysqlclient")
def test_writers_that_run_during_the_polls(orders):
    def write(first):
        chance = random.Random(first)
        with orders.open() as connection, connection.cursor() as cursor:
            for key in range(first, first + 40):
                cursor.execute("BEGIN")
                cursor.execute(f"INSERT INTO orders VALUES ({key}, 'new', LOCALTIMESTAMP(6))")
                time.sleep(chance.random() / 25)
                cursor.execute("COMMIT")

    orders.add((-1, 0))
    harness = orders.harness(first_run="baseline")
    keys, writers = [*delivered(harness)], [threading.Thread(target=write, args=[n * 40]) for n in range(4)]
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers):
        keys += delivered(harness)
    assert sorted(map(int, [*keys, *delivered(harness)])) == list(range(160))

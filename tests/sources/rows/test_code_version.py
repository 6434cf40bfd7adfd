import pytest

from tests.support.rows import delivered


def test_new_code_gets_every_row_once_more(orders):
    orders.add(*((n, n * 1000) for n in range(5)))
    harness = orders.harness(code_version=1)
    before = delivered(harness)
    harness.sensor = orders.sensor(code_version=2, max_items=2)
    batches = [delivered(harness) for _ in range(4)]
    assert list(map(list, batches)) == [["0", "1"], ["2", "3"], ["4"], []]
    for key, item in (pair for batch in batches for pair in batch.items()):
        assert item["row"] == before[key]["row"] and item["run_key"] != before[key]["run_key"]


@pytest.mark.parametrize("trouble", ["DELETE FROM orders WHERE id = 1", "INSERT INTO orders VALUES (1, 'twin', NULL)"])
@pytest.mark.parametrize("changes", [("added", "modified"), "added"])
def test_a_row_that_cannot_be_read_at_its_turn_follows_when_it_is_back(orders, trouble, changes):
    orders.add(*(rows := [(1, 0), (2, 1000), (3, 2000)]))
    harness = orders.harness(code_version=1, first_run="baseline", changes=changes)
    assert not delivered(harness)
    orders.run(trouble)
    harness.sensor = orders.sensor(code_version=2, changes=changes)
    assert list(delivered(harness)) == ["2", "3"]
    orders.run("DELETE FROM orders")
    orders.add(*rows)
    for expected in (["1"], []):
        harness.advance(86_400)
        assert list(delivered(harness)) == expected

import datetime as dt
import enum
import random
import uuid
from decimal import Decimal

import pytest

from airflow_provider_sensors.common.values import (
    MAX_LENGTH,
    Unreadable,
    as_json,
    decode,
    encode,
    encode_entry,
)
from airflow_provider_sensors.sources.statuses.table import StatusTable, by_key


class State(enum.Enum):
    DONE = "done"


@pytest.mark.parametrize("status", ["done", "", "=1", "=#1", "=!x", "1", "null", "é", 1, 0, -1.5, True, False, None])
def test_a_json_status_comes_back_with_its_type(status):
    back = as_json(encode(status))
    assert (back, type(back)) == (status, type(status))


@pytest.mark.parametrize(
    ("status", "item"),
    [
        (State.DONE, "done"),
        (Decimal("12345678901234567890.10"), "12345678901234567890.10"),
        (Decimal("0E-8"), "0.00000000"),
        (2**70, str(2**70)),
        (dt.date(2027, 1, 2), "2027-01-02"),
        (dt.datetime(2027, 1, 2, 3, tzinfo=dt.timezone(dt.timedelta(hours=1))), "2027-01-02T02:00:00+00:00"),
        (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
    ],
)
def test_other_statuses_become_exact_text(status, item):
    assert as_json(encode(status)) == item


@pytest.mark.parametrize("status", [float("nan"), Decimal("NaN"), "a\0", "\ud800", b"x", [1], {"__classname__": "x"}])
def test_what_xcom_could_not_carry_is_unreadable(status):
    assert isinstance(decode(encode(status)), Unreadable)


def test_keys_and_statuses_have_a_longest_length():
    longest = "x" * MAX_LENGTH
    assert StatusTable.of([longest], [longest]).statuses == {longest: longest}
    for key, status in ((longest + "x", "done"), ("a", longest + "x")):
        (found,) = StatusTable.of([key], [status]).statuses.values()
        assert "longer than 4,096" in decode(found).why


def test_the_short_cuts_for_a_column_agree_with_encoding_each_entry():
    rng = random.Random(4)
    keys = ["a", "é", "a\0", "\ud800", 1, 2, True, 2**70, None, 1.5, dt.date(2027, 1, 2), b"\xff", State.DONE]
    statuses = ["done", "=1", 1, 1.0, True, 0, False, None, Decimal("1.0"), Decimal("1.00"), State.DONE, [1]]
    for _ in range(2000):
        size = rng.randint(0, 4)
        columns = [rng.choices(rng.sample(pool, rng.randint(1, 3)), k=size) for pool in (keys, statuses)]
        entries = list(map(encode_entry, *columns))
        twice = encode(Unreadable("the source lists this key more than once, with different statuses"))
        expected = by_key([key for key, _ in entries], [status for _, status in entries], twice)
        assert list(StatusTable.of(*columns).statuses.items()) == list(expected.items())

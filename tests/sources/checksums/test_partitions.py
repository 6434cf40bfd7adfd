import operator

import pytest

from airflow_provider_sensors.common.partitions import Partitioner, UnusableKey


class Prefix:
    def __init__(self, size):
        self.size = size

    def __call__(self, name):
        return name[: self.size]


def with_default(size):
    return lambda name, *, size=size: name[:size]


@pytest.mark.parametrize(
    "rule", [Prefix, with_default, lambda size: Prefix(size).__call__, lambda size: operator.itemgetter(slice(size))]
)
def test_an_edit_to_any_kind_of_callable_shows(rule):
    first, same, edited = (Partitioner(rule(size)).outline() for size in (1, 1, 2))
    assert first == same != edited


def test_a_variable_that_was_never_set_is_no_obstacle():
    def rule(name):
        return name or later

    outline = Partitioner(rule).outline()
    later = "x"
    assert Partitioner(rule).outline() != outline


def test_the_limit_on_a_key():
    same = Partitioner(str)
    assert same.key("k" * 4096) == "k" * 4096
    with pytest.raises(UnusableKey, match="cannot be a key"):
        same.key("k" * 4097)
